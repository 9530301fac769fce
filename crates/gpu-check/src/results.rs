//! The workloads against plain loops.

use khumbu::graph::Schedule;
use khumbu::{Comm, Error};
use khumbu_workloads::halo::{Grid, Halo};
use khumbu_workloads::spmv::{Matrix, Spmv, input};

fn stencil(grid: Grid, quantity: usize, point: [usize; 3]) -> f64 {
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

/// Every value of the halo workload, for several radii, storage orders, kernels, cuts and schedules.
pub fn halo(cuda: bool, ranks: usize) -> Result<(), Error> {
    for (pick, radius) in [1, 2, 3, 1, 5, 3].into_iter().enumerate() {
        let mut grid = Grid::default();
        (grid.size, grid.radius, grid.quantities, grid.quantity_fastest) =
            (if radius > 3 { 35 } else { 23 }, radius, 1 + pick / 2, pick % 2 == 1);
        // Each run has fresh buffers, so that it cannot pass on another's values.
        let rank = |comm: Comm, is_baseline: bool| {
            let (program, halo) = Halo::program(&comm, crate::open(&comm, cuda)?.as_ref(), grid)?;
            let mut step = program.build()?;
            if !is_baseline {
                let changes = |schedule: &Schedule| schedule.choices.iter().flatten().filter(|&&v| v != 0).count();
                let schedules = crate::schedules(&step, pick as u64, 20);
                step.load(&schedules.into_iter().max_by_key(changes).expect("there are some"))?;
            }
            step.run()?;
            let right = |&(quantity, point, value): &_| {
                assert_eq!(value, stencil(grid, quantity, point), "{grid} at {point:?}")
            };
            Ok(halo.values(&mut step)?.inspect(right).count())
        };
        for is_baseline in [true, false] {
            let counts = khumbu::launch(ranks, |comm| rank(comm, is_baseline))?;
            assert_eq!(counts.iter().sum::<usize>(), grid.size.pow(3) * grid.quantities);
        }
    }
    Ok(())
}

/// The product's checksum with every kernel, each on fresh buffers.
pub fn spmv(cuda: bool, ranks: usize, matrix: &Matrix) -> Result<(), Error> {
    let term =
        |row: usize| matrix.row(row).map(move |(column, value)| (1 + row % 5) as f64 * value * input(column as usize));
    let terms = || (0..matrix.rows()).flat_map(term);
    let (sum, size) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
    let rank = |comm: Comm| {
        let gpu = crate::open(&comm, cuda)?;
        for kernel in 0.. {
            let (program, spmv) = Spmv::program(&comm, gpu.as_ref(), matrix)?;
            let mut step = program.build()?;
            let uses = |schedule: &Schedule| schedule.choices.iter().rev().take(2).all(|&value| value == Some(kernel));
            if step.graph().choices().last().is_none_or(|choice| kernel == choice.values.len()) {
                break;
            }
            step.load(
                &crate::schedules(&step, 0, 2000).into_iter().find(uses).expect("one of so many has that kernel"),
            )?;
            step.run()?;
            let checksum = spmv.checksum(&mut step)?;
            assert!((checksum - sum).abs() <= 1e-12 * size, "kernel {kernel} gives {checksum}, not {sum}");
        }
        Ok(())
    };
    khumbu::launch(ranks, rank).map(drop)
}
