//! Maps, which list for each iteration the elements that it touches.

use std::ops::Range;
use std::sync::Arc;

/// Compressed rows, one for each value of an index. A map is copied when it is declared, and never changes.
#[derive(Debug)]
pub struct Map {
    name: String,
    /// The value of the index that has the first row: 0, or 1 in Fortran.
    first: i64,
    offsets: Vec<usize>,
    entries: Vec<u32>,
    /// Each row's least and greatest entry, so that most questions need not look at the entries again.
    bounds: Vec<(u32, u32)>,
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
        let bounds = |ends: &[usize]| {
            let row = entries[ends[0]..ends[1]].iter();
            row.fold((u32::MAX, 0), |(least, greatest), &entry| (least.min(entry), greatest.max(entry)))
        };
        let bounds = offsets.windows(2).map(bounds).collect();
        Ok(Self { name: name.into(), first, offsets, entries, bounds })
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

    /// From the least entry of these rows to one past the greatest, unless they have none.
    pub(super) fn hull(&self, rows: Range<i64>) -> Option<Range<i64>> {
        let bounds = &self.bounds[(rows.start - self.first) as usize..(rows.end - self.first) as usize];
        let least = bounds.iter().map(|bounds| bounds.0).min()?;
        let greatest = bounds.iter().map(|bounds| bounds.1).max()?;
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

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
        && text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        && text != "end"
}
