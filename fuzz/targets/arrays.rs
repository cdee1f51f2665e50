//! `.npy` and `.npz` files. Reading samples must give the elements that reading the whole does.
#![no_main]

use std::io::Cursor;

use qlower::qformats::ArrayFile;
use qlower_fuzz::{containers, limits};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = Cursor::new(containers::archive(input));
    let Ok(mut file) = ArrayFile::from_reader(bytes, &limits()) else {
        return;
    };
    for index in 0..file.arrays().len() {
        let count = file.arrays()[index].shape.first().copied().unwrap_or(0);
        let back = file.read_samples(index, count / 2..count);
        let front = file.read_samples(index, 0..count / 2);
        if let (Ok(front), Ok(back), Ok(whole)) = (front, back, file.read(index)) {
            assert!([front.bytes(), back.bytes()].concat() == whole.bytes());
        }
    }
});
