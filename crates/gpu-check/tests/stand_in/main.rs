//! The calls that the CUDA device makes, as a stand-in for the driver records them.

mod baselines;
mod lifetimes;
mod races;
mod replay;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::{Mutex, Once};

use cudarc::driver::sys;
use khumbu::cuda::Gpu;
use khumbu::graph::Action;
use khumbu::search::DepthFirst;
use khumbu::{Comm, Error, Program, Tuner};
use khumbu_gpu_check::conformance::{SOURCE, Trial};
use khumbu_gpu_check::schedules;
use khumbu_testkit::within;

/// How many the stand-in has.
const GPUS: i32 = 2;

fn control<R>(name: &str, argument: i64) -> R {
    // SAFETY: each of the stand-in's own functions takes one integer or none, and callers name its result.
    unsafe { sys::culib().get::<extern "C" fn(i64) -> R>(format!("stand_in_{name}").as_bytes()) }.unwrap()(argument)
}

/// The calls since the last time, each as its words.
fn calls() -> Vec<Vec<String>> {
    // SAFETY: it is a C string, which stays until the next call.
    let text = unsafe { CStr::from_ptr(control::<*const c_char>("record", 0)) }.to_str().unwrap();
    text.lines().map(|line| line.split(' ').map(String::from).collect()).collect()
}

/// Runs `test` with the driver to itself, and checks that it has no race and leaves nothing behind but streams.
fn alone<R: Send + 'static>(
    ranks: usize,
    test: impl Fn(Comm) -> Result<R, Error> + Send + Sync + 'static,
) -> Result<Vec<R>, Error> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    // The first handle of a process makes calls that no other does.
    static FIRST: Once = Once::new();
    FIRST.call_once(|| within(60, || khumbu::launch(1, |comm| Gpu::open(&comm).map(drop))).map(drop).unwrap());
    // SAFETY: no test is running.
    let reset = || (0..GPUS).for_each(|gpu| _ = unsafe { sys::cuDevicePrimaryCtxReset_v2(gpu) });
    reset();
    let result = within(300, move || khumbu::launch(ranks, test));
    // A test may have poisoned the context, in which a reset still takes effect.
    reset();
    assert_eq!(["resources", "races"].map(|count| control::<i64>(count, 0)), [0, 0]);
    result
}

#[test]
fn the_calls_of_a_step_are_exactly_its_actions() {
    let test = |comm: Comm| {
        let (gpu, mut urgent) = (Gpu::open(&comm)?, 0);
        for seed in 0..60 {
            let mut trial = Trial::new(&comm, Some(&gpu), seed)?;
            for schedule in schedules(&trial.step, seed, 15) {
                trial.step.load(&schedule)?;
                calls();
                trial.step.run()?;
                let (mut made, mut streams, mut events) = (calls(), BTreeMap::new(), BTreeMap::new());
                // A step first asks whether it must wait for the default stream.
                assert_eq!(made.remove(0), ["cuStreamQuery", "0"]);
                let actions: Vec<_> =
                    schedule.actions.iter().filter(|action| !matches!(action, Action::Host { .. })).collect();
                assert_eq!((made.len(), control::<i64>("queued", 0)), (actions.len(), 0), "{made:?}");
                for (call, &action) in made.iter().zip(actions) {
                    let same = |map: &mut BTreeMap<usize, String>, key, word: usize| {
                        *map.entry(key).or_insert(call[word].clone()) == call[word]
                    };
                    let right = match (action, call[0].as_str()) {
                        (Action::Device { stream, .. }, "cuLaunchKernel") => {
                            schedule.is_urgent(stream) == (call[2] == "-5")
                        }
                        (Action::Device { .. }, "cuMemcpyAsync") => true,
                        (Action::Record { event, .. }, "cuEventRecord") => {
                            same(&mut events, event, 2) && call[3] == "0"
                        }
                        (Action::StreamWait { event, .. }, "cuStreamWaitEvent") => same(&mut events, event, 2),
                        (Action::HostWait { event }, "cuEventSynchronize") => same(&mut events, event, 1),
                        _ => false,
                    };
                    assert!(
                        right && action.stream().is_none_or(|stream| same(&mut streams, stream, 1)),
                        "{action:?} made {call:?}"
                    );
                }
                for map in [streams, events] {
                    assert_eq!(map.values().collect::<std::collections::BTreeSet<_>>().len(), map.len());
                }
                urgent += usize::from(schedule.high_priority != 0);
                trial.verify()?;
            }
        }
        Ok(urgent)
    };
    assert!(alone(1, test).unwrap()[0] > 100);
}

#[test]
fn an_error_at_any_call_surfaces_and_leaks_nothing() {
    let attempt = |place: i64| {
        move |comm: Comm| {
            calls();
            control::<bool>("fail_after", place);
            let work = || {
                let mut trial = Trial::new(&comm, Some(&Gpu::open(&comm)?), 7)?;
                trial.step.load(&schedules(&trial.step, 0, 1)[0])?;
                trial.step.run().and_then(|()| trial.verify())?;
                Tuner::on(&mut trial.step).check()?.pop().map_or(Ok(()), |mistake| Err(Error::Failed(mistake)))
            };
            let outcome = work();
            Ok((control::<bool>("fail_after", -1), outcome, calls()))
        }
    };
    let all = alone(1, attempt(-1)).unwrap().remove(0).2;
    // The check repeats the same calls many times over, so only its beginning and its end are tried.
    // Once it has begun to wait for late work, an attempt takes most of a second, so every fifth call is enough.
    let is_tried = |&place: &usize| place < 240 || (place % 5 == 0 && (place < 400 || place + 100 > all.len()));
    for place in (0..all.len()).filter(is_tried) {
        let (reached, outcome, _) = alone(1, attempt(place as i64)).unwrap().remove(0);
        let (name, said) = (&all[place][0], outcome.err().map(|error| error.to_string()).unwrap_or_default());
        // A release has no caller to return to, and warns on stderr.
        let releases = ["Destroy", "Free", "Unload"].iter().any(|word| name.contains(word));
        assert!(
            reached && (releases || said.contains(&format!("{name} failed: planted error"))),
            "call {place}, {name}: {said}"
        );
    }
}

#[test]
fn the_ranks_of_a_node_take_its_gpus_in_turn() {
    assert_eq!(
        alone(3, |comm| Ok(Gpu::open(&comm)?.name().to_owned())).unwrap(),
        ["Stand-in 0", "Stand-in 1", "Stand-in 0"]
    );
}

#[test]
fn a_step_uses_an_adopted_stream_and_starts_after_the_callers_work() {
    let test = |comm: Comm| {
        let (gpu, mut own) = (Gpu::open(&comm)?, [std::ptr::null_mut(); 2]);
        // SAFETY: the context is current.
        own.iter_mut().for_each(|stream| unsafe { sys::cuStreamCreateWithPriority(stream, 1, 0) }.result().unwrap());
        // SAFETY: the stream outlives the program.
        unsafe { gpu.adopt_stream(own[0].cast()) }?;
        let mut program = Program::on_gpu("late", &comm, &gpu);
        let [from, to] = ["from", "to"].map(|name| program.host_buffer(name, vec![0u8]));
        program.copy("copy", from, to);
        let (mut step, fresh) = (program.build()?, gpu.upload(&[7u8])?);
        // SAFETY: both have one byte, and the stream is alive.
        unsafe {
            sys::cuMemcpyAsync(step.buffers().get_mut(from).as_mut_ptr() as u64, fresh.pointer() as u64, 1, own[1])
                .result()
                .unwrap();
            step.start_after(own[1].cast())?;
        }
        calls();
        step.run()?;
        assert_eq!(
            calls().iter().skip(1).take(2).map(|call| call[..2].join(" ")).collect::<Vec<_>>(),
            ["cuStreamWaitEvent", "cuMemcpyAsync"].map(|name| format!("{name} {}", own[0].addr()))
        );
        assert_eq!(step.buffers().get(to), [7]);
        drop(step);
        // SAFETY: nothing uses them any more.
        own.into_iter().for_each(|stream| unsafe { sys::cuStreamDestroy_v2(stream) }.result().unwrap());
        Ok(())
    };
    alone(1, test).unwrap();
}

#[test]
fn split_loops_enqueue_each_iteration_once_and_in_order() {
    const LENGTH: usize = 40;
    let test = |comm: Comm| {
        let mut program = Program::on_gpu("shifts", &comm, &Gpu::open(&comm)?);
        let [u, v, w] = ["u", "v", "w"].map(|name| program.host_buffer(name, vec![0u8; LENGTH]));
        let ghost = u.region([0..1]);
        program.post("halo", "halo").writes(ghost).run(move |op| op.write(ghost).fill(200));
        program.wait("done", "halo");
        for (name, from, to, first) in [("one", u, v, 1), ("two", v, w, 2)] {
            let shift = program.loop_over(name, [("i", first..LENGTH)]).reads(from, "i-1").writes(to, "i");
            shift.launch(move |op, [own]| {
                let (from, to) = (op.read(op.reach(from)), op.write(op.reach(to)));
                // SAFETY: both regions have a byte for each iteration, and the stream is alive.
                unsafe { sys::cuMemcpyAsync(to as u64, from as u64, own.len(), op.stream().cast()) }.result().unwrap();
            });
        }
        let (mut step, mut split) = (program.build()?, 0);
        let start = Vec::from_iter(0..LENGTH as u8);
        for schedule in schedules(&step, 0, 30) {
            step.buffers().get_mut(u).copy_from_slice(&start);
            [v, w].into_iter().for_each(|buffer| step.buffers().get_mut(buffer).fill(0));
            step.load(&schedule)?;
            step.run()?;
            let cuts = step.graph().describe_loops(&schedule.choices).concat();
            assert_eq!(step.buffers().get(w), [&[0, 0, 200], &start[1..LENGTH - 2]].concat(), "{cuts}");
            assert!(!cuts.contains("tiles"), "{cuts}");
            split += usize::from(cuts.contains("one and two are each split"));
        }
        Ok(split)
    };
    assert!(alone(1, test).unwrap()[0] > 0);
}

#[test]
fn resuming_goes_past_a_variant_that_poisons_the_context() {
    const FOLDER: &str = "KHUMBU_TEST_VICTIM";
    let tune = |comm: Comm| {
        let gpu = Gpu::open(&comm)?;
        let (mut program, fault) = (Program::on_gpu("fragile", &comm, &gpu), gpu.module(SOURCE)?.kernel("fault")?);
        program.choice("kernel", |program| {
            program.device("safe").launch(|_| ());
            // SAFETY: it has no parameters.
            program.device("fatal").launch(move |op| unsafe { op.launch(&fault, [1; 3], [1; 3], []) });
            program.device("last").launch(|_| ());
        });
        Tuner::new(program)
            .solver(|space| DepthFirst::new(space, 0))
            .resume(std::env::var_os(FOLDER).unwrap())
            .tune()
            .map(drop)
    };
    if std::env::var_os(FOLDER).is_some() {
        return drop(alone(1, tune).unwrap());
    }
    let (folder, test) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let mut victim = std::process::Command::new(std::env::current_exe().unwrap());
    victim.args([&test, "--exact"]).env(FOLDER, folder.path());
    assert_eq!([(); 2].map(|()| victim.output().unwrap().status.success()), [false, true]);
    let trials = khumbu::store::load_run(folder.path()).unwrap().trials;
    let cause = trials[1].outcome.clone().unwrap_err();
    assert!(
        cause.contains(r#"op "kernel (fatal)""#) && cause.contains("error 719") && trials[2].outcome.is_ok(),
        "{cause}"
    );
}
