//! What all pages share: their frame, their styles and script, and the tags that say where a figure is from.

use khumbu_core::{Run, Source};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

const STYLES: [&str; 5] = [
    include_str!("style/colours.css"),
    include_str!("style/page.css"),
    include_str!("style/timelines.css"),
    include_str!("style/trials.css"),
    include_str!("style/sweep.css"),
];

/// The script's modules. They become one, so their top-level names must differ, and `main.js` must be the last.
const MODULES: [&str; 11] = [
    include_str!("script/dom.js"),
    include_str!("script/numbers.js"),
    include_str!("script/align.js"),
    include_str!("script/timeline-state.js"),
    include_str!("script/timeline-drawing.js"),
    include_str!("script/timeline-details.js"),
    include_str!("script/timelines.js"),
    include_str!("script/trial-chart.js"),
    include_str!("script/trial-comparison.js"),
    include_str!("script/trials.js"),
    include_str!("script/main.js"),
];

/// The page may load nothing, and send nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub(super) struct Section {
    id: &'static str,
    heading: &'static str,
    content: Markup,
}

impl Section {
    /// A section, if it has any content.
    pub fn new(id: &'static str, heading: &'static str, content: Option<Markup>) -> Option<Self> {
        Some(Self { id, heading, content: content? })
    }
}

pub(super) struct Page {
    pub title: String,
    pub subtitle: String,
    /// What comes before the first section.
    pub opening: Markup,
    pub sections: Vec<Section>,
}

impl Page {
    /// What the tags on this page mean. Users' text has its quotes escaped, and so is never taken for a tag.
    fn tags(&self) -> Option<Markup> {
        let parts = || self.sections.iter().map(|section| &section.content).chain([&self.opening]);
        let is_used = |origin: &Origin| parts().any(|part| part.0.contains(&origin.render().0));
        let used = Vec::from_iter(Origin::ALL.into_iter().filter(is_used));
        (!used.is_empty())
            .then(|| html! { dl.facts { @for origin in used { dt { (origin) } dd { (origin.meaning()) } } } })
    }

    pub fn into_html(mut self) -> String {
        self.sections.extend(Section::new("tags", "Where figures are from", self.tags()));
        let lines = MODULES.iter().flat_map(|module| module.lines());
        let script = lines.filter(|line| !line.starts_with("import ")).collect::<Vec<_>>().join("\n");
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    link rel="icon" href="data:,";
                    title { (self.title) " · Khumbu report" }
                    style { (PreEscaped(STYLES.concat())) }
                }
                body {
                    (shared_shapes())
                    header {
                        span.brand { "Khumbu report" }
                        nav aria-label="Sections" {
                            @for section in &self.sections { a href={ "#" (section.id) } { (section.heading) } }
                        }
                    }
                    main {
                        h1 { (self.title) }
                        p.subtitle { (self.subtitle) }
                        (self.opening)
                        @for part in &self.sections { section id=(part.id) { h2 { (part.heading) } (part.content) } }
                    }
                    script type="module" { (PreEscaped(script)) }
                }
            }
        };
        page.into_string()
    }
}

/// The arrowhead and the stripes that the drawings refer to.
fn shared_shapes() -> Markup {
    html! {
        svg width="0" height="0" aria-hidden="true" { defs {
            marker #head viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                path d="M0 0L8 4L0 8z" {}
            }
            @for id in ["message-stripes", "stream-stripes"] {
                pattern id=(id) width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                    rect width="6" height="6" {}
                    path d="M3 0v6" {}
                }
            }
        } }
    }
}

/// Data for the script. JSON has `<` only inside strings, and without it no name can end the element or open a comment.
pub(super) fn data(id: &str, value: &serde_json::Value) -> Markup {
    html! { script type="application/json" id=(id) { (PreEscaped(value.to_string().replace('<', "\\u003c"))) } }
}

/// How a figure was obtained. One schedule has another time by each of these, so every figure carries its tag.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Race,
    Search,
    Recording,
    Profile,
    Model,
}

impl Origin {
    const ALL: [Self; 5] = [Self::Race, Self::Search, Self::Recording, Self::Profile, Self::Model];

    /// That of the trials' times.
    pub fn of_trials(run: &Run) -> Self {
        if run.provenance.source == Source::Replayed { Self::Recording } else { Self::Search }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Race => "race",
            Self::Search => "search",
            Self::Recording => "recording",
            Self::Profile => "profile",
            Self::Model => "model",
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::Race => "Fresh samples, taken in turn with the baseline's. This is the time to expect.",
            Self::Search => {
                "The 10th percentile of a trial's few samples, corrected for drift. It only ranks the trials, \
                 and flatters the fastest, which were also lucky."
            }
            Self::Recording => "The 10th percentile of the samples in the recording. Nothing was timed for this run.",
            Self::Profile => {
                "One step, with a clock on every action. It shows where the time goes, but one step may be \
                 faster or slower than most."
            }
            Self::Model => "Estimated from the trials' total times. No single op was timed.",
        }
    }
}

impl Render for Origin {
    fn render(&self) -> Markup {
        html! { span.source.(self.name()) title=(self.meaning()) { (self.name()) } }
    }
}

/// A share as a length for CSS or SVG.
pub(super) fn percent(share: f64) -> String {
    format!("{:.2}%", if share.is_finite() { 100.0 * share } else { 0.0 })
}
