//! A sequence gets the same bits however it is padded.

use qlower::qgraph::{Binary, Conv, DType, Dim, Op, Reduction, Unary, ValueId};
use qlower::{Error, Model, QuantizeOptions, SessionOptions, Tensor};

use crate::support::{Net, file, floats, snr, try_quantize, uniform};

const WIDTH: usize = 72;

/// A network on `x[batch, tokens, WIDTH]` and `mask[batch, tokens]`, which is 1 where a token is real.
struct Sequence {
    net: Net,
    x: ValueId,
    mask: ValueId,
    tokens: Dim,
    /// What masking takes from a score.
    penalty: f32,
}

impl Sequence {
    fn new(tokens: Dim) -> Self {
        let mut net = Net::default();
        let shape = vec![Dim::symbol("batch"), tokens.clone(), WIDTH.into()];
        let x = net.0.add_input("x", DType::F32, shape.clone()).unwrap();
        let mask = net.0.add_input("mask", DType::F32, &shape[..2]).unwrap();
        let x = net.linear("embed", x, WIDTH);
        Self {
            net,
            x,
            mask,
            tokens,
            penalty: 1e4,
        }
    }

    fn transposed(&mut self, x: ValueId) -> ValueId {
        let axes = vec![0, 2, 1];
        self.net.op("transpose", Op::Permute { axes }, &[x])
    }

    /// The mask with its tokens on `axis` of three.
    fn mask(&mut self, axis: usize) -> ValueId {
        let mut shape = vec![Dim::symbol("batch"), 1.into(), 1.into()];
        shape[axis] = self.tokens.clone();
        self.net.op("mask", Op::Reshape { shape }, &[self.mask])
    }

    fn zeroed(&mut self, x: ValueId) -> ValueId {
        let mask = self.mask(1);
        self.net.op("zeroed", Op::Binary(Binary::Mul), &[x, mask])
    }

    /// With the additive mask of the first transformers.
    fn softmax(&mut self, scores: ValueId, axis: usize) -> ValueId {
        let (mask, one) = (self.mask(axis), Tensor::scalar(1f32));
        let hidden = self
            .net
            .layer("hidden", Op::Binary(Binary::Sub), mask, &[one]);
        let penalty = self.net.layer(
            "penalty",
            Op::Binary(Binary::Mul),
            hidden,
            &[Tensor::scalar(self.penalty)],
        );
        let scores = self.net.add("masked", scores, penalty);
        self.net
            .op("softmax", Op::Softmax { axis, log: false }, &[scores])
    }

    /// `keys` is the axis that the scores have them on.
    fn attention(&mut self, keys: usize) -> ValueId {
        let [a, b] = ["query", "key"].map(|name| self.net.linear(name, self.x, 4));
        let (value, b) = (self.net.linear("value", self.x, WIDTH), self.transposed(b));
        let scores = self.net.op("scores", Op::MatMul, &[a, b]);
        let weights = self.softmax(scores, keys);
        if keys == 2 {
            return self.net.op("context", Op::MatMul, &[weights, value]);
        }
        let value = self.transposed(value);
        let context = self.net.op("context", Op::MatMul, &[value, weights]);
        self.transposed(context)
    }

    fn linear_attention(&mut self) -> ValueId {
        let [query, key] = ["query", "key"].map(|name| self.net.linear(name, self.x, 4));
        let (value, key) = (self.net.linear("value", self.x, WIDTH), self.zeroed(key));
        let key = self.transposed(key);
        let summary = self.net.op("summary", Op::MatMul, &[key, value]);
        self.net.op("context", Op::MatMul, &[query, summary])
    }

    fn attention_pooling(&mut self) -> ValueId {
        let scores = self.net.linear("scores", self.x, 1);
        let weights = self.softmax(scores, 1);
        let terms = self
            .net
            .op("terms", Op::Binary(Binary::Mul), &[self.x, weights]);
        let pooled = self.summed(terms);
        self.net.add("context", self.x, pooled)
    }

    fn summed(&mut self, terms: ValueId) -> ValueId {
        let sum = Op::Reduce {
            reduction: Reduction::Sum,
            axes: vec![1],
            keep_dims: true,
        };
        self.net.op("pooled", sum, &[terms])
    }

    /// Each output sees only its own token and earlier ones.
    fn causal_convolution(&mut self, x: ValueId, taps: usize, groups: usize) -> ValueId {
        let (dilation, pad_before) = (vec![2], vec![2 * (taps - 1)]);
        let conv = Conv {
            groups,
            dilation,
            pad_before,
            ..Conv::uniform(1, 1, 0)
        };
        let x = self.transposed(x);
        let y = (self.net).random_layer("conv", Op::Conv(conv), x, &[WIDTH, WIDTH / groups, taps]);
        self.transposed(y)
    }

    fn finish(mut self, x: ValueId) -> Model {
        let x = self.net.op("tanh", Op::Unary(Unary::Tanh), &[x]);
        let y = self.net.linear("head", x, 8);
        self.net.finish(&[y])
    }
}

/// Sentence `seed`, between padding that is far larger than it.
fn padded(seed: u64, [before, length, after]: [usize; 3]) -> Vec<Tensor> {
    let total = before + length + after;
    let mut x = floats(&uniform(seed + total as u64, &[total, WIDTH], -9.0, 9.0)).to_vec();
    x[before * WIDTH..][..length * WIDTH].copy_from_slice(floats(&uniform(
        seed,
        &[length, WIDTH],
        -1.0,
        1.0,
    )));
    let mask = (0..total).map(|at| f32::from((before..before + length).contains(&at)));
    vec![
        Tensor::new([1, total, WIDTH], x).unwrap(),
        Tensor::new([1, total], mask.collect()).unwrap(),
    ]
}

/// The results for the real tokens.
fn answer(model: &Model, lengths: [usize; 3]) -> Tensor {
    let session = model.session(&SessionOptions::default()).unwrap();
    let y = session.run(&padded(7, lengths)).unwrap().remove(0);
    Tensor::new(
        [lengths[1], 8],
        floats(&y)[lengths[0] * 8..][..lengths[1] * 8].to_vec(),
    )
    .unwrap()
}

fn quantized(model: &Model, options: &str, lengths: [usize; 3]) -> Model {
    let samples = Vec::from_iter((0..8).map(|seed| padded(100 * seed, lengths)));
    let stacked = |input: usize| {
        crate::support::joined(&Vec::from_iter(samples.iter().map(|it| it[input].clone())))
    };
    let options = QuantizeOptions::from_toml(options).unwrap();
    try_quantize(model, &[stacked(0), stacked(1)], &options).unwrap()
}

/// `before` says whether the float model also takes padding in front.
#[track_caller]
fn check(build: impl Fn(&mut Sequence) -> ValueId, before: usize) {
    let model = |tokens: Dim| {
        let mut sequence = Sequence::new(tokens);
        let result = build(&mut sequence);
        sequence.finish(result)
    };
    let (free, fixed) = (model(Dim::symbol("tokens")), model(40.into()));
    for options in [
        "search = false",
        "dynamic = true\nsearch = false",
        "min_sqnr = 45",
    ] {
        let ours = quantized(&free, options, [0, 21, 0]);
        let alone = answer(&ours, [0, 21, 0]);
        let snr = snr(&answer(&free, [0, 21, 0]), &alone);
        assert!(snr > 20.0, "{snr} dB with {options}\n{}", ours.graph());
        for lengths in [
            [0, 21, 1],
            [0, 21, 11],
            [before, 21, 0],
            [49 * before, 21, 300],
        ] {
            assert!(
                answer(&ours, lengths) == alone,
                "{lengths:?} with {options}\n{}",
                ours.graph()
            );
        }
        // A fixed length leaves only what the padding holds to vary, and where it stands.
        let ours = quantized(&fixed, options, [0, 40, 0]);
        let mut quiet = padded(7, [0, 21, 19]);
        quiet[0] = crate::support::scaled(&quiet[0], |at| f32::from(at < 21 * WIDTH));
        let quiet = ours
            .session(&SessionOptions::default())
            .unwrap()
            .run(&quiet)
            .unwrap();
        let loud = answer(&ours, [before, 21, 19 - before]);
        assert!(
            floats(&quiet[0])[..21 * 8] == *floats(&loud),
            "with {options}\n{}",
            ours.graph()
        );
    }
}

#[test]
fn attention_ignores_padding() {
    check(|sequence| sequence.attention(2), 5);
}

#[test]
fn transposed_attention_ignores_padding() {
    check(|sequence| sequence.attention(1), 5);
}

#[test]
fn attention_without_a_softmax_ignores_padding() {
    check(Sequence::linear_attention, 5);
}

#[test]
fn attention_pooling_ignores_padding() {
    check(Sequence::attention_pooling, 5);
}

#[test]
fn convolutions_ignore_padding() {
    for (taps, groups) in [(1, 1), (1, 2), (3, 1), (3, WIDTH)] {
        check(|it| it.causal_convolution(it.x, taps, groups), 0);
    }
}

#[test]
fn a_convolution_of_zeroed_padding_stays_in_integers() {
    let build = |sequence: &mut Sequence| {
        let x = sequence.zeroed(sequence.x);
        sequence.causal_convolution(x, 3, WIDTH)
    };
    check(build, 5);
    let mut sequence = Sequence::new(Dim::symbol("tokens"));
    let result = build(&mut sequence);
    let ours = quantized(
        &sequence.finish(result),
        "dynamic = true\nsearch = false",
        [0, 9, 0],
    );
    assert_eq!(ours.summary().integer_mac_share, 1.0);
}

#[test]
fn the_padding_of_calibration_data_changes_no_file() {
    let mut sequence = Sequence::new(Dim::symbol("tokens"));
    let result = sequence.attention(2);
    let model = sequence.finish(result);
    let plain = file(&quantized(&model, "", [0, 21, 0]));
    assert!(file(&quantized(&model, "", [0, 21, 30])) == plain);
    assert!(file(&quantized(&model, "", [4, 21, 3])) == plain);
}

#[test]
fn a_layer_that_padding_keeps_in_float_is_not_said_to_be_requested() {
    let mut sequence = Sequence::new(Dim::symbol("tokens"));
    let result = sequence.causal_convolution(sequence.x, 3, 2);
    let ours = quantized(&sequence.finish(result), "dynamic = true", [0, 9, 0]);
    let layers = ours.summary().float_layers;
    let conv = layers.iter().find(|layer| layer.op == "conv").unwrap();
    assert_eq!(
        conv.reason,
        "a scale taken at run time would spoil its result"
    );
}

/// The results for a batch of mixed lengths, where the memory suffices only for sequences without their padding.
fn in_little_memory(
    pool: impl Fn(&mut Sequence, ValueId) -> ValueId,
) -> Result<Vec<Tensor>, Error> {
    ending_in_little_memory(|mut sequence, context| {
        let pooled = pool(&mut sequence, context);
        sequence.finish(pooled)
    })
}

fn ending_in_little_memory(end: impl Fn(Sequence, ValueId) -> Model) -> Result<Vec<Tensor>, Error> {
    const TOTAL: usize = 600;
    let mut sequence = Sequence::new(Dim::symbol("tokens"));
    sequence.penalty = f32::MAX;
    let context = sequence.attention(2);
    let model = quantized(&end(sequence, context), "search = false", [0, 21, 0]);
    let samples = [[0, 21], [0, 3], [6, 30], [0, 22]]
        .map(|[before, length]| padded(length as u64, [before, length, TOTAL - before - length]));
    let batch =
        [0, 1].map(|input| crate::support::joined(&samples.each_ref().map(|it| it[input].clone())));

    let reference = model.session(&SessionOptions::default().with_backend("reference"))?;
    let expected = reference.run(&batch)?;
    assert!(model.session(&SessionOptions::default())?.run(&batch)? == expected);
    let mut options = SessionOptions::default();
    options.max_arena_bytes = 4 * TOTAL * WIDTH / 2;
    let results = model.session(&options)?.run(&batch)?;
    assert!(results == expected);
    let alone = model.session(&options)?.run(&samples[2])?;
    assert!(alone[0] == crate::support::rows(&expected[0], [2]));
    Ok(results)
}

#[test]
fn padding_that_no_output_depends_on_is_not_computed() {
    let masked_sum = in_little_memory(|sequence, context| {
        let terms = sequence.zeroed(context);
        sequence.summed(terms)
    });
    assert_eq!(masked_sum.unwrap()[0].shape(), [4, 1, 8]);
    let one_token = in_little_memory(|sequence, context| {
        sequence.net.layer(
            "token",
            Op::Gather { axis: 1 },
            context,
            &[Tensor::scalar(9i64)],
        )
    });
    assert_eq!(one_token.unwrap()[0].shape(), [4, 8]);
}

#[test]
fn padding_that_an_output_depends_on_is_computed() {
    let last_token = |sequence: &mut Sequence, context| {
        sequence.net.layer(
            "token",
            Op::Gather { axis: 1 },
            context,
            &[Tensor::scalar(-1i64)],
        )
    };
    for outcome in [
        in_little_memory(Sequence::summed),
        in_little_memory(last_token),
        in_little_memory(|_, context| context),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains("arena_bytes"), "{message}");
    }
}

#[test]
fn padding_that_an_output_sets_to_zero_is_not_computed() {
    let filled_with = |filling: f32| {
        ending_in_little_memory(|mut sequence, context| {
            let (y, mask) = (sequence.net.linear("head", context, 2), sequence.mask(1));
            let is_real = sequence
                .net
                .op("is_real", Op::Cast { to: DType::Bool }, &[mask]);
            let filling = sequence.net.constant(Tensor::scalar(filling));
            let y = sequence.net.op("kept", Op::Where, &[is_real, y, filling]);
            sequence.net.finish(&[y])
        })
    };
    let results = filled_with(0.0).unwrap().remove(0);
    assert_eq!(results.shape(), [4, 600, 2]);
    assert!(floats(&results)[2 * 20] != 0.0 && floats(&results)[2 * 21] == 0.0);
    for filling in [1.0, -0.0] {
        let message = filled_with(filling).unwrap_err().to_string();
        assert!(message.contains("arena_bytes"), "{message}");
    }
}
