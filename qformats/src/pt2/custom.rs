//! Operators from `torch.library`, which become opaque nodes.

use qgraph::{Attribute, Attributes, Custom, ValueId};

use super::call::Call;
use super::schema::{Argument, Node};
use super::sizes::Symbols;
use crate::{Error, Result};

/// An unknown operator of these is PyTorch's, and so is refused: nobody has a kernel to bring.
const PYTORCH_NAMESPACES: &[&str] = &[
    "_quantized",
    "aten",
    "higher_order",
    "mkldnn",
    "onednn",
    "prim",
    "prims",
    "profiler",
    "pt2e_quant",
    "quantized",
    "quantized_decomposed",
    "torchao",
];

/// The name under which a user's operator was registered: `namespace::name`, and any overload.
pub(super) fn name(node: &Node) -> Option<String> {
    let (namespace, name) = node.target.strip_prefix("torch.ops.")?.split_once('.')?;
    let name = name.strip_suffix(".default").unwrap_or(name);
    // Python's own functions, such as `_operator.add`, are not under `torch.ops`.
    (!PYTORCH_NAMESPACES.contains(&namespace)).then(|| format!("{namespace}::{name}"))
}

/// Tensor arguments become operands, those of a list `name.0` and so on, and the others attributes.
pub(super) fn translate(call: &mut Call<'_, '_>, name: &str, symbols: &Symbols) -> Result<ValueId> {
    let [Argument::Tensor(result)] = &call.node.outputs[..] else {
        return Err(Error::unsupported(
            "a custom operator must return exactly one tensor; define one for each result",
        ));
    };
    let meta = call.scope.meta(&result.name)?;
    let shape = symbols.shape(meta, call.memory.limits)?;
    if !symbols.are_known_in(meta, call.memory.limits)? {
        return Err(Error::unsupported(
            "the shape of its result depends on the data; pad it to one that follows from the inputs' shapes",
        ));
    }
    let (mut operands, mut attributes) = (Vec::new(), Attributes::new());
    for input in &call.node.inputs {
        let key = &input.name;
        match &input.arg {
            Argument::Tensor(_) => operands.push((key.clone(), call.tensor(key)?)),
            Argument::Tensors(_) | Argument::OptionalTensors(_) => {
                for (position, item) in call.optional_tensors(key)?.into_iter().enumerate() {
                    let key = format!("{key}.{position}");
                    match item {
                        Some(id) => operands.push((key, id)),
                        None => drop(attributes.insert(key, Attribute::None)),
                    }
                }
            }
            other => drop(attributes.insert(key.clone(), attribute(call, key, other)?)),
        }
    }
    let (names, inputs): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
    let mut custom = Custom::opaque(name, names, meta.dtype.element()?.dtype(), shape);
    for (key, value) in attributes {
        custom = custom.with_attribute(&key, value);
    }
    call.emit(custom.into(), &inputs)
}

fn attribute(call: &Call<'_, '_>, key: &str, argument: &Argument) -> Result<Attribute> {
    Ok(match argument {
        Argument::None(_) => Attribute::None,
        Argument::Bool(flag) => (*flag).into(),
        Argument::Bools(flags) => flags.clone().into(),
        Argument::Int(_) | Argument::Size(_) => call.int(key)?.into(),
        Argument::Ints(_) | Argument::Sizes(_) => call.ints(key)?.into(),
        Argument::Float(_) => call.float(key)?.into(),
        Argument::Floats(_) => call.floats(key)?.into(),
        Argument::Text(text) => text.clone().into(),
        Argument::Texts(texts) => texts.clone().into(),
        Argument::ScalarType(code) => format!("torch.{}", code.element()?.name()).into(),
        _ => {
            return Err(Error::unsupported(format!(
                "`{key}` must be a tensor, a number, a string, a dtype or a list of those"
            )));
        }
    })
}
