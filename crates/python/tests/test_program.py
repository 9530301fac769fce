import gc
import os
import signal
import threading
import time
import traceback
import weakref

import khumbu
import numpy
import pytest

QUICK = {"trials": 6, "race_rounds": 12}


def diamond():
    step = khumbu.Program("diamond")
    step.buffers(a=numpy.arange(8.0), b=numpy.zeros(8), c=numpy.zeros(8))
    step.device("bump", writes="a")(lambda a: numpy.add(a, 1, out=a))
    step.device("left", reads="a", writes="b")(lambda a, b: numpy.copyto(b, a))
    step.device("right", reads="a[::2]", writes="c[1::2]")(lambda a, c: numpy.copyto(c, a))
    return step


def frames(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def test_tuning_leaves_the_arrays_and_its_result_loads(tmp_path, capfd):
    step = diamond()
    run = step.tune(out=tmp_path / "résultat", **QUICK)
    assert list(step["a"]) == list(range(8)) and step.schedule == run.best
    again = diamond()
    again.load(tmp_path / "résultat/best.json")
    again.step()
    assert again.schedule == run.best and list(again["c"]) == [0, 1, 0, 3, 0, 5, 0, 7]
    assert "warning" not in capfd.readouterr().err

    other = diamond()
    other.host("extra")(print)
    with pytest.raises(khumbu.InputError, match="another graph.*extra"):
        other.load(tmp_path / "résultat")


def test_overlap_is_found():
    """The sleeps take 90 ms in a row, 50 ms in the best order, and at least 70 ms in any other."""
    step = khumbu.Program("overlap")
    step.allow_threads()
    step.device("left")(lambda: time.sleep(0.02))
    step.device("right")(lambda: time.sleep(0.02))
    step.device("long")(lambda: time.sleep(0.04))
    step.device("last", after=["left", "right", "long"])(lambda: time.sleep(0.01))
    run = step.tune(trials=8, race_rounds=12)
    assert run.best_seconds < 0.07 and run.baseline_seconds >= 0.09


def test_tuning_in_a_loop_repeats_no_step_and_the_next_job_starts_settled(tmp_path):
    for job in range(2):
        with diamond() as step:
            step.tune_online(50, out=tmp_path / "run")
            assert step.is_settled == (job == 1)
            for _ in range(50):
                step.step()
            assert step.is_settled and step["b"][0] == 50 and len(step.run.trials) > 1


def test_a_wrong_or_failing_alternative_never_wins():
    step = khumbu.Program("choosing")
    step.buffer("x", numpy.zeros((2, 3), order="F"))
    step.parameter("value", numpy.array([1, 2]))
    with step.choice("kernel"):
        step.device("right", writes="x[1, 1:]", uses="value")(lambda x, value: x.fill(value))
        step.device("lazy", writes="x")(lambda: None)
        step.device("broken", writes="x")(lambda: 1 / 0)
    run = step.tune(solver="dfs", streams=1, race_rounds=12)
    assert run.best.to_dict()["choices"] == {"value": 1, "kernel": "right"}
    assert any("ZeroDivisionError" in trial.error and __file__ in trial.error for trial in run.trials if trial.error)
    step.step()
    assert step["x"].tolist() == [[0, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize("kind", ["device", "host"])
@pytest.mark.parametrize("call", ["step", "tune", "check"])
def test_an_exception_keeps_its_type_and_traceback(kind, call):
    def deep_inside():
        raise KeyError("tangled")

    step = diamond()
    getattr(step, kind)("mesh")(lambda: deep_inside())
    with pytest.raises(KeyError, match="tangled") as raised:
        getattr(step, call)()
    assert "deep_inside" in frames(raised.value)


def test_ctrl_c_ends_a_tuning_and_keeps_its_trials(tmp_path):
    step = diamond()
    for name in "uvwxyz":
        step.device(name)(lambda: time.sleep(0.001))

    def interrupt_after_a_trial():
        journal = tmp_path / "run/trials.jsonl"
        while not (journal.exists() and journal.read_text()):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_after_a_trial, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        step.tune(time="1h", out=tmp_path / "run")
    assert khumbu.Run.read(tmp_path / "run").trials and (tmp_path / "run/report.html").exists()
    step.step()
    assert step["b"][0] == 1


def test_ctrl_c_ends_a_time_loop():
    step = diamond()
    step.host("nap")(lambda: time.sleep(0.01))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        while True:
            step.step()


def test_check_names_the_ops_that_lack_a_dependency():
    assert diamond().check() == []
    step = diamond()
    step.device("sly", reads="b")(lambda: step["b"].fill(7))
    step.buffer("d", numpy.zeros(8))
    step.device("careless", writes="d")(lambda d: numpy.copyto(d, step["c"]))
    found = "\n".join(step.check())
    assert 'op "sly" writes element 0 of buffer "b", which it declared as read-only' in found
    assert 'ops "right" and "careless" lack a dependency' in found


def test_check_tries_each_value_of_a_parameter():
    step = diamond()
    step.parameter("size", [1, 2])
    step.host("sly", reads="c", uses="size")(lambda **chosen: chosen["size"] == 2 and step["c"].fill(7))
    assert 'op "sly" writes' in step.check()[0]


def test_arguments_keep_their_defaults():
    step = khumbu.Program("loop")
    step.buffer("x", numpy.zeros(3))
    for i in (0, 1):
        step.device(f"bare{i}", writes=f"x[{i}]")(lambda i=i: step["x"].put(i, i + 1))
    step.device("viewed", writes="x[2]")(lambda x, value=3: x.fill(value))
    step.step()
    assert list(step["x"]) == [1, 2, 3]


def test_what_an_op_reads_is_read_only():
    step = diamond()
    step.device("sly", reads="b")(lambda b: b.fill(7))
    with pytest.raises(ValueError, match="read-only"):
        step.step()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda step: step.buffer("x", [1.0]), "is a list"),
        (lambda step: step.buffer("x", numpy.zeros(8)[::-1]), "is reversed"),
        (lambda step: step.buffer("x", step["a"][:2]), 'shares memory with "a"'),
        (lambda step: step.rebind("a", numpy.zeros(9)), "cannot change"),
        (lambda step: step.device("x", read="a")(print), 'did you mean "reads"'),
        (lambda step: step.device("x", reads="a")(lambda one, two: None), "an array for each access"),
        (lambda step: (step.parameter("b", [1]), step.device("x")(lambda b=5: None)), 'needs uses="b"'),
        (lambda step: step.device()(lambda: None), "has no name"),
        (lambda step: step.tune(trails=3), 'did you mean "trials"'),
        (lambda step: step.tune_online(3), "10 or more"),
        (lambda step: (step.close(), step.step()), "closed"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(khumbu.InputError, match=cause):
        mistake(diamond())


def test_a_program_keeps_its_arrays_for_just_as_long_as_it_lives():
    step = diamond()
    step.rebind("a", numpy.ones(8))
    array = weakref.ref(step["a"])
    step.step()
    assert array()[0] == 2
    del step
    gc.collect()
    assert array() is None
