//! `.pt2` archives with their pickles, and the other files that PyTorch saves.
#![no_main]

use qlower_fuzz::{containers, exercise, mutate, mutate_with};

libfuzzer_sys::fuzz_target!(|input: &[u8]| exercise(&containers::archive(input)));
mutate_with!(mutate::parts);
