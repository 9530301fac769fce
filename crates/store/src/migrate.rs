//! Run folders of format 1, as format 2 sees them. Only format 2 is written.
//!
//! | format 1 | how it is read |
//! | --- | --- |
//! | Its graph does not mark collectives, and its device ops that communicate keep their declared order. | [`difference`] passes over both. |
//! | So its schedules may overlap a collective with such an op. | [`mend`] keeps them apart. |
//!
//! A job that resumes such a run writes its own graph into the folder. The journal is never rewritten, so a folder of
//! format 2 may have lines that need mending too.

use khumbu_core::{Candidate, Graph, Issue, Kind, NamedSchedule, OpSpec};

/// The format that is written.
pub(crate) const FORMAT: u64 = 2;

/// The first line of their [outlines](Graph::outline) in which a stored graph and a program's differ, if the stored
/// trials do not hold for the program.
///
/// They do hold if only the program has replayable ops, as it still has all stored schedules.
pub fn difference(stored: &Graph, now: &Graph) -> Option<[String; 2]> {
    let gained = now.replay_choice().filter(|_| stored.replay_choice().is_none());
    let gained = gained.map(|choice| format!("choice {:?} of", now.choices()[choice].name));
    let counts = |line: &String| gained.as_ref().is_none_or(|gained| !line.starts_with(gained));
    let lines = |graph: &Graph| graph.outline().into_iter().filter(counts).chain(["nothing more".into()]);
    let first = lines(stored).zip(lines(now)).find(|(then, now)| then != now)?;
    match (as_format_1(stored), as_format_1(now)) {
        (Some(stored), Some(now)) if lines(&stored).eq(lines(&now)) => None,
        _ => Some(first.into()),
    }
}

/// Makes a schedule legal that overlaps a collective with a device op that communicates.
///
/// The result keeps the choices, the streams and as much of the order as it can, and has the syncs that keep the two
/// apart. It is `None` if the schedule has any other fault.
pub fn mend(graph: &Graph, stored: &NamedSchedule) -> Option<Candidate> {
    // Both graphs have the same ops and choices at the same indices.
    let stored = as_format_1(graph)?.resolve(stored).ok()?;
    let dag = graph.dag(&stored.choices);
    let (mut left, mut order) = (stored.order(), Vec::new());
    while !left.is_empty() {
        let is_left = |op: &usize| left.iter().any(|issue| issue.op == *op);
        let is_ready = |issue: &Issue| !dag.predecessors(issue.op).iter().any(is_left);
        let next = left.iter().position(is_ready)?;
        order.push(left.remove(next));
    }
    let mut mended = graph.place(stored.choices.clone(), &order);
    mended.high_priority = stored.high_priority;
    graph.check(&mended).is_ok().then(|| Candidate::new(mended, stored.is_original()))
}

fn as_format_1(graph: &Graph) -> Option<Graph> {
    let mut spec = graph.spec().clone();
    spec.communicates_in_order = true;
    drop_collectives(&mut spec.ops);
    Graph::new(spec).ok()
}

/// In format 1, a collective that is posted on copies of its data is a pair of host ops.
fn drop_collectives(ops: &mut [OpSpec]) {
    for index in 0..ops.len() {
        let op = &ops[index];
        let is_posted_on_copies = op.collective && op.buffered && op.channel.is_none();
        let wait = is_posted_on_copies.then(|| ops.iter().position(|wait| wait.completes.as_ref() == Some(&op.name)));
        if let Some(wait) = wait.flatten() {
            (ops[index].kind, ops[index].buffered) = (Kind::Host, false);
            let wait = &mut ops[wait];
            wait.kind = Kind::Host;
            wait.after.extend(wait.completes.take());
        }
    }
    for op in ops {
        if op.kind == Kind::Host {
            op.collective = false;
        }
        drop_collectives(&mut op.alternatives);
        drop_collectives(&mut op.ops);
    }
}
