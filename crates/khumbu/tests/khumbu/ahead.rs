//! Steps that run ahead give the bits of steps that run one at a time, and tuning finds what they gain.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use khumbu::graph::{Process, Space};
use khumbu::{Buffer, Comm, Context, Error, Program, Region, Step, Tuner};
use khumbu_testkit::within;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::loops::mix;

const LENGTH: usize = 8;

/// A body that makes all of `to` depend on itself and on all of `from`. One that sleeps gets a thread of its own.
fn kernel(from: Region<u64>, to: Region<u64>, sleeps: bool) -> impl Fn(&Context) + Send {
    move |op| {
        let hash = op.read(from).iter().copied().fold(1, mix);
        if sleeps {
            std::thread::sleep(Duration::from_micros(100));
        }
        op.write(to).iter_mut().for_each(|value| *value = mix(*value, hash));
    }
}

/// All ranks have the same ops, but each with regions of its own.
fn random_program(comm: &Comm, seed: u64) -> (Program, Vec<Buffer<u64>>) {
    let (mut shared, mut own) = (SmallRng::seed_from_u64(seed), SmallRng::seed_from_u64(mix(seed, comm.rank() as u64)));
    let (mut program, rank, ranks) = (Program::new("random", comm), comm.rank(), comm.size());
    let buffers = Vec::from_iter((0..5).map(|index| {
        program.buffer(&format!("buffer{index}"), (0..LENGTH).map(|_| own.random()).collect::<Vec<u64>>())
    }));
    for index in 0..shared.random_range(3..9) {
        // Each of the first three buffers is used, so that it can be swapped.
        let source = if index < 3 { index } else { shared.random_range(0..5) };
        let [from, to] = [source, (source + shared.random_range(1..5)) % 5].map(|buffer| {
            let start = own.random_range(0..LENGTH - 1);
            buffers[buffer].part(start..start + 2)
        });
        let (name, body) = (format!("op{index}"), kernel(from, to, shared.random_bool(0.3)));
        match shared.random_range(0..8) {
            0 | 1 => {
                program.post(&name, &name).reads(from).writes(to).run(move |op| {
                    op.receive(to, (rank + 1) % ranks).and_then(|()| op.send(from, (rank + ranks - 1) % ranks))
                });
                program.wait(&format!("{name}_done"), &name);
            }
            2 => drop(program.host(&name).reads(from).writes(to).run(move |op| body(op))),
            3 => drop(program.host(&name).reads(from).writes(to).collective().run(move |op| {
                op.write(to)[0] = op.comm().allreduce(op.read(from)[0], khumbu::comm::Max)?;
                Ok::<(), Error>(())
            })),
            _ => drop(program.device(&name).reads(from).writes(to).run(body)),
        }
    }
    (0..shared.random_range(0..3)).for_each(|first| program.swap_each_step(buffers[first], buffers[first + 1]));
    (program, buffers)
}

fn state(step: &mut Step, buffers: &[Buffer<u64>]) -> Vec<Vec<u64>> {
    buffers.iter().map(|&buffer| step.buffers().get(buffer).to_vec()).collect()
}

/// Returns how many of the sampled schedules had a late wait, and so a message in flight from one step to the next.
fn agrees_with_one_step_at_a_time(comm: &Comm, seed: u64) -> Result<usize, Error> {
    let (program, plain_buffers) = random_program(comm, seed);
    let mut plain = program.build()?;
    let (mut program, buffers) = random_program(comm, seed);
    program.run_ahead();
    let mut step = program.build()?;
    let (space, mut rng, mut in_flight) = (Space::new(step.graph(), 3)?, SmallRng::seed_from_u64(seed), 0);
    for _ in 0..6 {
        let schedule = space.sample(&mut |count| rng.random_range(0..count));
        step.load(&schedule)?;
        for _ in 0..rng.random_range(1..14) {
            plain.run()?;
            if rng.random_bool(0.9) { step.launch()? } else { step.run()? }
        }
        step.finish()?;
        let words = step.graph().describe(&schedule);
        assert!(state(&mut step, &buffers) == state(&mut plain, &plain_buffers), "seed {seed}: {words:#?}");
        in_flight += usize::from(words.iter().any(|(_, text)| text.ends_with("_done, of the step before")));
    }
    Ok(in_flight)
}

#[test]
fn random_cyclic_schedules_give_the_declared_orders_bits_over_many_steps() {
    let seeds = std::env::var("KHUMBU_AHEAD_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let of_seed = |seed: u64| khumbu::launch(1 + seed as usize % 3, |comm| agrees_with_one_step_at_a_time(&comm, seed));
    let in_flight: usize = within(600, move || (0..seeds).map(|seed| of_seed(seed).unwrap()[0]).sum());
    assert!(in_flight >= 30, "only {in_flight} schedules had a message in flight across steps");
}

/// Each step makes `new` one more than `old`, and the two are then swapped.
fn counter(body: impl Fn() + Send + 'static) -> (Program, Buffer<u64>, Buffer<u64>) {
    let mut program = Program::new("counter", &Comm::alone());
    let [old, new] = ["old", "new"].map(|name| program.buffer(name, vec![0]));
    program.device("add").reads(old).writes(new).run(move |op| {
        body();
        op.write(new)[0] = op.read(old)[0] + 1;
    });
    program.swap_each_step(old, new);
    program.run_ahead();
    (program, old, new)
}

#[test]
fn a_launch_returns_before_its_step_is_done_and_a_run_after() {
    within(60, || {
        let (allow, allowed) = mpsc::channel();
        let (program, old, _) = counter(move || allowed.recv().unwrap());
        let mut step = program.build().unwrap();
        step.launch().unwrap();
        step.launch().unwrap();
        (0..3).for_each(|_| allow.send(()).unwrap());
        step.run().unwrap();
        assert_eq!(step.buffers().get(old), [3]);
    });
}

#[test]
fn the_buffers_are_out_of_reach_until_the_steps_are_finished_and_outlive_them() {
    within(60, || {
        let runs = Arc::new(AtomicU64::new(0));
        let counted = Arc::clone(&runs);
        let mut step = counter(move || _ = counted.fetch_add(1, SeqCst)).0.build().unwrap();
        step.launch().unwrap();
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| _ = step.buffers())).unwrap_err();
        assert!(panic.downcast_ref::<&str>().unwrap().contains("call `finish` first"));
        drop(step);
        assert_eq!(runs.load(SeqCst), 1);
    });
}

#[test]
fn mistakes_are_refused_with_their_causes() {
    let mut program = Program::new("plain", &Comm::alone());
    program.device("idle").run(|_| ());
    assert!(program.build().unwrap().launch().unwrap_err().to_string().contains("call `run_ahead`"));

    let (mut program, old, _) = counter(|| ());
    let longer = program.buffer("longer", vec![0, 0]);
    program.swap_each_step(old, longer);
    assert!(program.build().err().unwrap().to_string().contains("are swapped, but differ in shape"));

    let uneven = khumbu::launch(2, |comm| {
        let mut program = Program::new("uneven", &comm);
        program.device("idle").run(|_| ());
        if comm.rank() == 1 {
            program.run_ahead();
        }
        program.build().map(drop)
    });
    assert!(uneven.unwrap_err().to_string().contains("runs ahead, but on a lower rank it does not"));

    let mut step = counter(|| panic!("planted")).0.build().unwrap();
    assert!(step.launch().and_then(|()| step.finish()).unwrap_err().to_string().contains("planted"));
}

/// A kernel, and a host op that looks at its result. Each sleeps, so that a step takes half as long if they overlap.
fn looked_at() -> (Step, Buffer<u64>, Rc<Cell<u64>>) {
    const PAUSE: Duration = Duration::from_millis(3);
    let ((mut program, old, new), seen) = (counter(|| std::thread::sleep(PAUSE)), Rc::new(Cell::new(0)));
    let noted = Rc::clone(&seen);
    program.host("look").reads(new).run(move |op| {
        std::thread::sleep(PAUSE);
        noted.set(op.read(new)[0]);
    });
    (program.build().unwrap(), old, seen)
}

#[test]
fn tuning_makes_the_host_op_late_and_leaves_the_buffers_as_they_were() {
    within(300, || {
        let (mut step, old, seen) = looked_at();
        step.run().unwrap();
        let address = step.buffers().get(old).as_ptr();
        let run = Tuner::on(&mut step).trials(3).race_rounds(0).tune().unwrap().unwrap();
        let is_overlapped = |words: Vec<(String, String)>| {
            let place = |text: &str| words.iter().position(|(_, own)| own == text);
            place("add") < place("look, of the step before")
        };
        assert!(run.timed().any(|(_, schedule, _)| is_overlapped(run.graph.describe(schedule))));
        assert!(khumbu::explain::report(&run).contains("Steps run ahead"));
        assert_eq!((step.buffers().get(old).as_ptr(), step.buffers().get(old)[0]), (address, 1));
        (0..5).for_each(|_| step.launch().unwrap());
        step.finish().unwrap();
        assert_eq!((step.buffers().get(old)[0], seen.get()), (6, 6));
        assert_eq!(Tuner::on(&mut step).check().unwrap(), [""; 0]);
    });
}

#[test]
fn tuning_in_a_time_loop_takes_each_step_once() {
    within(300, || {
        let (mut step, old, seen) = looked_at();
        let mut online = Tuner::on(&mut step).online(100).unwrap();
        (0..111).for_each(|_| online.launch(&mut step).unwrap());
        step.finish().unwrap();
        assert!(online.is_settled() && online.record().unwrap().trials.len() > 1);
        assert_eq!((step.buffers().get(old)[0], seen.get()), (111, 111));
    });
}

#[test]
fn tuning_names_state_that_neighbouring_steps_share_without_declaring_it() {
    within(60, || {
        let (mut program, hidden) = (Program::new("hidden", &Comm::alone()), Arc::new(AtomicU64::new(0)));
        let [ready, sum] = ["ready", "sum"].map(|name| program.buffer(name, vec![0u64]));
        let (set, got, reset) = (Arc::clone(&hidden), Arc::clone(&hidden), hidden);
        // The swap lets the next step's `tick` pass this step's `add`.
        let spare = program.buffer("spare", vec![0u64]);
        program.host("tick").writes(ready).run(move |_| _ = set.fetch_add(1, SeqCst));
        program.device("keep").reads(spare).run(|_| ());
        program.device("add").reads(ready).writes(sum).run(move |op| {
            std::thread::sleep(Duration::from_millis(50));
            op.write(sum)[0] += got.load(SeqCst);
        });
        program.swap_each_step(ready, spare);
        program.on_reset(move |_| reset.store(0, SeqCst));
        program.run_ahead();
        let refusal = Tuner::new(program).trials(2).tune().err().unwrap().to_string();
        assert!(refusal.contains("steps that run ahead") && refusal.contains("do not declare"), "{refusal}");
    });
}
