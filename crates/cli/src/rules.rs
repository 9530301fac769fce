//! `khumbu rules`.

use std::path::PathBuf;

use khumbu::explain::{Class, Rule, Rules};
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
    let run = crate::sweep::load_run(&arguments.run)?;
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
        "advice": rules.advice,
        "classes": rules.classes.iter().map(class).collect::<Vec<_>>(),
        "accuracy": rules.accuracy,
        "leaves": rules.classes.iter().map(|class| class.rules.len()).sum::<usize>(),
        "model_labelled": rules.model_labelled,
        "decisions": rules.decisions.iter().map(|worth| json!({"decision": worth.decision, "seconds": worth.seconds})).collect::<Vec<_>>(),
    });
    let mut text = rules.to_string();
    if let Some(schedules) = schedules {
        let predicted: Vec<usize> = schedules.iter().map(|schedule| rules.predict(schedule)).collect();
        text += "\nPredicted classes:\n";
        text.extend(predicted.iter().enumerate().map(|(index, class)| format!("  schedule {index}: class {class}\n")));
        json["predicted"] = predicted.into();
    }
    Ok(Output::new(printable(&text), json))
}
