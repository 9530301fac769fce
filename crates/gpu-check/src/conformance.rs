//! Random programs under random schedules give the result of running their ops one by one.

use std::time::Duration;

use khumbu::cuda::Gpu;
use khumbu::{Buffer, Comm, Error, Program, Step, Tuner};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The kernels.
pub const SOURCE: &str = include_str!("conformance.cu");
const CELLS: usize = 10;
/// The first cells are in host memory.
const ON_HOST: usize = 4;

/// The indices are cells: those read, then the one written.
#[derive(Clone, Copy)]
enum Op {
    Device([usize; 3], u32),
    Host([usize; 3]),
    Copy([usize; 2]),
    /// To the next rank.
    Pass([usize; 2]),
}

pub(crate) fn mix(a: u64, b: u64, to: u64) -> u64 {
    to.wrapping_mul(31).wrapping_add(a).wrapping_add(b.wrapping_mul(3)).wrapping_add(1)
}

/// A random program, and what its cells should hold on every rank.
pub struct Trial {
    ops: Vec<Op>,
    cells: Vec<Buffer<u64>>,
    expected: Vec<[u64; CELLS]>,
    /// The program.
    pub step: Step,
}

impl Trial {
    /// Collective.
    pub fn new(comm: &Comm, gpu: Option<&Gpu>, seed: u64) -> Result<Self, Error> {
        Self::declare(comm, gpu, seed, false)
    }

    fn declare(comm: &Comm, gpu: Option<&Gpu>, seed: u64, runs_ahead: bool) -> Result<Self, Error> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut op = |_| {
            let kind = rng.random_range(0..10);
            let [a, b, to] = rand::seq::index::sample_array(&mut rng, if kind == 0 { ON_HOST } else { CELLS })
                .expect("enough cells");
            match kind {
                0 => Op::Host([a, b, to]),
                1 => Op::Copy([a, to]),
                2 | 3 => Op::Pass([a, to]),
                _ => Op::Device([a, b, to], rng.random_range(0..3) * 50),
            }
        };
        let ops: Vec<Op> = (0..4 + seed % 9).map(&mut op).collect();
        let expected: Vec<[u64; CELLS]> =
            (0..comm.size()).map(|rank| std::array::from_fn(|cell| (rank * CELLS + cell) as u64)).collect();
        let mut program = gpu.map_or_else(|| Program::new("random", comm), |gpu| Program::on_gpu("random", comm, gpu));
        let cell = |(cell, &value): (usize, &u64)| {
            (if cell < ON_HOST { Program::host_buffer } else { Program::buffer })(
                &mut program,
                &format!("cell{cell}"),
                vec![value],
            )
        };
        let cells: Vec<_> = expected[comm.rank()].iter().enumerate().map(cell).collect();
        let kernel = gpu.map(|gpu| gpu.module(SOURCE)?.kernel("mix")).transpose()?;
        let [next, previous] = [1, comm.size() - 1].map(|by| (comm.rank() + by) % comm.size());
        for (index, &op) in ops.iter().enumerate() {
            let name = format!("op{index}");
            match op {
                Op::Device(indices, delay) => {
                    let ([a, b, to], kernel) = (indices.map(|cell| cells[cell]), kernel.clone());
                    program.device(&name).reads(a).reads(b).writes(to).run_or_launch(
                        move |op| {
                            std::thread::sleep(Duration::from_micros(delay.into()));
                            let to = &mut op.write(to)[0];
                            *to = mix(op.read(a)[0], op.read(b)[0], *to);
                        },
                        // SAFETY: the types are the kernel's, and it reaches one element of each.
                        move |op| unsafe {
                            op.launch(
                                kernel.as_ref().expect("on a GPU"),
                                [1; 3],
                                [1; 3],
                                [&op.read(a), &op.read(b), &op.write(to), &delay],
                            )
                        },
                    )
                }
                Op::Host(indices) => {
                    let [a, b, to] = indices.map(|cell| cells[cell]);
                    program.host(&name).reads(a).reads(b).writes(to).run(move |op| {
                        let to = &mut op.write(to)[0];
                        *to = mix(op.read(a)[0], op.read(b)[0], *to);
                    })
                }
                Op::Copy([from, to]) => program.copy(&name, cells[from], cells[to]),
                Op::Pass(indices) => {
                    let [from, to] = indices.map(|cell| cells[cell]);
                    program
                        .post(&name, &name)
                        .reads(from)
                        .writes(to)
                        .run(move |op| op.send(from, next).and(op.receive(to, previous)));
                    program.wait(&format!("wait{index}"), &name)
                }
            };
        }
        if runs_ahead {
            program.run_ahead();
        }
        Ok(Self { ops, cells, expected, step: program.build()? })
    }

    /// Takes what is expected one step on.
    fn expect_a_step(&mut self) {
        for &op in &self.ops {
            let before = self.expected.clone();
            for (rank, cells) in self.expected.iter_mut().enumerate() {
                match op {
                    Op::Device([a, b, to], _) | Op::Host([a, b, to]) => cells[to] = mix(cells[a], cells[b], cells[to]),
                    Op::Copy([from, to]) => cells[to] = cells[from],
                    Op::Pass([from, to]) => cells[to] = before[(rank + before.len() - 1) % before.len()][from],
                }
            }
        }
    }

    /// Compares the cells with what one more step should have made of them.
    pub fn verify(&mut self) -> Result<(), Error> {
        self.expect_a_step();
        self.compare()
    }

    fn compare(&mut self) -> Result<(), Error> {
        for (&cell, expected) in self.cells.iter().zip(self.expected[self.step.comm().rank()]) {
            assert_eq!(
                self.step.buffers().to_vec(cell)?,
                [expected],
                "under {:?}",
                self.step.graph().describe(self.step.schedule())
            );
        }
        Ok(())
    }
}

/// Runs `programs` random programs, on one to three ranks. A few are checked, tuned, and tuned while running.
pub fn run(cuda: bool, programs: u64) -> Result<(), Error> {
    let rank = |comm: Comm, seed: u64| {
        let mut trial = Trial::new(&comm, crate::open(&comm, cuda)?.as_ref(), seed)?;
        for schedule in crate::schedules(&trial.step, seed, 12) {
            trial.step.load(&schedule)?;
            trial.step.run()?;
            trial.verify()?;
        }
        if !seed.is_multiple_of(10) {
            return Ok(());
        }
        assert_eq!(Tuner::on(&mut trial.step).check()?, [""; 0]);
        if let Some(run) = Tuner::on(&mut trial.step).trials(6).race_rounds(10).tune()? {
            assert_eq!(run.timed().count(), run.trials.len());
            let profile = &run.summary.expect("it ended").profiles[&0][comm.size() - 1];
            for (action, ran) in run.trials[0].schedule.actions.iter().zip(&profile.device) {
                assert_eq!(action.op().and(action.stream()).is_some(), ran.is_some_and(|ran| ran.start <= ran.end));
            }
        }
        let mut online = Tuner::on(&mut trial.step).online(40)?;
        (0..40).try_for_each(|_| online.step(&mut trial.step).and_then(|()| trial.verify()))?;
        assert!(online.is_settled());
        Ok(())
    };
    (0..programs).try_for_each(|seed| khumbu::launch(1 + seed as usize % 3, |comm| rank(comm, seed)).map(drop))
}

/// The same for rows of steps that run ahead. A few programs are tuned.
pub fn run_ahead(cuda: bool, programs: u64) -> Result<(), Error> {
    let rank = |comm: Comm, seed: u64| {
        let mut trial = Trial::declare(&comm, crate::open(&comm, cuda)?.as_ref(), seed, true)?;
        for (turn, schedule) in crate::schedules(&trial.step, seed, 8).iter().enumerate() {
            trial.step.load(schedule)?;
            for _ in 0..2 + turn {
                trial.step.launch()?;
                trial.expect_a_step();
            }
            trial.step.finish()?;
            trial.compare()?;
        }
        if seed.is_multiple_of(10) {
            let run = Tuner::on(&mut trial.step).trials(6).race_rounds(0).tune()?;
            assert!(run.is_none_or(|run| run.timed().count() == run.trials.len()));
            trial.compare()?;
        }
        Ok(())
    };
    (0..programs).try_for_each(|seed| khumbu::launch(1 + seed as usize % 3, |comm| rank(comm, seed)).map(drop))
}
