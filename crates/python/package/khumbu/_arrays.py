"""The memory behind arrays, and CUDA streams, as other libraries describe them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy

from . import _dlpack
from ._native import InputError
from ._types import BFLOAT16, Field, fields


class Layout(NamedTuple):
    dtype: numpy.dtype[Any]
    shape: tuple[int, ...]
    # In bytes. There are none if the elements are packed in C's order.
    strides: tuple[int, ...]
    fields: list[Field]

    def __str__(self) -> str:
        members = [field.name for field in self.fields if field.name]
        strides = f" with strides {self.strides}" if self.strides else ""
        return f"{members or self.dtype} of shape {self.shape}{strides}"

    def extent(self) -> int:
        """The bytes from its first element to the end of its last."""
        if not self.strides:
            return math.prod(self.shape) * self.dtype.itemsize
        return self.dtype.itemsize + sum(step * (size - 1) for step, size in zip(self.strides, self.shape, strict=True))


class Memory(NamedTuple):
    """What an array says of itself."""

    address: int
    layout: Layout
    on_gpu: bool
    # The array interface, or what stands for it. Under DLPack, keeping this keeps the memory.
    interface: dict[str, Any]
    is_read_only: bool


def _is_plain(dtype: numpy.dtype[Any]) -> bool:
    return dtype.isnative and not dtype.hasobject


def _strides(name: str, strides: Sequence[int] | None, shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The strides of a `Layout`. That of a dimension of one element means nothing, and becomes 0."""
    if not strides or 0 in shape:
        return ()
    own = tuple(stride if size > 1 else 0 for stride, size in zip(strides, shape, strict=True))
    if min(own) < 0:
        raise InputError(f'buffer "{name}" is reversed along a dimension; declare the array as it lies in memory')
    packed = tuple(itemsize * math.prod(shape[place + 1 :]) if size > 1 else 0 for place, size in enumerate(shape))
    return () if own == packed else own


def describe(name: str, array: Any, cuda: bool) -> Memory:
    """The memory of a NumPy array, of one with DLPack, or under CUDA of one with the CUDA array interface."""
    if isinstance(array, numpy.ndarray):
        interface, on_gpu = array.__array_interface__, False
    elif cuda and hasattr(array, "__cuda_array_interface__"):
        interface, on_gpu = array.__cuda_array_interface__, True
    elif hasattr(array, "__dlpack__"):
        interface = _dlpack.interface(name, array, cuda)
        on_gpu = interface["on_gpu"]
    else:
        raise InputError(
            f'buffer "{name}" is a {type(array).__name__}, not a NumPy array, one with DLPack or, under CUDA, '
            "a GPU array"
        )
    dtype, shape = numpy.dtype(interface["typestr"]), tuple(interface["shape"])
    if not _is_plain(dtype) or isinstance(array, numpy.ndarray) and not _is_plain(array.dtype):
        raise InputError(f'buffer "{name}" must hold plain data, in the byte order of this machine')

    members = [BFLOAT16] if interface.get("is_bfloat16") else fields(array, dtype)
    address, is_read_only = interface["data"]
    # For such an array, as for JAX's, `a += b` makes a new one.
    is_immutable = hasattr(array, "__add__") and not hasattr(array, "__iadd__")
    layout = Layout(dtype, shape, _strides(name, interface.get("strides"), shape, dtype.itemsize), members)
    return Memory(address or 0, layout, on_gpu, interface, is_read_only or is_immutable)


@dataclass(frozen=True)
class Stream:
    """The CUDA stream of a device op. `ptr` is its `cudaStream_t`.

    It is already the current stream of CuPy and of PyTorch, if they own some of the program's buffers.
    """

    ptr: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    @property
    def numba(self) -> Any:
        """The stream as Numba takes it: `kernel[blocks, threads, stream.numba](u, v)`."""
        return import_module("numba.cuda").external_stream(self.ptr)


def stream_address(stream: Any) -> int:
    """The `cudaStream_t` of a CuPy or PyTorch stream, of one with `__cuda_stream__`, or as an integer."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    address = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(address, int):
        raise InputError(f"a {type(stream).__name__} is not a CUDA stream")
    return address
