//! The section of timelines: their frame, their data, and the tables that say the same without the script.

use std::collections::BTreeSet;

use khumbu_core::{Action, Run, format_seconds};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::page::{self, Origin, percent};
use crate::outcome;
use crate::timeline::{Bar, Role, Shares, Timeline, Timelines, syncs};

/// A timeline, and what the page calls it.
struct Shown<'a> {
    name: String,
    timeline: Timeline<'a>,
    /// The bars of each of its profiles.
    bars: Vec<Vec<Bar>>,
}

impl Shown<'_> {
    fn origin(&self) -> Origin {
        if self.timeline.measured { Origin::Profile } else { Origin::Model }
    }

    fn runs_ahead(&self) -> bool {
        self.timeline.graph.runs_ahead(self.timeline.schedule)
    }

    /// Whether the schedule launches CUDA graphs, which its profiled step did not.
    fn lacks_cuda_graphs(&self) -> bool {
        self.timeline.measured && self.timeline.graph.replays(self.timeline.schedule)
    }

    fn data(&self) -> Value {
        let Timeline { graph, schedule, .. } = self.timeline;
        let action = |(action, (_, text)): (&Action, (String, String))| {
            let op = action.op().map(|op| &graph.ops()[op].name);
            json!({"text": text, "op": op})
        };
        let bar = |bar: &Bar| {
            let [start, end] = [bar.span.start, bar.span.end].map(|seconds| (seconds * 1e9).round() as i64);
            json!([bar.action, bar.lane, bar.role as u8, start, end, u8::from(bar.is_critical)])
        };
        json!({
            "name": self.name,
            "actions": schedule.actions.iter().zip(graph.describe(schedule)).map(action).collect::<Value>(),
            "syncs": syncs(schedule),
            "runsAhead": self.runs_ahead(),
            "lanes": schedule.streams() + 1,
            "ranks": self.bars.iter().map(|bars| bars.iter().map(bar).collect::<Value>()).collect::<Value>(),
        })
    }
}

/// The trials whose timelines are shown, with their names.
fn chosen(run: &Run) -> Option<Vec<(String, usize)>> {
    let best = run.best()?;
    let contrast = match run.baseline() {
        Some(baseline) if best != baseline && outcome::stand_in(run, baseline) == Some(best) => {
            ("The declared ops, in their first order", best)
        }
        Some(baseline) if outcome::is_original(run, baseline) => ("The declared ops, in their first order", baseline),
        Some(baseline) if baseline == best => ("Baseline, which is kept", baseline),
        Some(baseline) => ("Baseline", baseline),
        // A replay has no baseline, so a typical trial stands in for it.
        None => {
            let mut timed: Vec<_> = run.timed().collect();
            timed.sort_by(|a, b| a.2.total_cmp(&b.2));
            ("Median trial", timed.get(timed.len() / 2)?.0)
        }
    };
    let mut chosen = vec![(contrast.0.to_owned(), contrast.1)];
    if contrast.1 != best {
        let name = outcome::best_name(run);
        chosen.push((name[..1].to_uppercase() + &name[1..], best));
    }
    Some(chosen)
}

pub(super) fn section(run: &Run) -> Option<Markup> {
    let all = Timelines::new(run);
    let show = |(name, trial)| {
        let timeline = outcome::steps_together(run, trial).is_none().then(|| all.credible(trial))??;
        Some(Shown { name, bars: timeline.profiles.iter().map(|profile| timeline.bars(profile)).collect(), timeline })
    };
    let chosen = chosen(run)?;
    let shown: Vec<Shown> = chosen.iter().cloned().filter_map(show).collect();
    let ranks = shown.iter().map(|shown| shown.timeline.profiles.len()).max()?;
    // The page opens on the rank that the bound is about.
    let busiest = shown.last()?.timeline.busiest_rank();
    Some(html! {
        (introduction(&shown, busiest))
        @if let Some(steps) = run.best().and_then(|best| outcome::steps_together(run, best)) {
            p.soft { "The best schedule runs " (steps) " steps together, so it has no timeline of one step." }
        } @else if shown.len() < chosen.len() {
            p.soft { "No other schedule was profiled." }
        }
        @for shown in &shown { @if let Some(warning) = untypical(run, shown) { p.warning.note { (warning) } } }
        noscript { p { "The drawings need JavaScript. The tables below have the same times." } }
        div.needs-script {
            (controls(&shown, ranks, busiest))
            div.panel.beside {
                div #bar-details aria-live="polite" {
                    p.soft { "Select a bar to see its start and its duration in each schedule." }
                }
                (help())
            }
            div #lanes tabindex="0" role="application" aria-label="Timelines" aria-describedby="timeline-help" {
                @for shown in &shown {
                    figure {
                        figcaption {
                            b { (shown.name) }
                            span.soft {
                                " · trial " (shown.timeline.trial) " · " @if shown.timeline.measured {
                                    "rank " span.rank {} " · "
                                }
                            }
                            span.length {} " " (shown.origin())
                        }
                        svg {}
                    }
                }
                div #overview { span {} }
            }
            (legend(&shown, busiest))
        }
        (shares(&shown, ranks, busiest))
        @for shown in &shown { (actions(shown, busiest)) }
        (page::data("timeline-data", &shown.iter().map(Shown::data).collect()))
    })
}

fn introduction(shown: &[Shown], rank: usize) -> Markup {
    let has_cpu_streams = shown.iter().any(|shown| shown.timeline.on_cpu && shown.timeline.schedule.streams() > 0);
    let takes_turns = shown.iter().all(|shown| shown.timeline.runs_in_turn(shown.timeline.profile(rank)));
    let sharing = match shown[0].timeline.profile(rank).cores {
        Some(1) if takes_turns => {
            ". The host and the streams take turns on one core, so an empty lane is not spare capacity.".into()
        }
        Some(1) => ". The host and the streams share the rank's one core, so only ops that sleep can overlap.".into(),
        Some(cores) => format!(": the streams are threads, which share the rank's {cores} cores with the host."),
        None => ": the streams are threads, which share the rank's cores with the host.".into(),
    };
    html! {
        p.soft {
            @if shown.iter().any(|shown| shown.timeline.measured) {
                "These times are measured: one profiled step of each schedule. "
            }
            @if shown.iter().any(|shown| !shown.timeline.measured) {
                "A schedule with no profile is modelled: its ops' times are estimated from the trials' total times. "
            }
            @if has_cpu_streams {
                strong { "The device is the CPU" } (sharing)
            }
        }
        @for shown in shown.iter().filter(|shown| shown.lacks_cuda_graphs()) {
            p.soft {
                strong { "Trial " (shown.timeline.trial) " replays CUDA graphs." }
                " Its profiled step launched each kernel by itself, so that each could be timed. Its other steps "
                "make fewer launches than its timeline shows."
            }
        }
        @if shown.iter().any(Shown::runs_ahead) {
            p.soft {
                strong { "Steps run ahead." }
                " A timeline shows one pass through the schedule, which starts on an idle device. At the dashed line "
                "the host goes on to the next step, and what the streams have left overlaps with that step. So a "
                "timeline's length is not the time per step."
            }
        }
    }
}

/// A warning if the profiled step was far from the schedule's usual time, and so would mislead.
fn untypical(run: &Run, shown: &Shown) -> Option<Markup> {
    /// Within this factor, the profile's proportions are still a fair guide.
    const FAR: f64 = 2.0;
    let trial = shown.timeline.trial;
    // The profile of steps that run ahead, or are replayed, is expected to differ, and the introduction says why.
    let profiled = outcome::profiled(run, trial).filter(|_| shown.timeline.is_like_other_steps())?;
    let (usual, origin) = match outcome::raced_seconds(run, trial) {
        Some(seconds) => (seconds, Origin::Race),
        None => (run.trials[trial].seconds()?, Origin::of_trials(run)),
    };
    (profiled > FAR * usual || profiled < usual / FAR).then(|| {
        html! {
            "The profiled step of trial " (trial) " is not typical. It took " (format_seconds(profiled))
            " on its slowest rank, against " (format_seconds(usual)) " in the " (origin)
            ". The clocks, a late rank or other work on the machine can cause that."
        }
    })
}

fn controls(shown: &[Shown], ranks: usize, busiest: usize) -> Markup {
    let ops: BTreeSet<&str> = shown
        .iter()
        .flat_map(|shown| {
            shown.timeline.schedule.order().into_iter().map(|issue| &*shown.timeline.graph.ops()[issue.op].name)
        })
        .collect();
    html! {
        div.controls {
            label hidden[shown.iter().all(|shown| !shown.timeline.measured)] {
                "Rank "
                select #rank autocomplete="off" { @for rank in 0..ranks {
                    option value=(rank) selected[rank == busiest] {
                        (rank) @if rank == busiest && ranks > 1 { " (busiest)" }
                    }
                } }
            }
            label {
                "Go to "
                select #find-op autocomplete="off" {
                    option value="" { "an op…" }
                    @for op in ops { option value=(op) { (op) } }
                }
            }
            span.buttons {
                button data-key="-" aria-label="Zoom out" { "−" }
                button data-key="+" aria-label="Zoom in" { "+" }
                button data-key="0" { "Fit" }
            }
            span.soft { "Showing " span #window {} }
        }
    }
}

fn help() -> Markup {
    let keys = |keys: &str| html! { @for key in keys.split(' ') { kbd { (key) } } };
    html! {
        dl #timeline-help .note {
            dt { "select" } dd { "click, or " (keys("← → ↑ ↓")) }
            dt { "zoom" } dd { kbd { "Ctrl" } " and scroll, or " (keys("+ − 0")) }
            dt { "zoom to a bar" } dd { "double-click, or " (keys("Enter")) }
            dt { "pan" } dd { "drag, or " (keys("A D")) }
            dt { "change rank" } dd { (keys("[ ]")) }
        }
    }
}

/// It names only what some rank has.
fn legend(shown: &[Shown], rank: usize) -> Markup {
    let keys = [
        (Role::Device, "device", "device op"),
        (Role::Helping, "helping", "host runs a device op"),
        (Role::Host, "host", "host op"),
        (Role::Post, "post", "post"),
        (Role::MessageWait, "message-wait", "waits for messages"),
        (Role::StreamWait, "stream-wait", "waits for a stream"),
        (Role::Launch, "launch", "launch"),
    ];
    let has = |role| shown.iter().flat_map(|shown| shown.bars.iter().flatten()).any(|bar| bar.role == role);
    let runs_in_turn = shown.iter().all(|shown| shown.timeline.runs_in_turn(shown.timeline.profile(rank)));
    html! {
        div.legend {
            @for (role, class, meaning) in keys { @if has(role) { span { span.key.(class) {} (meaning) } } }
            @if has(Role::Device) { span { "↑ sync" } }
            span { span.key.critical {} "critical path" @if runs_in_turn { ": the longest chain of dependent ops" } }
        }
    }
}

/// A table with a group of rows for each rank. All but one group are hidden until they are asked for.
fn shares(shown: &[Shown], ranks: usize, busiest: usize) -> Markup {
    const PARTS: [(&str, &str); 5] = [
        ("device", "device ops"),
        ("host", "host ops, posts"),
        ("post", "message waits"),
        ("imbalance", "imbalance"),
        ("launch", "launches, syncs"),
    ];
    let longest = shown.iter().map(|shown| shown.timeline.seconds()).fold(0.0, f64::max);
    let row = |shown: &Shown, rank: usize| {
        let Shares { device_ops, host_ops, messages, imbalance, overhead, .. } = shown.timeline.shares(rank);
        let parts = PARTS.iter().zip([device_ops, host_ops, messages, imbalance, overhead]);
        html! {
            tr {
                th { (shown.name) @if shown.timeline.measured { span.soft { ", rank " (rank) } } }
                td.stack {
                    div {
                        @for ((class, _), seconds) in parts.clone() {
                            span.(class) style={ "width:" (percent(seconds / longest)) } {}
                        }
                    }
                }
                @for ((_, name), seconds) in parts {
                    td.number data-name=(name) { @if seconds >= 1e-9 { (format_seconds(seconds)) } @else { "–" } }
                }
                td.number data-name="step" { b { (format_seconds(shown.timeline.seconds())) } }
            }
        }
    };
    html! {
        div.heading {
            h3 { "Where the time went " (shown[shown.len() - 1].origin()) }
            label.needs-script hidden[ranks == 1] {
                input #all-ranks type="checkbox" autocomplete="off"; " all " (ranks) " ranks"
            }
        }
        table #shares .stacks {
            thead { tr { td {} td {} @for (class, name) in PARTS { th.number { span.key.(class) {} (name) } } th.number { "step" } } }
            @for rank in 0..ranks {
                tbody data-rank=(rank) hidden[rank != busiest] { @for shown in shown { (row(shown, rank)) } }
            }
        }
        p.note {
            "Each moment counts once, so the host counts only while no device op runs. Imbalance is what host ops "
            "took beyond their time on the quickest rank, and the time until the last rank had ended the step."
        }
    }
}

fn actions(shown: &Shown, rank: usize) -> Markup {
    let Timeline { graph, schedule, measured, .. } = shown.timeline;
    let profile = shown.timeline.profile(rank);
    // What the host ran in the middle of an action is not that action's time.
    let mut seconds = vec![0.0; schedule.actions.len()];
    for bar in shown.bars.get(rank).unwrap_or(&shown.bars[0]) {
        if bar.role == Role::Device || (bar.role != Role::Helping && profile.device[bar.action].is_none()) {
            seconds[bar.action] += bar.span.end - bar.span.start;
        }
    }
    html! {
        details.each-action {
            summary { (shown.name) ": each action" @if measured { " on rank " span.rank { (rank) } } " " (shown.origin()) }
            div.scroll tabindex="0" { table {
                tr { th { "lane" } th { "action" } th.number { "start" } th.number { "duration" } }
                @for (index, (lane, action)) in graph.describe(schedule).iter().enumerate().take(seconds.len()) {
                    tr {
                        th { (lane) } td { (action) }
                        td.number.start { (format_seconds(profile.device[index].unwrap_or(profile.host[index]).start)) }
                        td.number.duration { (format_seconds(seconds[index])) }
                    }
                }
            } }
        }
    }
}
