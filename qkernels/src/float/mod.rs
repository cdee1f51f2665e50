//! The one definition of each float operator that multiplies no matrices, and the copies that
//! change a layout. [`VectorKernels`](crate::VectorKernels) runs the costly ones at full width.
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

mod bags;
mod binary;
mod copy;
mod lines;
pub(crate) mod math;
mod normalize;
mod pool;
pub(crate) mod real;
mod reduce;
mod rotary;
pub(crate) mod rows;
#[doc(hidden)]
#[cfg(feature = "serde")]
pub mod stored;
mod unary;
mod walk;

pub use bags::{Bag, Sums};
pub use binary::{Binary, Broadcast};
pub(crate) use copy::Plane;
pub use copy::StridedCopy;
pub use lines::{add_scaled, dot};
pub use normalize::{BatchNorm, RmsNorm};
pub use pool::{Pooled, pool};
pub use reduce::mean;
pub use rotary::Rotary;
pub use rows::{LayerNorm, Softmax, round_to_words};
pub use unary::{Unary, unify_nans};
