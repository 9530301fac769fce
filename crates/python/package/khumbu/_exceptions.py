"""Carries exceptions across the native code that calls back into Python."""

from __future__ import annotations

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy

from ._native import Error

T = TypeVar("T")
# A traceback holds its frames' arrays, so only the latest are kept.
KEPT = 16
# `mpirun` turns Ctrl-C into SIGTERM.
USUAL: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGUSR1: signal.SIG_DFL,
}


def without_traps(callback: Callable[..., T]) -> Callable[..., T]:
    """A callback for values that are not the user's: NumPy neither warns of overflows and NaNs, nor raises."""
    return numpy.errstate(all="ignore")(callback)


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
        """Makes a first signal end the tuning in good order, before it takes effect. A second does so at once.

        Signals that the application handles itself are left to it.
        """
        main = threading.current_thread() is threading.main_thread()
        usual = {number: handler for number, handler in USUAL.items() if main and signal.getsignal(number) == handler}

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def first(number: int, frame: object) -> None:
            restore()
            self.fatal = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
            self.stop()

        for number in usual:
            signal.signal(number, first)
        try:
            yield
        finally:
            restore()
