//! Makes, saves, loads and runs each form of each case, and hashes everything on the way.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use qlower::qformats::array::save_npz;
use qlower::qruntime::{self, Input};
use qlower::{GenerationOptions, Model, SessionOptions, Tensor};
use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::corpus::{Case, read_inputs};
use crate::form::Form;

/// The folder of models and inputs, which this run or another fills.
pub struct Files {
    pub folder: PathBuf,
    pub writes: bool,
}

impl Files {
    /// Gives the file's path and hash, after `save` has replaced a longer file there if it is this
    /// run's to write.
    fn provide(
        &self,
        name: &str,
        save: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<(PathBuf, u64)> {
        let path = self.folder.join(format!("größe 模型 {name}"));
        let describe = || path.display().to_string();
        if self.writes {
            fs::create_dir_all(&self.folder).with_context(describe)?;
            fs::write(&path, [b'?'; 1 << 16]).with_context(describe)?;
            save(&path)?;
        }
        let hash = xxh64(&fs::read(&path).with_context(describe)?, 0);
        Ok((path, hash))
    }
}

/// The hash of a file, and what loading it gave.
type Stored<T> = (u64, T);

/// What does not depend on the backend or the threads, and is therefore made only once.
struct Prepared {
    source: Model,
    inputs: Stored<Vec<Tensor>>,
    models: BTreeMap<Form, Stored<Model>>,
}

pub struct Pipeline<'a> {
    cases: Vec<(&'a Case, Option<Prepared>)>,
    files: &'a Files,
}

impl<'a> Pipeline<'a> {
    pub fn new(cases: &'a [Case], files: &'a Files) -> Self {
        let cases = cases.iter().map(|case| (case, None)).collect();
        Self { cases, files }
    }

    /// Every item's name and hash, each cause ahead of its effects.
    pub fn run(&mut self, options: &SessionOptions) -> Result<Vec<(String, u64)>> {
        let mut hashes = Vec::new();
        for (case, prepared) in &mut self.cases {
            let prepared = match prepared {
                Some(prepared) => prepared,
                None => {
                    prepared.insert(Prepared::new(case, self.files).context(case.name.clone())?)
                }
            };
            hashes.push((format!("{}/inputs.npz", case.name), prepared.inputs.0));
            for &form in case.forms {
                let prefix = format!("{}/{}", case.name, form.name());
                let items = prepared.run(case, form, self.files, options);
                let items = items.with_context(|| format!("{prefix} with {options:?}"))?;
                let named = |(item, hash)| (format!("{prefix}/{item}"), hash);
                hashes.extend(items.into_iter().map(named));
            }
        }
        Ok(hashes)
    }
}

impl Prepared {
    fn new(case: &Case, files: &Files) -> Result<Self> {
        let (source, name) = (case.load()?, format!("{}.npz", case.name));
        let (path, hash) = files.provide(&name, |path| {
            let ports = source.inputs();
            let names = ports.iter().map(|port| port.name.as_str());
            Ok(save_npz(path, &Vec::from_iter(names.zip(&case.inputs)))?)
        })?;
        Ok(Self {
            inputs: (hash, read_inputs(&path, &source)?),
            source,
            models: BTreeMap::new(),
        })
    }

    fn run(
        &mut self,
        case: &Case,
        form: Form,
        files: &Files,
        options: &SessionOptions,
    ) -> Result<Vec<(String, u64)>> {
        if form.runs_the_model() || !self.models.contains_key(&form) {
            let name = format!("{} {}.qmodel", case.name, form.name());
            let (path, hash) = files.provide(&name, |path| {
                form.make(case, &self.source, options)?.save(path)?;
                Ok(())
            })?;
            if self.models.get(&form).is_none_or(|known| known.0 != hash) {
                self.models.insert(form, (hash, Model::load(path)?));
            }
        }
        let ((file, model), inputs) = (&self.models[&form], &self.inputs.1);
        let mut hashes = vec![("model.qmodel".to_owned(), *file)];
        hashes.extend(layers(model, inputs, options)?);
        hashes.extend(outputs(model, inputs, options)?);
        if model.check_generates().is_ok() {
            hashes.push(("tokens".into(), tokens(model, inputs, options)?));
        }
        Ok(hashes)
    }
}

/// The result of each node. Watching a value keeps it from being fused away.
fn layers(
    model: &Model,
    inputs: &[Tensor],
    options: &SessionOptions,
) -> Result<Vec<(String, u64)>> {
    let graph = model.graph();
    let watched = Vec::from_iter(graph.nodes().iter().flat_map(|node| node.outputs.clone()));
    let inputs = graph.first_call(inputs)?;
    let inputs = Vec::from_iter(inputs.iter().map(Input::from));
    let mut slices = Vec::new();
    qruntime::Session::observing(graph, options, &watched)?.run_observed(&inputs, &mut |seen| {
        slices.push((seen.value, seen.to_tensor()))
    })?;
    let mut hashers = BTreeMap::new();
    for (id, slice) in slices {
        let hasher = hashers.entry(id).or_insert(Xxh64::new(0));
        hasher.update(slice?.bytes());
    }
    let named = watched.iter().map(|id| {
        let name = &graph.value(*id).name;
        let hasher = hashers.get(id).context(format!("{name} was never shown"))?;
        Ok((format!("layer {name}"), hasher.digest()))
    });
    named.collect()
}

/// The results of an ordinary run, with all its fusions.
fn outputs(
    model: &Model,
    inputs: &[Tensor],
    options: &SessionOptions,
) -> Result<Vec<(String, u64)>> {
    let results = model.session(options)?.run(inputs)?;
    let named = model.outputs().into_iter().zip(results);
    Ok(named
        .map(|(port, result)| (format!("output {}", port.name), xxh64(result.bytes(), 0)))
        .collect())
}

/// Drawn one at a time, until attention leaves blocks of keys out.
fn tokens(model: &Model, inputs: &[Tensor], options: &SessionOptions) -> Result<u64> {
    let (session, mut settings) = (model.session(options)?, GenerationOptions::default());
    (settings.do_sample, settings.max_new_tokens) = (true, Some(150));
    let inputs = Vec::from_iter(inputs.iter().map(Input::from));
    let [prompt, fixed] = session.runtime().varying_and_fixed(&inputs)?;
    let prompt = prompt[0].as_slice().context("the prompt is no tokens")?;
    let (mut state, mut hasher) = (session.new_state(&fixed)?, Xxh64::new(0));
    for token in session.stream(&mut state, prompt, &settings)? {
        hasher.update(&token?.to_le_bytes());
    }
    Ok(hasher.digest())
}
