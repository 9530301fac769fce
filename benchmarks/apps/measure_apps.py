"""Times two MPI programs through Khumbu, against their own loops and overlap by hand. Each contender is a fresh job.

KHUMBU_PREFIX names an installation to measure in place of this checkout.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import contest
from contest import TRANSPORTS, Command, Rounds, ratio

BUILT = contest.ROOT / "target/peers/apps"
# The steps in a turn, which then takes about 20 ms. A tenth as many come before them, to fill the caches.
STEPS = {"cg": 50, "euler": 20}
MEASUREMENTS = {
    "tuned": "the winner of a tuning, with the kernels split by hand",
    "loops": "the same with whole kernels, which Khumbu may cut",
    "untuned": "the order of the overlap by hand, run by Khumbu",
    "job": "a whole job of euler that tunes in its time loop",
}
KERNELS = {"tuned": "split", "loops": "whole"}
JOB_STEPS = 300
# Small enough to take no time, and large enough to be cut.
QUICK_SIZES = {"cg": 16, "euler": 48}

# A case of the suite, and a ratio that counts towards it. Each case is the lowest of its ratios.
Ratios = Iterator[tuple[str, float]]


@dataclass
class Setting:
    program: str
    transport: str
    mpirun: Command
    quick: bool

    def command(self, mode: str, *options: object) -> Command:
        name = self.program if mode in ("original", "hand") else f"{self.program}_port"
        small = ["--size", QUICK_SIZES[self.program], "--imbalance", 0.2] if self.quick else []
        return [*self.mpirun, BUILT / name, "--mode", mode, *small, *options]

    def show(self, rounds: Rounds, ours: str, more: str = "") -> None:
        cells = [
            f"{self.program:6}{TRANSPORTS[self.transport]:15}{ours:8}{statistics.median(rounds[ours]) * 1e6:5.0f} µs"
        ]
        for peer in ("original", "hand"):
            if peer in rounds:
                cells.append(
                    f"{peer} {statistics.median(rounds[peer]) * 1e6:5.0f} µs ({ratio(rounds, peer, ours):.3f}×)"
                )
        print("  ".join([*cells, more]).rstrip(), flush=True)


def measure_steps(setting: Setting, wanted: list[str]) -> Ratios:
    steps = ["--steps", STEPS[setting.program], "--warm-up", STEPS[setting.program] // 10]
    contenders = {mode: setting.command(mode, *steps) for mode in ("original", "hand")}
    tunings = {}
    for name in wanted:
        if name == "untuned":
            contenders[name] = setting.command("untuned", "--kernels", "split", *steps)
            continue
        folder = contest.new_run_folder(BUILT, f"{setting.program}-{name}-{setting.transport}")
        options = ["--kernels", KERNELS[name], "--run", folder]
        if setting.quick:
            contest.run(setting.command("check", *options, "--steps", 1))
        tunings[name] = contest.run(setting.command("tune", *options))
        contenders[name] = setting.command("load", *options, *steps)
    rounds = contest.compete(contenders, launches=1 if setting.quick else 3, turns=3 if setting.quick else 15)

    if "untuned" in wanted:
        setting.show(rounds, "untuned")
        yield "worst_untuned", ratio(rounds, "hand", "untuned")
    for name, tuning in tunings.items():
        measured, printed = ratio(rounds, "original", name), tuning["printed"]
        setting.show(rounds, name, f"printed {printed:.3f}× after {tuning['trials']} trials")
        yield "worst_original", measured
        yield "worst_hand", ratio(rounds, "hand", name)
        yield "worst_printed", min(measured / printed, printed / measured)
        if setting.transport == "simulated":
            yield setting.program + ("_loops" if name == "loops" else ""), measured


def measure_job(setting: Setting) -> Ratios:
    modes = {"original": "original", "job": "online"}
    contenders = {name: setting.command(mode, "--steps", JOB_STEPS) for name, mode in modes.items()}
    rounds = contest.compete(contenders, launches=1 if setting.quick else 7, turns=1)
    setting.show(rounds, "job")
    yield f"job_{setting.transport}", ratio(rounds, "original", "job")


def measure(setting: Setting, wanted: list[str]) -> Ratios:
    if by_steps := [name for name in wanted if name != "job"]:
        yield from measure_steps(setting, by_steps)
    if "job" in wanted and setting.program == "euler" and setting.transport != "tcp":
        yield from measure_job(setting)


def main() -> None:
    kinds = [list(STEPS), list(TRANSPORTS), list(MEASUREMENTS)]
    known = "; ".join(", ".join(kind) for kind in kinds)
    epilog = " ".join(f"`{name}` is {what}." for name, what in MEASUREMENTS.items())
    parser = argparse.ArgumentParser("scripts/bench apps", description=__doc__, epilog=epilog)
    parser.add_argument("words", nargs="*", metavar="WORD", help=f"selects among: {known}")
    parser.add_argument("--quick", action="store_true", help="small grids, to compare results and to run `check`")
    options = parser.parse_args()
    if unknown := set(options.words).difference(*kinds):
        parser.error(f"{min(unknown)} is none of: {known}")
    programs, transports, wanted = ([word for word in kind if word in options.words] or kind for kind in kinds)

    contest.build(BUILT, [f"apps/{program}" for program in programs])
    ratios = defaultdict(list)
    for transport in transports:
        if not contest.has_transport(transport):
            print("skipped TCP, so the worst cases cover the other transports only")
            continue
        with contest.launcher(transport, BUILT) as mpirun:
            for program in programs:
                for case, value in measure(Setting(program, transport, mpirun, options.quick), wanted):
                    ratios[case].append(value)
    print(json.dumps({case: round(min(values), 3) for case, values in sorted(ratios.items())}))


if __name__ == "__main__":
    main()
