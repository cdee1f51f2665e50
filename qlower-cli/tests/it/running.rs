//! `run` on models with several outputs, fixed batches and operators that mix samples.

use qlower::Tensor;
use qlower::qgraph::Op;

use crate::support::{Desk, arrays, floats};

fn mean(axis: usize) -> Op {
    Op::Mean {
        axes: vec![axis],
        keep_dims: false,
    }
}

/// Rows of two, where row `i` holds `i` twice.
fn rows(count: usize) -> Tensor {
    Tensor::new([count, 2], (0..count * 2).map(|i| (i / 2) as f32).collect()).unwrap()
}

#[test]
fn several_outputs_stream_into_an_archive() {
    let desk = Desk::empty();
    desk.save_model(
        &["n", "2"],
        vec![("same", Op::Identity), ("middle", mean(1))],
    );
    desk.save("x.npy", &rows(1000));
    desk.refuses(
        "run m.qmodel --input x.npy -o y.npy",
        &["same, middle", "-o y.npz"],
    );
    let said = desk.run("run m.qmodel --input x.npy -o y.npz");
    assert_eq!(
        said.out,
        "Wrote y.npz from 1000 samples: same [1000, 2], middle [1000]\n"
    );
    let middle = Tensor::new([1000], (0..1000).map(|i| i as f32).collect()).unwrap();
    let expected = [
        (Some("same".into()), rows(1000)),
        (Some("middle".into()), middle),
    ];
    assert_eq!(arrays(&desk.path("y.npz")), expected);
}

#[test]
fn a_model_that_mixes_a_dynamic_batch_sees_all_samples_at_once() {
    let desk = Desk::empty();
    desk.save_model(&["n", "2"], vec![("y", mean(0))]);
    desk.save("x.npy", &rows(1024));
    desk.run("run m.qmodel --input x.npy -o y.npy");
    assert_eq!(
        desk.array("y.npy"),
        Tensor::new([2], vec![511.5f32; 2]).unwrap()
    );
}

#[test]
fn a_fixed_batch_loops_and_pads_only_on_request() {
    let desk = Desk::empty();
    desk.save_model(
        &["2", "2"],
        vec![(
            "y",
            Op::Softmax {
                axis: 0,
                log: false,
            },
        )],
    );
    desk.save("x.npy", &rows(5));
    desk.refuses(
        "run m.qmodel --input x.npy -o y.npy",
        &["exactly 2", "--loop"],
    );
    let said = desk.run("run m.qmodel --input x.npy -o y.npy --loop");
    assert!(
        said.err.contains("3 times") && said.err.contains("padded"),
        "{}",
        said.err
    );
    let y = desk.array("y.npy");
    assert_eq!((y.shape(), &floats(&y)[8..]), (&[5, 2][..], &[0.5; 2][..]));
}

#[test]
fn an_output_without_a_row_for_each_sample_is_never_cut_or_padded() {
    let desk = Desk::empty();
    desk.save_model(&["2", "3"], vec![("y", mean(0))]);
    desk.save("x.npy", &Tensor::new([3, 3], vec![1.0f32; 9]).unwrap());
    desk.refuses(
        "run m.qmodel --input x.npy -o y.npy --loop",
        &["\"y\"", "no row"],
    );
    desk.save("x.npy", &Tensor::new([4, 3], vec![1.0f32; 12]).unwrap());
    desk.run("run m.qmodel --input x.npy -o y.npy --loop");
    assert_eq!(desk.array("y.npy").shape(), [2, 3]);
}

#[test]
fn outputs_of_different_sizes_are_refused() {
    let desk = Desk::empty();
    desk.save_model(&["n", "length"], vec![("y", Op::Identity)]);
    std::fs::create_dir(desk.path("data")).unwrap();
    desk.save("data/a.npy", &rows(2));
    desk.save("data/b.npy", &rows(2).reshape([1, 4]).unwrap());
    desk.refuses(
        "run m.qmodel --input data -o y.npy",
        &["b.npy", "[4]", "[2]"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_array_on_standard_output_is_not_mixed_with_the_report() {
    let desk = Desk::empty();
    desk.save_model(&["n", "2"], vec![("y", Op::Identity)]);
    desk.save("x.npy", &rows(3));
    let output = desk
        .command("run m.qmodel --input x.npy -o /dev/stdout")
        .output()
        .unwrap();
    assert_eq!(output.stdout, desk.bytes("x.npy"));
}

#[test]
fn a_dash_is_standard_output() {
    let desk = Desk::empty();
    desk.save("x.npy", &rows(3));
    let both = vec![("same", Op::Identity), ("middle", mean(1))];
    for (outputs, name) in [(both[..1].to_vec(), "y.npy"), (both, "y.npz")] {
        desk.save_model(&["n", "2"], outputs);
        desk.run(&format!("run m.qmodel --input x.npy -o {name}"));
        let piped = desk
            .command("run m.qmodel --input x.npy -o -")
            .output()
            .unwrap();
        assert!(piped.stdout == desk.bytes(name) && !desk.path("-").exists());
    }
}
