//! The registry of algorithms. Each has a file of its own, in which p is the number of ranks.

mod patterns;

mod allgather {
    pub mod bruck;
    pub mod direct;
    pub mod mesh2d;
    pub mod mesh3d;
    pub mod neighbour_exchange;
    pub mod recursive_doubling;
    pub mod ring;
    pub mod two_level;
}

mod allreduce {
    pub mod rabenseifner;
    pub mod recursive_doubling;
    pub mod reduce_bcast;
    pub mod ring;
    pub mod segmented_ring;
    pub mod two_level;
}

mod alltoall {
    pub mod bruck;
    pub mod direct;
    pub mod mesh2d;
    pub mod mesh3d;
    pub mod pairwise;
}

mod barrier {
    pub mod dissemination;
    pub mod tree;
}

mod bcast {
    pub mod binomial;
    pub mod chain;
    pub mod flat;
    pub mod scatter_allgather;
}

mod reduce {
    pub mod binomial;
    pub mod chain;
    pub mod flat;
    pub mod reduce_scatter_gather;
}

use crate::Collective::{self, Allgather, Allreduce, Alltoall, Barrier, Bcast, Reduce};
use crate::{Plan, Shape};

/// A test of a shape, and what it asks for.
type Need = (fn(&Shape) -> bool, &'static str);

const POWER_OF_TWO: Need = (|shape| shape.ranks.is_power_of_two(), "a power of two of ranks");
const EVEN: Need = (|shape| shape.ranks.is_multiple_of(2), "an even number of ranks");
const NODES: Need = (
    |shape| shape.per_node.is_some_and(|each| shape.ranks.is_multiple_of(each)),
    "nodes with equal runs of consecutive ranks",
);

static REGISTRY: &[Algorithm] = &[
    Algorithm::new(Allgather, "direct", allgather::direct::plan),
    Algorithm::new(Allgather, "ring", allgather::ring::plan),
    Algorithm::new(Allgather, "recursive-doubling", allgather::recursive_doubling::plan).needing(POWER_OF_TWO),
    Algorithm::new(Allgather, "bruck", allgather::bruck::plan),
    Algorithm::new(Allgather, "neighbour-exchange", allgather::neighbour_exchange::plan).needing(EVEN),
    Algorithm::new(Allgather, "mesh2d", allgather::mesh2d::plan),
    Algorithm::new(Allgather, "mesh3d", allgather::mesh3d::plan),
    Algorithm::new(Allgather, "two-level", allgather::two_level::plan).needing(NODES),
    Algorithm::new(Alltoall, "direct", alltoall::direct::plan),
    Algorithm::new(Alltoall, "pairwise", alltoall::pairwise::plan),
    Algorithm::new(Alltoall, "bruck", alltoall::bruck::plan),
    Algorithm::new(Alltoall, "mesh2d", alltoall::mesh2d::plan),
    Algorithm::new(Alltoall, "mesh3d", alltoall::mesh3d::plan),
    Algorithm::new(Allreduce, "recursive-doubling", allreduce::recursive_doubling::plan),
    Algorithm::new(Allreduce, "rabenseifner", allreduce::rabenseifner::plan),
    Algorithm::new(Allreduce, "ring", allreduce::ring::plan).unordered(),
    Algorithm::new(Allreduce, "segmented-ring", allreduce::segmented_ring::plan).unordered(),
    Algorithm::new(Allreduce, "reduce-bcast", allreduce::reduce_bcast::plan),
    Algorithm::new(Allreduce, "two-level", allreduce::two_level::plan).needing(NODES),
    Algorithm::new(Bcast, "flat", bcast::flat::plan),
    Algorithm::new(Bcast, "binomial", bcast::binomial::plan),
    Algorithm::new(Bcast, "chain", bcast::chain::plan),
    Algorithm::new(Bcast, "scatter-allgather", bcast::scatter_allgather::plan),
    Algorithm::new(Reduce, "flat", reduce::flat::plan),
    Algorithm::new(Reduce, "binomial", reduce::binomial::plan),
    Algorithm::new(Reduce, "chain", reduce::chain::plan).unordered(),
    Algorithm::new(Reduce, "reduce-scatter-gather", reduce::reduce_scatter_gather::plan).unordered(),
    Algorithm::new(Barrier, "dissemination", barrier::dissemination::plan),
    Algorithm::new(Barrier, "tree", barrier::tree::plan),
];

/// A way to do a collective with messages.
#[derive(Debug)]
pub struct Algorithm {
    collective: Collective,
    name: &'static str,
    write: fn(&mut Plan, &Shape, usize),
    need: Option<Need>,
    keeps_order: bool,
}

impl Algorithm {
    const fn new(collective: Collective, name: &'static str, write: fn(&mut Plan, &Shape, usize)) -> Self {
        Self { collective, name, write, need: None, keeps_order: true }
    }

    const fn needing(self, need: Need) -> Self {
        Self { need: Some(need), ..self }
    }

    const fn unordered(self) -> Self {
        Self { keeps_order: false, ..self }
    }

    /// The algorithms of a collective.
    pub fn of(collective: Collective) -> impl Iterator<Item = &'static Self> {
        REGISTRY.iter().filter(move |algorithm| algorithm.collective == collective)
    }

    /// The algorithm of this name.
    ///
    /// # Errors
    /// With the names that there are.
    pub fn named(collective: Collective, name: &str) -> Result<&'static Self, String> {
        let names = || Self::of(collective).map(Self::name).collect::<Vec<_>>().join(", ");
        Self::of(collective)
            .find(|algorithm| algorithm.name == name)
            .ok_or_else(|| format!("{collective} has no algorithm {name:?}: it has {}", names()))
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it combines ranks in order, so that an operator need not commute.
    #[inline]
    pub fn keeps_order(&self) -> bool {
        self.keeps_order
    }

    /// What `rank` does.
    ///
    /// # Errors
    /// If the algorithm does not apply to the shape. It never falls back to another.
    pub fn plan(&self, shape: &Shape, rank: usize) -> Result<Plan, String> {
        if rank.max(shape.root) >= shape.ranks {
            return Err(format!("rank {rank} and root {} are not both among {} ranks", shape.root, shape.ranks));
        }
        if let Some((_, what)) = self.need.filter(|need| !need.0(shape)) {
            return Err(format!("{} needs {what}", self.name));
        }
        let mut plan = Plan::default();
        (self.write)(&mut plan, shape, rank);
        Ok(plan)
    }
}
