//! The stencil's device ops on a GPU. The kernels are in kernels.cu.

use khumbu::cuda::{Gpu, Kernel};
use khumbu::{Buffer, Comm, DeviceOp, Error, OpBuilder, Program};

use super::{Block, Field, Grid, Kernels};

const BLOCK: u32 = 256;
/// The values along z for each thread of the marching kernel.
const DEPTH: usize = 8;

/// The kernels' `Box`: the first value and the count, along z, y and x.
type Span = [[u32; 3]; 2];

pub(super) struct OnGpu {
    grid: Grid,
    copy: Kernel,
    flat: Kernel,
    marching: Kernel,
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

    fn values(&self, [z, y, x]: [usize; 3]) -> [usize; 3] {
        [z, y, x * self.grid.layout().1]
    }

    fn strides(&self, extent: [usize; 3]) -> [i64; 3] {
        let [z, y, x] = self.values(extent).map(|count| count as i64);
        [z * y * x, y * x, x]
    }

    /// A block, counted from the first point of `origin`.
    fn span(&self, block: &Block, origin: &Block) -> Span {
        let first = std::array::from_fn(|axis| block[axis].start - origin[axis].start);
        [first, block.clone().map(|range| range.len())].map(|points| self.values(points).map(|count| count as u32))
    }

    /// Enough blocks for a thread to every `depth` values along z.
    fn blocks(&self, [_, [z, y, x]]: Span, depth: usize) -> u32 {
        (self.grid.layout().0 * (z as usize).div_ceil(depth) * y as usize * x as usize).div_ceil(BLOCK as usize) as u32
    }

    /// The first of `blocks` must have the lowest corner.
    fn stencil(
        &self,
        op: OpBuilder<DeviceOp>,
        (kernel, depth): (&Kernel, usize),
        [old, new]: [Field; 2],
        blocks: &[Block],
    ) {
        let spans: [Span; 6] = std::array::from_fn(|index| {
            blocks.get(index).map_or_else(Span::default, |block| self.span(block, &blocks[0]))
        });
        let size = [spans.map(|span| self.blocks(span, depth)).into_iter().fold(0, u32::max), blocks.len() as u32, 1];
        let (kernel, planes, strides) =
            (kernel.clone(), self.grid.layout().0 as u32, [old, new].map(|field| self.strides(field.extent)));
        let [from, to] = [old, new].map(|field| self.grid.region(field.buffer, blocks[0].clone()));
        op.launch(move |op| {
            // SAFETY: the types are the kernel's. It writes the blocks, and reads `radius` around them.
            unsafe {
                op.launch(
                    &kernel,
                    size,
                    [BLOCK, 1, 1],
                    [&spans, &planes, &op.read(from), &strides[0], &op.write(to), &strides[1]],
                )
            }
        });
    }
}

impl Kernels for OnGpu {
    fn interior(&self, step: &mut Program, fields: [Field; 2], block: Block) {
        step.choice("interior", |step| {
            for (name, kernel) in [("marching", (&self.marching, DEPTH)), ("flat", (&self.flat, 1))] {
                let blocks = std::slice::from_ref(&block);
                self.stencil(self.grid.declare(step.device(name), fields, blocks), kernel, fields, blocks);
            }
        });
    }

    fn boundary(&self, step: &mut Program, fields: [Field; 2], shell: Vec<Block>) {
        self.stencil(self.grid.declare(step.device("boundary"), fields, &shell), (&self.flat, 1), fields, &shell);
    }

    fn copy(&self, op: OpBuilder<DeviceOp>, old: Field, face: Block, packed: Buffer<f64>, packing: bool) {
        let (span, region) = (self.span(&face, &face), self.grid.region(old.buffer, face.clone()));
        let mut ends =
            [(region, self.strides(old.extent)), (packed.into(), self.strides(face.map(|range| range.len())))];
        ends.rotate_left(usize::from(!packing));
        let ([from, to], kernel, size, planes) =
            (ends, self.copy.clone(), [self.blocks(span, 1), 1, 1], self.grid.layout().0 as u32);
        op.reads(from.0).writes(to.0).launch(move |op| {
            // SAFETY: the types are the kernel's, and both regions have the span's size.
            unsafe {
                op.launch(
                    &kernel,
                    size,
                    [BLOCK, 1, 1],
                    [&span, &planes, &op.read(from.0), &from.1, &op.write(to.0), &to.1],
                )
            }
        });
    }
}
