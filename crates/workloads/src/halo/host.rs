//! The stencil's device ops on the host device.

use khumbu::{Buffer, Context, DeviceOp, OpBuilder, Program, ViewMut};

use super::{Block, Field, Grid, Kernels, star};
use crate::threading::Threading;

/// How far ahead a face's rows are fetched: about as many misses as a core can have under way.
const ROWS_AHEAD: usize = 16;

impl Grid {
    /// Computes `block` of the new field.
    fn apply(self, op: &Context, threading: Threading, [old, new]: [Field; 2], block: &Block) {
        let around = self.around(block);
        let old = op.view(self.region(old.buffer, around.clone()));
        let (old, kernel) = (star::Rows::new(self, &old, &around), star::kernel(self));
        let row = |outer: [usize; 3], new: &mut [f64]| kernel(self, &old, outer, new);
        let mut new: ViewMut<f64> = op.view_mut(self.region(new.buffer, block.clone()));
        let spread = threading.spread(op);
        match spread.schedule {
            Some(schedule) => new.for_each_row(spread.pool, schedule, spread.team_size, row),
            None => self.for_each_row(block, |outer| row(outer, new.row_mut(outer))),
        }
    }

    /// Calls `visit` with the plane, z and y of each of a block's rows.
    pub(super) fn for_each_row(self, [zs, ys, _]: &Block, mut visit: impl FnMut([usize; 3])) {
        for plane in 0..self.layout().0 {
            for z in zs.clone() {
                ys.clone().for_each(|y| visit([plane, z, y]));
            }
        }
    }
}

pub(super) struct OnHost(pub Grid, pub Threading);

impl Kernels for OnHost {
    fn stencil(&self, step: &mut Program, fields: [Field; 2]) {
        let Self(grid, threading) = *self;
        threading.used_by(grid.stencil(step, fields)).run(move |op, block| grid.apply(op, threading, fields, &block));
    }

    fn copy(&self, op: OpBuilder<DeviceOp>, old: Field, face: Block, packed: Buffer<f64>, packing: bool) {
        let grid = self.0;
        let (region, row) = (grid.region(old.buffer, face.clone()), face[2].len());
        // A face across x has a cache miss for each short row, and fetching ahead lets those overlap.
        // Even a short row may end in the next cache line.
        let ahead = ROWS_AHEAD * old.extent[2] * grid.layout().1;
        let fetch_ahead_of = move |values: &[f64]| {
            star::prefetch(values.as_ptr().wrapping_add(ahead));
            star::prefetch(values.as_ptr().wrapping_add(ahead + row - 1));
        };
        if packing {
            op.reads(region).writes(packed).run(move |op| {
                let (field, mut message) = (op.view(region), op.write(packed).chunks_mut(row));
                grid.for_each_row(&face, |outer| {
                    let source = field.row(outer);
                    fetch_ahead_of(source);
                    message.next().expect("the message fits the face").copy_from_slice(source);
                });
            });
        } else {
            op.reads(packed).writes(region).run(move |op| {
                let (mut field, mut message) = (op.view_mut(region), op.read(packed).chunks(row));
                grid.for_each_row(&face, |outer| {
                    let target = field.row_mut(outer);
                    fetch_ahead_of(target);
                    target.copy_from_slice(message.next().expect("the message fits the face"));
                });
            });
        }
    }
}
