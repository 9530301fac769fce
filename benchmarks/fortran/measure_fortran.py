"""Times whole jobs from outside, with all their tuning, and requires the same output translated or not.

KHUMBU_PREFIX names an installation to measure in place of this checkout.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import contest
from contest import Command

HERE, BUILT = Path(__file__).resolve().parent, contest.ROOT / "target/peers/fortran"
# With no fused multiply-add, two compilations of one expression give the same bits.
FLAGS = ["-O3", "-march=native", "-ffp-contract=off", "-falign-loops=64"]
# The program, the size of its grid, and its steps. With a multiple of 512, all arrays' rows would compete for the same
# lines of the first cache, and that would bound the speed, fused or not.
CASES = {"hydro": ("hydro", 1800, 120), "solver": ("solver", 2400, 800)}
NOTHING_TO_GAIN = {
    "tiny nests": ("tiny", 256, 800),
    "columns": ("columns", 512, 600),
    "hydro at 64²": ("hydro", 64, 30_000),
    "solver at 128²": ("solver", 128, 100_000),
    "solver at 400²": ("solver", 400, 12_000),
}
QUICK_SIZE, QUICK_STEPS = 48, 40


def build(name: str, *modules: str) -> None:
    """Makes NAME, and NAME-translated."""
    sources = [str(HERE / f"{file}.f90") for file in (*modules, name)]
    library = contest.prefix() / "lib"
    compiler = ["mpif90", *FLAGS, *sources, "-o"]
    translate = [str(contest.prefix() / "bin/khumbu"), "translate", "--out", name + ".d", *sources, "--"]
    subprocess.run([*compiler, name], cwd=BUILT, check=True)
    linked = [f"{name}-translated", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run([*translate, *compiler, *linked], cwd=BUILT, check=True)


def job(command: Command, mode: str) -> tuple[float, str, str]:
    variables = {**os.environ, "KHUMBU_DEFER": mode, "KHUMBU_WINNERS": ""}
    words, start = [str(word) for word in command], time.perf_counter()
    done = subprocess.run(words, env=variables, capture_output=True, text=True, check=True, timeout=contest.TIME_LIMIT)
    return time.perf_counter() - start, done.stdout, done.stderr.strip()


def compare(case: str, name: str, size: int, steps: int, rounds: int, mode: str) -> float:
    ratios, programs = [], [name, f"{name}-translated"]
    with contest.launcher("shared", BUILT) as mpirun:
        for turn in range(rounds):
            order = programs[:: 1 if turn % 2 else -1]
            jobs = {program: job([*mpirun, BUILT / program, size, steps], mode) for program in order}
            (plain, expected, _), (translated, output, verdict) = (jobs[program] for program in programs)
            if output != expected:
                raise SystemExit(f"{case}: the translated program prints other results")
            ratios.append(plain / translated)
    ratio = statistics.median(ratios)
    print(f"{case}: {ratio:.2f}× ({min(ratios):.2f} to {max(ratios):.2f}); last {plain:.2f} s and {translated:.2f} s")
    print(f"    {verdict}", flush=True)
    return ratio


def queueing() -> None:
    build("queueing")
    plain, queued = (float(job([BUILT / name], "all")[1].split()[0]) for name in ("queueing", "queueing-translated"))
    print(f"Queueing, scheduling and calling a nest costs {queued - plain:.2f} µs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only compare results, on small grids")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--case", action="append", choices=[*CASES, "worst"], dest="cases")
    arguments = parser.parse_args()
    BUILT.mkdir(parents=True, exist_ok=True)
    results = {}
    for case in arguments.cases or [*CASES, "worst"]:
        runs = NOTHING_TO_GAIN if case == "worst" else {case: CASES[case]}
        for name in {name for name, _, _ in runs.values()}:
            build(name, "strip")
        if arguments.quick:
            ratios = [compare(title, run[0], QUICK_SIZE, QUICK_STEPS, 1, "all") for title, run in runs.items()]
        else:
            ratios = [compare(title, *run, arguments.rounds, "on") for title, run in runs.items()]
        results[case] = round(min(ratios), 3)
    if "worst" in results and not arguments.quick:
        queueing()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
