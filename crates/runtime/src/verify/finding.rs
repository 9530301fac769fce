//! What the tests of a program's declarations can find, and how the user is told.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Added to what shows only on data that are not the program's.
pub(crate) const ONLY_DISTURBED: &str =
    " (this shows only on data that the check has disturbed, which may be the cause)";

/// A mistake in a program's declarations. Ops are given by their labels, and each `difference` is a clause that says how a
/// result was wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are explained above")]
pub enum Finding {
    /// The step gives another result when it is run again from the same buffers.
    Unrepeatable { difference: String },
    /// An op returns before its work is done, or leaves it on another stream.
    LateWork { sentence: String },
    /// An op reaches more than it declares, or is a loop that cannot run in parts. It is not known which.
    Stray { op: String, difference: String },
    /// An op reaches more than it declares, as the `example` shows. `regions` has the clauses that would be right. It
    /// `is_harmful` unless every schedule keeps the op on the right side of that access.
    Reach { op: String, is_loop: bool, example: Option<String>, regions: Option<String>, is_harmful: bool },
    /// A host op or a message writes more than it declares. It is not known which.
    Unrecorded { difference: String },
    /// A loop cannot run in parts, by what it declares.
    NeverCut { op: String, cause: String },
    /// A loop cannot run in parts, though it declares that it can.
    Dependent { op: String, difference: String },
    /// Two ops change the result when they change places, though the graph lets them.
    Unordered { early: String, late: String, difference: String },
    /// The declared ops do something else than the original step.
    UnlikeOriginal { difference: String, is_only_disturbed: bool },
    /// A callback keeps to the memory that a swapped buffer had at first.
    IgnoresSwaps { sentence: String },
    /// No mistake, but worth a look.
    Note { sentence: String },
}

impl Finding {
    /// Whether some schedule could give a wrong result because of it.
    pub(crate) fn is_harmful(&self) -> bool {
        match self {
            Self::Reach { is_harmful, .. } => *is_harmful,
            Self::UnlikeOriginal { is_only_disturbed, .. } => !is_only_disturbed,
            Self::Stray { .. } | Self::Unrecorded { .. } | Self::Dependent { .. } | Self::Unordered { .. } => true,
            // A tuning finds these itself, or they do not bear on it.
            Self::Unrepeatable { .. } | Self::LateWork { .. } | Self::IgnoresSwaps { .. } => false,
            Self::NeverCut { .. } | Self::Note { .. } => false,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrepeatable { difference } => write!(
                f,
                "the step gives another result when it is repeated ({difference}); declare all of its state as buffers, \
                 or reset the rest in `on_reset`. The check's own steps have changed that state"
            ),
            Self::LateWork { sentence } | Self::IgnoresSwaps { sentence } => write!(f, "{sentence}"),
            Self::Stray { op, difference } => write!(
                f,
                "op {op:?} reaches something that it does not declare, or has iterations that depend on each other: when \
                 it is kept to its declaration, {difference}. `check` says what to declare"
            ),
            Self::Reach { op, is_loop, example, regions, .. } => {
                let example = example.as_deref().unwrap_or("declares no regions");
                write!(f, "{} {op:?} {example}", if *is_loop { "loop" } else { "op" })?;
                regions.iter().try_for_each(|regions| write!(f, ". Declare: {regions}"))
            }
            Self::Unrecorded { difference } => write!(
                f,
                "a host op or a message writes something that it does not declare: without that, {difference}. `check` \
                 says what to declare"
            ),
            Self::NeverCut { op, cause } => {
                write!(f, "loop {op:?} has iterations that depend on each other, and so is never cut: {cause}")
            }
            Self::Dependent { op, difference } => {
                write!(f, "loop {op:?} has iterations that depend on each other: run in parts, {difference}")
            }
            Self::Unordered { early, late, difference } => write!(
                f,
                "ops {early:?} and {late:?} lack a dependency: when {early:?} is delayed past {late:?}, {difference}"
            ),
            Self::UnlikeOriginal { difference, is_only_disturbed } => {
                let caveat = if *is_only_disturbed { ONLY_DISTURBED } else { "" };
                write!(f, "the declared ops do not give the original step's result: {difference}{caveat}")
            }
            Self::Note { sentence } => write!(f, "note: {sentence}"),
        }
    }
}
