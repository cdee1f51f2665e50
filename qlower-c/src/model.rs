//! Loading a model, and running it.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::Arc;

use qlower::data::ImageReader;
use qlower::qformats::Limits;
use qlower::{Classifier, Model, Port, Session, SessionOptions};

use crate::error::{Result, call};
use crate::info::Info;
use crate::{pointers, qlower_status, qlower_tensor, tensor};

/// A limit on files or on memory, by one of the names in docs/deployment.md.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct qlower_limit {
    /// Such as "nodes", "unpacked_bytes" or "max_arena_bytes".
    pub name: *const c_char,
    /// Its new value.
    pub value: u64,
}

/// How a model is loaded and run. Start from zeros, which are the defaults.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct qlower_options {
    /// The threads of a run, with the caller's, or 0 for one on each core.
    pub threads: usize,
    /// A name that `qlower backends` lists, or NULL for the fastest.
    pub backend: *const c_char,
    /// Saves memory at some cost in speed.
    pub compact: bool,
    /// Cuts any number of samples into runs of a fixed batch, which changes the results where samples are mixed.
    pub looping: bool,
    /// The limits to change.
    pub limits: *const qlower_limit,
    /// Their number.
    pub limit_count: usize,
}

/// A model that is ready to run, with its weights packed for this CPU.
pub struct qlower_model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub session: Session,
    pub inputs: Vec<Port>,
    /// The inputs of a new state, and those of a step.
    pub fixed: Vec<Port>,
    pub varying: Vec<Port>,
    pub output_count: usize,
    pub classifier: Option<Classifier>,
    /// Or why the model takes no images.
    pub images: std::result::Result<ImageReader, String>,
    pub info: Info,
}

/// Safe where `options` is NULL or valid.
unsafe fn load(
    options: *const qlower_options,
    read: impl FnOnce(&Limits) -> qlower::Result<Model>,
) -> Result<qlower_model> {
    let (mut limits, mut settings) = (Limits::default(), SessionOptions::default());
    // SAFETY: the caller's promise.
    let options = unsafe {
        let options = if options.is_null() {
            Default::default()
        } else {
            *pointers::one("options", options)?
        };
        for limit in pointers::many("limits", options.limits, options.limit_count)? {
            qlower::set_limit(
                &mut limits,
                &mut settings,
                pointers::text("name", limit.name)?,
                limit.value,
            )?;
        }
        if !options.backend.is_null() {
            settings.backend = Some(pointers::text("backend", options.backend)?.into());
        }
        options
    };
    (settings.threads, settings.compact) =
        (Some(options.threads).filter(|&it| it > 0), options.compact);
    settings.check().map_err(qlower::Error::from)?;

    let model = read(&limits)?;
    let (inputs, classifier) = (model.inputs(), model.classifier());
    let (fixed, varying) = inputs
        .iter()
        .cloned()
        .partition(|port| model.graph().state().fixed.contains(&port.name));
    let (images, output_count) = (
        model.image_reader().map_err(|error| error.to_string()),
        model.outputs().len(),
    );
    let info = Info::of(&model, classifier.as_ref());
    let session = model.into_session(&settings)?;
    Ok(qlower_model(Arc::new(Loaded {
        info: info.running_in(&session),
        session: if options.looping {
            session.looping()
        } else {
            session
        },
        inputs,
        fixed,
        varying,
        output_count,
        classifier,
        images,
    })))
}

/// Loads a .qmodel file, and does not read it again. `options` may be NULL. On failure `*model` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_load(
    path: *const c_char,
    options: *const qlower_options,
    model: *mut *mut qlower_model,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        pointers::hand_over("model", model, || {
            #[cfg(unix)]
            let path: &std::ffi::OsStr =
                std::os::unix::ffi::OsStrExt::from_bytes(pointers::bytes_of_text("path", path)?);
            #[cfg(not(unix))]
            let path = pointers::text("path", path)?;
            load(options, |limits| {
                Model::load_qmodel(Path::new(path), limits)
            })
        })
    })
}

/// As qlower_load(), from the content of a file, which may be freed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_load_memory(
    data: *const c_void,
    size: usize,
    options: *const qlower_options,
    model: *mut *mut qlower_model,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        pointers::hand_over("model", model, || {
            let bytes = pointers::many("data", data.cast(), size)?;
            load(options, |limits| Model::from_qmodel_bytes(bytes, limits))
        })
    })
}

/// Frees a model. Its weights and threads last until its last state is freed too. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_model_free(model: *mut qlower_model) {
    // SAFETY: the header's rules.
    unsafe { pointers::take_back(model) }
}

/// Computes all outputs from all inputs, both in the order of qlower_model_info(). The first axis counts samples.
///
/// No output may overlap another, or an input. If it fails, nothing was allocated and the outputs hold no result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_run(
    model: *const qlower_model,
    inputs: *const qlower_tensor,
    input_count: usize,
    outputs: *mut qlower_tensor,
    output_count: usize,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let model = &pointers::one("model", model)?.0;
        // A copy, since one struct may be given as both an input and an output.
        let tensors = pointers::many("inputs", inputs, input_count)?.to_vec();
        if output_count != model.output_count {
            return Err(format!(
                "`output_count` is {output_count}, but the model gives {}",
                model.output_count
            )
            .into());
        }
        let (inputs, outputs) = (
            tensor::inputs(&tensors, &model.inputs)?,
            pointers::many_mut("outputs", outputs, output_count)?,
        );
        tensor::fill(outputs, &tensors, |places| {
            model.session.run_into(&inputs, places)
        })
    })
}
