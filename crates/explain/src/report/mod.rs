//! The report: one HTML file that needs nothing outside itself.
//!
//! Each section is a module, which writes its words and tables as plain HTML. The timelines and the chart of trials
//! also carry their data as JSON, from which the files in `script/` draw them. Users' text stays text: the template
//! engine escapes it here, and the script puts it only in text nodes.

mod graph;
mod headline;
mod page;
mod provenance;
mod race;
mod rules;
mod sweep;
mod timelines;
mod trials;

use khumbu_core::Run;
use maud::html;

pub use sweep::{SweptSize, block_size, sweep_report};

use crate::rules::Rules;
use page::{Page, Section};

/// A run as a web page that works offline.
pub fn report(run: &Run) -> String {
    let rules = Rules::of(run);
    let place = sweep::Place::of(run);
    let sections = [
        // A size of a sweep is one call, so it has no order to show.
        Section::new("timelines", "Timelines", place.is_none().then(|| timelines::section(run)).flatten()),
        Section::new("race", "The race", race::section(run)),
        Section::new("trials", "Trials", trials::section(run, rules.as_ref())),
        Section::new("failures", "Failed trials", Some(trials::failures(run))),
        Section::new("rules", "Rules", rules.as_ref().map(|rules| rules::section(run, rules))),
        Section::new("graph", "Graph", place.is_none().then(|| graph::section(run))),
        Section::new("provenance", "Provenance", Some(provenance::section(run))),
    ];
    Page {
        title: place.as_ref().map_or_else(|| run.graph.spec().name.clone(), sweep::Place::title),
        subtitle: provenance::in_short(run),
        opening: html! { @if let Some(place) = &place { (place.links()) } (headline::section(run)) },
        sections: sections.into_iter().flatten().collect(),
    }
    .into_html()
}
