//! Layouts of data in memory, as MPI's derived datatypes describe them.

use bytemuck::Pod;

use crate::{Comm, Error, Primitive, Result, require};

/// Consecutive numbers of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Where the first lies, in bytes.
    pub offset: isize,
    /// What they are.
    pub primitive: Primitive,
    /// How many there are.
    pub count: usize,
}

impl Run {
    fn bytes(&self) -> usize {
        self.count * self.primitive.size()
    }
}

/// Which dimension of an array varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C and Rust.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// How one dimension of an array is dealt out, and which hand is this rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    /// The size of the dimension.
    pub size: usize,
    /// How many consecutive indices are dealt at a time.
    pub block: usize,
    /// How many ranks they are dealt to.
    pub ranks: usize,
    /// Which of those this is.
    pub rank: usize,
}

/// A layout: runs of numbers in the order in which they are sent, and the room that it takes when
/// repeated. The constructors are MPI's, and all displacements are in bytes unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datatype {
    runs: Vec<Run>,
    lower: isize,
    extent: isize,
}

impl From<Primitive> for Datatype {
    fn from(primitive: Primitive) -> Self {
        Self { runs: vec![Run { offset: 0, primitive, count: 1 }], lower: 0, extent: primitive.size() as isize }
    }
}

impl Datatype {
    /// Its runs. Neighbours that touch and are of one kind are merged.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The distance from one repetition to the next.
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The bytes of data in it.
    pub fn size(&self) -> usize {
        self.runs.iter().map(Run::bytes).sum()
    }

    /// Blocks, each a displacement and a number of repetitions of a type. No padding is added at
    /// the end: give a struct's size with [`Datatype::resized`].
    pub fn structure<'a>(blocks: impl IntoIterator<Item = (isize, usize, &'a Self)>) -> Self {
        let (mut runs, mut bounds): (Vec<Run>, _) = (Vec::new(), None);
        for (start, length, inner) in blocks.into_iter().filter(|block| block.1 > 0) {
            let last = start + (length as isize - 1) * inner.extent;
            let (low, high) = (start.min(last) + inner.lower, start.max(last) + inner.lower + inner.extent);
            bounds =
                Some(bounds.map_or((low, high), |(lower, upper): (isize, isize)| (lower.min(low), upper.max(high))));
            let dense = matches!(inner.runs[..], [run] if run.bytes() as isize == inner.extent);
            let (repeats, factor) = if dense { (1, length) } else { (length, 1) };
            for (repeat, run) in
                (0..repeats as isize).flat_map(|repeat| inner.runs.iter().map(move |run| (repeat, run)))
            {
                let run = Run { offset: start + repeat * inner.extent + run.offset, count: run.count * factor, ..*run };
                match runs.last_mut() {
                    Some(last)
                        if last.primitive == run.primitive && last.offset + last.bytes() as isize == run.offset =>
                    {
                        last.count += run.count
                    }
                    _ => runs.push(run),
                }
            }
        }
        let (lower, upper) = bounds.unwrap_or_default();
        Self { runs, lower, extent: upper - lower }
    }

    /// `count` repetitions.
    pub fn contiguous(&self, count: usize) -> Self {
        self.hindexed([(0, count)])
    }

    /// `count` blocks of `length` repetitions, `stride` repetitions apart.
    pub fn vector(&self, count: usize, length: usize, stride: isize) -> Self {
        self.hvector(count, length, stride * self.extent)
    }

    /// `count` blocks of `length` repetitions, `stride` bytes apart.
    pub fn hvector(&self, count: usize, length: usize, stride: isize) -> Self {
        self.hindexed((0..count as isize).map(|block| (block * stride, length)))
    }

    /// Blocks, each a displacement in repetitions and a length.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Self {
        self.hindexed(blocks.into_iter().map(|(start, length)| (start * self.extent, length)))
    }

    /// Blocks, each a displacement and a length.
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Self {
        Self::structure(blocks.into_iter().map(|(start, length)| (start, length, self)))
    }

    /// The same runs, with another lower bound and extent.
    #[must_use]
    pub fn resized(self, lower: isize, extent: isize) -> Self {
        Self { lower, extent, ..self }
    }

    /// A box in an array: for each dimension, its size and the indices to take.
    ///
    /// # Errors
    /// If the box is not within the array.
    pub fn subarray(&self, dimensions: &[(usize, std::ops::Range<usize>)], order: Order) -> Result<Self> {
        let outside = dimensions.iter().find(|(size, range)| range.start > range.end || range.end > *size);
        require!(outside.is_none(), "a subarray's size and range do not fit: {outside:?}");
        Ok(self.array(
            dimensions.iter().map(|(size, range)| (*size, vec![(range.start as isize, range.len())])).collect(),
            order,
        ))
    }

    /// This rank's part of a block-cyclic array.
    ///
    /// # Errors
    /// If a block is empty, or a rank is not among its dimension's.
    pub fn darray(&self, dimensions: &[Distribution], order: Order) -> Result<Self> {
        let wrong = dimensions.iter().find(|dealt| dealt.block == 0 || dealt.rank >= dealt.ranks);
        require!(wrong.is_none(), "a dimension cannot be dealt out like this: {wrong:?}");
        let hand = |&Distribution { size, block, ranks, rank }: &Distribution| {
            (
                size,
                (rank * block..size)
                    .step_by(ranks * block)
                    .map(|start| (start as isize, block.min(size - start)))
                    .collect(),
            )
        };
        Ok(self.array(dimensions.iter().map(hand).collect(), order))
    }

    fn array(&self, mut dimensions: Vec<(usize, Vec<(isize, usize)>)>, order: Order) -> Self {
        if order == Order::RowMajor {
            dimensions.reverse();
        }
        dimensions
            .into_iter()
            .fold(self.clone(), |inner, (size, blocks)| inner.indexed(blocks).resized(0, size as isize * inner.extent))
    }

    /// Each run's bytes in memory of `length` bytes.
    fn places(&self, length: usize) -> Result<impl Iterator<Item = std::ops::Range<usize>>> {
        let place = move |run: &Run| {
            usize::try_from(run.offset).ok().map(|start| start..start + run.bytes()).filter(|place| place.end <= length)
        };
        match self.runs.iter().find(|run| place(run).is_none()) {
            Some(run) => Err(Error::Usage(format!(
                "the datatype has {} bytes at offset {}, outside data of {length} bytes",
                run.bytes(),
                run.offset
            ))),
            None => Ok(self.runs.iter().filter_map(place)),
        }
    }

    /// The bytes that it picks from `data`.
    ///
    /// # Errors
    /// If it reaches outside.
    pub fn pack<T: Pod>(&self, data: &[T]) -> Result<Vec<u8>> {
        let (bytes, mut packed) = (bytemuck::cast_slice(data), Vec::with_capacity(self.size()));
        self.places(bytes.len())?.for_each(|place| packed.extend_from_slice(&bytes[place]));
        Ok(packed)
    }

    /// Spreads `packed` over its places in `data`.
    ///
    /// # Errors
    /// If it reaches outside, or `packed` is not of its size. Then `data` is unchanged.
    pub fn unpack<T: Pod>(&self, mut packed: &[u8], data: &mut [T]) -> Result<()> {
        require!(packed.len() == self.size(), "{} bytes do not fill a datatype of {}", packed.len(), self.size());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(data);
        for place in self.places(bytes.len())? {
            let run;
            (run, packed) = packed.split_at(place.len());
            bytes[place].copy_from_slice(run);
        }
        Ok(())
    }
}

impl Comm {
    /// Sends the part of `data` that `layout` picks, as a message of bytes.
    pub fn send_with<T: Pod>(&self, data: &[T], layout: &Datatype, to: usize, tag: u32) -> Result<()> {
        self.send(&layout.pack(data)?, to, tag)
    }

    /// Receives a message of bytes into the part of `data` that `layout` picks.
    pub fn receive_with<T: Pod>(&self, data: &mut [T], layout: &Datatype, from: usize, tag: u32) -> Result<()> {
        layout.unpack(&self.receive(from, tag)?, data)
    }
}
