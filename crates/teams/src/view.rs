//! Multi-dimensional views of flat arrays.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use crate::Error;

/// Where each index of an `N`-dimensional array lies in a flat one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout<const N: usize> {
    extents: [usize; N],
    strides: [usize; N],
    span: usize,
}

impl<const N: usize> Layout<N> {
    /// The last index varies fastest. Like every layout, it fails if its size overflows.
    pub fn row_major(extents: [usize; N]) -> Result<Self, Error> {
        Self::permuted(extents, std::array::from_fn(|place| N - 1 - place))
    }

    /// The first index varies fastest.
    pub fn column_major(extents: [usize; N]) -> Result<Self, Error> {
        Self::permuted(extents, std::array::from_fn(|place| place))
    }

    /// Without gaps; `order` lists each dimension once, from the fastest to the slowest.
    pub fn permuted(extents: [usize; N], order: [usize; N]) -> Result<Self, Error> {
        if !(0..N).all(|dimension| order.contains(&dimension)) {
            return Err(Error::Layout("the order must list each dimension once"));
        }
        let (mut strides, mut stride) = ([0; N], 1usize);
        for dimension in order {
            strides[dimension] = stride;
            stride = stride.checked_mul(extents[dimension]).ok_or(Error::TooLarge)?;
        }
        Self::strided(extents, strides)
    }

    /// With the given distance, in elements, between neighbours along each dimension.
    pub fn strided(extents: [usize; N], strides: [usize; N]) -> Result<Self, Error> {
        let reach =
            |span: usize, dimension: usize| (extents[dimension] - 1).checked_mul(strides[dimension])?.checked_add(span);
        let span = if extents.contains(&0) { 0 } else { (0..N).try_fold(1, reach).ok_or(Error::TooLarge)? };
        Ok(Self { extents, strides, span })
    }

    /// The size along each dimension.
    pub fn extents(&self) -> [usize; N] {
        self.extents
    }

    /// How many elements the flat array needs.
    pub fn span(&self) -> usize {
        self.span
    }

    /// How many bytes of scratch an array of `T` needs.
    pub fn bytes<T>(&self) -> Result<usize, Error> {
        self.span.checked_mul(size_of::<T>()).ok_or(Error::TooLarge)
    }

    /// Where `index` lies in the flat array.
    ///
    /// # Panics
    /// If it is outside the extents.
    #[inline]
    pub fn offset(&self, index: [usize; N]) -> usize {
        assert!(
            (0..N).all(|dimension| index[dimension] < self.extents[dimension]),
            "{index:?} is outside {:?}",
            self.extents
        );
        (0..N).map(|dimension| index[dimension] * self.strides[dimension]).sum()
    }
}

/// A flat array indexed by `[i, j, …]`: a slice, or scratch of any kind.
///
/// ```
/// use khumbu_teams::{Layout, Level, Pool, Scratch, View};
///
/// let layout = Layout::column_major([4, 3])?;
/// let scratch = Scratch::default().per_team(Level::Fast, layout.bytes::<f64>()?);
/// Pool::new(2)?.league(1).scratch(scratch).for_each(|member| {
///     let mut tile = View::new(member.team_scratch(Level::Fast, layout.span()).unwrap(), layout).unwrap();
///     member.fill(tile.flat_mut(), |offset| offset as f64);
///     assert_eq!(tile[[1, 2]], 9.0);
/// })?;
/// # Ok::<(), khumbu_teams::Error>(())
/// ```
#[derive(Debug)]
pub struct View<S, const N: usize> {
    flat: S,
    layout: Layout<N>,
}

impl<T, S: Deref<Target = [T]>, const N: usize> View<S, N> {
    /// Views `flat`. Fails if it is shorter than the layout's span.
    pub fn new(flat: S, layout: Layout<N>) -> Result<Self, Error> {
        if flat.len() < layout.span {
            return Err(Error::Layout("the array is shorter than the layout's span"));
        }
        Ok(Self { flat, layout })
    }

    /// Its layout.
    pub fn layout(&self) -> Layout<N> {
        self.layout
    }

    /// The flat array, as [`Member::update`](crate::Member::update) takes it.
    pub fn flat_mut(&mut self) -> &mut S {
        &mut self.flat
    }
}

impl<T, S: Deref<Target = [T]>, const N: usize> Index<[usize; N]> for View<S, N> {
    type Output = T;

    #[inline]
    fn index(&self, index: [usize; N]) -> &T {
        &self.flat[self.layout.offset(index)]
    }
}

impl<T, S: DerefMut<Target = [T]>, const N: usize> IndexMut<[usize; N]> for View<S, N> {
    #[inline]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        &mut self.flat[self.layout.offset(index)]
    }
}
