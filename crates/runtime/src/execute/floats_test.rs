//! Tests that ops run in the [floating-point environment](crate::device::floats) of their caller.

use std::ffi::c_int;
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex};

use crate::DefaultFloats;
use crate::Program;

const INVALID: c_int = 1;
const OVERFLOW: c_int = 8;
const UPWARD: c_int = 0x800;

unsafe extern "C" {
    safe fn feenableexcept(exceptions: c_int) -> c_int;
    safe fn fegetexcept() -> c_int;
    safe fn feclearexcept(exceptions: c_int) -> c_int;
    safe fn fetestexcept(exceptions: c_int) -> c_int;
    safe fn fesetround(mode: c_int) -> c_int;
}

fn third() -> f64 {
    black_box(black_box(1.0) / black_box(3.0))
}

#[test]
fn ops_have_the_users_mode_on_any_thread_and_traps_unless_those_are_masked() {
    khumbu_testkit::within(60, || {
        let mut program = Program::new("traps", &khumbu_comm::Comm::alone());
        let (seen, meeting) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Barrier::new(2)));
        let (sender, on_stream) = (Arc::clone(&seen), Arc::clone(&meeting));
        program.device("on a stream's thread").run(move |_| {
            sender.lock().unwrap().push((fegetexcept(), third()));
            black_box(black_box(f64::MAX) * 2.0);
            if crate::are_traps_masked() {
                black_box(black_box(0.0) * f64::INFINITY);
            }
            on_stream.wait();
        });
        let sender = Arc::clone(&seen);
        program.host("on the caller's").run(move |_| {
            // Sleeping makes it worth waking the stream's thread in every step.
            std::thread::sleep(std::time::Duration::from_millis(5));
            meeting.wait();
            sender.lock().unwrap().push((fegetexcept(), third()));
        });
        let mut step = program.build().unwrap();

        let nearest = third();
        feclearexcept(INVALID | OVERFLOW);
        feenableexcept(INVALID);
        fesetround(UPWARD);
        for (traps, enabled, raised) in [(false, 0, 0), (true, INVALID, OVERFLOW)] {
            let own = DefaultFloats::enter();
            step.set_traps(traps);
            step.run().unwrap();
            assert_eq!(third(), nearest);
            black_box(black_box(0.0) * f64::INFINITY);
            drop(own);
            assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), [(enabled, nearest.next_up()); 2]);
            assert_eq!((fegetexcept(), fetestexcept(INVALID | OVERFLOW)), (INVALID, raised));
        }
    });
}
