//! The qlower command.

fn main() {}
