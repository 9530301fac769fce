"""What an op finds on the thread that runs it."""

import contextlib
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import khumbu
import numpy
import pytest


def two_streams(body, allow_threads=False):
    step = khumbu.Program("two streams")
    if allow_threads:
        step.allow_threads()
    step.device("left")(body)
    step.device("right")(body)
    step.host("between")(lambda: time.sleep(0.001))
    step.baseline("left@1, between, right")
    return step


def test_ops_stay_on_the_calling_thread_even_if_they_sleep():
    seen = set()
    step = two_streams(lambda: (time.sleep(0.001), seen.add(threading.get_ident())))
    assert not step.check()
    step.tune(trials=6, race_rounds=0)
    step.tune_online(20)
    for _ in range(25):
        step.step()
    assert seen == {threading.get_ident()}


def test_an_op_has_the_callers_error_state():
    step = two_streams(lambda: numpy.ones(1) / 0)
    with numpy.errstate(divide="raise"), pytest.raises(FloatingPointError):
        step.step()


def test_ops_run_side_by_side_once_that_is_allowed():
    meeting = threading.Barrier(2, timeout=60)
    two_streams(meeting.wait, allow_threads=True).step()


def test_queued_ops_run_on_the_calling_thread_while_a_message_travels():
    events = []

    class Message:
        def Test(self):
            return "interior" in events

        def Wait(self):
            events.append("arrived")

    step = khumbu.Program("overlap")
    step.device("interior")(lambda: events.append("interior"))
    step.post("send", channel="halo")(lambda: events.append("sent") or Message())
    step.wait("wait", "send")
    step.device("edges", after="wait")(lambda: events.append("edges"))
    step.baseline("interior@1, send, wait, edges")
    step.step()
    assert events == ["sent", "interior", "arrived", "edges"]


def test_ops_on_other_threads_are_in_the_callers_modes_of_pytorch(monkeypatch):
    class Modes(threading.local):
        inference, gradients = False, True

    @contextlib.contextmanager
    def setting(mode, value):
        before = getattr(modes, mode)
        setattr(modes, mode, value)
        yield
        setattr(modes, mode, before)

    modes, meeting, seen = Modes(), threading.Barrier(2, timeout=60), []
    torch = SimpleNamespace(is_inference_mode_enabled=lambda: modes.inference, is_grad_enabled=lambda: modes.gradients)
    torch.inference_mode, torch.set_grad_enabled = partial(setting, "inference"), partial(setting, "gradients")
    monkeypatch.setitem(sys.modules, "torch", torch)
    step = two_streams(lambda: (meeting.wait(), seen.append((modes.inference, modes.gradients))), allow_threads=True)
    with torch.inference_mode(True), torch.set_grad_enabled(False):
        step.step()
    step.step()
    assert seen == [(True, False)] * 2 + [(False, True)] * 2
