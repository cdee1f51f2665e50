//! Changes that keep JSON and protobuf well formed, mixed with libFuzzer's own changes to bytes.
//!
//! Each takes an input and a donor, which is the input itself or another one of the corpus.

use fastrand::Rng;
use serde_json::Value;

use crate::containers::{Parts, join, split};
use crate::protobuf::{self, Field};

pub type Mutation = fn(&[u8], &[u8], &mut Rng) -> Option<Vec<u8>>;

/// Defines libFuzzer's mutator and crossover by a [`Mutation`].
#[macro_export]
macro_rules! mutate_with {
    ($mutation:expr) => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
            let input = data[..size].to_vec();
            $crate::mutate::apply($mutation, [&input, &input], &mut data[..most], seed)
        });
        libfuzzer_sys::fuzz_crossover!(|input: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
            $crate::mutate::apply($mutation, [input, donor], out, seed)
        });
    };
}

pub fn apply(mutation: Mutation, [input, donor]: [&[u8]; 2], out: &mut [u8], seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let structured = (random.u8(..10) > 0).then(|| mutation(input, donor, &mut random));
    let changed = structured.flatten();
    let changed = changed.unwrap_or_else(|| bytes(input, &mut random));
    let size = changed.len().min(out.len());
    out[..size].copy_from_slice(&changed[..size]);
    size
}

fn number(old: i64, random: &mut Rng) -> i64 {
    match random.u8(..8) {
        0 => old.wrapping_add(random.i64(-2..=2)),
        1 => (1i64 << random.u32(..64)).wrapping_sub(random.i64(0..=1)),
        2 => (1i64 << random.u32(..64)).wrapping_neg(),
        3 => [i64::MIN, i64::MAX, 0][random.usize(..3)],
        _ => random.i64(-2..=8),
    }
}

fn float(random: &mut Rng) -> f32 {
    const TINY: f32 = f32::MIN_POSITIVE;
    let floats = [
        0.0,
        1.0,
        0.5,
        1e-45,
        TINY,
        1e9,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    floats[random.usize(..floats.len())] * if random.bool() { 1.0 } else { -1.0 }
}

fn bytes(old: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut new = old.to_vec();
    if old.len() >= 8 && old.len().is_multiple_of(8) && random.bool() {
        let (at, value) = (random.usize(..old.len() / 8) * 8, number(0, random));
        new[at..at + 8].copy_from_slice(&value.to_le_bytes());
        return new;
    }
    let most = old.len() + 16;
    new.resize(most, 0);
    let size = libfuzzer_sys::fuzzer_mutate(&mut new, old.len(), most);
    new.truncate(size);
    new
}

/// Changes one of an input's [parts](crate::containers).
pub fn parts(input: &[u8], donor: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (mut parts, donor) = (split(input)?, split(donor)?);
    if random.u8(..5) == 0 {
        return resize(parts, random);
    }
    // The first part is the graph.
    let index = if random.u8(..3) > 0 {
        0
    } else {
        random.usize(..parts.len())
    };
    let (name, content) = &mut parts[index];
    let donor = donor
        .iter()
        .find(|part| part.0 == *name)
        .unwrap_or(&donor[0]);
    *content = json(content, &donor.1, random).unwrap_or_else(|| bytes(content, random));
    Some(join(&parts))
}

/// Changes one length wherever it stands, so that the shapes still fit each other.
fn resize(mut parts: Parts, random: &mut Rng) -> Option<Vec<u8>> {
    let mut change = None;
    for (_, content) in &mut parts {
        let Some((mut whole, mut places)) = parse(content) else {
            continue;
        };
        places.retain(|(_, key)| {
            ["shape[]", "size[]", "as_int", "as_ints[]", "end", "groups"].contains(&&**key)
        });
        if change.is_none() {
            let old = whole.pointer(&random.choice(&places)?.0)?.clone();
            change = Some((old, number(0, random)));
        }
        let (old, new) = change.as_ref()?;
        for (place, _) in places {
            if let Some(value) = whole.pointer_mut(&place).filter(|value| *value == old) {
                *value = (*new).into();
            }
        }
        *content = serde_json::to_vec(&whole).ok()?;
    }
    Some(join(&parts))
}

/// As [`parts`], or continues a `.qmodel`'s graph by one of the donor's nodes.
pub fn qmodel(input: &[u8], donor: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    if random.u8(..5) > 0 {
        return parts(input, donor, random);
    }
    let mut parts = split(input)?;
    let (mut graph, donor) = (parse(&parts[0].1)?.0, parse(&split(donor)?[0].1)?.0);
    let mut value = donor["values"].as_array()?.last()?.clone();
    let values = graph.get_mut("values")?.as_array_mut()?;
    let last = values.len().checked_sub(1)?;
    for (index, operand) in value
        .pointer_mut("/node/inputs")?
        .as_array_mut()?
        .iter_mut()
        .enumerate()
    {
        *operand = if index == 0 {
            last
        } else {
            random.usize(..=last)
        }
        .into();
    }
    values.push(value);
    *graph.pointer_mut("/outputs/0/1")? = (last + 1).into();
    parts[0].1 = serde_json::to_vec(&graph).ok()?;
    Some(join(&parts))
}

fn parse(text: &[u8]) -> Option<(Value, Vec<(String, String)>)> {
    let (value, mut places) = (serde_json::from_slice(text).ok()?, Vec::new());
    pointers(&value, "", "", &mut places);
    Some((value, places))
}

/// The pointer of each value below `value`, with the key that it stands under.
fn pointers(value: &Value, path: &str, key: &str, found: &mut Vec<(String, String)>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                pointers(field, &format!("{path}/{key}"), key, found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                pointers(item, &format!("{path}/{index}"), &format!("{key}[]"), found);
            }
        }
        _ => {}
    }
    found.push((path.into(), key.into()));
}

fn json(text: &[u8], donor: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let ((mut whole, places), (donor, mut offers)) = (parse(text)?, parse(donor)?);
    let (place, key) = random.choice(&places)?;
    offers.retain(|offer| offer.1 == *key);
    let alike = random
        .choice(&offers)
        .and_then(|offer| donor.pointer(&offer.0));
    match (whole.pointer_mut(place)?, random.u8(..4)) {
        (Value::Number(old), 1..) if old.is_f64() => {
            *old = serde_json::Number::from_f64(float(random).into())?;
        }
        (Value::Number(old), 1..) => *old = number(old.as_i64()?, random).into(),
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::String(old), 1..) if old.starts_with('{') => {
            *old = String::from_utf8(json(old.as_bytes(), old.as_bytes(), random)?).ok()?;
        }
        (Value::String(old), 0) => {
            *old = String::from_utf8_lossy(&bytes(old.as_bytes(), random)).into();
        }
        (Value::Array(items), 0) if !items.is_empty() => {
            items.remove(random.usize(..items.len()));
        }
        (Value::Array(items), 1) => {
            let item = random.choice(alike?.as_array()?)?.clone();
            items.insert(random.usize(..=items.len()), item);
        }
        (Value::Object(fields), 0) => {
            let key = random.choice(fields.keys())?.clone();
            fields.remove(&key);
        }
        (value, _) => *value = alike?.clone(),
    }
    serde_json::to_vec(&whole).ok()
}

/// Changes one field of a protobuf message, at any depth.
pub fn protobuf(input: &[u8], donor: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let parse = |bytes| {
        let (message, mut places) = (protobuf::decode(bytes)?, Vec::new());
        protobuf::places(&message, &[], &mut places);
        Some((message, places))
    };
    let ((mut whole, places), (mut donor, mut offers)) = (parse(input)?, parse(donor)?);
    let place = random.choice(&places)?;
    let tags = |path: &[(usize, u64)]| Vec::from_iter(path.iter().map(|step| step.1));
    let wanted = tags(place);
    offers.retain(|offer| offer.len() == wanted.len() && tags(offer) == wanted);
    let alike = random
        .choice(&offers)
        .and_then(|offer| protobuf::field_at(&mut donor, offer));
    match (
        &mut protobuf::field_at(&mut whole, place)?.1,
        random.u8(..4),
    ) {
        (Field::Number(old), 1..) => *old = number(*old, random),
        (Field::Float(old), 1..) => *old = float(random).to_le_bytes(),
        (Field::Bytes(old), 0 | 1) => *old = bytes(old, random),
        (Field::Nested(fields), 0) if !fields.is_empty() => {
            fields.remove(random.usize(..fields.len()));
        }
        (Field::Nested(fields), 1 | 2) => {
            let (_, Field::Nested(others)) = alike? else {
                return None;
            };
            let field = random.choice(others.iter())?.clone();
            fields.insert(random.usize(..=fields.len()), field);
        }
        (field, _) => *field = alike?.1.clone(),
    }
    Some(protobuf::encode(&whole))
}
