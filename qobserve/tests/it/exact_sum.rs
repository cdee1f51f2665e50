use crate::Random;
use qobserve::ExactSum;

fn sum(terms: &[f64]) -> f64 {
    terms.iter().copied().collect::<ExactSum>().value()
}

#[test]
fn equals_integer_arithmetic_in_any_order_and_sharding() {
    let mut random = Random::new(6);
    for _ in 0..200 {
        let mut term = || i128::from(random.bits() as i32) << (random.bits() % 88);
        let integers: Vec<i128> = (0..40).map(|_| term()).collect();
        let unit = libm::scalbn(1.0, random.bits() as i32 % 880);
        let mut terms: Vec<f64> = integers.iter().map(|&term| term as f64 * unit).collect();
        random.0.shuffle(&mut terms);
        let mut total = ExactSum::default();
        for shard in terms.chunks(7) {
            total.merge(&shard.iter().copied().collect());
        }
        assert_eq!(total.value(), integers.iter().sum::<i128>() as f64 * unit);
    }
}

#[test]
fn rounds_once_with_ties_to_even() {
    let half = f64::EPSILON / 2.0;
    assert_eq!(sum(&[1.0, half]), 1.0);
    assert_eq!(sum(&[1.0, half, 1e-300]), 1.0 + f64::EPSILON);
    assert_eq!(sum(&[-1.0, -half, -1e-300]), -1.0 - f64::EPSILON);
}

#[test]
fn spans_every_float() {
    assert_eq!(sum(&[]), 0.0);
    assert_eq!(sum(&[5e-324, 1.0, 5e-324, -1.0]), 1e-323);
    assert_eq!(sum(&[f64::MAX, f64::MAX, f64::MIN]), f64::MAX);
    assert_eq!(sum(&[f64::MIN, f64::MIN]), f64::NEG_INFINITY);
    assert_eq!(sum(&[1.0, f64::INFINITY]), f64::INFINITY);
    assert!(sum(&[f64::NEG_INFINITY, 1.0, f64::INFINITY]).is_nan());
}
