//! Calibration on shards, with passes and statistics sent as bytes.

use std::ops::ControlFlow;

use qlower::data::Dataset;
use qlower::{Error, Pass, QuantizeError, QuantizeOptions, SessionOptions, Statistics, Tensor};

use crate::support::*;

fn on_worker(pass: &[u8], shard: &Tensor) -> qlower::Result<Vec<u8>> {
    let pass = Pass::from_bytes(pass)?;
    let data = Dataset::from_tensors(vec![shard.clone()], pass.graph())?;
    let options = SessionOptions::default().with_backend("portable");
    let seen = qlower::measure_shard(&pass, &data, &options, &mut |_| ControlFlow::Continue(()))?;
    Ok(seen.to_bytes()?)
}

#[test]
fn shards_in_any_order_give_the_file_of_one_process() {
    let (model, x) = (resnet(None), images(1, 100));
    let shards = [rows(&x, 33..100), rows(&x, [0]), rows(&x, (1..33).rev())];
    let mut measure = |pass: &Pass| {
        let bytes = pass.to_bytes()?;
        let mut merged = Statistics::from_bytes(&on_worker(&bytes, &shards[0])?)?;
        for shard in &shards[1..] {
            merged.merge(&Statistics::from_bytes(&on_worker(&bytes, shard)?)?)?;
        }
        Ok(merged)
    };
    let plain = quantize(&model, &x).summary().sqnr_db.unwrap();
    for toml in [
        String::new(),
        format!("effort = 'high'\nmin-sqnr = {}", plain + 4.0),
    ] {
        let mut options = QuantizeOptions::from_toml(&toml).unwrap();
        let sharded =
            model.quantize_sharded(&mut measure, &options, &mut |_| ControlFlow::Continue(()));
        let sharded = sharded.unwrap();
        assert_eq!(
            sharded.summary().accuracy.unwrap().raised.is_some(),
            options.min_sqnr.is_some()
        );
        for threads in [1, 3] {
            options.session.threads = Some(threads);
            let whole = try_quantize(&model, std::slice::from_ref(&x), &options).unwrap();
            assert!(
                file(&sharded) == file(&whole),
                "{toml} with {threads} threads"
            );
        }
    }
}

#[test]
fn damaged_statistics_and_those_of_another_pass_are_refused() {
    let (model, x) = (resnet(None), images(1, 4));
    let mut first = None;
    let mut stale = |pass: &Pass| {
        let bytes = first.get_or_insert(on_worker(&pass.to_bytes()?, &x)?);
        Ok(Statistics::from_bytes(bytes)?)
    };
    let options = QuantizeOptions::default();
    let result = model.quantize_sharded(&mut stale, &options, &mut |_| ControlFlow::Continue(()));
    assert!(matches!(
        result,
        Err(Error::Quantize(QuantizeError::ForeignStatistics))
    ));
    let mut bytes = first.unwrap();
    bytes[20] ^= 1;
    assert!(matches!(
        Statistics::from_bytes(&bytes),
        Err(QuantizeError::ForeignStatistics)
    ));
}
