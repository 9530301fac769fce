"""Conjugate gradients for Poisson's equation on a square: mpirun -n 2 python cg.py untuned|tune|online [SIZE]

A step updates its vectors in place, and its allreduces feed the kernels after them through scalars on the host.
"""

import argparse

import khumbu
import numpy
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[numpy.float64]
comm = MPI.COMM_WORLD
above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL


def laplacian(p: Array, q: Array) -> None:
    """`p` has one more row and column than `q` on each side."""
    q[...] = 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def iteration(b: Array) -> khumbu.Program:
    """One iteration on this rank's rows of the right-hand side, starting from x = 0."""
    step = khumbu.Program("cg", comm)
    x, r, p, q = numpy.zeros_like(b), b.copy(), numpy.pad(b, 1), numpy.zeros_like(b)
    rr = numpy.array(comm.allreduce((b * b).sum()))
    alpha, beta, part = numpy.array(0.0), numpy.array(0.0), numpy.array(0.0)
    step.buffers(x=x, r=r, p=p, q=q, rr=rr, alpha=alpha, beta=beta, part=part)

    @step.post(reads="p[1]", writes="p[-1]", channel="up")
    def up(row: Array, halo: Array, tag: int) -> list[MPI.Request]:
        return [comm.Irecv(halo, below, tag), comm.Isend(row, above, tag)]

    @step.post(reads="p[-2]", writes="p[0]", channel="down")
    def down(row: Array, halo: Array, tag: int) -> list[MPI.Request]:
        return [comm.Irecv(halo, above, tag), comm.Isend(row, below, tag)]

    step.wait("up_done", "up")
    step.wait("down_done", "down")
    step.device("top", reads="p[:3]", writes="q[0]")(laplacian)
    step.device("bottom", reads="p[-3:]", writes="q[-1]")(laplacian)
    step.device("bulk", reads="p[1:-1]", writes="q[1:-1]")(laplacian)

    @step.device(reads="p[1:-1, 1:-1], q", writes="part")
    def dot_pq(p: Array, q: Array, part: Array) -> None:
        part[...] = (p * q).sum()

    @step.host(reads="part, rr", writes="alpha", collective=True)
    def find_alpha(part: Array, rr: Array, alpha: Array) -> None:
        alpha[...] = rr / comm.allreduce(float(part))

    @step.device(reads="alpha, p[1:-1, 1:-1]", writes="x")
    def update_x(alpha: Array, p: Array, x: Array) -> None:
        x += alpha * p

    @step.device(reads="alpha, q", writes="r, part")
    def update_r(alpha: Array, q: Array, r: Array, part: Array) -> None:
        r -= alpha * q
        part[...] = (r * r).sum()

    @step.host(reads="part", writes="rr, beta", collective=True)
    def find_beta(part: Array, rr: Array, beta: Array) -> None:
        new = comm.allreduce(float(part))
        beta[...], rr[...] = new / rr, new

    @step.device(reads="beta, r", writes="p[1:-1, 1:-1]")
    def update_p(beta: Array, r: Array, p: Array) -> None:
        p *= beta
        p += r

    @step.original
    def plain_iteration() -> None:
        inside = p[1:-1, 1:-1]
        MPI.Request.Waitall(up(p[1], p[-1], 0) + down(p[-2], p[0], 1))
        laplacian(p, q)
        dot_pq(inside, q, part)
        find_alpha(part, rr, alpha)
        update_x(alpha, inside, x)
        update_r(alpha, q, r, part)
        find_beta(part, rr, beta)
        update_p(beta, r, inside)

    # Timed again and again without a reset, the iteration would converge, and then divide by zero.
    step.longest_batch(10)
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["untuned", "tune", "online"])
    parser.add_argument("size", type=int, nargs="?", default=256)
    given = parser.parse_args()
    if given.size < 3 * comm.size:
        parser.error("each rank needs 3 rows or more")
    b = numpy.array_split(numpy.random.default_rng(1).random((given.size, given.size)), comm.size)[comm.rank]

    with iteration(b) as step:
        if given.mode == "tune":
            step.tune(trials=30)
        if given.mode == "online":
            step.tune_online(200)
        goal, iterations = 1e-16 * step["rr"], 0
        while step["rr"] > goal:
            step.step()
            iterations += 1
        if step.run:
            print(step.run)
        norm = comm.allreduce(numpy.square(step["x"]).sum()) ** 0.5
    if comm.rank == 0:
        print(f"converged in {iterations} iterations, to a solution of norm {norm}")


if __name__ == "__main__":
    main()
