"""usage: measure.py FOLDER CASE... Runs cases that were built in FOLDER. Their run folders stay in FOLDER/runs."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

GOALS = {"swm_numpy": 1.8, "swm_c": 1.1, "ten_kernels": 1.45, "halo": 1.0}
HERE, BUILT = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()
MPIRUN = ["mpirun", "--bind-to", "core", "-n"]
# The halo's contenders are separate programs, so each of its turns is a new process.
HALO_ROUNDS, HALO_STEPS = 9, 40
TIME_LIMIT = 600

# The seconds per step of the peer and of Khumbu, in each round.
Rounds = dict[str, list[float]]


def record_of(*command: object) -> Any:
    """The JSON on the last line that a command prints. What it says before that is passed on."""
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True, timeout=TIME_LIMIT)
    *said, last = done.stdout.splitlines()
    for line in said:
        print(f"    {line}")
    return json.loads(last)


def halo() -> Rounds:
    khumbu = BUILT / "prefix/bin/khumbu"
    tuning = record_of(khumbu, "tune", "halo", "--size", 128, "--out", "run", "--json")
    print(f"    The best schedule has {tuning['best']['choices']}.")
    contenders: list[tuple[str, list[object]]] = [
        ("peer", [*MPIRUN, 2, BUILT / "halo", HALO_STEPS]),
        ("khumbu", [khumbu, "run", "run", "--json", "--steps", HALO_STEPS]),
    ]
    rounds: Rounds = {"peer": [], "khumbu": []}
    checksums = set()
    for _ in range(HALO_ROUNDS):
        contenders.reverse()
        for name, command in contenders:
            record = record_of(*command)
            rounds[name].append(record["seconds"])
            checksums.add(record["workload"]["checksum"])
    if len(checksums) > 1:
        raise SystemExit(f"the halo's contenders give different checksums: {checksums}")
    return rounds


def measure(case: str) -> Rounds:
    folder = BUILT / "runs" / case
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    if case == "halo":
        return halo()
    if case == "swm_numpy":
        os.environ["PYTHONPATH"] = str(BUILT / "cut/swm_numpy")
        # Like the others, it is bound to one core for each rank.
        command = [1, BUILT / "venv/bin/python", HERE / "swm_numpy/port.py", "--M=2048", "--N=2048"]
    else:
        command = [2 if case == "ten_kernels" else 1, BUILT / case]
    rounds: Rounds = record_of(*MPIRUN, *command)
    return rounds


def main() -> None:
    ratios = {}
    for case in sys.argv[2:]:
        rounds = measure(case)
        ratios[case] = round(statistics.median(a / b for a, b in zip(rounds["peer"], rounds["khumbu"], strict=True)), 3)
        peer, ours = (1e3 * statistics.median(rounds[name]) for name in ("peer", "khumbu"))
        missed = "" if ratios[case] >= GOALS[case] else ", MISSED"
        print(f"{case}: {ratios[case]}× ({ours:.1f} against {peer:.1f} ms; goal {GOALS[case]}{missed})", flush=True)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
