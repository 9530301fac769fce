//! The things for which a schedule picks a value.

use crate::Value;

/// The alternative, as (choice, index), that must be taken for something to exist.
pub(crate) type Guard = Option<(usize, usize)>;

/// Where a choice comes from. All values of one that Khumbu has added give the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChoiceKind {
    /// The user declared it.
    Declared,
    /// Whether a message goes straight from the GPU, or through host memory.
    Transfer,
    /// Which ops are issued during the next step.
    Late,
    /// How loops are split and fused, within a step or across steps.
    Cut,
    /// Whether ops are replayed as CUDA graphs.
    Replay,
}

/// A choice op or a parameter: something for which a schedule picks a value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// Its name in schedules.
    pub name: String,
    /// The names of its alternatives, or the parameter's values.
    pub values: Vec<Value>,
    /// Whether it is a parameter.
    pub is_parameter: bool,
    /// Where it comes from.
    pub kind: ChoiceKind,
    pub(crate) guard: Guard,
    pub(crate) readers: Vec<usize>,
}

impl Choice {
    /// A choice that is no parameter, and lies in no alternative.
    pub(crate) fn new(kind: ChoiceKind, name: impl Into<String>, values: Vec<Value>) -> Self {
        Self { name: name.into(), values, is_parameter: false, kind, guard: None, readers: Vec::new() }
    }

    /// The alternative that it lies in, as a choice and one of its values.
    pub fn within(&self) -> Option<(usize, usize)> {
        self.guard
    }
}
