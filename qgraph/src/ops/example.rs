//! Small cases of each operator.

use crate::{DType, Dim, Element, Graph, Op, Result, Tensor};

/// An operator on some operands.
#[derive(Clone, Debug)]
pub struct Example {
    /// The operator.
    pub op: Op,
    /// Each operand, and whether it is a constant.
    pub operands: Vec<(Tensor, bool)>,
    /// The result, where it was worked out by hand.
    pub expected: Option<Tensor>,
}

pub(super) fn example(op: Op) -> Example {
    Example {
        op,
        operands: Vec::new(),
        expected: None,
    }
}

impl Example {
    /// Adds an input of arbitrary floats.
    pub(super) fn on(self, shape: &[usize]) -> Self {
        self.on_type(DType::F32, shape)
    }

    /// Adds an input of arbitrary elements. As numbers they lie between -4 and 4.
    pub(super) fn on_type(self, to: DType, shape: &[usize]) -> Self {
        let step = 37 + 6 * self.operands.len();
        let value = |at: usize| (at * step % 101) as f32 / 13.0 - 3.9;
        let floats = Tensor::new(shape, (1..=shape.iter().product()).map(value).collect());
        let whole = |x: Tensor| Op::Cast { to: DType::I32 }.evaluate(&[&x]);
        let numbers = floats.and_then(|x| if to == DType::F32 { Ok(x) } else { whole(x) });
        self.adding(numbers.and_then(|x| Op::Cast { to }.evaluate(&[&x])))
    }

    /// Adds an input with these elements.
    pub(super) fn given<T: Element>(self, shape: &[usize], values: &[T]) -> Self {
        self.adding(Tensor::new(shape, values.to_vec()))
    }

    /// Makes the last operand a constant.
    pub(super) fn fixed(mut self) -> Self {
        self.operands.last_mut().expect("there is an operand").1 = true;
        self
    }

    /// States the result.
    pub(super) fn gives<T: Element>(mut self, shape: &[usize], values: &[T]) -> Self {
        self.expected =
            Some(Tensor::new(shape, values.to_vec()).expect("the values fill the shape"));
        self
    }

    fn adding(mut self, operand: Result<Tensor>) -> Self {
        self.operands
            .push((operand.expect("the values fill the shape"), false));
        self
    }

    /// A graph of the operator alone, and its inputs.
    pub fn graph(&self) -> Result<(Graph, Vec<Tensor>)> {
        let (mut graph, mut ids, mut inputs) = (Graph::new(), Vec::new(), Vec::new());
        for (at, (tensor, is_constant)) in self.operands.iter().enumerate() {
            let name = format!("x{at}");
            inputs.extend((!is_constant).then(|| tensor.clone()));
            ids.push(match is_constant {
                true => graph.add_constant(&name, tensor.clone()),
                false => graph.add_input(&name, tensor.dtype(), Dim::shape(tensor.shape()))?,
            });
        }
        // An archive of no inputs is no file.
        if inputs.is_empty() {
            graph.add_input("unread", DType::F32, Dim::shape(&[1]))?;
            inputs.push(Tensor::new([1], vec![0f32])?);
        }
        let result = graph.add_node(self.op.name(), "", self.op.clone(), &ids)?;
        graph.add_output("y", result)?;
        Ok((graph, inputs))
    }
}
