//! The stencil's device ops on the host device.

use khumbu::{Buffer, Context, DeviceOp, OpBuilder, Program, ViewMut};

use super::{Block, Field, Grid, Kernels};
use crate::threading::Threading;

impl Grid {
    /// Computes `block` of `new` from `old`, in which every point lies `radius` further on.
    fn apply(self, op: &Context, threading: Threading, old: Buffer<f64>, new: Buffer<f64>, block: &Block) {
        let (radius, width, spread) = (self.radius, self.layout().1, threading.spread(op));
        let old = op.view(self.region(old, block.clone().map(|range| range.start..range.end + 2 * radius)));
        let row = |[plane, z, y]: [usize; 3], new: &mut [f64]| {
            let length = new.len();
            let at = |dz: usize, dy: usize, dx: usize| &old.row([plane, z + dz, y + dy])[dx * width..][..length];
            new.copy_from_slice(at(radius, radius, radius));
            for distance in 1..=radius {
                let (low, high, weight) = (radius - distance, radius + distance, Self::weight(distance));
                let [a, b, c] = [at(low, radius, radius), at(radius, low, radius), at(radius, radius, low)];
                let [d, e, f] = [at(high, radius, radius), at(radius, high, radius), at(radius, radius, high)];
                (0..length).for_each(|x| new[x] += weight * (a[x] + b[x] + c[x] + d[x] + e[x] + f[x]));
            }
        };
        let mut new: ViewMut<f64> = op.view_mut(self.region(new, block.clone()));
        match spread.schedule {
            Some(schedule) => new.for_each_row(spread.pool, schedule, spread.team_size, row),
            None => self.rows(block).for_each(|outer| row(outer, new.row_mut(outer))),
        }
    }

    fn rows(self, [z, y, _]: &Block) -> impl Iterator<Item = [usize; 3]> {
        (0..self.layout().0).flat_map(move |plane| z.clone().flat_map(move |z| y.clone().map(move |y| [plane, z, y])))
    }
}

pub(super) struct OnHost(pub Grid, pub Threading);

impl OnHost {
    fn stencil(&self, step: &mut Program, name: &str, [old, new]: [Field; 2], blocks: Vec<Block>) {
        let Self(grid, threading) = *self;
        let op = grid.declare(threading.device(step, name), [old, new], &blocks);
        op.run(move |op| blocks.iter().for_each(|block| grid.apply(op, threading, old.buffer, new.buffer, block)));
    }
}

impl Kernels for OnHost {
    fn interior(&self, step: &mut Program, fields: [Field; 2], block: Block) {
        self.stencil(step, "interior", fields, vec![block]);
    }

    fn boundary(&self, step: &mut Program, fields: [Field; 2], shell: Vec<Block>) {
        self.stencil(step, "boundary", fields, shell);
    }

    fn copy(&self, op: OpBuilder<DeviceOp>, old: Field, face: Block, packed: Buffer<f64>, packing: bool) {
        let grid = self.0;
        let (region, row) = (grid.region(old.buffer, face.clone()), face[2].len() * grid.layout().1);
        match packing {
            true => op.reads(region).writes(packed).run(move |op| {
                let source = op.view(region);
                grid.rows(&face)
                    .zip(op.write(packed).chunks_mut(row))
                    .for_each(|(outer, packed)| packed.copy_from_slice(source.row(outer)));
            }),
            false => op.reads(packed).writes(region).run(move |op| {
                let mut target = op.view_mut(region);
                grid.rows(&face)
                    .zip(op.read(packed).chunks(row))
                    .for_each(|(outer, packed)| target.row_mut(outer).copy_from_slice(packed));
            }),
        };
    }
}
