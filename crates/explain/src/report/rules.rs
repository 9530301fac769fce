//! The section of rules: what the fast trials have in common.

use khumbu_core::{Run, format_seconds};
use maud::{Markup, html};

use super::page::Origin;
use crate::rules::{Class, Rules};
use crate::words::count;

pub(super) fn section(run: &Run, rules: &Rules) -> Markup {
    let origin = Origin::of_trials(run);
    html! {
        @if let Some(caveat) = rules.caveat() { p { (caveat) } }
        @if let Some(accuracy) = rules.accuracy {
            p.soft {
                "The trials' times fall into " (rules.classes.len()) " classes. In cross-validation the rules put "
                (format!("{:.1}%", 100.0 * accuracy)) " of the trials in the right one."
                @if rules.model_labelled {
                    " They were also fitted to schedules labelled by the timeline model, but the counts are of "
                    "trials only."
                }
            }
            @if !rules.decisions.is_empty() {
                h3 { "Decisions, by the time that they save on average " (origin) }
                p.note { "These savings overlap, so they cannot be added up." }
                table {
                    @for worth in &rules.decisions {
                        tr { td.number { (format_seconds(worth.seconds)) } td { (worth.decision) } }
                    }
                }
            }
            @for (index, class) in rules.classes.iter().enumerate() {
                details open[index == 0] {
                    summary {
                        span.key.dot.{ "c" (index) } {} b { "Class " (index) } ": "
                        (format_seconds(class.min_seconds)) " to " (format_seconds(class.max_seconds)) ", "
                        (count(class.trials, "trial")) " " (origin)
                    }
                    (table(class))
                }
            }
        }
    }
}

fn table(class: &Class) -> Markup {
    let rules: Vec<_> = class.rules.iter().filter(|rule| rule.support > 0).collect();
    html! {
        @if rules.is_empty() { p.soft { "No rule singles these out." } } @else {
            table {
                tr { th { "when" } th.number { "trials" } th.number { "exceptions" } }
                @for rule in rules {
                    tr {
                        td { ul { @for condition in &rule.conditions { li { (condition) } } } }
                        td.number { (rule.support) } td.number { (rule.exceptions) }
                    }
                }
            }
        }
    }
}
