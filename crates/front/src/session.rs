//! A program through its whole life. It is built by the first call that needs to run it.

use std::ffi::c_void;
use std::rc::Rc;

use khumbu::graph::loops::Map;
use khumbu::graph::{Kind, Run, Value};
use khumbu::{Buffers, Comm, Error, Finding, Online, Options, Program, Step, Tuner};
use khumbu_bell::process::Maker;
use khumbu_runtime::foreign::{self, Foreign};

use crate::{Array, Callback, Clauses, Coordinator, Element, LoopCallback, LoopClauses, Reach, clauses};

enum State {
    Declaring(Box<Foreign>),
    Built(Box<Step>),
    Refused(Error),
}

/// A program with its options and its latest result.
///
/// A mistake in a declaration is returned at once, and again on every rank when the program is
/// built, so that a caller who ignores errors never runs half a program.
pub struct Session {
    online: Option<Online>,
    state: State,
    arrays: Vec<Array>,
    record: Option<Run>,
    is_spoilt: bool,
    is_python: bool,
    maker: Maker,
    /// The buffers whose memory has changed since they were last found to be apart from the others.
    rebound: Vec<String>,
    /// A loop that has only its indices so far, whose ends are a guess.
    draft: Option<String>,
    /// The options of later tunings.
    pub settings: Options,
}

/// Names stand in clauses, so they hold nothing that divides those.
fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.trim() != name || name.contains([',', ';', '@', '(', ')', '[', ']']) {
        return Err(Error::Input(format!(
            "{name:?} cannot be a name: one is not empty, and has no , ; @ or brackets, and no spaces around it"
        )));
    }
    Ok(())
}

impl Session {
    /// Collective: an empty program, on one rank if there is no coordinator.
    pub fn new(name: &str, ranks: Option<Rc<dyn Coordinator>>, cuda: bool) -> Result<Self, Error> {
        let program = Foreign::new(name, ranks.unwrap_or_else(|| Rc::new(Comm::alone())), cuda)?;
        Ok(Self {
            state: State::Declaring(Box::new(program)),
            online: None,
            arrays: Vec::new(),
            record: None,
            is_spoilt: false,
            is_python: false,
            maker: Maker::here(),
            rebound: Vec::new(),
            draft: None,
            settings: Options::default(),
        })
    }

    /// Makes it a program in Python, which changes how its waits work and how its errors are worded.
    #[must_use]
    pub fn in_python(mut self) -> Self {
        if let State::Declaring(program) = &mut self.state {
            program.in_python();
        }
        self.is_python = true;
        self
    }

    fn declare<T>(
        &mut self,
        declare: impl FnOnce(&mut Foreign, &mut Vec<Array>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match &mut self.state {
            State::Declaring(program) => declare(program, &mut self.arrays).inspect_err(|error| {
                program.spoil(error);
                self.is_spoilt = true;
            }),
            State::Built(_) => {
                Err(Error::Input("the program has been run or tuned, so nothing more can be declared".into()))
            }
            State::Refused(error) => Err(error.clone()),
        }
    }

    /// Keeps an error of the caller's for when the program is built.
    pub fn spoil(&mut self, error: &Error) {
        drop(self.declare::<()>(|_, _| Err(error.clone())));
    }

    /// The program, to give it hooks.
    pub fn hook(&mut self, hook: impl FnOnce(&mut Program)) -> Result<(), Error> {
        self.declare(|program, _| {
            hook(program.program());
            Ok(())
        })
    }

    /// Lets the host device run device ops on other threads than the caller's, and side by side.
    pub fn allow_threads(&mut self) -> Result<(), Error> {
        self.declare(|program, _| {
            program.allow_threads();
            Ok(())
        })
    }

    /// Adds a buffer.
    ///
    /// # Safety
    /// The memory must be that array's, stay valid while it is bound, and be left to the ops while
    /// the session is called.
    pub unsafe fn buffer(&mut self, array: Array, start: *mut c_void) -> Result<(), Error> {
        self.declare(|program, arrays| {
            check_name(&array.name)?;
            // SAFETY: the caller's promise.
            unsafe { program.buffer(&array.name, start, &array.layout()) }.map(|()| arrays.push(array))
        })
    }

    /// Says that each element of a buffer has `count` of `element`, from byte `offset` on.
    pub fn field(
        &mut self,
        buffer: &str,
        name: &str,
        offset: usize,
        element: Element,
        count: usize,
    ) -> Result<(), Error> {
        let (number, parts) = element.numbers();
        self.declare(|program, _| program.field(buffer, name, offset, number, count.saturating_mul(parts)))
    }

    /// Adds an op, or with no callback opens a choice or a compound. Returns what it reaches.
    pub fn op(
        &mut self,
        name: &str,
        kind: Kind,
        clauses: &str,
        callback: Option<Callback>,
    ) -> Result<Vec<Reach>, Error> {
        self.declare(|program, arrays| {
            check_name(name)?;
            let refuse = |cause: &str| Error::Input(format!("op {name:?} {cause}"));
            let Clauses { spec, polls, reaches } =
                Clauses::parse(name, kind, clauses, arrays).map_err(|cause| refuse(&cause))?;
            match callback {
                None if matches!(kind, Kind::Choice | Kind::Compound) => program.begin(spec),
                callback => program.op(spec, polls, callback)?,
            }
            Ok(reaches)
        })
    }

    /// Adds a loop, and returns its clauses. In Fortran, the bounds of `over` are `inclusive`.
    pub fn add_loop(
        &mut self,
        name: &str,
        clauses: &str,
        inclusive: bool,
        body: LoopCallback,
    ) -> Result<LoopClauses, Error> {
        self.declare(|program, arrays| {
            check_name(name)?;
            let parsed = LoopClauses::parse(name, clauses, inclusive, arrays, program.maps());
            let parsed = parsed.map_err(|cause| Error::Input(format!("loop {name:?} {cause}")))?;
            program.add_loop(parsed.spec.clone(), parsed.declared.clone(), body).map(|()| parsed)
        })
        .inspect(|parsed| self.draft = self.draft.take().or(parsed.is_draft.then(|| name.into())))
    }

    /// Adds a map, or keeps the reason why it could not be made.
    pub fn add_map(&mut self, map: Result<Map, String>) -> Result<(), Error> {
        self.declare(|program, _| map.and_then(|map| map.add_to(program.maps())).map_err(Error::Input))
    }

    /// Closes the latest choice or compound.
    pub fn end(&mut self) -> Result<(), Error> {
        self.declare(|program, _| program.end())
    }

    /// Adds a parameter. `set` gets the index of the value whenever a schedule is loaded.
    pub fn parameter(&mut self, name: &str, values: Vec<Value>, set: impl FnMut(usize) + 'static) -> Result<(), Error> {
        self.declare(|program, _| check_name(name).map(|()| program.parameter(name, values, set)))
    }

    /// Marks an output.
    pub fn output(&mut self, name: &str, rewritten: bool) -> Result<(), Error> {
        self.declare(|program, _| program.output(name, rewritten))
    }

    /// Sets the schedule to beat, written as `top@1, bottom@1, bulk; high_priority 1`.
    pub fn baseline(&mut self, text: &str) -> Result<(), Error> {
        self.declare(|program, _| {
            let clauses::Baseline { order, high_priority } = clauses::baseline(text).map_err(Error::Input)?;
            program.program().baseline(order);
            for stream in high_priority {
                program.program().high_priority(stream);
            }
            Ok(())
        })
    }

    /// Makes the program use a `cudaStream_t` of the caller's. On the host device it does nothing.
    ///
    /// # Safety
    /// The stream must outlive the session.
    pub unsafe fn adopt_stream(&mut self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        self.declare(|program, _| program.program().gpu().map_or(Ok(()), |gpu| unsafe { gpu.adopt_stream(stream) }))
    }

    /// The program's GPU, unless it is on the host device or was refused.
    pub fn gpu(&mut self) -> Option<&khumbu::cuda::Gpu> {
        match &mut self.state {
            State::Declaring(program) => program.program().gpu(),
            State::Built(step) => step.gpu(),
            State::Refused(_) => None,
        }
    }

    fn buffers(&mut self) -> Result<&mut Buffers, Error> {
        match &mut self.state {
            State::Declaring(program) => Ok(program.buffers()),
            State::Built(step) if step.is_launched() => {
                Err(Error::Input("steps are still using the buffers; call `finish` first, on all ranks".into()))
            }
            State::Built(step) => Ok(step.buffers()),
            State::Refused(error) => Err(error.clone()),
        }
    }

    /// Makes two buffers exchange their memory after each step.
    pub fn swap_each_step(&mut self, a: &str, b: &str) -> Result<(), Error> {
        self.declare(|program, _| program.swap_each_step(a, b))
    }

    /// Where a buffer is, between steps.
    pub fn address(&mut self, name: &str) -> Result<*mut c_void, Error> {
        foreign::address_in(self.buffers()?, name)
    }

    /// Exchanges the memory of two buffers.
    pub fn swap(&mut self, a: &str, b: &str) -> Result<(), Error> {
        foreign::swap(self.buffers()?, a, b)?;
        if !self.rebound.is_empty() {
            self.rebound.extend([a.into(), b.into()]);
        }
        Ok(())
    }

    /// Binds a buffer to other memory. It may share that with another buffer only until the program next runs, so
    /// that two arrays can be exchanged by two calls.
    ///
    /// # Safety
    /// As for [`Session::buffer`].
    pub unsafe fn rebind(&mut self, name: &str, start: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { foreign::rebind(self.buffers()?, name, start) }?;
        self.rebound.push(name.into());
        if let State::Built(step) = &mut self.state { foreign::note_rebind(step, name) } else { Ok(()) }
    }

    /// Refuses to run a program that can only be checked.
    #[inline]
    fn check_complete(&self) -> Result<(), Error> {
        let advice = "has no regions to count the end of its indices from; `check` gives the regions to declare";
        self.draft.as_ref().map_or(Ok(()), |name| Err(Error::Input(format!("loop {name:?} {advice}"))))
    }

    /// Refuses buffers that share memory, until they are bound apart again.
    #[inline]
    fn check_rebound(&mut self) -> Result<(), Error> {
        while let Some(name) = self.rebound.pop() {
            if let Err(error) = self.buffers().and_then(|buffers| foreign::check_apart(buffers, &name)) {
                self.rebound.push(name);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Collective the first time: the built program, and its tuning in a time loop if it has one.
    fn parts(&mut self) -> Result<(&mut Step, &mut Option<Online>), Error> {
        if let State::Declaring(_) = self.state {
            let unbuilt = State::Refused(Error::Failed("building the program panicked".into()));
            if let State::Declaring(program) = std::mem::replace(&mut self.state, unbuilt) {
                self.state = program.finish().build().map_or_else(State::Refused, |step| State::Built(Box::new(step)));
            }
        }
        match &mut self.state {
            State::Built(step) => Ok((step, &mut self.online)),
            State::Refused(error) => Err(error.clone()),
            State::Declaring(_) => unreachable!("it was just built"),
        }
    }

    /// Collective the first time: the built program.
    pub fn built(&mut self) -> Result<&mut Step, Error> {
        Ok(self.parts()?.0)
    }

    /// Collective: an error on every rank, if any has one.
    pub fn agree(&mut self, own: Result<(), Error>) -> Result<(), Error> {
        khumbu_runtime::ranks(self.built()?).agree(own)
    }

    /// Collective: the step, and the options to tune it with. A run is resumed only on buffers of the same shapes.
    fn for_tuning(&mut self) -> Result<(&mut Step, Options), Error> {
        let shapes: Vec<_> = self.arrays.iter().map(|array| format!("{} {:?}", array.name, array.shape)).collect();
        let (mut settings, apart) = (self.settings.clone(), self.check_rebound());
        self.agree(apart)?;
        settings.about.extend((!shapes.is_empty()).then(|| ("buffers".into(), shapes.join(", "))));
        Ok((self.built()?, settings))
    }

    /// Collective: tunes now. `adjust` may set options that are not text.
    pub fn tune(&mut self, adjust: impl FnOnce(Tuner<&mut Step>) -> Tuner<&mut Step>) -> Result<(), Error> {
        (self.online, self.record) = (None, None);
        self.check_complete()?;
        let (step, options) = self.for_tuning()?;
        self.record = step.refusing_host_copies(|step| adjust(Tuner::on(step).options(options)).tune())?;
        Ok(())
    }

    /// Collective: makes the next `steps` steps tune.
    pub fn tune_online(
        &mut self,
        steps: usize,
        adjust: impl FnOnce(Tuner<&mut Step>) -> Tuner<&mut Step>,
    ) -> Result<(), Error> {
        (self.online, self.record) = (None, None);
        self.check_complete()?;
        let (step, options) = self.for_tuning()?;
        self.online = Some(adjust(Tuner::on(step).options(options)).online(steps)?);
        Ok(())
    }

    /// Collective: loads a saved schedule, in place of any tuning.
    pub fn load(&mut self, path: &std::path::Path) -> Result<(), Error> {
        khumbu::load_schedule(self.built()?, path).map(|()| (self.online, self.record) = (None, None))
    }

    /// Collective: the mistakes in what the ops declare. In Python the list has the check's notes too. The other
    /// languages fail on any line, so there the notes go to rank 0's stderr.
    pub fn check(&mut self) -> Result<Vec<String>, Error> {
        let (step, options) = self.for_tuning()?;
        let mut found = step.refusing_host_copies(|step| Tuner::on(step).options(options).findings())?;
        let (is_python, speaks) = (self.is_python, self.built()?.rank() == 0);
        for note in found.extract_if(.., |finding| !is_python && matches!(finding, Finding::Note { .. })) {
            if speaks {
                khumbu::say(note);
            }
        }
        Ok(found.iter().map(Finding::to_string).collect())
    }

    /// Collective: runs one step.
    #[inline]
    pub fn step(&mut self) -> Result<(), Error> {
        self.check_complete().and_then(|()| self.check_rebound())?;
        match self.parts()? {
            (step, Some(online)) => online.step(step),
            (step, None) => step.run(),
        }
    }

    /// Collective: issues one step of a program that runs ahead.
    #[inline]
    pub fn launch(&mut self) -> Result<(), Error> {
        self.check_complete().and_then(|()| self.check_rebound())?;
        match self.parts()? {
            (step, Some(online)) => online.launch(step),
            (step, None) => step.launch(),
        }
    }

    /// Collective: waits for the steps that were launched.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.built()?.finish()
    }

    /// Whether an op ended the latest step early.
    pub fn ended_early(&self) -> bool {
        matches!(&self.state, State::Built(step) if step.ended_early())
    }

    /// Whether steps have stopped trying candidates.
    pub fn is_settled(&self) -> bool {
        self.online.as_ref().is_none_or(Online::is_settled)
    }

    /// On rank 0, the latest tuning, once it has ended.
    pub fn record(&self) -> Option<&Run> {
        self.online.as_ref().map_or(self.record.as_ref(), Online::record)
    }
}

/// A rank that gives up after a mistake still meets the others, which are waiting to build the program. A forked child
/// frees nothing: the ranks, the GPU and the run folder are its parent's.
impl Drop for Session {
    fn drop(&mut self) {
        if self.maker.is_elsewhere() {
            let gone = State::Refused(Error::Failed(String::new()));
            std::mem::forget((self.online.take(), std::mem::replace(&mut self.state, gone)));
        } else if self.is_spoilt {
            drop(self.parts());
        }
    }
}
