//! The scale of a field of floats: the magnitude of its ordinary values, which outliers cannot move.
//!
//! It is the median of the distinct magnitudes, leaving out zeros. So a marker for missing data, such as 1e20,
//! counts once however many cells hold it, and so do the few values that rounding leaves where a sum cancels. A field
//! that is nearly constant has too few distinct values to outvote its outliers, so the plain median is an upper limit.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use crate::{Error, Number, Step};

/// The medians are of a sample of about this many values from all ranks together.
const SAMPLE: usize = 2048;
/// Each rank gives at least this many, if it has them.
const SAMPLE_OF_A_RANK: usize = 32;
/// Values within this many roundings of 1 from zero may be only what rounding left. They set no upper limit.
const ROUNDINGS: f64 = 1e3;

/// Collective: for each of these contents of buffers, the scale of each field. Ranks pool buffers of one name.
pub(crate) fn of_fields(step: &Step, contents: &[(usize, Vec<u8>)]) -> Result<Vec<Vec<f64>>, Error> {
    let key = |buffer: usize, field: usize| format!("{}[{field}", step.buffers.names[buffer]);
    let wanted = SAMPLE_OF_A_RANK.max(SAMPLE / step.ranks.size());
    let mut samples: BTreeMap<String, (f64, Vec<f64>)> = BTreeMap::new();
    for (buffer, bytes) in contents {
        let element = &step.buffers.types[*buffer];
        for (index, field) in element.fields.iter().enumerate().filter(|(_, field)| field.number.is_float()) {
            let values = element.places(field, bytes.len()).map(|place| field.number.read(&bytes[place..]).abs());
            let usable = values.filter(|magnitude| magnitude.is_finite() && *magnitude > 0.0);
            let sample = usable.choose_multiple(&mut SmallRng::seed_from_u64(0), wanted);
            samples.insert(key(*buffer, index), (residue_limit(field.number), sample));
        }
    }

    let mut pooled: BTreeMap<String, (f64, Vec<f64>)> = BTreeMap::new();
    for text in step.ranks.collect(&serde_json::to_string(&samples).expect("plain data"))? {
        let of_rank: BTreeMap<String, (f64, Vec<f64>)> = serde_json::from_str(&text).unwrap_or_default();
        for (key, (residue, sample)) in of_rank {
            pooled.entry(key).or_insert((residue, Vec::new())).1.extend(sample);
        }
    }
    let scales = BTreeMap::from_iter(pooled.into_iter().map(|(key, (residue, sample))| (key, scale(sample, residue))));
    let shared = step.ranks.share(&serde_json::to_string(&scales).expect("plain data"), 0)?;
    let scales: BTreeMap<String, f64> = serde_json::from_str(&shared).unwrap_or_default();

    let of_buffer = |&(buffer, _): &(usize, Vec<u8>)| {
        let fields = 0..step.buffers.types[buffer].fields.len();
        fields.map(|field| scales.get(&key(buffer, field)).copied().unwrap_or(0.0)).collect()
    };
    Ok(contents.iter().map(of_buffer).collect())
}

/// The narrow formats have so few digits that the limit would take in ordinary values, so they have none.
fn residue_limit(number: Number) -> f64 {
    if number.size() > 2 { ROUNDINGS * number.epsilon() } else { 0.0 }
}

fn scale(mut magnitudes: Vec<f64>, residue_limit: f64) -> f64 {
    let lower_median = |sorted: &[f64]| sorted.get(sorted.len().saturating_sub(1) / 2).copied();
    magnitudes.sort_by(f64::total_cmp);
    let above_residue = &magnitudes[magnitudes.partition_point(|&magnitude| magnitude <= residue_limit)..];
    let upper_limit = lower_median(above_residue).unwrap_or(f64::INFINITY);
    magnitudes.dedup();
    lower_median(&magnitudes).unwrap_or(0.0).min(upper_limit)
}
