//! How a schedule differs from the baseline, as *edits* that can be undone alone or together.
//!
//! Orders are compared with the *plain order*: the baseline's order and streams, adapted to the ops that
//! the schedule's own choices leave. So a choice that brings in new ops is one edit, however many they are.

mod orders;
mod words;

use khumbu_core::{Graph, Issue, Schedule};

/// The search for an edit to undo gives up after this many that are needed. No one reads a longer list.
const MOST_NEEDED: usize = 64;
/// Only this many moves are made shorter, as no more are given as advice.
const MOST_SHORTENED: usize = 5;

/// One difference from the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    /// That choice or parameter has another value.
    Choice(usize),
    /// Events are not recorded and awaited where [`Graph::place`] would put them.
    Syncs,
    /// Other streams have high priority.
    Priorities,
    /// That op is on another stream.
    Stream(usize),
    /// That op is issued at another place.
    Move(usize),
}

impl Edit {
    pub fn is_choice(self) -> bool {
        matches!(self, Self::Choice(_))
    }
}

/// A schedule, seen as edits of the baseline.
pub(crate) struct Diff {
    graph: Graph,
    baseline: Schedule,
    pub schedule: Schedule,
    /// The schedule's order and priorities, with its streams numbered like those of the plain order.
    order: Vec<Issue>,
    high_priority: u64,
    plain: Vec<Issue>,
    /// The choices come first.
    pub edits: Vec<Edit>,
}

impl Diff {
    /// Both schedules must be legal.
    pub fn new(graph: &Graph, baseline: &Schedule, schedule: &Schedule) -> Self {
        let (baseline, schedule) = (baseline.canonical(), schedule.canonical());
        let plain = orders::adapt(graph, &baseline, &schedule.choices);
        let (order, high_priority) = orders::with_streams_like(&schedule, &plain);

        let mut edits = Vec::new();
        for (choice, values) in baseline.choices.iter().zip(&schedule.choices).enumerate() {
            // A choice that arises only under another's new value is part of that edit.
            if matches!(values, (Some(old), Some(new)) if old != new) {
                edits.push(Edit::Choice(choice));
            }
        }
        let placed = graph.place(schedule.choices.clone(), &order).canonical();
        if placed.actions != schedule.actions && baseline.actions != schedule.actions {
            edits.push(Edit::Syncs);
        }
        if high_priority != baseline.high_priority {
            edits.push(Edit::Priorities);
        }
        let places = orders::places(graph, &plain);
        let is_elsewhere = |issue: &&Issue| issue.stream != plain[places[issue.op]].stream;
        edits.extend(order.iter().filter(is_elsewhere).map(|issue| Edit::Stream(issue.op)));
        edits.extend(orders::moved(&order, &places).into_iter().map(Edit::Move));
        Self { graph: graph.clone(), baseline, schedule, order, high_priority, plain, edits }
    }

    /// The same for another schedule.
    pub fn of(&self, other: &Schedule) -> Self {
        Self::new(&self.graph, &self.baseline, other)
    }

    /// The edits that are not choices.
    pub fn order_edits(&self) -> &[Edit] {
        &self.edits[self.edits.partition_point(|edit| edit.is_choice())..]
    }

    /// The smaller, the simpler. Undoing a choice is a step forward even if the order then looks less plain.
    /// Of equally many edits, those are simpler that move ops less far.
    pub fn size(&self) -> (usize, usize, usize) {
        let places = orders::places(&self.graph, &self.plain);
        let distance = self.order.iter().enumerate().map(|(place, issue)| place.abs_diff(places[issue.op])).sum();
        (self.edits.len() - self.order_edits().len(), self.order_edits().len(), distance)
    }

    /// The schedule with some edits undone, which are either one choice or all of the order. `None` if
    /// that changes nothing, or is not legal, as when it breaks a constraint.
    pub fn without(&self, edits: &[Edit]) -> Option<Schedule> {
        let undone = match edits {
            [] => return None,
            &[Edit::Choice(choice)] => self.without_choice(choice),
            _ if edits.len() == self.order_edits().len() => self.in_plain_order(self.schedule.choices.clone()),
            _ => self.without_order(edits),
        };
        Some(undone.canonical()).filter(|undone| *undone != self.schedule && self.graph.check(undone).is_ok())
    }

    /// The choices with one of them as in the baseline.
    fn choices_without(&self, undone: usize) -> Vec<Option<usize>> {
        self.graph.choose(|choice| {
            let own = self.schedule.choices[choice].filter(|_| choice != undone);
            own.or(self.baseline.choices[choice]).unwrap_or(0)
        })
    }

    fn without_choice(&self, choice: usize) -> Schedule {
        let choices = self.choices_without(choice);
        if self.order_edits().is_empty() {
            return self.in_plain_order(choices);
        }
        let own_syncs = self.edits.contains(&Edit::Syncs).then(|| self.with_choices(&self.schedule, &choices));
        own_syncs.flatten().unwrap_or_else(|| {
            let order = orders::adapt(&self.graph, &self.schedule, &choices);
            self.placed(choices, &order, self.schedule.high_priority)
        })
    }

    fn in_plain_order(&self, choices: Vec<Option<usize>>) -> Schedule {
        // A baseline that was written by hand keeps its own syncs.
        let has_own_syncs = self.graph.place(self.baseline.choices.clone(), &self.baseline.order()).canonical().actions
            != self.baseline.actions;
        let with_own_syncs = has_own_syncs.then(|| self.with_choices(&self.baseline, &choices));
        with_own_syncs.flatten().unwrap_or_else(|| {
            let order = orders::adapt(&self.graph, &self.baseline, &choices);
            self.placed(choices, &order, self.baseline.high_priority)
        })
    }

    fn without_order(&self, edits: &[Edit]) -> Schedule {
        let (mut order, places) = (self.order.clone(), orders::places(&self.graph, &self.plain));
        for issue in order.iter_mut().filter(|issue| edits.contains(&Edit::Stream(issue.op))) {
            issue.stream = self.plain[places[issue.op]].stream;
        }
        // Each op goes back behind the last one that precedes it in the plain order and is in its place.
        let (dag, mut anchor) = (self.graph.dag(&self.schedule.choices), None);
        for op in self.plain.iter().map(|issue| issue.op) {
            if edits.contains(&Edit::Move(op)) {
                orders::put_after(&dag, &mut order, op, anchor);
            } else if self.edits.contains(&Edit::Move(op)) {
                continue;
            }
            anchor = Some(op);
        }
        let restores_priorities = edits.contains(&Edit::Priorities);
        let high_priority = if restores_priorities { self.baseline.high_priority } else { self.high_priority };
        self.placed(self.schedule.choices.clone(), &order, high_priority)
    }

    fn placed(&self, choices: Vec<Option<usize>>, order: &[Issue], high_priority: u64) -> Schedule {
        let mut schedule = self.graph.place(choices, order);
        schedule.high_priority = high_priority;
        schedule
    }

    /// The very actions of `schedule` under other choices, if they are legal there.
    fn with_choices(&self, schedule: &Schedule, choices: &[Option<usize>]) -> Option<Schedule> {
        let mut changed = schedule.clone();
        changed.choices = choices.to_vec();
        self.graph.check(&changed).is_ok().then_some(changed)
    }

    /// The next schedule to try on the way to the baseline, of those that `is_open` accepts.
    ///
    /// First comes the plain order, and then each choice alone. Most edits of the order are worth nothing, so
    /// they are undone in groups, which halve until one edit is found to be `needed`. Those are tried once more at
    /// the end, since they may have been needed only because of others.
    pub fn next_undoing(&self, needed: &mut Vec<Edit>, is_open: impl Fn(&Schedule) -> bool) -> Option<Schedule> {
        let open = |edits: &[Edit]| self.without(edits).filter(|schedule| is_open(schedule));
        if let Some(schedule) = open(self.order_edits()) {
            return Some(schedule);
        }
        let mut suspects: Vec<Edit> = self.edits.iter().copied().filter(|edit| !needed.contains(edit)).collect();
        while !suspects.is_empty() && needed.len() < MOST_NEEDED {
            let all = if suspects[0].is_choice() { 1 } else { suspects.len() };
            let mut sizes = std::iter::successors(Some(all), |&size| (size > 1).then(|| size.div_ceil(2)));
            if let Some(schedule) = sizes.find_map(|size| open(&suspects[..size])) {
                return Some(schedule);
            }
            needed.push(suspects.remove(0));
        }
        self.edits.iter().take(MOST_NEEDED).find_map(|&edit| open(&[edit]))
    }

    /// The next schedule to try in which a move is shorter, of those that `is_open` accepts. The shortest move that
    /// is as fast shows which op had to be passed.
    pub fn next_shortening(&self, is_open: impl Fn(&Schedule) -> bool) -> Option<Schedule> {
        let moved = self.edits.iter().filter_map(|&edit| if let Edit::Move(op) = edit { Some(op) } else { None });
        let mut shorter = moved.take(MOST_SHORTENED).flat_map(|op| self.shorter_moves(op));
        shorter.find(|schedule| *schedule != self.schedule && self.graph.check(schedule).is_ok() && is_open(schedule))
    }

    /// The schedules in which `op` has gone 1, 2, 4 and so on places of its way, and then all but one.
    fn shorter_moves(&self, op: usize) -> impl Iterator<Item = Schedule> {
        let now = orders::places(&self.graph, &self.order)[op];
        let home = orders::places(&self.graph, &self.without_order(&[Edit::Move(op)]).order())[op];
        let (dag, distance) = (self.graph.dag(&self.schedule.choices), now.abs_diff(home));
        let doubling = std::iter::successors(Some(1), |gone| Some(2 * gone)).take_while(move |&gone| gone < distance);
        doubling.chain((distance > 2).then(|| distance - 1)).map(move |gone| {
            let anchor = if home < now { home + gone - 1 } else { home - gone };
            let mut order = self.order.clone();
            orders::put_after(&dag, &mut order, op, Some(self.order[anchor].op));
            self.placed(self.schedule.choices.clone(), &order, self.high_priority).canonical()
        })
    }
}
