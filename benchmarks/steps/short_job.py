"""A whole short job of Jacobi sweeps in NumPy: mpirun -n 2 python short_job.py plain|khumbu SIZE STEPS

The time is the slowest rank's, from after the grid is filled to the end. With Khumbu it includes importing it,
declaring the step, tuning, and all tests of the guard.
"""

import hashlib
import json
import sys

import numpy
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[numpy.float64]
comm = MPI.COMM_WORLD
above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def sweep(u: Array, v: Array) -> None:
    v[...] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def exchange(first: Array, last: Array, top: Array, bottom: Array) -> list[MPI.Request]:
    receives = [comm.Irecv(bottom, below, 0), comm.Irecv(top, above, 1)]
    return [*receives, comm.Isend(first, above, 0), comm.Isend(last, below, 1)]


def plain(u: Array, v: Array, steps: int) -> Array:
    for _ in range(steps):
        MPI.Request.Waitall(exchange(u[1], u[-2], u[0], u[-1]))
        sweep(u, v[1:-1, 1:-1])
        u, v = v, u
    return u


def with_khumbu(u: Array, v: Array, steps: int) -> Array:
    import khumbu

    with khumbu.Program("short_job", comm) as step:
        step.buffers(u=u, v=v)
        step.post(reads="u[1], u[-2]", writes="u[0], u[-1]", channel="u")(exchange)
        step.wait("wait", "exchange")
        step.loop(over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j, 1:-1]")(sweep)
        step.swap_each_step("u", "v")
        step.run_ahead(16)
        step.tune_online(12)
        for _ in range(steps):
            step.launch()
        step.finish()
        return numpy.asarray(step["u"])


def main() -> None:
    mode, size, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    rows = numpy.arange(size // comm.size + 2)[:, None] + comm.rank * (size // comm.size)
    u = 1 + (rows * 7 + numpy.arange(size + 2) * 13) % 97 / 97
    v = u.copy()
    comm.Barrier()
    start = MPI.Wtime()
    u = {"plain": plain, "khumbu": with_khumbu}[mode](u, v, steps)
    seconds = comm.allreduce(MPI.Wtime() - start, MPI.MAX)
    digests = comm.gather(hashlib.sha256(u[1:-1].tobytes()).hexdigest())
    if comm.rank == 0:
        print(json.dumps({"seconds": seconds, "digest": digests}))


if __name__ == "__main__":
    main()
