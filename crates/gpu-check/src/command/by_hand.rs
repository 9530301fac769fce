//! Kernels on cells, in two forms: as a program, and as calls to the driver that are written out.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use khumbu::cuda::{CudaContext, Gpu, compile};
use khumbu::{Comm, Error, Program, Step};
use khumbu_gpu_check::conformance::SOURCE;

pub const CELLS: usize = 5;
const STREAMS: usize = 3;
const EVENTS: usize = 3;

/// One launch of the kernel `mix`.
#[derive(Clone, Copy)]
pub struct Mix {
    /// It reads the first two, and writes the last.
    pub cells: [usize; 3],
    pub stream: usize,
}

/// A step with these ops, in this order and on their streams.
pub fn program(comm: &Comm, gpu: &Gpu, ops: &[Mix]) -> Result<Step, Error> {
    let (mut program, kernel) = (Program::on_gpu("cells", comm, gpu), gpu.module(SOURCE)?.kernel("mix")?);
    let (cells, name) = (program.buffer("cells", vec![0u64; CELLS]), |index| format!("op{index}"));
    for (index, op) in ops.iter().enumerate() {
        let ([a, b, to], kernel) = (op.cells.map(|cell| cells.part(cell..cell + 1)), kernel.clone());
        // SAFETY: the types are the kernel's, and it reaches one element of each.
        let body = move |op: &CudaContext| unsafe {
            op.launch(&kernel, [1; 3], [1; 3], [&op.read(a), &op.read(b), &op.write(to), &0u32])
        };
        program.device(&name(index)).reads(a).reads(b).writes(to).launch(body);
    }
    program.baseline(ops.iter().enumerate().map(|(index, op)| (name(index), op.stream)));
    program.build()
}

pub fn ok(code: CUresult) {
    code.result().expect("the driver accepts the call");
}

/// The compute capability of the current context's GPU, as 90 for 9.0.
fn architecture() -> u32 {
    let (mut device, mut major, mut minor) = (0, 0, 0);
    // SAFETY: each call writes to a local.
    unsafe {
        ok(sys::cuCtxGetDevice(&mut device));
        ok(sys::cuDeviceGetAttribute(
            &mut major,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            device,
        ));
        ok(sys::cuDeviceGetAttribute(
            &mut minor,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            device,
        ));
    }
    (10 * major + minor) as u32
}

/// The kernel, streams and events, made without Khumbu. They are never released.
pub struct ByHand {
    kernel: sys::CUfunction,
    /// The address of the first cell.
    cells: u64,
    streams: [sys::CUstream; STREAMS],
    events: [sys::CUevent; EVENTS],
}

impl ByHand {
    /// # Safety
    /// The GPU must be able to reach [`CELLS`] words at `cells`, for as long as this is used.
    pub unsafe fn new(cells: u64) -> Result<Self, Error> {
        const NON_BLOCKING: u32 = 1;
        const WITHOUT_TIMING: u32 = 2;
        let (code, mut module) = (compile(SOURCE, architecture())?, null_mut());
        let mut this = Self { kernel: null_mut(), cells, streams: [null_mut(); STREAMS], events: [null_mut(); EVENTS] };
        // SAFETY: the image is NVRTC's, and each call writes a handle to a local.
        unsafe {
            ok(sys::cuModuleLoadData(&mut module, code.as_ptr().cast()));
            ok(sys::cuModuleGetFunction(&mut this.kernel, module, c"mix".as_ptr()));
            this.streams.iter_mut().for_each(|stream| ok(sys::cuStreamCreateWithPriority(stream, NON_BLOCKING, 0)));
            this.events.iter_mut().for_each(|event| ok(sys::cuEventCreate(event, WITHOUT_TIMING)));
        }
        Ok(this)
    }

    /// The kernel waits for about `microseconds` before it reads and writes.
    pub fn launch(&self, op: Mix, mut microseconds: u32) {
        assert!(op.cells.iter().all(|&cell| cell < CELLS));
        let mut addresses = op.cells.map(|cell| self.cells + (size_of::<u64>() * cell) as u64);
        let [a, b, to] = addresses.each_mut().map(|address| std::ptr::from_mut(address).cast::<c_void>());
        let (mut arguments, stream) = ([a, b, to, (&raw mut microseconds).cast()], self.streams[op.stream]);
        // SAFETY: the arguments are the kernel's, and lie within the cells.
        ok(unsafe {
            sys::cuLaunchKernel(self.kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_mut_ptr(), null_mut())
        });
    }

    pub fn record(&self, event: usize, stream: usize) {
        // SAFETY: the streams and events are alive.
        ok(unsafe { sys::cuEventRecord(self.events[event], self.streams[stream]) });
    }

    pub fn stream_wait(&self, event: usize, stream: usize) {
        // SAFETY: as above.
        ok(unsafe { sys::cuStreamWaitEvent(self.streams[stream], self.events[event], 0) });
    }

    pub fn host_wait(&self, event: usize) {
        // SAFETY: as above.
        ok(unsafe { sys::cuEventSynchronize(self.events[event]) });
    }
}
