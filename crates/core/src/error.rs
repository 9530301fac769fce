//! What can be wrong with a graph or a schedule.

/// One step of the way from a [`Spec`](crate::Spec) to a part of it, in the file's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// A key of a table.
    Field(&'static str),
    /// An item of a list.
    Item(usize),
}

/// How a graph was written, which decides how an error tells the user to mend it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notation {
    /// A graph file.
    File,
    /// A program in Rust.
    Rust,
    /// The clauses of a program in C, C++ or Fortran.
    Clauses,
    /// A program in Python.
    Python,
}

impl Notation {
    const ALL: [Self; 4] = [Self::File, Self::Rust, Self::Clauses, Self::Python];
}

/// A graph that cannot be scheduled. It displays in the terms of a graph file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.in_notation(Notation::File))]
pub struct GraphError {
    /// One for each notation.
    messages: Box<[String; Notation::ALL.len()]>,
    place: Vec<Key>,
}

impl GraphError {
    pub(crate) fn new(place: &[Key], message: String) -> Self {
        Self::worded(place, |_| message.clone())
    }

    pub(crate) fn at(place: &[Key], field: &'static str, message: String) -> Self {
        Self::new(&[place, &[Key::Field(field)]].concat(), message)
    }

    pub(crate) fn worded(place: &[Key], message: impl Fn(Notation) -> String) -> Self {
        Self { messages: Box::new(Notation::ALL.map(message)), place: place.to_vec() }
    }

    /// The message for a user who wrote the graph in that notation.
    pub fn in_notation(&self, notation: Notation) -> &str {
        &self.messages[notation as usize]
    }

    /// Where in the spec the fault lies.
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
