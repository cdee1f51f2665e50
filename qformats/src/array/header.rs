//! The header of a `.npy`: a Python dictionary with the type, the order and the shape.

use std::io::Read;

use qgraph::DType;

use crate::archive::Member;
use crate::element::{Element, Encoding, byte_count};
use crate::error::printable;
use crate::{Error, Limits, Result};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

pub(super) struct Header {
    pub encoding: Encoding,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
    /// Where the elements start.
    pub start: u64,
}

/// Reads a header, and checks that the elements which it promises are there.
pub(super) fn read(member: &Member<'_>, limits: &Limits) -> Result<Header> {
    let mut reader = member.reader();
    let mut opening = [0; 8];
    reader.read_exact(&mut opening)?;
    let length_width = match opening.strip_prefix(MAGIC).ok_or_else(malformed)?[0] {
        1 => 2,
        2 | 3 => 4,
        version => {
            return Err(Error::unsupported(format!(
                "version {version} of the .npy format is not known; upgrade qlower"
            )));
        }
    };
    let mut length = [0; 8];
    reader.read_exact(&mut length[..length_width])?;
    let length = u64::from_le_bytes(length);
    limits.check_header(length)?;
    let mut text = Vec::new();
    reader.take(length).read_to_end(&mut text)?;
    let text = String::from_utf8_lossy(&text).replace('"', "'");

    let header = Header {
        encoding: encoding(field(&text, "descr")?)?,
        fortran_order: flag(field(&text, "fortran_order")?).ok_or_else(malformed)?,
        shape: shape(field(&text, "shape")?).ok_or_else(malformed)?,
        start: (opening.len() + length_width) as u64 + length,
    };
    limits.check_rank(header.shape.len())?;
    let needed =
        byte_count(&header.shape, header.encoding.element.size())?.saturating_add(header.start);
    if member.len < needed {
        return Err(Error::damaged(format!(
            "it is cut short: the shape {:?} needs {needed} bytes, and there are {}",
            header.shape, member.len
        )));
    }
    if member.len > needed {
        // Reading only the first would drop samples in silence.
        return Err(Error::unsupported(
            "there is more after the array's end, as when `numpy.save` is called twice on one open file; join the arrays and save them once",
        ));
    }
    Ok(header)
}

fn malformed() -> Error {
    Error::damaged("the array's header is malformed")
}

/// The text from a key's value on.
fn field<'a>(text: &'a str, key: &str) -> Result<&'a str> {
    let (_, rest) = text.split_once(&format!("'{key}'")).ok_or_else(malformed)?;
    Ok(rest
        .trim_start()
        .strip_prefix(':')
        .ok_or_else(malformed)?
        .trim_start())
}

fn flag(text: &str) -> Option<bool> {
    [("True", true), ("False", false)]
        .into_iter()
        .find(|(word, _)| text.starts_with(word))
        .map(|(_, value)| value)
}

fn shape(text: &str) -> Option<Vec<usize>> {
    let (sizes, _) = text.strip_prefix('(')?.split_once(')')?;
    // Python 2 wrote long integers with an L.
    sizes
        .trim()
        .split_terminator(',')
        .map(|size| size.trim().trim_end_matches('L').parse().ok())
        .collect()
}

fn encoding(text: &str) -> Result<Encoding> {
    let no_numbers = |what: &str| {
        Error::unsupported(format!(
            "it holds {what}; save one array of numbers, such as `numpy.stack(samples).astype(\"float32\")`"
        ))
    };
    if text.starts_with('[') {
        return Err(no_numbers("records with named fields"));
    }
    let (descr, _) = text
        .strip_prefix('\'')
        .and_then(|text| text.split_once('\''))
        .ok_or_else(malformed)?;
    let element = match descr.trim_start_matches(['<', '>', '|', '=']) {
        "f2" => Element::F16,
        "f4" => Element::F32,
        "f8" => Element::F64,
        "i1" => Element::I8,
        "i2" => Element::I16,
        "i4" => Element::I32,
        "i8" => Element::I64,
        "u1" => Element::U8,
        "u2" => Element::U16,
        "u4" => Element::U32,
        "u8" => Element::U64,
        "b1" => Element::Bool,
        code if code.starts_with('O') => return Err(no_numbers("pickled Python objects")),
        code if code.starts_with(['U', 'S']) => return Err(no_numbers("strings")),
        code if code.starts_with('c') => return Err(no_numbers("complex numbers")),
        code => {
            return Err(no_numbers(&format!(
                "elements of NumPy's type `{}`",
                printable(code)
            )));
        }
    };
    Ok(Encoding {
        element,
        big_endian: descr.starts_with('>'),
    })
}

/// A header whose length does not depend on the first axis, so that it can be rewritten in place.
pub(super) fn encode(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    const ALIGNMENT: usize = 64;
    const MOST_DIGITS: usize = 20;
    let descr = match dtype {
        DType::F32 => "<f4",
        DType::I8 => "|i1",
        DType::U8 => "|u1",
        DType::I32 => "<i4",
        DType::I64 => "<i8",
        DType::Bool => "|b1",
    };
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    let comma = if sizes.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{descr}', 'fortran_order': False, 'shape': ({}{comma}), }}",
        sizes.join(", ")
    );
    let opening = MAGIC.len() + 4;
    let spare = MOST_DIGITS - sizes.first().map_or(0, String::len);
    let total = (opening + text.len() + spare + 1).next_multiple_of(ALIGNMENT);
    let length = u16::try_from(total - opening)
        .map_err(|_| Error::unsupported("the array has too many axes for NumPy"))?;
    let mut header = [MAGIC, &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat();
    header.resize(total - 1, b' ');
    header.push(b'\n');
    Ok(header)
}
