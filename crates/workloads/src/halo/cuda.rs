//! The stencil's device ops on a GPU. The kernels are in kernels.cu.

use khumbu::cuda::{CudaContext, Gpu, Kernel};
use khumbu::{Buffer, Comm, DeviceOp, Error, OpBuilder, Program};

use super::{Block, Field, Grid, Kernels};

/// The threads in a CUDA block.
const THREADS: u32 = 256;
/// The values along z for each thread of the marching kernel.
const DEPTH: usize = 8;

#[derive(Clone)]
pub(super) struct OnGpu {
    grid: Grid,
    copy: Kernel,
    flat: Kernel,
    marching: Kernel,
}

/// The kernels' `Strides` of a buffer with these values along z, y and x.
fn strides(counts: [usize; 3]) -> [i64; 3] {
    let [z, y, x] = counts.map(|count| count as i64);
    [z * y * x, y * x, x]
}

fn counts(block: &Block) -> [usize; 3] {
    block.clone().map(|range| range.len())
}

impl OnGpu {
    pub fn new(comm: &Comm, gpu: &Gpu, grid: Grid) -> Result<Self, Error> {
        let (radius, width, source) = (grid.radius, grid.layout().1, include_str!("kernels.cu"));
        let module = crate::compile(
            comm,
            gpu,
            &format!("#define RADIUS {radius}\n#define WIDTH {width}\n#define DEPTH {DEPTH}\n{source}"),
        )?;
        Ok(Self {
            grid,
            copy: module.kernel("copy")?,
            flat: module.kernel("flat")?,
            marching: module.kernel("marching")?,
        })
    }

    fn strides_of(&self, field: Field) -> [i64; 3] {
        strides(counts(&self.grid.values(field.extent.map(|length| 0..length))))
    }

    /// The kernels' `Box` for `block`, and enough CUDA blocks for a thread to every `depth` of its values along z.
    fn size(&self, block: &Block, depth: usize) -> ([u32; 4], [u32; 3]) {
        let (planes, [z, y, x]) = (self.grid.layout().0, counts(block));
        let threads = planes * z.div_ceil(depth) * y * x;
        ([planes, z, y, x].map(|count| count as u32), [threads.div_ceil(THREADS as usize) as u32, 1, 1])
    }

    /// Enqueues the work for `block` of the new field.
    fn apply(&self, op: &CudaContext, marching: bool, [old, new]: [Field; 2], block: &Block) -> Result<(), Error> {
        let (kernel, depth) = if marching { (&self.marching, DEPTH) } else { (&self.flat, 1) };
        let (size, blocks) = self.size(block, depth);
        let from = op.read(self.grid.region(old.buffer, self.grid.around(block)));
        let to = op.write(self.grid.region(new.buffer, block.clone()));
        let [from_strides, to_strides] = [old, new].map(|field| self.strides_of(field));
        // SAFETY: the types are the kernel's. It writes the block, and reads what is around it.
        unsafe { op.launch(kernel, blocks, [THREADS, 1, 1], [&size, &from, &from_strides, &to, &to_strides]) }
    }
}

impl Kernels for OnGpu {
    fn stencil(&self, step: &mut Program, fields: [Field; 2]) {
        let (this, kernel) = (self.clone(), step.parameter("kernel", ["marching", "flat"]));
        self.grid
            .stencil(step, fields)
            .uses(kernel)
            .launch(move |op, block| this.apply(op, *op.value(kernel) == "marching", fields, &block))
            .replayable();
    }

    fn copy(&self, op: OpBuilder<DeviceOp>, old: Field, face: Block, packed: Buffer<f64>, packing: bool) {
        let in_field = (self.grid.region(old.buffer, face.clone()), self.strides_of(old));
        let in_message = (packed.into(), strides(counts(&face)));
        let (from, to) = if packing { (in_field, in_message) } else { (in_message, in_field) };
        let (kernel, (size, blocks)) = (self.copy.clone(), self.size(&face, 1));
        op.reads(from.0)
            .writes(to.0)
            .launch(move |op| {
                let (source, target) = (op.read(from.0), op.write(to.0));
                // SAFETY: the types are the kernel's, and both regions have the face's size.
                unsafe { op.launch(&kernel, blocks, [THREADS, 1, 1], [&size, &source, &from.1, &target, &to.1]) }
            })
            .replayable();
    }
}
