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


def test_a_wrong_option_on_one_rank_reaches_all(tmp_path):
    code = """
step.device("fill", writes="x")(lambda x: x.fill(1))
try:
    step.tune(trials="many" if comm.rank else 3)
except khumbu.InputError as error:
    pathlib.Path(str(comm.rank)).write_text(str(error))
try:
    khumbu.Program("mixed", comm, device="cuda" if comm.rank else "host")
except khumbu.InputError as error:
    pathlib.Path(f"device{comm.rank}").write_text(str(error))
"""
    assert launch(tmp_path, code).wait() == 0
    assert all('"trials" to "many"' in (tmp_path / rank).read_text() for rank in "01")
    assert all("rank 1 is on a GPU" in (tmp_path / f"device{rank}").read_text() for rank in "01")


def test_a_rank_with_no_rows_declares_what_the_others_do(tmp_path):
    code = """
def relax(old, new):
    new[...] = 0.5 * (old[:-2] + old[2:])

for empty, width, ahead in [(0, 8, False), (0, 8, True), (1, 8, True), (1, 0, False)]:
    rows, columns = (0, width) if comm.rank == empty else (40, 8)
    old = numpy.random.default_rng(0).random((rows + 2, columns))
    new, expected = old.copy(), old.copy()
    with khumbu.Program("heat", comm) as heat:
        heat.buffers(old=old, new=new, picked=numpy.zeros(rows))
        heat.map("near", None, numpy.zeros((rows, 2), int))
        heat.loop("relax", over="j in 1:-1", reads="old[j-1:j+2]", writes="new[j]")(relax)
        heat.loop("pick", over="i in 0:", reads="new[near(i)]", writes="picked[i]")(lambda new, to: to.fill(new[0, 0]))
        heat.swap_each_step("old", "new")
        if ahead:
            heat.run_ahead()
        assert not heat.check()
        folder = f"run-{empty}-{width}-{ahead}"
        heat.tune(trials=5, race_rounds=0, out=folder)
        heat.load(folder)
        heat.tune_online(12)
        for _ in range(15):
            heat.launch() if ahead else heat.step()
            relax(expected, expected[1:-1])
        heat.finish()
        assert (heat["old"] == expected).all()
"""
    job = launch(tmp_path, code)
    said = job.communicate()[0]
    assert job.returncode == 0, said
