//! A graph as the user wrote it. This is also the schema of the graph file.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Access, Cut, MapSpec, TimeTiling, Value};

/// A graph as declared: nested, with names not yet resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Spec {
    /// The graph's name.
    pub name: String,
    /// Conditions on its parameters that every schedule meets, written as in C: `x * y <= 1024`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<String>,
    /// Whether device ops that communicate keep their declared order, because the messages of one may end in another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub communicates_in_order: bool,
    /// Whether the host may issue a step while those before it still run. Only the outermost graph says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub run_ahead: bool,
    /// The pairs of buffers that exchange their memory after each step, in that order. Only the outermost graph has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "pairs")]
    pub swaps: Vec<[String; 2]>,
    /// Its parameters.
    #[serde(rename = "parameter", default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Parameter>,
    /// Its ops, in declaration order.
    #[serde(rename = "op", default)]
    pub ops: Vec<OpSpec>,
    /// Reusable graphs that compounds name. Only the outermost graph has any.
    #[serde(rename = "graph", default, skip_serializing_if = "Vec::is_empty")]
    pub graphs: Vec<Spec>,
    /// Conflicts that the ops' accesses do not show, because they arise on other ranks. Only the outermost graph has any.
    #[serde(rename = "conflict", default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// The maps that its loops name. Only the outermost graph has any.
    #[serde(rename = "map", default, skip_serializing_if = "Vec::is_empty")]
    pub maps: Vec<MapSpec>,
    /// The ways to split and fuse its loops, which Khumbu works out. Only the outermost graph has any.
    #[serde(rename = "cut", default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<Cut>,
    /// The ways to run several steps together, which Khumbu works out. Only the outermost graph has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_tiling: Option<TimeTiling>,
}

/// Two ops, each by its [path](crate::Op::path), that must not use a buffer at the same time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Conflict {
    /// The op that uses it first.
    pub first: String,
    /// The op that uses it then.
    pub second: String,
    /// The buffer.
    pub buffer: String,
    /// How many steps after the first op the second uses it.
    #[serde(default, skip_serializing_if = "num_traits::Zero::is_zero")]
    pub steps_later: u8,
}

impl Spec {
    /// An empty graph.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// What an op is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Runs on the rank's control thread, and is done when it returns.
    Host,
    /// Is queued on a stream, and is done some time later.
    #[serde(alias = "loop")]
    Device,
    /// Starts transfers on a channel.
    Post,
    /// Completes a post.
    Wait,
    /// One of several alternatives.
    Choice,
    /// A graph, expanded in place.
    Compound,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One declared op.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OpSpec {
    /// Unique within its graph.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// Ops of the same graph that must be done first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// For a device op that is a loop: its indices, as `j in 1:513, i in 1:511`. Its regions may then name them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over: Option<String>,
    /// What it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Access>,
    /// What it writes, and may read too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Access>,
    /// What it adds to atomically.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accumulates: Vec<Access>,
    /// The parameters that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<String>,
    /// The channel that it communicates on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// For a host op or a post: whether it calls a collective, or starts one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collective: bool,
    /// For a post: whether it is done with its buffers when it returns, because it works on copies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub buffered: bool,
    /// For a host op: whether it may end the step early. The ops that are declared after it then start after it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_end: bool,
    /// For a device op: whether it enqueues the same work whenever its buffers and parameters are the same, so that a
    /// CUDA graph can replay it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayable: bool,
    /// For a wait: the post that it completes, or several with commas between them.
    #[serde(rename = "for", default, deserialize_with = "one_or_several", skip_serializing_if = "Option::is_none")]
    pub completes: Option<String>,
    /// For a choice: its alternatives. The first is the default.
    #[serde(rename = "alternative", default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<OpSpec>,
    /// For a choice: whether Khumbu has added it, to send a message directly or through host memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transfer: bool,
    /// For a compound: its ops, written in place.
    #[serde(rename = "op", default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<OpSpec>,
    /// For a compound: the reusable graph that it expands to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
    /// For a compound: what each buffer name inside it stands for outside.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bind: BTreeMap<String, Access>,
}

impl OpSpec {
    /// An op with no dependencies.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            after: Vec::new(),
            over: None,
            reads: Vec::new(),
            writes: Vec::new(),
            accumulates: Vec::new(),
            parameters: Vec::new(),
            channel: None,
            collective: false,
            buffered: false,
            may_end: false,
            replayable: false,
            completes: None,
            alternatives: Vec::new(),
            transfer: false,
            ops: Vec::new(),
            graph: None,
            bind: BTreeMap::new(),
        }
    }

    /// The names of the posts that it completes. Text that `is_op` knows is one name, even if it has a comma.
    pub(crate) fn posts(&self, is_op: impl Fn(&str) -> bool) -> Vec<&str> {
        match self.completes.as_deref() {
            None => Vec::new(),
            Some(text) if is_op(text) || !text.contains(',') => vec![text],
            Some(text) => text.split(',').map(str::trim).collect(),
        }
    }
}

/// Reads `"a, b"` and `["a", "b"]` alike.
fn one_or_several<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "`for` must be a post's name, or a list of names")]
    enum Names {
        Text(String),
        List(Vec<String>),
    }
    Ok(Option::deserialize(from)?.map(|names| match names {
        Names::Text(text) => text,
        Names::List(list) => list.join(", "),
    }))
}

/// A named list of values, of which a schedule picks one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its values. The first is the default.
    pub values: Vec<Value>,
}

impl Parameter {
    /// A parameter with those values.
    pub fn new(name: &str, values: Vec<Value>) -> Self {
        Self { name: name.into(), values }
    }
}

/// Reads swaps. Left to itself, the TOML parser would take the first two names of a longer list, and drop the rest.
fn pairs<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Vec<[String; 2]>, D::Error> {
    let pair = |names: Vec<String>| {
        names.try_into().map_err(|names| {
            serde::de::Error::custom(format!("a swap needs two buffers, not {names:?} (two swaps rotate three)"))
        })
    };
    Vec::<Vec<String>>::deserialize(source)?.into_iter().map(pair).collect()
}
