//! What the tracer and the analysis share. This file is compiled into both.
//!
//! A rank leaves two files in the folder `ranks`. `N.calls` is a ring of its latest records. `N.notes` is text, with
//! one fact on each line, and the first word says which:
//!
//! | line | meaning |
//! | --- | --- |
//! | `id JOB` | the first line: what the file `job` held when MPI had started |
//! | `job RANKS EPOCH HOST` | the job's size, and the wall clock less the monotonic one |
//! | `cache BYTES CORES` | the last level of cache, and the list of the cores that share it |
//! | `module START END BIAS PATH` | a loaded file of code; see `escape` |
//! | `site FUNCTION ADDRESS` | the next call site, counting from 0; one in Python ends with `CALLER FILE:LINE` |
//! | `probe PEER BYTES PLAIN BUSY` | an exchange's time, and how much of it stays when the ranks compute meanwhile |
//! | `touched START END BYTES` | how much data the rank used between two times |
//! | `unsampled` | the system does not let the rank sample itself |
//! | `finished` | the rank reached `MPI_Finalize` |
//!
//! Times are nanoseconds of the host's monotonic clock.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The variable that names the folder of the ranks' files.
pub const FOLDER_VARIABLE: &str = "KHUMBU_ADVISE_FOLDER";
/// The variable with the rank that the launcher gave this process.
pub const RANK_VARIABLE: &str = "KHUMBU_ADVISE_RANK";
/// On rank 0, the variable with the program's process id, the paths of the keeper's pipes for requests and for its
/// answer, and the inode of the latter.
pub const KEEPER_VARIABLE: &str = "KHUMBU_ADVISE_KEEPER";

/// The file with a name for the latest job, in the folder of the ranks' files.
pub const JOB: &str = "job";
/// The file that a rank makes in the folder of the ranks' files when it is about to abort the job.
pub const ABORTED: &str = "aborted";
/// The last file of the advice to be written, beside that folder.
pub const REPORT: &str = "advice.txt";

/// The size of a record in a file.
pub const RECORD_BYTES: usize = 32;

/// The path of one of a rank's files.
pub fn rank_file(folder: &Path, rank: usize, extension: &str) -> PathBuf {
    folder.join(format!("{rank}.{extension}"))
}

/// A path as one word of ASCII. Any other byte is written as `%` and two hexadecimal digits.
pub fn escape(path: &Path) -> String {
    let written = |&byte: &u8| match byte {
        b'!'..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(written).collect()
}

/// Undoes `escape`. `None` if the word is cut short.
pub fn unescape(word: &str) -> Option<PathBuf> {
    let mut pieces = word.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(OsString::from_vec(bytes).into())
}

/// What a rank does in a message or a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sends the message.
    Sends,
    /// It receives the message, or probes for it.
    Receives,
    /// It takes part in the collective.
    Joins,
}

/// One rank's side of a message or a collective, as far as one call takes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    /// What the rank does.
    pub role: Role,
    /// Whether this call starts it.
    pub begins: bool,
    /// Whether this call completes it.
    pub ends: bool,
    /// Whether MPI must pack its datatype.
    pub strided: bool,
    /// The site of the call that started it.
    pub site: u16,
    /// The other side's rank in `MPI_COMM_WORLD`, or a collective's number of ranks.
    pub peer: u32,
    /// The same on all sides.
    pub id: u64,
    /// The size of the message, of the receive's buffer or of a collective's block.
    pub bytes: u64,
    /// When it was started.
    pub posted: i64,
}

/// An entry of the ring. A call's parts come just before it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Record {
    Call {
        site: u16,
        thread: u32,
        start: i64,
        end: i64,
    },
    Part(Part),
    /// Where the thread that started MPI was at that time.
    Sample {
        time: i64,
        address: u64,
    },
    /// For how long that thread has been kept from a core, up to that time.
    Preempted {
        time: i64,
        total: i64,
    },
}

impl Record {
    fn encode(self) -> [u64; 4] {
        let head = |kind: u64, flags: [bool; 3], site: u16, number: u32| {
            let [first, second, third] = flags.map(u64::from);
            kind | first << 8 | second << 9 | third << 10 | u64::from(site) << 16 | u64::from(number) << 32
        };
        match self {
            Self::Sample { time, address } => [1, time as u64, address, 0],
            Self::Preempted { time, total } => [6, time as u64, total as u64, 0],
            Self::Call { site, thread, start, end } => [head(2, [false; 3], site, thread), start as u64, end as u64, 0],
            Self::Part(Part { role, begins, ends, strided, site, peer, id, bytes, posted }) => {
                [head(3 + role as u64, [begins, ends, strided], site, peer), posted as u64, id, bytes]
            }
        }
    }

    /// `None` if the bytes are no record.
    pub fn decode(bytes: &[u8; RECORD_BYTES]) -> Option<Self> {
        let [head, time, second, third] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let (time, site, number) = (time as i64, (head >> 16) as u16, (head >> 32) as u32);
        let [begins, ends, strided] = [8, 9, 10].map(|bit| head >> bit & 1 == 1);
        let role = match head as u8 {
            1 => return Some(Self::Sample { time, address: second }),
            2 => return Some(Self::Call { site, thread: number, start: time, end: second as i64 }),
            3 => Role::Sends,
            4 => Role::Receives,
            5 => Role::Joins,
            6 => return Some(Self::Preempted { time, total: second as i64 }),
            _ => return None,
        };
        Some(Self::Part(Part {
            role,
            begins,
            ends,
            strided,
            site,
            peer: number,
            id: second,
            bytes: third,
            posted: time,
        }))
    }
}

/// Writes a rank's records to a file, over the oldest ones once that is full.
pub struct Ring {
    file: File,
    capacity: usize,
    position: usize,
    unwritten: Vec<u8>,
}

impl Ring {
    /// A ring for one of `ranks`, in a file that may not grow past `limit` bytes.
    pub fn new(file: File, ranks: usize, limit: usize) -> Self {
        // Rank 0 reads the whole job, so the ranks share one budget. Each keeps enough for some steps, though.
        const JOB_BYTES: usize = 512 << 20;
        let bytes = (JOB_BYTES / ranks).clamp(256 << 10, 32 << 20).min(limit);
        Self { file, capacity: (bytes / RECORD_BYTES).max(1) * RECORD_BYTES, position: 0, unwritten: Vec::new() }
    }

    /// Adds a record, which the next `flush` writes.
    pub fn push(&mut self, record: Record) {
        self.unwritten.extend_from_slice(record.encode().map(u64::to_le_bytes).as_flattened());
    }

    /// Whether more records would take too much of the program's cache.
    pub fn is_due(&self) -> bool {
        self.unwritten.len() >= 64 << 10
    }

    /// Writes what was pushed.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut rest = &self.unwritten[..];
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.len().min(self.capacity - self.position));
            self.file.write_all_at(piece, self.position as u64)?;
            self.position = (self.position + piece.len()) % self.capacity;
            rest = later;
        }
        self.unwritten.clear();
        Ok(())
    }
}
