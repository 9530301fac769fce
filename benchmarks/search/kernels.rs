//! Parameter tuning on recordings of real GPU kernels, against Kernel Tuner and Optuna.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Instant;

use khumbu::graph::{Graph, Kind, OpSpec, Parameter, Process, Space, Spec};
use khumbu::search::Solver;
use khumbu_testkit::data;
use serde_json::Value;

use crate::{Figures, mean, search};

/// The numbers of trials after which the best speed so far is noted.
const COUNTS: [usize; 3] = [25, 50, 100];

/// For each recording, the mean share of the best speed after each of [`COUNTS`].
type Shares = BTreeMap<String, Vec<f64>>;

/// Every valid configuration of one kernel, timed on one GPU.
pub struct Kernel {
    name: String,
    pub space: Space,
    /// The seconds of each configuration; `None` if it failed.
    times: HashMap<Vec<Option<usize>>, Option<f64>>,
    best: f64,
}

impl Kernel {
    /// Reads a gzipped Kernel Tuner cache, whose name starts with that of a kernel in constraints.json.
    fn read(path: &Path) -> Self {
        let name = path.file_name().unwrap().to_string_lossy().replace(".json.gz", "");
        let text = BufReader::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
        let cache: Value = serde_json::from_reader(text).unwrap();
        let mut constraints: HashMap<String, Vec<String>> =
            serde_json::from_str(include_str!("constraints.json")).unwrap();
        let names: Vec<String> = serde_json::from_value(cache["tune_params_keys"].clone()).unwrap();
        let values = |name: &String| &cache["tune_params"][name];

        let (mut spec, mut op) = (Spec::new(&name), OpSpec::new("kernel", Kind::Device));
        spec.constraints =
            constraints.remove(name.split('-').next().unwrap()).expect("constraints.json has the kernel");
        spec.parameters = names
            .iter()
            .map(|name| Parameter::new(name, serde_json::from_value(values(name).clone()).unwrap()))
            .collect();
        op.parameters.clone_from(&names);
        spec.ops.push(op);
        let space = Space::new(&Graph::new(spec).unwrap(), 1).unwrap();

        let timed = |entry: &Value| {
            let index = |name: &String| values(name).as_array().unwrap().iter().position(|value| *value == entry[name]);
            (names.iter().map(index).collect(), entry["time"].as_f64().map(|milliseconds| milliseconds * 1e-3))
        };
        let times: HashMap<_, _> = cache["cache"].as_object().unwrap().values().map(timed).collect();
        assert_eq!(space.orders().count, times.len().to_string(), "the constraints leave just what was recorded");
        Self { name, space, best: times.values().flatten().copied().fold(f64::INFINITY, f64::min), times }
    }

    /// The share of the best speed after each trial, of which the first is the baseline. It ends early if `solver` is done and `may_stop`.
    pub fn tune(&self, solver: &mut dyn Solver, trials: usize, may_stop: bool) -> Vec<f64> {
        let (mut schedule, mut fastest, mut shares) =
            (self.space.graph().default_schedule(), f64::INFINITY, Vec::new());
        loop {
            let seconds = self.times[&schedule.choices];
            solver.observe(&schedule, seconds);
            fastest = fastest.min(seconds.unwrap_or(f64::INFINITY));
            shares.push(self.best / fastest);
            if shares.len() == trials || may_stop && solver.is_done() == Some(true) {
                return shares;
            }
            schedule = solver.propose().expect("the space is large enough");
        }
    }
}

pub fn read_all() -> Vec<Kernel> {
    let Some(folder) = data("kernels") else { return Vec::new() };
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(".json.gz"));
    paths.sort();
    paths.iter().map(|path| Kernel::read(path)).collect()
}

/// Prints a solver's row, and returns its means over the recordings, in percent.
fn row(solver: &str, shares: &Shares) -> Vec<f64> {
    let overall: Vec<f64> =
        mean(&shares.values().cloned().collect::<Vec<_>>()).iter().map(|share| 100.0 * share).collect();
    let cells = |shares: &Vec<f64>| shares.iter().map(|share| format!("{:4.0}", 100.0 * share)).collect::<String>();
    let each: Vec<String> = shares.values().map(cells).collect();
    println!("{solver:32}{:6.1}{:6.1}{:6.1}  |{}", overall[0], overall[1], overall[2], each.join(" |"));
    overall
}

/// Compares the solvers. `peers` is the file that peers.py wrote, if it was run.
pub fn compare(figures: &mut Figures, seeds: u64, peers: Option<&Path>) {
    let kernels = read_all();
    if kernels.is_empty() {
        return;
    }
    let names: Vec<&str> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
    println!("\nGPU kernels, replayed: percent of the best speed after {COUNTS:?} trials, {seeds} seeds");
    println!("the mean, then {}", names.join(", "));
    let shares = |solver: &str| -> Shares {
        let run = |kernel: &Kernel, seed| {
            let shares = kernel.tune(&mut *search(solver, seed).build(kernel.space.clone()), COUNTS[2], false);
            COUNTS.iter().map(|count| shares[count - 1]).collect()
        };
        let each = |kernel: &Kernel| {
            (kernel.name.clone(), mean(&(0..seeds).map(|seed| run(kernel, seed)).collect::<Vec<_>>()))
        };
        kernels.iter().map(each).collect()
    };
    let start = Instant::now();
    let ours = row("guided", &shares("guided"));
    let milliseconds = start.elapsed().as_secs_f64() * 1e3 / (kernels.len() * COUNTS[2]) as f64 / seeds as f64;
    row("random", &shares("random"));
    figures.extend(COUNTS.iter().zip(&ours).map(|(count, &percent)| (format!("kernels_percent_{count}"), percent)));
    figures.insert("kernels_proposal_ms".into(), milliseconds);

    let peers: BTreeMap<String, Shares> = match peers {
        Some(path) => serde_json::from_reader(File::open(path).unwrap()).unwrap(),
        None => BTreeMap::new(),
    };
    for (peer, shares) in &peers {
        let theirs = row(peer, shares);
        let program = peer.split(' ').next().unwrap();
        // A peer counts with its best strategy at each number of trials.
        for ((count, ours), theirs) in COUNTS.iter().zip(&ours).zip(theirs) {
            let ratio = figures.entry(format!("{program}_{count}")).or_insert(f64::INFINITY);
            *ratio = ratio.min(ours / theirs);
        }
    }
    println!("a guided proposal takes {milliseconds:.1} ms");
}

/// How the search does when it decides for itself when to stop.
pub fn stopping(figures: &mut Figures, seeds: u64) {
    /// More than the default limit of `khumbu tune`, so that it is the solver that stops.
    const MOST_TRIALS: usize = 300;
    let mut runs = Vec::new();
    for kernel in read_all() {
        let run = |seed| {
            let shares = kernel.tune(&mut *search("guided", seed).build(kernel.space.clone()), MOST_TRIALS, true);
            vec![shares.len() as f64, 100.0 * shares[shares.len() - 1]]
        };
        let outcome = mean(&(0..seeds).map(run).collect::<Vec<_>>());
        println!("{:24} stops after {:3.0} trials, at {:.1}% of the best speed", kernel.name, outcome[0], outcome[1]);
        runs.push(outcome);
    }
    if !runs.is_empty() {
        figures.extend(["kernels_stop_trials".into(), "kernels_stop_percent".into()].into_iter().zip(mean(&runs)));
    }
}
