//! One graph for all ranks, whatever each has declared. All of it is collective.
//!
//! Rank 0's graph is the start. Then, for as long as any rank has something that the union lacks, the
//! lowest such rank tells the others. So the rounds grow with the kinds of rank, not with their number.

use std::collections::BTreeMap;

use khumbu_core::{Conflict, Graph, GraphError, Notation, Spec};

use crate::{Coordinator, Error};

type Ranks = dyn Coordinator + 'static;

/// The union of the ranks' ops and parameters, without the edges that follow from other ranks' accesses.
pub(crate) fn unite_ops(ranks: &Ranks, own: &Spec, notation: Notation) -> Result<Spec, Error> {
    if ranks.size() == 1 {
        return Ok(own.clone());
    }
    // JSON has no form for an infinite value. The graph's own check names that mistake.
    let can_travel = serde_json::to_value(own).and_then(serde_json::from_value::<Spec>).is_ok();
    ranks.agree(if can_travel { Ok(()) } else { Graph::new(own.clone()).map(drop).map_err(worded(notation)) })?;

    let mut united: Spec = ranks.share_value(own, 0)?;
    loop {
        let mut more = united.clone();
        ranks.agree(more.absorb(own).map_err(worded(notation)))?;
        let Some(rank) = ranks.lowest(more != united)? else { return Ok(united) };
        united = ranks.share_value(&more, rank)?;
    }
}

/// The graph of `united`, with the edges of every rank.
pub(crate) fn unite_edges(ranks: &Ranks, mut united: Spec, own: &Spec, notation: Notation) -> Result<Graph, Error> {
    loop {
        let graph = ranks.agree(Graph::new(united.clone()).map_err(worded(notation)))?;
        if ranks.size() == 1 {
            return Ok(graph);
        }
        let lacking = ranks.agree(graph.lacking_conflicts(own).map_err(worded(notation)))?;
        let Some(rank) = ranks.lowest(!lacking.is_empty())? else { return Ok(graph) };
        united.conflicts.extend(ranks.share_value::<Vec<Conflict>>(&lacking, rank)?);
    }
}

fn worded(notation: Notation) -> impl Fn(GraphError) -> Error {
    move |fault| Error::Input(fault.in_notation(notation).into())
}

/// A note for each name that only some ranks have. `lacking` describes those that this rank has not.
pub(crate) fn uneven_names(ranks: &Ranks, lacking: &[String]) -> Result<Vec<String>, Error> {
    /// More ranks than this are only counted.
    const LISTED: usize = 8;
    let mut without: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    let all = ranks.collect(&lacking.join("\n"))?;
    for (rank, names) in all.iter().enumerate() {
        for name in names.lines() {
            without.entry(name).or_default().push(rank);
        }
    }
    let note = |(name, without): (&&str, &Vec<usize>)| {
        let with = (0..ranks.size()).filter(|rank| without.binary_search(rank).is_err());
        let with: Vec<String> = with.map(|rank| rank.to_string()).collect();
        let who = match with.len() {
            1 => format!("rank {} has", with[0]),
            ..=LISTED => format!("ranks {} have", with.join(", ")),
            count => format!("{count} of the {} ranks have", ranks.size()),
        };
        format!("only {who} {name}; if all should, check its spelling")
    };
    ranks.share_value(&without.iter().map(note).collect(), 0)
}
