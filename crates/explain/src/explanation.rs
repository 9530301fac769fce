//! All that is said of a run's result, for the verdict's text, the command and the report alike.

use std::fmt;

use khumbu_core::Run;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::evidence::Evidence;
use crate::gain::Gain;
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
    /// The speed-up from choices and that from order. Their product is the whole, less what the port gains over an
    /// original step. `None` without a baseline.
    pub gains: Option<[f64; 2]>,
    /// How the gain divides among the changes, and among the port, choices and order, if there is a gain.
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
        let (headroom, gain) = (Headroom::of(run), Gain::of(run));
        let split = Vec::from_iter(advice.caveats.into_iter().chain(gain.iter().flat_map(Gain::sentences)));
        let dropped =
            run.dropped.iter().map(|(trial, cause)| format!("Trial {trial} failed in the race, and is out: {cause}."));
        let warnings = run.summary.iter().flat_map(|summary| &summary.warnings);
        Self {
            finding: words::finding(run),
            cuts: cuts(run, &advice.sentences),
            advice: advice.sentences,
            gains: gain.map(|gain| [gain.choices, gain.order]),
            split: (!split.is_empty()).then(|| split.join("\n")),
            bound_seconds: headroom.as_ref().map(|headroom| headroom.seconds),
            bound: headroom.map(|headroom| headroom.sentences.join("\n")),
            warnings: dropped.chain(warnings.map(|warning| format!("Warning: {warning}."))).collect(),
        }
    }
}

/// A few lines that say what the run found, how sure that is, what mattered, and what is left to gain.
pub fn verdict(run: &Run) -> String {
    Explanation::of(run).to_string()
}

/// One short screen, with a line for each point.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.finding)?;
        self.advice.iter().try_for_each(|sentence| write!(f, "\n  - {sentence}"))?;
        let details = [&self.cuts, &self.split, &self.bound].into_iter().flatten();
        details.chain(&self.warnings).try_for_each(|lines| write!(f, "\n{lines}"))
    }
}

fn cuts(run: &Run, advice: &[String]) -> Option<String> {
    let mut cuts = outcome::cuts(run);
    cuts.retain(|cut| !advice.iter().any(|sentence| sentence.contains(cut)));
    let more = if cuts.len() > CUTS_TOLD { "; and so on" } else { "" };
    cuts.truncate(CUTS_TOLD);
    (!cuts.is_empty()).then(|| format!("In the best schedule, {}{more}.", cuts.join(";\n  ")))
}
