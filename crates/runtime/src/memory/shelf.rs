//! Where the host keeps copies of a program's data: in memory while that is plentiful, and otherwise in a file.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::Error;
use crate::memory::elements::BLOCK;
use crate::memory::free::free_memory;

/// Copies may take one part in this many of the memory that is free without them. The step needs the rest, as for
/// NumPy's temporary arrays.
const PARTS_OF_FREE_MEMORY: usize = 4;
/// Filling new memory costs several times less in pages of this size.
const HUGE_PAGE: usize = 2 << 20;

/// The bytes that this process's shelves hold in memory.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Empty memory for `bytes`, if there is enough to spare.
fn memory(bytes: usize) -> Option<Vec<u8>> {
    let (held, mut memory) = (HELD.load(Relaxed), Vec::<u8>::new());
    // Asking takes longer than a small copy, so it is done once for each block that is held.
    if (held + bytes) / BLOCK > held / BLOCK && held + bytes > (held + free_memory()) / PARTS_OF_FREE_MEMORY {
        return None;
    }
    memory.try_reserve_exact(bytes).ok()?;
    HELD.fetch_add(memory.capacity(), Relaxed);
    let skip = memory.as_ptr().align_offset(HUGE_PAGE);
    if let Some(length @ HUGE_PAGE..) = bytes.checked_sub(skip) {
        let start = memory.as_mut_ptr().wrapping_add(skip).cast();
        // SAFETY: the range lies within the vector's memory, and the advice does not change what that holds.
        unsafe { libc::madvise(start, length - length % HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
    Some(memory)
}

/// A file with room for `bytes`. It has no name, so it goes however the process ends.
fn file(bytes: usize) -> Result<File, String> {
    // A folder in memory would be no help, and under a cgroup, filling it would get the job killed.
    let is_in_memory =
        |folder: &Path| rustix::fs::statfs(folder).is_ok_and(|system| system.f_type as u64 == libc::TMPFS_MAGIC as u64);
    let folder = Some(std::env::temp_dir()).filter(|folder| !is_in_memory(folder)).unwrap_or_else(|| ".".into());
    let refuse = |cause: &dyn std::fmt::Display| format!("a file in {} cannot take it: {cause}", folder.display());
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
        return Err(refuse(&"`ulimit -f` forbids that size"));
    } else if is_in_memory(&folder) {
        return Err(refuse(&"that folder is in memory too"));
    }
    tempfile::tempfile_in(&folder).map_err(|cause| refuse(&cause))
}

enum Place {
    Memory(Vec<u8>),
    File(File),
}

/// Room for a known number of bytes, which is filled from its start.
pub(crate) struct Shelf {
    place: Place,
    filled: usize,
    room: usize,
}

fn no_room(bytes: usize, cause: &str) -> Error {
    let [needed, free] = [bytes, free_memory()].map(|bytes| bytes.div_ceil(1_000_000));
    Error::Failed(format!(
        "a copy of the program's data needs {needed} MB more. Memory has only {free} MB free, and {cause}. Set TMPDIR \
         to a folder on a disk"
    ))
}

impl Shelf {
    pub fn new(room: usize) -> Result<Self, Error> {
        let place = memory(room).map(Place::Memory).map_or_else(|| file(room).map(Place::File), Ok);
        Ok(Self { place: place.map_err(|cause| no_room(room, &cause))?, filled: 0, room })
    }

    pub fn len(&self) -> usize {
        self.filled
    }

    pub fn clear(&mut self) {
        self.filled = 0;
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match &mut self.place {
            Place::Memory(memory) => {
                memory.truncate(self.filled);
                memory.extend_from_slice(bytes);
            }
            Place::File(file) => {
                let written = file.write_all_at(bytes, self.filled as u64);
                written.map_err(|cause| no_room(self.room, &format!("its file cannot be written: {cause}")))?;
            }
        }
        self.filled += bytes.len();
        Ok(())
    }

    pub fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Error> {
        match &self.place {
            Place::Memory(memory) => Ok(memory[range].into()),
            Place::File(file) => {
                let mut bytes = vec![0; range.len()];
                let read = file.read_exact_at(&mut bytes, range.start as u64);
                read.map_err(|cause| Error::Failed(format!("a copy of the program's data cannot be read: {cause}")))?;
                Ok(bytes.into())
            }
        }
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        if let Place::Memory(memory) = &self.place {
            HELD.fetch_sub(memory.capacity(), Relaxed);
        }
    }
}
