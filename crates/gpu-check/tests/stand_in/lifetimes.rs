//! What other libraries may still use once a program has ended.

use std::cell::Cell;
use std::rc::Rc;

use cudarc::driver::sys;
use khumbu::cuda::Gpu;
use khumbu::{Comm, Error, Program};

use crate::{alone, calls};

/// Runs a program to its end, and returns the stream that its op was given.
fn stream_of_a_program(comm: &Comm) -> Result<sys::CUstream, Error> {
    let (mut program, given) = (Program::on_gpu("brief", comm, &Gpu::open(comm)?), Rc::new(Cell::new(None)));
    let noted = Rc::clone(&given);
    program.device("note").launch(move |op| noted.set(Some(op.stream())));
    program.build()?.run()?;
    Ok(given.get().unwrap().cast())
}

#[test]
fn streams_and_the_context_outlive_a_program_and_serve_the_next() {
    let test = |comm: Comm| {
        calls();
        let first = stream_of_a_program(&comm)?;
        assert!(calls().iter().all(|call| !call[0].starts_with("cuDevicePrimaryCtxRelease")));
        // SAFETY: if the stream or its context is gone, the stand-in says so.
        unsafe { sys::cuStreamSynchronize(first).result().and(sys::cuCtxSynchronize().result()) }.unwrap();

        assert_eq!(stream_of_a_program(&comm)?, first);
        assert!(calls().iter().all(|call| call[0] != "cuStreamCreateWithPriority"));
        Ok(())
    };
    alone(1, test).unwrap();
}

#[test]
fn a_stream_is_not_used_again_after_its_device_is_reset() {
    let test = |comm: Comm| {
        let first = stream_of_a_program(&comm)?;
        // SAFETY: nothing is left that uses the device.
        unsafe { sys::cuDevicePrimaryCtxReset_v2(0) }.result().unwrap();
        assert_ne!(stream_of_a_program(&comm)?, first);
        Ok(())
    };
    alone(1, test).unwrap();
}
