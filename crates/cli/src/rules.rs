//! `khumbu rules`.

use std::path::PathBuf;

use khumbu::explain::{Class, Rule, Rules};
use khumbu::graph::format_seconds;
use khumbu::{Error, store};
use serde_json::json;

use crate::file_error;
use crate::output::{Output, printable};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The run folder
    run: PathBuf,
    /// Also give the class of each schedule in this file or recording
    #[arg(long, value_name = "FILE")]
    predict: Option<PathBuf>,
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let run = store::load_run(&arguments.run).map_err(file_error)?;
    let read = |path: &PathBuf| {
        store::read_schedules(path)?.iter().map(|entry| entry.resolve(&run.graph, path)).collect::<Result<Vec<_>, _>>()
    };
    let schedules = arguments.predict.as_ref().map(read).transpose().map_err(file_error)?;
    let rules =
        Rules::of(&run).ok_or_else(|| Error::Input(format!("{} has no successful trial", arguments.run.display())))?;

    let class = |class: &Class| {
        let each = |field: fn(&Rule) -> serde_json::Value| class.rules.iter().map(field).collect::<Vec<_>>();
        json!({
            "min_seconds": class.min_seconds, "max_seconds": class.max_seconds, "trials": class.trials,
            "rules": each(|rule| rule.to_string().into()), "support": each(|rule| rule.support.into()), "exceptions": each(|rule| rule.exceptions.into()),
        })
    };
    let mut json = json!({
        "classes": rules.classes.iter().map(class).collect::<Vec<_>>(),
        "accuracy": rules.accuracy,
        "leaves": rules.classes.iter().map(|class| class.rules.len()).sum::<usize>(),
        "model_labelled": rules.model_labelled,
        "decisions": rules.decisions.iter().map(|worth| json!({"decision": worth.decision, "seconds": worth.seconds})).collect::<Vec<_>>(),
    });
    let mut text = describe(&rules);
    if let Some(schedules) = schedules {
        let predicted: Vec<usize> = schedules.iter().map(|schedule| rules.predict(schedule)).collect();
        text += "\nPredicted classes:\n";
        text.extend(predicted.iter().enumerate().map(|(index, class)| format!("  schedule {index}: class {class}\n")));
        json["predicted"] = predicted.into();
    }
    Ok(Output::new(printable(&text), json))
}

fn describe(rules: &Rules) -> String {
    let mut text = String::new();
    for (index, class) in rules.classes.iter().enumerate() {
        text += &format!(
            "Class {index}: {} to {}, {} trials\n",
            format_seconds(class.min_seconds),
            format_seconds(class.max_seconds),
            class.trials
        );
        for rule in &class.rules {
            let exceptions = if rule.exceptions > 0 {
                format!(", and {} that are not in this class", rule.exceptions)
            } else {
                String::new()
            };
            text += &format!("  {rule} ({} trials{exceptions})\n", rule.support);
        }
        text.push('\n');
    }
    let Some(accuracy) = rules.accuracy else {
        return text
            + "There is one class: these trials do not show the times to differ by more than noise, so there are no rules.\n";
    };
    text += &format!("Cross-validated accuracy: {:.1}%\n", 100.0 * accuracy);
    if rules.model_labelled {
        text += "The rules were also fitted to schedules labelled by the timeline model. Counts are of measured trials only.\n";
    }
    if !rules.decisions.is_empty() {
        text += "\nDecisions, by the time that they save a step:\n";
        text.extend(
            rules.decisions.iter().map(|worth| format!("  {:>8}  {}\n", format_seconds(worth.seconds), worth.decision)),
        );
    }
    text
}
