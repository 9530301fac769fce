import re
import threading

import khumbu
import numpy
import pytest


def fibonacci(hold=lambda: None):
    """Three buffers rotate, and the host notes each new number."""
    step, seen = khumbu.Program("fibonacci"), []
    step.buffers(before=numpy.array([0.0]), now=numpy.array([1.0]), ahead=numpy.array([0.0]))

    @step.device(reads="before, now", writes="ahead")
    def add(before, now, ahead):
        hold()
        ahead[:] = before + now

    @step.host(reads="ahead")
    def watch(ahead):
        seen.append(ahead[0])

    step.on_reset(seen.clear)
    step.swap_each_step("before", "now")
    step.swap_each_step("now", "ahead")
    step.run_ahead()
    return step, seen


def numbers(count):
    found = [0.0, 1.0]
    while len(found) < count + 2:
        found.append(found[-1] + found[-2])
    return found[2:]


@pytest.mark.parametrize("mode", ["untuned", "check", "tune", "online"])
def test_launched_steps_give_the_plain_loops_result(mode):
    step, seen = fibonacci()
    if mode == "check":
        assert step.check() == []
    elif mode == "tune":
        step.tune(trials=4, race_rounds=0)
    elif mode == "online":
        step.tune_online(50)
    for _ in range(60):
        step.launch()
    step.step()
    assert seen == numbers(61) and step["now"][0] == seen[-1]


def test_a_launch_returns_before_its_kernel_ends_and_a_late_op_runs_with_the_next(tmp_path):
    allowed = threading.Semaphore(0)
    step, seen = fibonacci(allowed.acquire)
    (tmp_path / "late.json").write_text(
        """{"format": 2, "choices": {"late ops": "from watch"}, "actions": [
            {"host_wait": 0}, {"op": "watch"}, {"op": "add", "stream": 0}, {"record": 0, "stream": 0}]}"""
    )
    step.load(tmp_path / "late.json")
    step.launch()
    assert seen == []
    with pytest.raises(khumbu.Error, match="call `finish` first"):
        step["now"]
    allowed.release(2)
    step.launch()
    assert seen == numbers(1)
    step.finish()
    assert seen == numbers(2)


def test_a_swapped_buffer_can_be_rebound_between_steps():
    step, seen = fibonacci()
    step.step()
    step.rebind("now", numpy.array([10.0]))
    step.step()
    step.step()
    assert seen == [1, 11, 21]


@pytest.mark.parametrize("culprit", ["An op", "The original step"])
def test_a_function_that_keeps_a_swapped_array_is_found(culprit: str) -> None:
    step, first, second = khumbu.Program("kept"), numpy.zeros(4), numpy.zeros(4)
    step.buffers(old=first, new=second)
    step.swap_each_step("old", "new")

    def keeping() -> None:
        second[:] = first + 1

    def asking() -> None:
        step["new"][:] = step["old"] + 1

    step.device("add", reads="old", writes="new")(keeping if culprit == "An op" else asking)
    if culprit != "An op":
        step.original(keeping)
    complaint = f"once its buffers have been swapped: .*{culprit} keeps to the memory"
    (mistake,) = step.check()
    assert re.search(complaint, mistake)
    with pytest.raises(khumbu.Error, match=complaint):
        step.tune(trials=2, race_rounds=0)
    assert step["old"] is first and not first.any() and not second.any()


def test_what_an_op_raises_comes_out_by_the_finish():
    step, _ = fibonacci(lambda: {}["planted"])
    with pytest.raises(KeyError, match="planted"):
        step.launch()
        step.finish()
