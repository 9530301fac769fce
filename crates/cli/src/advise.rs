//! `khumbu advise`: traces a program as it is, and says what there is to gain.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use khumbu::Error;
use khumbu_advise::Advice;

use crate::output::{JSON, Output, printable};
use crate::ranks;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder for the advice, which all nodes must share [default: khumbu-advice, or khumbu-advice-JOB under Slurm]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Analyse the traces that an earlier job left in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["out", "program"])]
    from: Option<PathBuf>,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "from")]
    program: Vec<OsString>,
}

fn text(advice: &Advice, folder: &Path) -> String {
    printable(&format!("{advice}This advice is in {}\n", folder.display()))
}

fn output(advice: &Advice, folder: &Path) -> Output {
    Output::new(text(advice, folder), serde_json::json!(advice))
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let bad_input = |error: khumbu_advise::Error| Error::Input(error.to_string());
    if let Some(folder) = &arguments.from {
        return ranks::alone(|| Ok(output(&khumbu_advise::analyse(folder).map_err(bad_input)?, folder)));
    }
    // The ranks cannot agree on a new name, since they share nothing before the program starts MPI.
    let job = std::env::var("SLURM_JOB_ID").map_or(String::new(), |job| format!("-{job}"));
    let folder = arguments.out.clone().unwrap_or_else(|| format!("khumbu-advice{job}").into());
    // Stdout is the program's, unless JSON is asked for.
    let report = |advice| match advice {
        Ok(advice) if JSON.load(Relaxed) => drop(output(&advice, &folder).print()),
        Ok(advice) => drop(std::io::stderr().write_all(format!("\n{}", text(&advice, &folder)).as_bytes())),
        Err(error) => khumbu::say(format_args!("error: {error}")),
    };
    let Err(error) =
        khumbu_advise::launch(&folder, ranks::own(), &arguments.program[0], &arguments.program[1..], report);
    Err(bad_input(error))
}
