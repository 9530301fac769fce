//! The code of a loop, which every op that does some of its iterations shares.
//!
//! Each call of the body gets grants that are narrowed to its own iterations. They lie inside what the
//! calling op declared to the graph, as [`khumbu_core::loops::verify`] has checked, so a loop is as safe
//! as any other op. Calls of one body never overlap: a body may keep scratch, or add to a sum in the plain way.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use khumbu_core::loops::{Call, Loop, Tile};

use crate::body::context::Context;
use crate::body::grant::Grant;
use crate::body::op::Body;
use crate::cuda::CudaContext;
use crate::{Buffer, Element, Region, lock};

type OnStream = dyn FnMut(&Context, &Tile) -> Option<String> + Send;
type OnCuda = dyn FnMut(&CudaContext, &Tile) -> Option<String>;

/// A loop's body. It returns the cause if it fails.
#[derive(Clone)]
pub(crate) enum LoopBody {
    Stream(Arc<Mutex<OnStream>>),
    Cuda(Rc<RefCell<OnCuda>>),
}

/// What a loop reaches.
pub(crate) struct Reaches {
    pub name: String,
    pub declared: Loop,
    /// One for each reach, which holds all that any iteration reaches.
    pub grants: Vec<Grant>,
}

impl Reaches {
    /// Fills `grants` with those of the iterations in `tile`. A body in another language is lent nothing, and gets none.
    pub fn narrow(&self, tile: &Tile, grants: &mut Vec<Grant>) {
        if !self.declared.borrows_gaps {
            return grants.clear();
        }
        grants.clone_from(&self.grants);
        for (grant, reach) in grants.iter_mut().zip(&self.declared.reaches) {
            for (span, along) in grant.area.spans.iter_mut().zip(&reach.along) {
                *span = along.hull(tile);
            }
        }
    }
}

/// One of this rank's loops.
#[derive(Clone)]
pub(crate) struct Looped {
    pub reaches: Arc<Reaches>,
    pub body: LoopBody,
}

impl Looped {
    /// Calls a body of the host device here and now, and returns the cause if it fails. `grants` is scratch.
    pub fn call(&self, outer: &Context, tile: &Tile, grants: &mut Vec<Grant>) -> Option<String> {
        let LoopBody::Stream(body) = &self.body else { unreachable!("it needs a stream") };
        self.reaches.narrow(tile, grants);
        lock(body)(&Context { grants, lent: Default::default(), ..*outer }, tile)
    }
}

/// The calls that an op makes, which change only between steps. Each names its loop by its place in the op's list.
pub(crate) type Calls = Arc<Mutex<Vec<Call>>>;

/// Makes each of `calls` through `call`, which gets the loop's place and a context for the iterations.
fn call_each(
    outer: &Context,
    loops: &[Arc<Reaches>],
    calls: &Calls,
    grants: &mut Vec<Grant>,
    mut call: impl FnMut(usize, Context, &Tile) -> Option<String>,
) -> Result<(), String> {
    for Call { op: place, tile } in lock(calls).iter() {
        loops[*place].narrow(tile, grants);
        match call(*place, Context { grants, lent: Default::default(), ..*outer }, tile) {
            Some(cause) if loops.len() > 1 => return Err(format!("in loop {:?}: {cause}", loops[*place].name)),
            Some(cause) => return Err(cause),
            None => {}
        }
    }
    Ok(())
}

/// The body of an op that makes `calls` of `loops`, which are all for one device.
pub(crate) fn body_of(loops: &[&Looped], calls: &Calls, on_gpu: bool) -> Body {
    let reaches: Vec<Arc<Reaches>> = loops.iter().map(|looped| Arc::clone(&looped.reaches)).collect();
    let (mut on_streams, mut on_cuda) = (Vec::new(), Vec::new());
    for looped in loops {
        match &looped.body {
            LoopBody::Stream(body) => on_streams.push(Arc::clone(body)),
            LoopBody::Cuda(body) => on_cuda.push(Rc::clone(body)),
        }
    }
    let (calls, mut grants) = (Arc::clone(calls), Vec::new());
    if on_gpu {
        Body::cuda(move |op| {
            call_each(&op.context, &reaches, &calls, &mut grants, |place, context, tile| {
                on_cuda[place].borrow_mut()(&op.with(context), tile)
            })
        })
    } else {
        Body::stream(move |op| {
            call_each(op, &reaches, &calls, &mut grants, |place, context, tile| {
                lock(&on_streams[place])(&context, tile)
            })
        })
    }
}

impl Context<'_> {
    /// The first region of `buffer` that the op declared. In a loop, it is what the iterations in hand reach, and
    /// through a map that is all from the least element that they list to the greatest.
    pub fn reach<T: Element>(&self, buffer: Buffer<T>) -> Region<T> {
        let mut region = Region::from(buffer);
        let is_own = |grant: &&Grant| (grant.area.program, grant.area.buffer) == (buffer.program, buffer.index);
        region.area = self.grants.iter().find(is_own).expect("it reaches a buffer that it did not declare").area;
        region
    }
}

impl CudaContext<'_> {
    /// As [`Context::reach`].
    pub fn reach<T: Element>(&self, buffer: Buffer<T>) -> Region<T> {
        self.context.reach(buffer)
    }
}
