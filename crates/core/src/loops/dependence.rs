//! Whether a loop's own declaration makes its iterations depend on each other.

use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use super::{Along, Index, Loop, Mode, Reach};

/// The elements that one iteration reaches along a dimension that follows an index.
fn elements(along: &Along, value: i64) -> Vec<i64> {
    match along {
        Along::Fixed(_) => Vec::new(),
        Along::Near { offsets, .. } => offsets.clone().map(|offset| value + offset).collect(),
        Along::Mapped { map, shift, .. } => {
            map.entries(value..value + 1).iter().map(|&entry| i64::from(entry) + shift).collect()
        }
    }
}

/// Two different values of `index` at which `written` and `other` reach the same place in their dimension.
fn collision(written: &Along, other: &Along, index: &Index) -> Option<(i64, i64)> {
    let Index { range, .. } = index;
    if let (Along::Near { offsets: own, .. }, Along::Near { offsets: others, .. }) = (written, other) {
        // The writer's value less the other's lies between these.
        let (least, greatest) = (others.start - (own.end - 1), others.end - 1 - own.start);
        let nearest = [(-1).min(greatest), 1.max(least)].into_iter().filter(|gap| (least..=greatest).contains(gap));
        let gap = nearest.min_by_key(|gap| gap.abs()).filter(|gap| gap.abs() < range.end - range.start)?;
        return Some((range.start + gap.max(0), range.start + (-gap).max(0)));
    }
    let mut writers = FxHashMap::default();
    for value in range.clone() {
        for element in elements(written, value) {
            if let Some(earlier) = writers.insert(element, value).filter(|&earlier| earlier != value) {
                return Some((earlier, value));
            }
        }
    }
    range.clone().find_map(|value| {
        let mut writers = elements(other, value).into_iter().filter_map(|element| writers.get(&element).copied());
        writers.find(|&writer| writer != value).map(|writer| (writer, value))
    })
}

impl Loop {
    /// Why two iterations may not run in either order, by what the loop declares. Such a loop is never cut.
    pub fn dependence(&self) -> Option<String> {
        let whole = self.whole();
        if whole.is_empty() {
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
        let (writer, user) = collision(own, others, index)?;
        Some(format!(
            "at {name} = {user} it {uses} an element of buffer {buffer:?} that it {changes} at {name} = {writer}, \
             an offset of {:+}",
            writer - user
        ))
    }
}
