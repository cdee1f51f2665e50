//! A small decoder with a key-value cache, and its inputs.

use qlower::qgraph::{Compare, Context, DType, Dim, Op, State, ValueId};
use qlower::{Model, QuantizeOptions, Tensor};

use crate::support::{Net, carried, try_quantize, uniform};

pub const WORDS: usize = 50;
const HEADS: usize = 4;
const WIDTH: usize = 6;
pub const LIMIT: usize = 330;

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
pub fn decoder(heads_come_first: bool) -> Model {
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

pub fn ids(samples: usize, len: usize) -> Tensor {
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

pub fn calibration() -> [Tensor; 2] {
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
