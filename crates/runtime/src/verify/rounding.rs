//! Measures the noise that rounding leaves in a step's results, where a share of their own size says too little.
//!
//! That is so where terms cancel, and in long sums. The step is run as it is, then with its inputs moved by one unit in the
//! last place, and then with each loop's sums moved by what another order of adding could change. How its results respond
//! is their noise.

use khumbu_core::loops::Loop;

use crate::memory::element::Field;
use crate::memory::elements::Regions;
use crate::memory::patch::Patch;
use crate::verify::accesses;
use crate::verify::change::{self, Change, Rule, SAMPLE};
use crate::verify::compare::{Expected, scale};
use crate::verify::parts::{FEW_PARTS, parts};
use crate::verify::rig::Rig;
use crate::{Error, Number, Step};

/// Noise is this many times the response, which is a single draw, and may be small by chance.
const SAFETY: f64 = 64.0;
/// It goes by the response that this share of a field stays within, so a few values at a threshold cannot widen it.
const SHARE_OF_A_FIELD: f64 = 0.9;
/// A sum in parts may be this many times as far from the whole sum as the one that was measured.
const OTHER_PARTS: f64 = 4.0;
/// However long a sum, rounding never explains more than this share of its terms. A body that forgets the sum so far
/// loses more.
const MOST_LOST: f64 = 0.25;

/// For each field of floats in some regions, its values.
fn values(step: &Step, regions: &Regions) -> Result<Vec<Vec<f64>>, Error> {
    let fields = change::float_fields(&step.buffers, regions);
    fields.iter().map(|(buffer, field, elements)| change::values(&step.buffers, *buffer, field, elements)).collect()
}

fn samples(step: &Step, buffers: impl IntoIterator<Item = usize>) -> Regions {
    buffers.into_iter().map(|buffer| (buffer, step.buffers.all(buffer).sample(SAMPLE))).collect()
}

/// How far some sums were moved.
#[derive(Clone, Copy, Default)]
struct Moved {
    /// The largest size of a sum's terms, and the largest share of that by which one was moved.
    size: f64,
    share: f64,
}

/// Runs a loop, and then moves its sums. The size of a sum's terms shows when the loop first runs in parts.
fn run_and_move_sums(
    step: &mut Step,
    op: usize,
    looped: &Loop,
    tolerance: Option<f64>,
    moved: &mut Moved,
) -> Result<(), Error> {
    let written = accesses::changed_by(step, &[op]);
    let mut sums = written.clone();
    sums.retain(|buffer, elements| accesses::accumulated(step, &[op]).contains(buffer) && elements.count() <= SAMPLE);
    let terms = accesses::of(step, op).map(|(area, _)| area.elements() as f64).fold(1.0, f64::max);
    let inputs = values(step, &samples(step, accesses::read(step, &[op])))?;
    let input = inputs.iter().map(|sample| scale(sample)).filter(|&size| size > 0.0).reduce(f64::min).unwrap_or(0.0);

    let (before, mut in_parts) = (Patch::of(&step.buffers, written)?, values(step, &sums)?.concat());
    let mut sizes = vec![0.0; in_parts.len()];
    for part in parts(looped, looped.whole(), FEW_PARTS) {
        step.run_tile(op, part)?;
        let earlier = std::mem::replace(&mut in_parts, values(step, &sums)?.concat());
        sizes.iter_mut().zip(earlier.iter().zip(&in_parts)).for_each(|(size, (old, new))| *size += (new - old).abs());
    }
    before.restore(&mut step.buffers)?;
    step.run_tile(op, looped.whole())?;

    let next = std::cell::Cell::new(0);
    let most = std::cell::Cell::new(*moved);
    for (buffer, field, elements) in change::float_fields(&step.buffers, &sums) {
        let (epsilon, tolerance) = (field.number.epsilon(), tolerance.unwrap_or(field.number.default_tolerance()));
        change::set_floats(&mut step.buffers, (buffer, &field, elements), |_, whole| {
            let place = next.replace(next.get() + 1);
            // Terms that cancel within each part leave the noise of a random walk.
            let size = sizes[place] + OTHER_PARTS * input * terms.sqrt() * epsilon / tolerance.max(epsilon);
            let gap =
                Some((in_parts[place] - whole).abs()).filter(|&gap| gap <= (terms * epsilon).min(MOST_LOST) * size);
            let shift = 2.0 * (tolerance * size + OTHER_PARTS * gap.unwrap_or(0.0)) / SAFETY;
            most.set(Moved { size: most.get().size.max(size), share: most.get().share.max(shift / size) });
            if shift.is_finite() { whole + shift } else { whole }
        })?;
    }
    *moved = most.get();
    Ok(())
}

/// Gives their noise to the results that are `expected` of some `steps` from the state with `changes`. Returns whether any rank has some.
pub(crate) fn measure(
    rig: &mut Rig,
    (choices, changes, steps): (&[Option<usize>], &[Change], usize),
    expected: &mut [Expected],
) -> Result<bool, Error> {
    let (order, tolerance, mut moved) = (rig.order(choices), rig.tolerance, Moved::default());
    let mut inputs = accesses::touched(rig.step, &order);
    inputs.retain(|&buffer| rig.step.buffers.storage[buffer].is_writable());
    let (sampled, whole) = (
        samples(rig.step, expected.iter().map(|own| own.buffer)),
        change::whole(&rig.step.buffers, inputs.iter().copied()),
    );
    let mut nudged = changes.to_vec();
    // The narrow formats have so few digits that the last one is no noise.
    for (buffer, field, elements) in change::float_fields(&rig.step.buffers, &whole) {
        if matches!(field.number, Number::F32 | Number::F64) {
            nudged.push(Change { buffer, field, elements: elements.clone(), rule: Rule::LastPlace });
        }
    }

    let (has_sums, mut results) = (rig.anywhere(!accesses::accumulated(rig.step, &order).is_empty())?, Vec::new());
    let runs = [(changes, false), (&nudged[..], false), (changes, true)];
    for (changes, moves_sums) in runs.into_iter().filter(|run| has_sums || !run.1) {
        rig.start(changes)?;
        for _ in 0..steps {
            let failure = rig.walk(choices, &order, |rig, serial, op| {
                let has_sums =
                    moves_sums && serial.is_due(rig.step, op) && !accesses::accumulated(rig.step, &[op]).is_empty();
                match accesses::looped(rig.step, op).filter(|looped| has_sums && looped.dependence().is_none()) {
                    Some(looped) => run_and_move_sums(rig.step, op, &looped, tolerance, &mut moved),
                    None => rig.run_op(serial, op),
                }
            })?;
            if failure.is_some() {
                return Ok(false);
            }
        }
        results.push(rig.step.fatally(|step| values(step, &sampled))?);
    }
    let input_sizes = rig.step.fatally(|step| values(step, &samples(step, inputs)))?;
    let size = rig.step.ranks.max(input_sizes.iter().map(|sample| scale(sample)).fold(moved.size, f64::max))?;
    let share = rig.step.ranks.max(moved.share)?;

    let (mut fields, mut has_noise) = (0..results[0].len(), false);
    for expected in expected.iter_mut().filter(|expected| !sampled[&expected.buffer].is_empty()) {
        let noise_of = |field: &Field| {
            let Some(own) = field.number.is_float().then(|| fields.next()).flatten() else { return 0.0 };
            let tolerance = tolerance.unwrap_or(field.number.default_tolerance());
            // A larger response is no rounding, but a threshold, or state outside the buffers.
            let most = (field.number.epsilon().sqrt() + OTHER_PARTS * share) * size;
            let response = |(place, plain): (usize, &f64)| {
                let each = results[1..].iter().map(|other| (other[own][place] - plain).abs());
                each.filter(|&own| SAFETY * own > tolerance * plain.abs() && own <= most).fold(0.0, f64::max)
            };
            let mut all = Vec::from_iter(results[0][own].iter().enumerate().map(response));
            all.sort_by(f64::total_cmp);
            SAFETY * all[(SHARE_OF_A_FIELD * all.len() as f64) as usize]
        };
        expected.noise = rig.step.buffers.types[expected.buffer].fields.iter().map(noise_of).collect();
        has_noise |= expected.noise.iter().any(|&noise| noise > 0.0);
    }
    rig.anywhere(has_noise)
}
