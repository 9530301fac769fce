//! The conformance suite on thread ranks, and how they fail.

#[path = "../suite/mod.rs"]
mod suite;

use khumbu_comm::{Comm, Error, launch};
use khumbu_testkit::within;

#[test]
fn a_few_thread_ranks_conform() {
    within(600, || (1..=3).for_each(|ranks| drop(launch(ranks, |comm| suite::all(&comm)).unwrap())));
}

#[test]
fn many_thread_ranks_conform() {
    within(600, || (4..=13).for_each(|ranks| drop(launch(ranks, |comm| suite::all(&comm)).unwrap())));
}

#[test]
fn messages_may_pass_two_gibibytes() {
    within(300, || launch(2, |comm| suite::long_messages(&comm)).unwrap());
}

fn failure(program: fn(Comm) -> Result<(), Error>) -> String {
    within(60, move || launch(4, program).unwrap_err().to_string())
}

#[test]
fn one_failing_rank_ends_all_with_its_cause() {
    assert_eq!(
        failure(|comm| if comm.rank() == 2 { Err(Error::Usage("planted".into())) } else { comm.barrier() }),
        "planted"
    );
    assert_eq!(
        failure(|comm| if comm.rank() == 2 { panic!("planted") } else { comm.send(&[0u8; 9999], 2, 0) }),
        "rank 2 panicked: planted"
    );
    assert!(failure(|comm| if comm.rank() == 2 { Ok(()) } else { comm.barrier() }).contains("rank 2 ended"));
    let aborting = |comm: Comm| {
        if comm.rank() == 1 {
            comm.abort("planted");
        }
        comm.receive::<u8>(comm.rank(), 0).map(drop)
    };
    assert_eq!(failure(aborting), "rank 1: planted");
    assert!(launch(0, |_| Ok::<_, Error>(())).is_err());
}

#[test]
fn ranks_that_disagree_get_an_error() {
    assert!(failure(|comm| comm.allgather(&vec![0u8; 1 + comm.rank() / 3]).map(drop)).contains("bytes"));
    assert!(
        failure(|comm| if comm.rank() == 0 { comm.broadcast(&mut [0u32], 0) } else { comm.broadcast(&mut [0f32], 0) })
            .contains("another type")
    );
}
