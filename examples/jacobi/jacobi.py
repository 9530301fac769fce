"""jacobi.cpp in Python: mpirun -n 2 python jacobi.py MODE [SIZE [STEPS]]"""

import argparse
from collections.abc import Callable

import khumbu
import numpy
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[numpy.float64]
comm = MPI.COMM_WORLD
above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def initial_grid(size: int) -> Array:
    rows = (comm.rank * size + numpy.arange(-1, size + 1)) % (comm.size * size)
    return numpy.asarray((rows[:, None] * 7 + numpy.arange(size) * 13) % 32 / 32)


def relax(old: Array, new: Array, change: Array) -> None:
    """`old` has one more row and column than `new` on each side."""
    new[...] = 0.25 * (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:])
    change += numpy.square(new - old[1:-1, 1:-1]).sum()


def start_exchange(grid: Array) -> list[MPI.Request]:
    up, down = 0, 1  # tags
    receives = [comm.Irecv(grid[-1], below, up), comm.Irecv(grid[0], above, down)]
    return [*receives, comm.Isend(grid[1], above, up), comm.Isend(grid[-2], below, down)]


def plain_step(u: Array, v: Array, change: Array, total: Array) -> None:
    change.fill(0)
    for old, new in (u, v), (v, u):
        relax(old, new[1:-1, 1:-1], change)
        MPI.Request.Waitall(start_exchange(new))
    comm.Allreduce(change, total)


def time_loop(steps: int, step: Callable[[], object]) -> None:
    """Does the steps, and prints how long they took."""
    start = MPI.Wtime()
    for _ in range(steps):
        step()
    if comm.rank == 0:
        print(f"{steps} steps took {MPI.Wtime() - start:g} s")


def with_khumbu(u: Array, v: Array, change: Array, total: Array, steps: int, mode: str) -> None:
    step = khumbu.Program("jacobi", comm)
    step.buffers(u=u, v=v, change=change, total=total)

    step.device("clear", writes="change")(lambda change: change.fill(0))
    step.loop("relax_v", over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j, 1:-1]", accumulates="change")(relax)
    step.post("send_v", reads="v[1], v[-2]", writes="v[0], v[-1]", channel="v")(lambda: start_exchange(v))
    step.wait("wait_v", "send_v")
    step.loop("relax_u", over="j in 1:-1", reads="v[j-1:j+2]", writes="u[j, 1:-1]", accumulates="change")(relax)
    step.post("send_u", reads="u[1], u[-2]", writes="u[0], u[-1]", channel="u")(lambda: start_exchange(u))
    step.wait("wait_u", "send_u")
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

    time_loop(steps, step.step)
    if step.run:
        print(step.run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["plain", "untuned", "check", "tune", "online", "load"])
    parser.add_argument("size", type=int, nargs="?", default=1024)
    parser.add_argument("steps", type=int, nargs="?", default=400)
    given = parser.parse_args()
    if given.size < 3:
        parser.error("the size must be 3 or more")
    u, change, total = initial_grid(given.size), numpy.zeros(1), numpy.zeros(1)
    v = u.copy()
    if given.mode == "plain":
        time_loop(given.steps, lambda: plain_step(u, v, change, total))
    else:
        with_khumbu(u, v, change, total, given.steps, given.mode)
    if comm.rank == 0:
        print(f"the last step changed the grid by {total[0] ** 0.5:g}")
    u.tofile(f"grid.{comm.rank}")


if __name__ == "__main__":
    main()
