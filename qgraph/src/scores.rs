//! Reading a classifier's output, by one rule for every top-1 accuracy.

/// Whether one sample's output of this shape is a single row, such as `[10]` or `[10, 1, 1]`.
pub fn is_row(shape: &[usize]) -> bool {
    !shape.contains(&0) && shape.iter().filter(|&&size| size > 1).count() == 1
}

/// The first of the highest scores. A row with a NaN chooses no class.
pub fn best_class(scores: &[f32]) -> Option<i64> {
    let best = highest(scores);
    let has_nan = scores.iter().fold(false, |any, score| any | score.is_nan());
    let class = scores.iter().position(|&score| score == best);
    class.filter(|_| !has_nan).map(|class| class as i64)
}

/// Leaving out NaN. It works in lanes, as a vocabulary makes long rows.
pub fn highest(scores: &[f32]) -> f32 {
    let higher = |most: f32, score: f32| if score > most { score } else { most };
    let (blocks, tail) = scores.as_chunks::<8>();
    let lanes = blocks.iter().fold([f32::NEG_INFINITY; 8], |most, block| {
        std::array::from_fn(|lane| higher(most[lane], block[lane]))
    });
    lanes
        .iter()
        .chain(tail)
        .copied()
        .fold(f32::NEG_INFINITY, higher)
}

/// Why `label` cannot be scored, if it is none of the model's classes.
pub fn stray_label(label: i64, classes: usize) -> Option<String> {
    let last = classes as i64 - 1;
    (!(0..=last).contains(&label))
        .then(|| format!("one is {label}, but the model's classes are 0 to {last}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_goes_to_the_first_class_and_a_nan_to_none() {
        assert_eq!(best_class(&[-1.0, 2.0, 2.0]), Some(1));
        assert_eq!(best_class(&[f32::NAN, 2.0]), None);
        assert_eq!(best_class(&[2.0, f32::NAN]), None);
    }
}
