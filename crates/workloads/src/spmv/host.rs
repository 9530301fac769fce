//! The product's device ops on the host device.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use khumbu::comm::Max;
use khumbu::{Buffer, Comm, Context, DeviceOp, Error, OpBuilder, Program};

use super::kernels::{self, Sliced};
use super::lanes::{self, Column, Lanes, Portable};
use super::{Kernels, Matrix};
use crate::threading::Threading;

/// 16-bit indices are offered up to this many columns. Beyond, tiles would be nearly empty.
const NARROW_COLUMNS: usize = 8 << 16;
/// Shorter vectors are not worth a launch.
const PARALLEL_LENGTH: usize = 8192;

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

impl Kernels for Threading {
    fn scatter(
        &self,
        step: &mut Program,
        wanted: Vec<u32>,
        x: Buffer<f64>,
        outgoing: Buffer<f64>,
    ) -> Result<(), Error> {
        step.device("Scatter").reads(x).writes(outgoing).run(move |op| {
            let x = op.read(x);
            fill(op, op.write(outgoing), |block, part| {
                part.iter_mut().zip(&wanted[block]).for_each(|(value, &column)| *value = x[column as usize])
            });
        });
        Ok(())
    }

    fn product(&self, step: &mut Program, matrix: Matrix, x: Buffer<f64>, y: Buffer<f64>) -> Result<(), Error> {
        let product = Product { matrix, x, y, threading: *self, wide: OnceLock::new(), narrow: OnceLock::new() };
        Arc::new(product).alternatives(step, &step.comm().clone())
    }

    fn add(&self, step: &mut Program, [yl, yr, y]: [Buffer<f64>; 3]) -> Result<(), Error> {
        step.device("y").reads(yl).reads(yr).writes(y).run(move |op| {
            let (yl, yr) = (op.read(yl), op.read(yr));
            fill(op, op.write(y), |block, y| match yr.get(block.clone()) {
                Some(yr) => y.iter_mut().zip(yl[block].iter().zip(yr)).for_each(|(y, (yl, yr))| *y = yl + yr),
                None => y.copy_from_slice(&yl[block]),
            });
        });
        Ok(())
    }
}
