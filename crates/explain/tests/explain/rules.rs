use khumbu_core::{Recording, Schedule, Walk};
use khumbu_explain::Rules;
use khumbu_search::{DepthFirst, Goal, Guided};
use khumbu_testkit::{data, spmv};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{random_run, run_of};

#[test]
fn noise_of_any_shape_gives_one_class_and_no_rules() {
    let shapes: [fn(f64) -> f64; 3] =
        [|u| 1.0 + 0.05 * u, |u| 1.0 + 0.01 / (1.0 - u), |u| if u < 0.5 { 1.0 + 0.01 * u } else { 1.3 + 0.01 * u }];
    for (shape, trials) in shapes.into_iter().zip([200, 100, 50]) {
        let split = |&seed: &u64| {
            let mut rng = SmallRng::seed_from_u64(1000 + seed);
            let rules = Rules::of(&random_run(&spmv(), seed, trials, |_| shape(rng.random()))).unwrap();
            rules.classes.len() > 1 || !rules.classes[0].rules.is_empty()
        };
        assert!((0..100).filter(split).count() <= 5);
    }
    for trials in [1, 2, 7, 50] {
        assert_eq!(Rules::of(&random_run(&spmv(), 0, trials, |_| 1.0)).unwrap().classes.len(), 1);
    }
}

pub fn before(schedule: &Schedule, a: usize, b: usize) -> bool {
    schedule.order().iter().find(|issue| issue.op == a || issue.op == b).unwrap().op == a
}

#[test]
fn planted_causes_come_back_as_sentences() {
    let mut rng = SmallRng::seed_from_u64(0);
    let shared = |schedule: &Schedule| {
        schedule.order().iter().any(|issue| {
            issue.op == 1 && issue.stream == schedule.order().iter().find(|issue| issue.op == 6).unwrap().stream
        })
    };
    let seconds =
        |schedule: &Schedule| if before(schedule, 3, 2) { 3.0 } else { 1.0 + 0.1 * f64::from(shared(schedule)) };
    let run = random_run(&spmv(), 0, 700, |schedule| seconds(schedule) * (1.0 + 0.005 * rng.random::<f64>()));
    let rules = Rules::of(&run).unwrap();
    let sentences: Vec<Vec<String>> =
        rules.classes.iter().map(|class| class.rules.iter().map(ToString::to_string).collect()).collect();
    assert_eq!(sentences.len(), 3);
    assert!(
        sentences[0].iter().all(|rule| rule.contains("yl and yr do not share a stream")
            && rule.contains("PostRecv is issued before PostSend")),
        "{sentences:?}"
    );
    assert_eq!(rules.accuracy, Some(1.0));
    assert_eq!(rules.decisions[0].decision, "PostRecv is issued before PostSend");
    assert!((rules.decisions[0].seconds - 1.95).abs() < 0.05);
    assert_eq!(rules.classes.iter().flat_map(|class| &class.rules).map(|rule| rule.support).sum::<usize>(), 700);
}

pub fn perlmutter() -> Option<Recording> {
    Some(khumbu_store::read_recording(&spmv(), &data("perlmutter/spmv-150000.csv")?).unwrap())
}

#[test]
fn the_whole_recording_has_three_classes() {
    let Some(recording) = perlmutter() else { return };
    let run = run_of(&spmv(), &mut DepthFirst::new(recording.clone(), 0), 3000, |schedule| {
        recording.measurement(schedule).unwrap().seconds()
    });
    let rules = Rules::of(&run).unwrap();
    assert_eq!(rules.classes.iter().map(|class| class.trials).collect::<Vec<_>>(), [573, 783, 680]);
    assert!(
        rules.accuracy.unwrap() >= 0.98 && rules.classes.iter().map(|class| class.rules.len()).sum::<usize>() <= 15
    );
}

#[test]
fn a_hundred_trials_classify_the_whole_recording() {
    let Some(recording) = perlmutter() else { return };
    let seconds = |schedule: &Schedule| recording.measurement(schedule).unwrap().seconds();
    let right = |seed: u64| {
        let rules =
            Rules::of(&run_of(&spmv(), &mut Guided::new(recording.clone(), seed).goal(Goal::Rules), 100, seconds))
                .unwrap();
        assert_eq!(
            rules
                .classes
                .iter()
                .flat_map(|class| &class.rules)
                .map(|rule| rule.support + rule.exceptions)
                .sum::<usize>(),
            100
        );
        Walk::new(recording.clone())
            .filter(|schedule| {
                rules.predict(schedule) == [60.4e-6, 70e-6].partition_point(|&jump| jump < seconds(schedule))
            })
            .count()
    };
    let share = (0..10).map(right).sum::<usize>() as f64 / 20_360.0;
    assert!(share >= 0.97, "{share}");
}
