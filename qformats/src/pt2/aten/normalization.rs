//! Normalizations whose statistics come from their input.

use qgraph::ValueId;

use super::{Made, Table, layers, views};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

const EPSILON: f64 = 1e-5;

pub(super) const TABLE: Table = &[
    ("layer_norm", "layer_norm native_layer_norm", |call| {
        let (x, axis) = trailing(call)?;
        let (parameters, epsilon) = (parameters(call)?, call.float("eps")?.unwrap_or(EPSILON));
        call.compose(|graph| graph.layer_norm(x, axis, parameters, epsilon))
            .map(Made::Value)
    }),
    ("mean sqrt", "rms_norm _fused_rms_norm", |call| {
        let (x, axis) = trailing(call)?;
        let weight = call.optional_tensor("weight")?;
        let epsilon = call.float("eps")?.unwrap_or(f32::EPSILON.into());
        call.compose(|graph| graph.rms_norm(x, axis, weight, epsilon))
            .map(Made::Value)
    }),
    ("layer_norm", "group_norm", |call| {
        grouped(call, call.count("num_groups").required()?)
    }),
    ("layer_norm", "native_group_norm", |call| {
        grouped(call, call.count("group").required()?)
    }),
    ("layer_norm batch_norm", "instance_norm", |call| {
        if call.flag("use_input_stats")? == Some(false) {
            return layers::batch_norm(call);
        }
        let channels = views::length(&call.input_shape()?, 1)?.size();
        grouped(
            call,
            channels.ok_or_else(|| Error::unsupported("with a dynamic number of channels"))?,
        )
    }),
];

fn parameters(call: &mut Call<'_, '_>) -> Result<[Option<ValueId>; 2]> {
    Ok([
        call.optional_tensor("weight")?,
        call.optional_tensor("bias")?,
    ])
}

/// The input, and the first of the axes that are normalized.
fn trailing(call: &mut Call<'_, '_>) -> Result<(ValueId, usize)> {
    let (x, axes) = (
        call.input()?,
        call.sizes("normalized_shape").required()?.len(),
    );
    Ok((x, call.shape(x).len().saturating_sub(axes)))
}

fn grouped(call: &mut Call<'_, '_>, groups: usize) -> Result<Made> {
    let (x, parameters) = (call.input()?, parameters(call)?);
    let epsilon = call.float("eps")?.unwrap_or(EPSILON);
    call.compose(|graph| graph.group_norm(x, groups, parameters, epsilon))
        .map(Made::Value)
}

/// A batch norm without running statistics over a batch of one, which is how core ATen writes an
/// instance norm.
pub(super) fn of_one_sample(call: &mut Call<'_, '_>) -> Result<Made> {
    let x = call.input()?;
    let shape = call.shape(x);
    if shape.len() < 3 || shape[0].size() != Some(1) {
        return Err(Error::unsupported("without running statistics"));
    }
    let (mut parameters, epsilon) = (parameters(call)?, call.float("eps").required()?);
    let column = [vec![shape[1].clone()], vec![1.into(); shape.len() - 2]].concat();
    for parameter in parameters.iter_mut().flatten() {
        *parameter = call.reshape(*parameter, column.clone())?;
    }
    call.compose(|graph| graph.layer_norm(x, 2, parameters, epsilon))
        .map(Made::Value)
}
