//! Data of any kind, fitted to a model.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use qformats::{ArrayFile, Limits};
use qgraph::Setting::{Crop, Interpolation, Mean, Resize, Std};
use qgraph::{DType, Dim, Graph, Tensor};

use super::arrays::{self, Arrays};
use super::folder::{self, Entry, Files};
#[cfg(feature = "images")]
use super::images::Images;
use super::inputs::Slot;
use super::{
    Error, Options, Origin, Preprocessing, Sample, Samples, Source, count, labels, raw_pixels,
    with_zero_remainders,
};

/// Data that is fitted to one model's inputs. Files are read as their samples are needed.
#[derive(Debug)]
pub struct Dataset {
    content: Content,
    path: Option<PathBuf>,
    files: Vec<PathBuf>,
    /// One for each sample, in place of the content's own.
    labels: Vec<i64>,
    label_file: Option<PathBuf>,
    preprocessing: Preprocessing,
    notes: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Debug)]
enum Content {
    Arrays(Vec<Arrays>),
    Listed(Vec<Sample>),
    #[cfg(feature = "images")]
    Images(Images),
}

impl Dataset {
    /// Opens a `.npy` file, a `.npz` file, an image, or a folder of one of those.
    ///
    /// An array's first axis counts samples. A `.npz` holds an array for each input, by name, and
    /// may hold `labels`. A folder is read in the order of its names, with subfolders as classes.
    pub fn open(path: impl AsRef<Path>, graph: &Graph, options: &Options) -> Result<Self, Error> {
        let _environment = qkernels::FloatEnvironment::standard();
        let path = path.as_ref();
        let slots = Slot::all(graph);
        let mut notes = Vec::new();
        let alone = || {
            vec![Entry {
                path: path.to_owned(),
                label: None,
            }]
        };
        let kind = fs::metadata(path).map_err(Error::io(path))?;
        let named = options.preprocessing(graph);
        let files = if kind.is_dir() {
            folder::scan(path, options.labels.as_deref(), classes(graph), &mut notes)?
        } else if !kind.is_file() {
            let problem =
                "is a pipe or a device, but data is read more than once; save it as a file";
            return Err(Error::unusable(path.display(), problem));
        } else if folder::is_image(path) {
            Files::Images(alone())
        } else {
            Files::Arrays(alone())
        };
        let (Files::Arrays(entries) | Files::Images(entries)) = &files;
        let paths = entries.iter().map(|entry| entry.path.clone()).collect();
        let content = match files {
            Files::Arrays(files) => {
                let how = (&named, &options.limits);
                let inputs = (&slots[..], &qformats::defaults::fixed_in(graph)[..]);
                let open =
                    |file: &Entry| Arrays::open(&file.path, file.label, inputs, how, &mut notes);
                let parts = files.iter().map(open).collect::<Result<_, _>>()?;
                content_of_arrays(path.display(), parts, options)?
            }
            #[cfg(feature = "images")]
            Files::Images(files) => Content::Images(Images::new(
                path,
                files,
                &slots,
                (&named, options.threads),
                &mut notes,
            )?),
            #[cfg(not(feature = "images"))]
            Files::Images(files) => {
                let problem = "reading images needs qlower's feature `images`";
                return Err(Error::unusable(files[0].path.display(), problem));
            }
        };
        Ok(Self {
            path: Some(path.to_owned()),
            ..Self::new(content, paths, notes, &slots, (options, named))?
        })
    }

    /// Wraps a tensor for each of the model's inputs, in order. The first axis counts samples.
    pub fn from_tensors(tensors: Vec<Tensor>, graph: &Graph) -> Result<Self, Error> {
        Self::from_tensors_with_options(tensors, graph, &Options::default())
    }

    /// As [`Dataset::from_tensors`], with `options` for tensors that hold pixels.
    #[doc(hidden)]
    pub fn from_tensors_with_options(
        tensors: Vec<Tensor>,
        graph: &Graph,
        options: &Options,
    ) -> Result<Self, Error> {
        let _environment = qkernels::FloatEnvironment::standard();
        let slots = Slot::all(graph);
        let mut notes = Vec::new();
        let named = options.preprocessing(graph);
        let tensors = with_zero_remainders(&tensors, graph).unwrap_or(tensors);
        let arrays = Arrays::in_memory(tensors, &slots, &named, &mut notes)?;
        let content = content_of_arrays("the data", vec![arrays], options)?;
        Self::new(content, Vec::new(), notes, &slots, (options, named))
    }

    /// Wraps samples that fit the model, which the caller has made of one file.
    #[doc(hidden)]
    pub fn from_samples(
        file: &Path,
        samples: Vec<Sample>,
        options: &Options,
    ) -> Result<Self, Error> {
        let (content, files) = (Content::Listed(samples), vec![file.to_owned()]);
        Ok(Self {
            path: Some(file.to_owned()),
            ..Self::new(
                content,
                files,
                Vec::new(),
                &[],
                (options, Preprocessing::default()),
            )?
        })
    }

    /// The same samples with these class numbers, one for each, in place of any that they had.
    pub fn with_labels(self, labels: Vec<i64>) -> Result<Self, Error> {
        self.labelled("the labels", labels)
    }

    fn with_labels_from(self, file: &Path, limits: &Limits) -> Result<Self, Error> {
        let samples = |index: usize| match &self.content {
            Content::Arrays(parts) => parts[index].len,
            Content::Listed(samples) => samples.len(),
            #[cfg(feature = "images")]
            Content::Images(_) => 1,
        };
        let files: Vec<_> = self
            .files()
            .enumerate()
            .map(|(index, path)| (path, samples(index)))
            .collect();
        let labels = labels::read(file, &files, limits)?;
        self.labelled(file.display(), labels)
    }

    fn labelled(mut self, place: impl Display, labels: Vec<i64>) -> Result<Self, Error> {
        if labels.len() != self.len() {
            let (given, samples) = (count(labels.len(), "label"), count(self.len(), "sample"));
            let problem = format!("{given} for {samples}; give one label for each");
            return Err(Error::unusable(place, problem));
        }

        let outdated = [
            folder::CLASSES_NOTE,
            folder::NO_CLASSES_NOTE,
            arrays::UNUSED_LABELS_NOTE,
        ];
        self.notes
            .retain(|note| !outdated.iter().any(|end| note.ends_with(end)));
        Ok(Self { labels, ..self })
    }

    /// The files that hold the samples, in the order in which they are read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// The file that [`Options::labels`] named.
    pub fn label_file(&self) -> Option<&Path> {
        self.label_file.as_deref()
    }

    /// What was assumed, converted or skipped, to be shown to the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Signs that the data is not what the model expects, to be shown to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn new(
        content: Content,
        files: Vec<PathBuf>,
        mut notes: Vec<String>,
        slots: &[Slot],
        (options, preprocessing): (&Options, Preprocessing),
    ) -> Result<Self, Error> {
        let mut said = HashSet::new();
        notes.retain(|note| said.insert(note.clone()));
        let mut dataset = Self {
            content,
            path: None,
            files,
            labels: Vec::new(),
            label_file: options.labels.clone(),
            preprocessing,
            notes,
            warnings: Vec::new(),
        };
        dataset.warnings = match &dataset.content {
            Content::Arrays(_) if dataset.preprocessing.raw_pixels => Vec::new(),
            Content::Listed(_) => Vec::new(),
            Content::Arrays(_) => raw_pixels::warnings(&dataset, slots)?,
            #[cfg(feature = "images")]
            Content::Images(images) => images.check_depth().map(|()| Vec::new())?,
        };
        match &options.labels {
            Some(file) => dataset.with_labels_from(file, &options.limits),
            None => Ok(dataset),
        }
    }
}

/// The names and shapes of the arrays in a `.npz` file, or in the first one of a folder.
pub(crate) fn array_shapes(path: &Path, limits: &Limits) -> Result<Vec<NamedShape>, Error> {
    let first = match path.is_dir() {
        true => match folder::scan(path, None, None, &mut Vec::new())? {
            Files::Arrays(files) => files.into_iter().next().map(|file| file.path),
            Files::Images(_) => None,
        },
        false => Some(path.to_owned()).filter(|path| path.is_file() && !folder::is_image(path)),
    };
    let file = first
        .map(|path| ArrayFile::open(path, limits))
        .transpose()?;
    let arrays = file.iter().flat_map(ArrayFile::arrays);
    Ok(arrays
        .map(|array| (array.name.clone(), array.shape.clone()))
        .collect())
}

type NamedShape = (Option<String>, Vec<usize>);

/// The length of the first output that is a row of scores for each sample.
fn classes(graph: &Graph) -> Option<usize> {
    graph.shown_outputs().iter().find_map(|output| {
        let value = graph.value(output.value);
        let row: Vec<usize> = value
            .shape
            .get(1..)?
            .iter()
            .map(Dim::size)
            .collect::<Option<_>>()?;
        (value.dtype == DType::F32 && crate::scores::is_row(&row)).then(|| row.iter().product())
    })
}

/// Refuses options that would have no effect on these arrays.
fn content_of_arrays(
    place: impl Display,
    parts: Vec<Arrays>,
    options: &Options,
) -> Result<Content, Error> {
    if options.resizes() {
        let problem =
            format!("holds arrays, but {Resize}, {Crop} and {Interpolation} apply only to images");
        return Err(Error::unusable(place, problem));
    }
    if options.normalizes() && parts.iter().all(|part| part.levels().is_none()) {
        let problem = format!(
            "is used as it is, since {Mean} and {Std} apply only to images and to \
                       uint8 arrays for a float input; leave them out"
        );
        return Err(Error::unusable(place, problem));
    }
    Ok(Content::Arrays(parts))
}

impl Source for Dataset {
    fn len(&self) -> usize {
        match &self.content {
            Content::Arrays(parts) => parts.iter().fold(0, |sum, p| sum.saturating_add(p.len)),
            Content::Listed(samples) => samples.len(),
            #[cfg(feature = "images")]
            Content::Images(images) => images.len(),
        }
    }

    fn preprocessing(&self) -> Option<&Preprocessing> {
        Some(&self.preprocessing)
    }

    fn origin(&self) -> Origin {
        Origin {
            path: self.path.clone(),
            labels: self.label_file.clone(),
            preprocessing: match &self.content {
                Content::Arrays(parts) => parts
                    .iter()
                    .find_map(Arrays::levels)
                    .map(ToString::to_string),
                Content::Listed(_) => None,
                #[cfg(feature = "images")]
                Content::Images(images) => Some(images.preprocessing()),
            },
        }
    }

    fn samples(&self) -> Samples<'_> {
        let mut samples: Samples = match &self.content {
            Content::Arrays(parts) => Box::new(parts.iter().flat_map(Arrays::samples)),
            Content::Listed(samples) => Box::new(samples.iter().cloned().map(Ok)),
            #[cfg(feature = "images")]
            Content::Images(images) => images.samples(),
        };
        let mut labels = self.labels.iter().copied();
        Box::new(std::iter::from_fn(move || {
            let _environment = qkernels::FloatEnvironment::standard();
            let (sample, given) = (samples.next()?, labels.next());
            Some(sample.map(|sample| Sample {
                label: given.or(sample.label),
                ..sample
            }))
        }))
    }
}
