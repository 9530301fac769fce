"""Buffers and streams that are not where a program on a GPU needs them."""

import ctypes
import os

import gpu_fakes
import khumbu
import numpy
import pytest
from gpu_fakes import GpuArray, add_on

pytestmark = pytest.mark.skipif("STAND_IN" not in os.environ, reason="it needs the stand-in driver of scripts/cuda-env")


def pinned(length):
    array = gpu_fakes.memory_at(gpu_fakes.made("cudaMallocHost", 8 * length), (length,), "f8")
    array[:] = 0
    return array


def test_memory_and_streams_of_another_gpu_are_refused_but_managed_memory_is_not():
    gpu_fakes.call("cudaSetDevice", 1)
    far, stream = GpuArray.of(numpy.zeros(8)), gpu_fakes.new_stream()
    managed = GpuArray(gpu_fakes.memory_at(gpu_fakes.made("cudaMallocManaged", 64, 1), (8,), "f8"))
    gpu_fakes.call("cudaSetDevice", 0)
    complaint = 'buffer "x" is on GPU 1, but the program is on GPU 0'
    with khumbu.Program("far", device="cuda") as step, pytest.raises(khumbu.InputError, match=complaint):
        step.buffer("x", far)
    with khumbu.Program("far", device="cuda") as step, pytest.raises(khumbu.InputError, match="of another GPU"):
        step.adopt_stream(stream)
    with khumbu.Program("near", device="cuda") as step:
        step.buffer("x", managed)
        step.device("set", writes="x")(lambda x, stream: gpu_fakes.enqueue(stream.ptr, lambda: x.real.fill(3)))
        with pytest.raises(khumbu.InputError, match=complaint):
            step.rebind("x", far)
        step.step()
        assert step["x"] is managed and managed.real[0] == 3


def offloaded(host_copy):
    """A program whose buffer is not the array that its kernel works on, and that array."""
    step, device_copy = khumbu.Program("offloaded", device="cuda"), GpuArray.of(numpy.zeros(8))
    step.buffer("u", host_copy)
    step.device("add", writes="u")(lambda stream: add_on(stream.ptr, device_copy, 1, device_copy))
    return step, device_copy


@pytest.mark.parametrize("call", [khumbu.Program.check, khumbu.Program.tune])
def test_a_program_of_host_copies_is_refused_before_it_has_run(call):
    step, device_copy = offloaded(numpy.zeros(8))
    with step, pytest.raises(khumbu.InputError, match='buffer "u".*host_data use_device'):
        call(step)
    gpu_fakes.call("cudaDeviceSynchronize")
    assert device_copy.real[0] == 0


@pytest.mark.parametrize("call", [khumbu.Program.check, khumbu.Program.tune])
@pytest.mark.parametrize("reason", ["reachable", "pinned", "beside a GPU buffer", "with an original"])
def test_a_host_copy_that_might_be_right_is_refused_once_it_stays_the_same(call, reason, monkeypatch):
    monkeypatch.setenv("STAND_IN_PAGEABLE", str(int(reason in ("reachable", "with an original"))))
    host_copy = pinned(8) if reason == "pinned" else numpy.zeros(8)
    step, device_copy = offloaded(host_copy)
    if reason == "beside a GPU buffer":
        step.buffer("x", GpuArray.of(numpy.zeros(8)))
        step.device("other", writes="x")(lambda x, stream: add_on(stream.ptr, x, 1, x))
    if reason == "with an original":
        step.original(lambda: add_on(0, device_copy, 1, device_copy))
    with step, pytest.raises(khumbu.Error, match='op "add".*buffer "u".*host_data use_device.*start the job again'):
        call(step)
    assert not host_copy.any() and (reason == "with an original" or device_copy.real[0] == 2)


def test_tuning_in_a_time_loop_restores_nothing_and_so_needs_no_copy():
    step, device_copy = offloaded(numpy.zeros(8))
    with step:
        step.tune_online(20)
        for _ in range(30):
            step.step()
    assert device_copy.real[0] == 30


@pytest.mark.parametrize("call", [khumbu.Program.check, lambda step: step.tune(trials=2).trials[0].error or []])
def test_a_copy_to_the_host_may_bring_what_was_there_already(call):
    there, here = GpuArray.of(numpy.ones(8)), numpy.ones(8)
    with khumbu.Program("at rest", device="cuda") as step:
        step.buffers(there=there, here=here)
        step.device("fetch", reads="there", writes="here")(
            lambda there, here, stream: add_on(stream.ptr, there, 0, GpuArray(here))
        )
        assert call(step) == [] and (here == 1).all()


@pytest.mark.parametrize("region", ["u", "u[100:110]", "u[:, 7]"])
def test_on_a_full_gpu_a_stray_op_is_found_without_fetching_its_buffer(region, monkeypatch, capfd):
    monkeypatch.setenv("STAND_IN_SPARE", "0")
    u, elsewhere = GpuArray.of(numpy.zeros((1024, 1024))), gpu_fakes.new_stream()
    bytes_crossed = ctypes.CDLL("libcuda.so.1").stand_in_bytes_crossed
    with khumbu.Program("full", device="cuda") as step:
        step.buffer("u", u)
        step.device("add", writes=region)(lambda u: add_on(elsewhere, u, 1, u))
        step.tune_online(20)
        bytes_crossed()
        step.step()
        assert 0 < bytes_crossed() < u.real.nbytes / 8
    assert 'op "add" ignores its stream' in capfd.readouterr().err
