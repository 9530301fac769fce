//! What is left to gain, judged from the winner's profile.
//!
//! Every share is of the profiled step itself, so it agrees with the report's table of where that step's time went.

use khumbu_core::{Run, format_seconds};
use khumbu_search::{Limit, lower_bound};

use crate::outcome;
use crate::timeline::{Shares, Timeline};
use crate::words::count;

/// A smaller part of a step than this is not worth a sentence.
const NEGLIGIBLE: f64 = 0.01;
/// A profiled step that is further than this from the schedule's usual time needs a word.
const TYPICAL: f64 = 0.1;
/// What a run records as its library if its ranks are threads of one process.
const THREAD_RANKS: &str = "thread ranks";

/// A time that no order can beat with the winner's choices.
pub(crate) struct Headroom {
    pub seconds: f64,
    /// Whether it tells something beside the race's times: it is below them, and from a step that was no quicker.
    pub compares_with_race: bool,
    /// What limits the step, how near the winner is, and what it waits for.
    pub sentences: Vec<String>,
}

impl Headroom {
    /// `None` if the winner has no profile.
    pub fn of(run: &Run) -> Option<Self> {
        let (best, best_seconds) = (run.summary.as_ref()?.best, run.best_seconds()?);
        let timeline = Timeline::measured(run, outcome::stand_in(run, best)?)?;
        let Timeline { graph, schedule, .. } = timeline;
        let dag = graph.dag(&schedule.choices);
        let is_chain = dag.ops().windows(2).all(|pair| dag.precedes(pair[0], pair[1]));
        if is_chain && schedule.streams() == 0 && !graph.runs_ahead(schedule) {
            return Some(Self {
                seconds: best_seconds,
                compares_with_race: false,
                sentences: vec!["These ops can run in only one order.".into()],
            });
        }

        let bound = lower_bound(graph, schedule, &timeline.profiles)?;
        let shares = timeline.shares(timeline.busiest_rank());
        let on_gpu = run.provenance.subject.get("device").is_some_and(|device| device == "cuda");
        // A profile does not show how much of the GPU a kernel fills.
        let (work, limit, proviso) = match bound.limit {
            _ if on_gpu && shares.device_ops > bound.seconds => {
                (shares.device_ops, "The GPU is busy".into(), ", unless more kernels can run side by side")
            }
            Limit::Cores(1) => (bound.seconds, "The core is busy".into(), ""),
            Limit::Cores(cores) => (bound.seconds, format!("A rank's {cores} cores are busy"), ""),
            Limit::Host => (bound.seconds, "The host is busy".into(), ""),
            Limit::CriticalPath => (bound.seconds, "The longest chain of dependent ops takes".into(), ""),
        };

        // If the original is kept, the profile is of the declared ops, whose steps take a time of their own.
        let is_original = outcome::is_original(run, best);
        let usual = if is_original { best_seconds / outcome::port(run)?.speedup } else { best_seconds };
        let step = if timeline.is_like_other_steps() { timeline.seconds() } else { usual };
        let share = (work / step).min(1.0);
        let busy = (100.0 * share).floor();
        // The clocks and bad luck slow a profiled step, so its share is applied to the usual time. But of a step that
        // was much quicker than the others, that would give a bound which the step itself has beaten.
        let is_quick = step < (1.0 - TYPICAL) * usual;
        let seconds = if is_quick { work } else { share * usual };

        let scope = match (is_original, graph.choices().is_empty()) {
            (true, true) => " of the declared ops",
            (true, false) => " of the declared ops, with their first choices,",
            (false, true) => "",
            (false, false) if run.baseline() == Some(best) => " with the baseline's choices",
            (false, false) => " with the winner's choices",
        };
        let most = match seconds > best_seconds {
            true => "beat the original step".into(),
            false => format!("gain more than {}% (a bound of {} per step)", 100.0 - busy, format_seconds(seconds)),
        };
        let mut sentences = Vec::new();
        if schedule.streams() > 0 && !on_gpu {
            sentences.push("The device is the CPU, so streams share the host's cores.".to_string());
        }
        sentences.push(format!("{limit} {busy}% of the time, so no order{scope} can {most}{proviso}."));
        sentences.extend(evidence(&timeline, &shares, work, usual));
        sentences.extend(crowding(run));
        Some(Self {
            seconds: seconds.min(best_seconds),
            compares_with_race: !is_quick && seconds < best_seconds,
            sentences,
        })
    }
}

/// The figures that the share is from, and the greatest part of the rest. `usual` is the time of other steps.
fn evidence(timeline: &Timeline, shares: &Shares, work: f64, usual: f64) -> Vec<String> {
    let profiled = timeline.seconds();
    let [work_text, profiled_text, usual_text] = [work, profiled, usual].map(format_seconds);
    if !timeline.is_like_other_steps() {
        let how = if timeline.graph.runs_ahead(timeline.schedule) { "run ahead" } else { "are replayed" };
        return vec![format!(
            "That share is {work_text} of work in the profile, against {usual_text} for steps that {how}."
        )];
    }
    let awaited = shares.longest_wait.map(|op| format!(", longest in {}", timeline.graph.ops()[op].name));
    let rest = [
        (shares.messages, format!("waiting for messages{}", awaited.unwrap_or_default())),
        (shares.imbalance, "imbalance between the ranks".into()),
        (shares.overhead, "launches and syncs".into()),
        (shares.device_ops + shares.host_ops - work, "ops that could overlap more".into()),
    ];
    let greatest = rest.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|part| part.0 > NEGLIGIBLE * profiled);
    let greatest = greatest.map(|(seconds, what)| format!(" Of the rest, {} is {what}.", format_seconds(seconds)));
    let mut sentences = vec![format!(
        "That share is {work_text} of a profiled step of {profiled_text}.{}",
        greatest.unwrap_or_default()
    )];
    if profiled < (1.0 - TYPICAL) * usual {
        sentences.push(format!("Other steps took {usual_text}, for a cause that the profile does not show."));
    } else if profiled > (1.0 + TYPICAL) * usual {
        sentences.push(format!("Other steps took only {usual_text}, so the bound is that share of theirs."));
    } else if work / profiled * usual > profiled {
        sentences.push(format!("Other steps took {usual_text}, so the bound is that share of theirs."));
    }
    sentences
}

/// A word if ranks outnumber the cores. Only of threads is that known, since a launcher may show each rank only its own.
fn crowding(run: &Run) -> Option<String> {
    let about = &run.provenance;
    let ranks: usize = about.subject.get("ranks")?.parse().ok()?;
    let cores: usize = about.hardware.get("cores")?.parse().ok()?;
    (about.subject.get("library")? == THREAD_RANKS && ranks > cores)
        .then(|| format!("But {ranks} ranks share {}, so they also wait for each other's work.", count(cores, "core")))
}
