//! Steps that run ahead, on the host device with a GPU's latencies simulated. No GPU is involved.

mod by_hand;
mod kernels;

use std::time::Duration;

use khumbu::{Buffer, Comm, Error, Program, Tuned, Tuner};
use khumbu_benchmarks::{conclude, interleave, row, time};

/// From issuing a kernel on an idle stream to its start, and from an event to the return of a host that waits for it.
/// These are assumed, and not measured on any GPU.
const LAUNCH: Duration = Duration::from_micros(5);
const WAKE_UP: Duration = Duration::from_micros(5);

const TRIALS: usize = 20;
const STEPS: usize = 2000;
const ROUNDS: usize = 31;
/// Long enough for the last contender's thread to stop spinning.
const PAUSE: Duration = Duration::from_millis(20);

struct Contender {
    step: Tuned,
    old: Buffer<f64>,
    total: Buffer<f64>,
}

fn tuned(runs_ahead: bool) -> Result<Contender, Error> {
    let mut program = Program::new("jacobi", &Comm::alone());
    let [old, new] = ["old", "new"].map(|name| program.buffer(name, kernels::first_grid()));
    let [change, total] = ["change", "total"].map(|name| program.buffer(name, vec![0.0]));
    program.device("relax").reads(old).writes(new).run(move |op| kernels::relax(op.read(old), op.write(new)));
    program.device("wrap").writes(new).run(move |op| kernels::wrap(op.write(new)));
    program.device("change").reads(old).reads(new).writes(change).run(move |op| {
        op.write(change)[0] = kernels::change(op.read(old), op.read(new));
    });
    program.host("watch").reads(change).writes(total).run(move |op| {
        kernels::watch(&mut op.write(total)[0], op.read(change)[0]);
    });
    program.swap_each_step(old, new);
    if runs_ahead {
        program.run_ahead();
    }
    khumbu_runtime::simulate_latencies(&mut program, LAUNCH, WAKE_UP);
    // The simulated device has one core, as the host needs the other. A second stream would only share it.
    let step = Tuner::new(program).streams(1).trials(TRIALS).tune()?;
    Ok(Contender { step, old, total })
}

fn main() -> Result<(), Error> {
    println!("Simulated: the host device, with {LAUNCH:?} to launch a kernel and {WAKE_UP:?} to wake the host.");
    let (mut ahead, mut on_host, mut by_hand) = (tuned(true)?, tuned(false)?, by_hand::Pipeline::new());
    println!("The schedule that runs ahead:");
    for (lane, action) in ahead.step.graph().describe(ahead.step.schedule()) {
        println!("  {lane:9} {action}");
    }

    let per_step = |work: &mut dyn FnMut()| time(1, work) / STEPS as f64;
    let [ours, ending_on_host, written_by_hand] = interleave(
        ROUNDS,
        PAUSE,
        [
            &mut || {
                per_step(&mut || {
                    (0..STEPS).try_for_each(|_| ahead.step.launch()).and_then(|()| ahead.step.finish()).unwrap();
                })
            },
            &mut || per_step(&mut || (0..STEPS).try_for_each(|_| on_host.step.run()).unwrap()),
            &mut || per_step(&mut || by_hand.run(STEPS as u64)),
        ],
    );
    for Contender { step, old, total } in [&mut ahead, &mut on_host] {
        let is_same = step.buffers().get(*old) == by_hand.old && step.buffers().get(*total) == [by_hand.total];
        assert!(is_same, "the contenders' results differ");
    }
    conclude([
        ("ahead", row("against ending on the host", &ours, &[("tuned", &ending_on_host)])),
        ("by_hand", row("against the pipeline by hand", &ours, &[("by hand", &written_by_hand)])),
    ]);
    Ok(())
}
