//! Loops: every way to cut them gives the declared order's bits, and tuning uses those ways.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use khumbu::graph::{Part, Process, Space};
use khumbu::{Buffer, Comm, Context, Error, Program, Step, Tuner};
use khumbu_testkit::within;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The ghost layers on each side of a field, and so the farthest reach.
const GHOSTS: usize = 3;
const FIELDS: usize = 4;

/// Mixes a value into a hash, so that any stale or early operand changes the result.
pub(crate) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// For one random loop, how often each point of a field was run.
type Counts = Arc<Mutex<Vec<u32>>>;

/// One rank's random program on fields of three dimensions. `shared` gives the same numbers on every rank.
struct Random {
    program: Program,
    shared: SmallRng,
    own: SmallRng,
    shape: [usize; 3],
    fields: Vec<Buffer<u64>>,
    total: Buffer<u64>,
    /// Each with the points that it should run.
    loops: Vec<(Counts, [Range<usize>; 3])>,
}

fn points(ranges: &[Range<usize>; 3]) -> Vec<[usize; 3]> {
    let [a, b, c] = ranges;
    a.clone().flat_map(|a| b.clone().flat_map(move |b| c.clone().map(move |c| [a, b, c]))).collect()
}

impl Random {
    fn new(comm: &Comm, seed: u64) -> Self {
        let (mut shared, mut own) =
            (SmallRng::seed_from_u64(seed), SmallRng::seed_from_u64(mix(seed, comm.rank() as u64)));
        // Ranks divide one dimension, unequally. Some are so thin there that their loops have no core.
        let (divided, mut shape) = (shared.random_range(0..3), [0; 3].map(|_| shared.random_range(1..3)));
        shape[shared.random_range(0..3)] = shared.random_range(12..18);
        shape[divided] = if own.random_bool(0.15) { GHOSTS } else { own.random_range(14..26) };
        let shape = shape.map(|length| length + 2 * GHOSTS);
        let mut program = Program::new("random", comm);
        let mut field = |index| {
            let values = (0..shape.iter().product()).map(|_| own.random()).collect();
            program.grid(&format!("field{index}"), shape, values)
        };
        let fields = (0..FIELDS).map(&mut field).collect();
        let total = program.buffer("total", vec![0]);
        let mut random = Self { program, shared, own, shape, fields, total, loops: Vec::new() };
        for index in 0..random.shared.random_range(2..10) {
            let name = format!("op{index}");
            match random.shared.random_range(0..10) {
                0 | 1 => random.exchange(&name, divided),
                2 => random.periodic_copy(&name),
                3 => random.mapped_loop(&name),
                _ => random.stencil(&name),
            }
        }
        random
    }

    fn field(&mut self) -> usize {
        self.shared.random_range(0..FIELDS)
    }

    fn inner(&self, dimension: usize) -> Range<usize> {
        GHOSTS..self.shape[dimension] - GHOSTS
    }

    /// Returns what a body calls with each point that it runs.
    fn counter(&mut self, ranges: &[Range<usize>; 3]) -> impl Fn([usize; 3]) + use<> {
        let (counts, shape) = (Arc::new(Mutex::new(vec![0; self.shape.iter().product()])), self.shape);
        self.loops.push((Arc::clone(&counts), ranges.clone()));
        move |[a, b, c]| counts.lock().unwrap()[(a * shape[1] + b) * shape[2] + c] += 1
    }

    /// A loop with one to three indices in any order, which updates a field in place from a box of another.
    fn stencil(&mut self, name: &str) {
        let target = self.field();
        let source = self.fields[(target + self.shared.random_range(1..FIELDS)) % FIELDS];
        let (target, total, adds) = (self.fields[target], self.total, self.shared.random_bool(0.3));
        let mut dimensions = vec![0, 1, 2];
        dimensions.rotate_left(self.shared.random_range(0..3));
        dimensions.truncate(self.shared.random_range(1..=5).min(3));
        let far = if self.shared.random_bool(0.3) { GHOSTS as i64 } else { 1 };
        let offsets = [0; 3].map(|_| [0; 2].map(|_| self.shared.random_range(-far..=far)));
        let offsets = offsets.map(|[a, b]| a.min(b)..a.max(b) + 1);
        let mut all = [0, 1, 2].map(|dimension| self.inner(dimension));
        // Along its first index it may run up to the buffer's ends, and clamp or wrap there, and it may have an order.
        let (first, length) = (dimensions[0], self.shape[dimensions[0]] as i64);
        let (ends, has_order) = (["clamp", "wrap"].get(self.shared.random_range(0..8)), self.shared.random_bool(0.15));
        if ends.is_some() {
            all[first] = 0..self.shape[first];
        }
        if self.own.random_bool(0.05) {
            all[dimensions[0]].end = GHOSTS;
        }

        let region = |offsets: &[Range<i64>; 3], ends: Option<&&str>| {
            let along = |dimension: usize| {
                let (index, Range { start, end }) = (["k", "j", "i"][dimension], &offsets[dimension]);
                match dimensions.contains(&dimension) {
                    true if let Some(ends) = ends.filter(|_| dimension == first) => {
                        format!("{ends}({index}{start:+}:{index}{end:+})")
                    }
                    true => format!("{index}{start:+}:{index}{end:+}"),
                    false => format!("{}:{}", all[dimension].start as i64 + start, all[dimension].end as i64 + end - 1),
                }
            };
            [0, 1, 2].map(along).join(", ")
        };
        let (reads, writes, count) = (region(&offsets, ends), region(&[0..1, 0..1, 0..1], None), self.counter(&all));
        let indices: Vec<_> =
            dimensions.iter().map(|&dimension| (["k", "j", "i"][dimension], all[dimension].clone())).collect();
        let near = points(&offsets.map(|range| (range.start + 3) as usize..(range.end + 3) as usize));
        let body = move |op: &Context, ranges: &[Range<usize>]| {
            let mut own = all.clone();
            dimensions.iter().zip(ranges).for_each(|(&dimension, range)| own[dimension] = range.clone());
            let (from, mut to, mut sum) = (op.view(op.reach(source)), op.view_mut(op.reach(target)), 0);
            for point in points(&own) {
                let place = |d: usize, near: usize| match ((point[d] + near) as i64 - GHOSTS as i64, ends) {
                    (place, Some(&"clamp")) if d == first => place.clamp(0, length - 1) as usize,
                    (place, _) if d == first => place.rem_euclid(length) as usize,
                    (place, _) => place as usize,
                };
                let operands = near.iter().map(|near| from[[0, 1, 2].map(|d| place(d, near[d]))]);
                to[point] = operands.fold(to[point], mix);
                sum += to[point] >> 40;
                count(point);
            }
            if has_order {
                let total = &mut op.write(total)[0];
                *total = own[first].clone().fold(*total, |total, value| mix(total, value as u64) >> 1);
            } else if adds {
                op.accumulate(total)[0].add(sum);
            }
        };
        macro_rules! declare {
            ($($index:literal),*) => {{
                let each = self.program.loop_over(name, [$(indices[$index].clone()),*]);
                let each = each.reads(source, &reads).writes(target, &writes);
                let each = match (has_order, adds) {
                    (true, _) => each.writes(total, "").in_order(indices[0].0),
                    (_, true) => each.accumulates(total, ""),
                    _ => each,
                };
                each.run(move |op, ranges| body(op, &ranges));
            }};
        }
        match indices.len() {
            1 => declare!(0),
            2 => declare!(0, 1),
            _ => declare!(0, 1, 2),
        }
    }

    /// A loop over the first dimension, which reads up to three nearby planes through a map.
    fn mapped_loop(&mut self, name: &str) {
        let target = self.field();
        let (target, source) = (self.fields[target], self.fields[(target + 1) % FIELDS]);
        let (mut offsets, mut planes) = (vec![0], Vec::new());
        for row in 0..self.inner(0).end {
            for _ in 0..self.own.random_range(0..4) {
                planes.push(self.own.random_range(row.saturating_sub(2)..row + 3));
            }
            offsets.push(planes.len());
        }
        self.program.map(name, &offsets, &planes);
        let all = [self.inner(0), self.inner(1), self.inner(2)];
        let count = self.counter(&all);
        let each = self.program.loop_over(name, [("k", all[0].clone())]);
        each.reads(source, &format!("{name}(k), 3:-3, 3:-3")).writes(target, "k, 3:-3, 3:-3").run(move |op, [rows]| {
            let (from, mut to) = (op.view(op.reach(source)), op.view_mut(op.reach(target)));
            for point @ [k, j, i] in points(&[rows, all[1].clone(), all[2].clone()]) {
                to[point] =
                    planes[offsets[k]..offsets[k + 1]].iter().map(|&plane| from[[plane, j, i]]).fold(to[point], mix);
                count(point);
            }
        });
    }

    /// The first ghost layers along a dimension, and the last inner ones, which wrap around to them.
    fn layers(&mut self, dimension: usize) -> [[Range<usize>; 3]; 2] {
        let depth = self.shared.random_range(1..=GHOSTS);
        let (inner, upwards) = (self.inner(dimension), self.shared.random_bool(0.5));
        let depth = depth.min(inner.len());
        let starts = if upwards { [inner.end - depth, inner.start - depth] } else { [inner.start, inner.end] };
        starts.map(|start| {
            [0, 1, 2].map(|other| if other == dimension { start..start + depth } else { self.inner(other) })
        })
    }

    fn periodic_copy(&mut self, name: &str) {
        let (field, dimension) = (self.field(), self.shared.random_range(0..3));
        let (field, [edge, ghost]) = (self.fields[field], self.layers(dimension));
        let [from, to] = [&edge, &ghost].map(|ranges| field.region(ranges.clone()));
        self.program.device(name).reads(from).writes(to).run(move |op| {
            let (from, mut to) = (op.view(from), op.view_mut(to));
            points(&edge).into_iter().zip(points(&ghost)).for_each(|(edge, ghost)| to[ghost] = from[edge]);
        });
    }

    fn exchange(&mut self, name: &str, dimension: usize) {
        let field = self.field();
        let (field, [edge, ghost]) = (self.fields[field], self.layers(dimension));
        let [from, to] = [&edge, &ghost].map(|ranges| field.region(ranges.clone()));
        let (rank, ranks) = (self.program.comm().rank(), self.program.comm().size());
        let [outgoing, incoming] =
            ["out", "in"].map(|side| self.program.buffer(&format!("{name}_{side}"), vec![0; from.len()]));
        self.program.device(&format!("{name}_pack")).reads(from).writes(outgoing).run(move |op| {
            let from = op.view(from);
            op.write(outgoing).iter_mut().zip(points(&edge)).for_each(|(packed, point)| *packed = from[point]);
        });
        // The ranks form a line, so the first receives nothing and the last sends nothing, unless it is alone.
        self.program.post(name, name).reads(outgoing).writes(incoming).run(move |op| {
            (rank > 0 || ranks == 1).then(|| op.receive(incoming, rank.saturating_sub(1))).transpose()?;
            (rank + 1 < ranks || ranks == 1).then(|| op.send(outgoing, (rank + 1) % ranks)).transpose().map(drop)
        });
        self.program.wait(&format!("{name}_done"), name);
        if rank > 0 || ranks == 1 {
            self.program.device(&format!("{name}_unpack")).reads(incoming).writes(to).run(move |op| {
                let mut to = op.view_mut(to);
                op.read(incoming).iter().zip(points(&ghost)).for_each(|(packed, point)| to[point] = *packed);
            });
        }
    }
}

/// Runs sampled schedules of one random program. Returns the parts that their pieces had, with how many loops.
fn agrees_with_the_declared_order(comm: &Comm, seed: u64) -> Result<Vec<(Part, usize)>, Error> {
    let Random { program, mut shared, shape, mut fields, total, loops, .. } = Random::new(comm, seed);
    fields.push(total);
    let mut step = program.build()?;
    let state = |step: &mut Step| Vec::from_iter(fields.iter().map(|&field| step.buffers().get(field).to_vec()));
    let start = state(&mut step);
    step.run()?;
    let (expected, graph, mut seen) = (state(&mut step), step.graph().clone(), Vec::new());
    let space = Space::new(&graph, 2)?;
    for _ in 0..8 {
        let schedule = space.sample(&mut |count| shared.random_range(0..count));
        fields.iter().zip(&start).for_each(|(&field, start)| step.buffers().get_mut(field).copy_from_slice(start));
        loops.iter().for_each(|(counts, _)| counts.lock().unwrap().fill(0));
        step.load(&schedule)?;
        step.run()?;
        let cuts = graph.describe_loops(&schedule.choices);
        assert!(state(&mut step) == expected, "seed {seed}, rank {}: other bits with {cuts:?}", comm.rank());
        for (counts, ranges) in &loops {
            let mut wanted = vec![0; shape.iter().product()];
            points(ranges).into_iter().for_each(|[a, b, c]| wanted[(a * shape[1] + b) * shape[2] + c] = 1);
            assert!(*counts.lock().unwrap() == wanted, "seed {seed}: not each once with {cuts:?}");
        }
        let pieces = schedule.order().into_iter().filter_map(|issue| graph.piece(issue.op));
        seen.extend(pieces.map(|piece| (piece.part, piece.loops.len())));
    }
    Ok(seen)
}

#[test]
fn every_sampled_schedule_of_random_loops_runs_each_iteration_once_and_gives_the_declared_bits() {
    let seeds = std::env::var("KHUMBU_LOOP_SEEDS").map_or(36, |seeds| seeds.parse().unwrap());
    let of_seed = |seed: u64| khumbu::launch(1 + seed as usize % 3, |comm| agrees_with_the_declared_order(&comm, seed));
    let seen: Vec<_> = within(600, move || (0..seeds).flat_map(|seed| of_seed(seed).unwrap().remove(0)).collect());
    for part in [Part::EarlyRim, Part::Core, Part::TiledCore, Part::LateRim] {
        let through_several = seen.iter().filter(|seen| seen.0 == part && seen.1 > 1).count();
        assert!(through_several >= 2, "only {through_several} pieces were a {part:?} of several loops");
    }
}

#[test]
fn random_loops_give_the_declared_bits_when_their_steps_run_ahead() {
    let agrees = |comm: &Comm, seed: u64| {
        let Random { mut program, mut shared, mut fields, total, .. } = Random::new(comm, seed);
        let corner = |field: usize| fields[field].region([0..1, 0..1, 0..1]);
        program.device("use").reads(corner(0)).reads(corner(1)).run(|_| ());
        program.swap_each_step(fields[0], fields[1]);
        program.run_ahead();
        fields.push(total);
        let mut step = program.build()?;
        let state = |step: &mut Step| Vec::from_iter(fields.iter().map(|&field| step.buffers().get(field).to_vec()));
        let start = state(&mut step);
        (0..3).try_for_each(|_| step.run())?;
        let (expected, space) = (state(&mut step), Space::new(step.graph(), 2)?);
        for _ in 0..3 {
            fields.iter().zip(&start).for_each(|(&field, start)| step.buffers().get_mut(field).copy_from_slice(start));
            step.load(&space.sample(&mut |count| shared.random_range(0..count)))?;
            (0..3).try_for_each(|_| step.launch())?;
            step.finish()?;
            assert!(state(&mut step) == expected, "seed {seed}, rank {}: other bits", comm.rank());
        }
        Ok(())
    };
    within(600, move || {
        (0..15).for_each(|seed| drop(khumbu::launch(1 + seed % 3, |comm| agrees(&comm, seed as u64)).unwrap()))
    });
}

/// Launches random numbers of steps under sampled schedules. Returns how many of those ran steps together.
fn agrees_when_steps_run_together(comm: &Comm, seed: u64) -> Result<usize, Error> {
    let Random { mut program, mut shared, mut fields, total, loops, .. } = Random::new(comm, seed);
    (0..seed as usize % 3).for_each(|field| program.swap_each_step(fields[field], fields[field + 1]));
    program.run_ahead_by(5);
    fields.push(total);
    let mut step = program.build()?;
    let state = |step: &mut Step| {
        let counts = loops.iter().map(|(counts, _)| counts.lock().unwrap().iter_mut().map(std::mem::take).collect());
        (
            Vec::from_iter(fields.iter().map(|&field| step.buffers().get(field).to_vec())),
            Vec::<Vec<u32>>::from_iter(counts),
        )
    };
    let (start, graph) = (state(&mut step).0, step.graph().clone());
    let space = Space::new(&graph, 2)?;
    let mut schedules = Vec::from_iter((0..16).map(|_| space.sample(&mut |count| shared.random_range(0..count))));
    schedules.retain(|schedule| graph.steps_together(&schedule.choices) > 1);
    schedules.truncate(3);
    let (launches, mut expected) = (shared.random_range(2..8), None);
    for schedule in [&graph.default_schedule()].into_iter().chain(&schedules) {
        fields.iter().zip(&start).for_each(|(&field, start)| step.buffers().get_mut(field).copy_from_slice(start));
        step.load(schedule)?;
        (0..launches).try_for_each(|_| step.launch())?;
        step.run()?;
        let (own, cuts) = (state(&mut step), graph.describe_loops(&schedule.choices));
        assert!(own == *expected.get_or_insert(own.clone()), "seed {seed}, rank {}: {cuts:?}", comm.rank());
    }
    Ok(schedules.len())
}

#[test]
fn any_number_of_launches_gives_the_declared_bits_when_steps_run_together() {
    let seeds = std::env::var("KHUMBU_LOOP_SEEDS").map_or(18, |seeds| seeds.parse().unwrap());
    let of_seed = |seed: u64| khumbu::launch(1 + seed as usize % 2, |comm| agrees_when_steps_run_together(&comm, seed));
    let together: usize = within(600, move || (0..seeds).map(|seed| of_seed(seed).unwrap()[0]).sum());
    assert!(together >= 12, "only {together} schedules ran steps together");
}

/// Two loops whose bodies are slow unless the second follows the first within a few rows, as with a small cache.
fn cached(comm: &Comm, loops: usize) -> (Program, Buffer<f64>) {
    let mut program = Program::new("cached", comm);
    let u = program.grid("u", [256, 2048], vec![0.0; 256 * 2048]);
    for index in 0..loops {
        program.loop_over(&format!("add{index}"), [("j", 0..256)]).writes(u, "j, 0:1").run(move |op, [rows]| {
            let mut u = op.view_mut(op.reach(u));
            if rows.len() > 64 {
                std::thread::sleep(Duration::from_micros(40_000 / loops as u64));
            }
            rows.for_each(|j| u[[j, 0]] += 1.0);
        });
    }
    (program, u)
}

#[test]
fn the_first_trials_fuse_forty_loops() {
    within(120, || {
        let mut step = cached(&Comm::alone(), 40).0.build().unwrap();
        let run = Tuner::on(&mut step).trials(5).tune().unwrap().unwrap();
        let cuts = run.graph.describe_loops(&step.schedule().choices).concat();
        assert!(cuts.contains("run together in tiles of"), "{cuts:?}");
    });
}

#[test]
fn tuning_in_a_time_loop_cuts_loops_without_being_told_that_it_may() {
    within(120, || {
        let (program, u) = cached(&Comm::alone(), 2);
        let mut step = program.build().unwrap();
        let mut online = Tuner::on(&mut step).online(150).unwrap();
        (0..160).for_each(|_| online.step(&mut step).unwrap());
        assert!(!step.graph().describe_loops(&step.schedule().choices).is_empty());
        assert!(step.buffers().get(u).iter().step_by(2048).all(|&sum| sum == 320.0));
    });
}

#[test]
fn a_body_reaches_only_its_own_iterations() {
    let mut program = Program::new("greedy", &Comm::alone());
    let u = program.buffer("u", vec![0.0; 64]);
    program.loop_over("fill", [("i", 0..64)]).writes(u, "i").run(move |op, _| op.write(u).fill(1.0));
    let mut step = program.build().unwrap();
    step.run().unwrap();
    let graph = step.graph().clone();
    let tiled = graph.likely_cuts(&step.schedule().choices).remove(0);
    let order = [khumbu::graph::Issue { op: graph.dag(&tiled).ops()[0], stream: Some(0) }];
    step.load(&graph.place(tiled, &order)).unwrap();
    assert!(step.run().unwrap_err().to_string().contains("did not declare"));
}

#[test]
fn mistakes_in_a_loop_are_refused_on_every_rank() {
    let refusal = |declare: fn(&mut Program, Buffer<f64>)| {
        let built = khumbu::launch(2, |comm| {
            let mut program = Program::new("wrong", &comm);
            let u = program.buffer("u", vec![0.0; 8 + comm.rank()]);
            declare(&mut program, u);
            Ok::<_, Error>(program.build().err().expect("it is refused").to_string())
        });
        built.unwrap().remove(1)
    };
    let beyond = refusal(|program, u| _ = program.loop_over("a", [("i", 0..8)]).reads(u, "i+1").run(|_, _| ()));
    assert!(beyond.contains("on rank 0, loop \"a\" reads u[i+1]: at i = 7 it reaches 8"), "{beyond}");
    let mixed = refusal(|program, u| match program.comm().rank() {
        0 => drop(program.loop_over("a", [("i", 0..8)]).writes(u, "i").run(|_, _| ())),
        _ => drop(program.device("a").writes(u).run(|_| ())),
    });
    assert!(mixed.contains("op \"a\" is no loop, but on another rank it is one"), "{mixed}");
}

#[test]
fn a_tuned_cut_loads_at_other_sizes_and_its_bodies_may_use_a_team() {
    let doubling = |length: usize| {
        let mut program = Program::new("doubling", &Comm::alone());
        let u = program.buffer("u", Vec::from_iter((0..length).map(|i| i as f64)));
        program.loop_over("double", [("i", 0..length)]).writes(u, "i").run(move |op, [own]| {
            if own.len() == length {
                std::thread::sleep(Duration::from_millis(50));
            }
            op.pool().range(0..own.len()).for_each_mut(op.write(op.reach(u)), |_, u| *u *= 2.0);
        });
        (program.build().unwrap(), u)
    };
    within(120, move || {
        let folder = tempfile::tempdir().unwrap();
        Tuner::on(&mut doubling(64).0).trials(2).race_rounds(0).out(folder.path()).tune().unwrap();
        // The tuned tile has 16 iterations. The first size offers it among other tiles, and the second only larger ones.
        for (length, tile) in [(128, 16), (512, 32)] {
            let (mut step, u) = doubling(length);
            khumbu::load_schedule(&mut step, folder.path()).unwrap();
            let cuts = step.graph().describe_loops(&step.schedule().choices);
            assert_eq!(cuts, [format!("double runs in tiles of {tile} iterations")]);
            step.run().unwrap();
            assert!(step.buffers().get(u).iter().enumerate().all(|(i, &u)| u == 2.0 * i as f64));
        }
        let refusal = khumbu::load_schedule(&mut doubling(1).0, folder.path()).unwrap_err().to_string();
        assert!(refusal.contains("tuned at another size (\"u\" was"), "{refusal}");
        let refusal = Tuner::on(&mut doubling(512).0).resume(folder.path()).tune().unwrap_err().to_string();
        assert!(refusal.contains("difference in buffers: the run has u as"), "{refusal}");
    });
}
