//! Programs without `unsafe` that panic in awkward places, and must still see only their own data.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::time::Duration;

use khumbu::{Comm, Program};
use khumbu_testkit::within;

#[test]
fn rebinding_a_host_buffer_returns_just_its_elements() {
    for length in [0, 4, 683, 5000] {
        let mut program = Program::new("rebind", &Comm::alone());
        let a = program.host_buffer("a", (0..length).map(|index| [index, 1, 2]).collect::<Vec<[u16; 3]>>());
        program.host("add").writes(a).run(move |op| op.write(a).iter_mut().for_each(|triple| triple[1] += 10));
        let mut step = program.build().unwrap();
        step.run().unwrap();
        let old = step.buffers().rebind(a, vec![[0; 3]; length.into()]);
        assert_eq!(old, (0..length).map(|index| [index, 11, 2]).collect::<Vec<_>>());
        step.run().unwrap();
        assert_eq!(step.buffers().rebind(a, old), vec![[0, 10, 0]; length.into()]);
    }
}

#[test]
fn a_program_whose_compound_was_cut_short_is_refused() {
    let mut program = Program::new("nested", &Comm::alone());
    program.device("first").run(|_| ());
    let cut = catch_unwind(AssertUnwindSafe(|| _ = program.compound("optional", |_| panic!("planted"))));
    program.device("second").run(|_| ());
    assert!(cut.is_err() && program.build().err().unwrap().to_string().contains(r#""optional" is never ended"#));

    let mut program = Program::new("replaced", &Comm::alone());
    program.compound("swap", |program| *program = Program::new("other", &Comm::alone()));
    program.device("second").run(|_| ());
    assert!(program.build().err().unwrap().to_string().contains("was replaced"));
}

#[test]
fn a_panic_whose_payload_panics_only_fails_the_step() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("planted again")
        }
    }
    for on_host in [true, false] {
        within(60, move || {
            let mut program = Program::new("payload", &Comm::alone());
            let a = program.buffer("a", vec![0u64; 64]);
            let (started, has_started) = std::sync::mpsc::channel();
            program.device("slow").writes(a).run(move |op| {
                started.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                op.write(a).fill(7);
            });
            let explode = move || -> () {
                has_started.recv().unwrap();
                panic_any(Bomb)
            };
            if on_host {
                program.host("bomb").run(move |_| explode());
            } else {
                program.device("bomb").run(move |_| explode());
            }
            program.baseline([("slow", 0), ("bomb", 1)]);
            let mut step = program.build().unwrap();
            assert!(step.run().unwrap_err().to_string().contains(r#"op "bomb" failed: panicked"#));
            assert_eq!(step.buffers().get(a), [7; 64], "the stream was still at work");
        });
    }
}

#[test]
fn a_collective_overlaps_no_device_op_that_communicates() {
    let mut program = Program::new("nccl", &Comm::alone());
    program.device("nccl").communicates("c").run(|_| ());
    program.host("reduce").collective().run(|op| op.comm().barrier());
    assert!(program.build().unwrap().graph().dag(&[]).precedes(0, 1));
}
