//! Class numbers from a file of their own.

mod lines;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use qformats::Limits;
use qformats::array::ArrayFile;

use self::lines::{Line, parse};
use super::{Error, folder, tensors};
use crate::text::count;

const ARRAY_MAGIC: [&[u8]; 2] = [b"\x93NUMPY", b"PK\x03\x04"];
/// Enough for a line with a long path for each of a million files.
const LARGEST_TEXT: u64 = 256 << 20;

/// A label for each sample. `files` are the data's files, each with its number of samples.
pub(super) fn read(
    path: &Path,
    files: &[(&Path, usize)],
    limits: &Limits,
) -> Result<Vec<i64>, Error> {
    let refusal = |problem| Error::unusable(path.display(), problem);
    if holds_arrays(path).map_err(Error::io(path))? {
        return in_order(from_array(path, limits)?, files).map_err(refusal);
    }
    let text =
        qformats::text_file::read(path, LARGEST_TEXT.min(limits.file_bytes)).map_err(refusal)?;
    if text.starts_with("version https://git-lfs") {
        return Err(refusal(
            "is a Git LFS pointer, not the labels; fetch them with `git lfs pull`".into(),
        ));
    }
    // The column that names the files is the one that has a line for each.
    let readings = parse(&text).map_err(refusal)?;
    let outcomes = Vec::from_iter(
        readings
            .iter()
            .map(|reading| (reading, assigned(&reading.lines, files))),
    );
    let mut fitting = outcomes
        .iter()
        .filter_map(|(reading, labels)| Some((reading, labels.as_ref().ok()?)));
    let Some((first, labels)) = fitting.next() else {
        return outcomes[0].1.clone().map_err(refusal);
    };
    match fitting.find(|(other, others)| *others != labels && other.is_likely == first.is_likely) {
        Some((other, _)) => Err(refusal(format!(
            "the columns {:?} and {:?} could each name the files, and give them different classes; title one `file`",
            first.title, other.title,
        ))),
        None => Ok(labels.clone()),
    }
}

fn assigned(lines: &[Line], files: &[(&Path, usize)]) -> Result<Vec<i64>, String> {
    // A table that was saved with its row numbers has them in the place of names.
    let numbered = |first: usize| {
        let mut numbers = lines.iter().zip(first..);
        numbers.all(|(line, number)| line.name == number.to_string())
    };
    match lines.iter().all(|line| line.name.is_empty())
        || (files.len() == 1 && [0, 1].map(numbered) != [false; 2])
    {
        true => in_order(lines.iter().map(|line| line.class).collect(), files),
        false => by_name(lines, files),
    }
}

/// Labels that name no files, unless the files have two orders that their writer could have meant.
fn in_order(labels: Vec<i64>, files: &[(&Path, usize)]) -> Result<Vec<i64>, String> {
    let Some([first, second]) =
        folder::misordered(&Vec::from_iter(files.iter().map(|file| file.0)))
    else {
        return Ok(labels);
    };
    Err(format!(
        "lists labels in the order of the files, but that is ambiguous: {} comes before {} by name, and after it by \
         number; put each file's name before its label, or pad the numbers with zeros",
        first.display(),
        second.display(),
    ))
}

/// A pipe can be read only once, so it is taken for text.
fn holds_arrays(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if fs::metadata(path)?.is_file() {
        File::open(path)?.take(8).read_to_end(&mut start)?;
    }
    Ok(ARRAY_MAGIC.iter().any(|magic| start.starts_with(magic)))
}

fn from_array(path: &Path, limits: &Limits) -> Result<Vec<i64>, Error> {
    let refusal = |problem| Error::unusable(path.display(), problem);
    let mut file = ArrayFile::open(path, limits)?;
    let arrays = file.arrays();
    let named = (arrays.iter()).position(|array| array.name.as_deref() == Some("labels"));
    let Some(index) = named.or((arrays.len() == 1).then_some(0)) else {
        let held = count(arrays.len(), "array");
        return Err(refusal(format!("holds {held}; name one of them `labels`")));
    };
    let shape = &arrays[index].shape;
    if shape.iter().filter(|&&length| length != 1).count() > 1 {
        return Err(refusal(format!(
            "has the shape {shape:?}, but labels are one class number for each sample; \
             of one-hot rows, save the argmax"
        )));
    }
    tensors::whole_numbers(&file.read(index)?)
        .map_err(|value| refusal(format!("holds {value}, which is no class number")))
}

/// A name may have more or fewer folders than the file's path, and may lack the extension. A file
/// without a line of its own takes that of its folder.
fn by_name<'a>(lines: &[Line], files: &[(&'a Path, usize)]) -> Result<Vec<i64>, String> {
    let mut by_file_name: BTreeMap<&str, Vec<(Vec<&str>, &Line)>> = BTreeMap::new();
    for line in lines {
        if line.name.is_empty() {
            let number = line.number;
            return Err(format!(
                "line {number} names no file, as the others do; add its name"
            ));
        }
        let parts = parts_from_the_end(&line.name);
        let file_name = parts.first().copied().unwrap_or_default();
        by_file_name
            .entry(file_name)
            .or_default()
            .push((parts, line));
    }
    let folder_of = |file: &'a Path| file.parent()?.file_name()?.to_str();
    let names_folders = files
        .iter()
        .all(|(file, _)| folder_of(file).is_some_and(|name| by_file_name.contains_key(name)));
    let mut labels = Vec::new();
    for &(file, samples) in files {
        let path = file.to_string_lossy();
        let parts = parts_from_the_end(&path);
        let folder = folder_of(file).map(OsStr::new);
        let lines_for = |name: Option<&OsStr>| by_file_name.get(name?.to_str()?);
        let own = lines_for(file.file_name());
        // In `3/7.png` the 7 may be a folder's name too, so the folder comes before the stem.
        let namesakes = own
            .or(lines_for(folder).filter(|_| names_folders))
            .or(lines_for(file.file_stem()));
        let shared_folders = |other: &[&str]| {
            let folders = parts.iter().zip(other).skip(1);
            folders.take_while(|(a, b)| a == b).count()
        };
        let namesakes = namesakes.map_or(&[][..], Vec::as_slice).iter();
        let most = namesakes
            .clone()
            .map(|(other, _)| shared_folders(other))
            .max();
        let mut closest = namesakes
            .filter(|(other, _)| Some(shared_folders(other)) == most)
            .map(|(_, line)| line);
        let Some(line) = closest.next() else {
            return Err(format!(
                "has no line for {path} (line {} is for {:?}); add one, or give only the class \
                 numbers, one to a line in the order of the samples",
                lines[0].number, lines[0].name,
            ));
        };
        if let Some(other) = closest.find(|other| other.class != line.class) {
            return Err(format!(
                "lines {} and {} give {path} different classes; remove one, or add their folders",
                line.number, other.number,
            ));
        }
        labels.extend(std::iter::repeat_n(line.class, samples));
    }
    Ok(labels)
}

fn parts_from_the_end(path: &str) -> Vec<&str> {
    let parts = path.rsplit(['/', '\\']);
    parts.filter(|part| !matches!(*part, "" | ".")).collect()
}
