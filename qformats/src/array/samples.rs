//! Ranges of an array's first axis.

use std::io::{BufReader, Read};
use std::ops::Range;

use qgraph::Tensor;

use super::header::Header;
use super::spread::Spread;
use crate::archive::{Member, MemberReader};
use crate::element::{Element, byte_count, gather};
use crate::region::{Region, reserved};
use crate::{Error, Limits, Result};

/// In Fortran order each sample is spread over the whole file, so one pass fetches this many bytes.
const WINDOW_BYTES: usize = 16 << 20;

pub(super) struct SampleReader {
    member: Member<'static>,
    header: Header,
    /// Made on first use, since a decompressor for each of many members would add up.
    stream: Option<MemberReader<'static>>,
    /// For Fortran order: the array's bytes where they can be sought in, and the samples fetched.
    unpacked: Option<Region<'static>>,
    window: Range<usize>,
    window_bytes: Vec<u8>,
}

impl SampleReader {
    pub fn new(member: Member<'static>, header: Header) -> Self {
        Self {
            member,
            header,
            stream: None,
            unpacked: None,
            window: 0..0,
            window_bytes: Vec::new(),
        }
    }

    /// Reads float64 as int64 from now on.
    pub fn keep_bits(&mut self) {
        let element = &mut self.header.encoding.element;
        if *element == Element::F64 {
            *element = Element::I64;
        }
    }

    /// Reads these samples, or else the whole array.
    pub fn read(&mut self, samples: Option<Range<usize>>, limits: &Limits) -> Result<Tensor> {
        let encoding = self.header.encoding;
        let mut shape = self.header.shape.clone();
        let first = match (samples, shape.first_mut()) {
            (None, _) => 0,
            (Some(range), Some(count)) if range.start <= range.end && range.end <= *count => {
                *count = range.len();
                range.start
            }
            (Some(range), _) => {
                return Err(Error::unsupported(format!(
                    "an array of shape {shape:?} has no samples {range:?}"
                )));
            }
        };
        limits.check_unpacked(encoding.unpacked_bytes(&shape)?)?;
        if shape.contains(&0) {
            return encoding.tensor(&[], &shape);
        }
        let sample_bytes = byte_count(shape.get(1..).unwrap_or_default(), encoding.element.size())?;
        if self.header.fortran_order && shape.len() > 1 {
            return self.read_fortran(first, &shape, sample_bytes as usize, limits);
        }
        let mut stream = self.stream.take().unwrap_or_else(|| self.member.reader());
        stream.move_to(self.header.start + first as u64 * sample_bytes)?;
        let tensor = self.decode(&mut stream, &shape, self.member.packed_len())?;
        self.stream = Some(stream);
        Ok(tensor)
    }

    fn read_fortran(
        &mut self,
        first: usize,
        shape: &[usize],
        sample_bytes: usize,
        limits: &Limits,
    ) -> Result<Tensor> {
        if first < self.window.start || first + shape[0] > self.window.end {
            let count = shape[0]
                .max(WINDOW_BYTES / sample_bytes)
                .min(self.header.shape[0] - first);
            self.fetch(first..first + count, sample_bytes, limits)?;
        }
        let size = self.header.encoding.element.size();
        let mut strides = vec![1, self.window.len()];
        for &length in &shape[1..shape.len() - 1] {
            strides.push(strides[strides.len() - 1] * length);
        }
        let bytes = gather(
            &self.window_bytes[(first - self.window.start) * size..],
            size,
            shape,
            &strides,
        )?;
        self.decode(&mut &bytes[..], shape, bytes.len() as u64)
    }

    fn decode(&self, reader: &mut impl Read, shape: &[usize], present: u64) -> Result<Tensor> {
        let (encoding, mut spread) = (self.header.encoding, Spread::new(shape));
        let tensor =
            encoding.read_showing(reader, shape, present, |wide| wide as f32, &mut |piece| {
                if encoding.element == Element::F64 {
                    let values = piece.as_chunks().0.iter();
                    values.for_each(|&bytes| spread.add(f64::from_le_bytes(bytes)));
                }
            })?;
        spread.check().map(|()| tensor)
    }

    /// Reads the run that `samples` have at each position within a sample.
    fn fetch(&mut self, samples: Range<usize>, sample_bytes: usize, limits: &Limits) -> Result<()> {
        let unpacked = match &self.unpacked {
            Some(region) => region.clone(),
            None if self.member.deflated => {
                limits.check_file(self.member.len)?;
                Region::spool(self.member.reader())?
            }
            None => self.member.region(limits)?,
        };
        let size = self.header.encoding.element.size();
        let (run, gap) = (
            samples.len() * size,
            (self.header.shape[0] - samples.len()) * size,
        );
        let start = self.header.start + (samples.start * size) as u64;
        let mut reader = BufReader::new(unpacked.part(start, unpacked.len() - start)?);
        self.unpacked = Some(unpacked);

        (self.window, self.window_bytes) = (0..0, Vec::new());
        let mut bytes = reserved((samples.len() * sample_bytes) as u64)?;
        bytes.resize(samples.len() * sample_bytes, 0);
        for run in bytes.chunks_exact_mut(run) {
            reader.read_exact(run)?;
            reader.seek_relative(gap as i64)?;
        }
        (self.window, self.window_bytes) = (samples, bytes);
        Ok(())
    }
}
