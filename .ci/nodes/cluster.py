"""What the tests on two nodes share. `.ci/suites/nodes` runs them, with the cluster up."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CLUSTER = ROOT / "scripts/cluster"
BUILT = Path(os.environ["BUILT"])
OPENMPI5 = Path(os.environ["OPENMPI5"])
PATIENCE = 300

needs_openmpi5 = unittest.skipUnless(
    (OPENMPI5 / "bin/mpirun").exists(), "Open MPI 5 is missing; install micromamba, or set OPENMPI5 to its prefix"
)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class Case(unittest.TestCase):
    """A test in a folder of its own, which has `app`, and `khumbu` and `traffic` on the PATH."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "bin").mkdir()
        shutil.copy(ROOT / "examples/graphs/spmv.toml", self.folder / "step.toml")
        subprocess.run(["mpicc", ROOT / ".ci/nodes/app.c", "-o", self.folder / "bin/compiled-app"], check=True)
        self.environment = os.environ | {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "SCRATCH": str(self.folder),
            # Ranks outnumber the cores, and the nodes have no network but TCP.
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "^openib,ofi,uct",
        }
        self.use_openmpi(4)

    def use_openmpi(self, version):
        """Only the MPI programs get Open MPI 5's libraries, since Slurm must keep its own PMIx."""
        libraries = f"LD_LIBRARY_PATH='{OPENMPI5}/lib'" if version == 5 else ""
        self.environment["MPIRUN"] = str(OPENMPI5 / "bin/mpirun") if version == 5 else "mpirun"
        programs = {
            "bin/khumbu": BUILT / "khumbu",
            "bin/traffic": BUILT / "examples/traffic",
            "app": self.folder / "bin/compiled-app",
        }
        for name, program in programs.items():
            self.write(name, f"#!/bin/sh\n{libraries} exec '{program}' \"$@\"\n").chmod(0o755)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def trials(self, run):
        lines = self.read(f"{run}/trials.jsonl").splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def start(self, *words):
        """Starts `scripts/cluster` with these words. What a failed test leaves behind ends with the cluster."""
        return subprocess.Popen(
            [CLUSTER, *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, status, f"{process.args}\n{stdout}{stderr}")
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def on_first_node(self, *words, status=0):
        return self.finish(self.start("on", "n1", *words), status)

    def start_ranks(self, ranks, *words):
        """Starts mpirun with the first half of the ranks on one node, and the rest on the other."""
        return self.start("mpirun", "-n", ranks, "--map-by", f"ppr:{ranks // 2}:node", *words)

    def mpirun(self, ranks, *words, status=0):
        return self.finish(self.start_ranks(ranks, *words), status)

    def until(self, condition, pause=0.05):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, "the condition never held")
            time.sleep(pause)

    def stuck_ranks(self):
        """The process numbers that `app` has left when it hung."""
        return [int(line) for line in self.read("stuck").split()]
