//! The star stencil along one row, on the CPU.
//!
//! A *ring* is the six neighbours at one distance. The nearest rings are added in one pass, whose loop over them is
//! unrolled, so that each value is stored once. That pass is compiled again for each width of vector.

use khumbu::View;

use super::{Block, Grid};

/// Computes the row of the new field at these indices of its plane, z and y, from the old rows around it.
pub(super) type Kernel = fn(Grid, &Rows, [usize; 3], &mut [f64]);

const VALUES_PER_LINE: usize = 8;
/// How many values ahead of a row to fetch: enough that they arrive before they are needed.
const AHEAD: usize = 512;

/// The rows of a block of the old field. Each is the neighbour of many, and asking the view for it every time
/// would take a quarter of the kernel's time.
pub(super) struct Rows<'a> {
    all: Vec<&'a [f64]>,
    /// The block's first z and y, and how many it has of each.
    first: [usize; 2],
    counts: [usize; 2],
}

impl<'a> Rows<'a> {
    pub fn new(grid: Grid, old: &'a View<f64>, block: &Block) -> Self {
        let [zs, ys, _] = block;
        let mut all = Vec::with_capacity(grid.layout().0 * zs.len() * ys.len());
        grid.for_each_row(block, |outer| all.push(old.row(outer)));
        Self { all, first: [zs.start, ys.start], counts: [zs.len(), ys.len()] }
    }

    #[inline(always)]
    fn row(&self, [plane, z, y]: [usize; 3]) -> &'a [f64] {
        self.all[(plane * self.counts[0] + z - self.first[0]) * self.counts[1] + y - self.first[1]]
    }
}

/// Starts to bring an address into the cache. It need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const f64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has this instruction, which is only a hint and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// The fastest kernel for a grid on this CPU.
pub(super) fn kernel(grid: Grid) -> Kernel {
    match grid.radius {
        1 => widest::<1>(),
        2 => widest::<2>(),
        3 => widest::<3>(),
        // More rings than this would not keep their addresses in registers.
        _ => widest::<4>(),
    }
}

fn widest<const RINGS: usize>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<const RINGS: usize>(grid: Grid, old: &Rows, outer: [usize; 3], new: &mut [f64]) {
            row::<RINGS>(grid, old, outer, new);
        }
        #[target_feature(enable = "avx2")]
        fn avx2<const RINGS: usize>(grid: Grid, old: &Rows, outer: [usize; 3], new: &mut [f64]) {
            row::<RINGS>(grid, old, outer, new);
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has these instructions.
            return |grid, old, outer, new| unsafe { avx512::<RINGS>(grid, old, outer, new) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has these instructions.
            return |grid, old, outer, new| unsafe { avx2::<RINGS>(grid, old, outer, new) };
        }
    }
    row::<RINGS>
}

/// The neighbours of a row's values at one distance.
#[derive(Clone, Copy, Default)]
struct Ring<'a> {
    weight: f64,
    rows: [&'a [f64]; 6],
}

impl<'a> Ring<'a> {
    #[inline(always)]
    fn new(grid: Grid, old: &Rows<'a>, [plane, z, y]: [usize; 3], length: usize, distance: usize) -> Self {
        let (middle, low, high) = (grid.radius, grid.radius - distance, grid.radius + distance);
        let width = grid.layout().1;
        let rows = [
            &old.row([plane, z + low, y + middle])[middle * width..][..length],
            &old.row([plane, z + middle, y + low])[middle * width..][..length],
            &old.row([plane, z + middle, y + middle])[low * width..][..length],
            &old.row([plane, z + high, y + middle])[middle * width..][..length],
            &old.row([plane, z + middle, y + high])[middle * width..][..length],
            &old.row([plane, z + middle, y + middle])[high * width..][..length],
        ];
        Self { weight: Grid::weight(distance), rows }
    }

    /// A check of `x` would leave each row's last vector to scalar code.
    ///
    /// # Safety
    /// `x` must be less than the ring's `length`.
    #[inline(always)]
    unsafe fn at(&self, x: usize) -> f64 {
        // SAFETY: `new` cut each row to that length.
        let row = |place: usize| unsafe { *self.rows[place].get_unchecked(x) };
        self.weight * (row(0) + row(1) + row(2) + row(3) + row(4) + row(5))
    }
}

#[inline(always)]
fn row<const RINGS: usize>(grid: Grid, old: &Rows, outer: [usize; 3], new: &mut [f64]) {
    // The usual grids get a copy of the code in which these two are constants. The neighbours along x are then at
    // fixed offsets from one address, and the other addresses fit in registers.
    if grid.radius == RINGS && !grid.quantity_fastest {
        add_rings::<RINGS>(Grid { radius: RINGS, quantity_fastest: false, ..grid }, old, outer, new);
    } else {
        add_rings::<RINGS>(grid, old, outer, new);
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "one index serves many rows")]
fn add_rings<const RINGS: usize>(grid: Grid, old: &Rows, outer: [usize; 3], new: &mut [f64]) {
    let ([plane, z, y], radius, length) = (outer, grid.radius, new.len());
    let centre = &old.row([plane, z + radius, y + radius])[radius * grid.layout().1..][..length];
    let mut rings = [Ring::default(); RINGS];
    for place in 0..RINGS {
        rings[place] = Ring::new(grid, old, outer, length, place + 1);
    }
    // The furthest plane is the only one that comes from memory. Among so many rows, the CPU does not foresee it.
    let furthest = old.row([plane, z + 2 * radius, y + radius]);
    for offset in (0..length).step_by(VALUES_PER_LINE) {
        prefetch(furthest.as_ptr().wrapping_add(offset + AHEAD));
        prefetch(new.as_ptr().wrapping_add(offset + AHEAD));
    }
    for x in 0..length {
        let mut sum = centre[x];
        for ring in &rings {
            // SAFETY: each ring was made with `length`.
            sum += unsafe { ring.at(x) };
        }
        new[x] = sum;
    }
    for distance in RINGS + 1..=radius {
        let ring = Ring::new(grid, old, outer, length, distance);
        for x in 0..length {
            // SAFETY: the ring was made with `length`.
            new[x] += unsafe { ring.at(x) };
        }
    }
}
