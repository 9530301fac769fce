//! The program's MPI library, without its header.

use crate::system::{RTLD_DEFAULT, RTLD_NEXT, mix, symbol};

/// The most arguments that a wrapped function has.
pub const WORDS: usize = 12;
/// Room for an `MPI_Status` of either library.
pub type Status = [u64; 3];

/// A C function whose arguments are all integers or pointers, as MPI's are.
#[derive(Clone, Copy)]
pub struct Entry(usize);

impl Entry {
    /// What the program would have called under this name without the tracer.
    pub fn next(name: &str) -> Option<Self> {
        symbol(RTLD_NEXT, name).map(Self)
    }

    pub fn at(address: usize) -> Self {
        Self(address)
    }

    /// # Safety
    /// The words must begin with valid arguments of the function.
    pub unsafe fn call(self, words: &[usize]) -> i32 {
        // SAFETY: the caller's promise.
        unsafe { self.call_for_word(words) as i32 }
    }

    /// # Safety
    /// As for `call`.
    pub unsafe fn call_for_word(self, words: &[usize]) -> usize {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k, l]: [W; WORDS] = std::array::from_fn(|at| *words.get(at).unwrap_or(&0));
        // SAFETY: each argument takes one word. The caller removes them from the stack, so a function does not mind
        // more than it takes.
        unsafe {
            let function: unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> W =
                std::mem::transmute(self.0);
            function(a, b, c, d, e, f, g, h, i, j, k, l)
        }
    }
}

/// The word for an argument that MPI writes.
pub fn out<T: ?Sized>(place: &mut T) -> usize {
    std::ptr::from_mut(place).cast::<u8>() as usize
}

/// What differs between the two families of libraries.
pub struct Abi {
    pub world: usize,
    pub byte: usize,
    pub any_source: i32,
    pub status_ignore: usize,
    pub handle_bytes: usize,
    status_bytes: usize,
    /// Where a status has its source. The tag follows it.
    source_offset: usize,
}

impl Abi {
    fn detect() -> Option<Self> {
        let find = |name| symbol(RTLD_DEFAULT, name);
        if let Some(world) = find("ompi_mpi_comm_world") {
            let byte = find("ompi_mpi_byte")?;
            return Some(Self {
                world,
                byte,
                any_source: -1,
                status_ignore: 0,
                handle_bytes: 8,
                status_bytes: 24,
                source_offset: 0,
            });
        }
        // This is `MPI_DUP_FN` in MPICH and in the libraries that share its ABI.
        find("MPIR_Dup_fn")?;
        let (world, byte) = (0x4400_0000, 0x4c00_010d);
        Some(Self {
            world,
            byte,
            any_source: -2,
            status_ignore: 1,
            handle_bytes: 4,
            status_bytes: 20,
            source_offset: 8,
        })
    }

    /// The handle in an argument, without whatever else its register held.
    pub fn handle(&self, word: usize) -> usize {
        if self.handle_bytes == 4 { word as u32 as usize } else { word }
    }

    /// # Safety
    /// `array` must have a handle at `index`.
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> usize {
        let at = array + index * self.handle_bytes;
        // SAFETY: the caller's promise.
        unsafe { if self.handle_bytes == 4 { *(at as *const u32) as usize } else { *(at as *const usize) } }
    }

    /// # Safety
    /// `array` must have a status at `index`.
    pub unsafe fn source_and_tag(&self, array: usize, index: usize) -> [i32; 2] {
        // SAFETY: the caller's promise.
        unsafe { *((array + index * self.status_bytes + self.source_offset) as *const [i32; 2]) }
    }
}

/// The ranks of a communicator.
pub struct Group {
    /// The same on each of its ranks. Communicators of the same ranks share it.
    pub id: u64,
    /// The rank in `MPI_COMM_WORLD` of each rank that can be sent to; negative if it has none.
    pub peers: Vec<i32>,
    pub is_inter: bool,
}

macro_rules! library {
    ($($field:ident: $name:literal,)*) => {
        /// The library, with the functions that the tracer itself calls. Other tools do not see those calls.
        pub struct Mpi {
            pub abi: Abi,
            $(pub $field: Entry,)*
        }

        impl Mpi {
            pub fn find() -> Option<Self> {
                Some(Self { abi: Abi::detect()?, $($field: Entry::next(concat!("PMPI_", $name))?,)* })
            }
        }
    };
}

library! {
    comm_rank: "Comm_rank",
    comm_size: "Comm_size",
    comm_group: "Comm_group",
    comm_remote_group: "Comm_remote_group",
    comm_test_inter: "Comm_test_inter",
    group_size: "Group_size",
    group_translate_ranks: "Group_translate_ranks",
    group_free: "Group_free",
    type_size: "Type_size_x",
    type_get_extent: "Type_get_extent_x",
    isend: "Isend",
    irecv: "Irecv",
    testall: "Testall",
    waitall: "Waitall",
}

/// # Safety
/// `query` must take `handle`, and write one integer or handle.
unsafe fn ask(query: Entry, handle: usize) -> usize {
    let mut answer = 0;
    // SAFETY: the caller's promise. A shorter answer fills the low bytes.
    unsafe { query.call(&[handle, out(&mut answer)]) };
    answer
}

impl Mpi {
    /// # Safety
    /// MPI must be running.
    pub unsafe fn rank_and_ranks(&self) -> [usize; 2] {
        // SAFETY: the caller's promise.
        [self.comm_rank, self.comm_size].map(|query| unsafe { ask(query, self.abi.world) })
    }

    /// The bytes in `count` elements, and whether they have gaps.
    ///
    /// # Safety
    /// MPI must have accepted this count and datatype.
    pub unsafe fn size(&self, count: i64, datatype: usize) -> (u64, bool) {
        if count <= 0 {
            return (0, false);
        }
        let (mut lower, mut extent) = (0usize, 0usize);
        // SAFETY: the caller's promise.
        let size = unsafe {
            self.type_get_extent.call(&[datatype, out(&mut lower), out(&mut extent)]);
            ask(self.type_size, datatype)
        };
        ((count as u64).saturating_mul(size as u64), extent != size)
    }

    /// # Safety
    /// `comm` must be a communicator.
    pub unsafe fn group(&self, comm: usize) -> Group {
        // SAFETY: the caller's promise. Both arrays have as many ranks as the group.
        let members = |query| unsafe {
            let (mut group, mut world) = (ask(query, comm), ask(self.comm_group, self.abi.world));
            let mut ranks: Vec<i32> = (0..ask(self.group_size, group) as i32).collect();
            let mut members = vec![-1; ranks.len()];
            self.group_translate_ranks.call(&[group, ranks.len(), out(&mut ranks[..]), world, out(&mut members[..])]);
            self.group_free.call(&[out(&mut group)]);
            self.group_free.call(&[out(&mut world)]);
            members
        };
        let hash = |ranks: &[i32]| ranks.iter().fold(0, |hash, &rank| mix(hash, rank as u64));
        // SAFETY: the caller's promise.
        let is_inter = unsafe { ask(self.comm_test_inter, comm) } != 0;
        let own = members(self.comm_group);
        let peers = if is_inter { members(self.comm_remote_group) } else { own.clone() };
        Group { id: hash(&own).wrapping_add(hash(&peers)), peers, is_inter }
    }
}
