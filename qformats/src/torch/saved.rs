//! The zip that `torch.save` writes: `data.pkl`, and one member for each storage.

use std::collections::BTreeMap;

use super::pickle::{Id, Pickle};
use super::stored::StoredTensor;
use crate::archive::{Archive, Member};
use crate::element::{Element, Encoding};
use crate::error::printable;
use crate::{Error, Limits, Result};

/// Tensors by name. One that cannot be read is an error only if the model uses it.
pub(crate) type Tensors<'a> = BTreeMap<String, Result<StoredTensor<'a>>>;

/// How many subclasses a tensor may lie within.
pub(crate) const DEEPEST_SUBCLASS: usize = 4;

/// Reads a saved dictionary of tensors. A lone saved tensor gets the empty name, and one within a subclass that of
/// the subclass, a dot and its attribute.
pub(crate) fn tensors<'a>(saved: &Member<'a>, limits: &Limits) -> Result<Tensors<'a>> {
    if saved.len == 0 {
        return Ok(Tensors::new());
    }
    let archive = Archive::open(&saved.region(limits)?, limits)?;
    let folder = archive
        .folder_holding("data.pkl")
        .ok_or_else(|| Error::damaged("data.pkl is missing"))?;
    let bytes = archive
        .require(&format!("{folder}data.pkl"))?
        .header(limits)?;
    let pickle = Pickle::parse(&bytes, limits)?;
    let reader = Reader {
        big_endian: is_big_endian(&archive, folder, limits)?,
        pickle: &pickle,
        archive: &archive,
        folder,
        limits,
    };
    let entries = pickle
        .entries(pickle.root)
        .map_or_else(|| vec![("", pickle.root)], Iterator::collect);
    limits.check_nodes(entries.len())?;
    let mut pending = Vec::from_iter(
        entries
            .iter()
            .rev()
            .map(|&(name, id)| (name.to_owned(), id, 0)),
    );
    let (mut tensors, mut seen) = (Tensors::new(), entries.len());
    while let Some((name, id, depth)) = pending.pop() {
        let attributes = reader
            .subclass_state(id)
            .and_then(|state| pickle.entries(state));
        for (attribute, inner) in attributes.into_iter().flatten() {
            seen += 1;
            limits.check_nodes(seen)?;
            if depth < DEEPEST_SUBCLASS && is_tensor(&pickle, inner) {
                pending.push((format!("{name}.{attribute}"), inner, depth + 1));
            }
        }
        tensors.insert(name, reader.tensor(id));
    }
    Ok(tensors)
}

pub(crate) fn is_big_endian(archive: &Archive<'_>, folder: &str, limits: &Limits) -> Result<bool> {
    archive
        .get(&format!("{folder}byteorder"))
        .map_or(Ok(false), |order| Ok(order.header(limits)? == b"big"))
}

/// Whether the object would be rebuilt as a tensor of any sort.
pub(crate) fn is_tensor(pickle: &Pickle<'_>, id: Id) -> bool {
    pickle.call(id).is_some_and(|((module, name), _)| {
        module.starts_with("torch.") && name.starts_with("_rebuild_")
    })
}

struct Reader<'r, 'a> {
    pickle: &'r Pickle<'r>,
    archive: &'r Archive<'a>,
    folder: &'r str,
    big_endian: bool,
    limits: &'r Limits,
}

impl<'a> Reader<'_, 'a> {
    /// The attributes of a subclass that only wraps other tensors, as torchao's do.
    fn subclass_state(&self, id: Id) -> Option<Id> {
        let mut call = self.pickle.call(id)?;
        if let (
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"),
            [data, ..],
        ) = call
        {
            call = self.pickle.call(*data)?;
        }
        let (("torch._tensor", "_rebuild_from_type_v2"), &[rebuild, _, _, state]) = call else {
            return None;
        };
        (self.pickle.global(rebuild)? == ("torch._utils", "_rebuild_wrapper_subclass"))
            .then_some(state)
    }

    /// The constructors matched here are the only ones that mean anything to qlower.
    fn tensor(&self, id: Id) -> Result<StoredTensor<'a>> {
        let mut call = self.pickle.call(id).ok_or_else(malformed)?;
        if let (
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"),
            [data, ..],
        ) = call
        {
            call = self.pickle.call(*data).ok_or_else(malformed)?;
        }
        // An ordinary tensor with attributes of the user's own.
        if let (("torch._tensor", "_rebuild_from_type_v2"), &[rebuild, class, arguments, _]) = call
            && matches!(self.pickle.global(class), Some(("torch", "Tensor")))
        {
            call = self
                .pickle
                .global(rebuild)
                .zip(self.pickle.sequence(arguments))
                .ok_or_else(malformed)?;
        }
        match call {
            (("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2"), arguments) => {
                self.view(arguments, None)
            }
            (("torch._utils", "_rebuild_tensor_v3"), arguments) => {
                self.view(arguments, arguments.get(6).copied())
            }
            ((module, name), _) => Err(Error::unsupported(format!(
                "it is made by `{}.{}`, and qlower never runs a pickle's code; export the model with plain dense tensors",
                printable(module),
                printable(name)
            ))),
        }
    }

    fn view(&self, arguments: &[Id], dtype: Option<Id>) -> Result<StoredTensor<'a>> {
        let &[storage, offset, shape, strides, ..] = arguments else {
            return Err(malformed());
        };
        let Some(&[_, class, key, ..]) = self.pickle.persistent(storage) else {
            return Err(malformed());
        };
        let (_, type_name) = self
            .pickle
            .global(dtype.unwrap_or(class))
            .ok_or_else(malformed)?;
        let key = self.pickle.text(key).ok_or_else(malformed)?;
        Ok(StoredTensor {
            storage: self
                .archive
                .require(&format!("{}data/{key}", self.folder))?
                .clone(),
            encoding: Encoding {
                element: element(type_name)?,
                big_endian: self.big_endian,
            },
            shape: self.sizes(shape)?,
            strides: self.sizes(strides)?,
            offset: self.size(offset)?,
        })
    }

    fn size(&self, id: Id) -> Result<usize> {
        self.pickle
            .int(id)
            .and_then(|value| usize::try_from(value).ok())
            .ok_or_else(malformed)
    }

    fn sizes(&self, id: Id) -> Result<Vec<usize>> {
        let items = self.pickle.sequence(id).ok_or_else(malformed)?;
        self.limits.check_rank(items.len())?;
        items.iter().map(|&item| self.size(item)).collect()
    }
}

fn malformed() -> Error {
    Error::damaged("the pickle does not describe a tensor")
}

fn element(type_name: &str) -> Result<Element> {
    Ok(match type_name {
        "HalfStorage" => Element::F16,
        "BFloat16Storage" => Element::BF16,
        "FloatStorage" => Element::F32,
        "DoubleStorage" => Element::F64,
        "CharStorage" => Element::I8,
        "ShortStorage" => Element::I16,
        "IntStorage" => Element::I32,
        "LongStorage" => Element::I64,
        "ByteStorage" => Element::U8,
        "BoolStorage" => Element::Bool,
        "uint16" => Element::U16,
        "uint32" => Element::U32,
        "uint64" => Element::U64,
        other => {
            return Err(Error::unsupported(format!(
                "its type, {}, is not supported; call `model.float()` before exporting",
                printable(other)
            )));
        }
    })
}
