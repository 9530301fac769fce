"""Reads where an array is and how it is laid out from DLPack, for libraries that have no array interface."""

from __future__ import annotations

import ctypes
from typing import Any

from ._native import InputError

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
# Asks the array's library to order the legacy default stream after its own work. Each step follows that stream.
_LEGACY_STREAM = 1
# NumPy's letter for each of DLPack's type codes that it has.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4


class _Tensor(ctypes.Structure):
    """The `DLTensor` of dlpack.h, with which a capsule's contents begin."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def interface(name: str, array: Any, cuda: bool) -> dict[str, Any]:
    """The array in the terms of an array interface. Its memory stays for as long as the entry "capsule" is kept."""
    device = int(array.__dlpack_device__()[0])
    on_gpu = device in (_CUDA, _MANAGED)
    if on_gpu and not cuda:
        raise InputError(f'buffer "{name}" is on a GPU, so the program needs device="cuda"')
    if not on_gpu and device not in (_CPU, _PINNED):
        raise InputError(f'buffer "{name}" is on a device of DLPack type {device}, not on the host or a CUDA GPU')
    try:
        capsule = array.__dlpack__(stream=_LEGACY_STREAM) if on_gpu else array.__dlpack__()
        tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f'buffer "{name}" cannot be shared through DLPack: {error}') from error
    if tensor.bits % 8:
        raise InputError(f'buffer "{name}" has elements of {tensor.bits} bits, which are not whole bytes')
    size = tensor.bits // 8 * tensor.lanes
    # NumPy has no complex numbers made of halves.
    is_numpys = tensor.lanes == 1 and (_KINDS.get(tensor.code), size) != ("c", 4)
    return {
        "data": ((tensor.data or 0) + tensor.byte_offset, False),
        "typestr": f"{_KINDS.get(tensor.code, 'V') if is_numpys else 'V'}{size}",
        "shape": tensor.shape[: tensor.ndim],
        "strides": [stride * size for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None,
        "is_bfloat16": (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1),
        "on_gpu": on_gpu,
        "capsule": capsule,
    }
