//! The slice functions against values recorded from PyTorch.

use std::fmt::Debug;
use std::str::FromStr;

use qkernels::{
    Code, Error, PerChannel, Scale, dequantize_per_channel, dequantize_per_tensor,
    quantize_per_channel, quantize_per_tensor,
};

fn numbers<T: FromStr<Err: Debug>>(field: &str) -> Vec<T> {
    field.split(' ').map(|word| word.parse().unwrap()).collect()
}

fn bits(field: &str) -> impl Iterator<Item = u32> {
    (field.split(' ')).map(|word| u32::from_str_radix(word, 16).unwrap())
}

fn check<T: Code + Debug + FromStr<Err: Debug>, S: Scale + FromStr<Err: Debug>>(line: &str) {
    let fields: Vec<&str> = line.split('|').collect();
    let [
        kind,
        range,
        sizes,
        scales,
        zero_points,
        input,
        codes,
        restored,
    ] = fields[..]
    else {
        panic!("{line}");
    };
    let (range, sizes) = (numbers::<T>(range), numbers::<usize>(sizes));
    let channels = PerChannel::<T, S> {
        shape: &sizes[1..],
        axis: sizes[0],
        scales: &numbers(scales),
        zero_points: &numbers(zero_points),
    };
    let (input, codes) = (
        Vec::from_iter(bits(input).map(f32::from_bits)),
        numbers(codes),
    );
    let (mut quantized, mut values) = (vec![T::default(); input.len()], vec![0.0; input.len()]);
    let range = range[0]..=range[1];
    if kind.starts_with("tensor") {
        let (scale, zero_point) = (channels.scales[0].into(), channels.zero_points[0]);
        quantize_per_tensor(&input, scale, zero_point, range, &mut quantized).unwrap();
        dequantize_per_tensor(&codes, scale, zero_point, &mut values).unwrap();
    } else {
        quantize_per_channel(&input, &channels, range, &mut quantized).unwrap();
        dequantize_per_channel(&codes, &channels, &mut values).unwrap();
    }
    assert_eq!(quantized, codes, "{kind}, scales {scales}");
    let values = Vec::from_iter(values.into_iter().map(f32::to_bits));
    assert_eq!(
        values,
        Vec::from_iter(bits(restored)),
        "{kind}, scales {scales}"
    );
}

#[test]
fn near_ties_and_special_values_have_pytorchs_bits() {
    let text = std::fs::read_to_string("tests/pytorch.txt").unwrap();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    assert!(lines.len() >= 12);
    for line in lines {
        match line.split('|').next().unwrap() {
            "f32 u8" => check::<u8, f32>(line),
            "f32 i8" => check::<i8, f32>(line),
            "tensor u8" | "f64 u8" => check::<u8, f64>(line),
            "tensor i8" | "f64 i8" => check::<i8, f64>(line),
            kind => panic!("{kind}"),
        }
    }
}

#[test]
fn bad_arguments_are_refused_and_leave_the_output() {
    let mut codes = [7u8; 2];
    let mut refusal = |input: &[f32], scale, low, high| {
        let error = quantize_per_tensor(input, scale, 0, low..=high, &mut codes).unwrap_err();
        error.to_string()
    };
    for scale in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(refusal(&[1.0; 2], scale, 0, 255).contains("positive and finite"));
    }
    assert!(refusal(&[1.0; 2], 1.0, 9, 8).contains("qmin"));
    assert!(refusal(&[1.0; 3], 1.0, 0, 255).contains("has 2 elements, but needs 3"));

    let mut by_channel = |shape, axis, scales, zero_points| {
        let channels = PerChannel::<u8, f32> {
            shape,
            axis,
            scales,
            zero_points,
        };
        quantize_per_channel(&[1.0; 2], &channels, 0..=255, &mut codes).unwrap_err()
    };
    let wrong_length = |error| matches!(error, Error::Length { .. });
    assert!(
        by_channel(&[2], 1, &[1.0; 2], &[0; 2])
            .to_string()
            .contains("axis")
    );
    assert!(wrong_length(by_channel(&[2], 0, &[1.0], &[0])));
    assert!(wrong_length(by_channel(&[2], 0, &[1.0; 2], &[0])));
    assert!(wrong_length(by_channel(
        &[2, usize::MAX],
        0,
        &[1.0; 2],
        &[0; 2]
    )));
    assert_eq!(codes, [7; 2]);
}
