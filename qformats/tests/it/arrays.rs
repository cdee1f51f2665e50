use std::io::{Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use qformats::array::{NpyWriter, write_npy, write_npz};
use qformats::{ArrayFile, Limits};
use qgraph::{DType, Data, Tensor};

use crate::support::*;

fn numbers(tensor: &Tensor) -> Vec<i64> {
    match tensor.data() {
        Data::F32(values) => values.iter().map(|&value| value as i64).collect(),
        Data::I8(values) => values.iter().map(|&value| value.into()).collect(),
        Data::U8(values) => values.iter().map(|&value| value.into()).collect(),
        Data::I32(values) => values.iter().map(|&value| value.into()).collect(),
        Data::I64(values) => values.clone(),
        Data::Bool(values) => values.iter().map(|&value| value.into()).collect(),
    }
}

#[test]
fn every_type_order_and_compression_gives_the_same_numbers() {
    for name in ["stored.npz", "compressed.npz"] {
        let mut file = arrays(&file(&format!("arrays/{name}"))).unwrap();
        assert_eq!(file.arrays().len(), 24);
        for index in 0..22 {
            let info = file.arrays()[index].clone();
            let whole = file.read(index).unwrap();
            assert_eq!((whole.dtype(), whole.shape()), (info.dtype, &[4, 2, 3][..]));
            assert_eq!(
                info.dtype == DType::F32,
                info.stored_as.starts_with("float")
            );
            assert_eq!(numbers(&whole), Vec::from_iter(0..24), "{info:?}");
            for (start, end) in [(1, 3), (3, 4), (0, 1), (2, 2)] {
                let part = file.read_samples(index, start..end).unwrap();
                assert_eq!(
                    numbers(&part),
                    Vec::from_iter(6 * start as i64..6 * end as i64),
                    "{info:?}"
                );
            }
            assert_refused(file.read_samples(index, 3..5), &["no samples 3..5"]);
        }
        assert_eq!(numbers(&file.read(22).unwrap()), [0, 1].repeat(12));
        assert_eq!(file.read(23).unwrap(), Tensor::scalar(2.5f32));
        let [(name, reason)] = file.unreadable() else {
            panic!()
        };
        assert!(name == "names" && reason.to_string().contains("strings"));
    }
}

#[test]
fn what_is_written_is_what_numpy_writes() {
    let tensor = Tensor::new([4, 2, 3], (0..24).map(|number| number as f32).collect()).unwrap();
    let mut bytes = Vec::new();
    write_npy(&mut bytes, &tensor).unwrap();
    assert_eq!(bytes, file("arrays/plain.npy"));

    let mut source = arrays(&bytes).unwrap();
    let mut writer = NpyWriter::new(Cursor::new(Vec::new()));
    for range in [0..3, 3..4] {
        writer
            .append(&source.read_samples(0, range).unwrap())
            .unwrap();
    }
    assert_refused(
        writer.append(&tensor.reshape([4, 6]).unwrap()),
        &["cannot be appended"],
    );
    assert_eq!(writer.finish().unwrap().into_inner(), bytes);
}

#[test]
fn an_npz_reads_back() {
    let tensors = [
        ("flags", &Tensor::new([2], vec![true, false]).unwrap()),
        ("größe", &Tensor::scalar(-7i64)),
        ("empty", &Tensor::new([0, 3], Vec::<i8>::new()).unwrap()),
    ];
    let mut bytes = Cursor::new(Vec::new());
    write_npz(&mut bytes, &tensors).unwrap();
    let mut file = arrays(bytes.get_ref()).unwrap();
    for (index, (name, tensor)) in tensors.into_iter().enumerate() {
        assert_eq!(file.arrays()[index].name.as_deref(), Some(name));
        assert_eq!(&file.read(index).unwrap(), tensor);
    }
}

struct Counting(Cursor<Vec<u8>>, Arc<AtomicUsize>);

impl Read for Counting {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count, Ordering::Relaxed);
        Ok(count)
    }
}

impl Seek for Counting {
    fn seek(&mut self, position: SeekFrom) -> std::io::Result<u64> {
        self.0.seek(position)
    }
}

#[test]
fn a_range_reads_only_its_own_bytes() {
    let bytes = npy("|u1", "False", "(100, 10000)", &vec![1; 1_000_000]);
    let read = Arc::new(AtomicUsize::new(0));
    let mut file = ArrayFile::from_reader(
        Counting(Cursor::new(bytes), read.clone()),
        &Limits::default(),
    )
    .unwrap();
    assert_eq!(file.read_samples(0, 50..52).unwrap().shape(), [2, 10000]);
    assert!(read.load(Ordering::Relaxed) < 21_000);
}

#[test]
fn fortran_order_streams_past_one_window() {
    // Samples of 8 KiB: 2048 of them fill a window.
    let (samples, width) = (2100, 1024);
    let mut data = vec![0; samples * width * 8];
    for (sample, column) in [(0, 0), (2047, 5), (2048, 1023), (2099, 7)] {
        data[(column * samples + sample) * 8] = 1;
    }
    let mut file = arrays(&npy("<i8", "True", "(2100, 1024)", &data)).unwrap();
    let mut ones = |range| {
        let values = numbers(&file.read_samples(0, range).unwrap());
        Vec::from_iter((0..values.len()).filter(|&at| values[at] == 1))
    };
    assert_eq!(ones(0..1), [0]);
    assert_eq!(ones(2047..2049), [5, 2047]);
    assert_eq!(ones(2099..2100), [7]);
    assert_eq!(ones(0..1), [0]);
}

#[test]
fn bad_arrays_are_refused_with_their_cause() {
    let plain = file("arrays/plain.npy");
    assert_refused(arrays(&plain[..plain.len() - 1]), &["cut short"]);
    assert_refused(arrays(&plain.repeat(2)), &["called twice"]);
    assert_refused(
        arrays(&file("arrays/objects.npy")),
        &["Python objects", "numpy.stack"],
    );
    assert_refused(arrays(&npy("<c8", "False", "(1,)", &[0; 8])), &["complex"]);
    assert_refused(
        arrays(&npy("<f4", "False", "(1000000000000,)", &[])),
        &["cut short"],
    );
    assert_refused(
        arrays(&npy("<f4", "False", "(0, 9999999999, 9999999999)", &[])),
        &["too large"],
    );
    assert_refused(
        arrays(&npy("<u8", "False", "(1,)", &[255; 8]))
            .unwrap()
            .read(0),
        &["does not fit"],
    );
    assert_refused(
        arrays(&file("refused/tensor.pt")),
        &["saved by PyTorch", "numpy.save"],
    );
    assert_refused(arrays(b"1,2,3\n"), &["not a NumPy file"]);
    assert_refused(arrays(b""), &["empty"]);

    let altered = replace(
        &zip(&[("x.npy".into(), plain)]),
        &23f32.to_le_bytes(),
        &[0; 4],
    );
    let mut file = arrays(&altered).unwrap();
    assert_refused(
        (0..4).try_for_each(|at| file.read_samples(0, at..at + 1).map(drop)),
        &["`x`", "checksum"],
    );
}
