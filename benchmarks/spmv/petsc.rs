//! The tuned SpMV against PETSc's MatMult, in the same MPI processes. Run it through `scripts/bench spmv`.

use std::time::Duration;

use khumbu::comm::{Max, Sum, mpi};
use khumbu::{Comm, Error, Tuner};
use khumbu_benchmarks::{conclude, interleave, peer, row, time};
use khumbu_workloads::spmv::{Matrix, Spmv, input};

fn compare(comm: Comm) -> Result<(), Error> {
    type SetUp = unsafe extern "C" fn(i32, *const u32, *const u32, *const f64, *const f64);
    // SAFETY: these are the types in petsc.c.
    let (set_up, multiply, finish): (SetUp, extern "C" fn(), extern "C" fn() -> f64) =
        unsafe { (peer("set_up"), peer("multiply"), peer("finish")) };
    let matrix = Matrix::band(150_000, comm.size());
    let rows = matrix.rows() * comm.rank() / comm.size()..matrix.rows() * (comm.rank() + 1) / comm.size();
    let (columns, values): (Vec<u32>, Vec<f64>) = rows.clone().flat_map(|row| matrix.row(row)).unzip();
    let ends = rows.clone().scan(0, |end, row| Some(*end + matrix.row(row).len() as u32).inspect(|next| *end = *next));
    let (starts, x): (Vec<u32>, Vec<f64>) = ([0].into_iter().chain(ends).collect(), rows.clone().map(input).collect());
    // SAFETY: the arrays describe that many rows, and PETSc copies them.
    unsafe { set_up(rows.len() as i32, starts.as_ptr(), columns.as_ptr(), values.as_ptr(), x.as_ptr()) };

    let (program, spmv) = Spmv::program(&comm, None, &matrix)?;
    let mut tuned = Tuner::new(program).tune()?;
    let slowest =
        |work: &mut dyn FnMut()| comm.allreduce([10, 30].map(|steps| time(steps, &mut *work))[1], Max).unwrap();
    let [ours, petsc] = interleave(
        61,
        Duration::ZERO,
        [&mut || slowest(&mut || tuned.run().unwrap()), &mut || slowest(&mut || multiply())],
    );
    assert!((spmv.checksum(&mut tuned)? - comm.allreduce(finish(), Sum)?).abs() < 1e-6, "PETSc's result differs");
    if comm.rank() == 0 {
        conclude([("petsc", row("band, 2 MPI ranks", &ours, &[("petsc", &petsc)]))]);
    }
    Ok(())
}

fn main() -> Result<(), khumbu::comm::Error> {
    mpi::launch(compare)
}
