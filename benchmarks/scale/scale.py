"""How the command's time and memory grow when its input is ten times the usual size."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# Its time depends on the schedule, but in no way that a solver could learn.
COMMAND = 'set -- $(cksum "$KHUMBU_SCHEDULE"); echo 1.$1'


def matrix(entries: int) -> list[str]:
    rows, draw = entries // 10, random.Random(0)
    with open("matrix.mtx", "w") as file:
        file.write(f"%%MatrixMarket matrix coordinate real general\n{rows} {rows} {entries}\n")
        for entry in range(entries):
            row = entry // 10
            file.write(f"{row + 1} {(row + draw.randrange(-5000, 5000)) % rows + 1} {draw.random():.9f}\n")
    return ["spmv", "--matrix", "matrix.mtx", "--trials", "30", "--race-rounds", "12"]


def graph(ops: int, trials: int) -> list[str]:
    """Independent chains of pack, post, wait and unpack."""
    chain = """
        {{name = "pack{0}", kind = "device"}},
        {{name = "post{0}", kind = "post", channel = "{0}", after = ["pack{0}"]}},
        {{name = "wait{0}", kind = "wait", for = "post{0}"}},
        {{name = "unpack{0}", kind = "device", after = ["wait{0}"]}},"""
    Path("graph.toml").write_text(f'name = "chains"\nop = [{"".join(map(chain.format, range(ops // 4)))}]')
    return ["graph.toml", "--command", COMMAND, "--trials", str(trials)]


CASES: dict[str, tuple[int, Callable[[int], list[str]]]] = {
    "entries": (1_500_000, matrix),
    "ops": (40, lambda ops: graph(ops, 100)),
    "trials": (2000, lambda trials: graph(12, trials)),
}


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the most MiB that were resident."""
    start, child = time.monotonic(), subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def main() -> None:
    khumbu, growth = os.path.abspath(sys.argv[1]), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[2:] or CASES:
            usual, prepare = CASES[name]
            costs = []
            for size in (usual, 10 * usual):
                costs.append(measure([khumbu, "tune", *prepare(size), "--out", f"{name}-{size}"]))
                report, _ = measure([khumbu, "report", f"{name}-{size}"])
                print(f"{size:>9} {name:8} {costs[-1][0]:7.1f} s {costs[-1][1]:6.0f} MiB, its report {report:.2f} s")
            growth[f"{name}_time"], growth[f"{name}_memory"] = (
                large / small for small, large in zip(*costs, strict=True)
            )
    print(json.dumps(growth))


if __name__ == "__main__":
    main()
