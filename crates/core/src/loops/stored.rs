//! Maps and cuts, as a graph's spec and its file hold them.

use serde::{Deserialize, Serialize};

use crate::{Access, Value};

/// A map as a graph file holds it: for each value of an index, the elements that a loop touches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MapSpec {
    /// The name by which regions refer to it, as in `p[columns(i)]`.
    pub name: String,
    /// Where each row starts in `indices`, and then where the last one ends. Without them, each row has one index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<i64>>,
    /// The elements of all rows.
    pub indices: Vec<i64>,
}

/// One decision about some loops. Ops are given by their index in [`Graph::ops`](crate::Graph::ops).
///
/// It adds the choice `NAME.cut`, and the parameters `NAME.tile` and `NAME.chain` if they have values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Cut {
    /// The name of its first loop.
    pub name: String,
    /// Its loops, ascending.
    pub loops: Vec<usize>,
    /// The sizes that a tile may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiles: Vec<Value>,
    /// What the size of a tile counts, such as "row".
    pub step: String,
    /// The values for the most loops that run together in a tile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<usize>,
    /// What is likeliest to pay on the machine that made it, if anything is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guess: Option<Guess>,
    /// The ways to run the loops, besides each whole.
    #[serde(rename = "way")]
    pub ways: Vec<Way>,
}

/// The [first guess](crate::Graph::first_guess) for a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Guess {
    /// The index of its way.
    pub way: usize,
    /// The index of its tile.
    pub tile: usize,
    /// The most loops that run together in a tile.
    pub limit: usize,
}

/// The decision whether several steps run together, tile by tile.
///
/// It adds the choice `time tiling`, and the parameters `time tiling.steps` and `time tiling.tile`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeTiling {
    /// How many steps may run together, descending.
    pub counts: Vec<usize>,
    /// The sizes that a tile may have.
    pub tiles: Vec<Value>,
    /// What the size of a tile counts, such as "row".
    pub step: String,
    /// The indices of the count and of the tile that are likeliest to pay on the machine that made it, if any are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guess: Option<[usize; 2]>,
}

/// One way to cut some loops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Way {
    /// Its name in schedules.
    pub name: String,
    /// The ops that stand for the loops.
    #[serde(rename = "piece")]
    pub pieces: Vec<Piece>,
}

/// Which iterations of its loops a piece does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// All of them.
    Whole,
    /// Those that a later message waits for.
    EarlyRim,
    /// Those that neither need nor feed a message, one loop after another.
    Core,
    /// The same, tile by tile.
    TiledCore,
    /// Those that wait for a message, or for another op.
    LateRim,
}

/// A device op that does part of one or more loops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Piece {
    /// Its name in schedules.
    pub name: String,
    /// Which iterations it does.
    pub part: Part,
    /// The loop whose place it takes in the declared order.
    pub at: usize,
    /// Its loops, ascending.
    pub loops: Vec<usize>,
    /// The share of each loop's iterations that it does, on the first rank.
    pub shares: Vec<f64>,
    /// Those iterations, in words.
    pub over: Vec<String>,
    /// What it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Access>,
    /// What it writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Access>,
    /// What it adds to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accumulates: Vec<Access>,
}
