//! The solvers on graphs with parameters, whose times come from made-up formulas.

use khumbu_core::{Graph, Kind, OpSpec, Parameter, Process, Schedule, Space, Spec};
use khumbu_search::{Guided, Model, Random, Search, Solver};
use khumbu_testkit::OneCore;

const SIZES: [i32; 10] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512];

fn size(name: &str) -> Parameter {
    Parameter::new(name, SIZES.map(Into::into).into())
}

fn reader(name: &str, kind: Kind, parameters: &[&str]) -> OpSpec {
    let mut op = OpSpec::new(name, kind);
    op.parameters = parameters.iter().map(ToString::to_string).collect();
    op
}

/// One kernel with three sizes, and so 1,000 configurations before any constraint.
pub fn kernel(constraints: &[&str]) -> Space {
    let mut spec = Spec::new("kernel");
    spec.parameters = vec![size("x"), size("y"), size("z")];
    spec.constraints = constraints.iter().map(ToString::to_string).collect();
    spec.ops.push(reader("kernel", Kind::Device, &["x", "y", "z"]));
    Space::new(&Graph::new(spec).unwrap(), 1).unwrap()
}

/// Each parameter's base-2 logarithm.
fn logs(schedule: &Schedule) -> Vec<f64> {
    schedule.choices.iter().map(|value| value.unwrap() as f64).collect()
}

/// A valley in which the best x depends on y. Its least time is 1, at x = 32, y = 8 and z = 64.
pub fn valley(schedule: &Schedule) -> f64 {
    let [x, y, z] = logs(schedule)[..] else { panic!("three sizes") };
    1.0 + 0.2 * (x + y - 8.0).powi(2) + 0.05 * (y - 3.0).powi(2) + 0.1 * (z - 6.0).abs()
}

/// The times of `count` trials.
pub fn times(solver: &mut dyn Solver, count: usize, seconds: impl Fn(&Schedule) -> Option<f64>) -> Vec<Option<f64>> {
    let trial = |_| {
        let schedule = solver.propose()?;
        solver.observe(&schedule, seconds(&schedule));
        Some(seconds(&schedule))
    };
    (0..count).map_while(trial).collect()
}

pub fn least(times: &[Option<f64>]) -> f64 {
    times.iter().flatten().copied().fold(f64::INFINITY, f64::min)
}

#[test]
fn no_solver_proposes_what_breaks_a_constraint_and_each_finds_all_the_rest() {
    let space = kernel(&["x * y * z <= 16", "y == 1 || x < y"]);
    let count: usize = space.orders().count.parse().unwrap();
    assert_eq!(count, 28);
    for solver in ["guided", "mcts", "random", "dfs"] {
        let mut search = Search::default();
        search.solver = solver.parse().unwrap();
        let checked = |schedule: &Schedule| Some(space.graph().check(schedule).map(|()| valley(schedule)).unwrap());
        assert_eq!(times(&mut *search.build(space.clone()), 1000, checked).len(), count, "{solver}");
    }
}

#[test]
fn guided_follows_a_valley_across_parameters() {
    let found = |seed| least(&times(&mut Guided::new(kernel(&[]), seed), 50, |schedule| Some(valley(schedule))));
    let mean = (0..5).map(found).sum::<f64>() / 5.0;
    // Only 5 of the 1,000 configurations are this fast.
    assert!(mean < 1.11, "{mean}");
}

#[test]
fn failures_are_avoided_although_the_best_lies_right_beside_them() {
    let seconds = |schedule: &Schedule| {
        (logs(schedule).iter().sum::<f64>() <= 14.0 && logs(schedule)[0] <= 5.0).then(|| valley(schedule))
    };
    let failures = |times: &[Option<f64>]| times.iter().filter(|time| time.is_none()).count();
    let (mut guided, mut random, mut mean) = (0, 0, 0.0);
    for seed in 0..5 {
        let tried = times(&mut Guided::new(kernel(&[]), seed), 50, seconds);
        mean += least(&tried) / 5.0;
        guided += failures(&tried);
        random += failures(&times(&mut Random::new(kernel(&[]), seed), 50, seconds));
    }
    assert!(mean < 1.11 && 4 * guided < 3 * random, "{mean}, with {guided} failures against {random}");
}

/// A message, and two kernels with a size each. Only `inner` can hide the message.
fn exchange() -> Graph {
    let mut spec = Spec::new("exchange");
    spec.parameters = vec![size("a"), size("b")];
    let (mut post, mut wait) = (OpSpec::new("post", Kind::Post), OpSpec::new("wait", Kind::Wait));
    (post.channel, wait.completes) = (Some("halo".into()), Some("post".into()));
    let mut edge = reader("edge", Kind::Device, &["b"]);
    edge.after.push("wait".into());
    spec.ops = vec![post, wait, reader("inner", Kind::Device, &["a"]), edge];
    Graph::new(spec).unwrap()
}

/// At best it takes 200 µs: 100 for `inner` beside the message at a = 64, and 100 for `edge` at b = 8.
fn exchange_seconds(graph: &Graph, schedule: &Schedule) -> f64 {
    let work = |op: &khumbu_core::Op| match op.name.as_str() {
        "inner" => 100.0 + 20.0 * (logs(schedule)[0] - 6.0).abs(),
        "edge" => 100.0 + 20.0 * (logs(schedule)[1] - 3.0).abs(),
        _ => 0.0,
    };
    OneCore::new(graph, work, 100.0).profile(schedule).host.last().unwrap().end
}

#[test]
fn parameters_and_order_are_found_together() {
    let graph = exchange();
    for seed in 0..3 {
        let mut solver = Guided::new(Space::new(&graph, 2).unwrap(), seed);
        let found = least(&times(&mut solver, 40, |schedule| Some(exchange_seconds(&graph, schedule))));
        assert!(found < 202e-6, "{found}");
    }
}

#[test]
fn a_parameter_changes_only_the_ops_that_read_it() {
    let graph = exchange();
    let mut random = Random::new(Space::new(&graph, 2).unwrap(), 0);
    let trials: Vec<_> = (0..40)
        .map(|_| random.propose().unwrap())
        .map(|schedule| (schedule.clone(), exchange_seconds(&graph, &schedule)))
        .collect();
    let model = Model::fit(&graph, &trials).unwrap();
    // The length of each kernel, relative to that of the post, which reads no parameter.
    let lengths = |a: usize| {
        let mut schedule = graph.default_schedule();
        schedule.choices[0] = Some(a);
        let timeline = model.timeline(&schedule, 1.0);
        timeline.device.iter().flatten().map(|ran| (ran.end - ran.start) / timeline.host[0].end).collect::<Vec<_>>()
    };
    let (slow, fast) = (lengths(0), lengths(6));
    assert!(slow[0] > 1.3 * fast[0], "{slow:?} against {fast:?}");
    assert!((slow[1] / fast[1] - 1.0).abs() < 1e-9);
}

#[test]
fn twelve_instances_of_a_kernel_are_tuned_as_fast_as_one() {
    let mut spec = Spec::new("stages");
    spec.graphs.push(kernel(&[]).graph().spec().clone());
    for index in 0..12 {
        let mut stage = OpSpec::new(format!("s{index}"), Kind::Compound);
        stage.graph = Some("kernel".into());
        stage.after.extend((index > 0).then(|| format!("s{}", index - 1)));
        spec.ops.push(stage);
    }
    let seconds = |schedule: &Schedule| {
        let each = schedule.choices.chunks(3).map(|own| valley(&Schedule::new(own.to_vec(), Vec::new())));
        Some(each.sum::<f64>() / 12.0)
    };
    let found = least(&times(&mut Guided::new(Space::new(&Graph::new(spec).unwrap(), 1).unwrap(), 0), 45, seconds));
    assert!(found < 1.11, "{found}");
}
