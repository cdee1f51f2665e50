//! Quantizes the bundled Fashion-MNIST classifier, and compares it with the float model.
//!
//! `cargo run --release -p qlower --example fashion_mnist`

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use qlower::data::{self, Dataset, Source};
use qlower::{Model, QuantizeOptions, SessionOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let Comparison { float, int8 } = compare()?;
    println!(
        "Fashion-MNIST: {} test pictures, one at a time on one thread ({})\n",
        int8.samples, int8.backend
    );
    println!(
        "{:<8}{:>10}{:>12}{:>10}{:>14}",
        "", "size", "time", "top-1", "in integers"
    );
    for (name, model) in [("float", &float), ("int8", &int8)] {
        println!(
            "{name:<8}{:>7.0} kB{:>9.3} ms{:>9.2}%{:>13.0}%",
            model.bytes / 1e3,
            model.median_ms,
            model.top1,
            model.integer_share * 100.0,
        );
    }
    println!(
        "\n{:.1}x smaller, {:.1}x faster, top-1 {:+.2} points",
        float.bytes / int8.bytes,
        float.median_ms / int8.median_ms,
        int8.top1 - float.top1,
    );
    Ok(())
}

struct Comparison {
    float: Measured,
    int8: Measured,
}

fn compare() -> Result<Comparison> {
    let model = Model::load(demo("fashion.pt2"))?;
    let calibration = Dataset::open(demo("calib.npz"), model.graph(), &Default::default())?;
    let quantized = model.quantize(&calibration, &QuantizeOptions::default())?;

    let folder = tempfile::tempdir()?;
    let saved = folder.path().join("fashion.qmodel");
    quantized.save(&saved)?;
    Ok(Comparison {
        float: measure(&demo("fashion.pt2"))?,
        int8: measure(&saved)?,
    })
}

struct Measured {
    bytes: f64,
    median_ms: f64,
    top1: f64,
    integer_share: f64,
    samples: usize,
    backend: &'static str,
}

fn measure(file: &Path) -> Result<Measured> {
    let model = Model::load(file)?;
    let session = model.session(&SessionOptions::default().with_threads(1))?;
    let test = Dataset::open(demo("test.npz"), model.graph(), &Default::default())?;

    let (mut right, mut times) = (0, Vec::new());
    for batch in data::batches(&test, model.graph(), 1) {
        let batch = batch?;
        let start = Instant::now();
        let outputs = session.run(&batch.inputs)?;
        times.push(start.elapsed());

        let logits = outputs[0].as_slice::<f32>().ok_or("expected logits")?;
        let best = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1));
        right += u32::from(best.map(|(class, _)| class) == batch.labels[0]);
    }
    times.sort();
    Ok(Measured {
        bytes: fs::metadata(file)?.len() as f64,
        median_ms: times[times.len() / 2].as_secs_f64() * 1e3,
        top1: 100.0 * f64::from(right) / test.len() as f64,
        integer_share: model.summary().integer_mac_share,
        samples: test.len(),
        backend: session.runtime().backend(),
    })
}

fn demo(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "demo", name]
        .iter()
        .collect()
}

#[test]
fn the_quantized_model_is_as_small_and_accurate_as_the_readme_says() {
    let Comparison { float, int8 } = compare().unwrap();
    assert_eq!(float.top1, 92.55, "PyTorch's figure");
    assert!(int8.top1 >= float.top1 - 0.3, "{}", int8.top1);
    assert!(float.bytes / int8.bytes >= 3.5, "{}", int8.bytes);
    assert_eq!((float.integer_share, int8.integer_share), (0.0, 1.0));
}
