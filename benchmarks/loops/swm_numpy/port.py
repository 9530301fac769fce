"""NCAR's shallow-water model in NumPy, tuned and timed against its own step. It prints a line of JSON for measure.py.

Every line of its numerics comes from its own file, through `cut`. They are written with slices from both ends, so they
work unchanged on a window of the arrays. The model reads its size from the command line.
"""

import importlib
import inspect
import json
import time
from collections.abc import Callable

import khumbu
import numpy

# Odd, so that a median is one of the rounds.
ROUNDS = 11
# Enough to bring an error in any field into all the others.
COMPARED_STEPS = 3

swm = importlib.import_module("swm")
fields = swm.set_up()
Part = Callable[..., None]


def on_window(part: Part) -> Callable[[tuple[slice, ...]], None]:
    """`part`, as a function that gives it one window of each field that it names."""
    arrays = [fields[name] for name in inspect.signature(part).parameters]
    return lambda window: part(*(array[window] for array in arrays))


WHOLE = [on_window(part) for part in (swm.fluxes, swm.wrap_fluxes, swm.update, swm.wrap_new, swm.smooth)]


def original() -> None:
    for part in WHOLE:
        part(())


def declare(step: khumbu.Program) -> None:
    def loop(part: Part, margin: int, over: str, reads: str, writes: str) -> None:
        """The window of some iterations has `margin` more rows and columns than they are."""
        call = on_window(part)

        @step.loop(part.__name__, over=over, reads=reads, writes=writes)
        def body(box: tuple[range, ...]) -> None:
            call(tuple(slice(index.start, index.stop + margin) for index in box))

    def wrap(part: Part, names: list[str]) -> None:
        call = on_window(part)
        edges = [f"{name}[{edge}]" for name in names for edge in ("0", "-1", ":, 0", ":, -1")]
        step.device(part.__name__, writes=edges)(lambda: call(()))

    def each(names: str, region: str) -> str:
        return ", ".join(f"{name}[{region}]" for name in names.split())

    cells, corners = "i in 0:-1, j in 0:-1", "i:i+2, j:j+2"
    step.buffers(**fields)
    loop(swm.fluxes, 1, cells, each("u v p", corners), "cu[i+1, j], cv[i, j+1], z[i+1, j+1], h[i, j]")
    wrap(swm.wrap_fluxes, ["cu", "cv", "z", "h"])
    loop(swm.update, 1, cells, each("uold vold pold cu cv z h", corners), "unew[i+1, j], vnew[i, j+1], pnew[i, j]")
    wrap(swm.wrap_new, ["unew", "vnew", "pnew"])
    loop(swm.smooth, 0, "i in 0:, j in 0:", each("unew vnew pnew", "i, j"), each("u v p uold vold pold", "i, j"))
    step.original(original)


def result_from(start: dict[str, bytes], one_step: Callable[[], object]) -> list[bytes]:
    for name, field in fields.items():
        field.flat = numpy.frombuffer(start[name])
    for _ in range(COMPARED_STEPS):
        one_step()
    return [field.tobytes() for field in fields.values()]


def main() -> None:
    step = khumbu.Program("swm_numpy")
    declare(step)
    print(step.tune(out="run"))

    start = {name: field.tobytes() for name, field in fields.items()}
    if result_from(start, original) != result_from(start, step.step):
        raise SystemExit("the tuned step gives another result than the model's own")
    contenders: list[tuple[str, Callable[[], object]]] = [("peer", original), ("khumbu", step.step)]
    seconds: dict[str, list[float]] = {"peer": [], "khumbu": []}
    for _ in range(ROUNDS):
        contenders.reverse()
        for name, one_step in contenders:
            began = time.perf_counter()
            one_step()
            seconds[name].append(time.perf_counter() - began)
    if not all(numpy.isfinite(field).all() for field in fields.values()):
        raise SystemExit("the simulation is no longer finite")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
