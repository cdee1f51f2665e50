//! Development tasks of the qlower workspace.

fn main() {}
