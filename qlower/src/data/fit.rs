//! Decides how an array's shape and type become those of one model input.

use qformats::array::check_spread;
use qgraph::{DType, Data, Dim, Tensor};

use super::inputs::{Channels, Slot};
use super::levels::Levels;
use super::{Error, Preprocessing, tensors};

/// How to turn the rows of one array into samples for one input.
#[derive(Clone, Debug)]
pub(super) struct Fit {
    /// The number of samples; `None` if they all share the array.
    pub samples: Option<usize>,
    /// The samples in each step of the array's first axis; `None` if the array is just one.
    pub per_row: Option<usize>,
    /// The shape that the model gets.
    pub shape: Vec<usize>,
    /// The rows of a stored sample, seen as a matrix, when it has to be transposed.
    transposed_rows: Option<usize>,
    dtype: DType,
    pixels: Option<(Levels, Channels)>,
}

fn fits(sizes: &[usize], dims: &[Dim]) -> bool {
    let fits = |(&size, dim): (&usize, &Dim)| dim.size().is_none_or(|wanted| wanted == size);
    sizes.len() == dims.len() && sizes.iter().zip(dims).all(fits)
}

/// A way to read a stored sample: the shape it then has, the rows to transpose, and what to say.
type Reading = (Vec<usize>, Option<usize>, Option<&'static str>);

fn as_stored(stored: &[usize], _: &Slot) -> Option<Reading> {
    Some((stored.to_vec(), None, None))
}

fn rearranged(stored: &[usize], slot: &Slot) -> Option<Reading> {
    let (shape, rows, note) = match (stored, slot.channels()?) {
        (&[h, w, c], Channels::First(_)) => {
            let note = "is channels-last, and is transposed to channels-first";
            (vec![c, h, w], Some(h.checked_mul(w)?), note)
        }
        (&[c, h, w], Channels::Last(_)) => {
            let note = "is channels-first, and is transposed to channels-last";
            (vec![h, w, c], Some(c), note)
        }
        // For a model that takes any size, one picture's rows would pass for samples.
        (&[_, 1..=4], Channels::First(1)) if slot.shape.last()?.size().is_none() => return None,
        (&[h, w], Channels::First(1)) => (vec![1, h, w], None, "is given a channel axis"),
        (&[h, w], Channels::Last(1)) => (vec![h, w, 1], None, "is given a channel axis"),
        _ => return None,
    };
    Some((shape, rows, Some(note)))
}

impl Fit {
    /// `notes` gets what was assumed, worded to hold for every file of a folder.
    pub(super) fn new(
        place: &str,
        (dtype, stored): (DType, &[usize]),
        slot: &Slot,
        named: &Preprocessing,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        if stored.contains(&0) {
            let problem = format!("is empty, with the shape {stored:?}; give at least one sample");
            return Err(Error::unusable(place, problem));
        }
        let Some((leading, (mut shape, transposed_rows, note))) = reading(stored, slot) else {
            let problem = format!(
                "has the shape {stored:?}, but the model's input is {slot}; {}",
                match slot.batched {
                    true => "the first axis counts samples, and the others must match",
                    false => "it has no batch axis, so every axis must match",
                },
            );
            return Err(Error::unusable(place, problem));
        };
        let subject = format!("the data for {:?}", slot.name);
        notes.extend(note.map(|note| format!("{subject} {note}")));
        if slot.batched {
            shape.insert(0, 1);
        }

        let mut pixels = None;
        if (dtype, slot.dtype) == (DType::U8, DType::F32) {
            let channels = slot.channels().unwrap_or(Channels::Absent);
            let levels = Levels::new(named, channels.count())?.ok_or_else(|| {
                let problem = format!(
                    "holds uint8 values like raw pixels, from 0 to 255, but the model's input {slot} is \
                     float; {}",
                    Levels::ways_to_name(channels.count())
                );
                Error::unusable(place, problem)
            })?;
            notes.push(format!("{subject} is uint8: {levels}"));
            pixels = Some((levels, channels));
        } else if (dtype == DType::F32) != (slot.dtype == DType::F32) {
            notes.push(format!(
                "{subject} is {dtype}, and is converted to {}",
                slot.dtype
            ));
        }
        Ok(Self {
            samples: slot.batched.then(|| leading.iter().product()),
            per_row: leading.get(1..).map(|inner| inner.iter().product()),
            shape,
            transposed_rows,
            dtype: slot.dtype,
            pixels,
        })
    }

    pub(super) fn levels(&self) -> Option<&Levels> {
        self.pixels.as_ref().map(|(levels, _)| levels)
    }

    /// Refuses stored integers whose spread a float input would lose.
    pub(super) fn check_spread(&self, stored: &Tensor) -> qformats::Result<()> {
        match (stored.data(), self.dtype) {
            (Data::I64(values), DType::F32) => {
                check_spread(values.iter().map(|&value| value as f64), stored.shape())
            }
            (Data::I32(values), DType::F32) => {
                check_spread(values.iter().map(|&value| value.into()), stored.shape())
            }
            _ => Ok(()),
        }
    }

    /// Makes the model's input from the elements of one stored sample.
    pub(super) fn apply(&self, mut sample: Tensor) -> Result<Tensor, String> {
        if let Some(rows) = self.transposed_rows {
            sample = tensors::transpose(&sample, rows, self.shape.clone())
                .expect("a sample fills its shape");
        }
        let (Some((levels, channels)), Data::U8(bytes)) = (&self.pixels, sample.data()) else {
            return tensors::convert(sample, self.dtype).map_err(|value| {
                format!("holds {value}, but the model's input takes {}", self.dtype)
            });
        };
        let run = match *channels {
            Channels::First(count) => bytes.len() / count,
            _ => 1,
        };
        let value = |(index, &byte): (usize, &u8)| {
            levels.of_channel(255.0, index / run % channels.count())(byte.into())
        };
        let values = bytes.iter().enumerate().map(value).collect();
        Tensor::new::<f32>(sample.shape(), values).map_err(|error| error.to_string())
    }
}

/// Splits an array's axes into those that count samples and those of a sample. The first axis may
/// be missing, or be two, as when batches were stacked. A plain reading wins over a rearranged one.
fn reading<'a>(stored: &'a [usize], slot: &Slot) -> Option<(&'a [usize], Reading)> {
    let counting_axes: &[usize] = if slot.batched { &[1, 0, 2] } else { &[0] };
    let stacked_batch = slot.shape.first().and_then(Dim::size).unwrap_or(1);
    [as_stored, rearranged].iter().find_map(|read| {
        counting_axes.iter().find_map(|&axes| {
            let (leading, sample) = stored.split_at_checked(axes)?;
            // Any other second axis is more likely a wrong feature or channel axis than a batch.
            if leading.get(1).is_some_and(|&batch| batch != stacked_batch) {
                return None;
            }
            let reading = read(sample, slot)?;
            fits(&reading.0, slot.sample_shape()).then_some((leading, reading))
        })
    })
}
