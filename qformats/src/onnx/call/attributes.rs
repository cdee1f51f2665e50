//! A node's attributes. Each may be asked for once.

use super::*;

impl<'c> Call<'c, '_> {
    pub fn attribute(&mut self, name: &str, kind: i32) -> Result<Option<&'c Attribute>> {
        match self.attributes.remove(name) {
            Some(found) if found.kind != kind => refuse(format!("its `{name}` has the wrong type")),
            found => Ok(found),
        }
    }

    /// Accepts attributes, separated by spaces, that change nothing here.
    pub fn ignore(&mut self, names: &str) {
        for name in names.split(' ') {
            self.attributes.remove(name);
        }
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Attribute::INT)?.map(Attribute::i))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Refuses any value of an attribute but its default.
    pub fn require(&mut self, name: &str, default: i64) -> Result<()> {
        match self.int(name, default)? {
            value if value == default => Ok(()),
            value => refuse(format!("{name} = {value} is not supported")),
        }
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok((self.attribute(name, Attribute::INTS)?).map(|found| found.ints.clone()))
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Attribute::FLOAT)?.map(Attribute::f))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn float_list(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok((self.attribute(name, Attribute::FLOATS)?).map(|found| found.floats.clone()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok((self.attribute(name, Attribute::STRING)?)
            .map(|found| String::from_utf8_lossy(found.s()).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let all = self
            .attribute(name, Attribute::STRINGS)?
            .into_iter()
            .flat_map(|found| &found.strings);
        Ok(all
            .map(|text| String::from_utf8_lossy(text).into())
            .collect())
    }

    /// What a text attribute stands for; the first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else {
            return Ok(choices[0].1);
        };
        match choices.iter().find(|choice| choice.0 == text) {
            Some(choice) => Ok(choice.1),
            None => refuse(format!("{name} = `{text}` is not supported")),
        }
    }

    pub fn stored_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let found = self.attribute(name, Attribute::TENSOR)?;
        (found.and_then(|found| found.t.as_ref()))
            .map(|bytes| self.builder.tensors.read(&proto::decode(bytes)?))
            .transpose()
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&mut self, x: ValueId, default: i64) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, self.rank(x))
    }
}
