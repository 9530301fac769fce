//! Tests of the catalogue: the checker, execution on thread ranks, dispatch and simulation.

mod suite;

use std::io::Write;

use khumbu_collectives::{
    Algorithm, Area, Collective, Dispatcher, Plan, Platform, Row, Runner, Shape, Step, Table, check, simulate,
};
use khumbu_comm::{Error, Sum, launch};
use khumbu_testkit::within;

fn plans(algorithm: &Algorithm, shape: &Shape) -> Result<Vec<Plan>, String> {
    (0..shape.ranks).map(|rank| algorithm.plan(shape, rank)).collect()
}

#[test]
fn the_checker_passes_every_algorithm() {
    let mut refused = Vec::new();
    for (collective, algorithm) in Collective::ALL
        .iter()
        .flat_map(|&collective| Algorithm::of(collective).map(move |algorithm| (collective, algorithm)))
    {
        let per_rank = matches!(collective, Collective::Allgather | Collective::Alltoall);
        for ranks in (1..=64).chain([100, 1000]) {
            let counts = if ranks > 100 {
                vec![if per_rank { 1 } else { 37 }]
            } else {
                vec![0, if per_rank { 2 } else { 3 * ranks + 2 }]
            };
            for count in counts {
                let mut shape = Shape::new(ranks, count);
                (shape.root, shape.segment, shape.per_node) =
                    (ranks * 2 / 3, 2, (1..=ranks.isqrt()).rfind(|&each| ranks.is_multiple_of(each)));
                match plans(algorithm, &shape) {
                    Ok(plans) => check(collective, &shape, &plans, algorithm.keeps_order())
                        .unwrap_or_else(|fault| panic!("{collective} by {}, {shape:?}: {fault}", algorithm.name())),
                    Err(reason) => refused.extend((ranks == 7).then_some(reason)),
                }
            }
        }
    }
    refused.dedup();
    assert_eq!(
        refused,
        ["recursive-doubling needs a power of two of ranks", "neighbour-exchange needs an even number of ranks"]
    );
}

#[test]
fn the_checker_rejects_every_plan_with_a_step_missing() {
    let mut shape = Shape::new(6, 7);
    (shape.root, shape.segment, shape.per_node) = (2, 3, Some(2));
    for (collective, algorithm) in Collective::ALL
        .iter()
        .flat_map(|&collective| Algorithm::of(collective).map(move |algorithm| (collective, algorithm)))
    {
        let Ok(good) = plans(algorithm, &shape) else { continue };
        for (rank, step) in (0..6).flat_map(|rank| (0..good[rank].steps.len()).map(move |step| (rank, step))) {
            let mut bad = good.clone();
            bad[rank].steps.remove(step);
            assert!(
                check(collective, &shape, &bad, false).is_err(),
                "{collective} by {}: step {step} of rank {rank}",
                algorithm.name()
            );
        }
        assert_eq!(check(collective, &shape, &good, true).is_ok(), algorithm.keeps_order());
    }
}

#[test]
fn the_checker_names_planted_faults() {
    type Plant = fn(&mut Plan, usize);
    let (own, other) = (Area::Input.at(0..2), |peer: usize| Area::Output.block(peer, 2));
    let fault = |collective, plant: &dyn Fn(&mut Plan, usize)| {
        let plans = [0, 1].map(|rank| {
            let mut plan = Plan::default();
            plant(&mut plan, 1 - rank);
            plan
        });
        check(collective, &Shape::new(2, 2), &plans, true).unwrap_err()
    };
    let needs_buffering = |plan: &mut Plan, peer| {
        plan.round([(peer, own)], []);
        plan.round([], [(peer, other(peer))]);
    };
    assert!(fault(Collective::Allgather, &needs_buffering).contains("deadlock"));
    assert!(
        fault(Collective::Allgather, &|plan, peer| plan.round([(peer, own)], [(peer, other(1 - peer))]))
            .contains("should be")
    );
    assert!(
        fault(Collective::Allgather, &|plan, peer| plan.round([(peer, Area::Input.at(0..1))], [(peer, other(peer))]))
            .contains("expects 2")
    );
    assert!(
        fault(Collective::Allgather, &|plan, peer| plan.round([(peer, other(0))], [(peer, other(0))]))
            .contains("also uses")
    );
    assert!(fault(Collective::Allgather, &|plan, _| plan.copy(own, other(2))).contains("past the end"));
    assert!(fault(Collective::Allgather, &|plan, _| plan.copy(other(0), own)).contains("writes the input"));
    let twice: Plant = |plan, _| {
        plan.steps.extend([
            Step::Copy { from: Area::Input.at(0..2), to: Area::Output.at(0..2) },
            Step::Reduce { from: Area::Input.at(0..2), into: Area::Output.at(0..2), lower: true },
        ])
    };
    assert!(fault(Collective::Allreduce, &twice).contains("combines"));
    assert!(
        fault(Collective::Barrier, &|plan, peer| if peer == 1 { plan.signals([1], []) } else { plan.signals([], [0]) })
            .contains("can leave before")
    );
}

#[test]
fn every_method_agrees_with_a_plain_reference() {
    within(600, || {
        for ranks in [1, 2, 3, 4, 6, 7, 12] {
            assert!(launch(ranks, |comm| suite::all(&comm)).unwrap()[0].iter().any(|name| name == "shared"));
        }
    });
}

#[test]
fn a_method_that_does_not_apply_says_so_and_a_dead_peer_is_noticed() {
    let fault = |method: &'static str| {
        let rank = move |comm: khumbu_comm::Comm| {
            let mut runner = Runner::new(&comm, Collective::Allgather, method)?;
            if comm.rank() == 1 { Ok(()) } else { runner.run(&[0], &mut [0; 3], &Sum, 0) }
        };
        within(60, move || launch(3, rank).unwrap_err().to_string())
    };
    assert!(fault("recursive-doubling").contains("power of two") && fault("rnig").contains("it has direct, ring"));
    assert!(fault("openmpi-ring").contains("needs Open MPI") && fault("shared").contains("rank 1 ended"));
}

#[test]
fn a_table_steers_calls_and_becomes_rules() {
    let rank = |comm: khumbu_comm::Comm| {
        let mut table = Table::new(Collective::Allreduce, &comm);
        let row = |bytes, winner: &str, ring| {
            Row::new(bytes, winner.into(), 1.0, [("library".into(), 1.0), ("openmpi-ring".into(), ring)].into())
        };
        table.rows = vec![row(8, "shared", 0.99), row(64, "ring", 0.5), row(128, "openmpi-ring", 0.5)];
        let mut tuned = Dispatcher::new(&comm, std::slice::from_ref(&table))?;
        assert_eq!(
            [1, 63, 64, 9999].map(|bytes| tuned.method(Collective::Allreduce, bytes)),
            ["shared", "shared", "ring", "library"]
        );
        for count in [1, 8, 100] {
            let (own, mut result) = (vec![comm.rank(); count], vec![0; count]);
            tuned.allreduce(&own, &mut result, Sum)?;
            assert_eq!(result, vec![3; count]);
            tuned.allreduce(&own, &mut result, |_: usize, last: usize| last)?;
            assert_eq!(result, vec![2; count]);
        }
        tuned.barrier()?;
        assert!(Dispatcher::new(&comm.split(comm.rank(), 0)?, std::slice::from_ref(&table)).is_err());
        Ok::<_, Error>(table)
    };
    let mut table = within(60, move || launch(3, rank).unwrap().swap_remove(0));
    let numbers = |rules: Option<String>| {
        let rules = rules.unwrap();
        rules.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(numbers(table.to_openmpi_commutative()), "1 2 3 1 1 0 0 0 0 3 3 0 0 0 0 64 4 0 0 256 0 0 0 4 1 0 0 0 0");
    // The ring is wrong for an operator that does not commute.
    assert_eq!(numbers(table.to_openmpi()), "1 2 3 1 1 0 0 0 0 3 1 0 0 0 0 4 1 0 0 0 0");
    assert!(table.to_openmpi().unwrap().contains("left out for blocks of 64, 128 bytes"));

    // Where the library's call is han's, an algorithm has to beat what tuned would pick.
    let seconds = [("library", 1.0), ("openmpi-tuned", 3.0), ("openmpi-chain", 2.0)];
    table.collective = Collective::Bcast;
    table.rows = vec![Row::new(8, "library".into(), 1.0, seconds.map(|(name, time)| (name.into(), time)).into())];
    assert_eq!(numbers(table.to_openmpi()), "1 7 3 1 1 0 0 0 0 3 3 0 0 0 0 8 2 4 0 16 0 0 0 4 1 0 0 0 0");
    assert!(table.to_openmpi().unwrap().contains("faster with han"));
}

#[test]
fn simulated_plans_come_close_to_simgrids_own() {
    if std::process::Command::new("smpirun").arg("-version").output().is_err() {
        assert!(std::env::var_os("KHUMBU_REQUIRE_TOOLS").is_none(), "smpirun is not on the PATH");
        return writeln!(std::io::stderr(), "skipped the SimGrid test: smpirun is not on the PATH").unwrap();
    }
    within(600, || {
        let platform = Platform::Flat { latency: 1e-6, bandwidth: 1.25e9 };
        for (ours, theirs) in [("mesh3d", "3dmesh"), ("bruck", "bruck")] {
            for (ranks, bytes) in [(27, 8), (64, 8), (27, 256 << 10), (64, 256 << 10)] {
                let plan = simulate(
                    Algorithm::named(Collective::Allgather, ours).unwrap(),
                    &Shape::new(ranks, bytes),
                    &platform,
                )
                .unwrap();
                let own = platform
                    .replay(ranks, &[&format!("--cfg=smpi/allgather:{theirs}")], |rank, out| {
                        writeln!(out, "{rank} allgather {bytes} {bytes}")
                    })
                    .unwrap();
                println!("{ours}, {ranks} ranks, {bytes} B: {:.1} µs against {:.1} µs", plan * 1e6, own * 1e6);
                // SimGrid's mesh sends to one peer after another, and within a plane to the lowest first.
                // Ours must match it when it does too.
                let in_turn = |rank: usize, out: &mut dyn Write| {
                    for step in Algorithm::named(Collective::Allgather, ours)
                        .unwrap()
                        .plan(&Shape::new(ranks, bytes), rank)
                        .unwrap()
                        .steps
                    {
                        let Step::Round { mut sends, receives } = step else { continue };
                        if sends[0].1.length * (sends.len() + 1) < ranks * bytes {
                            sends.sort_by_key(|send| send.0);
                        }
                        for (verb, transfers) in [("irecv", receives), ("send", sends)] {
                            transfers.iter().try_for_each(|(peer, place)| {
                                writeln!(out, "{rank} {verb} {peer} 0 {}", place.length)
                            })?;
                        }
                        writeln!(out, "{rank} waitall")?;
                    }
                    Ok(())
                };
                let alike =
                    if ours == "mesh3d" && bytes > 8 { platform.replay(ranks, &[], in_turn).unwrap() } else { plan };
                assert!((alike / own - 1.0).abs() < 0.15 && plan <= alike, "{alike} against {own}");
            }
        }
    });
}
