//! A schedule is right with all its syncs, and wrong without any one of them.
//!
//! This shows that the other checks can fail: the delays in their kernels do expose a missing sync on this GPU.
//! Khumbu refuses to load an illegal schedule, so the actions of its own are issued by hand.

use cudarc::driver::sys;
use khumbu::cuda::Gpu;
use khumbu::graph::Action;
use khumbu::{Comm, Error};

use crate::by_hand::{ByHand, CELLS, Mix, ok, program};

/// Each op takes the result of the one before, on another stream.
const CHAIN: [Mix; 3] =
    [Mix { cells: [0, 0, 1], stream: 0 }, Mix { cells: [1, 1, 2], stream: 1 }, Mix { cells: [2, 2, 3], stream: 2 }];
/// Each op makes 4x + 1 of its input x, and the first input is 0.
const RESULT: u64 = 21;
/// The op that a wait is for takes this long, which is ample for all later ones to overtake it.
const SLOW_MICROSECONDS: u32 = 50_000;

pub fn check(comm: &Comm, gpu: &Gpu) -> Result<(), Error> {
    let actions = program(comm, gpu, &CHAIN)?.schedule().actions.clone();
    let mut pinned = std::ptr::null_mut();
    // SAFETY: it writes an address to a local. The GPU reaches pinned memory, which is never freed.
    let by_hand = unsafe {
        ok(sys::cuMemHostAlloc(&mut pinned, size_of::<[u64; CELLS]>(), 0));
        ByHand::new(pinned as u64)?
    };
    let cells = pinned.cast::<u64>();

    let result_of = |actions: &[Action], slow: usize| {
        // SAFETY: the GPU is idle.
        unsafe { cells.write_bytes(0, CELLS) };
        for &action in actions {
            match action {
                Action::Device { op, .. } => by_hand.launch(CHAIN[op], if op == slow { SLOW_MICROSECONDS } else { 0 }),
                Action::Record { event, stream } => by_hand.record(event, stream),
                Action::StreamWait { event, stream } => by_hand.stream_wait(event, stream),
                Action::HostWait { event } => by_hand.host_wait(event),
                _ => unreachable!("the chain has no host op"),
            }
        }
        // SAFETY: the cell exists. The GPU may still be writing it, so the read is volatile.
        let result = unsafe { cells.add(CHAIN.len()).read_volatile() };
        // SAFETY: the context is current.
        ok(unsafe { sys::cuCtxSynchronize() });
        result
    };

    let waits = Vec::from_iter((0..actions.len()).filter(|&place| actions[place].awaited().is_some()));
    assert_eq!(waits.len(), CHAIN.len(), "one wait follows each op");
    for (awaited, place) in waits.into_iter().enumerate() {
        assert_eq!(result_of(&actions, awaited), RESULT, "with every sync");
        let mut without = actions.clone();
        let removed = without.remove(place);
        let wrong = result_of(&without, awaited);
        assert_ne!(wrong, RESULT, "nothing shows that {removed:?} is missing");
        println!("without {removed:?}, the result is {wrong} and not {RESULT}");
    }
    Ok(())
}
