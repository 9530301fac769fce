"""Plain ops of CuPy, PyTorch and Numba are right, and steps follow the streams that those libraries use."""

import ctypes
import gc
import json
import os
import sys
import weakref

import gpu_fakes
import khumbu
import numpy
import pytest

needs_stand_in = pytest.mark.skipif("STAND_IN" not in os.environ, reason="it needs the stand-in of scripts/cuda-env")
pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

LIBRARIES = {
    "cupy13": lambda: gpu_fakes.cupy(13),
    "cupy14": lambda: gpu_fakes.cupy(14),
    "torch": gpu_fakes.torch,
    "numba": gpu_fakes.numba,
}


@pytest.fixture
def install(monkeypatch):
    def install(name):
        library = LIBRARIES[name]()
        for module in library.modules.items():
            monkeypatch.setitem(sys.modules, *module)
        return library

    return install


@pytest.fixture(params=LIBRARIES)
def library(request, install):
    return install(request.param)


def zeros(library, count):
    return [library.array(numpy.zeros(8)) for _ in range(count)]


@needs_stand_in
def test_plain_ops_pass_the_check_and_are_right_under_any_schedule(library):
    x, y, z = zeros(library, 3)
    with khumbu.Program("plain", device="cuda") as step:
        step.buffers(x=x, y=y, z=z)
        step.device("first", reads="x[0]", writes="y[0]")(lambda x, y: library.add(x, 1, y))
        step.loop("rest", over="i in 1:8", reads="x[i]", writes="y[i]")(lambda x, y: library.add(x, 2, y))
        step.device("last", reads="y", writes="z")(lambda y, z: library.add(y, 10, z))
        library.add(x, 100, x)
        step.step()
        assert list(z.real) == [111] + [112] * 7
        assert step.check() == []
        trials = step.tune(trials=6, race_rounds=0).trials
        assert len(trials) > 1 and [trial.error for trial in trials if trial.error] == []


@needs_stand_in
def test_a_step_follows_the_stream_that_the_user_works_on(library):
    x, y = zeros(library, 2)
    with khumbu.Program("own", device="cuda") as step, library.on_own_stream(x):
        library.add(x, 5, x)
        step.buffers(x=x, y=y)
        step.device("add", reads="x", writes="y")(lambda x, y: library.add(x, 1, y))
        for expected in (6, 11, 16):
            step.step()
            assert y.real[0] == expected
            library.add(x, 5, x)


@needs_stand_in
def test_swapped_arrays_run_ahead_after_the_stream_that_the_user_works_on(library):
    x, y = zeros(library, 2)
    with khumbu.Program("ahead", device="cuda") as step, library.on_own_stream(x):
        step.buffers(old=x, new=y)
        step.device("add", reads="old", writes="new")(lambda old, new: library.add(old, 1, new))
        step.swap_each_step("old", "new")
        step.run_ahead()
        library.add(x, 100, x)
        for _ in range(5):
            step.launch()
        step.finish()
        assert step["old"].real[0] == 105


@needs_stand_in
def test_the_stream_that_filled_an_array_may_be_left_before_the_first_step(install):
    library = install("cupy14")
    x, y = zeros(library, 2)
    with khumbu.Program("left", device="cuda") as step:
        with library.on_own_stream():
            library.add(x, 5, x)
            step.buffers(x=x, y=y)
        step.device("add", reads="x", writes="y")(lambda x, y: library.add(x, 1, y))
        step.step()
        assert y.real[0] == 6


@needs_stand_in
def test_the_gpu_work_of_a_host_op_is_awaited(library):
    x, y = zeros(library, 2)
    with khumbu.Program("host", device="cuda") as step:
        step.buffers(x=x, y=y)
        step.host("add", reads="x", writes="y")(lambda x, y: library.add(x, 1, y))
        step.step()
        assert y.real[0] == 1


@needs_stand_in
def test_cupy_keeps_the_stream_that_use_chose_even_if_an_op_raises(install):
    library = install("cupy14")
    chosen = library.cuda.Stream(non_blocking=True).use()
    with khumbu.Program("use", device="cuda") as step:
        step.buffers(x=zeros(library, 1)[0])
        step.device("fail", writes="x")(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            step.step()
    assert library.cuda.get_current_stream() is chosen


@needs_stand_in
def test_two_libraries_share_an_op(install):
    cupy, torch = install("cupy14"), install("torch")
    (x, y), (z,) = zeros(cupy, 2), zeros(torch, 1)
    with khumbu.Program("both", device="cuda") as step:
        step.buffers(x=x, y=y, z=z)
        step.device("add", reads="x", writes="y, z")(lambda x, y, z: (cupy.add(x, 1, y), torch.add(y, 1, z)))
        step.step()
        assert z.real[0] == 2


@needs_stand_in
def test_a_numba_op_that_takes_its_stream_must_use_it(install):
    numba = install("numba")

    def mistakes(function):
        with khumbu.Program("passed", device="cuda") as step:
            step.buffers(**dict(zip("xy", zeros(numba, 2), strict=True)))
            step.device("add", reads="x", writes="y")(function)
            return step.check()

    assert mistakes(lambda x, y, stream: numba.add(x, 1, y, stream.numba)) == []
    [mistake] = mistakes(lambda x, y, stream: numba.add(x, 1, y))
    assert 'op "add" ignores its stream' in mistake


@needs_stand_in
@pytest.mark.parametrize("kind", ["device", "host"])
def test_a_numba_op_may_write_on_the_stream_of_its_array(install, kind):
    numba = install("numba")
    x, y = zeros(numba, 2)
    with khumbu.Program("own", device="cuda") as step, numba.on_own_stream(y):
        step.buffers(x=x, y=y)
        step.device("first", writes="x")(lambda x, stream: numba.add(x, 1, x, stream.numba))
        getattr(step, kind)("second", reads="x", writes="y")(lambda x, y: numba.add(x, 10, y))
        for expected in (11, 12, 13):
            step.step()
            assert y.real[0] == expected


@needs_stand_in
def test_an_alternative_that_ignores_its_stream_cannot_win():
    x, y = (gpu_fakes.GpuArray.of(numpy.zeros(8)) for _ in "xy")
    with khumbu.Program("stray", device="cuda") as step:
        step.buffers(x=x, y=y)
        with step.choice("add"):
            step.device("right", reads="x", writes="y")(lambda stream: gpu_fakes.add_on(stream.ptr, x, 1, y))
            step.device("stray", reads="x", writes="y")(lambda: gpu_fakes.add_on(0, x, 1, y))
        right, stray = step.tune(trials=2, streams=1, race_rounds=0).trials
        assert right.error is None and 'op "add (stray)" ignores its stream' in stray.error


@needs_stand_in
def test_a_loop_that_ignores_its_stream_stays_right_while_tuning_online(capfd):
    x, y = (gpu_fakes.GpuArray.of(numpy.zeros(66)) for _ in "xy")
    with khumbu.Program("stray", device="cuda") as step:
        step.buffers(x=x, y=y)
        step.post("halo", writes="x[0]", channel="halo")(lambda: None)
        step.wait("done", "halo")
        step.loop("add", over="i in 1:65", reads="x[i-1]", writes="y[i]")(lambda x, y: gpu_fakes.add_on(0, x, 1, y))
        step.tune_online(200)
        for turn in range(200):
            x.real[:] = turn
            step.step()
            assert (y.real[1:65] == turn + 1).all()
    assert capfd.readouterr().err.count('op "add" ignores its stream') == 1


@needs_stand_in
def test_a_gpu_array_with_only_dlpack_is_read_after_its_own_stream():
    x = gpu_fakes.OnlyDlpackOnGpu(gpu_fakes.GpuArray.of(numpy.zeros(8)).real)
    y = gpu_fakes.GpuArray.of(numpy.zeros(8))
    gpu_fakes.add_on(x.stream, x, 5, x)
    with pytest.raises(khumbu.InputError, match='needs device="cuda"'):
        khumbu.Program("host").buffer("x", x)
    with khumbu.Program("dlpack", device="cuda") as step:
        step.buffers(x=x, y=y)
        step.device("add", reads="x", writes="y")(lambda x, y, stream: gpu_fakes.add_on(stream.ptr, x, 1, y))
        step.step()
        assert y.real[0] == 6 and step.check() == []


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16", "i2", "?"])
@pytest.mark.parametrize("order", "CF")
def test_dlpack_gives_the_address_and_the_layout_that_numpy_does(dtype, order):
    grid = numpy.zeros((3, 4), dtype, order)
    with khumbu.Program("dlpack") as step:
        step.buffer("u", gpu_fakes.OnlyDlpack(grid))
        with pytest.raises(khumbu.InputError, match="cannot change"):
            step.rebind("u", grid.T)
        step.rebind("u", grid)
        with pytest.raises(khumbu.InputError, match="shares memory"):
            step.buffer("v", gpu_fakes.OnlyDlpack(grid[-1, -1:]))


def test_dlpack_gives_the_strides():
    with pytest.raises(khumbu.InputError, match="is reversed"):
        khumbu.Program("reversed").buffer("u", gpu_fakes.OnlyDlpack(numpy.zeros(8)[::-2]))


@needs_stand_in
@pytest.mark.parametrize("name", ["cupy14", "torch"])
def test_launched_steps_follow_the_stream_that_the_user_works_on(install, name):
    library = install(name)
    old, new = zeros(library, 2)
    with khumbu.Program("ahead", device="cuda") as step:
        step.buffers(old=old, new=new)
        step.device("add", reads="old", writes="new")(lambda old, new: library.add(old, 1, new))
        step.swap_each_step("old", "new")
        step.run_ahead()
        with library.on_own_stream(old):
            library.add(old, 100, old)
            for _ in range(5):
                step.launch()
            step.finish()
        assert step["old"] is new and new.real[0] == 105


@needs_stand_in
def test_a_stream_that_steps_were_launched_on_may_be_gone_before_they_are_finished(install, tmp_path):
    cupy, seen = install("cupy14"), []
    x, y = zeros(cupy, 2)
    actions = [{"host_wait": 0}, {"op": "watch"}, {"op": "add", "stream": 0}, {"record": 0, "stream": 0}]
    late = {"format": 2, "choices": {"late ops": "from watch"}, "actions": actions}
    (tmp_path / "late.json").write_text(json.dumps(late))
    for ending in khumbu.Program.finish, khumbu.Program.close:
        with khumbu.Program("gone", device="cuda") as step:
            step.buffers(x=x, y=y)
            step.device("add", reads="x", writes="y")(lambda x, y: cupy.add(x, 1, y))
            step.host("watch", reads="y")(lambda: seen.append(y.real[0]))
            step.run_ahead()
            step.load(tmp_path / "late.json")
            with cupy.cuda.Stream(non_blocking=True) as stream:
                cupy.add(x, 10, x)
                step.launch()
            gpu_fakes.call("cudaStreamDestroy", stream.ptr)
            ending(step)
    assert seen == [11, 21]


@needs_stand_in
def test_a_pinned_tensor_may_be_freed_after_its_program(install):
    torch = install("torch")
    there, here = torch.array(numpy.ones(8)), torch.pinned(8)
    with khumbu.Program("pinned", device="cuda") as step:
        step.buffers(there=there, here=here)
        step.device("fetch", reads="there", writes="here")(lambda there, here: here.copy_(there, non_blocking=True))
        step.step()
    assert list(here.real) == [1] * 8
    driver = ctypes.CDLL("libcuda.so.1")
    driver.stand_in_record.restype = ctypes.c_char_p
    driver.stand_in_record()
    del step, here
    gc.collect()
    assert b"cuEventRecord" in driver.stand_in_record()


@pytest.fixture
def on_second_gpu():
    gpu_fakes.call("cudaSetDevice", 1)
    yield
    gpu_fakes.call("cudaSetDevice", 0)


@needs_stand_in
def test_pytorch_works_on_the_programs_gpu_though_its_own_current_one_is_another(install, on_second_gpu):
    torch = install("torch")
    x, y = zeros(torch, 2)
    cuda = sys.modules["torch"].cuda
    with khumbu.Program("second", device="cuda") as step:
        step.buffers(x=x, y=y)
        step.device("add", reads="x", writes="y")(lambda x, y: torch.add(x, 1, y))
        step.step()
        assert y.real[0] == 1 and gpu_fakes.current_gpu() == 1
        with cuda.stream(cuda.Stream()):
            torch.add(x, 5, x)
            step.step()
        assert y.real[0] == 6


@needs_stand_in
@pytest.mark.parametrize("name", ["cupy14", "torch"])
def test_the_scratch_of_a_replayed_op_outlasts_the_pools_that_are_emptied(install, name, tmp_path):
    library, calls = install(name), []
    x, total = zeros(library, 2)
    actions = [{"op": "sum", "stream": 0}, {"record": 0, "stream": 0}, {"host_wait": 0}]
    (tmp_path / "replay.json").write_text(json.dumps({"choices": {"graph replay": "on"}, "actions": actions}))
    with khumbu.Program("scratch", device="cuda") as step:
        step.buffers(x=x, total=total)
        step.device("sum", reads="x", writes="total[0]", replayable=True)(
            lambda x, total: calls.append(library.sum(x, 0, total))
        )
        step.load(tmp_path / "replay.json")
        for turn in range(1, 5):
            library.add(x, 1, x)
            step.step()
            assert total.real[0] == 8 * turn
            library.empty_pools()
    assert len(calls) == 2


@needs_stand_in
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("region", [":, :, 3", "1:3, ::2", "2", "1, 2, 3", "1:3, 4, 1:6:2"])
def test_a_numba_op_gets_the_elements_that_numpy_would_give(install, order, region):
    numba, seen = install("numba"), []
    values = numpy.arange(120.0).reshape(4, 5, 6).copy(order)
    with khumbu.Program("views", device="cuda") as step:
        step.buffer("a", numba.array(values))
        step.device("look", reads=f"a[{region}]")(lambda a: seen.append(a.real))
        step.step()
    assert numpy.array_equal(seen[0], numpy.atleast_1d(eval(f"values[{region}]")))


@needs_stand_in
def test_the_views_of_swapped_arrays_are_made_once_and_let_go_after_a_rebind(install):
    numba = install("numba")
    old, new, other = zeros(numba, 3)
    with khumbu.Program("views", device="cuda") as step:
        step.buffers(old=old, new=new)
        step.device("first", reads="old[0]", writes="new[0]")(lambda old, new: numba.add(old, 1, new))
        step.loop("rest", over="i in 1:8", reads="old[i]", writes="new[i]")(lambda old, new: numba.add(old, 1, new))
        step.swap_each_step("old", "new")
        for _ in range(6):
            step.step()
        assert list(old.real) == [6] * 8 and len(numba.wrapped) == 4 * 2
        step.rebind("new", other)
        step.step()
        assert list(other.real) == [7] * 8
        gone = weakref.ref(new)
        del new
        assert gone() is None


@needs_stand_in
def test_no_op_may_write_an_array_whose_interface_says_that_it_is_read_only():
    class Immutable(gpu_fakes.GpuArray):
        def interface(self):
            return {**super().interface(), "data": (super().interface()["data"][0], True)}

    fixed, x = Immutable.of(numpy.zeros(8)), gpu_fakes.GpuArray.of(numpy.zeros(8))
    with khumbu.Program("immutable", device="cuda") as step:
        step.buffers(fixed=fixed, x=x)
        step.device("add", reads="fixed", writes="x")(lambda: None)
        for change in lambda: step.rebind("x", Immutable.of(x.real)), lambda: step.swap("fixed", "x"):
            with pytest.raises(khumbu.InputError, match='op "add" writes buffer "x"'):
                change()
        with pytest.raises(khumbu.InputError, match='"fixed", which is a read-only array'):
            step.device("back", reads="x", writes="fixed")(lambda: None)
