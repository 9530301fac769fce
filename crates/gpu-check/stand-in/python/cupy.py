"""As much of CuPy as the bundle's scripts use, on the fakes of the Python package's tests."""

from types import SimpleNamespace
from typing import Any

import gpu_fakes

__version__ = "(a fake)"
_fake = gpu_fakes.cupy(14)
cuda, asarray, add, sum = _fake.cuda, _fake.array, _fake.add, _fake.sum
cuda.runtime = SimpleNamespace(deviceSynchronize=lambda: gpu_fakes.call("cudaDeviceSynchronize"))


def get_default_memory_pool() -> Any:
    return SimpleNamespace(free_all_blocks=_fake.empty_pools)


def asnumpy(array: Any) -> Any:
    cuda.get_current_stream().synchronize()
    return array.real.copy()
