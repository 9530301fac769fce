"""Following the arrays of buffers that Khumbu swaps after each step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class SwappedArrays(dict[str, Any]):
    """The arrays by their buffers' names. The array of a swapped buffer is found by asking where that buffer is now."""

    def __init__(self, arrays: dict[str, Any], locate: Callable[[str], int]) -> None:
        super().__init__(arrays)
        self._locate = locate
        self._swapped: set[str] = set()
        self._by_address: dict[int, Any] = {}

    def follow(self, name: str) -> None:
        """Begins to follow a buffer, which still has the array that it was given."""
        self._by_address[self._locate(name)] = super().__getitem__(name)
        self._swapped.add(name)

    def current(self) -> dict[str, Any]:
        """Each buffer's array, between steps."""
        return {name: self[name] for name in self}

    def rebound(self, arrays: dict[str, Any]) -> None:
        """Starts afresh, after the program's own call has given the buffers these arrays."""
        self.update(arrays)
        self._by_address = {self._locate(name): arrays[name] for name in self._swapped}

    def __getitem__(self, name: str) -> Any:
        return self._by_address[self._locate(name)] if name in self._swapped else super().__getitem__(name)
