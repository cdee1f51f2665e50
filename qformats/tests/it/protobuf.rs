//! Protobuf without a schema, to build and to damage ONNX files. The fuzzer shares it.

/// A protobuf message, as its fields' numbers and values.
pub type Message = Vec<(u64, Field)>;

#[derive(Clone)]
pub enum Field {
    Number(i64),
    Float([u8; 4]),
    Bytes(Vec<u8>),
    Nested(Message),
}
use Field::{Bytes, Float, Nested, Number};

pub fn encode(message: &Message) -> Vec<u8> {
    fn varint(bytes: &mut Vec<u8>, mut number: u64) {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    let mut bytes = Vec::new();
    for (tag, field) in message {
        let (wire_type, content) = match field {
            Number(_) => (0, Vec::new()),
            Float(float) => (5, float.to_vec()),
            Bytes(content) => (2, content.clone()),
            Nested(inner) => (2, encode(inner)),
        };
        varint(&mut bytes, tag << 3 | wire_type);
        match field {
            Number(number) => varint(&mut bytes, *number as u64),
            Bytes(_) | Nested(_) => varint(&mut bytes, content.len() as u64),
            Float(_) => {}
        }
        bytes.extend(content);
    }
    bytes
}

/// Takes for a message whatever encodes back to the same bytes as one.
pub fn decode(whole: &[u8]) -> Option<Message> {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let length = bytes.iter().position(|byte| *byte < 0x80)? + 1;
        let digits = bytes.split_off(..length)?.iter().rev();
        Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }
    let (mut bytes, mut message) = (whole, Vec::new());
    while !bytes.is_empty() {
        let key = varint(&mut bytes).filter(|key| (8..256).contains(key))?;
        let field = match key & 7 {
            0 => Number(varint(&mut bytes)? as i64),
            5 => Float(bytes.split_off(..4)?.try_into().ok()?),
            2 => {
                let length = varint(&mut bytes)? as usize;
                let content = bytes.split_off(..length)?;
                decode(content).map_or_else(|| Bytes(content.to_vec()), Nested)
            }
            _ => return None,
        };
        message.push((key >> 3, field));
    }
    (encode(&message) == whole).then_some(message)
}

/// The path to each field below `message`, as positions, and as the fields' numbers.
pub fn places(message: &Message, above: &[(usize, u64)], found: &mut Vec<Vec<(usize, u64)>>) {
    for (position, (tag, field)) in message.iter().enumerate() {
        let path = [above, &[(position, *tag)]].concat();
        if let Nested(inner) = field {
            places(inner, &path, found);
        }
        found.push(path);
    }
}

pub fn field_at<'a>(
    message: &'a mut Message,
    path: &[(usize, u64)],
) -> Option<&'a mut (u64, Field)> {
    let entry = message.get_mut(path[0].0)?;
    if path.len() == 1 {
        return Some(entry);
    }
    match &mut entry.1 {
        Nested(inner) => field_at(inner, &path[1..]),
        _ => None,
    }
}
