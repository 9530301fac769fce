"""An autotuner for the steps of MPI and GPU programs.

Declare one step as a `Program`. Khumbu searches the legal ways to run it, and keeps the fastest correct one.
"""

from ._arrays import Stream
from ._native import (
    Decision,
    Error,
    Graph,
    InputError,
    Rules,
    Run,
    Schedule,
    Space,
    State,
    TimeClass,
    Trial,
    __version__,
    end_step,
    step_number,
    stream_index,
    threads,
)
from ._program import Program
from ._tuning import Options, Solver, replay, tune_graph

__all__ = [
    "Decision",
    "Error",
    "Graph",
    "InputError",
    "Options",
    "Program",
    "Rules",
    "Run",
    "Schedule",
    "Solver",
    "Space",
    "State",
    "Stream",
    "TimeClass",
    "Trial",
    "__version__",
    "end_step",
    "replay",
    "step_number",
    "stream_index",
    "threads",
    "tune_graph",
]
