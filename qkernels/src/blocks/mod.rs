//! Weights of few bits, with a scale and a zero point for each block of a row.

mod rounding;

use std::array::from_fn;
use std::ops::Range;
use std::sync::LazyLock;

use crate::Workers;
use crate::error::{Error, require};
pub use rounding::{Feedback, ROWS_AT_ONCE};

/// The most weights whose products are summed in integers. Their inputs share a scale.
pub const RUN: usize = 32;
/// The largest magnitude of an input's code.
pub(crate) const LARGEST_INPUT: u16 = 127;
/// So that no size of a row overflows.
const LARGEST_DEPTH: usize = 1 << 26;

/// How a matrix is stored as bytes, a row at a time.
///
/// A row is cut into blocks, and a block into runs of 32 weights. The last of either may be short. A block is
/// stored as its scale and zero point, and then the codes of each run in `4 * bits` bytes. A weight is
/// `(code - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct Blocks {
    /// The bits of a code: 4, 5, 6 or 8.
    pub bits: usize,
    /// The weights in a row.
    pub depth: usize,
    /// The weights in a block.
    pub block: usize,
    /// How each block's scale and zero point are stored.
    pub header: BlockHeader,
}

/// How a block's scale and zero point are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum BlockHeader {
    /// 16 bits: the exponent and the first four bits of the mantissa of a positive f32, and then the highest four
    /// bits of the zero point.
    Short,
    /// An f32 and a byte.
    Long,
}

/// The meaning of one block's codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockGrid {
    /// The step between codes.
    pub scale: f32,
    /// The code that means zero.
    pub zero_point: u8,
}

/// A matrix of [`Blocks`], packed for a backend.
pub trait BlockKernel: Send + Sync {
    /// The algorithm, for profiles.
    fn name(&self) -> &'static str;

    /// Multiplies each row of `input` by each row of the matrix, as [`Blocks::multiply`] defines.
    fn multiply(&self, input: &[f32], bias: &[f32], output: &mut [f32], workers: &mut dyn Workers);

    /// Writes the weights of one row of the matrix.
    fn row(&self, index: usize, output: &mut [f32]);
}

/// The position of a short header's scale within an f32, and the bits of its zero point.
pub(crate) const SHORT_SHIFT: i32 = 15;
pub(crate) const SHORT_ZERO: u16 = 0xf;

impl BlockHeader {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Short => 2,
            Self::Long => 5,
        }
    }
}

impl BlockGrid {
    /// The real value of a code.
    #[inline(always)]
    pub fn real(self, code: u8) -> f32 {
        (f32::from(code) - f32::from(self.zero_point)) * self.scale
    }
}

/// For the crates of this workspace. All but the first want blocks that have passed it.
#[doc(hidden)]
impl Blocks {
    /// The bits that a code can have.
    pub const BITS: [usize; 4] = [4, 5, 6, 8];

    pub fn check(&self) -> Result<(), Error> {
        require(
            Self::BITS.contains(&self.bits),
            "codes in blocks must have 4, 5, 6 or 8 bits",
        )?;
        require(
            (1..=LARGEST_DEPTH).contains(&self.depth) && (1..=self.depth).contains(&self.block),
            "a row must have 1 to 2^26 weights, and a block at least one and at most a row's",
        )
    }

    /// The number of rows in `stored`, if it is a matrix of these blocks.
    pub fn rows(&self, stored: &[u8]) -> Result<usize, Error> {
        self.check()?;
        require(
            stored.len().is_multiple_of(self.row_bytes()),
            "the bytes of the blocks must be whole rows",
        )?;
        Ok(stored.len() / self.row_bytes())
    }

    pub fn row_bytes(&self) -> usize {
        self.count() * self.header.bytes() + self.runs() * self.run_bytes()
    }

    /// The blocks in a row.
    pub fn count(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The columns of each block.
    pub fn columns(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        cut(0..self.depth, self.block)
    }

    /// The runs in a row.
    pub(crate) fn runs(&self) -> usize {
        self.depth / self.block * self.block.div_ceil(RUN) + (self.depth % self.block).div_ceil(RUN)
    }

    pub(crate) fn run_bytes(&self) -> usize {
        RUN * self.bits / 8
    }

    /// Each block of a stored row: its columns, its header and the bytes of its runs.
    pub(crate) fn split<'a>(
        &self,
        row: &'a [u8],
    ) -> impl Iterator<Item = (Range<usize>, &'a [u8], &'a [u8])> + use<'a> {
        let header = self.header.bytes();
        let blocks = row.chunks(header + self.block.div_ceil(RUN) * self.run_bytes());
        (self.columns().zip(blocks))
            .map(move |(columns, bytes)| (columns, &bytes[..header], &bytes[header..]))
    }

    /// The grid of each block of a stored row.
    pub fn grids(&self, row: &[u8]) -> impl Iterator<Item = BlockGrid> {
        self.split(row).map(|(_, header, _)| self.grid(header))
    }

    pub(crate) fn grid(&self, header: &[u8]) -> BlockGrid {
        match self.header {
            BlockHeader::Short => self.short_grid(u16::from_le_bytes([header[0], header[1]])),
            BlockHeader::Long => BlockGrid {
                scale: f32::from_le_bytes([header[0], header[1], header[2], header[3]]),
                zero_point: header[4],
            },
        }
    }

    pub(crate) fn short_grid(&self, header: u16) -> BlockGrid {
        BlockGrid {
            scale: f32::from_bits(u32::from(header & !SHORT_ZERO) << SHORT_SHIFT),
            zero_point: ((header & SHORT_ZERO) << (self.bits - 4)) as u8,
        }
    }

    fn short_header(&self, grid: BlockGrid) -> u16 {
        (grid.scale.to_bits() >> SHORT_SHIFT) as u16 & !SHORT_ZERO
            | u16::from(grid.zero_point >> (self.bits - 4)) & SHORT_ZERO
    }

    /// Whether a header can state `grid`.
    pub fn holds(&self, grid: BlockGrid) -> bool {
        self.header == BlockHeader::Long || self.short_grid(self.short_header(grid)) == grid
    }

    /// Shows `visit` each run of a stored row: its columns, its grid and its codes.
    pub fn for_each_run(&self, row: &[u8], mut visit: impl FnMut(Range<usize>, BlockGrid, &[u8])) {
        for (columns, header, runs) in self.split(row) {
            for (columns, run) in cut(columns, RUN).zip(runs.chunks(self.run_bytes())) {
                let codes = self.codes(run);
                visit(columns.clone(), self.grid(header), &codes[..columns.len()]);
            }
        }
    }

    /// Writes the weights of a stored row.
    pub fn read_row(&self, row: &[u8], weights: &mut [f32]) {
        self.for_each_run(row, |columns, grid, codes| {
            for (weight, &code) in weights[columns].iter_mut().zip(codes) {
                *weight = grid.real(code);
            }
        });
    }

    /// Appends a row, which has a grid that a header [holds](Self::holds) for each block.
    pub fn write_row(&self, grids: &[BlockGrid], codes: &[u8], stored: &mut Vec<u8>) {
        for (&grid, codes) in grids.iter().zip(codes.chunks(self.block)) {
            match self.header {
                BlockHeader::Short => stored.extend(self.short_header(grid).to_le_bytes()),
                BlockHeader::Long => {
                    stored.extend(grid.scale.to_le_bytes());
                    stored.push(grid.zero_point);
                }
            }
            for codes in codes.chunks(RUN) {
                let mut words = [0u32; 8];
                for (four, fields) in codes.chunks(4).zip(layout(self.bits)) {
                    let four = (four.iter().rev()).fold(0, |all, &code| all << 8 | u32::from(code));
                    for field in fields {
                        words[field.word] |= (four >> field.place & field.mask) << field.shift;
                    }
                }
                stored.extend(words[..self.bits].iter().flat_map(|it| it.to_le_bytes()));
            }
        }
    }

    pub(crate) fn codes(&self, run: &[u8]) -> [u8; RUN] {
        let (words, _) = run.as_chunks();
        bytemuck::cast::<[[u8; 4]; 8], _>(layout(self.bits).map(|fields| {
            let part = |field: Field| {
                (u32::from_le_bytes(words[field.word]) >> field.shift & field.mask) << field.place
            };
            let [a, b, c] = fields.map(part);
            (a | b | c).to_le_bytes()
        }))
    }
}

/// Some bits of four neighbouring codes, each in one byte of a word of their run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Field {
    pub word: usize,
    /// Where they lie in that byte, and where in the code.
    pub shift: i32,
    pub place: i32,
    /// As many bits as the field has, at the bottom of each byte.
    pub mask: u32,
}

/// Where a run keeps the codes from `4 * step` on. Fields that are not needed are empty.
///
/// The first `bits` steps lie at the bottom of a word each, so that one mask frees them. What they leave of the
/// words, joined, holds the others.
#[inline(always)]
pub(crate) fn fields(bits: usize, step: usize) -> [Field; 3] {
    let mut fields = [Field::default(); 3];
    if step < bits {
        fields[0] = Field::new(step, 0, bits, 0);
        return fields;
    }
    let (spare, start) = (8 - bits, (step - bits) * bits);
    let mut place = 0;
    for field in &mut fields {
        let (word, taken) = ((start + place) / spare, (start + place) % spare);
        let width = (spare - taken).min(bits - place);
        if width > 0 {
            *field = Field::new(word, bits + taken, width, place);
        }
        place += width;
    }
    fields
}

impl Field {
    #[inline(always)]
    pub(crate) fn new(word: usize, shift: usize, width: usize, place: usize) -> Self {
        Self {
            word,
            shift: shift as i32,
            place: place as i32,
            mask: ((1 << width) - 1) * 0x0101_0101,
        }
    }
}

/// The [`fields`] of every step.
type Layout = [[Field; 3]; RUN / 4];

fn layout(bits: usize) -> &'static Layout {
    static LAYOUTS: LazyLock<[Layout; 5]> =
        LazyLock::new(|| from_fn(|more| from_fn(|step| fields(4 + more, step))));
    &LAYOUTS[bits - 4]
}

/// `range` in parts of `len`, of which the last may be short.
#[inline(always)]
pub(crate) fn cut(
    range: Range<usize>,
    len: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(len).map(move |at| at..end.min(at + len))
}
