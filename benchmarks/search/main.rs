//! Every solver side by side. Run it through `scripts/bench search [PART]... [PLOT.svg]`.
//!
//! The parts are `recordings`, `halo`, `staged`, `kernels`, `peers`, `stopping` and `cost`. The slow part `ablation`
//! runs only if it is named.

mod ablation;
mod kernels;
mod plot;
mod staged;

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use khumbu::graph::{Process, Recording, Schedule, Space, Walk};
use khumbu::search::{Search, Solver};
use khumbu_testkit::{Machine, best_order, data, halo, spmv};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

struct Counting;
static BYTES: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.store(BYTES.load(Relaxed).wrapping_add(layout.size()), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.store(BYTES.load(Relaxed).wrapping_sub(layout.size()), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

type Figures = BTreeMap<String, f64>;
/// A title, and for each solver its mean best-so-far after each trial.
type Panel = (String, Vec<Vec<f64>>);

/// The `run` script gives the peers as many seeds.
const KERNEL_SEEDS: u64 = 20;
const STOPPING_SEEDS: u64 = 5;

const SOLVERS: [&str; 6] = ["guided", "mcts min-time", "mcts coverage", "mcts random", "random", "dfs"];

fn search(name: &str, seed: u64) -> Search {
    let (solver, strategy) = name.split_once(' ').unwrap_or((name, "min-time"));
    let mut search = Search::default();
    (search.solver, search.strategy, search.seed) = (solver.parse().unwrap(), strategy.parse().unwrap(), seed);
    search
}

/// After each trial, the true time of the schedule that has measured fastest.
fn best_so_far(solver: &mut dyn Solver, trials: usize, noise: f64, seconds: impl Fn(&Schedule) -> f64) -> Vec<f64> {
    let (mut rng, mut best) = (SmallRng::seed_from_u64(1), (f64::INFINITY, 0.0));
    let trial = |_| {
        let schedule = solver.propose().expect("the space is large enough");
        let truth = seconds(&schedule);
        let measured = truth * (1.0 + noise * rng.sample::<f64, _>(StandardNormal));
        solver.observe(&schedule, Some(measured));
        if measured < best.0 {
            best = (measured, truth);
        }
        best.1
    };
    (0..trials).map(trial).collect()
}

fn mean(curves: &[Vec<f64>]) -> Vec<f64> {
    (0..curves[0].len())
        .map(|trial| curves.iter().map(|curve| curve[trial]).sum::<f64>() / curves.len() as f64)
        .collect()
}

/// One of Tenzing's recordings, and its best time.
fn perlmutter(name: &str) -> Option<(Recording, f64)> {
    let recording = khumbu::store::read_recording(&spmv(), &data(&format!("perlmutter/{name}.csv"))?).unwrap();
    let times = Walk::new(recording.clone()).map(|schedule| recording.measurement(&schedule).unwrap().seconds());
    let best = times.fold(f64::INFINITY, f64::min);
    Some((recording, best))
}

fn recordings(figures: &mut Figures, panels: &mut Vec<Panel>) {
    for name in ["spmv-150000", "spmv-15000"] {
        let Some((recording, best)) = perlmutter(name) else { return };
        let seconds = |schedule: &Schedule| recording.measurement(schedule).unwrap().seconds();
        println!(
            "\n{name}, replayed: mean excess over the best, 20 seeds\n{:16}{:>10}{:>10}",
            "solver", "25 trials", "50 trials"
        );
        let curves = SOLVERS.map(|solver| {
            let run = |seed| {
                best_so_far(&mut *search(solver, seed).build(recording.clone()), 100, 0.0, |s| {
                    100.0 * seconds(s) / best
                })
            };
            let curve: Vec<f64> =
                mean(&(0..20).map(run).collect::<Vec<_>>()).iter().map(|percent| percent - 100.0).collect();
            println!("{solver:16}{:9.2}%{:9.2}%", curve[24], curve[49]);
            curve
        });
        figures.extend([25, 50].map(|trials| (format!("{name}_excess_percent_{trials}"), curves[0][trials - 1])));
        let run = |seed| best_so_far(&mut *search("guided", seed).build(recording.clone()), 50, 0.0, seconds)[49];
        let excesses = Vec::from_iter((0..300).map(|seed| 100.0 * (run(seed) / best - 1.0)));
        let (average, worst) = (excesses.iter().sum::<f64>() / 300.0, excesses.iter().copied().fold(0.0, f64::max));
        println!("over 300 seeds, guided is {average:.3}% over after 50 trials, and {worst:.2}% at worst");
        figures.insert(format!("{name}_worst_excess_percent_50"), worst);
        panels.push((format!("{name}, replayed: % over the best"), curves.into()));
    }
}

fn synthetic(figures: &mut Figures, panels: &mut Vec<Panel>) {
    const SEEDS: u64 = 4;
    let space = Space::new(&halo(6), 3).unwrap();
    let machines: Vec<_> = (0..5).map(|seed| Machine::new(space.graph(), seed)).collect();
    let run = |solver, machine: &Machine, seed, trials| {
        best_so_far(&mut *search(solver, seed).build(space.clone()), trials, 0.005, |s| machine.seconds(s))
    };
    println!("\nhalo on 3 streams, simulated: time saved after 150 trials against the best of 2,000 random schedules");
    println!("{:16}{:>8}{:>8}   each machine, {SEEDS} seeds", "solver", "mean", "worst");
    let curves = SOLVERS.map(|solver| {
        let excess = |(machine, seed)| {
            let random = run("random", machine, 100 + seed, 2000)[1999];
            run(solver, machine, seed, 150).iter().map(|seconds| 100.0 * (seconds / random - 1.0)).collect()
        };
        let runs: Vec<Vec<f64>> =
            machines.iter().flat_map(|machine| (0..SEEDS).map(move |seed| (machine, seed))).map(excess).collect();
        let (curve, worst) = (mean(&runs), runs.iter().map(|run| -run[149]).fold(f64::INFINITY, f64::min));
        let each: String = runs.chunks(SEEDS as usize).map(|runs| format!("{:7.1}%", -mean(runs)[149])).collect();
        println!("{solver:16}{:7.1}%{worst:7.1}% {each}", -curve[149]);
        if solver == "guided" {
            figures.extend([("halo_gain_percent".into(), -curve[149]), ("halo_worst_gain_percent".into(), worst)]);
        }
        curve
    });
    let ceiling = |machine: &Machine| {
        let random = (0..SEEDS).map(|seed| run("random", machine, 100 + seed, 2000)[1999]).sum::<f64>() / SEEDS as f64;
        100.0
            * (1.0
                - best_order(&space, &space.graph().default_schedule(), 200_000, |schedule| machine.seconds(schedule))
                    / random)
    };
    let ceilings: Vec<f64> = machines.iter().map(ceiling).collect();
    let each: String = ceilings.iter().map(|gain| format!("{gain:7.1}%")).collect();
    println!("{:16}{:7.1}%{:8} {each}", "200,000 trials", ceilings.iter().sum::<f64>() / 5.0, "");
    panels.push(("halo, simulated: % over the best of 2,000 random".into(), curves.into()));
}

fn cost(figures: &mut Figures) {
    let space = Space::new(&halo(6), 3).unwrap();
    let machine = Machine::new(space.graph(), 0);
    let mut guided = search("guided", 0).build(space.clone());
    println!("\nguided on the halo: milliseconds a proposal, over the last 50");
    for (more, total) in [(100, 150), (2800, 3000)] {
        best_so_far(&mut *guided, more, 0.005, |schedule| machine.seconds(schedule));
        let start = Instant::now();
        best_so_far(&mut *guided, 50, 0.005, |schedule| machine.seconds(schedule));
        let each = start.elapsed().as_secs_f64() * 1e3 / 50.0;
        println!("{total:5} trials {each:6.1}");
        figures.insert(format!("proposal_ms_{total}"), each);
    }

    let (spmv, start) = (Space::new(&spmv(), 2).unwrap(), Instant::now());
    let count: usize = (0..100).map(|_| Walk::new(spmv.clone()).map(std::hint::black_box).count()).sum();
    figures.insert("schedules_per_second".into(), count as f64 / start.elapsed().as_secs_f64());
    println!("\nlisting SpMV: {:.0} schedules a second", figures["schedules_per_second"]);

    println!("\nmcts on a halo of 3 streams\n{:>6}{:>10}{:>14}{:>13}", "ops", "rollouts", "iterations/s", "bytes each");
    for (faces, iterations) in [(6, 50_000), (63, 2000), (633, 50)] {
        for keep in [false, true] {
            let graph = halo(faces);
            let mut options = search("mcts", 0);
            options.keep_rollouts = keep;
            let mut solver = options.build(Space::new(&graph, 3).unwrap());
            solver.propose();
            let (bytes, start) = (BYTES.load(Relaxed), Instant::now());
            // A cheap stand-in for a time, so that only the search is measured.
            best_so_far(&mut *solver, iterations, 0.005, |schedule| schedule.actions.len() as f64);
            let (rate, bytes) = (
                iterations as f64 / start.elapsed().as_secs_f64(),
                BYTES.load(Relaxed).wrapping_sub(bytes) / iterations,
            );
            let rollouts = if keep { "kept" } else { "dropped" };
            println!("{:6}{rollouts:>10}{rate:14.0}{bytes:13}", graph.ops().len());
            figures.insert(format!("mcts_{}_ops_{rollouts}_per_second", graph.ops().len()), rate);
            figures.insert(format!("mcts_{}_ops_{rollouts}_bytes", graph.ops().len()), bytes as f64);
        }
    }
}

fn main() {
    let (plots, parts): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).filter(|word| word != "--bench").partition(|word| word.ends_with(".svg"));
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|other| other == part);
    let (mut figures, mut panels) = (Figures::new(), Vec::new());
    if wanted("recordings") {
        recordings(&mut figures, &mut panels);
    }
    if wanted("halo") {
        synthetic(&mut figures, &mut panels);
    }
    if wanted("staged") {
        staged::compare(&mut figures);
    }
    if wanted("kernels") || wanted("peers") {
        let peers = std::env::var_os("KHUMBU_PEER").map(std::path::PathBuf::from);
        kernels::compare(&mut figures, KERNEL_SEEDS, peers.as_deref());
    }
    if wanted("stopping") {
        println!("\nwith no budget, replayed, {STOPPING_SEEDS} seeds");
        kernels::stopping(&mut figures, STOPPING_SEEDS);
    }
    if parts.iter().any(|part| part == "ablation") {
        ablation::run();
    }
    if wanted("cost") {
        cost(&mut figures);
    }
    plots.iter().for_each(|path| std::fs::write(path, plot::plot(&panels)).expect("the plot's path is writable"));
    println!("\n{}", serde_json::json!(figures));
}
