//! Arrays are fitted to a model's inputs, or refused with the cause.

use std::fs;
use std::path::Path;

use qlower::data::{self, Dataset, Options, Sample, Source};
use qlower::qformats::array::{save_npy, save_npz};
use qlower::qgraph::Graph;
use qlower::{DType, Tensor};

/// A graph with these inputs, whose shapes are written as `"n,3,8,8"`.
pub fn takes(inputs: &[(&str, DType, &str)]) -> Graph {
    let mut graph = Graph::new();
    for &(name, dtype, shape) in inputs {
        let dims = shape.split_terminator(',').map(|dim| dim.parse().unwrap());
        graph
            .add_input(name, dtype, dims.collect::<Vec<_>>())
            .unwrap();
    }
    graph
}

pub fn takes_floats(shape: &str) -> Graph {
    takes(&[("x", DType::F32, shape)])
}

pub fn all(dataset: &Dataset) -> Vec<Sample> {
    let samples: Vec<_> = dataset.samples().map(Result::unwrap).collect();
    assert_eq!(samples.len(), dataset.len());
    samples
}

pub fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap()
}

/// Checks that opening or reading fails with a message that holds each of `words`.
#[track_caller]
pub fn refused(dataset: Result<Dataset, data::Error>, words: &[&str]) {
    let read = dataset.and_then(|dataset| dataset.samples().collect::<Result<Vec<_>, _>>());
    let message = read.expect_err("a refusal").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

fn ramp(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|index: usize| index as f32);
    Tensor::new(shape, values.collect()).unwrap()
}

fn open(path: &Path, graph: &Graph) -> Result<Dataset, data::Error> {
    Dataset::open(path, graph, &Options::default())
}

#[test]
fn a_file_streams_the_same_samples_in_every_pass() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    // More than is read at once.
    let stored = ramp(&[7, 100_000]);
    save_npy(&path, &stored).unwrap();
    let dataset = open(&path, &takes_floats("n,100000")).unwrap();
    let samples = all(&dataset);
    assert!(samples[6].name.ends_with("x.npy, sample 6"));
    assert!(
        samples
            .iter()
            .flat_map(|s| floats(&s.inputs[0]))
            .eq(floats(&stored))
    );
    assert_eq!(all(&dataset), samples);
}

#[test]
fn shapes_that_can_mean_only_one_thing_are_fitted() {
    let cases: [(&str, &[usize], usize, &[usize]); 6] = [
        ("n,3,2,2", &[3, 2, 2], 1, &[1, 3, 2, 2]),
        ("n,3,2,2", &[5, 1, 3, 2, 2], 5, &[1, 3, 2, 2]),
        ("n,1,2,2", &[5, 2, 2], 5, &[1, 1, 2, 2]),
        ("n,3,h,w", &[2, 3, 5, 3], 2, &[1, 3, 5, 3]),
        ("4,6", &[9, 6], 9, &[1, 6]),
        ("4", &[3, 4], 12, &[1]),
    ];
    for (input, stored, len, shape) in cases {
        let dataset = Dataset::from_tensors(vec![ramp(stored)], &takes_floats(input)).unwrap();
        let samples = all(&dataset);
        assert_eq!((samples.len(), samples[0].inputs[0].shape()), (len, shape));
        let values = samples.iter().flat_map(|s| floats(&s.inputs[0]));
        assert!(values.eq(floats(&ramp(stored))), "{input} from {stored:?}");
    }
}

#[test]
fn channels_are_moved_and_that_is_said() {
    let last = Dataset::from_tensors(vec![ramp(&[1, 1, 2, 3])], &takes_floats("n,3,1,2")).unwrap();
    assert_eq!(floats(&all(&last)[0].inputs[0]), [0., 3., 1., 4., 2., 5.]);
    assert!(last.notes()[0].contains("is channels-last"));

    let first = Dataset::from_tensors(vec![ramp(&[2, 5, 1])], &takes_floats("n,5,1,2")).unwrap();
    assert_eq!(floats(&all(&first)[0].inputs[0])[..4], [0., 5., 1., 6.]);
    assert!(first.notes()[0].contains("is channels-first"));
}

#[test]
fn wrong_empty_and_uneven_data_is_refused() {
    let one = |shape| Dataset::from_tensors(vec![ramp(shape)], &takes_floats("n,3,2,2"));
    refused(
        one(&[4, 3, 2, 5]),
        &["[4, 3, 2, 5]", "\"x\" (f32 [n, 3, 2, 2])"],
    );
    refused(one(&[4, 2, 3, 2, 2]), &["[4, 2, 3, 2, 2]"]);
    refused(one(&[0, 3, 2, 2]), &["empty"]);

    let pair = takes(&[("a", DType::F32, "n,2"), ("b", DType::F32, "n,2")]);
    let uneven = Dataset::from_tensors(vec![ramp(&[3, 2]), ramp(&[4, 2])], &pair);
    refused(uneven, &["3 samples for \"a\" but 4 for \"b\""]);
    refused(
        Dataset::from_tensors(vec![ramp(&[3, 2])], &pair),
        &["1 tensor", "\"b\""],
    );
}

#[test]
fn integers_are_converted_only_exactly() {
    let ids = takes(&[("ids", DType::I32, "n,2")]);
    let from = |tensor| Dataset::from_tensors(vec![tensor], &ids);
    let expected = Tensor::new([1, 2], vec![0i32, 1]).unwrap();
    assert_eq!(all(&from(ramp(&[1, 2])).unwrap())[0].inputs, [expected]);
    refused(
        from(Tensor::new([2], vec![0.5f32, 1.0]).unwrap()),
        &["0.5", "i32"],
    );
    let wide = Tensor::new([2, 2], vec![0, 0, 0, 1i64 << 40]).unwrap();
    refused(from(wide), &["sample 1", "1099511627776"]);
}

#[test]
fn raw_pixels_are_never_taken_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pixels.npy");
    let graph = takes_floats("n,3,1,2");
    save_npy(
        &path,
        &Tensor::new([1, 1, 2, 3], vec![0u8, 0, 0, 255, 255, 255]).unwrap(),
    )
    .unwrap();
    refused(
        open(&path, &graph),
        &["uint8", "options.mean", "options.raw_pixels"],
    );

    let read = |options: &Options| all(&Dataset::open(&path, &graph, options).unwrap());
    let (mut normalized, mut raw) = (Options::default(), Options::default());
    (normalized.mean, normalized.std) = (Some(vec![0.0, 0.5, 1.0]), Some(vec![0.5]));
    raw.raw_pixels = true;
    assert_eq!(
        floats(&read(&normalized)[0].inputs[0]),
        [0., 2., -1., 1., -2., 0.]
    );
    assert_eq!(floats(&read(&raw)[0].inputs[0]), [0., 255.].repeat(3));

    save_npy(&path, &read(&raw)[0].inputs[0]).unwrap();
    assert!(open(&path, &graph).unwrap().warnings()[0].contains("0-255"));
    assert!(
        Dataset::open(&path, &graph, &raw)
            .unwrap()
            .warnings()
            .is_empty()
    );
    refused(
        Dataset::open(&path, &graph, &normalized),
        &["apply only to images"],
    );
}

#[test]
fn archives_feed_inputs_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.npz");
    let pair = takes(&[("a", DType::F32, "n,1"), ("b", DType::F32, "n,2")]);
    let (a, b) = (ramp(&[2, 1]), ramp(&[2, 2]));
    let labels = Tensor::new([2], vec![7u8, 9]).unwrap();
    let with = |arrays: &[(&str, &Tensor)], graph| {
        save_npz(&path, arrays).unwrap();
        open(&path, graph)
    };

    let dataset = with(
        &[("labels", &labels), ("b", &b), ("c", &b), ("a", &a)],
        &pair,
    )
    .unwrap();
    let second = &all(&dataset)[1];
    assert_eq!(
        (floats(&second.inputs[0]), floats(&second.inputs[1])),
        (&[1.][..], &[2., 3.][..])
    );
    assert_eq!(second.label, Some(9));
    assert_eq!(dataset.notes(), ["the model has no input for \"c\""]);

    let unnamed = with(&[("arr_1", &b), ("arr_0", &a)], &pair).unwrap();
    assert_eq!(all(&unnamed)[1].inputs, second.inputs);
    refused(
        with(&[("a", &a), ("c", &b)], &pair),
        &["data.npz", "\"c\"", "a=..., b=..."],
    );

    let single = takes_floats("n,2");
    let any_name = with(&[("images", &b), ("labels", &labels)], &single).unwrap();
    assert_eq!(all(&any_name)[0].label, Some(7));
    let x_and_y = with(&[("X", &b), ("y", &labels)], &single).unwrap();
    assert_eq!(all(&x_and_y)[1].label, Some(9));
    refused(
        with(&[("p", &b), ("q", &b)], &single),
        &["\"p\", \"q\"", "x=..."],
    );
    refused(
        with(&[("x", &b), ("labels", &ramp(&[3]))], &single),
        &["2 samples but 3 labels"],
    );
}

#[test]
fn a_folder_is_read_in_the_order_of_its_names() {
    let folder = tempfile::tempdir().unwrap();
    let graph = takes_floats("n,1");
    refused(open(folder.path(), &graph), &["holds no data"]);
    for (name, value) in [
        ("b.npy", 3.0f32),
        ("a.npy", 2.0),
        ("C.NPY", 1.0),
        ("._a.npy", 9.0),
    ] {
        save_npy(
            folder.path().join(name),
            &Tensor::new([1], vec![value]).unwrap(),
        )
        .unwrap();
    }
    fs::write(folder.path().join("notes.txt"), "").unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(".", folder.path().join(".loop")).unwrap();
    let dataset = open(folder.path(), &graph).unwrap();
    let values: Vec<_> = all(&dataset)
        .iter()
        .map(|s| floats(&s.inputs[0])[0])
        .collect();
    assert_eq!(values, [1.0, 2.0, 3.0]);
    let skipped = format!("skipped {} files", 2 + usize::from(cfg!(unix)));
    assert!(
        dataset.notes()[0].starts_with(&skipped),
        "{:?}",
        dataset.notes()
    );

    fs::write(folder.path().join("photo.png"), "").unwrap();
    refused(open(folder.path(), &graph), &["both arrays", "photo.png"]);
}

#[cfg(unix)]
#[test]
fn a_link_back_to_the_folder_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    save_npy(folder.path().join("a.npy"), &ramp(&[2, 1])).unwrap();
    std::os::unix::fs::symlink(".", folder.path().join("again")).unwrap();
    assert_eq!(open(folder.path(), &takes_floats("n,1")).unwrap().len(), 2);
}

#[test]
fn a_fixed_batch_sets_the_size_and_a_shared_input_is_kept_whole() {
    let graph = takes(&[("x", DType::F32, "3,1"), ("gain", DType::F32, "")]);
    let gain = Tensor::scalar(2.0f32);
    let dataset = Dataset::from_tensors(vec![ramp(&[5, 1]), gain.clone()], &graph).unwrap();
    let batches: Vec<_> = data::batches(&dataset, &graph, 100)
        .map(Result::unwrap)
        .collect();
    let [_, last] = &batches[..] else {
        panic!("{batches:?}")
    };
    assert_eq!(
        (floats(&last.inputs[0]), &last.inputs[1]),
        (&[3., 4.][..], &gain)
    );
    assert!(last.has_rows(&last.inputs[0]) && !last.has_rows(&gain));
}

#[test]
fn a_batch_ends_where_the_shape_changes() {
    let folder = tempfile::tempdir().unwrap();
    save_npy(folder.path().join("0.npy"), &ramp(&[3, 4])).unwrap();
    save_npy(folder.path().join("1.npy"), &ramp(&[2, 6])).unwrap();
    let graph = takes_floats("n,length");
    let dataset = open(folder.path(), &graph).unwrap();
    let shapes = data::batches(&dataset, &graph, 2).map(|b| b.unwrap().inputs[0].shape().to_vec());
    assert_eq!(shapes.collect::<Vec<_>>(), [[2, 4], [1, 4], [2, 6]]);
}

#[test]
fn flattened_and_16_bit_pixels_are_pointed_out_too() {
    let warnings = |shape: &str, stored: &[usize], high: f32| {
        let samples = Tensor::new(stored, vec![0.0, 9.0, high, 1.0]).unwrap();
        let dataset = Dataset::from_tensors(vec![samples], &takes_floats(shape));
        dataset.unwrap().warnings().concat()
    };
    assert!(warnings("n,4", &[1, 4], 255.0).contains("raw 0-255 pixels"));
    assert_eq!(warnings("n,4", &[1, 4], 200.0), "");
    assert!(warnings("n,1,2,2", &[1, 1, 2, 2], 4095.0).contains("raw 16-bit pixels"));
}

#[test]
fn the_rows_of_one_channels_last_picture_are_not_samples() {
    let any_size = takes_floats("n,1,h,w");
    let grey = Dataset::from_tensors(vec![ramp(&[6, 5, 1])], &any_size).unwrap();
    assert_eq!(all(&grey)[0].inputs, [ramp(&[1, 1, 6, 5])]);
    refused(
        Dataset::from_tensors(vec![ramp(&[6, 5, 3])], &any_size),
        &["[6, 5, 3]"],
    );
}
