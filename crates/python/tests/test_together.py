"""Steps that run together, and the regions that real loops need."""

import json
import time

import khumbu
import numpy
import pytest

ROWS = 96
TOGETHER = {"time tiling": "on", "time tiling.steps": 8, "time tiling.tile": 8}


def load(step, folder, choices):
    """Loads the declared order on one stream, with these choices."""
    named = step.schedule.to_dict()
    named["choices"] |= choices
    (folder / "schedule.json").write_text(json.dumps(named))
    step.load(folder / "schedule.json")


def wave(reach="j-1:j+2", far=1, at_rest=False, hidden=None):
    """Three buffers rotate, and a host op copies the ghost rows. Returns the program, and the calls of both ops."""
    step, calls = khumbu.Program("wave"), []
    start = numpy.zeros((ROWS, 12)) if at_rest else numpy.random.default_rng(0).random((ROWS, 12))
    start[4] = 1
    step.buffers(old=start.copy(), now=start.copy(), new=start.copy())

    @step.host(reads="now[4:8], now[-8:-4]", writes="now[-4:], now[:4]")
    def ghosts(first, last, bottom, top):
        bottom[...], top[...] = first, last
        calls.append(("ghosts", khumbu.step_number()))
        if hidden:
            hidden[0] += 1

    @step.loop(over="j in 4:-4", reads=f"old[j], now[{reach}]", writes="new[j]")
    def advance(box):
        a, b, now = box[0].start, box[0].stop, step["now"]
        force = hidden[0] if hidden else 0 if at_rest else khumbu.step_number()
        step["new"][a:b] = 0.5 * (now[a - far : b - far] + now[a + 1 : b + 1]) - 0.1 * step["old"][a:b] + force
        calls.append(("advance", khumbu.step_number()))

    step.swap_each_step("old", "now")
    step.swap_each_step("now", "new")
    step.run_ahead(8)
    return step, calls


def after(step, *stretches):
    for launches in stretches:
        for _ in range(launches):
            step.launch()
        step.finish()
    return numpy.stack([step[name] for name in ("old", "now", "new")])


def ran_together(calls):
    """Whether the last step's loop began before the step before it had its ghosts."""
    last = calls[-1][1]
    return calls.index(("advance", last)) < calls.index(("ghosts", last - 1))


@pytest.mark.parametrize("stretches", [(7,), (28,), (2, 1, 5, 3, 19)])
def test_any_launches_give_the_plain_bits_and_each_host_op_runs_once(stretches, tmp_path):
    step, calls = wave()
    load(step, tmp_path, TOGETHER)
    assert (after(step, *stretches) == after(wave()[0], sum(stretches))).all()
    assert [number for name, number in calls if name == "ghosts"] == list(range(sum(stretches)))
    assert ran_together(calls)


@pytest.mark.parametrize("slip", ["reach", "reach at rest", "hidden input"])
def test_steps_do_not_run_together_after_a_slip(slip, tmp_path, capfd):
    def program():
        return wave(hidden=[1]) if slip == "hidden input" else wave(far=4, at_rest=slip == "reach at rest")

    step, calls = program()
    load(step, tmp_path, TOGETHER)
    assert (after(step, 40) == after(program()[0], 40)).all()
    assert "runs untuned" in capfd.readouterr().err and not ran_together(calls)


@pytest.mark.parametrize("source", ["load", "tune"])
def test_a_variable_that_the_caller_changes_between_launches_keeps_steps_apart(source, tmp_path, capfd):
    def job(prepare):
        step, dt, cached = khumbu.Program("growth"), [1.0], [range(0)]
        step.buffers(u=numpy.ones((ROWS, 4)))

        @step.loop(over="j in 0:", writes="u[j]")
        def grow(u, box):
            # As with a small cache, so that steps which run together win a tuning.
            if len(box[0]) == ROWS or abs(box[0].start - cached[0].start) > 8:
                time.sleep(1e-4 * len(box[0]))
            cached[0] = box[0]
            u += dt[0]

        step.run_ahead(8)
        prepare(step)
        for dt[0] in range(20):
            step.launch()
        step.finish()
        return step["u"]

    def tune(step):
        step.tune(trials=4, race_rounds=0)
        assert step.schedule.to_dict()["choices"]["time tiling"] == "on"

    assert (job(tune if source == "tune" else lambda step: load(step, tmp_path, TOGETHER)) == 1 + sum(range(20))).all()
    assert "changes between steps" in capfd.readouterr().err


@pytest.mark.parametrize("asks", [False, True])
def test_a_host_op_that_reads_the_callers_time_keeps_steps_apart(asks, tmp_path, capfd):
    step, now = khumbu.Program("forced"), [0]
    step.buffers(u=numpy.zeros((ROWS, 4)))
    step.host("force", writes="u[0]")(lambda edge: edge.__iadd__(khumbu.step_number() if asks else now[0]))
    step.loop("grow", over="j in 0:", writes="u[j]")(lambda u: u.__iadd__(1))
    step.run_ahead(8)
    load(step, tmp_path, TOGETHER)
    for now[0] in range(20):
        step.launch()
    step.finish()
    assert (step["u"][0] == 20 + sum(range(20))).all()
    assert ('"force" reads no buffer' in capfd.readouterr().err) != asks


@pytest.mark.parametrize("count", [2, 8])
def test_data_at_rest_do_not_hide_a_variable_that_the_caller_changes(count, tmp_path, capfd):
    step, factor = khumbu.Program("late"), [1]
    step.buffers(u=numpy.zeros((ROWS, 4)), v=numpy.zeros((ROWS, 4)))

    @step.loop(over="j in 0:", reads="u[j]", writes="v[j]")
    def grow(u, v):
        v[...] = u * factor[0] + (khumbu.step_number() > 9)

    step.swap_each_step("u", "v")
    step.run_ahead(8)
    load(step, tmp_path, TOGETHER | {"time tiling.steps": count})
    right = 0
    for number in range(20):
        factor[0] = 1 + number % 2
        right = right * factor[0] + (number > 9)
        step.launch()
    step.finish()
    assert (step["u"] == right).all() and "reads a variable" in capfd.readouterr().err


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("source", ["load", "online"])
def test_a_loop_that_keeps_a_swapped_array_ends_a_running_job(source, earlier, tmp_path):
    step, u, v = khumbu.Program("kept"), numpy.zeros((ROWS, 4)), numpy.zeros((ROWS, 4))
    step.buffers(u=u, v=v)
    step.loop("add", over="j in 0:", reads="u[j]", writes="v[j]")(lambda box: v.__setitem__(box[0], u[box[0]] + 1))
    step.swap_each_step("u", "v")
    step.run_ahead(8)
    for _ in range(earlier):
        step.step()
    load(step, tmp_path, TOGETHER) if source == "load" else step.tune_online(12)
    with pytest.raises(khumbu.Error, match="An op keeps to the memory"):
        for _ in range(4):
            step.launch()


def test_a_host_op_may_leave_some_of_its_region_to_others(tmp_path, capfd):
    step = khumbu.Program("lid")
    step.buffers(u=numpy.ones((ROWS, 4)))
    step.host("lid", writes="u[0]")(lambda top: top[1:-1].fill(1))
    step.loop("grow", over="j in 0:", writes="u[j]")(lambda u: u.__iadd__(1))
    step.run_ahead(8)
    load(step, tmp_path, TOGETHER)
    for _ in range(20):
        step.launch()
    step.finish()
    assert list(step["u"][0]) == [21, 2, 2, 21] and not capfd.readouterr().err


@pytest.mark.parametrize("length", [4, 6])
def test_steps_come_to_run_together_though_the_first_stretches_are_short(length, tmp_path):
    step, calls = wave()
    load(step, tmp_path, TOGETHER)
    after(step, 1, 1, 1, *[length] * 12)
    assert ran_together(calls)


def test_a_small_budget_gives_a_verdict_though_no_row_of_launches_comes():
    step, _ = wave()
    step.tune_online(12)
    after(step, *[2] * 7)
    assert step.run is not None


def test_a_tuning_tries_steps_together_with_few_decisions_and_leaves_the_state():
    step, _ = wave()
    run = step.tune(trials=8, race_rounds=0)
    tried = [trial.schedule.to_dict()["choices"] for trial in run.trials]
    assert any(choices["time tiling"] == "on" for choices in tried) and max(map(len, tried)) <= 6
    assert not any(trial.error for trial in run.trials)
    assert (after(step, 21) == after(wave()[0], 21)).all()


def test_a_count_must_be_positive():
    step = khumbu.Program("none")
    step.host("op")(lambda: None)
    step.run_ahead(0)
    with pytest.raises(khumbu.InputError, match="at least 1"):
        step.launch()


@pytest.mark.parametrize(("ends", "padding"), [("clamp", "edge"), ("wrap", "wrap")])
def test_views_are_padded_and_an_ordered_sum_keeps_its_bits_in_every_cut(ends, padding):
    u, step = numpy.random.default_rng(1).random((64, 40)), khumbu.Program("padded")
    step.buffers(u=u.copy(), v=numpy.zeros_like(u), total=numpy.zeros(1))

    def smooth(u, v):
        v[...] = u[:-2, 1:] - u[2:, :-1]

    def add(v, u, total):
        u[...] = v
        total[0] = sum(v.flat, total[0])

    step.loop(over="j in 0:, i in 0:", reads=f"u[{ends}(j-1:j+2), {ends}(i:i+2)]", writes="v[j, i]")(smooth)
    step.loop(over="j in 0:, i in 0:", reads="v[j, i]", writes="u[j, i]", accumulates="total", in_order="j")(add)
    assert step.check() == []
    run = step.tune(trials=6, race_rounds=0)
    assert not any(trial.error for trial in run.trials)
    # A row that wraps around runs last, and the sum cannot start without it.
    fused = "smooth and add run together" if ends == "clamp" else "smooth runs in tiles"
    assert any(fused in str(trial.schedule) for trial in run.trials)
    step.step()
    v, total = numpy.zeros_like(u), numpy.zeros(1)
    smooth(numpy.pad(u, ((1, 1), (0, 1)), padding), v)
    add(v, u, total)
    assert (step["u"] == u).all() and step["total"] == total


def test_loops_are_fused_across_an_op_on_all_edges():
    step = khumbu.Program("edges")
    step.buffers(u=numpy.random.default_rng(2).random((64, 64)), v=numpy.zeros((64, 64)))
    inside = "j in 1:-1, i in 1:-1"
    step.loop("copy", over=inside, reads="u[j, i]", writes="v[j, i]")(lambda u, v: numpy.copyto(v, u))

    @step.device(reads="v[edges(2)]", writes="v[edges(1)]")
    def reflect(_, v):
        v[0], v[-1] = v[1], v[-2]
        v[:, 0], v[:, -1] = v[:, 1], v[:, -2]

    @step.loop(over=inside, reads="v[j-1:j+2, i-1:i+2]", writes="u[j, i]")
    def back(v, u):
        u[...] = v[:-2, :-2] + v[2:, 2:]

    assert step.check() == []
    trials = step.tune(trials=4, race_rounds=0).trials
    assert any("copy and back run together" in str(trial.schedule) and not trial.error for trial in trials)


@pytest.mark.parametrize("dtype, rows", [("f8", 17), ("f4", 34)])
def test_the_first_guess_is_the_least_tile_in_which_numpy_reuses_its_temporaries(dtype, rows):
    step = khumbu.Program("wide")
    step.buffers(u=numpy.ones((2000, 2000), dtype), v=numpy.ones((2000, 2000), dtype))
    step.loop("halve", over="j in 0:", reads="u[j]", writes="v[j]")(lambda u, v: numpy.multiply(u, 0.5, out=v))
    step.swap_each_step("u", "v")
    step.tune_online(10)
    for _ in range(10):
        step.step()
    assert step.run.trials[1].schedule.to_dict()["choices"]["halve.tile"] == rows
