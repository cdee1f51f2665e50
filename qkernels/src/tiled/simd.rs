//! The vector operations that the drivers are written in.

use bytemuck::Pod;

use crate::{Grid, Table};

/// Two vectors: the channels of one panel.
pub type Pair<S> = [<S as Simd>::Ints; 2];

/// As many vectors as any has lanes.
pub type Square<S> = [<S as Simd>::Ints; 16];

/// Proof that the CPU has an instruction set, and that set's operations.
///
/// Every method must be `#[inline(always)]`. Integer arithmetic wraps. Methods that take a slice read
/// its start, and panic if it is too short.
pub trait Simd: Copy + Send + Sync + 'static {
    /// The 32-bit lanes in a vector.
    const LANES: usize;
    /// The rows of a register tile, which has two accumulators for each.
    const TILE_ROWS: usize;
    /// The 16-bit multiply-adds that a typical core sustains in a cycle, for the cost model.
    const WORD_MACS_PER_CYCLE: f64;
    /// Whether one vector of a pair of [`Simd::twins`] is of no use without the other.
    const TWINS_SPAN_A_PAIR: bool = false;

    /// A vector of 32-bit integers, which some operations see as words or as bytes.
    type Ints: Pod + Send + Sync;
    /// A vector of floats.
    type Floats: Pod + Send + Sync;

    /// Runs `body` with the instruction set enabled. Call it through [`vectorized!`].
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    /// Hints that the cache line at `address`, which need not be valid, will be read.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// The same for one that will be written, so that other cores give it up.
    #[inline(always)]
    fn prefetch_to_write(self, address: *const u8) {
        self.prefetch(address);
    }

    /// `value` in every lane.
    fn splat(self, value: i32) -> Self::Ints;
    /// `a + b`.
    fn add(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a - b`.
    fn sub(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The low half of `a * b`.
    fn mul(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a << bits`, for a constant `bits`.
    fn shift_left(self, a: Self::Ints, bits: i32) -> Self::Ints;
    /// `a >> bits` keeping the sign, for a constant `bits`.
    fn shift_right(self, a: Self::Ints, bits: i32) -> Self::Ints;

    /// The bits that both have.
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The larger of each two signed lanes.
    fn max_signed(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The larger of each two unsigned lanes.
    fn max_unsigned(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// A vector that starts with the lowest byte of each lane.
    fn low_bytes(self, a: Self::Ints) -> Self::Ints;
    /// The low word of each lane of the pair, in order.
    fn low_words(self, pair: Pair<Self>) -> Self::Ints;
    /// The low words of each lane of both, in the form that [`Simd::dot_twins`] takes.
    #[inline(always)]
    fn twins(self, first: Pair<Self>, second: Pair<Self>) -> Pair<Self> {
        each!(2, |half| self.add(
            self.and(first[half], self.splat(0xffff)),
            self.shift_left(second[half], 16)
        ))
    }
    /// The two words of `both` as the [`Simd::twins`] of every lane.
    #[inline(always)]
    fn splat_twins(self, both: i32) -> Pair<Self> {
        [self.splat(both); 2]
    }
    /// Adds to each lane of `sums` the two products of that lane's [`Simd::twins`].
    #[inline(always)]
    fn dot_twins(self, sums: Pair<Self>, a: Pair<Self>, b: Pair<Self>) -> Pair<Self> {
        each!(2, |half| self.dot_words(sums[half], a[half], b[half]))
    }
    /// `a + b` on words.
    fn add_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a - b` on words.
    fn sub_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a << bits` on words, for a constant `bits`.
    fn shift_words_left(self, a: Self::Ints, bits: i32) -> Self::Ints;
    /// Adds to each lane of `sum` the two products of that lane's signed words.
    fn dot_words(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// The larger of each two unsigned bytes.
    fn max_bytes(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `LANES` bytes, one in each lane.
    fn widen_to_ints(self, bytes: &[u8]) -> Self::Ints;
    /// `2 * LANES` bytes, one in each word.
    fn widen_to_words(self, bytes: &[u8]) -> Self::Ints;
    /// `2 * LANES` bytes of each: lane `i` of the pair gets `low[i]` and `high[i]` as its words.
    fn interleave_words(self, low: &[u8], high: &[u8]) -> Pair<Self>;

    /// The lanes of `a` and `b` in turn.
    #[inline(always)]
    fn zip(self, a: Self::Ints, b: Self::Ints) -> Pair<Self> {
        let (both, mut zipped) = ([a, b], [a, b]);
        let lanes: &[u32] = bytemuck::cast_slice(&both);
        for (index, lane) in bytemuck::cast_slice_mut(&mut zipped).iter_mut().enumerate() {
            *lane = lanes[index % 2 * Self::LANES + index / 2];
        }
        zipped
    }

    /// Transposes the first `LANES` vectors.
    #[inline(always)]
    fn transpose(self, square: &mut Square<Self>) {
        // Each round moves one bit of the line's number into the lane's.
        each!(4, |round| if 1 << round < Self::LANES {
            let lines = *square;
            for line in 0..Self::LANES / 2 {
                [square[2 * line], square[2 * line + 1]] =
                    self.zip(lines[line], lines[line + Self::LANES / 2]);
            }
        });
    }

    /// Fills `target`, of at most `2 * LANES` bytes, from the lower (0) or the upper (1) half of `bytes`.
    #[inline(always)]
    fn store_half(self, bytes: Self::Ints, half: usize, target: &mut [u8]) {
        let len = 2 * Self::LANES;
        if target.len() == len {
            target.copy_from_slice(&bytemuck::bytes_of(&bytes)[half * len..][..len]);
        } else {
            let spilled = bytes;
            copy_short(&bytemuck::bytes_of(&spilled)[half * len..][..len], target);
        }
    }

    /// Replaces each byte by its entry in `table`.
    #[inline(always)]
    fn lookup(self, table: &Table, mut bytes: Self::Ints) -> Self::Ints {
        for byte in bytemuck::bytes_of_mut(&mut bytes) {
            *byte = table[usize::from(*byte)];
        }
        bytes
    }

    /// `value` in every lane.
    fn splat_float(self, value: f32) -> Self::Floats;
    /// Fills `target`, of at most `LANES` floats, from the start of `values`.
    #[inline(always)]
    fn store_floats(self, values: Self::Floats, target: &mut [f32]) {
        store(values, target);
    }
    /// `a`, computed by this point: the compiler may not put that off until it is used.
    #[inline(always)]
    fn settle(self, a: Self::Floats) -> Self::Floats {
        a
    }

    /// Each integer as the nearest float.
    fn to_floats(self, a: Self::Ints) -> Self::Floats;
    /// `a + b`.
    fn add_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b`, never fused with an addition.
    fn mul_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a / b`.
    fn div_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `if a > b { a } else { b }`, so `b` where either is NaN.
    fn greater(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `if a < b { a } else { b }`, so `b` where either is NaN.
    fn lesser(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Whether any lane is NaN.
    fn any_nan(self, values: [Self::Floats; 4]) -> bool;
    /// [`Grid::round`] of every lane, in order, as one vector of bytes.
    fn round_to_bytes(self, steps: [Self::Floats; 4], grid: Grid) -> Self::Ints;

    /// The same for steps that are known to be numbers within 32-bit integers.
    #[inline(always)]
    fn round_moderate_to_bytes(self, steps: [Self::Floats; 4], grid: Grid) -> Self::Ints {
        self.round_to_bytes(steps, grid)
    }
}

/// The vector at the start of `values`, with zeros past their end.
#[inline(always)]
pub(super) fn load<V: Pod, T: Pod>(values: &[T]) -> V {
    let bytes: &[u8] = bytemuck::cast_slice(values);
    match bytes.get(..size_of::<V>()) {
        Some(whole) => bytemuck::pod_read_unaligned(whole),
        None => load_short(bytes),
    }
}

#[cold]
#[inline(never)]
fn load_short<V: Pod>(bytes: &[u8]) -> V {
    let mut vector = V::zeroed();
    bytemuck::bytes_of_mut(&mut vector)[..bytes.len()].copy_from_slice(bytes);
    vector
}

/// Writes as much of `vector` as fits at the start of `values`.
#[inline(always)]
pub(super) fn store<V: Pod, T: Pod>(vector: V, values: &mut [T]) {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
    match bytes.get_mut(..size_of::<V>()) {
        Some(whole) => whole.copy_from_slice(bytemuck::bytes_of(&vector)),
        None => {
            let spilled = vector;
            copy_short(bytemuck::bytes_of(&spilled), bytes);
        }
    }
}

/// Asks for the cache lines of `len` elements, `ahead` of those at the start of `values`.
#[inline(always)]
pub(super) fn prefetch_ahead<S: Simd, T>(simd: S, values: &[T], ahead: usize, len: usize) {
    let start = values.as_ptr().wrapping_add(ahead).cast::<u8>();
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        simd.prefetch(start.wrapping_add(64 * line));
    }
}

/// Fills `target` from the start of `source`. Channel tails are too short to be worth a call.
#[inline(always)]
pub(super) fn copy_short(source: &[u8], target: &mut [u8]) {
    let len = target.len();
    let source = &source[..len];
    let mut both_ends = std::convert::identity(
        #[inline(always)]
        |size: usize| {
            target[..size].copy_from_slice(&source[..size]);
            target[len - size..].copy_from_slice(&source[len - size..]);
        },
    );
    match len {
        0 => {}
        1 => both_ends(1),
        2..4 => both_ends(2),
        4..8 => both_ends(4),
        8..16 => both_ends(8),
        16..=32 => both_ends(16),
        33..=64 => both_ends(32),
        _ => target.copy_from_slice(source),
    }
}

/// Asks for as much memory after `values` as they take: the next panel's, which no loop has streamed in.
#[inline(always)]
pub(super) fn prefetch_after<S: Simd, T>(simd: S, values: &[T]) {
    for offset in (0..size_of_val(values)).step_by(64) {
        simd.prefetch(values.as_ptr_range().end.cast::<u8>().wrapping_add(offset));
    }
}

/// `[f(0), f(1), ...]`. Unlike `array::from_fn`, it is certain to inline into the caller's instruction set.
#[doc(hidden)]
#[macro_export]
macro_rules! each {
    (2, |$index:ident| $body:expr) => { $crate::each!([0, 1], |$index| $body) };
    (4, |$index:ident| $body:expr) => { $crate::each!([0, 1, 2, 3], |$index| $body) };
    (6, |$index:ident| $body:expr) => { $crate::each!([0, 1, 2, 3, 4, 5], |$index| $body) };
    ([$($value:literal),*], |$index:ident| $body:expr) => { [$({ let $index: usize = $value; $body }),*] };
}
pub use crate::each;

/// Runs a closure with the instruction set of `$simd`, which reaches only what is inlined.
#[doc(hidden)]
#[macro_export]
macro_rules! vectorized {
    ($simd:expr, $closure:expr $(,)?) => {
        $simd.vectorize(
            #[inline(always)]
            $closure,
        )
    };
}
pub use crate::vectorized;

/// A closure that is certain to inline. The attribute is stable only on an argument.
///
/// Do not pass one to [`Simd::vectorize`], which would call it through a shim that need not inline.
macro_rules! inlined {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}
pub(super) use inlined;

/// Declares each of its functions `#[inline(always)]`, as the operations of [`Simd`] must be.
#[doc(hidden)]
#[macro_export]
macro_rules! operations {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result $body
    )*};
}
