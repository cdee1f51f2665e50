//! Operators made of others. The archives that PyTorch wrote check their results.

use qgraph::{
    ConvTranspose, Coordinates, DType, Dim, Graph, Op, PadMode, Quantization, Resize, Sampling,
    lower,
};

use crate::parse;

fn upsampler(groups: usize, weight_grid: &str) -> Graph {
    let mut graph = parse(&format!(
        "input image: i8[n,4,h,w]
        const codes: i8[4,2,3,3]
        x = dequantize(image) <0.5,3>
        weight = dequantize(codes) {weight_grid}
        output same = image"
    ));
    let [x, weight] = ["x", "weight"].map(|name| graph.find(name).unwrap());
    let geometry = ConvTranspose {
        stride: vec![2, 2],
        dilation: vec![1, 1],
        crop_before: vec![1, 1],
        crop_after: vec![0, 1],
        groups,
    };
    let mut composer = graph.compose("up", "");
    let y = composer.conv_transpose(x, weight, None, &geometry).unwrap();
    let grid = Quantization::per_tensor(DType::I8, 1.0, 0);
    let y = composer.node(Op::Quantize(grid), &[y]).unwrap();
    graph.add_output("y", y).unwrap();
    lower(&graph).unwrap()
}

#[test]
fn the_scales_of_a_transposed_convolution_follow_its_output_channels() {
    for groups in [1, 2] {
        let graph = upsampler(groups, "<[1,2],[0,5],axis=1>");
        let result = graph.value(graph.outputs()[1].value);
        assert_eq!(
            format!("{:?}", result.shape),
            format!("[n, {}, 2*h, 2*w-1]", 2 * groups)
        );
        assert!(
            graph
                .nodes()
                .iter()
                .all(|node| matches!(node.op, Op::Integer(_))),
            "{graph}"
        );
        let Op::Integer(conv) = &graph.nodes()[0].op else {
            panic!("{graph}")
        };
        let grid = conv.inputs[1].as_ref().unwrap();
        assert_eq!(
            (grid.axis, &grid.scales),
            (Some(0), &[1.0, 2.0].repeat(4 * groups))
        );
        // The last phase has one real tap; its others hold the zero point.
        let codes = graph.constant(graph.nodes()[0].inputs[1]).unwrap();
        let second_channel = &codes.as_slice::<i8>().unwrap()[16 / groups..][..4];
        assert_eq!(second_channel, [18, 16, 12, 10]);
        let last_phase = &codes.as_slice::<i8>().unwrap()[7 * 16 / groups..][..4];
        assert_eq!(last_phase, [5, 5, 5, 14]);
    }
}

#[test]
fn scales_on_the_inputs_of_a_transposed_convolution_leave_it_in_float() {
    let graph = upsampler(1, "<[1,2,3,4],[0,0,0,0],axis=0>");
    assert_eq!(
        graph.float_layers()[0].reason,
        qgraph::FloatReason::WeightGrid
    );
}

#[test]
fn a_mirror_cannot_be_wider_than_its_image() {
    let mut graph = parse("input x: f32[3]");
    let x = graph.inputs()[0];
    let mut pad = |width: usize| {
        graph
            .compose("pad", "")
            .pad(x, &[[0.into(), width.into()]], PadMode::Reflect)
    };
    assert!(pad(2).is_ok());
    assert!(pad(3).unwrap_err().to_string().contains("wider"));
}

#[test]
fn a_resize_reads_the_positions_of_its_mode() {
    let positions = |coordinates, sampling| {
        let resize = Resize {
            size: Dim::shape(&[4]),
            factors: None,
            coordinates,
            sampling,
        };
        resize
            .taps(0, 2, 4)
            .map(|(low, _, weight)| low as f32 + weight)
            .collect::<Vec<_>>()
    };
    use {Coordinates::*, Sampling::*};
    assert_eq!(positions(HalfPixel, Linear), [0.0, 0.25, 0.75, 1.0]);
    assert_eq!(
        positions(AlignCorners, Linear),
        [0.0, 1.0 / 3.0, 2.0 / 3.0, 1.0]
    );
    assert_eq!(positions(Asymmetric, RoundDown), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(positions(Asymmetric, RoundUp), [0.0, 1.0, 1.0, 1.0]);
}
