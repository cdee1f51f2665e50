//! Batches, sizes, callers, profiles and refusals.

use qgraph::{Conv, DType, Dim, Graph, Op, Tensor};
use qruntime::{Input, Options, Session};

use crate::network::{Network, Random, residual_network, run, session};

fn best() -> &'static str {
    qruntime::backends()[0]
}

#[test]
fn a_sample_has_one_result_in_any_batch() {
    let (graph, len) = (residual_network(64, 1), 3 * 64 * 64);
    let batch = [Random::new(0).tensor(DType::F32, &[23, 3, 64, 64])];
    let single = session(&graph, best(), 1);
    let mut want = Vec::new();
    for sample in batch[0].as_slice::<f32>().unwrap().chunks(len) {
        want.extend_from_slice(
            single.run(&[Input::new(&[1, 3, 64, 64], sample)]).unwrap()[0].bytes(),
        );
    }
    for threads in 1..=3 {
        let got = run(&session(&graph, best(), threads), &batch);
        assert!(got[0].shape() == [23, 10] && got[0].bytes() == want);
    }
}

#[test]
fn large_float_layers_are_shared_without_changing_a_bit() {
    let (mut net, x) = Network::new(0, &[6, 150, 90]);
    let gelu = net.apply(Op::Unary(qgraph::Unary::Gelu), &[&x], None);
    let weight = net.constant(&[6, 90, 70], None);
    let product = net.apply(Op::MatMul, &[&gelu, &weight], None);
    let softmax = net.apply(
        Op::Softmax {
            axis: 3,
            log: false,
        },
        &[&product],
        None,
    );
    let row = net.constant(&[70], None);
    let scaled = net.apply(Op::Binary(qgraph::Binary::Mul), &[&softmax, &row], None);
    let pooled = net.apply(
        Op::MaxPool(qgraph::Pool::uniform(2, 3, 2, 1)),
        &[&scaled],
        None,
    );
    let (graph, input) = (
        net.finish(&[&scaled, &pooled]),
        [Random::new(0).tensor(DType::F32, &[1, 6, 150, 90])],
    );
    let [one, two, three] = [1, 2, 3].map(|threads| run(&session(&graph, best(), threads), &input));
    assert!(one == two && one == three);
}

#[test]
fn a_batch_whose_samples_mix_is_not_sliced() {
    let (mut net, x) = Network::new(0, &[100_000]);
    let shares = net.apply(
        Op::Softmax {
            axis: 0,
            log: false,
        },
        &[&x],
        None,
    );
    let input = Tensor::new([4, 100_000], vec![1.0f32; 400_000]).unwrap();
    let outputs = run(&session(&net.finish(&[&shares]), best(), 2), &[input]);
    assert!(
        outputs[0]
            .as_slice::<f32>()
            .unwrap()
            .iter()
            .all(|&share| share == 0.25)
    );
}

#[test]
fn an_observer_sees_each_slice_channels_last() {
    let (mut net, x) = Network::new(0, &[3, 128, 128]);
    let y = net.conv(&x, 8, 1, None);
    let session = Session::observing(&net.finish(&[&y]), &Options::default(), &[y.id]).unwrap();
    let input = Random::new(0).tensor(DType::F32, &[3, 3, 128, 128]);
    let mut seen = Vec::new();
    let mut observe = |value: qruntime::Observation<'_>| {
        seen.push((value.shape[0], value.stride(1), value.floats().unwrap()[1]));
    };
    let outputs = session
        .run_observed(&[Input::from(&input)], &mut observe)
        .unwrap();
    let second_channel =
        |sample: usize| outputs[0].as_slice::<f32>().unwrap()[(sample * 8 + 1) * 128 * 128];
    assert_eq!(seen, [0, 1, 2].map(|sample| (1, 1, second_channel(sample))));
}

#[test]
fn callers_share_a_session() {
    let session = session(&residual_network(12, 2), best(), 2);
    let cases = [1, 2, 5, 40].map(|batch| {
        let input = [Random::new(batch as u64).tensor(DType::F32, &[batch, 3, 12, 12])];
        (run(&session, &input), input)
    });
    std::thread::scope(|scope| {
        for (want, input) in &cases {
            scope.spawn(|| (0..20).for_each(|_| assert_eq!(run(&session, input), *want)));
        }
    });
}

#[test]
fn a_profile_counts_multiply_adds() {
    let input = Random::new(0).tensor(DType::F32, &[1, 3, 8, 8]);
    let profile = session(&residual_network(8, 0), best(), 1)
        .profile(&[Input::from(&input)], 3)
        .unwrap();
    let macs: Vec<_> = profile.steps.iter().map(|step| step.macs).collect();
    assert_eq!(macs, [0, 8 * 8 * 16 * 27, 0, 0, 160]);
    assert!(profile.steps[1].share_of_peak().unwrap() > 0.0);
    assert_eq!(
        (&profile.steps[2].path[..], profile.steps[2].share_of_peak()),
        ("max_pool", None)
    );
}

/// A 3x3 box filter without padding, over an image of any size.
fn box_filter() -> Graph {
    let mut graph = Graph::new();
    let shape = [
        Dim::symbol("batch"),
        1.into(),
        Dim::symbol("h"),
        Dim::symbol("w"),
    ];
    let x = graph.add_input("image", DType::F32, shape).unwrap();
    let weight = graph.add_constant("w", Tensor::new([1, 1, 3, 3], vec![1.0f32; 9]).unwrap());
    let y = graph
        .add_node("y", "blur", Op::Conv(Conv::uniform(2, 1, 0)), &[x, weight])
        .unwrap();
    graph.add_output("y", y).unwrap();
    graph
}

#[test]
fn one_session_serves_every_image_size() {
    let session = session(&box_filter(), best(), 1);
    for side in (3..30).chain([4]) {
        let outputs = session.run(&[Input::new(&[1, 1, side, 5], &vec![1.0f32; side * 5])]);
        let want = Tensor::new([1, 1, side - 2, 3], vec![9.0f32; (side - 2) * 3]);
        assert_eq!(outputs.unwrap(), [want.unwrap()]);
    }
}

#[test]
fn wrong_inputs_are_named() {
    let session = session(&box_filter(), best(), 1);
    let refusal = |inputs: &[Input<'_>]| session.run(inputs).unwrap_err().to_string();
    let values = [0.0f32; 36];
    let cases = [
        (refusal(&[]), r#"the inputs ["image"], but got 0"#),
        (
            refusal(&[Input::new(&[1, 1, 3, 3], &[0u8; 9])]),
            "its type is u8, but the model takes f32",
        ),
        (
            refusal(&[Input::new(&[1, 1, 3, 3], &values)]),
            "holds 9 elements, but there are 36",
        ),
        (
            refusal(&[Input::new(&[2, 2, 3, 3], &values)]),
            "its shape is [2, 2, 3, 3]",
        ),
        (refusal(&[Input::new(&[36], &values)]), "its shape is [36]"),
        (
            refusal(&[Input::new(&[9, 1, 2, 2], &values)]),
            r#""blur": the input [9, 1, 2, 2] is smaller"#,
        ),
        (
            refusal(&[Input::new::<f32>(&[0, 1, 1 << 40, 1 << 40], &[])]),
            "too large",
        ),
    ];
    for (message, part) in cases {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn wrong_options_name_the_choices() {
    let refusal = |options: Options| {
        Session::new(&box_filter(), &options)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(Options::default().with_backend("gpu")).ends_with("portable, reference"));
    assert!(refusal(Options::default().with_threads(0)).contains("from 1 to"));
}
