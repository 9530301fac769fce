"""Calling an op's function, with views of what it declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from inspect import Parameter
from inspect import signature as inspect_signature
from typing import Any

from ._arrays import Stream
from ._exceptions import Caught
from ._libraries import Libraries
from ._native import InputError, hand_over
from ._returned import Region, Returned, Targets
from ._views import Bounds, View


@dataclass
class Shared:
    """What a program's ops have in common. It does not refer to the program, which can so be collected."""

    libraries: Libraries
    arrays: dict[str, Any] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)
    caught: Caught = field(default_factory=Caught)
    # The accesses of all ops, each with its op's name.
    views: list[tuple[str, View]] = field(default_factory=list)
    # If ops may run on other threads: what gives those the modes of the thread that runs the step.
    modes: Callable[[], AbstractContextManager[object]] | None = None

    def refuse_read_only(self, buffer: str) -> None:
        """Refuses to let the buffer have a read-only array, if an op writes it."""
        for op, view in self.views:
            if view.buffer == buffer and not view.read_only:
                raise InputError(f'op "{op}" writes buffer "{buffer}", so that cannot be a read-only array')


class Requests:
    """What a post returned, as the executor tests and completes it."""

    def __init__(self, requests: list[Any], caught: Caught) -> None:
        self._requests, self._caught = requests, caught

    def __call__(self, block: bool) -> bool | str:
        """Returns whether all are done, or the cause of a failure."""
        try:
            if block:
                for request in self._requests:
                    request.Wait()
                return True
            self._requests = [
                request for request in self._requests if not (hasattr(request, "Test") and request.Test())
            ]
        except BaseException as error:
            return self._caught.note(error)
        return not self._requests


class Op:
    """The callback of an op or a hook."""

    own_keyword = "tag"

    def __init__(self, shared: Shared, function: Callable[..., object], is_post: bool = False) -> None:
        self._shared, self._function, self._is_post = shared, function, is_post
        self._views: list[View] = []
        self._keywords: list[str] = []
        self._reaches_gpu = self.is_replayable = False
        self._written: list[View] = []
        self._returned: Returned | None = None

    def replace(self, function: Callable[..., object]) -> None:
        """Gives it another function, which then needs a `fit`."""
        self._function = function

    def fit(self, name: str, views: list[View], uses: list[str]) -> None:
        """Works out what the function takes: all its views or none, and the keywords that it names."""
        self._shared.views += ((name, view) for view in views)
        self._written, memories = [view for view in views if not view.read_only], self._shared.libraries.memories
        self._returned = None if self._is_post else Returned(f'op "{name}"', memories, declares=True)
        for view in self._written:
            if memories[view.buffer].is_read_only:
                raise InputError(f'op "{name}" writes buffer "{view.buffer}", which is a read-only array')
        self._reaches_gpu = any(self._shared.libraries.is_on_gpu(view.buffer) for view in views)
        offered = ["stream", self.own_keyword, *uses]
        try:
            signature = inspect_signature(self._function)
        except ValueError:
            # A compiled function need not say.
            self._views, self._keywords = views, list(uses)
            return
        taken = signature.parameters.values()
        kinds = {each.kind for each in taken}
        named = [*signature.parameters, *(uses if Parameter.VAR_KEYWORD in kinds else ())]
        self._keywords = [keyword for keyword in offered if keyword in named]
        for each in taken:
            if each.name in self._shared.values and each.name not in offered and each.default is not each.empty:
                raise InputError(f'op "{name}" takes the parameter "{each.name}", so it needs uses="{each.name}"')
        # An argument with a default keeps it, as the `i` of `lambda x, i=i:` must.
        required = [each for each in taken if each.default is each.empty and each.name not in self._keywords]
        required = [each for each in required if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
        self._views = views if required or Parameter.VAR_POSITIONAL in kinds else []
        if len(required) == len(self._views) or Parameter.VAR_POSITIONAL in kinds:
            with suppress(TypeError):
                signature.bind(*self._views, **dict.fromkeys(self._keywords))
                return
        buffers = ", ".join(view.buffer for view in views)
        raise InputError(
            f'op "{name}" takes ({", ".join(signature.parameters)}), but must take an array for each access '
            f"({buffers}) or none, and then any of {', '.join(offered)}"
        )

    def _call(self, stream: int, views: list[Any], keywords: dict[str, object]) -> object:
        """Calls the function so that a GPU library's work goes to the op's stream, or if it has none, is waited for."""
        libraries = self._shared.libraries
        if libraries.in_use and stream:
            with libraries.entered(stream, "stream" in keywords, self.is_replayable):
                return self._function(*views, **keywords)
        if self._shared.modes:
            with self._shared.modes():
                return self._function(*views, **keywords)
        result = self._function(*views, **keywords)
        # A post only hands its arrays to MPI, and a wait there would cost the overlap that it is for.
        if self._reaches_gpu and not self._is_post:
            libraries.synchronize()
        return result

    def _targets(self, start: Bounds, end: Bounds) -> Targets:
        return [(view.buffer, view.index(start, end)) for view in self._written]

    def _before(self, start: Bounds = (), end: Bounds = ()) -> list[Region] | None:
        if self._returned and self._returned.needs_checksums:
            return self._returned.before(self._targets(start, end), self._shared.arrays)
        return None

    def _judge(self, result: object, before: list[Region] | None, start: Bounds = (), end: Bounds = ()) -> None:
        if self._returned and not self._returned.is_cleared:
            self._returned.judge(result, self._targets(start, end), before)

    def __call__(self, stream: int, tag: int) -> str | None:
        shared = self._shared
        try:
            before = self._before()
            views = [view.of(shared.arrays[view.buffer]) for view in self._views]
            if self._keywords:
                offered = {**shared.values, "stream": Stream(stream), "tag": tag}
                result = self._call(stream, views, {keyword: offered[keyword] for keyword in self._keywords})
            elif shared.libraries.in_use or shared.modes:
                result = self._call(stream, views, {})
            else:
                result = self._function(*views)
            if self._is_post:
                requests = list(result) if isinstance(result, Iterable) else [result]
                hand_over(Requests([request for request in requests if request is not None], shared.caught))
            elif result is not None:
                self._judge(result, before)
        except BaseException as error:
            return shared.caught.note(error)
        return None


class Original(Op):
    """The step as the user's code has it, which may write any buffer."""

    def __init__(self, shared: Shared, function: Callable[..., object]) -> None:
        super().__init__(shared, function)
        self._returned = Returned("the original step", shared.libraries.memories, declares=False)

    def _targets(self, start: Bounds, end: Bounds) -> Targets:
        return [(buffer, (...,)) for buffer in self._shared.arrays]
