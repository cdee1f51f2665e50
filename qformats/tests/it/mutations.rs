//! Seeded damage to each kind of file. A reader may accept or refuse it, and must never panic.

use serde_json::{Value, json};

use crate::support::*;

pub struct Random {
    rng: fastrand::Rng,
    /// Whether it does no damage.
    harmless: bool,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            harmless: false,
        }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    pub fn blows(&mut self, most: usize) -> usize {
        if self.harmless {
            0
        } else {
            1 + self.below(most)
        }
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// Runs `attempt`, which says whether the damaged file was accepted, `QLOWER_MUTATIONS` times as
/// often if that is set. The whole file must be accepted, and some damage refused.
pub fn repeat(count: usize, mut attempt: impl FnMut(&mut Random) -> bool) {
    let factor = std::env::var("QLOWER_MUTATIONS").map_or(1, |factor| factor.parse().unwrap());
    let refused = (0..count * factor)
        .filter(|&seed| !attempt(&mut Random::new(seed as u64)))
        .count();
    assert!(refused > 0);
    assert!(attempt(&mut Random {
        harmless: true,
        ..Random::new(0)
    }));
}

pub fn damage_bytes(original: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.blows(3) {
        let at = random.below(bytes.len());
        match random.below(8) {
            0 => bytes.truncate(at + 1),
            1 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            2 | 3 => bytes[at] = random.below(256) as u8,
            4 => bytes[at] = b'0' + random.below(10) as u8,
            _ => bytes[at] ^= 1 << random.below(8),
        }
    }
    bytes
}

/// The JSON pointers of the numbers, strings and lists below `value`.
fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields
                .iter()
                .filter(|(key, _)| !["metadata", "kind", "device"].contains(&key.as_str()))
            {
                pointers(field, format!("{path}/{key}"), found);
            }
        }
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| pointers(item, format!("{path}/{at}"), found));
            found.push(path);
        }
        _ => found.push(path),
    }
}

/// Damage that keeps the types, so that it gets past the parser.
fn damage_json(json: &mut Value, places: &[String], random: &mut Random) {
    for _ in 0..random.blows(2) {
        let place = random.pick(places);
        // Another value of the same field: an operator for an operator, a name for a name.
        let field = |path: &str| path.replace(|character: char| character.is_ascii_digit(), "");
        let wanted = field(&place);
        let alike = (0..200)
            .map(|_| random.pick(places))
            .find(|other| field(other) == wanted);
        let other = alike.and_then(|other| json.pointer(&other).cloned());
        match json.pointer_mut(&place) {
            Some(value @ Value::Number(_)) => {
                *value = json!(random.pick(&[0, 1, 2, 3, -1, -2, 7, 1 << 40, i64::MAX, i64::MIN]))
            }
            Some(Value::Bool(flag)) => *flag = !*flag,
            Some(Value::Array(items)) if random.below(2) == 0 => {
                items.truncate(random.below(items.len() + 1))
            }
            Some(Value::Array(items)) => items.extend(items.last().cloned()),
            Some(value) => *value = other.unwrap_or_default(),
            None => {}
        }
    }
}

fn damage_member(case: &str, suffix: &str, within: &str, count: usize) {
    let mut members = unzip(&archive(case));
    let index = members
        .iter()
        .position(|(name, _)| name.ends_with(suffix))
        .unwrap();
    let original: Value = serde_json::from_slice(&members[index].1).unwrap();
    let mut places = Vec::new();
    pointers(
        original.pointer(within).unwrap(),
        within.into(),
        &mut places,
    );
    repeat(count, |random| {
        let mut json = original.clone();
        damage_json(&mut json, &places, random);
        members[index].1 = serde_json::to_vec(&json).unwrap();
        model(&zip(&members)).is_ok()
    });
}

#[test]
fn pt2_nodes() {
    for case in [
        "layers",
        "layers-core",
        "shapes",
        "in-place",
        "in-place-core",
        "sizes",
        "elementwise",
        "quantize-forms",
    ] {
        damage_member(case, "model.json", "/graph_module/graph/nodes", 25);
    }
}

#[test]
fn pt2_signature_and_types() {
    damage_member("sizes", "model.json", "", 100);
}

#[test]
fn pt2_weight_lists() {
    damage_member("storages", "weights_config.json", "", 100);
}

#[test]
fn pt2_bytes_and_pickles() {
    for case in ["storages", "torch2.8-storages", "torch2.5-storages"] {
        let original = without_checksums(archive(case));
        repeat(150, |random| {
            model(&damage_bytes(&original, random)).is_ok()
        });
    }
}

#[test]
fn files_that_are_no_models() {
    for name in [
        "checkpoint.pt",
        "module-legacy.pt",
        "module.pkl",
        "weights.safetensors",
    ] {
        let original = without_checksums(file(&format!("refused/{name}")));
        for seed in 0..300 {
            assert!(model(&damage_bytes(&original, &mut Random::new(seed))).is_err());
        }
    }
}

#[test]
fn qmodel_past_its_checksum() {
    for case in ["pt2e-per-channel", "sizes", "layers"] {
        let bytes = saved(
            &qgraph::lower(&model(&archive(case)).unwrap())
                .unwrap_or_else(|error| panic!("{case}: {error}")),
        );
        let (header, data) = crate::qmodel::split(&bytes);
        let graph: Value =
            serde_json::from_str(header["__metadata__"]["graph"].as_str().unwrap()).unwrap();
        let original = json!({"graph": graph, "header": header});
        let mut places = Vec::new();
        pointers(&original, String::new(), &mut places);
        assert!(model(&crate::qmodel::seal(&header, &graph, data)).is_ok());
        repeat(150, |random| {
            let mut json = original.clone();
            damage_json(&mut json, &places, random);
            model(&crate::qmodel::seal(&json["header"], &json["graph"], data)).is_ok()
        });
    }
}

#[test]
fn array_bytes() {
    let fortran = npy(">f2", "True", "(4, 2, 3)", &[0; 48]);
    for original in [
        file("arrays/plain.npy"),
        fortran,
        file("arrays/stored.npz"),
        file("arrays/compressed.npz"),
    ] {
        let original = without_checksums(original);
        repeat(200, |random| {
            let read = arrays(&damage_bytes(&original, random)).and_then(|mut file| {
                (0..file.arrays().len()).try_for_each(|index| {
                    if let Some(&count) = file.arrays()[index].shape.first() {
                        file.read_samples(index, count / 2..count)?;
                    }
                    file.read(index).map(drop)
                })
            });
            read.is_ok()
        });
    }
}
