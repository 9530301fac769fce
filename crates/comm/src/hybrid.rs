//! Ranks grouped by node.

use std::fmt;

use crate::{Comm, Result, require};

/// A communicator with its division into nodes. It prints as a line for each node with its ranks.
#[derive(Clone, Debug)]
pub struct Hybrid {
    all: Comm,
    local: Comm,
    leaders: Option<Comm>,
    /// The node of each rank. Nodes are numbered in the order of their lowest ranks.
    nodes: Vec<usize>,
}

impl Hybrid {
    /// Collective: groups the ranks that share memory.
    pub fn new(comm: &Comm) -> Result<Self> {
        Self::with_nodes(comm, comm.transport.node()?)
    }

    /// Collective: groups the ranks that give the same `label`, as if they were a node.
    pub fn with_nodes(comm: &Comm, label: usize) -> Result<Self> {
        let mut numbers = std::collections::HashMap::new();
        let number = |label| {
            let next = numbers.len();
            *numbers.entry(label).or_insert(next)
        };
        let nodes = comm.allgather(&[label])?.into_iter().map(number).collect();
        let local = comm.split(label, 0)?;
        let leaders = Some(comm.split(local.rank().min(1), 0)?).filter(|_| local.rank() == 0);
        Ok(Self { all: comm.clone(), local, leaders, nodes })
    }

    /// The ranks on this node.
    pub fn local(&self) -> &Comm {
        &self.local
    }

    /// The first rank of each node, if this is one.
    pub fn leaders(&self) -> Option<&Comm> {
        self.leaders.as_ref()
    }

    /// How many nodes there are.
    pub fn node_count(&self) -> usize {
        self.nodes.iter().max().map_or(0, |last| last + 1)
    }

    /// The node of each rank.
    pub fn nodes(&self) -> &[usize] {
        &self.nodes
    }

    fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.node_count()];
        self.nodes.iter().for_each(|&node| sizes[node] += 1);
        sizes
    }

    /// How many ranks each node has.
    ///
    /// # Errors
    /// On every rank, if nodes differ.
    pub fn ranks_per_node(&self) -> Result<usize> {
        let sizes = self.sizes();
        let other = sizes.iter().position(|&size| size != sizes[0]).unwrap_or(0);
        require!(
            other == 0,
            "nodes must have the same number of ranks, but node 0 has {} and node {other} has {}",
            sizes[0],
            sizes[other]
        );
        Ok(sizes[0])
    }

    /// Collective: the first `ranks` of each of the first `nodes`, if this rank is among them.
    pub fn subset(&self, nodes: usize, ranks: usize) -> Result<Option<Comm>> {
        let inside = self.nodes[self.all.rank()] < nodes && self.local.rank() < ranks;
        Ok(Some(self.all.split(inside.into(), 0)?).filter(|_| inside))
    }

    /// Collective at each step: for every power-of-two number of nodes and of ranks a node, those
    /// two numbers and their [`Hybrid::subset`].
    pub fn powers_of_two(&self) -> impl Iterator<Item = Result<(usize, usize, Option<Comm>)>> {
        let powers = |most: usize| (0..=most.ilog2()).map(|bit| 1usize << bit);
        let fewest = self.sizes().into_iter().min().unwrap_or(1);
        powers(self.node_count())
            .flat_map(move |nodes| powers(fewest).map(move |ranks| Ok((nodes, ranks, self.subset(nodes, ranks)?))))
    }
}

impl fmt::Display for Hybrid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![String::new(); self.node_count()];
        self.nodes.iter().enumerate().for_each(|(rank, &node)| lines[node] += &format!(" {rank}"));
        lines.iter().enumerate().try_for_each(|(node, ranks)| writeln!(f, "node {node}: ranks{ranks}"))
    }
}
