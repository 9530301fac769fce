"""A slip in a declaration never changes a result, and the same program without it is still cut."""

import json
import random
import time

import khumbu
import numpy
import pytest

ROWS, COLUMNS, GHOSTS = 96, 32, 3
STEPS = 30
SLIPS = ["reach", "reach by two", "omitted read", "omitted write", "write as read", "copy", "message", "range"]
STATES = ["at rest", "smooth", "single"]


class Random:
    """A chain of stencils on a few fields, with copies and messages between them. `slip` spoils one declaration."""

    def __init__(self, seed, state, slip=None, is_slow=False):
        self.is_slow = is_slow
        rng, dtype = random.Random(seed), "f4" if state == "single" else "f8"
        j, i = numpy.mgrid[:ROWS, :COLUMNS]
        self.fields = {name: (1 + numpy.sin(j / 9 + k) * numpy.cos(i / 7) / 4) for k, name in enumerate("abcd")}
        if state == "at rest":
            self.fields = {name: 0 * field for name, field in self.fields.items()}
        # At rest, a source at one point brings the fields to life only slowly.
        self.fields["source"] = 1.0 * ((j == ROWS // 2) & (i == COLUMNS // 2))
        self.fields = {name: field.astype(dtype) for name, field in self.fields.items()}
        self.plain = {name: field.copy() for name, field in self.fields.items()}
        self.work, self.messages, self.host_calls = [], 0, 0
        self.program = khumbu.Program("random")
        self.program.buffers(**self.fields)

        names, count = list("abcd"), rng.randint(3, 5)
        victim = rng.randrange(1, count)
        for number in range(count):
            source, target = names[number % 4], names[(number + 1) % 4]
            own_slip = slip if number == victim else None
            if rng.random() < 0.3 or own_slip in ("copy", "message"):
                is_message = own_slip == "message" or (own_slip != "copy" and rng.random() < 0.5)
                self.wrap(f"wrap{number}", source, is_message, own_slip in ("copy", "message"))
            self.stencil(f"loop{number}", rng, source, names[(number + 2) % 4], target, own_slip, number == victim)
        if slip == "range" or seed % 2:
            self.program.original(lambda: self.plain_step(self.fields))

    def stencil(self, name, rng, source, other, target, slip, is_wide):
        low, high = (-2, 2) if is_wide else (rng.randint(-1, 0), rng.randint(0, 1))
        combine = rng.choice([numpy.add, numpy.multiply, numpy.maximum])

        def run(fields, start, end):
            # With something to gain, a time loop goes on to try cuts.
            if self.is_slow and fields is self.fields and end - start == ROWS - 2 * GHOSTS:
                time.sleep(0.001)
            near = combine(fields[source][start + low : end + low], fields[source][start + high : end + high])
            own = 0.2 * near + 0.3 * fields[other][start:end] + 0.1 * fields[source][start:end]
            fields[target][start:end] = numpy.tanh(own) + fields["source"][start:end]

        short = {"reach": 1, "reach by two": 2}.get(slip, 0)
        first, last = (low + short, high) if rng.random() < 0.5 else (low, high - short)
        reads, writes = [f"{source}[j{first:+}:j{last + 1:+}]", f"{other}[j]", "source[j]"], [f"{target}[j]"]
        if slip == "omitted read":
            del reads[0]
        elif slip in ("omitted write", "write as read"):
            reads, writes = reads + writes * (slip == "write as read"), []
        over = f"j in {GHOSTS}:{ROWS - GHOSTS - (slip == 'range')}"
        self.program.loop(name, over=over, reads=reads, writes=writes)(
            lambda box: run(self.fields, box[0].start, box[0].stop)
        )
        self.work.append(lambda fields: run(fields, GHOSTS, ROWS - GHOSTS))

    def wrap(self, name, field, is_message, is_short):
        def run(fields):
            fields[field][:GHOSTS] = fields[field][-2 * GHOSTS : -GHOSTS]

        def send():
            self.host_calls += 1
            run(self.fields)

        regions = {"reads": f"{field}[{-2 * GHOSTS + is_short}:{-GHOSTS}]", "writes": f"{field}[:{GHOSTS}]"}
        self.messages += is_message
        if is_message:
            self.program.post(name, channel=name, **regions)(send)
            self.program.wait(f"{name}_done", name)
        else:
            self.program.device(name, **regions)(lambda: run(self.fields))
        self.work.append(run)

    def plain_step(self, fields):
        for work in self.work:
            work(fields)

    def assert_plain_bits(self, steps=STEPS):
        for _ in range(steps):
            calls = self.host_calls
            self.program.step()
            self.plain_step(self.plain)
            assert self.host_calls - calls <= self.messages, "a message was repeated"
        for name, field in self.fields.items():
            assert field.tobytes() == self.plain[name].tobytes(), name


def cut_trials(run):
    return [trial for trial in run.trials if "in tiles of" in repr(trial.schedule) or "split" in repr(trial.schedule)]


def cases():
    return [(seed, SLIPS[seed % len(SLIPS)], STATES[seed % len(STATES)]) for seed in range(len(SLIPS) * len(STATES))]


@pytest.mark.parametrize("mode", ["tune", "online", "load"])
@pytest.mark.parametrize(("seed", "slip", "state"), cases())
def test_one_slip_ends_with_the_plain_bits_or_an_error(seed, slip, state, mode, tmp_path):
    if slip == "range" and state == "at rest" and mode != "tune":
        pytest.skip("a time loop cannot run the original on other data; see docs/results.md")
    job = Random(seed, state, slip)
    try:
        if mode == "tune":
            job.program.tune(trials=8, race_rounds=0)
        elif mode == "online":
            job.program.tune_online(STEPS)
        else:
            # The schedule comes from a tuning that could not see the slip: its bodies work on other arrays.
            idle = Random(seed, state, slip)
            idle.fields = {name: field.copy() for name, field in idle.fields.items()}
            run = idle.program.tune(trials=6, race_rounds=0, out=tmp_path)
            last = json.loads((tmp_path / "trials.jsonl").read_text().splitlines()[-1])["schedule"]
            (tmp_path / "last.json").write_text(json.dumps(last))
            assert run.trials[-1].error is None
            job.program.load(tmp_path / "last.json")
    except khumbu.Error as error:
        assert mode == "tune" and ("declare" in str(error)), error
    job.assert_plain_bits(STEPS + 60 * (state == "at rest"))


@pytest.mark.parametrize("mode", ["tune", "online"])
@pytest.mark.parametrize("seed", range(9))
def test_without_the_slip_the_program_is_cut(seed, mode, capfd):
    job = Random(seed, STATES[seed % 3], is_slow=True)
    assert job.program.check() == []
    if mode == "tune":
        job.program.tune(trials=6, race_rounds=0)
    else:
        # With so many steps to come, the search ends by its trials, and not by what they cost on a busy machine.
        job.program.tune_online(100_000, trials=5, race_rounds=4)
    while not job.program.is_settled:
        job.assert_plain_bits(10)
    job.assert_plain_bits(10)
    run = job.program.run
    assert cut_trials(run) and not any(trial.error for trial in run.trials)
    assert "warning" not in capfd.readouterr().err


@pytest.mark.parametrize(("seed", "slip", "state"), cases())
def test_check_names_each_slip(seed, slip, state):
    job = Random(seed, state, slip)
    found = job.program.check()
    assert found and ("original" if slip == "range" else "Declare: ") in found[0], found
    job.assert_plain_bits(3)
