//! The command line of `bench-matrix`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::engine::Engine;
use super::worker::Schedule;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Operators by shapes by backends.
    Operators,
    /// `quantize_per_tensor` and `dequantize_per_tensor`, against a plain copy.
    Slices,
    /// Every feature through the command, Rust and Python, beside its peers (needs --peers).
    Breadth,
    /// Whole models at batch 1.
    Models,
    /// qlower alone at batch 32 and at ten times the pixels (needs --peers, for the models).
    Scaling,
    /// Each engine's logits against float's (needs --peers and --images). With --images, `models` includes it.
    Accuracy,
}

#[derive(Args)]
pub struct Options {
    /// Export the full-size models, and run PyTorch, ONNX Runtime and OpenVINO beside qlower.
    #[arg(long)]
    pub peers: bool,
    /// Run only these parts.
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Run only these models: fashion (the bundled one), or those in tools/bench/models.py.
    #[arg(long, value_delimiter = ',')]
    pub models: Vec<String>,
    /// Run only these engines.
    #[arg(long, value_delimiter = ',')]
    pub engines: Vec<Engine>,
    /// Thread counts for whole models.
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    pub threads: Vec<NonZeroUsize>,
    /// The backend to run; OpenVINO is held to the same instructions [default: the best one for models; all but the reference for operators].
    #[arg(long)]
    pub backend: Option<String>,
    /// Draws the shapes of `breadth`.
    #[arg(long, default_value_t = 0)]
    pub seed: u32,
    /// Run only the operators, and the races of `breadth`, whose name or shape contains this text.
    #[arg(long, value_name = "TEXT")]
    pub operators: Option<String>,
    #[command(flatten)]
    pub schedule: Schedule,
    /// Write the JSON here [default: target/bench-matrix/results.json].
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Use this `qlower` binary instead of building one.
    #[arg(long, value_name = "FILE")]
    pub qlower: Option<PathBuf>,
    /// Build, export and quantize what the run needs, keep the peers' logits, and time nothing.
    #[arg(long)]
    pub prepare_only: bool,

    /// Use this interpreter, which has tools/bench/requirements.txt, instead of an environment under target/.
    #[arg(long, requires = "peers", value_name = "FILE")]
    pub python: Option<PathBuf>,
    /// The same for xnnpack-int8, with tools/bench/requirements-xnnpack.txt.
    #[arg(long, requires = "peers", value_name = "FILE")]
    pub xnnpack_python: Option<PathBuf>,
    /// A folder with calib/ and eval/ photographs [default: synthetic images, good for speed only].
    #[arg(long, requires = "peers", value_name = "FOLDER")]
    pub images: Option<PathBuf>,
    /// Keep the exported models here [default: target/bench-matrix/models].
    #[arg(long, requires = "peers", value_name = "FOLDER")]
    pub cache: Option<PathBuf>,
    /// Height and width of the exported models' input.
    #[arg(long, requires = "peers", default_value_t = 224)]
    pub size: u32,
    /// How many images calibrate each engine [default: all of calib/, or 16 synthetic ones].
    #[arg(long, requires = "peers", value_name = "COUNT")]
    pub calib_count: Option<u32>,
    /// Time the models on the photographs, but leave out their accuracy, which takes longest.
    #[arg(long, requires = "images")]
    no_accuracy: bool,
    /// Merge the results into tools/bench/results/CPU.json, and update the manual's tables.
    #[arg(long, requires = "images", value_name = "CPU")]
    pub record: Option<String>,
}

impl Options {
    pub fn runs(&self, part: Part) -> bool {
        self.parts.contains(&part)
            || match part {
                Part::Accuracy => {
                    self.images.is_some() && !self.no_accuracy && self.runs(Part::Models)
                }
                _ => self.parts.is_empty(),
            }
    }

    /// Whether `engine` was named, or with no names is among the usual ones.
    pub fn wants(&self, engine: Engine, is_bundled: bool) -> bool {
        match engine {
            _ if !self.engines.is_empty() => self.engines.contains(&engine),
            Engine::QlowerFloat => is_bundled,
            Engine::QlowerHigh => self.parts.contains(&Part::Accuracy),
            Engine::XnnpackInt8 => false,
            _ => true,
        }
    }

    /// oneDNN's name for the instruction set of the chosen backend, where that may be less than the CPU's.
    pub fn peer_instructions(&self) -> Option<&'static str> {
        match self.backend.as_deref()? {
            "avx2" => Some("AVX2"),
            "avx-vnni" => Some("AVX2_VNNI"),
            _ => None,
        }
    }

    /// What a table must say of the peers when qlower is held to a backend.
    pub fn caveat(&self) -> String {
        let held = self.peer_instructions().filter(|_| self.peers);
        held.map_or(String::new(), |set| {
            format!(" qlower and OpenVINO's layers with weights are held to {set}. ONNX Runtime and XNNPACK cannot be, and use all that the CPU has.")
        })
    }

    /// What was asked for by name, but would be left out without `--peers`.
    pub fn lacks_peers_for(&self) -> Option<String> {
        if self.peers {
            return None;
        }
        let part = [(Part::Scaling, "scaling"), (Part::Breadth, "breadth")]
            .into_iter()
            .find_map(|(part, name)| self.parts.contains(&part).then(|| name.to_owned()));
        let model = self
            .models
            .iter()
            .find(|name| *name != super::subject::BUNDLED);
        let engine = self.engines.iter().find(|engine| !engine.runs_bundled());
        part.or(model.cloned()).or(engine.map(Engine::to_string))
    }
}
