"""Results on the GPU are judged as those on the host are, without coming to the host."""

import ctypes
import os

import gpu_fakes
import khumbu
import ml_dtypes
import numpy
import pytest

pytestmark = pytest.mark.skipif("STAND_IN" not in os.environ, reason="it needs the stand-in driver of scripts/cuda-env")

# The fields of a packed record are not aligned.
PACKED = numpy.dtype([("id", "i1"), ("at", "f4", (2,)), ("mass", "f8")])
# It is enough for even the smallest elements to be kept on the GPU, and it leaves the last chunk short.
LENGTH = 9001


def bytes_crossed():
    """How many have passed between the host and the GPU since the last time."""
    return ctypes.CDLL("libcuda.so.1").stand_in_bytes_crossed()


def errors(device, values, changes, tolerance):
    """Why each alternative fails that copies `values` and then makes one of `changes`."""
    make = gpu_fakes.GpuArray.of if device == "cuda" else numpy.copy
    x, y = make(values), make(numpy.zeros_like(values))
    source, target = (x.real, y.real) if device == "cuda" else (x, y)

    def body(change):
        def work():
            target[...] = source
            change(target)

        return lambda stream: gpu_fakes.enqueue(stream.ptr, work) if device == "cuda" else work()

    with khumbu.Program("copies", device=device) as step:
        step.buffers(x=x, y=y)
        with step.choice("kernel"):
            for name, change in {"plain": lambda y: None, **changes}.items():
                step.device(name, reads="x", writes="y")(body(change))
        step.equivalent("kernel")
        run = step.tune(trials=len(changes) + 1, solver="dfs", streams=1, race_rounds=0, tolerance=tolerance)
        return [trial.error for trial in run.trials[1:]]


def scaling(index, factor):
    def change(y):
        y[index] = y[index] * y.dtype.type(factor)

    return change


def negating(index):
    def change(y):
        y[index] = -y[index]

    return change


@pytest.mark.parametrize("dtype", [*"efdgD", ml_dtypes.bfloat16])
def test_floats_get_the_verdicts_that_the_host_gives(dtype):
    values = (numpy.arange(LENGTH) % 7 - 3.5).astype(dtype)
    values[1:4] = numpy.nan, numpy.inf, 1e-7
    # A tuning stops at the third wrong result, so there are two.
    first = {"all_close": scaling(slice(4, None), 1.01), "far": scaling(5000, 1.2), "last": scaling(-1, -1)}
    second = {"other_nan": negating(1), "nan": scaling(8000, numpy.nan), "other_infinity": negating(2)}
    for changes, wrong in (first, (5000, LENGTH - 1)), (second, (8000, 2)):
        with numpy.errstate(all="ignore"):
            on_gpu, on_host = (errors(device, values, changes, 0.02) for device in ("cuda", "host"))
        assert on_gpu == on_host and on_gpu[0] is None
        assert all(f"element {index} " in error for index, error in zip(wrong, on_gpu[1:], strict=True))


def test_packed_records_get_the_verdicts_that_the_host_gives():
    changes = {
        "close": lambda y: scaling(slice(None), 1.0001)(y["at"]),
        "id": lambda y: scaling(4321, 2)(y["id"]),
        "at": lambda y: scaling((8999, 1), 2)(y["at"]),
    }
    on_gpu, on_host = (errors(device, numpy.ones(LENGTH, PACKED), changes, 1e-3) for device in ("cuda", "host"))
    assert on_gpu == on_host
    assert on_gpu[0] is None and "id of element 4321" in on_gpu[1] and "at[1] of element 8999" in on_gpu[2]


def test_a_trial_moves_almost_nothing_through_the_host():
    def crossed(trials):
        x, *outputs = (gpu_fakes.GpuArray.of(numpy.arange(2.0**15)) for _ in range(4))
        with khumbu.Program("large", device="cuda") as step:
            step.buffer("x", x)
            for name, output in zip("abc", outputs, strict=True):
                step.buffer(name, output)
                step.output(name, rewritten=True)
                step.device(f"set_{name}", reads="x", writes=name)(
                    lambda x, y, stream: gpu_fakes.add_on(stream.ptr, x, 1, y)
                )
            bytes_crossed()
            run = step.tune(trials=trials, solver="random", race_rounds=0)
            assert [trial.error for trial in run.trials] == [None] * trials
            return bytes_crossed(), sum(output.real.nbytes for output in outputs)

    (few, written), (many, _) = crossed(2), crossed(8)
    # On the host, each trial would move the outputs three times: to restore, to poison and to compare them.
    assert 0 < (many - few) / 6 < written / 100


def test_padding_on_the_gpu_is_left_out():
    x, around = gpu_fakes.GpuArray.of(numpy.ones((100, 90))), gpu_fakes.GpuArray.of(numpy.zeros((100, 96)))
    y = around[:, :90]

    def body(slip):
        def work():
            y.real[...] += x.real
            y.real[7, 5] += slip
            around.real[50, 93] += 1

        return lambda stream: gpu_fakes.enqueue(stream.ptr, work)

    with khumbu.Program("padded", device="cuda") as step:
        step.buffers(x=x, y=y)
        with step.choice("kernel"):
            for slip in range(2):
                step.device(f"slip{slip}", reads="x", writes="y")(body(slip))
        right, wrong = step.tune(trials=2, solver="dfs", streams=1, race_rounds=0).trials
    assert right.error is None
    assert 'element [7, 5] of buffer "y"' in wrong.error
    assert not y.real.any()
    assert around.real[50, 93] > 2
