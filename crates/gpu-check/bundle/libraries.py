"""Runs ops of CuPy, PyTorch or Numba through the wheel: `python3 libraries.py cupy|torch|numba [--small]`."""

import gc
import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import khumbu
import numpy


class Library(NamedTuple):
    upload: Callable[[Any], Any]
    download: Callable[[Any], Any]
    # It takes an array, a number and `out`, and works on the library's current stream.
    add: Callable[..., object]
    # Makes a new stream the current one.
    on_new_stream: Callable[[], AbstractContextManager[object]]
    # It takes an array, an axis and `out`.
    sum: Callable[..., object]
    # Gives the driver all memory that the library has cached.
    empty_pool: Callable[[], object]


def cupy(module: Any) -> Library:
    return Library(
        module.asarray,
        module.asnumpy,
        module.add,
        lambda: module.cuda.Stream(non_blocking=True),
        module.sum,
        module.get_default_memory_pool().free_all_blocks,
    )


def torch(module: Any) -> Library:
    return Library(
        lambda values: module.tensor(values, device="cuda"),
        lambda tensor: tensor.numpy(force=True),
        module.add,
        lambda: module.cuda.stream(module.cuda.Stream()),
        module.sum,
        module.cuda.empty_cache,
    )


def load_replay(step: khumbu.Program, ops: list[str]) -> None:
    """Loads the schedule that replays `ops` in this order on one stream, in a program that runs ahead."""
    actions = [{"op": op, "stream": 0} for op in ops]
    Path("replay.json").write_text(json.dumps({"format": 2, "choices": {"graph replay": "on"}, "actions": actions}))
    step.load("replay.json")


def plain_ops_are_right(library: Library, length: int) -> None:
    x, y, z = (library.upload(numpy.zeros(length)) for _ in "xyz")
    half = length // 2
    with khumbu.Program("plain", device="cuda") as step:
        step.buffers(x=x, y=y, z=z)
        step.device("left", reads=f"x[:{half}]", writes=f"y[:{half}]")(lambda x, y: library.add(x, 1, out=y))
        step.device("right", reads=f"x[{half}:]", writes=f"y[{half}:]")(lambda x, y: library.add(x, 1, out=y))
        step.device("last", reads="y", writes="z")(lambda y, z: library.add(y, 10, out=z))
        step.baseline("left, right@1, last")

        def follows_the_users_work(total: int) -> None:
            # A row of kernels keeps the user's stream busy for long after the step has been issued.
            for _ in range(20):
                library.add(x, 1, out=x)
            step.step()
            assert (library.download(z) == total + 11).all(), "a step has overtaken the work before it"

        follows_the_users_work(20)
        assert (mistakes := step.check()) == [], mistakes
        run = step.tune(trials=8, race_rounds=0, out=f"{sys.argv[1]}-run")
        assert run and (errors := [trial.error for trial in run.trials if trial.error]) == [], errors
        follows_the_users_work(40)
        with library.on_new_stream():
            follows_the_users_work(60)
    print("plain ops are right, and each step follows the current stream")


def an_op_that_leaves_its_stream_is_named(library: Library, length: int) -> None:
    x, y = (library.upload(numpy.zeros(length)) for _ in "xy")
    with khumbu.Program("stray", device="cuda") as step:
        step.buffers(x=x, y=y)

        @step.device(reads="x", writes="y")
        def stray(x: Any, y: Any) -> None:
            with library.on_new_stream():
                for number in range(100):
                    library.add(x, number, out=y)

        mistakes = step.check()
    assert any('op "stray" ignores its stream' in mistake for mistake in mistakes), mistakes
    print("an op that leaves its stream is named")


def loops_replay_and_run_ahead(library: Library, length: int) -> None:
    old, new, total = (library.upload(numpy.zeros(size)) for size in (length, length, 1))
    calls, steps = [], 10
    with khumbu.Program("replayed", device="cuda") as step:
        step.buffers(old=old, new=new, total=total)
        step.loop("add", over=f"i in 0:{length}", reads="old[i]", writes="new[i]", replayable=True)(
            lambda old, new: library.add(old, 1, out=new)
        )
        step.device("sum", reads="new", writes="total[0]", replayable=True)(
            lambda new, total: calls.append(library.sum(new, 0, out=total))
        )
        step.swap_each_step("old", "new")
        step.run_ahead()
        load_replay(step, ["add", "sum"])
        for turn in (1, 2):
            # CuPy destroys this stream before the steps are finished.
            with library.on_new_stream():
                for _ in range(steps):
                    step.launch()
            step.finish()
            assert library.download(total)[0] == turn * steps * length, "replayed steps are wrong"
            # The graphs still have the address of the sum's scratch memory.
            library.empty_pool()
    assert len(calls) == 3, f"the op should be called once, and captured for each phase of the swap: {len(calls)}"
    print("loops replay and run ahead, and their scratch memory stays")


def a_pinned_tensor_outlives_its_program(module: Any, length: int) -> None:
    there = module.tensor(numpy.ones(length), device="cuda")
    here = module.empty(length, dtype=module.float64, pin_memory=True)
    with khumbu.Program("pinned", device="cuda") as step:
        step.buffers(there=there, here=here)
        step.device("fetch", reads="there", writes="here")(lambda there, here: here.copy_(there, non_blocking=True))
        step.step()
    assert (here.numpy() == 1).all(), "a copy to a pinned tensor is wrong"
    del step, here
    gc.collect()
    module.cuda.synchronize()
    print("a pinned tensor is filled, and freed after its program")


def numba_kernels_get_their_regions(cuda: Any, side: int) -> None:
    def add_one(x: Any, y: Any) -> None:
        j = cuda.grid(1)
        for i in range(x.shape[0] if j < x.shape[1] else 0):
            y[i, j] = x[i, j] + 1

    kernel, values = cuda.jit(add_one), numpy.arange(side * side * 3.0).reshape(side, side, 3)
    x, y, z = (cuda.to_device(numpy.asfortranarray(values)) for _ in "xyz")
    with khumbu.Program("numba", device="cuda") as step:
        step.buffers(x=x, y=y, z=z)
        step.device("passed", reads="x[:, :, 2]", writes="y[:, :, 0]")(
            lambda x, y, stream: kernel[1, side, stream.numba](x, y)
        )
        step.loop("implicit", over=f"j in 0:{side}", reads="y[:, j, 0]", writes="z[:, j, 1]")(
            lambda y, z: kernel[1, side](y, z)
        )
        assert (mistakes := step.check()) == [], mistakes
        run = step.tune(trials=6, race_rounds=0, out="numba-run")
        assert run and (errors := [trial.error for trial in run.trials if trial.error]) == [], errors
        step.step()
    assert (z.copy_to_host()[:, :, 1] == values[:, :, 2] + 2).all(), "a kernel has been given other elements"
    print("kernels get their regions of arrays in Fortran's order, with their stream and without")


def main() -> None:
    name, is_small = sys.argv[1], "--small" in sys.argv
    module = import_module(name)
    print(name, module.__version__)
    if name == "numba":
        return numba_kernels_get_their_regions(import_module("numba.cuda"), 8 if is_small else 256)
    library = {"cupy": cupy, "torch": torch}[name](module)
    # At the full size, a kernel takes far longer than its launch.
    length = 64 if is_small else 1 << 24
    plain_ops_are_right(library, length)
    an_op_that_leaves_its_stream_is_named(library, length)
    loops_replay_and_run_ahead(library, length)
    if name == "torch":
        a_pinned_tensor_outlives_its_program(module, length)


if __name__ == "__main__":
    main()
