import ctypes
import json
import os
from pathlib import Path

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


def test_a_loop_is_split_around_a_message_but_never_tiled():
    cuda, boxes = ctypes.CDLL("libcudart.so"), set()
    assert cuda.cudaSetDevice(0) == 0
    source, target, here = OnGpu(cuda, 66), OnGpu(cuda, 66), numpy.zeros(66, "u1")
    assert cuda.cudaMemsetAsync(source.address, 7, ctypes.c_size_t(66), None) == 0 == cuda.cudaDeviceSynchronize()

    def copy(to, start, count, stream):
        arguments = ctypes.c_void_p(to), ctypes.c_void_p(start), ctypes.c_size_t(count), 4, ctypes.c_void_p(stream.ptr)
        assert cuda.cudaMemcpyAsync(*arguments) == 0

    with khumbu.Program("shift", device="cuda") as step:
        step.buffers(source=source, target=target, here=here)
        step.post("halo", writes="source[0]", channel="halo")(lambda: None)
        step.wait("done", "halo")

        @step.loop(over="i in 1:65", reads="source[i-1]", writes="target[i]")
        def shift(box, stream):
            boxes.add(rows := box[0])
            copy(target.address.value + rows.start, source.address.value + rows.start - 1, len(rows), stream)

        @step.device(reads="target[1:65]", writes="here[1:65]")
        def fetch(stream):
            copy(here.ctypes.data + 1, target.address.value + 1, 64, stream)

        trials = step.tune(trials=6, race_rounds=0).trials
        assert all(trial.seconds and "tiles" not in repr(trial.schedule) for trial in trials)
        assert boxes >= {range(1, 65), range(1, 3), range(3, 65)}
        assert step.check() == []
        step.step()
        assert list(here[1:65]) == [7] * 64


def test_a_replayable_op_is_called_only_until_it_is_captured(tmp_path: Path) -> None:
    cuda, calls = ctypes.CDLL("libcudart.so"), []
    assert cuda.cudaSetDevice(0) == 0
    there, here, four = OnGpu(cuda, 4), numpy.zeros(4, "u1"), ctypes.c_size_t(4)
    actions = [{"op": "fill", "stream": 0}, {"record": 0, "stream": 0}, {"host_wait": 0}]
    (tmp_path / "replay.json").write_text(json.dumps({"choices": {"graph replay": "on"}, "actions": actions}))

    with khumbu.Program("fill", device="cuda") as step:
        step.buffers(there=there)

        @step.device(writes="there", replayable=True)
        def fill(stream: khumbu.Stream) -> None:
            calls.append(cuda.cudaMemsetAsync(there.address, 7, four, ctypes.c_void_p(stream.ptr)))

        step.load(tmp_path / "replay.json")
        for _ in range(5):
            assert cuda.cudaMemset(there.address, 0, four) == 0
            step.step()
        assert cuda.cudaMemcpy(here.ctypes, there.address, four, 4) == 0
        assert calls == [0, 0] and list(here) == [7] * 4
