//! What tree search looks for: the exploitation term of UCT.

/// What is known of the schedules below a node of the search tree.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    pub(super) visits: u32,
    fastest: f32,
    slowest: f32,
}

impl Stats {
    pub(super) const NONE: Self = Self { visits: 0, fastest: f32::INFINITY, slowest: 0.0 };

    pub(super) fn add(&mut self, seconds: Option<f64>) {
        self.visits = self.visits.saturating_add(1);
        if let Some(seconds) = seconds {
            (self.fastest, self.slowest) = (self.fastest.min(seconds as f32), self.slowest.max(seconds as f32));
        }
    }

    /// How many were observed, failures included.
    pub fn visits(&self) -> usize {
        self.visits as usize
    }

    /// The fastest and the slowest time, if any succeeded.
    pub fn range(&self) -> Option<(f64, f64)> {
        self.fastest.is_finite().then_some((self.fastest.into(), self.slowest.into()))
    }
}

/// Scores a child in the search tree.
pub trait Strategy {
    /// From 0 to 1, higher being more worth a visit. `chance` is a fresh uniform draw in that range.
    fn value(&mut self, root: &Stats, parent: &Stats, child: &Stats, chance: f64) -> f64;
}

/// Seeks fast schedules: where the child's best time lies within the root's range.
#[derive(Clone, Copy, Debug)]
pub struct MinTime;

impl Strategy for MinTime {
    fn value(&mut self, root: &Stats, _: &Stats, child: &Stats, _: f64) -> f64 {
        match (root.range(), child.range()) {
            (Some((low, high)), Some((best, _))) if high > low => (high - best) / (high - low),
            (_, child) => child.map_or(0.0, |_| 1.0),
        }
    }
}

/// Seeks decisions that matter: the share of the parent's range of times that the child spans.
#[derive(Clone, Copy, Debug)]
pub struct Coverage;

impl Strategy for Coverage {
    fn value(&mut self, _: &Stats, parent: &Stats, child: &Stats, _: f64) -> f64 {
        match (parent.range(), child.range()) {
            (Some((low, high)), Some((from, to))) if high > low && child.visits > 1 => (to - from) / (high - low),
            // One time spans nothing yet, so it gets the benefit of the doubt.
            (_, child) => child.map_or(0.0, |_| 1.0),
        }
    }
}

/// Seeks nothing: a random score.
#[derive(Clone, Copy, Debug)]
pub struct RandomValue;

impl Strategy for RandomValue {
    fn value(&mut self, _: &Stats, _: &Stats, _: &Stats, chance: f64) -> f64 {
        chance
    }
}
