//! `generate`, on a model in which each token is followed by the next one.

use qlower::qgraph::{Context, Dim, Graph, Op, State};
use qlower::{DType, Model, Tensor, Tokenizer};
use serde_json::json;

use crate::support::Desk;

/// The two bytes are an "é".
const WORDS: [&str; 8] = [
    "<s>",
    "▁one",
    "▁two",
    "<0xC3>",
    "<0xA9>",
    "\u{1b}[2J\n",
    "▁three",
    "</s>",
];

fn counter() -> Model {
    let mut graph = Graph::new();
    let tokens = graph
        .add_input("tokens", DType::I64, [1.into(), Dim::symbol("length")])
        .unwrap();
    let table = (0..64).map(|at| {
        if at % 8 == (at / 8 + 1) % 8 {
            1.0f32
        } else {
            0.0
        }
    });
    let table = graph.add_constant("table", Tensor::new([8, 8], Vec::from_iter(table)).unwrap());
    let logits = graph
        .add_node("logits", "", Op::Gather { axis: 0 }, &[table, tokens])
        .unwrap();
    graph.add_output("logits", logits).unwrap();
    let context = Some(Context {
        input: "tokens".into(),
        axis: 1,
        limit: 12,
    });
    let model = Model::from_graph(graph)
        .unwrap()
        .with_state(State {
            context,
            ..State::default()
        })
        .unwrap();
    let mut options = model.generation_options();
    options.eos_token_id = vec![7];
    model.with_generation_options(&options).unwrap()
}

fn desk_with(template: Option<&str>) -> Desk {
    let vocabulary =
        serde_json::Map::from_iter((0..).zip(WORDS).map(|(id, word)| (word.into(), json!(id))));
    let tokenizer = json!({
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<s>"},
        "truncation": {"max_length": 1, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    });
    let special = [("bos_token".into(), "one".into())].into();
    let tokenizer = Tokenizer::new(&tokenizer.to_string(), template, special).unwrap();
    let desk = Desk::empty();
    counter()
        .with_tokenizer(&tokenizer)
        .save(desk.path("m.qmodel"))
        .unwrap();
    desk
}

#[test]
fn text_comes_in_whole_characters_that_cannot_steer_a_terminal() {
    let desk = desk_with(None);
    assert_eq!(
        desk.run("generate m.qmodel --prompt one").out,
        " twoé\\u{1b}[2J\n three\n"
    );
    assert_eq!(
        desk.run("generate m.qmodel --prompt one -n 2").out,
        " two\u{fffd}\n"
    );
    let drawn = |seed: u32| {
        desk.run(&format!(
            "generate m.qmodel -p one --temperature 9 --seed {seed}"
        ))
        .out
    };
    assert_eq!(drawn(1), drawn(1));
    assert_ne!(drawn(1), drawn(2));
}

#[test]
fn a_full_context_is_a_note_and_a_prompt_beyond_it_an_error() {
    let desk = desk_with(None);
    std::fs::write(desk.path("long.txt"), ["one"; 11].join(" ")).unwrap();
    let said = desk.run("generate m.qmodel --prompt-file long.txt");
    assert_eq!(said.out, " two\n");
    assert!(said.err.contains("context is full"), "{}", said.err);
    std::fs::write(desk.path("long.txt"), ["one"; 13].join(" ")).unwrap();
    desk.refuses(
        "generate m.qmodel --prompt-file long.txt",
        &["13 tokens", "holds 12"],
    );
}

#[test]
fn the_end_of_a_prompt_file_does_not_count() {
    let desk = desk_with(None);
    for text in ["one", "one\n", "one \r\n\r\n"] {
        std::fs::write(desk.path("p.txt"), text).unwrap();
        assert_eq!(
            desk.run("generate m.qmodel --prompt-file p.txt -n 1").out,
            " two\n"
        );
    }
    std::fs::write(desk.path("p.txt"), "\n").unwrap();
    desk.refuses(
        "generate m.qmodel --prompt-file p.txt",
        &["p.txt", "no text"],
    );
}

#[test]
fn a_chat_template_is_followed_unless_it_fails() {
    let template = "{% if messages[0].role.startswith('sys') %}{{ raise_exception('no system role') }}{% endif %}\n\
                    {{ messages[0].content }} {%- generation %} {{ bos_token }}{% endgeneration %}\
                    {% if strftime_now('%Y') | int < 2000 %} three{% endif %}";
    let desk = desk_with(Some(template));
    assert_eq!(desk.run("generate m.qmodel -p three -n 1").out, " two\n");
    assert_eq!(desk.run("generate m.qmodel -p three -n 1 --raw").out, "\n");
    desk.refuses(
        "generate m.qmodel -p one --system two",
        &["no system role", "--raw"],
    );

    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    desk_with(Some(endless)).refuses("generate m.qmodel -p one", &["chat template failed"]);
}

#[test]
fn what_is_missing_is_named() {
    let desk = desk_with(None);
    desk.refuses(
        "generate m.qmodel -p one --system two",
        &["no chat template"],
    );
    desk.refuses("generate m.qmodel -p one --top-p 2", &["top_p is 2"]);
    counter().save(desk.path("bare.qmodel")).unwrap();
    desk.refuses("generate bare.qmodel -p one", &["no tokenizer"]);
    desk.save_model(
        &["1"],
        vec![(
            "y",
            Op::Softmax {
                axis: 0,
                log: false,
            },
        )],
    );
    desk.refuses("generate m.qmodel -p one", &["no cache"]);
}
