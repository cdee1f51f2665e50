//! The runtime through its public interface.

mod fusions;
mod generator;
mod host;
mod memory;
mod network;
mod operators;
mod random_graphs;
mod sessions;
