//! All that is said of a run's result, for the verdict's text, the command and the report alike.

use std::fmt;

use khumbu_core::Run;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::evidence::Evidence;
use crate::headroom::Headroom;
use crate::{advice, outcome, words, worth};

/// An explanation says this much of how loops are cut. The schedule and the report say all.
const CUTS_TOLD: usize = 3;

/// A run's result in whole sentences, in the order in which they should be read.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// What the run found, and how sure that is.
    pub finding: String,
    /// What to do, and what that saves. The most valuable comes first.
    pub advice: Vec<String>,
    /// How the winner cuts the loops, unless the advice says so.
    pub cuts: Option<String>,
    /// The speed-up from choices and that from order, whose product is the whole. `None` without a baseline.
    pub gains: Option<[f64; 2]>,
    /// How the gain divides among the changes, and between choices and order, if there is a gain.
    pub split: Option<String>,
    /// The seconds per step that no order can beat with the winner's choices. `None` without a profile.
    pub bound_seconds: Option<f64>,
    /// The same in words: what limits the step, and how near the winner is.
    pub bound: Option<String>,
    /// The finalists that failed, and the reasons to distrust the winner.
    pub warnings: Vec<String>,
}

impl Explanation {
    /// Explains a run, which need not have ended.
    pub fn of(run: &Run) -> Self {
        let advice = advice::advice(run, || {
            let evidence = Evidence::of(run, &mut SmallRng::seed_from_u64(0));
            evidence.map(|evidence| worth::rank(run, &evidence)).unwrap_or_default()
        });
        let (headroom, split) = (Headroom::of(run), Split::of(run));
        let sentences = advice::caveat(run).into_iter().chain(split.as_ref().and_then(Split::sentence));
        let split_in_words = sentences.reduce(|first, second| format!("{first} {second}"));
        let dropped =
            run.dropped.iter().map(|(trial, cause)| format!("Trial {trial} failed in the race, and is out: {cause}."));
        let warnings = run.summary.iter().flat_map(|summary| &summary.warnings);
        Self {
            finding: words::finding(run),
            cuts: cuts(run, &advice),
            advice,
            gains: split.as_ref().map(|split| [split.choices, split.order]),
            split: split_in_words,
            bound_seconds: headroom.as_ref().map(|headroom| headroom.seconds),
            bound: headroom.map(|headroom| headroom.sentences),
            warnings: dropped.chain(warnings.map(|warning| format!("Warning: {warning}."))).collect(),
        }
    }
}

/// A few sentences that say what the run found, how sure that is, what mattered, and what is left to gain.
pub fn verdict(run: &Run) -> String {
    Explanation::of(run).to_string()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.finding)?;
        let details = [&self.cuts, &self.split, &self.bound].into_iter().flatten();
        self.advice.iter().chain(details).chain(&self.warnings).try_for_each(|sentence| write!(f, " {sentence}"))
    }
}

fn cuts(run: &Run, advice: &[String]) -> Option<String> {
    let mut cuts = outcome::cuts(run);
    cuts.retain(|cut| !advice.iter().any(|sentence| sentence.contains(cut)));
    let more = if cuts.len() > CUTS_TOLD { "; and so on" } else { "" };
    cuts.truncate(CUTS_TOLD);
    (!cuts.is_empty()).then(|| format!("In the best schedule, {}{more}.", cuts.join("; ")))
}

/// A speed-up as the product of two.
struct Split {
    choices: f64,
    order: f64,
    /// Whether it rests on the search's trials, because the winner's choices were not timed in the baseline's order.
    is_estimated: bool,
}

impl Split {
    fn of(run: &Run) -> Option<Self> {
        let (baseline, speedup) = (&run.trials[run.baseline()?], run.speedup()?);
        let best = &run.trials[run.best()?].schedule;
        let measured = run.summary.as_ref().and_then(|summary| summary.attribution.as_ref()?.gain_from_order);
        let (order, is_estimated) = match measured {
            _ if best.choices == baseline.schedule.choices => (speedup, false),
            // An order that seems to lose time was kept only because noise hid what it is worth.
            Some(order) => (order.max(1.0), false),
            None if best.actions == baseline.schedule.actions => (1.0, false),
            None => {
                let reordered = run.timed().filter(|timed| timed.1.choices == baseline.schedule.choices);
                (baseline.seconds()? / reordered.map(|timed| timed.2).reduce(f64::min)?, true)
            }
        };
        // The two are measured apart, so noise could otherwise make a part seem greater than the whole.
        let order = if is_estimated { order.min(speedup.max(1.0)) } else { order };
        Some(Self { choices: speedup / order, order, is_estimated })
    }

    fn sentence(&self) -> Option<String> {
        let Self { choices, order, is_estimated } = *self;
        let source = if is_estimated { "Judging by the search's trials, choices" } else { "Choices" };
        match (choices == 1.0, order == 1.0) {
            (true, true) => None,
            (true, false) if !is_estimated => Some("All of the gain is from order and streams.".into()),
            (false, true) if !is_estimated => Some("All of the gain is from choices, and none from order.".into()),
            _ => Some(format!("{source} give {choices:.3}×, and order and streams {order:.3}×.")),
        }
    }
}
