//! Text that both the search and its explanation write.

use khumbu_core::{Choice, Graph};

/// A choice's value as something to do, with no full stop: "Set block to 128".
pub fn choice_as_advice(graph: &Graph, index: usize, value: usize) -> String {
    let Choice { name, values, is_parameter, .. } = &graph.choices()[index];
    if graph.late_choice() == Some(index) {
        return match graph.first_late_op(value) {
            Some(op) => format!("Issue {op}, and what follows it, during the next step"),
            None => "Issue every op in its own step".into(),
        };
    }
    let value = &values[value];
    if *is_parameter { format!("Set {name} to {value}") } else { format!("Use {value} for {name}") }
}

/// `text` as a quoted DOT string that Graphviz shows literally.
pub fn dot_string(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}
