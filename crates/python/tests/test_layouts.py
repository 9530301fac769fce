"""Buffers with padding, in any order of up to eight dimensions, and ops with many accesses."""

import itertools
from typing import Any

import khumbu
import numpy
import pytest

SHAPE = (24, 20, 16)
PADDING = 7.0


def padded(order: tuple[int, ...], seed: int) -> tuple[Any, Any]:
    """An array of SHAPE whose dimensions lie in memory in `order`, and the larger one that it is cut from."""
    memory = numpy.full([2 * SHAPE[dimension] + 3 for dimension in order], PADDING)
    array = memory.transpose(numpy.argsort(order))[1:25, 2:42:2, :16]
    array[...] = numpy.random.default_rng(seed).random(SHAPE)
    return array, memory


def smoothing(u: Any, v: Any, memory: Any, reach: str) -> khumbu.Program:
    step = khumbu.Program("smooth")
    step.buffers(u=u, v=v)
    calls = itertools.count()

    @step.loop(over="i in 1:-1, j in 2:-2, k in 1:-1", reads=reach, writes="v[i, j, k]")
    def smooth(box: tuple[range, ...]) -> None:
        i, j, k = (slice(index.start, index.stop) for index in box)
        v[i, j, k] = u[i, j, k] + u[i, j.start + 1 : j.stop + 1, k]
        memory[10, 20, -1] = next(calls)

    step.loop("halve", over="i in 1:-1, j in 2:-2, k in 1:-1", reads="v[i, j, k]", writes="u[i, j, k]")(
        lambda v, u: numpy.divide(v, 2, out=u)
    )
    return step


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_padding_is_never_compared_or_changed(order: tuple[int, ...]) -> None:
    (u, around_u), (v, around_v) = padded(order, 0), padded(order, 1)
    before = around_u.copy()
    step = smoothing(u, v, around_v, "u[i, j:j+2, k]")
    assert step.check() == []
    step.tune(trials=6, race_rounds=0)
    assert (around_u == before).all()
    assert around_v[10, 20, -1] > PADDING

    expected = (u[1:-1, 2:-2, 1:-1] + u[1:-1, 3:-1, 1:-1]) / 2
    step.step()
    assert (u[1:-1, 2:-2, 1:-1] == expected).all()
    assert (around_u == PADDING).sum() == around_u.size - u.size


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_a_finding_has_the_callers_order_of_indices(order: tuple[int, ...]) -> None:
    (u, _), (v, around_v) = padded(order, 0), padded(order, 1)
    (finding,) = smoothing(u, v, around_v, "u[i, j, k]").check()
    assert "at an offset of +0 from i and +1 from j and +0 from k" in finding
    assert "Declare: reads u[i, j:j+2, k]; writes v[i, j, k]" in finding


def test_buffers_with_other_strides_cannot_be_swapped() -> None:
    step = khumbu.Program("swap")
    step.buffers(a=numpy.zeros((4, 6))[:, :4], b=numpy.zeros((4, 4)))
    with pytest.raises(khumbu.InputError, match="strides"):
        step.swap("a", "b")


def test_eight_dimensions_and_hundreds_of_accesses() -> None:
    a, total = numpy.arange(256.0).reshape((2,) * 8), numpy.zeros(())
    corners = [f"a[{', '.join(map(str, index))}]" for index in numpy.ndindex(a.shape)]
    step = khumbu.Program("many")
    step.buffers(a=a, total=total)
    step.device("add", reads=", ".join(corners[:-1]), writes="total")(lambda: numpy.copyto(total, a.sum()))
    (finding,) = step.check()
    assert 'reads element [1, 1, 1, 1, 1, 1, 1, 1] of buffer "a"' in finding


def test_an_op_learns_its_stream() -> None:
    seen = {}
    step = khumbu.Program("streams")
    for name in "abc":
        step.device(name)(lambda name=name: seen.update({name: khumbu.stream_index()}))
    step.baseline("a, b@1, c@1")
    step.step()
    assert seen == {"a": 0, "b": 1, "c": 1}
    assert khumbu.stream_index() == 0
