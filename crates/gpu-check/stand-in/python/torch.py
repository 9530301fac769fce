"""As much of PyTorch as the bundle's libraries.py uses, on the fakes of the Python package's tests."""

from typing import Any

import gpu_fakes

__version__ = "(a fake)"
_fake = gpu_fakes.torch()
cuda, add = _fake.modules["torch"].cuda, _fake.add


def tensor(values: Any, device: str) -> Any:
    assert device == "cuda"
    return _fake.array(values)
