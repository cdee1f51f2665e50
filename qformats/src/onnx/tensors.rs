//! Tensors, inside the model's file or beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use qgraph::Tensor;

use super::narrow::{self, Narrow};
use super::proto;
use crate::element::{Element, Encoding};
use crate::error::printable;
use crate::region::Region;
use crate::{Error, Limits, Result, detect};

/// The value of `data_location` for elements that lie in another file.
const EXTERNAL: i32 = 1;

/// ONNX's numbers for the element types that can be read, but for the [`Narrow`] ones.
pub(crate) const ELEMENTS: [(i32, Element); 9] = [
    (1, Element::F32),
    (2, Element::U8),
    (3, Element::I8),
    (6, Element::I32),
    (7, Element::I64),
    (9, Element::Bool),
    (10, Element::F16),
    (11, Element::F64),
    (16, Element::BF16),
];

pub(crate) fn element(number: i64) -> Result<Element> {
    let found = ELEMENTS.iter().find(|row| i64::from(row.0) == number);
    let found = found
        .map(|row| row.1)
        .or(Narrow::of(number).map(Narrow::element));
    found.ok_or_else(|| {
        let name = match number {
            8 => "strings".into(),
            14 | 15 => "complex numbers".into(),
            _ => format!("elements of type {number}"),
        };
        Error::unsupported(format!("{name} are not supported"))
    })
}

/// Reads the tensors of one model, within its limits.
pub(crate) struct Reader<'a> {
    model: Option<&'a Path>,
    limits: &'a Limits,
    unpacked: u64,
    /// The external file that was used last; there may be one for each tensor.
    open: Option<(String, Region<'static>)>,
    /// The external files that the tensors so far have named.
    pub data_files: BTreeSet<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(model: Option<&'a Path>, limits: &'a Limits) -> Self {
        Self {
            model,
            limits,
            unpacked: 0,
            open: None,
            data_files: BTreeSet::new(),
        }
    }

    /// Counts a tensor's external file among the model's, whether or not the tensor is read.
    pub fn note_file(&mut self, stored: &proto::Tensor) {
        let locations = stored
            .external_data
            .iter()
            .filter(|entry| entry.key == "location");
        let files = locations.filter_map(|entry| Some(self.model?.with_file_name(&entry.value)));
        self.data_files.extend(files);
    }

    pub fn read(&mut self, stored: &proto::Tensor) -> Result<Tensor> {
        self.note_file(stored);
        self.decode(stored)
            .map_err(|error| error.within(format!("the tensor `{}`", stored.name)))
    }

    fn decode(&mut self, stored: &proto::Tensor) -> Result<Tensor> {
        let element = element(stored.data_type.into())?;
        self.limits.check_rank(stored.dims.len())?;
        let shape = stored.dims.iter().map(|&size| usize::try_from(size));
        let shape = (shape.collect::<Result<Vec<_>, _>>())
            .map_err(|_| Error::damaged("it has a negative size"))?;
        let encoding = Encoding {
            element,
            big_endian: false,
        };
        let packed = Narrow::of(stored.data_type.into()).filter(|narrow| narrow.bits() <= 8);
        let count = crate::element::byte_count(&shape, element.size())? / element.size() as u64;
        let wanted = match packed {
            Some(narrow) => count.saturating_mul(narrow.bits().into()).div_ceil(8),
            None => count * element.size() as u64,
        };
        let mut source = if stored.data_location == EXTERNAL {
            self.external(stored, wanted)?
        } else {
            let bytes = stored.raw_data.clone();
            let bytes = bytes.unwrap_or_else(|| listed_bytes(stored, element, packed).into());
            Region::whole(std::io::Cursor::new(bytes))?
        };
        if source.len() != wanted {
            return Err(Error::damaged(format!(
                "it has {} bytes, and its shape {shape:?} needs {wanted}",
                source.len()
            )));
        }
        self.unpacked = (self.unpacked).saturating_add(encoding.unpacked_bytes(&shape)?);
        self.limits.check_unpacked(self.unpacked)?;
        match packed {
            Some(narrow) => narrow.decode(
                narrow::unpack(&source.bytes(0, wanted)?, narrow.bits(), count as usize),
                &shape,
            ),
            None => encoding.read(&mut source, &shape, wanted),
        }
    }

    fn external(&mut self, stored: &proto::Tensor, wanted: u64) -> Result<Region<'static>> {
        let entries = stored.external_data.iter();
        let entries: BTreeMap<&str, &str> = entries.map(|e| (&*e.key, &*e.value)).collect();
        let number = |key: &str, default: u64| match entries.get(key) {
            Some(text) => (text.parse())
                .map_err(|_| Error::damaged(format!("its {key} `{text}` is not a number"))),
            None => Ok(default),
        };
        let location = *(entries.get("location"))
            .ok_or_else(|| Error::damaged("it does not say which file holds it"))?;
        let file = match self.open.take() {
            Some((name, file)) if name == location => file,
            _ => Region::whole(File::open(self.locate(location)?)?)?,
        };
        let part = file.part(number("offset", 0)?, number("length", wanted)?);
        let part = part.or_else(|error| {
            detect::refuse_placeholder(&file.head(detect::HEAD_BYTES)?).and(Err(error))
        });
        self.open = Some((location.into(), file));
        part.map_err(|error| error.within(format!("its data file `{location}`")))
    }

    /// The regular file that `location` names within the model's folder.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let name = printable(location);
        let model = self.model.ok_or_else(|| {
            Error::unsupported(format!(
                "it lies in the file `{name}`; load the model by its path, so that this can be found"
            ))
        })?;
        let outside = || {
            Error::unsupported(format!(
                "its data file `{name}` is not a plain file within the model's folder; \
                 copy the data beside the model, or save the model again"
            ))
        };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let target = model.with_file_name(location).canonicalize();
        let target = target.map_err(|error| {
            Error::from(error).within(format!("its data file `{name}` must lie beside the model"))
        })?;
        // Download caches make both files links into one store, which then counts as the folder.
        let folders = [
            model.with_file_name(".").canonicalize()?,
            model.canonicalize()?.with_file_name(""),
        ];
        if target.is_file() && folders.iter().any(|folder| target.starts_with(folder)) {
            Ok(target)
        } else {
            Err(outside())
        }
    }
}

/// The little-endian bytes of elements that are stored as a list of numbers.
fn listed_bytes(stored: &proto::Tensor, element: Element, packed: Option<Narrow>) -> Vec<u8> {
    fn join<T: Copy, const N: usize>(list: &[T], bytes: fn(T) -> [u8; N], size: usize) -> Vec<u8> {
        let low_bytes = |&number: &T| bytes(number).into_iter().take(size);
        list.iter().flat_map(low_bytes).collect()
    }
    match element {
        // Only these are listed one by one, though they are packed in a file of bytes.
        _ if packed.is_some_and(|narrow| narrow.bits() == 6) => {
            let bytes = |four: &[i32]| {
                let word = four
                    .iter()
                    .rev()
                    .fold(0, |word, pattern| word << 6 | pattern & 63);
                word.to_le_bytes()
                    .into_iter()
                    .take((6 * four.len()).div_ceil(8))
            };
            stored.int32_data.chunks(4).flat_map(bytes).collect()
        }
        _ if packed.is_some() => join(&stored.int32_data, i32::to_le_bytes, 1),
        Element::U32 | Element::U64 => join(&stored.uint64_data, u64::to_le_bytes, element.size()),
        Element::F32 => join(&stored.float_data, f32::to_le_bytes, 4),
        Element::F64 => join(&stored.double_data, f64::to_le_bytes, 8),
        Element::I64 => join(&stored.int64_data, i64::to_le_bytes, 8),
        _ => join(&stored.int32_data, i32::to_le_bytes, element.size()),
    }
}
