"""What `check` tells the user to declare, and that the guard leaves a right program alone."""

import json
import re
import subprocess
import sys
import time

import khumbu
import numpy
import pytest

N = 64
QUICK = {"trials": 6, "race_rounds": 0}


def program(**arrays):
    step = khumbu.Program("guarded")
    step.buffers(**arrays)
    return step


def grids(count, shape=(N, N - 8)):
    return numpy.random.default_rng(0).random((count, *shape)) + 0.1


def rows(box, offset=0):
    return slice(box[0].start + offset, box[0].stop + offset)


def declared(findings):
    return [finding.split("Declare: ")[1] for finding in findings]


@pytest.mark.parametrize("over", ["j in 2:-2", f"j in 2:{N - 2}"])
def test_a_loop_with_only_its_indices_gets_all_its_regions(over):
    def build(clauses=""):
        u, v, weights, unused = grids(4)
        total, flags = numpy.zeros(1), numpy.zeros(N, "i4")
        step = program(u=u, v=v, weights=weights, unused=unused, total=total, flags=flags)

        @step.loop(over=f"{over}; {clauses}")
        def relax(box):
            v[rows(box), 1:-1] = (u[rows(box, -2), :-2] + u[rows(box, 1), 2:]) * weights[0, 1:-1]
            total[0] += v[rows(box), 1:-1].sum()
            flags[rows(box)] = 7

        return step

    (clauses,) = declared(build().check())
    assert clauses == "reads u[j-2:j+2]; reads weights[0, 1:-1]; writes v[j, 1:-1]; writes flags[j]; accumulates total"
    assert build(clauses).check() == []


def test_a_loop_whose_ends_were_guessed_can_only_be_checked():
    step = program(u=grids(1)[0])
    step.loop("draft", over="j in 1:-1")(lambda box: None)
    with pytest.raises(khumbu.InputError, match="`check` gives the regions"):
        step.step()


@pytest.mark.parametrize("order", "CF")
def test_regions_have_the_order_of_the_users_indices(order):
    u, v = (grid.copy(order) for grid in grids(2))
    step = program(u=u, v=v)

    @step.loop(over="j in 1:-1, i in 1:-3", reads="u[j, i]", writes="v[j, i]")
    def shift(box):
        v[rows(box), rows(box[1:])] = u[rows(box, -1), rows(box[1:], 2)]

    assert declared(step.check()) == ["reads u[j-1:j+1, i:i+3]; writes v[j, i]"]


BRANCHES = {
    "upwind": lambda wind, own, far: numpy.where(wind > 0, own, far),
    "max": lambda wind, own, far: numpy.maximum(own + 100, far),
    "shock sensor": lambda wind, own, far: numpy.where(wind > 1e3 * own, far, own),
}


@pytest.mark.parametrize("branch", BRANCHES)
def test_a_read_behind_a_branch_is_named_and_never_cut(branch):
    a, b, wind = grids(3)
    step = program(a=a, b=b, wind=wind)
    step.loop("damp", over="j in 0:", reads="a[j]", writes="b[j]")(lambda a, b: numpy.multiply(a, 0.5, out=b))

    @step.loop(over="j in 1:-2", reads="wind[j], b[j]", writes="a[j]")
    def advect(box):
        a[rows(box)] = BRANCHES[branch](wind[rows(box)], b[rows(box)], b[rows(box, 2)])

    assert declared(step.check()) == ["reads wind[j]; reads b[j:j+3]; writes a[j]"]
    for tuning in (step.tune, lambda: step.tune_online(50)):
        with pytest.raises(khumbu.Error, match=re.escape("reads b[j:j+3]")):
            tuning()


def test_the_margin_keeps_a_forgotten_upwind_side_right_without_a_check():
    a, b, wind = grids(3, (256, 512))
    want, scratch, step = a.copy(), b.copy(), program(a=a, b=b, wind=wind)

    def damp(a, b, box):
        # A whole loop is slow, so a cut wins.
        time.sleep(0.01 * (len(box[0]) == len(a)))
        b[rows(box)] = 0.5 * a[rows(box)] + 0.5

    def advect(a, b, box):
        a[rows(box)] = numpy.where(wind[rows(box)] > 0, b[rows(box, -1)], b[rows(box, 1)])

    step.loop("damp", over="j in 0:", reads="a[j]", writes="b[j]")(lambda box: damp(a, b, box))
    step.loop("advect", over="j in 1:-1", reads="wind[j], b[j-1:j+1]", writes="a[j]")(lambda box: advect(a, b, box))
    assert "run together" in repr(step.tune(**QUICK).best)
    wind *= -1
    step.step()
    damp(want, scratch, [range(256)])
    advect(want, scratch, [range(1, 255)])
    assert (a == want).all()


@pytest.mark.parametrize("kind", ["device", "host", "post"])
def test_an_op_that_reads_a_row_too_many_is_named(kind):
    u, v = grids(2)
    step = program(u=u, v=v)
    step.loop("double", over="j in 2:", reads="u[j]", writes="v[j]")(lambda u, v: numpy.add(u, u, out=v))
    channel = {"channel": "halo"} if kind == "post" else {}
    getattr(step, kind)("halo", reads="v[-1]", writes="v[:2]", **channel)(lambda: numpy.copyto(v[:2], v[-2:]))
    if channel:
        step.wait("done", "halo")
    (found,) = step.check()
    assert found.startswith(f'op "halo" reads element [{N - 2}, 0] of buffer "v"')
    assert declared([found]) == ["reads v[-2:]; writes v[0:2]"]


@pytest.mark.parametrize("use", ["check", "tune", "online"])
def test_a_few_wrong_rows_of_a_map_give_no_wrong_result(use):
    n = 40_000
    near = numpy.clip(numpy.arange(n)[:, None] + [-1, 0, 1], 0, n - 1)
    x, y = grids(2, (n,))
    want, step = x.copy(), program(x=x, y=y)
    step.map("near", numpy.arange(n + 1) * 3, near.ravel())
    near[[4321, 17_000], 1] += 9000
    for a, b in "xy", "yx":
        step.loop(a, over="i in 0:", reads=f"{a}[near(i)]", writes=f"{b}[i]")(
            lambda a, b, box: numpy.copyto(b, a[near[rows(box)]].mean(1))
        )
    if use == "check":
        assert "as its map does not list that element" in step.check()[0]
    elif use == "tune":
        with pytest.raises(khumbu.Error, match="does not declare"):
            step.tune(**QUICK)
    else:
        step.tune_online(20)
    for _ in range(20):
        step.step()
        want = want[near].mean(1)[near].mean(1)
    assert (x == want).all()


@pytest.mark.parametrize("use", ["check", "tune", "online"])
def test_work_that_only_the_original_does_is_never_dropped(use, capfd):
    u, mean = grids(2)
    given, step = mean.copy(), program(u=u, mean=mean)
    step.device("halve", writes="u")(lambda u: numpy.multiply(u, 0.5, out=u))

    @step.original
    def plain():
        time.sleep(0.002)
        numpy.multiply(u, 0.5, out=u)
        numpy.add(mean, 1, out=mean)

    if use == "check":
        assert '"mean"' in step.check()[0]
    elif use == "tune":
        with pytest.raises(khumbu.Error, match='"mean"'):
            step.tune(**QUICK)
    else:
        step.tune_online(30)
    assert (mean == given).all()
    for _ in range(40):
        step.step()
    assert numpy.allclose(mean, given + 40) and ('"mean"' in capfd.readouterr().err) == (use == "online")


@pytest.mark.parametrize("is_scratch", [False, True])
def test_an_alternative_may_skip_scratch_but_no_output(is_scratch):
    x, y, z = grids(3)
    step = program(x=x, y=y, z=z)
    with step.choice("kernel"):
        with step.compound("two passes"):
            step.device("first", reads="x", writes="z")(lambda x, z: numpy.add(x, x, out=z))
            step.device("second", reads="z" if is_scratch else "x", writes="y")(lambda: numpy.add(x, x, out=y))
        step.device("one pass", reads="x", writes="y")(lambda x, y: numpy.add(x, x, out=y))
    trials = [trial for trial in step.tune(streams=1, **QUICK).trials if "one pass" in repr(trial.schedule)]
    assert trials and all((trial.error is None) if is_scratch else '"z"' in trial.error for trial in trials)


SUMS = {
    "long, in single precision": (numpy.full((1024, 512), 0.1, "f4"), lambda v: numpy.cumsum(v)[-1]),
    "that cancels": (numpy.diff(grids(1, (601, 600))[0][[*range(600), 0]], axis=0), numpy.sum),
    "that cancels in each row": (numpy.diff(grids(1, (600, 601))[0][:, [*range(600), 0]]), numpy.sum),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_right_sum_is_checked_and_tuned(name):
    u, add = SUMS[name]
    step = program(u=u, v=u.copy(), total=numpy.zeros(1, u.dtype), twice=numpy.zeros(1, u.dtype))
    step.device("clear", writes="total")(lambda total: total.fill(0))
    step.loop("double", over="j in 0:", reads="u[j]", writes="v[j]")(lambda u, v: numpy.add(u, u, out=v))
    step.loop("add", over="j in 0:", reads="v[j]", accumulates="total")(lambda v, total: total.__iadd__(add(v)))
    step.host("use", reads="total", writes="twice")(lambda total, twice: numpy.add(total, total, out=twice))
    assert step.check() == []
    assert [trial.error for trial in step.tune(**QUICK).trials] == [None] * QUICK["trials"]


def test_a_cut_that_changes_only_the_last_bits_needs_a_tolerance():
    def errors(**options):
        u, v = grids(2, (256, 512))
        step = program(u=u, v=v)
        step.loop("fast_math", over="j in 0:", reads="u[j]", writes="v[j]")(
            lambda u, v: numpy.multiply(u, 3 + 1e-15 * (len(u) < 256), out=v)
        )
        return [trial.error for trial in step.tune(**QUICK, **options).trials[1:]]

    assert all("other bits" in error for error in errors()) and not any(errors(tolerance=1e-12))


def test_a_kernel_that_crashes_on_wild_values_survives_the_check():
    code = """
import khumbu, numpy, os
u, v = numpy.random.default_rng(0).random((2, 64, 8))
step = khumbu.Program("table")
step.buffers(u=u, v=v)
@step.loop(over="j in 0:", reads="u[j]", writes="v[j]")
def look_up(u, v):
    if not ((0 <= u) & (u < 1)).all():
        os.abort()
    v[...] = u
assert step.check() == []
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0 and 'may miss a read behind a branch in loop "look_up"' in done.stderr


def test_ops_that_are_ordered_by_after_alone_are_tuned():
    u, v, w = grids(3)
    step = program(u=u, v=v, w=w)
    step.device("first", reads="u", writes="v")(lambda u, v: numpy.add(u, u, out=v))
    step.device("second", writes="w", after="first")(lambda w: numpy.add(v, v, out=w))
    step.device("aside", reads="u")(lambda u: None)
    assert step.check() == [] and not any(trial.error for trial in step.tune(**QUICK).trials)


@pytest.mark.parametrize("call", ["tune(trials=3, race_rounds=0)", "check()", "tune_online(10)"])
@pytest.mark.parametrize("has_disk", [True, False])
def test_a_job_that_fills_its_memory_uses_a_file_or_says_what_it_needs(call, has_disk):
    code = f"""
import khumbu, numpy, os, resource
u = numpy.random.default_rng(0).random((1500, 1500))
v, want = u.copy(), u[:, :9].copy()
step = khumbu.Program("full")
step.buffers(u=u, v=v)
for a, b in "uv", "vu":
    step.loop(a, over="j in 0:", reads=a + "[j]", writes=b + "[j]")(lambda a, b: numpy.add(a, a, out=b))
step.step()
if not {has_disk}:
    os.environ["TMPDIR"] = "/no/such/folder"
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2 * u.nbytes * 3 // 7
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    step.{call}
except khumbu.Error as error:
    print(error)
for _ in range(10):
    step.step()
assert (u[:, :9] == want * 4**11).all()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stderr
    assert ("saving 36 MB of buffers failed" in done.stdout + done.stderr) != has_disk


def test_only_whole_steps_are_timed():
    x, ends = numpy.ones(1), []
    step = program(x=x)
    step.host("converged", reads="x", may_end=True)(lambda x: khumbu.end_step() if x[0] < 0.01 else None)
    step.host("iterate", writes="x")(lambda x: (numpy.multiply(x, 0.5, out=x), time.sleep(0.002), ends.append(1)))
    step.host("aside")(lambda: None)
    assert all(trial.seconds > 0.002 for trial in step.tune(trials=2).trials)
    x[:] = 0
    assert "ended early" in str(step.tune(trials=2))


@pytest.mark.parametrize("has_sum", [False, True])
def test_a_stray_read_shows_though_its_update_is_within_the_tolerance(has_sum):
    def build():
        u = (300 + grids(1)[0]).astype("f4")
        f, total = numpy.zeros_like(u), numpy.zeros(1, "f4")
        step = program(u=u, f=f, total=total)

        @step.loop(over="j in 1:-1", reads="u[j-1:j+2], total", writes="f[j]")
        def tendency(box):
            f[rows(box)] = u[rows(box, 1)] - u[rows(box, -1)]

        @step.loop(over="j in 5:-5", reads="f[j]", writes="u[j]", **({"accumulates": "total"} if has_sum else {}))
        def update(box):
            u[rows(box)] += 0.005 * f[rows(box, 4)]
            total[0] += u[rows(box)].sum() * has_sum

        return step

    assert "reads f[j:j+5]" in declared(build().check())[0]
    with pytest.raises(khumbu.Error, match='"update" reaches'):
        build().tune(**QUICK)


@pytest.mark.parametrize("call", ["check", "tune", "tune_online"])
def test_noise_keeps_to_the_size_of_small_quantities(call):
    u, v, highest = numpy.zeros((200, 200)), numpy.zeros((200, 200)), []
    u[101, 103] = 1e-9
    step = program(u=u, v=v)

    @step.loop(over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j]")
    def spread(box):
        highest.append(u[rows(box)].max())
        v[rows(box)] = (u[rows(box, -1)] + u[rows(box, 1)]) / 2

    step.loop("back", over="j in 1:-1", reads="v[j]", writes="u[j]")(lambda v, u: numpy.copyto(u, v))
    {"check": step.check, "tune": lambda: step.tune(**QUICK), "tune_online": lambda: step.tune_online(40)}[call]()
    for _ in range(40):
        step.step()
    assert 0 < max(highest) < 1.1e-9


def two_loops(step, calls):
    @step.loop(over="j in 0:", reads="u[j]", writes="v[j]")
    def there(u, v):
        calls.append(len(u))
        v[...] = u + 1

    step.loop("back", over="j in 0:", reads="v[j]", writes="u[j]")(lambda v, u: numpy.copyto(u, v))


def test_a_time_loop_does_not_repeat_a_device_op_whose_state_needs_resetting():
    (u, v), clock, calls = grids(2, (600, 600)), [], []
    step = program(u=u, v=v)
    two_loops(step, calls)
    step.device("source", writes="u[1]")(lambda row: clock.append(row.fill(len(clock))))
    step.on_reset(clock.clear)
    step.tune_online(40)
    for _ in range(40):
        step.step()
    assert len(clock) == 40 and len(calls) > 40


@pytest.mark.parametrize("phase", [0, 1])
def test_a_loaded_cut_is_used_though_every_second_step_ends_early(tmp_path, phase):
    def build(ends):
        (u, v), calls = grids(2, (600, 600)), []
        step = program(u=u, v=v)
        step.host("converged", reads="u[0, 0]", may_end=True)(lambda _: khumbu.end_step() if ends() else None)
        two_loops(step, calls)
        return step, calls

    build(lambda: False)[0].tune(**QUICK, out=tmp_path / "run")
    trials = [json.loads(line) for line in (tmp_path / "run/trials.jsonl").read_text().splitlines()]
    fused = next(trial for trial in trials if "fused" in trial["schedule"]["choices"].values())
    (tmp_path / "fused.json").write_text(json.dumps(fused["schedule"]))
    taken = []
    step, calls = build(lambda: len(taken) % 2 == phase)
    step.load(tmp_path / "fused.json")
    for _ in range(20):
        calls.clear()
        step.step()
        taken.append(len(calls))
    assert max(taken[-2:]) > 1


def test_a_time_loop_whose_steps_all_end_early_goes_on(capfd):
    u, v = grids(2)
    step = program(u=u, v=v)
    step.host("converged", reads="u[0, 0]", may_end=True)(lambda _: khumbu.end_step())
    two_loops(step, [])
    step.tune_online(20)
    for _ in range(30):
        step.step()
    assert step.is_settled and "too few whole steps" in capfd.readouterr().err


def near(box, down, right):
    return rows(box, down), slice(box[1].start + right, box[1].stop + right)


def life(box, u, v, cells, **_):
    alive = sum(cells[near(box, down, right)] for down in (-1, 0, 1) for right in (-1, 0, 1))
    v[near(box, 0, 0)] = (alive == 3) | (alive == 4) & (cells[near(box, 0, 0)] == 1)


def lake(box, u, v, water, **_):
    numpy.copyto(v[near(box, 0, 0)], u[near(box, 1, 0)], where=water[near(box, 0, 0)] == 1)


def least(box, u, lowest, **_):
    lowest[0] = min(lowest[0], u[near(box, 0, 0)].min())


def scatter(box, u, v, **_):
    v[near(box, 0, 0)] -= u[near(box, 0, 0)]
    v[near(box, 1, 0)] += u[near(box, 0, 0)]


@pytest.mark.parametrize(
    ("body", "regions"),
    [
        (life, "reads cells[j-1:j+2, i-1:i+2]; writes v[j, i]"),
        (lake, "reads u[j+1, i]; reads water[j, i]; writes v[j, i]"),
        (least, "reads u[j, i]; accumulates lowest"),
        (scatter, "reads u[j, i]; accumulates v[j:j+2, i]"),
    ],
)
def test_the_regions_of_loops_that_are_no_plain_stencils(body, regions):
    (u, v, dice), water = grids(3), numpy.zeros((N, N - 8), "i4")
    water[5:12, 5:12] = 1
    arrays = {"u": u, "v": v, "cells": (dice > 0.6).astype("i4"), "water": water, "lowest": numpy.array([1e30])}
    step = program(**arrays)
    step.loop("bare", over="j in 1:-1, i in 1:-1")(lambda box: body(box, **arrays))
    assert declared(step.check()) == [regions]
