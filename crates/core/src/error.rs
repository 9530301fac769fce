//! What can be wrong with a graph or a schedule.

/// One step of the way from a [`Spec`](crate::Spec) to a part of it, in the file's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// A key of a table.
    Field(&'static str),
    /// An item of a list.
    Item(usize),
}

/// A graph that cannot be scheduled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct GraphError {
    message: String,
    place: Vec<Key>,
}

impl GraphError {
    pub(crate) fn new(place: &[Key], message: String) -> Self {
        Self { message, place: place.to_vec() }
    }

    pub(crate) fn at(place: &[Key], field: &'static str, message: String) -> Self {
        Self { message, place: [place, &[Key::Field(field)]].concat() }
    }

    /// Where in the spec the fault lies.
    #[doc(hidden)]
    pub fn place(&self) -> &[Key] {
        &self.place
    }
}

/// Why a schedule is not legal for a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Illegal(pub(crate) String);

/// ` (did you mean "…"?)` with the nearest of `known`, or nothing if none is near.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // Edit distance is quadratic, and no name this long is a slip of the hand.
    const LONGEST: usize = 200;
    let lower = name.to_lowercase();
    known
        .into_iter()
        .filter(|other| name.len().max(other.len()) <= LONGEST)
        .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other))
        .filter(|&(distance, _)| distance <= name.chars().count().div_ceil(3))
        .min_by_key(|&(distance, _)| distance)
        .map_or_else(String::new, |(_, other)| format!(" (did you mean {other:?}?)"))
}
