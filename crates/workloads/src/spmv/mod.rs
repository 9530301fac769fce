//! A distributed sparse matrix-vector product, y = A·x, with A divided among the ranks by rows.
//!
//! A rank multiplies the columns that it owns (`yl`) while it exchanges the other entries of x, then
//! multiplies those (`yr`), and adds the two. Each product's kernel is a choice.

mod kernels;
mod lanes;
mod market;
mod matrix;
mod partition;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use khumbu::comm::{Max, Sum};
use khumbu::{Buffer, Comm, Context, DeviceOp, Error, OpBuilder, Program, Step};

use crate::threading::Threading;
use kernels::Sliced;
use lanes::{Column, Lanes, Portable};
pub use matrix::Matrix;
use partition::Partition;

/// 16-bit indices are offered up to this many columns. Beyond, tiles would be nearly empty.
const NARROW_COLUMNS: usize = 8 << 16;
/// Shorter vectors are not worth a launch.
const PARALLEL_LENGTH: usize = 8192;

/// The vector that the workload multiplies by: `1 + (column mod 7) / 8`.
pub fn input(column: usize) -> f64 {
    1.0 + (column % 7) as f64 / 8.0
}

/// One rank's handle to the product's result.
#[derive(Clone, Debug)]
pub struct Spmv {
    rows: Range<usize>,
    y: Buffer<f64>,
}

/// What the alternatives of one product share.
struct Product {
    matrix: Matrix,
    x: Buffer<f64>,
    y: Buffer<f64>,
    threading: Threading,
    wide: OnceLock<Arc<Sliced<u32>>>,
    narrow: OnceLock<Arc<Sliced<u16>>>,
}

impl Product {
    fn declare<'a>(&self, step: &'a mut Program, name: &str) -> OpBuilder<'a, DeviceOp> {
        self.threading.device(step, name).reads(self.x).writes(self.y)
    }

    fn sliced<C: Column, L: Lanes>(
        self: &Arc<Self>,
        step: &mut Program,
        name: &str,
        layout: fn(&Self) -> &OnceLock<Arc<Sliced<C>>>,
    ) {
        let (this, source) = (Arc::clone(self), Arc::clone(self));
        let prepare = move || Arc::clone(layout(&source).get_or_init(|| Arc::new(Sliced::new(&source.matrix))));
        self.declare(step, name).run_prepared(prepare, move |sliced, op| {
            sliced.multiply::<L>(op.read(this.x), op.write(this.y), this.threading.spread(op))
        });
    }

    /// Collective: offers the sliced kernels of one instruction set, if every rank has it.
    fn family<L: Lanes>(self: &Arc<Self>, step: &mut Program, comm: &Comm, suffix: &str) -> Result<(), Error> {
        if comm.all(L::available())? {
            self.sliced::<u32, L>(step, &format!("sliced{suffix}"), |this| &this.wide);
            if comm.allreduce(self.matrix.columns(), Max)? <= NARROW_COLUMNS {
                self.sliced::<u16, L>(step, &format!("sliced16{suffix}"), |this| &this.narrow);
            }
        }
        Ok(())
    }

    fn alternatives(self: Arc<Self>, step: &mut Program, comm: &Comm) -> Result<(), Error> {
        let this = Arc::clone(&self);
        self.declare(step, "csr")
            .run(move |op| kernels::csr(&this.matrix, op.read(this.x), op.write(this.y), this.threading.spread(op)));
        self.family::<Portable>(step, comm, "")?;
        #[cfg(target_arch = "x86_64")]
        self.family::<lanes::Avx2<false>>(step, comm, "-avx2")
            .and(self.family::<lanes::Avx2<true>>(step, comm, "-gather"))?;
        Ok(())
    }
}

/// Calls `write` with blocks of `output` and their indices, on the op's pool if it is long.
fn fill(op: &Context, output: &mut [f64], write: impl Fn(Range<usize>, &mut [f64]) + Sync) {
    if output.len() < PARALLEL_LENGTH {
        return write(0..output.len(), output);
    }
    op.pool().range(0..output.len()).for_each_block_mut(output, 1, write);
}

impl Spmv {
    /// Collective: this rank's program for `matrix`, which every rank has whole.
    ///
    /// # Errors
    /// If communication fails.
    pub fn program(comm: &Comm, matrix: &Matrix) -> Result<(Program, Self), Error> {
        let Partition { rows, columns, local, remote, wanted, sends, receives } = Partition::new(matrix, comm)?;
        let mut step = Program::new("spmv", comm);
        let x = step.buffer("x", columns.map(input).collect());
        let [outgoing, incoming, yl, yr, y] = [
            ("outgoing", wanted.len()),
            ("incoming", remote.columns()),
            ("yl", rows.len()),
            ("yr", remote.rows()),
            ("y", rows.len()),
        ]
        .map(|(name, length)| step.buffer(name, vec![0.0; length]));
        [outgoing, incoming, yl, yr, y].into_iter().for_each(|buffer| step.rewritten_output(buffer));
        let threading = Threading::declare(&mut step)?;
        let product = |step: &mut Program, name: &str, matrix, x, y| {
            let product = Arc::new(Product { matrix, x, y, threading, wide: OnceLock::new(), narrow: OnceLock::new() });
            let mut result = Ok(());
            step.choice(name, |step| result = product.alternatives(step, comm));
            result
        };

        step.device("Scatter").reads(x).writes(outgoing).run(move |op| {
            let x = op.read(x);
            fill(op, op.write(outgoing), |block, part| {
                part.iter_mut().zip(&wanted[block]).for_each(|(value, &column)| *value = x[column as usize])
            });
        });
        product(&mut step, "yl", local, x, yl)?;
        step.post("PostRecv", "x")
            .writes(incoming)
            .run(move |op| receives.iter().try_for_each(|(from, part)| op.receive(incoming.part(part.clone()), *from)));
        step.post("PostSend", "x")
            .reads(outgoing)
            .run(move |op| sends.iter().try_for_each(|(to, part)| op.send(outgoing.part(part.clone()), *to)));
        step.wait("WaitSend", "PostSend");
        step.wait("WaitRecv", "PostRecv");
        product(&mut step, "yr", remote, incoming, yr)?;
        step.device("y").reads(yl).reads(yr).writes(y).run(move |op| {
            let (yl, yr) = (op.read(yl), op.read(yr));
            fill(op, op.write(y), |block, y| match yr.get(block.clone()) {
                Some(yr) => y.iter_mut().zip(yl[block].iter().zip(yr)).for_each(|(y, (yl, yr))| *y = yl + yr),
                None => y.copy_from_slice(&yl[block]),
            });
        });
        // As an expert would write it: the exchange is under way before the local product begins.
        step.baseline(["PostRecv", "Scatter", "PostSend", "yl", "WaitRecv", "yr", "y", "WaitSend"].map(|op| (op, 0)));
        Ok((step, Self { rows, y }))
    }

    /// Collective: the sum of `(1 + row mod 5) · y[row]` after a step.
    ///
    /// # Errors
    /// If communication fails.
    pub fn checksum(&self, step: &mut Step) -> Result<f64, Error> {
        let own =
            self.rows.clone().zip(step.buffers().get(self.y)).fold(0.0, |sum, (row, y)| sum + (1 + row % 5) as f64 * y);
        Ok(step.comm().allreduce(own, Sum)?)
    }
}
