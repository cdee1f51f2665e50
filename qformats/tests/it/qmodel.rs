use std::io::Cursor;

use qformats::{ErrorKind, Limits};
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
        r#"","version":"2","graph":{}}}"#,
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

fn integers(values: Vec<i32>) -> Graph {
    let mut graph = Graph::new();
    let id = graph.add_constant("c", Tensor::new([values.len()], values).unwrap());
    graph.add_output("y", id).unwrap();
    graph
}

#[test]
fn integers_take_two_bytes_each_if_all_fit() {
    for (values, dtype) in [
        (vec![-32768, -1, 32767], safetensors::Dtype::I16),
        (vec![0, 32768], safetensors::Dtype::I32),
        (vec![-32769, 0], safetensors::Dtype::I32),
    ] {
        let graph = integers(values);
        let bytes = saved(&graph);
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        assert_eq!(tensors.tensor("c").unwrap().dtype(), dtype);
        assert!(model(&bytes).unwrap() == graph);
    }
}

#[test]
fn short_integers_count_against_the_limit_as_they_are_held() {
    let (bytes, mut limits) = (saved(&integers(vec![1; 5000])), Limits::default());
    limits.unpacked_bytes = 20_000;
    assert!(qformats::read_model(Cursor::new(&bytes), &limits).is_ok());
    limits.unpacked_bytes -= 1;
    assert_refused(
        qformats::read_model(Cursor::new(&bytes), &limits),
        &["unpacked_bytes"],
    );
}

#[test]
fn misuses_of_run_time_scales_are_refused_by_name() {
    let bytes = file("qmodel/run-time-scales/model.qmodel");
    let (header, data) = split(&bytes);
    let graph = header["__metadata__"]["graph"].as_str().unwrap();
    let with = |old: &str, new: &str| {
        assert!(graph.contains(old), "{old}");
        let graph = serde_json::from_str(&graph.replacen(old, new, 1)).unwrap();
        model(&seal(&header, &graph, data))
    };
    assert!(with("", "").is_ok());
    let by_channel = r#""scope":"channel","rule":{"int16":{"limit":16383}}"#;
    let (silu, run_time) = (r#""activation":"silu""#, "at run time in this way");
    for (old, new, named) in [
        (r#""limit":16383"#, r#""limit":0"#, "from 1 to 16383"),
        (r#""limit":16383"#, r#""limit":16384"#, "from 1 to 16383"),
        (r#""limit":16383"#, r#""limit":65536"#, "65536"),
        (r#""limit":3000"#, r#""limit":16383"#, "overflow 32 bits"),
        (r#""sample""#, r#""channel""#, run_time),
        (r#""sample""#, r#""pixel""#, run_time),
        (r#""sample""#, r#""tensor""#, run_time),
        (r#""pixel""#, r#""row""#, run_time),
        (r#""row""#, r#""pixel""#, run_time),
        (r#""row""#, r#""column""#, "by column"),
        (
            by_channel,
            r#""scope":"channel","rule":"min_max""#,
            "by channel",
        ),
        (
            by_channel,
            r#""scope":"sample","rule":"min_max""#,
            "its weight",
        ),
        (silu, r#""activation":"exp""#, "only SiLU or hardswish"),
        (
            silu,
            r#""activation":"silu","clamp":{"min":0,"max":6}"#,
            "unclamped",
        ),
    ] {
        assert_refused(with(old, new), &[named]);
    }

    let (graph, start) = (
        serde_json::from_str(graph).unwrap(),
        &header["depthwise.weight"]["data_offsets"][0],
    );
    for code in [16384, -16384, i16::MIN] {
        let mut data = data.to_vec();
        data[start.as_u64().unwrap() as usize..][..2].copy_from_slice(&code.to_le_bytes());
        assert_refused(model(&seal(&header, &graph, &data)), &["its weight"]);
    }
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
    let newer = model(&replace(&bytes, br#""version":"2""#, br#""version":"3""#));
    assert_eq!(newer.as_ref().unwrap_err().kind(), ErrorKind::Unsupported);
    assert_refused(newer, &["version 3", "upgrade qlower"]);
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
