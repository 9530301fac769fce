//! What a guided search may propose: anything in a space, or only the schedules of a list.

use std::sync::OnceLock;

use khumbu_core::{Graph, Process, Schedule, Space, Walk};
use rustc_hash::FxHashMap;

use crate::model::Kin;

/// A space is listed if its schedules hold no more actions than this.
const LISTED_ACTIONS: usize = 400_000;

pub(super) struct Terrain {
    pub graph: Graph,
    pub kin: Kin,
    /// `None` if the process has only some of a space's schedules, as a recording does.
    pub space: Option<Space>,
    /// Whether any parameter can vary.
    pub has_parameters: bool,
    /// Listing a space takes milliseconds, so that waits until a model needs the list.
    listed: OnceLock<Option<Vec<Schedule>>>,
    /// Without a space: for each set of choices, its places in the list.
    places: FxHashMap<Vec<Option<usize>>, Vec<usize>>,
}

impl Terrain {
    pub fn new<P: Process + Clone>(process: &P) -> Self {
        let graph = process.graph();
        let mut terrain = Self {
            graph: graph.clone(),
            kin: Kin::new(graph),
            space: process.space().cloned(),
            has_parameters: false,
            listed: OnceLock::new(),
            places: FxHashMap::default(),
        };
        terrain.has_parameters = (0..graph.choices().len()).any(|choice| terrain.is_knob(choice));
        if terrain.space.is_none() {
            let listed: Vec<Schedule> = Walk::new(process.clone()).collect();
            for (place, schedule) in listed.iter().enumerate() {
                terrain.places.entry(schedule.choices.clone()).or_default().push(place);
            }
            terrain.listed = Some(listed).into();
        }
        terrain
    }

    /// The values that a choice may take.
    pub fn values(&self, choice: usize) -> Vec<usize> {
        match &self.space {
            Some(space) => space.values(choice).to_vec(),
            None => (0..self.graph.choices()[choice].values.len()).collect(),
        }
    }

    /// Whether a choice is a parameter that can vary.
    pub fn is_knob(&self, choice: usize) -> bool {
        self.graph.choices()[choice].is_parameter && self.values(choice).len() > 1
    }

    /// Every schedule, if there is no space, or a small one without parameters.
    pub fn listed(&self) -> Option<&[Schedule]> {
        let list = || {
            let mut room = LISTED_ACTIONS;
            let fits = |schedule: Schedule| {
                room = room.checked_sub(schedule.actions.len() + 1)?;
                Some(schedule)
            };
            Walk::new(self.space.clone().filter(|_| !self.has_parameters)?).map(fits).collect()
        };
        self.listed.get_or_init(list).as_deref()
    }

    /// Whether some schedule has these choices, each of whose values is one that may be taken.
    pub fn allows(&self, choices: &[Option<usize>]) -> bool {
        if self.space.is_some() { self.graph.allows(choices) } else { self.places.contains_key(choices) }
    }

    /// The schedule most like `base` that has these allowed choices, which differ from its own only in parameters.
    pub fn with_values(&self, base: &Schedule, choices: &[Option<usize>]) -> Schedule {
        let mut schedule = base.clone();
        schedule.choices = choices.to_vec();
        match (&self.space, self.places.get(choices).zip(self.listed())) {
            (None, Some((places, listed))) => {
                let shared =
                    |other: &&Schedule| other.actions.iter().zip(&base.actions).filter(|(a, b)| a == b).count();
                places.iter().map(|&place| &listed[place]).max_by_key(shared).cloned().unwrap_or(schedule)
            }
            (Some(space), _) => crate::solvers::into_space(space, schedule),
            (None, None) => schedule,
        }
    }
}
