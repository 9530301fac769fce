//! A collective as a ready-made choice in a program.

use std::cell::RefCell;
use std::rc::Rc;

use khumbu_collectives::{Collective, Persistent, Runner};
use khumbu_comm::Operator;
use khumbu_runtime::{Declared, Element, Error, Program, Region, Request};

/// A collective whose method is chosen together with the rest of the schedule.
///
/// The alternatives are the [methods](Runner) that apply, the library's own call first. Each
/// algorithm also comes as `NAME-posted`: a `post`, a poll named `progress` and a `wait`, between
/// which the search can put other work. That form copies the data in and out.
///
/// ```
/// use khumbu::collectives::Collective;
/// use khumbu::{CollectiveOp, Program, Tuner, comm::Sum};
///
/// khumbu::launch(3, |comm| {
///     let mut step = Program::new("norm", &comm);
///     let [own, all] = ["own", "all"].map(|name| step.buffer(name, vec![1.0; 4]));
///     CollectiveOp::new(Collective::Allreduce, own, all, Sum).add_to(&mut step, "sum")?;
///     step.device("other work").run(|_| ());
///
///     let mut tuned = Tuner::new(step).trials(40).race_rounds(10).tune()?;
///     tuned.run()?;
///     assert_eq!(tuned.buffers().get(all), [3.0; 4]);
///     assert!(tuned.record().is_none_or(|run| run.timed().count() == 40));
///     Ok(())
/// })?;
/// # Ok::<(), khumbu::Error>(())
/// ```
pub struct CollectiveOp<T, O> {
    collective: Collective,
    input: Region<T>,
    output: Region<T>,
    operator: O,
    root: usize,
    posted: bool,
}

/// A collective on copies of its data, shared by its post and its wait.
struct Posted<T, O>(RefCell<Persistent<T, O>>);

impl<T: Element, O: Operator<T>> Request for Posted<T, O> {
    fn test(&self) -> Result<bool, Error> {
        Ok(self.0.borrow_mut().progress()?)
    }

    fn wait(&self) -> Result<(), Error> {
        Ok(self.0.borrow_mut().wait().map(drop)?)
    }
}

impl<T: Element, O: Operator<T> + Clone + 'static> CollectiveOp<T, O> {
    /// [`Collective::lengths`] gives the regions' lengths. A collective that combines nothing
    /// takes [`NoOperator`](khumbu_collectives::NoOperator).
    pub fn new(collective: Collective, input: impl Into<Region<T>>, output: impl Into<Region<T>>, operator: O) -> Self {
        Self { collective, input: input.into(), output: output.into(), operator, root: 0, posted: true }
    }

    /// Sets the root, which is 0 otherwise.
    #[must_use]
    pub fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Leaves out the posted forms, where there is nothing to overlap.
    #[must_use]
    pub fn blocking(self) -> Self {
        Self { posted: false, ..self }
    }

    /// Collective: adds the choice to `program`.
    ///
    /// # Errors
    /// If communication fails, or the root does not exist.
    pub fn add_to<'a>(self, program: &'a mut Program, name: &str) -> Result<Declared<'a>, Error> {
        let Self { collective, input, output, operator, root, posted } = self;
        let (comm, mut runners) = (program.comm().clone(), Runner::all(program.comm(), collective)?);
        runners.retain(|runner| runner.keeps_order() || operator.commutes());
        let count = collective.count(comm.size(), [input.len(), output.len()]);
        let persistent = |runner: &Runner| {
            let twin = Persistent::new(Runner::new(&comm, collective, runner.name())?, count, operator.clone(), root)?;
            Ok((format!("{}-posted", runner.name()), Rc::new(Posted(RefCell::new(twin)))))
        };
        let twins = runners
            .iter()
            .filter(|runner| posted && runner.is_plan())
            .map(persistent)
            .collect::<Result<Vec<_>, Error>>()?;
        Ok(program.choice(name, |program| {
            for mut runner in runners {
                let operator = operator.clone();
                let op = program.host(runner.name()).collective().reads(input).writes(output);
                op.run(move |op| runner.run(op.read(input), op.write(output), &operator, root));
            }
            for (name, twin) in twins {
                // A broadcast's data starts in its output.
                let source = if collective == Collective::Bcast { output } else { input };
                let posted = Rc::clone(&twin);
                program.compound(&name, |program| {
                    program.post_collective("post").buffered().reads(source).run(move |op| {
                        op.hand_over(Rc::<Posted<T, O>>::clone(&posted));
                        posted.0.borrow_mut().post(|input, output| {
                            let place = if collective == Collective::Bcast { output } else { input };
                            place.copy_from_slice(op.read(source));
                        })
                    });
                    program.poll("progress").after("post");
                    program.wait_then("wait", "post").after("progress").writes(output).run(move |op| {
                        twin.0.borrow_mut().wait().map(|result| op.write(output).copy_from_slice(result))
                    });
                });
            }
        }))
    }
}
