"""Calling an op's function, with views of what it declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter
from inspect import signature as inspect_signature
from typing import Any

import numpy

from ._arrays import Stream
from ._exceptions import Caught
from ._libraries import Libraries, owner
from ._native import InputError, hand_over


@dataclass
class Shared:
    """What a program's ops have in common. It does not refer to the program, which can so be collected."""

    arrays: dict[str, Any] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)
    caught: Caught = field(default_factory=Caught)
    libraries: Libraries = field(default_factory=Libraries)


def part(array: Any, index: tuple[Any, ...]) -> Any:
    """A view of an array. The index ends in an ellipsis, which makes even one element a view."""
    if isinstance(array, numpy.ndarray):
        return array[index]
    *places, _ = index
    if not places:
        return array
    if owner(array) != "numba":
        return array[index]
    # Numba takes no ellipsis, and would fetch a lone element to the host. So that becomes an array of one.
    if len(places) == array.ndim and all(isinstance(place, int) for place in places):
        places[-1] = slice(places[-1], places[-1] + 1)
    return array[tuple(places)]


class View:
    """One access of an op."""

    def __init__(self, buffer: str, region: list[tuple[int, int, int, bool]], read_only: bool) -> None:
        self.buffer, self.read_only = buffer, read_only
        self._index = (*(start if single else slice(start, end, step) for start, end, step, single in region), ...)
        self._array = self._view = None

    def of(self, array: Any) -> Any:
        if array is not self._array:
            view = part(array, self._index)
            if self.read_only and isinstance(view, numpy.ndarray):
                view.flags.writeable = False
            self._array, self._view = array, view
        return self._view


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
        self._reaches_gpu = False

    def replace(self, function: Callable[..., object]) -> None:
        """Gives it another function, which then needs a `fit`."""
        self._function = function

    def fit(self, name: str, views: list[View], uses: list[str]) -> None:
        """Works out what the function takes: all its views or none, and the keywords that it names."""
        for view in views:
            array = self._shared.arrays[view.buffer]
            if not view.read_only and isinstance(array, numpy.ndarray) and not array.flags.writeable:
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
            with libraries.entered(stream, "stream" in keywords):
                return self._function(*views, **keywords)
        result = self._function(*views, **keywords)
        # A post only hands its arrays to MPI, and a wait there would cost the overlap that it is for.
        if self._reaches_gpu and not self._is_post:
            libraries.synchronize()
        return result

    def __call__(self, stream: int, tag: int) -> str | None:
        shared = self._shared
        try:
            views = [view.of(shared.arrays[view.buffer]) for view in self._views]
            if self._keywords:
                offered = {**shared.values, "stream": Stream(stream), "tag": tag}
                result = self._call(stream, views, {keyword: offered[keyword] for keyword in self._keywords})
            elif shared.libraries.in_use:
                result = self._call(stream, views, {})
            else:
                result = self._function(*views)
            if self._is_post:
                requests = list(result) if isinstance(result, Iterable) else [result]
                hand_over(Requests([request for request in requests if request is not None], shared.caught))
        except BaseException as error:
            return shared.caught.note(error)
        return None
