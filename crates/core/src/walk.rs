//! Lazy depth-first enumeration of a process.

use crate::{Process, Schedule};

/// How many branch points keep their state. Deeper backtracking replays from the root, so that
/// memory grows with the depth and not with its square.
const WINDOW: usize = 64;

struct Branch<P: Process> {
    /// The branch point, counted from the root, that this currently holds.
    level: usize,
    state: P::State,
    decisions: Vec<P::Decision>,
}

/// An iterator over every schedule of a process, depth first.
pub struct Walk<P: Process> {
    process: P,
    /// For each branch point above the last leaf: the decision taken, and how many there are.
    trail: Vec<(usize, usize)>,
    window: Vec<Branch<P>>,
    state: P::State,
    decisions: Vec<P::Decision>,
    started: bool,
}

impl<P: Process> Walk<P> {
    /// Starts before the first schedule.
    pub fn new(process: P) -> Self {
        let state = process.initial();
        Self { process, trail: Vec::new(), window: Vec::new(), state, decisions: Vec::new(), started: false }
    }

    /// Moves to the next untaken decision, and returns how many branch points lie above the state.
    fn backtrack(&mut self) -> Option<usize> {
        while self.trail.pop_if(|(taken, count)| *taken + 1 == *count).is_some() {}
        let level = self.trail.len().checked_sub(1)?;
        self.trail[level].0 += 1;
        let branch = &self.window[level % WINDOW];
        if branch.level != level {
            self.state = self.process.initial();
            return Some(0);
        }
        self.state.clone_from(&branch.state);
        self.process.advance(&mut self.state, branch.decisions[self.trail[level].0]);
        Some(level + 1)
    }

    fn remember(&mut self, level: usize) {
        match self.window.get_mut(level % WINDOW) {
            Some(branch) => {
                branch.level = level;
                branch.state.clone_from(&self.state);
                branch.decisions.clone_from(&self.decisions);
            }
            None => self.window.push(Branch { level, state: self.state.clone(), decisions: self.decisions.clone() }),
        }
    }
}

impl<P: Process> Iterator for Walk<P> {
    type Item = Schedule;

    fn next(&mut self) -> Option<Schedule> {
        let mut level = if std::mem::replace(&mut self.started, true) { self.backtrack()? } else { 0 };
        loop {
            self.process.decisions_into(&self.state, &mut self.decisions);
            let taken = match self.decisions.len() {
                0 => return Some(self.process.schedule(&self.state)),
                1 => 0,
                count => {
                    if level == self.trail.len() {
                        self.trail.push((0, count));
                    }
                    self.remember(level);
                    level += 1;
                    self.trail[level - 1].0
                }
            };
            self.process.advance(&mut self.state, self.decisions[taken]);
        }
    }
}
