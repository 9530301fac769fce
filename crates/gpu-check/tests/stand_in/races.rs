//! The stand-in notices every sync that a schedule needs and lacks.

use cudarc::driver::sys;
use khumbu::cuda::{CudaContext, Gpu};
use khumbu::{Comm, Error, Program, Step};
use khumbu_gpu_check::conformance::SOURCE;
use khumbu_gpu_check::schedules;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{alone, control};

const CELLS: usize = 6;
/// The first cells are in pinned memory.
const ON_HOST: usize = 3;
/// The values of the stand-in's `Access`.
const READ: i32 = 0;
const WRITE: i32 = 1;

/// Tells the stand-in of an access by the host, which it cannot see in Rust.
fn report(cell: &[u64], access: i32) {
    // SAFETY: this is the type in stand_in.h, and the function only takes note of the address.
    let touch = unsafe { sys::culib().get::<extern "C" fn(*const u64, usize, i32)>(b"stand_in_touch") }.unwrap();
    touch(cell.as_ptr(), size_of_val(cell), access);
}

/// Kernels, copies and host ops, each of which reads one cell and writes another.
fn random_step(comm: &Comm, gpu: &Gpu, seed: u64) -> Result<Step, Error> {
    let (mut program, mut rng) = (Program::on_gpu("random", comm, gpu), SmallRng::seed_from_u64(seed));
    let mix = gpu.module(SOURCE)?.kernel("mix")?;
    let cells: [_; CELLS] = std::array::from_fn(|cell| match cell < ON_HOST {
        true => program.host_buffer(&format!("cell{cell}"), vec![0u64]),
        false => program.buffer(&format!("cell{cell}"), vec![0u64]),
    });
    for index in 0..8 {
        let (name, kind, mix) = (format!("op{index}"), rng.random_range(0..4), mix.clone());
        let picked = rand::seq::index::sample_array(&mut rng, if kind == 0 { ON_HOST } else { CELLS });
        let [from, to] = picked.unwrap().map(|cell| cells[cell]);
        // SAFETY: the types are the kernel's, and it reaches one element of each.
        let launch = move |op: &CudaContext| unsafe {
            op.launch(&mix, [1; 3], [1; 3], [&op.read(from), &op.read(from), &op.write(to), &0u32])
        };
        match kind {
            0 => program.host(&name).reads(from).writes(to).run(move |op| {
                report(&op.read(from), READ);
                report(&op.write(to), WRITE);
            }),
            1 => program.copy(&name, from, to),
            _ => program.device(&name).reads(from).writes(to).launch(launch),
        };
    }
    program.build()
}

/// Khumbu refuses to load an illegal schedule, so the driver is told to ignore the wait instead.
#[test]
fn a_schedule_fails_without_any_one_of_the_syncs_that_it_needs() {
    let test = |comm: Comm| {
        let (gpu, mut raced, mut unfinished) = (Gpu::open(&comm)?, 0, 0);
        for seed in 0..30 {
            let mut step = random_step(&comm, &gpu, seed)?;
            for schedule in schedules(&step, seed, 6) {
                step.load(&schedule)?;
                let waits = (0..schedule.actions.len()).filter(|&place| schedule.actions[place].awaited().is_some());
                for (earlier_waits, place) in waits.enumerate() {
                    control::<bool>("ignore_wait_after", earlier_waits as i64);
                    step.run()?;
                    assert!(control::<bool>("ignore_wait_after", -1));
                    let is_unfinished = control::<i64>("queued", 0) > 0;
                    // SAFETY: the context is current.
                    unsafe { sys::cuCtxSynchronize() }.result().unwrap();
                    let has_raced = control::<i64>("races", 0) > 0;

                    let mut without = schedule.clone();
                    without.actions.remove(place);
                    let is_needed = step.graph().check(&without).is_err();
                    assert_eq!(has_raced || is_unfinished, is_needed, "action {place} of {schedule:?}");
                    raced += usize::from(has_raced);
                    unfinished += usize::from(is_unfinished);
                }
            }
        }
        Ok((raced, unfinished))
    };
    let (raced, unfinished) = alone(1, test).unwrap()[0];
    assert!(raced > 100 && unfinished > 100, "{raced} races, and {unfinished} steps that left work behind");
}
