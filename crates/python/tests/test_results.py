"""A wrong kernel never wins, and a right one is never turned away."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import khumbu
import ml_dtypes
import numpy
import pytest

QUICK = {"trials": 4, "streams": 1, "race_rounds": 0}
PARTICLE = numpy.dtype([("id", "i1"), ("at", "f4", (2, 2)), ("inner", [("charge", "c16")], (2,))], align=True)


def pair(x, first, second):
    step = khumbu.Program("pair")
    step.buffers(x=x, y=numpy.zeros(x.shape, x.dtype))
    with step.choice("kernel"):
        step.device("first", reads="x", writes="y")(first)
        step.device("second", reads="x", writes="y")(second)
    return step


def errors(step, **options):
    return [trial.error for trial in step.tune(**QUICK, **options).trials if trial.error]


def copy(x, y):
    y[...] = x


@pytest.mark.parametrize("dtype", [*"efdgFDG", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(8,), (2, 1, 2, 2)])
def test_every_floating_type_is_compared_within_the_tolerance(dtype, shape):
    x = numpy.arange(1, 9).reshape(shape).astype(dtype)
    assert errors(pair(x, copy, lambda x, y: copy(x * 1.01, y)), tolerance=0.02) == []
    assert "the result is wrong" in errors(pair(x, copy, lambda x, y: copy(x * 1.1, y)), tolerance=0.02)[0]


def test_records_are_compared_by_their_fields_and_not_by_their_padding():
    def changing(change):
        def second(x, y):
            copy(x, y)
            change(y)

        x = numpy.ones(4, PARTICLE)
        return errors(pair(x, copy, second), tolerance=1e-3)

    assert changing(lambda y: y.view("u1").put(1, 99)) == []
    assert changing(lambda y: numpy.multiply(y["at"], 1.0001, out=y["at"])) == []
    assert "id of element 0" in changing(lambda y: y["id"].fill(2))[0]
    assert "inner[0].charge[1] of element 0" in changing(lambda y: y["inner"]["charge"].imag.fill(2))[0]


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("is_baseline", [False, True])
def test_an_op_whose_work_outlives_it_is_named(is_baseline, warm):
    def work(x, y):
        time.sleep(0.005)
        y[:] = 2 * x

    with ThreadPoolExecutor(1) as pool:
        kernels = [work, lambda x, y: pool.submit(work, x, y)]
        step = pair(numpy.arange(1.0, 9), *kernels[:: -1 if is_baseline else 1])
        name = f'op "kernel ({"first" if is_baseline else "second"})" returns before its work is done'
        if warm:
            work(step["x"], step["y"])
        before = step["y"].copy()
        (found,) = step.check()
        assert name in found
        if not (warm and is_baseline):
            assert name in errors(step)[0]
    assert (step["y"] == before).all()


def tuned(first, second, dtype="f8", **inputs):
    """A tuning between two functions of `inputs` that return the output. The second is the faster."""
    y = numpy.zeros(first(**inputs).shape, dtype)

    def slowly():
        time.sleep(0.005)
        y[...] = first(**inputs)

    step = khumbu.Program("functions")
    step.buffers(**inputs, y=y)
    with step.choice("kernel"):
        step.device("first", reads=list(inputs), writes="y")(slowly)
        step.device("second", reads=list(inputs), writes="y")(lambda: copy(second(**inputs), y))
    run = step.tune(trials=2, streams=1, race_rounds=12)
    return run.trials[1].error, str(run)


RAMP = numpy.linspace(0.1, 7.3, 256)
BANDED = 4 * numpy.eye(16) + numpy.eye(16, k=1) + numpy.eye(16, k=-1)


@pytest.mark.parametrize("x", [RAMP, numpy.zeros(256)])
@pytest.mark.parametrize(
    ("plain", "first", "second"),
    [
        (numpy.ones(256), lambda m, x: m * x, lambda m, x: numpy.where(m != 0, x, 0)),
        (numpy.zeros(256), lambda m, x: (1 - m) * x, lambda m, x: numpy.where(m != 0, 0, x)),
        (numpy.ones(1), lambda m, x: m * x, lambda m, x: x if m[0] else 0),
        (numpy.full(256, 3.0), lambda m, x: x[m.astype(int)], lambda m, x: x[m.round().astype(int)]),
        (numpy.full(256, 0.1), lambda m, x: x / m, lambda m, x: x * (1 / m[0])),
        (BANDED, lambda m, x: m @ x.reshape(16, 16), lambda m, x: m.T @ x.reshape(16, 16)),
        (numpy.maximum(RAMP, 7), lambda m, x: numpy.sort(m) + x, lambda m, x: m + x),
    ],
)
def test_a_kernel_may_rely_on_an_input_that_is_plain_by_nature(plain, first, second, x):
    assert tuned(first, second, m=plain, x=x)[0] is None


def test_a_kernel_that_ignores_a_plain_input_loses_or_gets_a_warning():
    def ignoring(m, x):
        return tuned(lambda m, x: (1 + m) * x, lambda m, x: (1 + m[0]) * x, m=numpy.full(256, m), x=x)

    assert "replaced by varied data" in ignoring(0.0, RAMP)[0]
    assert "replaced by varied data" in ignoring(1.0, numpy.ones(256))[0]
    assert "the result differs if an input that is uniform" in ignoring(0.5, RAMP)[1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_field_that_is_mostly_rounding_noise_is_compared_above_that_noise(dtype):
    def curvature(x):
        return numpy.roll(x, 1) - 2 * x + numpy.roll(x, -1)

    x = RAMP.astype(dtype)
    assert tuned(curvature, lambda x: numpy.roll(x, 1) + numpy.roll(x, -1) - 2 * x, dtype, x=x)[0] is None
    assert "is wrong" in tuned(curvature, lambda x: curvature(x) + 1e-3, dtype, x=x)[0]


def test_markers_among_zeros_hide_no_error():
    x = numpy.where(RAMP > 7, 1e20, 0)
    assert "is wrong" in tuned(lambda x: x, lambda x: x + 0.01, x=x)[0]


def test_wrong_values_do_not_keep_a_right_one_from_being_tried():
    def blocks(values):
        step = khumbu.Program("blocks")
        step.buffers(x=RAMP[:97].copy(), y=numpy.zeros(97))
        step.parameter("block", values)

        @step.device(reads="x", writes="y", uses="block")
        def whole_blocks(x, y, block):
            time.sleep(0.005 / block)
            copy(x[: 97 // block * block], y[: 97 // block * block])

        return step.tune(trials=len(values), streams=1, race_rounds=0)

    run = blocks([*range(1, 40), 97])
    assert [trial.error for trial in run.trials].count(None) == 2 and "most trials give a wrong result" in str(run)
    with pytest.raises(khumbu.Error, match=r"most trials give a wrong result \(9 of"):
        blocks(list(range(1, 11)))


def test_an_input_that_cannot_be_written_is_left_alone(tmp_path):
    numpy.save(tmp_path / "x.npy", numpy.ones(8))
    step = pair(numpy.load(tmp_path / "x.npy", mmap_mode="r"), copy, copy)
    assert step.check() == [] and errors(step) == []


def test_check_says_when_its_disturbance_makes_an_op_fail(capfd):
    step = khumbu.Program("weights")
    step.buffers(weights=numpy.array([0.25, 0.75]))
    step.host("sum", writes="weights")(lambda weights: numpy.testing.assert_equal(weights.sum(), 1))
    assert step.check() == [] and "its disturbance made the step fail" in capfd.readouterr().err


def test_check_lets_ops_and_the_original_rely_on_an_input_with_variety():
    step = khumbu.Program("gather")
    step.buffers(index=numpy.arange(8.0)[::-1].copy(), y=numpy.zeros(8))
    step.device("gather", reads="index", writes="y")(lambda index, y: copy(RAMP[index.round().astype(int)], y))
    step.original(lambda: copy(RAMP[step["index"].astype(int)], step["y"]))
    assert step.check() == []


def test_buffers_may_share_memory_only_between_steps():
    step = pair(numpy.arange(8.0), copy, copy)
    x, y = step["x"], step["y"]
    step.rebind("x", y)
    for call in (step.step, step.tune, step.check):
        with pytest.raises(khumbu.InputError, match='"x" shares memory with "y"'):
            call()
    step.rebind("y", x)
    step.step()
    assert not x.any()


@pytest.mark.parametrize(
    "values", [[1.0, float("inf")], [float("nan"), None], [(8, 8), (16, 4)], [2**64, 1], [numpy.float32, numpy.float64]]
)
def test_an_op_gets_any_value_that_a_schedule_can_name(values):
    step, seen = khumbu.Program("values"), []
    step.parameter("cut", values)
    step.host("use", uses="cut")(lambda cut: seen.append(cut))
    step.tune(**QUICK)
    assert all(any(value is each for each in seen) for value in values)


@pytest.mark.parametrize(
    ("values", "cause"), [([], "has 0 values"), ([1, 1.0], "1 twice"), ([object()], "could not name it")]
)
def test_other_values_are_refused_with_the_name_of_the_parameter(values, cause):
    step = khumbu.Program("values")
    with pytest.raises(khumbu.InputError, match=f'parameter "cut" .*{cause}'):
        step.parameter("cut", values)
        step.host("use", uses="cut")(lambda: None)
        step.step()


def test_a_dict_that_is_no_graph_is_refused_with_the_key():
    with pytest.raises(khumbu.InputError, match=r"op\[0\].after: .* expected a sequence"):
        khumbu.Graph({"name": "g", "op": [{"name": "a", "kind": "host", "after": "b"}]})


def test_the_verdict_warns_if_the_comparison_proves_little():
    def slowly(x, y):
        time.sleep(0.005)
        copy(x, y)

    def verdict(x):
        return str(pair(x, slowly, copy).tune(trials=2, streams=1, race_rounds=12))

    assert "Warning" not in verdict(numpy.zeros(8))
    assert 'put no new numbers in buffer "y"' in verdict(numpy.zeros(8, int))
    assert 'its input "x" held one value' in verdict(numpy.ones(8, int))


@pytest.mark.parametrize("way", ["folder", "lone file", "resume", "time loop"])
def test_a_result_for_other_buffers_gets_a_warning(way, tmp_path, capfd):
    def said(x):
        step = pair(x, copy, copy)
        match way:
            case "folder":
                step.load(tmp_path / "run")
            case "lone file":
                step.load(shutil.copy(tmp_path / "run/best.json", tmp_path))
            case "resume":
                step.tune(resume=tmp_path / "run", **QUICK)
            case "time loop":
                step.tune_online(10, out=tmp_path / "run", streams=1)
        return capfd.readouterr().err

    pair(numpy.arange(128.0), copy, copy).tune(out=tmp_path / "run", **QUICK)
    assert "other buffers" not in said(numpy.arange(128.0))
    warning = said(numpy.arange(128, dtype="f4"))
    assert '"x" was float64[128], and is float32[128]' in warning and "verified only for the old" in warning
    if way in ("folder", "lone file"):
        assert "and is float64[100]" in said(numpy.arange(100.0))


def test_a_crash_on_disturbed_data_says_so():
    code = """
import khumbu, numpy, os
step = khumbu.Program("strict")
step.buffers(counts=numpy.arange(8.0))
step.host("count", writes="counts")(lambda counts: (counts % 1).any() and os.abort())
step.check()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and "data that Khumbu had disturbed" in done.stderr
