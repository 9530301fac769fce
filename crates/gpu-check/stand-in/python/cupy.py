"""As much of CuPy as the bundle's libraries.py uses, on the fakes of the Python package's tests."""

from typing import Any

import gpu_fakes

__version__ = "(a fake)"
_fake = gpu_fakes.cupy(14)
cuda, asarray, add = _fake.cuda, _fake.array, _fake.add


def asnumpy(array: Any) -> Any:
    cuda.get_current_stream().synchronize()
    return array.real.copy()
