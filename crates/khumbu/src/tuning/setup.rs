//! What a tuning starts from: its options, its solver and its baseline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use khumbu_core::{Candidate, Graph, Process, Run, Schedule, Source, Space};
use khumbu_runtime::{Error, Step};
use khumbu_search::{Earlier, Goal, Solver, SolverKind};

use super::budget::{Budget, Clock, DEFAULT_TIME, DEFAULT_TRIALS};
use super::files::Files;
use super::verified::Freedom;
use crate::messages::{file_error, say};
use crate::options::{Options, STOPS_WHEN_DONE};
use crate::provenance;
use crate::saved::differ_only_in_cuts;

/// How far a tuning has come. It is reported after each trial.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The trials so far.
    pub trials: usize,
    /// The fastest one's seconds a step.
    pub fastest: Option<f64>,
    /// The share of the budget that is spent; 1 once the final race begins.
    pub done: f64,
    /// Whether this is the last report. If the search was interrupted, `done` is then still below 1.
    pub is_last: bool,
}

type MakeSolver = Box<dyn FnOnce(Space) -> Box<dyn Solver> + Send>;

/// All that the user has given a tuner.
#[derive(Default)]
pub(crate) struct Setup {
    pub options: Options,
    pub own_solver: Option<MakeSolver>,
    /// Whether the search is by a solver of the user's own, which may have its reasons to leave schedules out.
    pub has_own_solver: bool,
    pub progress: Option<Box<dyn FnMut(Progress) + Send>>,
    pub stop: Arc<AtomicBool>,
    pub clock: Clock,
    /// Whether the user gave no budget, so that the search ends when the solver is done, or at the default limit.
    pub stops_when_done: bool,
    /// What the tuning runs on.
    pub hardware: BTreeMap<String, String>,
    /// The versions of the GPU's software.
    pub versions: BTreeMap<String, String>,
    /// For a program: each buffer's type and shape.
    pub buffers: BTreeMap<String, String>,
}

/// The schedule to beat.
pub(crate) struct Baseline {
    pub schedule: Candidate,
    /// Where it is from, in words.
    pub origin: String,
}

/// What is searched, and by what.
pub(crate) struct Problem {
    /// The run, with the trials of earlier jobs.
    pub run: Run,
    pub solver: Box<dyn Solver>,
    pub baseline: Option<Candidate>,
    pub files: Option<Files>,
    /// For a time loop: what it races first, which is the first of these that may run.
    pub guesses: Vec<Candidate>,
    pub freedom: Freedom,
}

/// The schedule that won a run which has ended.
pub(super) fn winner(run: &Run) -> &Candidate {
    &run.trials[run.best().expect("a run that ends has a winner")].schedule
}

impl Setup {
    /// Goes on with the options of the run that is resumed, if there is one. A damaged folder is refused when it is opened.
    pub fn keep_stored_options(&mut self) {
        let folder = self.options.out.as_deref().filter(|_| self.options.resume);
        if let Some(stored) = folder.and_then(|folder| khumbu_store::read_header(folder).ok()) {
            self.options.go_on_from(&stored.provenance);
        }
    }

    /// Collective: takes rank 0's options, and notes what the step runs on.
    pub fn for_step(mut self, step: &Step) -> Result<Self, Error> {
        let ranks = khumbu_runtime::ranks(step);
        let first = ranks.share(&super::orders::encode(&self.options.texts()), 0)?;
        let first = Options::parse(&serde_json::from_str(&first).map_err(|cause| Error::Failed(cause.to_string()))?)?;
        if ranks.rank() != 0 {
            self.options = first;
        }
        self.stops_when_done = !self.options.has_budget();
        let about = &mut self.options.about;
        about.insert("ranks".into(), ranks.size().to_string());
        about.insert("streams".into(), self.options.streams.to_string());
        about.extend(step.gpu().map(|_| ("device".into(), "cuda".into())));
        self.hardware = provenance::hardware(step.gpu());
        self.hardware.insert(provenance::PLACEMENT.into(), provenance::placement(&*ranks)?);
        self.versions.extend(step.gpu().into_iter().flat_map(|gpu| gpu.versions()));
        self.buffers = step.shapes()?;
        Ok(self)
    }

    /// Readies it for tuning what is not a program.
    pub fn without_step(mut self) -> Result<Self, Error> {
        self.keep_stored_options();
        Options::parse(&self.options.texts())?;
        self.stops_when_done = !self.options.has_budget();
        self.limit_by_default(false);
        self.hardware = provenance::hardware(None);
        Ok(self)
    }

    /// Gives a search that has no budget its default limit.
    pub(super) fn limit_by_default(&mut self, is_program: bool) {
        if self.stops_when_done {
            self.options.time = is_program.then_some(DEFAULT_TIME);
            self.options.trials = (!is_program).then_some(DEFAULT_TRIALS);
        }
    }

    /// The budget of a job that began at `entered` on the clock, and goes on with `run`.
    pub(super) fn budget(&self, run: &Run, entered: f64) -> Budget {
        Budget::new(&self.options, self.stops_when_done, self.clock.clone(), Arc::clone(&self.stop), run, entered)
    }

    /// Whether the tuning may put its own schedules among the solver's. Other solvers promise particular trials.
    pub fn searches_for_speed(&self) -> bool {
        (self.options.search.solver, self.options.search.goal) == (SolverKind::Guided, Goal::Speed)
            && !self.has_own_solver
    }

    /// The baseline from the options' file, or else the program's `own`, or else the declared order.
    pub fn baseline(&self, graph: &Graph, own: Option<Schedule>) -> Result<Baseline, Error> {
        Ok(match (&self.options.baseline, own) {
            (Some(path), _) => {
                let schedule =
                    khumbu_store::read_schedule(graph, path).map_err(file_error)?.into_schedule().canonical().into();
                Baseline { schedule, origin: format!("the schedule in {}", path.display()) }
            }
            (None, Some(schedule)) => {
                Baseline { schedule: schedule.into(), origin: "the program's own schedule".into() }
            }
            (None, None) => {
                Baseline { schedule: graph.default_schedule().into(), origin: "declaration order on one stream".into() }
            }
        })
    }

    /// A step's space, and its baseline.
    pub fn space_of(&self, step: &Step) -> Result<(Space, Baseline), Error> {
        let streams = self.options.streams;
        let space = Space::new(step.graph(), streams)?.with_priorities(step.gpu().is_some());
        let mut baseline = self.baseline(step.graph(), step.baseline(streams)?)?;
        if step.has_original() {
            baseline.schedule = Candidate::Original(baseline.schedule.into_schedule());
            baseline.origin = "the program's original step".into();
        }
        Ok((space, baseline))
    }

    /// The problem of searching `space` by measuring.
    pub fn problem(&mut self, space: Space, baseline: Baseline) -> Result<Problem, Error> {
        self.set_aside_other_cuts(space.graph())?;
        self.has_own_solver = self.own_solver.is_some();
        let solver = match self.own_solver.take() {
            Some(make) => make(space.clone()),
            None => self.options.search.build(space.clone()),
        };
        self.open(&space, solver, Source::Measured, Some(baseline))
    }

    /// A run of this very program cannot be resumed if its loops were cut into other pieces, as its trials name those. So it is
    /// moved into a folder of its own, and the new run starts from it.
    fn set_aside_other_cuts(&mut self, graph: &Graph) -> Result<(), Error> {
        let Some(folder) = self.options.out.as_deref().filter(|_| self.options.resume) else { return Ok(()) };
        let has_other_cuts = khumbu_store::read_header(folder).is_ok_and(|stored| {
            (&stored.provenance.subject, &stored.provenance.buffers) == (&self.options.about, &self.buffers)
                && khumbu_store::difference(&stored.graph, graph).is_some()
                && differ_only_in_cuts(&stored.graph, graph)
        });
        if has_other_cuts {
            let earlier = khumbu_store::RunFolder::set_aside(folder).map_err(file_error)?;
            say(format_args!(
                "warning: the loops are cut into other pieces than in the stored run, which is now in {}; the tuning starts from it",
                earlier.display()
            ));
            self.options.from.get_or_insert(earlier);
        }
        Ok(())
    }

    /// Lets a solver of `process` start from the earlier tuning that the options name, and opens the run folder.
    pub fn open(
        &self,
        process: &impl Process,
        mut solver: Box<dyn Solver>,
        source: Source,
        baseline: Option<Baseline>,
    ) -> Result<Problem, Error> {
        if let Some(folder) = &self.options.from {
            let run = khumbu_store::load_run(folder).map_err(file_error)?;
            let refused = |cause| Error::Input(format!("cannot start from {}: {cause}", folder.display()));
            solver = Earlier::new(process, &run).map_err(refused)?.start(solver);
        }
        let mut run = self.describe(process.graph(), source, baseline.as_ref());
        let baseline = baseline.map(|baseline| baseline.schedule);
        let open = |path| Files::open(path, &self.options, &mut run, baseline.as_ref());
        let files = self.options.out.as_deref().map(open).transpose().map_err(file_error)?;
        Ok(Problem { run, solver, baseline, files, guesses: Vec::new(), freedom: Freedom::Values })
    }

    /// A run with no trials, which says how it is made.
    fn describe(&self, graph: &Graph, source: Source, baseline: Option<&Baseline>) -> Run {
        let mut provenance = provenance::here();
        self.options.record_in(&mut provenance);
        if self.has_own_solver {
            provenance.options.retain(|key, _| !["strategy", "rollouts"].contains(&key.as_str()));
            provenance.options.insert("solver".into(), "the program's own".into());
        }
        provenance.options.extend(baseline.map(|baseline| ("baseline".into(), baseline.origin.clone())));
        if let Some(folder) = &self.options.from {
            provenance.options.insert("started from".into(), folder.display().to_string());
        }
        if self.stops_when_done {
            provenance.options.insert(STOPS_WHEN_DONE.into(), "when more trials are unlikely to gain 1%".into());
        }
        provenance.hardware.clone_from(&self.hardware);
        provenance.versions.extend(self.versions.clone());
        provenance.buffers.clone_from(&self.buffers);
        provenance.source = source;
        Run::new(graph.clone(), provenance)
    }
}
