//! For each thing that PyTorch saves and that is no exported model, the Python that makes one.
//!
//! `tools/checks/advice.py` runs these lines as they are printed, for each file in `testdata/refused`.

use std::path::Path;

use super::pickle::{Id, Object, Pickle};
use super::saved::is_tensor;
use crate::Error;

const BUILD: &str = "model = MyModel()  # build the network as you did for training";
const EXAMPLE: &str = "example = (torch.randn(2, 3, 224, 224),)  # inputs like your model's";
const EXPORT: &str =
    r#"torch.export.save(torch.export.export(model.eval(), example), "exported.pt2")"#;

/// The function that wrote a pickle, and so the one that reads it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pickler {
    Torch,
    /// `torch.save` before it used zip. Current versions refuse it with `weights_only`.
    LegacyTorch,
    Plain,
}

/// Advice about one file.
pub(crate) struct Advice {
    /// Its path, as a Python literal.
    file: String,
}

impl Advice {
    pub fn new(path: Option<&Path>) -> Self {
        Self {
            file: literal(&path.map_or("your_file".into(), Path::to_string_lossy)),
        }
    }

    /// Tells a module from weights by the pickle's structure. Without one, weights are the likelier.
    pub fn pickled(&self, pickle: Option<&Pickle<'_>>, pickler: Pickler) -> Error {
        let Some(pickle) = pickle else {
            return self.state_dict(None, pickler);
        };
        // Every `nn.Module` has this attribute.
        let holds_module = pickle
            .objects()
            .iter()
            .any(|object| matches!(object, Object::Text(b"_modules")));
        if holds_module {
            let is_instance = |id| pickle.call(id).is_some() && !is_tensor(pickle, id);
            return self.module(likeliest_key(pickle, is_instance), pickler);
        }
        if is_tensor(pickle, pickle.root) {
            return Error::wrong_format(
                "this is one tensor saved by PyTorch, not a model; give the file that `torch.export.save` wrote",
            );
        }
        if !(0..pickle.objects().len()).any(|id| is_tensor(pickle, id)) {
            return no_model();
        }
        let is_state_dict = |id| {
            let first = pickle.entries(id).and_then(|mut entries| entries.next());
            first.is_some_and(|(_, value)| is_tensor(pickle, value))
        };
        self.state_dict(likeliest_key(pickle, is_state_dict), pickler)
    }

    /// The same for a plain pickle of which only the start is known.
    pub fn unparsed_pickle(&self, start: &[u8]) -> Error {
        let mentions = |word: &[u8]| start.windows(word.len()).any(|window| window == word);
        if mentions(b"_modules") {
            self.module(None, Pickler::Plain)
        } else if mentions(b"torch._utils") {
            self.state_dict(None, Pickler::Plain)
        } else {
            no_model()
        }
    }

    fn load(&self, key: Option<&str>, pickler: Pickler, weights_only: bool) -> String {
        let file = &self.file;
        let item = key.map_or(String::new(), |key| format!("[{}]", literal(key)));
        match pickler {
            Pickler::Plain => format!("pickle.load(open({file}, \"rb\")){item}"),
            Pickler::Torch if weights_only => {
                format!("torch.load({file}, map_location=\"cpu\", weights_only=True){item}")
            }
            Pickler::Torch | Pickler::LegacyTorch => {
                format!("torch.load({file}, map_location=\"cpu\", weights_only=False){item}")
            }
        }
    }

    fn state_dict(&self, key: Option<&str>, pickler: Pickler) -> Error {
        let what = if key.is_some() {
            "a training checkpoint"
        } else {
            "a state_dict"
        };
        // A checkpoint often holds settings of the user's own classes, which `weights_only` refuses.
        let weights_only = key.is_none() && pickler == Pickler::Torch;
        let load = format!(
            "weights = {}{}",
            self.load(key, pickler, weights_only),
            if weights_only { "" } else { TRUST }
        );
        refusal(
            &format!("this is {what}: it holds weights, but not the network that uses them"),
            &[
                imports(pickler),
                BUILD,
                &load,
                "model.load_state_dict(weights)",
                EXAMPLE,
                EXPORT,
            ],
        )
    }

    fn module(&self, key: Option<&str>, pickler: Pickler) -> Error {
        let load = format!("model = {}.float(){TRUST}", self.load(key, pickler, false));
        refusal(
            "this is a pickled Python module, which cannot be loaded without its classes",
            &[imports(pickler), &load, EXAMPLE, EXPORT],
        )
    }

    pub fn torchscript(&self) -> Error {
        refusal(
            "this is a TorchScript file, which qlower does not read and `torch.export.export` does not accept",
            &[
                "import torch",
                "from torch._export.converter import TS2EPConverter",
                "from torch.jit._serialization import load  # torch.jit.load, which new versions hide",
                &format!("model = load({}, map_location=\"cpu\").eval()", self.file),
                EXAMPLE,
                r#"torch.export.save(TS2EPConverter(model, example).convert(), "exported.pt2")"#,
            ],
        )
    }

    pub fn safetensors(&self) -> Error {
        refusal(
            "this is a plain safetensors file: it holds weights, but not the network that uses them",
            &[
                "import torch",
                "from safetensors.torch import load_model",
                BUILD,
                &format!("load_model(model, {})", self.file),
                EXAMPLE,
                EXPORT,
            ],
        )
    }

    pub fn compiled_package(&self) -> Error {
        refusal(
            "this package holds only code compiled by AOTInductor, and not the graph that it came from",
            &[
                "import torch",
                "model = MyModel()  # the network that was compiled, with its weights",
                EXAMPLE,
                EXPORT,
            ],
        )
    }
}

const TRUST: &str = "  # only if you trust the file";

fn no_model() -> Error {
    Error::wrong_format(
        "this is a Python pickle with no PyTorch model in it; give the file that `torch.export.save` wrote",
    )
}

fn imports(pickler: Pickler) -> &'static str {
    match pickler {
        Pickler::Torch | Pickler::LegacyTorch => "import torch",
        Pickler::Plain => "import pickle, torch",
    }
}

/// The key of the root dictionary under which the model is most likely to be.
fn likeliest_key<'a>(pickle: &Pickle<'a>, fits: impl Fn(Id) -> bool) -> Option<&'a str> {
    const USUAL: [&str; 4] = ["state_dict", "model_state_dict", "model", "net"];
    let rank = |key: &&str| {
        USUAL
            .iter()
            .position(|usual| usual == key)
            .unwrap_or(USUAL.len())
    };
    pickle
        .entries(pickle.root)?
        .filter(|&(_, value)| fits(value))
        .map(|(key, _)| key)
        .min_by_key(rank)
}

fn refusal(what: &str, python: &[&str]) -> Error {
    Error::wrong_format(format!(
        "{what}. Run this in Python, then give qlower exported.pt2:\n\n    {}",
        python.join("\n    ")
    ))
}

/// A Python string literal, so that no name from a file can become code.
fn literal(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => {
                quoted.push_str(&format!("\\x{:02x}", u32::from(character)))
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
