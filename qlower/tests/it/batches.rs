//! Models that were exported at one batch size, used at another.

use qlower::qgraph::{Binary, Dim, Op};
use qlower::{DType, Error, Model, QuantizeOptions, SessionOptions, Tensor};

use crate::support::*;

/// Two layers on samples of 6 values. In between, the batch moves off the first axis and meets a
/// constant of its own size, which keeps it from being freed although no samples are mixed.
pub fn tied_to(batch: usize) -> Model {
    let mut net = Net::default();
    let x = net.fixed_input("x", &[batch, 4, 6]);
    let swap = Op::Permute {
        axes: vec![1, 0, 2],
    };
    let x = net.op("swap", swap.clone(), &[x]);
    let x = net.linear("hidden", x, 6);
    let x = net.relu(x);
    let shift = net.constant(tensor(
        &[batch, 6],
        &[0.1, 0.2, 0.3, 0.4, 0.5, 0.6].repeat(batch),
    ));
    let x = net.add("shift", x, shift);
    let y = net.linear("head", x, 3);
    let y = net.op("swap", swap, &[y]);
    net.finish(&[y])
}

fn grids(model: &Model) -> Vec<qlower::qgraph::Quantization> {
    let mut ops: Vec<Op> = model
        .graph()
        .nodes()
        .iter()
        .map(|node| node.op.clone())
        .collect();
    let grids = ops.iter_mut().flat_map(Op::quantizations_mut);
    grids.map(|grid| grid.clone()).collect()
}

#[test]
fn a_fixed_batch_is_freed_where_samples_are_independent() {
    let (model, x) = (resnet(Some(4)), images(1, 7));
    assert_eq!(model.fixed_batch(), None);
    let quantized = quantize(&model, &x);
    assert_eq!(file(&quantized), file(&quantize(&resnet(None), &x)));
    let together = run(&quantized, &x);
    for index in 0..7 {
        assert_eq!(
            run(&quantized, &rows(&x, [index])),
            rows(&together, [index])
        );
    }
}

#[test]
fn a_batch_that_stays_fixed_is_looped_over_and_padded() {
    let model = tied_to(4);
    assert_eq!(model.fixed_batch(), Some(4));
    assert!(model.summary().notices[0].contains("fixed at 4"));
    for samples in [1, 4, 8, 11] {
        let x = uniform(1, &[samples, 4, 6], -1.0, 1.0);
        assert_eq!(run(&model, &x), run(&tied_to(samples), &x));
    }
    let session = model.session(&SessionOptions::default()).unwrap();
    assert_eq!(session.notice(4), None);
    assert!(session.notice(8).unwrap().ends_with("runs 2 times"));
    assert!(
        session
            .notice(11)
            .unwrap()
            .contains("3 times, and the last batch is padded")
    );
}

#[test]
fn padding_is_in_no_statistic() {
    // One sample of five is five times wider. Counted again as padding, it would be over half
    // of the values, and move the percentile.
    let parts = [
        uniform(1, &[4, 4, 6], -1.0, 1.0),
        uniform(2, &[1, 4, 6], -5.0, 5.0),
    ];
    let x = [joined(&parts)];
    let mut options = QuantizeOptions::default();
    options.range = qlower::RangeMethod::Percentile(85.0);
    let unpadded = grids(&try_quantize(&tied_to(5), &x, &options).unwrap());
    for batch in [2, 4, 7] {
        let padded = try_quantize(&tied_to(batch), &x, &options).unwrap();
        assert_eq!(grids(&padded), unpadded, "batch {batch}");
        assert_eq!(padded.summary().notices.len(), 1);
    }
}

#[test]
fn a_model_that_mixes_samples_needs_one_full_batch() {
    let mut net = Net::default();
    let x = net.fixed_input("x", &[4, 3]);
    let mean = net.mean(x, &[0], true);
    let centred = net.op("centre", Op::Binary(Binary::Sub), &[x, mean]);
    let y = net.linear("head", centred, 2);
    let model = net.finish(&[y]);
    let x = uniform(1, &[6, 3], -1.0, 1.0);
    assert_eq!(
        file(&quantize(&model, &x)),
        file(&quantize(&model, &rows(&x, 0..4)))
    );
    let too_few = try_quantize(&model, &[rows(&x, 0..3)], &QuantizeOptions::default());
    assert!(matches!(too_few, Err(Error::NoFullBatch { batch: 4 })));
}

#[test]
fn a_short_batch_of_integers_is_left_out_and_pointed_out() {
    let mut net = Net::default();
    let x = net
        .0
        .add_input("x", DType::U8, Dim::shape(&[2, 3]))
        .unwrap();
    let x = net.op("cast", Op::Cast { to: DType::F32 }, &[x]);
    let shift = net.constant(uniform(1, &[2, 3], 0.0, 1.0));
    let x = net.add("shift", x, shift);
    let y = net.linear("head", x, 2);
    let x = Tensor::new([3, 3], (0..9u8).collect()).unwrap();
    let notices = quantize(&net.finish(&[y]), &x).summary().notices;
    assert!(
        notices[1].starts_with("1 of the samples were not used"),
        "{notices:?}"
    );
}

#[test]
fn an_output_without_a_batch_axis_cannot_be_run_in_parts() {
    let mut net = Net::default();
    let x = net.fixed_input("x", &[4, 3]);
    let y = net.mean(x, &[0], false);
    let session = net
        .finish(&[y])
        .session(&SessionOptions::default())
        .unwrap();
    let on = |samples| session.run(&[uniform(1, &[samples, 3], 0.0, 1.0)]);
    assert_eq!(on(4).unwrap()[0].shape(), [3]);
    assert!(matches!(
        on(6),
        Err(Error::OutputWithoutBatch {
            batch: 4,
            samples: 6,
            ..
        })
    ));
}

#[test]
fn borrowed_inputs_give_the_same_results_and_a_long_run_can_be_cancelled() {
    let cases = [
        (tied_to(4), uniform(1, &[11, 4, 6], -1.0, 1.0)),
        (resnet(None), images(1, 64)),
    ];
    for ((model, x), threads) in cases.iter().flat_map(|case| [(case, 1), (case, 2)]) {
        let session = model
            .session(&SessionOptions::default().with_threads(threads))
            .unwrap();
        let stopped = session.run_borrowed(&[x.into()], &|| true);
        // A worker may take every slice before the caller gets to ask.
        assert!(matches!(stopped, Err(Error::Cancelled)) || (threads > 1 && stopped.is_ok()));
        assert_eq!(
            session.run_borrowed(&[x.into()], &|| false).unwrap(),
            [run(model, x)]
        );
    }
}

#[test]
fn mixing_the_samples_of_a_free_batch_is_pointed_out() {
    let notices = |axis: usize| {
        let mut net = Net::default();
        let x = net.input("x", &[3]);
        let mean = net.mean(x, &[axis], true);
        let shifted = net.add("shift", x, mean);
        let y = net.linear("head", shifted, 2);
        let quantized = quantize(&net.finish(&[y]), &uniform(1, &[6, 3], -1.0, 1.0));
        quantized.summary().notices.concat()
    };
    assert!(notices(0).contains("each was calibrated alone"));
    assert_eq!(notices(1), "");
}
