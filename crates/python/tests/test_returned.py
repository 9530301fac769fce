"""Ops whose results would be lost."""

import os
from contextlib import nullcontext

import gpu_fakes
import khumbu
import numpy
import pytest


def program(start=1.0):
    step = khumbu.Program("returning")
    step.buffers(u=numpy.full((6, 4), start), v=numpy.zeros((6, 4)), total=numpy.zeros(1))
    return step


def writes_one_and_returns_the_other(u, v, total):
    v[...] = 2 * u
    return u.sum()


async def never_awaited(u, v, total):
    v[...] = u


def never_iterated(u, v, total):
    yield numpy.copyto(v, u)


@pytest.mark.parametrize("kind", ["device", "host", "loop"])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, total: 2 * u,
        lambda u, v, total: u,
        lambda u, v, total: u[1:-1, 1:-1] + 1,
        lambda u, v, total: (2 * u, None),
        lambda u, v, total: {"v": 2 * u},
        lambda u, v, total: (2 * u).tolist(),
        lambda u, v, total: float(u.sum()),
        writes_one_and_returns_the_other,
        never_awaited,
        never_iterated,
    ],
)
def test_an_op_that_returns_its_result_is_an_error_in_every_step(kind, function):
    step = program()
    regions = (
        {"over": "j in 0:", "reads": "u[j]", "writes": "v[j]"} if kind == "loop" else {"reads": "u", "writes": "v"}
    )
    getattr(step, kind)("double", **regions, accumulates="total")(function)
    for call in [step.step, step.step, step.tune]:
        with pytest.raises(khumbu.Error, match='op "double" returns'):
            call()


def test_a_state_at_rest_only_puts_off_the_error():
    step = program(start=0.0)
    step.device("double", reads="u", writes="v")(lambda u, v: 2 * u)
    step.step()
    step["u"][2, 2] = 1
    with pytest.raises(khumbu.InputError, match='write it into buffer "v"'):
        step.step()


def test_an_original_that_returns_its_result_is_an_error():
    step = program()
    step.device("double", reads="u", writes="v")(lambda u, v: numpy.multiply(u, 2, out=v))
    step.original(lambda: 2 * step["u"])
    with pytest.raises(khumbu.InputError, match="the original step returns"):
        step.step()


def also_returns(what):
    def double(u, v, total):
        change = 2 * u - v
        v[...] = 2 * u
        total += abs(change).sum()
        return what(v, change)

    return double


@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(
    "what",
    [
        lambda v, change: v[1:],
        lambda v, change: v.copy(),
        lambda v, change: change,
        lambda v, change: abs(change).max(),
        lambda v, change: (7, True, "done"),
    ],
)
def test_an_op_that_writes_in_place_may_return_anything(start, what):
    step = program(start)
    step.device("double", reads="u", writes="v", accumulates="total")(also_returns(what))
    for _ in range(3):
        step.step()
    assert (step["v"] == 2 * start).all()


@pytest.mark.skipif("STAND_IN" not in os.environ, reason="it needs the stand-in of scripts/cuda-env")
def test_on_a_gpu_an_op_may_return_its_output_but_no_new_array_like_it():
    v, other = (gpu_fakes.GpuArray.of(numpy.zeros(8)) for _ in range(2))
    for returned in [v, other]:
        with khumbu.Program("returning", device="cuda") as step:
            step.buffer("v", v)
            step.device("double", writes="v")(lambda returned=returned: returned)
            with nullcontext() if returned is v else pytest.raises(khumbu.InputError, match="returns its result"):
                step.step()


class Immutable:
    """As JAX's arrays are: `a += b` makes a new one."""

    def __init__(self):
        self._array = numpy.zeros((6, 4))
        self.__dlpack__, self.__dlpack_device__ = self._array.__dlpack__, self._array.__dlpack_device__

    def __add__(self, other):
        return Immutable()


def read_only():
    array = numpy.zeros((6, 4))
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("make", [Immutable, read_only])
def test_an_immutable_array_can_only_be_read(make):
    step = program()
    step.buffer("fixed", make())
    step.device("fill", reads="fixed", writes="v")(lambda: None)
    for misuse in [
        lambda: step.rebind("v", make()),
        lambda: step.swap("fixed", "v"),
        lambda: step.swap_each_step("v", "fixed"),
        lambda: step.device("add", writes="fixed")(lambda: None),
    ]:
        with pytest.raises(khumbu.InputError, match="a read-only array"):
            misuse()
