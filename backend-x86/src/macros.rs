//! How an instruction set declares its operations.

/// Declares inlined operations whose bodies may use the instructions that `self` proves.
macro_rules! instructions {
    ($($visibility:vis fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        $visibility fn $name($($parameters)*) -> $result {
            // SAFETY: `self` exists only where the CPU has the instructions, and none of them reads memory.
            unsafe { $body }
        }
    )*};
}
pub(crate) use instructions;
