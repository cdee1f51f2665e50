//! A sequence gets the same bits however it is cut into calls.

use qlower::qgraph::{
    Binary, Carried, Compare, Context, Conv, DType, Dim, Op, State, Unary, ValueId,
};
use qlower::qruntime::{self, Error as RunError};
use qlower::{
    CompareOptions, Error, Input, Model, QuantizeOptions, Session, SessionOptions, SessionState,
    Tensor,
};

use crate::support::{Net, floats, rows, scaled, snr, tensor, try_quantize, uniform};

const WORDS: usize = 50;
const HEADS: usize = 4;
const WIDTH: usize = 6;
const LIMIT: usize = 330;

fn carried(names: &[&str]) -> Vec<Carried> {
    let pair = |(at, name): (usize, &&str)| Carried {
        input: (*name).into(),
        output: format!("y{}", at + 1),
    };
    names.iter().enumerate().map(pair).collect()
}

impl Net {
    fn reshape(&mut self, x: ValueId, shape: Vec<Dim>) -> ValueId {
        self.op("reshape", Op::Reshape { shape }, &[x])
    }

    fn permute(&mut self, x: ValueId, axes: [usize; 4]) -> ValueId {
        self.op("permute", Op::Permute { axes: axes.into() }, &[x])
    }

    /// `[1, tokens, heads, WIDTH]`.
    fn heads(&mut self, name: &str, x: ValueId, heads: usize) -> ValueId {
        let (tokens, all) = (
            self.0.value(x).shape[1].clone(),
            self.linear(name, x, heads * WIDTH),
        );
        self.reshape(all, vec![1.into(), tokens, heads.into(), WIDTH.into()])
    }

    fn attend(
        &mut self,
        x: ValueId,
        [keys, values]: [ValueId; 2],
        mask: Option<ValueId>,
    ) -> ValueId {
        let (queries, keys) = (
            self.heads("query", x, HEADS),
            self.permute(keys, [0, 1, 3, 2]),
        );
        let queries = self.permute(queries, [0, 2, 1, 3]);
        let scores = self.op("scores", Op::MatMul, &[queries, keys]);
        let scores = mask.map_or(scores, |mask| self.add("masked", scores, mask));
        let weights = self.op(
            "weights",
            Op::Softmax {
                axis: 3,
                log: false,
            },
            &[scores],
        );
        let mixed = self.op("mixed", Op::MatMul, &[weights, values]);
        let mixed = self.permute(mixed, [0, 2, 1, 3]);
        let mixed = self.reshape(mixed, self.0.value(x).shape.clone());
        let mixed = self.linear("out", mixed, HEADS * WIDTH);
        self.add("residual", x, mixed)
    }
}

/// Attends to its own tokens, with two heads to a group, and to a fixed `memory`.
fn decoder(heads_come_first: bool) -> Model {
    let (mut net, [tokens, capacity]) = (Net::default(), ["tokens", "capacity"].map(Dim::symbol));
    let (axis, mut shape) = (
        1 + usize::from(heads_come_first),
        Dim::shape(&[1, 2, WIDTH]),
    );
    shape.insert(axis, capacity.clone());
    // The state is declared in another order than the inputs have.
    let caches =
        ["keys", "values"].map(|name| net.0.add_input(name, DType::F32, shape.clone()).unwrap());
    let memory = net
        .0
        .add_input(
            "memory",
            DType::F32,
            [1.into(), Dim::symbol("frames"), 5.into()],
        )
        .unwrap();
    let ids = net
        .0
        .add_input("ids", DType::I64, [1.into(), tokens.clone()])
        .unwrap();
    let before = net.0.add_input("position", DType::I64, []).unwrap();

    let mut range = |start: &Dim, count: &Dim| {
        net.op(
            "range",
            Op::Range {
                start: start.clone(),
                count: count.clone(),
                step: 1,
            },
            &[],
        )
    };
    let (own, all, count) = (
        range(&0.into(), &tokens),
        range(&0.into(), &capacity),
        range(&tokens, &1.into()),
    );
    let (own, count) = (
        net.add("positions", own, before),
        net.reshape(count, Vec::new()),
    );
    let after = net.add("after", before, count);
    let queries = net.reshape(own, vec![tokens.clone(), 1.into()]);
    let is_open = net.op("open", Op::Compare(Compare::LessOrEqual), &[all, queries]);
    let mask = net.layer(
        "mask",
        Op::Where,
        is_open,
        &[0.0, f32::MIN].map(Tensor::scalar),
    );
    let mut along = Dim::shape(&[1; 4]);
    along[axis] = tokens;
    let places = net.reshape(own, along);

    let table = net.constant(uniform(1, &[WORDS, HEADS * WIDTH], -1.0, 1.0));
    let x = net.op("embed", Op::Gather { axis: 0 }, &[table, ids]);
    let written = caches.map(|cache| {
        let new = net.heads("own", x, 2);
        let new = if heads_come_first {
            net.permute(new, [0, 2, 1, 3])
        } else {
            new
        };
        net.op(
            "write",
            Op::Scatter {
                axis,
                combine: None,
            },
            &[cache, places, new],
        )
    });
    let repeated = written.map(|cache| {
        let cache = if heads_come_first {
            cache
        } else {
            net.permute(cache, [0, 2, 1, 3])
        };
        let shape =
            |heads: &[usize]| [Dim::shape(heads), vec![capacity.clone(), WIDTH.into()]].concat();
        let narrow = net.reshape(cache, shape(&[1, 2, 1]));
        let wide = net.op(
            "repeat",
            Op::Expand {
                shape: shape(&[1, 2, 2]),
            },
            &[narrow],
        );
        net.reshape(wide, shape(&[1, HEADS]))
    });
    let x = net.attend(x, repeated, Some(mask));
    let encoded = net.linear("encoder", memory, 8);
    let across = [(); 2].map(|()| {
        let heads = net.heads("across", encoded, HEADS);
        net.permute(heads, [0, 2, 1, 3])
    });
    let x = net.attend(x, across, None);
    let logits = net.linear("head", x, WORDS);
    let state = State {
        carried: carried(&["position", "keys", "values"]),
        context: Some(Context {
            input: "ids".into(),
            axis: 1,
            limit: LIMIT,
        }),
        fixed: vec!["memory".into()],
    };
    net.finish(&[logits, after, written[0], written[1]])
        .with_state(state)
        .unwrap()
}

fn ids(samples: usize, len: usize) -> Tensor {
    let mut random = fastrand::Rng::with_seed(len as u64);
    Tensor::new(
        [samples, len],
        Vec::from_iter((0..samples * len).map(|_| random.i64(0..WORDS as i64))),
    )
    .unwrap()
}

pub fn memory(seed: u64) -> Tensor {
    uniform(seed, &[1, 70, 5], -1.0, 1.0)
}

fn calibration() -> [Tensor; 2] {
    [uniform(2, &[8, 9, 5], -1.0, 1.0), ids(8, 20)]
}

pub fn quantized_decoder(heads_come_first: bool) -> Model {
    try_quantize(
        &decoder(heads_come_first),
        &calibration(),
        &QuantizeOptions::default(),
    )
    .unwrap()
}

fn session(model: &Model) -> Session {
    model.session(&SessionOptions::default()).unwrap()
}

fn step(session: &Session, state: &mut SessionState, ids: &[i64]) -> qlower::Result<Vec<f32>> {
    session.step(state, &[Input::new(&[1, ids.len()], ids)])?;
    Ok(state.output(0).as_slice().unwrap().to_vec())
}

fn same_bits(a: &[f32], b: &[f32]) -> bool {
    bytemuck::cast_slice::<_, u32>(a) == bytemuck::cast_slice::<_, u32>(b)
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
