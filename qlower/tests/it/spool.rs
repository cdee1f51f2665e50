//! Data that can be read only once.

use qlower::data::{Sample, Source, Spool};
use qlower::{Model, QuantizeOptions, Tensor};

use crate::support::*;

#[test]
fn passes_give_back_every_sample_even_when_they_interleave() {
    let sample = |index: usize| {
        let ids = Tensor::new([1, index], vec![i64::MIN; index]).unwrap();
        let mut sample = Sample::new(format!("é{index}"), vec![ids, Tensor::scalar(true)]);
        sample.label = (index > 0).then_some(index as i64);
        sample
    };
    let mut spool = Spool::new().unwrap();
    for index in 0..5 {
        spool.push(&sample(index)).unwrap();
        assert_eq!(spool.samples().next().unwrap().unwrap(), sample(0));
    }
    let pairs = spool.samples().zip(spool.samples().skip(1));
    let pairs: Vec<_> = pairs.map(|(a, b)| [a.unwrap(), b.unwrap()]).collect();
    assert_eq!(
        pairs,
        (0..4)
            .map(|i| [sample(i), sample(i + 1)])
            .collect::<Vec<_>>()
    );
}

#[test]
fn spooled_samples_give_the_same_file() {
    let (model, x) = (resnet(None), images(1, 5));
    let mut spool = Spool::new().unwrap();
    for index in 0..5 {
        spool
            .push(&Sample::new("", vec![rows(&x, [index])]))
            .unwrap();
    }
    let bytes = model
        .quantize(&spool, &QuantizeOptions::default())
        .unwrap()
        .to_bytes()
        .unwrap();
    assert_eq!(bytes, file(&quantize(&model, &x)));
    assert_eq!(file(&Model::from_bytes(&bytes).unwrap()), bytes);
}
