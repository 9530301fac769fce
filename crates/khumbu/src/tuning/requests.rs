//! How the protocol asks its driver for a measurement.
//!
//! In an application's time loop, a measurement is made by steps that the application has yet to call. So the protocol
//! must be able to pause wherever it needs one. It is `async` for that alone: the compiler turns it into a state machine,
//! which [`Paused::resume`] advances on the caller's thread. There is no executor, and nothing is ever woken.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use khumbu_core::{Candidate, Measurement, Profile};
use khumbu_runtime::{Error, Fault};
use khumbu_search::Failure;

/// What to do with a schedule.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    /// Make sure that it may run, as far as the driver can tell a wrong result.
    Admit,
    /// Time a step of it.
    Sample,
    /// Time each of its actions.
    Profile,
}

/// What a request has found out. Each fills its own field.
#[derive(Default)]
pub(crate) struct Reply {
    /// A whole measurement, which makes sampling pointless.
    pub stored: Option<Measurement>,
    pub seconds: f64,
    /// One for each rank, or none.
    pub profiles: Vec<Profile>,
}

impl Reply {
    pub fn timed(seconds: f64) -> Self {
        Self { seconds, ..Self::default() }
    }

    pub fn profiled((seconds, profiles): (f64, Vec<Profile>)) -> Self {
        Self { seconds, profiles, stored: None }
    }
}

/// Why nothing more can be measured. A [`Fault`], in contrast, rules out only one schedule.
pub(super) enum Halt {
    /// The user asked to stop, or the application has ended. A later job can go on.
    Interrupted,
    /// The time loop's budget is spent.
    OutOfSteps,
    /// Nothing works for now, through no schedule's fault.
    Outage(String),
    Failed(Error),
}

/// What comes of measuring a schedule.
pub(super) type Answer<T = Reply> = Result<Result<T, Fault>, Halt>;

/// An evaluator's failure as an answer.
pub(super) fn failed(failure: Failure) -> Answer {
    match failure {
        Failure::Trial(fault) => Ok(Err(fault)),
        Failure::Interrupted => Err(Halt::Interrupted),
        Failure::Outage(cause) => Err(Halt::Outage(cause)),
        fatal => Err(Halt::Failed(Error::Failed(fatal.to_string()))),
    }
}

/// Where the protocol leaves a request, and finds the answer.
#[derive(Default)]
pub(super) struct Mailbox {
    request: Cell<Option<(Request, Candidate)>>,
    answer: Cell<Option<Answer>>,
}

impl Mailbox {
    /// Pauses until the driver has answered.
    pub async fn ask(&self, request: Request, schedule: &Candidate) -> Answer {
        self.request.set(Some((request, schedule.clone())));
        poll_fn(|_| self.answer.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

/// The driver's end: work that has paused at a request, or has yet to begin.
pub(super) struct Paused<T> {
    work: Pin<Box<dyn Future<Output = T>>>,
    mailbox: Rc<Mailbox>,
}

impl<T> Paused<T> {
    pub fn new(mailbox: Rc<Mailbox>, work: impl Future<Output = T> + 'static) -> Self {
        Self { work: Box::pin(work), mailbox }
    }

    /// Runs on to the next request, or to the end. Only the first call has no `answer`.
    pub fn resume(&mut self, answer: Option<Answer>) -> ControlFlow<T, (Request, Candidate)> {
        self.mailbox.answer.set(answer);
        match self.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => ControlFlow::Break(result),
            Poll::Pending => ControlFlow::Continue(self.mailbox.request.take().expect("it pauses only to ask")),
        }
    }
}
