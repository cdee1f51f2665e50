//! The portable backend against the reference, and the reference against recorded and worked values.

mod mutants;
mod pytorch;
mod worked;
mod worked_words;

qkernels::conformance_tests!(portable, [qkernels::portable()], |_| &[]);
