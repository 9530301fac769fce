//! What files of format 1 can say of a graph. A run is stored in that format wherever it can be, so that
//! releases which know no other still open it.

use crate::{Graph, Issue, Kind, NamedSchedule, OpSpec, Schedule, Spec};

impl Graph {
    /// Makes a schedule legal that was stored for this graph as format 1 has it.
    ///
    /// That format does not say which ops are collective, so its schedules may overlap one with a device op that
    /// communicates. The result keeps the choices, the streams and as much of the order as it can, and has the syncs
    /// that keep the two apart. It is `None` if the schedule has any other fault.
    pub fn mend(&self, stored: &NamedSchedule) -> Option<Schedule> {
        let plain = Some(self.spec().without_collectives()).filter(Spec::fits_format_1)?;
        // Both graphs have the same ops and choices at the same indices.
        let stored = Self::new(plain).ok()?.resolve(stored).ok()?;
        let dag = self.dag(&stored.choices);
        let (mut left, mut order) = (stored.order(), Vec::new());
        while !left.is_empty() {
            let is_left = |op: &usize| left.iter().any(|issue| issue.op == *op);
            let is_ready = |issue: &Issue| !dag.predecessors(issue.op).iter().any(is_left);
            let next = left.iter().position(is_ready)?;
            order.push(left.remove(next));
        }
        let mut mended = self.place(stored.choices.clone(), &order);
        mended.high_priority = stored.high_priority;
        mended.original = stored.original;
        self.check(&mended).is_ok().then_some(mended)
    }
}

impl Spec {
    /// Whether it uses nothing that format 1 lacks.
    pub(crate) fn fits_format_1(&self) -> bool {
        self.constraints.is_empty()
            && !self.communicates_in_order
            && !self.run_ahead
            && self.swaps.is_empty()
            && self.conflicts.is_empty()
            && self.maps.is_empty()
            && self.cuts.is_empty()
            && fit_format_1(&self.ops)
            && self.graphs.iter().all(Self::fits_format_1)
    }

    /// The graph as format 1 has it: no op is marked as collective, and a collective that is posted on
    /// copies of its data is a pair of host ops.
    pub(crate) fn without_collectives(&self) -> Self {
        let mut plain = self.clone();
        drop_collectives(&mut plain.ops);
        plain
    }
}

fn fit_format_1(ops: &[OpSpec]) -> bool {
    ops.iter().all(|op| {
        let reaches = [&op.reads, &op.writes, &op.accumulates].iter().any(|accesses| !accesses.is_empty());
        let is_plain_wait = || {
            let posts = op.posts(|name| ops.iter().any(|other| other.name == name));
            posts.len() == 1 && !reaches && op.parameters.is_empty()
        };
        let on_one_channel = || op.alternatives.iter().all(|post| post.channel == op.alternatives[0].channel);
        let is_choice_of_posts = op.alternatives.iter().all(|alternative| alternative.kind == Kind::Post);
        !(op.collective || op.buffered || op.may_end || op.replayable || op.over.is_some())
            && (op.kind != Kind::Wait || is_plain_wait())
            && (!is_choice_of_posts || on_one_channel())
            && fit_format_1(&op.alternatives)
            && fit_format_1(&op.ops)
    })
}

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
