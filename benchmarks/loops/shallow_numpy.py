"""Shallow water on a periodic square, in NumPy. It takes its options and prints its lines as in contest/job.hpp.

    python shallow_numpy.py --mode original|tune|load|guess [--size 2048] [--steps 1] [--run FOLDER]

The fields are the depth `h` and the discharges `p` and `q`, along x and y. The scheme is Richtmyer's two-step form of
Lax-Wendroff, followed by a little diffusion. Each field has a ghost cell on every side. The kernels slice from both
ends, so they work on whole arrays and on any window of them. The mode `original` never imports Khumbu.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy
from numpy.typing import NDArray

if TYPE_CHECKING:
    import khumbu

Array = NDArray[numpy.float64]
GRAVITY = 9.81
# The time step over the width of a cell. In water 1 m deep, a wave crosses about a third of a cell.
STEP_PER_WIDTH = 0.1
DIFFUSION = 0.01


def fluxes(h: Array, p: Array, q: Array) -> tuple[tuple[Array, Array], ...]:
    """The flux of each field, along x and along y."""
    u, v, pressure = p / h, q / h, 0.5 * GRAVITY * h * h
    shear = p * v
    return (p, q), (p * u + pressure, shear), (shear, q * v + pressure)


def divergence(along_x: Array, along_y: Array) -> Array:
    """At the middle of each square of four points, times the width of a cell."""
    across, up = along_x[:, 1:] - along_x[:, :-1], along_y[1:] - along_y[:-1]
    return 0.5 * (across[1:] + across[:-1] + up[:, 1:] + up[:, :-1])


def predict(h: Array, p: Array, q: Array, half_h: Array, half_p: Array, half_q: Array) -> None:
    """From the cells to their corners, half a step later."""
    for cells, flux, corners in zip((h, p, q), fluxes(h, p, q), (half_h, half_p, half_q), strict=True):
        pairs = cells[1:] + cells[:-1]
        corners[...] = 0.25 * (pairs[:, 1:] + pairs[:, :-1]) - 0.5 * STEP_PER_WIDTH * divergence(*flux)


def correct(*arrays: Array) -> None:
    """A whole step, with the fluxes at the corners. It takes three arrays each of cells, of corners and of results."""
    for cells, flux, new in zip(arrays[:3], fluxes(*arrays[3:6]), arrays[6:], strict=True):
        new[...] = cells - STEP_PER_WIDTH * divergence(*flux)


def diffuse(*arrays: Array) -> None:
    """From three arrays to three that are smaller by a cell on every side."""
    for new, cells in zip(arrays[:3], arrays[3:], strict=True):
        around = new[:-2, 1:-1] + new[2:, 1:-1] + new[1:-1, :-2] + new[1:-1, 2:]
        cells[...] = (1 - 4 * DIFFUSION) * new[1:-1, 1:-1] + DIFFUSION * around


def wrap(fields: list[Array]) -> None:
    for field in fields:
        field[0], field[-1] = field[-2], field[1]
        field[:, 0], field[:, -1] = field[:, -2], field[:, 1]


class Basin:
    def __init__(self, size: int) -> None:
        """Still water with a swell. It is filled row by row: a large temporary would change how malloc behaves."""
        self.now = [numpy.zeros((size + 2, size + 2)) for _ in "hpq"]
        self.half = [numpy.zeros((size + 1, size + 1)) for _ in "hpq"]
        self.new = [numpy.zeros((size + 2, size + 2)) for _ in "hpq"]
        angles = 2 * numpy.pi * numpy.arange(size + 2) / size
        for row, angle in zip(self.now[0], angles, strict=True):
            row[...] = 1 + 0.1 * numpy.sin(3 * angles) * numpy.cos(2 * angle)

    def step(self) -> None:
        inside = [field[1:-1, 1:-1] for field in self.now]
        wrap(self.now)
        predict(*self.now, *self.half)
        correct(*inside, *self.half, *(field[1:-1, 1:-1] for field in self.new))
        wrap(self.new)
        diffuse(*self.new, *inside)

    def digest(self) -> str:
        if not all(numpy.isfinite(field).all() for field in self.now):
            raise SystemExit("the result is not finite")
        return hashlib.sha256(b"".join(field.tobytes() for field in self.now)).hexdigest()


def port(basin: Basin) -> "khumbu.Program":
    import khumbu

    def each(prefix: str, *regions: str) -> list[str]:
        return [f"{prefix}{name}[{region}]" for region in regions for name in "hpq"]

    def periodic(name: str, prefix: str, fields: list[Array]) -> None:
        reads, writes = each(prefix, "1", "-2", ":, 1", ":, -2"), each(prefix, "0", "-1", ":, 0", ":, -1")
        step.device(name, reads=reads, writes=writes)(lambda: wrap(fields))

    step = khumbu.Program("shallow_numpy")
    for prefix, fields in (("", basin.now), ("half_", basin.half), ("new_", basin.new)):
        step.buffers(**{prefix + name: field for name, field in zip("hpq", fields, strict=True)})
    cells, corners = "j in 1:-1, i in 1:-1", "j in 0:, i in 0:"
    periodic("wrap", "", basin.now)
    step.loop(over=corners, reads=each("", "j:j+2, i:i+2"), writes=each("half_", "j, i"))(predict)
    reads = each("", "j, i") + each("half_", "j-1:j+1, i-1:i+1")
    step.loop(over=cells, reads=reads, writes=each("new_", "j, i"))(correct)
    periodic("wrap_new", "new_", basin.new)
    step.loop(over=cells, reads=each("new_", "j-1:j+2, i-1:i+2"), writes=each("", "j, i"))(diffuse)
    step.original(basin.step)
    return step


def say(**record: object) -> None:
    print(json.dumps(record), flush=True)


def time_steps(one_step: Callable[[], object], steps: int) -> None:
    start = time.perf_counter()
    for _ in range(steps):
        one_step()
    say(seconds=(time.perf_counter() - start) / steps)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--mode", choices=["original", "tune", "load", "guess"], default="original")
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--run", default="run")
    parser.add_argument("--turns")
    options = parser.parse_args()

    basin = Basin(options.size)
    one_step: Callable[[], object] = basin.step
    if options.mode == "tune":
        run = port(basin).tune(out=options.run)
        assert run is not None, "there is only one rank"
        print(run)
        say(printed=run.speedup, trials=len(run.trials))
        return
    if options.mode != "original":
        step = port(basin)
        if options.mode == "load":
            step.load(options.run)
        else:
            step.tune_online(12)
        one_step = step.step

    if options.turns:
        with open(f"{options.turns}/0", "rb") as pipe:
            say(ready=True)
            while pipe.read(1):
                time_steps(one_step, options.steps)
    else:
        time_steps(one_step, options.steps)
    say(digest=basin.digest())


if __name__ == "__main__":
    main()
