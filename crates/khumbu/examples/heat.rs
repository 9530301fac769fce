//! Tunes a program of one's own: heat spreading around a ring, with a piece of it on each rank.
//!
//!     cargo run --release --example heat

use std::time::Duration;

use khumbu::comm::Sum;
use khumbu::{Comm, Error, Program, Tuner};

const CELLS: usize = 200_000;

fn smooth(old: &[f64], new: &mut [f64]) {
    new.iter_mut().zip(old.windows(3)).for_each(|(new, old)| *new = 0.25 * old[0] + 0.5 * old[1] + 0.25 * old[2]);
}

fn rank(comm: Comm) -> Result<(), Error> {
    let (left, right) = ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size());
    let mut step = Program::new("heat", &comm);

    // Cells 1 to CELLS are this rank's. The two at the ends are copies of its neighbours'.
    let old = step.buffer("old", (0..CELLS + 2).map(|cell| (cell % 2) as f64).collect());
    let new = step.buffer("new", vec![0.0; CELLS + 2]);
    step.output(new);

    // A channel is a direction of travel.
    for (name, edge, to, ghost, from) in
        [("leftwards", 1, left, CELLS + 1, right), ("rightwards", CELLS, right, 0, left)]
    {
        let (edge, ghost) = (old.part(edge..edge + 1), old.part(ghost..ghost + 1));
        step.compound(name, |step| {
            step.post("post", "cells")
                .reads(edge)
                .writes(ghost)
                .run(move |op| op.receive(ghost, from).and(op.send(edge, to)));
            step.wait("wait", "post");
        });
    }

    // The edges follow from the regions: only the two ends need a neighbour's cell.
    for (name, cells) in [("first", 1..2), ("interior", 2..CELLS), ("last", CELLS..CELLS + 1)] {
        let (around, cells) = (old.part(cells.start - 1..cells.end + 1), new.part(cells));
        step.device(name).reads(around).writes(cells).run(move |op| smooth(op.read(around), op.write(cells)));
    }

    // The step as it would be written without Khumbu. The tuning is measured against this.
    let ring = comm.clone();
    step.original(move |buffers| {
        let [old, new] = buffers.get_disjoint_mut([old, new]);
        old[CELLS + 1] = ring.rotate(&[old[1]], -1)?[0];
        old[0] = ring.rotate(&[old[CELLS]], 1)?[0];
        smooth(old, &mut new[1..=CELLS]);
        Ok::<_, Error>(())
    });

    let mut tuned = Tuner::new(step).streams(2).time(Duration::from_secs(2)).tune()?;
    for _ in 0..100 {
        tuned.run()?;
        tuned.buffers().swap(old, new);
    }

    let heat = comm.allreduce(tuned.buffers().get(old)[1..=CELLS].iter().sum::<f64>(), Sum)?;
    assert!((heat / (comm.size() * CELLS / 2) as f64 - 1.0).abs() < 1e-9, "heat is conserved");
    if let Some(run) = tuned.record() {
        println!("{}", khumbu::explain::verdict(run));
    }
    Ok(())
}

fn main() -> Result<(), Error> {
    khumbu::launch(2, rank).map(drop)
}
