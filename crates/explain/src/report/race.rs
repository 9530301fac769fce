//! The race's entrants, each with all of its times, and why those differ.

use khumbu_core::{Entry, Run, format_seconds};
use maud::{Markup, html};

use super::page::{Origin, percent};
use super::trials;
use crate::outcome::{self, Entrant, profiled, races};
use crate::words::count;

/// The share of all rounds that the strips' scale reaches. One disturbed round would otherwise squeeze the rest.
const ON_SCALE: f64 = 0.95;
/// A strip of a longer race shows evenly spaced rounds.
const MOST_DOTS: usize = 100;
/// This many of the fastest trials race for their times alone, whatever other reason the run records.
const FASTEST: usize = 3;

pub(super) fn section(run: &Run) -> Option<Markup> {
    let races = races(run);
    let (last, earlier) = races.split_first()?;
    let is_outrun = outcome::has_gain(run) == Some(true) && last.get(1).map(|fastest| fastest.trial) != run.best();
    Some(html! {
        p.soft {
            "The baseline and " (count(last.len() - 1, "finalist")) " took turns for "
            (count(last[0].rounds.len(), "round")) ". "
            @match outcome::has_gain(run) {
                Some(true) => "The verdict rests on these times alone.",
                Some(false) => "No finalist was faster by more than noise.",
                None => "The race was cut short, so it gives no verdict.",
            }
            @if is_outrun { " The winner is simpler or steadier than the finalists above it." }
        }
        (table(run, last))
        p.note {
            "A dot is one round, and a number after the dots counts the rounds that were too slow for the scale. "
            "A profile's time is its slowest rank's."
        }
        @for race in earlier {
            details { summary { "The first race, before its winner was simplified" } (table(run, race)) }
        }
    })
}

/// Why a trial is one of that many finalists. `None` for the baseline.
fn reason(run: &Run, trial: usize, finalists: usize) -> Option<String> {
    let seconds = run.trials[trial].seconds().filter(|_| Some(trial) != run.baseline())?;
    let faster = Vec::from_iter(run.timed().filter(|timed| timed.2 < seconds).map(|timed| timed.0));
    let faster_rivals = faster.iter().filter(|&&other| Some(other) != run.baseline()).count();
    let entry = run.summary.as_ref()?.verdict.as_ref().and_then(|verdict| verdict.entries.get(&trial));
    let why = match entry {
        Some(Entry::Guess) => "the first guess",
        Some(Entry::EarlierWinner) => "won an earlier race",
        _ if faster_rivals < FASTEST.min(finalists) => "among the fastest",
        _ if Some(trial) == outcome::stand_in(run, 0) => "the ops as declared",
        Some(Entry::Simplified) => "a fast trial, simplified",
        Some(Entry::Slowed) => "timed as the machine slowed",
        _ if faster_rivals < finalists => "among the fastest",
        _ => "not among the fastest",
    };
    Some(format!("{why} (place {})", faster.len() + 1))
}

fn table(run: &Run, entrants: &[Entrant]) -> Markup {
    let mut all: Vec<f64> = entrants.iter().flat_map(|entrant| entrant.rounds).copied().collect();
    all.sort_by(f64::total_cmp);
    let medians = entrants.iter().map(|entrant| entrant.seconds);
    let low = medians.clone().fold(all[0], f64::min);
    let high = medians.fold(all[(ON_SCALE * all.len() as f64) as usize], f64::max);
    let x = |seconds: f64| percent((seconds - low) / (high - low));
    let time = |seconds: Option<f64>| seconds.map_or("–".into(), format_seconds);
    html! {
        table.stacks.entrants {
            thead { tr {
                td {}
                th.scale {
                    div { span { (format_seconds(low)) } span { "each round" } span { (format_seconds(high)) } }
                }
                th.number { "speed-up" }
                @for origin in [Origin::Race, Origin::Search, Origin::Profile] { th.number { (origin) } }
            } }
            tbody { @for entrant in entrants {
                @let beyond = entrant.rounds.iter().filter(|&&seconds| seconds > high).count();
                tr.winner[Some(entrant.trial) == run.best()] {
                    th {
                        (trials::link(run, entrant.trial))
                        @if let Some(reason) = reason(run, entrant.trial, entrants.len() - 1) { div.note.reason { (reason) } }
                    }
                    td.strip { svg height="20" role="img" aria-label="its time in each round" {
                        @for &seconds in entrant.rounds.iter().step_by(entrant.rounds.len().div_ceil(MOST_DOTS)) {
                            @if seconds <= high { circle cx=(x(seconds)) cy="10" r="3" {} }
                        }
                        line x1=(x(entrant.seconds)) x2=(x(entrant.seconds)) y2="20" {}
                        @if beyond > 0 {
                            text.soft x="100%" dx="8" y="14" { "+" (beyond) }
                        }
                    } }
                    td.number data-name="speed-up" { (format!("{:.3}×", entrant.speedup)) }
                    td.number data-name="race" { b { (format_seconds(entrant.seconds)) } }
                    td.number data-name="search" { (time(run.trials[entrant.trial].seconds())) }
                    td.number data-name="profile" { (time(profiled(run, entrant.trial))) }
                }
            } }
        }
    }
}
