"""Fakes of CuPy, PyTorch and Numba on the stand-in driver, with the parts of their interfaces that Khumbu meets.

Each enqueues its work on the stream that the real library would use. The stand-in runs work only when something
waits for it, so work on the wrong stream leaves stale data.
"""

import contextlib
import ctypes
import functools
import itertools
import warnings
from types import SimpleNamespace

import numpy

# The bit that marks an address as the GPU's. Without it, the address is that of the real memory.
ON_GPU = 1 << 62
_waiting, _tickets = {}, itertools.count(1)


@functools.cache
def runtime():
    library = ctypes.CDLL("libcudart.so")
    assert library.cudaSetDevice(0) == 0
    return library


def call(name, *arguments):
    words = (ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments)
    assert getattr(runtime(), name)(*words) == 0, name


def made(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle.value


def new_stream():
    return made("cudaStreamCreateWithPriority", 1, 0)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _run(ticket):
    _waiting.pop(ticket)()


def enqueue(stream, work):
    _waiting[ticket := next(_tickets)] = work
    call("cudaLaunchHostFunc", stream, _run, ticket)


class GpuArray:
    """An array of no known library. `real` is its memory, as far as work on it has run."""

    def __init__(self, real):
        self.real, self.dtype, self.ndim = real, real.dtype, real.ndim

    @classmethod
    def of(cls, values):
        memory = (ctypes.c_char * values.nbytes).from_address(made("cudaMalloc", values.nbytes) & ~ON_GPU)
        memory.raw = values.tobytes()
        return cls(numpy.frombuffer(memory, values.dtype).reshape(values.shape))

    def __getitem__(self, index):
        return type(self)(self.real[index])

    def interface(self):
        own = self.real.__array_interface__
        data = own["data"][0] | ON_GPU, False
        return {"data": data, "shape": own["shape"], "strides": own["strides"], "typestr": own["typestr"], "version": 2}

    __cuda_array_interface__ = property(lambda self: self.interface())


def add_on(stream, x, number, out):
    enqueue(stream, lambda: numpy.add(x.real, number, out=out.real))


def cupy(version):
    """Its arrays name the current stream. A `with` block ends by going back to that of the block around it."""

    class Base:
        def __init__(self, ptr):
            self.ptr = ptr

        def use(self):
            state.current = self
            return self

        def __enter__(self):
            state.blocks.append(self)
            return self.use()

        def __exit__(self, *raised):
            state.blocks.pop()
            state.blocks[-1].use()

        def synchronize(self):
            call("cudaStreamSynchronize", self.ptr)

    class Stream(Base):
        def __init__(self, non_blocking):
            super().__init__(new_stream())

    if version >= 14:
        Stream.from_external = staticmethod(lambda foreign: Base(foreign.__cuda_stream__()[1]))

    class ExternalStream(Base):
        def __init__(self, ptr):
            if version >= 14:
                warnings.warn("ExternalStream is deprecated", DeprecationWarning, stacklevel=2)
            super().__init__(ptr)

    class ndarray(GpuArray):
        __module__ = "cupy"

        def interface(self):
            return {**super().interface(), "version": 3, "stream": state.current.ptr or 1}

    state = SimpleNamespace(blocks=[Base(0)])
    state.blocks[0].use()
    cuda = SimpleNamespace(Stream=Stream, ExternalStream=ExternalStream, get_current_stream=lambda: state.current)
    module = SimpleNamespace(cuda=cuda)
    return SimpleNamespace(
        modules={"cupy": module},
        array=ndarray.of,
        add=lambda x, number, out: add_on(state.current.ptr, x, number, out),
        on_own_stream=lambda *arrays: Stream(non_blocking=True),
        cuda=cuda,
    )


def torch():
    """Its interface is of version 2, which names no stream. Making an `ExternalStream` selects nothing."""

    class ExternalStream:
        def __init__(self, ptr):
            self.cuda_stream = ptr

        def synchronize(self):
            call("cudaStreamSynchronize", self.cuda_stream)

    class Tensor(GpuArray):
        __module__ = "torch"

        def numpy(self, force):
            selected[-1].synchronize()
            return self.real.copy()

    @contextlib.contextmanager
    def stream(chosen):
        selected.append(chosen)
        try:
            yield
        finally:
            selected.pop()

    selected = [ExternalStream(0)]
    cuda = SimpleNamespace(ExternalStream=ExternalStream, stream=stream, current_stream=lambda: selected[-1])
    cuda.Stream = lambda: ExternalStream(new_stream())
    return SimpleNamespace(
        modules={"torch": SimpleNamespace(cuda=cuda)},
        array=Tensor.of,
        add=lambda x, number, out: add_on(selected[-1].cuda_stream, x, number, out),
        on_own_stream=lambda *arrays: stream(ExternalStream(new_stream())),
    )


def numba():
    """It has no current stream, but an array may have one of its own. Indexing takes no ellipsis."""

    class Stream(int):
        def synchronize(self):
            call("cudaStreamSynchronize", self)

    class Event:
        def __init__(self, timing):
            self.handle = made("cudaEventCreateWithFlags", 0 if timing else 2)

        def record(self, stream=0):
            call("cudaEventRecord", self.handle, stream)

        def wait(self, stream=0):
            call("cudaStreamWaitEvent", stream, self.handle, 0)

    class DeviceNDArray(GpuArray):
        __module__ = "numba.cuda.cudadrv.devicearray"
        stream = 0

        def __getitem__(self, index):
            assert ... not in index, "Numba takes no ellipsis"
            assert isinstance(self.real[index], numpy.ndarray), "Numba would fetch this element to the host"
            return super().__getitem__(index)

        def interface(self):
            return {**super().interface(), "version": 3, "stream": self.stream or None}

    @contextlib.contextmanager
    def on_own_stream(*arrays):
        stream = new_stream()
        for array in arrays:
            array.stream = stream
        yield

    cuda = SimpleNamespace(external_stream=Stream, event=Event, default_stream=Stream)
    return SimpleNamespace(
        modules={"numba": SimpleNamespace(cuda=cuda), "numba.cuda": cuda},
        array=DeviceNDArray.of,
        add=lambda x, number, out, stream=0: add_on(stream or out.stream, x, number, out),
        on_own_stream=on_own_stream,
    )


class OnlyDlpack:
    """Shows nothing of a NumPy array but its DLPack capsule."""

    def __init__(self, real):
        self.real = real

    def __getitem__(self, index):
        return type(self)(self.real[index])

    def __dlpack_device__(self):
        return self.real.__dlpack_device__()

    def __dlpack__(self):
        return self.real.__dlpack__()


class OnlyDlpackOnGpu(OnlyDlpack):
    """The same for the real memory of a `GpuArray`, whose library works on a stream of its own."""

    def __init__(self, real):
        self.real, self.stream = real, new_stream()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        event = made("cudaEventCreateWithFlags", 2)
        call("cudaEventRecord", event, self.stream)
        call("cudaStreamWaitEvent", 0 if stream == 1 else stream, event, 0)
        capsule = self.real.__dlpack__()
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        # A tensor begins with the address of its data.
        tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value |= ON_GPU
        return capsule
