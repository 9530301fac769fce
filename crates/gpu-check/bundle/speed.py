"""As speed.cu's chain of short kernels, in CuPy: `python3 speed.py tune|time KERNELS [--small]`."""

import sys
import time
from collections.abc import Callable

import cupy
import khumbu
import numpy
from libraries import load_replay

FIELDS = 4
IS_SMALL = "--small" in sys.argv
LENGTH, STEPS_IN_A_TURN, ROUNDS = (32, 3, 3) if IS_SMALL else (16384, 200, 21)


class Kernels:
    """One contender's arrays, and the ways to run a step on them."""

    def __init__(self, count: int) -> None:
        self.ops = [f"add{kernel}" for kernel in range(count)]
        self.fields = [cupy.asarray(numpy.arange(LENGTH, dtype="f4") % 61) for _ in range(FIELDS)]
        self.program: khumbu.Program | None = None
        self.advance: Callable[[], object] = self.plain
        self.seconds: list[float] = []

    def plain(self) -> None:
        for kernel in range(len(self.ops)):
            cupy.add(self.fields[kernel % FIELDS], 1, out=self.fields[(kernel + 1) % FIELDS])

    def capture(self) -> None:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            self.plain()
            graph = stream.end_capture()
        self.advance = lambda: graph.launch(stream)

    def declare(self, has_original: bool = False) -> khumbu.Program:
        self.program = step = khumbu.Program("speed", device="cuda")
        step.buffers(**{f"field{index}": field for index, field in enumerate(self.fields)})
        for kernel, op in enumerate(self.ops):
            declared = step.device(
                op, reads=f"field{kernel % FIELDS}", writes=f"field{(kernel + 1) % FIELDS}", replayable=True
            )
            declared(lambda x, y: cupy.add(x, 1, out=y))
        if has_original:
            step.original(self.plain)
        step.run_ahead()
        self.advance = step.launch
        return step

    def take_turn(self) -> float:
        """The seconds of one step, in a time loop that waits for the GPU only at its end."""
        advance, start = self.advance, time.perf_counter()
        for _ in range(STEPS_IN_A_TURN):
            advance()
        if self.program:
            self.program.finish()
        cupy.cuda.runtime.deviceSynchronize()
        return (time.perf_counter() - start) / STEPS_IN_A_TURN


def note(name: str, contender: str, values: list[float]) -> None:
    with open("times.tsv", "a") as file:
        print(name, contender, *values, sep="\t", file=file)


def tune(name: str, count: int) -> None:
    with Kernels(count).declare(has_original=True) as step:
        run = step.tune(out=f"{name}-run", trials=6, race_rounds=0) if IS_SMALL else step.tune(out=f"{name}-run")
    assert run and run.speedup
    print(run)
    note(name, "printed", [run.speedup])


def race(name: str, count: int) -> None:
    contenders = {contender: Kernels(count) for contender in ("plain", "by hand", "tuned", "untuned", "replayed")}
    contenders["tuned"].declare(has_original=True).load(f"{name}-run")
    contenders["untuned"].declare()
    load_replay(contenders["replayed"].declare(), contenders["replayed"].ops)
    # CuPy compiles and loads its kernel at the first call, which is best kept out of a capture.
    Kernels(1).take_turn()
    contenders["by hand"].capture()

    order = list(contenders.values())
    for each in order:
        each.take_turn()
    for _ in range(ROUNDS):
        for each in order:
            each.seconds.append(each.take_turn())
        order.append(order.pop(0))
    expected = cupy.asnumpy(contenders["plain"].fields[0])
    for contender, each in contenders.items():
        assert (cupy.asnumpy(each.fields[0]) == expected).all(), f"{contender} gives another result than plain"
    for contender, each in contenders.items():
        note(name, contender, each.seconds)


if __name__ == "__main__":
    {"tune": tune, "time": race}[sys.argv[1]](f"cupy_{sys.argv[2]}", int(sys.argv[2]))
