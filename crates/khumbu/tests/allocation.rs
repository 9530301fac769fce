//! Running a compiled schedule allocates nothing. This is a binary of its own, to count alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use khumbu::Program;
use khumbu::graph::{Process, Space};

struct Counting;
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn steps_allocate_nothing() {
    let test = |ranks: usize| {
        let together = Barrier::new(ranks);
        khumbu::launch(ranks, |comm| {
            let (mut program, peer) = (Program::new("ring", &comm), (comm.rank() + 1) % ranks);
            let [out, incoming, other] = ["out", "in", "other"].map(|name| program.buffer(name, vec![0.0; 2000]));
            program
                .device("pack")
                .writes(out)
                .run(move |op| op.pool().range(0..2000).for_each_mut(op.write(out), |i, x| *x = i as f64));
            program.device("sleep").writes(other).run(|_| std::thread::sleep(std::time::Duration::from_micros(50)));
            program
                .post("exchange", "x")
                .reads(out)
                .writes(incoming)
                .run(move |op| op.receive(incoming, peer).and(op.send(out, peer)));
            program.wait("wait", "exchange");
            program
                .device("use")
                .reads(incoming)
                .writes(other)
                .run(move |op| op.write(other).copy_from_slice(op.read(incoming)));
            let mut step = program.build()?;
            for seed in 0..6 {
                step.load(&Space::new(step.graph(), 2)?.sample(&mut |count| seed % count))?;
                (0..5).try_for_each(|_| step.run())?;
                // Threads that were just started allocate their own state.
                std::thread::sleep(std::time::Duration::from_millis(100));
                together.wait();
                let before = ALLOCATIONS.load(SeqCst);
                (0..100).try_for_each(|_| step.run())?;
                let after = ALLOCATIONS.load(SeqCst);
                together.wait();
                assert_eq!(after, before);
            }
            Ok(())
        })
    };
    khumbu_testkit::within(120, move || test(1).and(test(2)).unwrap());
}
