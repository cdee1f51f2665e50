//! What the ONNX reader refuses. The `qlower` crate tests what its graphs compute.

use std::io::Cursor;

use qformats::{ErrorKind, Limits, ModelFormat, load_model, read_model};

use crate::mutations::{Random, damage_bytes, repeat};
use crate::protobuf::Field::{self, Bytes, Float, Nested, Number};
use crate::protobuf::{Message, decode, encode, field_at, places};
use crate::support::*;

fn text(tag: u64, text: &str) -> (u64, Field) {
    (tag, Bytes(text.into()))
}

fn node(op: &str, name: &str, inputs: &[&str], outputs: &[&str]) -> Message {
    let inputs = inputs.iter().map(|input| text(1, input));
    let outputs = outputs.iter().map(|output| text(2, output));
    inputs
        .chain(outputs)
        .chain([text(3, name), text(4, op)])
        .collect()
}

/// A model from `x`, two floats, to `y`.
fn model_of(nodes: Vec<Message>, initializer: Option<Message>) -> Message {
    let shape = vec![(1, Nested(vec![(1, Number(2))]))];
    let kind = vec![(1, Nested(vec![(1, Number(1)), (2, Nested(shape))]))];
    let mut graph: Message = nodes.into_iter().map(|node| (1, Nested(node))).collect();
    graph.extend(initializer.map(|tensor| (5, Nested(tensor))));
    graph.push((11, Nested(vec![text(1, "x"), (2, Nested(kind))])));
    graph.push((12, Nested(vec![text(1, "y")])));
    vec![
        (1, Number(10)),
        (7, Nested(graph)),
        (8, Nested(vec![(2, Number(21))])),
    ]
}

fn read(nodes: Vec<Message>) -> qformats::Result<qgraph::Graph> {
    model(&encode(&model_of(nodes, None)))
}

/// `x + w`, where `w` has `length` floats and these further fields.
fn with_weight(length: i64, fields: Message) -> Vec<u8> {
    let tensor = [
        vec![(1, Number(length)), (2, Number(1)), text(8, "w")],
        fields,
    ]
    .concat();
    encode(&model_of(
        vec![node("Add", "", &["x", "w"], &["y"])],
        Some(tensor),
    ))
}

fn with_external(location: &str, offset: &str) -> Vec<u8> {
    let entry = |key, value| (13, Nested(vec![text(1, key), text(2, value)]));
    with_weight(
        2,
        vec![
            entry("location", location),
            entry("offset", offset),
            (14, Number(1)),
        ],
    )
}

#[test]
fn one_message_names_every_operator_that_cannot_be_read() {
    let mut novel = node("Relu", "novel", &["x"], &["c"]);
    novel.push((
        5,
        Nested(vec![text(1, "leak"), (3, Number(1)), (20, Number(2))]),
    ));
    let mut custom = node("Warp", "", &["x"], &["warped"]);
    custom.push(text(7, "my.domain"));
    let nodes = vec![
        node("StringSplit", "/blocks/blocks.3/gate/Noise", &["x"], &["a"]),
        node("Bernoulli", "rnn\u{1b}[0m", &["a"], &["b"]),
        node("Det", "unused", &["x"], &["nothing"]),
        novel,
        custom,
        node("Sum", "", &["b", "c", "warped"], &["y"]),
    ];
    let error = read(nodes).unwrap_err();
    assert!(!error.to_string().contains("Det"));
    let phrases = [
        "StringSplit in blocks.3.gate",
        "Bernoulli in rnn\\u{1b}[0m",
        "Relu (its attribute `leak` is not supported) in novel",
        "my.domain.Warp in warped",
    ];
    assert_refused::<()>(Err(error), &phrases);
}

#[test]
fn nodes_may_come_in_any_order_but_not_in_a_circle() {
    let last = node("Relu", "", &["t"], &["y"]);
    let graph = read(vec![last.clone(), node("Exp", "", &["x"], &["t"])]).unwrap();
    let names: Vec<_> = graph.nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(names, ["exp", "relu"]);
    assert_refused(
        read(vec![last.clone(), node("Exp", "", &["y"], &["t"])]),
        &["itself"],
    );
    assert_refused(read(vec![last]), &["`t` is used"]);
}

#[test]
fn a_long_chain_in_reverse_needs_no_stack() {
    let name = |i: usize| if i == 0 { "y".into() } else { format!("v{i}") };
    let link = |i| node("Neg", "", &[&name(i + 1)], &[&name(i)]);
    let nodes = (0..20_000)
        .map(link)
        .chain([node("Neg", "", &["x"], &["v20000"])]);
    assert_eq!(read(nodes.collect()).unwrap().nodes().len(), 20_001);
}

#[test]
fn a_tensor_is_not_believed_about_its_size() {
    let bytes = vec![(9, Bytes(vec![0; 8]))];
    assert!(model(&with_weight(2, bytes.clone())).is_ok());
    assert_refused(
        model(&with_weight(1 << 40, bytes.clone())),
        &["`w`", "8 bytes"],
    );
    assert_refused(model(&with_weight(-2, bytes)), &["negative"]);
}

#[test]
fn external_data_stays_within_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, other) = (root.path().join("model"), root.path().join("other.bin"));
    std::fs::create_dir_all(folder.join("data")).unwrap();
    let floats = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    std::fs::write(folder.join("data/w.bin"), &floats).unwrap();
    std::fs::write(&other, &floats).unwrap();
    let load = |location: &str, offset| {
        std::fs::write(folder.join("m.onnx"), with_external(location, offset)).unwrap();
        load_model(folder.join("m.onnx"), &Limits::default())
    };
    let (graph, format) = load("data/w.bin", "4").unwrap();
    assert_eq!(format, ModelFormat::Onnx);
    let weight = graph.constant(graph.find("w").unwrap()).unwrap();
    assert_eq!(weight.as_slice(), Some(&[2f32, 3.0][..]));

    for location in [
        "../other.bin",
        "data/../../other.bin",
        other.to_str().unwrap(),
        "data",
    ] {
        assert_refused(load(location, "0"), &["within the model's folder"]);
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&other, folder.join("link.bin")).unwrap();
        assert_refused(load("link.bin", "0"), &["within the model's folder"]);
    }
    assert_refused(
        load("gone.bin", "0"),
        &["`gone.bin` must lie beside the model"],
    );
    assert_refused(load("data/w.bin", "8"), &["data/w.bin", "cut short"]);
    assert_refused(model(&with_external("data/w.bin", "0")), &["by its path"]);
}

#[test]
fn limits_hold_for_files_and_for_functions_that_multiply() {
    let within = |bytes: &[u8], set: fn(&mut Limits)| {
        let mut limits = Limits::default();
        set(&mut limits);
        read_model(Cursor::new(bytes), &limits)
            .map(drop)
            .map_err(|error| error.kind())
    };
    let decoder = file("onnx/float-decoder-traced/model.onnx");
    assert_eq!(within(&decoder, |_| {}), Ok(()));
    assert_eq!(within(&decoder, |l| l.nodes = 10), Err(ErrorKind::Limit));
    assert_eq!(within(&decoder, |l| l.rank = 3), Err(ErrorKind::Limit));
    assert_eq!(
        within(&decoder, |l| l.unpacked_bytes = 999),
        Err(ErrorKind::Limit)
    );

    let unused = [
        decoder.clone(),
        encode(&vec![(7, Nested(vec![(5, Bytes(Vec::new())); 5000]))]),
    ]
    .concat();
    assert_eq!(within(&unused, |l| l.nodes = 5000), Err(ErrorKind::Limit));
    assert_eq!(within(&unused, |l| l.nodes = 6000), Ok(()));

    let calling = |callee: fn(usize) -> usize| {
        let mut model = model_of(vec![node("F0", "", &["x"], &["y"])], None);
        for level in 0..40 {
            let call = |from, to| {
                (
                    7,
                    Nested(node(&format!("F{}", callee(level)), "", &[from], &[to])),
                )
            };
            let name = text(1, &format!("F{level}"));
            model.push((
                25,
                Nested(vec![
                    name,
                    text(4, "a"),
                    text(5, "c"),
                    call("a", "b"),
                    call("b", "c"),
                ]),
            ));
        }
        encode(&model)
    };
    assert_eq!(
        within(&calling(|level| level), |_| {}),
        Err(ErrorKind::Limit)
    );
    assert_eq!(
        within(&calling(|level| level + 1), |l| l.nodes = 5000),
        Err(ErrorKind::Limit)
    );
}

/// Damage that leaves a well-formed message, so that it gets past the parser.
fn damage_fields(message: &mut Message, places: &[Vec<(usize, u64)>], random: &mut Random) {
    let place = random.pick(places);
    let same_kind =
        |other: &Vec<(usize, u64)>| other.iter().map(|p| p.1).eq(place.iter().map(|p| p.1));
    let alike = (0..200).map(|_| random.pick(places)).find(same_kind);
    let other = alike.and_then(|other| field_at(message, &other).cloned());
    let extreme = random.pick(&[0, 1, 2, 3, 7, -1, -2, 1 << 20, 1 << 40, i64::MAX, i64::MIN]);
    let Some(entry) = field_at(message, &place) else {
        return;
    };
    match (&mut entry.1, random.below(6)) {
        // No reader knows this field.
        (_, 0) => entry.0 = 31,
        (Number(number), _) => *number = extreme,
        (Float(float), _) => *float = random.pick(&[0.0, -1.0, f32::NAN, f32::MAX]).to_le_bytes(),
        (Bytes(raw), _) if entry.0 == 9 && raw.len() >= 8 => {
            let at = random.below(raw.len() / 8) * 8;
            raw[at..at + 8].copy_from_slice(&extreme.to_le_bytes());
        }
        (field, _) => *field = other.map_or(Number(extreme), |other| other.1),
    }
}

#[test]
fn seeded_damage_never_panics() {
    let cases = [
        "exact-conv-transpose",
        "exact-average-pool",
        "float-decoder-traced",
        "float-decoder-dynamo",
        "float-encoder-traced",
        "float-functions-and-halves",
        "ort-qoperator",
        "ort-dynamic-classifier",
    ];
    // Whatever is accepted must also get through the passes and the writer.
    let survives = |bytes: &[u8]| {
        let lowered = model(bytes).and_then(|graph| Ok(qgraph::lower(&graph)?));
        lowered
            .and_then(|graph| qformats::onnx::write(&graph, std::io::sink()))
            .is_ok()
    };
    for case in cases {
        let bytes = file(&format!("onnx/{case}/model.onnx"));
        assert!(survives(&bytes), "{case}");
        repeat(30, |random| survives(&damage_bytes(&bytes, random)));
        let (original, mut all) = (decode(&bytes).unwrap(), Vec::new());
        places(&original, &[], &mut all);
        repeat(80, |random| {
            let mut message = original.clone();
            (0..random.blows(2)).for_each(|_| damage_fields(&mut message, &all, random));
            survives(&encode(&message))
        });
    }
}
