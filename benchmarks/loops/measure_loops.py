"""Tunes each case with the default options, and times the winner in a fresh job against a fresh job without Khumbu.

KHUMBU_PREFIX names an installation to measure in place of this checkout, and KHUMBU_PYTHON an interpreter that has
the package.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import contest
from contest import Command, Rounds

GOALS = {"shallow_numpy": 1.8, "ten_kernels": 1.45, "halo": 1.0}
HERE, BUILT = Path(__file__).resolve().parent, contest.ROOT / "target/peers/loops"
OPTIMISE = ["-O3", "-march=native", "-falign-loops=64"]
# The command cannot take turns, so each of the halo's rounds is a new process.
HALO_ROUNDS, HALO_STEPS = 9, 40
QUICK_SIZE = 192


def python() -> str:
    if given := os.environ.get("KHUMBU_PYTHON"):
        return given
    subprocess.run([sys.executable, "-m", "venv", BUILT / "venv"], check=True)
    subprocess.run([BUILT / "venv/bin/pip", "install", "--quiet", contest.ROOT, "mpi4py"], check=True)
    return str(BUILT / "venv/bin/python")


def halo() -> Rounds:
    khumbu, folder = contest.prefix() / "bin/khumbu", contest.new_run_folder(BUILT, "halo")
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["mpicc", *strict, *OPTIMISE, str(HERE / "halo.c"), "-o", str(BUILT / "halo")], check=True)
    tuning = contest.run([khumbu, "tune", "halo", "--size", 128, "--out", folder, "--json"])
    print(f"    The best schedule has {tuning['best']['choices']}.")
    rounds: Rounds = {"peer": [], "khumbu": []}
    checksums = set()
    with contest.launcher("shared", BUILT) as mpirun:
        contenders: list[tuple[str, Command]] = [
            ("peer", [*mpirun, BUILT / "halo", HALO_STEPS]),
            ("khumbu", [khumbu, "run", folder, "--json", "--steps", HALO_STEPS]),
        ]
        for _ in range(HALO_ROUNDS):
            contenders.reverse()
            for name, command in contenders:
                record = contest.run(command)
                rounds[name].append(record["seconds"])
                checksums.add(record["workload"]["checksum"])
    if len(checksums) > 1:
        raise SystemExit(f"the halo's contenders give different checksums: {checksums}")
    return rounds


def tune_and_load(case: str, quick: bool, *, with_guess: bool = False) -> Rounds:
    plain: Command
    ported: Command
    if case == "shallow_numpy":
        plain = ported = [python(), HERE / "shallow_numpy.py"]
        ranks, steps, turns = 1, 1, 5
    else:
        contest.build(BUILT, [f"loops/{case}"], *OPTIMISE)
        plain, ported = [BUILT / case], [BUILT / f"{case}_port"]
        ranks, steps, turns = 2, 3, 9
    options = [
        "--run",
        contest.new_run_folder(BUILT, case),
        "--steps",
        steps,
        *(["--size", QUICK_SIZE] if quick else []),
    ]
    with contest.launcher("shared", BUILT, ranks) as mpirun:
        contest.run([*mpirun, *ported, *options, "--mode", "tune"], echo=True)
        contenders = {"peer": [*mpirun, *plain, *options], "khumbu": [*mpirun, *ported, *options, "--mode", "load"]}
        contenders |= {"guess": [*mpirun, *ported, *options, "--mode", "guess"]} if with_guess else {}
        untimed = math.ceil(contest.SETTLING_STEPS / steps) if with_guess else 1
        return contest.compete(contenders, launches=1 if quick else 3, turns=turns, ranks=ranks, untimed=untimed)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench loops", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(GOALS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small grids, to compare results: the times mean nothing")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(GOALS):
        parser.error(f"there is no case {min(unknown)}; the cases are {', '.join(GOALS)}")

    ratios = {}
    for case in options.cases or GOALS:
        rounds = halo() if case == "halo" else tune_and_load(case, options.quick)
        ratios[case] = round(contest.ratio(rounds, "peer", "khumbu"), 3)
        peer, ours = (1e3 * statistics.median(rounds[name]) for name in ("peer", "khumbu"))
        missed = "" if options.quick or ratios[case] >= GOALS[case] else ", MISSED"
        print(f"{case}: {ratios[case]}× ({ours:.1f} against {peer:.1f} ms; goal {GOALS[case]}{missed})", flush=True)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
