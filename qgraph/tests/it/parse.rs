//! Reads graphs for tests, in the printed form without the nodes' types.
//!
//! A constant without elements counts up from 1. `a = round(x) <0.5,0>` is short for a quantize
//! node, `a.q`, and a dequantize node. The last value is the output `out`, unless some are named.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

use qgraph::{
    Binary, Clamp, Compare, Conv, DType, Dim, Dynamic, Graph, Op, Pool, Quantization, RangeRule,
    Reduction, Result, Rounding, Tensor, Unary, ValueId,
};

#[track_caller]
pub fn parse(text: &str) -> Graph {
    try_parse(text).unwrap()
}

pub fn try_parse(text: &str) -> Result<Graph> {
    let mut graph = Graph::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (line, module) = line.split_once("  # ").unwrap_or((line, ""));
        let (left, right) = line.split_once(" = ").unwrap_or((line, ""));
        match left.split_once(' ') {
            Some(("input", declaration)) => {
                let (name, dtype, shape) = typed(declaration);
                graph.add_input(name, dtype, list::<Dim>(shape))?;
            }
            Some(("const", declaration)) => {
                let (name, dtype, shape) = typed(declaration);
                graph.add_constant(name, tensor(dtype, list(shape), right)?);
            }
            Some(("output", name)) => graph.add_output(name, graph.find(right).expect(right))?,
            _ => node(&mut graph, left, module, right)?,
        }
    }
    if graph.outputs().is_empty() {
        graph.add_output("out", graph.value_ids().next_back().unwrap())?;
    }
    Ok(graph)
}

fn list<T: FromStr<Err: Debug>>(text: &str) -> Vec<T> {
    let items = text
        .trim_matches(['[', ']'])
        .split(',')
        .filter(|item| !item.is_empty());
    items.map(|item| item.parse().expect(item)).collect()
}

fn dtype(name: &str) -> DType {
    serde_json::from_value(name.into()).unwrap()
}

fn typed(text: &str) -> (&str, DType, &str) {
    let (name, rest) = text.split_once(": ").unwrap();
    let (element, shape) = rest.split_once('[').unwrap();
    (name, dtype(element), shape)
}

/// Too few elements repeat.
fn tensor(dtype: DType, shape: Vec<usize>, elements: &str) -> Result<Tensor> {
    let given = if elements.is_empty() {
        (1..100).map(f64::from).collect()
    } else {
        list::<f64>(elements)
    };
    let values = given.into_iter().cycle().take(shape.iter().product());
    match dtype {
        DType::F32 => Tensor::new(shape, values.map(|v| v as f32).collect()),
        DType::I8 => Tensor::new(shape, values.map(|v| v as i8).collect()),
        DType::U8 => Tensor::new(shape, values.map(|v| v as u8).collect()),
        DType::I32 => Tensor::new(shape, values.map(|v| v as i32).collect()),
        DType::I64 => Tensor::new(shape, values.map(|v| v as i64).collect()),
        DType::Bool => Tensor::new(shape, values.map(|v| v != 0.0).collect()),
    }
}

fn grid(text: &str, dtype: DType) -> Quantization {
    let mut fields = Vec::new();
    let mut rest = text.trim_matches(['<', '>']);
    while !rest.is_empty() {
        let end = if rest.starts_with('[') {
            rest.find(']').unwrap() + 1
        } else {
            rest.find(',').unwrap_or(rest.len())
        };
        fields.push(&rest[..end]);
        rest = rest[end..].trim_start_matches(',');
    }
    let mut grid = Quantization::per_tensor(dtype, 1.0, 0);
    (grid.scales, grid.zero_points) = (list(fields[0]), list(fields[1]));
    for field in &fields[2..] {
        if let Some(axis) = field.strip_prefix("axis=") {
            grid.axis = axis.parse().ok();
        } else if let Some((low, high)) = field.split_once("..") {
            grid = grid.with_range(low.parse().unwrap(), high.parse().unwrap());
        } else {
            assert_eq!(*field, "onnx");
            grid = grid.with_rounding(Rounding::Onnx);
        }
    }
    grid
}

fn node(graph: &mut Graph, name: &str, module: &str, text: &str) -> Result<()> {
    let (operator, rest) = text.split_once('(').expect(text);
    let (operands, rest) = rest.split_once(')').unwrap();
    let mut inputs: Vec<ValueId> = operands
        .split(", ")
        .filter(|name| !name.is_empty())
        .map(|name| graph.find(name).expect(name))
        .collect();
    let pair = |word| match word {
        _ if str::starts_with(word, '<') => ("grid", word),
        _ => word.split_once('=').unwrap_or((word, "")),
    };
    let attributes = Attributes(rest.split_whitespace().map(pair).collect());
    if operator == "round" {
        let quantize = attributes.op("quantize", DType::F32);
        inputs = vec![graph.add_node(&format!("{name}.q"), "", quantize, &inputs)?];
    }
    let op = attributes.op(
        operator,
        inputs.first().map_or(DType::F32, |&x| graph.value(x).dtype),
    );
    graph.add_node(name, module, op, &inputs).map(drop)
}

struct Attributes<'a>(BTreeMap<&'a str, &'a str>);

impl Attributes<'_> {
    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn all<T: FromStr<Err: Debug>>(&self, key: &str) -> Vec<T> {
        list(self.0.get(key).expect(key))
    }

    fn one<T: FromStr<Err: Debug>>(&self, key: &str, default: T) -> T {
        if self.has(key) {
            self.all(key).remove(0)
        } else {
            default
        }
    }

    /// The stride tells how many spatial axes there are; two if it is not given.
    fn window(&self) -> Pool {
        let axes = if self.has("stride") {
            self.all::<usize>("stride").len()
        } else {
            2
        };
        let get = |key, default| {
            if self.has(key) {
                self.all(key)
            } else {
                default
            }
        };
        Pool {
            kernel: get("kernel", vec![1; axes]),
            stride: get("stride", vec![1; axes]),
            dilation: get("dilation", vec![1; axes]),
            pad_before: get("pad", vec![0; axes]),
            pad_after: get("pad_after", get("pad", vec![0; axes])),
            ceil_mode: self.has("ceil_mode"),
        }
    }

    fn op(&self, name: &str, input: DType) -> Op {
        let axis = self.one("axis", 0);
        let to = dtype(self.0.get("to").unwrap_or(&"i8"));
        match name {
            "conv" => {
                let Pool {
                    stride,
                    dilation,
                    pad_before,
                    pad_after,
                    ..
                } = self.window();
                Op::Conv(Conv {
                    stride,
                    dilation,
                    pad_before,
                    pad_after,
                    groups: self.one("groups", 1),
                })
            }
            "linear" => Op::Linear,
            "matmul" => Op::MatMul,
            "batch_norm" => Op::BatchNorm {
                epsilon: self.one("epsilon", 0.0),
            },
            "add" => Op::Binary(Binary::Add),
            "sub" => Op::Binary(Binary::Sub),
            "mul" => Op::Binary(Binary::Mul),
            "div" => Op::Binary(Binary::Div),
            "pow" => Op::Binary(Binary::Pow),
            "prelu" => Op::Binary(Binary::Prelu),
            "and" => Op::Binary(Binary::And),
            "sigmoid" => Op::Unary(Unary::Sigmoid),
            "tanh" => Op::Unary(Unary::Tanh),
            "erf" => Op::Unary(Unary::Erf),
            "equal" => Op::Compare(Compare::Equal),
            "not_equal" => Op::Compare(Compare::NotEqual),
            "less_or_equal" => Op::Compare(Compare::LessOrEqual),
            "where" => Op::Where,
            "layer_norm" => Op::LayerNorm {
                epsilon: self.one("epsilon", 0.0),
            },
            "gather" => Op::Gather { axis },
            "cumsum" => Op::CumSum { axis },
            "argmax" => Op::ArgMax { axis },
            "sum" => Op::Reduce {
                reduction: Reduction::Sum,
                axes: self.all("axes"),
                keep_dims: self.has("keep_dims"),
            },
            "reduce_max" => Op::Reduce {
                reduction: Reduction::Max,
                axes: self.all("axes"),
                keep_dims: self.has("keep_dims"),
            },
            "range" => Op::Range {
                start: self.one("start", 0.into()),
                count: self.all("count").remove(0),
                step: self.one("step", 1),
            },
            "dynamic_quantize" => {
                let (scope, rule) = self.0["grid"]
                    .trim_matches(['<', '>'])
                    .split_once(',')
                    .unwrap();
                Op::DynamicQuantize(Dynamic {
                    scope: serde_json::from_value(scope.into()).unwrap(),
                    rule: match (rule.parse(), rule.strip_prefix("int16,")) {
                        (Ok(zero_point), _) => RangeRule::Fixed { zero_point },
                        (_, Some(limit)) => RangeRule::Int16 {
                            limit: limit.parse().unwrap(),
                        },
                        _ => serde_json::from_value(rule.into()).unwrap(),
                    },
                })
            }
            "relu" => Op::Clamp(Clamp::RELU),
            "relu6" => Op::Clamp(Clamp::RELU6),
            "clamp" => Op::Clamp(Clamp {
                min: self.one("min", f32::NEG_INFINITY),
                max: self.one("max", f32::INFINITY),
            }),
            "silu" => Op::Unary(Unary::Silu),
            "hardswish" => Op::Unary(Unary::Hardswish),
            "sqrt" => Op::Unary(Unary::Sqrt),
            "softmax" => Op::Softmax { axis, log: false },
            "max_pool" => Op::MaxPool(self.window()),
            "avg_pool" => Op::AvgPool {
                pool: self.window(),
                count_include_pad: self.has("count_include_pad"),
            },
            "adaptive_avg_pool" => Op::AdaptiveAvgPool {
                size: self.all("size"),
            },
            "mean" => Op::Mean {
                axes: self.all("axes"),
                keep_dims: self.has("keep_dims"),
            },
            "concat" => Op::Concat { axis },
            "reshape" => Op::Reshape {
                shape: self.all("shape"),
            },
            "permute" => Op::Permute {
                axes: self.all("axes"),
            },
            "slice" => Op::Slice {
                axis,
                start: self.one("start", 0.into()),
                end: self.all("end").remove(0),
                step: self.one("step", 1),
            },
            "expand" => Op::Expand {
                shape: self.all("shape"),
            },
            "pad" => Op::Pad {
                before: self.all("before"),
                after: self.all("after"),
                value: self.one("value", 0.0),
            },
            "cast" => Op::Cast { to },
            "identity" => Op::Identity,
            "quantize" => Op::Quantize(grid(self.0["grid"], to)),
            "dequantize" | "round" => Op::Dequantize(grid(self.0["grid"], input)),
            _ => panic!("the tests know no operator {name}"),
        }
    }
}
