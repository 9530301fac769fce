"""Finds an op that returns its result in place of writing it, as NumPy's usual style has it.

Returning something is no mistake in itself: `numpy.add(a, b, out=c)` returns `c`, and a kernel may write its output and
also return a residual. So an op is refused only if it returns numbers that would fit a region which it left as it was.
"""

from __future__ import annotations

import inspect
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from ._arrays import Memory
from ._native import InputError

Array = NDArray[Any]
# Each region that a call should write, by its buffer and its index.
Targets = list[tuple[str, tuple[Any, ...]]]
# A region with gaps is read in pieces of this many elements, so that it is never copied whole.
PIECE = 1 << 16


class Region(NamedTuple):
    """A region on the host, and its checksum before the call."""

    buffer: str
    whole: Array
    elements: Array
    checksum: int


def _checksum(array: Array) -> int:
    checksum = 0
    for piece in numpy.nditer(array, flags=["external_loop", "buffered", "zerosize_ok"], buffersize=PIECE):
        checksum = zlib.crc32(numpy.asarray(piece).tobytes(), checksum)
    return checksum


def _parts(result: object) -> Iterator[Any]:
    """What was returned, with tuples, lists and dictionaries taken apart."""
    if isinstance(result, dict | tuple | list):
        if isinstance(result, list) and result and isinstance(result[0], float):
            yield result
        else:
            for part in result.values() if isinstance(result, dict) else result:
                yield from _parts(part)
    else:
        yield result


def _is_on_gpu(value: Any) -> bool:
    with suppress(RuntimeError):
        return hasattr(value, "__cuda_array_interface__")
    return False


def _on_host(value: Any) -> Array | None:
    """The value as an array, if it is made of numbers that the host can read."""
    if _is_on_gpu(value) or isinstance(value, bool):
        return None
    with suppress(TypeError, ValueError, RuntimeError, BufferError):
        if isinstance(value, int | float | complex | list) or hasattr(value, "__array__"):
            array = numpy.asarray(value)
            return None if array.dtype.hasobject else array
        if hasattr(value, "__dlpack__"):
            return numpy.from_dlpack(value)
    return None


def _fits(value: Array, region: Array) -> bool:
    # A single integer for a region of floats is a status or a count.
    is_status = value.size == 1 and value.dtype.kind in "iu" and region.dtype.kind not in "iu"
    return value.size == region.size and not is_status


def _holds(region: Array, value: Array) -> bool:
    if value.size != region.size or not numpy.can_cast(value.dtype, region.dtype, "same_kind"):
        return False
    return value.astype(region.dtype).tobytes() == region.tobytes()


class Returned:
    """Judges what one function returns. That takes checksums in its first call, and later only if it is in doubt."""

    def __init__(self, who: str, memories: dict[str, Memory], declares: bool) -> None:
        """Unless the function `declares` what it writes, it is refused only if it changes nothing at all."""
        self._who, self._memories, self._declares = who, memories, declares
        self.needs_checksums = True
        self.is_cleared = False

    def before(self, targets: Targets, arrays: dict[str, Any]) -> list[Region]:
        """Comes before a call, while `needs_checksums` holds."""
        self.needs_checksums = False
        found = ((name, _on_host(arrays[name]), at) for name, at in targets if not self._memories[name].on_gpu)
        return [Region(name, own, own[at], _checksum(own[at])) for name, own, at in found if own is not None]

    def judge(self, result: object, targets: Targets, regions: list[Region] | None) -> None:
        """Follows a call that returned something, until the function `is_cleared`. Raises if its result is lost."""
        self.needs_checksums = True
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
            raise InputError(f"{self._who} returns a {type(result).__name__}, whose code would never run")
        self._judge_on_gpu([part for part in _parts(result) if _is_on_gpu(part)], targets)
        values = [value for value in map(_on_host, _parts(result)) if value is not None]
        self.needs_checksums = bool(values) and (regions is None or self._is_in_doubt(values, regions))
        self.is_cleared = not self.needs_checksums

    def _is_in_doubt(self, values: list[Array], regions: list[Region]) -> bool:
        values = [value for value in values if not any(numpy.may_share_memory(value, each.whole) for each in regions)]
        if not values:
            return False
        unchanged = [region for region in regions if _checksum(region.elements) == region.checksum]
        is_idle, is_in_doubt = len(unchanged) == len(regions), False
        for value in values:
            fitting = [region for region in unchanged if _fits(value, region.elements) and (self._declares or is_idle)]
            if lacking := fitting or (unchanged if is_idle and value.size > 1 else []):
                # Zeros may be the change of a state at rest, and numbers that a region holds may have been written too.
                if value.tobytes().strip(b"\0") and not any(_holds(region.elements, value) for region in regions):
                    raise self._refusal(lacking[0].buffer)
                is_in_doubt = True
        return is_in_doubt

    def _judge_on_gpu(self, values: list[Any], targets: Targets) -> None:
        """The GPU's numbers cannot be read without waiting for it, so any new array of a region's shape counts."""
        for value in values if self._declares else []:
            interface = value.__cuda_array_interface__
            if any(self._is_within(interface["data"][0], memory) for memory in self._memories.values()):
                continue
            for name, at in targets:
                shape = numpy.broadcast_to(0, self._memories[name].layout.shape)[at].shape
                if 0 not in shape and (
                    shape == tuple(interface["shape"]) or math.prod((*shape, *interface["shape"])) == 1
                ):
                    raise self._refusal(name)

    @staticmethod
    def _is_within(address: int, memory: Memory) -> bool:
        return 0 <= address - memory.address < memory.layout.extent()

    def _refusal(self, buffer: str) -> InputError:
        return InputError(
            f'{self._who} returns its result, which would be lost; write it into buffer "{buffer}" in place, '
            f"as in {buffer}[...] = result, and return nothing"
        )
