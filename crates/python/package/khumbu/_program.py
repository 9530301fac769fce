"""Declaring, tuning and running one step."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

import numpy

from ._arrays import Memory, describe, stream_address
from ._libraries import Libraries, pytorch_modes
from ._loops import LoopOp, compressed_rows, loop_view
from ._native import Graph, InputError, Run, Schedule, Session
from ._native import Options as NativeOptions
from ._ops import Op, Original, Shared
from ._ranks import Ranks
from ._swaps import SwappedArrays
from ._tuning import Options, native_options
from ._values import label
from ._views import View

if TYPE_CHECKING:
    from mpi4py.MPI import Comm
    from typing_extensions import Self, Unpack

Function = TypeVar("Function", bound=Callable[..., object])
T = TypeVar("T")
Names = str | Iterable[str]


class Clauses(TypedDict, total=False):
    """What an op declares: each a list, or text with commas, such as "u[0:3], f"."""

    reads: Names
    writes: Names
    accumulates: Names
    after: Names
    uses: Names
    channel: str
    collective: bool
    may_end: bool
    replayable: bool


def _join(names: Names) -> str:
    return names if isinstance(names, str) else ", ".join(names)


def _text(clauses: Clauses) -> str:
    """The accesses come first, in the order of an op's arguments."""
    given: dict[str, Any] = {"reads": None, "writes": None, "accumulates": None, **clauses}
    return "; ".join(key if value is True else f"{key} {_join(value)}" for key, value in given.items() if value)


def _release(session: Session, ranks: Ranks | None, thread: int) -> None:
    # The collector may run on any thread, and only the program's own can free it.
    if thread == threading.get_ident():
        session.close()
        if ranks:
            ranks.release()


class Program:
    """One step of an application, on the ranks of an mpi4py communicator, or on one.

    Making it is collective, as is all that runs it. An op is a function that takes a view for each of its reads,
    writes and accumulates, in that order, or none. It may also take `stream`, `tag`, and the parameters that it uses.
    Under CUDA, the work that a device op gives to CuPy or PyTorch goes to the op's stream by itself.
    """

    def __init__(self, name: str, comm: Comm | None = None, *, device: Literal["host", "cuda"] = "host") -> None:
        if device not in ("host", "cuda"):
            raise InputError(f'the device is {device!r}, not "host" or "cuda"')
        ranks = None if comm is None else Ranks(comm)
        self._has_ranks = ranks is not None
        self._cuda = device == "cuda"
        self._session = Session(name, ranks, self._cuda)
        self._shared = Shared(Libraries(self._session.gpu()))
        self._streams: list[object] = []
        self._has_threads = False
        self._release = weakref.finalize(self, _release, self._session, ranks, threading.get_ident())

    def close(self) -> None:
        """Frees the program. A tuning in a time loop saves its trials so far."""
        self._session.close()
        # This frees the scratch memory of its CUDA graphs.
        self._shared.libraries.in_use.clear()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def buffer(self, name: str, array: Any) -> None:
        """Declares an array of yours, of up to eight dimensions and with any strides. It is not copied."""
        memory = describe(name, array, self._cuda)
        dtype, shape, strides, fields = memory.layout
        members = [field for field in fields if field.name]
        whole = fields[0][2:] if fields and not members else ("V", dtype.itemsize, 1)
        self._session.buffer(name, memory.address, whole, shape, strides)
        for member in members:
            self._session.field(name, member.name, member.offset, member[2:])
        self._shared.arrays[name] = array
        self._note_stream(name, array, memory)

    def _note_stream(self, name: str, array: Any, memory: Memory) -> None:
        # The stream may be gone by the next step, so it is waited for now.
        if stream := self._shared.libraries.bind(name, array, memory):
            self._session.wait_for_stream(stream)

    def _run_steps(self, call: Callable[[], T]) -> T:
        """Makes a native call that runs steps. They follow the streams that the arrays' libraries are using."""
        shared = self._shared
        if self._has_threads:
            shared.modes = pytorch_modes()
        if not self._cuda or not (streams := shared.libraries.users_streams(shared.arrays)):
            return shared.caught.call(call)
        self._session.follow_streams(streams)
        try:
            return shared.caught.call(call)
        finally:
            # The user may destroy them before the next call, which may be `finish` or `close`.
            self._session.follow_streams([])

    def buffers(self, **arrays: Any) -> None:
        """Declares several arrays."""
        for name, array in arrays.items():
            self.buffer(name, array)

    def __getitem__(self, name: str) -> Any:
        """The array that a buffer is bound to."""
        self._require(name)
        return self._shared.arrays[name]

    def _require(self, name: str) -> None:
        if name not in self._shared.arrays:
            raise InputError(f'there is no buffer "{name}"; there are {", ".join(self._shared.arrays)}')

    def _memory(self, name: str) -> Memory:
        self._require(name)
        return self._shared.libraries.memories[name]

    def _check_fit(self, name: str, new: Memory) -> None:
        if new.layout != (old := self._memory(name).layout):
            raise InputError(f'buffer "{name}" has {old}, and cannot change to {new.layout}')
        if new.is_read_only:
            self._shared.refuse_read_only(name)

    def _check_swap(self, a: str, b: str) -> None:
        self._check_fit(a, self._memory(b))
        self._check_fit(b, self._memory(a))

    def rebind(self, name: str, array: Any) -> None:
        """Binds a buffer to another array of the same type and shape, between steps."""
        memory = describe(name, array, self._cuda)
        self._check_fit(name, memory)
        old = self[name]
        self._rebind({name: array}, lambda: self._session.rebind(name, memory.address))
        for _, view in self._shared.views:
            view.forget(old)
        self._note_stream(name, array, memory)

    def swap(self, a: str, b: str) -> None:
        """Exchanges the arrays of two buffers, between steps."""
        self._check_swap(a, b)
        self._rebind({a: self[b], b: self[a]}, lambda: self._session.swap(a, b))
        self._shared.libraries.swap(a, b)

    def _rebind(self, changes: dict[str, Any], tell_session: Callable[[], None]) -> None:
        arrays = self._shared.arrays
        if isinstance(arrays, SwappedArrays):
            before = arrays.current()
            tell_session()
            arrays.rebound(before | changes)
        else:
            tell_session()
            arrays.update(changes)

    def swap_each_step(self, a: str, b: str) -> None:
        """Makes two buffers exchange their arrays after each step. `program[a]` gives the one that `a` has now."""
        self._check_swap(a, b)
        if self._memory(a).is_read_only != self._memory(b).is_read_only:
            raise InputError(f'buffers "{a}" and "{b}" cannot be swapped after each step, as only one is read-only')
        self._session.swap_each_step(a, b)
        if not isinstance(self._shared.arrays, SwappedArrays):
            self._shared.arrays = SwappedArrays(self._shared.arrays, self._session.address)
        self._shared.arrays.follow(a)
        self._shared.arrays.follow(b)

    def allow_threads(self) -> None:
        """Lets the host device run device ops on threads of its own, and side by side.

        They must then be safe to run at the same time, and do without what this thread has set, such as `numpy.seterr`.
        """
        self._session.allow_threads()
        self._has_threads = not self._cuda

    def run_ahead(self, steps: int = 1) -> None:
        """Lets `launch` issue a step while those before it still run, and has the steps tuned for that.

        Whatever the ops share must then be in a buffer, or be ordered by `after`. All ranks must declare it.
        On the host, up to `steps` launched steps may also be held back, so that their loops run together in tiles.
        """
        self._session.run_ahead(max(steps, 0))

    def _op(self, kind: str, name: str | None, clauses: Clauses) -> Callable[[Function], Function]:
        def declare(own: str, function: Callable[..., object]) -> tuple[Op, list[View]]:
            op = Op(self._shared, function, kind == "post")
            return op, self._add(own, kind, _text(clauses), op)

        return self._decorator(kind, name, clauses, declare)

    def _decorator(
        self,
        kind: str,
        name: str | None,
        clauses: Clauses,
        declare: Callable[[str, Callable[..., object]], tuple[Op, list[View]]],
    ) -> Callable[[Function], Function]:
        if callable(name):
            raise InputError(f"the decorator needs its brackets: @program.{kind}()")

        def add(function: Function) -> Function:
            own = name or getattr(function, "__name__", "<lambda>")
            if own == "<lambda>":
                raise InputError(f'the function has no name, so give one: program.{kind}("NAME")(function)')
            self._fit(own, *declare(own, function), clauses)
            return function

        return add

    def _add(self, name: str, kind: str, clauses: str, op: Op | None) -> list[View]:
        return [View(*reached) for reached in self._session.op(name, kind, clauses, op)]

    def _fit(self, name: str, op: Op, views: list[View], clauses: Clauses) -> None:
        op.is_replayable = clauses.get("replayable", False)
        try:
            op.fit(name, views, [used.strip() for used in _join(clauses.get("uses", "")).split(",") if used])
        except InputError as error:
            self._session.spoil(str(error))
            raise

    def device(self, name: str | None = None, **clauses: Unpack[Clauses]) -> Callable[[Function], Function]:
        """Decorates an op that is queued on a stream. The host device runs it on this thread, by default."""
        return self._op("device", name, clauses)

    def loop(
        self, name: str | None = None, *, over: Names = (), in_order: str = "", **clauses: Unpack[Clauses]
    ) -> Callable[[Function], Function]:
        """Decorates a loop: a device op that can do any box of its iterations, which tuning may split and fuse.

        With `over="j in 1:513", reads="u[j-1:j+2]"`, the iterations from a to b get the view `u[a-1:b+1]`. The function
        may also take `box`, which has a range for each index. With `in_order="j"` it is cut only along j, and runs in
        ascending order.
        """
        indices = f"over {_join(over)}" + (f"; in_order {in_order}" if in_order else "")

        def declare(own: str, function: Callable[..., object]) -> tuple[Op, list[View]]:
            op = LoopOp(self._shared, function)
            op.indices, reached = self._session.add_loop(own, f"{indices}; {_text(clauses)}", op.run)
            return op, [loop_view(*each) for each in reached]

        return self._decorator("loop", name, clauses, declare)

    def map(self, name: str, offsets: Any, indices: Any) -> None:
        """Adds a map, for regions such as `p[columns(i)]`. Both lists are copied.

        Iteration i touches the elements `indices[offsets[i]:offsets[i + 1]]`, or if `offsets` is None, `indices[i]`.
        That may be a row of a table, or a list.
        """
        try:
            lists = compressed_rows(name, offsets, indices)
        except InputError as error:
            self._session.spoil(str(error))
            raise
        self._session.add_map(name, *lists)

    def host(self, name: str | None = None, **clauses: Unpack[Clauses]) -> Callable[[Function], Function]:
        """Decorates an op that runs on this thread. One that blocks on others is `collective` or has a `channel`."""
        return self._op("host", name, clauses)

    def post(self, name: str | None = None, **clauses: Unpack[Clauses]) -> Callable[[Function], Function]:
        """Decorates an op that starts transfers on its `channel`, or a `collective`, and returns their requests."""
        return self._op("post", name, clauses)

    def wait(self, name: str, post: Names, **clauses: Unpack[Clauses]) -> Callable[[Function], Function]:
        """Adds the op that completes the requests of a post, or of several, as in "left, right".

        If it declares accesses, it can also decorate a function that then runs, as to unpack what came.
        """
        unpacks = any(value for key, value in clauses.items() if key != "after")
        op = Op(self._shared, lambda: None) if unpacks else None
        views = self._add(name, "wait", f"for {_join(post)}; {_text(clauses)}", op)

        def add(function: Function) -> Function:
            if op is None:
                cause = f'wait "{name}" has a function, so it needs reads= or writes= to say what that reaches'
                self._session.spoil(cause)
                raise InputError(cause)
            op.replace(function)
            self._fit(name, op, views, clauses)
            return function

        return add

    def poll(self, name: str, *, after: Names = ()) -> None:
        """Adds an op that tests the requests in flight, for the search to place. Many MPIs move data only in calls."""
        self._add(name, "host", f"poll; {_text({'after': after})}", None)

    @contextmanager
    def _nest(self, kind: str, name: str, after: Names) -> Iterator[None]:
        self._session.op(name, kind, _text({"after": after}), None)
        yield
        self._session.end()

    def choice(self, name: str, *, after: Names = ()) -> AbstractContextManager[None]:
        """Each op or compound in the `with` block is an alternative. The first is the baseline's."""
        return self._nest("choice", name, after)

    def compound(self, name: str, *, after: Names = ()) -> AbstractContextManager[None]:
        """The ops in the `with` block get the prefix `name/`, as do their channels."""
        return self._nest("compound", name, after)

    def parameter(self, name: str, values: Iterable[object]) -> None:
        """Adds values for the ops that use `name`. The first is the baseline's.

        A value is a number, text, None, a type, a named function, or a tuple of those.
        """
        listed = [value.item() if isinstance(value, numpy.generic) else value for value in values]
        labels, chosen = [label(name, value) for value in listed], self._shared.values
        self._session.parameter(name, json.dumps(labels), lambda _, index: chosen.update({name: listed[index]}))
        chosen[name] = next(iter(listed), None)

    def constraint(self, expression: str) -> None:
        """Adds a condition on the parameters that every schedule must meet, written as in C: "x * y <= 1024"."""
        self._session.constraint(expression)

    def equivalent(self, name: str) -> None:
        """Says that all values of a choice or a parameter give the same result, so that `tune_online` may vary it."""
        self._session.equivalent(name)

    def output(self, name: str, *, rewritten: bool = False) -> None:
        """Marks a buffer that must match the baseline's. One that each step rewrites whole is poisoned first."""
        self._session.output(name, rewritten)

    def baseline(self, order: Names) -> None:
        """Sets the schedule to beat: all ops in order, each with its stream if not 0, as in "top@1, bulk, sum".

        On a GPU, "top@1, bulk, sum; high_priority 1" also gives stream 1 high priority.
        """
        self._session.baseline(_join(order))

    def original(self, function: Function) -> Function:
        """Decorates the step as your code has it today: a function that takes nothing, and does one whole step.

        It gives the result that schedules must match and the time that they must beat, and `step` calls it for
        as long as no schedule has been shown to be faster.
        """
        self._session.original(Original(self._shared, function))
        return function

    def on_reset(self, function: Function) -> Function:
        """Decorates untimed code that resets state outside the buffers."""
        self._session.on_reset(Op(self._shared, function))
        return function

    def verify(self, function: Function) -> Function:
        """Decorates an untimed check of one step's result, which raises or returns False if that is wrong."""

        def check() -> None:
            answer = function()
            if answer is not None and not answer:
                raise ValueError("the check returned False")

        self._session.verify(Op(self._shared, check))
        return function

    def longest_batch(self, steps: int) -> None:
        """Makes tuning reset the program after at most this many steps, for a step that updates in place."""
        self._session.longest_batch(steps)

    def adopt_stream(self, stream: object) -> None:
        """Makes the program use a CUDA stream of yours before it makes its own."""
        self._session.adopt_stream(stream_address(stream))
        self._streams.append(stream)

    def start_after(self, stream: object) -> None:
        """Makes the next step start after the work that is now on a CUDA stream."""
        self._session.start_after(stream_address(stream))

    def _agreed(self, options: Options) -> NativeOptions:
        """The options of a tuning. If those of any rank are wrong, all ranks raise."""
        try:
            native = native_options(options, self._shared.caught)
        except InputError as error:
            if self._has_ranks:
                self._session.agree(str(error))
            raise
        self._session.agree(None)
        return native

    def tune(self, **options: Unpack[Options]) -> Run | None:
        """Tunes now, loads the winner, and leaves the buffers as they were. Rank 0 gets the run."""
        caught = self._shared.caught
        native = self._agreed(options)
        with caught.interruptible():
            self._run_steps(lambda: self._session.tune(native))
        return self.run

    def tune_online(self, steps: int, **options: Unpack[Options]) -> None:
        """Makes up to `steps` calls of `step` try candidates, and later ones use the winner."""
        native = self._agreed(options)
        self._shared.caught.call(lambda: self._session.tune_online(steps, native))

    def load(self, path: str | PathLike[str]) -> None:
        """Loads a run folder's best schedule, or a schedule's file such as best.json."""
        self._session.load(path)

    def check(self) -> list[str]:
        """Looks for mistakes in the declarations, and returns a sentence for each, with what to declare."""
        with self._shared.caught.interruptible():
            return self._run_steps(self._session.check)

    def step(self) -> None:
        """Runs one step. Until a tuning or a load, it runs the original, or the baseline if there is none."""
        self._advance(self._session.step)

    def launch(self) -> None:
        """Issues one step of a program that runs ahead, and returns. Leave the arrays alone until `finish`.

        Some of its ops may run only during the next call, and what an op raises may come out only then.
        """
        self._advance(self._session.launch)

    def finish(self) -> None:
        """Returns once all steps that were launched are done."""
        self._shared.caught.call(self._session.finish)

    def _advance(self, step: Callable[[], None]) -> None:
        if self._session.is_settled():
            return self._run_steps(step)
        with self._shared.caught.interruptible():
            self._run_steps(step)

    @property
    def is_settled(self) -> bool:
        """Whether steps have stopped trying candidates."""
        return self._session.is_settled()

    @property
    def ended_early(self) -> bool:
        """Whether an op or the original called `end_step` in the latest step, on any rank."""
        return self._session.ended_early()

    @property
    def run(self) -> Run | None:
        """On rank 0, the latest tuning, once it has ended."""
        return self._session.record()

    @property
    def graph(self) -> Graph:
        """The graph. Asking for it ends the declarations, as running does."""
        return self._session.graph()

    @property
    def schedule(self) -> Schedule:
        """The schedule that is loaded."""
        return self._session.schedule()
