import subprocess
import sys
import time

PRELUDE = """
import khumbu, numpy, pathlib, time
from mpi4py.MPI import COMM_WORLD as comm
step = khumbu.Program("ranks", comm)
step.buffer("x", numpy.zeros(4 - 2 * comm.rank))
"""


def launch(folder, code):
    command = ["mpirun", "-n", "2", sys.executable, "-c", PRELUDE + code]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_mistake_on_one_rank_reaches_all(tmp_path):
    code = """
try:
    with step:
        step.device("fill", writes="x[:3]")(lambda: None)
        step.step()
except khumbu.InputError as error:
    pathlib.Path(str(comm.rank)).write_text(str(error))
"""
    assert launch(tmp_path, code).wait() == 0
    assert all("x[:3]" in (tmp_path / rank).read_text() for rank in "01")


def test_a_signal_to_the_launcher_leaves_a_result(tmp_path):
    code = """
for name in "abcdefg":
    step.device(name)(lambda: time.sleep(0.001))
step.tune(time="1h", out="run")
"""
    job, journal = launch(tmp_path, code), tmp_path / "run/trials.jsonl"
    while not (journal.exists() and journal.read_text()):
        time.sleep(0.05)
    job.terminate()
    job.wait()
    assert (tmp_path / "run/best.json").exists()


def test_a_mistake_in_the_graph_reaches_all_with_its_cause(tmp_path):
    code = """
step.post("receive", writes="x", channel="c")(lambda: None)
try:
    step.step()
except khumbu.InputError as error:
    pathlib.Path(str(comm.rank)).write_text(str(error))
"""
    assert launch(tmp_path, code).wait() == 0
    assert all('"receive" has no wait' in (tmp_path / rank).read_text() for rank in "01")
