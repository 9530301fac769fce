//! The bound by which a tuning in a time loop gives up, on a simulated rank.

use khumbu_core::{Kind, Profile, Provenance, Run, Space};
use khumbu_search::{Answer, Effort, Random, Request, Tuning};
use khumbu_testkit::staged::{Rank, stages};

/// The share of the baseline's time that its bound takes, if the profile has been through `disturb`.
fn share_of_the_bound(disturb: impl Fn(&mut Profile)) -> f64 {
    let graph = stages(3, Kind::Host);
    let ([(_, rank), _], baseline) = (Rank::both(&graph), graph.default_schedule());
    let solver = Box::new(Random::new(Space::new(&graph, 2).unwrap(), 0));
    let mut tuning = Tuning::new(Run::new(graph, Provenance::default()), solver, Some(baseline.clone()));
    let mut profile = rank.profile(&baseline);
    disturb(&mut profile);

    tuning.begin_trial(baseline.clone(), Effort::COSTLY, false);
    while let Some(request) = tuning.ask().unwrap() {
        let answer = match request {
            Request::Admit(_) => Answer::Admitted,
            Request::Sample(_) => Answer::Seconds(rank.seconds(&baseline)),
            Request::Profile(_) => Answer::Profiles(vec![profile.clone()]),
        };
        tuning.tell(Ok(answer)).unwrap();
    }
    tuning.lower_bound().unwrap() / rank.seconds(&baseline)
}

#[test]
fn an_interrupted_op_does_not_raise_the_bound() {
    const PAUSE: f64 = 4e-3;
    let undisturbed = share_of_the_bound(|_| ());
    assert!((0.3..0.9).contains(&undisturbed), "{undisturbed}");

    let interrupted = share_of_the_bound(|profile| profile.host.last_mut().unwrap().end += PAUSE);
    assert!((interrupted - undisturbed).abs() < 1e-6, "{interrupted} against {undisturbed}");
}
