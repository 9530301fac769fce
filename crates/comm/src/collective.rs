//! Collectives that move data. Each uses the back end's own if there is one, and messages if not.

use crate::span::{INTERNAL, Native, Span};
use crate::transport::Side;
use crate::{Comm, Plain, Result, require, zeroed};

/// Each rank's part of an array, as the rank and a length.
type Parts<'a> = &'a mut dyn Iterator<Item = (usize, usize)>;

/// The `_into` forms allocate nothing under MPI. The `v` forms take a different length from each
/// rank, and also return how many elements came from each.
impl Comm {
    #[inline(always)]
    pub(crate) fn native<T: Plain>(&self, call: Native, send: &[T], receive: &mut [T]) -> Result<bool> {
        // SAFETY: both are borrowed throughout, and each caller has checked their lengths.
        self.direct.map_or(Ok(false), |direct| unsafe { direct.run(call, Span::of(send), Span::of_mut(receive)) })
    }

    /// Sends consecutive parts of `send`, or all of it each time if `repeat`, and receives
    /// consecutive parts of `receive`.
    fn exchange<T: Plain>(&self, send: &[T], to: Parts, repeat: bool, receive: &mut [T], from: Parts) -> Result<()> {
        let mut transfers = Vec::new();
        for (side, whole, parts) in
            [(Side::Receive, Span::of_mut(receive), from as Parts), (Side::Send, Span::of(send), to as Parts)]
        {
            let mut offset = 0;
            for (peer, length) in parts {
                let part = whole.part(offset, length * size_of::<T>());
                offset += if repeat && side == Side::Send { 0 } else { part.bytes };
                // SAFETY: received parts do not overlap, and the transfers end within the borrows.
                transfers.push((side, peer, part.bytes, unsafe { self.start(side, part, peer, INTERNAL) }?));
            }
        }
        // Wait for all even after an error, so that no peer is left with half a collective.
        let finish = |(side, peer, wanted, transfer): (_, _, _, crate::Transfer)| {
            let came = transfer.wait()?;
            require!(
                side == Side::Send || came == wanted,
                "rank {peer} gave {came} bytes to a collective in which this rank expects {wanted}"
            );
            Ok(())
        };
        transfers.into_iter().map(finish).fold(Ok(()), Result::and)
    }

    fn each(&self, length: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.size()).map(move |rank| (rank, length))
    }

    /// `items` on the root, and nothing elsewhere.
    fn on_root<I: Iterator>(&self, root: usize, items: I) -> impl Iterator<Item = I::Item> + use<I> {
        items.take(if self.rank() == root { usize::MAX } else { 0 })
    }

    #[inline]
    fn check_blocks(&self, whole: usize, block: usize) -> Result<()> {
        require!(
            Some(whole) == block.checked_mul(self.size()),
            "{whole} elements are not a block of {block} for each of {} ranks",
            self.size()
        );
        Ok(())
    }

    fn check_counts(&self, whole: usize, counts: &[usize]) -> Result<()> {
        let total = counts.iter().try_fold(0usize, |total, &count| total.checked_add(count));
        require!(counts.len() == self.size(), "there are {} counts for {} ranks", counts.len(), self.size());
        require!(total == Some(whole), "the counts do not add up to the {whole} elements given");
        Ok(())
    }

    /// Returns once every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        if self.native::<u8>(Native::Barrier, &[], &mut [])? {
            return Ok(());
        }
        let mut distances = std::iter::successors(Some(1), |distance| Some(distance * 2))
            .take_while(|&distance| distance < self.size());
        distances.try_for_each(|distance| self.rotate::<u8>(&[], distance as isize).map(drop))
    }

    /// Copies the root's `data` over every other rank's, which has the same length.
    #[inline]
    pub fn broadcast<T: Plain>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.check_rank(root)?;
        if self.native(Native::Broadcast { root }, &[], data)? {
            return Ok(());
        }
        let (size, length) = (self.size(), data.len());
        let (place, rank) = ((self.rank() + size - root) % size, |place: usize| ((place + root) % size, length));
        if let Some(bit) = place.checked_ilog2() {
            self.exchange(&[], &mut std::iter::empty(), false, data, &mut [rank(place - (1 << bit))].into_iter())?;
        }
        let children = (0..=size.ilog2()).map(|bit| 1 << bit).filter(|&step| step > place && place + step < size);
        self.exchange(data, &mut children.map(|step| rank(place + step)), true, &mut [], &mut std::iter::empty())
    }

    /// Returns the root's `data` on every rank. The others' is ignored.
    pub fn broadcastv<T: Plain>(&self, data: &[T], root: usize) -> Result<Vec<T>> {
        let mut length = [data.len()];
        self.broadcast(&mut length, root)?;
        let mut all = if self.rank() == root { data.to_vec() } else { zeroed(length[0]) };
        self.broadcast(&mut all, root)?;
        Ok(all)
    }

    /// Fills the root's `all` with each rank's `own`. Elsewhere `all` is ignored.
    #[inline]
    pub fn gather_into<T: Plain>(&self, own: &[T], all: &mut [T], root: usize) -> Result<()> {
        self.check_rank(root)?;
        if self.rank() == root {
            self.check_blocks(all.len(), own.len())?;
        }
        if self.native(Native::Gather { root }, own, all)? {
            return Ok(());
        }
        self.exchange(
            own,
            &mut [(root, own.len())].into_iter(),
            false,
            all,
            &mut self.on_root(root, self.each(own.len())),
        )
    }

    /// Each rank's `own`, all of one length, on the root. Empty elsewhere.
    pub fn gather<T: Plain>(&self, own: &[T], root: usize) -> Result<Vec<T>> {
        let mut all = zeroed(if self.rank() == root { own.len() * self.size() } else { 0 });
        self.gather_into(own, &mut all, root)?;
        Ok(all)
    }

    /// Each rank's `own` on the root. Empty elsewhere.
    pub fn gatherv<T: Plain>(&self, own: &[T], root: usize) -> Result<(Vec<T>, Vec<usize>)> {
        let counts = self.gather(&[own.len()], root)?;
        let mut all = zeroed(counts.iter().sum());
        self.exchange(
            own,
            &mut [(root, own.len())].into_iter(),
            false,
            &mut all,
            &mut counts.iter().copied().enumerate(),
        )?;
        Ok((all, counts))
    }

    /// Fills each rank's `own` with its block of the root's `all`. Elsewhere `all` is ignored.
    #[inline]
    pub fn scatter_into<T: Plain>(&self, all: &[T], own: &mut [T], root: usize) -> Result<()> {
        self.check_rank(root)?;
        if self.rank() == root {
            self.check_blocks(all.len(), own.len())?;
        }
        if self.native(Native::Scatter { root }, all, own)? {
            return Ok(());
        }
        let length = own.len();
        self.exchange(all, &mut self.on_root(root, self.each(length)), false, own, &mut [(root, length)].into_iter())
    }

    /// This rank's equal block of the root's `all`.
    pub fn scatter<T: Plain>(&self, all: &[T], root: usize) -> Result<Vec<T>> {
        let mut length = [all.len() / self.size()];
        self.broadcast(&mut length, root)?;
        let mut own = zeroed(length[0]);
        self.scatter_into(all, &mut own, root)?;
        Ok(own)
    }

    /// This rank's part of the root's `all`, which the root's `counts` divide.
    pub fn scatterv<T: Plain>(&self, all: &[T], counts: &[usize], root: usize) -> Result<Vec<T>> {
        if self.rank() == root {
            self.check_counts(all.len(), counts)?;
        }
        let mut length = [0];
        self.scatter_into(counts, &mut length, root)?;
        let mut own = zeroed(length[0]);
        self.exchange(
            all,
            &mut self.on_root(root, counts.iter().copied().enumerate()),
            false,
            &mut own,
            &mut [(root, length[0])].into_iter(),
        )?;
        Ok(own)
    }

    /// Fills `all` with each rank's `own`.
    #[inline]
    pub fn allgather_into<T: Plain>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        self.check_blocks(all.len(), own.len())?;
        if self.native(Native::Allgather, own, all)? {
            return Ok(());
        }
        self.exchange(own, &mut self.each(own.len()), true, all, &mut self.each(own.len()))
    }

    /// Each rank's `own`, all of one length.
    pub fn allgather<T: Plain>(&self, own: &[T]) -> Result<Vec<T>> {
        let mut all = zeroed(own.len() * self.size());
        self.allgather_into(own, &mut all)?;
        Ok(all)
    }

    /// Each rank's `own`.
    pub fn allgatherv<T: Plain>(&self, own: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        let counts = self.allgather(&[own.len()])?;
        let mut all = zeroed(counts.iter().sum());
        self.exchange(own, &mut self.each(own.len()), true, &mut all, &mut counts.iter().copied().enumerate())?;
        Ok((all, counts))
    }

    /// Sends each rank its equal block of `send`, and fills `receive` with the blocks that come.
    #[inline]
    pub fn alltoall_into<T: Plain>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        let block = send.len() / self.size();
        self.check_blocks(send.len(), block)?;
        self.check_blocks(receive.len(), block)?;
        if self.native(Native::Alltoall, send, receive)? {
            return Ok(());
        }
        self.exchange(send, &mut self.each(block), false, receive, &mut self.each(block))
    }

    /// Sends each rank its equal block of `send`, and returns the blocks that come.
    pub fn alltoall<T: Plain>(&self, send: &[T]) -> Result<Vec<T>> {
        let mut receive = zeroed(send.len());
        self.alltoall_into(send, &mut receive)?;
        Ok(receive)
    }

    /// Sends each rank its part of `send`, which `counts` divide, and returns the parts that come.
    pub fn alltoallv<T: Plain>(&self, send: &[T], counts: &[usize]) -> Result<(Vec<T>, Vec<usize>)> {
        self.check_counts(send.len(), counts)?;
        let coming = self.alltoall(counts)?;
        let mut receive = zeroed(coming.iter().sum());
        self.exchange_parts(send, counts, &mut receive, &coming)?;
        Ok((receive, coming))
    }

    /// An all-to-all whose counts both sides know. Empty parts cost nothing.
    pub(crate) fn exchange_parts<T: Plain>(
        &self,
        send: &[T],
        going: &[usize],
        receive: &mut [T],
        coming: &[usize],
    ) -> Result<()> {
        let [mut going, mut coming] =
            [going, coming].map(|counts| counts.iter().copied().enumerate().filter(|part| part.1 > 0));
        self.exchange(send, &mut going, false, receive, &mut coming)
    }
}
