"""Compares the speed-up that `khumbu advise` estimates with that of overlap by hand, and measures what it costs.

KHUMBU names a command to measure in place of this checkout's.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import contest
from contest import TRANSPORTS, Command

BUILT = contest.ROOT / "target/peers/advise"
# For each program and size, the steps in a turn, which then takes about 20 ms.
STEPS = {("cg", 20): 100, ("cg", 32): 50, ("euler", 64): 60, ("euler", 128): 20}
# Rank 0 has this much more work than rank 1.
IMBALANCES = [0, 0.3]
LAUNCHES = 3
TURNS = 7
# A job that is advised runs as many steps as so many turns.
ADVISED_TURNS = 15
# A promise of this speed-up is false if overlap by hand gives less than `NO_GAIN`.
PROMISE, NO_GAIN = 1.1, 1.03
JOB = ["euler", "--steps", 3000]
JOB_ROUNDS = 5
ANALYSIS_GOAL_SECONDS = 60
PARTS = ["estimates", "job", "analysis"]


@dataclass
class Case:
    name: str
    # Overlap by hand, and the traced program, each against the program alone.
    by_hand: float
    traced: float
    folders: list[str]


def run_quietly(command: Command) -> float:
    """Returns the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run(contest.limited(command), stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"this failed: {command}\n{done.stderr.decode()}")
    return time.perf_counter() - start


def measure_case(khumbu: Path, mpirun: Command, name: str, program: Command, steps: int) -> Case:
    turn = [*program, "--steps", steps, "--warm-up", steps // 10]
    advise = [*mpirun, khumbu, "advise", "--json", "--out"]
    contenders = {
        "original": [*mpirun, *turn],
        "hand": [*mpirun, *turn, "--mode", "hand"],
        "traced": [*advise, BUILT / "turns", "--", *turn],
    }
    rounds: contest.Rounds = {contender: [] for contender in contenders}
    folders = [str(contest.new_run_folder(BUILT, f"{name} {launch}")) for launch in range(LAUNCHES)]
    for folder in folders:
        run_quietly([*advise, folder, "--", *program, "--steps", steps * ADVISED_TURNS])
        for contender, seconds in contest.compete(contenders, launches=1, turns=TURNS).items():
            rounds[contender] += seconds
    return Case(name, contest.ratio(rounds, "original", "hand"), contest.ratio(rounds, "original", "traced"), folders)


def measure_cases(khumbu: Path, transports: list[str]) -> list[Case]:
    cases = []
    for transport in filter(contest.has_transport, transports):
        with contest.launcher(transport, BUILT) as mpirun:
            for ((program, size), steps), imbalance in itertools.product(STEPS.items(), IMBALANCES):
                command = [BUILT / program, "--size", size, "--imbalance", imbalance]
                name = f"{program} {size}, {TRANSPORTS[transport]}, imbalance {imbalance}"
                cases.append(measure_case(khumbu, mpirun, name, command, steps))
                estimate(khumbu, cases[-1], show=True)
    return cases


def estimate(khumbu: Path, case: Case, *, show: bool) -> dict[str, Any]:
    """The advice of the launch with the median estimate."""
    launches = [contest.run([khumbu, "advise", "--json", "--from", folder]) for folder in case.folders]
    advice = sorted(launches, key=lambda advice: advice["overlap_speedup"])[len(launches) // 2]
    if show:
        likely, (low, high) = advice["overlap_speedup"], advice["overlap_range"]
        print(
            f"{case.name:42}{advice['step_seconds'] * 1e6:5.0f} µs  by hand {case.by_hand:.3f}×  "
            f"advised {likely:.3f}× ({low:.2f} to {high:.2f}), {likely / case.by_hand - 1:+6.1%}  "
            f"tracing {1 / case.traced - 1:+5.1%}",
            flush=True,
        )
    return advice


def summarise(khumbu: Path, cases: list[Case], *, show: bool) -> dict[str, float]:
    pairs = [(estimate(khumbu, case, show=show)["overlap_speedup"], case.by_hand) for case in cases]
    errors = [abs(advised / by_hand - 1) for advised, by_hand in pairs]
    false = sum(advised >= PROMISE and by_hand < NO_GAIN for advised, by_hand in pairs)
    median, worst = statistics.median(errors), max(errors)
    print(f"{len(cases)} cases: off by {median:.1%} in the median and {worst:.1%} at worst; {false} false promises")
    return {
        "median_estimate": 1 - median,
        "worst_estimate": 1 - worst,
        "no_false_promise": 1 - false / len(cases),
        "median_traced": statistics.median(case.traced for case in cases),
        "worst_traced": min(case.traced for case in cases),
    }


def measure_job(khumbu: Path) -> float:
    """A whole job against the same with the probe, the tracing and the analysis."""
    program = [BUILT / str(JOB[0]), *JOB[1:]]
    with contest.launcher("shared", BUILT) as mpirun:
        commands = {"alone": program, "advised": [khumbu, "advise", "--out", BUILT / "job", "--", *program]}
        rounds: contest.Rounds = {name: [] for name in commands}
        for number in range(JOB_ROUNDS):
            for name in sorted(commands, reverse=number % 2 == 1):
                rounds[name].append(run_quietly([*mpirun, *commands[name]]))
    print("a whole job:", ", ".join(f"{name} {statistics.median(times):.2f} s" for name, times in rounds.items()))
    return contest.ratio(rounds, "alone", "advised")


def measure_analysis(khumbu: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write = ["cargo", "run", "--quiet", "--locked", "-p", "khumbu-advise", "--example", "large_job", folder]
        subprocess.run(write, check=True)
        seconds = run_quietly([khumbu, "advise", "--from", folder])
        advice = json.loads(Path(folder, "advice.json").read_text())
    print(f"SYNTHETIC traces of 256 ranks of a million calls: {seconds:.1f} s, for the {advice['steps']} steps kept")
    return ANALYSIS_GOAL_SECONDS / seconds


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench advise", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help=f"selects among: {', '.join([*PARTS, *TRANSPORTS])}")
    parser.add_argument("--again", action="store_true", help="only analyses the last run's traces again")
    options = parser.parse_args()
    if unknown := set(options.words).difference(PARTS, TRANSPORTS):
        parser.error(f"{min(unknown)} is no part and no transport")
    parts, transports = ([word for word in kind if word in options.words] or [*kind] for kind in (PARTS, TRANSPORTS))
    khumbu = Path(os.environ.get("KHUMBU") or contest.prefix() / "bin/khumbu").absolute()
    stored = BUILT / "cases.json"

    results: dict[str, float] = {}
    if options.again:
        results |= summarise(khumbu, [Case(**case) for case in json.loads(stored.read_text())], show=True)
    else:
        subprocess.run([contest.ROOT / "benchmarks/contest/build", BUILT, "apps/cg", "apps/euler"], check=True)
        if "estimates" in parts:
            cases = measure_cases(khumbu, transports)
            stored.write_text(json.dumps([asdict(case) for case in cases]))
            results |= summarise(khumbu, cases, show=False)
        if "job" in parts:
            results["job"] = measure_job(khumbu)
        if "analysis" in parts:
            results["analysis"] = measure_analysis(khumbu)
    print(json.dumps({case: round(value, 3) for case, value in results.items()}))


if __name__ == "__main__":
    main()
