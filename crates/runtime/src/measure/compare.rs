//! Whether a step's results are the expected ones.

use crate::{Error, Step};

/// The default tolerances of `f64` and `f32`.
const TOLERANCES: [f64; 2] = [1e-9, 1e-4];

/// Floats of `size` bytes.
pub(crate) fn floats(bytes: &[u8], size: usize) -> impl Iterator<Item = f64> {
    bytes.chunks_exact(size).map(move |bytes| match size {
        8 => bytemuck::pod_read_unaligned(bytes),
        _ => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
    })
}

/// What a buffer should hold.
pub(crate) struct Expected {
    pub buffer: usize,
    bytes: Vec<u8>,
    /// The mean magnitude over all ranks.
    typical: f64,
}

impl Expected {
    /// Collective: what each of `buffers` holds now. Ranks may differ in their buffers, and pool the
    /// magnitudes of those that they list at the same place.
    pub fn capture(step: &mut Step, buffers: &[usize]) -> Result<Vec<Self>, Error> {
        let mut all = Vec::new();
        for place in 0..step.ranks.max(buffers.len() as f64)? as usize {
            let (mut totals, buffer) = ([0.0; 2], buffers.get(place).copied());
            let bytes = buffer
                .map(|buffer| step.fatally(|step| Ok(step.buffers.storage[buffer].read()?.into_owned())))
                .transpose()?;
            if let Some((buffer, bytes)) =
                buffer.zip(bytes.as_ref()).filter(|(buffer, _)| step.buffers.storage[*buffer].is_float)
            {
                let finite = floats(bytes, step.buffers.areas[buffer].element).filter(|value| value.is_finite());
                totals = finite.fold(totals, |[sum, count], value| [sum + value.abs(), count + 1.0]);
            }
            let typical = step.ranks.sum(totals[0])? / step.ranks.sum(totals[1])?.max(1.0);
            all.extend(buffer.zip(bytes).map(|(buffer, bytes)| Self { buffer, bytes, typical }));
        }
        Ok(all)
    }

    /// How the buffer differs from what `origin` gave. A float may differ by `tolerance` times the
    /// sum of its own magnitude and the buffer's mean magnitude.
    pub fn difference(&self, step: &Step, tolerance: Option<f64>, origin: &str) -> Result<Option<String>, Error> {
        let (name, storage) = (&step.buffers.names[self.buffer], &step.buffers.storage[self.buffer]);
        let (bytes, size) = (storage.read()?, step.buffers.areas[self.buffer].element);
        if *bytes == self.bytes {
            return Ok(None);
        }
        if !storage.is_float {
            let byte = bytes.iter().zip(&self.bytes).position(|(own, wanted)| own != wanted);
            return Ok(byte.map(|byte| format!("buffer {name:?} differs from {origin}'s at byte {byte}")));
        }
        let tolerance = tolerance.unwrap_or(TOLERANCES[usize::from(size == 4)]);
        let close = |own: f64, wanted: f64| match wanted.is_finite() {
            true => (own - wanted).abs() <= tolerance * (wanted.abs() + self.typical),
            false => own == wanted || own.is_nan() && wanted.is_nan(),
        };
        let far = floats(&bytes, size)
            .zip(floats(&self.bytes, size))
            .enumerate()
            .find(|&(_, (own, wanted))| !close(own, wanted));
        Ok(far.map(|(index, (own, wanted))| {
            format!("element {index} of buffer {name:?} is {own:e}, where {origin} gives {wanted:e}")
        }))
    }
}
