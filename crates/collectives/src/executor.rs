//! Runs one rank's plan.

use khumbu_comm::{Comm, Error, Operator, Transfer};

use crate::{Element, Place, Plan, Result, Step};

/// A plan that has been validated for its buffers' lengths, and how far it has come.
#[derive(Default)]
pub(crate) struct Executor {
    /// First, so that transfers end before the scratch is freed.
    transfers: Vec<Transfer>,
    plan: Plan,
    next: usize,
    scratch_length: usize,
    scratch: Vec<u128>,
}

impl Executor {
    pub fn load(&mut self, plan: Plan, lengths: [usize; 2]) -> Result<()> {
        self.rewind();
        self.scratch_length = plan.validate(lengths).map_err(Error::Usage)?;
        self.plan = plan;
        Ok(())
    }

    /// Withdraws any transfers, and goes back to the first step.
    #[inline]
    pub fn rewind(&mut self) {
        self.transfers.clear();
        self.next = 0;
    }

    /// Goes as far as it can, or with `block` to the end. Returns whether it is at the end.
    ///
    /// # Safety
    /// The buffers must have the lengths that the plan was loaded for. They must be the same, valid,
    /// and left alone from the first call until the end or a rewind.
    #[inline]
    pub unsafe fn advance<T: Element>(
        &mut self,
        comm: &Comm,
        input: *const T,
        output: *mut T,
        operator: &impl Operator<T>,
        block: bool,
    ) -> Result<bool> {
        const { assert!(align_of::<T>() <= align_of::<u128>()) };
        if self.next == 0 {
            self.scratch
                .resize(self.scratch.len().max((self.scratch_length * size_of::<T>()).div_ceil(size_of::<u128>())), 0);
        }
        let bases = [input.cast_mut(), output, self.scratch.as_mut_ptr().cast()];
        let at = |place: Place| {
            std::ptr::slice_from_raw_parts_mut(bases[place.area as usize].wrapping_add(place.start), place.length)
        };
        loop {
            while let Some(transfer) = self.transfers.last_mut() {
                if !block && !transfer.test()? {
                    return Ok(false);
                }
                self.transfers.pop().map(Transfer::wait).transpose()?;
            }
            let Some(step) = self.plan.steps.get(self.next) else { return Ok(true) };
            self.next += 1;
            // Validation has shown each place to be in bounds, and a step's writes to overlap nothing in it.
            match *step {
                // SAFETY: as above.
                Step::Copy { from, to } => unsafe { (*at(to)).copy_from_slice(&*at(from)) },
                Step::Reduce { from, into, lower } => {
                    // SAFETY: as above.
                    let (from, into) = unsafe { (&*at(from), &mut *at(into)) };
                    into.iter_mut().zip(from).for_each(|(own, &other)| {
                        *own = if lower { operator.apply(other, *own) } else { operator.apply(*own, other) }
                    });
                }
                Step::Round { ref sends, ref receives } => {
                    for &(from, place) in receives {
                        // SAFETY: as above, and the transfer ends before the next step.
                        self.transfers.push(unsafe { comm.start_receive_raw(at(place), from, 0) }?);
                    }
                    for &(to, place) in sends {
                        // SAFETY: likewise.
                        self.transfers.push(unsafe { comm.start_send_raw(at(place), to, 0) }?);
                    }
                }
            }
        }
    }
}
