//! What must hold for any graph.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qgraph::{Graph, Op, Tensor, free_batch, lower, raise, simplify};

use crate::parse;

pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES")
        .ok()
        .and_then(|more| more.parse().ok())
        .unwrap_or(cases);
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

const START: &str = "
    input x: f32[1,2,2,2]
    const codes: i8[2,2,1,1] = [3,-2,1,4]
    const matrix: i8[2,2] = [1,-2,3,1]
    const floats: f32[2,2,1,1] = [0.3,-0.7,0.2,0.9]
    const b: f32[2] = [0.25,1.5]
    const gain: f32[2,1,1] = [-1.5,0.75]
    w = dequantize(codes) <[0.25,0.125],[0,0],axis=0>
    m = dequantize(matrix) <0.25,0>
    v0 = round(x) <0.05,3>";

/// Each keeps the shape. `@` is the step's result, and `$a` and `$b` are earlier ones.
const STEPS: &[&str] = &[
    "@ = round($a) <0.05,3>",
    "@ = round($a) <0.05,3>",
    "@ = round($a) <0.05,3>",
    "@ = round($a) <0.05,3,-100..100>",
    "@ = round($a) <0.07,120,onnx> to=u8",
    "@ = conv($a, w, b)",
    "@ = conv($a, w)",
    "@ = conv($a, floats)",
    "@ = matmul($a, m)",
    "@ = batch_norm($a, b, b, b, b)",
    "@ = mul($a, gain)",
    "@ = add($a, $b)",
    "@ = relu($a)",
    "@ = clamp($a) min=-0.33 max=1.01",
    "@ = silu($a)",
    "@ = softmax($a) axis=1",
    "@ = identity($a)",
    "@ = max_pool($a) kernel=[3,3] pad=[1,1]",
    "@ = avg_pool($a) kernel=[3,3] pad=[1,1]",
    "@ = permute($a) axes=[0,2,3,1]",
    "@.j = concat($a, $b) axis=1\n @ = slice(@.j) axis=1 start=1 end=3",
    "@.f = reshape($a) shape=[4,2]\n @.l = linear(@.f, m, b)\n @ = reshape(@.l) shape=[1,2,2,2]",
    "@.p = pad($a) before=[0,0,1,0] after=[0,0,0,1]\n @ = conv(@.p, w) stride=[2,2]",
];

fn models() -> impl Strategy<Value = String> {
    let step = (
        prop::sample::select(STEPS),
        prop::sample::select(&[0, 0, 0, 0, 1, 2][..]),
        0..4usize,
    );
    prop::collection::vec(step, 1..12).prop_map(|steps| {
        let lines = steps.iter().enumerate().map(|(last, &(step, a, b))| {
            let earlier = |distance| format!("v{}", last.saturating_sub(distance));
            step.replace('@', &format!("v{}", last + 1))
                .replace("$a", &earlier(a))
                .replace("$b", &earlier(b))
        });
        format!("{START}\n{}", lines.collect::<Vec<_>>().join("\n"))
    })
}

fn through_json(graph: &Graph) -> Vec<Op> {
    let ops: Vec<&Op> = graph.nodes().iter().map(|node| &node.op).collect();
    serde_json::from_str(&serde_json::to_string(&ops).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn lowering_is_finished_after_one_go(text in models()) {
        let lowered = lower(&parse(&text))?;
        for again in [lower(&lowered)?, lower(&raise(&lowered)?)?] {
            prop_assert!(again == lowered, "first:\n{lowered}\nthen:\n{again}");
        }
        prop_assert!(through_json(&lowered).iter().eq(lowered.nodes().iter().map(|node| &node.op)));
    }

    #[test]
    fn lowering_keeps_every_rounding(
        // Batch norm changes its order of arithmetic when it is lowered.
        text in models().prop_map(|text| text.replace("batch_norm(", "silu(").replace(", b, b, b, b", "")),
        input in prop::collection::vec(-8.0..8.0f32, 8),
    ) {
        let (graph, input) = (simplify(&parse(&text))?, [Tensor::new([1, 2, 2, 2], input)?]);
        let lowered = lower(&graph)?;
        prop_assert_eq!(raise(&lowered)?.evaluate(&input)?, graph.evaluate(&input)?, "{}", lowered);
    }

    #[test]
    fn a_freed_batch_binds_back_to_the_same_graph(text in models()) {
        let lowered = lower(&parse(&text))?;
        let freed = free_batch(&lowered)?;
        prop_assert_eq!(freed.fixed_batch(), None);
        prop_assert_eq!(freed.bind(&freed.bindings(&[&[1, 2, 2, 2]])?)?, lowered);
    }
}
