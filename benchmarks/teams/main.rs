//! Thread teams against GCC's OpenMP and rayon, on two threads. Run it through `scripts/bench teams`.

use std::cell::RefCell;
use std::hint::black_box;
use std::time::Duration;

use khumbu::teams::{Pool, Schedule, Sum};
use khumbu_benchmarks::{conclude, interleave, peer, ratio, row, time};
use khumbu_workloads::spmv::Matrix;
use rayon::prelude::*;

const ROUNDS: usize = 41;
/// OpenMP's threads spin for some milliseconds after their work.
const PAUSE: Duration = Duration::from_millis(25);

fn warm(count: usize, mut work: impl FnMut()) -> f64 {
    time(count.div_ceil(4), &mut work);
    time(count, work)
}

fn synchronisation(pool: &Pool, rayon: &rayon::ThreadPool) -> Vec<(&'static str, f64)> {
    // SAFETY: these are the types in openmp.c, and the functions take no pointers.
    let (launch, barriers, reductions): (extern "C" fn(), extern "C" fn(i32, usize), extern "C" fn(usize) -> f64) =
        unsafe { (peer("launch"), peer("barriers"), peer("reductions")) };
    let [ours, openmp, others] = interleave(
        ROUNDS,
        PAUSE,
        [
            &mut || warm(5000, || pool.league(2).for_each(|_| black_box(())).unwrap()),
            &mut || warm(5000, || launch()),
            &mut || rayon.install(|| warm(1000, || drop(rayon::broadcast(|_| black_box(()))))),
        ],
    );
    row("launch", &ours, &[("openmp", &openmp), ("rayon", &others)]);
    let mut ratios = vec![("launch", ratio(&ours, &openmp))];

    let mut against = |case, count: usize, ours: &dyn Fn(usize), openmp: &dyn Fn(usize)| {
        let each = |work: &dyn Fn(usize)| warm(1, || work(count)) / count as f64;
        let [ours, openmp] = interleave(ROUNDS, PAUSE, [&mut || each(ours), &mut || each(openmp)]);
        ratios.push((case, row(case, &ours, &[("openmp", &openmp)])));
    };
    let meet =
        |pool: &Pool, count| pool.league(1).for_each(|member| (0..count).for_each(|_| member.barrier())).unwrap();
    against("barrier", 10_000, &|count| meet(pool, count), &|count| barriers(2, count));
    let reduce = |count: usize| {
        pool.league(1)
            .for_each(|member| assert_eq!((0..count).map(|_| member.reduce(Sum, 1.0)).sum::<f64>(), 2.0 * count as f64))
    };
    against("reduce", 10_000, &|count| reduce(count).unwrap(), &|count| {
        assert_eq!(reductions(count), 2.0 * count as f64)
    });
    let crowd = Pool::new(8).unwrap();
    against("oversubscribed", 500, &|count| meet(&crowd, count), &|count| barriers(8, count));
    ratios
}

fn loops(pool: &Pool, rayon: &rayon::ThreadPool) -> Vec<(&'static str, f64)> {
    const LONG: usize = 1 << 23;
    const SKEWED: usize = 10_000;
    type Kernel<'a> = &'a (dyn Fn(&mut [f64]) + Sync);
    type Triad = unsafe extern "C" fn(usize, *mut f64, *const f64, *const f64);
    type Dot = unsafe extern "C" fn(usize, *const f64, *const f64) -> f64;
    type Spmv = unsafe extern "C" fn(usize, *const u32, *const u32, *const f64, *const f64, *mut f64);
    // SAFETY: these are the types in openmp.c.
    let (triad, dot, spmv, skewed): (Triad, Dot, Spmv, unsafe extern "C" fn(usize, *mut f64)) =
        unsafe { (peer("triad"), peer("dot"), peer("spmv"), peer("skewed")) };

    let mut ratios = Vec::new();
    let mut case = |case, length: usize, count: usize, kernels: [Kernel; 3]| {
        let results = [0, 1, 2].map(|kernel| {
            let mut result = vec![0.0; length];
            if kernel == 2 {
                rayon.install(|| kernels[2](&mut result))
            } else {
                kernels[kernel](&mut result)
            }
            result
        });
        assert!(results[0] == results[1] && results[0] == results[2], "the results of {case} differ");
        let output = RefCell::new(results[0].clone());
        let run = |kernel: usize| {
            let output: &mut [f64] = &mut output.borrow_mut();
            let mut timed = || warm(count, || kernels[kernel](output));
            if kernel == 2 { rayon.install(timed) } else { timed() }
        };
        let [ours, openmp, others] = interleave(ROUNDS, PAUSE, [&mut || run(0), &mut || run(1), &mut || run(2)]);
        ratios.push((case, row(case, &ours, &[("openmp", &openmp), ("rayon", &others)])));
    };

    let [b, c] = [3, 5].map(|period| (0..LONG).map(|i| (i % period) as f64).collect::<Vec<_>>());
    let axpy = |a: &mut [f64], b: &[f64], c: &[f64]| {
        a.iter_mut().zip(b.iter().zip(c)).for_each(|(a, (b, c))| *a = b + 3.0 * c)
    };
    case(
        "triad",
        LONG,
        3,
        [
            &|a| {
                pool.range(0..LONG)
                    .schedule(Schedule::Dynamic)
                    .for_each_block_mut(a, 1, |block, a| axpy(a, &b[block.clone()], &c[block]))
            },
            // SAFETY: all three have that length.
            &|a| unsafe { triad(LONG, a.as_mut_ptr(), b.as_ptr(), c.as_ptr()) },
            &|a| a.par_iter_mut().zip(b.par_iter().zip(&c)).for_each(|(a, (b, c))| *a = b + 3.0 * c),
        ],
    );
    case(
        "dot",
        1,
        4,
        [
            &|sum| sum[0] = pool.range(0..LONG).schedule(Schedule::Dynamic).reduce(Sum, |i| b[i] * c[i]),
            // SAFETY: both have that length.
            &|sum| sum[0] = unsafe { dot(LONG, b.as_ptr(), c.as_ptr()) },
            &|sum| sum[0] = b.par_iter().zip(&c).map(|(b, c)| b * c).sum(),
        ],
    );

    let matrix = Matrix::band(150_000, 2);
    let (columns, values): (Vec<u32>, Vec<f64>) = (0..matrix.rows()).flat_map(|row| matrix.row(row)).unzip();
    let starts: Vec<u32> = [0]
        .into_iter()
        .chain(
            (0..matrix.rows())
                .scan(0, |end, row| Some(*end + matrix.row(row).len() as u32).inspect(|next| *end = *next)),
        )
        .collect();
    let (x, rows) = (&b[..matrix.columns()], matrix.rows());
    let (starts, columns, values) = (&starts[..], &columns[..], &values[..]);
    let product = move |row: usize, y: &mut f64| {
        let span = starts[row] as usize..starts[row + 1] as usize;

        *y = columns[span.clone()]
            .iter()
            .zip(&values[span])
            .fold(0.0, |sum, (&column, value)| sum + value * x[column as usize]);
    };
    case(
        "spmv",
        rows,
        10,
        [
            &|y| pool.range(0..rows).schedule(Schedule::Dynamic).for_each_mut(y, product),
            // SAFETY: the arrays are a matrix of that many rows, and x and y fit it.
            &|y| unsafe { spmv(rows, starts.as_ptr(), columns.as_ptr(), values.as_ptr(), x.as_ptr(), y.as_mut_ptr()) },
            &|y| y.par_iter_mut().enumerate().for_each(|(row, y)| product(row, y)),
        ],
    );
    // SAFETY: this is the type in openmp.c.
    let (in_c, blocks): (Spmv, Spmv) = unsafe { (peer("spmv_rows"), peer("spmv_blocks")) };
    // SAFETY: the rows from `first` on are within the matrix, and x fits it.
    let rows_in = |kernel: Spmv, first: usize, y: &mut [f64]| unsafe {
        kernel(y.len(), starts[first..].as_ptr(), columns.as_ptr(), values.as_ptr(), x.as_ptr(), y.as_mut_ptr())
    };
    case(
        "spmv_c_kernel",
        rows,
        10,
        [
            &|y| {
                pool.range(0..rows)
                    .schedule(Schedule::Dynamic)
                    .for_each_block_mut(y, 1, |block, y| rows_in(in_c, block.start, y))
            },
            &|y| rows_in(blocks, 0, y),
            &|y| y.par_chunks_mut(1024).enumerate().for_each(|(chunk, y)| rows_in(in_c, 1024 * chunk, y)),
        ],
    );
    let climb = |i: usize, y: &mut f64| *y = (0..i * i / (4 * SKEWED)).fold(1.0, |value, _| value * 0.999 + 1.0);
    case(
        "dynamic",
        SKEWED,
        3,
        [
            &|y| pool.range(0..SKEWED).schedule(Schedule::Dynamic).chunk(16).for_each_mut(y, climb),
            // SAFETY: y has that length.
            &|y| unsafe { skewed(SKEWED, y.as_mut_ptr()) },
            &|y| y.par_iter_mut().enumerate().with_max_len(64).for_each(|(i, y)| climb(i, y)),
        ],
    );
    ratios
}

fn main() {
    let (pool, rayon) = (Pool::new(2).unwrap(), rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    // OpenMP spins less for good once it has had more threads than cores, so that case comes last.
    conclude([loops(&pool, &rayon), synchronisation(&pool, &rayon)].concat());
}
