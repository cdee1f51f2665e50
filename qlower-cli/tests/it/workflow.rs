//! From the bundled float model to a quantized one's outputs.

use std::fs;

use crate::support::{Desk, agreement, floats};

#[test]
fn a_float_model_becomes_a_small_one_that_agrees_with_it() {
    let desk = Desk::with_demo();
    let said = desk.run("quantize m.pt2 --calib x.npy -o m.qmodel");
    for words in [
        "Wrote m.qmodel",
        "978.50 kB -> ",
        "x smaller",
        "100% of",
        "nothing",
    ] {
        assert!(said.out.contains(words), "{}", said.out);
    }
    assert_eq!(said.err, "", "no progress bar unless on a terminal");
    assert!(desk.bytes("m.qmodel").len() * 3 < desk.bytes("m.pt2").len());

    desk.run("run m.pt2 --input x.npy -o float.npy");
    let said = desk.run("run m.qmodel --input x.npz -o int8.npy");
    let logits = desk.array("int8.npy");
    assert!(agreement(&desk.array("float.npy"), &logits) > 25.0);

    let labels = crate::support::arrays(&desk.path("x.npz")).remove(1).1;
    let rows = floats(&logits)
        .chunks(10)
        .zip(labels.as_slice::<i64>().unwrap());
    let right = rows.filter(|&(row, &label)| row.iter().all(|&v| v <= row[label as usize]));
    assert!(
        said.out.contains(&format!("({} of 16)", right.count())),
        "{}",
        said.out
    );
}

#[test]
fn no_backend_or_thread_count_changes_a_bit() {
    let desk = Desk::with_demo();
    desk.save("x.npy", &{
        let two = floats(&desk.array("x.npy"))[..2 * 784].to_vec();
        qlower::Tensor::new([2, 1, 28, 28], two).unwrap()
    });
    let backends = desk.run("backends").out;
    assert!(
        backends.contains("reference") && backends.contains("portable"),
        "{backends}"
    );
    let results = backends.lines().zip(1..).map(|(line, threads)| {
        let backend = line.split(' ').next().unwrap();
        let engine = format!("--backend {backend} --threads {threads}");
        desk.run(&format!(
            "quantize m.pt2 --calib x.npy -o m.qmodel {engine}"
        ));
        desk.run(&format!("run m.qmodel --input x.npy -o y.npy {engine}"));
        (desk.bytes("m.qmodel"), desk.bytes("y.npy"))
    });
    let results: Vec<_> = results.collect();
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn each_option_of_quantize_changes_the_file() {
    let desk = Desk::with_demo();
    let options = ["", "--observer minmax", "--percentile 99", "--per-tensor"];
    let mut files = Vec::from(options.map(|option| {
        desk.run(&format!(
            "quantize m.pt2 --calib x.npy -o m.qmodel {option}"
        ));
        desk.bytes("m.qmodel")
    }));
    files.sort();
    files.dedup();
    assert_eq!(files.len(), options.len());
}

#[test]
fn a_folder_of_images_gives_the_same_file_as_their_array() {
    let desk = Desk::with_demo();
    fs::create_dir(desk.path("images")).unwrap();
    fs::write(desk.path("images/Thumbs.db"), "").unwrap();
    for (index, picture) in floats(&desk.array("x.npy")).chunks(784).enumerate() {
        let levels = picture.iter().map(|v| (v * 255.0).round() as u8).collect();
        let image = image::GrayImage::from_raw(28, 28, levels).unwrap();
        image
            .save(desk.path(&format!("images/{index:02}.png")))
            .unwrap();
    }
    desk.refuses(
        "quantize m.pt2 --calib images -o images.qmodel",
        &["--preprocess"],
    );
    desk.run("quantize m.pt2 --calib x.npy --preprocess unit -o array.qmodel");
    let said = desk.run("quantize m.pt2 --calib images --mean 0 --std 1 -o images.qmodel");
    for words in [
        "16 images read as grey",
        "--mean 0 --std 1",
        "skipped 1 file",
    ] {
        assert!(said.err.contains(words), "{}", said.err);
    }
    assert!(desk.bytes("images.qmodel") == desk.bytes("array.qmodel"));

    desk.run("run images.qmodel --input images/00.png -o plain.npy");
    desk.run("run images.qmodel --input images/00.png --mean -0.5 --std 2 -o shifted.npy");
    assert_ne!(desk.array("plain.npy"), desk.array("shifted.npy"));

    // The file remembers its preprocessing, for whoever receives it.
    desk.run("quantize m.pt2 --dynamic --mean -0.5 --std 2 -o stored.qmodel");
    desk.run("run stored.qmodel --input images/00.png -o stored.npy");
    desk.run("run stored.qmodel --input images/00.png --mean -0.5 --std 2 -o named.npy");
    assert_eq!(desk.array("stored.npy"), desk.array("named.npy"));
    assert!(
        desk.run("inspect stored.qmodel")
            .out
            .contains("--mean -0.5 --std 2")
    );
    let compared = desk.run("compare m.pt2 stored.qmodel --data images --time 0 --layer-samples 0");
    assert!(
        compared.err.contains("--mean -0.5 --std 2"),
        "{}",
        compared.err
    );
    desk.refuses(
        "run m.pt2 -o plain.npy --input images/../x.npy --resize 32",
        &["only to images"],
    );
}

#[test]
fn dynamic_needs_no_data_and_is_measured_with_some() {
    let desk = Desk::with_demo();
    let said = desk.run("quantize m.pt2 --dynamic -o m.qmodel");
    assert!(said.out.contains("not measured"), "{}", said.out);
    assert!(said.out.contains("100% of"), "{}", said.out);
    assert!(desk.bytes("m.qmodel").len() * 3 < desk.bytes("m.pt2").len());
    desk.run("run m.pt2 --input x.npy -o float.npy");
    desk.run("run m.qmodel --input x.npy -o int8.npy");
    assert!(agreement(&desk.array("float.npy"), &desk.array("int8.npy")) > 25.0);

    desk.refuses("quantize m.pt2 -o m.qmodel", &["--calib", "--dynamic"]);
    desk.refuses("quantize m.pt2 --dynamic -o m.pt2", &["m.pt2"]);
    for (flag, words) in [
        ("--observer minmax", "cannot be used with"),
        ("--max-kl 0.1", "needs calibration data"),
    ] {
        desk.refuses(
            &format!("quantize m.pt2 --dynamic {flag} -o m.qmodel"),
            &[words],
        );
    }
    let said = desk.run("quantize m.pt2 --dynamic --calib x.npy -o m.qmodel");
    assert!(said.out.contains("KL divergence"), "{}", said.out);
}

#[test]
fn the_summary_says_what_was_raised_and_an_unmet_target_writes_nothing() {
    let desk = Desk::with_demo();
    let line = "quantize m.pt2 --calib x.npy -o m.qmodel";
    desk.refuses(
        &format!("{line} --min-sqnr 150"),
        &["150 dB", "Ask for less"],
    );
    desk.refuses(
        &format!("{line} --outputs absent"),
        &["no output \"absent\""],
    );
    assert!(!desk.path("m.qmodel").exists());
    for said in [
        desk.run(&format!("{line} --min-sqnr 45")),
        desk.run("inspect m.qmodel"),
    ] {
        for words in [
            "Plain int8 missed the target",
            "x the time",
            "to 16-bit inputs",
        ] {
            assert!(said.out.contains(words), "{}", said.out);
        }
    }
    assert!(desk.run("inspect m.qmodel").out.contains("a16w"));
}
