//! The engines that run whole models.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    /// PyTorch in float, channels last.
    TorchFloat,
    /// PyTorch's `quantize_dynamic`, for transformers.
    TorchDynamic,
    /// ONNX Runtime in float.
    OrtFloat,
    /// ONNX Runtime's fastest int8, which can saturate on AVX2.
    OrtInt8,
    /// The same file in ONNX Runtime's exact mode.
    OrtExact,
    /// ONNX Runtime's dynamic int8.
    OrtDynamic,
    /// OpenVINO, quantized by NNCF.
    OpenvinoInt8,
    /// OpenVINO on int8 weights, with activations quantized at run time; for transformers.
    OpenvinoDynamic,
    /// XNNPACK through ExecuTorch. It needs a second Python environment, so it runs only when named.
    XnnpackInt8,
    /// qlower on the float model. For exported models it runs only when named.
    QlowerFloat,
    /// qlower on what `qlower quantize` makes with default options.
    Qlower,
    /// qlower on what `qlower quantize --effort high` makes. It runs only when it or `accuracy` is named.
    QlowerHigh,
    /// qlower on what `qlower quantize --dynamic` makes.
    QlowerDynamic,
    /// qlower on what `qlower lower` makes of the per-tensor PT2E model.
    QlowerPt2e,
}

impl Engine {
    /// The exported file that the engine starts from.
    pub fn source(self) -> &'static str {
        match self {
            Self::TorchFloat
            | Self::QlowerFloat
            | Self::Qlower
            | Self::QlowerHigh
            | Self::QlowerDynamic => "float.pt2",
            Self::TorchDynamic => "torch_dynamic.pt",
            Self::OrtDynamic => "ort_dynamic.onnx",
            Self::OpenvinoDynamic => "openvino_dynamic.xml",
            Self::QlowerPt2e => "pt2e.pt2",
            Self::OrtFloat => "float.onnx",
            Self::OrtInt8 | Self::OrtExact => "ort_int8.onnx",
            Self::OpenvinoInt8 => "openvino_int8.xml",
            Self::XnnpackInt8 => "xnnpack_int8.pte",
        }
    }

    pub fn is_peer(self) -> bool {
        !self.to_string().starts_with("qlower")
    }

    pub fn is_int8_peer(self) -> bool {
        self.is_peer() && !matches!(self, Self::TorchFloat | Self::OrtFloat)
    }

    /// Whether it runs such a model. Two peers quantize only linear layers at run time, and
    /// PT2E's tutorial is for convolutions.
    pub fn suits(self, transformer: bool) -> bool {
        match self {
            Self::TorchDynamic | Self::OpenvinoDynamic => transformer,
            Self::XnnpackInt8 | Self::QlowerPt2e => !transformer,
            _ => true,
        }
    }

    /// The bundled model comes in float only, and runs without Python.
    pub fn runs_bundled(self) -> bool {
        matches!(self, Self::QlowerFloat | Self::Qlower | Self::QlowerDynamic)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
