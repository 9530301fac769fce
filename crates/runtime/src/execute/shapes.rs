//! The types and shapes of a step's buffers, by which a stored result can be told to be for other data.

use std::collections::BTreeMap;

use crate::{Error, Step};

/// Where ranks differ, this many of their shapes are listed, and a total stands for the rest.
const LISTED: usize = 3;

impl Step {
    /// Collective: on rank 0, each buffer's type and row-major shape on all ranks, such as `float64[128, 4]`.
    pub fn shapes(&self) -> Result<BTreeMap<String, String>, Error> {
        let buffers = &self.buffers;
        let describe = |buffer: usize| {
            let area = &buffers.areas[buffer];
            let shape = &area.shape[..area.dimensions.into()];
            (&buffers.names[buffer], format!("{}{shape:?}", buffers.types[buffer]), shape.iter().product::<usize>())
        };
        let own = Vec::from_iter((0..buffers.names.len()).map(describe));

        let mut all: BTreeMap<String, (Vec<String>, usize)> = BTreeMap::new();
        for text in self.ranks.collect(&serde_json::to_string(&own).expect("plain data"))? {
            for (name, shape, elements) in
                serde_json::from_str::<Vec<(String, String, usize)>>(&text).unwrap_or_default()
            {
                let (shapes, total) = all.entry(name).or_default();
                *total += elements;
                if shapes.len() <= LISTED && !shapes.contains(&shape) {
                    shapes.push(shape);
                }
            }
        }
        let summarise = |(shapes, total): (Vec<String>, usize)| match shapes.get(..LISTED) {
            Some(listed) if shapes.len() > LISTED => {
                format!("{} and others, {total} elements in all", listed.join(", "))
            }
            _ => shapes.join(" and "),
        };
        Ok(all.into_iter().map(|(name, shapes)| (name, summarise(shapes))).collect())
    }
}
