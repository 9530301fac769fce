//! Ranks that disagree, or give up half-way, get an error and never a wrong result.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use khumbu_collectives::{Algorithm, Collective, NoOperator, Runner};
use khumbu_comm::{Comm, Error, Sum, launch};
use khumbu_testkit::within;

/// Runs one call on 2 ranks that each have a count and a root, and returns which ranks got a result.
fn who_succeeds(collective: Collective, method: &str, calls: [(usize, usize); 2]) -> Option<Vec<bool>> {
    let rank = |comm: Comm| {
        let mut runner = Runner::new(&comm, collective, method)?;
        let (count, root) = calls[comm.rank()];
        let [input, output] = collective.lengths(2, count, comm.rank() == root);
        Ok::<_, Error>(runner.run(&vec![1u64; input], &mut vec![1; output], &Sum, root).is_ok())
    };
    launch(2, rank).ok()
}

#[test]
fn no_method_gives_a_result_from_unequal_lengths() {
    // The last pair differs by whole segments of a pipeline, so each message has the expected length.
    const COUNTS: [[usize; 2]; 5] = [[1, 8], [8, 1], [0, 4], [4, 0], [16_384, 8192]];
    within(120, || {
        let mut tried = 0;
        for &collective in Collective::ALL.iter().filter(|&&collective| collective != Collective::Barrier) {
            let plans = Algorithm::of(collective).map(Algorithm::name);
            for method in ["library", "shared", "single-copy"].into_iter().chain(plans) {
                for counts in COUNTS {
                    let Some(succeeded) = who_succeeds(collective, method, counts.map(|count| (count, 0))) else {
                        continue;
                    };
                    for rank in 0..2 {
                        let only_sends = collective == [Collective::Bcast, Collective::Reduce][rank];
                        let has_result = !only_sends && counts[rank] > 0;
                        assert!(!(has_result && succeeded[rank]), "{collective} by {method}, {counts:?}: rank {rank}");
                    }
                    tried += 1;
                }
            }
        }
        assert!(tried > 150, "only {tried} cases applied");
    });
}

#[test]
fn shared_memory_methods_refuse_unequal_calls_on_all_ranks_and_stay_usable() {
    for method in ["shared", "single-copy"] {
        let rank = move |comm: Comm| {
            let mut runner = Runner::new(&comm, Collective::Bcast, method)?;
            let mut data = [comm.rank() as u8 + 1; 64];
            let length = if comm.rank() == 0 { 8 } else { 64 };
            let refusal = runner.run(&[], &mut data[..length], &NoOperator, 0).unwrap_err().to_string();
            assert!(refusal.contains("a length of") && data == [comm.rank() as u8 + 1; 64], "{refusal}");
            assert!(runner.run(&[], &mut data, &NoOperator, comm.rank()).unwrap_err().to_string().contains("root"));
            runner.run(&[], &mut data, &NoOperator, 0)?;
            Ok::<_, Error>(data)
        };
        assert_eq!(within(60, move || launch(3, rank)).unwrap(), [[1; 64]; 3]);
    }
}

#[test]
fn a_rank_that_has_aborted_leaves_the_window_alone() {
    let sums = within(60, || {
        let tried_again = Barrier::new(2);
        launch(2, |comm| {
            let mut runner = Runner::new(&comm, Collective::Allreduce, "shared")?;
            let mut sum = [0u64; 4];
            if comm.rank() == 0 {
                // It pauses at the first element, with the rest of rank 1's slot still to read.
                let pausing = |own: u64, other: u64| {
                    if own == 10 {
                        tried_again.wait();
                        tried_again.wait();
                    }
                    own + other
                };
                runner.run(&[10, 0, 0, 0], &mut sum, &pausing, 0)?;
            } else {
                runner.run(&[1; 4], &mut sum, &Sum, 0)?;
                tried_again.wait();
                comm.abort("giving up");
                let later = [2, 3].map(|value| runner.run(&[value; 4], &mut [0; 4], &Sum, 0));
                tried_again.wait();
                assert!(later.iter().all(Result::is_err));
            }
            Ok::<_, Error>(sum)
        })
    });
    assert_eq!(sums.unwrap(), [[11, 1, 1, 1]; 2]);
}

#[test]
fn a_window_is_not_used_again_after_an_operator_panics() {
    let rank = |comm: Comm| {
        let mut runner = Runner::new(&comm, Collective::Allreduce, "shared")?;
        // This takes several rounds, so rank 1 leaves while rank 0 is in the middle.
        let (input, mut sum) = (vec![1u64; 20_000], vec![0; 20_000]);
        if comm.rank() == 1 {
            let failing = |_: u64, _: u64| panic!("planted");
            assert!(catch_unwind(AssertUnwindSafe(|| runner.run(&input, &mut sum, &failing, 0))).is_err());
        }
        Ok::<_, Error>(runner.run(&input, &mut sum, &Sum, 0).unwrap_err().to_string())
    };
    assert!(within(60, move || launch(2, rank)).unwrap().iter().all(|error| error.contains("failed half-way")));
}
