//! Collectives that combine data. Built-in operators go to the back end's own if it has them.

use std::cmp::Ordering;
use std::slice::{from_mut, from_ref};

use crate::operator::Builtin;
use crate::span::{INTERNAL, Native};
use crate::{Comm, Max, Min, Operator, Plain, Result, require};

/// Sets each element of `own` to its combination with `other`, which is from lower ranks if `lower`.
fn combine<T: Plain>(operator: &impl Operator<T>, own: &mut [T], other: &[T], lower: bool) -> Result<()> {
    require!(
        own.len() == other.len(),
        "one rank gave {} elements to a reduction, and another {}",
        own.len(),
        other.len()
    );
    for (own, &other) in own.iter_mut().zip(other) {
        *own = if lower { operator.apply(other, *own) } else { operator.apply(*own, other) };
    }
    Ok(())
}

/// The `_into` forms combine arrays of one length, element by element.
impl Comm {
    #[inline(always)]
    fn builtin<T: Plain>(
        &self,
        operator: &impl Operator<T>,
        call: impl Fn(Builtin) -> Native,
        own: &[T],
        result: &mut [T],
        wanted: bool,
    ) -> Result<bool> {
        require!(
            !wanted || own.len() == result.len(),
            "a reduction of {} elements cannot fill {}",
            own.len(),
            result.len()
        );
        operator.builtin().map_or(Ok(false), |builtin| self.native(call(builtin), own, result))
    }

    /// Combines all ranks' `own` in the root's `result`. Elsewhere `result` is ignored.
    #[inline]
    pub fn reduce_into<T: Plain>(
        &self,
        own: &[T],
        result: &mut [T],
        operator: impl Operator<T>,
        root: usize,
    ) -> Result<()> {
        self.check_rank(root)?;
        if self.builtin(&operator, |builtin| Native::Reduce { builtin, root }, own, result, self.rank() == root)? {
            return Ok(());
        }
        // A binomial tree towards rank 0 keeps the ranks in order.
        let (rank, mut total, mut step) = (self.rank(), own.to_vec(), 1);
        while rank & step == 0 && step < self.size() {
            if rank + step < self.size() {
                combine(&operator, &mut total, &self.receive_tagged(rank + step, INTERNAL)?, false)?;
            }
            step *= 2;
        }
        if rank > 0 || root > 0 {
            self.send_tagged(&total, if rank > 0 { rank - step } else { root }, INTERNAL)?;
        }
        if rank == root {
            let total = if root > 0 { self.receive_tagged(0, INTERNAL)? } else { total };
            combine(&|_, total| total, result, &total, false)?;
        }
        Ok(())
    }

    /// Combines all ranks' `own` in every rank's `result`.
    #[inline]
    pub fn allreduce_into<T: Plain>(&self, own: &[T], result: &mut [T], operator: impl Operator<T>) -> Result<()> {
        if !self.builtin(&operator, Native::Allreduce, own, result, true)? {
            self.reduce_into(own, result, |lower, higher| operator.apply(lower, higher), 0)?;
            self.broadcast(result, 0)?;
        }
        Ok(())
    }

    /// Combines in `result` the `own` of the ranks up to this one.
    #[inline]
    pub fn scan_into<T: Plain>(&self, own: &[T], result: &mut [T], operator: impl Operator<T>) -> Result<()> {
        if self.builtin(&operator, Native::Scan, own, result, true)? {
            return Ok(());
        }
        result.copy_from_slice(own);
        for distance in (0..usize::BITS - 1).map(|bit| 1usize << bit).take_while(|&distance| distance < self.size()) {
            if let Some(lower) = self.shift(result, distance as isize)? {
                combine(&operator, result, &lower, true)?;
            }
        }
        Ok(())
    }

    /// Combines in `result` the `own` of the ranks before this one. Rank 0's is left as it is.
    #[inline]
    pub fn exscan_into<T: Plain>(&self, own: &[T], result: &mut [T], operator: impl Operator<T>) -> Result<()> {
        if self.builtin(&operator, Native::Exscan, own, result, true)? {
            return Ok(());
        }
        let mut inclusive = own.to_vec();
        self.scan_into(own, &mut inclusive, |lower, higher| operator.apply(lower, higher))?;
        self.shift(&inclusive, 1)?.map_or(Ok(()), |before| combine(&|_, before| before, result, &before, false))
    }

    /// All ranks' values combined, on the root.
    #[inline]
    pub fn reduce<T: Plain>(&self, value: T, operator: impl Operator<T>, root: usize) -> Result<Option<T>> {
        let mut result = value;
        self.reduce_into(from_ref(&value), from_mut(&mut result), operator, root)?;
        Ok((self.rank() == root).then_some(result))
    }

    /// All ranks' values combined.
    #[inline]
    pub fn allreduce<T: Plain>(&self, value: T, operator: impl Operator<T>) -> Result<T> {
        let mut result = value;
        self.allreduce_into(from_ref(&value), from_mut(&mut result), operator)?;
        Ok(result)
    }

    /// The values of the ranks up to this one, combined.
    #[inline]
    pub fn scan<T: Plain>(&self, value: T, operator: impl Operator<T>) -> Result<T> {
        let mut result = value;
        self.scan_into(from_ref(&value), from_mut(&mut result), operator)?;
        Ok(result)
    }

    /// The values of the ranks before this one, combined; `None` on rank 0.
    #[inline]
    pub fn exscan<T: Plain>(&self, value: T, operator: impl Operator<T>) -> Result<Option<T>> {
        let mut result = value;
        self.exscan_into(from_ref(&value), from_mut(&mut result), operator)?;
        Ok((self.rank() > 0).then_some(result))
    }

    /// The least value, and the lowest rank that has it.
    pub fn min_with_rank<T: Plain + PartialOrd>(&self, value: T) -> Result<(T, usize)> {
        self.extreme(value, Ordering::Less)
    }

    /// The greatest value, and the lowest rank that has it.
    pub fn max_with_rank<T: Plain + PartialOrd>(&self, value: T) -> Result<(T, usize)> {
        self.extreme(value, Ordering::Greater)
    }

    fn extreme<T: Plain + PartialOrd>(&self, value: T, beyond: Ordering) -> Result<(T, usize)> {
        let pick = |lower: Tagged<T>, higher: Tagged<T>| {
            if higher.0.partial_cmp(&lower.0) == Some(beyond) { higher } else { lower }
        };
        self.allreduce(Tagged(value, self.rank()), pick).map(|Tagged(value, rank)| (value, rank))
    }

    /// Whether every rank says so.
    pub fn all(&self, claim: bool) -> Result<bool> {
        Ok(self.allreduce(i32::from(claim), Min)? == 1)
    }

    /// Whether some rank says so.
    pub fn any(&self, claim: bool) -> Result<bool> {
        Ok(self.allreduce(i32::from(claim), Max)? == 1)
    }

    /// Whether every rank has the same `data`.
    pub fn all_same<T: Plain + PartialEq>(&self, data: &[T]) -> Result<bool> {
        self.all(self.broadcastv(data, 0)? == data)
    }
}

/// A value and a number, which unlike a tuple can be sent.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Tagged<T>(pub T, pub usize);

// SAFETY: all bit patterns are valid for both fields.
unsafe impl<T: Plain> bytemuck::Zeroable for Tagged<T> {}
// SAFETY: all bit patterns are valid for both fields, and neither has interior mutability.
unsafe impl<T: Plain> bytemuck::AnyBitPattern for Tagged<T> {}
