//! The work of one step, which all contenders share: a Jacobi sweep on a small periodic grid.

/// The grid's rows and columns, ghosts included. It is small, so that the kernels are about as short as the latencies.
pub const SIDE: usize = 128;

pub fn first_grid() -> Vec<f64> {
    (0..SIDE * SIDE).map(|cell| (cell * 7919 % 1000) as f64).collect()
}

#[inline(never)]
pub fn relax(old: &[f64], new: &mut [f64]) {
    for (rows, new) in old.windows(3 * SIDE).step_by(SIDE).zip(new.chunks_exact_mut(SIDE).skip(1)) {
        let (above, middle, below) = (&rows[..SIDE], &rows[SIDE..2 * SIDE], &rows[2 * SIDE..]);
        for column in 1..SIDE - 1 {
            new[column] = 0.25 * (above[column] + below[column] + middle[column - 1] + middle[column + 1]);
        }
    }
}

/// Fills the two ghost rows from the far side.
#[inline(never)]
pub fn wrap(grid: &mut [f64]) {
    grid.copy_within((SIDE - 2) * SIDE..(SIDE - 1) * SIDE, 0);
    grid.copy_within(SIDE..2 * SIDE, (SIDE - 1) * SIDE);
}

/// The sum of the squared changes.
#[inline(never)]
pub fn change(old: &[f64], new: &[f64]) -> f64 {
    const LANES: usize = 8;
    let mut sums = [0.0; LANES];
    for (old, new) in old.as_chunks::<LANES>().0.iter().zip(new.as_chunks::<LANES>().0) {
        (0..LANES).for_each(|lane| sums[lane] += (new[lane] - old[lane]).powi(2));
    }
    sums.iter().sum()
}

/// What the host does with each step's change, as a test for convergence would.
pub fn watch(total: &mut f64, change: f64) {
    *total += change.sqrt();
}
