//! What a model says of itself, in memory that lasts as long as it does.

use std::any::Any;
use std::ffi::c_char;
use std::ptr::null;

use qlower::{Classifier, Extent, Model, Port, Session};
use serde_json::json;

use crate::pointers::c_string;
use crate::tensor::code_of;
use crate::{qlower_dtype, qlower_model};

/// An input or an output.
#[repr(C)]
#[derive(Debug)]
pub struct qlower_port {
    /// Its name.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: qlower_dtype,
    /// The number of axes.
    pub rank: usize,
    /// The length of each, or -1 where a run decides it.
    pub shape: *const i64,
    /// Whether it is an input that goes to qlower_state_new(), and not to each step.
    pub fixed: bool,
}

/// What a model takes and gives, and how it runs. Later versions may add fields at the end.
#[repr(C)]
#[derive(Debug)]
pub struct qlower_info {
    /// The inputs, in order.
    pub inputs: *const qlower_port,
    /// Their number.
    pub input_count: usize,
    /// The outputs, in order.
    pub outputs: *const qlower_port,
    /// Their number.
    pub output_count: usize,
    /// The names of the classes, by number.
    pub class_names: *const *const c_char,
    /// Their number, which is 0 if the file has none.
    pub class_name_count: usize,
    /// The output that has a row of scores for each sample, for qlower_top_classes().
    pub score_output: usize,
    /// The length of that row, or 0 if there is no such output.
    pub score_count: usize,
    /// Whether it keeps state from call to call.
    pub has_state: bool,
    /// The most positions in a sequence, or 0 if there is no limit.
    pub context: usize,
    /// The backend in use.
    pub backend: *const c_char,
    /// The threads of a run, with the caller's.
    pub threads: usize,
    /// The inputs and outputs, the classes, the preprocessing of images and the user's metadata, as a JSON object.
    pub json: *const c_char,
}

/// A `qlower_info` with all that it points to.
pub(crate) struct Info {
    fields: qlower_info,
    json: serde_json::Value,
    kept: Kept,
}

// SAFETY: the pointers lead into `kept`, which nothing changes once the model is loaded.
unsafe impl Send for Info {}
// SAFETY: likewise.
unsafe impl Sync for Info {}

#[derive(Default)]
struct Kept(Vec<Box<dyn Any>>);

impl Kept {
    fn list<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let start = if items.is_empty() {
            null()
        } else {
            items.as_ptr()
        };
        self.0.push(Box::new(items));
        start
    }

    fn text(&mut self, text: &str) -> *const c_char {
        self.list(c_string(text).into_bytes_with_nul()).cast()
    }

    fn ports(&mut self, ports: &[Port], fixed: &[String]) -> *const qlower_port {
        let length = |extent: &Extent| match *extent {
            Extent::Fixed(length) => length as i64,
            Extent::Free(_) => -1,
        };
        let port = |port: &Port| qlower_port {
            name: self.text(&port.name),
            dtype: code_of(port.dtype),
            rank: port.shape.len(),
            shape: self.list(port.shape.iter().map(length).collect()),
            fixed: fixed.contains(&port.name),
        };
        let ports = ports.iter().map(port).collect();
        self.list(ports)
    }
}

impl Info {
    /// All but what [`Info::running_in`] adds.
    pub fn of(model: &Model, classifier: Option<&Classifier>) -> Self {
        let (inputs, outputs, state) = (model.inputs(), model.outputs(), model.graph().state());
        let (mut kept, names) = (
            Kept::default(),
            model.classes().map_or(Vec::new(), |it| it.names),
        );
        let class_names = names.iter().map(|name| kept.text(name)).collect();
        let context = state.context.as_ref().map(|context| context.limit);
        let fields = qlower_info {
            inputs: kept.ports(&inputs, &state.fixed),
            input_count: inputs.len(),
            outputs: kept.ports(&outputs, &[]),
            output_count: outputs.len(),
            class_names: kept.list(class_names),
            class_name_count: names.len(),
            score_output: classifier.map_or(0, Classifier::output),
            score_count: classifier.map_or(0, Classifier::classes),
            has_state: !state.is_empty(),
            context: context.unwrap_or(0),
            backend: null(),
            threads: 0,
            json: null(),
        };
        let json = json!({
            "inputs": inputs,
            "outputs": outputs,
            "classes": names,
            "scores": classifier.map(|it| json!({"output": it.output(), "count": it.classes()})),
            "state": fields.has_state.then(|| json!({"fixed": state.fixed, "context": context})),
            "preprocessing": model.preprocessing(),
            "metadata": model.metadata(),
        });
        Self { fields, json, kept }
    }

    pub fn running_in(mut self, session: &Session) -> Self {
        let (runtime, mut json) = (session.runtime(), self.json.take());
        json["backend"] = runtime.backend().into();
        (self.fields.backend, self.fields.threads) =
            (self.kept.text(runtime.backend()), runtime.threads());
        self.fields.json = self.kept.text(&json.to_string());
        self
    }
}

/// A model's description, which lasts until the model is freed. NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_model_info(model: *const qlower_model) -> *const qlower_info {
    // SAFETY: the header's rules.
    unsafe { model.as_ref() }.map_or(null(), |model| &model.0.info.fields)
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn qlower_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
