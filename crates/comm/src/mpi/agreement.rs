//! Noticing that ranks disagree about what they exchange, which MPI does not check.
//!
//! MPI moves bytes. A struct that is received as bytes would show its padding, which holds whatever
//! was in the sender's memory before, and a collective with unequal lengths would return half a result.
//!
//! A message's **fingerprint** stands for its type and its label, and is 0 for plain numbers without a
//! label. It travels in the bits of the MPI tag above the user's tag, so a receive with another
//! fingerprint never matches, and checking costs nothing. A receive that stays unmatched looks now and
//! then for a **stray**: a message with its tag and another fingerprint.
//!
//! MPI's own collectives have no tags. Before one of those, ranks can only compare their calls by
//! a reduction of their own: see [`Direct::run`](super::Direct::run) for when they do.

use std::ffi::c_int;
use std::hash::{Hash, Hasher};

use ::mpi::ffi::{self, MPI_Comm};
use rustc_hash::FxHasher;

use super::calls::output;
use crate::span::{INTERNAL, Native, Span};
use crate::{Result, require};

/// The bits of an MPI tag that hold the user's tag. The standard promises no more than these.
const TAG_BITS: u32 = 15;
const _: () = assert!(INTERNAL < 1 << TAG_BITS);

/// Whether the elements are of a type that may have padding. Only the names of numbers, and of arrays
/// of them, have no path in front.
#[inline(always)]
pub(super) fn may_be_padded(span: Span) -> bool {
    span.type_name.bytes().any(|byte| byte == b':')
}

#[inline]
fn fingerprint(span: Span) -> u64 {
    if span.label == 0 && !may_be_padded(span) {
        return 0;
    }
    // The path is left out, as two programs in one job may each define the struct.
    let mut hasher = FxHasher::default();
    (span.label, span.type_name.rsplit(':').next()).hash(&mut hasher);
    hasher.finish().max(1)
}

/// Turns users' tags into MPI's, within the range that the library has.
#[derive(Clone, Copy)]
pub(super) struct Tags {
    /// The highest fingerprint that fits.
    highest: u64,
}

impl Tags {
    pub fn of_library() -> Result<Self> {
        let (mut bound, mut found) = (std::ptr::null::<c_int>(), 0);
        // SAFETY: the attribute's value is a pointer, and this is where to put it.
        unsafe {
            call!(MPI_Comm_get_attr(
                ffi::RSMPI_COMM_WORLD,
                ffi::MPI_TAG_UB as c_int,
                (&raw mut bound).cast(),
                &mut found
            ))
        }?;
        // SAFETY: if it was found, it points at an integer that MPI keeps.
        let tags = if found == 0 { 0 } else { (unsafe { *bound }) as u64 + 1 };
        Ok(Self { highest: (tags >> TAG_BITS).saturating_sub(1) })
    }

    /// The MPI tag for a message.
    #[inline]
    pub fn for_message(self, span: Span, tag: u32) -> c_int {
        let short = match fingerprint(span) {
            0 => 0,
            long => long.checked_rem(self.highest).map_or(0, |rest| rest + 1),
        };
        (short << TAG_BITS) as c_int | tag as c_int
    }
}

/// The user's tag within an MPI tag.
pub(super) fn users_tag(mpi_tag: c_int) -> u32 {
    mpi_tag as u32 % (1 << TAG_BITS)
}

/// The MPI tag of the oldest unmatched message from `peer`, if that is a stray to a receive of `wanted`.
///
/// # Safety
/// `comm` must be a valid communicator.
pub(super) unsafe fn stray(comm: MPI_Comm, peer: c_int, wanted: c_int) -> Result<Option<c_int>> {
    let mut found = 0;
    // SAFETY: the caller's promise.
    let status = output(|status| unsafe { call!(MPI_Iprobe(peer, ffi::RSMPI_ANY_TAG, comm, &mut found, status)) })?;
    let tag = status.MPI_TAG;
    Ok((found != 0 && tag != wanted && users_tag(tag) == users_tag(wanted)).then_some(tag))
}

/// Collective: each value's greatest across ranks.
///
/// # Safety
/// `comm` must be a valid communicator.
unsafe fn greatest<const N: usize>(comm: MPI_Comm, own: [i64; N]) -> Result<[i64; N]> {
    let mut all = own;
    let (from, to) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
    // SAFETY: the caller's promise, and both arrays hold `N` such numbers.
    unsafe { call!(MPI_Allreduce(from, to, N as c_int, ffi::RSMPI_INT64_T, ffi::RSMPI_MAX, comm)) }?;
    Ok(all)
}

/// Collective: whether any rank wants the calls of all collectives compared. That is the default in
/// a debug build, like Rust's checks for overflow.
///
/// # Safety
/// `comm` must be a valid communicator.
pub(super) unsafe fn comparing_is_wanted(comm: MPI_Comm) -> Result<bool> {
    let wanted = std::env::var_os("KHUMBU_CHECK_COLLECTIVES").map_or(cfg!(debug_assertions), |value| value != "0");
    // SAFETY: the caller's promise.
    Ok(unsafe { greatest(comm, [wanted.into()]) }? == [1])
}

/// Collective: fails on all ranks unless all make the same call, on blocks of `bytes` of `span`'s type.
///
/// # Safety
/// `comm` must be a valid communicator.
#[cold]
pub(super) unsafe fn compare_calls(comm: MPI_Comm, call: Native, span: Span, bytes: usize) -> Result<()> {
    let mut hasher = FxHasher::default();
    (call, fingerprint(span)).hash(&mut hasher);
    let (bytes, kind) = (bytes as i64, hasher.finish() as i64);
    // The greatest of the complements is the complement of the least.
    // SAFETY: the caller's promise.
    let [most, not_least, last_kind, not_first_kind] = unsafe { greatest(comm, [bytes, !bytes, kind, !kind]) }?;
    let least = !not_least;
    require!(least == most, "ranks gave a collective blocks of {least} to {most} bytes, and all must give the same");
    require!(!not_first_kind == last_kind, "ranks called a collective with another type, root or operator than others");
    Ok(())
}
