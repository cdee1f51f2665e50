//! The runtime through its public interface.

mod attention;
mod dynamic;
mod examples;
mod fusions;
mod generator;
mod host;
mod indexing;
mod limits;
mod memory;
mod mobile;
mod narrowing;
mod network;
mod operators;
mod random_graphs;
mod random_passes;
mod sessions;
mod tokens;
