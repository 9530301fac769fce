//! The ways in which the timeline adds and compares times: plainly, taking notes, or with derivatives.

use khumbu_core::{Interval, Profile};

/// How times are added and compared: plainly, or on a tape that can be differentiated.
pub(super) trait Arithmetic {
    type Time: Copy + Default;
    fn after(&mut self, time: Self::Time, cost: usize) -> Self::Time;
    fn later(&mut self, a: Self::Time, b: Self::Time) -> Self::Time;
    /// Half of the time from `start` to `end`.
    fn half_between(&mut self, start: Self::Time, end: Self::Time) -> Self::Time;
    fn note(&mut self, _host: [Self::Time; 2], _device: Option<[Self::Time; 2]>) {}
}

/// A maximum with its corner rounded over `width`, and its derivative in `a`.
#[inline]
fn soft_max(a: f64, b: f64, width: f64) -> (f64, f64) {
    let closeness = (1.0 - (a - b).abs() / width).max(0.0);
    (a.max(b) + 0.25 * width * closeness * closeness, if a > b { 1.0 - 0.5 * closeness } else { 0.5 * closeness })
}

pub(super) struct Plain<'a> {
    pub costs: &'a [f64],
    pub width: f64,
}

impl Arithmetic for Plain<'_> {
    type Time = f64;

    #[inline]
    fn after(&mut self, time: f64, cost: usize) -> f64 {
        time + self.costs[cost]
    }

    #[inline]
    fn later(&mut self, a: f64, b: f64) -> f64 {
        soft_max(a, b, self.width).0
    }

    fn half_between(&mut self, start: f64, end: f64) -> f64 {
        0.5 * (end - start)
    }
}

/// Records when each action ran.
pub(super) struct Noting<'a>(pub &'a [f64], pub Profile);

impl Arithmetic for Noting<'_> {
    type Time = f64;

    fn after(&mut self, time: f64, cost: usize) -> f64 {
        time + self.0[cost]
    }

    fn later(&mut self, a: f64, b: f64) -> f64 {
        a.max(b)
    }

    fn half_between(&mut self, start: f64, end: f64) -> f64 {
        0.5 * (end - start)
    }

    fn note(&mut self, host: [f64; 2], device: Option<[f64; 2]>) {
        let interval = |[start, end]: [f64; 2]| Interval { start, end };
        self.1.host.push(interval(host));
        self.1.device.push(device.map(interval));
    }
}

enum Entry {
    After(usize, usize),
    Later(usize, usize, f64),
    HalfBetween(usize, usize),
}

/// Reverse-mode differentiation. A time is its value and its entry, counted from 1.
pub(super) struct Tape<'a> {
    plain: Plain<'a>,
    entries: Vec<Entry>,
}

impl<'a> Tape<'a> {
    pub fn new(plain: Plain<'a>) -> Self {
        Self { plain, entries: Vec::new() }
    }

    /// Reports parts of the derivative of the time at `entry` by each cost, and clears the tape.
    pub fn unwind(&mut self, entry: usize, mut add: impl FnMut(usize, f64)) {
        let mut weights = vec![0.0; self.entries.len() + 1];
        weights[entry] = 1.0;
        while let Some(last) = self.entries.pop() {
            let weight = weights[self.entries.len() + 1];
            match last {
                _ if weight == 0.0 => {}
                Entry::After(time, cost) => {
                    weights[time] += weight;
                    add(cost, weight);
                }
                Entry::Later(a, b, share) => {
                    weights[a] += weight * share;
                    weights[b] += weight * (1.0 - share);
                }
                Entry::HalfBetween(start, end) => {
                    weights[start] -= 0.5 * weight;
                    weights[end] += 0.5 * weight;
                }
            }
        }
    }
}

impl Arithmetic for Tape<'_> {
    type Time = (f64, usize);

    fn after(&mut self, time: (f64, usize), cost: usize) -> (f64, usize) {
        self.entries.push(Entry::After(time.1, cost));
        (self.plain.after(time.0, cost), self.entries.len())
    }

    fn later(&mut self, a: (f64, usize), b: (f64, usize)) -> (f64, usize) {
        let (value, share) = soft_max(a.0, b.0, self.plain.width);
        self.entries.push(Entry::Later(a.1, b.1, share));
        (value, self.entries.len())
    }

    fn half_between(&mut self, start: (f64, usize), end: (f64, usize)) -> (f64, usize) {
        self.entries.push(Entry::HalfBetween(start.1, end.1));
        (self.plain.half_between(start.0, end.0), self.entries.len())
    }
}
