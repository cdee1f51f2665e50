//! Checks the software instructions against the CPU: most are an AVX2 instruction on each half.

use std::arch::x86_64 as real;
use std::array::from_fn;
use std::hint::black_box;
use std::io::Write;

use bytemuck::cast;

use super::intrinsics as soft;

type Lanes = [u32; 16];

/// Random bits, among floats and integers at which instructions change their behaviour.
fn operands() -> impl Iterator<Item = [Lanes; 2]> {
    let floats = [
        0.0,
        -0.0,
        0.5,
        -2.5,
        3.5,
        1e-42,
        2_147_483_648.0,
        -3e9,
        f32::INFINITY,
        f32::NAN,
    ];
    let ints = [
        255,
        256,
        0x7fff,
        0x8000,
        0xffff_8000,
        0xffff_7fff,
        0x8000_8000,
    ];
    let special = [&floats.map(f32::to_bits)[..], &ints].concat();
    let mut state = 1u64;
    let mut lane = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let bits = (state >> 24) as u32;
        special.get((state >> 59) as usize).copied().unwrap_or(bits)
    };
    (0..500).map(move |_| from_fn(|_| from_fn(|_| lane())))
}

#[target_feature(enable = "avx2")]
fn compare(a: Lanes, b: Lanes) {
    let halves = |lanes: Lanes| black_box(cast::<_, [[u32; 8]; 2]>(lanes));
    // Which NaN comes out is not specified.
    let float_bits =
        |lanes: Lanes| lanes.map(|bits| (!f32::from_bits(bits).is_nan()).then_some(bits));
    macro_rules! same {
        ($view:expr, $operands:tt $(, $soft:ident = $real:ident)*) => {$(same!(@one $view, $operands, $soft, $real);)*};
        (@one $view:expr, ($($vector:ident),* $(; $count:ident)?), $soft:ident, $real:ident) => {
            let found: Lanes = cast(soft::$soft($(cast($vector)),* $(, $count)?));
            let expected: Lanes = cast([0, 1].map(|half| real::$real($(cast(halves($vector)[half])),* $(, $count)?)));
            assert_eq!($view(found), $view(expected), "{} of {a:x?} and {b:x?}", stringify!($soft));
        };
    }
    let (bits, count) = (
        std::convert::identity::<Lanes>,
        real::_mm_cvtsi32_si128((b[0] % 40) as i32),
    );
    same!(
        bits,
        (a, b),
        _mm512_add_epi16 = _mm256_add_epi16,
        _mm512_adds_epi16 = _mm256_adds_epi16,
        _mm512_min_epu8 = _mm256_min_epu8,
        _mm512_sub_epi16 = _mm256_sub_epi16,
        _mm512_add_epi32 = _mm256_add_epi32,
        _mm512_sub_epi32 = _mm256_sub_epi32,
        _mm512_mullo_epi32 = _mm256_mullo_epi32,
        _mm512_and_si512 = _mm256_and_si256,
        _mm512_max_epi32 = _mm256_max_epi32,
        _mm512_max_epu32 = _mm256_max_epu32,
        _mm512_max_epu8 = _mm256_max_epu8,
        _mm512_packs_epi32 = _mm256_packs_epi32,
        _mm512_packus_epi16 = _mm256_packus_epi16,
        _mm512_shuffle_epi8 = _mm256_shuffle_epi8
    );
    same!(bits, (a; count),
        _mm512_sll_epi16 = _mm256_sll_epi16, _mm512_srl_epi16 = _mm256_srl_epi16,
        _mm512_sll_epi32 = _mm256_sll_epi32, _mm512_sra_epi32 = _mm256_sra_epi32);
    same!(
        bits,
        (a),
        _mm512_cvtps_epi32 = _mm256_cvtps_epi32,
        _mm512_cvtepi32_ps = _mm256_cvtepi32_ps
    );
    same!(
        float_bits,
        (a, b),
        _mm512_add_ps = _mm256_add_ps,
        _mm512_mul_ps = _mm256_mul_ps,
        _mm512_div_ps = _mm256_div_ps,
        _mm512_max_ps = _mm256_max_ps,
        _mm512_min_ps = _mm256_min_ps
    );
}

#[test]
fn software_instructions_match_the_cpus_on_each_half() {
    if !is_x86_feature_detected!("avx2") {
        _ = writeln!(
            std::io::stderr(),
            "software instructions: NOT COMPARED, as this CPU lacks AVX2"
        );
        return;
    }
    for [a, b] in operands() {
        // SAFETY: the CPU has AVX2.
        unsafe { compare(a, b) };
    }
}
