//! A sweep's report, and the reports of its sizes that it links to.

use std::path::{Path, PathBuf};

use khumbu::collectives::{Row, Table};
use khumbu::explain::{self, SweptSize};
use khumbu::{Error, store};

use crate::file_error;

const REPORT: &str = "report.html";
/// The folder of a second race lies in that of its size, and has this name followed by the challenger's.
pub(super) const SECOND_RACE: &str = "second-race-";

/// The folder of a size, within the sweep's.
pub(super) fn size_folder(bytes: usize) -> String {
    format!("{bytes}-bytes")
}

/// The names of the second races' folders in a size's folder.
fn second_races(size: &Path) -> Vec<String> {
    let names = size.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut races: Vec<_> = names.filter(|name| name.starts_with(SECOND_RACE)).collect();
    races.sort();
    races
}

/// The sweep's page. It links only to reports that exist.
pub(super) fn report(folder: &Path, table: &Table) -> String {
    let size = |row: &Row| {
        let own = size_folder(row.bytes);
        let mut reports = vec![("report".to_owned(), format!("{own}/{REPORT}"))];
        let races = second_races(&folder.join(&own));
        reports.extend(races.iter().map(|race| ("second race".to_owned(), format!("{own}/{race}/{REPORT}"))));
        reports.retain(|(_, address)| folder.join(address).exists());
        let Row { bytes, winner, speedup, seconds, .. } = row.clone();
        let summary = store::load_run(&folder.join(&own)).ok().and_then(|run| run.summary);
        let was_raced = summary.is_none_or(|summary| summary.verdict.is_some());
        SweptSize { bytes, winner, speedup, was_raced, seconds, reports }
    };
    let sizes: Vec<_> = table.rows.iter().map(size).collect();
    let subtitle = format!("A sweep over block sizes, against the call of {}", table.library);
    explain::sweep_report(&format!("{} on {} ranks", table.collective, table.ranks), &subtitle, &sizes)
}

/// Writes the reports of a stored sweep's sizes again, and returns the sweep's own page.
pub(crate) fn rewrite_reports(folder: &Path) -> Result<String, Error> {
    let table = super::read_table(folder)?;
    for size in store::sweep_runs(folder) {
        let races: Vec<PathBuf> = second_races(&size).iter().map(|race| size.join(race)).collect();
        for path in races.iter().chain([&size]) {
            match store::load_run(path) {
                Ok(run) => store::write_whole(&path.join(REPORT), &explain::report(&run)).map_err(file_error)?,
                // The table is all that the sweep's page needs.
                Err(cause) => khumbu::say(format_args!("warning: a size's report is left as it is: {cause}")),
            }
        }
    }
    Ok(report(folder, &table))
}
