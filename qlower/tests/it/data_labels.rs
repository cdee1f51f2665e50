//! Labels from a file of their own, as people save it.

use std::fs;

use qlower::Tensor;
use qlower::data::{self, Dataset, Options};
use qlower::qformats::array::{save_npy, write_npy};

use crate::data_arrays::{all, refused, takes_floats};

const FILES: [&str; 3] = ["cats/a.npy", "cats/b c.npy", "dogs/a.npy"];

fn labels(file: &[u8], data: &str) -> Result<Vec<i64>, data::Error> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for name in FILES {
        let path = root.join("pets").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        save_npy(path, &Tensor::new([2], vec![0.0f32; 2]).unwrap()).unwrap();
    }
    save_npy(
        root.join("x.npy"),
        &Tensor::new([3, 2], vec![0.0f32; 6]).unwrap(),
    )
    .unwrap();
    fs::write(root.join("labels"), file).unwrap();
    let mut options = Options::default();
    options.labels = Some(root.join("labels"));
    let dataset = Dataset::open(root.join(data), &takes_floats("n,2"), &options)?;
    assert!(dataset.notes().iter().all(|note| !note.contains("classes")));
    Ok(all(&dataset)
        .iter()
        .map(|sample| sample.label.unwrap())
        .collect())
}

fn npy(tensor: Tensor) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_npy(&mut bytes, &tensor).unwrap();
    bytes
}

#[test]
fn labels_in_order_may_be_saved_in_many_ways() {
    let texts = [
        "7\n0\n12\n",
        "\u{feff}7\r\n0\r\n12",
        "7\r0\r12\r",
        "# classes\n\n 7 \n\"0\"\n12,\n\n",
        "label\n7.000000e+00\n0.0\n12\n",
        ",label\n0,7\n1,0\n2,12\n",
    ];
    let others = [
        b"\xff\xfe7\0\r\0\n\x000\0\r\0\n\x001\x002\0".to_vec(),
        npy(Tensor::new([3], vec![7i64, 0, 12]).unwrap()),
        npy(Tensor::new([3, 1], vec![7.0f32, 0.0, 12.0]).unwrap()),
    ];
    for file in texts.map(Vec::from).into_iter().chain(others) {
        assert_eq!(
            labels(&file, "x.npy").unwrap(),
            [7, 0, 12],
            "{}",
            file.escape_ascii()
        );
    }
    assert_eq!(labels(b"7\n0\n12\n", "pets").unwrap(), [7, 0, 12]);
}

#[test]
fn named_labels_find_their_files_in_any_order() {
    for file in [
        "dogs/a.npy 12\ncats/b c.npy 0\nunused.npy 5\ncats/a.npy 7\n",
        "\u{feff}file;class\r\n\"C:\\pets\\dogs\\a.npy\";12\r\n\"b c.npy\";0\r\n.\\cats\\a.npy;7\r\n",
        "dogs/a\t12\nb c\t0\ncats/a\t7",
        "Pets\n\nLabel,note,File name,fold\n12,\"big, old\",dogs/a.npy,1\n0,,b c.npy,2\n7,,cats/a.npy,3\n",
    ] {
        assert_eq!(
            labels(file.as_bytes(), "pets").unwrap(),
            [7, 0, 12],
            "{file}"
        );
    }
}

#[test]
fn labels_that_do_not_fit_are_refused_with_the_cause() {
    let one_hot = npy(Tensor::new([3, 2], vec![1i64, 0, 0, 1, 1, 0]).unwrap());
    let cases: [(&[u8], &str, &[&str]); 11] = [
        (b"1\n2\n", "x.npy", &["2 labels for 3 samples"]),
        (
            b"version https://git-lfs.github.com/spec/v1\n",
            "x.npy",
            &["git lfs pull"],
        ),
        (b"", "x.npy", &["no labels"]),
        (
            b"cat\ndog\ncat\n",
            "x.npy",
            &["line 2", "\"dog\"", "class number"],
        ),
        (b"1\r\n2.5\r\n3\r\n", "x.npy", &["line 2", "2.5"]),
        (b"1\0\n\0", "x.npy", &["UTF-8"]),
        (&one_hot, "x.npy", &["[3, 2]", "argmax"]),
        (b"0 1\n1 0\n0 1\n", "x.npy", &["no line for", "x.npy"]),
        (
            b"cats/a.npy 1\ndogs/a.npy 2\n",
            "pets",
            &["no line for", "b c.npy"],
        ),
        (b"a.npy 1\nb c.npy 2\na.npy 3\n", "pets", &["lines 1 and 3"]),
        (b"a.npy 1\n2\n", "pets", &["line 2 names no file"]),
    ];
    for (file, data, words) in cases {
        let outcome = labels(file, data).map(|labels| panic!("read as {labels:?}"));
        refused(outcome, words);
    }
}

#[test]
fn a_folder_may_have_a_line_for_all_its_files() {
    assert_eq!(labels(b"dogs 12\ncats 7\n", "pets").unwrap(), [7, 7, 12]);
}

#[test]
fn a_file_of_labels_among_the_samples_is_none_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    save_npy(path("a.npy"), &Tensor::new([2], vec![0.0f32; 2]).unwrap()).unwrap();
    save_npy(path("labels.npy"), &Tensor::new([1], vec![4i64]).unwrap()).unwrap();
    let mut options = Options::default();
    let open =
        |options: &Options| Dataset::open(folder.path(), &takes_floats("n,2"), options).unwrap();
    assert_eq!(all(&open(&options)).len(), 1);
    assert!(open(&options).notes()[0].contains("options.labels"));

    fs::rename(path("labels.npy"), path("y.npy")).unwrap();
    options.labels = Some(path("y.npy"));
    let samples = all(&open(&options));
    assert_eq!((samples.len(), samples[0].label), (1, Some(4)));
}

/// Files of one sample each, for a model with so many classes.
fn open_files(
    names: &[&str],
    classes: usize,
    labels: Option<&str>,
) -> Result<Dataset, data::Error> {
    let folder = tempfile::tempdir().unwrap();
    for name in names {
        let path = folder.path().join("data").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        save_npy(
            path,
            &Tensor::new([classes], vec![0.0f32; classes]).unwrap(),
        )
        .unwrap();
    }
    let mut options = Options::default();
    options.labels = labels.map(|text| {
        fs::write(folder.path().join("y.txt"), text).unwrap();
        folder.path().join("y.txt")
    });
    let mut graph = takes_floats(&format!("n,{classes}"));
    graph.add_output("y", graph.inputs()[0]).unwrap();
    let dataset = Dataset::open(folder.path().join("data"), &graph, &options)?;
    let is_scored = dataset
        .notes()
        .iter()
        .all(|note| !note.contains("nothing is scored"));
    assert!(
        all(&dataset)
            .iter()
            .all(|sample| sample.label.is_some() == is_scored)
    );
    Ok(dataset)
}

#[test]
fn subfolders_are_no_classes_where_their_numbers_are_in_doubt() {
    let note = |names: &[&str], classes| open_files(names, classes, None).unwrap().notes().concat();
    let pets = ["ant/a.npy", "cat/a.npy", "dog/a.npy"];
    assert!(note(&pets, 3).contains("are taken as classes"));
    assert!(note(&pets, 4).contains("3 subfolders for the model's 4 scores"));
    assert!(note(&["0/a.npy", "1/a.npy"], 2).contains("are taken as classes"));
    assert!(
        note(&["0/a.npy", "1/a.npy", "2/a.npy", "10/a.npy"], 4).contains("class 10, or class 2")
    );
    let given = open_files(&pets, 4, Some("ant 0\ncat 2\ndog 3")).unwrap();
    assert!(given.notes().is_empty());
}

#[test]
fn labels_in_order_need_files_with_one_order() {
    let open = |names: [&str; 3], labels| open_files(&names, 2, Some(labels));
    for names in [
        ["1.npy", "2.npy", "10.npy"],
        ["b_1.npy", "b_12.npy", "b_9.npy"],
        ["1/a.npy", "2/a.npy", "11/a.npy"],
    ] {
        refused(open(names, "0\n1\n0"), &["ambiguous", "zeros"]);
    }
    open(["01.npy", "02.npy", "10.npy"], "0\n1\n0").unwrap();
    open(["1.npy", "2.npy", "10.npy"], "1 0\n2 1\n10 0").unwrap();
}

#[test]
fn a_table_is_read_by_what_its_columns_hold() {
    for file in [
        "file,class,label\ncats/a,cat,7\nb c,cat,0\ndogs/a,dog,12\n",
        "note,label,id\n\"two\r\nlines\",7,cats/a\r\nwords,0,b c\r\n\"a \"\"dog\"\"\",12,dogs/a\r\n",
        "file;target;label\ncats/a;7;7\nb c;0;0\ndogs/a;12;12\n",
    ] {
        assert_eq!(
            labels(file.as_bytes(), "pets").unwrap(),
            [7, 0, 12],
            "{file}"
        );
    }
    for (file, words) in [
        (
            "file,target,label\ncats/a,1,7\nb c,1,0\ndogs/a,1,12\n",
            &["\"target\" and \"label\""][..],
        ),
        (
            "file,category,fold\ncats/a,7,0\nb c,0,1\ndogs/a,12,2\n",
            &["\"category\" and \"fold\""],
        ),
        (
            "file,label\ncats/a,7\n\n\nb c,cat\n",
            &["line 5", "\"cat\""],
        ),
    ] {
        let outcome = labels(file.as_bytes(), "pets").map(|labels| panic!("read as {labels:?}"));
        refused(outcome, words);
    }
}
