//! From the bytes of a model to a graph, node by node.

mod control;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::path::Path;

use qgraph::{Body, Custom, Dim, Op, ValueId};

use super::builder::Builder;
use super::call::Call;
use super::nodes::{self, Node};
use super::tensors::{self, Reader};
use super::{NEWEST_OPSET, proto, translation};
use crate::error::printable;
use crate::problems::Problems;
use crate::region::Region;
use crate::{Error, ErrorKind, Limits, Loaded, ModelFormat, Result};

pub(crate) fn import(
    file: &Region<'_>,
    path: Option<&Path>,
    limits: &Limits,
    given: &crate::Given,
) -> Result<Loaded> {
    limits.check_unpacked(file.len())?;
    let bytes = file.bytes(0, file.len())?;
    proto::check_lists(&bytes, limits)?;
    let model: proto::Model = proto::decode(&bytes.into())?;
    let stored = (model.graph.as_ref())
        .filter(|graph| !graph.output.is_empty())
        .ok_or_else(|| Error::damaged("this ONNX model has no graph with outputs"))?;
    if model.opset_import.is_empty() {
        return Err(Error::damaged("this ONNX model names no operator set"));
    }
    let opset = nodes::standard_version(&model.opset_import).unwrap_or(NEWEST_OPSET);
    if opset > NEWEST_OPSET {
        return Err(Error::unsupported(format!(
            "the model uses opset {opset}, and the newest that this version knows is \
             {NEWEST_OPSET}; export it with a lower `opset_version`, or upgrade qlower"
        )));
    }
    if !stored.sparse_initializer.is_empty() {
        return Err(Error::unsupported(
            "the model has sparse weights; save them as ordinary tensors",
        ));
    }
    let nodes = nodes::inline(&stored.node, &model.functions, opset, limits)?;
    super::narrow::assign(stored, &nodes, BTreeMap::new())?;
    let outputs = stored.output.iter().map(|output| output.name.as_str());
    let (order, read) = nodes::schedule(&nodes, outputs.clone())?;

    let mut importer = Importer {
        builder: Builder::new(Reader::new(path, limits), limits),
        initializers: stored.initializer.iter().map(|t| (&*t.name, t)).collect(),
        values: BTreeMap::new(),
        read,
        problems: Problems::default(),
        symbols: BTreeMap::new(),
        ones: &given.ones,
    };
    let (optional, required): (Vec<_>, Vec<_>) =
        (stored.input.iter()).partition(|input| importer.initializers.contains_key(&*input.name));
    let (given, fixed): (Vec<_>, Vec<_>) =
        (optional.into_iter()).partition(|input| given.inputs.contains(&input.name));
    for input in required.into_iter().chain(given) {
        (importer.input(input))
            .map_err(|error| error.within(format!("the input `{}`", input.name)))?;
    }
    let fixed = fixed.iter().map(|input| &*input.name).collect();
    crate::defaults::note(&mut importer.builder.graph, fixed);
    order.into_iter().try_for_each(|node| importer.node(node))?;
    take(&mut importer.problems).into_result()?;
    for name in outputs {
        let value = importer.value(name)?.ok_or_else(|| undefined(name))?;
        if importer.builder.known.sequences.contains_key(&value) {
            return Err(Error::unsupported(format!(
                "the output `{}` is a sequence; export a model that gives tensors",
                printable(name)
            )));
        }
        importer.builder.graph.add_output(name, value)?;
    }
    let tensors = &mut importer.builder.tensors;
    stored
        .initializer
        .iter()
        .for_each(|unread| tensors.note_file(unread));
    let graph = qgraph::prune(&importer.builder.graph)?.with_equal_symbols_merged();
    let offsets = super::offsets::find((stored, &nodes), &graph, tensors);
    Ok(Loaded {
        data_files: Vec::from_iter(take(&mut tensors.data_files)),
        graph: crate::remainder::add(graph, offsets)?,
        format: ModelFormat::Onnx,
    })
}

struct Importer<'a> {
    builder: Builder<'a>,
    initializers: BTreeMap<&'a str, &'a proto::Tensor>,
    /// `None` for the results of a node that was refused, and all that follows from them.
    values: BTreeMap<&'a str, Option<ValueId>>,
    read: BTreeSet<&'a str>,
    problems: Problems,
    /// The name in the file that each symbol stands for.
    symbols: BTreeMap<Dim, String>,
    ones: &'a [Dim],
}

impl<'a> Importer<'a> {
    fn input(&mut self, input: &'a proto::ValueInfo) -> Result<()> {
        let tensor = (input.kind.as_ref())
            .and_then(|kind| kind.tensor_type.as_ref())
            .ok_or_else(|| {
                Error::unsupported("it is not a tensor; export a model that takes tensors")
            })?;
        let dtype = tensors::element(tensor.elem_type.into())?.dtype();
        let shape = tensor.shape.as_ref().ok_or_else(|| {
            Error::unsupported("its number of axes is not stated; export it with a shape")
        })?;
        self.builder.limits.check_rank(shape.dim.len())?;
        let dims = shape.dim.iter().enumerate();
        let dims = Vec::from_iter(dims.map(|(axis, dim)| self.dimension(dim, &input.name, axis)));
        let dims = Vec::from_iter(dims.into_iter().map(|dim| {
            if self.ones.contains(&dim) {
                1.into()
            } else {
                dim
            }
        }));
        let id = (self.builder.graph).add_input(&input.name, dtype, dims)?;
        self.values.insert(&input.name, Some(id));
        Ok(())
    }

    fn dimension(&mut self, stored: &proto::Dimension, input: &str, axis: usize) -> Dim {
        let name = match (stored.dim_value, stored.dim_param()) {
            (Some(size @ 0..), _) => return Dim::number(size),
            (_, "" | "?" | "-1" | "None") if axis == 0 => "batch".into(),
            (_, "" | "?" | "-1" | "None") => format!("{input}_{axis}"),
            (_, name) => name.to_owned(),
        };
        // Exporters write a size that must be a multiple as "32*h".
        let parsed = name
            .parse()
            .ok()
            .filter(|dim: &Dim| dim.as_affine().is_some() && dim.as_symbol().is_none());
        if let Some(multiple) = parsed.filter(|dim| !dim.depends_on_data()) {
            return multiple;
        }
        // A symbol keeps only the ASCII letters of its name, which may be those of another.
        let mut symbol = Dim::symbol(&name);
        while symbol.depends_on_data()
            || *self
                .symbols
                .entry(symbol.clone())
                .or_insert_with(|| name.clone())
                != name
        {
            symbol = Dim::symbol(&format!("_{symbol}"));
        }
        symbol
    }

    fn value(&mut self, name: &'a str) -> Result<Option<ValueId>> {
        if let Some(&value) = self.values.get(name) {
            return Ok(value);
        }
        let stored = self.initializers.get(name).ok_or_else(|| undefined(name))?;
        let tensor = self.builder.tensors.read(stored)?;
        let id = self.builder.graph.add_constant(name, tensor);
        self.values.insert(name, Some(id));
        Ok(Some(id))
    }

    fn node(&mut self, node: &'a Node) -> Result<()> {
        let results = match (&node.custom, translation::find(&node.operator())) {
            (Some(custom), _) => Vec::from_iter(self.custom(node, custom.clone())?),
            (None, Some(translate)) => self.attempt(node, |this, node, inputs| {
                Call::new(&mut this.builder, node, inputs).run(translate)
            })?,
            (None, None) => match node.operator().as_str() {
                "If" => self.attempt(node, Self::branch)?,
                "Loop" => self.attempt(node, Self::repeat)?,
                "Scan" => self.attempt(node, Self::scan)?,
                _ => self.refuse(node, None),
            },
        };
        for (position, name) in node.stored.output.iter().enumerate() {
            self.values.insert(name, results.get(position).copied());
        }
        Ok(())
    }

    /// The node's results; none if it, or a node before it, is refused.
    fn attempt(
        &mut self,
        node: &'a Node,
        translate: impl FnOnce(&mut Self, &'a Node, Vec<Option<ValueId>>) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let mut inputs = Vec::new();
        for name in &node.stored.input {
            inputs.push(match name.as_str() {
                "" => None,
                name => match self.value(name)? {
                    None => return Ok(Vec::new()),
                    value => value,
                },
            });
        }
        match translate(self, node, inputs) {
            Ok(results) => {
                let mut others = node.stored.output.iter().skip(results.len());
                let Some(name) = others.find(|name| self.read.contains(name.as_str())) else {
                    return Ok(results);
                };
                let reason = format!("its further output `{}` is used", printable(name));
                Ok(self.refuse(node, Some(reason)))
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Ok(self.refuse(node, Some(printable(error))))
            }
            Err(error) => Err(error),
        }
    }

    /// The result of a user's operator; none if a node before it or within it is refused.
    fn custom(&mut self, node: &'a Node, mut custom: Custom) -> Result<Option<ValueId>> {
        let inputs = node.stored.input.iter().map(|name| self.value(name));
        let Some(mut inputs) = inputs.collect::<Result<Option<Vec<_>>>>()? else {
            return Ok(None);
        };
        if let Some(body) = &node.body {
            let sizes = inputs.split_off(custom.operands().len().min(inputs.len()));
            match self.body(body, custom.operands(), &inputs, &sizes)? {
                Some(body) => custom = custom.with_body(body),
                None => return Ok(None),
            }
        }
        let name = node.stored.output.first().map_or("", String::as_str);
        let id = (self.builder.graph).add_node(name, &node.module(), custom.into(), &inputs)?;
        self.builder
            .limits
            .check_rank(self.builder.graph.value(id).shape.len())?;
        Ok(Some(id))
    }

    fn body(
        &mut self,
        body: &'a nodes::Body,
        names: &[String],
        inputs: &[ValueId],
        sizes: &[ValueId],
    ) -> Result<Option<Body>> {
        let misfit = || Error::damaged("a user's operator does not fit its function");
        let ([output], true) = (
            &body.outputs[..],
            body.inputs.len() == inputs.len() + sizes.len(),
        ) else {
            return Err(misfit());
        };
        let (mut graph, operands) = self.builder.graph.start_body(names, inputs)?;
        let mut given = operands.clone();
        for &id in sizes {
            let (size, mut graph) = (
                self.builder.size_in(id).ok_or_else(misfit)?,
                graph.compose("size", ""),
            );
            let size = graph.size(&size)?;
            given.push(graph.node(
                Op::Reshape {
                    shape: Dim::shape(&[1]),
                },
                &[size],
            )?);
        }
        let given = body.inputs.iter().map(String::as_str).zip(given);
        let waiting = self.builder.set_aside(graph);
        let results = self.scoped((&body.nodes, &[]), given, vec![output])?;
        let mut graph = self.builder.resume(waiting);
        let Some(&[result]) = results.as_deref() else {
            return Ok(None);
        };
        graph.add_output("result", result)?;
        let mut pruned = qgraph::prune(&graph)?;
        // Pruning drops a constant operand that only a kernel reads.
        let kept = operands
            .iter()
            .map(|&id| graph.value(id))
            .filter_map(|value| {
                pruned
                    .find(&value.name)
                    .or_else(|| Some(pruned.add_constant(&value.name, value.constant.clone()?)))
            });
        let kept = kept.collect();
        Ok(Some(Body::with_operands(pruned, kept)?))
    }

    /// Adds nodes that have names of their own, and gives the named results; `None` if a node is refused.
    fn scoped(
        &mut self,
        (nodes, initializers): (&'a [Node], &'a [proto::Tensor]),
        given: impl Iterator<Item = (&'a str, ValueId)>,
        results: Vec<&'a str>,
    ) -> Result<Option<Vec<ValueId>>> {
        let (order, read) = nodes::schedule(nodes, results.iter().copied())?;
        let outer = (
            replace(
                &mut self.values,
                given.map(|(name, id)| (name, Some(id))).collect(),
            ),
            replace(&mut self.read, read),
            replace(
                &mut self.initializers,
                initializers.iter().map(|t| (&*t.name, t)).collect(),
            ),
        );
        order.into_iter().try_for_each(|node| self.node(node))?;
        let results = results.into_iter().map(|name| self.value(name)).collect();
        (self.values, self.read, self.initializers) = outer;
        results
    }

    fn refuse(&mut self, node: &Node, reason: Option<String>) -> Vec<ValueId> {
        let proto::Node { name, output, .. } = &node.stored;
        let names = [node.module(), name.clone()]
            .into_iter()
            .chain(output.clone());
        let place = names.into_iter().find(|name| !name.is_empty());
        (self.problems).add(&node.operator(), place.unwrap_or_default(), reason);
        Vec::new()
    }
}

fn undefined(name: &str) -> Error {
    Error::damaged(format!("`{name}` is used, but nothing defines it"))
}
