//! A diamond of four short kernels on two streams: as a program, and as the same calls written out.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use khumbu::cuda::{Gpu, compile};
use khumbu::{Comm, Error, Program, Step};
use khumbu_gpu_check::conformance::SOURCE;

/// Each kernel's cells, the last of which it writes.
const CELLS: [[usize; 3]; 4] = [[4, 4, 0], [0, 0, 1], [0, 0, 2], [1, 2, 3]];

pub fn program(comm: &Comm, gpu: &Gpu) -> Result<Step, Error> {
    let (mut program, kernel) = (Program::on_gpu("diamond", comm, gpu), gpu.module(SOURCE)?.kernel("mix")?);
    let (cells, names) = (program.buffer("cells", vec![0u64; 5]), ["top", "left", "right", "bottom"]);
    for (name, indices) in names.into_iter().zip(CELLS) {
        let ([a, b, to], kernel) = (indices.map(|cell| cells.part(cell..cell + 1)), kernel.clone());
        // SAFETY: the types are the kernel's, and it reaches one element of each.
        let body = move |op: &khumbu::cuda::CudaContext| unsafe {
            op.launch(&kernel, [1; 3], [1; 3], [&op.read(a), &op.read(b), &op.write(to), &0u32])
        };
        program.device(name).reads(a).reads(b).writes(to).launch(body);
    }
    program.baseline(names.into_iter().zip([0, 0, 1, 0]));
    program.build()
}

fn ok(code: CUresult) {
    code.result().expect("the driver accepts the call");
}

/// One step. What it uses is never released.
pub fn calls() -> Result<impl FnMut(), Error> {
    let (mut device, mut version, mut module, mut kernel, mut cells) = (0, [0; 2], null_mut(), null_mut(), 0);
    let (mut streams, mut events) = ([null_mut(); 2], [null_mut(); 3]);
    // SAFETY: a context is current, and each call writes to a local.
    unsafe {
        ok(sys::cuCtxGetDevice(&mut device));
        ok(sys::cuDeviceGetAttribute(
            &mut version[0],
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            device,
        ));
        ok(sys::cuDeviceGetAttribute(
            &mut version[1],
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            device,
        ));
    }
    let code = compile(SOURCE, (10 * version[0] + version[1]) as u32)?;
    // SAFETY: likewise, and the image is NVRTC's. The flags mean non-blocking, and without timing.
    unsafe {
        ok(sys::cuModuleLoadData(&mut module, code.as_ptr().cast()));
        ok(sys::cuModuleGetFunction(&mut kernel, module, c"mix".as_ptr()));
        ok(sys::cuMemAlloc_v2(&mut cells, 5 * 8));
        streams.iter_mut().for_each(|stream| ok(sys::cuStreamCreateWithPriority(stream, 1, 0)));
        events.iter_mut().for_each(|event| ok(sys::cuEventCreate(event, 2)));
    }
    let launch = move |op: usize, stream: usize| {
        let (mut values, mut delay) = (CELLS[op].map(|cell| cells + 8 * cell as u64), 0u32);
        let [a, b, to] = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: the arguments are the kernel's, within the allocation.
        ok(unsafe {
            sys::cuLaunchKernel(
                kernel,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                streams[stream],
                [a, b, to, (&raw mut delay).cast()].as_mut_ptr(),
                null_mut(),
            )
        });
    };
    // SAFETY: the streams and events are alive.
    let record = move |event: usize, stream: usize| ok(unsafe { sys::cuEventRecord(events[event], streams[stream]) });
    // SAFETY: as above.
    let hold =
        move |event: usize, stream: usize| ok(unsafe { sys::cuStreamWaitEvent(streams[stream], events[event], 0) });
    Ok(move || {
        launch(0, 0);
        record(0, 0);
        launch(1, 0);
        hold(0, 1);
        launch(2, 1);
        record(1, 1);
        hold(1, 0);
        launch(3, 0);
        record(2, 0);
        // SAFETY: as above.
        ok(unsafe { sys::cuEventSynchronize(events[2]) });
    })
}
