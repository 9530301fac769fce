import itertools
import shutil
import time

import khumbu
import numpy
import pytest


def smoother(order="C"):
    """Two sweeps of a periodic grid. Returns the program, and the boxes that the second has been called with."""
    step, boxes = khumbu.Program("smooth"), []
    u = numpy.random.default_rng(0).random((66, 40)).copy(order)
    step.buffers(u=u, v=u.copy(order), total=numpy.zeros(1))

    @step.loop(over="j in 1:65", reads="u[j-1:j+2]", writes="v[j, 1:-1]")
    def relax(u, v):
        v[...] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    step.device("wrap", reads="v[-2]", writes="v[0]")(lambda edge, ghost: numpy.copyto(ghost, edge))

    @step.loop(over="j in 1:-1, i in 1:-1", reads="v[j-1, i:i+2]", writes="u[j, i]", accumulates="total")
    def back(v, u, total, box):
        assert u.shape == (len(box[0]), len(box[1])) and not v.flags.writeable
        boxes.append(box)
        u[...] = v[:, 1:] - v[:, :-1]
        total += u.size

    return step, boxes


@pytest.mark.parametrize("order", "CF")
def test_every_cut_gives_the_whole_loops_result(order):
    step, boxes = smoother(order)
    step.step()
    assert boxes == [(range(1, 65), range(1, 39))] and step["total"] == 64 * 38
    run = step.tune(trials=8, race_rounds=0, tolerance=0.0)
    assert len(run.trials) == 8 and all(trial.seconds for trial in run.trials)
    assert any("relax and back run together in tiles of" in repr(trial.schedule) for trial in run.trials)
    assert len(set(boxes)) > 4


def test_a_map_gives_runs_of_rows_and_the_whole_of_its_dimension():
    step = khumbu.Program("gather")
    step.buffers(p=numpy.arange(12.0), q=numpy.zeros(8), pairs=numpy.zeros((8, 2)))
    columns = numpy.array([3, 10, 2, 1, 0, 11, 7, 5], dtype=numpy.int32)
    step.map("column", None, columns)
    step.post("halo", writes="p[10:]", channel="halo")(lambda ghosts: ghosts.fill(-1))
    step.wait("done", "halo")
    seen = set()

    @step.loop(over="i in :", reads="p[column(i)]", writes="q[i], pairs[i, 1]")
    def gather(p, q, second, box):
        seen.add(box[0])
        q[...] = second[...] = p[columns[box[0]]]

    step.tune(trials=3, race_rounds=0)
    step.step()
    assert {range(0, 1), range(1, 2), range(2, 5), range(5, 6), range(6, 8)} <= seen
    assert list(step["q"]) == list(step["pairs"][:, 1]) == [3, -1, 2, 1, 0, -1, 7, 5]


@pytest.mark.parametrize(
    ("clauses", "cause"),
    [
        ({"over": "j in 0:4", "reads": "u[j+1]"}, "at j = 3 it reaches 4, outside that dimension"),
        ({"over": "j in 0:4", "reads": "u[j, j]"}, "the index j is in two dimensions"),
        ({"over": "j in 0:2", "reads": "u[far(j)]"}, 'the map "far" is wrong: at j = 1 it reaches 9'),
        ({"over": "j in 0:4", "reads": "u[j]", "channel": "up"}, "cannot have a `channel`"),
        ({"over": "", "reads": "u"}, "needs its indices"),
    ],
)
def test_mistakes_are_refused_when_they_are_declared(clauses, cause):
    step = khumbu.Program("wrong")
    step.buffers(u=numpy.zeros((4, 4)))
    step.map("far", [0, 1, 3], [0, 1, 9])
    with pytest.raises(khumbu.InputError) as raised:
        step.loop("body", **clauses)(lambda: None)
    assert cause in str(raised.value)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize(
    ("strays", "where"),
    [
        (lambda j, i: False, None),
        (lambda j, i: j == 7, "at j = 7, "),
        (lambda j, i: (j, i) == (17, 3), "at j = 17, i = 3 "),
        (lambda j, i: (j + i) % 2, "at j = "),
    ],
)
def test_check_finds_a_stray_access_that_only_some_iterations_make(strays, where, writes):
    step = khumbu.Program("stray")
    u, v = numpy.random.default_rng(0).random((2, 20, 16))
    step.buffers(u=u, v=v)

    @step.loop(over="j in 2:18, i in 2:14", reads="u[j-1:j+2, i]", writes="v[j, i]")
    def relax(box):
        for j, i in itertools.product(*box):
            v[j, i] = u[j - 1, i] + u[j + 1, i]
            if strays(j, i):
                v[j - 2 * writes, i] += u[j - 2, i]

    mistakes = step.check()
    if where is None:
        assert mistakes == []
    else:
        parts = [where, "writes v[" if writes else "reads u[", "at an offset of -2 from j and +0 from i"]
        assert any(all(part in mistake for part in parts) for mistake in mistakes), mistakes


TABLE = numpy.array([[0, 1], [1, 2], [2, 5]])


@pytest.mark.parametrize(
    "table", [TABLE, numpy.asfortranarray(TABLE), TABLE.tolist(), TABLE.reshape(3, 1, 2), [[0, 1, 2], [], [3, 5]]]
)
def test_a_table_has_a_row_for_each_iteration(table):
    step = khumbu.Program("table")
    step.buffers(x=numpy.zeros(5))
    step.map("near", None, table)
    with pytest.raises(khumbu.InputError, match="at i = 2 it reaches 5"):
        step.loop("gather", over="i in 0:3", reads="x[near(i)]")(lambda: None)


@pytest.mark.parametrize("way", ["folder", "lone file", "resume"])
def test_a_run_whose_loops_had_other_pieces_still_loads_and_resumes(way, tmp_path, capfd):
    def build(end):
        def relax(old, new):
            time.sleep(0.005 * (len(new) > 200))
            new[...] = old[:-2] + old[2:]

        step = khumbu.Program("pieces")
        step.buffers(**{name: numpy.ones((256, 256)) for name in "uvw"})
        step.loop("a", over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j]")(relax)
        step.device("wrap", reads="v[1]", writes="v[-1]")(lambda edge, ghost: numpy.copyto(ghost, edge))
        # This loop has a rim only if its margin meets the copy.
        step.loop("b", over=f"j in 1:{end}", reads="v[j]", writes="w[j]")(lambda v, w: numpy.copyto(w, v))
        step.loop("c", over="j in 1:-1", reads="v[j-1:j+2]", writes="u[j]")(relax)
        return step

    stored = len(build(-9).tune(trials=4, race_rounds=0, out=tmp_path / "run").trials)
    step = build(-1)
    if way == "resume":
        assert "run together" in repr(step.tune(trials=3, race_rounds=0, resume=tmp_path / "run").best)
        assert len((tmp_path / "run/earlier/trials.jsonl").read_text().splitlines()) == stored
    else:
        step.load(tmp_path / "run" if way == "folder" else shutil.copy(tmp_path / "run/best.json", tmp_path))
    step.step()
    said = capfd.readouterr().err
    assert "cut into other pieces" in said and "untuned" not in said and step["u"][100, 0] == 4
