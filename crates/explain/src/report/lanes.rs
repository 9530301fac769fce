//! A timeline, drawn with a lane for the host and each stream.

use khumbu_core::{Action, Graph, Interval, Kind, format_seconds};
use maud::{Markup, html};

use super::{fit, round, ticks};
use crate::timeline::{Timeline, critical_path, gaps, length, syncs};

const LEFT: f64 = 68.0;
const WIDTH: f64 = 920.0;
const BAR: f64 = 24.0;
const LANE: f64 = 38.0;
/// With more syncs than this, only those on the critical path are drawn.
const MOST_ARROWS: usize = 30;

pub(super) fn colour(kind: Kind) -> &'static str {
    match kind {
        Kind::Device => "device",
        Kind::Post | Kind::Wait => "message",
        _ => "host",
    }
}

/// Draws the slowest rank, on an axis that runs to `end`.
pub(super) fn draw(graph: &Graph, title: &str, timeline: &Timeline, end: f64) -> Markup {
    let slowest = timeline.profiles.iter().enumerate().max_by(|a, b| length(a.1).total_cmp(&length(b.1)));
    let Some((rank, profile)) = slowest else { return html! {} };
    let (schedule, lanes) = (timeline.schedule, timeline.schedule.streams() + 1);
    let (described, critical, mut arrows) =
        (graph.describe(schedule), critical_path(schedule, profile, timeline.measured), syncs(schedule));
    if arrows.len() > MOST_ARROWS {
        arrows.retain(|&(from, to)| critical[from][1] && (critical[to][1] || schedule.actions[to].stream().is_none()));
    }
    let x = |time: f64| round(LEFT + WIDTH * time / end);
    let width = |span: Interval| round((WIDTH * (span.end - span.start) / end).max(1.0));
    let y = |lane: usize| 4.0 + LANE * lane as f64;
    let lane_of = |index: usize| schedule.actions[index].stream().map_or(0, |stream| stream + 1);

    // Each bar is its lane, its span, its colour, its label, its tooltip and whether it is critical.
    let mut bars = Vec::new();
    for (index, (&action, (_, text))) in schedule.actions.iter().zip(&described).enumerate() {
        match action {
            Action::HostWait { .. } => {}
            Action::Host { op } => bars.push((
                0,
                profile.host[index],
                colour(graph.ops()[op].kind),
                &**text,
                text.clone(),
                critical[index][0],
            )),
            Action::Device { .. } => {
                bars.push((0, profile.host[index], "host", "", format!("issue {text}"), critical[index][0]))
            }
            _ => bars.push((0, profile.host[index], "host", "", text.clone(), critical[index][0])),
        }
        bars.extend(
            profile.device[index].map(|ran| (lane_of(index), ran, "device", &**text, text.clone(), critical[index][1])),
        );
    }
    let idle: Vec<_> = (0..lanes)
        .map(|lane| gaps(bars.iter().filter(|bar| bar.0 == lane).map(|bar| bar.1), length(profile)))
        .collect();
    bars.sort_by_key(|bar| bar.5);
    let arrow = |&(from, to): &(usize, usize)| {
        let (start, stop) = (
            profile.device[from].unwrap_or_default().end,
            profile.device[to].map_or(profile.host[to].end, |ran| ran.start),
        );
        let down = lane_of(to) > lane_of(from);
        format!(
            "M{} {}L{} {}",
            x(start),
            y(lane_of(from)) + if down { BAR } else { 0.0 },
            x(stop),
            y(lane_of(to)) + if down { 0.0 } else { BAR }
        )
    };
    html! {
        h3 {
            (title) span.soft { " · " (format_seconds(length(profile))) }
            span.tag { @if timeline.measured { "measured: one profiled step, rank " (rank) } @else { "modelled" } }
        }
        svg.fluid viewBox={ "0 0 1012 " (y(lanes) + 12.0) } role="img" aria-label={ (title) " timeline" } {
            @for tick in ticks(0.0, end, 9.0) {
                path.grid d={ "M" (x(tick)) " 0V" (y(lanes) - 8.0) } {}
                text.soft x=(x(tick)) y=(y(lanes) + 6.0) text-anchor="middle" { @if tick > 0.0 { (format_seconds(tick)) } @else { "0" } }
            }
            @for (lane, idle) in idle.iter().enumerate() {
                text.soft x="0" y=(y(lane) + 16.0) { @if lane == 0 { "host" } @else { "stream " (lane - 1) } }
                @for &gap in idle { rect.idle x=(x(gap.start)) y=(y(lane)) width=(width(gap)) height=(BAR) { title { "idle: " (format_seconds(gap.end - gap.start)) } } }
            }
            @for &(lane, span, class, label, ref tip, critical) in &bars {
                rect.bar.(class).critical[critical] x=(x(span.start)) y=(y(lane)) width=(width(span)) height=(BAR) rx="2" {
                    title { (tip) ": " (format_seconds(span.end - span.start)) }
                }
                @let label = fit(label, width(span) - 5.0);
                @if !label.is_empty() { text x=(round(x(span.start) + width(span) / 2.0)) y=(y(lane) + 16.0) text-anchor="middle" { (label) } }
            }
            @for sync in &arrows { path.arrow d=(arrow(sync)) {} }
        }
    }
}
