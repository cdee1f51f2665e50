//! The qlower graph, its shape inference and its passes.
