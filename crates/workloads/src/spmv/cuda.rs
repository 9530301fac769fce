//! The product's device ops on a GPU. The kernels are in kernels.cu.

use std::cell::OnceCell;
use std::rc::Rc;

use khumbu::cuda::{Array, Gpu, Module};
use khumbu::{Buffer, Comm, Error, Program};

use super::{Kernels, Matrix};

const BLOCK: u32 = 256;
const WARP: usize = 32;
/// Rows are sorted by length within windows of this many, which keeps the writes to y close together.
const WINDOW: usize = 256;

fn blocks(threads: usize) -> [u32; 3] {
    [threads.div_ceil(BLOCK as usize) as u32, 1, 1]
}

/// A matrix on the GPU, in compressed rows or in slices.
struct Layout {
    starts: Array<u32>,
    columns: Array<u32>,
    values: Array<f64>,
}

impl Layout {
    fn upload(gpu: &Gpu, starts: &[usize], columns: &[u32], values: &[f64]) -> Result<Self, Error> {
        let narrow = |&start: &usize| u32::try_from(start).ok().filter(|&start| start < u32::MAX - BLOCK);
        let starts: Option<Vec<u32>> = starts.iter().map(narrow).collect();
        let starts =
            starts.ok_or_else(|| Error::Input("a GPU takes fewer than 2^32 entries; use more ranks".into()))?;
        Ok(Self { starts: gpu.upload(&starts)?, columns: gpu.upload(columns)?, values: gpu.upload(values)? })
    }

    /// The slices, and each lane's row and length.
    fn sliced(gpu: &Gpu, matrix: &Matrix) -> Result<(Self, Array<[u32; 2]>), Error> {
        let mut lanes: Vec<[u32; 2]> =
            (0..matrix.rows()).map(|row| [row as u32, matrix.row(row).len() as u32]).collect();
        lanes.chunks_mut(WINDOW).for_each(|window| window.sort_by_key(|lane| std::cmp::Reverse(lane[1])));
        let (mut starts, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for slice in lanes.chunks(WARP) {
            let first = values.len();
            starts.push(first / WARP);
            columns.resize(first + WARP * slice[0][1] as usize, 0);
            values.resize(columns.len(), 0.0);
            for (lane, &[row, _]) in slice.iter().enumerate() {
                for (place, entry) in (first + lane..).step_by(WARP).zip(matrix.row(row as usize)) {
                    (columns[place], values[place]) = entry;
                }
            }
        }
        Ok((Self::upload(gpu, &starts, &columns, &values)?, gpu.upload(&lanes)?))
    }
}

pub(super) struct OnGpu {
    gpu: Gpu,
    module: Module,
    /// The threads to a row in the baseline.
    lanes: usize,
}

impl OnGpu {
    /// The baseline follows the usual rule: about as many threads to a row as it has entries.
    pub fn new(comm: &Comm, gpu: &Gpu, whole: &Matrix) -> Result<Self, Error> {
        let lanes = 1 << (whole.entries() / whole.rows().max(1)).clamp(1, WARP).ilog2();
        Ok(Self { gpu: gpu.clone(), module: crate::compile(comm, gpu, include_str!("kernels.cu"))?, lanes })
    }
}

impl Kernels for OnGpu {
    fn scatter(
        &self,
        step: &mut Program,
        wanted: Vec<u32>,
        x: Buffer<f64>,
        outgoing: Buffer<f64>,
    ) -> Result<(), Error> {
        let (kernel, count, wanted) = (self.module.kernel("scatter")?, wanted.len(), self.gpu.upload(&wanted)?);
        step.device("Scatter")
            .reads(x)
            .writes(outgoing)
            .launch(move |op| {
                let (x, packed) = (op.read(x), op.write(outgoing));
                // SAFETY: the types are the kernel's. It reads x at this rank's columns, and fills `outgoing`.
                unsafe {
                    op.launch(&kernel, blocks(count), [BLOCK, 1, 1], [&(count as u32), &wanted.pointer(), &x, &packed])
                }
            })
            .replayable();
        Ok(())
    }

    fn product(&self, step: &mut Program, matrix: Matrix, x: Buffer<f64>, y: Buffer<f64>) -> Result<(), Error> {
        let (rows, matrix, shared) = (matrix.rows(), Rc::new(matrix), Rc::new(OnceCell::new()));
        let others = (0..=WARP.ilog2()).map(|bit| 1 << bit).filter(|&lanes| lanes != self.lanes);
        for lanes in [self.lanes].into_iter().chain(others) {
            let name = if lanes == 1 { "csr".into() } else { format!("warp{lanes}") };
            let (kernel, gpu, matrix, shared) =
                (self.module.kernel(&name)?, self.gpu.clone(), Rc::clone(&matrix), Rc::clone(&shared));
            let upload = move || Layout::upload(&gpu, &matrix.starts, &matrix.indices, &matrix.values).map(Rc::new);
            step.device(&name)
                .reads(x)
                .writes(y)
                .launch_prepared(
                    move || shared.get_or_init(upload).clone(),
                    move |a, op| {
                        let (starts, columns, values, x, y) =
                            (a.starts.pointer(), a.columns.pointer(), a.values.pointer(), op.read(x), op.write(y));
                        // SAFETY: the types are the kernel's, and x and y fit the matrix.
                        unsafe {
                            op.launch(
                                &kernel,
                                blocks(rows * lanes),
                                [BLOCK, 1, 1],
                                [&(rows as u32), &starts, &columns, &values, &x, &y],
                            )
                        }
                    },
                )
                .replayable();
        }
        let (kernel, gpu) = (self.module.kernel("sliced")?, self.gpu.clone());
        step.device("sliced")
            .reads(x)
            .writes(y)
            .launch_prepared(
                move || Layout::sliced(&gpu, &matrix),
                move |(a, lanes), op| {
                    let (starts, columns, values, x, y) =
                        (a.starts.pointer(), a.columns.pointer(), a.values.pointer(), op.read(x), op.write(y));
                    // SAFETY: as above.
                    unsafe {
                        op.launch(
                            &kernel,
                            blocks(rows),
                            [BLOCK, 1, 1],
                            [&lanes.pointer(), &(rows as u32), &starts, &columns, &values, &x, &y],
                        )
                    }
                },
            )
            .replayable();
        Ok(())
    }

    fn add(&self, step: &mut Program, [yl, yr, y]: [Buffer<f64>; 3]) -> Result<(), Error> {
        let (kernel, [rows, remote]) = (self.module.kernel("add")?, [y, yr].map(|buffer| buffer.len() as u32));
        step.device("y")
            .reads(yl)
            .reads(yr)
            .writes(y)
            .launch(move |op| {
                // SAFETY: the types are the kernel's, and the lengths are the buffers'.
                unsafe {
                    op.launch(
                        &kernel,
                        blocks(y.len()),
                        [BLOCK, 1, 1],
                        [&rows, &remote, &op.read(yl), &op.read(yr), &op.write(y)],
                    )
                }
            })
            .replayable();
        Ok(())
    }
}
