//! A sequence gets the same bits however it is cut into calls.

use qlower::qgraph::State;
use qlower::qruntime::{self, Error as RunError};
use qlower::{
    CompareOptions, Error, Input, Model, QuantizeOptions, Session, SessionOptions, SessionState,
    Tensor,
};

use crate::decoder::{LIMIT, WORDS, calibration, decoder, ids, memory, quantized_decoder};
use crate::support::{floats, rows, same_bits, session, snr};

fn step(session: &Session, state: &mut SessionState, ids: &[i64]) -> qlower::Result<Vec<f32>> {
    session.step(state, &[Input::new(&[1, ids.len()], ids)])?;
    Ok(state.output(0).as_slice().unwrap().to_vec())
}

#[test]
fn every_way_to_cut_a_sequence_gives_the_same_bits_everywhere() {
    let (float, memory, tokens) = (decoder(true), memory(3), ids(1, LIMIT));
    let dynamic = float.quantize_dynamic(&QuantizeOptions::default()).unwrap();
    let (whole, all) = (
        [memory.clone(), tokens.clone()],
        tokens.as_slice::<i64>().unwrap(),
    );
    let exact = session(&float).run(&whole).unwrap().remove(0);
    for model in [
        quantized_decoder(true),
        quantized_decoder(false),
        dynamic,
        float,
    ] {
        let model = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
        // The graph itself, with its state given as inputs.
        let plain = qruntime::Session::new(
            model.graph(),
            &SessionOptions::default().with_backend("reference"),
        )
        .unwrap();
        let first_call = model.graph().first_call(&whole).unwrap();
        let expected = plain
            .run(&Vec::from_iter(first_call.iter().map(Input::from)))
            .unwrap()
            .remove(0);
        let is_like_float = model
            .graph()
            .value(model.graph().find("keys").unwrap())
            .shape[1]
            .size()
            .is_some();
        assert!(!is_like_float || snr(&exact, &expected) > 25.0);
        for backend in qruntime::backends()
            .into_iter()
            .filter(|&name| name != "reference")
        {
            for (threads, lengths) in [(1, &[1][..]), (2, &[63, 1, 2, 70]), (3, &[LIMIT])] {
                let session = model
                    .session(
                        &SessionOptions::default()
                            .with_backend(backend)
                            .with_threads(threads),
                    )
                    .unwrap();
                let (mut state, mut logits) =
                    (session.new_state(&[(&memory).into()]).unwrap(), Vec::new());
                for &len in lengths.iter().cycle() {
                    let Some(piece) = all[state.position()..].chunks(len).next() else {
                        break;
                    };
                    logits.extend(step(&session, &mut state, piece).unwrap());
                }
                assert!(
                    same_bits(&logits, floats(&expected)),
                    "{backend} in {lengths:?}"
                );
                state.reset();
                session.step_last(&mut state, &[(&tokens).into()]).unwrap();
                assert_eq!(state.output(0).shape(), [1, 1, WORDS]);
                assert!(same_bits(
                    state.output(0).as_slice().unwrap(),
                    &logits[(LIMIT - 1) * WORDS..]
                ));
            }
        }
    }
}

#[test]
fn a_step_reads_packed_caches_and_leaves_the_encoder_out() {
    for heads_come_first in [true, false] {
        let session = session(&quantized_decoder(heads_come_first));
        let inputs = [memory(0), ids(1, 3)];
        let profile = session
            .runtime()
            .profile(&inputs.each_ref().map(Input::from), 1)
            .unwrap();
        let count = |kernel: &str| {
            profile
                .steps
                .iter()
                .filter(|step| step.kernel == kernel)
                .count()
        };
        assert_eq!(
            [count("attention over a cache"), count("write cache")],
            [2, 2]
        );
        assert!(
            profile
                .steps
                .iter()
                .all(|step| !["encoder", "across"].contains(&&*step.path))
        );
    }
}

#[test]
fn a_clone_goes_its_own_way_and_a_refusal_changes_nothing() {
    let (model, memory) = (quantized_decoder(true), memory(0));
    let (ours, other) = (session(&model), session(&model));
    let mut state = ours.new_state(&[(&memory).into()]).unwrap();
    step(&ours, &mut state, &[1, 2, 3]).unwrap();
    let mut clone = state.clone();
    let expected = step(&ours, &mut state.clone(), &[4]).unwrap();
    assert_ne!(step(&ours, &mut clone, &[5]).unwrap(), expected);

    let too_long = step(&ours, &mut state, &[0; LIMIT]).unwrap_err();
    assert!(matches!(
        too_long,
        Error::Run(RunError::Context {
            positions: 333,
            limit: LIMIT
        })
    ));
    assert!(matches!(
        step(&other, &mut state, &[0]),
        Err(Error::Run(RunError::ForeignState))
    ));
    for (ids, cause) in [(&[][..], "empty"), (&[0, 1000], "index 1000")] {
        assert!(
            step(&ours, &mut state, ids)
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
    assert!(
        ours.new_state(&[])
            .unwrap_err()
            .to_string()
            .contains("memory")
    );
    assert_eq!(state.position(), 3);
    assert_eq!(step(&ours, &mut state, &[4]).unwrap(), expected);
}

#[test]
fn callers_see_no_state_and_each_sample_is_a_sequence() {
    let (float, quantized, samples) = (decoder(true), quantized_decoder(true), calibration());
    assert_eq!(
        Vec::from_iter(quantized.inputs().into_iter().map(|port| port.name)),
        ["memory", "ids"]
    );
    let notices = quantized.summary().notices;
    assert!(
        !notices.join(" ").contains("for every sample"),
        "{notices:?}"
    );
    let session = session(&quantized);
    let tokens = Tensor::new(
        [1, 20],
        samples[1].as_slice::<i64>().unwrap()[140..].to_vec(),
    );
    let last = session
        .run(&[rows(&samples[0], [7]), tokens.unwrap()])
        .unwrap();
    let all = session.run(&samples).unwrap();
    assert_eq!([rows(&all[0], [7])], last[..]);
    let data = qlower::data::Dataset::from_tensors(samples.into(), float.graph()).unwrap();
    let comparison = float
        .compare(&quantized, &data, &CompareOptions::default())
        .unwrap();
    assert!(
        comparison.outputs.len() == 1 && comparison.sqnr_db > 25.0 && !comparison.layers.is_empty()
    );
}

#[test]
fn state_that_does_not_fit_the_graph_is_refused() {
    let model = decoder(true);
    type Change = fn(&mut State);
    let changes: [(Change, &str); 6] = [
        (
            |state| state.carried[0].input = "clock".into(),
            "names the input \"clock\"",
        ),
        (
            |state| state.carried[0].output = "y0".into(),
            "cannot become the input",
        ),
        (|state| state.fixed.push("ids".into()), "twice"),
        (|state| state.context = None, "give a context"),
        (
            |state| state.context.as_mut().unwrap().axis = 2,
            "has 2 axes",
        ),
        (
            |state| state.context.as_mut().unwrap().limit = 0,
            "at least one position",
        ),
    ];
    for (change, cause) in changes {
        let mut state = model.graph().state().clone();
        change(&mut state);
        let message = model.with_state(state).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
