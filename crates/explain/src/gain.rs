//! A speed-up as the product of three: from the port, from choices, and from order.

use khumbu_core::Run;

use crate::outcome::{self, Port};

pub(crate) struct Gain {
    /// That of the declared ops over the program's original step, if it has one.
    port: Option<Port>,
    /// These two are what tuning gained.
    pub choices: f64,
    pub order: f64,
    /// Whether those rest on the search's trials, because the winner's choices were not timed in the baseline's order.
    is_estimated: bool,
    /// Whether the baseline is an original step, but the ops were never timed as declared.
    includes_port: bool,
}

impl Gain {
    /// `None` without a baseline.
    pub fn of(run: &Run) -> Option<Self> {
        let (baseline, best) = (run.baseline()?, run.best()?);
        if best == baseline {
            return Some(Self { port: None, choices: 1.0, order: 1.0, is_estimated: false, includes_port: false });
        }
        let (declared, best) = (&run.trials[baseline].schedule, &run.trials[best].schedule);
        let tuning = outcome::untuned_seconds(run)? / run.best_seconds()?;
        let (order, is_estimated) = match outcome::attribution(run).and_then(|gain| gain.gain_from_order) {
            _ if best.choices == declared.choices => (tuning, false),
            // An order that seems to lose time was kept only because noise hid what it is worth.
            Some(order) => (order.max(1.0), false),
            None if best.actions == declared.actions => (1.0, false),
            None => {
                let reordered = outcome::scheduled(run).filter(|timed| timed.1.choices == declared.choices);
                let fastest = reordered.map(|timed| timed.2).reduce(f64::min);
                // One disturbed trial of the declared order would flatter every other, so the race's time counts too.
                let searched = outcome::stand_in(run, baseline).and_then(|trial| run.trials[trial].seconds());
                let untuned = searched.unwrap_or(f64::INFINITY).min(outcome::untuned_seconds(run)?);
                (fastest.map_or(1.0, |fastest| (untuned / fastest).max(1.0)), true)
            }
        };
        // The two are measured apart, so noise could otherwise make a part seem greater than the whole.
        let order = order.min(tuning.max(1.0));
        let port = outcome::port(run);
        let includes_port = port.is_none() && outcome::is_original(run, baseline);
        Some(Self { port, choices: tuning / order, order, is_estimated, includes_port })
    }

    pub fn sentences(&self) -> Vec<String> {
        const ESTIMATED: &str = "Judging by the search's trials,";
        let Self { port, choices, order, is_estimated, includes_port } = *self;
        if includes_port {
            return vec![
                "The gain is that of the port and the tuning together: the ops were not timed untuned.".into(),
            ];
        }
        let of_port = port.map(|Port { speedup, is_raced }| match choices * order {
            1.0 => "All of the gain is from the port: no schedule was shown to beat the ops as declared.".into(),
            tuning => {
                let opening = if is_raced { "The".into() } else { format!("{ESTIMATED} the") };
                format!("{opening} port itself gives {speedup:.3}×, and tuning {tuning:.3}×.")
            }
        });
        let gain = if port.is_some() { "tuning's gain" } else { "the gain" };
        let of_tuning = match (choices == 1.0, order == 1.0, is_estimated) {
            (true, true, _) => None,
            (true, false, false) => Some(format!("All of {gain} is from order and streams.")),
            (false, true, false) => Some(format!("All of {gain} is from choices, and none from order.")),
            (false, true, true) => Some(format!("{ESTIMATED} all of {gain} is from choices.")),
            (.., false) => Some(format!("Choices give {choices:.3}×, and order and streams {order:.3}×.")),
            (.., true) => Some(format!("{ESTIMATED} choices give {choices:.3}×, and order and streams {order:.3}×.")),
        };
        of_port.into_iter().chain(of_tuning).collect()
    }
}
