//! Models with 4-bit weights.

use std::collections::BTreeSet;

use qlower::data::Dataset;
use qlower::qgraph::{BlockHeader, Blocks, Dim, Edit, Op, Unary};
use qlower::qruntime::backends;
use qlower::{CompareOptions, DType, Model, QuantizeOptions, SessionOptions, Tensor};

use crate::support::*;

const WIDTH: usize = 64;
const VOCABULARY: usize = 200;

fn four_bits(search: bool) -> QuantizeOptions {
    let mut options = QuantizeOptions::default();
    (options.weights, options.search) = (4, search);
    options
}

fn calibrated(model: &Model, x: &Tensor, options: &QuantizeOptions) -> Model {
    try_quantize(model, std::slice::from_ref(x), options).unwrap()
}

/// The bits of each layer that has blocks, by its name.
fn bits(model: &Model) -> Vec<(&str, usize)> {
    let nodes = model.graph().nodes().iter();
    Vec::from_iter(nodes.filter_map(|node| Some((&*node.module, node.op.blocks()?.1.bits))))
}

/// Its head is its table of tokens.
fn language_model() -> Model {
    let mut net = Net::default();
    let shape = ["batch", "tokens"].map(Dim::symbol);
    let ids = net.0.add_input("ids", DType::I64, shape).unwrap();
    let table = net.constant(uniform(1, &[VOCABULARY, WIDTH], -0.3, 0.3));
    let x = net.op("embed", Op::Gather { axis: 0 }, &[table, ids]);
    let wide = net.linear("up", x, 3 * WIDTH);
    let wide = net.op("act", Op::Unary(Unary::Gelu), &[wide]);
    let branch = net.linear("down", wide, WIDTH);
    let x = net.add("add", x, branch);
    let y = net.op("head", Op::Linear, &[x, table]);
    net.finish(&[y])
}

fn tokens(samples: usize, length: usize) -> Tensor {
    let ids = (0..samples * length).map(|at| (at * at / 7 % VOCABULARY) as i64);
    Tensor::new([samples, length], ids.collect()).unwrap()
}

/// Layers side by side, of which the first has results so large that its errors are nearly all there are.
fn one_loud_layer() -> Model {
    let mut net = Net::default();
    let x = net.input("x", &[WIDTH]);
    let weight = uniform(7, &[WIDTH, WIDTH], -8.0, 8.0);
    let mut sum = net.layer("loud", Op::Linear, x, &[weight]);
    for index in 0..5 {
        let quiet = net.linear(&format!("quiet{index}"), x, WIDTH);
        sum = net.add("add", sum, quiet);
    }
    net.finish(&[sum])
}

#[test]
fn a_tied_table_is_stored_once_in_four_and_a_half_bits() {
    let (model, x) = (language_model(), tokens(8, 24));
    let without_data = model.quantize_dynamic(&four_bits(false)).unwrap();
    for quantized in [calibrated(&model, &x, &four_bits(false)), without_data] {
        let (summary, layers) = (quantized.summary(), ["embed", "up", "down", "head"]);
        assert_eq!(bits(&quantized), layers.map(|name| (name, 4)));
        let (weights, biases) = ((VOCABULARY + 6 * WIDTH) * WIDTH, 4 * WIDTH);
        assert_eq!(summary.weight_bytes as usize, weights * 9 / 16 + 4 * biases);
        assert_eq!(summary.integer_mac_share, 1.0);
        assert_eq!(
            summary.layers[1].precision.as_deref(),
            Some("a8w4 by block")
        );
        assert!(summary.float_layers.iter().all(|layer| layer.by_design));
        assert!(snr(&run(&model, &x), &run(&quantized, &x)) > 18.0);

        let loaded = Model::from_bytes(&file(&quantized)).unwrap();
        assert_eq!(loaded.summary().options.unwrap().weights, 4);
        assert_eq!(run(&loaded, &x), run(&quantized, &x));
    }
}

#[test]
fn neither_the_file_nor_a_token_depends_on_the_backend_the_threads_or_the_other_tokens() {
    let (model, x) = (language_model(), tokens(4, 9));
    let quantized = calibrated(&model, &x, &four_bits(true));
    let expected = run(&quantized, &x);
    let last = Tensor::new([1, 1], x.as_slice::<i64>().unwrap()[35..].to_vec()).unwrap();
    for (backend, threads) in backends().into_iter().zip([1, 3, 2].into_iter().cycle()) {
        let mut options = four_bits(true);
        options.session = options.session.with_backend(backend).with_threads(threads);
        assert!(file(&calibrated(&model, &x, &options)) == file(&quantized));
        let session = quantized.session(&options.session).unwrap();
        assert_eq!(session.run(std::slice::from_ref(&x)).unwrap()[0], expected);
        let alone = session.run(std::slice::from_ref(&last)).unwrap();
        assert_eq!(floats(&alone[0]), &floats(&expected)[35 * VOCABULARY..]);
    }
}

#[test]
fn errors_cancel_on_inputs_that_vary_together() {
    let mut net = Net::default();
    let x = net.input("x", &[WIDTH]);
    let y = net.linear("layer", x, 96);
    let model = net.finish(&[y]);
    let mixing = uniform(3, &[WIDTH, 6], -1.0, 1.0);
    let samples = |seed| {
        let causes = uniform(seed, &[400, 6], -1.0, 1.0);
        Op::Linear.evaluate(&[&causes, &mixing]).unwrap()
    };
    let (seen, unseen, mut options) = (samples(1), samples(2), four_bits(false));
    options.equalize = false;
    let ratio = |quantized: Model| snr(&run(&model, &unseen), &run(&quantized, &unseen));
    let nearest = ratio(model.quantize_dynamic(&options).unwrap());
    let cancelled = ratio(calibrated(&model, &seen, &options));
    assert!(cancelled > nearest + 5.0, "{cancelled} dB, {nearest} dB");
}

#[test]
fn the_search_spends_a_bounded_number_of_bits_where_they_help() {
    let (model, x) = (one_loud_layer(), uniform(1, &[40, WIDTH], -1.0, 1.0));
    let [plain, searched] = [false, true].map(|search| calibrated(&model, &x, &four_bits(search)));
    let (loud, quiet) = (bits(&searched)[0].1, bits(&searched).split_off(1));
    assert!(
        loud >= 6 && quiet.iter().all(|it| it.1 == 4),
        "{loud}, {quiet:?}"
    );
    let [before, after] = [&plain, &searched].map(|model| model.summary().weight_bytes as f64);
    assert!(after <= 1.16 * before, "{after} bytes, from {before}");
    let raised = searched.summary().accuracy.unwrap().raised.unwrap();
    assert_eq!(raised.layers[&format!("{loud}-bit weights")], ["loud"]);
    assert_eq!(searched.summary().warning(), None);
}

#[test]
fn a_target_of_the_users_is_met_at_any_size_and_a_table_follows_its_head() {
    let (model, x) = (language_model(), tokens(8, 24));
    for (least, has_blocks_alone) in [(30.0, true), (47.0, false)] {
        let mut options = four_bits(true);
        options.min_sqnr = Some(least);
        let quantized = calibrated(&model, &x, &options);
        assert!(snr(&run(&model, &x), &run(&quantized, &x)) >= least);
        let bits = bits(&quantized);
        assert_eq!(bits.len() == 4, has_blocks_alone, "{bits:?}");
        assert!(!has_blocks_alone || bits[0].1 == bits[3].1, "{bits:?}");
    }
}

#[test]
fn without_data_the_head_and_small_layers_get_the_spare_bits() {
    let mut net = Net::default();
    let mut x = net.input("x", &[WIDTH]);
    for (name, outputs) in [
        ("small", 64),
        ("a", 256),
        ("b", 256),
        ("c", 256),
        ("d", 64),
        ("head", 256),
    ] {
        x = net.linear(name, x, outputs);
    }
    let quantized = net.finish(&[x]).quantize_dynamic(&four_bits(true)).unwrap();
    let bits = Vec::from_iter(bits(&quantized).into_iter().map(|it| it.1));
    assert!(
        bits[0] == 6 && bits[2..4] == [4, 4] && bits[5] == 6,
        "{bits:?}"
    );
}

#[test]
fn convolutions_small_layers_and_kept_ones_get_no_blocks() {
    let mut net = Net::default();
    let x = net.input("x", &[3, 8, 8]);
    let x = net.conv("stem", x, 70);
    let mut x = net.mean(x, &[2, 3], false);
    // The rows of `odd` end in a short run, and those of `narrow` would be mostly padding.
    for (name, outputs) in [("odd", 90), ("kept", 10), ("narrow", 512), ("small", 5)] {
        x = net.linear(name, x, outputs);
        x = net.relu(x);
    }
    let (model, x, mut options) = (net.finish(&[x]), images(1, 8), four_bits(false));
    options.keep_float.push("kept".into());
    let quantized = calibrated(&model, &x, &options);
    assert_eq!(bits(&quantized), [("odd", 4)]);
    assert!(snr(&run(&model, &x), &run(&quantized, &x)) > 18.0);

    let notices = calibrated(&resnet(None), &x, &four_bits(false))
        .summary()
        .notices;
    assert!(
        notices.concat().contains("no weight has 4 bits"),
        "{notices:?}"
    );
    options.weights = 3;
    let refusal = model.quantize_dynamic(&options).unwrap_err().to_string();
    assert!(refusal.contains("4 or 8 bits, not 3"), "{refusal}");
}

#[test]
fn weights_of_any_magnitude_keep_their_precision() {
    let x = uniform(1, &[4, WIDTH], -1.0, 1.0);
    let ranges = [
        (-1e-30, 1e-30),
        (-1e30, 1e30),
        (0.0, 1.0),
        (-1.0, 0.0),
        (0.0, 0.0),
    ];
    for (low, high) in ranges {
        let mut net = Net::default();
        let input = net.input("x", &[WIDTH]);
        let y = net.layer(
            "layer",
            Op::Linear,
            input,
            &[uniform(2, &[WIDTH; 2], low, high)],
        );
        let model = net.finish(&[y]);
        let quantized = calibrated(&model, &x, &four_bits(false));
        let ratio = snr(&run(&model, &x), &run(&quantized, &x));
        assert!(ratio > 21.0, "{ratio} dB from {low} to {high}");
    }
}

#[test]
fn a_token_outside_the_table_is_refused() {
    let quantized = language_model()
        .quantize_dynamic(&four_bits(false))
        .unwrap();
    let session = quantized.session(&SessionOptions::default()).unwrap();
    let ids = Tensor::new([1, 1], vec![VOCABULARY as i64]).unwrap();
    let refusal = session.run(&[ids]).unwrap_err().to_string();
    assert!(refusal.contains("outside its table"), "{refusal}");
}

#[test]
fn a_table_that_is_freed_while_it_is_packed_keeps_its_rows() {
    let (bits, depth, block, header) = (8, 4096, 4096, BlockHeader::Short);
    let (blocks, rows) = (
        Blocks {
            bits,
            depth,
            block,
            header,
        },
        2500,
    );
    let bytes = (0..rows * blocks.row_bytes()).map(|at| (at % 113) as u8);
    let mut net = Net::default();
    let ids = net
        .0
        .add_input("ids", DType::I64, [Dim::symbol("batch")])
        .unwrap();
    let table = net.constant(Tensor::new([rows, blocks.row_bytes()], bytes.collect()).unwrap());
    let y = net.op("embed", Op::BlockGather(blocks), &[table, ids]);
    let (model, ids) = (
        net.finish(&[y]),
        [Tensor::new([4], vec![0i64, 400, 1234, -1]).unwrap()],
    );
    let expected = model.graph().evaluate(&ids).unwrap();
    let session = model.into_session(&SessionOptions::default()).unwrap();
    assert!(session.run(&ids).unwrap() == expected);
}

#[test]
fn a_comparison_pairs_every_layer() {
    let (model, x) = (language_model(), tokens(8, 24));
    let quantized = calibrated(&model, &x, &four_bits(false));
    let data = Dataset::from_tensors(vec![x], model.graph()).unwrap();
    let mut options = CompareOptions::default();
    options.advice = false;
    let comparison = model.compare(&quantized, &data, &options).unwrap();
    let layers = comparison.layers.iter();
    let noisy = layers.filter(|it| it.own_sqnr_db.is_some_and(|db| (18.0..35.0).contains(&db)));
    assert_eq!(
        BTreeSet::from_iter(noisy.map(|layer| &*layer.name)),
        ["embed", "up", "down", "head"].into(),
        "{comparison}"
    );
}

#[test]
fn real_values_can_be_read_and_set() {
    let quantized = one_loud_layer()
        .quantize_dynamic(&four_bits(false))
        .unwrap();
    let graph = quantized.graph();
    let id = graph.nodes()[0].inputs[1];
    let (name, real) = (&graph.value(id).name, graph.weight(id).unwrap());
    assert!(snr(&uniform(7, &[WIDTH; 2], -8.0, 8.0), &real) > 22.0);
    let edited = |values: &Tensor| graph.edit(&Edit::new().weight(name, values.clone()));
    assert!(edited(&real).unwrap() == *graph);
    for gain in [1e-3, -30.0] {
        let wanted = scaled(&real, |_| gain);
        assert!(snr(&wanted, &edited(&wanted).unwrap().weight(id).unwrap()) > 22.0);
    }
    for (values, words) in [
        (scaled(&real, |_| f32::NAN), "infinity or NaN"),
        (real.reshape([128, 32]).unwrap(), "64 values, not 32"),
    ] {
        let refusal = edited(&values).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let misfit = Edit::new().constant(
        name,
        Tensor::new([WIDTH, 35], vec![0u8; WIDTH * 35]).unwrap(),
    );
    assert!(
        graph
            .edit(&misfit)
            .unwrap_err()
            .to_string()
            .contains("rows of 36")
    );
}

#[cfg(feature = "onnx")]
#[test]
fn an_export_lowers_to_the_same_weights() {
    let (model, x) = (language_model(), tokens(3, 10));
    let quantized = model.quantize_dynamic(&four_bits(true)).unwrap();
    let mut onnx = Vec::new();
    qlower::qformats::onnx::write(quantized.graph(), &mut onnx).unwrap();
    let imported = Model::from_bytes(&onnx).unwrap();
    assert!(snr(&run(&quantized, &x), &run(&imported, &x)) > 40.0);
    let lowered = imported.lower().unwrap();
    assert_eq!(run(&lowered, &x), run(&quantized, &x));
    assert_eq!(
        lowered.summary().weight_bytes,
        quantized.summary().weight_bytes
    );
}
