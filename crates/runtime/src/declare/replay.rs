//! Which ops may be replayed as part of a CUDA graph.

use khumbu_core::Kind;

use crate::body::op::{Node, Op};
use crate::{Declared, Program};

impl Declared<'_> {
    /// Says of a device op or a loop that its body enqueues the same work whenever its buffers and parameters are the
    /// same, and does nothing else. The search may then capture that work in a CUDA graph, and launch the graph in place
    /// of calling the body. On the host device it has no effect.
    ///
    /// Such a body does not allocate, wait, count its calls, or read a variable that changes between steps. Any
    /// [array](crate::cuda::Array) and kernel that it passes to the GPU must live as long as the step.
    pub fn replayable(self) -> Self {
        self.0.replayable = true;
        self
    }
}

fn for_each_op(nodes: &mut [Node], visit: &mut impl FnMut(&mut Op)) {
    for node in nodes {
        match node {
            Node::Op(op) => visit(op),
            Node::Group(group) => for_each_op(&mut group.members, visit),
        }
    }
}

impl Program {
    /// The host device replays nothing. Khumbu's own copies are replayable if any of the user's ops is, so that they do
    /// not cut its graphs short, and add no choice to a program that has asked for none.
    pub(super) fn settle_replay(&mut self) {
        let (on_gpu, copies) = (self.gpu.is_some(), std::mem::take(&mut self.hooks.plain_copies));
        let mut is_wanted = false;
        for_each_op(self.members(), &mut |op| is_wanted |= op.spec.replayable);
        for_each_op(self.members(), &mut |op| {
            if op.spec.kind == Kind::Device {
                op.spec.replayable = on_gpu && (op.spec.replayable || is_wanted && copies.contains(&op.id));
            }
        });
    }
}
