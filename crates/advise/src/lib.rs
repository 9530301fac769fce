//! `khumbu advise`: what overlap would gain in an MPI program, from its binary as it is. docs/advise.md describes it.
//!
//! [`launch`] becomes the program, with the tracer of `../tracer` preloaded. [`analyse`] then reads what that wrote:
//!
//! | module | job |
//! | --- | --- |
//! | `trace` | reads each rank's files |
//! | `matching` | finds the sides of each message and collective, and so whom each call waited for |
//! | `clocks` | puts all nodes on one clock |
//! | `step` | finds the step that repeats |
//! | `exchanges` | groups calls into exchanges, and asks `transport` how much of each could be hidden |
//! | `replay` | runs the steps again with that time hidden |
//! | `advice` | sums it up, with names from `symbols`, for `screen` to word |
//! | `perfetto` | writes the timeline |

mod advice;
mod clocks;
mod exchanges;
pub mod format;
mod keeper;
mod launch;
mod matching;
mod perfetto;
mod replay;
mod screen;
mod step;
mod symbols;
mod trace;
mod transport;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use advice::Advice;
pub use launch::{launch, note_ignored_signals};

/// The folder of the ranks' files, inside the one for the advice.
const RANKS: &str = "ranks";
const JSON: &str = "advice.json";

const TIMELINE: &str = "trace.json";

/// Why there is no advice.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot write {}: {cause}; name another folder with --out", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}; name the folder that `khumbu advise` wrote", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("another job has replaced this one's traces in {}; give each job its own folder with --out", path.display())]
    Taken { path: PathBuf },
    #[error("cannot start {}: {cause}", program.display())]
    Start { program: PathBuf, cause: io::Error },
}

fn writing<T>(path: &Path, write: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Error> {
    write(path).map_err(|cause| Error::Write { path: path.into(), cause })
}

fn store(folder: &Path, advice: Advice) -> Result<Advice, Error> {
    writing(&folder.join(JSON), |path| fs::write(path, serde_json::to_string_pretty(&advice)? + "\n"))?;
    writing(&folder.join(format::REPORT), |path| fs::write(path, advice.to_string()))?;
    Ok(advice)
}

/// Analyses the traces in `folder`, and writes the advice and the timeline there.
pub fn analyse(folder: &Path) -> Result<Advice, Error> {
    let mut trace = trace::read(&folder.join(RANKS))?;
    if trace.ranks.iter().all(|rank| rank.calls.is_empty()) {
        let cause = match trace.ranks.len() {
            // A process that the tracer is not loaded into leaves no sign, so these cannot be told apart.
            0 => {
                "the program made no MPI calls, or ran without the tracer.\n\
                 A wrapper drops the tracer if it overwrites LD_PRELOAD or starts a static binary. Have it add to \
                 LD_PRELOAD,\nor put it first: mpirun WRAPPER khumbu advise -- PROGRAM"
            }
            _ => "the program made no MPI calls that send, receive or wait",
        };
        return store(folder, Advice::none(cause));
    }
    let sides = matching::Sides::new(&trace);
    clocks::align(&mut trace, &sides);
    let step = step::find(&trace);
    let window = step.as_ref().map_or(i64::MIN..i64::MAX, |step| step.window.clone());
    exchanges::mark_work(&mut trace, &window);
    let messages = sides.count_messages(&trace);
    sides.find_waits(&mut trace);

    writing(&folder.join(TIMELINE), |path| perfetto::write(path, &trace, step.as_ref()))?;
    store(folder, Advice::new(&trace, step.as_ref(), messages))
}
