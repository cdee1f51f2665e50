//! Tests of the library, from a graph or a file to its results.

mod batches;
mod memory;
mod model;
mod pitfalls;
mod placement;
mod support;
