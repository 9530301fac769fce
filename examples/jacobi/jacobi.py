"""jacobi.cpp in Python: mpirun -n 2 python jacobi.py MODE [SIZE [STEPS]]"""

import argparse
import threading

import khumbu
import numpy
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[numpy.float64]
comm = MPI.COMM_WORLD
above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
adding = threading.Lock()


def initial_grid(size: int) -> Array:
    rows = (comm.rank * size + numpy.arange(-1, size + 1)) % (comm.size * size)
    return numpy.asarray((rows[:, None] * 7 + numpy.arange(size) * 13) % 32 / 32)


def relax(u: Array, v: Array, change: Array) -> None:
    """`u` has one more row and column than `v` on each side."""
    v[...] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    own = numpy.square(v - u[1:-1, 1:-1]).sum()
    with adding:
        change += own


def shift(row: Array, to: int, halo: Array, source: int, tag: int) -> list[MPI.Request]:
    return [comm.Irecv(halo, source, tag), comm.Isend(row, to, tag)]


def plain_step(u: Array, v: Array, change: Array, total: Array) -> None:
    change.fill(0)
    relax(u[:3], v[1, 1:-1], change)
    relax(u[-3:], v[-2, 1:-1], change)
    requests = shift(v[1], above, v[-1], below, 0) + shift(v[-2], below, v[0], above, 1)
    relax(u[1:-1], v[2:-2, 1:-1], change)
    MPI.Request.Waitall(requests)
    comm.Allreduce(change, total)


def plain_loop(u: Array, v: Array, change: Array, total: Array, steps: int) -> Array:
    for _ in range(steps):
        plain_step(u, v, change, total)
        u, v = v, u
    return u


def tuned_loop(u: Array, v: Array, change: Array, total: Array, steps: int, mode: str) -> Array:
    step = khumbu.Program("jacobi", comm)
    step.buffers(u=u, v=v, change=change, total=total)
    step.device("clear", writes="change")(lambda change: change.fill(0))
    step.device("top", reads="u[:3]", writes="v[1, 1:-1]", accumulates="change")(relax)
    step.device("bottom", reads="u[-3:]", writes="v[-2, 1:-1]", accumulates="change")(relax)
    step.device("bulk", reads="u[1:-1]", writes="v[2:-2, 1:-1]", accumulates="change")(relax)

    @step.post(reads="v[1]", writes="v[-1]", channel="up")
    def up(row: Array, halo: Array, tag: int) -> list[MPI.Request]:
        return shift(row, above, halo, below, tag)

    @step.post(reads="v[-2]", writes="v[0]", channel="down")
    def down(row: Array, halo: Array, tag: int) -> list[MPI.Request]:
        return shift(row, below, halo, above, tag)

    step.wait("up_done", "up")
    step.wait("down_done", "down")
    step.host("reduce", reads="change", writes="total", collective=True)(comm.Allreduce)
    step.original(lambda: plain_step(u, v, change, total))

    if mode == "check" and (mistakes := step.check()):
        raise SystemExit("\n".join(mistakes))
    if mode == "tune":
        step.tune(trials=30, out="jacobi-run")
    if mode == "online":
        step.tune_online(steps // 2, out="jacobi-run")
    if mode == "load":
        step.load("jacobi-run/best.json")

    for _ in range(steps):
        step.step()
        u, v = v, u
        step.swap("u", "v")
    if step.run:
        print(step.run)
    return u


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["plain", "untuned", "check", "tune", "online", "load"])
    parser.add_argument("size", type=int, nargs="?", default=512)
    parser.add_argument("steps", type=int, nargs="?", default=400)
    given = parser.parse_args()
    if given.size < 3:
        parser.error("the size must be 3 or more")
    u, change, total = initial_grid(given.size), numpy.zeros(1), numpy.zeros(1)
    if given.mode == "plain":
        u = plain_loop(u, u.copy(), change, total, given.steps)
    else:
        u = tuned_loop(u, u.copy(), change, total, given.steps, given.mode)
    if comm.rank == 0:
        print(f"the last step changed the grid by {total[0] ** 0.5:g}")
    u.tofile(f"grid.{comm.rank}")


if __name__ == "__main__":
    main()
