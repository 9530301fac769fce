//! The advice, the bound, and how the rules agree with the verdict.

use khumbu_core::{
    Attribution, Change, Graph, Interval, Kind, Measurement, Profile, Run, Schedule, StopReason, Summary, Trial,
    Verdict,
};
use khumbu_explain::{Explanation, Rules};
use khumbu_search::Guided;
use khumbu_testkit::{OneCore, spmv};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rules::{before, perlmutter};
use crate::{random_run, run_of};

/// Puts a baseline of that many seconds in front of the trials, and ends the run with a race that `winner` won.
pub(crate) fn raced(mut run: Run, baseline_seconds: f64, winner: usize) -> Run {
    let baseline = Trial::new(run.graph.default_schedule(), Ok(Measurement::of(&[baseline_seconds])), 0.0);
    run.trials.insert(0, baseline);
    run.provenance.options.insert("baseline".into(), "the declared order".into());
    let best_seconds = run.trials[winner].seconds().unwrap();
    let (mut summary, mut verdict) = (Summary::new(winner, best_seconds, StopReason::Trials), Verdict::default());
    verdict.baseline_seconds = baseline_seconds;
    verdict.speedup = baseline_seconds / best_seconds;
    verdict.significant = winner != 0;
    summary.verdict = Some(verdict);
    run.summary = Some(summary);
    run
}

/// Sending before `yl` saves 40 µs. Only then does sending before receiving matter too, and it saves 2 µs.
fn conditional(schedule: &Schedule) -> f64 {
    1e-6 * if before(schedule, 3, 1) { 60.0 - 2.0 * f64::from(before(schedule, 3, 2)) } else { 100.0 }
}

#[test]
fn an_effect_that_holds_only_under_a_condition_is_found_with_it() {
    let mut rng = SmallRng::seed_from_u64(0);
    let noisy = |schedule: &Schedule| match conditional(schedule) {
        slow if slow > 80e-6 => slow * rng.random_range(0.85..1.15),
        fast => fast * rng.random_range(0.998..1.002),
    };
    let advice = Explanation::of(&random_run(&spmv(), 0, 200, noisy)).advice;
    assert!(advice.len() == 2 && advice[0].starts_with("Issue PostSend before yl: saves "), "{advice:?}");
    assert!(advice[1].starts_with("Issue PostSend before PostRecv: saves "), "{advice:?}");
    assert!(advice[1].ends_with(" on average, among the fast schedules."), "{advice:?}");
}

#[test]
fn a_hundred_replayed_trials_say_to_post_receives_first() {
    let Some(recording) = perlmutter() else { return };
    let seconds = |schedule: &Schedule| recording.measurement(schedule).unwrap().seconds();
    let run = run_of(&spmv(), &mut Guided::new(recording.clone(), 0), 100, seconds);
    let rules = Rules::of(&run).unwrap();
    // Whether that comes with a condition depends on how many slow schedules the search happens to try.
    let is_advised = rules.advice.iter().any(|own| own.starts_with("Issue PostRecv before PostSend: saves "));
    assert!(is_advised, "{rules}");
    // In the whole recording, the fast schedules take about 56 µs with the receive first, and 64 µs without.
    let worth = rules.decisions.iter().find(|worth| worth.decision.starts_with("PostRecv is issued before PostSend"));
    assert!((6e-6..10e-6).contains(&worth.unwrap().seconds), "{rules}");
}

#[test]
fn where_the_baseline_is_kept_nothing_is_said_to_beat_it() {
    // The search's trials show both effects, but the race has not confirmed them.
    let searched = random_run(&spmv(), 0, 200, conditional);
    assert!(Rules::of(&searched).unwrap().classes.len() > 1);
    let run = raced(searched, 100e-6, 0);
    let (rules, explanation) = (Rules::of(&run).unwrap(), Explanation::of(&run));
    assert!(rules.classes.len() == 1 && rules.decisions.is_empty() && rules.advice.is_empty(), "{rules}");
    assert!(explanation.advice.is_empty() && explanation.split.is_none() && explanation.gains == Some([1.0, 1.0]));
}

#[test]
fn a_rival_that_is_surely_slower_is_not_called_a_gain() {
    for (interval, words) in [([0.8, 1.0], "No other schedule is faster"), ([0.9, 1.1], "The gain is within noise")] {
        let mut run = raced(random_run(&spmv(), 0, 5, |_| 1e-3), 1e-3, 0);
        run.summary.as_mut().unwrap().verdict.as_mut().unwrap().speedup_interval = interval;
        let finding = Explanation::of(&run).finding;
        assert!(finding.starts_with(words) && finding.ends_with(" is kept."), "{finding}");
    }
}

#[test]
fn rules_are_short_where_there_is_no_gain_and_each_has_a_trial() {
    for seed in 0..4 {
        let gpu = khumbu_testkit::Machine::new(&spmv(), seed);
        let searched = random_run(&spmv(), seed, 80, |schedule| gpu.seconds(schedule));
        let fastest = searched.best_seconds().unwrap();
        for (run, most_clauses) in [(searched.clone(), usize::MAX), (raced(searched, fastest, 0), 3)] {
            let rules = Rules::of(&run).unwrap();
            let all = Vec::from_iter(rules.classes.iter().flat_map(|class| &class.rules));
            assert!(!all.is_empty() && all.iter().all(|rule| rule.support > 0), "{rules}");
            assert!(all.iter().all(|rule| rule.conditions.len() <= most_clauses), "{rules}");
        }
    }
}

#[test]
fn an_op_that_only_some_alternatives_have_does_not_stand_in_for_the_choice() {
    let op = |name: &str| serde_json::json!({"name": name, "kind": "device", "reads": ["halo"]});
    let split = |name: &str| serde_json::json!({"name": name, "kind": "compound", "op": [op("rim")]});
    let ops = serde_json::json!([
        {"name": "pack", "kind": "device", "writes": ["halo"]},
        op("other"),
        {"name": "work", "kind": "choice", "alternative": [op("flat"), op("tiled"), split("thin"), split("wide")]},
    ]);
    let graph = Graph::new(serde_json::from_value(serde_json::json!({"name": "cut", "op": ops})).unwrap()).unwrap();
    let run = random_run(&graph, 0, 60, |schedule| if schedule.choices[0] < Some(2) { 1e-3 } else { 2e-3 });
    let advice = Explanation::of(&run).advice;
    assert!(!advice.is_empty() && advice.iter().all(|sentence| sentence.starts_with("Use ")), "{advice:?}");
}

#[test]
fn measured_changes_are_the_advice_however_alike_the_trials_are() {
    let mut run = raced(random_run(&spmv(), 0, 5, |_| 1e-3), 2e-3, 1);
    let mut attribution = Attribution::default();
    for index in 0..7 {
        let mut change = Change::default();
        (change.what, change.seconds, change.significant) = (format!("Do {index}"), Some(0.9e-3), true);
        attribution.changes.push(change);
    }
    run.summary.as_mut().unwrap().attribution = Some(attribution);
    let (rules, explanation) = (Rules::of(&run).unwrap(), Explanation::of(&run));
    assert_eq!((explanation.advice.len(), &explanation.advice), (5, &rules.advice));
    assert!(rules.to_string().starts_with("What to do:\n  Do 0: saves 900 µs."), "{rules}");
    assert!(rules.to_string().contains("The race shows a gain"), "{rules}");
    let split = explanation.split.unwrap();
    assert!(split.contains("savings overlap") && split.contains("2 more changes"), "{split}");
}

#[test]
fn an_unmeasured_change_is_named_if_the_others_do_not_account_for_the_gain() {
    let explain = |saving: f64| {
        let mut run = raced(random_run(&spmv(), 0, 5, |_| 1e-3), 2e-3, 1);
        let (mut attribution, mut timed, mut untimed) = (Attribution::default(), Change::default(), Change::default());
        (timed.what, timed.seconds, timed.significant) = ("Set x".into(), Some(saving), true);
        untimed.what = "Set y".into();
        attribution.changes = vec![timed, untimed];
        run.summary.as_mut().unwrap().attribution = Some(attribution);
        let explanation = Explanation::of(&run);
        (explanation.advice, explanation.split.unwrap().contains("One more change"))
    };
    assert_eq!(explain(0.5e-3), (vec!["Set x: saves 500 µs.".into(), "Set y.".into()], false));
    assert_eq!(explain(0.9e-3), (vec!["Set x: saves 900 µs.".into()], true));
}

#[test]
fn changes_that_are_each_within_noise_are_led_by_the_kind_that_gains_more() {
    let mut run = raced(random_run(&spmv(), 0, 5, |_| 1e-3), 2e-3, 1);
    let (mut attribution, mut moved, mut chosen) = (Attribution::default(), Change::default(), Change::default());
    (moved.what, moved.seconds) = ("Move".into(), Some(4e-6));
    (chosen.what, chosen.is_choice) = ("Choose".into(), true);
    (attribution.changes, attribution.gain_from_order) = (vec![moved, chosen], Some(1.01));
    run.summary.as_mut().unwrap().attribution = Some(attribution);
    assert_eq!(Explanation::of(&run).advice, ["Choose.", "Move: may save 4.00 µs, which is within noise."]);
}

#[test]
fn the_bound_says_how_busy_the_core_is() {
    let graph = spmv();
    let explain = |transfer: f64| {
        let rank = OneCore::new(&graph, |op| if op.kind == Kind::Device { 100.0 } else { 0.0 }, transfer);
        let profile = rank.profile(&graph.default_schedule());
        let mut run = raced(random_run(&graph, 0, 0, |_| 1.0), profile.host.last().unwrap().end, 0);
        assert_eq!(Explanation::of(&run).bound_seconds, None);
        run.summary.as_mut().unwrap().profiles.insert(0, vec![profile]);
        Explanation::of(&run)
    };
    // Four kernels of 100 µs share the core, and `yl` hides 100 µs of the message.
    for (transfer, words) in [
        (115.0, "busy 96% of the time, so no order can gain more than 4%"),
        (500.0, "is waiting for messages, longest in WaitSend"),
    ] {
        let explanation = explain(transfer);
        assert!((explanation.bound_seconds.unwrap() - 400e-6).abs() < 1e-6, "{explanation}");
        let bound = explanation.bound.unwrap();
        assert!(bound.starts_with("The device is the CPU") && bound.contains(words), "{bound}");
    }
}

/// A run in which a step takes `seconds` on a GPU. In its profile each op takes 100 µs, one after the other.
fn on_a_gpu(graph: &Graph, seconds: f64) -> Explanation {
    let (schedule, mut profile, mut now) = (graph.default_schedule(), Profile::default(), 0.0);
    for action in &schedule.actions {
        let busy = Interval { start: now, end: now + if action.op().is_some() { 100e-6 } else { 0.0 } };
        let is_kernel = action.op().is_some() && action.stream().is_some();
        profile.host.push(if is_kernel { Interval { start: now, end: now } } else { busy });
        profile.device.push(is_kernel.then_some(busy));
        now = busy.end;
    }
    let mut run = raced(random_run(graph, 0, 0, |_| 1.0), seconds, 0);
    run.provenance.subject.insert("device".into(), "cuda".into());
    run.summary.as_mut().unwrap().profiles.insert(0, vec![profile]);
    Explanation::of(&run)
}

#[test]
fn steps_that_run_ahead_are_bound_only_by_a_chain_that_the_next_step_waits_for() {
    let graph = |run_ahead: bool, watch_writes: &str| {
        let ops = serde_json::json!([
            {"name": "first", "kind": "device", "reads": ["input"], "writes": ["a"]},
            {"name": "second", "kind": "device", "reads": ["a"], "writes": ["b"]},
            {"name": "third", "kind": "device", "reads": ["b"], "writes": ["c"]},
            {"name": "watch", "kind": "host", "reads": ["c"], "writes": [watch_writes]},
        ]);
        let spec = serde_json::json!({"name": "chain", "run_ahead": run_ahead, "op": ops});
        Graph::new(serde_json::from_value(spec).unwrap()).unwrap()
    };
    let cases = [
        (graph(false, "log"), 400e-6, 400e-6, "The longest chain"),
        (graph(true, "log"), 374e-6, 300e-6, "The GPU is busy 80% of the time"),
        (graph(true, "input"), 410e-6, 400e-6, "The longest chain"),
    ];
    for (graph, seconds, bound_seconds, words) in cases {
        let explanation = on_a_gpu(&graph, seconds);
        assert!((explanation.bound_seconds.unwrap() - bound_seconds).abs() < 1e-9, "{explanation}");
        assert!(explanation.bound.as_ref().unwrap().starts_with(words), "{explanation}");
    }
}

#[test]
fn ops_with_only_one_order_are_promised_no_gain_from_another() {
    let ops = serde_json::json!([
        {"name": "start", "kind": "post", "channel": "x"},
        {"name": "end", "kind": "wait", "for": "start"},
    ]);
    let spec = serde_json::from_value(serde_json::json!({"name": "message", "op": ops})).unwrap();
    let graph = khumbu_core::Graph::new(spec).unwrap();
    let profile = OneCore::new(&graph, |_| 1.0, 100.0).profile(&graph.default_schedule());
    let mut run = raced(random_run(&graph, 0, 0, |_| 1.0), profile.host.last().unwrap().end, 0);
    run.summary.as_mut().unwrap().profiles.insert(0, vec![profile]);
    assert_eq!(Explanation::of(&run).bound.unwrap(), "These ops can run in only one order.");
}
