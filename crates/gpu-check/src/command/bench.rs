//! The GPU benchmarks. Contenders take turns, and a ratio is the median over the rounds.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use khumbu::cuda::Gpu;
use khumbu::graph::{Issue, Kind};
use khumbu::{Comm, Error, Program, Step};
use khumbu_runtime::stopwatch;
use khumbu_testkit::timing::{conclude, interleave, median, ratio, row, time};
use khumbu_workloads::halo::{Grid, Halo};
use khumbu_workloads::spmv::{Matrix, Spmv};

use crate::by_hand::{self, ByHand, CELLS, Mix};

pub const ROUNDS: usize = 21;
/// So many steps decide which of a workload's kernels is the fastest.
const STEPS_TO_CHOOSE: usize = 5;

/// A matrix that is far larger than a GPU's caches, unless it is `small`.
fn matrix(small: bool) -> Matrix {
    Matrix::band(if small { 500 } else { 4_000_000 }, 64)
}

/// The seconds that a step takes.
fn steps(count: usize, step: &mut Step) -> f64 {
    time(count, || step.run().expect("the step runs"))
}

/// Runs a step, and returns the seconds that the GPU spent on one op, between two events on its stream.
fn seconds_of(name: &str, step: &mut Step) -> f64 {
    let (_, profiles) = stopwatch::profile(step).expect("the driver works").expect("the step runs");
    let is_named = |op: usize| step.graph().ops()[op].name == name;
    let place = step.schedule().actions.iter().position(|action| action.op().is_some_and(is_named));
    let ran = profiles[0].device[place.expect("the op is issued")].expect("it is a device op");
    ran.end - ran.start
}

/// Loads the value of `choice` under which `op` is fastest. Loops are whole and all ops on one stream, so it runs alone.
fn load_fastest(step: &mut Step, choice: &str, op: &str) -> Result<(), Error> {
    let (graph, mut timed) = (step.graph().clone(), Vec::new());
    let choice = graph.choices().iter().position(|each| each.name == choice).expect("the workload has that choice");
    for value in 0..graph.choices()[choice].values.len() {
        let choices = graph.choose(|each| if each == choice { value } else { 0 });
        let issue = |&op: &usize| Issue { op, stream: (graph.ops()[op].kind == Kind::Device).then_some(0) };
        let order = Vec::from_iter(graph.dag(&choices).ops().iter().map(issue));
        let schedule = graph.place(choices, &order);
        step.load(&schedule)?;
        timed.push((median(&[(); STEPS_TO_CHOOSE].map(|()| seconds_of(op, step))), schedule));
    }
    let (_, fastest) = timed.iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("a choice has values");
    step.load(fastest)
}

/// Each workload's main kernel against a copy within the GPU. Messages, which may cross the bus, are not in the time.
pub fn bandwidth(comm: &Comm, gpu: &Gpu, small: bool) -> Result<(), Error> {
    let (matrix, mut grid) = (matrix(small), Grid::default());
    grid.size = if small { 16 } else { 256 };
    let mut copy = Program::on_gpu("copy", comm, gpu);
    let [from, to] = ["from", "to"].map(|name| copy.buffer(name, vec![0u8; 64 * matrix.rows()]));
    copy.copy("copy", from, to);
    let mut copy = copy.build()?;

    // The bytes are the fewest that the kernel must move.
    let mut measure = |case, program: Program, choice, op, bytes: usize| {
        let mut step = program.build()?;
        load_fastest(&mut step, choice, op)?;
        let mut ours = || seconds_of(op, &mut step) / bytes as f64;
        let mut copied = || seconds_of("copy", &mut copy) / (2 * from.len()) as f64;
        let [ours, copied] = interleave(ROUNDS, Duration::ZERO, [&mut ours, &mut copied]);
        let (share, [ours, copied]) = (ratio(&ours, &copied), [ours, copied].map(|times| 1e-9 / median(&times)));
        println!("{case:34}{share:6.2}×  {op} {ours:.0} GB/s  device copy {copied:.0} GB/s");
        Ok::<_, Error>((case, share))
    };
    let (spmv, spmv_bytes) = (Spmv::program(comm, Some(gpu), &matrix)?.0, 12 * matrix.entries() + 20 * matrix.rows());
    let (halo, halo_bytes) = (Halo::program(comm, Some(gpu), grid)?.0, 16 * grid.size.pow(3) * grid.quantities);
    conclude([
        measure("spmv_bandwidth", spmv, "yl", "yl", spmv_bytes)?,
        measure("halo_bandwidth", halo, "kernel", "stencil", halo_bytes)?,
    ]);
    Ok(())
}

/// Writes the files that cusparse.py reads.
fn write_matrix(matrix: &Matrix, folder: &std::path::Path) -> io::Result<()> {
    let lengths: Vec<u32> = (0..matrix.rows()).map(|row| matrix.row(row).len() as u32).collect();
    let (columns, values): (Vec<u32>, Vec<f64>) = (0..matrix.rows()).flat_map(|row| matrix.row(row)).unzip();
    std::fs::write(folder.join("lengths"), bytemuck::cast_slice::<_, u8>(&lengths))?;
    std::fs::write(folder.join("columns"), bytemuck::cast_slice::<_, u8>(&columns))?;
    std::fs::write(folder.join("values"), bytemuck::cast_slice::<_, u8>(&values))
}

/// A whole step of the product against cuSPARSE, which gets to queue a batch of products before it waits.
pub fn cusparse(comm: &Comm, gpu: &Gpu, small: bool) -> Result<(), Error> {
    let (matrix, count) = (matrix(small), if small { 1 } else { 50 });
    let (program, spmv) = Spmv::program(comm, Some(gpu), &matrix)?;
    let mut step = program.build()?;
    load_fastest(&mut step, "yl", "yl")?;
    step.run()?;
    let checksum = spmv.checksum(&mut step)?;

    let failed = |cause: io::Error| Error::Failed(format!("cuSPARSE cannot be run: {cause}"));
    let folder = tempfile::tempdir().map_err(failed)?;
    write_matrix(&matrix, folder.path()).map_err(failed)?;
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("cusparse.py")]).arg(folder.path());
    let mut peer = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(failed)?;
    let mut ask = peer.stdin.take().expect("piped");
    let mut answers = BufReader::new(peer.stdout.take().expect("piped")).lines();
    let mut answer = move || answers.next()?.ok()?.parse::<f64>().ok();

    let figure = answer().map(|theirs| {
        assert!((theirs - checksum).abs() <= 1e-9 * matrix.entries() as f64, "cuSPARSE gives {theirs}, not {checksum}");
        let mut by_cupy = || writeln!(ask, "{count}").ok().and_then(|()| answer()).expect("CuPy answers");
        let [ours, theirs] =
            interleave(ROUNDS, Duration::from_millis(5), [&mut || steps(count, &mut step), &mut by_cupy]);
        row("spmv against cuSPARSE (goal 1.0)", &ours, &[("cusparse", &theirs)])
    });
    drop(ask);
    let status = peer.wait().map_err(failed)?;
    let figure = figure.filter(|_| status.success());
    conclude([("cusparse", figure.ok_or_else(|| Error::Failed(format!("CuPy's process ended with {status}")))?)]);
    Ok(())
}

/// A diamond of four short kernels on two streams, against the same calls written out.
pub fn executor(comm: &Comm, gpu: &Gpu, small: bool) -> Result<(), Error> {
    let diamond = [([4, 4, 0], 0), ([0, 0, 1], 0), ([0, 0, 2], 1), ([1, 2, 3], 0)];
    let diamond @ [top, left, right, bottom] = diamond.map(|(cells, stream)| Mix { cells, stream });
    let (mut step, cells) = (by_hand::program(comm, gpu, &diamond)?, gpu.upload(&[0u64; CELLS])?);
    // SAFETY: the cells outlive it.
    let calls = unsafe { ByHand::new(cells.pointer() as u64) }?;
    let written_out = || {
        calls.launch(top, 0);
        calls.record(0, 0);
        calls.launch(left, 0);
        calls.stream_wait(0, 1);
        calls.launch(right, 0);
        calls.record(1, 1);
        calls.stream_wait(1, 0);
        calls.launch(bottom, 0);
        calls.record(2, 0);
        calls.host_wait(2);
    };
    let count = if small { 10 } else { 1000 };
    let [ours, theirs] =
        interleave(ROUNDS, Duration::ZERO, [&mut || steps(count, &mut step), &mut || time(count, written_out)]);
    conclude([("executor", row("executor (goal 0.95)", &ours, &[("by hand", &theirs)]))]);
    Ok(())
}
