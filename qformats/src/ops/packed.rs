//! ONNX's operators on the bits of codes: packing them into words, and GGUF's blocks.

use crate::onnx::translation::*;

pub const TABLE: Table = &[
    ("Pack", "mul sum", |c| along_last_axis(c, pack)),
    ("Unpack", "div remainder", |c| along_last_axis(c, unpack)),
    ("DequantizePacked", "gather mul", gguf),
    ("BitCast", "cast", bit_cast),
];

/// Groups of so many digits, each group in so many bits.
#[derive(Clone, Copy)]
struct Groups {
    radix: i64,
    digits: usize,
    bits: usize,
}

impl Groups {
    /// How many codes fill a word, if none lies across two.
    fn in_word(self, word: usize) -> Option<usize> {
        (self.digits == 1 && self.radix == 1 << self.bits && word.is_multiple_of(self.bits))
            .then(|| word / self.bits)
    }
}

type Repack = fn(&mut Call<'_, '_>, ValueId, Groups) -> Result<ValueId>;

/// Runs `repack` on the input as i64, with the node's axis last.
fn along_last_axis(call: &mut Call<'_, '_>, repack: Repack) -> Made {
    let (radix, digits) = match call.optional_int("bits")? {
        Some(bits) => (1 << bits.clamp(0, 9), 1),
        None => (call.int("radix", 0)?, call.int("group_size", 0)?),
    };
    let values = u32::try_from(digits)
        .ok()
        .and_then(|digits| radix.checked_pow(digits));
    let Some(values @ 2..) = values.filter(|_| (2..=256).contains(&radix)) else {
        return refuse(
            "it needs `bits` from 1 to 8, or a `radix` and `group_size` that fit 63 bits",
        );
    };
    let groups = Groups {
        radix,
        digits: digits as usize,
        bits: (values - 1).ilog2() as usize + 1,
    };
    let x = call.cast(call.input(0)?, DType::I64)?;
    let (axis, mut axes) = (call.axis(x, -1)?, Vec::from_iter(0..call.rank(x)));
    axes.swap(axis, call.rank(x) - 1);
    let x = call.permute(x, axes.clone())?;
    let result = repack(call, x, groups)?;
    one(call.permute(result, axes))
}

fn powers(call: &mut Call<'_, '_>, radix: i64, count: usize) -> Result<ValueId> {
    Ok(call.constant(Tensor::new(
        [count],
        (0..count as u32).map(|power| radix.pow(power)).collect(),
    )?))
}

/// Each number on the last axis as `count` digits, the lowest first.
fn digits(call: &mut Call<'_, '_>, x: ValueId, radix: i64, count: usize) -> Result<ValueId> {
    let (mut shape, last) = (call.shape(x), call.rank(x) - 1);
    let column = call.reshape(x, [&shape[..], &[Dim::number(1)]].concat())?;
    let (powers, radix) = (powers(call, radix, count)?, call.scalar(radix));
    let shifted = call.binary(Binary::Div, column, powers)?;
    let digits = call.binary(Binary::Remainder, shifted, radix)?;
    shape[last] = shape[last].mul(&count.into())?;
    call.reshape(digits, shape)
}

/// The way back, where zeros complete the last number.
fn numbers(call: &mut Call<'_, '_>, x: ValueId, radix: i64, count: usize) -> Result<ValueId> {
    let (mut shape, last) = (call.shape(x), call.rank(x) - 1);
    let length = shape[last]
        .plus(count as i64 - 1)?
        .floor_div(count as i64)?;
    let mut amounts = vec![[Dim::number(0), Dim::number(0)]; shape.len()];
    amounts[last][1] = length.mul(&count.into())?.sub(&shape[last])?;
    let padded = call.compose().pad(x, &amounts, PadMode::Constant(0.0))?;
    shape.splice(last.., [length, count.into()]);
    let (digits, powers) = (call.reshape(padded, shape)?, powers(call, radix, count)?);
    let terms = call.binary(Binary::Mul, digits, powers)?;
    call.emit(
        Op::Reduce {
            reduction: Reduction::Sum,
            axes: vec![last + 1],
            keep_dims: false,
        },
        &[terms],
    )
}

fn part(call: &mut Call<'_, '_>, x: ValueId, start: usize, end: Dim) -> Result<ValueId> {
    let last = call.rank(x) - 1;
    Ok(call.compose().slice(x, last, start.into(), end)?)
}

fn pack(call: &mut Call<'_, '_>, x: ValueId, groups: Groups) -> Result<ValueId> {
    let dtype = element(call.int("output_type", 2)?)?.dtype();
    let word = if dtype == DType::U8 { 8 } else { 32 };
    let words = match groups.in_word(word) {
        Some(count) => numbers(call, x, groups.radix, count)?,
        None => {
            let joined = numbers(call, x, groups.radix, groups.digits)?;
            let bits = digits(call, joined, 2, groups.bits)?;
            numbers(call, bits, 2, word)?
        }
    };
    call.cast(words, dtype)
}

fn unpack(call: &mut Call<'_, '_>, x: ValueId, groups: Groups) -> Result<ValueId> {
    let word = if call.dtype(call.input(0)?) == DType::U8 {
        8
    } else {
        32
    };
    let Ok([count]) = <[Dim; 1]>::try_from(call.dims(call.input(1)?, "count")?) else {
        return refuse("its count must be one number");
    };
    let codes = match groups.in_word(word) {
        Some(count) => digits(call, x, groups.radix, count)?,
        None => {
            let bits = digits(call, x, 2, word)?;
            let joined = numbers(call, bits, 2, groups.bits)?;
            digits(call, joined, groups.radix, groups.digits)?
        }
    };
    let codes = part(call, codes, 0, count)?;
    call.cast(codes, DType::U8)
}

/// How a block of 32 elements is laid out: a scale, perhaps a second half-float, and the codes.
#[derive(Clone, Copy, PartialEq)]
enum Block {
    /// Codes of 4 or 5 bits, which have an offset or else lie around their middle.
    Small { bits: usize, has_offset: bool },
    /// Signed bytes, from this position on.
    Bytes(usize),
    /// 4-bit positions among unevenly spaced levels.
    Levels,
    /// 4-bit floats, with a power of two for the scale.
    Floats,
}

const LEVELS: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
const DOUBLED_FLOATS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn look_up(
    call: &mut Call<'_, '_>,
    table: impl Iterator<Item = f32>,
    positions: ValueId,
) -> Result<ValueId> {
    let table = Vec::from_iter(table);
    let table = call.constant(Tensor::new([table.len()], table)?);
    call.emit(Op::Gather { axis: 0 }, &[table, positions])
}

/// The half-float at a position in each block. Its high byte gives its step and its first value.
fn half(call: &mut Call<'_, '_>, blocks: ValueId, at: usize) -> Result<ValueId> {
    let (low, high) = (
        part(call, blocks, at, (at + 1).into())?,
        part(call, blocks, at + 1, (at + 2).into())?,
    );
    let value = |low: u8, high: u8| crate::element::widen_f16([low, high]);
    let first = look_up(call, (0..=255).map(|high| value(0, high)), high)?;
    let step = |high| {
        Some(value(1, high) - value(0, high))
            .filter(|step| step.is_finite())
            .unwrap_or(0.0)
    };
    let (step, low) = (
        look_up(call, (0..=255).map(step), high)?,
        call.cast(low, DType::F32)?,
    );
    let rest = call.binary(Binary::Mul, low, step)?;
    call.binary(Binary::Add, first, rest)
}

fn gguf(call: &mut Call<'_, '_>) -> Made {
    call.ignore("output_dtype");
    let small = |bits, has_offset| Block::Small { bits, has_offset };
    let formats = [
        ("gguf:q4_0", (small(4, false), 18)),
        ("gguf:q4_1", (small(4, true), 20)),
        ("gguf:q5_0", (small(5, false), 22)),
        ("gguf:q5_1", (small(5, true), 24)),
        ("gguf:q8_0", (Block::Bytes(2), 34)),
        ("gguf:q8_1", (Block::Bytes(4), 36)),
        ("gguf:iq4_nl", (Block::Levels, 18)),
        ("gguf:mxfp4", (Block::Floats, 17usize)),
    ];
    let (block, bytes) = call.choice("format", &formats)?;
    let shape = Vec::from_iter(call.ints("shape")?.into_iter().flatten().map(Dim::number));
    let x = call.cast(call.input(0)?, DType::I64)?;
    let blocks = call.reshape(x, [Dim::product(&shape)?.floor_div(32)?, bytes.into()])?;
    let codes = if let Block::Bytes(start) = block {
        part(call, blocks, start, bytes.into())?
    } else {
        // The low halves of the bytes come first, and then the high ones.
        let (pairs, sixteen) = (
            part(call, blocks, bytes - 16, bytes.into())?,
            call.scalar(16i64),
        );
        let halves = [
            call.binary(Binary::Remainder, pairs, sixteen)?,
            call.binary(Binary::Div, pairs, sixteen)?,
        ];
        let mut codes = call.emit(Op::Concat { axis: 1 }, &halves)?;
        if let Block::Small { bits: 5, .. } = block {
            let fifth = part(call, blocks, bytes - 20, (bytes - 16).into())?;
            let fifth = digits(call, fifth, 2, 8)?;
            let fifth = call.binary(Binary::Mul, fifth, sixteen)?;
            codes = call.binary(Binary::Add, codes, fifth)?;
        }
        codes
    };
    let levels = match block {
        Block::Small { bits, has_offset } => {
            Vec::from_iter((0..1 << bits).map(|code| code - (i8::from(!has_offset) << (bits - 1))))
        }
        Block::Bytes(_) => (0..=u8::MAX).map(u8::cast_signed).collect(),
        Block::Levels => LEVELS.into(),
        Block::Floats => DOUBLED_FLOATS.into(),
    };
    let levels = look_up(call, levels.into_iter().map(f32::from), codes)?;
    let scale = if block == Block::Floats {
        let exponent = part(call, blocks, 0, Dim::number(1))?;
        look_up(call, (-128..128).map(narrow::power_of_two), exponent)?
    } else {
        half(call, blocks, 0)?
    };
    let mut real = call.binary(Binary::Mul, levels, scale)?;
    if let Block::Small {
        has_offset: true, ..
    } = block
    {
        let offset = half(call, blocks, 2)?;
        real = call.binary(Binary::Add, real, offset)?;
    }
    one(call.reshape(real, shape))
}

/// Between integers of one width, it is a cast.
fn bit_cast(call: &mut Call<'_, '_>) -> Made {
    let (x, to) = (call.input(0)?, element(call.int("to", 0)?)?.dtype());
    if call.dtype(x) == DType::F32 || to == DType::F32 {
        return refuse("the bits of floats are not kept here");
    }
    one(call.cast(x, to))
}
