//! Arrays that look like pixels that nobody normalized.

use qgraph::Hint;
use qgraph::Setting::{Mean, RawPixels, Std};

use super::inputs::{Channels, Slot};
use super::{Error, Source};

const SAMPLES_SEEN: usize = 8;
const BEYOND_NORMALIZED: f32 = 32.0;
const WHITE_8: f32 = 255.0;
const WHITE_16: f32 = 65535.0;

/// Few models take pictures from 0 to 255. Only warnings, as other data can have that range.
pub(super) fn warnings(data: &dyn Source, slots: &[Slot]) -> Result<Vec<String>, Error> {
    let mut ranges = vec![(f32::INFINITY, f32::NEG_INFINITY); slots.len()];
    for sample in data.samples().take(SAMPLES_SEEN) {
        for ((low, high), input) in ranges.iter_mut().zip(&sample?.inputs) {
            for &value in input.as_slice::<f32>().unwrap_or_default() {
                (*low, *high) = (low.min(value), high.max(value));
            }
        }
    }
    let warning = |(slot, (low, high)): (&Slot, (f32, f32))| {
        let is_suspect = match slot.channels() {
            // A flattened picture cannot be told from other features, unless it has the very range.
            None | Some(Channels::Absent) => (low, high) == (0.0, WHITE_8),
            Some(_) => low >= 0.0 && (BEYOND_NORMALIZED..=WHITE_16).contains(&high),
        };
        let (depth, or_convert) = match high <= WHITE_8 {
            true => (
                "0-255",
                format!(", or save it as uint8 and give {Mean} and {Std}"),
            ),
            false => ("16-bit", String::new()),
        };
        is_suspect.then(|| {
            format!(
                "the data for {:?} runs from {low} to {high}, like raw {depth} pixels, and is used \
                 as it is; if the model expects normalized values, normalize it{or_convert}; if \
                 not, give {}",
                slot.name,
                Hint::Turn(RawPixels, true),
            )
        })
    };
    Ok(slots.iter().zip(ranges).filter_map(warning).collect())
}
