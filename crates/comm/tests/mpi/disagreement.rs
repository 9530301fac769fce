//! Two ranks that disagree about a type or a length get an error, as thread ranks do.

use khumbu_comm::{Comm, Error, Sum};

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::AnyBitPattern)]
#[repr(C)]
struct Padded {
    small: u8,
    large: u64,
}

const PADDED: Padded = Padded { small: 1, large: 2 };
/// Too many elements for MPI to send before the receive is posted.
const LONG: usize = 100_000;

fn says<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

pub fn in_messages(comm: &Comm) -> Result<(), Error> {
    for length in [1, LONG] {
        if comm.rank() == 0 {
            for _ in 0..3 {
                comm.send(&vec![PADDED; length], 1, 7)?;
            }
        } else {
            let mut bytes = vec![0xAA_u8; 16 * length];
            says(comm.receive::<u8>(0, 7), "another type");
            says(comm.receive_into(&mut bytes, 0, 7), "another type");
            says(comm.receive::<[u64; 2]>(0, 7), "another type");
            assert!(bytes.iter().all(|&byte| byte == 0xAA));
        }
    }
    // Types may take turns on one tag, even when a later message overtakes a long one.
    if comm.rank() == 0 {
        let long = comm.start_send(vec![PADDED; LONG], 1, 7)?;
        comm.send(&[3u8], 1, 7)?;
        comm.send::<Padded>(&[], 1, 7)?;
        std::thread::sleep(std::time::Duration::from_millis(50));
        long.wait()?;
    } else {
        assert_eq!(comm.receive::<Padded>(0, 7)?, vec![PADDED; LONG]);
        assert_eq!(comm.receive::<u8>(0, 7)?, [3]);
        assert_eq!(comm.receive::<u8>(0, 7)?, []);
    }
    Ok(())
}

/// This needs a debug build, or `KHUMBU_CHECK_COLLECTIVES=1`.
pub fn in_collectives(comm: &Comm) -> Result<(), Error> {
    let comm = comm.duplicate()?;
    let own = vec![1u64; 1 + comm.rank()];
    says(comm.broadcast(&mut own.clone(), 0), "8 to 16 bytes");
    says(comm.allgather(&own), "8 to 16 bytes");
    says(comm.allreduce_into(&own[1..], &mut own.clone()[1..], Sum), "0 to 8 bytes");
    says(comm.broadcast(&mut [0], comm.rank()), "root");
    says(if comm.rank() == 0 { comm.broadcast(&mut [PADDED], 0) } else { comm.broadcast(&mut [0u8; 16], 0) }, "type");
    assert_eq!(comm.allreduce(1, Sum)?, 2);
    Ok(())
}
