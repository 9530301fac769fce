//! The things for which a schedule picks a value.

use crate::Value;

/// The alternative, as (choice, index), that must be taken for something to exist.
pub(crate) type Guard = Option<(usize, usize)>;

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
    pub(crate) guard: Guard,
    pub(crate) readers: Vec<usize>,
}

impl Choice {
    /// The alternative that it lies in, as a choice and one of its values.
    pub fn within(&self) -> Option<(usize, usize)> {
        self.guard
    }
}
