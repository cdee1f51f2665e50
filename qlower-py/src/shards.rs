//! Calibration on data that lies in other processes.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use qlower::{Error, Pass, QuantizeError, Statistics, measure_shard};

use crate::data::Data;
use crate::model::{Model, Options};
use crate::progress::{self, Interruption};
use crate::session::Settings;

/// Quantizes with `measure(stage, request)`, which gives what [`measure_shards`] made of the request in each worker.
#[pyfunction]
pub fn quantize_sharded(
    model: &Model,
    measure: Py<PyAny>,
    options: &Options,
    report: &Bound<'_, PyAny>,
) -> PyResult<Model> {
    let interruption = Interruption::default();
    let mut gather = |pass: &Pass| {
        let (request, mut answers) = (pass.to_bytes()?, Vec::<PyBackedBytes>::new());
        let ask = |py: Python<'_>| {
            answers = measure
                .call1(py, (pass.stage(), PyBytes::new(py, &request)))?
                .extract(py)?;
            Ok(())
        };
        if interruption.raised_by(ask) {
            return Err(Error::Cancelled);
        }
        merged(
            answers
                .iter()
                .map(|answer| Ok(Statistics::from_bytes(answer)?)),
        )
    };
    let outcome = progress::call(report, |report| {
        model.0.quantize_sharded(&mut gather, &options.0, report)
    });
    interruption.or(outcome).map(Model)
}

/// One worker's answer to a request of [`quantize_sharded`].
#[pyfunction]
pub fn measure_shards<'py>(
    request: &[u8],
    shards: Vec<PyRef<'_, Data>>,
    settings: &Settings,
    report: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let shards: Vec<&Data> = shards.iter().map(|shard| &**shard).collect();
    let answer = progress::call(report, |report| {
        let pass = Pass::from_bytes(request)?;
        let measure = |&shard: &&Data| measure_shard(&pass, shard, &settings.session, report);
        Ok(merged(shards.iter().map(measure))?.to_bytes()?)
    })?;
    Ok(PyBytes::new(report.py(), &answer))
}

fn merged(
    mut parts: impl Iterator<Item = qlower::Result<Statistics>>,
) -> qlower::Result<Statistics> {
    let first = parts.next().ok_or(QuantizeError::NoSamples)??;
    parts.try_fold(first, |mut whole, part| {
        Ok(whole.merge(&part?).map(|()| whole)?)
    })
}
