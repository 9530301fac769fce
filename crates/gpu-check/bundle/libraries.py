"""Runs plain ops of CuPy or PyTorch through the wheel: `python3 libraries.py cupy|torch [--small]`."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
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


def cupy(module: Any) -> Library:
    return Library(module.asarray, module.asnumpy, module.add, lambda: module.cuda.Stream(non_blocking=True))


def torch(module: Any) -> Library:
    return Library(
        lambda values: module.tensor(values, device="cuda"),
        lambda tensor: tensor.numpy(force=True),
        module.add,
        lambda: module.cuda.stream(module.cuda.Stream()),
    )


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


def main() -> None:
    name = sys.argv[1]
    module = import_module(name)
    print(name, module.__version__)
    library = {"cupy": cupy, "torch": torch}[name](module)
    # At the full size, a kernel takes far longer than its launch.
    length = 64 if "--small" in sys.argv else 1 << 24
    plain_ops_are_right(library, length)
    an_op_that_leaves_its_stream_is_named(library, length)


if __name__ == "__main__":
    main()
