"""The GPU libraries that own a program's arrays, and their streams. None is imported unless it owns one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any, Protocol

from ._arrays import Memory, Stream
from ._native import InputError, allocating_in_capture

# The default stream goes by 0, and in the array interface by 1. Each step follows it in any case.
_DEFAULT_STREAMS = (None, 0, 1)


class Library(Protocol):
    def entered(self, stream: int, is_passed: bool) -> AbstractContextManager[object]:
        """Sends the library's work to a stream. `is_passed` says whether the op takes the stream as an argument."""

    def keeping_scratch(self) -> AbstractContextManager[object]:
        """Has the library allocate from a pool that frees nothing while the program lasts.

        A CUDA graph keeps the addresses of an op's temporary arrays, and even a sum with `out=` has some. The pool
        gives a block only to later work on the same stream, whose order a graph keeps.
        """

    def current(self) -> int:
        """The stream that the library's work goes to now."""

    def synchronize(self) -> None:
        """Waits for that stream."""


class CuPy:
    """Its current GPU is always that of the thread's context, and so the program's."""

    def __init__(self, gpu: int) -> None:
        self._cuda = cuda = sys.modules["cupy"].cuda
        self._streams: dict[int, Any] = {}
        self._pool: Any = None
        # When memory is short, a pool lets go of its free blocks. So they are held here too.
        blocks: list[object] = []

        def allocate(size: int) -> object:
            blocks.append(allocating_in_capture(lambda: cuda.Memory(size)))
            return cuda.MemoryPointer(blocks[-1], 0)

        self._allocate = allocate

    @contextmanager
    def entered(self, stream: int, is_passed: bool) -> Iterator[None]:
        if stream not in self._streams:
            # CuPy 14 brought this, and deprecated `ExternalStream`.
            adopt = getattr(self._cuda.Stream, "from_external", None)
            self._streams[stream] = adopt(Stream(stream)) if adopt else self._cuda.ExternalStream(stream)
        previous = self._cuda.get_current_stream()
        try:
            with self._streams[stream]:
                yield
        finally:
            # Leaving a block goes back to the stream of the block around it, and forgets one that `use` chose.
            previous.use()

    def keeping_scratch(self) -> AbstractContextManager[object]:
        if self._pool is None:
            self._pool = self._cuda.MemoryPool(self._allocate)
        context: AbstractContextManager[object] = self._cuda.using_allocator(self._pool.malloc)
        return context

    def current(self) -> int:
        return int(self._cuda.get_current_stream().ptr)

    def synchronize(self) -> None:
        self._cuda.get_current_stream().synchronize()


class PyTorch:
    """It has a current GPU of its own, which stays 0 if the user only names another in `device=`."""

    def __init__(self, gpu: int) -> None:
        self._cuda, self._gpu = sys.modules["torch"].cuda, gpu
        self._streams: dict[int, Any] = {}
        self._pool: Any = None

    @contextmanager
    def entered(self, stream: int, is_passed: bool) -> Iterator[None]:
        if stream not in self._streams:
            self._streams[stream] = self._cuda.ExternalStream(stream, device=self._gpu)
        # Without the outer block, leaving the inner one would move the thread's context to PyTorch's current GPU.
        with self._cuda.device(self._gpu), self._cuda.stream(self._streams[stream]):
            yield

    def keeping_scratch(self) -> AbstractContextManager[object]:
        if self._pool is None:
            if not hasattr(self._cuda, "use_mem_pool"):
                raise InputError("a replayable op needs PyTorch 2.5 or later, to keep its scratch memory")
            self._pool = self._cuda.MemPool()
        context: AbstractContextManager[object] = self._cuda.use_mem_pool(self._pool, self._gpu)
        return context

    def current(self) -> int:
        return int(self._cuda.current_stream(self._gpu).cuda_stream)

    def synchronize(self) -> None:
        self._cuda.current_stream(self._gpu).synchronize()


def pytorch_modes() -> Callable[[], AbstractContextManager[object]]:
    """Notes whether this thread is in `inference_mode` and `no_grad`. The result puts another into the same modes."""
    torch = sys.modules.get("torch")
    if torch is None:
        return nullcontext
    is_inferring, has_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    @contextmanager
    def entered() -> Iterator[None]:
        with torch.inference_mode(is_inferring), torch.set_grad_enabled(has_gradients):
            yield

    return entered


class Numba:
    """Numba has no current stream. Work that names none goes to the default stream, or if it is a method of an
    array that was made on a stream, to that one. These are its implicit streams.
    """

    def __init__(self, gpu: int) -> None:
        self._cuda = import_module("numba.cuda")
        self._streams: dict[int, Any] = {}
        self._event: Any = None
        self.streams_of_arrays: list[int] = []

    def _adopted(self, stream: int) -> Any:
        if stream not in self._streams:
            self._streams[stream] = self._cuda.external_stream(stream)
        return self._streams[stream]

    def _implicit_streams(self) -> list[Any]:
        return [self._cuda.default_stream(), *map(self._adopted, self.streams_of_arrays)]

    def _order(self, earlier: Any, later: Any) -> None:
        """Makes the next work on one stream wait for the work so far on another."""
        if self._event is None:
            self._event = self._cuda.event(timing=False)
        self._event.record(earlier)
        self._event.wait(later)

    def entered(self, stream: int, is_passed: bool) -> AbstractContextManager[object]:
        return nullcontext() if is_passed else self._through_implicit_streams(self._adopted(stream))

    @contextmanager
    def _through_implicit_streams(self, own: Any) -> Iterator[None]:
        """Makes the implicit streams wait for the op's `own` before the op, and that for them after it."""
        implicit = self._implicit_streams()
        for stream in implicit:
            self._order(own, stream)
        try:
            yield
        finally:
            for stream in implicit:
                self._order(stream, own)

    def keeping_scratch(self) -> AbstractContextManager[object]:
        """Numba has no pool, so an op that allocates fails its capture."""
        return nullcontext()

    def current(self) -> int:
        return 0

    def synchronize(self) -> None:
        for stream in self._implicit_streams():
            stream.synchronize()


# By the package that defines the array's class, or one of its bases.
_LIBRARIES: dict[str, Callable[[int], Library]] = {"cupy": CuPy, "torch": PyTorch, "numba": Numba}


def owner(array: Any) -> str | None:
    """The library that an array is from, if it is one of those above."""
    packages = (each.__module__.partition(".")[0] for each in type(array).__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)


class Libraries:
    """Those that have owned a GPU buffer of one program."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu or 0
        self.in_use: dict[str, Library] = {}
        self.memories: dict[str, Memory] = {}
        # The buffers whose arrays each have a stream of their own, which is so asked for before every step.
        self._naming_streams: set[str] = set()

    def bind(self, name: str, array: Any, memory: Memory) -> int | None:
        """Notes a buffer's new array, and returns any stream but the default that may still be writing it."""
        self.memories[name] = memory
        stream: int | None = memory.interface.get("stream")
        package = owner(array) if memory.on_gpu else None
        # CuPy's arrays all name its current stream, and it is quicker to ask for that once.
        if "stream" in memory.interface and package != "cupy":
            self._naming_streams.add(name)
        else:
            self._naming_streams.discard(name)
        if package:
            if package not in self.in_use:
                self.in_use[package] = _LIBRARIES[package](self._gpu)
            # PyTorch's interface names no stream.
            stream = stream or self.in_use[package].current()
        return None if stream in _DEFAULT_STREAMS else stream

    def swap(self, a: str, b: str) -> None:
        self.memories.update({a: self.memories[b], b: self.memories[a]})
        if (a in self._naming_streams) != (b in self._naming_streams):
            self._naming_streams ^= {a, b}

    def is_on_gpu(self, name: str) -> bool:
        return self.memories[name].on_gpu

    def users_streams(self, arrays: dict[str, Any]) -> list[int]:
        """Looks up the streams, but for the default, on which the user may have work for these arrays."""
        named: list[int] = []
        if self._naming_streams:
            # While steps run ahead, a swapped array cannot be looked up by its name. The items have each array once.
            naming = (array for name, array in arrays.items() if name in self._naming_streams)
            named += {array.__cuda_array_interface__.get("stream") for array in naming}.difference(_DEFAULT_STREAMS)
        if isinstance(numba := self.in_use.get("numba"), Numba):
            numba.streams_of_arrays = named
        return named + [own for library in self.in_use.values() if (own := library.current()) not in _DEFAULT_STREAMS]

    def entered(self, stream: int, is_passed: bool, is_replayable: bool) -> AbstractContextManager[object]:
        """Sends the work of all of them to an op's stream."""
        if len(self.in_use) == 1 and not is_replayable:
            return next(iter(self.in_use.values())).entered(stream, is_passed)
        with ExitStack() as stack:
            for library in self.in_use.values():
                stack.enter_context(library.entered(stream, is_passed))
                if is_replayable:
                    stack.enter_context(library.keeping_scratch())
            return stack.pop_all()

    def synchronize(self) -> None:
        for library in self.in_use.values():
            library.synchronize()
