//! Element types that a graph lacks, and holds in wider ones. Each node learns which its operands and result have, so
//! that it wraps around or rounds as they do.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use qgraph::ops::Role;
use qgraph::{Binary, Clamp, Compare, DType, Op, Tensor, Unary, ValueId};

use super::call::Call;
use super::nodes::{self, Node};
use super::proto;
use crate::Result;
use crate::element::Element;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Narrow {
    Integer {
        bits: u32,
        signed: bool,
    },
    Float(SmallFloat),
    /// An exponent alone, as the scales of microscaling formats have it.
    PowerOfTwo,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SmallFloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    specials: Specials,
}

/// The patterns of bits that are not numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// All ones are NaN.
    Finite,
    /// What would be -0 is NaN, and the exponent's bias is one more.
    UnsignedZero,
    /// The largest exponent is for infinity and NaN.
    Ieee,
}

impl Narrow {
    /// By ONNX's number for it.
    pub fn of(number: i64) -> Option<Self> {
        let integer = |bits, signed| Self::Integer { bits, signed };
        let float = |exponent_bits, mantissa_bits, specials| {
            Self::Float(SmallFloat {
                exponent_bits,
                mantissa_bits,
                specials,
            })
        };
        Some(match number {
            4 | 5 => integer(16, number == 5),
            12 => integer(32, false),
            13 => integer(64, false),
            17 => float(4, 3, Specials::Finite),
            18 => float(4, 3, Specials::UnsignedZero),
            19 => float(5, 2, Specials::Ieee),
            20 => float(5, 2, Specials::UnsignedZero),
            21 | 22 => integer(4, number == 22),
            23 => float(2, 1, Specials::None),
            24 => Self::PowerOfTwo,
            25 | 26 => integer(2, number == 26),
            27 => float(2, 3, Specials::None),
            28 => float(3, 2, Specials::None),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Integer { bits, .. } => bits,
            Self::Float(float) => 1 + float.exponent_bits + float.mantissa_bits,
            Self::PowerOfTwo => 8,
        }
    }

    /// The type that it is read as.
    pub fn element(self) -> Element {
        match self {
            Self::Integer {
                bits: ..8,
                signed: true,
            } => Element::I8,
            Self::Integer { bits: ..8, .. } => Element::U8,
            Self::Integer { signed: true, .. } => Element::I16,
            Self::Integer { bits: 16, .. } => Element::U16,
            Self::Integer { bits: 32, .. } => Element::U32,
            Self::Integer { .. } => Element::U64,
            Self::Float(_) | Self::PowerOfTwo => Element::F32,
        }
    }

    /// The tensor whose elements of at most 8 bits have these patterns.
    pub fn decode(self, patterns: impl Iterator<Item = u8>, shape: &[usize]) -> Result<Tensor> {
        Ok(match self {
            Self::Integer { bits, signed: true } => Tensor::new(
                shape,
                patterns
                    .map(|it| (it << (8 - bits)) as i8 >> (8 - bits))
                    .collect(),
            ),
            Self::Integer { .. } => Tensor::new(shape, patterns.collect()),
            Self::Float(float) => {
                Tensor::new(shape, patterns.map(|it| float.value(it.into())).collect())
            }
            Self::PowerOfTwo => {
                let value = |it| {
                    if it == u8::MAX {
                        f32::NAN
                    } else {
                        power_of_two(i32::from(it) - 127)
                    }
                };
                Tensor::new(shape, patterns.map(value).collect())
            }
        }?)
    }
}

/// The first `count` numbers of `bits` bits each in `bytes`, from the lowest bit on.
pub(crate) fn unpack(bytes: &[u8], bits: u32, count: usize) -> impl Iterator<Item = u8> {
    (0..count).map(move |at| {
        let start = at * bits as usize;
        let pair = [0, 1].map(|next| bytes.get(start / 8 + next).copied().unwrap_or(0));
        ((u16::from_le_bytes(pair) >> (start % 8)) & ((1 << bits) - 1)) as u8
    })
}

pub(crate) fn power_of_two(exponent: i32) -> f32 {
    f64::from_bits(((1023 + exponent) as u64) << 52) as f32
}

impl SmallFloat {
    /// The distance between the numbers nearest to 0.
    fn least_step(self) -> f32 {
        let bias =
            (1 << (self.exponent_bits - 1)) - i32::from(self.specials != Specials::UnsignedZero);
        power_of_two(1 - bias - self.mantissa_bits as i32)
    }

    fn value(self, pattern: u32) -> f32 {
        let (sign_bit, unit) = (
            1 << (self.exponent_bits + self.mantissa_bits),
            1 << self.mantissa_bits,
        );
        let magnitude = pattern % sign_bit;
        let size = match (self.specials, magnitude / unit) {
            (Specials::Finite, _) if magnitude == sign_bit - 1 => return f32::NAN,
            (Specials::UnsignedZero, _) if pattern == sign_bit => return f32::NAN,
            (Specials::Ieee, _) if magnitude > sign_bit - unit => return f32::NAN,
            (Specials::Ieee, _) if magnitude == sign_bit - unit => f32::INFINITY,
            (_, 0) => magnitude as f32 * self.least_step(),
            (_, exponent) => {
                (unit + magnitude % unit) as f32
                    * self.least_step()
                    * power_of_two(exponent as i32 - 1)
            }
        };
        if pattern >= sign_bit { -size } else { size }
    }

    fn largest(self) -> f32 {
        let positive =
            (0..1 << (self.exponent_bits + self.mantissa_bits)).map(|pattern| self.value(pattern));
        positive
            .filter(|value| value.is_finite())
            .fold(0.0, f32::max)
    }

    /// The nearest number of this type; a tie goes to the even one.
    pub fn round(self, call: &mut Call<'_, '_>, x: ValueId, saturates: bool) -> Result<ValueId> {
        let (largest, step) = (self.largest(), self.least_step());
        let saturates = saturates || self.specials == Specials::None;
        let max = if saturates { largest } else { 2.0 * largest };
        let x = call.emit(Op::Clamp(Clamp { min: -max, max }), &[x])?;
        let normal = with_fewer_bits(call, x, self.mantissa_bits)?;
        let steps = call.with_number(Binary::Div, x, step)?;
        let steps = call.unary(Unary::Round, steps)?;
        let subnormal = call.with_number(Binary::Mul, steps, step)?;
        let (size, least_normal) = (
            call.unary(Unary::Abs, x)?,
            call.scalar(step * (1 << self.mantissa_bits) as f32),
        );
        let rounded = where_less(call, [size, least_normal], subnormal, normal)?;
        if self.specials == Specials::None {
            let (is_number, zero) = (
                call.emit(Op::Compare(Compare::Equal), &[x, x])?,
                call.scalar(0f32),
            );
            return call.emit(Op::Where, &[is_number, rounded, zero]);
        }
        if saturates {
            return Ok(rounded);
        }
        let beyond = call.with_number(
            Binary::Mul,
            rounded,
            if self.specials == Specials::Ieee {
                f32::INFINITY
            } else {
                f32::NAN
            },
        )?;
        let (size, largest) = (call.unary(Unary::Abs, rounded)?, call.scalar(largest));
        where_less(call, [largest, size], beyond, rounded)
    }
}

/// Veltkamp's splitting: the high part of `x`, with so many bits after its first.
fn with_fewer_bits(call: &mut Call<'_, '_>, x: ValueId, bits: u32) -> Result<ValueId> {
    let large = call.with_number(
        Binary::Mul,
        x,
        ((1 << (f32::MANTISSA_DIGITS - 1 - bits)) + 1) as f32,
    )?;
    let rest = call.binary(Binary::Sub, large, x)?;
    call.binary(Binary::Sub, large, rest)
}

fn where_less(
    call: &mut Call<'_, '_>,
    compared: [ValueId; 2],
    then: ValueId,
    otherwise: ValueId,
) -> Result<ValueId> {
    let holds = call.emit(Op::Compare(Compare::Less), &compared)?;
    call.emit(Op::Where, &[holds, then, otherwise])
}

/// The codes of an integer type of at most 16 bits.
pub(crate) fn range(bits: u32, signed: bool) -> RangeInclusive<i32> {
    let lowest = -(i32::from(signed) << (bits - 1));
    lowest..=lowest + (1 << bits) - 1
}

/// The floats `x`, with 0 where an integer type cannot hold them. ONNX leaves that open, and its reference does this.
pub(crate) fn zero_beyond(
    call: &mut Call<'_, '_>,
    x: ValueId,
    bits: u32,
    signed: bool,
) -> Result<ValueId> {
    let (lowest, highest) = range(bits, signed).into_inner();
    let [below, above, zero] =
        [lowest - 1, highest + 1, 0].map(|number| call.scalar(number as f32));
    let kept = where_less(call, [below, x], x, zero)?;
    where_less(call, [x, above], kept, zero)
}

/// The magnitude of `x` as a power of two, by the node's `round_mode`.
pub(crate) fn to_power_of_two(
    call: &mut Call<'_, '_>,
    x: ValueId,
    saturates: bool,
) -> Result<ValueId> {
    // The least multiple of the power below that goes to the power above.
    let threshold = call.choice(
        "round_mode",
        &[("up", 1f32.next_up()), ("nearest", 1.5), ("down", 2.0)],
    )?;
    let (min, max, size) = (
        power_of_two(-127),
        power_of_two(127),
        call.unary(Unary::Abs, x)?,
    );
    let x = call.emit(Op::Clamp(Clamp { min, max }), &[size])?;
    // The ends of the range would leave no room to compute in.
    let [one, up, down] = [0, 64, -64].map(|exponent| call.scalar(power_of_two(exponent)));
    let factor = where_less(call, [x, one], up, down)?;
    let moved = call.binary(Binary::Mul, x, factor)?;
    let near = with_fewer_bits(call, moved, 0)?;
    let half = call.with_number(Binary::Mul, near, 0.5)?;
    let below = where_less(call, [moved, near], half, near)?;
    let [border, above] = [threshold, 2.0].map(|times| call.with_number(Binary::Mul, below, times));
    let rounded = where_less(call, [moved, border?], below, above?)?;
    let rounded = call.binary(Binary::Div, rounded, factor)?;
    if saturates {
        return Ok(rounded);
    }
    let (is_within, nan) = (
        call.emit(Op::Compare(Compare::Equal), &[x, size])?,
        call.scalar(f32::NAN),
    );
    call.emit(Op::Where, &[is_within, rounded, nan])
}

/// The narrow types of a node's inputs, and of its first result.
#[derive(Default)]
pub(crate) struct Types {
    inputs: Vec<Option<Narrow>>,
    result: Option<Narrow>,
}

impl Call<'_, '_> {
    pub fn narrow_input(&self, position: usize) -> Option<Narrow> {
        *self.node.types.get()?.inputs.get(position)?
    }

    pub fn narrow_result(&self) -> Option<Narrow> {
        self.node.types.get()?.result
    }

    /// Brings an integer result into its type's range, unless the nodes from `first` on only moved elements.
    pub(super) fn wrap_around(&mut self, results: &mut [ValueId], first: usize) -> Result<()> {
        let operator = self.node.stored.op_type.as_str();
        let (Some(narrow @ Narrow::Integer { bits, signed }), Some(result)) =
            (self.narrow_result(), results.first_mut())
        else {
            return Ok(());
        };
        let moves = |op: &Op| op.role() == Role::Movement || matches!(op, Op::Range { .. });
        let is_within = match operator {
            "Cast" | "CastLike" | "BitCast" => self.narrow_input(0) == Some(narrow),
            "QuantizeLinear" | "Pack" => true,
            _ => self.builder.graph.nodes()[first..]
                .iter()
                .all(|node| moves(&node.op)),
        };
        let dtype = self.dtype(*result);
        if is_within || dtype != narrow.element().dtype() {
            return Ok(());
        }
        let x = self.cast(*result, DType::I64)?;
        let wrapped = match bits {
            64 => self.checked_uint64(x)?,
            _ => {
                let [period, half] = [1i64 << bits, i64::from(signed) << (bits - 1)]
                    .map(|number| self.scalar(number));
                let shifted = self.binary(Binary::Add, x, half)?;
                let rest = self.binary(Binary::Remainder, shifted, period)?;
                self.binary(Binary::Sub, rest, half)?
            }
        };
        *result = self.cast(wrapped, dtype)?;
        Ok(())
    }

    /// `x`, and an error from the run if it is 2^63 - 1 or more as a uint64: no later operator would take it so.
    fn checked_uint64(&mut self, x: ValueId) -> Result<ValueId> {
        let [zero, one] = [0i64, 1].map(|number| self.scalar(number));
        let next = self.binary(Binary::Add, x, one)?;
        let is_beyond = self.emit(Op::Compare(Compare::LessOrEqual), &[next, zero])?;
        // A table of one number would be simplified away.
        let (outside, table) = (
            self.scalar(2i64),
            self.constant(Tensor::new([2], vec![0i64, 1])?),
        );
        let position = self.emit(Op::Where, &[is_beyond, outside, zero])?;
        let name = format!(
            "a uint64 of {} that does not fit in int64",
            self.node.stored.op_type
        );
        let nothing =
            self.builder
                .graph
                .add_node(&name, "", Op::Gather { axis: 0 }, &[table, position])?;
        self.binary(Binary::Add, x, nothing)
    }
}

/// Gives each node of a graph and its subgraphs its [`Types`], and tells those of the outputs. `known` has those of
/// the names from outside.
pub(super) fn assign<'a>(
    graph: &'a proto::Graph,
    nodes: &'a [Node],
    mut known: BTreeMap<&'a str, Narrow>,
) -> Result<Vec<Option<Narrow>>> {
    let stated =
        |input: &proto::ValueInfo| Some(input.kind.as_ref()?.tensor_type.as_ref()?.elem_type);
    let inputs = graph
        .input
        .iter()
        .filter_map(|input| Some((&*input.name, stated(input)?)));
    let all = inputs.chain(
        graph
            .initializer
            .iter()
            .map(|tensor| (&*tensor.name, tensor.data_type)),
    );
    known.extend(all.filter_map(|(name, number)| Some((name, Narrow::of(number.into())?))));
    let outputs = || graph.output.iter().map(|output| &*output.name);
    for node in nodes::schedule(nodes, outputs())?.0 {
        let inputs = Vec::from_iter(
            node.stored
                .input
                .iter()
                .map(|name| known.get(&**name).copied()),
        );
        let mut results = results(node, &inputs)?;
        let own = inputs.len()
            - node
                .subgraphs
                .iter()
                .map(|(_, it)| it.captured.len())
                .sum::<usize>();
        for (_, subgraph) in &node.subgraphs {
            // A loop has further inputs and outputs, but only before those that it shares with its body.
            let passed = subgraph
                .stored
                .input
                .iter()
                .rev()
                .map(|input| &*input.name)
                .zip((0..own).rev());
            let outer = passed.chain(subgraph.captured.iter().map(|(name, &at)| (&**name, at)));
            let outer = outer
                .filter_map(|(name, at)| Some((name, inputs[at]?)))
                .collect();
            results = assign(&subgraph.stored, &subgraph.nodes, outer)?;
            results.drain(..usize::from(node.stored.op_type == "Loop").min(results.len()));
        }
        known.extend(
            node.stored
                .output
                .iter()
                .zip(&results)
                .filter_map(|(name, narrow)| Some((&**name, (*narrow)?))),
        );
        node.types.get_or_init(|| Types {
            inputs,
            result: results.first().copied().flatten(),
        });
    }
    Ok(outputs().map(|name| known.get(name).copied()).collect())
}

fn results(node: &Node, inputs: &[Option<Narrow>]) -> Result<Vec<Option<Narrow>>> {
    let input = |position: usize| inputs.get(position).copied().flatten();
    let attribute = |name: &str| node.stored.attribute.iter().find(|it| it.name == name);
    let named = |name: &str| attribute(name).map(|it| Narrow::of(it.i()));
    Ok(vec![match node.stored.op_type.as_str() {
        "Split" => return Ok(vec![input(0); node.stored.output.len()]),
        "Cast" | "BitCast" => named("to").flatten(),
        "CastLike" | "Where" => input(1),
        "Pack" => named("output_type").flatten(),
        "Unpack" => None,
        "OneHot" => input(2),
        "QuantizeLinear" => input(2).or(named("output_dtype").flatten()),
        "Constant" | "ConstantOfShape" => match attribute("value").and_then(|it| it.t.as_ref()) {
            Some(bytes) => Narrow::of(proto::decode::<proto::Tensor>(bytes)?.data_type.into()),
            None => None,
        },
        // Positions, sizes and real values.
        "ArgMax"
        | "ArgMin"
        | "NonZero"
        | "Shape"
        | "Size"
        | "DequantizeLinear"
        | "GatherBlockQuantized"
        | "MatMulInteger16" => None,
        "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsNaN" | "IsInf" => None,
        _ => named("dtype").unwrap_or(input(0)),
    }])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_floats_have_the_ends_that_their_specifications_give() {
        let ends = [
            (17, 448.0, -9),
            (18, 240.0, -10),
            (19, 57344.0, -16),
            (20, 57344.0, -17),
            (23, 6.0, -1),
            (27, 7.5, -3),
            (28, 28.0, -4),
        ];
        for (number, largest, least) in ends {
            let Some(Narrow::Float(float)) = Narrow::of(number) else {
                panic!("{number} is no float");
            };
            assert_eq!(
                (float.largest(), float.value(1)),
                (largest, power_of_two(least))
            );
        }
    }

    #[test]
    fn numbers_are_unpacked_across_bytes() {
        assert_eq!(
            Vec::from_iter(unpack(&[0b1000_0001, 0b0011_0000, 0b1111_1100], 6, 4)),
            [1, 2, 3, 63]
        );
    }
}
