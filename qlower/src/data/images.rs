//! Samples from image files.

mod decode;
mod framing;
mod reader;
mod resize;

use std::fs;
use std::path::Path;

use rayon::prelude::*;

use self::decode::Picture;
pub use self::reader::ImageReader;
use self::reader::Refusals;
use super::folder::Entry;
use super::inputs::Slot;
use super::levels::Levels;
use super::{Error, Preprocessing, Sample, Samples, count};

/// Each holds a whole picture.
const MOST_THREADS: usize = 8;
/// The most files that a thread reads in one round. Rounds start small, since some readers want only the first sample.
const ROUND: usize = 8;
const ROUND_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Images {
    files: Vec<Entry>,
    reader: ImageReader,
    threads: usize,
}

impl Images {
    pub(super) fn new(
        path: &Path,
        files: Vec<Entry>,
        slots: &[Slot],
        (named, threads): (&Preprocessing, Option<usize>),
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let refusals = Refusals {
            place: &path.display(),
            instead: "give the data as .npy or .npz",
            unnamed: &|channels| {
                let ways = Levels::ways_to_name(channels);
                format!("holds images, and the model does not store its preprocessing; {ways}")
            },
        };
        let reader = ImageReader::new(slots, named, refusals)?;
        notes.push(format!(
            "{} read as {}; {}",
            count(files.len(), "image"),
            if reader.channels.count() == 1 {
                "grey"
            } else {
                "RGB"
            },
            reader.describe_framing(),
        ));
        notes.push(reader.levels.to_string());
        Ok(Self {
            files,
            reader,
            threads: threads
                .unwrap_or_else(qruntime::default_threads)
                .clamp(1, MOST_THREADS),
        })
    }

    /// In words.
    pub(super) fn preprocessing(&self) -> String {
        format!(
            "of the images, {}; {}",
            self.reader.describe_framing(),
            self.reader.levels
        )
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    /// One dark picture proves nothing, so the first few decide.
    pub(super) fn check_depth(&self) -> Result<(), Error> {
        const LOOKED_AT: usize = 4;
        let has_spare_bits =
            |file: &Entry| fs::read(&file.path).is_ok_and(|file| Picture::has_spare_bits(&file));
        match self.files.first() {
            Some(first) if self.files.iter().take(LOOKED_AT).all(has_spare_bits) => {
                Err(Error::unusable(first.path.display(), Picture::SPARE_BITS))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn samples(&self) -> Samples<'_> {
        let (mut rest, mut len) = (&self.files[..], 1);
        let rounds = std::iter::from_fn(move || {
            let round = rest
                .split_off(..len.min(rest.len()))
                .filter(|round| !round.is_empty())?;
            let samples = self.read_all(round);
            let inputs = samples.iter().flatten().flat_map(|sample| &sample.inputs);
            let bytes: usize = inputs.map(|input| input.bytes().len()).sum();
            len = if bytes > ROUND_BYTES {
                self.threads
            } else {
                (2 * len).min(ROUND * self.threads)
            };
            Some(samples)
        });
        Box::new(rounds.flatten())
    }

    fn read_all(&self, files: &[Entry]) -> Vec<Result<Sample, Error>> {
        let read = |file: &Entry| {
            let picture = Picture::decode(&fs::read(&file.path).map_err(Error::io(&file.path))?);
            Ok(Sample {
                name: file.path.display().to_string(),
                inputs: vec![self.reader.prepare(&file.path.display(), picture)?],
                label: file.label,
            })
        };
        // A pool that outlived the call would have no threads in a forked process.
        let threads = self.threads.min(files.len());
        match (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build()) {
            Some(Ok(pool)) => pool.install(|| files.par_iter().map(read).collect()),
            _ => files.iter().map(read).collect(),
        }
    }
}
