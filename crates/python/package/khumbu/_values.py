"""How the values of a parameter are written in schedules and reports. Ops get the values themselves."""

from __future__ import annotations

import enum
import math

import numpy

from ._native import InputError

# A schedule's file holds integers of 64 bits.
INTEGERS = range(-(2**63), 2**63)


def label(parameter: str, value: object) -> bool | int | float | str:
    """The value itself if JSON can hold it, and otherwise text that is the same in every process."""
    if isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, bool | str) or isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, int):
        return value if int(value) in INTEGERS else str(value)
    if value is None or isinstance(value, float | complex | enum.Enum | numpy.dtype):
        return str(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(str(label(parameter, part)) for part in value)})"
    name = getattr(value, "__name__", "<lambda>")
    if name == "<lambda>":
        raise InputError(
            f'parameter "{parameter}" cannot have the value {value!r}, as a schedule could not name it; '
            "use numbers, text, None, types, named functions, or tuples of those"
        )
    return str(name)
