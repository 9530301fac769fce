//! Collectives in which each rank has the kernel copy straight from the others' buffers.
//!
//! One round of a shared window says where the buffers are, and a second that all have read them.
//! The first also shows that all ranks gave the same length, so nobody reads past a buffer's end.

use std::io;
use std::sync::atomic::{Ordering, fence};

use khumbu_comm::{Comm, Error};

use crate::window::{Call, Window};
use crate::{Collective, Result};

pub(crate) struct SingleCopy {
    comm: Comm,
    window: Window,
    processes: Vec<u32>,
}

/// Fills `into` from an address in a process.
#[cfg(target_os = "linux")]
fn read(process: u32, mut address: usize, mut into: &mut [u8]) -> io::Result<()> {
    while !into.is_empty() {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: std::ptr::with_exposed_provenance_mut(address), ..local };
        // SAFETY: only `into` is written, and the kernel checks the other address.
        let copied = unsafe { libc::process_vm_readv(process as libc::pid_t, &local, 1, &remote, 1, 0) };
        let copied = usize::try_from(copied).ok().filter(|&copied| copied > 0).ok_or_else(io::Error::last_os_error)?;
        (address, into) = (address + copied, &mut into[copied..]);
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn read(_: u32, _: usize, _: &mut [u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl SingleCopy {
    pub fn applies(collective: Collective) -> bool {
        matches!(collective, Collective::Allgather | Collective::Alltoall | Collective::Bcast)
    }

    /// Collective. `None` unless each rank may read all the others, and knows them by their process numbers.
    pub fn new(comm: &Comm) -> Result<Option<Self>> {
        let Some(window) = Window::new(comm)? else { return Ok(None) };
        let mark = |rank: usize| format!("rank {rank} of Khumbu").into_bytes();
        let own = mark(comm.rank());
        let (processes, addresses) =
            (comm.allgather(&[std::process::id()])?, comm.allgather(&[own.as_ptr().expose_provenance()])?);
        let readable = (0..comm.size()).all(|rank| {
            let mut found = vec![0; mark(rank).len()];
            read(processes[rank], addresses[rank], &mut found).is_ok() && found == mark(rank)
        });
        Ok(comm.all(readable)?.then(|| Self { comm: comm.clone(), window, processes }))
    }

    /// The buffers must have the lengths that `collective` needs.
    pub fn run(&mut self, collective: Collective, input: &[u8], output: &mut [u8], root: usize) -> Result<()> {
        let (own, size) = (self.comm.rank(), self.comm.size());
        let offered = if collective == Collective::Bcast { output.as_ptr() } else { input.as_ptr() };
        let call = Call::new::<u8>(collective, collective.count(size, [input.len(), output.len()]), root);
        self.window.begin()?;
        let slots = self.window.exchange(call, |slot: &mut [usize]| slot[0] = offered.expose_provenance())?;
        let fetch =
            |rank: usize, start: usize, into: &mut [u8]| read(self.processes[rank], slots.of(rank)[0] + start, into);
        let block = output.len() / size;
        let start = if collective == Collective::Alltoall { own * block } else { 0 };
        let copied = match collective {
            Collective::Bcast if own == root => Ok(()),
            Collective::Bcast => fetch(root, 0, output),
            // Each begins with another rank, so that no one is read by all at once.
            _ => (1..size)
                .map(|turn| (own + turn) % size)
                .try_for_each(|rank| fetch(rank, start, &mut output[rank * block..][..block])),
        };
        let failed = |cause| Error::Usage(format!("cannot read another rank's buffer: {cause}"));
        copied.map_err(failed).inspect_err(|error| self.comm.abort(&error.to_string()))?;
        if collective != Collective::Bcast {
            output[own * block..][..block].copy_from_slice(&input[start..][..block]);
        }
        // A rank that gives up takes back its number, fences, and only then frees its buffer. So if the
        // next round is complete, all that was read before this fence was still there.
        fence(Ordering::SeqCst);
        self.window.exchange(call, |_: &mut [usize]| ())?;
        self.window.end();
        Ok(())
    }
}
