//! The halo workload's shape and limits. Its results are checked with the devices, in `gpu-check`.

use khumbu::graph::Graph;
use khumbu_testkit::within;
use khumbu_workloads::halo::{Grid, Halo};

#[test]
fn the_regions_give_just_the_edges_of_a_halo_exchange() {
    let edges = |graph: &Graph| {
        graph.dag(&graph.choose(|_| 0)).edges().iter().map(|edge| (edge.from, edge.to)).collect::<Vec<_>>()
    };
    for ranks in [1, 2, 8] {
        let rank = move |comm: khumbu::Comm| Ok(edges(Halo::program(&comm, None, Grid::default())?.0.build()?.graph()));
        assert_eq!(within(60, move || khumbu::launch(ranks, rank).unwrap())[0], edges(&khumbu_testkit::halo(6)));
    }
}
