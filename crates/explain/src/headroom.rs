//! What is left to gain, judged from the winner's profile.

use khumbu_core::{Profile, Run, format_seconds};
use khumbu_search::{Limit, lower_bound};

use crate::outcome;

/// A step whose bound is at least this share of its time is limited by that. Below it, the rest needs explaining.
const LIMITING: f64 = 0.8;

/// A time that no order can beat with the winner's choices.
pub(crate) struct Headroom {
    pub seconds: f64,
    /// What limits the step, and how near the winner is.
    pub sentences: String,
}

impl Headroom {
    /// `None` if the winner has no profile.
    pub fn of(run: &Run) -> Option<Self> {
        let summary = run.summary.as_ref()?;
        // The original step cannot be profiled. The trial after it is the same work in the declared order.
        let is_original = outcome::is_original(run, summary.best);
        let trial = summary.best + usize::from(is_original);
        let (profiles, schedule) = (summary.profiles.get(&trial)?, &run.trials[trial].schedule);
        let bound = lower_bound(&run.graph, schedule, profiles)?;
        let profiled = profiles.iter().map(Profile::seconds).fold(0.0, f64::max);
        let on_gpu = run.provenance.subject.get("device").is_some_and(|device| device == "cuda");
        let on_device = profiles.iter().map(device_seconds).fold(0.0, f64::max);
        let is_gpu_bound = on_gpu && on_device > bound.seconds;

        // Profiling slows a step, and one step may be unlucky. So the ops are taken to fill the same
        // share of the race's steps as of the profiled one, unless that was the quicker. Steps that run ahead are
        // the exception: they overlap, and so take less than the one that was profiled alone.
        let runs_ahead = run.graph.runs_ahead(schedule) && !is_original;
        let step = if runs_ahead { summary.best_seconds } else { profiled.max(summary.best_seconds) };
        let work = if is_gpu_bound { on_device } else { bound.seconds };
        let share = (work / step).min(1.0);
        let seconds = share * summary.best_seconds;

        let dag = run.graph.dag(&schedule.choices);
        let is_chain = dag.ops().windows(2).all(|pair| dag.precedes(pair[0], pair[1]));
        if is_chain && schedule.streams() == 0 && !run.graph.runs_ahead(schedule) {
            return Some(Self { seconds, sentences: "These ops can run in only one order.".into() });
        }

        let mut sentences = Vec::new();
        if schedule.streams() > 0 && !on_gpu {
            sentences.push("The device is the CPU, so streams share the host's cores.".to_string());
        }
        let limit = match bound.limit {
            _ if is_gpu_bound => "The GPU is busy".into(),
            Limit::Cores(1) => "The core is busy".into(),
            Limit::Cores(cores) => format!("A rank's {cores} cores are busy"),
            Limit::Host => "The host is busy".into(),
            Limit::CriticalPath => "The longest chain of dependent ops takes".into(),
        };
        let scope = match (is_original, run.graph.choices().is_empty()) {
            (true, true) => " of the declared ops",
            (true, false) => " of the declared ops, with their first choices,",
            (false, true) => "",
            (false, false) if run.baseline() == Some(summary.best) => " with the baseline's choices",
            (false, false) => " with the winner's choices",
        };
        // A profile does not show how much of the GPU a kernel fills.
        let proviso = if is_gpu_bound { ", unless more kernels can run side by side" } else { "" };
        let busy = (100.0 * share).floor();
        sentences.push(format!(
            "{limit} {busy}% of the time, so no order{scope} can gain more than {}% (a bound of {} per step){proviso}.",
            100.0 - busy,
            format_seconds(seconds)
        ));
        if profiled < LIMITING * summary.best_seconds {
            let profiled = format_seconds(profiled);
            sentences.push(format!("The profiled step took only {profiled}, so the true bound may be higher."));
        } else if share < LIMITING {
            sentences.push("The rest is waiting, for messages, syncs, other ops or other ranks.".into());
        }
        Some(Self { seconds, sentences: sentences.join(" ") })
    }
}

/// The time during which any device op ran.
fn device_seconds(profile: &Profile) -> f64 {
    let mut intervals: Vec<_> = profile.device.iter().flatten().collect();
    intervals.sort_by(|a, b| a.start.total_cmp(&b.start));
    let (mut busy, mut counted_until) = (0.0, 0.0_f64);
    for interval in intervals {
        busy += (interval.end - interval.start.max(counted_until)).max(0.0);
        counted_until = counted_until.max(interval.end);
    }
    busy
}
