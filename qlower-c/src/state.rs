//! Sequences, for a model that keeps state.

use std::sync::Arc;

use qlower::{Input, Session, SessionState};

use crate::error::call;
use crate::model::Loaded;
use crate::{pointers, qlower_model, qlower_status, qlower_tensor, tensor};

/// What one sequence has left behind, such as a key-value cache, and the outputs of its last step.
#[derive(Clone)]
pub struct qlower_state {
    inner: SessionState,
    model: Arc<Loaded>,
}

/// Starts a sequence. `fixed` are the inputs that are marked so, in order; most models have none. On failure `*state` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_new(
    model: *const qlower_model,
    fixed: *const qlower_tensor,
    fixed_count: usize,
    state: *mut *mut qlower_state,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        pointers::hand_over("state", state, || {
            let model = Arc::clone(&pointers::one("model", model)?.0);
            let fixed = tensor::inputs(pointers::many("fixed", fixed, fixed_count)?, &model.fixed)?;
            Ok(qlower_state {
                inner: model.session.new_state(&fixed)?,
                model,
            })
        })
    })
}

/// Makes a copy that goes on by itself. On failure `*copy` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_clone(
    state: *const qlower_state,
    copy: *mut *mut qlower_state,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe { pointers::hand_over("copy", copy, || pointers::one("state", state).cloned()) })
}

/// Goes back to the start of a sequence, with the same fixed inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_reset(state: *mut qlower_state) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe { pointers::one_mut("state", state) }.map(|state| state.inner.reset()))
}

/// The positions so far, such as tokens; for a model without a context, the steps. 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_position(state: *const qlower_state) -> usize {
    // SAFETY: the header's rules.
    unsafe { state.as_ref() }.map_or(0, |state| state.inner.position())
}

/// Frees a state. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_free(state: *mut qlower_state) {
    // SAFETY: the header's rules.
    unsafe { pointers::take_back(state) }
}

type Step = fn(&Session, &mut SessionState, &[Input<'_>]) -> qlower::Result<()>;

unsafe fn advance(
    step: Step,
    state: *mut qlower_state,
    inputs: *const qlower_tensor,
    count: usize,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let qlower_state { inner, model } = pointers::one_mut("state", state)?;
        let mut inputs = tensor::inputs(pointers::many("inputs", inputs, count)?, &model.varying)?;
        // An output of the last step may come back as an input, and this step writes over it.
        let is_output = |input: &Input<'_>| {
            (0..model.output_count).any(|at| {
                inner
                    .output(at)
                    .bytes()
                    .as_ptr_range()
                    .contains(&input.bytes().as_ptr())
            })
        };
        let copy = |input: &Input<'_>| is_output(input).then(|| input.to_tensor()).transpose();
        let copies: Vec<_> = inputs
            .iter()
            .map(copy)
            .collect::<Result<_, _>>()
            .map_err(qlower::Error::from)?;
        for (input, copy) in inputs.iter_mut().zip(&copies) {
            *input = copy.as_ref().map_or(*input, Input::from);
        }
        Ok(step(&model.session, inner, &inputs)?)
    })
}

/// Takes the next part of a sequence: the inputs that are not fixed, in order. A refused step leaves the state as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_step(
    state: *mut qlower_state,
    inputs: *const qlower_tensor,
    input_count: usize,
) -> qlower_status {
    // SAFETY: the header's rules.
    unsafe { advance(Session::step, state, inputs, input_count) }
}

/// As qlower_step(), where outputs keep only the last position, which is quicker for a prompt. A long input is taken in
/// pieces, and if one of those is refused, the state holds the ones before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_step_last(
    state: *mut qlower_state,
    inputs: *const qlower_tensor,
    input_count: usize,
) -> qlower_status {
    // SAFETY: the header's rules.
    unsafe { advance(Session::step_last, state, inputs, input_count) }
}

/// Sets `*output` to one of the last step's outputs. Its `data` is the state's own: only read it, and only until the state
/// is stepped, reset or freed. Before the first step it is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_state_output(
    state: *const qlower_state,
    index: usize,
    output: *mut qlower_tensor,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let (state, output) = (
            pointers::one("state", state)?,
            pointers::one_mut("output", output)?,
        );
        if index >= state.model.output_count {
            return Err(format!(
                "`index` is {index}, but the model has {} outputs",
                state.model.output_count
            )
            .into());
        }
        let own = state.inner.output(index);
        *output = qlower_tensor {
            data: own.bytes().as_ptr().cast_mut().cast(),
            ..Default::default()
        };
        output.describe(own.dtype(), own.shape());
        Ok(())
    })
}
