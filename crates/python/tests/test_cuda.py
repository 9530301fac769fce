import ctypes
import os

import khumbu
import numpy
import pytest

pytestmark = pytest.mark.skipif("STAND_IN" not in os.environ, reason="it needs the stand-in driver of scripts/cuda-env")


class OnGpu:
    """What a CuPy or PyTorch array shows of itself."""

    def __init__(self, cuda, size):
        self.address = ctypes.c_void_p()
        assert cuda.cudaMalloc(ctypes.byref(self.address), ctypes.c_size_t(size)) == 0
        self.__cuda_array_interface__ = {"data": (self.address.value, False), "shape": (size,), "typestr": "|u1"}


def test_ops_enqueue_on_an_adopted_stream_after_the_callers_work():
    cuda, own, given = ctypes.CDLL("libcudart.so"), [ctypes.c_void_p(), ctypes.c_void_p()], []
    assert cuda.cudaSetDevice(0) == 0
    assert all(cuda.cudaStreamCreateWithPriority(ctypes.byref(stream), 1, 0) == 0 for stream in own)
    there, here, four = OnGpu(cuda, 4), numpy.zeros(4, "u1"), ctypes.c_size_t(4)

    with khumbu.Program("fetch", device="cuda") as step:
        step.buffers(there=there, here=here)
        step.adopt_stream(khumbu.Stream(own[0].value))

        @step.device(reads="there", writes="here")
        def fetch(stream):
            given.append(stream.ptr)
            assert cuda.cudaMemcpyAsync(here.ctypes, there.address, four, 4, ctypes.c_void_p(stream.ptr)) == 0

        assert cuda.cudaMemsetAsync(there.address, 7, four, own[1]) == 0
        step.start_after(own[1].value)
        step.step()
        assert given == [own[0].value] and list(here) == [7] * 4
        assert step.tune(trials=2, race_rounds=0).provenance["hardware"]["gpu"] == "Stand-in 0"
