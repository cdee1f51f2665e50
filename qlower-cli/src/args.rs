//! The command line. The doc comments here are its help.

mod description;
mod engine;
mod generation;
mod pixels;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use qlower::CompareOptions;
use serde::Serialize;

use crate::commands::ShapeArg;
use crate::limits::Limit;
use description::{Description, Naming};
use engine::Engine;
pub use generation::Generate;
use pixels::{Pixels, Preprocess};

/// Turns a PyTorch or ONNX model into a small, fast int8 model that gives the same bits on every CPU
#[derive(Parser)]
#[command(
    name = "qlower",
    bin_name = "qlower",
    version,
    after_help = "\
Examples:
  qlower quantize resnet18.pt2 --calib images/ --preprocess imagenet -o r18.qmodel
  qlower lower resnet18_pt2e.pt2 -o r18.qmodel
  qlower compare resnet18.pt2 r18.qmodel --data photos/ --html report.html
  qlower run r18.qmodel --input photo.jpg --top 5

A .pt2 file comes from torch.export.save(torch.export.export(model.eval(), (x,)), \"model.pt2\")."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Change a limit on files or memory, such as nodes=5000 or arena_bytes=32G; can be repeated
    #[arg(
        long,
        global = true,
        value_name = "NAME=VALUE",
        help_heading = "Limits"
    )]
    pub limit: Vec<Limit>,
}

impl Command {
    /// The file that it writes.
    pub fn output_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Quantize(Quantize { output, .. }) | Self::Export(Export { output, .. }) => {
                Some(output)
            }
            Self::Lower(Lower { saving, .. }) | Self::Set(Set { saving, .. }) => {
                Some(&mut saving.output)
            }
            Self::Run(run) => run.output.as_mut(),
            Self::Compare(compare) => compare.html.as_mut(),
            Self::Bench(_)
            | Self::Generate(_)
            | Self::Inspect(_)
            | Self::Backends { .. }
            | Self::Completions { .. } => None,
        }
    }

    /// The files that it reads, if it also writes.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let paths = match self {
            Self::Quantize(it) => vec![
                Some(&it.model),
                it.calib.as_ref(),
                it.config.as_ref(),
                it.description.naming.classes.as_ref(),
            ],
            Self::Lower(Lower { model, saving }) | Self::Set(Set { model, saving }) => {
                vec![Some(model), saving.description.naming.classes.as_ref()]
            }
            Self::Run(it) => vec![Some(&it.model), Some(&it.input), it.naming.classes.as_ref()],
            Self::Compare(it) => vec![Some(&it.float), Some(&it.data)],
            Self::Export(it) => vec![Some(&it.model)],
            _ => Vec::new(),
        };
        let paths = Vec::from_iter(paths.into_iter().flatten().cloned());
        let in_folder = paths.first().map(|model| crate::hub::files(model));
        [in_folder.unwrap_or_default(), paths].concat()
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Quantize a float model to int8, with ranges taken from sample data or at run time
    Quantize(Quantize),
    /// Turn a model that PT2E or ONNX tools have quantized into a real integer model, keeping its scales
    Lower(Lower),
    /// Copy a model with other class names, metadata or preprocessing
    Set(Set),
    /// Run a model, float or quantized, and print its predictions or save its outputs
    Run(Run),
    /// Write text with a language model
    Generate(Generate),
    /// Time a model
    Bench(Bench),
    /// Show a model's inputs, outputs, size and layers, and what runs in float
    Inspect(Inspect),
    /// Compare a quantized model with its float original: size, speed, agreement and error by layer
    Compare(Compare),
    /// Write a model as standard QDQ ONNX, for ONNX Runtime or OpenVINO
    Export(Export),
    /// List the kernels that this CPU can run, and the default
    #[command(after_help = "Example:\n  qlower backends --check")]
    Backends {
        /// Also test that each gives the reference's bits on this CPU
        #[arg(long)]
        check: bool,
    },
    /// Print a script that completes qlower's commands in a shell
    #[command(after_help = "Example:\n  source <(qlower completions bash)")]
    Completions {
        /// The shell to write for
        shell: clap_complete::Shell,
    },
}

// It serializes as the changes that it makes to a file of options.
#[derive(Args, Serialize)]
#[command(after_help = "\
Examples:
  qlower quantize resnet18.pt2 --calib images/ --preprocess imagenet -o r18.qmodel
  qlower quantize faces.pt2 --calib faces/ --mean 0.5 --std 0.5 --resize 112 -o faces.qmodel
  qlower quantize two_inputs.pt2 --calib samples.npz -o model.qmodel
  qlower quantize resnet50.pt2 --calib photos.npy --effort high --min-sqnr 35 -o r50.qmodel
  qlower quantize mobilenet.pt2 --dynamic -o mobilenet.qmodel
  qlower quantize google/vit-base-patch16-224 --calib photos/ -o vit.qmodel")]
#[command(mut_group("Pixels", |group| group.requires("calib")))]
pub struct Quantize {
    /// A float model (.pt2 or .onnx); with the Python package, also a Hugging Face or timm model's name or folder
    #[serde(skip)]
    pub model: PathBuf,
    /// Typical inputs, about 100: a .npy, a .npz, or a folder of those or of images
    #[arg(long, value_name = "DATA")]
    #[serde(skip)]
    pub calib: Option<PathBuf>,
    /// Take each layer's input range at run time. This needs no data, but is measured and improved with it
    #[arg(long, num_args = 0, default_missing_value = "true")]
    #[arg(conflicts_with_all = ["observer", "percentile"])]
    pub dynamic: Option<bool>,
    /// The bits of the weights of linear layers and embeddings: 8, or 4 in blocks, which needs no data but gains much by it [default: 8]
    #[arg(long, value_name = "BITS")]
    pub weights: Option<u8>,
    /// The .qmodel file to write
    #[arg(short, long, value_name = "FILE")]
    #[serde(skip)]
    pub output: PathBuf,
    /// How each activation's range is chosen [default: mse]
    #[arg(long, value_name = "METHOD")]
    pub observer: Option<Observer>,
    /// The share of values, in percent, that `--observer percentile` keeps [default: 99.99]
    #[arg(long, value_name = "PERCENT", value_parser = finite)]
    pub percentile: Option<f64>,
    /// Give each weight tensor one scale, instead of one for each output channel
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub per_tensor: Option<bool>,
    /// How much time goes into rounding the weights [default: normal]
    #[arg(long, value_name = "LEVEL", help_heading = ACCURACY)]
    pub effort: Option<Effort>,
    /// Leave a module in float, by its path, such as `head` or `layer4.*.conv2`; may be repeated
    #[arg(long, value_name = "PATTERN", help_heading = ACCURACY)]
    pub keep_float: Option<Vec<String>>,
    /// In place of the default target: reach this signal-to-noise ratio on the data
    #[arg(long, value_name = "DB", value_parser = finite, help_heading = ACCURACY)]
    pub min_sqnr: Option<f64>,
    /// In place of the default target: keep the KL divergence of scores within this
    #[arg(long, value_name = "NATS", value_parser = finite, allow_negative_numbers = true)]
    #[arg(help_heading = ACCURACY)]
    pub max_kl: Option<f64>,
    /// In place of the default target: lose at most so many points of top-1; needs labels
    #[arg(long, value_name = "POINTS", value_parser = finite, allow_negative_numbers = true)]
    #[arg(help_heading = ACCURACY)]
    pub max_drop: Option<f64>,
    /// Measure only these outputs, by name, with commas between [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = ACCURACY)]
    pub outputs: Option<Vec<String>>,
    /// Do not raise the precision of any layer, however poor the result
    #[arg(long = "no-search", num_args = 0, default_missing_value = "false")]
    #[arg(help_heading = ACCURACY)]
    pub search: Option<bool>,
    /// Do not rescale channels between layers
    #[arg(long = "no-equalize", num_args = 0, default_missing_value = "false")]
    #[arg(help_heading = ACCURACY)]
    pub equalize: Option<bool>,
    /// Do not correct biases for the mean error that rounding causes
    #[arg(
        long = "no-bias-correction",
        num_args = 0,
        default_missing_value = "false"
    )]
    #[arg(help_heading = ACCURACY)]
    pub bias_correction: Option<bool>,
    /// Take options from a TOML file, under the names of their flags; flags override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    pub engine: Engine,
    #[command(flatten)]
    #[serde(skip)]
    pub pixels: Pixels,
    #[command(flatten)]
    #[serde(skip)]
    pub description: Description,
}

const ACCURACY: &str = "Accuracy";

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// Seconds: the errors of each filter add up to nothing
    Normal,
    /// Up to minutes: the errors cancel on the calibration data
    High,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Observer {
    /// From the least value seen to the greatest
    #[value(name = "minmax")]
    MinMax,
    /// The least squared error over a histogram
    Mse,
    /// All but the rarest values
    Percentile,
    /// The least loss of information over a histogram
    Entropy,
}

#[derive(Args)]
#[command(after_help = "Example:\n  qlower lower resnet18_pt2e.pt2 -o r18.qmodel")]
pub struct Lower {
    /// A model with quantize and dequantize nodes, such as convert_pt2e's result in a .pt2, or a quantized .onnx
    pub model: PathBuf,
    #[command(flatten)]
    pub saving: Saving,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  qlower set r18.qmodel --classes names.txt --metadata licence=MIT -o named.qmodel"
)]
pub struct Set {
    /// A model (.qmodel, .pt2 or .onnx)
    pub model: PathBuf,
    #[command(flatten)]
    pub saving: Saving,
}

#[derive(Args)]
pub struct Saving {
    /// The .qmodel file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub images: Preprocess,
    #[command(flatten)]
    pub description: Description,
}

#[derive(Args)]
#[command(after_help = "Example:\n  qlower export r18.qmodel -o r18.onnx")]
pub struct Export {
    /// A model (.qmodel, .pt2 or .onnx)
    pub model: PathBuf,
    /// The .onnx file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Write the bodies of users' operators in their place, instead of as functions
    #[arg(long)]
    pub inline: bool,
    /// Leave weights signed: faster in other runtimes, but it can be wrong on x86 without VNNI
    #[arg(long)]
    pub signed_weights: bool,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  qlower run r18.qmodel --input photo.jpg --top 5
  qlower run r18.qmodel --input photos/ -o classes.csv
  qlower run r18.qmodel --input x.npy -o y.npy
  qlower run r18.qmodel --input photos/ -o logits.npy
  qlower run two_outputs.qmodel --input samples.npz -o outputs.npz")]
pub struct Run {
    /// A model (.qmodel, .pt2 or .onnx)
    pub model: PathBuf,
    /// A .npy, a .npz, an image, or a folder of those; with labels, top-1 accuracy is printed
    #[arg(short, long, value_name = "DATA")]
    pub input: PathBuf,
    /// The file to write: .npy, .npz for an array for each output, or .csv for a row for each sample
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Give each sample's N best classes, with their probabilities [default without -o: 5 for one sample, else 1]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    pub top: Option<usize>,
    /// Cut the samples into runs of the model's fixed batch, and pad the last with repeats, even
    /// though that changes the results of operators that mix samples
    #[arg(long = "loop")]
    pub loops: bool,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub pixels: Pixels,
    #[command(flatten)]
    pub naming: Naming,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  qlower bench r18.qmodel --threads 1
  qlower bench r18.qmodel --input images/ --profile
  qlower bench unet.qmodel --shape 1x3x512x512 --json")]
pub struct Bench {
    /// A model (.qmodel, .pt2 or .onnx)
    pub model: PathBuf,
    /// Also show each layer's time, kernel, speed and share of the CPU's ceiling
    #[arg(long)]
    pub profile: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Time on real data, as speed can depend on the values [default: seeded noise, picture-like for images]
    #[arg(short, long, value_name = "DATA")]
    pub input: Option<PathBuf>,
    /// Samples in each run [default: 1]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    pub batch: Option<usize>,
    /// An input's whole shape, such as 1x3x224x224; NAME=SHAPE where there are several
    #[arg(long, conflicts_with_all = ["batch", "input"])]
    pub shape: Vec<ShapeArg>,
    /// How long to measure
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub time: Duration,
    /// Measure this many runs instead
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = at_least_one())]
    pub runs: Option<usize>,
    /// Runs before measuring [default: as many as fit in 0.2 seconds]
    #[arg(long, value_name = "N")]
    pub warmup: Option<usize>,
    /// For each line of standard input, run for that many milliseconds and print the times
    #[arg(long, hide = true, conflicts_with = "profile")]
    pub paced: bool,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub pixels: Pixels,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  qlower inspect r18.qmodel\n  qlower inspect r18.qmodel --dot | dot -Tsvg > r18.svg"
)]
pub struct Inspect {
    /// A model (.qmodel, .pt2 or .onnx)
    pub model: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print the graph instead: a line for each value, with grids, attributes and bodies
    #[arg(long, conflicts_with = "json")]
    pub graph: bool,
    /// Print the graph instead, in Graphviz's DOT
    #[arg(long, conflicts_with_all = ["json", "graph"])]
    pub dot: bool,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  qlower compare resnet18.pt2 r18.qmodel --data photos/ --html report.html
  qlower compare resnet18.pt2 r18.qmodel --data x.npy --labels labels.txt
  qlower compare bert.onnx bert_int8.onnx --data tokens.npz --json")]
pub struct Compare {
    /// The float model (.pt2 or .onnx)
    pub float: PathBuf,
    /// What `quantize` or `lower` made of it, or a .pt2 or .onnx that another tool quantized
    pub quantized: PathBuf,
    /// Inputs, at best others than those that calibrated: a .npy, a .npz, or a folder of those or of images
    #[arg(long, value_name = "DATA")]
    pub data: PathBuf,
    /// Also write a self-contained page, with charts and histograms
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Measure only these outputs, by name, with commas between [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub outputs: Vec<String>,
    /// How many of the samples measure each layer; 0 for none. Outputs are measured on all
    #[arg(long, value_name = "N", default_value_t = CompareOptions::default().layer_samples)]
    pub layer_samples: usize,
    /// Suggest nothing, which saves quantizing the model again to measure each suggestion
    #[arg(long)]
    pub no_advice: bool,
    /// How long to time the models; 0 leaves times out
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    pub time: Duration,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub pixels: Pixels,
}

fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, such as 0.5")
}

/// JSON would take any other number for absent.
fn finite(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or("expected a finite number")
}
