"""Fakes of CuPy, PyTorch and Numba on the stand-in driver, with the parts of their interfaces that Khumbu meets.

Each enqueues its work on the stream that the real library would use. The stand-in runs work only when something
waits for it, so work on the wrong stream leaves stale data.
"""

import contextlib
import ctypes
import functools
import itertools
import warnings
import weakref
from types import SimpleNamespace

import numpy

# The bit that marks an address as the GPU's. Without it, the address is that of the real memory.
ON_GPU = 1 << 62
_waiting, _captured, _tickets = {}, {}, itertools.count(1)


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


def current_gpu():
    gpu = ctypes.c_int()
    call("cudaGetDevice", ctypes.byref(gpu))
    return gpu.value


def is_capturing(stream):
    return runtime().stand_in_capture_of(ctypes.c_void_p(stream)) != 0


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _run(ticket):
    (_captured.get(ticket) or _waiting.pop(ticket))()


def enqueue(stream, work):
    ticket = next(_tickets)
    (_captured if is_capturing(stream) else _waiting)[ticket] = work
    call("cudaLaunchHostFunc", stream, _run, ticket)


def memory_at(address, shape, dtype, strides=None):
    """The real memory behind an address, as a NumPy array."""
    interface = {"data": (address & ~ON_GPU, False), "shape": shape, "strides": strides, "version": 3}
    interface["typestr"] = f"|V{numpy.dtype(dtype).itemsize}"
    return numpy.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


class Block:
    """GPU memory that is freed with its last reference."""

    def __init__(self, size):
        self.size, self.ptr = size, made("cudaMalloc", size)
        weakref.finalize(self, call, "cudaFree", self.ptr).atexit = False


class Pool:
    """Keeps blocks for later work on the stream that had them, until it is emptied."""

    def __init__(self, allocate, current_stream):
        self._allocate, self._current_stream, self._free = allocate, current_stream, {}

    def malloc(self, size):
        free = self._free.setdefault((self._current_stream(), size), [])
        block = free.pop() if free else self._allocate(size)
        lent = GpuArray(memory_at(block.ptr, (size,), "u1"))
        weakref.finalize(lent, free.append, block)
        return lent

    def free_all_blocks(self):
        for free in self._free.values():
            free.clear()


class GpuArray:
    """An array of no known library. `real` is its memory, as far as work on it has run."""

    def __init__(self, real):
        self.real, self.dtype, self.ndim = real, real.dtype, real.ndim
        self.shape, self.strides = real.shape, real.strides

    @classmethod
    def of(cls, values):
        real = memory_at(made("cudaMalloc", values.nbytes), values.shape, values.dtype, values.copy("A").strides)
        real[...] = values
        return cls(real)

    def __getitem__(self, index):
        return type(self)(self.real[index])

    def interface(self):
        own = self.real.__array_interface__
        data = own["data"][0] | ON_GPU, False
        return {"data": data, "shape": own["shape"], "strides": own["strides"], "typestr": own["typestr"], "version": 2}

    __cuda_array_interface__ = property(lambda self: self.interface())


def add_on(stream, x, number, out):
    enqueue(stream, lambda: numpy.add(x.real, number, out=out.real))


def sum_on(stream, allocate, x, out):
    """As in the real libraries, a sum takes scratch memory even if it is told where to put its result."""
    scratch = allocate(x.real.nbytes)
    to, start = (array.interface()["data"][0] for array in (scratch, x))
    call("cudaMemcpyAsync", to, start, x.real.nbytes, 4, stream)
    terms = scratch.real.view(x.dtype)
    enqueue(stream, lambda: terms.sum(out=out.real))


@contextlib.contextmanager
def pushed(stack, item):
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()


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

        def begin_capture(self):
            call("cudaStreamBeginCapture", self.ptr, 2)

        def end_capture(self):
            graph = ctypes.c_void_p()
            call("cudaStreamEndCapture", self.ptr, ctypes.byref(graph))
            executable = made("cudaGraphInstantiateWithFlags", graph, 0)
            return SimpleNamespace(launch=lambda stream: call("cudaGraphLaunch", executable, stream.ptr))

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
    pools = weakref.WeakSet()

    def new_pool(allocate=Block):
        pools.add(pool := Pool(allocate, lambda: state.current.ptr))
        return pool

    allocators = [new_pool().malloc]
    cuda.Memory, cuda.MemoryPointer, cuda.MemoryPool = Block, lambda memory, offset: memory, new_pool
    cuda.using_allocator = functools.partial(pushed, allocators)
    module = SimpleNamespace(cuda=cuda)
    return SimpleNamespace(
        modules={"cupy": module},
        array=ndarray.of,
        add=lambda x, number, out: add_on(state.current.ptr, x, number, out),
        sum=lambda x, axis, out: sum_on(state.current.ptr, allocators[-1], x, out),
        # Any pool does this by itself when memory is short.
        empty_pools=lambda: [pool.free_all_blocks() for pool in pools],
        on_own_stream=lambda *arrays: Stream(non_blocking=True),
        cuda=cuda,
    )


def torch():
    """Its interface is of version 2, which names no stream. Making an `ExternalStream` selects nothing.

    It has a current GPU, and a current stream on each. Work goes to the current stream of its tensors' GPU.
    """

    class ExternalStream:
        def __init__(self, ptr, device=None):
            self.cuda_stream, self.device = ptr, gpus[-1] if device is None else device

        def synchronize(self):
            call("cudaStreamSynchronize", self.cuda_stream)

    class Tensor(GpuArray):
        __module__ = "torch"

        def stream(self):
            gpu = ctypes.c_int()
            call("cuPointerGetAttribute", ctypes.byref(gpu), 9, self.real.ctypes.data)
            return current_stream(gpu.value).cuda_stream

        def numpy(self, force):
            call("cudaStreamSynchronize", self.stream())
            return self.real.copy()

        def copy_(self, source, non_blocking):
            add_on(self.stream(), source, 0, self)

    class Pinned(OnlyDlpack):
        """When it is freed, it records an event on each stream that has copied to it."""

        def copy_(self, source, non_blocking):
            add_on(source.stream(), source, 0, self)
            event = made("cudaEventCreateWithFlags", 2)
            weakref.finalize(self, call, "cudaEventRecord", event, source.stream())

        def numpy(self):
            return self.real

    def current_stream(device=None):
        gpu = gpus[-1] if device is None else device
        return next((stream for stream in reversed(selected) if stream.device == gpu), ExternalStream(0, gpu))

    @contextlib.contextmanager
    def stream(chosen):
        try:
            with pushed(selected, chosen):
                yield
        finally:
            call("cudaSetDevice", gpus[-1])

    def allocate(size):
        """It may allocate during a capture."""
        mode = ctypes.c_int(2)
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        block = Block(size)
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        return block

    gpus, selected = [0], []
    cuda = SimpleNamespace(ExternalStream=ExternalStream, stream=stream, current_stream=current_stream)
    cuda.Stream, cuda.device = lambda: ExternalStream(new_stream(), current_gpu()), functools.partial(pushed, gpus)
    cuda.MemPool = lambda: Pool(allocate, lambda: current_stream().cuda_stream)
    pools = [cuda.MemPool()]
    cuda.use_mem_pool, cuda.empty_cache = lambda pool, device: pushed(pools, pool), pools[0].free_all_blocks
    return SimpleNamespace(
        modules={"torch": SimpleNamespace(cuda=cuda)},
        array=Tensor.of,
        pinned=lambda length: Pinned(memory_at(made("cudaMallocHost", 8 * length), (length,), "f8")),
        add=lambda x, number, out: add_on(out.stream(), x, number, out),
        sum=lambda x, axis, out: sum_on(out.stream(), pools[-1].malloc, x, out),
        empty_pools=cuda.empty_cache,
        on_own_stream=lambda *arrays: stream(cuda.Stream()),
    )


def numba():
    """It has no current stream, but an array may have one of its own. Its own slicing is not to be used."""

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
            raise AssertionError("Numba slices slowly, and gives some slices in Fortran's order the wrong strides")

        def copy_to_host(self):
            call("cudaStreamSynchronize", self.stream)
            return self.real.copy()

        def interface(self):
            return {**super().interface(), "version": 3, "stream": self.stream or None}

    @contextlib.contextmanager
    def on_own_stream(*arrays):
        stream = new_stream()
        for array in arrays:
            array.stream = stream
        yield

    def from_cuda_array_interface(desc, owner, sync):
        assert desc["shape"] and not sync, "Numba has no arrays without dimensions, and would wait for the stream"
        array = DeviceNDArray(memory_at(desc["data"][0], desc["shape"], desc["typestr"], desc["strides"]))
        array.stream = desc["stream"] or 0
        wrapped.append(array)
        return array

    wrapped = []
    cuda = SimpleNamespace(external_stream=Stream, event=Event, default_stream=Stream)
    cuda.from_cuda_array_interface = from_cuda_array_interface
    return SimpleNamespace(
        modules={"numba": SimpleNamespace(cuda=cuda), "numba.cuda": cuda},
        array=DeviceNDArray.of,
        wrapped=wrapped,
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
