//! Losses, which some models give beside their scores.

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("NegativeLogLikelihoodLoss", "gather_elements", |c| {
            loss(c, c.input(0)?)
        }),
        (
            "SoftmaxCrossEntropyLoss",
            "log_softmax gather_elements",
            |c| {
                let logarithms = c.emit(Op::Softmax { axis: 1, log: true }, &[c.input(0)?])?;
                Ok(vec![loss(c, logarithms)?[0], logarithms])
            },
        ),
    ];

    fn loss(call: &mut Call<'_, '_>, logarithms: ValueId) -> Made {
        let divides = call.choice(
            "reduction",
            &[("mean", Some(true)), ("sum", Some(false)), ("none", None)],
        )?;
        let (ignored, weights) = (call.optional_int("ignore_index")?, call.optional(2));
        call.gives([logarithms, call.input(1)?], &|[x, labels]| {
            let counts = ignored.map_or(labels.eq(labels), |ignored| labels.long().ne(ignored));
            let labels = labels.only(counts, 0);
            let weights = x
                .maybe(weights)
                .map_or(x.like(1), |weights| weights.gather(0, labels))
                .only(counts, 0);
            let losses = (-x.take(1, labels.unsqueeze(1)?).at(1, 0)? * weights).only(counts, 0);
            let [total, weight] = [losses, weights].map(|it| it.sum(0..labels.rank(), false));
            Ok(divides.map_or(
                losses,
                |divides| if divides { total / weight } else { total },
            ))
        })
    }
}
