//! Writes some steps as a timeline in Chrome's JSON format, which Perfetto opens.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::json;

use crate::step::Step;
use crate::trace::Trace;

/// How many steps are shown, from the middle of the loop.
const STEPS: f64 = 20.0;
/// The ranks share so many calls, which keeps the file small enough for a browser.
const CALLS: usize = 100_000;

pub fn write(path: &Path, trace: &Trace, step: Option<&Step>) -> io::Result<()> {
    let window = step.map_or(i64::MIN..i64::MAX, |step| {
        let half = (step.nanoseconds() * STEPS.min(step.count) / 2.0) as i64;
        let middle = step.window.start.midpoint(step.window.end);
        middle - half..middle + half
    });
    let starts = trace.ranks.iter().filter_map(|rank| Some(rank.calls.get(rank.call_from(window.start))?.start));
    let origin = starts.min().unwrap_or(0);

    let mut out = BufWriter::new(File::create(path)?);
    let mut separator = "{\"traceEvents\":[";
    for rank in &trace.ranks {
        let name = json!({"name": format!("rank {}", rank.number)});
        let label = json!({"ph": "M", "name": "process_name", "pid": rank.number, "tid": 0, "args": name});
        write!(out, "{}\n{label}", std::mem::replace(&mut separator, ","))?;
        let mut slice = |name: String, start: i64, nanoseconds: i64| {
            let (start, length) = ((start - origin) as f64 / 1e3, nanoseconds as f64 / 1e3);
            write!(
                out,
                ",\n{}",
                json!({"ph": "X", "name": name, "pid": rank.number, "tid": 0, "ts": start, "dur": length})
            )
        };
        for at in rank.within(&window).take(CALLS / trace.ranks.len()) {
            let call = &rank.calls[at];
            slice(format!("MPI_{}", trace.function(call.site)), call.start, call.end - call.start)?;
            if let Some((other, _)) = call.awaits.filter(|_| call.late() > 0) {
                slice(format!("waiting for rank {}", trace.ranks[other as usize].number), call.start, call.late())?;
            }
            if rank.calls.get(at + 1).is_some_and(|next| next.follows_work) {
                slice("computing".into(), call.end, rank.gap_before(at + 1))?;
            }
        }
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}
