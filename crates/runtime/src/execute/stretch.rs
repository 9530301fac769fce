//! The state of steps that [run ahead](super::ahead).

use khumbu_bell::process::Maker;

/// How far a step is with running ahead.
pub(crate) struct Stretch {
    /// Whether the caller has launched a step and not finished it, whatever the schedule made of that.
    pub(super) is_open: bool,
    /// The passes that have been issued.
    pub(super) passes: usize,
    /// The steps that have been launched, and are held back to [run together](super::together).
    pub(super) held: usize,
    /// What the tests of steps that run together have gathered from those launched so far.
    pub(crate) gathered: Option<Box<dyn std::any::Any>>,
    /// Whether the callbacks can follow the swaps only by asking for addresses, as in C and Fortran.
    pub(super) must_ask: bool,
    /// Whether a step has been issued since they were last seen to.
    pub(super) is_answer_due: bool,
    /// The seconds that all calls of `finish` have taken.
    pub(super) finishing: f64,
    pub(super) maker: Maker,
}

impl Stretch {
    pub(super) fn new(must_ask: bool) -> Self {
        Self {
            is_open: false,
            passes: 0,
            held: 0,
            gathered: None,
            must_ask,
            is_answer_due: false,
            finishing: 0.0,
            maker: Maker::here(),
        }
    }

    #[inline]
    pub(super) fn note_step(&mut self) {
        self.is_answer_due = self.must_ask;
    }
}
