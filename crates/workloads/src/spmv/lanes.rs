//! The inner loop of the sliced kernel: eight rows at once, in the ways that a CPU may offer.

/// The rows in a slice.
pub(super) const LANES: usize = 8;

/// A column index of 16 or 32 bits.
pub(super) trait Column: Copy + Default + Into<u32> + TryFrom<u32> + Send + Sync + 'static {
    /// The most columns that it can number.
    const REACH: usize;
}

impl Column for u32 {
    const REACH: usize = 1 << 31;
}

impl Column for u16 {
    const REACH: usize = 1 << 16;
}

/// How slices are multiplied.
pub(super) trait Lanes: 'static {
    /// Calls `store` with each row and its product. A slice's entries begin at its place in `starts`.
    ///
    /// # Safety
    /// Every column must be within `x`, and the CPU must have the instructions.
    unsafe fn slices<C: Column>(
        rows: &[[u32; LANES]],
        starts: &[usize],
        columns: &[[C; LANES]],
        values: &[[f64; LANES]],
        x: &[f64],
        store: impl Fn(u32, f64),
    );

    /// Whether this CPU has the instructions.
    fn available() -> bool {
        true
    }
}

/// Plain Rust.
pub(super) struct Portable;

impl Lanes for Portable {
    unsafe fn slices<C: Column>(
        rows: &[[u32; LANES]],
        starts: &[usize],
        columns: &[[C; LANES]],
        values: &[[f64; LANES]],
        x: &[f64],
        store: impl Fn(u32, f64),
    ) {
        for (rows, span) in rows.iter().zip(starts.windows(2)) {
            let mut sums = [0.0; LANES];
            for (columns, values) in columns[span[0]..span[1]].iter().zip(&values[span[0]..span[1]]) {
                for lane in 0..LANES {
                    // SAFETY: the caller's promise.
                    sums[lane] += values[lane] * unsafe { x.get_unchecked(columns[lane].into() as usize) };
                }
            }
            (0..LANES).for_each(|lane| store(rows[lane], sums[lane]));
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Column, LANES, Lanes};

    /// How many steps of a slice the matrix is fetched ahead.
    const AHEAD: usize = 32;

    /// AVX2 with fused multiply-add. x comes by scalar loads into the lanes, or with `GATHER` by the
    /// gather instruction, which is faster on some CPUs and much slower on others.
    pub(in crate::spmv) struct Avx2<const GATHER: bool>;

    #[target_feature(enable = "avx2,fma")]
    #[inline]
    unsafe fn sums<C: Column, const GATHER: bool>(
        columns: &[[C; LANES]],
        values: &[[f64; LANES]],
        x: &[f64],
    ) -> [f64; LANES] {
        let mut sums = [_mm256_setzero_pd(); 2];
        for (columns, values) in columns.iter().zip(values) {
            // Hardware prefetch stops at each page's end, which a matrix that streams from memory feels.
            _mm_prefetch::<_MM_HINT_T0>(values.as_ptr().wrapping_add(AHEAD * LANES).cast());
            _mm_prefetch::<_MM_HINT_T0>(columns.as_ptr().wrapping_add(AHEAD * LANES).cast());
            for (half, sum) in sums.iter_mut().enumerate() {
                let [a, b, c, d] = std::array::from_fn(|lane| columns[4 * half + lane].into() as usize);
                // SAFETY: the caller promises that the columns are within x.
                let x = unsafe {
                    let pair =
                        |low: usize, high: usize| _mm_loadh_pd(_mm_load_sd(x.as_ptr().add(low)), x.as_ptr().add(high));
                    match GATHER {
                        true => {
                            _mm256_i32gather_pd::<8>(x.as_ptr(), _mm_setr_epi32(a as i32, b as i32, c as i32, d as i32))
                        }
                        false => _mm256_set_m128d(pair(c, d), pair(a, b)),
                    }
                };
                // SAFETY: each half has four values.
                *sum = _mm256_fmadd_pd(unsafe { _mm256_loadu_pd(values[4 * half..].as_ptr()) }, x, *sum);
            }
        }
        // SAFETY: both are eight doubles.
        unsafe { std::mem::transmute(sums) }
    }

    impl<const GATHER: bool> Lanes for Avx2<GATHER> {
        #[target_feature(enable = "avx2,fma")]
        unsafe fn slices<C: Column>(
            rows: &[[u32; LANES]],
            starts: &[usize],
            columns: &[[C; LANES]],
            values: &[[f64; LANES]],
            x: &[f64],
            store: impl Fn(u32, f64),
        ) {
            for (rows, span) in rows.iter().zip(starts.windows(2)) {
                // SAFETY: the caller's promise.
                let sums = unsafe { sums::<C, GATHER>(&columns[span[0]..span[1]], &values[span[0]..span[1]], x) };
                for lane in 0..LANES {
                    store(rows[lane], sums[lane]);
                }
            }
        }

        fn available() -> bool {
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
        }
    }
}
