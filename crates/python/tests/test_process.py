"""What a program does to its process, and to that process's children. Each test starts a fresh one."""

import os
import subprocess
import sys
from ctypes.util import find_library

import pytest


def run(code, *arguments, **environment):
    command = [sys.executable, "-c", f"import os, sys, khumbu, numpy\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=os.environ | environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_fresh_job_keeps_the_pages_of_its_temporaries_as_a_tuning_does():
    faults = run("""
import resource
step = khumbu.Program("temporaries")
step.buffers(u=numpy.ones(40_000), v=numpy.ones(40_000))
step.device("sum", reads="u", writes="v")(lambda u, v: numpy.copyto(v, sum([u * 2, u * 3, u * 4, u * 5])))
step.step()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(100):
    step.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
""")
    # One temporary has 78 pages, so faulting in even one in each step would make 7,800.
    assert int(faults) < 1000


def test_a_forked_child_exits_and_leaves_the_tuning_to_its_parent(tmp_path):
    code = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
with khumbu.Program("forking") as step:
    step.allow_threads()
    step.buffers(a=numpy.ones(10**5), b=numpy.ones(10**5))
    for name in "ab":
        step.device(f"wave_{name}", writes=name)(lambda x: numpy.sin(x, out=x))
    step.tune_online(1000, out=sys.argv[1])
    step.step()
    files = sorted(os.listdir(sys.argv[1]))
    if os.fork() == 0:
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and sorted(os.listdir(sys.argv[1])) == files
    step.step()
"""
    run(code, tmp_path / "run")


@pytest.mark.skipif(not find_library("gomp"), reason="it needs GCC's OpenMP")
@pytest.mark.parametrize("scope", [os.RTLD_GLOBAL, os.RTLD_LOCAL])
def test_a_rank_keeps_its_cores_when_openmp_binds_the_main_thread(scope, tmp_path):
    code = """
import ctypes, json, threading
ctypes.CDLL("libgomp.so.1", int(sys.argv[2]))
step, meeting, cpus = khumbu.Program("bound"), threading.Barrier(2, timeout=60), set()
step.allow_threads()
for name in ["left", "right"]:
    step.device(name)(lambda: (cpus.update(os.sched_getaffinity(0)), meeting and meeting.wait()))
step.baseline("left@1, right")
step.step()
meeting = None
step.tune(trials=2, race_rounds=0, out=sys.argv[1])
print(json.load(open(sys.argv[1] + "/run.json"))["hardware"]["cores"], sorted(cpus))
"""
    assert run(code, tmp_path / "bound", scope, OMP_PROC_BIND="spread") == run(code, tmp_path / "free", scope)
