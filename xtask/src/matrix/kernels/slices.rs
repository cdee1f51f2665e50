//! `quantize_per_tensor` and `dequantize_per_tensor`, against a plain copy and against PyTorch.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::Result;
use qkernels::{
    Backend, Dequantizer, Quantizer, Rounding, Serial, dequantize_per_tensor, quantize_per_tensor,
};
use serde::{Deserialize, Serialize};

use super::data;
use super::timer::Timer;
use crate::matrix::python::Python;
use crate::process;
use crate::table::Table;

/// An image, which stays in cache, and 64 MiB of floats, which do not.
const LENGTHS: [usize; 2] = [3 * 224 * 224, 1 << 24];
const SCALE: f64 = 0.02;
const ZERO_POINT: i8 = 3;
const QUANTIZE: &str = "quantize_per_tensor";
const DEQUANTIZE: &str = "dequantize_per_tensor";
const COPY: &str = "copy";

#[derive(Deserialize, Serialize)]
pub struct Row {
    function: String,
    length: usize,
    by: String,
    median_us: f64,
}

pub fn time(timer: &mut Timer, backends: &[Arc<dyn Backend>]) -> Result<Vec<Row>> {
    let quantizer = Quantizer::new(SCALE, ZERO_POINT, -128..=127, Rounding::PyTorch);
    let dequantizer = Dequantizer::new(SCALE, ZERO_POINT);
    let mut workers = Serial::default();
    let mut rows = Vec::new();
    for length in LENGTHS {
        let mut time = |function: &str, by: &str, run: &mut dyn FnMut()| -> Result<()> {
            let median_us = timer.median_us(&format!("{function} {length}"), by, run)?;
            rows.push(Row {
                function: function.to_owned(),
                length,
                by: by.to_owned(),
                median_us,
            });
            Ok(())
        };
        let input = data::floats(length);
        let (mut floats, mut codes, mut bytes) =
            (input.clone(), vec![0; length], data::bytes(length, 0));
        time(COPY, "copy_from_slice", &mut || {
            black_box(&mut floats).copy_from_slice(&input)
        })?;
        time(QUANTIZE, "qkernels", &mut || {
            quantize_per_tensor(&input, SCALE, ZERO_POINT, -128..=127, black_box(&mut codes))
                .expect("valid arguments");
        })?;
        time(DEQUANTIZE, "qkernels", &mut || {
            dequantize_per_tensor(&codes, SCALE, ZERO_POINT, black_box(&mut floats))
                .expect("valid arguments");
        })?;
        for backend in backends {
            let by = format!("{} backend", backend.name());
            time(QUANTIZE, &by, &mut || {
                backend.quantize(&quantizer, &input, black_box(&mut bytes), &mut workers)
            })?;
            time(DEQUANTIZE, &by, &mut || {
                backend.dequantize(&dequantizer, &bytes, black_box(&mut floats), &mut workers);
            })?;
        }
    }
    Ok(rows)
}

/// Adds PyTorch's rows, each after those of the same function and length.
pub fn add_pytorch(rows: &mut Vec<Row>, python: &Python) -> Result<()> {
    let lengths = LENGTHS.map(|length| length.to_string());
    rows.extend(process::json::<Vec<Row>>(
        python.command("slices").args(lengths),
    )?);
    rows.sort_by_key(|row| (row.length, row.function.clone()));
    Ok(())
}

pub fn table(rows: &[Row]) -> Table<'_, Row> {
    let title = "Slices on one thread, against a copy of the floats. PyTorch's times include allocating the result.";
    let over_copy = |row: &Row| {
        let is_copy = |other: &&Row| other.function == COPY && other.length == row.length;
        Some(row.median_us / rows.iter().find(is_copy)?.median_us)
    };
    Table::new(title, rows)
        .text("function", |row| &row.function)
        .text("by", |row| &row.by)
        .figure("length", 0, |row| row.length as f64)
        .figure("median us", 1, |row| row.median_us)
        .figure("time / copy", 2, over_copy)
}
