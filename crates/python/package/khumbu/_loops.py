"""Calling a loop's function, with views of what the iterations in hand reach."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy

from ._arrays import Stream
from ._native import InputError
from ._ops import Op
from ._views import Bounds, View, part

# One dimension of an access: ("single", element, 0, 0), ("fixed", start, end, step), or ("moving", index, low, high),
# where the last two are added to the start and to the end of that index's range. In place of "moving" there is
# "clamp" or "wrap" if they may lead out of the dimension.
Window = tuple[str, int, int, int]
_PADDED = ("clamp", "wrap")
# So many views are kept for one access. A schedule on a GPU needs far fewer.
_MOST_BOXES = 256
# As the native module takes a map's lists.
INTEGER = numpy.int64


class LoopView(View):
    """One access of a loop. As a `View`, it is of the whole buffer."""

    def __init__(self, buffer: str, windows: list[Window], read_only: bool) -> None:
        super().__init__(buffer, [], read_only)
        self._fixed = [*(a if kind == "single" else slice(a, b, c) for kind, a, b, c in windows), ...]
        self._moving = [(dimension, a, b, c) for dimension, (kind, a, b, c) in enumerate(windows) if kind == "moving"]
        self._boxes: dict[tuple[int, Bounds, Bounds], Any] = {}

    def forget(self, array: Any) -> None:
        if id(array) in self._known:
            self._boxes.clear()
        super().forget(array)

    def within(self, array: Any, start: Bounds, end: Bounds) -> Any:
        whole = self.of(array)
        # NumPy slices as quickly as a view could be looked up.
        if isinstance(whole, numpy.ndarray):
            return whole[self.index(start, end)]
        if (box := (id(array), start, end)) not in self._boxes:
            if len(self._boxes) == _MOST_BOXES:
                self._boxes.clear()
            self._boxes[box] = part(whole, self.index(start, end))
        return self._boxes[box]

    def index(self, start: Bounds, end: Bounds) -> tuple[Any, ...]:
        region = self._fixed.copy()
        for dimension, index, low, high in self._moving:
            region[dimension] = slice(start[index] + low, end[index] + high)
        return tuple(region)


class PaddedView(LoopView):
    """A read with `clamp` or `wrap`. Where it leads out of the buffer, it is a copy that has the missing elements."""

    def __init__(self, buffer: str, windows: list[Window], read_only: bool) -> None:
        kept = [window for window in windows if window[0] != "single"]
        self._padded = [(axis, window) for axis, window in enumerate(kept) if window[0] in _PADDED]
        # No dimension is longer, so this takes it whole.
        whole = ("fixed", 0, sys.maxsize, 1)
        super().__init__(buffer, [whole if window[0] in _PADDED else window for window in windows], read_only)

    def within(self, array: Any, start: Bounds, end: Bounds) -> Any:
        view = super().within(array, start, end)
        for axis, (kind, index, low, high) in self._padded:
            first, stop, size = start[index] + low, end[index] + high, view.shape[axis]
            places: Any = slice(first, stop)
            if first < 0 or stop > size:
                beyond = numpy.arange(first, stop)
                places = beyond % size if kind == "wrap" else beyond.clip(0, size - 1)
            view = view[(*[slice(None)] * axis, places)]
        return view


def loop_view(buffer: str, windows: list[Window], read_only: bool) -> LoopView:
    return (PaddedView if any(window[0] in _PADDED for window in windows) else LoopView)(buffer, windows, read_only)


class LoopOp(Op):
    """The body of a loop."""

    own_keyword = "box"
    indices = 0

    def run(self, stream: int, start: Bounds, end: Bounds) -> str | None:
        shared, views = self._shared, self._views
        try:
            before = self._before(start, end)
            arrays = [
                view.within(shared.arrays[view.buffer], start, end) for view in views if isinstance(view, LoopView)
            ]
            if self._keywords:
                box = tuple(map(range, start[: self.indices], end))
                offered = {**shared.values, "stream": Stream(stream), "box": box}
                result = self._call(stream, arrays, {keyword: offered[keyword] for keyword in self._keywords})
            else:
                result = self._call(stream, arrays, {})
            if result is not None:
                self._judge(result, before, start, end)
        except BaseException as error:
            return shared.caught.note(error)
        return None


def compressed_rows(name: str, offsets: Any, indices: Any) -> tuple[bytes | None, bytes]:
    """A map's two lists. Without offsets, `indices[i]` is the row of iteration i: one index, or any number of them."""
    if offsets is not None:
        return integers(name, offsets), integers(name, indices)
    try:
        table = numpy.asarray(indices)
    except ValueError:
        table = numpy.empty(0, object)
    if table.dtype == object:
        rows = [integers(name, row) for row in indices]
        return integers(name, numpy.cumsum([0, *map(len, rows)]) // INTEGER().itemsize), b"".join(rows)
    if table.ndim <= 1:
        return None, integers(name, table)
    return integers(name, numpy.arange(len(table) + 1) * math.prod(table.shape[1:])), integers(name, table)


def integers(name: str, values: Any) -> bytes:
    """A list of a map's, as 64-bit integers."""
    array = numpy.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f'map "{name}" must be made of integers, and not of {array.dtype}')
    return array.astype(INTEGER).tobytes()
