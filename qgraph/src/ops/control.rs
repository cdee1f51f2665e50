//! Control flow, and the tuples in which a node gives several results.
//!
//! A tuple is an ordinary value, so every pass and format treats a node with several results as any other.

use super::*;
use crate::{Graph, Value, ValueId};

family! {
    /// Its inputs, of any types, as one value: their bytes in order, as `u8[n]`.
    Tuple "tuple",
    /// One of the values in a tuple, or in each of a stack of tuples.
    Item "item" {
        /// Its position.
        index: usize,
        /// The type and the shape of each.
        types: Vec<(DType, Vec<Dim>)>,
    },
    /// The result of its first subgraph if its first input, one bool, holds, and else that of the second. Both
    /// take all its inputs and give one type and shape. Layers in any subgraph are scaled at run time.
    If "if" {
        /// The two.
        #[serde(skip)]
        subgraphs: Vec<Body>,
    },
    /// Its first input is a state. As long as its first subgraph gives true, the second gives the next state.
    /// Both take the state and the other inputs, and the result is the last state. Over 2^20 rounds are an error.
    While "while" {
        /// The condition and the step.
        #[serde(skip)]
        subgraphs: Vec<Body>,
    },
    /// Its first input is a state, and its second an i64 without axes that grows by 1 in each round. Its subgraph
    /// takes these and the other inputs, and gives the next state. The result stacks the state after each round.
    Scan "scan" {
        /// The number of rounds.
        count: Dim,
        /// The step.
        #[serde(skip)]
        subgraphs: Vec<Body>,
    },
}

/// Repeats `round` until it gives false.
pub fn repeat(mut round: impl FnMut() -> Result<bool>) -> Result<()> {
    const MOST_ROUNDS: usize = 1 << 20;
    for _ in 0..=MOST_ROUNDS {
        if !round()? {
            return Ok(());
        }
    }
    Err(invalid!(
        "its loop has not ended after {MOST_ROUNDS} rounds; check the inputs that its condition reads"
    ))
}

/// The bytes that values of these types take.
fn bytes<'a>(mut types: impl Iterator<Item = Type<'a>>) -> Result<Dim> {
    types.try_fold(Dim::number(0), |sum, it| {
        sum.add(&Dim::product(it.shape)?.mul(&it.dtype.size().into())?)
    })
}

fn borrowed((dtype, shape): &Inferred) -> Type<'_> {
    Type {
        dtype: *dtype,
        shape,
    }
}

impl Operator for view::Tuple<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        ensure!(!inputs.is_empty(), "it has no inputs");
        Ok((DType::U8, vec![bytes(inputs.iter().copied())?]))
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let count = inputs.len();
        kernel::<u8, u8>(move |x, mut y| {
            for item in (0..count).map(x) {
                y.split_off_mut(..item.len())
                    .expect("it has room for all")
                    .copy_from_slice(item);
            }
        })
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Tuple)
                .given(&[1], &[-1i8])
                .given(&[], &[258])
                .gives(&[5], &[255u8, 2, 1, 0, 0]),
        ]
    }
}

impl Field for Vec<Inferred> {
    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.iter_mut().flat_map(|(_, shape)| shape).collect()
    }
}

impl Operator for view::Item<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [tuple] = takes(inputs, &[DType::U8])?;
        self.types
            .iter()
            .try_for_each(|(_, shape)| types::check_shape(shape))?;
        let stack = tuple
            .shape
            .strip_suffix(&[bytes(self.types.iter().map(borrowed))?]);
        let item = (self.types.get(*self.index).zip(stack))
            .map(|((dtype, shape), stack)| (*dtype, [stack, shape].concat()));
        item.ok_or_else(|| invalid!("{:?} is no tuple with such an item", tuple.shape))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let whole = inputs[0].shape[inputs[0].shape.len() - 1];
        let part = result.len() * result.dtype.size() / (inputs[0].len() / whole);
        let start = types::known(&bytes(self.types[..*self.index].iter().map(borrowed))?)? as usize;
        let highest = if result.dtype == DType::Bool {
            1
        } else {
            u8::MAX
        };
        kernel::<u8, u8>(move |x, y| {
            for (y, x) in y.chunks_mut(part).zip(x(0).chunks(whole)) {
                y.iter_mut()
                    .zip(&x[start..])
                    .for_each(|(y, x)| *y = highest.min(*x));
            }
        })
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        let item = Op::Item {
            index: 1,
            types: vec![(DType::I8, Dim::shape(&[1])), (DType::I32, Vec::new())],
        };
        vec![
            example(item)
                .given(&[5], &[255u8, 2, 1, 0, 0])
                .gives(&[], &[258]),
        ]
    }
}

impl Field for Vec<Body> {
    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.iter_mut().flat_map(Body::dims_mut).collect()
    }
}

impl Op {
    /// The graphs that it runs, each on all its inputs. The body of a user's operator is not among them.
    #[doc(hidden)]
    pub fn subgraphs(&self) -> &[Body] {
        match self {
            Self::If { subgraphs } | Self::While { subgraphs } | Self::Scan { subgraphs, .. } => {
                subgraphs
            }
            _ => &[],
        }
    }

    /// The same, to be replaced; `None` if it takes none.
    #[doc(hidden)]
    pub fn subgraphs_mut(&mut self) -> Option<&mut Vec<Body>> {
        match self {
            Self::If { subgraphs } | Self::While { subgraphs } | Self::Scan { subgraphs, .. } => {
                Some(subgraphs)
            }
            _ => None,
        }
    }

    /// Rebuilds its subgraphs on these operands, and so checks them.
    pub(crate) fn apply_subgraphs(&mut self, operands: &[&Value]) -> Result<()> {
        // What the operator itself reads or changes is an input inside, even if it starts as a constant.
        let own = 1 + usize::from(matches!(self, Self::Scan { .. }));
        for body in self.subgraphs_mut().into_iter().flatten() {
            let varying = Vec::from_iter(operands.iter().take(own).map(|&value| Value {
                constant: None,
                ..value.clone()
            }));
            let operands = Vec::from_iter(varying.iter().chain(operands.iter().skip(own).copied()));
            *body = body.applied_to(&Body::numbered(operands.len()), &operands)?;
            ensure!(
                !body.graph().has_op(|op| op.found_symbol().is_some()),
                "a size within it depends on the data"
            );
        }
        Ok(())
    }

    /// Those of its node's `inputs` that are not constants within its subgraphs.
    #[doc(hidden)]
    pub fn subgraph_inputs(&self, inputs: &[ValueId]) -> Vec<ValueId> {
        let body = &self.subgraphs()[0];
        let pairs = inputs.iter().zip(body.operands());
        pairs
            .filter(|(_, own)| body.graph().constant(**own).is_none())
            .map(|(&id, _)| id)
            .collect()
    }

    /// The operator with its subgraphs after a pass. They then hold their constants themselves, and it takes
    /// only the [`Op::subgraph_inputs`].
    #[doc(hidden)]
    pub fn map_subgraphs<E: From<crate::Error>>(
        &self,
        pass: impl Fn(&Graph) -> Result<Graph, E>,
    ) -> Result<Self, E> {
        let mut op = self.clone();
        for body in op.subgraphs_mut().into_iter().flatten() {
            *body = Body::new(pass(body.graph())?)?;
        }
        Ok(op)
    }
}

fn check_condition(dtype: DType, shape: &[Dim]) -> Result<()> {
    let is_single = shape.iter().all(|dim| dim.size() == Some(1));
    ensure!(
        dtype == DType::Bool && is_single,
        "its condition is {dtype}{shape:?}, not one bool"
    );
    Ok(())
}

/// The result of a subgraph, by its definition.
fn run(body: &Body, layouts: &[Layout], operands: &[&[u8]]) -> Result<Tensor> {
    let given = (body.operands().iter().zip(layouts).zip(operands))
        .filter(|((id, _), _)| body.graph().constant(**id).is_none());
    let inputs =
        given.map(|((_, it), bytes)| Tensor::from_le_bytes(it.dtype, &it.shape[..], bytes));
    Ok(body
        .graph()
        .evaluate(&inputs.collect::<Result<Vec<_>>>()?)?
        .remove(0))
}

impl Operator for view::If<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([condition, ..], [a, b]) = (inputs, &self.subgraphs[..]) else {
            return Err(invalid!("it takes a condition and two subgraphs"));
        };
        check_condition(condition.dtype, condition.shape)?;
        let [a, b] = [a, b].map(|body| (body.result().dtype, body.result().shape.clone()));
        ensure!(
            a == b,
            "one branch gives {}{:?}, and the other {}{:?}",
            a.0,
            a.1,
            b.0,
            b.1
        );
        Ok(a)
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let (branches, layouts) = (self.subgraphs.clone(), inputs.to_vec());
        Ok(Box::new(move |x, y| {
            y.copy_from_slice(run(&branches[usize::from(x[0][0] == 0)], &layouts, x)?.bytes());
            Ok(())
        }))
    }

    fn examples() -> Vec<Example> {
        let branch = |function| {
            let mut graph = Graph::new();
            graph.add_input("condition", DType::Bool, [])?;
            let x = graph.add_input("x", DType::F32, [2.into()])?;
            let y = graph.add_node("y", "", Op::Unary(function), &[x])?;
            graph.add_output("y", y).and(Body::new(graph))
        };
        let subgraphs = [Unary::Neg, Unary::Abs]
            .map(|function| branch(function).expect("it is valid"))
            .to_vec();
        let case = |holds| {
            example(Op::If {
                subgraphs: subgraphs.clone(),
            })
            .given(&[], &[holds])
            .given(&[2], &[-1f32, 2.])
        };
        vec![
            case(true).gives(&[2], &[1f32, -2.]),
            case(false).gives(&[2], &[1f32, 2.]),
        ]
    }
}

fn check_step(state: &Type, step: &Body) -> Result<()> {
    let Value { dtype, shape, .. } = step.result();
    ensure!(
        (state.dtype, state.shape) == (*dtype, shape),
        "a round changes its state from {}{:?} to {dtype}{shape:?}",
        state.dtype,
        state.shape
    );
    Ok(())
}

/// A subgraph on an i64 and any further ones, which combines the first with the last or with a number.
fn counting(inputs: usize, op: Op, number: Option<i64>) -> Body {
    let build = || {
        let mut graph = Graph::new();
        let ids = (0..inputs)
            .map(|at| graph.add_input(&at.to_string(), DType::I64, []))
            .collect::<Result<Vec<_>>>()?;
        let other = number.map_or(ids[inputs - 1], |number| {
            graph.add_constant("number", Tensor::scalar(number))
        });
        let y = graph.add_node("y", "", op, &[ids[0], other])?;
        graph.add_output("y", y).and(Body::new(graph))
    };
    build().expect("it is valid")
}

impl Operator for view::While<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([state, ..], [condition, step]) = (inputs, &self.subgraphs[..]) else {
            return Err(invalid!("it takes a state and two subgraphs"));
        };
        check_condition(condition.result().dtype, &condition.result().shape)?;
        check_step(state, step).map(|()| state.again())
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let (subgraphs, layouts) = (self.subgraphs.clone(), inputs.to_vec());
        Ok(Box::new(move |x, state| {
            state.copy_from_slice(x[0]);
            repeat(|| {
                let operands = [&[&*state], &x[1..]].concat();
                let goes_on = run(&subgraphs[0], &layouts, &operands)?.bytes() != [0];
                if goes_on {
                    let next = run(&subgraphs[1], &layouts, &operands)?;
                    state.copy_from_slice(next.bytes());
                }
                Ok(goes_on)
            })
        }))
    }

    fn examples() -> Vec<Example> {
        let subgraphs = vec![
            counting(1, Op::Compare(Compare::Less), Some(20)),
            counting(1, Op::Binary(Binary::Mul), Some(3)),
        ];
        let tripled = |from: i64, to: i64| {
            example(Op::While {
                subgraphs: subgraphs.clone(),
            })
            .given(&[], &[from])
            .gives(&[], &[to])
        };
        vec![tripled(1, 27), tripled(30, 30)]
    }
}

impl Operator for view::Scan<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let (
            [
                state,
                Type {
                    dtype: DType::I64,
                    shape: [],
                },
                ..,
            ],
            [step],
        ) = (inputs, &self.subgraphs[..])
        else {
            return Err(invalid!("it takes a state, a counter and a subgraph"));
        };
        check_step(state, step).map(|()| {
            (
                state.dtype,
                [std::slice::from_ref(self.count), state.shape].concat(),
            )
        })
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let (step, layouts) = (self.subgraphs[0].clone(), inputs.to_vec());
        Ok(Box::new(move |x, y| {
            let mut state = x[0];
            for (next, round) in y.chunks_mut(state.len()).zip(0..) {
                let counter = elements::<i64>(x[1])[0].wrapping_add(round).to_le_bytes();
                next.copy_from_slice(
                    run(&step, &layouts, &[&[state, &counter], &x[2..]].concat())?.bytes(),
                );
                state = next;
            }
            Ok(())
        }))
    }

    fn examples() -> Vec<Example> {
        let factorials = Op::Scan {
            count: 3.into(),
            subgraphs: vec![counting(2, Op::Binary(Binary::Mul), None)],
        };
        vec![
            example(factorials)
                .given(&[], &[1i64])
                .given(&[], &[2i64])
                .fixed()
                .gives(&[3], &[2i64, 6, 24]),
        ]
    }
}
