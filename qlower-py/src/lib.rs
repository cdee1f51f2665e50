//! `qlower._native`: the library's types and functions, as the Python package needs them.
//!
//! Nothing here is for users; `python/qlower` is their interface, and `_native.pyi` lists this one.
//! Every function that calls the library does so through `errors::call`, which releases the GIL.

#![cfg(feature = "python")]
#![forbid(unsafe_code)]

mod arrays;
mod command;
mod compare;
mod data;
mod editing;
mod errors;
mod graph;
mod kernels;
mod metric;
mod model;
mod progress;
mod session;
mod shards;
mod shelf;
mod state;
mod tensors;
mod torch_calls;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::check_spread,
        command::command,
        compare::compare,
        data::Data,
        editing::{Body, Pattern, define, edit, inline, replace},
        errors::{Error, panic_for_test},
        graph::{Graph, evaluate_size},
        kernels::check_kernels,
        model::{Handover, Model, Options, changed_generation_options},
        session::{Session, Settings, backends},
        shards::{measure_shards, quantize_sharded},
        shelf::Shelf,
        state::State,
        tensors::{Observer, dequantize_per_tensor, quantize_per_tensor},
        torch_calls::PreparedNode,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::errors::keep_panics_quiet();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
