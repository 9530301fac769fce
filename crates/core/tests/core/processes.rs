use std::collections::HashSet;

use khumbu_core::{Action, Graph, Issue, Kind, Measurement, OpSpec, Process, Recording, Schedule, Space, Spec, Walk};
use khumbu_testkit::{halo, random_graph, spmv};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// What every process promises, checked on random playouts.
pub fn conforms(process: &impl Process, seed: u64, playouts: usize) -> Vec<Schedule> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let playout = |_| {
        let (mut state, mut path) = (process.initial(), Vec::new());
        loop {
            let decisions = process.decisions(&state);
            if decisions.is_empty() {
                break;
            }
            path.push(decisions[rng.random_range(0..decisions.len())]);
            assert!(!process.describe(path[path.len() - 1]).is_empty());
            state = process.apply(&state, path[path.len() - 1]);
        }
        let schedule = process.schedule(&state);
        // A dead end would show here as an incomplete schedule.
        process.graph().check(&schedule).unwrap_or_else(|fault| panic!("seed {seed}: {fault}: {schedule:?}"));
        assert_eq!(schedule, schedule.canonical());
        assert_eq!(process.path(&schedule), path, "only one path leads to a schedule");
        schedule
    };
    (0..playouts).map(playout).collect()
}

pub fn assert_no_spare_sync(graph: &Graph, schedule: &Schedule) {
    for index in (0..schedule.actions.len()).filter(|&index| schedule.actions[index].op().is_none()) {
        let mut without = schedule.clone();
        without.actions.remove(index);
        assert!(graph.check(&without).is_err(), "action {index} is spare in {schedule:?}");
    }
}

#[test]
fn playouts_are_legal_and_have_no_spare_sync() {
    for seed in 0..400 {
        let graph = random_graph(seed, 2 + seed as usize % 18);
        let space = Space::new(&graph, 1 + seed as usize % 5).unwrap();
        for schedule in conforms(&space, seed, 25) {
            assert!(schedule.streams() <= space.streams());
            assert_no_spare_sync(&graph, &schedule);
            let tight = graph.place(schedule.choices.clone(), &schedule.order());
            graph.check(&tight).unwrap();
            assert!(space.contains(&tight), "seed {seed}: {tight:?}");
        }
    }
}

#[test]
fn a_recording_conforms_and_lists_each_schedule_once() {
    let graph = random_graph(3, 9);
    let mut schedules = conforms(&Space::new(&graph, 2).unwrap(), 0, 100);
    let mut longer = schedules[0].clone();
    longer.actions.push(Action::Record { event: 90, stream: 0 });
    schedules.extend([longer.canonical(), schedules[1].clone()]);
    let recording = Recording::new(&graph, schedules.iter().map(|s| (s.clone(), Measurement::of(&[1.0])))).unwrap();
    conforms(&recording, 0, 100);
    let listed: Vec<_> = Walk::new(recording).collect();
    let distinct: HashSet<_> = schedules.into_iter().collect();
    assert_eq!(listed.len(), distinct.len());
    assert_eq!(HashSet::from_iter(listed), distinct);
}

/// Tries every op at every place with every stream, and keeps the distinct orders.
fn brute_force(
    graph: &Graph,
    streams: usize,
    choices: &[Option<usize>],
    order: &mut Vec<Issue>,
    found: &mut HashSet<Schedule>,
) {
    let dag = graph.dag(choices);
    if order.len() == dag.ops().len() {
        let action = |issue: &Issue| {
            issue.stream.map_or(Action::Host { op: issue.op }, |stream| Action::Device { op: issue.op, stream })
        };
        found.insert(Schedule::new(choices.to_vec(), order.iter().map(action).collect()).canonical());
    }
    for &op in dag.ops() {
        let issued = |op: usize| order.iter().any(|issue| issue.op == op);
        if !issued(op) && dag.predecessors(op).iter().all(|&op| issued(op)) {
            let device = graph.ops()[op].kind == Kind::Device;
            for stream in 0..if device { streams } else { 1 } {
                order.push(Issue { op, stream: device.then_some(stream) });
                brute_force(graph, streams, choices, order, found);
                order.pop();
            }
        }
    }
}

#[test]
fn the_count_and_the_walk_agree_with_brute_force() {
    for seed in 0..120 {
        let graph = random_graph(seed, 2 + seed as usize % 3);
        if graph.ops().len() > 6 {
            continue;
        }
        let space = Space::new(&graph, 1 + (seed as usize / 3) % 3).unwrap();
        let variants: HashSet<_> =
            (0..1usize << graph.choices().len()).map(|bits| graph.choose(|choice| bits >> choice & 1)).collect();
        let mut expected = HashSet::new();
        variants
            .iter()
            .for_each(|choices| brute_force(&graph, space.streams(), choices, &mut Vec::new(), &mut expected));
        let orders = space.orders();
        assert_eq!((orders.count, orders.exact), (expected.len().to_string(), true), "seed {seed}");

        let (mut schedules, mut walked) = (HashSet::new(), HashSet::new());
        for mut schedule in Walk::new(space) {
            assert!(schedules.insert(schedule.fingerprint()), "seed {seed} repeats {schedule:?}");
            schedule.actions.retain(|action| action.op().is_some());
            walked.insert(schedule);
        }
        assert_eq!(walked, expected, "seed {seed}");
    }
}

#[test]
fn spmv_has_648_orders() {
    let graph = spmv();
    let space = Space::new(&graph, 2).unwrap();
    assert_eq!(space.orders().count, "648");
    let schedules: Vec<_> = Walk::new(space).collect();
    schedules.iter().for_each(|schedule| assert_no_spare_sync(&graph, schedule));
    assert_eq!(schedules.iter().map(Schedule::order).collect::<HashSet<_>>().len(), 648);
    assert_eq!(schedules.iter().collect::<HashSet<_>>().len(), schedules.len());
    assert_eq!(schedules.len(), 15_592);
}

fn independent(ops: usize) -> Space {
    let mut spec = Spec::new("independent");
    spec.ops = (0..ops).map(|op| OpSpec::new(op.to_string(), Kind::Host)).collect();
    Space::new(&Graph::new(spec).unwrap(), 2).unwrap()
}

#[test]
fn twenty_ops_are_counted_and_more_are_estimated() {
    let (twenty, forty) = (independent(20).orders(), independent(40).orders());
    assert_eq!((twenty.count.as_str(), twenty.exact), ("2432902008176640000", true));
    // 40! is 8.16e47.
    assert_eq!((forty.count, forty.exact), (format!("82{}", "0".repeat(46)), false));
}

#[test]
fn a_walk_deeper_than_its_window_repeats_nothing() {
    let graph = halo(20);
    let schedules: HashSet<_> = Walk::new(Space::new(&graph, 2).unwrap()).take(3000).collect();
    assert_eq!(schedules.len(), 3000);
    schedules.iter().for_each(|schedule| graph.check(schedule).unwrap());
}

#[test]
fn only_streams_of_equal_priority_are_interchangeable() {
    let mut spec = Spec::new("three");
    spec.ops = (0..3).map(|op| OpSpec::new(op.to_string(), Kind::Device)).collect();
    let graph = Graph::new(spec).unwrap();
    let space = Space::new(&graph, 3).unwrap();
    let expected: usize = Walk::new(space.clone()).map(|schedule| (1 << schedule.streams()) - 1).sum();
    let space = space.with_priorities(true);
    let mut prints = HashSet::new();
    for schedule in Walk::new(space.clone()) {
        assert!(prints.insert(schedule.fingerprint()) && space.contains(&schedule));
        assert_eq!(graph.resolve(&graph.name(&schedule)).unwrap(), schedule);
    }
    assert_eq!(prints.len(), expected);

    let on = |streams: [usize; 3], high_priority| {
        let order = [0, 1, 2].map(|op| khumbu_core::Issue { op, stream: Some(streams[op]) });
        let mut schedule = graph.place(Vec::new(), &order);
        schedule.high_priority = high_priority;
        schedule.fingerprint()
    };
    assert_eq!(on([0, 1, 1], 0b01), on([1, 0, 0], 0b10));
    assert_ne!(on([0, 1, 1], 0b01), on([1, 0, 0], 0b01));
    assert_eq!(on([0, 1, 1], 0b11), on([0, 1, 1], 0));
}
