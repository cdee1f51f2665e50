//! Symbolic sizes, computed from the inputs' shapes.

use qgraph::{Dim, DimStep, Op, ValueId};

use super::writer::{Writer, int};
use crate::{Error, Result};

impl Writer<'_> {
    /// A list of sizes, as i64.
    pub fn sizes(&mut self, dims: &[Dim]) -> Result<String> {
        if let Some(numbers) = dims.iter().map(Dim::as_number).collect() {
            return Ok(self.list::<i64>(numbers));
        }
        let mut parts = dims
            .iter()
            .map(|dim| self.size(dim))
            .collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        Ok(self.node("Concat", &parts, vec![int("axis", 0)]))
    }

    /// One size, as an i64 with no axes.
    pub fn scalar_size(&mut self, dim: &Dim) -> Result<String> {
        match dim.as_number() {
            Some(number) => Ok(self.scalar(number)),
            None => self.size(dim).map(|list| self.plain("Squeeze", &[&list])),
        }
    }

    pub fn reshape(&mut self, x: &str, shape: &[Dim]) -> Result<String> {
        let mut shape = shape.to_vec();
        let empty = shape
            .iter()
            .any(|dim| dim.size() == Some(0) || dim.depends_on_data());
        let mut symbolic = shape.iter_mut().filter(|dim| dim.size().is_none());
        if let (Some(only), None, false) = (symbolic.next(), symbolic.next(), empty) {
            *only = Dim::number(-1);
        }
        let shape = self.sizes(&shape)?;
        let attributes = Vec::from_iter(empty.then(|| int("allowzero", 1)));
        Ok(self.node("Reshape", &[x, &shape], attributes))
    }

    fn size(&mut self, dim: &Dim) -> Result<String> {
        dim.compute(&mut |step: DimStep<'_, Result<String>>| {
            let (op, a, b) = match step {
                DimStep::Number(number) => return Ok(self.number(number)),
                DimStep::Symbol(symbol) => return self.symbol(symbol),
                DimStep::Add(a, b) => ("Add", a?, b?),
                DimStep::Mul(a, b) => ("Mul", a?, b?),
                DimStep::Div(a, b, true) => ("Div", a?, b?),
                DimStep::Div(a, b, false) => {
                    let (a, b) = (a?, b?);
                    let rest = self.arithmetic("Mod", &a, &b);
                    ("Div", self.arithmetic("Sub", &a, &rest), b)
                }
                DimStep::Min(a, b) => ("Min", a?, b?),
                DimStep::Max(a, b) => ("Max", a?, b?),
            };
            Ok(self.arithmetic(op, &a, &b))
        })
    }

    /// Lets `value` stand for a size that is found in the data.
    pub fn found(&mut self, size: &Dim, value: &str) -> String {
        let first = self.axes(&[0]);
        self.once(format!("found {size}"), |writer| {
            writer.plain("Unsqueeze", &[value, &first])
        });
        value.into()
    }

    fn number(&mut self, number: i64) -> String {
        self.once(format!("number {number}"), |writer| {
            writer.list(vec![number])
        })
    }

    fn arithmetic(&mut self, op: &str, a: &str, b: &str) -> String {
        self.once(format!("{op} {a:?} {b:?}"), |writer| {
            writer.plain(op, &[a, b])
        })
    }

    fn passed_size(&mut self, symbol: &str) -> Result<String> {
        let name = self.once(format!("passed {symbol}"), |writer| writer.claim(symbol));
        let passed = self.passed_sizes.as_mut().ok_or_else(|| {
            Error::unsupported(format!(
                "the size `{symbol}` is not that of any input's axis, so ONNX cannot compute it"
            ))
        })?;
        passed.insert(symbol.into(), name.clone());
        Ok(name)
    }

    /// The length of an input's axis. Where OpenVINO sees what it is, it may read it from the sums of
    /// a quantized convolution instead, and then adds the bias to those unscaled. Doubling hides it.
    fn length(&mut self, id: ValueId, axis: usize) -> String {
        let input = self.operand(id);
        let convolves = self
            .graph
            .walk()
            .any(|(_, node)| matches!(node.op.inner(), Op::Conv(_)));
        if !(convolves && self.may_hold_codes) {
            return self.node(
                "Shape",
                &[&input],
                vec![int("start", axis), int("end", axis + 1)],
            );
        }
        let (shape, two, axis) = (
            self.plain("Shape", &[&input]),
            self.number(2),
            self.axes(&[axis]),
        );
        let doubled = self.plain("Mul", &[&shape, &two]);
        let doubled = self.plain("Gather", &[&doubled, &axis]);
        self.plain("Div", &[&doubled, &two])
    }

    fn symbol(&mut self, symbol: &str) -> Result<String> {
        let graph = self.graph;
        if graph
            .nodes()
            .iter()
            .any(|node| node.op.found_symbol() == Some(symbol))
        {
            return Ok(self.once(format!("found {symbol}"), |writer| writer.claim(symbol)));
        }
        let axes = graph.inputs().iter().flat_map(|&id| {
            let dims = graph.value(id).shape.iter().enumerate();
            dims.filter_map(move |(axis, dim)| Some((id, axis, dim.as_affine()?)))
        });
        let Some((id, axis, (factor, _, offset))) = { axes }.find(|found| found.2.1 == symbol)
        else {
            return self.passed_size(symbol);
        };
        let mut size = self.once(format!("symbol {symbol}"), |writer| writer.length(id, axis));
        for (op, number, neutral) in [("Sub", offset, 0), ("Div", factor, 1)] {
            if number != neutral {
                let number = self.number(number);
                size = self.arithmetic(op, &size, &number);
            }
        }
        Ok(size)
    }
}
