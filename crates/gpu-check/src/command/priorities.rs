//! A stream of high priority has it in the driver's eyes, and what that gains a short kernel beside a long one.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cudarc::driver::sys;
use khumbu::cuda::Gpu;
use khumbu::{Comm, Error, Program};
use khumbu_gpu_check::conformance::SOURCE;
use khumbu_testkit::timing::{conclude, interleave, row};

use crate::bench::ROUNDS;
use crate::by_hand::ok;

/// The long kernel has many times more blocks than a GPU holds, as priority only decides which block starts next.
const MANY_BLOCKS: u32 = 30_000;
const THREADS: u32 = 256;
const MICROSECONDS_PER_BLOCK: u32 = 50;

/// A function that runs a step, and returns the seconds until the host has the result of its short kernel.
fn latency(comm: &Comm, gpu: &Gpu, long_blocks: u32, is_urgent: bool) -> Result<impl FnMut() -> f64, Error> {
    let (mut lowest, mut highest) = (0, 0);
    // SAFETY: it writes two integers to locals.
    ok(unsafe { sys::cuCtxGetStreamPriorityRange(&mut lowest, &mut highest) });

    let (mut program, idle) = (Program::on_gpu("priorities", comm, gpu), gpu.module(SOURCE)?.kernel("idle")?);
    let (rest, result) = (program.buffer("rest", vec![0u8]), program.host_buffer("result", vec![0u8]));
    let short_priority = if is_urgent { highest } else { lowest };
    for (name, output, blocks, wanted) in [("long", rest, long_blocks, lowest), ("short", result, 1, short_priority)] {
        let idle = idle.clone();
        program.device(name).writes(output).launch(move |op| {
            let mut priority = 0;
            // SAFETY: the stream is alive, and the argument has the kernel's type.
            unsafe {
                ok(sys::cuStreamGetPriority(op.stream().cast(), &mut priority));
                assert_eq!(priority, wanted, "the priority of the stream of {name:?}");
                op.launch(&idle, [blocks, 1, 1], [THREADS, 1, 1], [&MICROSECONDS_PER_BLOCK])
            }
        });
    }
    let arrived = Rc::new(Cell::new(Instant::now()));
    let noted = Rc::clone(&arrived);
    program.host("arrive").reads(result).run(move |_| noted.set(Instant::now()));
    program.baseline([("long", 0), ("short", 1), ("arrive", 0)]);
    if is_urgent {
        program.high_priority(1);
    }
    let mut step = program.build()?;
    Ok(move || {
        let start = Instant::now();
        step.run().expect("the step runs");
        (arrived.get() - start).as_secs_f64()
    })
}

/// A priority is only a hint to the GPU, so no gain is required.
pub fn check(comm: &Comm, gpu: &Gpu, small: bool) -> Result<(), Error> {
    let blocks = if small { 2 } else { MANY_BLOCKS };
    let (mut high, mut normal) = (latency(comm, gpu, blocks, true)?, latency(comm, gpu, blocks, false)?);
    let [high, normal] = interleave(ROUNDS, Duration::ZERO, [&mut high, &mut normal]);
    conclude([("priority", row("a short kernel beside a long one", &high, &[("normal priority", &normal)]))]);
    Ok(())
}
