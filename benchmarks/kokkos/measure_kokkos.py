"""Times whole time loops of examples/kokkos, each in a fresh job. `heat` loads the winner of a tuning.

KHUMBU_PREFIX names an installation to measure in place of this checkout, and Kokkos_ROOT another Kokkos than Debian's.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess

import contest

GOALS = {"heat": 1.5, "untuned": 0.97}
BUILT = contest.ROOT / "target/peers/kokkos"
# With no fused multiply-add, a cell gets the same bits in a vector as in a loop's remainder.
FLAGS = "-march=native -ffp-contract=off -falign-loops=64"


def build() -> None:
    settings = [f"-DCMAKE_PREFIX_PATH={contest.prefix()}", "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CXX_FLAGS={FLAGS}"]
    for arguments in (
        ["-S", str(contest.ROOT / "examples/kokkos"), "-B", str(BUILT), *settings],
        ["--build", str(BUILT)],
    ):
        subprocess.run(["cmake", *arguments], stdout=subprocess.DEVNULL, check=True)


def run(command: contest.Command) -> tuple[float, str]:
    """The loop's seconds, by the example's own clock, and its checksum."""
    said = subprocess.run(contest.limited(command), stdout=subprocess.PIPE, cwd=BUILT, text=True, check=True).stdout
    if not (found := re.search(r"(\S+) seconds, checksum (\w+)", said)):
        raise SystemExit(f"the example gave no result, but: {said}")
    return float(found[1]), found[2]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench kokkos", description=__doc__)
    for name, default in {"size": 200, "steps": 1000, "ranks": 2, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    build()

    problem = [options.size, options.steps]
    contenders: list[tuple[str, contest.Command]] = [
        ("untuned", [BUILT / "heat_tuned", *problem, "untuned"]),
        ("plain", [BUILT / "heat_plain", *problem]),
        ("heat", [BUILT / "heat_tuned", *problem, "load"]),
    ]
    rounds: contest.Rounds = {name: [] for name, _ in contenders}
    checksums = set()
    with contest.launcher("shared", BUILT, options.ranks) as mpirun:
        shutil.rmtree(BUILT / "heat-run", ignore_errors=True)
        print(f"The job that tunes takes {run([*mpirun, BUILT / 'heat_tuned', options.size, 2, 'tune'])[0]:.1f} s.")
        for _ in range(options.rounds):
            contenders.reverse()
            for name, command in contenders:
                seconds, checksum = run([*mpirun, *command])
                rounds[name].append(seconds)
                checksums.add(checksum)
    if len(checksums) > 1:
        raise SystemExit(f"the contenders give different checksums: {checksums}")

    ratios = {}
    for case, goal in GOALS.items():
        each = [plain / ours for plain, ours in zip(rounds["plain"], rounds[case], strict=True)]
        ratios[case] = round(statistics.median(each), 3)
        missed = "" if ratios[case] >= goal else ", MISSED"
        plain, ours = (statistics.median(rounds[name]) for name in ("plain", case))
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"{case}: {ratios[case]}× ({spread}; {ours:.2f} against {plain:.2f} s; goal {goal}{missed})")
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
