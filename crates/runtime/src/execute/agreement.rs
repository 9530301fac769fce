//! The settings that decide which collectives a tuning or a check makes. Each rank declares its own, and all must act
//! alike, so they are agreed when the program is built. The graph and the baseline have been by then.

use khumbu_core::{Graph, did_you_mean};

use super::cuts::any_rank;
use crate::body::op::Op;
use crate::declare::program::Hooks;
use crate::{Coordinator, Error};

type Ranks = dyn Coordinator + 'static;

/// Collective: refuses ranks of which only some are on a GPU.
pub(crate) fn agree_on_device(ranks: &Ranks, on_gpu: bool) -> Result<(), Error> {
    let (Some(with), Some(without)) = (ranks.lowest(on_gpu)?, ranks.lowest(!on_gpu)?) else { return Ok(()) };
    Err(Error::Input(format!("rank {with} is on a GPU, but rank {without} is on the host device; all need the same")))
}

/// Collective: makes `hooks` say the same on all ranks. `ops` are this rank's, and `parameters` index the graph's choices.
pub(super) fn agree_on_hooks(
    ranks: &Ranks,
    graph: &Graph,
    ops: &[Op],
    parameters: &[usize],
    hooks: &mut Hooks,
) -> Result<(), Error> {
    let any_original = ranks.lowest(hooks.original.is_some())?.is_some();
    ranks.agree(check(graph, hooks, any_original))?;
    if ranks.lowest(hooks.reset.is_some())?.is_some() {
        hooks.reset.get_or_insert_with(|| Box::new(|_| None));
    }
    if ranks.lowest(hooks.verify.is_some())?.is_some() {
        hooks.verify.get_or_insert_with(|| Box::new(|_| None));
    }

    let shortest = -ranks.max(-hooks.longest_batch.map_or(f64::MAX, |steps| steps as f64))?;
    hooks.longest_batch = (shortest < f64::MAX).then_some(shortest as usize);

    // A rank vouches only for its own code. So a choice is equivalent if all the ranks that have it say so.
    let choices = graph.choices();
    let mut is_own = vec![false; choices.len()];
    let own_ops = graph.ops().iter().filter(|op| op.alternative.is_some() && ops.iter().any(|own| own.id == op.path));
    for choice in own_ops.filter_map(|op| Some(op.alternative?.0)).chain(parameters.iter().copied()) {
        is_own[choice] = true;
    }
    let says_so: Vec<bool> = choices.iter().map(|choice| hooks.equivalent.contains(&choice.name)).collect();
    let any_doubts = any_rank(ranks, is_own.iter().zip(&says_so).map(|(is_own, says_so)| is_own & !says_so).collect())?;
    let any_says_so = any_rank(ranks, says_so)?;
    let equivalent = (0..choices.len()).filter(|&choice| any_says_so[choice] && !any_doubts[choice]);
    hooks.equivalent = equivalent.map(|choice| choices[choice].name.clone()).collect();
    Ok(())
}

fn check(graph: &Graph, hooks: &Hooks, any_original: bool) -> Result<(), Error> {
    let known = || graph.choices().iter().map(|choice| choice.name.as_str());
    if let Some(name) = hooks.equivalent.iter().find(|name| known().all(|other| other != *name)) {
        let hint = did_you_mean(name, known());
        return Err(Error::Input(format!("{name:?} is declared equivalent, but is no choice or parameter{hint}")));
    }
    if any_original && hooks.original.is_none() {
        let cause = "no original step is registered, though other ranks have one; register it on all";
        return Err(Error::Input(cause.into()));
    }
    Ok(())
}
