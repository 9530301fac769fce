use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use khumbu::graph::{Kind, OpSpec, Process, Space};
use khumbu::teams::Schedule;
use khumbu::{Comm, Error, OpBuilder, Program};
use khumbu_testkit::{random_graph, within};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// For each op: how often it has started and ended, on one clock.
struct Log {
    clock: AtomicUsize,
    stamps: Vec<[AtomicUsize; 2]>,
}

/// Declares `ops` with bodies that log themselves and take a random time. Posts exchange around a ring.
fn declare(
    program: &mut Program,
    ops: &[OpSpec],
    comm: &Comm,
    log: &Arc<Log>,
    next: &mut usize,
    buffers: [khumbu::Buffer<u64>; 2],
) {
    fn accesses<'a, K>(mut op: OpBuilder<'a, K>, spec: &OpSpec, buffers: [khumbu::Buffer<u64>; 2]) -> OpBuilder<'a, K> {
        let region = |access: &khumbu::graph::Access| {
            let span = access.region.first().copied().unwrap_or(khumbu::graph::Span::ALL);
            buffers[usize::from(access.buffer == "b")].part(span.start..span.end.min(8)).every(0, span.step)
        };
        op = spec.reads.iter().fold(op, |op, access| op.reads(region(access)));
        op = spec.writes.iter().fold(op, |op, access| op.writes(region(access)));
        spec.accumulates.iter().fold(op, |op, access| op.accumulates(region(access)))
    }
    for spec in ops {
        let (index, shared, mut rng) =
            (*next, Arc::clone(log), SmallRng::seed_from_u64((*next + 100 * comm.rank()) as u64));
        let longest = [0, 0, 100, 300][index % 4];
        let mut body = move || {
            shared.stamps[index][0].store(shared.clock.fetch_add(1, SeqCst), SeqCst);
            std::thread::sleep(Duration::from_micros(rng.random_range(0..=longest)));
            shared.stamps[index][1].store(shared.clock.fetch_add(1, SeqCst), SeqCst);
        };
        *next += usize::from(!matches!(spec.kind, Kind::Choice | Kind::Compound));
        let declared = match spec.kind {
            Kind::Device => accesses(program.device(&spec.name), spec, buffers).run(move |_| body()),
            Kind::Host => accesses(program.host(&spec.name), spec, buffers).run(move |_| body()),
            Kind::Wait => program.wait(&spec.name, spec.completes.as_ref().unwrap()),
            Kind::Choice => {
                program.choice(&spec.name, |program| declare(program, &spec.alternatives, comm, log, next, buffers))
            }
            Kind::Compound => {
                program.compound(&spec.name, |program| declare(program, &spec.ops, comm, log, next, buffers))
            }
            Kind::Post => {
                let [out, incoming] = ["out", "in"]
                    .map(|side| program.buffer(&format!("{side}{index}"), vec![0u8; 1 + index % 2 * 5000]));
                let (to, from) = ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size());
                program.post(&spec.name, &spec.name).reads(out).writes(incoming).run(move |op| {
                    body();
                    op.send(out, to).and(op.receive(incoming, from))
                })
            }
        };
        spec.after.iter().fold(declared, |declared, other| declared.after(other));
    }
}

#[test]
fn under_random_delays_no_op_starts_before_its_predecessors_end() {
    let test = |seed: u64| {
        khumbu::launch(1 + seed as usize % 3, |comm| {
            let graph = random_graph(seed, 4 + seed as usize % 12);
            let log = Arc::new(Log {
                clock: AtomicUsize::new(1),
                stamps: graph.ops().iter().map(|_| Default::default()).collect(),
            });
            let mut program = Program::new("random", &comm);
            let buffers = ["a", "b"].map(|name| program.buffer(name, vec![0; 8]));
            declare(&mut program, &graph.spec().ops, &comm, &log, &mut 0, buffers);
            let (mut step, mut rng) = (program.build()?, SmallRng::seed_from_u64(seed));
            let space = Space::new(step.graph(), 1 + seed as usize % 4)?;
            for _ in 0..12 {
                let (schedule, start) = (space.sample(&mut |count| rng.random_range(0..count)), log.clock.load(SeqCst));
                step.load(&schedule)?;
                step.run()?;
                let (dag, stamp) =
                    (step.graph().dag(&schedule.choices), |op: usize, end: usize| log.stamps[op][end].load(SeqCst));
                let logged: Vec<usize> =
                    dag.ops().iter().copied().filter(|&op| graph.ops()[op].kind != Kind::Wait).collect();
                for &op in &logged {
                    assert!(
                        start <= stamp(op, 0) && stamp(op, 0) < stamp(op, 1),
                        "seed {seed}: op {op} ran within the step"
                    );
                    assert!(
                        logged.iter().all(|&early| !dag.precedes(early, op) || stamp(early, 1) < stamp(op, 0)),
                        "seed {seed}"
                    );
                }
            }
            Ok(())
        })
    };
    within(600, move || (0..120).for_each(|seed| drop(test(seed).unwrap())));
}

/// The error of building a program on two ranks, and running a step of it.
fn failure(declare: fn(&mut Program, &Comm)) -> String {
    let run = move |comm: Comm| {
        let mut program = Program::new("faulty", &comm);
        declare(&mut program, &comm);
        program.build()?.run()
    };
    within(60, move || khumbu::launch(2, run).unwrap_err().to_string())
}

#[test]
fn an_op_reaches_only_what_it_declared() {
    type Body = fn(&khumbu::Context, khumbu::Buffer<f64>);
    let fault = |body: Body| {
        let run = |comm: Comm| {
            let mut program = Program::new("faulty", &comm);
            let a = program.buffer("a", vec![0.0; 8]);
            program.device("op").reads(a.part(0..4)).writes(a.part(2..6)).run(move |op| body(op, a));
            program.build()?.run()
        };
        khumbu::launch(1, run).map_or_else(|error| error.to_string(), |_| "fine".into())
    };
    assert_eq!(fault(|op, a| op.write(a.part(3..5)).fill(1.0)), "fine");
    assert!(fault(|op, a| _ = op.read(a)).contains("did not declare"));
    assert!(fault(|op, a| _ = op.write(a.part(0..2))).contains("did not declare"));
    assert!(fault(|op, a| _ = (op.write(a.part(2..6)), op.write(a.part(2..6)))).contains("twice"));
    assert!(fault(|op, a| _ = (op.read(a.part(0..4)), op.write(a.part(2..6)))).contains("twice"));
    assert!(fault(|op, a| _ = op.view(a.part(0..4))[[4]]).contains("outside the op's region"));
    assert!(fault(|op, a| _ = op.read(a.part(0..4).every(0, 2))).contains("use a view"));
}

#[test]
fn an_op_may_have_hundreds_of_accesses_and_a_buffer_eight_dimensions() {
    let run = |again: Option<usize>| {
        let mut program = Program::new("many", &Comm::alone());
        let (a, cube) = (program.buffer("a", vec![0; 200]), program.grid("cube", [2; 8], Vec::from_iter(0..256)));
        let part = move |place: usize| a.part(place..place + 1);
        (0..200).fold(program.device("op").reads(cube), |op, place| op.writes(part(place))).run(move |op| {
            let value = op.view(cube)[[1, 0, 0, 0, 0, 0, 1, 1]] + op.stream_index();
            (0..200).chain(again).for_each(|place| op.write(part(place))[0] = value + place);
        });
        program.device("first").run(|_| ());
        program.baseline([("first", 0), ("op", 1)]);
        let mut step = program.build()?;
        step.run().map(|()| step.buffers().get(a).to_vec())
    };
    assert_eq!(run(None).unwrap(), Vec::from_iter(132..332));
    for again in [63, 64, 199] {
        assert!(run(Some(again)).unwrap_err().to_string().contains("twice"));
    }
}

#[test]
fn regions_parameters_blocking_sends_and_swaps_work_together() {
    let program = |comm: Comm| -> Result<_, Error> {
        let (mut program, peer) = (Program::new("mixed", &comm), 1 - comm.rank());
        let [old, new] = ["old", "new"].map(|name| program.grid(name, [3, 4], vec![comm.rank() as i64; 12]));
        let (total, step) = (program.buffer("total", vec![0i64]), program.parameter("step", [10i64, 20]));
        for (name, first) in [("even", 0), ("odd", 1)] {
            let columns = new.region([0..2, first..4]).every(1, 2);
            program.device(name).reads(old).writes(columns).accumulates(total).uses(step).run(move |op| {
                let (old, mut new) = (op.view(old), op.view_mut(columns));
                for index in [[0, first], [0, first + 2], [1, first], [1, first + 2]] {
                    new[index] = old[index] + op.value(step);
                    op.accumulate(total)[0].add(1);
                }
            });
        }
        program.post("receive", "row").writes(new.part(2..3)).run(move |op| op.receive(new.part(2..3), peer));
        program.host("send").channel("row").reads(old).run(move |op| op.send(old.part(0..1), peer));
        program.poll("poll").after("receive");
        program.wait("wait", "receive");
        let corner = new.region([1..3, 3..4]);
        program
            .device("negate")
            .writes(corner)
            .run(move |op| op.view_mut(corner).for_each_row(op.pool(), Schedule::Dynamic, 2, |[_], row| row[0] *= -1));
        let mut step = program.build()?;
        assert!(!step.graph().dag(&[Some(0)]).precedes(0, 1));
        step.run()?;
        step.buffers().swap(old, new);
        step.run()?;
        Ok((step.buffers().get(new).to_vec(), step.buffers().get(total)[0]))
    };
    assert_eq!(
        within(60, move || khumbu::launch(2, program).unwrap())[0],
        (vec![20, 20, 20, 20, 20, 20, 20, 0, 11, 11, 11, -11], 16)
    );
}

#[test]
fn mistakes_across_ranks_are_named_and_nothing_hangs() {
    let different = failure(|program, comm| match comm.rank() {
        0 => _ = program.host("sum").run(|_| ()),
        _ => _ = program.device("sum").run(|_| ()),
    });
    assert!(
        different.contains(r#"on rank 1, op "sum" is a device op, but on a lower rank it is a host op"#),
        "{different}"
    );
    let shared = failure(|program, comm| {
        let ([a, b], peer) = (["a", "b"].map(|name| program.buffer(name, vec![0.0; 900])), 1 - comm.rank());
        program.post("send", "both").reads(a).reads(b).run(move |op| op.send(a, peer).and(op.send(b, peer)));
        program.wait("wait", "send");
    });
    assert!(shared.contains(r#"channel "both" carries two messages to rank"#), "{shared}");
    let short = failure(|program, comm| {
        let ([a, b], peer) = (["a", "b"].map(|name| program.buffer(name, vec![0u8; 9])), 1 - comm.rank());
        program
            .post("post", "x")
            .reads(a)
            .writes(b)
            .run(move |op| op.send(a.part(0..5), peer).and(op.receive(b, peer)));
        program.wait("wait", "post");
    });
    assert!(short.contains("a message of 5 bytes came for a receive of 9"), "{short}");
    let lonely = failure(|program, _| {
        program
            .host("sum")
            .collective()
            .run(|op| if op.comm().rank() == 1 { panic!("planted") } else { op.comm().barrier() });
    });
    assert!(lonely.contains("planted"), "{lonely}");
    assert!(failure(|program, _| _ = [0, 1].map(|_| program.buffer("a", vec![0.0]))).contains("two buffers"));
    assert!(failure(|program, _| _ = program.host("a").after("b").run(|_| ())).contains("does not exist"));
}

#[test]
fn a_host_buffer_keeps_its_elements_and_starts_on_a_page() {
    khumbu::launch(1, |comm| {
        for length in [0, 1, 683, 100_000] {
            let elements: Vec<[u16; 3]> = (0..length).map(|index| [index as u16, 1, 2]).collect();
            let mut program = Program::new("aligned", &comm);
            let buffer = program.host_buffer("triples", elements.clone());
            program.host("nothing").run(|_| ());
            let mut step = program.build()?;
            let found = step.buffers().get(buffer);
            assert_eq!(found, elements);
            assert!(length == 0 || found.as_ptr().addr().is_multiple_of(4096));
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn the_host_wakes_at_an_event_though_its_stream_goes_on() {
    within(60, || {
        let mut program = Program::new("midway", &Comm::alone());
        let (release, released) = std::sync::mpsc::channel();
        // While the first op sleeps, the rest are queued, so the stream's thread takes them in one go.
        for name in ["first", "awaited"] {
            program.device(name).run(|_| std::thread::sleep(Duration::from_millis(20)));
        }
        program.device("held").run(move |_| released.recv_timeout(Duration::from_secs(20)));
        program.device("other").run(|_| ());
        program.host("release").after("awaited").run(move |_| release.send(()));
        program.baseline([("first", 0), ("awaited", 0), ("held", 0), ("other", 1), ("release", 0)]);
        // Only a first step surely gives each op to its stream's thread. Later the host may run a brief one itself.
        program.build().unwrap().run().unwrap();
    });
}
