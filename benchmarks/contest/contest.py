"""Times programs against each other, each in fresh processes of its own, and requires the same bits from all.

A process that has tuned is no fair place to time the winner: the tuning has warmed its allocator and its pages. So each
contender is a job of its own. The machine's speed drifts within seconds, so the jobs are all started first, and then
take short turns while the others sleep. job.hpp describes their side of this.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

TRANSPORTS = {"shared": "shared memory", "simulated": "SIMULATED link", "tcp": "TCP"}
TCP_RATE = "1gbit"
ROOT = Path(__file__).resolve().parents[2]
CLUSTER = ROOT / "scripts/cluster"
# A job that takes longer than this many seconds has hung.
TIME_LIMIT = 600
# A job in the mode `guess` has settled after this many steps.
SETTLING_STEPS = 12

Command = Sequence[object]
# Each contender's seconds per step, in every round.
Rounds = dict[str, list[float]]


@cache
def prefix() -> Path:
    """The installation that is measured: the one in KHUMBU_PREFIX, or else a new one of this checkout."""
    if given := os.environ.get("KHUMBU_PREFIX"):
        return Path(given).resolve(strict=True)
    own = ROOT / "target/peers/prefix"
    subprocess.run([ROOT / "scripts/install", own], stdout=subprocess.DEVNULL, check=True)
    return own


def build(folder: Path, programs: Sequence[str], *flags: str) -> None:
    """Builds each program, such as `apps/cg`, without Khumbu and with it."""
    command = [str(ROOT / "benchmarks/contest/build"), str(folder), *programs, "--", *flags]
    subprocess.run(command, env={**os.environ, "KHUMBU_PREFIX": str(prefix())}, check=True)


def new_run_folder(built: Path, name: str) -> Path:
    """Where a tuning may write. What it writes stays there until the next one of that name."""
    folder = built / "runs" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder


def has_transport(transport: str) -> bool:
    """TCP runs between network namespaces, which need root. If they cannot be made, this says why."""
    return transport != "tcp" or subprocess.run([CLUSTER, "possible"], check=False).returncode == 0


@contextmanager
def launcher(transport: str, built: Path, ranks: int = 2) -> Iterator[list[object]]:
    """The words to put before a program to run it on a transport, with a core for each rank. `built` has link.so."""
    if transport != "tcp":
        link = ["-x", f"LD_PRELOAD={built / 'link.so'}"] if transport == "simulated" else []
        yield ["mpirun", "-n", ranks, "--bind-to", "core", *link]
        return
    cluster = ["env", f"CLUSTER=contest{os.getpid()}", str(CLUSTER)]
    try:
        subprocess.run([*cluster, "up", str(ranks)], check=True)
        subprocess.run([*cluster, "rate", TCP_RATE], check=True)
        yield [*cluster, "mpirun", "-n", ranks]
    finally:
        subprocess.run([*cluster, "down"], check=True)


def limited(command: Command) -> list[str]:
    return ["timeout", "--foreground", str(TIME_LIMIT), *map(str, command)]


def run(command: Command, *, echo: bool = False) -> dict[str, Any]:
    """Runs a job to its end, and merges the lines of JSON that it prints. With `echo`, its other lines are shown."""
    done = subprocess.run(limited(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True)
    record: dict[str, Any] = {}
    for line in done.stdout.splitlines():
        if line.startswith("{"):
            record |= json.loads(line)
        elif echo:
            print(f"    {line}", flush=True)
    return record


class Job:
    """A running program that times some steps whenever it is given a turn. It ends with `stack` at the latest."""

    def __init__(self, stack: ExitStack, command: Command, ranks: int) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        words = limited([*command, "--turns", folder])
        for rank in range(ranks):
            os.mkfifo(folder / str(rank))
        self.process = stack.enter_context(
            subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
        )
        # A pipe that is opened for reading too does not wait for its reader, which may have failed to start.
        self.pipes = [stack.enter_context((folder / str(rank)).open("r+b", buffering=0)) for rank in range(ranks)]
        self.read("ready")

    def read(self, key: str) -> Any:
        for line in self.process.stdout or ():
            if line.startswith(f'{{"{key}"'):
                return json.loads(line)[key]
        raise SystemExit(f"this job failed: {self.process.args!r}")

    def take_turn(self) -> float:
        for pipe in self.pipes:
            pipe.write(b".")
        return float(self.read("seconds"))

    def finish(self) -> str:
        """Ends the job, and returns the digest of its result."""
        for pipe in self.pipes:
            pipe.close()
        return str(self.read("digest"))


def compete(
    contenders: Mapping[str, Command], *, launches: int, turns: int, ranks: int = 2, untimed: int = 0
) -> Rounds:
    """Starts each contender `launches` times, since where its memory lies affects its speed, for `turns` turns each.

    Before those come some `untimed` turns, in which a job can test the schedule that it has loaded, or tune.
    """
    names = list(contenders)
    rounds: Rounds = {name: [] for name in names}
    for _ in range(launches):
        with ExitStack() as stack:
            jobs = {name: Job(stack, contenders[name], ranks) for name in names}
            for job in [*jobs.values()] * untimed:
                job.take_turn()
            for _ in range(turns):
                names.append(names.pop(0))
                for name in names:
                    rounds[name].append(jobs[name].take_turn())
            digests = {name: job.finish() for name, job in jobs.items()}
        if len(set(digests.values())) > 1:
            raise SystemExit(f"the contenders' results differ: {digests}")
    return rounds


def ratio(rounds: Rounds, peer: str, ours: str) -> float:
    """The median, over the rounds, of the peer's time divided by ours."""
    return statistics.median(a / b for a, b in zip(rounds[peer], rounds[ours], strict=True))
