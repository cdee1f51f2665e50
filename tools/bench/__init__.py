"""The Python side of `cargo xtask bench-matrix --peers`."""
