//! A schedule as files hold it: by name, so that it needs no graph to be read.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Action, Candidate, Graph, Illegal, Issue, Kind, MAX_STREAMS, Schedule, Value, did_you_mean};

/// A schedule in its JSON form. [`Graph::name`] makes one, and [`Graph::resolve`] reads one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedSchedule {
    #[serde(default)]
    format: Format,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    original: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    choices: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    high_priority: Vec<usize>,
    actions: Vec<NamedAction>,
}

/// What a reader must understand, such as a user's program that runs the schedule itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
enum Format {
    #[default]
    First = 1,
    /// It adds `original`, which a reader of the first format would pass over, and waits for the step before.
    Second = 2,
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(format: u32) -> Result<Self, String> {
        match format {
            1 => Ok(Self::First),
            2 => Ok(Self::Second),
            _ => {
                Err(format!("the schedule has format {format}, but this Khumbu reads formats 1 and 2; use a newer one"))
            }
        }
    }
}

impl From<Format> for u32 {
    fn from(format: Format) -> Self {
        format as Self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedAction {
    #[serde(skip_serializing_if = "Option::is_none")]
    op: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_wait: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_wait: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<usize>,
}

impl Graph {
    /// The JSON form of one of this graph's schedules.
    pub fn name(&self, schedule: &(impl Clone + Into<Candidate>)) -> NamedSchedule {
        let schedule: Candidate = schedule.clone().into();
        let made = self.choices().iter().zip(&schedule.choices);
        let choices =
            made.filter_map(|(choice, value)| Some((choice.name.clone(), choice.values[(*value)?].clone()))).collect();
        let name = |action: &Action| {
            let mut named = NamedAction { stream: action.stream(), ..NamedAction::default() };
            match *action {
                Action::Host { op } | Action::Device { op, .. } => named.op = Some(self.ops()[op].name.clone()),
                Action::Record { event, .. } => named.record = Some(event),
                Action::StreamWait { event, .. } => named.stream_wait = Some(event),
                Action::HostWait { event } => named.host_wait = Some(event),
            }
            named
        };
        let high_priority = (0..MAX_STREAMS).filter(|&stream| schedule.is_urgent(stream)).collect();
        NamedSchedule {
            format: if schedule.is_original() || self.spec().run_ahead { Format::Second } else { Format::First },
            original: schedule.is_original(),
            choices,
            high_priority,
            actions: schedule.actions.iter().map(name).collect(),
        }
    }

    /// Looks up a schedule's names, and checks that it is legal.
    ///
    /// A choice that is left out takes its first value. A graph without choices ignores the
    /// schedule's: they pick implementations, which such a graph does not describe.
    ///
    /// # Errors
    /// If a name is unknown, or as [`Graph::check`].
    pub fn resolve(&self, named: &NamedSchedule) -> Result<Candidate, Illegal> {
        let choices = self.resolve_choices(&named.choices)?;
        let dag = self.dag(&choices);
        let ops: FxHashMap<&str, usize> = dag.ops().iter().map(|&op| (self.ops()[op].name.as_str(), op)).collect();
        let resolve = |(index, action): (usize, &NamedAction)| {
            Ok(match (&action.op, action.record, action.stream_wait, action.host_wait, action.stream) {
                (Some(name), None, None, None, stream) => {
                    let &op = ops.get(name.as_str()).ok_or_else(|| {
                        let hint = did_you_mean(name, dag.ops().iter().map(|&op| self.ops()[op].name.as_str()));
                        Illegal(format!("the graph has no op {name:?}{hint}"))
                    })?;
                    stream.map_or(Action::Host { op }, |stream| Action::Device { op, stream })
                }
                (None, Some(event), None, None, Some(stream)) => Action::Record { event, stream },
                (None, None, Some(event), None, Some(stream)) => Action::StreamWait { event, stream },
                (None, None, None, Some(event), None) => Action::HostWait { event },
                _ => {
                    let forms = "`op`, `host_wait`, or `stream` with one of `op`, `record` and `stream_wait`";
                    return Err(Illegal(format!("action {index} must have {forms}")));
                }
            })
        };
        let mut schedule =
            Schedule::new(choices, named.actions.iter().enumerate().map(resolve).collect::<Result<_, _>>()?);
        self.check(&schedule)?;
        for &stream in &named.high_priority {
            if stream >= schedule.streams() {
                return Err(Illegal(format!("stream {stream} is given high priority, but is not used")));
            }
            schedule.high_priority |= 1 << stream;
        }
        Ok(Candidate::new(schedule, named.original))
    }

    /// A stored schedule for loops that are cut in the same way, but into other pieces: at another size, or with another
    /// margin. Each piece takes the place and the stream of the stored one that is most like it, as far as the edges allow.
    /// It is `None` if anything else differs.
    pub fn refit(&self, named: &NamedSchedule) -> Option<Schedule> {
        let choices = self.resolve_choices(&named.choices).ok()?;
        let dag = self.dag(&choices);
        let stored =
            Vec::from_iter(named.actions.iter().filter_map(|action| Some((action.op.as_deref()?, action.stream))));
        let mut left = Vec::new();
        for &op in dag.ops() {
            let name = self.ops()[op].name.as_str();
            let mut place = stored.iter().position(|other| other.0 == name);
            if let Some(piece) = self.piece(op) {
                // A piece is named for its loops and its part, as in `flux+tend.rim`.
                let has_own_loop = |other: &str| {
                    other.split(['+', '.']).any(|word| piece.loops.iter().any(|&own| self.ops()[own].name == word))
                };
                let is_alike = |other: &str| other.ends_with("rim") == name.ends_with("rim") && has_own_loop(other);
                place = place.or(stored.iter().position(|other| is_alike(other.0))).or(Some(0));
            }
            let stream = (self.ops()[op].kind == Kind::Device).then_some(stored.get(place?)?.1.unwrap_or(0));
            left.push((place?, Issue { op, stream }));
        }
        left.sort_by_key(|own| own.0);
        let mut order = Vec::new();
        while let Some(next) =
            left.iter().position(|own| left.iter().all(|other| !dag.predecessors(own.1.op).contains(&other.1.op)))
        {
            order.push(left.remove(next).1);
        }
        let has_pieces = order.iter().any(|issue| self.piece(issue.op).is_some());
        Some(self.place(choices, &order))
            .filter(|schedule| has_pieces && !named.original && self.check(schedule).is_ok())
    }

    fn resolve_choices(&self, named: &BTreeMap<String, Value>) -> Result<Vec<Option<usize>>, Illegal> {
        let known = || self.choices().iter().map(|choice| choice.name.as_str());
        if let Some(name) = named.keys().find(|name| !self.choices().is_empty() && known().all(|other| other != *name))
        {
            return Err(Illegal(format!(
                "the graph has no choice or parameter {name:?}{}",
                did_you_mean(name, known())
            )));
        }
        let mut fault = None;
        let made = self.choose(|choice| {
            let choice = &self.choices()[choice];
            let Some(wanted) = named.get(&choice.name).map(Value::to_string) else { return 0 };
            let values: Vec<_> = choice.values.iter().map(Value::to_string).collect();
            values.iter().position(|value| *value == wanted).unwrap_or_else(|| {
                fault = Some(Illegal(format!(
                    "{:?} cannot be {wanted:?}: it is one of {}",
                    choice.name,
                    values.join(", ")
                )));
                0
            })
        });
        fault.map_or(Ok(made), Err)
    }
}
