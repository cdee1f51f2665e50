//! Recurrent layers.

pub(crate) mod aten {
    use crate::compose::recurrent::{Cell, Kind, Walk, Weights, activation};
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "linear scan",
            "lstm.input gru.input rnn_tanh.input rnn_relu.input",
            layers,
        ),
        (
            "linear",
            "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
            step,
        ),
    ];

    /// The cell, the first state, and where PyTorch has each of our gates.
    fn cell(call: &mut Call<'_, '_>) -> Result<(Cell, Vec<ValueId>, &'static [i64])> {
        Ok(match call.name().trim_end_matches("_cell") {
            "lstm" => (Cell::new(Kind::Lstm), call.tensors("hx")?, &[0, 3, 1, 2]),
            "gru" => (
                Cell::new(Kind::Gru { resets_late: true }),
                vec![call.tensor("hx")?],
                &[1, 0, 2],
            ),
            "rnn_relu" => (
                Cell {
                    activations: vec![activation(Op::Clamp(Clamp::RELU))],
                    ..Cell::new(Kind::Plain)
                },
                vec![call.tensor("hx")?],
                &[0],
            ),
            _ => (Cell::new(Kind::Plain), vec![call.tensor("hx")?], &[0]),
        })
    }

    fn weights<'t>(
        [input, hidden]: [Term<'t>; 2],
        [input_bias, hidden_bias, projection]: [Option<Term<'t>>; 3],
        gates: &[i64],
    ) -> Result<Weights<'t>> {
        let each = input.len(0)?.floor_div(gates.len() as i64)?;
        let rows = (input.constant(Tensor::new([gates.len(), 1], gates.to_vec())?) * &each
            + input.range(&each))
        .flat()?;
        let order = |x: Term<'t>| x.gather(0, rows);
        Ok(Weights {
            input: order(input),
            hidden: order(hidden),
            input_bias: input_bias.map(order),
            hidden_bias: hidden_bias.map(order),
            peepholes: None,
            projection,
        })
    }

    fn step(call: &mut Call<'_, '_>) -> Result<Made> {
        let ((cell, state, gates), biases) = (
            cell(call)?,
            [
                call.optional_tensor("b_ih")?,
                call.optional_tensor("b_hh")?,
                None,
            ],
        );
        let operands = [call.input()?, call.tensor("w_ih")?, call.tensor("w_hh")?];
        if state.len() != 1 + usize::from(cell.kind == Kind::Lstm) {
            return Err(Error::damaged("its state does not fit"));
        }
        call.gives_all(operands, &|[x, input, hidden]| {
            let weights = weights([input, hidden], biases.map(|id| x.maybe(id)), gates)?;
            cell.step(
                x.linear(weights.input, weights.input_bias),
                &x.all(&state),
                &weights,
            )
        })
    }

    fn layers(call: &mut Call<'_, '_>) -> Result<Made> {
        if call.is("train")? && call.float("dropout")? > Some(0.0) {
            return Err(training_mode("an active dropout", call.place.module));
        }
        let ((cell, state, gates), x, parameters) =
            (cell(call)?, call.input()?, call.tensors("params")?);
        let (directions, time, has_biases) = (
            1 + usize::from(call.is("bidirectional")?),
            usize::from(call.is("batch_first")?),
            call.is("has_biases")?,
        );
        let each = parameters.len().checked_div(
            call.count("num_layers")
                .required()?
                .saturating_mul(directions),
        );
        let each = each.filter(|&each| {
            each >= if has_biases { 4 } else { 2 }
                && parameters.len().is_multiple_of(each * directions)
        });
        let each = each.ok_or_else(|| Error::damaged("its weights do not fit its layers"))?;
        call.gives_all([x], &|[mut x]| {
            let (mut outputs, mut last) = (Vec::new(), vec![Vec::new(); state.len()]);
            for (at, own) in x.all(&parameters).chunks(each).enumerate() {
                let optional = [
                    has_biases.then(|| own[2]),
                    has_biases.then(|| own[3]),
                    (each % 2 == 1).then(|| own[each - 1]),
                ];
                let first = x
                    .all(&state)
                    .into_iter()
                    .map(|all| all.at(0, at).map(Some))
                    .collect::<Result<Vec<_>>>()?;
                let walk = Walk {
                    time,
                    backwards: at % directions == 1,
                    lengths: None,
                };
                let results = cell.run(
                    x,
                    &first,
                    &weights([own[0], own[1]], optional, gates)?,
                    walk,
                )?;
                last.iter_mut()
                    .zip(&results[1..])
                    .for_each(|(all, &state)| all.push(state));
                outputs.push(results[0]);
                if outputs.len() == directions {
                    x = Term::concat(&std::mem::take(&mut outputs), 2)?;
                }
            }
            [Ok(x)]
                .into_iter()
                .chain(last.iter().map(|states| Term::stack(states, 0)))
                .collect()
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::compose::recurrent::{Activation, Cell, Kind, Walk, Weights, activation, custom};
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("RNN", "linear scan", |c| layer(c, Kind::Plain)),
        ("LSTM", "linear scan", |c| layer(c, Kind::Lstm)),
        ("GRU", "linear scan", |c| {
            let resets_late = c.flag("linear_before_reset", false)?;
            layer(c, Kind::Gru { resets_late })
        }),
    ];

    /// The functions that `names` name. Each takes the next of `alphas` and `betas` if it has such a parameter.
    pub fn activations(
        names: &[String],
        [alphas, betas]: [Vec<f32>; 2],
    ) -> Result<Vec<Activation>> {
        let (mut alphas, mut betas) = (alphas.into_iter(), betas.into_iter());
        let (mut alpha, mut beta) = (
            |default: f32| alphas.next().unwrap_or(default),
            |default: f32| betas.next().unwrap_or(default),
        );
        let function = |name: &String| {
            Ok(match name.to_lowercase().as_str() {
                "relu" => activation(Op::Clamp(Clamp::RELU)),
                "clip" => activation(Op::Clamp(Clamp {
                    min: alpha(f32::NEG_INFINITY),
                    max: beta(f32::INFINITY),
                })),
                "tanh" => activation(Op::Unary(Unary::Tanh)),
                "sigmoid" => activation(Op::Unary(Unary::Sigmoid)),
                "softplus" => activation(Op::Unary(Unary::Softplus)),
                "hardswish" => activation(Op::Unary(Unary::Hardswish)),
                "leakyrelu" => activation(Op::Unary(Unary::LeakyRelu(alpha(0.01)))),
                "elu" => activation(Op::Unary(Unary::Elu(alpha(1.0)))),
                "softsign" => custom(|x| x / (x.abs() + 1.0)),
                "thresholdedrelu" => {
                    let least = f64::from(alpha(1.0));
                    custom(move |x| x.only(x.gt(least), 0))
                }
                "hardsigmoid" => {
                    let [a, b] = [alpha(0.2), beta(0.5)].map(f64::from);
                    custom(move |x| (x * a + b).op(Op::Clamp(Clamp { min: 0.0, max: 1.0 }), &[]))
                }
                "affine" => {
                    let [a, b] = [alpha(1.0), beta(0.0)].map(f64::from);
                    custom(move |x| x * a + b)
                }
                "scaledtanh" => {
                    let [a, b] = [alpha(1.0), beta(1.0)].map(f64::from);
                    custom(move |x| (x * b).map(Unary::Tanh) * a)
                }
                _ => return refuse(format!("the activation `{name}` is not supported")),
            })
        };
        names.iter().map(function).collect()
    }

    pub fn layer(call: &mut Call<'_, '_>, kind: Kind) -> Made {
        call.ignore("hidden_size");
        let directions: &[bool] = call.choice(
            "direction",
            &[
                ("forward", &[false][..]),
                ("reverse", &[true]),
                ("bidirectional", &[false, true]),
            ],
        )?;
        let (time, optional) = (
            usize::from(call.flag("layout", false)?),
            [3, 4, 5, 6, 7].map(|at| call.optional(at)),
        );
        let usual = Cell {
            clip: call.optional_float("clip")?,
            is_coupled: call.flag("input_forget", false)?,
            ..Cell::new(kind)
        };
        let parameters = [
            call.float_list("activation_alpha")?,
            call.float_list("activation_beta")?,
        ]
        .map(Option::unwrap_or_default);
        let functions = activations(&call.texts("activations")?, parameters)?;
        call.gives_all(
            [call.input(0)?, call.input(1)?, call.input(2)?],
            &|[x, input, hidden]| {
                let ([biases, lengths, h, c, peepholes], mut results) =
                    (optional.map(|id| x.maybe(id)), Vec::new());
                for (at, &backwards) in directions.iter().enumerate() {
                    let own = |all: Option<Term<'_>>, axis| {
                        all.map(|all| all.at(axis, at).map(|it| x.of(it.id)))
                            .transpose()
                    };
                    let biases = own(biases, 0)?.map(Term::parts::<2>).transpose()?;
                    let weights = Weights {
                        input: input.at(0, at)?,
                        hidden: hidden.at(0, at)?,
                        input_bias: biases.map(|both| both[0]),
                        hidden_bias: biases.map(|both| both[1]),
                        peepholes: own(peepholes, 0)?,
                        projection: None,
                    };
                    let given = functions
                        .chunks_exact(usual.activations.len())
                        .cycle()
                        .nth(at);
                    let cell = Cell {
                        activations: given.unwrap_or(&usual.activations).to_vec(),
                        ..usual.clone()
                    };
                    results.push(cell.run(
                        x,
                        &[own(h, time)?, own(c, time)?],
                        &weights,
                        Walk {
                            time,
                            backwards,
                            lengths,
                        },
                    )?);
                }
                let joined = |at: usize| {
                    Term::stack(
                        &Vec::from_iter(results.iter().map(|own| own[at])),
                        time + usize::from(at == 0),
                    )
                };
                (0..results[0].len()).map(joined).collect()
            },
        )
    }
}
