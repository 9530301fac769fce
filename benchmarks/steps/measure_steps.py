"""Tunes a step that may run together with 15 others, and times the winner in fresh jobs against its peers.

KHUMBU_PREFIX names an installation to measure in place of this checkout, KHUMBU_PYTHON an interpreter that has the
package and mpi4py, and PEERS_PYTHON one that has Devito, Numba and JAX.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import contest
import measure_loops
from contest import Command, Rounds

GOALS = {"jacobi_2d": 2.5, "jacobi_3d": 1.8, "by_hand": 0.9, "first_guess": 0.9, "short_job": 1.3}
PARTS = ["2d", "3d", "shallow_numpy", "ten_kernels", "short_job", "peers"]
HERE, BUILT = Path(__file__).resolve().parent, contest.ROOT / "target/peers/steps"
SIZES, QUICK_SIZES = {"2d": 4096, "3d": 256}, {"2d": 192, "3d": 48}
# Two batches of the longest that is declared.
STEPS = 32
# The tilings by hand that are tried: steps, the height of a tile, and its width, or 0 for whole layers.
BY_HAND = {
    "2d": [f"{steps},{tile}" for steps in (8, 16) for tile in ("2,0", "8,0", "32,0", "16,512", "32,1024")],
    "3d": [f"{steps},{tile}" for steps in (4, 8, 16) for tile in ("1,0", "4,16", "16,16", "16,32")],
}
SHORT_SIZE, SHORT_STEPS, SHORT_ROUNDS = 2000, 40, 9
PEERS = ["devito", "numba", "jax"]
# Where everything fits the cache, and NumPy's time goes into its calls.
SMALL_SIZE, SMALL_STEPS = 64, 2000


def report(what: str, rounds: Rounds, peer: str, ours: str) -> float:
    ratios = [a / b for a, b in zip(rounds[peer], rounds[ours], strict=True)]
    low, middle, high = statistics.quantiles(ratios)
    own, other = (1e3 * statistics.median(rounds[name]) for name in (ours, peer))
    print(f"{what}: {middle:.2f}× (quartiles {low:.2f} to {high:.2f}; {own:.1f} against {other:.1f} ms)")
    return round(middle, 3)


def jacobi(kernels: str, quick: bool) -> Rounds:
    contest.build(BUILT, ["steps/jacobi"], *measure_loops.OPTIMISE)
    size, run = (QUICK_SIZES if quick else SIZES)[kernels], contest.new_run_folder(BUILT, kernels)
    with contest.launcher("shared", BUILT) as mpirun:
        options: Command = ["--kernels", kernels, "--size", size, "--steps", STEPS, "--run", run]
        plain, ported = ([*mpirun, BUILT / program, *options, "--mode"] for program in ("jacobi", "jacobi_port"))
        contest.run([*ported, "tune"], echo=True)
        tilings = BY_HAND[kernels][: 1 if quick else None]
        best = min(tilings, key=lambda tiling: contest.run([*plain, "tiled", "--tiling", tiling])["seconds"])
        print(f"    The best tiling by hand is {best}.")
        contenders = {
            "plain": [*plain, "original"],
            "hand": [*plain, "tiled", "--tiling", best],
            "khumbu": [*ported, "load"],
            "guess": [*ported, "guess"],
        }
        return contest.compete(contenders, launches=1 if quick else 3, turns=2 if quick else 5, untimed=1)


def short_job(quick: bool) -> Rounds:
    size, rounds, digests = 200 if quick else SHORT_SIZE, dict[str, list[float]](plain=[], khumbu=[]), set()
    with contest.launcher("shared", BUILT) as mpirun:
        command = [*mpirun, measure_loops.python(), HERE / "short_job.py"]
        for turn in range(2 if quick else SHORT_ROUNDS):
            for mode in sorted(rounds, reverse=turn % 2 == 1):
                record = contest.run([*command, mode, size, SHORT_STEPS])
                rounds[mode].append(record["seconds"])
                digests.add(tuple(record["digest"]))
    if len(digests) > 1:
        raise SystemExit(f"the short jobs' results differ: {digests}")
    return rounds


def peers_python() -> str:
    if given := os.environ.get("PEERS_PYTHON"):
        return given
    subprocess.run([sys.executable, "-m", "venv", BUILT / "peers"], check=True)
    subprocess.run([BUILT / "peers/bin/pip", "install", "--quiet", *PEERS], check=True)
    return str(BUILT / "peers/bin/python")


def peers(ours: dict[str, float]) -> dict[str, float]:
    """Each tool's time over ours, in the parts that were run. They take no turns with ours, so these are rough."""
    command, ratios = ["env", "OMP_NUM_THREADS=2", "NUMBA_NUM_THREADS=2", peers_python(), HERE / "other_tools.py"], {}
    cases = {"2d": (2, SIZES["2d"], STEPS), "3d": (3, SIZES["3d"], STEPS), "short_job": (2, SHORT_SIZE, SHORT_STEPS)}
    for part in filter(ours.__contains__, cases):
        for tool in PEERS:
            seconds = contest.run([*command, tool, *cases[part]])["first" if part == "short_job" else "seconds"]
            ratios[f"{tool}_{part}"] = ratio = round(seconds / ours[part], 3)
            print(f"{part} against {tool}: {ratio:.2f}× ({1e3 * ours[part]:.1f} against {1e3 * seconds:.1f} ms)")
    small = {tool: contest.run([*command, tool, 2, SMALL_SIZE, SMALL_STEPS])["seconds"] for tool in ["numpy", *PEERS]}
    print(f"On {SMALL_SIZE}², in µs a step: {', '.join(f'{tool} {1e6 * own:.1f}' for tool, own in small.items())}")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench steps", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small grids, to compare results: the times mean nothing")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")

    ratios: dict[str, float] = {}
    ours: dict[str, float] = {}

    def worst(case: str, ratio: float) -> None:
        ratios[case] = min(ratio, ratios.get(case, ratio))

    for part in (part for part in PARTS if part in (options.parts or PARTS)):
        if part == "peers":
            ratios |= peers(ours)
            continue
        if part == "short_job":
            rounds = short_job(options.quick)
            worst(part, report(part, rounds, "plain", "khumbu"))
        elif part in SIZES:
            rounds = jacobi(part, options.quick)
            worst(f"jacobi_{part}", report(f"jacobi_{part}", rounds, "plain", "khumbu"))
            worst("by_hand", report(f"jacobi_{part} against tiling by hand", rounds, "hand", "khumbu"))
        else:
            rounds = measure_loops.tune_and_load(part, options.quick, with_guess=True)
            report(part, rounds, "peer", "khumbu")
        if "guess" in rounds:
            worst("first_guess", report(f"the first guess of {part} against its winner", rounds, "khumbu", "guess"))
        ours[part] = statistics.median(rounds["khumbu"])
        sys.stdout.flush()
    for case, goal in GOALS.items():
        if not options.quick and ratios.get(case, goal) < goal:
            print(f"{case} has MISSED its goal of {goal}")
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
