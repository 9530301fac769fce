//! The halo workload's shape and limits. Its results are checked with the devices, in `gpu-check`.

use khumbu_testkit::within;
use khumbu_workloads::halo::{Grid, Halo};

#[test]
fn the_loop_can_be_split_and_tiled_in_either_order_of_storage() {
    for quantity_fastest in [false, true] {
        let mut grid = Grid::default();
        grid.quantity_fastest = quantity_fastest;
        let rank = move |comm: khumbu::Comm| {
            let step = Halo::program(&comm, None, grid)?.0.build()?;
            let cut = step.graph().choices().iter().find(|choice| choice.name == "stencil.cut").expect("it is cut");
            Ok(cut.values.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        let ways = within(60, move || khumbu::launch(2, rank).unwrap()).remove(0);
        assert_eq!(ways, ["whole", "core first", "fused", "split and fused"]);
    }
}
