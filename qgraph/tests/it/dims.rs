use proptest::prelude::*;
use qgraph::{Dim, Error};

fn dim(text: &str) -> Dim {
    text.parse().unwrap()
}

#[test]
fn equal_meanings_are_equal() {
    for (a, b) in [
        ("(n+1)*(n-1)", "n*n-1"),
        ("(4*n+6)//2", "2*n+3"),
        ("(2*n+1)//4", "n//2"),
        ("((h-1)//2+1-1)//2+1", "(h+3)//4"),
        ("a*b-b*a", "0"),
        ("-7//2", "-4"),
    ] {
        assert_eq!(dim(a), dim(b), "{a}");
    }
    assert_ne!(dim("2*(n//2)"), dim("n"));
}

#[test]
fn exact_division_needs_no_remainder() {
    assert_eq!(dim("6*n*h+6*n").exact_div(&dim("2*h+2")), Some(dim("3*n")));
    assert_eq!(
        dim("n*(h//2)*8").exact_div(&dim("n")),
        Some(dim("8*(h//2)"))
    );
    for (a, b) in [("3*n", "2"), ("n+1", "n"), ("n", "0"), ("4", "n")] {
        assert_eq!(dim(a).exact_div(&dim(b)), None, "{a} by {b}");
    }
}

#[test]
fn malformed_and_huge_expressions_are_refused() {
    let (deep, wide) = ("(".repeat(100_000), "(a+b+c+d+e)*".repeat(40) + "1");
    for text in [
        "",
        "n n",
        "n//0",
        "(n",
        "n**2",
        "é",
        "99999999999*99999999999",
        &deep,
        &wide,
    ] {
        assert!(text.parse::<Dim>().is_err(), "{text}");
    }
    assert_eq!(Dim::number(i64::MAX).plus(1), Err(Error::TooLarge));
}

#[test]
fn any_name_makes_a_symbol_that_reads_back() {
    for name in ["batch size", "3d", "", "größe"] {
        let symbol = Dim::symbol(name);
        assert_eq!(dim(&symbol.to_string()), symbol);
    }
}

proptest! {
    #![proptest_config(crate::random::seeded(300))]

    #[test]
    fn the_normal_form_keeps_the_value_and_reads_back(
        n in 0..50i64,
        steps in prop::collection::vec((0..5, 1..7i64), 0..8),
    ) {
        let symbol = Dim::symbol("n");
        let (mut expression, mut value) = (symbol.clone(), n);
        for (kind, k) in steps {
            let (next, next_value) = match kind {
                0 => (expression.plus(k - 4), value + k - 4),
                1 => (expression.mul(&Dim::number(k - 3)), value * (k - 3)),
                2 => (expression.sub(&symbol), value - n),
                3 => (expression.mul(&symbol), value * n),
                _ => (expression.floor_div(k), value.div_euclid(k)),
            };
            (expression, value) = (next?, next_value);
        }
        prop_assert_eq!(expression.substitute(&|_| Some(Dim::number(n)))?.as_number(), Some(value));
        prop_assert_eq!(serde_json::from_str::<Dim>(&serde_json::to_string(&expression)?)?, expression);
    }
}
