//! The scale of a field of floats: the magnitude of its ordinary values, which outliers cannot move.
//!
//! It is the median of the distinct magnitudes, leaving out zeros. So a marker for missing data, such as 1e20,
//! counts once however many cells hold it, and so do the few values that rounding leaves where a sum cancels. A field
//! that is nearly constant has too few distinct values to outvote its outliers, so the plain median is an upper limit.
//!
//! A field that is mostly rounding noise, such as the spectrum of a pure tone, looks just like ordinary values with a few
//! outliers. Only the size of the inputs tells the two apart, so the noise that they may leave is found too.

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

use crate::measure::accesses;
use crate::{Error, Number, Step};

/// The medians are of a sample of about this many values from all ranks together.
const SAMPLE: usize = 2048;
/// Each rank gives at least this many, if it has them.
const SAMPLE_OF_A_RANK: usize = 32;
/// Values within this many roundings of 1 from zero may be only what rounding left. They set no upper limit.
const ROUNDINGS: f64 = 1e3;
/// The size of an input is the magnitude that this share of its values stay within, which leaves out outliers.
const SHARE_OF_AN_INPUT: f64 = 0.9;
/// Rounding may spoil the last quarter of the digits of a long sum.
const SHARE_OF_SOUND_DIGITS: f64 = 0.75;

/// The magnitudes of one field over all ranks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scale {
    pub ordinary: f64,
    pub mean: f64,
    /// What rounding may leave of the inputs, where they cancel.
    pub noise: f64,
}

/// The finite magnitudes of one field.
#[derive(Default, Serialize, Deserialize)]
struct Sample {
    /// Some of those that are not zero.
    magnitudes: Vec<f64>,
    sum: f64,
    count: f64,
    residue_limit: f64,
}

impl Sample {
    fn of(bytes: &[u8], places: impl Iterator<Item = usize>, number: Number, wanted: usize) -> Self {
        let (mut sum, mut count) = (0.0, 0.0);
        let finite = places.map(|place| number.read(&bytes[place..]).abs()).filter(|value| value.is_finite());
        let counted = finite.inspect(|magnitude| (sum, count) = (sum + magnitude, count + 1.0));
        let magnitudes = counted.filter(|&value| value > 0.0).choose_multiple(&mut SmallRng::seed_from_u64(0), wanted);
        // JSON has no infinity.
        Self { magnitudes, sum: f64::min(sum, f64::MAX), count, residue_limit: residue_limit(number) }
    }

    fn add(&mut self, other: Self) {
        self.magnitudes.extend(other.magnitudes);
        self.sum = (self.sum + other.sum).min(f64::MAX);
        self.count += other.count;
        self.residue_limit = other.residue_limit;
    }

    fn summary(mut self) -> Summary {
        self.magnitudes.sort_by(f64::total_cmp);
        let (all, mut distinct) = (&self.magnitudes, self.magnitudes.clone());
        distinct.dedup();
        // A lone magnitude among zeros may be a marker, and nothing outvotes it.
        let lone_limit = if distinct.len() == 1 { 1.0 } else { f64::MAX };
        let above_residue = &all[all.partition_point(|&magnitude| magnitude <= self.residue_limit)..];
        let within = |share: f64, limiting: &[f64]| {
            let limit = quantile(limiting, share).unwrap_or(f64::MAX).min(lone_limit);
            quantile(&distinct, share).unwrap_or(0.0).min(limit)
        };
        let mean = self.sum / self.count.max(1.0);
        Summary { ordinary: within(0.5, above_residue), as_input: within(SHARE_OF_AN_INPUT, all), mean }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Summary {
    ordinary: f64,
    as_input: f64,
    mean: f64,
}

/// Collective: for each of `outputs`, the scale of each field.
pub(crate) fn of_fields(step: &mut Step, outputs: &[usize]) -> Result<Vec<Vec<Scale>>, Error> {
    let inputs = Vec::from_iter(outputs.iter().map(|&buffer| inputs_of(step, buffer)));
    let buffers = BTreeSet::from_iter(outputs.iter().chain(inputs.iter().flatten()).copied());
    let summaries = summarise(step, &buffers)?;
    let summary = |buffer: usize, field: usize| summaries.get(&key(step, buffer, field)).copied().unwrap_or_default();
    let fields = |buffer: usize| step.buffers.types[buffer].fields.iter().enumerate();

    let of_buffer = |(&buffer, inputs): (&usize, &BTreeSet<usize>)| {
        // The smallest input counts, as the others may be in other units.
        let sizes =
            inputs.iter().flat_map(|&input| fields(input).map(move |(index, _)| summary(input, index).as_input));
        let input_size = sizes.filter(|&size| size > 0.0).min_by(f64::total_cmp).unwrap_or(0.0);
        let scales = fields(buffer).map(|(index, field)| {
            let Summary { ordinary, mean, .. } = summary(buffer, index);
            Scale { ordinary, mean, noise: noise_share(field.number) * input_size }
        });
        scales.collect()
    };
    Ok(outputs.iter().zip(&inputs).map(of_buffer).collect())
}

/// The buffers that are read by the ops that write `output`. If there are none, it is its own input.
fn inputs_of(step: &Step, output: usize) -> BTreeSet<usize> {
    let mut writers = accesses::all_ops(step);
    writers.retain(|&op| accesses::written(step, &[op]).contains(&output));
    let mut inputs = accesses::read(step, &writers);
    inputs.retain(|&input| {
        input != output && step.buffers.types[input].fields.iter().any(|field| field.number.is_float())
    });
    if inputs.is_empty() { BTreeSet::from([output]) } else { inputs }
}

fn key(step: &Step, buffer: usize, field: usize) -> String {
    format!("{}[{field}", step.buffers.names[buffer])
}

/// Collective: sums up each field of floats in `buffers`. Ranks pool buffers of one name.
fn summarise(step: &mut Step, buffers: &BTreeSet<usize>) -> Result<BTreeMap<String, Summary>, Error> {
    let wanted = SAMPLE_OF_A_RANK.max(SAMPLE / step.ranks.size());
    let samples = step.fatally(|step| {
        let mut samples = BTreeMap::new();
        let has_floats =
            |buffer: &&usize| step.buffers.types[**buffer].fields.iter().any(|field| field.number.is_float());
        for &buffer in buffers.iter().filter(has_floats) {
            let (element, bytes) = (&step.buffers.types[buffer], step.buffers.storage[buffer].read()?);
            for (index, field) in element.fields.iter().enumerate().filter(|(_, field)| field.number.is_float()) {
                let sample = Sample::of(&bytes, element.places(field, bytes.len()), field.number, wanted);
                samples.insert(key(step, buffer, index), sample);
            }
        }
        Ok(samples)
    })?;

    let mut pooled: BTreeMap<String, Sample> = BTreeMap::new();
    for text in step.ranks.collect(&serde_json::to_string(&samples).expect("plain data"))? {
        let of_rank: BTreeMap<String, Sample> = serde_json::from_str(&text).unwrap_or_default();
        for (key, sample) in of_rank {
            pooled.entry(key).or_default().add(sample);
        }
    }
    let summaries = BTreeMap::from_iter(pooled.into_iter().map(|(key, sample)| (key, sample.summary())));
    let shared = step.ranks.share(&serde_json::to_string(&summaries).expect("plain data"), 0)?;
    Ok(serde_json::from_str(&shared).unwrap_or_default())
}

/// The narrow formats have so few digits that the limit would take in ordinary values, so they have none.
fn residue_limit(number: Number) -> f64 {
    if number.size() > 2 { ROUNDINGS * number.epsilon() } else { 0.0 }
}

/// The share of an input that may be left as noise. The narrow formats have too few digits to tell it from a value.
fn noise_share(number: Number) -> f64 {
    if number.is_float() && number.size() > 2 { number.epsilon().powf(SHARE_OF_SOUND_DIGITS) } else { 0.0 }
}

fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    sorted.get((share * sorted.len().saturating_sub(1) as f64) as usize).copied()
}
