//! A sweep's report, and the reports of its sizes that it links to.

use std::path::Path;

use khumbu::collectives::{Row, Table};
use khumbu::explain::{self, SweptSize};
use khumbu::{Error, store};

use super::results::read_table;
use super::settled::{load_run, second_races, size_folder};
use crate::file_error;

const REPORT: &str = "report.html";

/// The sweep's page. It links only to reports that exist.
pub(super) fn report(folder: &Path, table: &Table) -> String {
    let size = |row: &Row| {
        let own = size_folder(row.bytes);
        let report = Some(format!("{own}/{REPORT}")).filter(|address| folder.join(address).exists());
        let Row { bytes, winner, speedup, seconds, .. } = row.clone();
        let summary = store::load_run(&folder.join(&own)).ok().and_then(|run| run.summary);
        let was_raced = summary.is_none_or(|summary| summary.verdict.is_some());
        SweptSize { bytes, winner, speedup, was_raced, seconds, report }
    };
    let sizes: Vec<_> = table.rows.iter().map(size).collect();
    let subtitle = format!("A sweep over block sizes, against the call of {}", table.library);
    explain::sweep_report(&format!("{} on {} ranks", table.collective, table.ranks), &subtitle, &sizes)
}

/// Writes the reports in a size's folder again, with the size's result as it now stands.
pub(super) fn rewrite_size(size: &Path) -> Result<(), Error> {
    for path in second_races(size).chain([size.into()]) {
        match load_run(&path) {
            Ok(run) => store::write_whole(&path.join(REPORT), &explain::report(&run)).map_err(file_error)?,
            // The table is all that the sweep's page needs.
            Err(cause) => khumbu::say(format_args!("warning: a size's report is left as it is: {cause}")),
        }
    }
    Ok(())
}

/// Writes the reports of a stored sweep's sizes again, and returns the sweep's own page.
pub(crate) fn rewrite_reports(folder: &Path) -> Result<String, Error> {
    let table = read_table(folder)?;
    store::sweep_runs(folder).try_for_each(|size| rewrite_size(&size))?;
    Ok(report(folder, &table))
}
