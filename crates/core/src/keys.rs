//! Which keys each kind of op has, and what to tell a user whose op has others.

use crate::{GraphError, Key, Kind, Notation, OpSpec};

/// Refuses keys that mean nothing for the op's kind, and demands those that it needs.
pub(crate) fn check_keys(op: &OpSpec, name: &str, place: &[Key]) -> Result<(), GraphError> {
    use Kind::{Choice, Compound, Device, Host, Post, Wait};
    const RUNS: &[Kind] = &[Host, Device, Post, Wait];
    // Each key, whether the op has it, and the kinds that may.
    let keys: &[(&'static str, bool, &[Kind])] = &[
        ("over", op.over.is_some(), &[Device]),
        ("reads", !op.reads.is_empty(), RUNS),
        ("writes", !op.writes.is_empty(), RUNS),
        ("accumulates", !op.accumulates.is_empty(), &[Host, Device, Wait]),
        ("parameters", !op.parameters.is_empty(), RUNS),
        ("channel", op.channel.is_some(), RUNS),
        ("collective", op.collective, &[Host, Post]),
        ("buffered", op.buffered, &[Post]),
        ("may_end", op.may_end, &[Host]),
        ("replayable", op.replayable, &[Device]),
        ("for", op.completes.is_some(), &[Wait]),
        ("alternative", !op.alternatives.is_empty(), &[Choice]),
        ("transfer", op.transfer, &[Choice]),
        ("op", !op.ops.is_empty(), &[Compound]),
        ("graph", op.graph.is_some(), &[Compound]),
        ("bind", !op.bind.is_empty(), &[Compound]),
    ];
    let kind = op.kind;
    if let Some(&(key, _, allowed)) = keys.iter().find(|(_, given, allowed)| *given && !allowed.contains(&kind)) {
        let allowed = allowed.iter().map(Kind::to_string).collect::<Vec<_>>().join(", ");
        return Err(GraphError::worded(&[place, &[Key::Field(key)]].concat(), |notation| {
            let key = if key == "parameters" && notation != Notation::File { "uses" } else { key };
            format!("{kind} op {name:?} cannot have `{key}`, which is for {allowed} ops")
        }));
    }

    let lacking = match kind {
        Post if op.channel.is_none() && !op.collective => "channel",
        Wait if op.completes.is_none() => "for",
        Choice if op.alternatives.is_empty() => "alternative",
        _ => return Ok(()),
    };
    Err(GraphError::worded(place, |notation| {
        let advice = match (kind, notation) {
            (Post, Notation::Clauses) => "add the clause \"channel NAME\", or \"collective\" if it starts one",
            (Post, Notation::Python) => "add channel=\"NAME\", or collective=True if it starts one",
            (Post, _) => "add it, or `collective` if it starts one",
            (Wait, Notation::Clauses) => "add the clause \"for POST\"",
            (_, Notation::File) | (Wait, _) => "add it",
            _ => return format!("choice {name:?} has no alternatives; declare an op inside it"),
        };
        format!("{kind} op {name:?} needs `{lacking}`; {advice}")
    }))
}

/// The error for the post of this full name, which no wait completes.
pub(crate) fn lacks_wait(name: &str, place: &[Key]) -> GraphError {
    let own = name.rsplit('/').next().unwrap_or_default();
    GraphError::worded(place, |notation| {
        let advice = match notation {
            Notation::File => format!("an op with kind = \"wait\" and for = {own:?}"),
            Notation::Rust | Notation::Python => format!("one with .wait(NAME, {own:?})"),
            Notation::Clauses => format!("a wait with the clause \"for {own}\""),
        };
        format!("post {name:?} has no wait; add {advice}")
    })
}
