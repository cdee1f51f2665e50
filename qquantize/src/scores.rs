//! Reading a classifier's output, by one rule for every top-1 accuracy.

/// Whether one sample's output of this shape is a single row, such as `[10]` or `[10, 1, 1]`.
pub fn is_row(shape: &[usize]) -> bool {
    !shape.contains(&0) && shape.iter().filter(|&&size| size > 1).count() == 1
}

/// The first of the highest scores. A row with a NaN chooses no class.
pub fn best_class(scores: &[f32]) -> Option<i64> {
    if scores.iter().any(|score| score.is_nan()) {
        return None;
    }
    let higher = |best: usize, class: usize| match scores[class] > scores[best] {
        true => class,
        false => best,
    };
    (0..scores.len()).reduce(higher).map(|best| best as i64)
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
