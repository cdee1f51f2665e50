//! From a picture to a model's input, and from its scores to classes.

use std::ffi::{c_char, c_void};

use qlower::Tensor;
use qlower::data::{self, ImageReader};
use qlower::qruntime::copy_into;

use crate::error::{Result, call};
use crate::{pointers, qlower_model, qlower_model_info, qlower_status, qlower_tensor, tensor};

/// One class of one sample.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct qlower_prediction {
    /// Its number.
    pub index: usize,
    /// Its name, which belongs to the model, or NULL if the file has no names.
    pub name: *const c_char,
    /// From 0 to 1.
    pub probability: f32,
}

unsafe fn prepare(
    model: *const qlower_model,
    input: *mut qlower_tensor,
    read: impl FnOnce(&ImageReader) -> std::result::Result<Tensor, data::Error>,
) -> Result<()> {
    // SAFETY: the header's rules.
    unsafe {
        let reader = pointers::one("model", model)?
            .0
            .images
            .as_ref()
            .map_err(String::clone)?;
        let prepared = [read(reader).map_err(qlower::Error::from)?];
        tensor::fill(pointers::many_mut("input", input, 1)?, &[], |places| {
            Ok(copy_into(&prepared, places)?)
        })
    }
}

/// Makes a model's one input from the content of a JPEG, PNG, BMP or WebP file, by the preprocessing that the model stores.
/// `*input` is filled as an output is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_prepare_image(
    model: *const qlower_model,
    file: *const c_void,
    size: usize,
    input: *mut qlower_tensor,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let file = pointers::many("file", file.cast(), size)?;
        prepare(model, input, |reader| reader.read(file))
    })
}

/// The same from rows of grey, RGB or RGBA bytes with no gaps. `size`, the number of bytes, tells which.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_prepare_pixels(
    model: *const qlower_model,
    pixels: *const u8,
    size: usize,
    width: usize,
    height: usize,
    input: *mut qlower_tensor,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let pixels = pointers::many("pixels", pixels, size)?;
        prepare(model, input, |reader| {
            reader.read_pixels(width, height, pixels)
        })
    })
}

/// Writes the likeliest classes for one sample's `scores`, the best first, and their number to `*found`. That is
/// `capacity`, unless there are fewer classes, or 0 if a score is NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_top_classes(
    model: *const qlower_model,
    scores: *const f32,
    score_count: usize,
    best: *mut qlower_prediction,
    capacity: usize,
    found: *mut usize,
) -> qlower_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let classifier = pointers::one("model", model)?.0.classifier.as_ref();
        let classifier = classifier
            .ok_or("this model has no output with a row of scores for each sample".to_owned())?;
        if score_count != classifier.classes() {
            return Err(format!(
                "there are {score_count} scores for {} classes; give one sample's",
                classifier.classes()
            )
            .into());
        }
        let top = classifier.top_of_row(pointers::many("scores", scores, score_count)?, capacity);
        let info = &*qlower_model_info(model);
        let names = pointers::many("class_names", info.class_names, info.class_name_count)?;
        for (place, class) in pointers::many_mut("best", best, top.len())?
            .iter_mut()
            .zip(&top)
        {
            let name = names.get(class.class).copied().unwrap_or_default();
            *place = qlower_prediction {
                index: class.class,
                name,
                probability: class.probability,
            };
        }
        *pointers::one_mut("found", found)? = top.len();
        Ok(())
    })
}
