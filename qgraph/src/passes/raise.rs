//! The statement of an integer operator in float operators.

use std::collections::BTreeMap;

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Graph, Node, Op, Quantization, Result, ValueId};

pub(super) struct Raiser<'a> {
    graph: &'a Graph,
    /// The graph's own dequantize nodes, by the name of their input and by grid.
    stated: BTreeMap<(String, String), &'a Node>,
    /// The dequantize nodes of the new graph, so that each is there once.
    made: BTreeMap<(ValueId, String), ValueId>,
    /// The old graph's name for each result that has been replaced.
    old_names: BTreeMap<ValueId, String>,
}

impl<'a> Raiser<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let entry = |node: &'a Node| {
            let (codes, grid) = graph.dequantized(node.output())?;
            Some(((graph.value(codes).name.clone(), grid.key()), node))
        };
        let stated = graph.nodes().iter().filter_map(entry).collect();
        Self {
            graph,
            stated,
            made: BTreeMap::new(),
            old_names: BTreeMap::new(),
        }
    }

    pub fn expand(&mut self, rewrite: &mut Rewrite, site: &Site) -> Patch {
        let integer = match site.op {
            Op::Integer(integer) => integer,
            Op::Dequantize(grid) => {
                return self.dequantize(rewrite, site.inputs[0], grid).map(Some);
            }
            _ => return Ok(None),
        };
        let mut inputs = site.inputs.clone();
        for (input, grid) in inputs.iter_mut().zip(&integer.inputs) {
            if let Some(grid) = grid {
                *input = self.dequantize(rewrite, *input, grid)?;
            }
        }
        let steps = [
            (
                Some(integer.op.clone()).filter(|op| *op != Op::Identity),
                "",
            ),
            (integer.clamp.map(Op::Clamp), ".clamped"),
            (integer.output.clone().map(Op::Quantize), ".codes"),
        ];
        let steps = steps
            .into_iter()
            .filter_map(|(op, suffix)| Some((op?, suffix)));
        // The first step takes the name, which is where lowering looks for it.
        for (position, (op, suffix)) in steps.enumerate() {
            let name = format!(
                "{}{}",
                site.result.name,
                if position == 0 { "" } else { suffix }
            );
            inputs = vec![rewrite.node(&name, site.module, op, &inputs)?];
        }
        self.old_names.insert(inputs[0], site.result.name.clone());
        Ok(Some(inputs[0]))
    }

    fn dequantize(
        &mut self,
        rewrite: &mut Rewrite,
        codes: ValueId,
        grid: &Quantization,
    ) -> Result<ValueId> {
        let key = (codes, grid.key());
        if let Some(&made) = self.made.get(&key) {
            return Ok(made);
        }
        let source = self
            .old_names
            .get(&codes)
            .cloned()
            .unwrap_or_else(|| rewrite.name(codes));
        let (name, module) = match self.stated.get(&(source.clone(), grid.key())) {
            Some(node) => (
                self.graph.value(node.output()).name.clone(),
                node.module.as_str(),
            ),
            None => (format!("{source}.real"), ""),
        };
        let real = rewrite.node(&name, module, Op::Dequantize(grid.clone()), &[codes])?;
        self.made.insert(key, real);
        Ok(real)
    }
}
