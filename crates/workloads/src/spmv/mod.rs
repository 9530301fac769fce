//! A distributed sparse matrix-vector product, y = A·x, with A divided among the ranks by rows.
//!
//! A rank multiplies the columns that it owns (`yl`) while it exchanges the other entries of x, then
//! multiplies those (`yr`), and adds the two. Each product's kernel is a choice.

mod cuda;
mod host;
mod kernels;
mod lanes;
mod market;
mod matrix;
mod partition;

use std::ops::Range;

use khumbu::comm::Sum;
use khumbu::cuda::Gpu;
use khumbu::{Buffer, Comm, Error, Program, Step};

use crate::threading::Threading;
pub use matrix::Matrix;
use partition::Partition;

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

/// The device ops, for one kind of device.
trait Kernels {
    fn scatter(&self, step: &mut Program, wanted: Vec<u32>, x: Buffer<f64>, outgoing: Buffer<f64>)
    -> Result<(), Error>;
    /// Collective: declares the alternatives of one product.
    fn product(&self, step: &mut Program, matrix: Matrix, x: Buffer<f64>, y: Buffer<f64>) -> Result<(), Error>;
    fn add(&self, step: &mut Program, parts_and_sum: [Buffer<f64>; 3]) -> Result<(), Error>;
}

impl Spmv {
    /// Collective: this rank's program for `matrix`, which every rank has whole, on a GPU or the host device.
    ///
    /// # Errors
    /// If communication or the GPU fails.
    pub fn program(comm: &Comm, gpu: Option<&Gpu>, matrix: &Matrix) -> Result<(Program, Self), Error> {
        let Partition { rows, columns, local, remote, wanted, sends, receives } = Partition::new(matrix, comm)?;
        let mut step = crate::program("spmv", comm, gpu);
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
        let kernels: Box<dyn Kernels> = match gpu {
            Some(gpu) => Box::new(cuda::OnGpu::new(comm, gpu, matrix)?),
            None => Box::new(Threading::declare(&mut step)?),
        };
        let product = |step: &mut Program, name: &str, matrix, x, y| {
            let mut result = Ok(());
            step.choice(name, |step| result = kernels.product(step, matrix, x, y));
            result
        };

        kernels.scatter(&mut step, wanted, x, outgoing)?;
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
        kernels.add(&mut step, [yl, yr, y])?;

        // As an expert would write it. On a GPU, the exchange runs beside the local product, on a stream of high
        // priority. On the host, it is under way before that product begins.
        if gpu.is_some() {
            let order = ["PostRecv", "Scatter", "yl", "PostSend", "WaitRecv", "yr", "y", "WaitSend"];
            step.baseline(order.map(|op| (op, usize::from(op == "yl"))));
            step.high_priority(0);
        } else {
            step.baseline(
                ["PostRecv", "Scatter", "PostSend", "yl", "WaitRecv", "yr", "y", "WaitSend"].map(|op| (op, 0)),
            );
        }
        Ok((step, Self { rows, y }))
    }

    /// Collective: the sum of `(1 + row mod 5) · y[row]` after a step.
    ///
    /// # Errors
    /// If communication fails.
    pub fn checksum(&self, step: &mut Step) -> Result<f64, Error> {
        let own = self
            .rows
            .clone()
            .zip(step.buffers().to_vec(self.y)?)
            .fold(0.0, |sum, (row, y)| sum + (1 + row % 5) as f64 * y);
        Ok(step.comm().allreduce(own, Sum)?)
    }
}
