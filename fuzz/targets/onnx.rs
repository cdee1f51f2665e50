//! ONNX models.
#![no_main]

use qlower_fuzz::{exercise, mutate, mutate_with};

libfuzzer_sys::fuzz_target!(|input: &[u8]| exercise(input));
mutate_with!(mutate::protobuf);
