//! Recurrent layers. One linear layer takes the inputs of all steps, and a scan does the rest.

use qgraph::Clamp;
use qgraph::ops::Role;

use super::*;

/// The gates lie in ONNX's order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Plain,
    /// Input, output and forget gates, and the candidate.
    Lstm,
    /// Update and reset gates, and the candidate. The reset gate applies before the recurrent weight, or after it.
    Gru {
        resets_late: bool,
    },
}

pub(crate) type Activation = std::rc::Rc<dyn for<'t> Fn(Term<'t>) -> Term<'t>>;

pub(crate) fn activation(op: Op) -> Activation {
    custom(move |x| x.op(op.clone(), &[]))
}

pub(crate) fn custom(function: impl for<'t> Fn(Term<'t>) -> Term<'t> + 'static) -> Activation {
    std::rc::Rc::new(function)
}

#[derive(Clone)]
pub(crate) struct Cell {
    pub kind: Kind,
    /// For the gates, the candidate and an LSTM's output. A plain cell has only the first.
    pub activations: Vec<Activation>,
    /// A limit on the size of their arguments.
    pub clip: Option<f32>,
    /// Whether an LSTM forgets as much as it takes in.
    pub is_coupled: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Weights<'t> {
    pub input: Term<'t>,
    pub hidden: Term<'t>,
    pub input_bias: Option<Term<'t>>,
    pub hidden_bias: Option<Term<'t>>,
    pub peepholes: Option<Term<'t>>,
    /// Takes an LSTM's output to fewer channels.
    pub projection: Option<Term<'t>>,
}

/// How a sequence is gone through.
#[derive(Clone, Copy)]
pub(crate) struct Walk<'t> {
    /// 0, or 1 if the batch comes first.
    pub time: usize,
    pub backwards: bool,
    /// The steps of each sample.
    pub lengths: Option<Term<'t>>,
}

impl Cell {
    pub fn new(kind: Kind) -> Self {
        let functions = match kind {
            Kind::Plain => &[Unary::Tanh][..],
            Kind::Gru { .. } => &[Unary::Sigmoid, Unary::Tanh],
            Kind::Lstm => &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
        };
        let activations = functions
            .iter()
            .map(|&function| activation(Op::Unary(function)))
            .collect();
        Self {
            kind,
            activations,
            clip: None,
            is_coupled: false,
        }
    }

    fn activate<'t>(&self, which: usize, x: Term<'t>) -> Term<'t> {
        self.activations[which](
            self.clip
                .filter(|_| which < 2)
                .map_or(x, |max| x.op(Op::Clamp(Clamp { min: -max, max }), &[])),
        )
    }

    /// The next state, from the input's share of the gates.
    pub fn step<'t>(
        &self,
        gates: Term<'t>,
        state: &[Term<'t>],
        weights: &Weights<'t>,
    ) -> Result<Vec<Term<'t>>> {
        let (h, last) = (state[0], gates.last());
        let recurrent = || h.linear(weights.hidden, weights.hidden_bias);
        Ok(match self.kind {
            Kind::Plain => vec![self.activate(0, recurrent() + gates)],
            Kind::Gru { resets_late } => {
                let (two, three) = (h.len(last)?.mul(&2.into())?, gates.len(last)?);
                let rows = |x: Term<'t>, from: &Dim, to: &Dim| {
                    x.linear(
                        weights.hidden.slice(0, from, to),
                        weights.hidden_bias.map(|bias| bias.slice(0, from, to)),
                    )
                };
                let all = if resets_late {
                    recurrent()
                } else {
                    rows(h, &0.into(), &two)
                };
                let [update, reset] = self
                    .activate(0, all.slice(last, 0, &two) + gates.slice(last, 0, &two))
                    .parts()?;
                let memory = if resets_late {
                    reset * all.slice(last, &two, &three)
                } else {
                    rows(reset * h, &two, &three)
                };
                let candidate = self.activate(1, memory + gates.slice(last, two, three));
                vec![(h - candidate) * update + candidate]
            }
            Kind::Lstm => {
                let (sums, c) = (recurrent() + gates, state[1]);
                let [input, output, forget, candidate] = sums.parts()?;
                let peepholes = weights.peepholes.map(Term::parts::<3>).transpose()?;
                let [input, output, forget] = match peepholes {
                    Some([a, _, b]) => [
                        self.activate(0, input + a * c),
                        output,
                        self.activate(0, forget + b * c),
                    ],
                    None => self
                        .activate(0, sums.slice(last, 0, c.len(last)?.mul(&3.into())?))
                        .parts()?,
                };
                let c = if self.is_coupled { 1.0 - input } else { forget } * c
                    + input * self.activate(1, candidate);
                let h = self.activate(2, c)
                    * peepholes.map_or(output, |[_, peephole, _]| {
                        self.activate(0, output + peephole * c)
                    });
                vec![
                    weights
                        .projection
                        .map_or(h, |projection| h.linear(projection, None)),
                    c,
                ]
            }
        })
    }

    /// The output of each step, laid out like `x`, and then the last state. A missing first state is zeros.
    pub fn run<'t>(
        &self,
        x: Term<'t>,
        first: &[Option<Term<'t>>],
        weights: &Weights<'t>,
        walk: Walk<'t>,
    ) -> Result<Vec<Term<'t>>> {
        let Walk {
            time,
            backwards,
            lengths,
        } = walk;
        let (shape, [rows, width]) = (x.dims::<3>()?, weights.hidden.dims()?);
        let (steps, batch) = (&shape[time], &shape[1 - time]);
        let in_order = |x: Term<'t>| if backwards { x.flip(time) } else { x };
        let gates = in_order(x.linear(weights.input, weights.input_bias));
        let is_live = lengths
            .map(|lengths| {
                Ok::<_, Error>(
                    x.range(steps)
                        .along(time, 3)?
                        .lt(lengths.long().along(1 - time, 3)?),
                )
            })
            .transpose()?;

        // Zeros are made anew, so that it shows where they hold the samples.
        let widths = if self.kind == Kind::Lstm {
            vec![width.clone(), rows.floor_div(4)?]
        } else {
            vec![width.clone()]
        };
        let total = widths
            .iter()
            .try_fold(Dim::number(0), |sum, width| sum.add(width))?;
        let zeros = |width: &Dim| x.like(0).expand(dims![batch, width]);
        let given = |at: usize| {
            first
                .get(at)
                .copied()
                .flatten()
                .filter(|state| !state.is_zero())
        };
        let state = match (0..widths.len()).any(|at| given(at).is_some()) {
            true => Term::concat(
                &Vec::from_iter(widths.iter().enumerate().map(|(at, width)| {
                    given(at).map_or_else(|| zeros(width), |it| it.reshape(dims![batch, width]))
                })),
                1,
            )?,
            false => zeros(&total),
        };
        fn parts<'i>(state: Term<'i>, [width, total]: [&Dim; 2]) -> Vec<Term<'i>> {
            let last = state.last();
            if width == total {
                vec![state]
            } else {
                vec![state.slice(last, 0, width), state.slice(last, width, total)]
            }
        }
        let optional = [
            weights.hidden_bias,
            weights.peepholes,
            weights.projection,
            is_live.map(in_order),
        ];
        let operands = Vec::from_iter(
            [gates, weights.hidden]
                .into_iter()
                .chain(optional.into_iter().flatten()),
        );
        let states = x.scan(steps, &[state], &operands, &|given| {
            let (&[state, round, gates, hidden], rest) =
                given.split_first_chunk().expect("they were passed");
            let mut rest = rest.iter().copied();
            let [hidden_bias, peepholes, projection, is_live] =
                optional.map(|it| it.and_then(|_| rest.next()));
            let weights = Weights {
                input: hidden,
                input_bias: None,
                hidden,
                hidden_bias,
                peepholes,
                projection,
            };
            let next = Term::concat(
                &self.step(
                    gates.gather(time, round),
                    &parts(state, [&width, &total]),
                    &weights,
                )?,
                1,
            )?;
            Ok(vec![is_live.map_or(next, |is_live| {
                next.only(is_live.gather(time, round), state)
            })])
        })?[0];
        let outputs = in_order(parts(states, [&width, &total])[0].moved(0, time));
        let last = parts(states.at(0, steps.plus(-1)?)?, [&width, &total]);
        Ok([
            vec![is_live.map_or(outputs, |is_live| outputs.only(is_live, 0))],
            last,
        ]
        .concat())
    }
}

impl Term<'_> {
    fn is_zero(self) -> bool {
        self.look(|graph| {
            let mut id = self.id;
            while let Some(node) = graph
                .producer(id)
                .filter(|node| node.op.role() == Role::Movement)
            {
                if matches!(node.op, Op::Concat { .. } | Op::Pad { .. }) {
                    return false;
                }
                id = node.inputs[0];
            }
            graph
                .constant(id)
                .is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0))
        })
    }
}
