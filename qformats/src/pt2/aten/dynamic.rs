//! PT2E's dynamic quantization: choose a grid, quantize, dequantize. The three become one node.

use qgraph::{Codes, DType, Dynamic, Op, RangeRule, Scope, ValueId};

use super::quantized::Direction;
use super::{Made, Table};
use crate::pt2::call::{Binding, Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("dynamic_quantize", "choose_qparams.tensor", |call| {
        per_tensor(call, RangeRule::Affine)
    }),
    (
        "dynamic_quantize",
        "choose_qparams_symmetric.tensor",
        |call| per_tensor(call, RangeRule::Symmetric),
    ),
    // PyTorch limits the largest magnitude, not the scale.
    ("dynamic_quantize", "choose_qparams_per_token", |call| {
        per_token(call, RangeRule::Symmetric, -127, 1e-5 / 127.0)
    }),
    (
        "dynamic_quantize",
        "choose_qparams_per_token_asymmetric _choose_qparams_per_token_asymmetric_impl",
        |call| per_token(call, RangeRule::Nudged, -128, f32::EPSILON),
    ),
];

/// A grid that is chosen from `source` as the model runs.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::pt2) struct Chosen {
    source: ValueId,
    dynamic: Dynamic,
    codes: Codes,
}

/// The values that stand for a [`Chosen`] grid in the file, but not in the graph.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::pt2) enum Part {
    Scale,
    ZeroPoint,
    Codes,
}

fn per_tensor(call: &mut Call<'_, '_>, rule: fn(Codes) -> RangeRule) -> Result<Made> {
    let limit = |name| Ok::<_, Error>(call.float(name).required()? as i32);
    let codes = Codes {
        dtype: call.element("dtype")?.dtype(),
        qmin: limit("quant_min")?,
        qmax: limit("quant_max")?,
        epsilon: (call.float("eps").required()? as f32).max(f32::MIN_POSITIVE),
    };
    choose(call, Scope::Tensor, rule, codes)
}

fn per_token(
    call: &mut Call<'_, '_>,
    rule: fn(Codes) -> RangeRule,
    qmin: i32,
    epsilon: f32,
) -> Result<Made> {
    let codes = Codes {
        dtype: DType::I8,
        qmin,
        qmax: 127,
        epsilon,
    };
    choose(call, Scope::Row, rule, codes)
}

fn choose(
    call: &mut Call<'_, '_>,
    scope: Scope,
    rule: fn(Codes) -> RangeRule,
    codes: Codes,
) -> Result<Made> {
    let (source, rule) = (call.input()?, rule(codes));
    let chosen = Chosen {
        source,
        dynamic: Dynamic { scope, rule },
        codes,
    };
    Ok(Made::Bindings(
        [Part::Scale, Part::ZeroPoint]
            .map(|part| Binding::Dynamic(chosen, part))
            .into(),
    ))
}

/// A quantize or dequantize node, if its `scale` was chosen at run time.
pub(super) fn convert(
    call: &mut Call<'_, '_>,
    [scale, zero_point]: [&str; 2],
    scope: Scope,
    direction: Direction,
) -> Result<Option<Made>> {
    let Some(&Binding::Dynamic(chosen, Part::Scale)) = call.binding(scale) else {
        return Ok(None);
    };
    let is = |name, wanted| matches!(call.binding(name), Some(&Binding::Dynamic(other, part)) if other == chosen && part == wanted);
    let Codes {
        dtype, qmin, qmax, ..
    } = chosen.codes;
    let (low, high) = (
        call.int("quant_min").required()?,
        call.int("quant_max").required()?,
    );
    // A symmetric grid for each token never reaches -128.
    let unreached = scope == Scope::Row && (low, qmin) == (-128, -127);
    let same_codes = (low == i64::from(qmin) || unreached)
        && high == i64::from(qmax)
        && call.element("dtype")?.dtype() == dtype;
    if same_codes && scope == chosen.dynamic.scope && is(zero_point, Part::ZeroPoint) {
        if direction == Direction::ToFloats && is(call.first(), Part::Codes) {
            let rounded = call.emit(Op::DynamicQuantize(chosen.dynamic), &[chosen.source])?;
            return Ok(Some(Made::Value(rounded)));
        }
        if direction == Direction::ToCodes && call.input()? == chosen.source {
            return Ok(Some(Made::Bindings(vec![Binding::Dynamic(
                chosen,
                Part::Codes,
            )])));
        }
    }
    Err(Error::unsupported(
        "with a grid that was chosen for another tensor or other codes",
    ))
}
