//! From a graph to a standard ONNX model, with integer operators stated as QDQ groups.

mod blocks;
mod control;
mod custom;
mod dynamic;
pub(super) mod grids;
mod layers;
mod positions;
mod sizes;
mod weight;
pub(super) mod writer;

use std::io::Write;
use std::path::Path;

use prost::Message;
use qgraph::{Graph, Value};

use super::proto;
use crate::atomic::save_with;
use crate::{Error, Result};
use writer::{Writer, type_number};

/// The first opset with every attribute that is needed here.
const OPSET: i64 = 19;
/// The first with scales for blocks, and integers of 4 bits.
const OPSET_WITH_BLOCKS: i64 = 21;
/// The versions of the format that came with those. In the second, functions have overloads.
const IR_VERSION: i64 = 9;
const LATER_IR_VERSION: i64 = 10;

/// Protobuf's limit on a message.
const MOST_BYTES: usize = i32::MAX as usize;

/// What an export wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The size of the file.
    pub bytes: u64,
    /// The ways in which the file computes otherwise than the graph, each a sentence for the user.
    pub notices: Vec<String>,
}

/// How to export. By default the file is right in ONNX Runtime and OpenVINO on any CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Leaves int8 weights signed, which the fastest kernels of other runtimes need. On x86 without
    /// VNNI those kernels can then saturate, and give wrong results.
    pub signed_weights: bool,
}

impl ExportOptions {
    /// As [`save`], with these options.
    pub fn save(self, graph: &Graph, path: impl AsRef<Path>) -> Result<Exported> {
        save_with(path.as_ref(), |file| write_with(graph, file, self))
    }
}

/// Saves a graph as ONNX. Any old file is replaced only when the new one is whole.
pub fn save(graph: &Graph, path: impl AsRef<Path>) -> Result<Exported> {
    ExportOptions::default().save(graph, path)
}

/// Writes a graph as ONNX. The bytes depend on the graph alone.
pub fn write(graph: &Graph, destination: impl Write) -> Result<Exported> {
    write_with(graph, destination, ExportOptions::default())
}

fn write_with(
    graph: &Graph,
    mut destination: impl Write,
    options: ExportOptions,
) -> Result<Exported> {
    let _environment = qkernels::FloatEnvironment::standard();
    let mut writer = Writer::new(graph, options);
    for node in graph.nodes() {
        writer.translate(node)?;
    }
    let inputs = graph.inputs().iter();
    let inputs = inputs
        .map(|&id| port(writer.operand(id), graph.value(id)))
        .collect();
    writer.keep_positions_exact();
    let outputs = graph.outputs().iter();
    let outputs = outputs
        .map(|output| Ok(port(writer.output(output)?, graph.value(output.value))))
        .collect::<Result<_>>()?;

    let has_blocks = graph.walk().any(|(_, node)| node.op.blocks().is_some());
    let ir_version = match has_blocks || writer.library.has_overloads() {
        true => LATER_IR_VERSION,
        false => IR_VERSION,
    };
    let opset = if has_blocks { OPSET_WITH_BLOCKS } else { OPSET };
    let (opset_import, functions) = writer.library.finish(opset);
    let model = proto::Model {
        ir_version,
        producer_name: "qlower".into(),
        opset_import,
        graph: Some(proto::Graph {
            name: "model".into(),
            node: writer.nodes,
            initializer: writer.initializers,
            input: inputs,
            output: outputs,
            ..Default::default()
        }),
        functions,
    };
    let bytes = model.encoded_len();
    if bytes > MOST_BYTES {
        return Err(Error::unsupported(format!(
            "the model takes {bytes} bytes, and one ONNX file holds 2 GiB; export it in parts"
        )));
    }
    destination.write_all(&model.encode_to_vec())?;
    let mut notices = writer.changes.notices();
    if let count @ 1.. = graph.state().carried.len() {
        notices.push(format!(
            "ONNX keeps no state, so that is the last {count} of the inputs and of the outputs; start it as zeros, \
             and give each call what the one before returned"
        ));
    }
    Ok(Exported {
        bytes: bytes as u64,
        notices,
    })
}

fn port(name: String, value: &Value) -> proto::ValueInfo {
    let dims = value.shape.iter().map(|dim| proto::Dimension {
        dim_value: dim.as_number(),
        dim_param: dim.as_number().is_none().then(|| dim.to_string()),
    });
    let tensor_type = Some(proto::TensorType {
        elem_type: type_number(value.dtype),
        shape: Some(proto::Shape {
            dim: dims.collect(),
        }),
    });
    proto::ValueInfo {
        name,
        kind: Some(proto::Type { tensor_type }),
    }
}

/// How many operators are written in a form that computes or runs differently.
#[derive(Default)]
pub(crate) struct Changes {
    saturating: usize,
    rounded: usize,
    unrounded: usize,
    dynamic: usize,
    blocks: usize,
    words: usize,
    opaque: usize,
    functions: usize,
}

impl Changes {
    fn notices(&self) -> Vec<String> {
        let kinds = [
            (
                self.saturating,
                "layers with signed weights can saturate, and give wrong results, on x86 without VNNI",
            ),
            (
                self.rounded,
                "convolutions whose results qlower adds unrounded are rounded to 8 bits, as \
                 other runtimes' int8 kernels need",
            ),
            (
                self.unrounded,
                "convolutions keep a float result, for which ONNX Runtime runs them in float",
            ),
            (
                self.dynamic,
                "layers that qlower scales at run time keep their quantized weights but take their input \
                 unrounded, so other runtimes run them in float",
            ),
            (
                self.blocks,
                "layers with weights in blocks keep them but take their input unrounded, and codes of 5 or 6 \
                 bits take a byte each",
            ),
            (
                self.words,
                "products of two activations are written in float, since ONNX has no 16-bit form",
            ),
            (
                self.functions,
                &format!(
                    "users' operators are functions, which OpenVINO does not read, and ONNX Runtime may run \
                 in float if their codes are signed; `{}` writes their bodies instead",
                    qgraph::Hint::ExportInlined
                ),
            ),
            (
                self.opaque,
                "users' operators without a body are nodes in their own domain, for which the runtime needs a kernel",
            ),
        ];
        let found = kinds.into_iter().filter(|&(count, _)| count > 0);
        found
            .map(|(count, what)| format!("{what} ({count} in this model)"))
            .collect()
    }
}
