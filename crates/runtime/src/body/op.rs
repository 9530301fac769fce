//! A declared op, which is the same for every language, and the choices and compounds that hold ops.

use khumbu_core::{Kind, OpSpec};

use crate::body::code::{Closure, Code, Outcome};
use crate::body::context::Context;
use crate::body::grant::Grant;
use crate::body::host::HostContext;
use crate::cuda::CudaContext;

pub(crate) type HostCode = Box<dyn for<'a> Code<HostContext<'a>>>;
pub(crate) type StreamCode = Box<dyn for<'a> Code<Context<'a>> + Send>;
pub(crate) type CudaCode = Box<dyn for<'a> Code<CudaContext<'a>>>;

/// An op's code, by where it runs.
pub(crate) enum Body {
    /// A wait or a poll needs none.
    None,
    /// On the control thread.
    Host(HostCode),
    /// On whichever thread serves a stream of the host device.
    Stream(StreamCode),
    /// On the control thread, where it enqueues work for a GPU.
    Cuda(CudaCode),
}

impl Body {
    pub fn host<R: Outcome>(mut body: impl FnMut(&HostContext) -> R + 'static) -> Self {
        Self::Host(Box::new(Closure::plain(move |(): &mut (), context: &HostContext| body(context))))
    }

    pub fn stream<R: Outcome>(mut body: impl FnMut(&Context) -> R + Send + 'static) -> Self {
        Self::Stream(Box::new(Closure::plain(move |(): &mut (), context: &Context| body(context))))
    }

    pub fn cuda<R: Outcome>(mut body: impl FnMut(&CudaContext) -> R + 'static) -> Self {
        Self::Cuda(Box::new(Closure::plain(move |(): &mut (), context: &CudaContext| body(context))))
    }
}

/// What an op has to do with other ranks. That decides what happens around a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Communication {
    /// Its body is skipped once the step has failed.
    #[default]
    None,
    /// Its body is in another language, and may communicate without saying so. It is never skipped.
    Possible,
    /// Other ranks wait for what its body does. It is never skipped, and if it fails, all ranks are aborted.
    Certain,
    /// It tests all that is in flight. If it has a body too, that is as for `Possible`.
    Poll,
}

impl Communication {
    /// What the op has declared.
    pub fn of(spec: &OpSpec) -> Self {
        if spec.kind != Kind::Wait && (spec.channel.is_some() || spec.collective) { Self::Certain } else { Self::None }
    }
}

/// An op of this rank.
pub(crate) struct Op {
    /// Its [path](khumbu_core::Op::path), by which it is found in the graph of all ranks.
    pub id: String,
    pub spec: OpSpec,
    pub grants: Vec<Grant>,
    pub body: Body,
    pub communication: Communication,
}

/// An op, or a choice or compound with what it holds. A body stays with its spec until the program is
/// built, so no sequence of calls can give it another op's edges.
pub(crate) enum Node {
    Op(Op),
    Group(Group),
}

pub(crate) struct Group {
    /// Without its members.
    pub spec: OpSpec,
    pub members: Vec<Node>,
}

impl Node {
    pub fn spec_mut(&mut self) -> &mut OpSpec {
        match self {
            Self::Op(Op { spec, .. }) | Self::Group(Group { spec, .. }) => spec,
        }
    }

    /// Moves its ops to the end of `ops`, and returns its whole spec.
    pub fn flatten(self, ops: &mut Vec<Op>) -> OpSpec {
        match self {
            Self::Op(op) => ops.push_mut(op).spec.clone(),
            Self::Group(Group { mut spec, members }) => {
                let list = if spec.kind == Kind::Choice { &mut spec.alternatives } else { &mut spec.ops };
                list.extend(members.into_iter().map(|member| member.flatten(ops)));
                spec
            }
        }
    }
}
