//! The final race.
//!
//! The fastest trials were picked for having been fast, and partly lucky, so their times flatter
//! them. The race takes fresh samples: each round times the baseline and every finalist once, in a
//! shuffled order. A finalist's speed-up is the median of its ratios to the baseline within rounds,
//! which cancels drift. Its interval is a pair of order statistics, which assumes nothing about the
//! noise's shape, at a level divided among the finalists (Bonferroni).

use std::collections::BTreeMap;
use std::time::Instant;

use khumbu_core::{Measurement, Trial, Verdict};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::{Effort, Evaluator, Failure};

/// The chance of claiming a gain where there is none.
const LEVEL: f64 = 0.025;

/// For the baseline and each finalist: its trial's index, and its time in each round.
pub(crate) type Rounds = Vec<(usize, Vec<f64>)>;

/// Adds to `rounds`, and returns whether the race ran to its end. Finalists that fail go into `dropped`.
pub(crate) fn race(
    evaluator: &mut dyn Evaluator,
    trials: &[Trial],
    rounds: &mut Rounds,
    effort: Effort,
    hurry: &dyn Fn() -> bool,
    dropped: &mut BTreeMap<usize, String>,
) -> Result<bool, Failure> {
    let (start, done, mut ended) = (Instant::now(), rounds[0].1.len(), true);
    let mut rng = SmallRng::seed_from_u64((trials.len() + done) as u64);
    'race: for round in done..effort.rounds.1 {
        if round >= effort.rounds.0 && start.elapsed() > effort.race_time {
            break;
        }
        let mut turns: Vec<usize> = (0..rounds.len()).collect();
        turns.shuffle(&mut rng);
        let mut times = vec![None; rounds.len()];
        for turn in turns {
            let sample =
                if hurry() { Err(Failure::Interrupted) } else { evaluator.sample(&trials[rounds[turn].0].schedule) };
            times[turn] = match sample {
                Err(Failure::Trial(cause)) => {
                    dropped.extend((turn > 0).then_some((rounds[turn].0, cause)));
                    None
                }
                Err(Failure::Interrupted) => {
                    ended = false;
                    break 'race;
                }
                sample => Some(sample?),
            };
        }
        // A round without the baseline is void, and a finalist that fails is out.
        if times[0].is_some() {
            rounds.iter_mut().zip(times).for_each(|((_, samples), time)| samples.extend(time));
        }
        rounds.retain(|entrant| !dropped.contains_key(&entrant.0));
    }
    rounds.retain(|entrant| !dropped.contains_key(&entrant.0));
    Ok(ended)
}

/// The winner and the verdict, or `None` if there are too few rounds for one.
pub(crate) fn judge(rounds: Rounds, finalists: usize) -> Option<(usize, Verdict)> {
    let (baseline, times) = &rounds[0];
    let outside = outside(times.len(), LEVEL / finalists.max(1) as f64)?;
    let gain = |(trial, samples): &(usize, Vec<f64>)| {
        let mut ratios: Vec<f64> = times.iter().zip(samples).map(|(baseline, own)| baseline / own).collect();
        ratios.sort_by(f64::total_cmp);
        (
            ratios[outside] > 1.0,
            Measurement::of(&ratios).median(),
            [ratios[outside], ratios[ratios.len() - 1 - outside]],
            *trial,
        )
    };
    let leader = rounds[1..].iter().map(gain).max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (significant, speedup, [low, high], trial) = leader.unwrap_or((false, 1.0, [1.0; 2], *baseline));
    let winner = if significant { trial } else { *baseline };
    let mut verdict = Verdict::default();
    verdict.baseline_seconds = Measurement::of(times).median();
    (verdict.speedup, verdict.speedup_interval) =
        if significant { (speedup, [low, high]) } else { (1.0, [low, high.max(1.0)]) };
    (verdict.significant, verdict.rounds) = (significant, rounds);
    Some((winner, verdict))
}

/// How many of `count` sorted samples may be left out at each end, so that the median lies beyond
/// an end with a chance of at most `level`. `None` if even all of them are too few.
fn outside(count: usize, level: f64) -> Option<usize> {
    let (mut log_term, mut tail) = (-(count as f64) * 2f64.ln(), 0.0);
    let within = |&left_out: &usize| {
        tail += log_term.exp();
        log_term += ((count - left_out) as f64 / (left_out + 1) as f64).ln();
        tail <= level
    };
    (0..count / 2).take_while(within).last()
}
