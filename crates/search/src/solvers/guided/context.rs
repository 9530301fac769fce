//! What a pick works with, and what it returns.

use khumbu_core::Schedule;
use rand::rngs::SmallRng;
use rustc_hash::FxHashSet;

use super::config::GuidedConfig;
use super::history::History;
use super::terrain::Terrain;
use crate::model::Fitter;

pub(super) struct Context<'a> {
    pub config: &'a GuidedConfig,
    pub terrain: &'a Terrain,
    pub history: &'a History,
    pub fitter: &'a mut Fitter,
    /// The fingerprints of all that was proposed or observed.
    pub seen: &'a FxHashSet<u64>,
    pub rng: &'a mut SmallRng,
}

/// A proposal, and the gain in log time that the model expects of it.
pub(super) struct Pick {
    pub schedule: Schedule,
    pub promise: f64,
}
