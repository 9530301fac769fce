//! Maps, which list for each iteration the elements that it touches.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

/// Each call of a loop's body asks for the bounds of its rows, so those of groups of this many are kept too.
/// Looking at every row would add about 2% to a sparse product.
const ROWS_IN_A_GROUP: usize = 128;

/// The least and the greatest of some entries. If there are none, the first is above the second.
type Bounds = (u32, u32);

fn widest(all: impl Iterator<Item = Bounds>) -> Bounds {
    all.fold((u32::MAX, 0), |(least, greatest), next| (least.min(next.0), greatest.max(next.1)))
}

/// Compressed rows, one for each value of an index. A map is copied when it is declared, and never changes.
#[derive(Debug)]
pub struct Map {
    name: String,
    /// The value of the index that has the first row: 0, or 1 in Fortran.
    first: i64,
    offsets: Vec<usize>,
    entries: Vec<u32>,
    /// The bounds of each row, so that most questions need not look at the entries again.
    bounds: Vec<Bounds>,
    group_bounds: Vec<Bounds>,
}

impl Map {
    /// Row `r` has the entries from `offsets[r]` up to `offsets[r + 1]`. Without offsets, each row has
    /// one entry. Rows and offsets count from `first`.
    ///
    /// # Errors
    /// If the offsets fall or leave the entries, or an entry is negative or needs more than 32 bits.
    pub fn new(
        name: &str,
        offsets: Option<&[i64]>,
        entries: impl IntoIterator<Item = i64>,
        first: i64,
    ) -> Result<Self, String> {
        if !is_name(name) {
            return Err(format!("{name:?} cannot name a map: use letters, digits and _, starting with a letter"));
        }
        let narrow = |(place, entry): (usize, i64)| {
            let place = place as i64 + first;
            u32::try_from(entry)
                .map_err(|_| format!("map {name:?} points outside any buffer: index number {place} is {entry}"))
        };
        let entries: Vec<u32> = entries.into_iter().enumerate().map(narrow).collect::<Result<_, _>>()?;
        let offsets = match offsets {
            Some(offsets) => {
                from_zero(offsets, entries.len(), first).map_err(|cause| format!("map {name:?} {cause}"))?
            }
            None => (0..=entries.len()).collect(),
        };
        let of_row = |ends: &[usize]| widest(entries[ends[0]..ends[1]].iter().map(|&entry| (entry, entry)));
        let bounds: Vec<Bounds> = offsets.windows(2).map(of_row).collect();
        let group_bounds = bounds.chunks_exact(ROWS_IN_A_GROUP).map(|group| widest(group.iter().copied())).collect();
        Ok(Self { name: name.into(), first, offsets, entries, bounds, group_bounds })
    }

    /// Adds it to a program's maps.
    ///
    /// # Errors
    /// If one of them has its name.
    pub fn add_to(self, maps: &mut Vec<Arc<Self>>) -> Result<(), String> {
        if maps.iter().any(|other| other.name == self.name) {
            return Err(format!("two maps are named {:?}; rename one", self.name));
        }
        maps.push(Arc::new(self));
        Ok(())
    }

    /// The name by which regions refer to it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The values of an index for which it has a row.
    pub fn rows(&self) -> Range<i64> {
        self.first..self.first + self.bounds.len() as i64
    }

    /// The entries of consecutive rows.
    pub fn entries(&self, rows: Range<i64>) -> &[u32] {
        let offset = |row: i64| self.offsets[(row - self.first) as usize];
        &self.entries[offset(rows.start)..offset(rows.end)]
    }

    /// The entries of some rows, as ranges that ascend and do not touch.
    pub fn runs(&self, rows: &[Range<i64>]) -> Vec<Range<i64>> {
        let entries = || rows.iter().flat_map(|rows| self.entries(rows.clone())).map(|&entry| entry as usize);
        let (least, greatest) = (entries().min().unwrap_or(0), entries().max().unwrap_or(0));
        let mut runs: Vec<Range<i64>> = Vec::new();
        let mut add = |entry: usize| match runs.last_mut() {
            Some(run) if run.end >= entry as i64 => run.end = entry as i64 + 1,
            _ => runs.push(entry as i64..entry as i64 + 1),
        };
        // Marking them is quicker than sorting them, unless they are few and far apart.
        if entries().count() * usize::BITS as usize > greatest - least {
            let mut marks = FixedBitSet::with_capacity(greatest - least + 1);
            entries().for_each(|entry| marks.insert(entry - least));
            marks.ones().for_each(|mark| add(least + mark));
        } else {
            BTreeSet::from_iter(entries()).into_iter().for_each(add);
        }
        runs
    }

    /// From the least entry of these rows to one past the greatest, unless they have none.
    pub(super) fn hull(&self, rows: Range<i64>) -> Option<Range<i64>> {
        let (start, end) = ((rows.start - self.first) as usize, (rows.end - self.first) as usize);
        let whole_groups = start.div_ceil(ROWS_IN_A_GROUP)..end / ROWS_IN_A_GROUP;
        let (least, greatest) = if whole_groups.is_empty() {
            widest(self.bounds[start..end].iter().copied())
        } else {
            let before = &self.bounds[start..whole_groups.start * ROWS_IN_A_GROUP];
            let after = &self.bounds[whole_groups.end * ROWS_IN_A_GROUP..end];
            widest(before.iter().chain(&self.group_bounds[whole_groups]).chain(after).copied())
        };
        (least <= greatest).then(|| least.into()..i64::from(greatest) + 1)
    }

    /// Refuses an index that takes values for which there is no row.
    pub(super) fn check_rows(&self, index: &str, values: &Range<i64>) -> Result<(), String> {
        match [values.start, values.end - 1].into_iter().find(|value| !self.rows().contains(value)) {
            Some(value) => {
                Err(format!("the map {:?} has {} rows, and none for {index} = {value}", self.name, self.bounds.len()))
            }
            None => Ok(()),
        }
    }
}

/// Checks offsets that count from `first` into `entries` entries, and makes them count from 0.
fn from_zero(offsets: &[i64], entries: usize, first: i64) -> Result<Vec<usize>, String> {
    if offsets.is_empty() {
        return Err("has no offsets, but needs one more than it has rows".into());
    }
    let (mut previous, last) = (first, first + entries as i64);
    for (place, &offset) in (first..).zip(offsets) {
        if !(previous..=last).contains(&offset) {
            return Err(format!(
                "has {offset} as offset number {place}, but offsets never fall, and run from {first} to at most {last}"
            ));
        }
        previous = offset;
    }
    Ok(offsets.iter().map(|offset| (offset - first) as usize).collect())
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
        && text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        && text != "end"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hull_of_any_rows_is_that_of_their_entries() {
        // Rows have up to two scattered entries, and those of the second group have none.
        let (rows, first) = (3 * ROWS_IN_A_GROUP as i64 + 5, 1);
        let mut offsets = vec![first];
        for row in 0..rows {
            let length = if row as usize / ROWS_IN_A_GROUP == 1 { 0 } else { row % 3 };
            offsets.push(offsets[row as usize] + length);
        }
        let entries = (first..offsets[rows as usize]).map(|place| place * 7919 % 1009);
        let map = Map::new("columns", Some(&offsets), entries, first).unwrap();
        for start in map.rows() {
            for end in start..=map.rows().end {
                let entries = map.entries(start..end).iter().map(|&entry| i64::from(entry));
                let expected = entries.clone().min().zip(entries.max()).map(|(least, greatest)| least..greatest + 1);
                assert_eq!(map.hull(start..end), expected, "rows {start}..{end}");
            }
        }
    }
}
