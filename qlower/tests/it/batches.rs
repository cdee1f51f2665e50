//! Models that were exported at one batch size, used at another.

use qlower::data::Dataset;
use qlower::qgraph::{Binary, Dim, Op};
use qlower::{DType, Error, Model, QuantizeError, QuantizeOptions, SessionOptions, Tensor};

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
fn a_batch_that_stays_fixed_is_cut_and_padded_only_on_request() {
    let model = tied_to(4);
    assert_eq!(model.fixed_batch(), Some(4));
    assert!(model.summary().notices[0].contains("fixed at 4"));
    let session = || model.session(&SessionOptions::default()).unwrap();
    let (strict, looping) = (session(), session().looping());
    for samples in [1, 4, 8, 11] {
        let x = [uniform(1, &[samples, 4, 6], -1.0, 1.0)];
        assert_eq!(looping.run(&x).unwrap(), [run(&tied_to(samples), &x[0])]);
        let is_refused = matches!(strict.run(&x), Err(Error::FixedBatch { batch: 4, .. }));
        assert_eq!(is_refused, samples != 4);
    }
    assert_eq!(looping.notice(4), None);
    assert!(looping.notice(8).unwrap().ends_with("runs 2 times"));
    let padded = looping.notice(11).unwrap();
    assert!(padded.contains("3 times, and the last batch is padded"));
}

/// Subtracts the mean of the batch.
fn centring(batch: usize) -> Model {
    let mut net = Net::default();
    let x = net.fixed_input("x", &[batch, 3]);
    let mean = net.mean(x, &[0], true);
    let centred = net.op("centre", Op::Binary(Binary::Sub), &[x, mean]);
    let y = net.linear("head", centred, 2);
    net.finish(&[y])
}

#[test]
fn a_batch_of_one_takes_any_number_of_samples() {
    let (model, x) = (centring(1), uniform(1, &[3, 3], -1.0, 1.0));
    assert_eq!(model.fixed_batch(), Some(1));
    let alone = [0, 1, 2].map(|row| run(&model, &rows(&x, [row])));
    assert_eq!(run(&model, &x), joined(&alone));
}

#[test]
fn a_huge_batch_is_refused_without_being_made() {
    let (model, x) = (centring(500_000_000), [uniform(1, &[2, 3], -1.0, 1.0)]);
    let session = model.session(&SessionOptions::default()).unwrap();
    assert!(matches!(session.run(&x), Err(Error::FixedBatch { .. })));
    let padded = session.looping().run(&x);
    assert!(matches!(padded, Err(Error::TooMuchPadding { .. })));
    let quantized = try_quantize(&model, &x, &QuantizeOptions::default());
    assert!(matches!(
        quantized,
        Err(Error::Quantize(QuantizeError::NoFullBatch { .. }))
    ));
}

#[test]
fn a_model_that_mixes_samples_needs_one_full_batch() {
    let model = centring(4);
    let x = uniform(1, &[6, 3], -1.0, 1.0);
    let [all, whole] = [x.clone(), rows(&x, 0..4)].map(|x| quantize(&model, &x));
    assert_eq!(all.graph().nodes(), whole.graph().nodes());
    let too_few = try_quantize(&model, &[rows(&x, 0..3)], &QuantizeOptions::default());
    assert!(matches!(
        too_few,
        Err(Error::Quantize(QuantizeError::NoFullBatch { batch: 4 }))
    ));
}

#[test]
fn a_short_batch_is_left_out_and_pointed_out() {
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
        .unwrap()
        .looping();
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
            .unwrap()
            .looping();
        let stopped = session.run_borrowed(&[x.into()], &|| true);
        // A worker may take every slice before the caller gets to ask.
        assert!(matches!(stopped, Err(Error::Cancelled)) || (threads > 1 && stopped.is_ok()));
        assert_eq!(
            session.run_borrowed(&[x.into()], &|| false).unwrap(),
            session.run(std::slice::from_ref(x)).unwrap()
        );
    }
}

#[test]
fn a_model_that_mixes_a_free_batch_is_calibrated_and_compared_as_it_runs() {
    let mut net = Net::default();
    let x = net.input("x", &[8]);
    let hidden = net.linear("hidden", x, 16);
    let hidden = net.relu(hidden);
    let sums = net.op("sums", Op::CumSum { axis: 0 }, &[hidden]);
    let y = net.linear("head", sums, 4);
    let (model, x) = (net.finish(&[y]), uniform(1, &[64, 8], -1.0, 1.0));
    let quantized = quantize(&model, &x);
    let as_run = snr(&run(&model, &x), &run(&quantized, &x));
    assert!(as_run > 30.0, "{as_run}");

    // Ranges from one sample are far too narrow for 64, and the comparison must see that.
    let narrow = quantize(&model, &rows(&x, [0]));
    let data = Dataset::from_tensors(vec![x.clone()], model.graph()).unwrap();
    let compared = model.compare(&narrow, &data, &Default::default()).unwrap();
    let as_run = snr(&run(&model, &x), &run(&narrow, &x));
    assert!((compared.outputs[0].sqnr_db - as_run).abs() < 0.1);
}

#[test]
fn guards_survive_quantizing_and_saving() {
    let guarded = |guard: &str| {
        let mut graph = resnet(None).graph().clone();
        let batch = graph.sample_axis().unwrap().to_string();
        let guard = guard.replace("N", &batch).parse().unwrap();
        graph.guards_mut().push(guard);
        let quantized = quantize(&Model::from_graph(graph).unwrap(), &images(1, 6));
        Model::from_bytes(&file(&quantized)).unwrap()
    };
    for (guard, admitted, refused) in [("N <= 4", 4, 5), ("N % 3 == 0", 3, 1)] {
        let model = guarded(guard);
        assert_eq!(model.summary().guards.len(), 1);
        let session = model.session(&SessionOptions::default()).unwrap();
        session.run(&[images(1, admitted)]).unwrap();
        let message = session.run(&[images(1, refused)]).unwrap_err().to_string();
        assert!(message.contains(&format!("is {refused}.")), "{message}");
    }
}
