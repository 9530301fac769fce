//! Two thread ranks under the orders of threads that loom explores. A lost wake-up shows as a deadlock.

use super::{Arc, Comm, EAGER_BYTES, World};

/// A message that is copied from buffer to buffer, and not through the inbox.
const LONG: usize = EAGER_BYTES + 1;

/// Runs two ranks, and gives their results to `judge`.
fn two_ranks<A, B: Send + 'static>(first: fn(&Comm) -> A, second: fn(&Comm) -> B, judge: fn(A, B))
where
    A: 'static,
{
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let world = World::new(2);
        let shared = Arc::clone(&world);
        let other = loom::thread::spawn(move || {
            let result = second(&shared.comm(1));
            shared.end(1);
            result
        });
        let result = first(&world.comm(0));
        world.end(0);
        judge(result, other.join().unwrap());
    });
}

#[test]
fn loom_short_and_long_messages_arrive_in_order_though_their_sender_ends() {
    two_ranks(
        |comm| comm.send(&[1u8; LONG], 1, 0).and_then(|()| comm.send(&[2u8], 1, 0)),
        |comm| [comm.receive::<u8>(0, 0), comm.receive(0, 0)],
        |sent, received| assert_eq!((sent, received), (Ok(()), [Ok(vec![1; LONG]), Ok(vec![2])])),
    );
}

#[test]
fn loom_a_withdrawn_receive_gets_all_of_its_message_or_is_never_written() {
    let withdraw = |comm: &Comm| {
        // It stays allocated, so that a late copy would show and do no harm.
        let room: *mut [u8] = Vec::leak(vec![0; LONG]);
        // SAFETY: the room is left alone until the transfer has been dropped.
        drop(unsafe { comm.start_receive_raw(room, 1, 0) });
        // SAFETY: the transfer has been dropped.
        (room, unsafe { (*room).to_vec() })
    };
    two_ranks(
        withdraw,
        |comm| comm.send(&[1u8; LONG], 0, 0).is_ok(),
        |(room, when_withdrawn), delivered| {
            // SAFETY: both ranks have ended.
            assert_eq!(unsafe { &*room }, when_withdrawn);
            assert_eq!(when_withdrawn, [u8::from(delivered); LONG]);
        },
    );
}

#[test]
fn loom_an_abort_wakes_a_rank_that_waits() {
    two_ranks(
        |comm| comm.receive::<u8>(0, 0),
        |comm| comm.abort("planted"),
        |received, ()| assert_eq!(received.unwrap_err().to_string(), "rank 1: planted"),
    );
}
