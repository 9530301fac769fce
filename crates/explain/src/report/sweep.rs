//! The report of a sweep over message sizes, and the links that tie each size's own report to it.

use std::collections::BTreeMap;

use khumbu_core::{Run, format_seconds};
use maud::{Markup, html};

use super::page::{Origin, Page, Section, percent};
use crate::words::count;

/// The method that the others are compared with.
const LIBRARY: &str = "library";
/// A size's ranking shows this many methods, the winner and the library, before the rest are unfolded.
const RANKED_AT_FIRST: usize = 5;
/// The style sheet has this many colours for series.
const COLOURS: usize = 8;

/// What a sweep found at one size.
#[derive(Clone, Debug)]
pub struct SweptSize {
    /// The bytes in a block.
    pub bytes: usize,
    /// The method to use.
    pub winner: String,
    /// Its speed-up over the library's call.
    pub speedup: f64,
    /// Whether that is from a race, and not only from the trials.
    pub was_raced: bool,
    /// Each method's seconds per call, from its trial.
    pub seconds: BTreeMap<String, f64>,
    /// The relative address of the size's own report, if it has one.
    pub report: Option<String>,
}

impl SweptSize {
    fn origin(&self) -> Origin {
        if self.was_raced { Origin::Race } else { Origin::Search }
    }

    /// How many times as fast as the library's call a method was, in their trials.
    fn speed(&self, method: &str) -> Option<f64> {
        Some(self.seconds.get(LIBRARY)? / self.seconds.get(method)?).filter(|speed| speed.is_normal() && *speed > 0.0)
    }
}

/// Bytes in the largest unit that divides them, such as `64 KiB`.
pub fn block_size(bytes: usize) -> String {
    let divides = |unit: &(u32, &str)| bytes > 0 && bytes.is_multiple_of(1 << unit.0);
    let (shift, unit) = [(20, "MiB"), (10, "KiB")].into_iter().find(divides).unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

/// Where in a sweep a run belongs.
pub(super) struct Place<'a> {
    collective: &'a str,
    bytes: usize,
    sizes: Vec<usize>,
    is_second_race: bool,
}

impl<'a> Place<'a> {
    /// `None` unless the run is part of a sweep.
    pub fn of(run: &'a Run) -> Option<Self> {
        let about = &run.provenance;
        Some(Self {
            collective: about.subject.get("workload")?,
            bytes: about.subject.get("bytes")?.parse().ok()?,
            sizes: about.options.get("sizes")?.split(',').filter_map(|size| size.parse().ok()).collect(),
            is_second_race: about.options.contains_key("second race"),
        })
    }

    pub fn title(&self) -> String {
        let stage = if self.is_second_race { ", second race" } else { "" };
        format!("{} of {}{stage}", self.collective, block_size(self.bytes))
    }

    /// They all lead to the sweep's page, since a sweep that was cut short lacks the reports of some sizes.
    pub fn links(&self) -> Markup {
        let sweep = if self.is_second_race { "../../report.html" } else { "../report.html" };
        html! {
            nav.sizes aria-label="The sweep" {
                a href=(sweep) { "← The whole sweep" }
                @for &bytes in &self.sizes {
                    a href={ (sweep) "#bytes-" (bytes) } aria-current=[(bytes == self.bytes).then_some("true")] {
                        (block_size(bytes))
                    }
                }
            }
        }
    }
}

/// A sweep's sizes, and the methods that win any of them.
struct Sweep<'a> {
    sizes: &'a [SweptSize],
    winners: Vec<&'a str>,
}

/// A page with the winner for each range of sizes, each method's speed against the library's, and each size's ranking.
pub fn sweep_report(title: &str, subtitle: &str, sizes: &[SweptSize]) -> String {
    let mut sweep = Sweep { sizes, winners: Vec::new() };
    for size in sizes {
        if size.winner != LIBRARY && !sweep.winners.contains(&&*size.winner) {
            sweep.winners.push(&size.winner);
        }
    }
    let sections = [
        Section::new("winners", "Winners", Some(sweep.winners())),
        Section::new("speeds", "Speed against the library", Some(sweep.chart())),
        Section::new("rankings", "Methods at each size", Some(sweep.rankings())),
    ];
    let sections = sections.into_iter().flatten().collect();
    Page { title: title.into(), subtitle: subtitle.into(), opening: sweep.verdict(), sections }.into_html()
}

impl Sweep<'_> {
    /// The class of a method's colour. Those that never win share one.
    fn colour(&self, method: &str) -> String {
        match self.winners.iter().position(|winner| *winner == method) {
            Some(index) => format!("c{}", index % COLOURS),
            None => if method == LIBRARY { "library" } else { "loser" }.into(),
        }
    }

    fn verdict(&self) -> Markup {
        let gains = || self.sizes.iter().filter(|size| size.winner != LIBRARY);
        html! {
            p.verdict {
                @if let Some(best) = gains().max_by(|a, b| a.speedup.total_cmp(&b.speedup)) {
                    "Another method beats the library's call at " (gains().count()) " of "
                    (count(self.sizes.len(), "size"))
                    ". The greatest gain is " (format!("{:.2}×", best.speedup)) ", by " (best.winner) " at "
                    (block_size(best.bytes)) "."
                    @if gains().any(|size| !size.was_raced) { " Not all of these gains were confirmed by a race." }
                } @else {
                    "No method beat the library's call, so it is kept at every size."
                }
            }
        }
    }

    fn winners(&self) -> Markup {
        let link = |size: &SweptSize| html! { a href={ "#bytes-" (size.bytes) } { (block_size(size.bytes)) } };
        html! {
            table {
                tr { th { "block size" } th { "method" } th.number { "speed-up" } }
                @for range in self.sizes.chunk_by(|a, b| a.winner == b.winner && a.was_raced == b.was_raced) {
                    @let speedups = range.iter().map(|size| size.speedup);
                    @let [low, high] = [f64::min, f64::max].map(|pick| speedups.clone().fold(range[0].speedup, pick));
                    tr {
                        td { (link(&range[0])) @if range.len() > 1 { " to " (link(&range[range.len() - 1])) } }
                        td { span.key.(self.colour(&range[0].winner)) {} (range[0].winner) }
                        td.number {
                            (format!("{low:.2}×")) @if high > low {
                                (format!(" to {high:.2}×"))
                            } " " (range[0].origin())
                        }
                    }
                }
            }
        }
    }

    /// The drawing's places are percentages, so it stretches to any width while its text keeps its size.
    fn chart(&self) -> Markup {
        /// The scale reaches down to this many halvings of the library's speed. Slower methods leave the chart.
        const LOWEST: i32 = -2;
        /// The axis has at most this many labels, and a narrow screen shows every third.
        const MOST_LABELS: usize = 12;
        let mut methods: Vec<&str> =
            self.sizes.iter().flat_map(|size| size.seconds.keys()).map(String::as_str).collect();
        // The winners are drawn last, and so on top.
        methods.sort_by_key(|method| (self.winners.contains(method), *method));
        methods.dedup();
        let speeds = self.sizes.iter().flat_map(|size| methods.iter().filter_map(|method| size.speed(method)));
        let highest = speeds.chain(self.sizes.iter().map(|size| size.speedup)).fold(2.0, f64::max).log2().ceil();
        let x = |index: usize| (index as f64 + 0.5) / self.sizes.len() as f64;
        let y = |speed: f64| (highest - speed.log2()) / (highest - f64::from(LOWEST));
        let labelled = self.sizes.iter().enumerate().step_by(self.sizes.len().div_ceil(MOST_LABELS).max(1));
        let is_crowded = self.sizes.len() > MOST_LABELS / 3;
        html! {
            p.soft {
                "Each line is a method, by its trial in each size's " (Origin::Search)
                ". Higher is faster. A dot is the winner's speed-up from the table above, and may lie off its line."
            }
            div.speeds { svg role="img" aria-label="each method's speed-up by block size" {
                @for speed in (LOWEST..=highest as i32).map(|doublings| 2f64.powi(doublings)) {
                    line.grid x2="100%" y1=(percent(y(speed))) y2=(percent(y(speed))) {}
                    text.soft.end x="-6" y=(percent(y(speed))) dy="4" { (speed) "×" }
                }
                @for (place, (index, size)) in labelled.enumerate() {
                    text.soft.middle.wide-only[is_crowded && place % 3 != 0] x=(percent(x(index))) y="100%" dy="18" {
                        (block_size(size.bytes))
                    }
                }
                svg viewBox="0 0 1 1" preserveAspectRatio="none" { @for method in &methods {
                    polyline.(self.colour(method)) points={
                        @for (index, size) in self.sizes.iter().enumerate() {
                            @if let Some(speed) = size.speed(method) { (format!("{:.4},{:.4} ", x(index), y(speed))) }
                        }
                    } { title { (method) } }
                } }
                @for (index, size) in self.sizes.iter().enumerate() {
                    circle.(self.colour(&size.winner)) cx=(percent(x(index))) cy=(percent(y(size.speedup))) r="4.5" {
                        title { (size.winner) }
                    }
                }
            } }
            div.legend {
                @for method in [LIBRARY].iter().chain(&self.winners) {
                    span { span.key.(self.colour(method)) {} (method) }
                }
                span { span.key.loser {} "never wins" }
            }
        }
    }

    fn rankings(&self) -> Markup {
        html! {
            p.soft {
                "Times per call, from each size's " (Origin::Search)
                ". They only rank the methods. The fastest trial is partly lucky, so the winner and its speed-up "
                "are those of the second " (Origin::Race) "."
            }
            div.rankings { @for size in self.sizes { (self.ranking(size)) } }
        }
    }

    fn ranking(&self, size: &SweptSize) -> Markup {
        let mut ranked: Vec<(&str, f64)> = size.seconds.iter().map(|(method, &seconds)| (&**method, seconds)).collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let is_at_first =
            |&place: &usize| place < RANKED_AT_FIRST || [LIBRARY, &size.winner].contains(&ranked[place].0);
        let (first, rest): (Vec<usize>, Vec<usize>) = (0..ranked.len()).partition(is_at_first);
        let table = |places: &[usize]| {
            html! {
                table { @for &place in places {
                    @let (method, seconds) = ranked[place];
                    tr.winner[method == size.winner] {
                        td.number.soft { (place + 1) }
                        td { span.key.(self.colour(method)) {} (method) }
                        td.number { (format_seconds(seconds)) }
                    }
                } }
            }
        };
        html! {
            article.panel id={ "bytes-" (size.bytes) } {
                div.heading {
                    h3 { (block_size(size.bytes)) }
                    @if let Some(address) = &size.report { a href=(address) { "report" } }
                }
                p {
                    @if size.winner == LIBRARY { "The library's call is kept." } @else {
                        b { (size.winner) } (format!(" wins: {:.2}× ", size.speedup)) (size.origin())
                    }
                }
                (table(&first))
                @if !rest.is_empty() { details { summary { (count(rest.len(), "more method")) } (table(&rest)) } }
            }
        }
    }
}
