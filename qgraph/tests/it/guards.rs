use qgraph::{Bindings, Dim, Guard, free_batch, simplify};

use crate::parse::parse;

fn sizes(n: usize) -> Bindings {
    [("n".into(), n)].into()
}

#[test]
fn a_guard_means_what_it_does_in_python() {
    for (text, holds_at, fails_at) in [
        ("n <= 16", 16, 17),
        ("(-1)*n > -16", 15, 16),
        ("1 + (n - 3) // 2 * 2 == 5", 8, 9),
        ("(3 - n) % 4 == 1", 6, 4),
        ("not n > 3 and n != 2 or n == 9", 9, 2),
        ("-n**2 < -10", 4, 3),
        ("trunc(0.5*float(n)) >= max(1, 3, 2)", 6, 5),
        ("(1 if n / 2 > 2.25 else 0) == 1", 5, 4),
    ] {
        let guard: Guard = text.parse().unwrap();
        assert_eq!(guard.symbols(), ["n"], "{text}");
        assert_eq!(guard.holds(&sizes(holds_at)), Some(true), "{text}");
        assert_eq!(guard.holds(&sizes(fails_at)), Some(false), "{text}");
        assert_eq!(guard.holds(&Bindings::new()), None);
    }
    for text in ["", "n <", "1 < n < 3", "f(n)", "n é 2", &"(".repeat(4000)] {
        assert!(text.parse::<Guard>().is_err(), "{text}");
    }
}

#[test]
fn passes_keep_guards_but_for_the_declared_range_of_independent_samples() {
    let kept = |node: &str| {
        let mut graph = parse(&format!("input x: f32[n,m]\n y = {node}"));
        let guard = |text: &str| text.parse::<Guard>().unwrap();
        let declared = ["n <= 8", "m <= 8"].map(|text| guard(text).declared());
        graph
            .guards_mut()
            .extend(declared.into_iter().chain([guard("n != 5")]));
        let graph = free_batch(&simplify(&graph).unwrap()).unwrap();
        Vec::from_iter(graph.guards().iter().map(Guard::to_string))
    };
    assert_eq!(kept("softmax(x) axis=1"), ["m <= 8", "n != 5"]);
    assert_eq!(kept("softmax(x) axis=0"), ["n <= 8", "m <= 8", "n != 5"]);
}

#[test]
fn a_limited_size_is_printed_parsed_and_bound() {
    let rest = Dim::symbol("n")
        .sub(&Dim::symbol("n").lesser(&16.into()).unwrap())
        .unwrap();
    assert_eq!(rest.to_string().parse(), Ok(rest.clone()));
    let at = |n: usize| rest.substitute(&|_| Some(n.into())).unwrap().size();
    assert_eq!([at(8), at(20)], [Some(0), Some(4)]);
}
