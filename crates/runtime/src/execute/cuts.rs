//! Cutting a program's loops alike on all ranks, and telling each piece what to call under a schedule.

use std::collections::BTreeMap;

use khumbu_core::loops::{Caches, Call, Outline, Plan, TimeTiler};
use khumbu_core::{Conflict, Graph, Kind, OpSpec, Spec};

use crate::body::looped::{Calls, Looped, body_of};
use crate::body::op::{Communication, Op};
use crate::declare::program::Loops;
use crate::execute::batch::{Batch, Batches};
use crate::{Coordinator, Error, lock};

type Ranks = dyn Coordinator + 'static;

/// A step's loops, and the ops that do pieces of them.
#[derive(Default)]
pub(crate) struct Cuts {
    /// By their ops, each with the calls that it makes when it runs whole.
    pub loops: BTreeMap<usize, (Looped, Calls)>,
    /// There is none if no way to cut them is offered.
    plan: Option<Plan>,
    /// By their ops: the loops that this rank has of each piece, and the piece's calls.
    pieces: BTreeMap<usize, (Vec<usize>, Calls)>,
    /// There are none unless the graph has time tiling.
    batches: Option<Batches>,
    /// The steps that the loaded schedule runs together, if it does.
    pub batch: Option<Batch>,
}

/// What decides the tiles on offer. There are none on a GPU.
pub(super) struct Tiling {
    pub caches: Caches,
    /// The most steps that may run together, which is the same on all ranks.
    pub most_steps: usize,
}

impl Cuts {
    /// Collective: adds to `graph` the ways to cut the ranks' loops, and to `ops` this rank's pieces. `own` is this
    /// rank's spec.
    pub(super) fn add(
        ranks: &Ranks,
        graph: &mut Graph,
        own: &Spec,
        loops: Loops,
        ops: &mut Vec<Op>,
        tiling: Option<Tiling>,
    ) -> Result<Self, Error> {
        let (mut cuts, on_gpu) = (Self::default(), tiling.is_none());
        if ranks.lowest(!loops.declared.is_empty())?.is_none() {
            return Ok(cuts);
        }
        for (path, looped, calls) in loops.declared {
            let op = graph.ops().iter().position(|op| op.path == path).expect("the graph has every rank's ops");
            cuts.loops.insert(op, (looped, calls));
        }
        let is_loop = any_rank(ranks, (0..graph.ops().len()).map(|op| cuts.loops.contains_key(&op)).collect())?;
        let is_plain_here =
            |op: &usize| !cuts.loops.contains_key(op) && ops.iter().any(|own| own.id == graph.ops()[*op].path);
        let mixed = (0..is_loop.len()).filter(|&op| is_loop[op]).find(is_plain_here);
        let refusal = mixed.map(|op| format!("op {:?} is no loop, but on another rank it is one", graph.label(op)));
        ranks.agree(refusal.map_or(Ok(()), |refusal| Err(Error::Input(refusal))))?;

        let Some((plan, with_cuts)) = cuts.agree_on_plan(ranks, graph, own, tiling)? else { return Ok(cuts) };
        (cuts.plan, *graph) = (Some(plan), with_cuts);
        for (op, declared) in graph.ops().iter().enumerate() {
            let Some(piece) = graph.piece(op) else { continue };
            let members: Vec<usize> = piece.loops.iter().copied().filter(|op| cuts.loops.contains_key(op)).collect();
            let loops: Vec<&Looped> = members.iter().map(|op| &cuts.loops[op].0).collect();
            let calls = Calls::default();
            ops.push(Op {
                id: declared.path.clone(),
                spec: OpSpec::new(&declared.name, Kind::Device),
                // No body is lent these. They tell measuring which buffers the op may change.
                grants: loops.iter().flat_map(|looped| looped.reaches.grants.clone()).collect(),
                body: body_of(&loops, &calls, on_gpu),
                communication: Communication::None,
            });
            cuts.pieces.insert(op, (members, calls));
        }
        Ok(cuts)
    }

    /// This rank's plan, and the graph of all ranks with its pieces. There is none, and all loops run whole, if ranks
    /// declare conflicting ops in different orders, or if the pieces do not fit the graph.
    fn agree_on_plan(
        &mut self,
        ranks: &Ranks,
        graph: &Graph,
        own: &Spec,
        tiling: Option<Tiling>,
    ) -> Result<Option<(Plan, Graph)>, Error> {
        let Some(seen) = on_all_ranks(ranks, graph.with_accesses_of(own))? else { return Ok(None) };
        let declared = |op: usize| self.loops.get(&op).map(|(looped, _)| looped.reaches.declared.clone());
        let loops: Vec<_> = (0..graph.ops().len()).map(declared).collect();

        let outline = Outline::new(&seen, &loops, tiling.as_ref().map(|tiling| &tiling.caches));
        let merit = ranks.max(outline.merit() as f64)? as usize;
        let Some(best) = ranks.lowest(merit > 0 && outline.merit() == merit)? else { return Ok(None) };
        let tiler = TimeTiler::new(&seen, loops.clone());
        let offer = tiling.and_then(|tiling| tiler.offer(tiling.most_steps, &tiling.caches));
        let mut plan = Plan::new(&seen, loops, ranks.share_value(&outline, best)?);
        let rims = any_rank(ranks, plan.rims())?;
        let Some(seen) = on_all_ranks(ranks, plan.finish(&rims).ok())? else { return Ok(None) };

        // As for the declared ops, the graph has the first rank's accesses, and lists the conflicts of the others.
        let mut united = graph.spec().clone();
        united.cuts = ranks.share_value(&seen.spec().cuts, 0)?;
        if let Some(rank) = ranks.lowest(offer.is_some())? {
            (united.time_tiling, self.batches) = (ranks.share_value(&offer, rank)?, Some(Batches::new(tiler)));
        }
        loop {
            let Ok(graph) = Graph::new(united.clone()) else { return Ok(None) };
            let lacking = graph.conflicts_only_in(&seen);
            let Some(rank) = ranks.lowest(!lacking.is_empty())? else { return Ok(Some((plan, graph))) };
            united.conflicts.extend(ranks.share_value::<Vec<Conflict>>(&lacking, rank)?);
        }
    }

    /// Gives the pieces that `choices` leave their calls, once those have passed the check.
    pub fn load(&mut self, graph: &Graph, choices: &[Option<usize>]) -> Result<(), Error> {
        let Some(plan) = &mut self.plan else { return Ok(()) };
        let mut callers = Vec::from_iter(self.loops.iter().map(|(op, (_, calls))| (std::slice::from_ref(op), calls)));
        if let Some(batch) = self.batch.take() {
            batch.select(None);
        }
        for (op, calls) in plan.calls(choices).map_err(Error::Failed)? {
            let (members, loaded) = &self.pieces[&op];
            let by_place = |call: &Call| Call { op: members.partition_point(|&member| member < call.op), ..*call };
            *lock(loaded) = calls.iter().map(by_place).collect();
            callers.push((members, loaded));
        }
        if let Some(batches) = &mut self.batches {
            self.batch = batches.batch(graph, choices, callers.into_iter())?;
        }
        Ok(())
    }
}

/// Collective: `own`, if every rank has one.
fn on_all_ranks<T>(ranks: &Ranks, own: Option<T>) -> Result<Option<T>, Error> {
    Ok(if ranks.lowest(own.is_none())?.is_some() { None } else { own })
}

/// Collective: for each flag, whether any rank has it set. The rounds grow with the kinds of rank, not their number.
pub(super) fn any_rank(ranks: &Ranks, own: Vec<bool>) -> Result<Vec<bool>, Error> {
    let mut all = vec![false; own.len()];
    loop {
        let more: Vec<bool> = all.iter().zip(&own).map(|(all, own)| all | own).collect();
        let Some(rank) = ranks.lowest(more != all)? else { return Ok(all) };
        all = ranks.share_value(&more, rank)?;
    }
}
