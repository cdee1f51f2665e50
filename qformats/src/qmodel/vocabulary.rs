//! The golden files use every name that a graph can hold, and `docs/internals/format.md` explains each.
//!
//! serde answers an unknown name with all that it knows in that place. So spoiling each name of
//! the golden files in turn lists every operator, attribute and choice, and none can be forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::description::Description;

const UNKNOWN: &str = "?";

/// For each list of names that serde knows in some place, those that the files use.
#[derive(Default)]
struct Vocabulary(BTreeMap<Vec<String>, BTreeSet<String>>);

impl Vocabulary {
    /// `wrap` makes a whole description around a value in the place of `value`.
    fn visit(&mut self, value: &Value, wrap: &dyn Fn(Value) -> Value) {
        match value {
            Value::String(name) => self.probe(wrap(UNKNOWN.into()), [name]),
            Value::Array(items) => {
                for item in items {
                    self.visit(item, &|item| wrap(json!([item])));
                }
            }
            Value::Object(fields) => {
                self.probe(wrap(json!({ UNKNOWN: null })), fields.keys());
                for (key, field) in fields {
                    self.visit(field, &|field| wrap(json!({ key: field })));
                }
            }
            _ => {}
        }
    }

    fn probe<'a>(&mut self, spoiled: Value, used: impl IntoIterator<Item = &'a String>) {
        let refusal = Description::deserialize(spoiled).err();
        let message = refusal.map(|error| error.to_string()).unwrap_or_default();
        if let Some((_, list)) = message.split_once(&format!("`{UNKNOWN}`, expected")) {
            let known = list.split('`').skip(1).step_by(2).map(String::from);
            let entry = self.0.entry(known.collect()).or_default();
            entry.extend(used.into_iter().cloned());
        }
    }
}

/// Gives a golden file to each operator that is in none. Files that exist are never written again.
fn add_golden_files(folder: &Path) {
    let models = std::fs::read_dir(folder)
        .unwrap()
        .map(|case| case.unwrap().path().join("model.qmodel"));
    let graphs =
        Vec::from_iter(models.map(|path| crate::load_model(path, &Default::default()).unwrap().0));
    let nodes = graphs.iter().flat_map(|graph| graph.walk());
    let mut names = BTreeSet::from_iter(nodes.map(|(_, node)| node.op.name().to_owned()));
    for example in qgraph::Op::examples()
        .iter()
        .filter(|it| names.insert(it.op.name().into()))
    {
        let (case, (graph, inputs)) = (folder.join(example.op.name()), example.graph().unwrap());
        std::fs::create_dir(&case).unwrap();
        super::save(&graph, case.join("model.qmodel")).unwrap();
        let names = graph
            .inputs()
            .iter()
            .map(|&id| graph.value(id).name.as_str());
        crate::array::save_npz(case.join("input.npz"), &Vec::from_iter(names.zip(&inputs)))
            .unwrap();
        crate::array::save_npz(
            case.join("expected.npz"),
            &[("y", &graph.evaluate(&inputs).unwrap()[0])],
        )
        .unwrap();
    }
}

#[test]
fn every_name_is_in_a_golden_file_and_in_the_specification() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    if std::env::var_os("QLOWER_UPDATE_DOCS").is_some() {
        add_golden_files(&root.join("testdata/qmodel"));
    }
    let mut vocabulary = Vocabulary::default();
    for case in std::fs::read_dir(root.join("testdata/qmodel")).unwrap() {
        let bytes = std::fs::read(case.unwrap().path().join("model.qmodel")).unwrap();
        let header = &mut serde_json::Deserializer::from_slice(&bytes[8..]);
        let header = Value::deserialize(header).unwrap();
        let graph = serde_json::from_str(header["__metadata__"]["graph"].as_str().unwrap());
        vocabulary.visit(&graph.unwrap(), &|graph| graph);
    }
    let lists = |name: &str| vocabulary.0.keys().flatten().any(|known| known == name);
    assert!(
        ["matmul", "gelu_tanh", "ceil_mode", "nudged", "bool"]
            .into_iter()
            .all(lists)
    );

    let unused = (vocabulary.0.iter())
        .flat_map(|(known, used)| known.iter().filter(|&name| !used.contains(name)));
    let unused = Vec::from_iter(unused);
    assert!(
        unused.is_empty(),
        "add a file with {unused:?} to testdata/qmodel, as docs/internals/format.md says"
    );

    let page = std::fs::read_to_string(root.join("docs/internals/format.md")).unwrap();
    let names = vocabulary.0.keys().flatten();
    let unexplained = Vec::from_iter(names.filter(|name| !page.contains(&format!("`{name}`"))));
    assert!(
        unexplained.is_empty(),
        "docs/internals/format.md lacks {unexplained:?}"
    );
}
