//! `khumbu tune`.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use khumbu::collectives::Collective;
use khumbu::graph::{Process, Provenance, Source, Walk, did_you_mean};
use khumbu::search::{Goal, Search, SolverKind};
use khumbu::{Error, Options, Program, Tuner, store};

use crate::command::Shell;
use crate::output::Output;
use crate::signals::Signals;
use crate::sweep::Sweep;
use crate::workload::{self, Device, Workload};
use crate::{file_error, ranks, summary};

/// A sweep races at every size, so each race is short.
const SWEEP_ROUNDS: usize = 30;
/// A sweep's budget for each size, unless the user gives one. No collective has as many methods, so all are measured.
const SWEEP_TRIALS: usize = 100;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// After a signal, a step of more seconds than this is not run again for its checksum.
const SLOW_STEP: f64 = 0.1;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A built-in workload (spmv, halo), a collective (allgather, alltoall, allreduce, bcast, reduce, barrier),
    /// or a graph file with --replay or --command
    target: PathBuf,
    /// Take times from a recording or a run folder, and propose only its schedules
    #[arg(long, value_name = "RECORDING", conflicts_with = "command")]
    replay: Option<PathBuf>,
    /// Time a schedule by running this in the shell. It finds the schedule's path in
    /// KHUMBU_SCHEDULE, and its last line of output is seconds a step
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// Run a workload on this many ranks, as threads [default: 2, or the launcher's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096), conflicts_with_all = ["replay", "command"])]
    ranks: Option<u16>,
    /// The most streams that a schedule may use [default: 2]
    #[arg(long, value_name = "N")]
    streams: Option<String>,
    /// What runs a workload's device ops
    #[arg(long, default_value = "host")]
    device: Device,
    /// guided, mcts, random or dfs [default: guided]
    #[arg(long)]
    solver: Option<String>,
    /// For mcts: min-time, coverage or random [default: min-time]
    #[arg(long, value_name = "NAME")]
    strategy: Option<String>,
    /// For mcts: keep whole rollouts in the tree
    #[arg(long)]
    keep_rollouts: bool,
    /// For guided: spend the trials on speed, or on rules [default: speed]
    #[arg(long)]
    goal: Option<String>,
    /// Stop after this many distinct schedules [default: once more are unlikely to gain 1%, and at most 100 for a graph file]
    #[arg(long, value_name = "N")]
    trials: Option<String>,
    /// Stop searching after this long, such as 30s or 5m [default: at most 8s for a workload]
    #[arg(long)]
    time: Option<String>,
    /// The solver's seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
    /// The schedule to beat
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Start from an earlier run of the same graph, at another size, on other ranks or on another machine
    #[arg(long, value_name = "RUN")]
    from: Option<PathBuf>,
    /// Fix the rounds of the final race; 0 for none [default: 12 or more, by the budget and until it is decided]
    #[arg(long, value_name = "N")]
    race_rounds: Option<String>,
    /// How far a workload's results may be from the baseline's, relatively [default: 1e-9]
    #[arg(long, conflicts_with_all = ["replay", "command"])]
    tolerance: Option<String>,
    /// How long a command or a step may take before it counts as hung [default: 5m]
    #[arg(long)]
    timeout: Option<String>,
    /// The run folder [default: a new one in khumbu-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on from the trials in the run folder, with its solver, seed, limits and total budget unless others are given
    #[arg(long, requires = "out")]
    resume: bool,
    /// For a collective: the bytes in a block at each size, multiples of 8 [default: 8 to 4 MiB, doubling]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = crate::sweep::block_bytes, conflicts_with_all = ["replay", "command"])]
    bytes: Vec<usize>,
    #[command(flatten)]
    workload: workload::Options,
}

/// How the run in `folder` was made. For a sweep, that of its latest size.
fn stored(folder: &Path) -> Option<Provenance> {
    let written = |folder: PathBuf| Some((folder.join("run.json").metadata().ok()?.modified().ok()?, folder));
    let latest = || store::sweep_runs(folder).filter_map(written).max();
    Some(store::read_header(&written(folder.into()).or_else(latest)?.1).ok()?.provenance)
}

/// The machine that a recording's times were measured on. Only a run folder says that.
fn recorded_on(recording: &Path) -> Option<String> {
    let mut made = store::read_header(recording).ok()?.provenance;
    if made.source == Source::Replayed {
        return made.options.remove("recorded on");
    }
    let facts: Vec<_> = made.hardware.iter().map(|(key, value)| format!("{key}: {value}")).collect();
    (!facts.is_empty()).then(|| facts.join("; "))
}

/// The options that the flags give. Those that they leave out are the `stored` run's.
fn options(arguments: &Arguments, stored: &Provenance) -> Result<Options, Error> {
    let (mut options, rollouts) = (Options::default(), arguments.keep_rollouts.then(|| "kept".into()));
    for (key, flag) in [
        ("streams", &arguments.streams),
        ("solver", &arguments.solver),
        ("strategy", &arguments.strategy),
        ("rollouts", &rollouts),
        ("goal", &arguments.goal),
        ("trials", &arguments.trials),
        ("time", &arguments.time),
        ("seed", &arguments.seed),
        ("race_rounds", &arguments.race_rounds),
        ("tolerance", &arguments.tolerance),
        ("timeout", &arguments.timeout),
    ] {
        flag.iter().try_for_each(|value| options.set(key, value))?;
    }
    options.go_on_from(stored);
    let Search { solver, goal, .. } = options.search();
    if (arguments.strategy.is_some() || arguments.keep_rollouts) && solver != SolverKind::Mcts {
        return Err(Error::Input(format!("--strategy and --keep-rollouts are for --solver mcts, not {solver}")));
    }
    if goal != Goal::Speed && solver != SolverKind::Guided {
        return Err(Error::Input(format!("--goal {goal} is for --solver guided, not {solver}")));
    }
    options.baseline.clone_from(&arguments.baseline);
    options.from.clone_from(&arguments.from);
    options.resume = arguments.resume;
    Ok(options)
}

/// A folder in `khumbu-runs` that no other tuning has.
fn new_folder(target: &Path) -> PathBuf {
    let name = target.file_stem().unwrap_or_default().display();
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    Path::new("khumbu-runs").join(format!("{name}-{now}-{}", std::process::id()))
}

/// What every kind of tuning shares.
struct Plan<'a> {
    arguments: &'a Arguments,
    options: Options,
    folder: PathBuf,
    /// The sizes of a sweep.
    bytes: Vec<usize>,
    signals: Signals,
}

impl<'a> Plan<'a> {
    fn new(arguments: &'a Arguments) -> Result<Self, Error> {
        let stored = arguments.out.as_deref().filter(|_| arguments.resume).and_then(stored).unwrap_or_default();
        let options = options(arguments, &stored)?;
        let bytes = match (&arguments.bytes[..], stored.options.get("sizes")) {
            ([], Some(sizes)) => sizes.split(',').filter_map(|size| crate::sweep::block_bytes(size).ok()).collect(),
            (given, _) => given.to_vec(),
        };
        if let (Some(then), Some(now)) = (stored.options.get("timed command"), &arguments.command)
            && then != now
        {
            khumbu::say(format_args!(
                "warning: the run's trials were timed by another command, {then:?}, so their times may not compare"
            ));
        }
        let folder = arguments.out.clone().unwrap_or_else(|| new_folder(&arguments.target));
        Ok(Self { arguments, options, folder, bytes, signals: Signals::handle()? })
    }

    fn timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn configure<S>(&self, tuner: Tuner<S>, folder: &Path) -> Tuner<S> {
        let mut options = self.options.clone();
        // Each size of a sweep has a folder inside the sweep's, and starts from the earlier sweep's run of that size.
        if let Some(size) = folder.file_name().filter(|_| folder != self.folder) {
            let is_sweep = |from: &Path| store::sweep_runs(from).next().is_some();
            options.from = options.from.and_then(|from| {
                if is_sweep(&from) { store::sweep_runs(&from).find(|run| run.ends_with(size)) } else { Some(from) }
            });
        }
        tuner.options(options).out(folder).progress(summary::progress()).stop_on(self.signals.begin())
    }

    fn workload(&self, name: &str) -> Result<Output, Error> {
        let arguments = self.arguments;
        if !arguments.bytes.is_empty() {
            return Err(Error::Input(format!("--bytes is for a collective, not {name}")));
        }
        let load = |ranks| {
            // Loading may take minutes, so what can be refused is refused first.
            if ranks::speaks() && !arguments.resume {
                store::RunFolder::check_free(&self.folder).map_err(file_error)?;
            }
            Workload::load(name, &arguments.workload, ranks).map(|workload| (workload.subject(), workload))
        };
        ranks::on_ranks(arguments.ranks.map(usize::from), load, |comm, (subject, workload)| {
            ranks::require_same(comm, subject)?;
            let gpu = arguments.device.open(comm, &arguments.workload)?;
            let (program, describe) = workload.program(comm, gpu.as_ref())?;
            let tuner = self.configure(Tuner::new(program), &self.folder).about("library", comm.library());
            let tuner = subject.iter().fold(tuner, |tuner, (key, value)| tuner.about(key, value));
            let mut tuned =
                arguments.workload.notes().fold(tuner, |tuner, (key, value)| tuner.note(key, value)).tune()?;
            let is_unmeasured = comm.rank() == 0 && tuned.record().is_none();
            if comm.any(is_unmeasured)? {
                return Ok(summary::unmeasured());
            }
            let slow = tuned.record().and_then(|run| run.best_seconds()) > Some(SLOW_STEP);
            let hurried = comm.any(slow && self.signals.stop.load(Relaxed))?;
            let result = (!hurried).then(|| tuned.run().and_then(|()| describe(&mut tuned))).transpose()?;
            Ok(tuned.record().map(|run| summary::result(run, &self.folder, result)).unwrap_or_default())
        })
    }

    fn collective(&self, collective: Collective) -> Result<Output, Error> {
        let arguments = self.arguments;
        if let Some((option, _)) = arguments.workload.notes().next() {
            return Err(Error::Input(format!("the {option} option is for a workload, not {collective}")));
        }
        if arguments.device != Device::Host {
            return Err(Error::Input(format!("{collective} is tuned on host memory; --device is for spmv and halo")));
        }
        // A sweep has nothing to load, so a signal ends it in good order from the start.
        self.signals.begin();
        let rounds = self.options.race_rounds.unwrap_or(SWEEP_ROUNDS);
        let has_budget = self.options.trials.is_some() || self.options.time.is_some();
        let configure = |tuner: Tuner<Program>, folder: &Path| {
            let tuner = self.configure(tuner, folder).race_rounds(rounds);
            if has_budget { tuner } else { tuner.trials(SWEEP_TRIALS) }
        };
        let sweep = Sweep {
            collective,
            bytes: &self.bytes,
            folder: &self.folder,
            resume: arguments.resume,
            configure: &configure,
            stop: &self.signals.stop,
            timeout: self.timeout(),
        };
        ranks::offer_openmpi_algorithms();
        ranks::on_ranks(arguments.ranks.map(usize::from), |_| Ok(()), |comm, ()| sweep.run(comm))
    }

    fn graph_file(&self) -> Result<Output, Error> {
        let arguments = self.arguments;
        let graph = store::read_graph(&arguments.target).map_err(file_error)?;
        let run = match (&arguments.replay, &arguments.command) {
            (Some(path), _) => {
                let recording = store::read_recording(&graph, path).map_err(file_error)?;
                let times: Vec<f64> = Walk::new(recording.clone())
                    .filter_map(|schedule| Some(recording.measurement(&schedule)?.seconds()))
                    .collect();
                let about = format!(
                    "{} schedules of {:?}, whose times add up to {:.9e} s",
                    times.len(),
                    recording.graph().spec().name,
                    times.iter().sum::<f64>()
                );
                let mut tuner = self.configure(Tuner::replay(recording), &self.folder);
                if let Some(machine) = recorded_on(path) {
                    tuner = tuner.note("recorded on", machine);
                }
                tuner.about("recording", about).note("recording file", path.display()).tune()
            }
            (None, command) => {
                let command = command.clone().unwrap_or_default();
                let shell = Shell {
                    graph: graph.clone(),
                    command,
                    folder: self.folder.clone(),
                    timeout: self.timeout(),
                    stop: self.signals.begin(),
                };
                let note = shell.command.clone();
                self.configure(Tuner::external(&graph, shell), &self.folder)
                    .about("workload", "a command")
                    .note("timed command", note)
                    .tune()
            }
        };
        match run {
            // The library has no run to return then, but a stop that was asked for is not a failure.
            Err(Error::Failed(_)) if self.was_stopped_unmeasured() => Ok(summary::unmeasured()),
            run => Ok(summary::result(&run?, &self.folder, None)),
        }
    }

    /// Whether a signal came before the run had any trial with a time.
    fn was_stopped_unmeasured(&self) -> bool {
        self.signals.stop.load(Relaxed) && store::load_run(&self.folder).is_ok_and(|run| run.timed().next().is_none())
    }
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let (plan, name) = (Plan::new(arguments)?, arguments.target.to_string_lossy());
    if arguments.replay.is_some() || arguments.command.is_some() {
        return ranks::alone(|| plan.graph_file());
    }
    if Workload::NAMES.contains(&&*name) {
        return plan.workload(&name);
    }
    if let Ok(collective) = name.parse() {
        return plan.collective(collective);
    }
    let names: Vec<String> = Workload::NAMES
        .map(String::from)
        .into_iter()
        .chain(Collective::ALL.iter().map(Collective::to_string))
        .collect();
    let hint = did_you_mean(&name, names.iter().map(String::as_str));
    Err(Error::Input(format!(
        "{name:?} is not a built-in workload ({}){hint}; to tune a graph file, add --command or --replay",
        names.join(", ")
    )))
}
