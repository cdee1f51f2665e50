use crate::observed;
use qobserve::{Error, Histogram, MinMax, Range, RangeMethod, Scheme};

fn schemes() -> [Scheme; 6] {
    [
        Scheme::affine(0, 255),
        Scheme::affine(-128, 127),
        Scheme::symmetric(-128, 127),
        Scheme::symmetric(-127, 127),
        Scheme::symmetric(0, 255),
        Scheme::symmetric(0, 127),
    ]
    .map(Result::unwrap)
}

const METHODS: [RangeMethod; 4] = [
    RangeMethod::MinMax,
    RangeMethod::Percentile(99.9),
    RangeMethod::SquaredError,
    RangeMethod::Entropy,
];

#[test]
fn min_max_equals_pytorch() {
    // What PyTorch's MinMaxObserver gives in each scheme: the scale's bits and the zero point.
    #[rustfmt::skip]
    let cases = [
        ([-1.3, 2.7], [(0x3c808081, 83), (0x3c808081, -45), (0x3cad7a47, 0), (0x3cae291f, 0), (0x3cad7a47, 128), (0x3d2e291f, 63)]),
        ([0.4, 6.0], [(0x3cc0c0c1, 0), (0x3cc0c0c1, -128), (0x3d40c0c1, 0), (0x3d418306, 0), (0x3d40c0c1, 128), (0x3dc18306, 63)]),
        ([-7.1, -0.2], [(0x3ce4174a, 255), (0x3ce4174a, 127), (0x3d64174a, 0), (0x3d64fd2d, 0), (0x3d64174a, 128), (0x3de4fd2d, 63)]),
        ([0.0, 0.0], [(0x34000000, 0), (0x34000000, -128), (0x34000000, 0), (0x34000000, 0), (0x34000000, 128), (0x34000000, 63)]),
        ([-1e-09, 3e-09], [(0x34000000, 0), (0x34000000, -128), (0x34000000, 0), (0x34000000, 0), (0x34000000, 128), (0x34000000, 63)]),
        ([-0.5, 254.5], [(0x3f800000, 0), (0x3f800000, -128), (0x3fff7f7f, 0), (0x40004081, 0), (0x3fff7f7f, 128), (0x40804081, 63)]),
        ([-1.5, 253.5], [(0x3f800000, 2), (0x3f800000, -126), (0x3ffe7e7e, 0), (0x3fff7efe, 0), (0x3ffe7e7e, 128), (0x407f7efe, 63)]),
        ([-3e+30, 1.1e+31], [(0x6f3165d7, 55), (0x6f3165d7, -73), (0x6f8b624d, 0), (0x6f8beec9, 0), (0x6f8b624d, 128), (0x700beec9, 63)]),
    ];
    for (values, expected) in cases {
        for (scheme, (scale, zero_point)) in schemes().iter().zip(expected) {
            let params = observed::<MinMax>(&values).params(scheme);
            let expected = (f64::from(f32::from_bits(scale)), zero_point);
            assert_eq!(
                (params.scale, params.zero_point),
                expected,
                "{values:?} {scheme:?}"
            );
        }
    }
}

#[test]
fn degenerate_tensors_get_a_grid_of_finite_values() {
    let cases: [&[f32]; 8] = [
        &[],
        &[0.0, -0.0],
        &[3.0; 40],
        &[1e-45, -1e-42],
        &[f32::MAX, f32::MIN],
        &[f32::MAX],
        &[f32::MIN, 1.0],
        &[f32::NAN, f32::NEG_INFINITY],
    ];
    for values in cases {
        let histogram = observed::<Histogram>(values);
        for method in METHODS {
            for scheme in &schemes()[1..3] {
                let params = histogram.params(method, scheme).unwrap();
                let scale = params.scale as f32;
                assert!(scale.is_normal() && scale > 0.0, "{values:?} {method:?}");
                for code in [-128, 127] {
                    let value = (code - params.zero_point) as f32 * scale;
                    assert!(value.is_finite(), "{values:?} {method:?}");
                }
            }
        }
    }
}

#[test]
fn no_method_clips_a_constant_or_a_sparse_signal() {
    let mut sparse = vec![0.0; 100_000];
    sparse[7] = 3.0;
    for values in [vec![3.0; 1000], sparse] {
        for method in METHODS {
            let range = observed::<Histogram>(&values).choose(method, &schemes()[0]);
            assert_eq!(range, Ok(Some(Range { min: 0.0, max: 3.0 })), "{method:?}");
        }
    }
}

#[test]
fn a_lower_floor_resolves_tiny_values() {
    let scheme = Scheme::symmetric(-127, 127).unwrap().with_min_scale(1e-20);
    let params = observed::<MinMax>(&[1.27e-7]).params(&scheme);
    assert!((params.scale / 1e-9 - 1.0).abs() < 1e-6);
}

#[test]
fn senseless_arguments_are_refused() {
    for (qmin, qmax) in [(5, 5), (1, 0), (i32::MIN, i32::MAX), (-1, 65535)] {
        assert_eq!(Scheme::affine(qmin, qmax), Err(Error::Codes { qmin, qmax }));
    }
    for kept in [0.999, 50.0, 100.1, f64::NAN] {
        let choice = Histogram::default().choose(RangeMethod::Percentile(kept), &schemes()[0]);
        assert!(matches!(choice, Err(Error::Percentile(_))));
    }
}
