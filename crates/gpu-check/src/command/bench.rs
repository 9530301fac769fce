//! The GPU benchmark. Contenders take turns, and a ratio is the median over the rounds.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use khumbu::cuda::Gpu;
use khumbu::{Comm, Error, Program, Step, Tuned, Tuner};
use khumbu_testkit::timing::{conclude, interleave, median, ratio, row, time};
use khumbu_workloads::halo::{Grid, Halo};
use khumbu_workloads::spmv::{Matrix, Spmv};

const ROUNDS: usize = 21;

/// The seconds that a step takes.
fn steps(count: usize, step: &mut Step) -> f64 {
    time(count, || step.run().expect("the step runs"))
}

/// Our time against that of cuSPARSE, which gets to queue a batch of products before it waits.
fn cusparse(matrix: &Matrix, count: usize, ours: &mut Step, checksum: f64) -> std::io::Result<Option<f64>> {
    if !Command::new("python3").args(["-c", "import cupy"]).output()?.status.success() {
        return Ok(None);
    }
    let (folder, entries) = (tempfile::tempdir()?, || (0..matrix.rows()).flat_map(|row| matrix.row(row)));
    let lengths: Vec<u32> = (0..matrix.rows()).map(|row| matrix.row(row).len() as u32).collect();
    let (columns, values): (Vec<u32>, Vec<f64>) = entries().unzip();
    for (name, bytes) in [
        ("lengths", bytemuck::cast_slice::<_, u8>(&lengths)),
        ("columns", bytemuck::cast_slice(&columns)),
        ("values", bytemuck::cast_slice(&values)),
    ] {
        std::fs::write(folder.path().join(name), bytes)?;
    }
    let mut python = Command::new("python3");
    let mut peer = python
        .args(["-c", include_str!("cusparse.py")])
        .arg(folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut ask, mut answers) =
        (peer.stdin.take().expect("piped"), BufReader::new(peer.stdout.take().expect("piped")).lines());
    let mut answer = move || answers.next()?.ok()?.parse::<f64>().ok();
    let found = answer().map(|theirs| {
        assert!((theirs - checksum).abs() <= 1e-9 * matrix.entries() as f64, "cuSPARSE gives {theirs}, not {checksum}");
        let mut by_cupy = || writeln!(ask, "{count}").ok().and_then(|()| answer()).expect("CuPy answers");
        let [ours, theirs] = interleave(ROUNDS, Duration::from_millis(5), [&mut || steps(count, ours), &mut by_cupy]);
        row("spmv against cuSPARSE (goal 1.0)", &ours, &[("cusparse", &theirs)])
    });
    drop(ask);
    peer.wait().map(|_| found)
}

pub fn run(comm: &Comm, small: bool) -> Result<(), Error> {
    let (gpu, mut grid, mut figures) = (Gpu::open(comm)?, Grid::default(), Vec::new());
    let (rows, size, count, seconds) = if small { (2000, 16, 2, 1) } else { (4_000_000, 256, 50, 20) };
    grid.size = size;
    let tune = |program| Tuner::new(program).time(Duration::from_secs(seconds)).tune();

    let mut copy = Program::on_gpu("copy", comm, &gpu);
    let [from, to] = ["from", "to"].map(|name| copy.buffer(name, vec![0u8; 64 * rows]));
    copy.copy("copy", from, to);
    let mut copy = copy.build()?;
    // The bytes are the fewest that a step must move.
    let mut bandwidth = |case, tuned: &mut Tuned, bytes: usize| {
        let mut per_byte = || steps(count, &mut copy) / (2 * from.len()) as f64;
        let [ours, copied] =
            interleave(ROUNDS, Duration::ZERO, [&mut || steps(count, tuned) / bytes as f64, &mut per_byte]);
        println!(
            "{case:34}{:6.2}×  khumbu {:.0} GB/s  device copy {:.0} GB/s",
            ratio(&ours, &copied),
            1e-9 / median(&ours),
            1e-9 / median(&copied)
        );
        (case, ratio(&ours, &copied))
    };

    let matrix = Matrix::band(rows, 64);
    let (program, spmv) = Spmv::program(comm, Some(&gpu), &matrix)?;
    let mut tuned = tune(program)?;
    figures.push(bandwidth("spmv_bandwidth", &mut tuned, 12 * matrix.entries() + 20 * rows));
    let checksum = spmv.checksum(&mut tuned)?;
    match cusparse(&matrix, count, &mut tuned, checksum) {
        Ok(Some(ratio)) => figures.push(("cusparse", ratio)),
        other => println!(
            "skipped cuSPARSE: it needs python3 with CuPy{}",
            other.err().map(|cause| format!(" ({cause})")).unwrap_or_default()
        ),
    }
    figures.push(bandwidth(
        "halo_bandwidth",
        &mut tune(Halo::program(comm, Some(&gpu), grid)?.0)?,
        16 * size.pow(3) * grid.quantities,
    ));

    let (mut step, mut by_hand) = (crate::by_hand::program(comm, &gpu)?, crate::by_hand::calls()?);
    let [ours, theirs] = interleave(
        ROUNDS,
        Duration::ZERO,
        [&mut || steps(20 * count, &mut step), &mut || time(20 * count, &mut by_hand)],
    );
    figures.push(("executor", row("executor (goal 0.95)", &ours, &[("by hand", &theirs)])));
    conclude(figures);
    Ok(())
}
