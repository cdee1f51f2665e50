//! Each instruction of the backends beyond AVX2 in plain Rust, under the name of its intrinsic.

#![allow(non_camel_case_types)]

pub(super) use std::arch::x86_64::{
    __m128i, __m256, __m256i, _mm256_broadcastsi128_si256, _mm256_permute4x64_epi64,
    _mm256_set_m128i, _mm256_shuffle_epi8, _mm256_unpackhi_epi8, _mm256_unpacklo_epi8,
};
use std::array::from_fn;

use bytemuck::{Pod, Zeroable, cast};

/// Aligned as the real vectors are, so that a buffer that is not fails here too.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct __m512i([i32; 16]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct __m512([f32; 16]);

pub(super) const _MM_HINT_T0: i32 = 3;
pub(super) const _CMP_UNORD_Q: i32 = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct HasAvx512<const VNNI: bool>;

impl<const VNNI: bool> HasAvx512<VNNI> {
    pub(super) fn has_spare_adders(self) -> bool {
        true
    }

    pub(super) fn without_vnni(self) -> HasAvx512<false> {
        HasAvx512
    }

    pub(super) fn detect() -> Option<Self> {
        Some(Self)
    }

    pub(super) fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HasAvxVnni(crate::avx2::Avx2);

impl HasAvxVnni {
    pub(super) fn detect() -> Option<Self> {
        crate::avx2::Avx2::new().map(Self)
    }

    #[inline(always)]
    pub(super) fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        qkernels::tiled::Simd::vectorize(self.0, body)
    }
}

fn elements<T: Pod, V: Pod>(vector: &V) -> &[T] {
    bytemuck::cast_slice(std::slice::from_ref(vector))
}

/// The vector whose element `i` is `element(i)`.
fn build<T: Pod, V: Pod>(element: impl Fn(usize) -> T) -> V {
    let mut vector = [V::zeroed()];
    for (index, target) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
        *target = element(index);
    }
    vector[0]
}

fn zip<T: Pod, V: Pod>(a: V, b: V, operation: impl Fn(T, T) -> T) -> V {
    build(|i| operation(elements(&a)[i], elements(&b)[i]))
}

/// Each 128 bits of the result are the narrowed elements of those bits of `a`, then of `b`.
fn pack<Wide: Pod, Narrow: Pod>(
    a: __m512i,
    b: __m512i,
    narrow: impl Fn(Wide) -> Narrow,
) -> __m512i {
    let count = 16 / size_of::<Wide>();
    build(|i| narrow(elements([&a, &b][i / count % 2])[i / (2 * count) * count + i % count]))
}

/// Elements of `a` followed by `b`, by the low bits of `indices`.
fn permute<T: Pod + Into<u64>>(a: __m512i, indices: __m512i, b: __m512i) -> __m512i {
    let both = [a, b];
    let both: &[T] = elements(&both);
    build(|i| both[elements::<T, _>(&indices)[i].into() as usize % both.len()])
}

/// `b` where the mask is set.
fn blend<T: Pod>(mask: u64, a: __m512i, b: __m512i) -> __m512i {
    build::<T, _>(|i| elements(if mask >> i & 1 == 1 { &b } else { &a })[i])
}

fn mask(len: usize, bit: impl Fn(usize) -> bool) -> u64 {
    (0..len).map(|i| u64::from(bit(i)) << i).sum()
}

/// Adds to each 32 bits of `sum`, without saturation, the products of those bits of `a` and `b`.
fn dot<A: Pod + Into<i32>, B: Pod + Into<i32>, V: Pod>(sum: V, a: V, b: V) -> V {
    let count = 4 / size_of::<A>();
    let product = |i: usize| {
        elements::<A, _>(&a)[i]
            .into()
            .wrapping_mul(elements::<B, _>(&b)[i].into())
    };
    build(|lane| {
        (0..count)
            .map(|i| product(count * lane + i))
            .fold(elements(&sum)[lane], i32::wrapping_add)
    })
}

/// Shifts count by the low 64 bits, and anything past the width gives what the width would.
fn shift_count(count: __m128i) -> u64 {
    cast::<_, [u64; 2]>(count)[0].min(32)
}

/// # Safety
/// The bytes of `mask` must be writable.
#[inline(never)]
pub(super) unsafe fn _mm256_mask_storeu_epi8(target: *mut i8, mask: u32, a: __m256i) {
    for i in (0..32).filter(|i| mask >> i & 1 == 1) {
        // SAFETY: the caller's promise.
        unsafe { target.add(i).write(elements(&a)[i]) };
    }
}

/// # Safety
/// The floats of `mask` must be writable.
#[inline(never)]
pub(super) unsafe fn _mm512_mask_storeu_ps(target: *mut f32, mask: u16, a: __m512) {
    for i in (0..16).filter(|i| mask >> i & 1 == 1) {
        // SAFETY: the caller's promise.
        unsafe { target.add(i).write(a.0[i]) };
    }
}

/// Inlining these into every kernel would only slow the build.
macro_rules! software {
    ($($(#[$attribute:meta])* fn $name:ident $(<const $constant:ident>)? ($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        $(#[$attribute])*
        #[inline(never)]
        pub(super) fn $name $(<const $constant: i32>)? ($($parameters)*) -> $result $body
    )*};
}

software! {
        fn _mm256_dpbusd_avx_epi32(sum: __m256i, a: __m256i, b: __m256i) -> __m256i { dot::<u8, i8, _>(sum, a, b) }
        fn _mm256_dpwssd_avx_epi32(sum: __m256i, a: __m256i, b: __m256i) -> __m256i { dot::<i16, i16, _>(sum, a, b) }
    fn _mm512_dpbusd_epi32(sum: __m512i, a: __m512i, b: __m512i) -> __m512i { dot::<u8, i8, _>(sum, a, b) }
    fn _mm512_dpwssd_epi32(sum: __m512i, a: __m512i, b: __m512i) -> __m512i { dot::<i16, i16, _>(sum, a, b) }

    fn opaque(vector: __m512i) -> __m512i { vector }
    fn _mm_prefetch<const HINT>(_address: *const i8) -> () {}
    fn _mm_cvtsi32_si128(value: i32) -> __m128i { cast([value, 0, 0, 0]) }
    fn _mm512_set1_epi8(value: i8) -> __m512i { build(|_| value) }
    fn _mm512_set1_epi16(value: i16) -> __m512i { build(|_| value) }
    fn _mm512_set1_epi32(value: i32) -> __m512i { build(|_| value) }
    fn _mm512_set1_ps(value: f32) -> __m512 { build(|_| value) }

    fn _mm512_and_si512(a: __m512i, b: __m512i) -> __m512i { zip(a, b, |a: u32, b| a & b) }
    fn _mm512_max_epi32(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i32::max) }
    fn _mm512_max_epu32(a: __m512i, b: __m512i) -> __m512i { zip(a, b, u32::max) }
    fn _mm512_cvtepi32_epi8(a: __m512i) -> __m128i { build(|i| a.0[i] as u8) }
    fn _mm512_add_epi16(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i16::wrapping_add) }
    fn _mm512_adds_epi16(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i16::saturating_add) }
    fn _mm512_sub_epi16(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i16::wrapping_sub) }
    fn _mm512_add_epi32(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i32::wrapping_add) }
    fn _mm512_sub_epi32(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i32::wrapping_sub) }
    fn _mm512_mullo_epi32(a: __m512i, b: __m512i) -> __m512i { zip(a, b, i32::wrapping_mul) }
    fn _mm512_min_epu8(a: __m512i, b: __m512i) -> __m512i { zip(a, b, u8::min) }
    fn _mm512_max_epu8(a: __m512i, b: __m512i) -> __m512i { zip(a, b, u8::max) }

    fn _mm512_sll_epi16(a: __m512i, count: __m128i) -> __m512i { zip(a, a, |a: u16, _| (u64::from(a) << shift_count(count)) as u16) }
    fn _mm512_srl_epi16(a: __m512i, count: __m128i) -> __m512i { zip(a, a, |a: u16, _| (u64::from(a) >> shift_count(count)) as u16) }
    fn _mm512_sll_epi32(a: __m512i, count: __m128i) -> __m512i { zip(a, a, |a: u32, _| (u64::from(a) << shift_count(count)) as u32) }
    fn _mm512_sra_epi32(a: __m512i, count: __m128i) -> __m512i { zip(a, a, |a: i32, _| (i64::from(a) >> shift_count(count)) as i32) }

    fn _mm512_cvtepu8_epi16(a: __m256i) -> __m512i { build(|i| u16::from(elements::<u8, _>(&a)[i])) }
    fn _mm512_cvtepu8_epi32(a: __m128i) -> __m512i { build(|i| u32::from(elements::<u8, _>(&a)[i])) }
    fn _mm512_packs_epi32(a: __m512i, b: __m512i) -> __m512i { pack(a, b, |wide: i32| wide.clamp(-32768, 32767) as i16) }
    fn _mm512_packus_epi16(a: __m512i, b: __m512i) -> __m512i { pack(a, b, |wide: i16| wide.clamp(0, 255) as u8) }

    // The upper half is undefined.
    fn _mm512_castsi256_si512(a: __m256i) -> __m512i { cast([a, cast([0xcd_u8; 32])]) }
    fn _mm512_inserti64x4<const HALF>(a: __m512i, b: __m256i) -> __m512i {
        let mut halves: [__m256i; 2] = cast(a);
        halves[HALF as usize] = b;
        cast(halves)
    }
    fn _mm512_shuffle_epi8(a: __m512i, indices: __m512i) -> __m512i {
        build(|i| match elements::<u8, _>(&indices)[i] {
            128.. => 0u8,
            index => elements(&a)[i / 16 * 16 + usize::from(index) % 16],
        })
    }
    fn _mm512_permutexvar_epi32(indices: __m512i, a: __m512i) -> __m512i { permute::<u32>(a, indices, a) }
    fn _mm512_permutex2var_epi16(a: __m512i, indices: __m512i, b: __m512i) -> __m512i { permute::<u16>(a, indices, b) }
    fn _mm512_permutex2var_epi32(a: __m512i, indices: __m512i, b: __m512i) -> __m512i { permute::<u32>(a, indices, b) }

    fn _mm512_test_epi8_mask(a: __m512i, b: __m512i) -> u64 { mask(64, |i| elements::<u8, _>(&a)[i] & elements::<u8, _>(&b)[i] != 0) }
    fn _mm512_test_epi16_mask(a: __m512i, b: __m512i) -> u32 { mask(32, |i| elements::<u16, _>(&a)[i] & elements::<u16, _>(&b)[i] != 0) as u32 }
    fn _mm512_mask_blend_epi8(mask: u64, a: __m512i, b: __m512i) -> __m512i { blend::<u8>(mask, a, b) }
    fn _mm512_mask_blend_epi16(mask: u32, a: __m512i, b: __m512i) -> __m512i { blend::<u16>(mask.into(), a, b) }

    fn _mm512_add_ps(a: __m512, b: __m512) -> __m512 { zip(a, b, |a: f32, b| a + b) }
    fn _mm512_mul_ps(a: __m512, b: __m512) -> __m512 { zip(a, b, |a: f32, b| a * b) }
    fn _mm512_div_ps(a: __m512, b: __m512) -> __m512 { zip(a, b, |a: f32, b| a / b) }
    fn _mm512_max_ps(a: __m512, b: __m512) -> __m512 { zip(a, b, |a: f32, b| if a > b { a } else { b }) }
    fn _mm512_min_ps(a: __m512, b: __m512) -> __m512 { zip(a, b, |a: f32, b| if a < b { a } else { b }) }
    fn _mm512_cmp_ps_mask<const PREDICATE>(a: __m512, b: __m512) -> u16 {
        assert_eq!(PREDICATE, _CMP_UNORD_Q);
        mask(16, |i| a.0[i].is_nan() || b.0[i].is_nan()) as u16
    }
    fn _mm512_cvtepi32_ps(a: __m512i) -> __m512 { __m512(from_fn(|i| a.0[i] as f32)) }
    // NaN, and whatever is out of range on either side, gives the lowest integer.
    fn _mm512_cvtps_epi32(a: __m512) -> __m512i {
        __m512i(a.0.map(|value| if value.abs() < 2_147_483_648.0 { value.round_ties_even() as i32 } else { i32::MIN }))
    }
}

#[inline(never)]
pub(super) fn _mm512_madd_epi16(a: __m512i, b: __m512i) -> __m512i {
    dot::<i16, i16, _>(Zeroable::zeroed(), a, b)
}

#[inline(never)]
pub(super) fn _mm512_maddubs_epi16(a: __m512i, b: __m512i) -> __m512i {
    zip(a, b, |a: [u8; 2], b: [u8; 2]| {
        let product = |i: usize| i16::from(a[i]) * i16::from(b[i] as i8);
        product(0).saturating_add(product(1)).to_le_bytes()
    })
}

pub(super) fn _mm512_xor_si512(a: __m512i, b: __m512i) -> __m512i {
    zip(a, b, |a: u32, b| a ^ b)
}
