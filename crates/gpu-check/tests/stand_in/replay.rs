//! Schedules that replay.

use std::cell::Cell;
use std::rc::Rc;

use khumbu::cuda::{CudaContext, Gpu};
use khumbu::graph::{Issue, Schedule};
use khumbu::search::{DepthFirst, Random};
use khumbu::{Buffer, Comm, Error, Program, Step, Tuner};
use khumbu_gpu_check::conformance::SOURCE;

use crate::{alone, calls};

/// A program with three cells.
fn start(comm: &Comm, gpu: &Gpu) -> (Program, [Buffer<u64>; 3]) {
    let mut program = Program::on_gpu("replayed", comm, gpu);
    let cells = [("a", 1), ("b", 2), ("c", 3)].map(|(name, value)| program.buffer(name, vec![value]));
    (program, cells)
}

/// Adds a replayable op that mixes `from` into `to`, as many times as `times` says.
fn add_mix(
    program: &mut Program,
    name: &str,
    [from, to]: [Buffer<u64>; 2],
    mut times: impl FnMut() -> Result<usize, Error> + 'static,
) -> Result<(), Error> {
    let kernel = program.gpu().unwrap().module(SOURCE)?.kernel("mix")?;
    // SAFETY: the types are the kernel's, and it reaches one element of each.
    let launch = move |op: &CudaContext| unsafe {
        op.launch(&kernel, [1; 3], [1; 3], [&op.read(from), &op.read(from), &op.write(to), &0u32])
    };
    program
        .device(name)
        .reads(from)
        .writes(to)
        .launch(move |op| (0..times()?).try_for_each(|_| launch(op)))
        .replayable();
    Ok(())
}

/// The first two ops, replayed on two streams.
fn side_by_side(step: &Step) -> Schedule {
    let order = [0, 1].map(|op| Issue { op, stream: Some(op) });
    step.graph().place(step.graph().choose(|_| 1), &order)
}

fn count(calls: &[Vec<String>], name: &str) -> usize {
    calls.iter().filter(|call| call[0] == name).count()
}

/// For each trial of a tuning on one stream: whether it replays, and why it failed.
fn trials(program: Program) -> Result<Vec<(bool, Option<String>)>, Error> {
    let mut step = program.build()?;
    let tuner = Tuner::on(&mut step).streams(1).solver(|space| DepthFirst::new(space, 0)).race_rounds(0);
    let run = tuner.tune()?.unwrap();
    step.run()?;
    Ok(run.trials.into_iter().map(|trial| (run.graph.replays(&trial.schedule), trial.outcome.err())).collect())
}

#[test]
fn random_schedules_give_the_bits_of_the_declared_order() {
    let test = |comm: Comm| {
        calls();
        Ok((khumbu_gpu_check::replay::run(&comm, 40)?, count(&calls(), "cuGraphLaunch")))
    };
    let (schedules, launches) = alone(1, test).unwrap()[0];
    assert!(schedules > 100 && launches > 7 * schedules, "{schedules} schedules made {launches} launches");
}

#[test]
fn a_step_is_one_launch_of_the_graph_for_its_addresses() {
    let test = |comm: Comm| {
        let (mut program, [a, b, c]) = start(&comm, &Gpu::open(&comm)?);
        add_mix(&mut program, "left", [a, b], || Ok(1))?;
        add_mix(&mut program, "right", [a, c], || Ok(1))?;
        program.swap_each_step(a, b);
        program.run_ahead();
        let mut step = program.build()?;
        let mut schedule = side_by_side(&step);
        schedule.high_priority = 0b10;
        step.load(&schedule)?;
        calls();
        (0..3).try_for_each(|_| step.launch())?;
        assert_eq!(count(&calls(), "cuGraphInstantiateWithFlags"), 2);

        step.load(&step.graph().default_schedule())?;
        step.load(&schedule)?;
        calls();
        (0..4).try_for_each(|_| step.launch())?;
        let mut made = calls();
        made.retain(|call| call[0] != "cuStreamQuery");
        // The words are the stream, the executable, and how many of its kernels have high priority.
        assert!(made.iter().all(|call| call[0] == "cuGraphLaunch" && call[3] == "1"), "{made:?}");
        assert!(made.len() == 4 && made[0] != made[1] && made[..2] == made[2..], "{made:?}");
        step.finish()
    };
    alone(1, test).unwrap();
}

#[test]
fn a_buffer_that_is_rebound_gets_a_graph_of_its_own() {
    let test = |comm: Comm| {
        let (mut program, [a, b, c]) = start(&comm, &Gpu::open(&comm)?);
        let spares = Vec::from_iter((0..20).map(|spare| program.buffer(&format!("spare{spare}"), vec![spare])));
        add_mix(&mut program, "left", [a, b], || Ok(1))?;
        add_mix(&mut program, "right", [a, c], || Ok(1))?;
        let (mut step, mut expected) = (program.build()?, 2u64);
        step.load(&side_by_side(&step))?;
        // There are more sets of addresses than graphs are kept for.
        for &spare in spares.iter().chain(&spares) {
            step.buffers().swap(a, spare);
            expected = expected.wrapping_mul(31).wrapping_add(4 * step.buffers().to_vec(a)?[0] + 1);
            step.run()?;
            assert_eq!(step.buffers().to_vec(b)?, [expected]);
        }
        Ok(())
    };
    alone(1, test).unwrap();
}

#[test]
fn a_capture_that_fails_on_one_rank_costs_only_its_trial() {
    for heeds_the_error in [true, false] {
        let test = move |comm: Comm| {
            let gpu = Gpu::open(&comm)?;
            let ((mut program, [a, b, _]), allocates) = (start(&comm, &gpu), comm.rank() == 2);
            add_mix(&mut program, "greedy", [a, b], move || match allocates.then(|| gpu.upload(&[0u8])) {
                Some(Err(error)) if heeds_the_error => Err(error),
                Some(Err(_)) => Ok(0),
                _ => Ok(1),
            })?;
            let mut step = program.build()?;
            let run =
                Tuner::on(&mut step).streams(1).solver(|space| DepthFirst::new(space, 0)).race_rounds(0).tune()?;
            step.run()?;
            Ok(run.map(|run| Vec::from_iter(run.trials.into_iter().map(|trial| trial.outcome.err()))))
        };
        let causes = alone(3, test).unwrap().remove(0).unwrap();
        let [None, Some(cause)] = &causes[..] else { panic!("{causes:?}") };
        let what = if heeds_the_error { "failed: cannot allocate" } else { "made a call that a capture forbids" };
        assert!(cause.contains(&format!(r#"capturing a graph: op "greedy" {what}"#)), "{cause}");
    }
}

#[test]
fn a_capture_that_fails_is_not_held_against_later_trials_or_their_values() {
    let test = |comm: Comm| {
        let gpu = Gpu::open(&comm)?;
        let ((mut program, [a, b, _]), last_error) = (start(&comm, &gpu), Cell::new(None));
        program.parameter("block", 0..8);
        // As with `cudaGetLastError`, an error is kept until the next call asks for it.
        add_mix(&mut program, "greedy", [a, b], move || {
            last_error.replace(gpu.upload(&[0u8]).err()).map_or(Ok(1), Err)
        })?;
        let mut step = program.build()?;
        let tuner = Tuner::on(&mut step).streams(1).solver(|space| Random::new(space, 0));
        let run = tuner.trials(16).race_rounds(0).tune()?.unwrap();
        step.run()?;
        Ok(Vec::from_iter(run.trials.iter().map(|trial| (run.graph.replays(&trial.schedule), trial.outcome.is_err()))))
    };
    let trials = alone(1, test).unwrap().remove(0);
    assert!(trials.len() > 10 && trials.iter().all(|(replays, fails)| replays == fails), "{trials:?}");
}

#[test]
fn an_op_that_counts_its_calls_is_not_replayed() {
    let test = |comm: Comm| {
        let ((mut program, [a, b, _]), steps) = (start(&comm, &Gpu::open(&comm)?), Rc::new(Cell::new(0)));
        let counter = Rc::clone(&steps);
        add_mix(&mut program, "counting", [a, b], move || Ok(1 + counter.replace(counter.get() + 1) % 2))?;
        program.on_reset(move |_| steps.set(0));
        trials(program)
    };
    let trials = alone(1, test).unwrap().remove(0);
    let [(false, None), (true, Some(cause))] = &trials[..] else { panic!("{trials:?}") };
    assert!(cause.contains("wrong after 4 replayed steps"), "{cause}");
}

#[test]
fn only_a_gpu_program_that_asks_for_it_has_the_choice_and_then_its_copies_are_replayed() {
    let test = |comm: Comm| {
        let gpu = Gpu::open(&comm)?;
        let replayable = |mut program: Program, asks: bool| {
            let [a, b] = ["a", "b"].map(|name| program.buffer(name, vec![0u8]));
            program.copy("copy", a, b);
            let own = program.device("own").run_or_launch(|_| (), |_| ());
            if asks {
                own.replayable();
            }
            program.build().map(|step| step.graph().ops().iter().filter(|op| op.replayable).count())
        };
        let on_gpu = || Program::on_gpu("p", &comm, &gpu);
        Ok([replayable(on_gpu(), true)?, replayable(on_gpu(), false)?, replayable(Program::new("p", &comm), true)?])
    };
    assert_eq!(alone(1, test).unwrap()[0], [2, 0, 0]);
}

#[test]
fn an_older_run_loads_and_resumes_and_only_a_tuning_tries_replay() {
    let test = |comm: Comm| {
        let (gpu, folder) = (Gpu::open(&comm)?, tempfile::tempdir().unwrap());
        let build = |is_replayable: bool| {
            let (mut program, [a, b, _]) = start(&comm, &gpu);
            let copy = program.copy("copy", a, b);
            if is_replayable {
                copy.replayable();
            }
            program.build()
        };
        let tune = |step: &mut Step| {
            let tuner = Tuner::on(step).streams(1).solver(|space| DepthFirst::new(space, 0));
            tuner.race_rounds(0).resume(folder.path()).tune()
        };
        tune(&mut build(false)?)?;
        let mut step = build(true)?;
        khumbu::load_schedule(&mut step, folder.path())?;

        calls();
        let mut online = Tuner::on(&mut step).online(40)?;
        (0..40).try_for_each(|_| online.step(&mut step))?;
        assert_eq!(count(&calls(), "cuStreamBeginCapture_v2"), 0);

        tune(&mut step)?;
        assert!(count(&calls(), "cuStreamBeginCapture_v2") > 0);
        let run = khumbu::store::load_run(folder.path()).unwrap();
        Ok(Vec::from_iter(run.timed().map(|(_, schedule, _)| run.graph.replays(schedule))))
    };
    assert_eq!(alone(1, test).unwrap()[0], [false, true]);
}
