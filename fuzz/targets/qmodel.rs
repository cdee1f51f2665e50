//! `.qmodel` files, past their checksum.
#![no_main]

use qlower_fuzz::{containers, exercise, mutate, mutate_with};

libfuzzer_sys::fuzz_target!(|input: &[u8]| exercise(&containers::qmodel(input)));
mutate_with!(mutate::qmodel);
