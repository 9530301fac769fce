//! The guided solver with each of its terms taken away, on the kind of problem for which the term is meant.

use khumbu::graph::{Process, Schedule, Space};
use khumbu::search::{Guided, GuidedConfig};
use khumbu_testkit::{Machine, halo};

use crate::{best_so_far, kernels, perlmutter};

/// A term's name, and how it is taken away.
type Removal = (&'static str, fn(&mut GuidedConfig));

fn compare(title: &str, removals: &[Removal], outcomes: impl Fn(GuidedConfig) -> Vec<f64>) {
    println!("\n{title}\n{:16}{:>8}{:>8}", "without", "mean", "worst");
    let nothing: Removal = ("nothing", |_| {});
    for (name, remove) in [nothing].iter().chain(removals) {
        let mut config = GuidedConfig::default();
        remove(&mut config);
        let all = outcomes(config);
        let worst = all.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        println!("{name:16}{:8.2}{worst:8.2}", all.iter().sum::<f64>() / all.len() as f64);
    }
}

pub fn run() {
    const TRIALS: usize = 50;
    let draw: Removal = ("draw", |config| config.draw = 0.0);
    let doubt: Removal = ("least_doubt", |config| config.least_doubt = 0.0);
    if let Some((recording, best)) = perlmutter("spmv-150000") {
        let seconds = |schedule: &Schedule| recording.measurement(schedule).unwrap().seconds();
        let removals =
            [draw, doubt, ("optimism", |config| config.optimism = 0.0), ("novelty", |config| config.novelty = 0.0)];
        compare("spmv-150000, replayed: % over the best after 50 trials, 100 seeds", &removals, |config| {
            let found =
                |seed| best_so_far(&mut Guided::new(recording.clone(), seed).config(config), TRIALS, 0.0, seconds);
            (0..100).map(|seed| 100.0 * (found(seed)[TRIALS - 1] / best - 1.0)).collect()
        });
    }

    let space = Space::new(&halo(6), 3).unwrap();
    let removals = [draw, doubt, ("starts", |config| config.starts = 1), ("pull", |config| config.pull = 0.0)];
    compare("halo, simulated: % of the baseline's time after 50 trials, 20 machines", &removals, |config| {
        let share = |seed| {
            let (machine, mut solver) =
                (Machine::new(space.graph(), seed), Guided::new(space.clone(), seed).config(config));
            let found = best_so_far(&mut solver, TRIALS, 0.005, |schedule| machine.seconds(schedule))[TRIALS - 1];
            100.0 * found / machine.seconds(&space.graph().default_schedule())
        };
        (0..20).map(share).collect()
    });

    let kernels = kernels::read_all();
    let removals: [Removal; 2] =
        [("combinations", |config| config.combinations = 1), ("climbs", |config| config.climbs = 0)];
    if !kernels.is_empty() {
        compare("GPU kernels, replayed: % short of the best speed after 50 trials, 20 seeds", &removals, |config| {
            let short = |(kernel, seed): (&kernels::Kernel, u64)| {
                100.0
                    - 100.0
                        * kernel.tune(&mut Guided::new(kernel.space.clone(), seed).config(config), TRIALS, false)
                            [TRIALS - 1]
            };
            kernels.iter().flat_map(|kernel| (0..20).map(move |seed| (kernel, seed))).map(short).collect()
        });
    }
}
