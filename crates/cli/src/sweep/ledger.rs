//! A sweep's folder and its table, which only rank 0 touches.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use khumbu::collectives::{Row, Table};
use khumbu::{Error, store};

use super::pages::report;
use super::results::read_table;
use crate::file_error;

pub(super) struct Ledger {
    folder: PathBuf,
    _lock: File,
    /// The table's heading, with no rows.
    heading: Table,
    /// By size. Rows of earlier jobs stay until this one has settled their sizes again.
    rows: BTreeMap<usize, Row>,
}

/// Refuses a folder whose sizes were measured on something else than `heading` says.
fn require_same_sweep(folder: &Path, heading: &Table) -> Result<(), Error> {
    let now = [
        ("workload", heading.collective.to_string()),
        ("ranks", heading.ranks.to_string()),
        ("library", heading.library.clone()),
    ];
    for size in store::sweep_runs(folder) {
        let then = store::read_header(&size).map_err(file_error)?.provenance.subject;
        if let Some((key, now)) = now.iter().find(|(key, now)| then.get(*key) != Some(now)) {
            let then = then.get(*key).map_or("nothing", String::as_str);
            return Err(Error::Input(format!(
                "{}: cannot resume, because of a difference in {key}: the sweep has {then}, and this one has {now}",
                folder.display()
            )));
        }
    }
    Ok(())
}

impl Ledger {
    /// Locks the folder, and reads the rows that earlier jobs of this sweep found.
    pub fn open(folder: &Path, heading: Table, resume: bool) -> Result<Self, Error> {
        if !resume || folder.join("run.json").exists() {
            store::RunFolder::check_free(folder).map_err(file_error)?;
        }
        let path = folder.display();
        let lock = std::fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let lock = lock.map_err(|cause| Error::Failed(format!("cannot write {path}: {cause}")))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Input(format!(
                "{path}: another tuning is using this folder; wait for it, or name another folder"
            )));
        }
        require_same_sweep(folder, &heading)?;
        let earlier = if folder.join(Table::FILE).exists() { read_table(folder)?.rows } else { Vec::new() };
        let rows = earlier.into_iter().map(|row| (row.bytes, row)).collect();
        Ok(Self { folder: folder.into(), _lock: lock, heading, rows })
    }

    pub fn has(&self, bytes: usize) -> bool {
        self.rows.contains_key(&bytes)
    }

    /// Adds or replaces a row, and writes the table and the report.
    pub fn enter(&mut self, row: Row) -> Result<(), Error> {
        self.rows.insert(row.bytes, row);
        let table = self.table();
        let json = format!("{:#}\n", serde_json::json!(table));
        store::write_whole(&self.folder.join(Table::FILE), &json).map_err(file_error)?;
        store::write_whole(&self.folder.join("report.html"), &report(&self.folder, &table)).map_err(file_error)
    }

    pub fn table(&self) -> Table {
        let mut table = self.heading.clone();
        table.rows = self.rows.values().cloned().collect();
        table
    }
}
