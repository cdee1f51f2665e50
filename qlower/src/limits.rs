//! Limits by name, for the interfaces that take them so.

use qformats::Limits;

use crate::SessionOptions;

const ARENA: &str = "max_arena_bytes";

/// Changes the field of either that has this name.
#[doc(hidden)]
pub fn set_limit(
    files: &mut Limits,
    runs: &mut SessionOptions,
    name: &str,
    value: u64,
) -> Result<(), String> {
    if name == ARENA {
        runs.max_arena_bytes = value.try_into().unwrap_or(usize::MAX);
        return Ok(());
    }
    let known = files.set(name, value);
    known.map_err(|error| format!("{error}, and that on runs is {ARENA}"))
}
