"""Options, solvers written in Python, and tuning a graph without a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from . import _native
from ._exceptions import Caught
from ._native import Graph, Run, Schedule, Space

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Solver(Protocol):
    """Proposes schedules, and learns from their times."""

    def propose(self) -> Schedule | None:
        """The next schedule to measure, or None to end the search. If it was tried before, another is asked for."""

    def observe(self, schedule: Schedule, seconds: float | None, /) -> None:
        """Takes the seconds a step of a schedule, proposed or not; None if it failed."""


class Options(TypedDict, total=False):
    """The keywords of a tuning. A time is in seconds, or text such as "2m". `from_` is an earlier run's folder."""

    streams: int
    trials: int
    time: float | str
    seed: int
    solver: str | Callable[[Space], Solver]
    strategy: str
    goal: str
    race_rounds: int
    baseline: str | PathLike[str]
    from_: str | PathLike[str]
    out: str | PathLike[str]
    resume: str | PathLike[str]
    tolerance: float
    timeout: float | str
    about: Mapping[str, object]


def _guard(make: Callable[[Space], Solver], caught: Caught) -> Callable[[Space], object]:
    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> object:
            try:
                return function(*arguments)
            except BaseException as error:
                caught.note(error, fatal=True)
                raise

        return call

    def methods(space: Space) -> object:
        solver = make(space)

        def propose() -> Schedule | None:
            schedule = solver.propose()
            if not isinstance(schedule, Schedule | None):
                raise TypeError(f"the solver proposed a {type(schedule).__name__}, not a Schedule or None")
            return schedule and space.graph.schedule(schedule.to_dict())

        return guarded(propose), guarded(solver.observe)

    return guarded(methods)


def native_options(options: Options, caught: Caught) -> _native.Options:
    solver = options.get("solver")
    own = _guard(solver, caught) if callable(solver) else None
    apart = ("about", "solver") if own else ("about",)
    given = [(key, value) for key, value in options.items() if value is not None]
    texts = [(key.removesuffix("_"), str(value)) for key, value in given if key not in apart]
    if isinstance(options.get("resume"), bool):
        raise _native.InputError("resume takes the run folder, in place of out")
    native = _native.Options(
        texts + [(f"about.{key}", str(fact)) for key, fact in options.get("about", {}).items()], own
    )
    caught.stop = native.stop
    return native


def tune_graph(graph: Graph, evaluate: Callable[[Schedule], float], **options: Unpack[Options]) -> Run:
    """Tunes a graph whose schedules `evaluate` times, in seconds a step. An exception fails that trial."""
    caught = Caught()
    native = native_options(options, caught)

    def sample(schedule: Schedule) -> float | str:
        try:
            seconds = float(evaluate(schedule))
        except BaseException as error:
            return caught.note(error)
        return seconds if 0 < seconds < math.inf else f"the function returned {seconds}, which is no time"

    with caught.interruptible():
        return caught.call(lambda: _native.tune_graph(graph, sample, native))


def replay(graph: Graph, recording: str | PathLike[str], **options: Unpack[Options]) -> Run:
    """Searches a recording or a run folder in place of a machine."""
    caught = Caught()
    native = native_options(options, caught)
    with caught.interruptible():
        return caught.call(lambda: _native.replay(graph, recording, native))
