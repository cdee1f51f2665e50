//! The one definition of each float operator that no [`Backend`](crate::Backend) supplies, and the
//! copies that change a layout.
//!
//! They give the same bits on every CPU: nothing here fuses a multiply with an add or calls the
//! system's math library, and sums have a fixed order. Which NaN a function gives is not specified;
//! [`unify_nans`] settles that.
//!
//! ```
//! use qkernels::float::Unary;
//!
//! let mut output = [0.0; 2];
//! Unary::Sigmoid.apply(&[0.0, f32::INFINITY], &mut output);
//! assert_eq!(output, [0.5, 1.0]);
//! ```

mod binary;
mod copy;
mod math;
mod matmul;
mod normalize;
mod pool;
mod reduce;
mod unary;
mod walk;

pub use binary::{Binary, Broadcast};
pub use copy::StridedCopy;
pub use matmul::matmul;
pub use normalize::BatchNorm;
pub use pool::{average_pool, max_pool};
pub use reduce::{log_softmax, mean, softmax};
pub use unary::{Unary, unify_nans};
