"""The same sweeps in other tools: python other_tools.py devito|numba|jax|numpy DIMENSIONS SIZE STEPS

Each has the whole grid in one process, with fixed faces, and may use both cores. So it sends no messages. It prints the
seconds of the first call, which compiles, and the seconds a step of later calls.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy

LATER_CALLS = 3
# Takes the grid and a number of steps, and returns what runs them.
Tool = Callable[[Any, int], Callable[[], object]]


def average(u: Any) -> Any:
    """The mean of each inner point's neighbours."""
    inner = [slice(1, -1)] * u.ndim
    sides = [
        u[(*inner[:axis], side, *inner[axis + 1 :])] for axis in range(u.ndim) for side in (slice(-2), slice(2, None))
    ]
    return sum(sides[1:], sides[0]) * (1 / len(sides))


def in_turn(sweep: Callable[[Any, Any], None], grid: Any, steps: int) -> Callable[[], None]:
    grids = [grid, grid.copy()]

    def run() -> None:
        for _ in range(steps):
            sweep(*grids)
            grids.reverse()

    return run


def with_numpy(grid: Any, steps: int) -> Callable[[], object]:
    def sweep(u: Any, v: Any) -> None:
        v[(slice(1, -1),) * u.ndim] = average(u)

    return in_turn(sweep, grid, steps)


def with_numba(grid: Any, steps: int) -> Callable[[], object]:
    numba = import_module("numba")

    def square(u: Any, v: Any) -> None:
        for j in numba.prange(1, u.shape[0] - 1):
            for i in range(1, u.shape[1] - 1):
                v[j, i] = (u[j - 1, i] + u[j + 1, i] + u[j, i - 1] + u[j, i + 1]) * 0.25

    def cube(u: Any, v: Any) -> None:
        for k in numba.prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                for i in range(1, u.shape[2] - 1):
                    across = u[k - 1, j, i] + u[k + 1, j, i] + u[k, j - 1, i] + u[k, j + 1, i]
                    v[k, j, i] = (across + u[k, j, i - 1] + u[k, j, i + 1]) * (1 / 6)

    return in_turn(numba.njit(parallel=True)(square if grid.ndim == 2 else cube), grid, steps)


def with_jax(grid: Any, steps: int) -> Callable[[], object]:
    jax = import_module("jax")
    jax.config.update("jax_enable_x64", True)
    state, is_inner = [jax.numpy.asarray(grid)], numpy.pad(numpy.ones_like(average(grid), bool), 1)

    def sweep(_: int, u: Any) -> Any:
        # XLA fuses this into one pass, which it does not do for `u.at[...].set`.
        return jax.numpy.where(is_inner, jax.numpy.pad(average(u), 1), u)

    sweeps = jax.jit(lambda u: jax.lax.fori_loop(0, steps, sweep, u, unroll=2), donate_argnums=0)
    return lambda: state.append(sweeps(state.pop()).block_until_ready())


def with_devito(grid: Any, steps: int) -> Callable[[], object]:
    devito = import_module("devito")
    devito.configuration["log-level"], devito.configuration["language"] = "ERROR", "openmp"
    space = devito.Grid(shape=grid.shape, dtype=numpy.float64)
    u = devito.TimeFunction(name="u", grid=space, space_order=1)
    u.data[:] = grid
    sides = [u.subs(axis, axis + side * axis.spacing) for axis in space.dimensions for side in (-1, 1)]
    operator = devito.Operator(devito.Eq(u.forward, sum(sides) * (1 / len(sides)), subdomain=space.interior))
    return lambda: operator.apply(time_M=steps - 1)


TOOLS: dict[str, Tool] = {"devito": with_devito, "numba": with_numba, "jax": with_jax, "numpy": with_numpy}


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    tool, (dimensions, size, steps) = sys.argv[1], map(int, sys.argv[2:5])
    grid = 1 + numpy.random.default_rng(0).random((size + 2,) * dimensions)
    import_module(tool)
    start = time.perf_counter()
    run = TOOLS[tool](grid, steps)
    run()
    first = time.perf_counter() - start
    later = statistics.median(seconds_of(run) for _ in range(LATER_CALLS))
    print(json.dumps({"first": first, "seconds": later / steps}))


if __name__ == "__main__":
    main()
