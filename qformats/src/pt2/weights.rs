//! An archive's parameters, buffers and constants. Each is read only if the graph uses it, so the
//! dead float weights of a PT2E archive cost nothing.

use std::collections::BTreeMap;

use qgraph::Tensor;

use super::Layout;
use super::schema::{Payload, PayloadConfig};
use crate::archive::Archive;
use crate::element::Encoding;
use crate::torch::saved;
use crate::torch::stored::StoredTensor;
use crate::{Error, Limits, Result, json};

pub(crate) struct Weights<'a> {
    archive: &'a Archive<'a>,
    limits: &'a Limits,
    big_endian: bool,
    pickled: saved::Tensors<'a>,
    /// Each with its folder in the archive.
    listed: BTreeMap<String, (String, Payload)>,
    unpacked_bytes: u64,
}

impl<'a> Weights<'a> {
    pub fn find(archive: &'a Archive<'a>, layout: &Layout, limits: &'a Limits) -> Result<Self> {
        let mut weights = Self {
            archive,
            limits,
            big_endian: false,
            pickled: BTreeMap::new(),
            listed: BTreeMap::new(),
            unpacked_bytes: 0,
        };
        match layout {
            Layout::Flat { folder } => {
                weights.add_pickled(&format!("{folder}serialized_state_dict.pt"))?;
                weights.add_pickled(&format!("{folder}serialized_constants.pt"))?;
            }
            Layout::Package { folder, model } => {
                weights.big_endian = saved::is_big_endian(archive, folder, limits)?;
                for part in ["weights", "constants"] {
                    let folder = format!("{folder}data/{part}/");
                    weights.add_pickled(&format!("{folder}{model}.pt"))?;
                    if let Some(list) = archive.get(&format!("{folder}{model}_{part}_config.json"))
                    {
                        let list: PayloadConfig = json::parse(&list.header(limits)?, limits)?;
                        weights.listed.extend(
                            list.config
                                .into_iter()
                                .map(|(name, payload)| (name, (folder.clone(), payload))),
                        );
                    }
                }
            }
        }
        Ok(weights)
    }

    fn add_pickled(&mut self, name: &str) -> Result<()> {
        if let Some(member) = self.archive.get(name) {
            self.pickled
                .extend(saved::tensors(member, self.limits).map_err(|error| error.within(name))?);
        }
        Ok(())
    }

    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.read(name, StoredTensor::read)
    }

    /// The tensor at a path of attributes into a subclass, such as `linear.weight.scale`; `None` if that leads to
    /// another subclass.
    pub fn inner(&mut self, path: &str) -> Result<Option<Tensor>> {
        let mut outers = path
            .rmatch_indices('.')
            .take(saved::DEEPEST_SUBCLASS)
            .map(|(at, _)| &path[..at]);
        if let Some(outer) = outers.find(|&name| {
            self.listed
                .get(name)
                .is_some_and(|(_, payload)| payload.use_pickle)
        }) && let Some((folder, payload)) = self.listed.remove(outer)
        {
            let member = self
                .archive
                .require(&format!("{folder}{}", payload.path_name))?;
            self.charge(member.len)?;
            let parts = saved::tensors(member, self.limits)?.into_iter();
            self.pickled
                .extend(parts.map(|(part, tensor)| (format!("{outer}{part}"), tensor)));
        }
        let within = format!("{path}.");
        match self
            .pickled
            .range(within.clone()..)
            .next()
            .filter(|(name, _)| name.starts_with(&within))
        {
            Some(_) => Ok(None),
            None => self.tensor(path).map(Some),
        }
    }

    /// The elements as f64, which scales may be stored as.
    pub fn numbers(&mut self, name: &str) -> Result<Vec<f64>> {
        self.read(name, |stored, limits| {
            match stored.read_doubles(limits)? {
                Some(doubles) => Ok(doubles),
                None => Ok(stored.read(limits)?.to_f64_vec()),
            }
        })
    }

    fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&StoredTensor<'a>, &Limits) -> Result<T>,
    ) -> Result<T> {
        let result = self.locate(name).and_then(|stored| {
            self.charge(stored.cost()?)?;
            read(&stored, self.limits)
        });
        result.map_err(|error| error.within(format!("weight `{name}`")))
    }

    fn charge(&mut self, bytes: u64) -> Result<()> {
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(bytes);
        self.limits.check_unpacked(self.unpacked_bytes)
    }

    fn locate(&mut self, name: &str) -> Result<StoredTensor<'a>> {
        if let Some(found) = self.pickled.get(name) {
            return found.clone();
        }
        let (folder, payload) = self
            .listed
            .get(name)
            .ok_or_else(|| Error::damaged("it is not in the archive"))?;
        let member = self
            .archive
            .require(&format!("{folder}{}", payload.path_name))?;
        let malformed = || Error::damaged("it is not described as a tensor");
        if payload.use_pickle {
            // Any number of weights can name one large member, which each of them opens again.
            self.charge(member.len)?;
            return saved::tensors(member, self.limits)?
                .remove("")
                .ok_or_else(malformed)?;
        }
        let meta = payload.tensor_meta.as_ref().ok_or_else(malformed)?;
        let (mut shape, mut strides) = meta.example().ok_or_else(malformed)?;
        let mut offset = meta.storage_offset.example().ok_or_else(malformed)?;
        // Its two parts become a last axis.
        if meta.dtype.is_complex() {
            (strides.iter_mut().chain([&mut offset]))
                .for_each(|step| *step = step.saturating_mul(2));
            shape.push(2);
            strides.push(1);
        }
        if member.len == 0 && !shape.contains(&0) {
            return Err(Error::wrong_format(
                "it has no data, as on the meta device; load the model's weights before exporting it",
            ));
        }
        Ok(StoredTensor {
            storage: member.clone(),
            encoding: Encoding {
                element: meta.dtype.element()?,
                big_endian: self.big_endian,
            },
            shape,
            strides,
            offset,
        })
    }
}
