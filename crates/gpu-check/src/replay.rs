//! Random programs that replay give, over many steps, the bits of running their ops one by one.

use khumbu::cuda::{CudaContext, Gpu};
use khumbu::{Buffer, Comm, Error, Program, Step};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::conformance::{SOURCE, mix};

const CELLS: usize = 8;
/// The first cells are in host memory.
const ON_HOST: usize = 3;
/// After each step, three cells on the GPU rotate.
const SWAPS: [[usize; 2]; 2] = [[5, 6], [6, 7]];
/// Enough to issue the calls once, capture each of the three sets of addresses, and replay them all.
const STEPS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Replayable,
    Called,
    Host,
    /// A host op that ends the step if its result is odd.
    Ending,
}

/// An op, with the two cells that it reads and the one that it writes.
type Op = (Role, [usize; 3]);

fn random_ops(seed: u64) -> Vec<Op> {
    let mut rng = SmallRng::seed_from_u64(seed);
    // The first op uses the cells that rotate, and is replayable.
    let mut ops = vec![(Role::Replayable, [5, 6, 7])];
    for _ in 0..3 + seed % 9 {
        let (role, cells) = match rng.random_range(0..10) {
            0 if seed.is_multiple_of(3) => (Role::Ending, ON_HOST),
            0 | 1 => (Role::Host, ON_HOST),
            2 => (Role::Called, CELLS),
            _ => (Role::Replayable, CELLS),
        };
        ops.push((role, rand::seq::index::sample_array(&mut rng, cells).expect("enough cells")));
    }
    ops
}

fn build(comm: &Comm, gpu: &Gpu, ops: &[Op], runs_ahead: bool) -> Result<(Step, [Buffer<u64>; CELLS]), Error> {
    let (mut program, kernel) = (Program::on_gpu("replayed", comm, gpu), gpu.module(SOURCE)?.kernel("mix")?);
    let cells = std::array::from_fn(|cell| match cell < ON_HOST {
        true => program.host_buffer(&format!("cell{cell}"), vec![cell as u64]),
        false => program.buffer(&format!("cell{cell}"), vec![cell as u64]),
    });
    for (index, &(role, indices)) in ops.iter().enumerate() {
        let (name, kernel, delay) = (format!("op{index}"), kernel.clone(), index as u32 % 3 * 20);
        let [a, b, to]: [Buffer<u64>; 3] = indices.map(|cell| cells[cell]);
        // SAFETY: the types are the kernel's, and it reaches one element of each.
        let launch = move |op: &CudaContext| unsafe {
            op.launch(&kernel, [1; 3], [1; 3], [&op.read(a), &op.read(b), &op.write(to), &delay])
        };
        match role {
            Role::Replayable => program.device(&name).reads(a).reads(b).writes(to).launch(launch).replayable(),
            Role::Called => program.device(&name).reads(a).reads(b).writes(to).launch(launch),
            Role::Host | Role::Ending => {
                let op = program.host(&name).reads(a).reads(b).writes(to);
                (if role == Role::Ending { op.may_end() } else { op }).run(move |op| {
                    let to = &mut op.write(to)[0];
                    *to = mix(op.read(a)[0], op.read(b)[0], *to);
                    if role == Role::Ending && *to % 2 == 1 {
                        op.end_step();
                    }
                })
            }
        };
    }
    SWAPS.iter().for_each(|&[a, b]| program.swap_each_step(cells[a], cells[b]));
    if runs_ahead {
        program.run_ahead();
    }
    Ok((program.build()?, cells))
}

/// One step in the declared order.
fn advance(cells: &mut [u64; CELLS], ops: &[Op]) {
    for &(role, [a, b, to]) in ops {
        cells[to] = mix(cells[a], cells[b], cells[to]);
        if role == Role::Ending && cells[to] % 2 == 1 {
            break;
        }
    }
    SWAPS.iter().for_each(|&[a, b]| cells.swap(a, b));
}

/// Runs `programs` random programs on a GPU, of which every other runs ahead. Returns how many schedules replayed.
pub fn run(comm: &Comm, programs: u64) -> Result<usize, Error> {
    let (gpu, mut replayed) = (Gpu::open(comm)?, 0);
    for seed in 0..programs {
        let (ops, runs_ahead) = (random_ops(seed), seed % 2 == 1);
        let (mut step, cells) = build(comm, &gpu, &ops, runs_ahead)?;
        let (mut expected, schedules) = (std::array::from_fn(|cell| cell as u64), crate::schedules(&step, seed, 8));
        // The first ones come again, and find their graphs kept.
        for schedule in schedules.iter().chain(&schedules[..2]) {
            step.load(schedule)?;
            for _ in 0..STEPS {
                if runs_ahead { step.launch() } else { step.run() }?;
                advance(&mut expected, &ops);
            }
            step.finish()?;
            for (&cell, expected) in cells.iter().zip(expected) {
                let found = step.buffers().to_vec(cell)?;
                assert_eq!(found, [expected], "seed {seed}, under {:?}", step.graph().describe(schedule));
            }
            replayed += usize::from(step.graph().replays(schedule));
        }
    }
    Ok(replayed)
}
