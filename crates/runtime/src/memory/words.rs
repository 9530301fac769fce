//! The elements and regions of a program's buffers, in words.

use khumbu_core::loops::{Along, Loop};

use crate::Buffers;

impl Buffers {
    fn indices(&self, buffer: usize, offset: usize) -> Vec<String> {
        let (indexing, places) = (&self.indexings[buffer], self.areas[buffer].places(offset).into_iter());
        indexing.as_written(places.enumerate().map(|(at, place)| (at, (place as i64 + indexing.first(at)).to_string())))
    }

    /// `element 7`, or `element [4, 7]`.
    pub(crate) fn place_in_words(&self, buffer: usize, offset: usize) -> String {
        match &self.indices(buffer, offset)[..] {
            [only] => format!("element {only}"),
            several => format!("element {}", self.indexings[buffer].in_brackets(several)),
        }
    }

    /// `element [4, 7] of buffer "u"`.
    pub(crate) fn element_in_words(&self, buffer: usize, offset: usize) -> String {
        format!("{} of buffer {:?}", self.place_in_words(buffer, offset), self.names[buffer])
    }

    /// `u[4, 7], at an offset of -1 from j and +0 from i`, as seen from an `iteration` of a loop that has this `reach`.
    pub(crate) fn neighbour_in_words(
        &self,
        buffer: usize,
        offset: usize,
        (looped, reach, iteration): (&Loop, &[Along], &[i64]),
    ) -> String {
        let (indexing, places) = (&self.indexings[buffer], self.areas[buffer].places(offset));
        let distance = |(dimension, along): (usize, &Along)| {
            let &Along::Near { index, .. } = along else { return None };
            let distance = places[dimension] as i64 + indexing.first(dimension) - iteration[index];
            Some((dimension, format!("{distance:+} from {}", looped.indices[index].name)))
        };
        let distances = indexing.as_written(reach.iter().enumerate().filter_map(distance)).join(" and ");
        let element = format!("{}{}", self.names[buffer], indexing.in_brackets(&self.indices(buffer, offset)));
        if distances.is_empty() { element } else { format!("{element}, at an offset of {distances}") }
    }

    /// A region as it is declared: `u[j-1:j+2, 1:-1]`, or `u(2:end-1, j-1:j+1)`.
    pub(crate) fn region_in_words(&self, buffer: usize, region: &[Along], looped: Option<&Loop>) -> String {
        let (indexing, area) = (&self.indexings[buffer], &self.areas[buffer]);
        let dimension = |(at, along)| (at, indexing.along(at, area.shape[at], along, looped));
        let mut each = indexing.as_written(region.iter().take(area.dimensions.into()).enumerate().map(dimension));
        let named = each.iter().rposition(|text| text != ":").map_or(0, |last| last + 1);
        if named == 0 || indexing.lower.is_empty() {
            each.truncate(named);
        }
        format!("{}{}", self.names[buffer], if each.is_empty() { String::new() } else { indexing.in_brackets(&each) })
    }
}
