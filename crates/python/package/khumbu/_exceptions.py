"""Carries exceptions across the native code that calls back into Python."""

from __future__ import annotations

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ._native import Error

T = TypeVar("T")
# A traceback holds its frames' arrays, so only the latest are kept.
KEPT = 16


class Caught:
    """What callbacks have raised during the native call in hand."""

    def __init__(self) -> None:
        self.stop: Callable[[], None] = lambda: None
        self.fatal: BaseException | None = None
        self._failures: list[tuple[str, BaseException]] = []

    def note(self, error: BaseException, fatal: bool = False) -> str:
        """Returns the cause, for a failed trial. A fatal one, or Ctrl-C, also ends the tuning."""
        where = traceback.format_tb(error.__traceback__)[1:]
        cause = "".join(traceback.format_exception_only(error) + where).rstrip()
        self._failures = [*self._failures[-KEPT:], (cause, error)]
        if fatal or not isinstance(error, Exception):
            self.fatal = self.fatal or error
            self.stop()
        return cause

    def call(self, native: Callable[[], T]) -> T:
        """If `native` fails because of an exception, raises that one."""
        try:
            result = native()
        except Error as failure:
            causes = (error for cause, error in reversed(self._failures) if cause in str(failure))
            raised = self.fatal or next(causes, failure)
            if raised is not failure and hasattr(raised, "add_note"):
                raised.add_note(f"Khumbu: {str(failure).splitlines()[0]}")
        else:
            if self.fatal is None:
                return result
            raised = self.fatal
        finally:
            self.fatal, self._failures = None, []
        raise raised

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Makes a first Ctrl-C end the tuning in good order, before it is raised. A second is raised at once."""
        main = threading.current_thread() is threading.main_thread()
        if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def first(number: int, frame: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.fatal = KeyboardInterrupt()
            self.stop()

        signal.signal(signal.SIGINT, first)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
