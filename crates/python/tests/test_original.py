import subprocess
import sys
import time

import khumbu
import numpy
import pytest

# One side sleeps this long, so that no noise can change which is faster.
SLOW = 0.005


class Counter:
    """Each step makes v = u + 1. The ops need a scratch buffer for it, and no output is marked."""

    def __init__(self, slow, comm=None, slip=0):
        self.originals, self.raises, self.threads = 0, False, None
        self.step = step = khumbu.Program("counter", comm)
        step.buffers(u=numpy.zeros(4), v=numpy.zeros(4), scratch=numpy.zeros(4))

        @step.device(reads="u", writes="v, scratch")
        def add(u, v, scratch):
            if slow == "ops":
                time.sleep(SLOW)
            self.threads = khumbu.threads()
            scratch[:] = u + 1 + slip
            v[:] = scratch

        @step.original
        def original():
            if self.raises:
                raise KeyError("planted")
            if slow == "original":
                time.sleep(SLOW)
            self.originals += 1
            step["v"][:] = step["u"] + 1

    def advance(self, steps):
        """Runs a time loop, and returns how many of its steps were the original."""
        originals, start = self.originals, self.step["u"].copy()
        for _ in range(steps):
            self.step.step()
            self.step.swap("u", "v")
        assert (self.step["u"] == start + steps).all()
        return self.originals - originals


@pytest.mark.parametrize("slow", ["ops", "original"])
def test_the_original_stays_unless_it_is_beaten_also_once_stored(slow, tmp_path):
    for job in ["out", "resume", "load"]:
        counter = Counter(slow)
        assert counter.advance(3) == 3
        if job == "load":
            counter.step.load(tmp_path)
        else:
            assert "original" in repr(counter.step.tune(race_rounds=12, **{job: tmp_path}))
        assert counter.advance(5) == (5 if slow == "ops" else 0)


@pytest.mark.parametrize("slow", ["ops", "original"])
def test_a_time_loop_ends_on_the_faster_side_and_repeats_no_step(slow):
    counter = Counter(slow)
    counter.step.tune_online(200)
    counter.advance(205)
    assert counter.step.is_settled
    assert counter.advance(5) == (5 if slow == "ops" else 0)


def test_ops_that_differ_from_the_original_are_reported_and_never_kept():
    counter = Counter("original", slip=1)
    assert "do not give the original step's result" in counter.step.check()[0]
    try:
        counter.step.tune(race_rounds=12)
    except khumbu.Error as error:
        assert "original" in str(error)
    assert counter.advance(3) == 3


def test_what_the_original_raises_reaches_the_caller():
    counter = Counter("ops")
    counter.raises = True
    for call in [counter.step.step, counter.step.tune]:
        with pytest.raises((KeyError, khumbu.Error), match="planted"):
            call()
    counter.raises = False
    assert counter.advance(2) == 2


@pytest.mark.parametrize("online", [False, True])
def test_a_loop_stops_in_the_same_step_under_the_original(online):
    x = numpy.ones(8)
    step = khumbu.Program("solver")
    step.buffers(x=x)
    step.host("converged", reads="x", may_end=True)(lambda x: khumbu.end_step() if x[0] < 1e-3 else None)
    step.device("halve", writes="x")(lambda x: numpy.multiply(x, 0.5, out=x))
    step.original(lambda: khumbu.end_step() if x[0] < 1e-3 else numpy.multiply(x, 0.5, out=x))
    assert not step.check()
    if online:
        step.tune_online(20)
    assert [step.step() or step.ended_early for _ in range(12)] == [False] * 10 + [True] * 2


def test_a_lone_stream_has_all_the_threads():
    counter = Counter("original")
    counter.step.check()
    assert counter.threads == khumbu.threads() >= 1


def test_the_original_stays_on_two_ranks():
    subprocess.run(["mpirun", "-n", "2", sys.executable, __file__], check=True, timeout=100)


if __name__ == "__main__":
    from mpi4py import MPI

    counter = Counter("ops", MPI.COMM_WORLD)
    counter.step.tune(race_rounds=12)
    assert counter.advance(5) == 5
    counter.step.tune_online(20)
    counter.advance(25)
