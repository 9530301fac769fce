"""As much of Numba as the bundle's libraries.py uses, on the fakes of the Python package's tests."""

import sys
from collections.abc import Callable
from typing import Any

import gpu_fakes

__version__ = "(a fake)"
_fake = gpu_fakes.numba()
cuda = sys.modules["numba.cuda"] = _fake.modules["numba.cuda"]


class Kernel:
    """Its threads run one after another, in Python."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __getitem__(self, launch: tuple[int, ...]) -> Callable[..., None]:
        blocks, threads, stream = (*launch, 0)[:3]

        def run(arrays: Any) -> None:
            for thread in range(blocks * threads):
                cuda.grid = lambda dimensions, thread=thread: thread
                self._function(*(array.real for array in arrays))

        return lambda *arrays: gpu_fakes.enqueue(stream, lambda: run(arrays))


cuda.jit, cuda.to_device = Kernel, _fake.array
