//! The tensors of a safetensors file.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use qgraph::{DType, Tensor};
use serde::{Deserialize, Serialize};

use crate::element::{Element, Encoding, byte_count, little_endian_bytes};
use crate::{Error, Limits, Result};

/// The element types that a `.qmodel` uses, by their names in safetensors.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Kind {
    /// Only for scales that f32 cannot hold.
    F64,
    F32,
    I8,
    U8,
    /// For i32 elements that all fit, such as 16-bit weights.
    I16,
    I32,
    I64,
    Bool,
}

impl Kind {
    fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::I8 => Self::I8,
            DType::U8 => Self::U8,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::Bool => Self::Bool,
        }
    }

    pub fn element(self) -> Element {
        match self {
            Self::F64 => Element::F64,
            Self::F32 => Element::F32,
            Self::I8 => Element::I8,
            Self::U8 => Element::U8,
            Self::I16 => Element::I16,
            Self::I32 => Element::I32,
            Self::I64 => Element::I64,
            Self::Bool => Element::Bool,
        }
    }
}

/// A tensor's entry in the header.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub dtype: Kind,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

/// A tensor that is about to be written.
pub(super) struct Outgoing<'a> {
    pub key: String,
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

#[derive(Default)]
pub(super) struct OutgoingTensors<'a> {
    pub tensors: Vec<Outgoing<'a>>,
    keys: BTreeSet<String>,
}

impl<'a> OutgoingTensors<'a> {
    /// Adds a tensor and gives its key, which is `name` unless that is taken.
    pub fn add(&mut self, name: &str, kind: Kind, shape: &[usize], bytes: Cow<'a, [u8]>) -> String {
        let mut key = name.to_owned();
        while key == "__metadata__" || !self.keys.insert(key.clone()) {
            key += &format!("#{}", self.tensors.len());
        }
        self.tensors.push(Outgoing {
            key: key.clone(),
            kind,
            shape: shape.to_vec(),
            bytes,
        });
        key
    }

    /// As [`add`](Self::add), for a constant of the graph.
    pub fn add_constant(&mut self, name: &str, tensor: &'a Tensor) -> String {
        match tensor.as_slice() {
            Some(integers) => self.add_integers(name, tensor.shape(), integers),
            None => self.add(
                name,
                Kind::of(tensor.dtype()),
                tensor.shape(),
                little_endian_bytes(tensor),
            ),
        }
    }

    /// As [`add`](Self::add), in 16 bits if that loses nothing.
    pub fn add_integers(&mut self, name: &str, shape: &[usize], integers: &[i32]) -> String {
        let fits = integers
            .iter()
            .all(|&integer| i16::try_from(integer).is_ok());
        let kind = if fits { Kind::I16 } else { Kind::I32 };
        let low_bytes = |integer: &i32| {
            integer
                .to_le_bytes()
                .into_iter()
                .take(kind.element().size())
        };
        self.add(
            name,
            kind,
            shape,
            integers.iter().flat_map(low_bytes).collect(),
        )
    }
}

pub(super) enum Loaded {
    Tensor(Tensor),
    Doubles(Vec<f64>),
}

/// Reads all tensors in one pass. They must fill the `len` bytes with no gap and no overlap.
pub(super) fn read_all(
    mut entries: Vec<(String, Entry)>,
    reader: &mut impl Read,
    len: u64,
    limits: &Limits,
) -> Result<BTreeMap<String, Loaded>> {
    limits.check_unpacked(len)?;
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut loaded = BTreeMap::new();
    let (mut position, mut unpacked) = (0, len);
    for (
        key,
        Entry {
            dtype,
            shape,
            data_offsets: [start, end],
        },
    ) in entries
    {
        limits.check_rank(shape.len())?;
        let bytes = byte_count(&shape, dtype.element().size())?;
        if start != position || start.checked_add(bytes) != Some(end) {
            return Err(Error::damaged(format!("the offsets of `{key}` are wrong")));
        }
        if end > len {
            return Err(Error::damaged("it is cut short"));
        }
        if dtype == Kind::I16 {
            unpacked = unpacked.saturating_add(bytes);
            limits.check_unpacked(unpacked)?;
        }
        let tensor = if dtype == Kind::F64 {
            let mut raw = Vec::new();
            reader.take(bytes).read_to_end(&mut raw)?;
            Loaded::Doubles(
                raw.as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| f64::from_le_bytes(bytes))
                    .collect(),
            )
        } else {
            Loaded::Tensor(
                Encoding {
                    element: dtype.element(),
                    big_endian: false,
                }
                .read(reader, &shape, bytes)?,
            )
        };
        loaded.insert(key, tensor);
        position = end;
    }
    if position != len {
        return Err(Error::damaged("there are bytes after its last tensor"));
    }
    Ok(loaded)
}
