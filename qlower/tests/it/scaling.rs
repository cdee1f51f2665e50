//! Ten times the nodes, the weights or the samples costs about ten times the time, at every stage.
//!
//! The time is this thread's own CPU time, which other work on the machine hardly changes. The
//! stack is small, so recursion on a graph's depth would overflow it. `QLOWER_SCALE=10` makes every
//! case ten times larger, and `--nocapture` shows the ratios.

use std::io::Cursor;
use std::time::Duration;

use cpu_time::ThreadTime;
use qlower::qformats::{Limits, onnx, read_model};
use qlower::qgraph::{Binary, Body, Custom, Dim, Op, Unary, ValueId};
use qlower::{Model, QuantizeOptions, RangeMethod, SessionOptions, Tensor};

use crate::support::*;

/// A quadratic stage would take 100 times as long, and a linear one loses a little to the caches.
const WORST_RATIO: f64 = 25.0;
/// Shorter times are within the clock's steps.
const SHORTEST: Duration = Duration::from_millis(if cfg!(windows) { 20 } else { 2 });
const ATTEMPTS: usize = 3;
const STACK_BYTES: usize = 512 << 10;

/// Adds to a graph whose input is `[batch, 4]`, and gives its outputs.
type Build = fn(&mut Net, ValueId, usize) -> Vec<ValueId>;

#[derive(Default)]
struct Stages(Vec<(&'static str, Duration)>);

impl Stages {
    fn time<T, E: std::fmt::Debug>(
        &mut self,
        stage: &'static str,
        work: impl FnOnce() -> Result<T, E>,
    ) -> T {
        let start = ThreadTime::now();
        let result = work().unwrap();
        self.0.push((stage, start.elapsed().max(SHORTEST)));
        result
    }

    fn of(build: Build, size: usize, samples: usize) -> Self {
        let mut net = Net::default();
        let x = net.input("x", &[4]);
        for (index, output) in build(&mut net, x, size).into_iter().enumerate() {
            net.0.add_output(&format!("y{index}"), output).unwrap();
        }
        let inputs: Vec<Tensor> = vec![uniform(1, &[samples, 4], -1.0, 1.0); net.0.inputs().len()];
        let mut options = QuantizeOptions::default();
        options.session = SessionOptions::default().with_threads(1);
        options.range = RangeMethod::MinMax;
        // Only the larger model might need one. Its tries are bounded in number, and have a test of their own.
        options.search = false;
        let (mut stages, mut exported) = (Self::default(), Vec::new());
        let read = |bytes: &[u8]| read_model(Cursor::new(bytes), &Limits::default());

        let float = stages.time("simplify", || Model::from_graph(net.0));
        let model = stages.time("quantize", || try_quantize(&float, &inputs, &options));
        let saved = stages.time("save", || Ok::<_, ()>(file(&model)));
        stages.time("load", || read(&saved));
        stages.time("summarize", || Ok::<_, ()>(model.summary()));
        stages.time("export", || onnx::write(model.graph(), &mut exported));
        stages.time("import", || read(&exported));
        let session = stages.time("pack", || model.session(&options.session));
        stages.time("plan and run", || session.run(&inputs));
        stages
    }
}

/// `measure` takes a size. Each stage has to be fast enough in one of the attempts.
fn assert_linear(size: usize, measure: impl Fn(usize) -> Stages + Send) {
    let size = size * std::env::var("QLOWER_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let attempts = move || {
        let mut best = std::collections::BTreeMap::new();
        (0..ATTEMPTS).any(|_| {
            for ((stage, small), (_, large)) in
                measure(size).0.into_iter().zip(measure(10 * size).0)
            {
                let ratio = best.entry(stage).or_insert(f64::INFINITY);
                *ratio = large.div_duration_f64(small).min(*ratio);
            }
            println!("{size} to {}: {best:.1?}", 10 * size);
            best.values().all(|&ratio| ratio < WORST_RATIO)
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        assert!(
            thread
                .spawn_scoped(scope, attempts)
                .unwrap()
                .join()
                .unwrap()
        );
    });
}

fn assert_linear_in_nodes(build: Build) {
    assert_linear(30, |count| Stages::of(build, count, 2));
}

#[test]
fn a_chain_of_residual_layers() {
    assert_linear_in_nodes(|net, x, count| {
        let block = |x, _| {
            let branch = net.linear("layer", x, 4);
            let branch = net.op("tanh", Op::Unary(Unary::Tanh), &[branch]);
            net.add("add", x, branch)
        };
        vec![(0..count / 2).fold(x, block)]
    });
}

#[test]
fn chains_that_fold_or_fuse() {
    assert_linear_in_nodes(|net, x, count| {
        let mut x = net.linear("first", x, 4);
        for _ in 0..count {
            x = net.layer("gain", Op::Binary(Binary::Mul), x, &[tensor(&[], &[-1.0])]);
        }
        for _ in 0..count {
            x = net.op("tanh", Op::Unary(Unary::Tanh), &[x]);
        }
        for step in 0..count {
            let shape = [
                vec![Dim::symbol("batch")],
                Dim::shape([&[4][..], &[2, 2]][step % 2]),
            ]
            .concat();
            x = net.op("reshape", Op::Reshape { shape }, &[x]);
        }
        vec![net.linear("last", x, 4)]
    });
}

#[test]
fn a_fan_of_layers_that_are_outputs_and_are_joined() {
    assert_linear_in_nodes(|net, x, count| {
        let mut heads = Vec::from_iter((0..count).map(|_| net.linear("head", x, 1)));
        heads.push(net.op("joined", Op::Concat { axis: 1 }, &heads));
        heads
    });
}

#[test]
fn many_inputs() {
    assert_linear_in_nodes(|net, x, count| {
        let with_another = |x, index| {
            let other = net.input(&format!("x{index}"), &[4]);
            net.add("add", x, other)
        };
        let sum = (0..count).fold(x, with_another);
        vec![net.linear("last", sum, 4)]
    });
}

/// Users' operators within each other, as deep as they may be.
#[test]
fn nested_bodies() {
    assert_linear(20, |count| {
        let build: Build = |net, x, count| {
            let mut body = Net::default();
            let own = body.input("x", &[4]);
            let mut y = (0..count).fold(own, |x, _| body.linear("layer", x, 4));
            for _ in 0..Body::MAX_DEPTH {
                body.0.add_output("y", y).unwrap();
                let op = Op::from(Custom::new(
                    "my::block",
                    Body::new(std::mem::take(&mut body.0)).unwrap(),
                ));
                let own = body.input("x", &[4]);
                y = body.op("block", op, &[own]);
            }
            vec![net.op("block", body.0.nodes()[0].op.clone(), &[x])]
        };
        Stages::of(build, count, 2)
    });
}

fn two_layers(net: &mut Net, x: ValueId, width: usize) -> Vec<ValueId> {
    let wide = net.linear("first", x, width);
    vec![net.linear("last", wide, 4)]
}

#[test]
fn many_weights() {
    assert_linear(3000, |width| Stages::of(two_layers, width, 2));
}

#[test]
fn many_samples() {
    assert_linear(3000, |samples| Stages::of(two_layers, 8, samples));
}
