//! Finds the data files in a folder, in an order that no operating system changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use qgraph::Setting::Labels;
use walkdir::{DirEntry, WalkDir};

use super::{Error, count};

const ARRAYS: [&str; 2] = ["npy", "npz"];
const IMAGES: [&str; 7] = ["jpg", "jpeg", "jpe", "jfif", "png", "bmp", "webp"];
/// Pictures that cannot be decoded. Passing over them as strays would lose samples unnoticed.
const OTHER_IMAGES: [&str; 9] = [
    "tif", "tiff", "gif", "heic", "heif", "avif", "jxl", "ppm", "pgm",
];

/// What is said after the number of classes.
pub(super) const CLASSES_NOTE: &str =
    "subfolders are taken as classes, numbered from 0 in the order of their names";

/// The end of the note on why they are not.
pub(super) const NO_CLASSES_NOTE: &str = "a file with a line `SUBFOLDER CLASS` for each";

/// A data file, and the class of the subfolder that holds it.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub path: PathBuf,
    pub label: Option<i64>,
}

pub(super) enum Files {
    Arrays(Vec<Entry>),
    Images(Vec<Entry>),
}

pub(super) fn is_image(path: &Path) -> bool {
    has_extension(path, &IMAGES) || has_extension(path, &OTHER_IMAGES)
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension()
        .is_some_and(|extension| known.iter().any(|k| extension.eq_ignore_ascii_case(k)))
}

/// A file, and the names on the way to it from the root, which are its sort key.
type Found = (Vec<String>, PathBuf);

/// `label_file` may lie in the folder, and is then no sample.
pub(super) fn scan(
    root: &Path,
    label_file: Option<&Path>,
    classes: Option<usize>,
    notes: &mut Vec<String>,
) -> Result<Files, Error> {
    let (mut files, mut skipped) = walk(root)?;
    if let Some(real) = label_file.and_then(|file| fs::canonicalize(file).ok()) {
        files.retain(|(_, path)| {
            path.file_name() != real.file_name()
                || fs::canonicalize(path).ok().as_ref() != Some(&real)
        });
    }
    if let Some(at) = files.iter().position(|(names, _)| names == &["labels.npy"]) {
        let (_, path) = files.remove(at);
        notes.push(format!(
            "{} is no sample; {Labels} reads it",
            path.display()
        ));
    }
    let (mut arrays, mut images, mut undecodable) = (Vec::new(), Vec::new(), Vec::new());
    for file in files {
        match &file.1 {
            path if has_extension(path, &ARRAYS) => arrays.push(file),
            path if has_extension(path, &IMAGES) => images.push(file),
            path if has_extension(path, &OTHER_IMAGES) => undecodable.push(file),
            _ => skipped.push(file),
        }
    }
    if let (Some(first), true) = (undecodable.first(), arrays.is_empty()) {
        let problem = format!(
            "holds {} in a format that qlower does not read, such as {}; \
             convert to JPEG, PNG, BMP or WebP",
            count(undecodable.len(), "image"),
            first.0.join("/"),
        );
        return Err(Error::unusable(root.display(), problem));
    }
    skipped.append(&mut undecodable);
    if let Some(first) = skipped.iter().min() {
        notes.push(format!(
            "skipped {} (hidden, or neither image nor array), such as {}",
            count(skipped.len(), "file"),
            first.0.join("/"),
        ));
    }
    match (arrays.first(), images.first()) {
        (Some(_), None) => Ok(Files::Arrays(label(arrays, classes, notes))),
        (None, Some(_)) => Ok(Files::Images(label(images, classes, notes))),
        (Some(array), Some(image)) => {
            let problem = format!(
                "holds both arrays ({}) and images ({}); keep one kind in a folder",
                array.0.join("/"),
                image.0.join("/"),
            );
            Err(Error::unusable(root.display(), problem))
        }
        (None, None) => {
            let problem = "holds no data; expected .npy or .npz files, \
                           or JPEG, PNG, BMP or WebP images";
            Err(Error::unusable(root.display(), problem))
        }
    }
}

/// Every visible file below `root`, sorted, and what was passed over.
fn walk(root: &Path) -> Result<(Vec<Found>, Vec<Found>), Error> {
    let (mut files, mut skipped) = (Vec::new(), Vec::new());
    let mut entries = WalkDir::new(root)
        .min_depth(1)
        .follow_links(true)
        .into_iter();
    while let Some(entry) = entries.next() {
        let path =
            (entry.as_ref()).map_or_else(|error| error.path().unwrap_or(root), DirEntry::path);
        let names = path.strip_prefix(root).unwrap_or(path).iter();
        let names = Vec::from_iter(names.map(|name| name.to_string_lossy().into_owned()));
        let is_hidden =
            (names.last()).is_some_and(|name| name.starts_with('.') || name == "__MACOSX");
        let found = (names, path.to_owned());
        match entry {
            Ok(entry) if entry.file_type().is_dir() && is_hidden => {
                entries.skip_current_dir();
                skipped.push(found);
            }
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() && !is_hidden => files.push(found),
            // A broken link to a sample stays in, to be reported when it is read.
            Err(_) if !is_hidden && found.1.is_symlink() && !found.1.exists() => files.push(found),
            Err(error) if !is_hidden && error.loop_ancestor().is_none() => {
                return Err(Error::io(&found.1)(error.into()));
            }
            _ => skipped.push(found),
        }
    }
    files.sort();
    Ok((files, skipped))
}

/// Where every file lies in a subfolder, numbers the subfolders as torchvision's `ImageFolder` does,
/// unless those numbers may not be the model's, which has `classes`.
fn label(files: Vec<Found>, classes: Option<usize>, notes: &mut Vec<String>) -> Vec<Entry> {
    let folders: BTreeSet<&String> = files.iter().map(|(names, _)| &names[0]).collect();
    let numbers: BTreeMap<&String, i64> = folders.into_iter().zip(0..).collect();
    let mut labelled = numbers.len() > 1 && files.iter().all(|(names, _)| names.len() > 1);
    if labelled {
        let doubt = doubt(&numbers, classes);
        labelled = doubt.is_none();
        notes.push(match doubt {
            None => format!("{} {CLASSES_NOTE}", numbers.len()),
            Some(doubt) => {
                format!("{doubt}, so nothing is scored; give {Labels} {NO_CLASSES_NOTE}")
            }
        });
    }
    let entry = |(names, path): &Found| Entry {
        path: path.clone(),
        label: labelled.then(|| numbers[&names[0]]),
    };
    files.iter().map(entry).collect()
}

/// Why the subfolders' `numbers` may be wrong.
fn doubt(numbers: &BTreeMap<&String, i64>, classes: Option<usize>) -> Option<String> {
    if let Some(classes) = classes.filter(|&classes| classes != numbers.len()) {
        return Some(format!(
            "there are {} subfolders for the model's {classes} scores",
            numbers.len()
        ));
    }
    let own: Vec<i64> = numbers
        .keys()
        .map(|name| name.parse().ok())
        .collect::<Option<_>>()?;
    let (_, (name, place)) = own
        .iter()
        .zip(numbers)
        .find(|(own, (_, place))| own != place)?;
    Some(format!(
        "the subfolder {name:?} could be class {name}, or class {place} as for torchvision's ImageFolder"
    ))
}

/// Two of `files` whose numbers are out of order, as `10.png` is before `2.png`.
pub(super) fn misordered<'a>(files: &[&'a Path]) -> Option<[&'a Path; 2]> {
    let is_after = |[a, b]: &[&Path; 2]| {
        let [a, b] = [a, b].map(|path| path.as_os_str().as_encoded_bytes());
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let start = shared
            - a[..shared]
                .iter()
                .rev()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
        let [a, b] = [a, b].map(|path| {
            let digits = path[start..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            str::from_utf8(&path[start..][..digits])
                .ok()?
                .parse::<u128>()
                .ok()
        });
        a.zip(b).is_some_and(|(a, b)| a > b)
    };
    files
        .windows(2)
        .map(|pair| [pair[0], pair[1]])
        .find(is_after)
}
