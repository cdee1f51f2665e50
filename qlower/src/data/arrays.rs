//! Samples from the arrays of one `.npy` or `.npz` file, or from tensors in memory.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use qformats::Limits;
use qformats::array::{ArrayFile, ArrayInfo};
use qgraph::{DType, Graph, Tensor};

use super::fit::Fit;
use super::inputs::{self, Slot};
use super::levels::Levels;
use super::remainders::{self, Part};
use super::{Error, Options, Preprocessing, Sample, Samples, Source, count, tensors};

/// Elements read at once: few enough to keep memory flat, and enough to make small samples cheap.
const CHUNK: usize = 1 << 18;

pub(super) const UNUSED_LABELS_NOTE: &str = "the labels are not used: they are not class numbers";

/// Arrays that hold the same number of samples, one for each of the model's inputs.
#[derive(Debug)]
pub(super) struct Arrays {
    origin: Box<dyn Origin>,
    columns: Vec<Column>,
    labels: Labels,
    pub len: usize,
}

trait Origin: Debug + Send + Sync + RefUnwindSafe + UnwindSafe {
    fn name(&self) -> String;

    /// For one pass.
    fn reader(&self) -> Reader<'_>;
}

/// Given a sample's number and its count of elements, gives some samples of the column, that one among them.
type Reader<'a> =
    Box<dyn FnMut(&Column, usize, usize) -> Result<(Range<usize>, Tensor), Error> + 'a>;

/// The array, by its position in the origin, that feeds one input.
#[derive(Debug)]
struct Column {
    array: usize,
    fit: Fit,
    /// For a float64 input that has a remainder, and for that remainder.
    part: Option<Part>,
}

#[derive(Debug)]
enum Labels {
    Each(Vec<i64>),
    All(Option<i64>),
}

impl Arrays {
    /// Reads the headers and labels only. `class` labels the samples if the file does not, and
    /// `defaults` are the inputs that can take no value.
    pub(super) fn open(
        path: &Path,
        class: Option<i64>,
        (slots, defaults): (&[Slot], &[String]),
        (named, limits): (&Preprocessing, &Limits),
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let mut file = ArrayFile::open(path, limits)?;
        let arrays = file.arrays().to_vec();
        let is_input = |name: &str| slots.iter().any(|slot| slot.name == name);
        let labels = find_labels(&arrays, slots);
        if let Some((name, cause)) = file.unreadable().iter().find(|(name, _)| is_input(name)) {
            return Err(Error::unusable(
                format!("{}, array {name:?}", path.display()),
                cause,
            ));
        }
        let mut names = arrays.iter().filter_map(|array| array.name.clone());
        if let Some(name) = names.find(|name| defaults.contains(name)) {
            let fixed = crate::Error::FixedDefault { name };
            return Err(Error::unusable(path.display(), fixed));
        }
        let owners = remainders::owners(slots.iter().map(|slot| slot.name.as_str()));
        let mut chosen = choose(&arrays, labels, &slots[..slots.len() - owners.len()], notes)
            .map_err(|problem| Error::unusable(path.display(), problem))?;
        let first_remainder = chosen.len();
        owners.iter().for_each(|&owner| chosen.push(chosen[owner]));

        let mut columns = Vec::new();
        for (position, (slot, array)) in slots.iter().zip(chosen).enumerate() {
            let info = &arrays[array];
            let place = match &info.name {
                Some(name) => format!("{}, array {name:?}", path.display()),
                None => path.display().to_string(),
            };
            let fit = Fit::new(&place, (info.dtype, &info.shape), slot, named, notes)?;
            let is_remainder = position >= first_remainder;
            let part = (is_remainder || owners.contains(&position)).then(|| Part {
                is_remainder,
                from_bits: info.stored_as == "float64",
            });
            columns.push(Column { array, fit, part });
        }
        let mut this = Self::new(
            Box::new(File(path.to_owned(), limits.clone())),
            columns,
            slots,
        )?;
        this.labels = Labels::All(class);
        if let Some(array) = labels {
            this.read_labels(&mut file, array, notes)?;
        } else if file
            .unreadable()
            .iter()
            .any(|(name, _)| name.starts_with("label"))
        {
            notes.push(UNUSED_LABELS_NOTE.into());
        }
        Ok(this)
    }

    pub(super) fn in_memory(
        tensors: Vec<Tensor>,
        slots: &[Slot],
        named: &Preprocessing,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        if tensors.len() != slots.len() {
            let problem = format!(
                "has {}, but the model takes {}",
                count(tensors.len(), "tensor"),
                inputs::list(slots),
            );
            return Err(Error::unusable("the data", problem));
        }
        let mut columns = Vec::new();
        for (array, (slot, tensor)) in slots.iter().zip(&tensors).enumerate() {
            let (place, stored) = (format!("tensor {array}"), (tensor.dtype(), tensor.shape()));
            let fit = Fit::new(&place, stored, slot, named, notes)?;
            columns.push(Column {
                array,
                fit,
                part: None,
            });
        }
        Self::new(Box::new(tensors), columns, slots)
    }

    fn new(origin: Box<dyn Origin>, columns: Vec<Column>, slots: &[Slot]) -> Result<Self, Error> {
        let counted = slots.iter().zip(&columns);
        let mut counts = counted.filter_map(|(slot, c)| Some((&slot.name, c.fit.samples?)));
        let first = counts.next();
        if let Some((name, len)) = first
            && let Some((other, other_len)) = counts.find(|other| other.1 != len)
        {
            let problem = format!(
                "has {} for {name:?} but {other_len} for {other:?}; \
                 every input needs the same number",
                count(len, "sample"),
            );
            return Err(Error::unusable(origin.name(), problem));
        }
        Ok(Self {
            len: first.map_or(1, |(_, len)| len),
            origin,
            columns,
            labels: Labels::All(None),
        })
    }

    fn read_labels(
        &mut self,
        file: &mut ArrayFile,
        array: usize,
        notes: &mut Vec<String>,
    ) -> Result<(), Error> {
        let given = match file.arrays()[array].shape[..] {
            [] => Some(1),
            [given] | [given, 1] => Some(given),
            _ => None,
        };
        if let Some(given) = given.filter(|&given| given != self.len) {
            let (samples, labels) = (count(self.len, "sample"), count(given, "label"));
            let problem = format!("has {samples} but {labels}; give one label for each, or none");
            return Err(Error::unusable(self.origin.name(), problem));
        }
        let labels = given.map(|_| file.read(array)).transpose()?;
        match labels.and_then(|labels| tensors::whole_numbers(&labels).ok()) {
            Some(classes) => self.labels = Labels::Each(classes),
            None => notes.push(UNUSED_LABELS_NOTE.into()),
        }
        Ok(())
    }

    pub(super) fn levels(&self) -> Option<&Levels> {
        self.columns.iter().find_map(|column| column.fit.levels())
    }
}

/// Samples in memory with none of a [`Dataset`](super::Dataset)'s readers, which a program that only runs models leaves out.
pub(crate) fn in_memory(tensors: Vec<Tensor>, graph: &Graph) -> Result<impl Source + use<>, Error> {
    let _environment = qkernels::FloatEnvironment::standard();
    let named = Options::default().preprocessing(graph);
    let tensors = remainders::with_zero_remainders(&tensors, graph).unwrap_or(tensors);
    Arrays::in_memory(tensors, &Slot::all(graph), &named, &mut Vec::new())
}

impl Source for Arrays {
    fn len(&self) -> usize {
        self.len
    }

    fn samples(&self) -> Samples<'_> {
        let mut pass = Pass {
            arrays: self,
            read: self.origin.reader(),
            chunks: vec![None; self.columns.len()],
        };
        Box::new((0..self.len).map(move |index| {
            let _environment = qkernels::FloatEnvironment::standard();
            pass.sample(index)
        }))
    }
}

impl Origin for Vec<Tensor> {
    fn name(&self) -> String {
        "the data".into()
    }

    fn reader(&self) -> Reader<'_> {
        Box::new(|column, _, _| {
            Ok((
                0..column.fit.samples.unwrap_or(1),
                self[column.array].clone(),
            ))
        })
    }
}

#[derive(Debug)]
struct File(PathBuf, Limits);

impl Origin for File {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn reader(&self) -> Reader<'_> {
        let mut opened = None;
        Box::new(move |column, index, size| {
            let file = match &mut opened {
                Some(file) => file,
                none => none.insert(ArrayFile::open(&self.0, &self.1)?),
            };
            if column.part.is_some() {
                file.keep_bits(column.array);
            }
            let Some(per_row) = column.fit.per_row else {
                return Ok((0..1, file.read(column.array)?));
            };
            let (first, rows) = (index / per_row, column.fit.samples.unwrap_or(1) / per_row);
            let end = (first + CHUNK.div_ceil(size * per_row)).min(rows);
            let chunk = file.read_samples(column.array, first..end)?;
            Ok((first * per_row..end * per_row, chunk))
        })
    }
}

/// Names such as `y` may be anything, so they are labels only if they look like class numbers.
fn find_labels(arrays: &[ArrayInfo], slots: &[Slot]) -> Option<usize> {
    let names = ["labels", "label", "y", "targets", "target"].into_iter();
    let mut spare = names.filter(|&name| slots.iter().all(|slot| slot.name != name));
    spare.find_map(|name| {
        arrays.iter().position(|array| {
            let classes = array.dtype != DType::F32 && array.shape.len() == 1 && arrays.len() > 1;
            array.name.as_deref() == Some(name) && (name.starts_with("label") || classes)
        })
    })
}

/// The position of the array that feeds each input.
fn choose(
    arrays: &[ArrayInfo],
    labels: Option<usize>,
    slots: &[Slot],
    notes: &mut Vec<String>,
) -> Result<Vec<usize>, String> {
    let name = |index: usize| arrays[index].name.as_deref();
    let others: Vec<_> = (0..arrays.len()).filter(|&i| Some(i) != labels).collect();
    let named = |wanted: &str| others.iter().copied().find(|&i| name(i) == Some(wanted));
    let list = |indices: &mut dyn Iterator<Item = usize>| {
        let names = indices.filter_map(name).map(|name| format!("{name:?}"));
        names.collect::<Vec<_>>().join(", ")
    };

    let by_name: Option<Vec<_>> = slots.iter().map(|slot| named(&slot.name)).collect();
    if let Some(chosen) = by_name {
        let unused = list(&mut others.iter().copied().filter(|i| !chosen.contains(i)));
        if !unused.is_empty() {
            notes.push(format!("the model has no input for {unused}"));
        }
        return Ok(chosen);
    }
    if others.len() == slots.len() {
        if slots.len() == 1 {
            return Ok(others);
        }
        // These are the names that `numpy.savez(file, a, b)` gives.
        let in_order = (0..slots.len()).map(|i| named(&format!("arr_{i}")));
        if let Some(chosen) = in_order.collect() {
            notes.push("the arrays have no names, so they feed the inputs in order".into());
            return Ok(chosen);
        }
    }
    let held = match list(&mut (0..arrays.len())) {
        names if names.is_empty() => "one array".into(),
        names => names,
    };
    let keywords: Vec<_> = slots.iter().map(|s| format!("{}=...", s.name)).collect();
    Err(format!(
        "holds {held}, but the model takes {}; name an array after each input: \
         numpy.savez(\"data.npz\", {})",
        inputs::list(slots),
        keywords.join(", "),
    ))
}

/// The state of one pass: its reader, and for each column the samples last read from it.
struct Pass<'a> {
    arrays: &'a Arrays,
    read: Reader<'a>,
    chunks: Vec<Option<(Range<usize>, Tensor)>>,
}

impl Pass<'_> {
    fn sample(&mut self, index: usize) -> Result<Sample, Error> {
        let arrays = self.arrays;
        let name = format!("{}, sample {index}", arrays.origin.name());
        let mut inputs = Vec::new();
        for (position, column) in arrays.columns.iter().enumerate() {
            let Fit { samples, shape, .. } = &column.fit;
            let index = if samples.is_some() { index } else { 0 };
            let size: usize = shape.iter().product();
            let (held, chunk) = match self.chunks[position].take() {
                Some(chunk) if chunk.0.contains(&index) => chunk,
                _ => {
                    let (held, mut chunk) = (self.read)(column, index, size)?;
                    if let Some(part) = column.part {
                        chunk = part.of(&chunk);
                    }
                    let spread = column.fit.check_spread(&chunk);
                    spread.map_err(|cause| Error::unusable(arrays.origin.name(), cause))?;
                    (held, chunk)
                }
            };
            let start = (index - held.start) * size;
            let stored = tensors::cut(&chunk, start..start + size, shape.clone())
                .ok_or_else(|| Error::unusable(&name, "the file changed while it was read"))?;
            let input = column.fit.apply(stored);
            inputs.push(input.map_err(|problem| Error::unusable(&name, problem))?);
            self.chunks[position] = Some((held, chunk));
        }
        let label = match &arrays.labels {
            Labels::Each(labels) => Some(labels[index]),
            Labels::All(label) => *label,
        };
        Ok(Sample {
            name,
            inputs,
            label,
        })
    }
}
