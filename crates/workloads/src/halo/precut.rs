//! The stencil as two fixed ops, in place of its loop: `interior` needs no message, and `boundary` needs all.
//!
//! Stored runs and schedules of format 1 name these ops. They are run and resumed on this graph, so it must not change.

use std::cmp::Ordering;

use khumbu::{DeviceOp, OpBuilder, Program};

use super::{Block, Field, Grid, Kernels};

/// Declares what an op that computes `blocks` of the new field reaches.
pub(super) fn reach<'a>(
    mut op: OpBuilder<'a, DeviceOp>,
    grid: Grid,
    [old, new]: [Field; 2],
    blocks: &[Block],
) -> OpBuilder<'a, DeviceOp> {
    for block in blocks {
        op = op.reads(grid.region(old.buffer, grid.around(block))).writes(grid.region(new.buffer, block.clone()));
    }
    op
}

/// The points that need no ghost.
fn inner(grid: Grid, new: Field) -> Block {
    new.extent.map(|length| grid.radius..length - grid.radius)
}

pub(super) fn interior(step: &mut Program, kernels: &dyn Kernels, grid: Grid, fields: [Field; 2], on_gpu: bool) {
    let add = |step: &mut Program, name| kernels.blocks(step, name, fields, vec![grid.values(inner(grid, fields[1]))]);
    if on_gpu {
        step.choice("interior", |step| {
            add(step, "marching");
            add(step, "flat");
        });
    } else {
        add(step, "interior");
    }
}

pub(super) fn boundary(step: &mut Program, kernels: &dyn Kernels, grid: Grid, fields: [Field; 2]) {
    let (inner, extent) = (inner(grid, fields[1]), fields[1].extent);
    let mut shell: Vec<Block> = Vec::new();
    for axis in 0..3 {
        for side in [0..inner[axis].start, inner[axis].end..extent[axis]] {
            // A slab leaves out what the slabs of the earlier axes have.
            shell.push(grid.values(std::array::from_fn(|other| match other.cmp(&axis) {
                Ordering::Less => inner[other].clone(),
                Ordering::Equal => side.clone(),
                Ordering::Greater => 0..extent[other],
            })));
        }
    }
    shell.sort_by_key(|block| block.clone().map(|range| range.start));
    kernels.blocks(step, "boundary", fields, shell);
}
