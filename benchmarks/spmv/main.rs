//! The tuned SpMV against rayon (`band`), and against sprs and SciPy (`real`). Run it through `scripts/bench spmv`.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::time::Duration;

use khumbu::{Comm, Error, Tuned, Tuner};
use khumbu_benchmarks::{conclude, geometric_mean, interleave, row, time};
use khumbu_workloads::spmv::{Matrix, Spmv, input};
use rayon::prelude::*;

const ROUNDS: usize = 61;

/// The tuned step, and the checksum that it gives.
fn tune(comm: &Comm, matrix: &Matrix, seconds: u64) -> Result<(Tuned, f64), Error> {
    let (program, spmv) = Spmv::program(comm, None, matrix)?;
    let mut tuned = Tuner::new(program).time(Duration::from_secs(seconds)).tune()?;
    tuned.run()?;
    let checksum = spmv.checksum(&mut tuned)?;
    Ok((tuned, checksum))
}

fn assert_same(checksum: f64, y: &[f64]) {
    let terms = || y.iter().enumerate().map(|(row, y)| (1 + row % 5) as f64 * y);
    assert!(
        (terms().sum::<f64>() - checksum).abs() <= 1e-9 * terms().map(f64::abs).sum::<f64>(),
        "the peer's result differs"
    );
}

fn compressed(matrix: &Matrix) -> sprs::CsMatI<f64, u32> {
    let (columns, values) = (0..matrix.rows()).flat_map(|row| matrix.row(row)).unzip();
    let ends =
        (0..matrix.rows()).scan(0, |end, row| Some(*end + matrix.row(row).len() as u32).inspect(|next| *end = *next));
    sprs::CsMatI::new((matrix.rows(), matrix.columns()), [0].into_iter().chain(ends).collect(), columns, values)
}

fn band() -> Result<(), Error> {
    const STEPS: usize = 30;
    let (matrix, turn) = (Matrix::band(150_000, 2), Barrier::new(2));
    let (x, (starts, columns, values)) =
        ((0..matrix.columns()).map(input).collect::<Vec<_>>(), compressed(&matrix).into_raw_storage());
    let rayon = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let product = |y: &mut [f64]| {
        y.par_iter_mut().zip(starts.par_windows(2)).with_min_len(1024).for_each(|(y, span)| {
            let span = span[0] as usize..span[1] as usize;
            // SAFETY: the columns are within x.
            *y = columns[span.clone()]
                .iter()
                .zip(&values[span])
                .fold(0.0, |sum, (&column, value)| sum + value * unsafe { x.get_unchecked(column as usize) });
        });
    };
    khumbu::launch(2, |comm| {
        let (mut tuned, checksum) = tune(&comm, &matrix, 8)?;
        // Rank 1 sleeps at the barrier while rayon has the cores.
        let mut ours = || {
            turn.wait();
            time(STEPS / 3, || tuned.run().unwrap());
            comm.allreduce(time(STEPS, || tuned.run().unwrap()), khumbu::comm::Max).unwrap()
        };
        if comm.rank() == 1 {
            (0..ROUNDS).for_each(|_| _ = ours());
            return Ok(());
        }
        let mut y = vec![0.0; matrix.rows()];
        let mut peer = || rayon.install(|| [STEPS / 3, STEPS].map(|steps| time(steps, || product(&mut y)))[1]);
        let [ours, peer] = interleave(ROUNDS, Duration::from_millis(3), [&mut ours, &mut peer]);
        assert_same(checksum, &y);
        conclude([("band", row("band, 2 ranks", &ours, &[("rayon", &peer)]))]);
        Ok(())
    })
    .map(drop)
}

fn real(python: &[String]) -> Result<(), Error> {
    let Some(folder) = khumbu_testkit::data("matrices") else { return Ok(()) };
    let mut paths: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "mtx"))
        .collect();
    paths.sort();
    let mut ratios = Vec::new();
    for path in paths {
        let Some(matrix) = Some(Matrix::read(&path)?).filter(|matrix| matrix.rows() >= 1000) else { continue };
        ratios.extend(khumbu::launch(1, |comm| {
            let (mut tuned, checksum) = tune(&comm, &matrix, 3)?;
            let (peer, steps) = (compressed(&matrix), 5_000_000 / matrix.entries() + 1);
            let (x, mut y) = ((0..matrix.columns()).map(input).collect::<Vec<_>>(), vec![0.0; matrix.rows()]);
            let mut scipy = Command::new(&python[0])
                .arg(&python[1])
                .arg(&path)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let (mut ask, mut answers) =
                (scipy.stdin.take().unwrap(), BufReader::new(scipy.stdout.take().unwrap()).lines());
            let mut by_scipy = move || {
                writeln!(ask, "{steps}").ok().and_then(|()| answers.next()?.ok()?.parse().ok()).expect("SciPy answers")
            };
            by_scipy();
            let mut by_sprs = || {
                y.fill(0.0);
                sprs::prod::mul_acc_mat_vec_csr(peer.view(), black_box(&x[..]), &mut y[..]);
            };
            let [ours, sprs, by_python] = interleave(
                ROUNDS,
                Duration::ZERO,
                [&mut || time(steps, || tuned.run().unwrap()), &mut || time(steps, &mut by_sprs), &mut by_scipy],
            );
            drop(by_scipy);
            scipy.wait().unwrap();
            assert_same(checksum, &y);
            Ok(row(
                &format!("{}, 1 rank", path.file_stem().unwrap().display()),
                &ours,
                &[("sprs", &sprs), ("scipy", &by_python)],
            ))
        })?);
    }
    conclude([("real", geometric_mean(&ratios))]);
    Ok(())
}

fn main() -> Result<(), Error> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [case, python @ ..] if case == "real" => real(python),
        _ => band(),
    }
}
