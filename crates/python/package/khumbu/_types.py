"""What the elements of an array hold, so that their floats are compared as numbers and their padding is not."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy


class Field(NamedTuple):
    """Numbers of one kind, side by side in an element. A plain array has one field, with no name."""

    name: str
    offset: int
    # NumPy's "f", "i" or "u"; "g" for long double; "E" for bfloat16; "V" for bytes of no known meaning.
    kind: str
    size: int
    length: int


BFLOAT16 = Field("", 0, "E", 2, 1)


def fields(array: Any, dtype: numpy.dtype[Any]) -> list[Field]:
    """The fields of an array whose interface gives `dtype`, in which bfloat16 and records are only bytes."""
    own = getattr(array, "dtype", dtype)
    if str(own) == "torch.bfloat16":
        return [BFLOAT16]
    return list(_flatten("", 0, own if isinstance(own, numpy.dtype) else dtype, 1))


def _flatten(name: str, offset: int, dtype: numpy.dtype[Any], length: int) -> Iterator[Field]:
    if dtype.subdtype is not None:
        base, shape = dtype.subdtype
        yield from _flatten(name, offset, base, math.prod(shape))
    elif dtype.names is not None and dtype.fields is not None:
        for index in range(length):
            prefix = f"{name}[{index}]." if length > 1 else f"{name}." if name else ""
            for member in dtype.names:
                inner, start = dtype.fields[member][:2]
                yield from _flatten(prefix + member, offset + index * dtype.itemsize + start, inner, 1)
    elif dtype.kind == "c":
        yield from _flatten(name, offset, numpy.finfo(dtype).dtype, 2 * length)
    elif dtype.itemsize > 0:
        yield Field(name, offset, _kind(dtype), dtype.itemsize, length)


def _kind(dtype: numpy.dtype[Any]) -> str:
    if dtype.name == "bfloat16":
        return "E"
    if issubclass(dtype.type, numpy.floating):
        return "g" if dtype.type is numpy.longdouble else "f"
    return {"i": "i", "u": "u", "b": "u"}.get(dtype.kind, "V")
