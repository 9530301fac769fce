//! Baselines with a stream of high priority.

use khumbu::cuda::Gpu;
use khumbu::{Comm, Error, Program, Step};
use khumbu_workloads::halo::{Grid, Halo};
use khumbu_workloads::spmv::{Matrix, Spmv};

use crate::{alone, calls};

/// The device ops of the loaded schedule that have normal priority.
fn unhurried(step: &Step) -> Vec<String> {
    let is_unhurried = |stream| !step.schedule().is_urgent(stream);
    let issues = step.schedule().order().into_iter().filter(|issue| issue.stream.is_some_and(is_unhurried));
    issues.map(|issue| step.graph().ops()[issue.op].name.clone()).collect()
}

#[test]
fn in_the_workloads_all_but_the_bulk_has_high_priority() {
    let test = |comm: Comm| {
        let gpu = Gpu::open(&comm)?;
        let spmv = Spmv::program(&comm, Some(&gpu), &Matrix::band(100, 2))?.0.build()?;
        let mut grid = Grid::default();
        (grid.size, grid.radius) = (16, 1);
        let halo = Halo::program(&comm, Some(&gpu), grid)?.0.build()?;
        for (mut step, bulk) in [(spmv, "yl"), (halo, "stencil.core")] {
            assert_eq!(unhurried(&step), [bulk]);
            calls();
            step.run()?;
            let launches = calls().into_iter().filter(|call| call[0] == "cuLaunchKernel");
            let (normal, high): (Vec<_>, Vec<_>) = launches.partition(|call| call[2] == "0");
            assert!(normal.len() == 1 && !high.is_empty(), "{normal:?} {high:?}");
            assert_eq!(step.baseline(1)?.unwrap().high_priority, 0);
        }
        Ok(())
    };
    alone(1, test).unwrap();
}

#[test]
fn a_loop_that_is_too_small_to_be_split_runs_whole() {
    let device_ops = |comm: &Comm, length: usize| {
        let mut program = Program::new("shift", comm);
        let [u, v] = ["u", "v"].map(|name| program.buffer(name, vec![0u8; length]));
        program.post("halo", "halo").writes(u.region([0..1])).run(|_| ());
        program.wait("done", "halo");
        program.loop_over("shift", [("i", 1..length)]).reads(u, "i-1").writes(v, "i").run(|_, _| ());
        program.baseline([("halo", 0), ("shift.core", 1), ("done", 0), ("shift.rim", 0)]);
        program.build().map(|step| unhurried(&step))
    };
    let built = khumbu::launch(1, |comm| Ok::<_, Error>([device_ops(&comm, 40)?, device_ops(&comm, 2)?])).unwrap();
    assert_eq!(built[0], [vec!["shift.core", "shift.rim"], vec!["shift"]]);
}

#[test]
fn the_host_device_ignores_priorities_and_an_unused_stream_is_refused() {
    let build = |comm: &Comm, urgent: usize| {
        let mut program = Program::new("pair", comm);
        program.device("left").run(|_| ());
        program.device("right").run(|_| ());
        program.baseline([("left", 0), ("right", 1)]);
        program.high_priority(urgent);
        program.build().map(|step| step.schedule().high_priority).map_err(|error| error.to_string())
    };
    let built = khumbu::launch(1, |comm| Ok::<_, Error>([1, 2].map(|urgent| build(&comm, urgent)))).unwrap();
    let refusal = "on rank 0, the baseline gives stream 2 high priority, but lists no op on it";
    assert_eq!(built[0], [Ok(0), Err(refusal.into())]);
}
