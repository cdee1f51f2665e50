use qformats::ErrorKind;
use qgraph::{DType, Dim, Graph, Op, Quantization, Tensor};
use serde_json::Value;

use crate::support::*;

pub fn split(bytes: &[u8]) -> (Value, &[u8]) {
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    (serde_json::from_slice(header).unwrap(), data)
}

/// Builds a file from the format's description alone.
pub fn seal(header: &Value, graph: &Value, data: &[u8]) -> Vec<u8> {
    let opening = r#"{"__metadata__":{"format":"qmodel","crc32":""#;
    let mut rest = format!(
        r#"","version":"1","graph":{}}}"#,
        Value::from(graph.to_string())
    );
    for (key, entry) in header
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| *key != "__metadata__")
    {
        rest += &format!(",{}:{entry}", Value::from(key.as_str()));
    }
    rest.push('}');
    let length = ((opening.len() + 8 + rest.len()) as u64).to_le_bytes();
    let crc = crc32fast::hash(&[&length, opening.as_bytes(), rest.as_bytes(), data].concat());
    [
        &length,
        opening.as_bytes(),
        format!("{crc:08x}").as_bytes(),
        rest.as_bytes(),
        data,
    ]
    .concat()
}

fn dequantized(name: &str, scales: Vec<f64>, zero_points: Vec<i32>) -> Graph {
    let mut graph = Graph::new();
    let channels = scales.len();
    graph
        .add_input("x", DType::Bool, [Dim::symbol("n").plus(1).unwrap()])
        .unwrap();
    let codes = graph.add_constant(
        name,
        Tensor::new([channels, 1], vec![3i8; channels]).unwrap(),
    );
    graph.add_constant("y.scales", Tensor::scalar(-1i64));
    let grid = Quantization::per_channel(DType::I8, 0, scales, zero_points);
    let y = graph
        .add_node("y", "a \"module\"\n", Op::Dequantize(grid), &[codes])
        .unwrap();
    graph.add_output("y", y).unwrap();
    graph
}

#[test]
fn every_graph_comes_back_and_saves_to_the_same_bytes() {
    let mut graphs = vec![dequantized("__metadata__", vec![0.1, 1e-30], vec![0, -5])];
    for case in crate::pt2::cases() {
        let graph = model(&archive(&case)).unwrap();
        graphs.extend([qgraph::lower(&graph).unwrap(), graph]);
    }
    for graph in graphs {
        let bytes = saved(&graph);
        let loaded = model(&bytes).unwrap();
        assert!(loaded == graph, "{graph}");
        assert!(saved(&loaded) == bytes);
    }
}

#[test]
fn it_is_valid_safetensors() {
    let bytes = saved(&dequantized("codes", vec![0.5, 0.25], vec![0, 0]));
    let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let codes = tensors.tensor("codes").unwrap();
    assert_eq!(
        (codes.dtype(), codes.shape(), codes.data()),
        (safetensors::Dtype::I8, &[2, 1][..], &[3, 3][..])
    );
    assert_eq!(tensors.len(), 3);
}

#[test]
fn a_channel_costs_four_bytes_beside_its_codes() {
    let graph = dequantized(
        "codes",
        (1..=10_000)
            .map(|step| f64::from(step as f32 / 777.0))
            .collect(),
        vec![0; 10_000],
    );
    assert!(saved(&graph).len() < 5 * 10_000 + 1000);
}

#[test]
fn any_flipped_bit_cut_or_addition_is_refused() {
    let bytes = saved(&dequantized("codes", vec![0.1, 0.25], vec![1, 0]));
    for at in 0..bytes.len() {
        assert!(model(&bytes[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << bit;
            let message = model(&flipped)
                .expect_err("a flipped bit was accepted")
                .to_string();
            assert!(
                !message.contains("plain safetensors"),
                "byte {at}: {message}"
            );
        }
    }
    assert_refused(model(&bytes[..bytes.len() - 1]), &["cut short"]);
    assert_refused(
        model(&[&bytes[..], &[0]].concat()),
        &["after its last tensor"],
    );
}

#[test]
fn a_newer_version_asks_for_an_upgrade() {
    let bytes = saved(&dequantized("codes", vec![0.5], vec![0]));
    let newer = model(&replace(&bytes, br#""version":"1""#, br#""version":"2""#));
    assert_eq!(newer.as_ref().unwrap_err().kind(), ErrorKind::Unsupported);
    assert_refused(newer, &["version 2", "upgrade qlower"]);
}

#[test]
fn what_a_later_release_may_add_asks_for_an_upgrade() {
    let bytes = saved(&dequantized("codes", vec![0.5], vec![0]));
    let (header, data) = split(&bytes);
    let graph = header["__metadata__"]["graph"].as_str().unwrap();
    let with = |old: &str, new: &str| {
        let edit = |text: &str| serde_json::from_str(&text.replace(old, new)).unwrap();
        model(&seal(&edit(&header.to_string()), &edit(graph), data))
    };
    assert!(with("", "").is_ok());
    for (old, new, named) in [
        ("dequantize", "unpack", "`unpack`"),
        (r#""qmin""#, r#""block":32,"qmin""#, "`block`"),
        (r#""I8""#, r#""F8_E4M3""#, "`F8_E4M3`"),
        (r#""qmax":127"#, r#""qmax":999"#, "999"),
    ] {
        let error = with(old, new).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(!error.to_string().contains("damaged"), "{error}");
        assert_refused::<()>(Err(error), &[named, "upgrade qlower"]);
    }
    assert_refused(model(&replace(&bytes, b"I8", b"I9")), &["checksum"]);
}
