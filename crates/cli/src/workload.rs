//! The built-in workloads, as `tune` and `run` see them.

use std::path::PathBuf;

use khumbu::graph::Provenance;
use khumbu::{Comm, Error, Program, Step};
use khumbu_workloads::spmv::{Matrix, Spmv};
use serde_json::{Value, json};

const DEFAULT_ROWS: u32 = 150_000;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Workloads")]
pub(crate) struct Options {
    /// For spmv: a Matrix Market file, perhaps gzipped [default: a generated band matrix]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["replay", "command"])]
    pub matrix: Option<PathBuf>,
    /// For spmv: the rows of the generated matrix [default: 150000]
    #[arg(long, value_name = "N", conflicts_with_all = ["matrix", "replay", "command"], value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    pub rows: Option<u32>,
}

/// A workload's input, loaded once in each process.
pub(crate) enum Workload {
    Spmv(Matrix),
}

/// Describes a step's result, on all ranks together.
pub(crate) type Describe = Box<dyn Fn(&mut Step) -> Result<Value, Error>>;

impl Workload {
    pub const NAMES: [&str; 1] = ["spmv"];

    pub fn load(name: &str, options: &Options, ranks: usize) -> Result<Self, Error> {
        match name {
            "spmv" => {
                let band = || Ok(Matrix::band(options.rows.unwrap_or(DEFAULT_ROWS) as usize, ranks));
                options.matrix.as_deref().map_or_else(band, Matrix::read).map(Self::Spmv)
            }
            _ => {
                Err(Error::Input(format!("{name:?} is not a built-in workload: those are {}", Self::NAMES.join(", "))))
            }
        }
    }

    /// What must be the same for a schedule's time to mean the same.
    pub fn subject(&self) -> Vec<(&'static str, String)> {
        let Self::Spmv(matrix) = self;
        let size = format!(
            "{} by {}, {} entries, digest {:016x}",
            matrix.rows(),
            matrix.columns(),
            matrix.entries(),
            matrix.digest()
        );
        vec![("workload", "spmv".into()), ("matrix", size)]
    }

    pub fn program(&self, comm: &Comm) -> Result<(Program, Describe), Error> {
        let Self::Spmv(matrix) = self;
        let ((program, spmv), size) =
            (Spmv::program(comm, matrix)?, [matrix.rows(), matrix.columns(), matrix.entries()]);
        Ok((
            program,
            Box::new(move |step| {
                Ok(json!({"rows": size[0], "columns": size[1], "entries": size[2], "checksum": spmv.checksum(step)?}))
            }),
        ))
    }
}

impl Options {
    /// What a run must note for [`Options::noted`] to give these again.
    pub fn notes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let matrix = self
            .matrix
            .as_ref()
            .map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()).display().to_string());
        [("matrix file", matrix), ("rows", self.rows.map(|rows| rows.to_string()))]
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
    }

    pub fn noted(provenance: &Provenance) -> Self {
        let note = |key: &str| provenance.options.get(key);
        Self {
            matrix: note("matrix file").map(PathBuf::from),
            rows: note("rows").and_then(|rows| rows.parse().ok()).filter(|&rows| rows > 0),
        }
    }
}
