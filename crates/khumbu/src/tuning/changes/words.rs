//! Edits as advice: what to do, never what to avoid.

use khumbu_core::{Issue, Kind};

use super::{Diff, Edit, orders};

/// Advice on a choice names this many of the things that come with it.
const DETAILS_TOLD: usize = 2;

impl Diff {
    /// An edit as a command, with no full stop.
    pub fn advice(&self, edit: Edit) -> String {
        match edit {
            Edit::Choice(choice) => self.choice_in_words(choice),
            Edit::Syncs => "Record and wait for events where the best schedule does".into(),
            Edit::Priorities => {
                let is_urgent =
                    |issue: &&Issue| issue.stream.is_some_and(|stream| self.high_priority >> stream & 1 == 1);
                match self.order.iter().find(is_urgent) {
                    Some(first) => format!("Give high priority to the stream of {}", self.name(first.op)),
                    None => "Give all streams the same priority".into(),
                }
            }
            Edit::Stream(op) => self.stream_in_words(op),
            Edit::Move(op) => self.move_in_words(op),
        }
    }

    fn name(&self, op: usize) -> &str {
        &self.graph.ops()[op].name
    }

    fn choice_in_words(&self, index: usize) -> String {
        let (graph, made, undone) = (&self.graph, &self.schedule.choices, self.choices_without(index));
        if graph.is_cut(index) {
            let (mut cuts, others) = (graph.describe_loops(made), graph.describe_loops(&undone));
            cuts.retain(|cut| !others.contains(cut));
            cuts.truncate(DETAILS_TOLD);
            return match cuts.is_empty() {
                true => "Run the loops in fewer pieces".into(),
                false => format!("Cut the loops so that {}", cuts.join("; ")),
            };
        }
        let setting = |index: usize| {
            let choice = &graph.choices()[index];
            Some((&choice.name, &choice.values[made[index]?]))
        };
        let mut text =
            khumbu_search::choice_as_advice(graph, index, made[index].expect("an edited choice has a value"));
        let arising = (0..made.len()).filter(|&other| undone[other].is_none()).filter_map(setting);
        let details: Vec<_> = arising.take(DETAILS_TOLD).map(|(name, value)| format!("{name} = {value}")).collect();
        if !details.is_empty() {
            text += &format!(", with {}", details.join(" and "));
        }
        text
    }

    fn stream_in_words(&self, op: usize) -> String {
        let stream = self.order[orders::places(&self.graph, &self.order)[op]].stream;
        let others = || self.order.iter().filter(|issue| issue.stream == stream && issue.op != op);
        let name = self.name(op);
        match others().find(|other| !self.edits.contains(&Edit::Stream(other.op))) {
            Some(other) => format!("Run {name} on the same stream as {}", self.name(other.op)),
            None if others().next().is_none() => format!("Run {name} on a stream of its own"),
            None if stream == Some(1) => format!("Run {name} on a second stream"),
            None => format!("Run {name} on stream {}", stream.unwrap_or(0)),
        }
    }

    /// Any of the ops that the move passes may be the one that matters. So the advice always names the farthest, and
    /// whoever follows it to the letter makes the whole move.
    fn move_in_words(&self, op: usize) -> String {
        let (then, now) = (orders::places(&self.graph, &self.plain), orders::places(&self.graph, &self.order));
        let ops = self.order.iter().map(|issue| issue.op);
        let passed = ops.filter(|&other| (then[op] < then[other]) != (now[op] < now[other]));
        let (mut passed, also_moved): (Vec<_>, Vec<_>) =
            passed.partition(|&other| !self.edits.contains(&Edit::Move(other)));
        if passed.is_empty() {
            passed = also_moved;
        }
        let (before, after): (Vec<_>, Vec<_>) = passed.into_iter().partition(|&other| now[other] < now[op]);
        let name = self.name(op);
        if let Some(&next) = after.first() {
            // An op that holds up the host is the likeliest reason to go earlier.
            let holds_host = |other: &usize| matches!(self.graph.ops()[*other].kind, Kind::Wait | Kind::Host);
            return match after.into_iter().find(holds_host).filter(|&holder| holder != next) {
                Some(holder) => format!("Issue {name} before {} and {}", self.name(next), self.name(holder)),
                None => format!("Issue {name} before {}", self.name(next)),
            };
        }
        match Vec::from_iter(before.into_iter().map(|other| self.name(other)))[..] {
            [] => format!("Issue {name} where the best schedule does"),
            [only] => format!("Issue {only} before {name}"),
            [first, last] => format!("Issue {first} and {last} before {name}"),
            [first, second, last] => format!("Issue {first}, {second} and {last} before {name}"),
            [first, .., last] => format!("Issue the ops from {first} to {last} before {name}"),
        }
    }
}
