//! Windows bitmaps. The light crates for them refuse or misread some depths.

use super::{Decoded, Stored, check_size};

const CUT_SHORT: &str = "it is cut short";

pub(super) fn bmp(file: &[u8]) -> Decoded {
    let field = |at: usize, len: usize| file.get(at..at + len).map(number).ok_or(CUT_SHORT);
    let (header, bits, compression) = (
        field(14, 4)? as usize,
        field(28, 2)? as usize,
        field(30, 4)?,
    );
    let signed_height = field(22, 4)? as i32;
    let (width, height) = (
        field(18, 4)? as usize,
        signed_height.unsigned_abs() as usize,
    );
    let masks = match (header, bits, compression) {
        (40..=124, 1 | 2 | 4 | 8 | 24 | 32, 0) | (40..=124, 8, 1) | (40..=124, 4, 2) => {
            [0xff_0000, 0xff00, 0xff, 0]
        }
        (40..=124, 16, 0) => [0x7c00, 0x3e0, 0x1f, 0],
        (40..=124, 16 | 32, 3) => {
            let alpha = if header >= 56 { field(66, 4)? } else { 0 };
            [field(54, 4)?, field(58, 4)?, field(62, 4)?, alpha]
        }
        _ => return Err("it is a rare kind of BMP".into()),
    };
    check_size((width, height))?;
    let start = field(10, 4)? as usize;
    let (palette, data) = (file.get(14 + header..start), file.get(start..));
    let (palette, data) = (palette.ok_or(CUT_SHORT)?, data.ok_or(CUT_SHORT)?);
    let expanded;
    let (data, bits, stride) = if matches!(compression, 1 | 2) {
        expanded = expand_runs(data, bits, width, height).ok_or("its runs are damaged")?;
        (&expanded[..], 8, width)
    } else {
        (
            data,
            bits,
            (width as u64 * bits as u64).div_ceil(32) as usize * 4,
        )
    };
    let data = data.get(..stride * height).ok_or(CUT_SHORT)?;
    let mut rows = Vec::from_iter(data.chunks_exact(stride));
    if signed_height > 0 {
        rows.reverse();
    }
    let mut bytes = Vec::with_capacity(4 * width * height);
    for row in rows {
        for x in 0..width {
            let colour = match bits {
                ..=8 => palette
                    .get(4 * usize::from(index(row, x, bits))..)
                    .and_then(|rest| rest.get(..3)),
                _ => row.get(x * (bits / 8)..(x + 1) * (bits / 8)),
            };
            let colour = colour.map_or(0, number);
            for mask in masks {
                let shift = mask.trailing_zeros() % 32;
                let (level, white) = (
                    u64::from((colour & mask) >> shift),
                    u64::from(mask >> shift),
                );
                bytes.push(match white {
                    0 | 255 => level as u8,
                    _ => ((level * 255 + white / 2) / white) as u8,
                });
            }
        }
    }
    Ok(Stored {
        size: (width, height),
        depth: 1,
        bytes,
        exif: None,
    })
}

fn number(little_endian: &[u8]) -> u32 {
    (little_endian.iter().rev()).fold(0, |high, &low| high << 8 | u32::from(low))
}

/// The palette index at `x`, among indices of `bits` bits.
fn index(bytes: &[u8], x: usize, bits: usize) -> u8 {
    bytes[x * bits / 8] << (x * bits % 8) >> (8 - bits)
}

/// Run-length coded indices, as a byte each.
fn expand_runs(mut data: &[u8], bits: usize, width: usize, height: usize) -> Option<Vec<u8>> {
    let (mut indices, mut x, mut y) = (vec![0; width * height], 0, 0);
    while y < height {
        let (count, values) = match *data.split_off(..2)? {
            [0, 1] => break,
            [0, 0] => {
                (x, y) = (0, y + 1);
                continue;
            }
            [0, 2] => {
                let step = data.split_off(..2)?;
                (x, y) = (x + usize::from(step[0]), y + usize::from(step[1]));
                continue;
            }
            [0, count] => (
                count,
                data.split_off(..(usize::from(count) * bits).div_ceil(16) * 2)?,
            ),
            ref run => (run[0], &run[1..]),
        };
        for (at, column) in (x..width).take(count.into()).enumerate() {
            indices[y * width + column] = index(values, at % (8 * values.len() / bits), bits);
        }
        x += usize::from(count);
    }
    Some(indices)
}
