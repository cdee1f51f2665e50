//! The ways from a source model to a `.qmodel`.

mod annotate;

use std::io::Cursor;

use anyhow::Result;
use qlower::data::Dataset;
use qlower::qformats::{Limits, onnx, read_model};
use qlower::{Model, QuantizeOptions, SessionOptions, State};

use crate::corpus::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// As it is loaded.
    Float,
    /// Calibrated by `quantize`, with no search.
    Quantized,
    /// The same with the search, as by default.
    Searched,
    /// After `lower`. A float model first gets a quantize and a dequantize after every operator.
    Lowered,
    /// Quantized with no data.
    Dynamic,
    /// With 4-bit weights, calibrated and searched.
    FourBits,
    /// The same with no data.
    FourBitsWithoutData,
    /// Quantized, exported to ONNX, imported and lowered.
    Onnx,
}

impl Form {
    /// For a float model with weights.
    pub const USUAL: &[Self] = &[Self::Float, Self::Quantized, Self::Lowered, Self::Dynamic];

    pub fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::Quantized => "quantized",
            Self::Searched => "searched",
            Self::Lowered => "lowered",
            Self::Dynamic => "dynamic",
            Self::FourBits => "four-bits",
            Self::FourBitsWithoutData => "four-bits-without-data",
            Self::Onnx => "onnx",
        }
    }

    /// Whether making it runs the model, so that the backend and the threads could matter.
    pub fn runs_the_model(self) -> bool {
        matches!(self, Self::Quantized | Self::Searched | Self::FourBits)
    }

    pub fn make(self, case: &Case, source: &Model, session: &SessionOptions) -> Result<Model> {
        let mut options = QuantizeOptions::default();
        if matches!(self, Self::FourBits | Self::FourBitsWithoutData) {
            options.weights = 4;
        }
        Ok(match self {
            Self::Float => source.clone(),
            Self::Quantized | Self::Searched | Self::FourBits => {
                options.range = case.range;
                options.search = self != Self::Quantized;
                options.session = session.clone();
                let data = Dataset::from_tensors(case.calibration.clone(), source.graph())?;
                source.quantize(&data, &options)?
            }
            Self::Lowered if source.state() == State::Float => {
                Model::from_graph(annotate::every_value(source.graph())?)?.lower()?
            }
            Self::Lowered => source.lower()?,
            Self::Dynamic | Self::FourBitsWithoutData => source.quantize_dynamic(&options)?,
            Self::Onnx => {
                let mut file = Cursor::new(Vec::new());
                onnx::write(
                    Self::Quantized.make(case, source, session)?.graph(),
                    &mut file,
                )?;
                file.set_position(0);
                Model::from_graph(read_model(file, &Limits::default())?.0)?.lower()?
            }
        })
    }
}
