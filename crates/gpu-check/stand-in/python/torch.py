"""As much of PyTorch as the bundle's libraries.py uses, on the fakes of the Python package's tests."""

from typing import Any

import gpu_fakes

__version__ = "(a fake)"
_fake = gpu_fakes.torch()
cuda, add, sum, float64 = _fake.modules["torch"].cuda, _fake.add, _fake.sum, "f8"
cuda.synchronize = lambda: gpu_fakes.call("cudaDeviceSynchronize")


def empty(length: int, dtype: str, pin_memory: bool) -> Any:
    assert dtype == float64 and pin_memory
    return _fake.pinned(length)


def tensor(values: Any, device: str) -> Any:
    assert device == "cuda"
    return _fake.array(values)
