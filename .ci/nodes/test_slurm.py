"""The scripts of docs/slurm.md as they stand, and the ways in which Slurm ends a job."""

import json
import re
import subprocess

from cluster import BUILT, CLUSTER, OPENMPI5, ROOT, Case, is_running, needs_openmpi5

WORKLOAD, COMMAND, RULES = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/slurm.md").read_text(), re.DOTALL)
# A job that has not ended can be in many states, such as SIGNALING.
ENDED = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL")


def setUpModule():
    subprocess.run([CLUSTER, "slurm"], check=True)


class Slurm(Case):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.on_first_node, "scancel", "--me")
        rows = 2000
        entries = "".join(f"{row + 1} {(row * step) % rows + 1} 0.5\n" for row in range(rows) for step in (1, 7, 13))
        self.write("A.mtx", f"%%MatrixMarket matrix coordinate real general\n{rows} {rows} {3 * rows}\n{entries}")

    def submit(self, script):
        return self.on_first_node("sbatch", "--parsable", self.write("job.sh", script)).stdout.strip()

    def state(self, job):
        return self.on_first_node("squeue", "--noheader", "--states=all", "--format=%T", "--job", job).stdout.strip()

    def output_of(self, job, state="COMPLETED"):
        self.until(lambda: self.state(job) in ENDED)
        output = self.read(f"slurm-{job}.out")
        self.assertEqual(self.state(job), state, output)
        return output

    def assert_interrupted(self, job, run, state="COMPLETED"):
        output = self.output_of(job, state)
        self.assertIn("interrupted", output)
        self.assertIn(" 0 failed", output)
        self.assertIn("actions", self.read(f"{run}/best.json"))

    def hold_the_command(self):
        """Lets the tuning make one more trial, and then waits until all four ranks of its command hang."""
        self.write("stuck", "")
        before = len(self.trials("step"))
        self.until(lambda: len(self.trials("step")) > before)
        self.write("hold", "")
        self.until(self.stuck_ranks)

    def test_the_warning_before_the_time_limit_ends_both_kinds_of_job(self):
        workload, command = self.submit(WORKLOAD), self.submit(COMMAND)
        self.hold_the_command()
        self.until(lambda: self.trials("spmv"))
        for job in (workload, command):
            # Slurm looks every 30 seconds for jobs that will be within 60 seconds of their end by its next look.
            self.on_first_node("scontrol", "update", f"JobId={job}", "EndTime=now+89")
        self.assert_interrupted(workload, "spmv")
        self.assert_interrupted(command, "step")
        self.until(lambda: not any(map(is_running, self.stuck_ranks())))
        self.assertEqual(json.loads(self.read("spmv/run.json"))["subject"]["ranks"], "4")

        before = self.trials("spmv")
        workload = self.submit(WORKLOAD)
        self.until(lambda: len(self.trials("spmv")) > len(before))
        self.on_first_node("scancel", "--signal=USR1", workload)
        self.assert_interrupted(workload, "spmv")
        self.assertEqual(self.trials("spmv")[: len(before)], before)

    def test_no_schedule_is_blamed_for_a_killed_step_or_a_cancelled_job(self):
        job = self.submit(COMMAND)
        self.hold_the_command()
        (self.folder / "hold").unlink()
        self.on_first_node("scancel", "--signal=USR1", job)
        self.hold_the_command()
        self.on_first_node("scancel", job)
        self.assert_interrupted(job, "step", state="CANCELLED")
        self.assertIn("killed by SIGUSR1, so it is run again", self.read(f"slurm-{job}.out"))

    @needs_openmpi5
    def test_advice_under_srun(self):
        subprocess.run(["mpicc", ROOT / "crates/advise/tests/programs/ring.c", "-o", self.folder / "ring"], check=True)
        srun = ["srun", "--nodes=2", "--mpi=pmix", "env", f"LD_LIBRARY_PATH={OPENMPI5}/lib", BUILT / "khumbu"]
        ended = self.on_first_node(*srun, "advise", "--out=advice", "--", "./ring", "wildcard")
        self.assertIn("traced 2 ranks on 2 nodes", ended.stderr)
        self.assertEqual(json.loads(self.read("advice/advice.json"))["messages"], {"matched": 80, "unmatched": 0})

    @needs_openmpi5
    def test_a_workload_runs_on_openmpi_5(self):
        self.use_openmpi(5)
        job = self.submit(WORKLOAD)
        self.until(lambda: self.trials("spmv"))
        self.on_first_node("scancel", "--signal=USR1", job)
        self.assert_interrupted(job, "spmv")
        self.assertIn("Open MPI v5", self.read("spmv/run.json"))

    @needs_openmpi5
    def test_a_sweep_under_srun_notices_han_and_exports_rules(self):
        self.use_openmpi(5)
        output = self.output_of(self.submit(RULES))
        self.assertIn("prefers its han component", output)
        self.assertIn("the app ran on 4 ranks", output)
        self.assertIn("openmpi-chain", self.read("bcast/table.json"))
        # The script must set just what the export asks for.
        asked = re.search("# (OMPI.*) srun", self.read("rules.txt"))[1].replace("FILE", "rules.txt")
        self.assertEqual(re.findall(r"OMPI\S+", RULES), asked.split())

    @needs_openmpi5
    def test_a_launcher_that_does_not_match_is_refused(self):
        self.use_openmpi(5)
        ended = self.on_first_node("srun", "--nodes=2", "--mpi=none", "khumbu", "tune", "spmv", "--out=run", status=2)
        self.assertIn("srun --mpi=pmix", ended.stderr)
        self.assertFalse((self.folder / "run").exists())
