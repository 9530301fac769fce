//! Whether a loop's own declaration makes its iterations depend on each other.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use super::{Along, Ends, Loop, Map, Mode, Reach};

/// Each value of an index, with each element that a map lists for it.
fn listed<'a>(map: &'a Map, shift: i64, values: &Range<i64>) -> impl Iterator<Item = (i64, i64)> + 'a {
    let of_value =
        move |value: i64| map.entries(value..value + 1).iter().map(move |&entry| (value, i64::from(entry) + shift));
    values.clone().flat_map(of_value)
}

/// Two different `values` of an index, at which `first` and `second` reach the same place in their dimension.
fn collision(first: &Along, second: &Along, values: &Range<i64>) -> Option<(i64, i64)> {
    match (first, second) {
        (_, Along::Near { ends: Ends::Clamped(_) | Ends::Periodic(_), .. }) => Some((values.start, values.start + 1)),
        (Along::Near { offsets: own, .. }, Along::Near { offsets: others, .. }) => {
            // The first value less the second lies between these.
            let (least, greatest) = (others.start - (own.end - 1), others.end - 1 - own.start);
            let nearest = [(-1).min(greatest), 1.max(least)].into_iter().filter(|gap| (least..=greatest).contains(gap));
            let gap = nearest.min_by_key(|gap| gap.abs()).filter(|gap| gap.abs() < values.end - values.start)?;
            Some((values.start + gap.max(0), values.start + (-gap).max(0)))
        }
        (Along::Mapped { map, shift, .. }, Along::Near { offsets, .. }) => {
            listed(map, *shift, values).find_map(|(value, element)| {
                let mut near = values.start.max(element - offsets.end + 1)..values.end.min(element - offsets.start + 1);
                near.find(|&other| other != value).map(|other| (value, other))
            })
        }
        (Along::Near { .. }, Along::Mapped { .. }) => collision(second, first, values).map(|(a, b)| (b, a)),
        (Along::Mapped { map, shift, .. }, Along::Mapped { map: other_map, shift: other_shift, .. }) => {
            // For each element, the least and the greatest value at which `first` reaches it.
            let mut users: FxHashMap<i64, [i64; 2]> = FxHashMap::default();
            for (value, element) in listed(map, *shift, values) {
                users.entry(element).or_insert([value; 2])[1] = value;
            }
            listed(other_map, *other_shift, values).find_map(|(value, element)| {
                users.get(&element)?.iter().find(|&&user| user != value).map(|&user| (user, value))
            })
        }
        (Along::Fixed(_), _) | (_, Along::Fixed(_)) => Some((values.start, values.start + 1)),
    }
}

impl Loop {
    /// Why two iterations may not run in either order, by what the loop declares. Such a loop is never cut,
    /// unless it has an [order](Self::order).
    pub fn dependence(&self) -> Option<String> {
        let whole = self.whole();
        if whole.is_empty() || self.order.is_some() {
            return None;
        }
        let changed = self.reaches.iter().filter(|reach| reach.mode != Mode::Reads);
        let mut pairs = changed.flat_map(|changed| self.reaches.iter().map(move |other| (changed, other)));
        pairs.find_map(|(changed, other)| {
            let footprint = |reach| Footprint::of_reach(reach, &whole.into());
            let may_conflict = changed.buffer == other.buffer && changed.mode.conflicts_with(other.mode);
            if !may_conflict || !footprint(changed).conflicts_with(&footprint(other)) {
                return None;
            }
            (0..self.indices.len()).find_map(|index| self.dependence_along(index, changed, other))
        })
    }

    /// How two iterations that differ in one index meet through two reaches of one buffer.
    fn dependence_along(&self, place: usize, changed: &Reach, other: &Reach) -> Option<String> {
        let index = &self.indices[place];
        let (name, buffer) = (&index.name, &changed.buffer);
        let (changes, uses) = (changed.mode.keyword(), other.mode.keyword());
        if index.range.end - index.range.start < 2 {
            return None;
        }
        let follows = |along: &Along| along.index() == Some(place);
        let Some((own, others)) =
            changed.along.iter().zip(&other.along).find(|pair| follows(pair.0) && follows(pair.1))
        else {
            return Some(match changed.along.iter().any(follows) {
                true => format!(
                    "it {changes} buffer {buffer:?} at {name}, and {uses} those elements at other values of {name}"
                ),
                false => format!("it {changes} the same elements of buffer {buffer:?} at every {name}"),
            });
        };
        let (writer, user) = collision(own, others, &index.range)?;
        Some(format!(
            "at {name} = {user} it {uses} an element of buffer {buffer:?} that it {changes} at {name} = {writer}, \
             an offset of {:+}",
            writer - user
        ))
    }
}
