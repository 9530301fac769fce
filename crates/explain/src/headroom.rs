//! What is left to gain, judged from the winner's profile.

use khumbu_core::{Profile, Run, format_seconds};
use khumbu_search::{Limit, lower_bound};

/// A step whose bound is at least this share of its time is said to be limited by that.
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
        let is_original = run.trials[summary.best].schedule.original;
        let trial = summary.best + usize::from(is_original);
        let (profiles, schedule) = (summary.profiles.get(&trial)?, &run.trials[trial].schedule);
        let bound = lower_bound(&run.graph, schedule, profiles)?;

        // Profiling slows a step, and one step may be unlucky. So the ops are taken to fill the same
        // share of the race's steps as of the profiled one, unless that was the quicker.
        let profiled = profiles.iter().map(length).fold(0.0, f64::max);
        let share = (bound.seconds / profiled.max(summary.best_seconds)).min(1.0);
        let seconds = share * summary.best_seconds;

        let on_gpu = run.provenance.subject.get("device").is_some_and(|device| device == "cuda");
        let has_device_ops = schedule.streams() > 0;
        let mut sentences = String::new();
        if has_device_ops && !on_gpu {
            sentences += "The device is the CPU, so streams share the host's cores. ";
        }
        let busy = (100.0 * share).floor();
        sentences += &match bound.limit {
            Limit::Cores(1) => format!("The core is busy {busy}% of the time"),
            Limit::Cores(cores) => format!("A rank's {cores} cores are busy {busy}% of the time"),
            Limit::Host => format!("The host is busy {busy}% of the time"),
            Limit::CriticalPath => format!("The longest chain of dependent ops takes {busy}% of the time"),
        };
        let scope = match (is_original, run.graph.choices().is_empty()) {
            (true, true) => " of the declared ops",
            (true, false) => " of the declared ops, with their first choices,",
            (false, true) => "",
            (false, false) if run.baseline() == Some(summary.best) => " with the baseline's choices",
            (false, false) => " with the winner's choices",
        };
        sentences += &format!(
            ", so no order{scope} can gain more than {}% (a bound of {} per step).",
            100.0 - busy,
            format_seconds(seconds)
        );

        // Kernels may run side by side, so the GPU's work is no bound. It is still what an engineer must know.
        let on_device = profiles.iter().map(device_seconds).fold(0.0, f64::max) / profiled;
        if on_gpu && on_device > share.max(LIMITING) {
            let busy = (100.0 * on_device.min(1.0)).floor();
            sentences += &format!(" The GPU is busy {busy}% of the time, so most of that needs kernels that share it.");
        } else if share < LIMITING {
            sentences += " The rest is waiting, for messages, syncs or other ranks.";
        }
        Some(Self { seconds, sentences })
    }
}

/// When the last of a step's work ended.
fn length(profile: &Profile) -> f64 {
    profile.host.iter().chain(profile.device.iter().flatten()).map(|interval| interval.end).fold(0.0, f64::max)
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
