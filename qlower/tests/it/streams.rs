//! State of a fixed size: a convolution's tail, a running sum, a buffer that a program changes.

use qlower::qgraph::{Binary, Conv, DType, Dim, Op, State, Unary};
use qlower::{Error, Input, Model, QuantizeOptions, Tensor};

use crate::support::{
    Net, carried, floats, rows, same_bits, scaled, session, snr, tensor, try_quantize, uniform,
};

/// A convolution that keeps its tail, and a sum of its results that fades slowly, and so far outgrows a first call's.
fn streaming() -> Model {
    let (mut net, time) = (Net::default(), Dim::symbol("time"));
    let x = net
        .0
        .add_input("x", DType::F32, [1.into(), 4.into(), time.clone()])
        .unwrap();
    let (tail, sum) = (
        net.fixed_input("tail", &[1, 4, 2]),
        net.fixed_input("sum", &[1, 8]),
    );
    let joined = net.op("joined", Op::Concat { axis: 2 }, &[tail, x]);
    let tail = net.op(
        "tail",
        Op::Slice {
            axis: 2,
            end: time.plus(2).unwrap(),
            start: time,
            step: 1,
        },
        &[joined],
    );
    let y = net.random_layer("conv", Op::Conv(Conv::uniform(1, 1, 0)), joined, &[8, 4, 3]);
    let (sizes, faded) = (
        net.op("abs", Op::Unary(Unary::Abs), &[y]),
        net.layer(
            "fade",
            Op::Binary(Binary::Mul),
            sum,
            &[Tensor::scalar(0.95f32)],
        ),
    );
    let mean = net.mean(sizes, &[2], false);
    let sum = net.add("sum", faded, mean);
    let level = net.linear("level", sum, 3);
    let state = State {
        carried: carried(&["tail", "sum"]),
        ..State::default()
    };
    net.finish(&[y, tail, sum, level])
        .with_state(state)
        .unwrap()
}

#[test]
fn a_stream_is_calibrated_in_order_and_needs_its_state() {
    let (float, samples) = (streaming(), uniform(0, &[60, 4, 6], -1.0, 1.0));
    let quantized = try_quantize(&float, &[samples], &QuantizeOptions::default()).unwrap();
    let (sessions, others) = (
        [&float, &quantized].map(session),
        uniform(1, &[50, 4, 6], -1.0, 1.0),
    );
    let [expected, actual] = sessions.each_ref().map(|session| {
        let mut state = session.new_state(&[]).unwrap();
        (0..50).for_each(|at| {
            session
                .step(&mut state, &[(&rows(&others, [at])).into()])
                .unwrap()
        });
        state.outputs().unwrap()
    });
    assert!(expected.iter().zip(&actual).all(|(a, b)| snr(a, b) > 30.0));
    assert!(matches!(
        sessions[1].run(&[rows(&others, [0])]),
        Err(Error::NeedsState)
    ));
}

#[test]
fn a_streaming_convolution_gives_the_same_bits_in_any_pieces() {
    let (float, samples) = (streaming(), uniform(0, &[60, 4, 6], -1.0, 1.0));
    let options = QuantizeOptions::default();
    for model in [
        try_quantize(&float, &[samples], &options),
        float.quantize_dynamic(&options),
    ] {
        let model = model.unwrap();
        assert_eq!(model.summary().integer_mac_share, 1.0);
        // It fades, so each piece has another range.
        let signal = scaled(&uniform(1, &[48, 1], -1.0, 1.0), |at| {
            1.0 / (1 + at % 12) as f32
        });
        let session = session(&model);
        let [whole, cut] = [12, 3].map(|len| {
            let mut state = session.new_state(&[]).unwrap();
            for start in (0..12).step_by(len) {
                let piece = Vec::from_iter(
                    floats(&signal)
                        .chunks(12)
                        .flat_map(|row| &row[start..][..len])
                        .copied(),
                );
                session
                    .step(&mut state, &[Input::new(&[1, 4, len], &piece)])
                    .unwrap();
            }
            let y = state.output(0).as_slice::<f32>().unwrap();
            Vec::from_iter(y.chunks(len).flat_map(|row| &row[len - 3..]).copied())
        });
        assert!(same_bits(&whole, &cut));
    }
}

#[test]
fn a_buffer_that_a_program_changes_is_state() {
    for name in ["counter", "counter-core"] {
        let path = format!(
            "{}/../testdata/state/{name}.pt2",
            env!("CARGO_MANIFEST_DIR")
        );
        let (session, x) = (
            session(&Model::load(path).unwrap()),
            tensor(&[4], &[1.0, 2.0, 3.0, 4.0]),
        );
        let mut state = session.new_state(&[]).unwrap();
        for times in [2.0, 3.0, 4.0] {
            session.step(&mut state, &[(&x).into()]).unwrap();
            assert_eq!(
                state.output(0).as_slice::<f32>().unwrap(),
                [1.0, 2.0, 3.0, 4.0].map(|x| x * times)
            );
        }
    }
}
