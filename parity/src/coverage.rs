//! The corpus keeps up with the operators.

use std::collections::BTreeSet;

use qlower::qgraph::ops::Role;
use qlower::qgraph::{Op, RangeRule, Scope};
use qlower::qruntime::{Input, backends};
use qlower::{Model, SessionOptions, Tensor};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::corpus::{self, Case};

/// The ways to convolve that each backend chooses among, as profiles name them.
const ALGORITHMS: [(&str, &str); 5] = [
    (
        "portable",
        "float, depthwise float, words, depthwise words, winograd, int16, depthwise int16, int16 planes",
    ),
    (
        "avx2",
        "split inputs, split signed inputs, split weights, crossed words, winograd",
    ),
    ("neon", "byte pairs, words, depthwise long words, winograd"),
    ("neon-dotprod", "bytes, signed bytes, depthwise bytes"),
    ("neon-i8mm", "byte matrices, depthwise bytes"),
];

/// The stored names of an enum's variants.
fn variants<T: DeserializeOwned>() -> &'static [&'static str] {
    serde_aux::serde_introspection::serde_introspect::<T>()
}

fn tag(variant: serde_json::Value) -> String {
    match variant {
        serde_json::Value::String(name) => name,
        tagged => tagged.as_object().unwrap().keys().next().unwrap().clone(),
    }
}

/// Each form of the cases with these names, or with none of all, and its inputs.
fn models(names: &[&str]) -> Vec<(Model, Vec<Tensor>)> {
    let mut models = Vec::new();
    let is_wanted = |case: &Case| names.is_empty() || names.contains(&case.name.as_str());
    for case in corpus::all().unwrap().into_iter().filter(is_wanted) {
        let source = case.load().unwrap();
        for form in case.forms {
            let model = form.make(&case, &source, &SessionOptions::default());
            models.push((model.unwrap(), case.inputs.clone()));
        }
    }
    models
}

#[test]
fn every_operator_is_in_the_corpus_in_float_and_in_integers() {
    let mut met = BTreeSet::new();
    for (model, _) in models(&[]) {
        let ops = model.graph().nodes().iter().map(|node| &node.op);
        met.extend(ops.map(|op| (op.name().to_owned(), matches!(op, Op::Integer(_)))));
    }
    let ops = Vec::from_iter(Op::examples().into_iter().map(|example| example.op));
    let forms = |op: &Op| {
        [false, op.role().takes_codes() || op.role() == Role::Layer]
            .map(|form| (op.name().to_owned(), form))
    };
    let missing = Vec::from_iter(
        ops.iter()
            .flat_map(forms)
            .filter(|form| !met.contains(form)),
    );
    // It is simplified away unless it changes a scale.
    assert_eq!(missing, [("identity".to_owned(), false)]);

    let stored = Vec::from_iter(ops.iter().map(|op| tag(json!(op))));
    let without_example = variants::<Op>()
        .iter()
        .filter(|&&name| !stored.contains(&name.into()));
    assert_eq!(Vec::from_iter(without_example), [&"integer", &"custom"]);
}

/// Of the layers in `models`: each scope, rule, activation and type of weight, and each scope with its rule.
fn forms_of_layers(models: &[(Model, Vec<Tensor>)]) -> BTreeSet<String> {
    let mut forms = BTreeSet::new();
    for node in models.iter().flat_map(|(model, _)| model.graph().nodes()) {
        let Op::Integer(layer) = &node.op else {
            continue;
        };
        forms.extend(layer.activation.map(|function| tag(json!(function))));
        if let Some(dynamic) = layer.dynamic {
            let (scope, rule) = (tag(json!(dynamic.scope)), tag(json!(dynamic.rule)));
            let weight = layer.inputs[1].as_ref().map(|grid| grid.dtype);
            forms.extend(weight.map(|weight| format!("{scope} {rule} {weight}")));
            forms.extend([scope, rule]);
        }
    }
    forms
}

#[test]
fn every_run_time_grid_and_activation_is_in_the_corpus() {
    let forms = forms_of_layers(&models(&["dynamic-rules", "run-time-scales"]));
    let own = "silu, hardswish, sample min_max i8, pixel min_max i8, row min_max i8, sample int16 i8, \
               pixel int16 i8, row int16 i8, channel int16 i8, sample int16 i32, pixel int16 i32, \
               row int16 i32, channel int16 i32";
    let wanted = [variants::<Scope>(), variants::<RangeRule>()].concat();
    let wanted = wanted.into_iter().chain(own.split(", "));
    // The scope of a product's second operand is implied.
    assert_eq!(
        Vec::from_iter(wanted.filter(|form| !forms.contains(*form))),
        ["column"]
    );
}

#[test]
fn the_search_raises_layers_of_a_model_in_the_corpus() {
    let models = models(&["uneven-channels"]);
    assert!(
        !forms_of_layers(&models).is_empty(),
        "{}",
        models[0].0.graph()
    );
}

#[test]
fn the_corpus_meets_each_algorithm() {
    let models = models(&["algorithms"]);
    let here = ALGORITHMS
        .iter()
        .filter(|(backend, _)| backends().contains(backend));
    let mut missed = Vec::new();
    for &(backend, algorithms) in here {
        let options = SessionOptions::default()
            .with_backend(backend)
            .with_threads(1);
        let mut met = BTreeSet::new();
        for (model, inputs) in &models {
            let inputs = Vec::from_iter(inputs.iter().map(Input::from));
            let profile = model
                .session(&options)
                .unwrap()
                .runtime()
                .profile(&inputs, 1);
            met.extend(profile.unwrap().steps.into_iter().map(|step| step.kernel));
        }
        let unmet = algorithms.split(", ").filter(|name| !met.contains(*name));
        missed.extend(unmet.map(|name| format!("{name} of {backend}, which ran {met:?}")));
    }
    assert!(missed.is_empty(), "corpus/kernels.rs misses {missed:#?}");
}
