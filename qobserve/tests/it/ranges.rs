use crate::{Random, observed};
use qobserve::{Histogram, Params, Range, RangeMethod, Scheme};

fn choose(values: &[f32], method: RangeMethod, scheme: &Scheme) -> Range {
    let histogram = observed::<Histogram>(values);
    histogram.choose(method, scheme).unwrap().unwrap()
}

fn squared_error(values: &[f32], params: Params, (qmin, qmax): (i32, i32)) -> f64 {
    let (low, high) = (qmin - params.zero_point, qmax - params.zero_point);
    let error = |&value: &f32| {
        let steps = (f64::from(value) / params.scale).round();
        let error = steps.clamp(low.into(), high.into()) * params.scale - f64::from(value);
        error * error
    };
    values.iter().map(error).sum()
}

#[test]
fn percentiles_match_the_sorted_values_to_a_bin() {
    let mut values = Random::new(1).long_tailed(20_000);
    values.iter_mut().for_each(|value| *value += 1.0);
    let width = observed::<Histogram>(&values).bin_width() as f32;
    let just_beyond = |end: f32, value: f32| (0.0..=width).contains(&(end.abs() - value.abs()));
    let method = RangeMethod::Percentile(99.0);

    values.sort_by(f32::total_cmp);
    let range = choose(&values, method, &Scheme::affine(0, 255).unwrap());
    assert!(just_beyond(range.min, values[200]) && just_beyond(range.max, values[19_799]));

    values.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    let symmetric = Scheme::symmetric(-127, 127).unwrap();
    assert!(just_beyond(
        choose(&values, method, &symmetric).max,
        values[19_799]
    ));
    assert_eq!(
        choose(&values, RangeMethod::Percentile(100.0), &symmetric),
        choose(&values, RangeMethod::MinMax, &symmetric),
    );
}

#[test]
fn squared_error_is_as_low_as_a_search_on_the_values_finds() {
    let two_sided = Random::new(2).long_tailed(10_000);
    let rectified = two_sided.iter().map(|x| x.max(0.0)).collect();
    let skewed = two_sided.iter().map(|x| x.max(x / 3.0)).collect();
    let codes = (-16, 15);
    for values in [two_sided, rectified, skewed] {
        for scheme in [Scheme::affine, Scheme::symmetric] {
            let scheme = scheme(codes.0, codes.1).unwrap();
            let error = |range| squared_error(&values, scheme.params(range), codes);
            let whole = choose(&values, RangeMethod::MinMax, &scheme);
            let candidates = (0..64).map(|i| Range {
                min: whole.min * (1.0 - 0.08 * (i / 8) as f32),
                max: whole.max * (1.0 - 0.08 * (i % 8) as f32),
            });
            let least = candidates.map(error).fold(f64::MAX, f64::min);
            let chosen = error(choose(&values, RangeMethod::SquaredError, &scheme));
            assert!(chosen < 1.02 * least, "{chosen} against {least}");
            assert!(chosen < 0.9 * error(whole));
        }
    }
}

#[test]
fn values_piled_on_an_end_are_not_clipped() {
    let values = Random::new(4).long_tailed(20_000);
    let relu6: Vec<f32> = values.iter().map(|x| (3.0 * x).clamp(0.0, 6.0)).collect();
    let scheme = Scheme::affine(0, 255).unwrap();
    let range = choose(&relu6, RangeMethod::SquaredError, &scheme);
    assert_eq!(range, Range { min: 0.0, max: 6.0 });
}

#[test]
fn entropy_drops_outliers_and_keeps_an_even_spread() {
    let mut random = Random::new(5);
    for scheme in [Scheme::affine, Scheme::symmetric] {
        let scheme = scheme(-128, 127).unwrap();
        let mut values = random.long_tailed(200_000);
        values.extend([60.0, -55.0]);
        let range = choose(&values, RangeMethod::Entropy, &scheme);
        assert!((4.0..20.0).contains(&range.max), "{range:?}");
        assert!((4.0..20.0).contains(&-range.min), "{range:?}");

        let even: Vec<f32> = (0..200_000).map(|_| random.uniform()).collect();
        assert!(choose(&even, RangeMethod::Entropy, &scheme).max > 0.95);
    }
}
