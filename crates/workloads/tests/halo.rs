//! The halo workload against a plain stencil.

use khumbu::graph::{Process, Space};
use khumbu_testkit::within;
use khumbu_workloads::halo::{Grid, Halo};

fn plain(grid: Grid, quantity: usize, point: [usize; 3]) -> f64 {
    let neighbour = |axis: usize, by: usize| {
        Grid::input(
            quantity,
            std::array::from_fn(|other| (point[other] + if other == axis { by } else { 0 }) % grid.size),
        )
    };
    let ring = |distance: usize| {
        Grid::weight(distance)
            * (0..3).map(|axis| neighbour(axis, distance) + neighbour(axis, grid.size - distance)).sum::<f64>()
    };
    Grid::input(quantity, point) + (1..=grid.radius).map(ring).sum::<f64>()
}

#[test]
fn any_ranks_order_and_schedule_give_the_plain_result() {
    for (ranks, pick) in [1, 2, 3, 4, 8].into_iter().flat_map(|ranks| (0..6).map(move |pick| (ranks, pick))) {
        let mut grid = Grid::default();
        (grid.size, grid.radius, grid.quantities, grid.quantity_fastest) =
            (23, 1 + pick % 3, 1 + pick / 2, pick % 2 == 1);
        let rank = move |comm: khumbu::Comm| {
            let (program, halo) = Halo::program(&comm, grid)?;
            let mut step = program.build()?;
            let edges = |graph: &khumbu::graph::Graph| {
                graph.dag(&graph.choose(|_| 0)).edges().iter().map(|edge| (edge.from, edge.to)).collect::<Vec<_>>()
            };
            assert_eq!(edges(step.graph()), edges(&khumbu_testkit::halo(6)));
            if pick > 0 {
                step.load(&Space::new(step.graph(), 1 + pick / 4)?.sample(&mut |count| pick % count))?;
            }
            step.run()?;
            Ok(halo
                .values(&mut step)
                .inspect(|&(quantity, point, value)| assert_eq!(value, plain(grid, quantity, point), "{point:?}"))
                .count())
        };
        assert_eq!(
            within(120, move || khumbu::launch(ranks, rank).unwrap()).iter().sum::<usize>(),
            23usize.pow(3) * grid.quantities
        );
    }
}
