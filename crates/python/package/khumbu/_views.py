"""The part of an array that an op has declared."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy

from ._libraries import owner

# A value for each index of a loop. Other ops have none.
Bounds = tuple[int, ...]


def part(array: Any, index: tuple[Any, ...]) -> Any:
    """A view of an array. The index ends in an ellipsis, which makes even one element a view."""
    if isinstance(array, numpy.ndarray):
        return array[index]
    *places, _ = index
    if not places:
        return array
    return _part_for_numba(array, places) if owner(array) == "numba" else array[index]


def _part_for_numba(array: Any, places: list[int | slice]) -> Any:
    """Numba's own slicing lists every row of the result, and can give it the strides of the wrong order."""
    interface = array.__cuda_array_interface__
    address, shape, strides = interface["data"][0], [], []
    places = places + [slice(None)] * (array.ndim - len(places))
    for size, stride, place in zip(array.shape, array.strides, places, strict=True):
        taken = range(size)[place]
        if isinstance(taken, int):
            address += taken * stride
        else:
            address += taken.start * stride
            shape.append(len(taken))
            strides.append(taken.step * stride)
    # Numba has no arrays without dimensions, so a lone element becomes an array of one.
    layout = {"shape": tuple(shape or [1]), "strides": tuple(strides or [array.dtype.itemsize]), "typestr": array.dtype}
    view = {**interface, **layout, "data": (address, False)}
    return import_module("numba.cuda").from_cuda_array_interface(view, owner=array, sync=False)


class View:
    """One access of an op."""

    def __init__(self, buffer: str, region: list[tuple[int, int, int, bool]], read_only: bool) -> None:
        self.buffer, self.read_only = buffer, read_only
        self._index = (*(start if single else slice(start, end, step) for start, end, step, single in region), ...)
        # By the ids of the arrays that swaps bring. Each array is kept, so that no other gets its id.
        self._known: dict[int, tuple[Any, Any]] = {}

    def index(self, start: Bounds, end: Bounds) -> tuple[Any, ...]:
        """Its place in the buffer, for a loop's iterations from `start` to `end`."""
        return self._index

    def forget(self, array: Any) -> None:
        """Lets go of an array that a buffer no longer has."""
        self._known.pop(id(array), None)

    def of(self, array: Any) -> Any:
        known = self._known.get(id(array))
        if known is None:
            view = part(array, self._index)
            if self.read_only and isinstance(view, numpy.ndarray):
                view.flags.writeable = False
            known = self._known[id(array)] = array, view
        return known[1]
