import html
import random
import subprocess

import khumbu
import pytest

GRAPH = khumbu.Graph({"name": "<three>", "op": [{"name": name, "kind": "device"} for name in "abc"]})


def cost(schedule):
    """A model, in which sharing a stream with `b` doubles the time of `a`."""
    streams = {action["op"]: action["stream"] for action in schedule.to_dict()["actions"] if "op" in action}
    return 2e-3 if streams["a"] == streams["b"] else 1e-3


class Playouts:
    def __init__(self, space):
        self.space, self.random, self.seen = space, random.Random(1), {}

    def propose(self):
        state = self.space.initial()
        while decisions := self.space.decisions(state):
            state = self.space.apply(state, self.random.choice(decisions))
        return self.space.schedule(state)

    def observe(self, schedule, seconds):
        self.seen[schedule] = seconds


def test_a_solver_in_python_gets_each_trial_and_the_rules_explain_them():
    solver = Playouts(khumbu.Space(GRAPH))
    run = khumbu.tune_graph(GRAPH, cost, solver=lambda space: solver, trials=40)
    assert solver.seen == {trial.schedule: trial.seconds for trial in run.trials} and len(solver.seen) == 40
    assert run.best_seconds == 1e-3 and run.speedup == pytest.approx(2)
    rules = run.rules()
    assert [(found.min_seconds, len(found.rules)) for found in rules.classes] == [(1e-3, 1), (2e-3, 1)]
    assert all(rules.predict(trial.schedule) == (trial.seconds == 2e-3) for trial in run.trials)


def test_a_solvers_exception_is_raised():
    class Broken(Playouts):
        def observe(self, schedule, seconds):
            raise LookupError("planted")

    with pytest.raises(LookupError, match="planted"):
        khumbu.tune_graph(GRAPH, cost, solver=Broken)


def test_a_run_shows_inline_and_can_be_replayed(tmp_path):
    run = khumbu.tune_graph(GRAPH, cost, trials=20, out=tmp_path / "run")
    assert "<three>" not in run.report() and html.escape(run.report()) in run._repr_html_()
    assert khumbu.replay(GRAPH, tmp_path / "run", trials=20).best_seconds == 1e-3
    exported = subprocess.check_output(["khumbu", "export", tmp_path / "run", "--to", "c"], text=True)
    assert exported.strip() == run.to_c().strip()


def test_a_bad_graph_or_schedule_is_refused():
    with pytest.raises(khumbu.InputError, match="does not exist"):
        khumbu.Graph({"name": "x", "op": [{"name": "a", "kind": "host", "after": ["b"]}]})
    with pytest.raises(khumbu.InputError):
        GRAPH.schedule({"format": 1, "actions": [{"op": "a", "stream": 0}]})


def test_no_op_sees_values_that_break_a_constraint():
    step, seen = khumbu.Program("kernel"), set()
    step.parameter("x", [1, 2, 4])
    step.parameter("y", [1, 2, 4])
    step.constraint("x * y <= 4")
    step.host("kernel", uses="x, y")(lambda x, y: seen.add((x, y)))
    step.check()
    step.tune(trials=20, race_rounds=0)
    assert seen == {(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (4, 1)}


def test_a_tuning_starts_from_an_earlier_one(tmp_path):
    def second_trial(**options):
        tried = []
        khumbu.tune_graph(GRAPH, lambda schedule: tried.append(schedule) or cost(schedule), race_rounds=0, **options)
        return next(schedule for schedule in tried if schedule.to_dict() != tried[0].to_dict())

    assert cost(second_trial(solver="dfs", trials=24, out=tmp_path / "first")) == 2e-3
    assert cost(second_trial(solver="dfs", trials=2, from_=tmp_path / "first")) == 1e-3
