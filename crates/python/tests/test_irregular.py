import subprocess
import sys

import khumbu
import numpy
import pytest

# Rank 0 has two neighbours, and the others have one.
EXCHANGE = """
import khumbu, numpy
from mpi4py.MPI import COMM_WORLD as comm
neighbours = [[1, 2], [0], [0]][comm.rank]
own, total, everywhere, late = (numpy.zeros(1) for _ in range(4))
inbox, ghosts = numpy.zeros((2, len(neighbours)))
broken = False
step = khumbu.Program("exchange", comm)
step.buffers(own=own, total=total, everywhere=everywhere, late=late, inbox=inbox, ghosts=ghosts)
step.device("pack", writes="own")(lambda own: own.fill(10**comm.rank))
for i, peer in enumerate(neighbours):
    step.post(f"receive{i}", channel="halo", writes=f"inbox[{i}:{i + 1}]")(lambda to, peer=peer: comm.Irecv(to, peer))
    step.post(f"send{i}", channel="halo", reads="own")(lambda own, peer=peer: comm.Isend(own, peer))
step.poll("poll", after="send0")
for i in range(len(neighbours)):
    @step.wait(f"unpack{i}", f"receive{i}", reads=f"inbox[{i}]", writes=f"ghosts[{i}]")
    def unpack(slot, ghost):
        ghost[...] = slot
step.wait("sent", ", ".join(f"send{i}" for i in range(len(neighbours))))
step.device("add", reads="ghosts", writes="total")(lambda ghosts, total: total.fill(ghosts.sum()))
step.post("reduce", collective=True, reads="total", writes="everywhere")(lambda own, all: comm.Iallreduce(own, all))
step.host("test", may_end=True)(lambda: khumbu.end_step() if broken else None)
step.wait("reduced", "reduce")
step.device("count", writes="late")(lambda late: late.fill(late[0] + 1))

notes = step.check()
assert len(notes) == 3 and all(note.startswith("note: only rank 0 has op") for note in notes), notes
step.tune(trials=8, race_rounds=10)
for broken, ended in [(False, False), (comm.rank == 2, True), (False, False)]:
    ghosts[:], everywhere[:], late[:] = 0, 0, 0
    step.step()
    assert (total[0], everywhere[0]) == ([110, 1, 1][comm.rank], 112)
    assert (step.ended_early, late[0]) == (ended, 0 if ended else 1)
"""


def test_ranks_with_different_neighbours_exchange_reduce_and_end_early():
    subprocess.run(["mpirun", "-n", "3", sys.executable, "-m", "mpi4py", "-c", EXCHANGE], check=True, timeout=110)


def test_a_poll_tests_what_a_post_returned_and_the_wait_completes_the_rest():
    calls = []

    class Request:
        def __init__(self, name):
            self.name = name

        def Test(self):
            calls.append(f"test {self.name}")
            return self.name == "quick"

        def Wait(self):
            calls.append(f"wait {self.name}")

    step = khumbu.Program("poll")
    step.post("post", channel="c")(lambda: [Request("quick"), Request("slow")])
    step.poll("poll", after="post")
    step.wait("wait", "post", after="poll")
    step.step()
    assert calls == ["test quick", "test slow", "wait slow"]


def test_mistakes_are_told_in_python():
    step = khumbu.Program("lonely")
    step.post("post", channel="c")(lambda: None)
    with pytest.raises(khumbu.InputError, match=r'add one with \.wait\(NAME, "post"\)'):
        step.step()

    step = khumbu.Program("undeclared")
    step.buffer("x", numpy.zeros(1))
    step.host("test", reads="x")(lambda x: khumbu.end_step())
    with pytest.raises(khumbu.InputError, match="may_end"):
        step.step()
