//! Describing a subgraph, finding it and replacing it.

mod from_graph;
mod matcher;
mod replace;
mod shapes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::custom::Link;
use crate::error::{Result, invalid};
use crate::{Attribute, Attributes, Tensor, ValueId};
pub use replace::{Replacement, fuse};

/// A subgraph to look for: operators by [name](crate::Op::name), over wildcards. Shapes play no part.
///
/// ```
/// use qgraph::Pattern;
///
/// let real = |codes| Pattern::op("dequantize", [codes]);
/// let x = real(Pattern::any("x")).capture("scale", "x_scale");
/// let operands = [x, real(Pattern::constant("weight")), Pattern::optional("bias")];
/// let conv = Pattern::op("conv", operands).with("groups", 1).capture("stride", "stride");
/// let pattern = Pattern::op("quantize", [Pattern::op("relu", [conv])]);
/// assert_eq!(pattern.operands(), ["x", "weight", "bias"]);
/// ```
///
/// One pattern serves before and after lowering. An [integer operator](crate::Integer) matches as the
/// dequantize, float operator, clamp and quantize that it stands for, of which a pattern may leave
/// out the first and the last. A user's operator matches by its own name; its body is not searched.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// Each after those that it reads; the last gives the result.
    steps: Vec<Step>,
    /// The names of the wildcards, in order.
    operands: Vec<String>,
}

#[derive(Clone, Debug)]
struct Step {
    /// The wildcard's name, or that of the value in the graph that the pattern was made from.
    name: String,
    test: Test,
    inputs: Vec<usize>,
    fixed: Attributes,
    /// Names, each with an attribute that is captured under it.
    captured: BTreeSet<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Any,
    Optional,
    Constant,
    Equal(Tensor),
    Op {
        name: String,
        /// Whether it is a user's operator, if that matters.
        custom: Option<bool>,
    },
}

impl Step {
    fn new(name: &str, test: Test, inputs: Vec<usize>) -> Self {
        Self {
            name: name.into(),
            test,
            inputs,
            fixed: Attributes::new(),
            captured: BTreeSet::new(),
        }
    }

    fn is_wildcard(&self) -> bool {
        matches!(self.test, Test::Any | Test::Optional | Test::Constant)
    }

    fn capture(&mut self, attribute: &str, name: &str) {
        self.fixed.remove(attribute);
        self.captured.insert((name.into(), attribute.into()));
    }
}

impl Pattern {
    /// Any value. Wildcards with one name stand for one value.
    pub fn any(name: &str) -> Self {
        Self::wildcard(name, Test::Any)
    }

    /// Any constant.
    pub fn constant(name: &str) -> Self {
        Self::wildcard(name, Test::Constant)
    }

    /// Any value, or none: an operator's last operand, such as a bias.
    pub fn optional(name: &str) -> Self {
        Self::wildcard(name, Test::Optional)
    }

    /// A constant with these elements, in any shape.
    pub fn equal(tensor: Tensor) -> Self {
        Self {
            steps: vec![Step::new("", Test::Equal(tensor), Vec::new())],
            operands: Vec::new(),
        }
    }

    /// The operator of that name on these operands, in this order, with any attributes.
    pub fn op(name: &str, operands: impl IntoIterator<Item = Self>) -> Self {
        let (mut steps, mut wildcards, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for operand in operands {
            let offset = steps.len();
            steps.extend(operand.steps.into_iter().map(|mut step| {
                step.inputs.iter_mut().for_each(|input| *input += offset);
                step
            }));
            inputs.push(steps.len() - 1);
            for name in operand.operands {
                if !wildcards.contains(&name) {
                    wildcards.push(name);
                }
            }
        }
        let (name, custom) = (name.into(), None);
        steps.push(Step::new("", Test::Op { name, custom }, inputs));
        Self {
            steps,
            operands: wildcards,
        }
    }

    /// Demands this value for one of the last operator's [attributes](crate::Op::attributes).
    ///
    /// A negative axis counts from the end, and -1 in a `shape` is any size. Some attributes follow
    /// from the shapes: `rank`, that of the first operand; `per_channel`, of a grid; `swaps`, the axes
    /// that a permutation moves; and whether a reshape `flattens`, from `start_dim` to `end_dim`.
    pub fn with(mut self, attribute: &str, value: impl Into<Attribute>) -> Self {
        self.last().fixed.insert(attribute.into(), value.into());
        self
    }

    /// Takes any value for one of the last operator's attributes, and gives it to the match as
    /// `name`. Captures with one name must be equal.
    pub fn capture(mut self, attribute: &str, name: &str) -> Self {
        self.last().capture(attribute, name);
        self
    }

    /// Demands that the last operator is a user's, or that it is not, since a user's may have the
    /// name of one of qlower's.
    pub fn of_user(mut self, is_users: bool) -> Self {
        if let Test::Op { custom, .. } = &mut self.last().test {
            *custom = Some(is_users);
        }
        self
    }

    /// The names of the wildcards, in the order in which a fused operator takes them.
    pub fn operands(&self) -> &[String] {
        &self.operands
    }

    /// The same with its wildcards in this order. A constant of the graph that the pattern was
    /// [made from](Pattern::from_graph) may be among them, and then stands for any constant.
    pub fn with_operands(mut self, names: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let mut known = self.operands.clone();
        for step in &mut self.steps {
            if matches!(step.test, Test::Equal(_)) && names.contains(&step.name) {
                step.test = Test::Constant;
                known.push(step.name.clone());
            }
        }
        if names.len() != known.len() || !known.iter().all(|name| names.contains(name)) {
            return Err(invalid!(
                "{names:?} is not an order for the pattern's wildcards {known:?}"
            ));
        }
        self.operands = names;
        Ok(self)
    }

    fn wildcard(name: &str, test: Test) -> Self {
        Self {
            steps: vec![Step::new(name, test, Vec::new())],
            operands: vec![name.into()],
        }
    }

    fn last(&mut self) -> &mut Step {
        self.steps.last_mut().expect("a pattern has a step")
    }
}

/// Where a pattern is in a graph.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Matches {
    /// Those that can all be replaced, in the graph's order.
    pub found: Vec<Match>,
    /// Those that have the pattern's form, but cannot be replaced.
    pub declined: Vec<Declined>,
}

/// One place where a pattern is. Its ids are those of the graph that was searched.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Match {
    /// The value that it gives.
    pub result: ValueId,
    /// The results of all its nodes, in order.
    pub nodes: Vec<ValueId>,
    /// The value of each wildcard that is there, in the pattern's order.
    pub operands: Vec<(String, ValueId)>,
    /// The attributes that were captured.
    pub attributes: Attributes,
    /// The module path of its main node.
    pub module: String,
    links: BTreeMap<String, Link>,
}

/// A match that cannot be replaced. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declined {
    /// The module path of its main node, or else the name of its result.
    pub layer: String,
    /// Why not.
    pub reason: DeclineReason,
}

/// Why a match cannot be replaced. Values are given by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeclineReason {
    /// A value inside it is needed outside. A constant or a dequantized value may be.
    UsedOutside {
        /// That value.
        value: String,
        /// The result of a node that reads it; `None` if it is an output of the graph.
        reader: Option<String>,
    },
    /// An earlier match has taken one of its nodes.
    Overlaps {
        /// That node's result.
        value: String,
    },
    /// The pattern fixes or captures an attribute that the operator does not have.
    NoAttribute {
        /// The operator's name.
        op: String,
        /// What was asked for.
        attribute: String,
        /// What there is.
        available: Vec<String>,
    },
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the match at {:?} is declined: {}",
            self.layer, self.reason
        )
    }
}

impl fmt::Display for DeclineReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UsedOutside { value, reader } => {
                write!(f, "its inner value {value:?} is used outside it, ")?;
                match reader {
                    Some(reader) => write!(f, "by {reader:?}"),
                    None => f.write_str("as an output"),
                }
            }
            Self::Overlaps { value } => write!(f, "an earlier match has taken {value:?}"),
            Self::NoAttribute {
                op,
                attribute,
                available,
            } => write!(f, "{op} has no attribute {attribute:?}, but {available:?}"),
        }
    }
}
