//! Readers and writers for the model and array files that qlower uses.
