//! A scratch folder to run the binary in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use qlower::qformats::array::{ArrayFile, save_npy, save_npz};
use qlower::qformats::{Limits, qmodel};
use qlower::qgraph::{Dim, Graph, Op};
use qlower::{DType, Tensor};
use tempfile::TempDir;

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn arrays(path: &Path) -> Vec<(Option<String>, Tensor)> {
    let mut file = ArrayFile::open(path, &Limits::default()).unwrap();
    let infos = file.arrays().to_vec().into_iter().enumerate();
    infos
        .map(|(index, info)| (info.name, file.read(index).unwrap()))
        .collect()
}

pub fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap()
}

/// Signal to noise, in decibels.
pub fn agreement(expected: &Tensor, actual: &Tensor) -> f64 {
    assert_eq!(expected.shape(), actual.shape());
    let pairs = floats(expected).iter().zip(floats(actual));
    let noise: f64 = pairs.map(|(e, a)| f64::from(e - a).powi(2)).sum();
    let signal: f64 = floats(expected).iter().map(|&e| f64::from(e).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

pub struct Desk(TempDir);

pub struct Said {
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn empty() -> Self {
        let folder = tempfile::Builder::new().prefix("qlower é ").tempdir();
        Self(folder.unwrap())
    }

    /// Holds the bundled model as `m.pt2`, and 16 of its test pictures as `x.npy` and, with their
    /// labels, as `x.npz`.
    pub fn with_demo() -> Self {
        let desk = Self::empty();
        fs::copy(project("demo/fashion.pt2"), desk.path("m.pt2")).unwrap();
        let mut test = ArrayFile::open(project("demo/test.npz"), &Limits::default()).unwrap();
        let [image, labels] = [0, 1].map(|index| test.read_samples(index, 0..16).unwrap());
        desk.save("x.npy", &image);
        save_npz(
            desk.path("x.npz"),
            &[("image", &image), ("labels", &labels)],
        )
        .unwrap();
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn array(&self, name: &str) -> Tensor {
        arrays(&self.path(name)).remove(0).1
    }

    pub fn save(&self, name: &str, tensor: &Tensor) {
        save_npy(self.path(name), tensor).unwrap();
    }

    /// Saves `m.qmodel`, with the input `x` and an output for each operator applied to it.
    pub fn save_model(&self, shape: &[&str], outputs: Vec<(&str, Op)>) {
        let mut graph = Graph::new();
        let shape: Vec<Dim> = shape.iter().map(|dim| dim.parse().unwrap()).collect();
        let x = graph.add_input("x", DType::F32, shape).unwrap();
        for (name, op) in outputs {
            let value = graph.add_node(name, name, op, &[x]).unwrap();
            graph.add_output(name, value).unwrap();
        }
        qmodel::save(&graph, self.path("m.qmodel")).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qlower"));
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn exits(&self, status: i32, line: &str) -> Said {
        let output = self.command(line).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|s| String::from_utf8_lossy(&s).into_owned());
        assert_eq!(output.status.code(), Some(status), "{line}\n{out}{err}");
        Said { out, err }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Said {
        self.exits(0, line)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(line).out).unwrap()
    }

    /// Checks that the command is refused with each of `words`, and that no file changes.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let before = self.files();
        let Said { out, err } = self.exits(1, line);
        assert!(words.iter().all(|word| err.contains(word)), "{line}\n{err}");
        assert_eq!(out, "");
        assert!(before == self.files(), "{line} changed a file");
    }

    fn files(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let paths = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths
            .map(|path| (path.clone(), fs::read(path).ok()))
            .collect();
        files.sort();
        files
    }
}
