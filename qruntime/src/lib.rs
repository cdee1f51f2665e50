//! Plans and runs qlower graphs, with the same output bits on every backend and thread count.
//!
//! ```
//! use qgraph::{DType, Dim, Graph, Op, Tensor};
//! use qruntime::{Input, Options, Session};
//!
//! let mut graph = Graph::new();
//! let x = graph.add_input("x", DType::F32, [Dim::symbol("batch"), 2.into()])?;
//! let weight = graph.add_constant("weight", Tensor::new([1, 2], vec![1.0f32, 10.0])?);
//! let y = graph.add_node("y", "fc", Op::Linear, &[x, weight])?;
//! graph.add_output("y", y)?;
//!
//! let session = Session::new(&graph, &Options::default())?;
//! let outputs = session.run(&[Input::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])])?;
//! assert_eq!(outputs[0].as_slice(), Some(&[21.0f32, 43.0][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Making a [`Session`] turns the graph into a *program*: layers with packed weights, fused wherever
//! that keeps every bit. The first run at each input shape turns the program into a *plan*: steps with
//! their layouts and their places in one arena. A run then only calls the steps in order.

#![deny(unsafe_code)]

mod arena;
mod batch;
mod error;
mod kernels;
mod layout;
mod narrow;
mod options;
mod padding;
mod plan;
#[allow(unsafe_code)]
mod pool;
mod profile;
mod program;
mod session;
mod sizes;
mod stages;
mod stoppable;
mod tensors;

pub use error::{Error, Result};
pub use kernels::{KernelCall, KernelCheck, KernelError, check_kernels};
pub use options::{Options, backends, backends_not_built, find_backend};
pub use pool::default_threads;
pub use profile::{Profile, StepProfile};
#[doc(hidden)]
pub use qkernels::FloatEnvironment;
pub use session::{Session, State, is_large};
pub use tensors::{Input, Observation, OutputType, Places, copy_into};
