//! Control flow, and the tuples in which a node gives several results.
//!
//! A tuple is an ordinary value, so every pass and format treats a node with several results as any other.

use super::*;
use crate::{Graph, Value};

family! {
    /// Its inputs, of any types, as one value: their bytes in order, as `u8[n]`.
    Tuple "tuple",
    /// One of the values in a tuple.
    Item "item" {
        /// Its position.
        index: usize,
        /// The type and the shape of each.
        types: Vec<(DType, Vec<Dim>)>,
    },
    /// The result of its first subgraph if its first input, one bool, holds, and else that of the second. Both
    /// take all its inputs and give one type and shape. They stay in float.
    If "if" {
        /// The two.
        #[serde(skip)]
        subgraphs: Vec<Body>,
    },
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
        let fits = tuple.shape == [bytes(self.types.iter().map(borrowed))?];
        let item = self.types.get(*self.index).filter(|_| fits).cloned();
        item.ok_or_else(|| invalid!("{:?} is no tuple with such an item", tuple.shape))
    }

    fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
        let start = types::known(&bytes(self.types[..*self.index].iter().map(borrowed))?)? as usize;
        let highest = if result.dtype == DType::Bool {
            1
        } else {
            u8::MAX
        };
        kernel::<u8, u8>(move |x, y| {
            y.iter_mut()
                .zip(&x(0)[start..])
                .for_each(|(y, x)| *y = highest.min(*x))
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
            Self::If { subgraphs } => subgraphs,
            _ => &[],
        }
    }

    /// The same, to be replaced; `None` if it takes none.
    #[doc(hidden)]
    pub fn subgraphs_mut(&mut self) -> Option<&mut Vec<Body>> {
        match self {
            Self::If { subgraphs } => Some(subgraphs),
            _ => None,
        }
    }

    /// Rebuilds its subgraphs on these operands, and so checks them.
    pub(crate) fn apply_subgraphs(&mut self, operands: &[&Value]) -> Result<()> {
        for body in self.subgraphs_mut().into_iter().flatten() {
            *body = body.applied_to(&Body::numbered(operands.len()), operands)?;
        }
        Ok(())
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
