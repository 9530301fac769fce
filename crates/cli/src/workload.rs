//! The built-in workloads, as `tune` and `run` see them.

use std::path::PathBuf;

use khumbu::cuda::Gpu;
use khumbu::graph::Provenance;
use khumbu::{Comm, Error, Program, Step};
use khumbu_workloads::halo::{Grid, Halo};
use khumbu_workloads::spmv::{Matrix, Spmv};
use serde_json::{Value, json};

const DEFAULT_ROWS: u32 = 150_000;
/// The options that those of the halo cannot go with.
const OTHERS: [&str; 4] = ["matrix", "rows", "replay", "command"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Device {
    /// Streams are queues that the CPU's threads run
    Host,
    /// An NVIDIA GPU; the ranks of a node take its GPUs in turn
    Cuda,
}

impl Device {
    /// Collective: this rank's GPU, unless the device is the host.
    pub fn open(self, comm: &Comm, options: &Options) -> Result<Option<Gpu>, Error> {
        match self {
            Self::Host if options.choose_transfers => {
                Err(Error::Input("--choose-transfers is for messages in GPU memory; add --device cuda".into()))
            }
            Self::Host => Ok(None),
            Self::Cuda => {
                let gpu = Gpu::open(comm)?;
                if options.choose_transfers {
                    gpu.choose_transfers();
                }
                Ok(Some(gpu))
            }
        }
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Workloads")]
pub(crate) struct Options {
    /// For spmv: a Matrix Market file, perhaps gzipped [default: a generated band matrix]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["replay", "command"])]
    pub matrix: Option<PathBuf>,
    /// For spmv: the rows of the generated matrix [default: 150000]
    #[arg(long, value_name = "N", conflicts_with_all = ["matrix", "replay", "command"], value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    pub rows: Option<u32>,
    /// For halo: the points along each side of the whole grid [default: 64]
    #[arg(long, value_name = "N", conflicts_with_all = OTHERS, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    pub size: Option<u32>,
    /// For halo: the quantities at each point [default: 3]
    #[arg(long, value_name = "N", conflicts_with_all = OTHERS, value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub quantities: Option<u32>,
    /// For halo: the reach of the stencil, and so the depth of the ghost cells [default: 3]
    #[arg(long, value_name = "N", conflicts_with_all = OTHERS, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub radius: Option<u32>,
    /// For halo: whether the quantity varies fastest or slowest in memory [default: slowest]
    #[arg(long, conflicts_with_all = OTHERS, value_parser = ["fastest", "slowest"])]
    pub order: Option<String>,
    /// With --device cuda and a CUDA-aware MPI: try each message through pinned memory too
    #[arg(long, conflicts_with_all = ["replay", "command"])]
    pub choose_transfers: bool,
}

/// A workload's input, loaded once in each process.
pub(crate) enum Workload {
    Spmv(Matrix),
    Halo(Grid),
}

/// Describes a step's result, on all ranks together.
pub(crate) type Describe = Box<dyn Fn(&mut Step) -> Result<Value, Error>>;

/// Generates a matrix, unless it cannot fit. A tuning needs more again, for its kernels' copies.
fn band(rows: usize, ranks: usize) -> Result<Matrix, Error> {
    /// A row has its start, and about ten entries with a column and a value each.
    const BYTES_PER_ROW: usize = 8 + 10 * (4 + 8);
    let bytes = rows * BYTES_PER_ROW;
    if Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        return Err(Error::Input(format!(
            "there is too little memory for a matrix of {rows} rows, which takes {} MiB; give fewer --rows",
            bytes >> 20
        )));
    }
    Ok(Matrix::band(rows, ranks))
}

impl Workload {
    pub const NAMES: [&str; 2] = ["spmv", "halo"];

    pub fn load(name: &str, options: &Options, ranks: usize) -> Result<Self, Error> {
        let for_halo = options.size.or(options.quantities).or(options.radius).is_some() || options.order.is_some();
        match name {
            "spmv" if for_halo => {
                Err(Error::Input("--size, --quantities, --radius and --order are for halo, not spmv".into()))
            }
            "halo" if options.matrix.is_some() || options.rows.is_some() => {
                Err(Error::Input("--matrix and --rows are for spmv, not halo".into()))
            }
            "halo" => {
                let (mut grid, or) =
                    (Grid::default(), |option: Option<u32>, default| option.map_or(default, |value| value as usize));
                (grid.size, grid.quantities, grid.radius) = (
                    or(options.size, grid.size),
                    or(options.quantities, grid.quantities),
                    or(options.radius, grid.radius),
                );
                grid.quantity_fastest = options.order.as_deref() == Some("fastest");
                Ok(Self::Halo(grid))
            }
            "spmv" => {
                let generate = || band(options.rows.unwrap_or(DEFAULT_ROWS) as usize, ranks);
                options.matrix.as_deref().map_or_else(generate, Matrix::read).map(Self::Spmv)
            }
            _ => {
                Err(Error::Input(format!("{name:?} is not a built-in workload: those are {}", Self::NAMES.join(", "))))
            }
        }
    }

    /// What must be the same for a schedule's time to mean the same.
    pub fn subject(&self) -> Vec<(&'static str, String)> {
        let matrix = match self {
            Self::Spmv(matrix) => matrix,
            Self::Halo(grid) => return vec![("workload", "halo".into()), ("grid", grid.to_string())],
        };
        let size = format!(
            "{} by {}, {} entries, digest {:016x}",
            matrix.rows(),
            matrix.columns(),
            matrix.entries(),
            matrix.digest()
        );
        vec![("workload", "spmv".into()), ("matrix", size)]
    }

    /// Collective.
    pub fn program(&self, comm: &Comm, gpu: Option<&Gpu>) -> Result<(Program, Describe), Error> {
        let matrix = match *self {
            Self::Spmv(ref matrix) => matrix,
            Self::Halo(grid @ Grid { size, quantities, radius, .. }) => {
                let (program, halo) = Halo::program(comm, gpu, grid)?;
                let describe = move |step: &mut Step| {
                    Ok(
                        json!({"size": size, "quantities": quantities, "radius": radius, "checksum": halo.checksum(step)?}),
                    )
                };
                return Ok((program, Box::new(describe)));
            }
        };
        let ((program, spmv), size) =
            (Spmv::program(comm, gpu, matrix)?, [matrix.rows(), matrix.columns(), matrix.entries()]);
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
        let numbers =
            [("rows", self.rows), ("size", self.size), ("quantities", self.quantities), ("radius", self.radius)];
        let notes = numbers.map(|(key, number)| (key, number.map(|number| number.to_string())));
        notes
            .into_iter()
            .chain([("matrix file", matrix), ("order", self.order.clone())])
            .chain([("choose-transfers", self.choose_transfers.then(|| "yes".into()))])
            .filter_map(|(key, value)| Some((key, value?)))
    }

    pub fn noted(provenance: &Provenance) -> Self {
        let note = |key: &str| provenance.options.get(key).cloned();
        let [rows, size, quantities, radius] =
            ["rows", "size", "quantities", "radius"].map(|key| note(key)?.parse().ok().filter(|&number| number > 0));
        let (matrix, choose_transfers) = (note("matrix file").map(PathBuf::from), note("choose-transfers").is_some());
        Self { matrix, rows, size, quantities, radius, order: note("order"), choose_transfers }
    }
}
