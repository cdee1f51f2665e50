use qlower::qgraph::{Clamp, Dim, Graph, Op};
use qlower::{DType, Model, Tensor};
use qlower_c::qlower_status::*;
use qlower_c::*;

use crate::support::*;

#[test]
fn every_golden_file_gives_its_recorded_bits_into_any_memory() {
    let cases = Vec::from_iter(project("testdata/qmodel").read_dir().unwrap());
    assert!(cases.len() >= 20);
    for case in cases.into_iter().map(|case| case.unwrap().path()) {
        let path = case.join("model.qmodel");
        let (ports, model) = (Model::load(&path).unwrap(), Handle::load(&path));
        let inputs = arrays(&case.join("input.npz"), &ports.inputs());
        let expected = contents(&arrays(&case.join("expected.npz"), &ports.outputs()));
        assert_eq!(model.run(&inputs), expected, "{case:?}");

        let dirty = |(_, _, bytes): &Content| vec![u64::MAX; bytes.len() / 8 + 2];
        let mut memory = Vec::from_iter(expected.iter().map(dirty));
        let mut outputs = Vec::from_iter(memory.iter_mut().map(|words| buffer(words)));
        ok(model.call(&Vec::from_iter(inputs.iter().map(lend)), &mut outputs));
        assert_eq!(
            Vec::from_iter(outputs.iter().map(read)),
            expected,
            "{case:?}"
        );
        for (words, output) in memory.iter().zip(&outputs) {
            let rest = &bytemuck::cast_slice::<_, u8>(words)[output.size..];
            assert!(rest.iter().all(|&byte| byte == 0xff), "{case:?}");
        }
    }
}

#[test]
fn a_small_buffer_is_untouched_and_learns_its_size() {
    let (model, images, mut memory) = (Handle::demo(), images(2), [7f32; 19]);
    let mut outputs = [buffer(&mut memory)];
    fails(
        model.call(&[lend(&images)], &mut outputs),
        QLOWER_SMALL_BUFFER,
        "needs 80 bytes",
    );
    assert_eq!(
        (outputs[0].size, &outputs[0].shape[..2], memory),
        (80, &[2, 10][..], [7.0; 19])
    );
}

#[test]
fn a_wrong_input_is_refused_and_the_model_goes_on() {
    let (model, images) = (Handle::demo(), [images(1)]);
    let before = model.run(&images);
    type Change = fn(&mut qlower_tensor);
    let changes: [(Change, &str); 8] = [
        (|input| input.dtype = 0, "QLOWER_F32"),
        (|input| input.dtype = QLOWER_I32, "f32"),
        (|input| input.rank = 33, "33 axes"),
        (|input| input.shape[2..4].copy_from_slice(&[14, 56]), "28"),
        (|input| input.shape[0] = usize::MAX, "image"),
        (|input| input.size -= 4, "image"),
        (|input| input.data = std::ptr::null_mut(), "NULL"),
        (
            |input| input.data = input.data.wrapping_byte_add(1),
            "multiple of 4",
        ),
    ];
    for (change, part) in changes {
        let (mut input, mut outputs) = (lend(&images[0]), [qlower_tensor::default()]);
        change(&mut input);
        fails(model.call(&[input], &mut outputs), QLOWER_REFUSED, part);
        assert!(outputs[0].data.is_null());
    }
    fails(
        model.call(&[], &mut [Default::default()]),
        QLOWER_REFUSED,
        "input",
    );
    fails(
        model.call(&[lend(&images[0])], &mut []),
        QLOWER_REFUSED,
        "`output_count` is 0",
    );
    assert_eq!(model.run(&images), before);
}

#[test]
fn an_output_may_not_overlap_an_input() {
    let (model, images) = (Handle::demo(), images(1));
    let input = lend(&images);
    let output = qlower_tensor {
        capacity: input.size,
        ..input
    };
    fails(
        model.call(&[input], &mut [output]),
        QLOWER_REFUSED,
        "overlaps",
    );
}

#[test]
fn threads_share_a_model() {
    let model = Handle::demo();
    let expected = Vec::from_iter((0..4).map(|count| model.run(&[images(count)])));
    std::thread::scope(|scope| {
        for (count, expected) in expected.iter().enumerate() {
            let model = &model;
            scope.spawn(move || {
                (0..20).for_each(|_| assert_eq!(&model.run(&[images(count)]), expected))
            });
        }
    });
}

#[test]
fn a_fixed_batch_takes_other_counts_only_when_looping() {
    let mut graph = Graph::new();
    let x = graph
        .add_input("x", DType::F32, Dim::shape(&[2, 3]))
        .unwrap();
    let y = graph
        .add_node("y", "", Op::Clamp(Clamp::RELU), &[x])
        .unwrap();
    let y = graph
        .add_node(
            "mixed",
            "",
            Op::Softmax {
                axis: 0,
                log: false,
            },
            &[y],
        )
        .unwrap();
    graph.add_output("y", y).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle.qmodel");
    qlower::qformats::qmodel::save(&graph, &path).unwrap();

    let x = Tensor::new([4, 3], vec![-1f32; 12]).unwrap();
    let status = Handle::load(&path).call(&[lend(&x)], &mut [Default::default()]);
    fails(status, QLOWER_REFUSED, "looping");
    let looping = Handle::with(
        &path,
        &qlower_options {
            looping: true,
            ..Default::default()
        },
    );
    assert_eq!(
        looping.run(&[x]),
        contents(&[Tensor::new([4, 3], vec![0.5f32; 12]).unwrap()])
    );
}
