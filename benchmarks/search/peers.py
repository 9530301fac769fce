"""Runs Kernel Tuner and Optuna on recorded GPU kernels: `peers.py FOLDER SEEDS > peers.json`.

The output maps each peer and recording to the mean share of the best speed that it found after 25,
50 and 100 trials. A trial is a valid configuration that is new. Invalid ones and repeats are free.
"""

import contextlib
import gzip
import json
import math
import random
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import kernel_tuner
import numpy
import optuna

COUNTS = (25, 50, 100)
# Each strategy's budget. Dual annealing counts repeats and invalid points against it, so it gets more.
STRATEGIES = {"genetic_algorithm": 100, "dual_annealing": 500, "bayes_opt": 100, "greedy_ils": 100, "pso": 100}
# Optuna repeats itself once it has settled, and this ends a study that finds nothing new.
MOST_ASKS = 600


class Recording:
    """One Kernel Tuner cache, with a copy in `folder` that leaves out the single samples, to load fast."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.name = path.name.removesuffix(".json.gz")
        self.content = json.loads(gzip.decompress(path.read_bytes()))
        constraints = json.loads(Path(__file__).with_name("constraints.json").read_text())
        self.restrictions = [text.replace("||", "or") for text in constraints[self.name.split("-")[0]]]
        self.parameters: dict[str, list[int]] = self.content["tune_params"]
        self.times: dict[str, float] = {}
        for key, entry in self.content["cache"].items():
            entry.pop("times", None)
            self.times[key] = math.inf if isinstance(entry["time"], str) else entry["time"]
        self.cache = folder / f"{self.name}.json"
        self.cache.write_text(json.dumps(self.content))

    def shares(self, keys: list[str]) -> list[float]:
        """The share of the best speed after each count of trials, given the configurations in the order tried."""
        times = [self.times[key] for key in dict.fromkeys(keys) if key in self.times]
        best = min(self.times.values())
        return [best / min(times[:count]) for count in COUNTS]


def run_kernel_tuner(strategy: str, recording: Recording, seed: int) -> list[float]:
    random.seed(seed)
    numpy.random.seed(seed)
    results, _ = kernel_tuner.tune_kernel(
        recording.content["kernel_name"],
        f"__global__ void {recording.content['kernel_name']}() {{}}",
        recording.content["problem_size"],
        [],
        recording.parameters,
        restrictions=recording.restrictions,
        cache=str(recording.cache),
        simulation_mode=True,
        strategy=strategy,
        strategy_options={"max_fevals": STRATEGIES[strategy]},
        quiet=True,
    )
    return recording.shares([",".join(str(result[name]) for name in recording.parameters) for result in results])


def run_optuna(recording: Recording, seed: int) -> list[float]:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    tried: dict[str, None] = {}
    for _ in range(MOST_ASKS):
        trial = study.ask()
        # Values are offered by their rank, so that the sampler knows which are neighbours.
        ranks = {name: trial.suggest_int(name, 0, len(values) - 1) for name, values in recording.parameters.items()}
        key = ",".join(str(recording.parameters[name][rank]) for name, rank in ranks.items())
        study.tell(trial, recording.times.get(key, math.inf))
        if key in recording.times:
            tried[key] = None
        if len(tried) == max(COUNTS):
            break
    return recording.shares(list(tried))


def main() -> None:
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    peers: dict[str, Callable[[Recording, int], list[float]]] = {"optuna tpe": run_optuna}
    peers.update({f"kernel_tuner {strategy}": partial(run_kernel_tuner, strategy) for strategy in STRATEGIES})
    figures: dict[str, dict[str, list[float]]] = {name: {} for name in peers}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        for path in sorted(Path(sys.argv[1]).glob("*.json.gz")):
            recording = Recording(path, Path(folder))
            for name, run in peers.items():
                runs = [run(recording, seed) for seed in range(int(sys.argv[2]))]
                figures[name][recording.name] = [statistics.mean(shares) for shares in zip(*runs, strict=True)]
                print(f"{name} is done with {recording.name}")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
