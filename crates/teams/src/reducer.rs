//! Ways to combine values.

use std::ops::Range;

/// An associative way to combine values of type `V`.
pub trait Reducer<V>: Sync {
    /// Whether values may be joined out of order, which lets loops vectorise.
    const COMMUTATIVE: bool = false;

    /// The value that changes nothing when joined.
    fn init(&self) -> V;

    /// Combines two values, the earlier first.
    fn join(&self, earlier: V, later: V) -> V;
}

/// Adds numbers.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Takes the least number.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the greatest number.
#[derive(Clone, Copy, Debug)]
pub struct Max;

macro_rules! reducers {
    (@ $reducer:ty, $number:ty, $init:expr, $join:expr) => {
        impl Reducer<$number> for $reducer {
            const COMMUTATIVE: bool = true;

            #[inline]
            fn init(&self) -> $number {
                $init
            }

            #[inline]
            fn join(&self, earlier: $number, later: $number) -> $number {
                $join(earlier, later)
            }
        }
    };
    ($least:ident, $greatest:ident: $($number:ty),*) => {$(
        reducers!(@ Sum, $number, <$number>::default(), std::ops::Add::add);
        reducers!(@ Min, $number, <$number>::$greatest, <$number>::min);
        reducers!(@ Max, $number, <$number>::$least, <$number>::max);
    )*};
}
reducers!(MIN, MAX: u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
reducers!(NEG_INFINITY, INFINITY: f32, f64);

/// A reducer from a first value and a function. Values are joined in order under the static schedule.
#[derive(Clone, Copy, Debug)]
pub struct Custom<V, F> {
    init: V,
    join: F,
}

impl<V, F: Fn(V, V) -> V> Custom<V, F> {
    /// See [`Reducer::init`] and [`Reducer::join`].
    pub fn new(init: V, join: F) -> Self {
        Self { init, join }
    }
}

impl<V: Clone + Sync, F: Fn(V, V) -> V + Sync> Reducer<V> for Custom<V, F> {
    #[inline]
    fn init(&self) -> V {
        self.init.clone()
    }

    #[inline]
    fn join(&self, earlier: V, later: V) -> V {
        (self.join)(earlier, later)
    }
}

/// Reduces on one thread, in independent lanes if the reducer allows it.
#[inline]
pub(crate) fn fold<V, R: Reducer<V>>(reducer: &R, mut range: Range<usize>, mut value: impl FnMut(usize) -> V) -> V {
    const LANES: usize = 8;
    let mut total = reducer.init();
    if R::COMMUTATIVE && range.len() >= LANES {
        let mut lanes: [V; LANES] = std::array::from_fn(|_| reducer.init());
        while range.len() >= LANES {
            for (lane, sum) in lanes.iter_mut().enumerate() {
                *sum = reducer.join(std::mem::replace(sum, reducer.init()), value(range.start + lane));
            }
            range.start += LANES;
        }
        total = lanes.into_iter().fold(total, |total, lane| reducer.join(total, lane));
    }
    range.fold(total, |total, index| reducer.join(total, value(index)))
}

/// Calls `emit` with each index and the join of `total` and all earlier values. Returns the join of all.
#[inline]
pub(crate) fn scan<V: Clone>(
    reducer: &impl Reducer<V>,
    range: Range<usize>,
    total: V,
    value: impl Fn(usize) -> V,
    mut emit: impl FnMut(usize, V),
) -> V {
    range.fold(total, |total, index| {
        let next = reducer.join(total.clone(), value(index));
        emit(index, total);
        next
    })
}
