"""A refusal names its true cause."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import khumbu
import numpy
import pytest

QUICK = {"trials": 6, "race_rounds": 0}
CUBE = numpy.zeros((3, 4, 5))


def ends(length: int) -> khumbu.Program:
    """Two ops, which depend on each other only if the buffer is short."""
    step = khumbu.Program("ends")
    step.buffers(u=numpy.ones(length))
    step.device("front", writes="u[:4]")(lambda u: u.fill(1))
    step.device("back", writes="u[-4:]")(lambda u: u.fill(1))
    return step


def blocked(length: int) -> khumbu.Program:
    """An op whose parameter's values follow from the size."""
    step = khumbu.Program("blocked")
    step.buffers(u=numpy.ones(length))
    step.parameter("block", [length, length // 2])
    step.device("fill", writes="u")(lambda u: u.fill(1))
    return step


def halo(rows: int) -> khumbu.Program:
    step = khumbu.Program("halo")
    step.buffers(u=numpy.random.default_rng(0).random((rows, 64)), v=numpy.zeros((rows, 64)))
    step.post("send", reads="u[1]", writes="u[0]", channel="halo")(lambda: None)
    step.wait("sent", "send")
    step.loop("add", over="j in 1:-1", reads="u[j-1:j+2]", writes="v[j]")(lambda u, v: numpy.add(u[2:], u[:-2], out=v))
    step.loop("halve", over="j in 1:-1", reads="v[j-1:j+2]", writes="u[j]")(lambda v, u: numpy.divide(v[2:], 2, out=u))
    return step


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (CUBE[:, ::-1], "is reversed"),
        (numpy.broadcast_to(CUBE[0], CUBE.shape), "elements overlap"),
        (numpy.lib.stride_tricks.sliding_window_view(CUBE[0, 0], 3), "elements overlap"),
        (numpy.zeros((1,) * 9), "more than eight dimensions"),
    ],
)
def test_an_array_that_cannot_be_a_buffer(array: object, cause: str) -> None:
    with pytest.raises(khumbu.InputError, match=cause):
        khumbu.Program("layout").buffer("u", array)


def test_a_timeout_of_zero() -> None:
    with pytest.raises(khumbu.InputError, match="timeout.*give a positive time"):
        ends(9).tune(timeout=0)


def test_an_unwritable_folder_is_one_error_in_every_kind_of_tuning(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(khumbu.Error, match="cannot write") as now:
        ends(9).tune(out=tmp_path / "file/run")
    with pytest.raises(khumbu.Error) as online:
        ends(9).tune_online(100, out=tmp_path / "file/run")
    assert now.type is online.type is khumbu.Error and str(now.value) == str(online.value)


def test_jobs_that_start_on_one_folder_at_once(tmp_path: Path) -> None:
    jobs = 4
    together = threading.Barrier(jobs, timeout=60)

    def job(_: int) -> str:
        step = ends(9)
        together.wait()
        try:
            step.tune_online(100, out=tmp_path / "run")
            return "started"
        except khumbu.InputError as error:
            return str(error)
        finally:
            together.wait()
            step.close()

    with ThreadPoolExecutor(jobs) as pool:
        said = list(pool.map(job, range(jobs)))
    assert said.count("started") == 1 and sum("another tuning is using" in each for each in said) == jobs - 1, said


def test_another_size_is_no_other_graph(tmp_path: Path) -> None:
    ends(6).tune(out=tmp_path / "ends", **QUICK)
    ends(100).load(tmp_path / "ends")

    halo(2000).tune(out=tmp_path / "halo", **QUICK)
    halo(4).tune(from_=tmp_path / "halo", **QUICK)

    blocked(8).tune(out=tmp_path / "blocked", **QUICK)
    shutil.copy(tmp_path / "blocked/best.json", tmp_path / "copy.json")
    for stored in ("blocked", "blocked/best.json", "copy.json"):
        with pytest.raises(khumbu.InputError, match=r'another size \("u" was float64\[8\], and is float64\[100\]\)'):
            blocked(100).load(tmp_path / stored)
