//! Symbolic sizes. SymPy writes them as `2*s0 + 1` in torch 2.5, and later as
//! `Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(1))`.

use std::collections::BTreeMap;

use qgraph::{Bindings, Dim};

use super::schema::{Size, TensorMeta};
use crate::error::printable;
use crate::{Error, Limits, Result};

/// Gives PyTorch's arbitrary symbols names that mean something: `batch`, or the input and its axis.
#[derive(Default)]
pub(crate) struct Symbols {
    names: BTreeMap<String, Dim>,
    examples: Bindings,
    has_batch: bool,
}

impl Symbols {
    /// The shape of a model's input, whose symbols are named here if they are new.
    pub fn input_shape(
        &mut self,
        input: &str,
        meta: &TensorMeta,
        limits: &Limits,
    ) -> Result<Vec<Dim>> {
        limits.check_rank(meta.sizes.len())?;
        for (axis, size) in meta.sizes.iter().enumerate() {
            for symbol in parse(size, limits)?.symbols() {
                if self.names.contains_key(symbol) {
                    continue;
                }
                let is_batch = axis == 0 && !std::mem::replace(&mut self.has_batch, true);
                let name = if is_batch {
                    Dim::symbol("batch")
                } else {
                    self.unused(format!("{input}_dim{axis}"))
                };
                self.names.insert(symbol.into(), name);
            }
        }
        let shape = self.shape(meta, limits)?;
        for (dim, size) in shape.iter().zip(&meta.sizes) {
            let example = size.example().and_then(|size| dim.solve(size));
            self.examples
                .extend(example.map(|(symbol, size)| (symbol.into(), size)));
        }
        Ok(shape)
    }

    /// What one of PyTorch's symbols is called here.
    pub fn get(&self, symbol: &str) -> Option<&Dim> {
        self.names.get(symbol)
    }

    /// The size that each symbol had in the export.
    pub fn examples(&self) -> &Bindings {
        &self.examples
    }

    /// Inputs whose names differ only outside ASCII must not come to share a symbol.
    fn unused(&self, name: String) -> Dim {
        let symbol = Dim::symbol(&name);
        if symbol.as_symbol() == Some(&name) {
            symbol
        } else {
            Dim::symbol(&format!("size{}", self.names.len()))
        }
    }

    /// Whether each symbol in a shape is that of some input.
    pub fn are_known_in(&self, meta: &TensorMeta, limits: &Limits) -> Result<bool> {
        let sizes = meta.sizes.iter().map(|size| parse(size, limits));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        Ok(sizes
            .iter()
            .flat_map(Dim::symbols)
            .all(|symbol| self.names.contains_key(symbol)))
    }

    pub fn shape(&self, meta: &TensorMeta, limits: &Limits) -> Result<Vec<Dim>> {
        limits.check_rank(meta.sizes.len())?;
        meta.sizes
            .iter()
            .map(|size| {
                Ok(parse(size, limits)?.substitute(&|symbol| self.names.get(symbol).cloned())?)
            })
            .collect()
    }
}

pub(crate) fn parse(size: &Size, limits: &Limits) -> Result<Dim> {
    match size {
        Size::Int(number) => Ok(Dim::number(*number)),
        Size::Expression { expr_str, .. } => {
            let mut rest = expr_str.as_str();
            let parsed = expr_str.parse().ok().or_else(|| {
                constructor(&mut rest, limits.nesting.min(128)).filter(|_| rest.is_empty())
            });
            parsed.ok_or_else(|| {
                Error::unsupported(format!(
                    "the size `{}` is not supported",
                    printable(expr_str)
                ))
            })
        }
    }
}

/// Parses one `Name(arguments)` off the front of `rest`.
fn constructor(rest: &mut &str, depth_left: usize) -> Option<Dim> {
    let (name, inside) = rest.split_once('(')?;
    if let "Symbol" | "Integer" = name {
        let (arguments, after) = inside.split_once(')')?;
        *rest = after;
        return if name == "Symbol" {
            arguments.split('\'').nth(1).map(Dim::symbol)
        } else {
            arguments.parse().ok().map(Dim::number)
        };
    }
    *rest = inside;
    let depth_left = depth_left.checked_sub(1)?;
    let (mut result, mut operands) = (constructor(rest, depth_left)?, 1);
    while let Some(next) = rest.strip_prefix(", ") {
        (*rest, operands) = (next, operands + 1);
        let operand = constructor(rest, depth_left)?;
        result = match name {
            "Add" => result.add(&operand),
            "Mul" => result.mul(&operand),
            "FloorDiv" | "CleanDiv" => result.over(&operand),
            "Mod" | "PythonMod" => result
                .over(&operand)
                .and_then(|whole| result.sub(&whole.mul(&operand)?)),
            "Min" => result.lesser(&operand),
            "Max" => result.greater(&operand),
            "Pow" => Dim::product(&vec![result; operand.size().filter(|&power| power < 8)?]),
            _ => return None,
        }
        .ok()?;
    }
    *rest = rest.strip_prefix(')')?;
    (operands > 1).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Option<Dim> {
        parse(
            &Size::Expression {
                expr_str: text.into(),
                hint: None,
            },
            &Limits::default(),
        )
        .ok()
    }

    #[test]
    fn both_notations_agree() {
        let long = "Add(Mul(Integer(2), Symbol('s7', positive=True, integer=True)), Integer(-1))";
        assert_eq!(parsed(long), Some("2*s7-1".parse().unwrap()));
        assert_eq!(parsed("2*s7 - 1"), parsed(long));
        assert_eq!(parsed("ceiling(Symbol('s7'))"), None);
        assert_eq!(parsed(&"Add(".repeat(100_000)), None);
    }
}
