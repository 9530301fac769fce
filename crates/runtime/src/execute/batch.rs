//! The calls of steps that [run together](khumbu_core::loops::TimeTiler), as the loaded schedule has them.

use std::collections::HashMap;
use std::rc::Rc;

use khumbu_core::Graph;
use khumbu_core::loops::{self, Call, TimeTiler};

use crate::body::bindings::Frame;
use crate::body::grant::Grant;
use crate::body::looped::Calls;
use crate::{Error, lock};

/// The batches of this many sets of choices are kept. A race goes back and forth between a few.
const REMEMBERED: usize = 16;

/// An op that calls loops.
struct Caller {
    calls: Calls,
    /// Its calls in a step that runs alone.
    alone: Vec<Call>,
    /// What the cores leave of those in each step of a batch.
    rims: Vec<Vec<Call>>,
}

/// The steps that the loaded schedule runs together.
pub(crate) struct Batch {
    pub steps: usize,
    pub planned: Rc<loops::Batch>,
    callers: Vec<Caller>,
    /// Room for each step's frame, and for the grants of one call.
    pub frames: Vec<Frame>,
    pub grants: Vec<Grant>,
}

impl Batch {
    /// Gives the ops their calls for one of the steps, or with `None` those of a step that runs alone.
    pub fn select(&self, step: Option<usize>) {
        for Caller { calls, alone, rims } in &self.callers {
            lock(calls).clone_from(step.map_or(alone, |step| &rims[step]));
        }
    }
}

/// Makes the batches of a graph that has time tiling.
pub(crate) struct Batches {
    tiler: TimeTiler,
    known: HashMap<Vec<Option<usize>>, Rc<loops::Batch>>,
}

impl Batches {
    pub fn new(tiler: TimeTiler) -> Self {
        Self { tiler, known: HashMap::new() }
    }

    /// The batch that `choices` ask for, if any. Each of `callers` is an op's loops, and its calls in a step that runs alone.
    pub fn batch<'a>(
        &mut self,
        graph: &Graph,
        choices: &[Option<usize>],
        callers: impl Iterator<Item = (&'a [usize], &'a Calls)>,
    ) -> Result<Option<Batch>, Error> {
        let Some((steps, tile)) = graph.time_tiling(choices) else { return Ok(None) };
        if !self.known.contains_key(choices) {
            if self.known.len() == REMEMBERED {
                self.known.clear();
            }
            self.known
                .insert(choices.to_vec(), Rc::new(self.tiler.batch(choices, steps, tile).map_err(Error::Failed)?));
        }
        let planned = Rc::clone(&self.known[choices]);
        let caller = |(loops, calls): (&[usize], &Calls)| {
            let alone = lock(calls).clone();
            let rest = |step: usize, own: Call| {
                planned
                    .rest(step, Call { op: loops[own.op], ..own })
                    .into_iter()
                    .map(move |rest| Call { op: own.op, ..rest })
            };
            let rims = (0..steps).map(|step| alone.iter().flat_map(|&call| rest(step, call)).collect()).collect();
            Caller { calls: calls.clone(), alone, rims }
        };
        let callers = callers.map(caller).collect();
        Ok(Some(Batch { steps, planned, callers, frames: Vec::new(), grants: Vec::new() }))
    }
}
