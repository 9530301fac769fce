"""heat.cpp in Python: mpirun -n 2 python heat.py MODE [SIZE [STEPS]]"""

import argparse
from collections.abc import Iterator

import khumbu
import numpy
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[numpy.float64]
REPORT_EVERY = 160
comm = MPI.COMM_WORLD
above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def start_exchange(first: Array, last: Array, top: Array, bottom: Array) -> list[MPI.Request]:
    up, down = 0, 1  # tags
    receives = [comm.Irecv(bottom, below, up), comm.Irecv(top, above, down)]
    return [*receives, comm.Isend(first, above, up), comm.Isend(last, below, down)]


def sweep(u: Array, v: Array) -> None:
    """`u` has one more row and column than `v` on each side."""
    v[...] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def report(u: Array, v: Array) -> None:
    change = comm.allreduce(numpy.abs(u[1:-1] - v[1:-1]).max(), MPI.MAX)
    if comm.rank == 0:
        print(f"the last step changed a point by at most {change:g}")


def time_loop(steps: int) -> Iterator[bool]:
    """Yields for each step whether a report is due, and then prints how long they took."""
    start = MPI.Wtime()
    yield from (t % REPORT_EVERY == 0 or t == steps for t in range(1, steps + 1))
    if comm.rank == 0:
        print(f"{steps} steps took {MPI.Wtime() - start:g} s")


def plain(u: Array, v: Array, steps: int) -> Array:
    for is_report_due in time_loop(steps):
        MPI.Request.Waitall(start_exchange(u[1], u[-2], u[0], u[-1]))
        sweep(u, v[1:-1, 1:-1])
        u, v = v, u
        if is_report_due:
            report(u, v)
    return u


def with_khumbu(u: Array, v: Array, steps: int, mode: str) -> Array:
    step = khumbu.Program("heat", comm)
    step.buffers(u=u, v=v)
    step.swap_each_step("u", "v")
    step.post("send", reads="u[1], u[-2]", writes="u[0], u[-1]", channel="halo")(start_exchange)
    step.wait("wait", "send")
    step.loop(over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j, 1:-1]")(sweep)
    step.run_ahead(16)

    if mode == "check" and (mistakes := step.check()):
        raise SystemExit("\n".join(mistakes))
    if mode == "online":
        step.tune_online(12)
    if mode == "tune":
        step.tune(out="heat-run")
    if mode == "load":
        step.load("heat-run/best.json")

    for is_report_due in time_loop(steps):
        step.launch()
        if is_report_due:
            step.finish()
            report(step["u"], step["v"])
    if step.run:
        print(step.run)
    return numpy.asarray(step["u"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["plain", "check", "online", "tune", "load"])
    parser.add_argument("size", type=int, nargs="?", default=2048)
    parser.add_argument("steps", type=int, nargs="?", default=320)
    given = parser.parse_args()
    if given.size < 3 * comm.size or given.steps < 1:
        parser.error("it needs 3 rows for each rank, and a step")
    rows = given.size // comm.size
    u = ((comm.rank * rows + numpy.arange(rows + 2))[:, None] * 7 + numpy.arange(given.size) * 13) % 32 / 32
    v = u.copy()
    u = plain(u, v, given.steps) if given.mode == "plain" else with_khumbu(u, v, given.steps, given.mode)
    u[1:-1].tofile(f"grid.{comm.rank}")


if __name__ == "__main__":
    main()
