//! ONNX Runtime's attention, embedding and LSTM with quantized weights. Each is its float operator on the real values.

use crate::onnx::translation::*;

pub const TABLE: Table = &[
    (
        "com.microsoft.QAttention",
        "linear matmul safe_softmax",
        attention,
    ),
    (
        "com.microsoft.QEmbedLayerNormalization",
        "gather layer_norm",
        embed,
    ),
    (
        "com.microsoft.DynamicQuantizeLSTM",
        "dynamic_quantize linear scan",
        lstm,
    ),
];

fn attention(call: &mut Call<'_, '_>) -> Made {
    let x = match dynamic::undone(call, [0, 3, 6]) {
        Some(rounded) => rounded,
        None => dynamic::real(call, [0, 3, 6], -1)?,
    };
    let weight = dynamic::real(call, [1, 4, 7], -1)?;
    call.inputs = vec![
        Some(x),
        Some(weight),
        call.optional(2),
        call.optional(5),
        call.optional(8),
    ];
    quantized::as_float(call, "com.microsoft.Attention")
}

fn embed(call: &mut Call<'_, '_>) -> Made {
    // Three tables, a weight and a bias. Their scales and then their zero points follow the mask.
    for at in 2..7 {
        if call.optional(at).is_some() {
            call.inputs[at] = Some(dynamic::real(call, [at, at + 6, at + 11], -1)?);
        }
    }
    call.inputs.truncate(8);
    quantized::as_float(call, "com.microsoft.EmbedLayerNormalization")
}

/// ONNX Runtime also rounds the hidden state to 8 bits in each step. Lowering gives it more.
fn lstm(call: &mut Call<'_, '_>) -> Made {
    let x = call.emit(dynamic::ONNX_RULE, &[call.input(0)?])?;
    let operands = [x, weights(call, 1, 8)?, weights(call, 2, 10)?];
    call.inputs.truncate(8);
    call.inputs.splice(..3, operands.map(Some));
    quantized::as_float(call, "LSTM")
}

/// The weights at `position`, with a row for each output. Each direction has its own scales, in the input `scales`.
fn weights(call: &mut Call<'_, '_>, position: usize, scales: usize) -> Result<ValueId> {
    let all = [
        call.input(position)?,
        call.input(scales)?,
        call.input(scales + 1)?,
    ];
    let Some(&[directions @ (1 | 2), _, _]) = call.builder.graph.value(all[0]).sizes().as_deref()
    else {
        return refuse("its weights must be a matrix for each direction");
    };
    let each = (0..directions).map(|at| {
        let [codes, scale, zero_point] =
            all.map(|id| call.compose().slice(id, 0, at.into(), (at + 1).into()));
        let codes = call.permute(codes?, [0, 2, 1])?;
        let [scale, zero_point] =
            [scale?, zero_point?].map(|id| call.reshape(id, [Dim::product(&call.shape(id))?]));
        let scaling = quantized::scaling(call, codes, scale?, Some(zero_point?), 1)?;
        quantized::real(call, codes, scaling)
    });
    let each = each.collect::<Result<Vec<_>>>()?;
    call.emit(Op::Concat { axis: 0 }, &each)
}
