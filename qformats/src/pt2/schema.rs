//! The parts of PyTorch's export schema that qlower reads. Other fields are skipped.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::element::Element;
use crate::{Error, Result};

#[derive(Deserialize)]
pub(crate) struct Program {
    pub graph_module: GraphModule,
    pub schema_version: Version,
    /// By symbol, or by expression.
    #[serde(default)]
    pub range_constraints: BTreeMap<String, Range>,
    /// Python's expressions on the arguments. Torch 2.8 and earlier write none.
    pub guards_code: Option<Vec<String>>,
}

/// An open end is null, or infinity.
#[derive(Deserialize)]
pub(crate) struct Range {
    #[serde(default)]
    pub min_val: serde_json::Value,
    #[serde(default)]
    pub max_val: serde_json::Value,
}

#[derive(Deserialize)]
pub(crate) struct Version {
    pub major: u32,
    pub minor: u32,
}

#[derive(Deserialize)]
pub(crate) struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
    #[serde(default)]
    pub module_call_graph: Vec<ModuleCall>,
    #[serde(default)]
    pub treespec_namedtuple_fields: BTreeMap<String, NamedTuple>,
}

#[derive(Deserialize)]
pub(crate) struct NamedTuple {
    pub field_names: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Graph {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: BTreeMap<String, TensorMeta>,
    #[serde(default)]
    pub sym_int_values: BTreeMap<String, Size>,
}

#[derive(Deserialize)]
pub(crate) struct Node {
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
pub(crate) struct Metadata {
    /// `key,path,class` for each enclosing module, joined by `;`.
    #[serde(default)]
    nn_module_stack: String,
}

impl Node {
    /// The target as PyTorch's users write it, such as `aten.relu.default`.
    pub fn operator(&self) -> &str {
        self.target
            .strip_prefix("torch.ops.")
            .unwrap_or(&self.target)
    }

    /// The path of the innermost module, such as `layer1.0.conv1`; empty in the model's own code.
    pub fn module(&self) -> &str {
        let innermost = self
            .metadata
            .nn_module_stack
            .rsplit(';')
            .next()
            .unwrap_or_default();
        // A slice of a Sequential puts commas into the path, within parentheses.
        let mut depth = 0i64;
        let mut fields = innermost.split(|character| {
            depth += i64::from(character == '(') - i64::from(character == ')');
            character == ',' && depth == 0
        });
        let path = fields
            .nth(1)
            .filter(|path| !path.starts_with("_empty_nn_module_stack"))
            .unwrap_or_default();
        path.strip_prefix("L['self']")
            .map_or(path, |path| path.trim_start_matches('.'))
    }
}

#[derive(Deserialize)]
pub(crate) struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub(crate) struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub(crate) enum Argument {
    #[serde(rename = "as_none")]
    None(IgnoredAny),
    #[serde(rename = "as_tensor")]
    Tensor(Named),
    #[serde(rename = "as_tensors")]
    Tensors(Vec<Named>),
    #[serde(rename = "as_optional_tensors")]
    OptionalTensors(Vec<Argument>),
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_ints")]
    Ints(Vec<i64>),
    #[serde(rename = "as_float")]
    Float(Float),
    #[serde(rename = "as_complex")]
    Complex { real: Float, imag: Float },
    #[serde(rename = "as_floats")]
    Floats(Vec<Float>),
    #[serde(rename = "as_bool")]
    Bool(bool),
    #[serde(rename = "as_bools")]
    Bools(Vec<bool>),
    #[serde(rename = "as_string")]
    Text(String),
    #[serde(rename = "as_strings")]
    Texts(Vec<String>),
    #[serde(rename = "as_sym_int")]
    Size(SizeArgument),
    #[serde(rename = "as_sym_ints")]
    Sizes(Vec<SizeArgument>),
    #[serde(rename = "as_sym_float", alias = "as_sym_bool")]
    Symbolic(SizeArgument),
    #[serde(rename = "as_scalar_type")]
    ScalarType(ScalarType),
    #[serde(rename = "as_operator")]
    Operator(String),
    #[serde(rename = "as_graph")]
    Graph { graph: Box<Graph> },
    #[serde(untagged)]
    Other(IgnoredAny),
}

impl Argument {
    /// The names of the values that it refers to.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Tensor(tensor) => vec![&tensor.name],
            Self::Tensors(tensors) => tensors.iter().map(|tensor| tensor.name.as_str()).collect(),
            Self::OptionalTensors(items) => items.iter().flat_map(Self::names).collect(),
            Self::Size(size) | Self::Symbolic(size) => size.name().into_iter().collect(),
            Self::Sizes(sizes) => sizes.iter().filter_map(SizeArgument::name).collect(),
            _ => Vec::new(),
        }
    }
}

/// A number, or `Infinity`, `-Infinity` or `NaN` as text.
#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Float {
    Number(f64),
    Text(String),
}

impl Float {
    pub fn value(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) enum SizeArgument {
    #[serde(rename = "as_name")]
    Name(String),
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(untagged)]
    Other(IgnoredAny),
}

impl SizeArgument {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct ScalarType(u32);

impl ScalarType {
    pub fn is_complex(self) -> bool {
        matches!(self.0, 9..=11)
    }

    /// That of each part, for a complex number.
    pub fn element(self) -> Result<Element> {
        Ok(match self.0 {
            1 => Element::U8,
            2 => Element::I8,
            3 => Element::I16,
            4 => Element::I32,
            5 => Element::I64,
            6 | 9 => Element::F16,
            7 | 10 => Element::F32,
            8 | 11 => Element::F64,
            12 => Element::Bool,
            13 => Element::BF16,
            28 => Element::U16,
            34 => Element::U32,
            35 => Element::U64,
            29..=33 => return Err(Error::unsupported("8-bit floats are not supported")),
            code => {
                return Err(Error::unsupported(format!(
                    "PyTorch's element type {code} is not supported"
                )));
            }
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct TensorMeta {
    pub dtype: ScalarType,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
    pub storage_offset: Size,
}

#[derive(Deserialize)]
pub(crate) enum Size {
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_expr")]
    Expression {
        expr_str: String,
        hint: Option<Box<Size>>,
    },
}

impl Size {
    /// Its value for the example that the model was exported with.
    pub fn example(&self) -> Option<usize> {
        match self {
            Self::Int(size) => usize::try_from(*size).ok(),
            Self::Expression { hint, .. } => hint.as_ref()?.example(),
        }
    }
}

impl TensorMeta {
    /// The shape and the strides, for the example that the model was exported with.
    pub fn example(&self) -> Option<(Vec<usize>, Vec<usize>)> {
        let examples = |sizes: &[Size]| sizes.iter().map(Size::example).collect::<Option<_>>();
        examples(&self.sizes).zip(examples(&self.strides))
    }
}

#[derive(Deserialize)]
pub(crate) struct Signature {
    pub input_specs: Vec<InputSpec>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InputSpec {
    UserInput {
        arg: Argument,
    },
    #[serde(rename = "parameter", alias = "buffer", alias = "tensor_constant")]
    Weight {
        arg: Named,
        #[serde(
            rename = "parameter_name",
            alias = "buffer_name",
            alias = "tensor_constant_name"
        )]
        name: String,
    },
    /// An argument that is no tensor, and was traced into the graph.
    ConstantInput {
        value: Argument,
    },
    /// Tokens and custom objects.
    #[serde(untagged)]
    Other(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutputSpec {
    UserOutput {
        arg: Argument,
    },
    #[serde(rename = "buffer_mutation", alias = "parameter_mutation")]
    StateMutation {
        arg: Named,
        #[serde(rename = "buffer_name", alias = "parameter_name")]
        name: String,
    },
    /// A changed input, which the caller does not get back, a token, or a gradient.
    #[serde(untagged)]
    Other(IgnoredAny),
}

#[derive(Deserialize)]
pub(crate) struct ModuleCall {
    pub signature: Option<CallSignature>,
}

#[derive(Deserialize)]
pub(crate) struct CallSignature {
    /// How `forward` nests its arguments, as JSON.
    #[serde(default)]
    pub in_spec: String,
    /// The same for its results.
    pub out_spec: String,
    pub forward_arg_names: Option<Vec<String>>,
}

/// The list of raw weights or constants.
#[derive(Deserialize)]
pub(crate) struct PayloadConfig {
    pub config: BTreeMap<String, Payload>,
}

#[derive(Deserialize)]
pub(crate) struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
