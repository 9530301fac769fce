//! The two charts of trials' times.

use khumbu_core::{Run, format_seconds};
use maud::{Markup, html};

use super::{round, ticks};
use crate::Rules;

const MOST_POINTS: usize = 1500;

/// Plots (place, seconds) points, and a line through `trace`. The slowest 2% may be drawn at the top edge.
fn plot(points: &[(usize, f64)], trace: &[(usize, f64)], rules: &Rules, axis: &str) -> Markup {
    let mut times: Vec<f64> = points.iter().map(|point| point.1).collect();
    times.sort_by(f64::total_cmp);
    let (low, slowest) = (times[0], times[times.len() - 1]);
    let high = slowest.min(low + 1.5 * (times[times.len() - 1 - times.len() / 50] - low));
    let margin = (0.05 * (high - low)).max(0.01 * low);
    let (low, high, last) = (low - margin, high + margin, points[points.len() - 1].0.max(1) as f64);
    let x = |place: f64| round(68.0 + 410.0 * place / last);
    let y = |seconds: f64| round(226.0 - 216.0 * (seconds.min(high) - low) / (high - low));
    let class = |seconds: f64| rules.classes.partition_point(|class| class.max_seconds < seconds);
    let line: String = trace.iter().map(|&(place, seconds)| format!("H{}V{}", x(place as f64), y(seconds))).collect();
    html! {
        svg.fluid viewBox="0 0 492 264" role="img" aria-label=(axis) {
            @for tick in ticks(low, high, 6.0) {
                path.grid d={ "M62 " (y(tick)) "H484" } {}
                text.soft x="56" y=(y(tick) + 4.0) text-anchor="end" { (format_seconds(tick)) }
            }
            @for tick in ticks(0.0, last, last.min(7.0)) { text.soft x=(x(tick)) y="243" text-anchor="middle" { (tick.round()) } }
            text.soft x="273" y="260" text-anchor="middle" { (axis) }
            @for &(place, seconds) in points.iter().step_by(points.len().div_ceil(MOST_POINTS)) {
                circle.{ "c" (class(seconds)) } cx=(x(place as f64)) cy=(y(seconds)) r=(if points.len() > 400 { 1.6 } else { 2.6 }) {}
            }
            @if let Some(first) = trace.first() { path.trace d={ "M" (x(first.0 as f64)) " " (y(first.1)) (line) "H" (x(last)) } {} }
        }
    }
}

pub(super) fn sorted(run: &Run, rules: &Rules) -> Markup {
    let mut times: Vec<f64> = run.timed().map(|timed| timed.2).collect();
    times.sort_by(f64::total_cmp);
    plot(&times.into_iter().enumerate().collect::<Vec<_>>(), &[], rules, "trials, fastest first")
}

pub(super) fn history(run: &Run, rules: &Rules) -> Markup {
    let points: Vec<_> = run.timed().map(|(index, _, seconds)| (index, seconds)).collect();
    let mut best = f64::INFINITY;
    let records: Vec<_> =
        points.iter().copied().filter(|point| (point.1 < best).then(|| best = point.1).is_some()).collect();
    plot(&points, &records, rules, "trial")
}
