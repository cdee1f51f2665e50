//! Whether two models can be compared, and how their inputs and outputs line up.

use qgraph::{Graph, Tensor};

use crate::text::{count, shape};
use crate::{Error, Extent, Model, Port, Result, Session, SessionOptions, State, session};

pub(super) struct Pair<'a> {
    pub float: &'a Model,
    /// Always lowered.
    pub quantized: Model,
    /// Both models' graphs, with their bodies in the place of users' operators.
    pub float_graph: Graph,
    pub quantized_graph: Graph,
    was_lowered_here: bool,
    orders: Orders,
}

pub(super) struct Orders {
    /// For each input of the quantized model, the position of the float model's.
    inputs: Vec<usize>,
    /// For each output of the float model, the position of the quantized model's.
    outputs: Vec<usize>,
}

impl<'a> Pair<'a> {
    pub fn new(float: &'a Model, quantized: &Model) -> Result<Self> {
        let orders = check(float, quantized)?;
        let was_lowered_here = quantized.state() == State::Annotated;
        let quantized = match was_lowered_here {
            true => quantized.lower()?,
            false => quantized.clone(),
        };
        Ok(Self {
            float,
            float_graph: qgraph::inline(float.graph())?,
            quantized_graph: qgraph::inline(quantized.graph())?,
            quantized,
            was_lowered_here,
            orders,
        })
    }

    /// The float model's, and the quantized one's.
    pub fn sessions(&self, options: &SessionOptions) -> Result<[Session; 2]> {
        Ok([
            self.float.session(options)?,
            self.quantized.session(options)?,
        ])
    }

    /// The graph whose inputs say how samples are stacked for both models.
    pub fn batching(&self) -> &Graph {
        let same_order = self.orders.inputs.is_sorted();
        match self.quantized.fixed_batch().is_some() && same_order {
            true => self.quantized.graph(),
            false => self.float.graph(),
        }
    }

    /// The samples that each run must have; 0 if any number will do.
    pub fn fixed_samples(&self) -> usize {
        self.batching().samples_per_run().unwrap_or(0)
    }

    /// The graphs that take their inputs in the order of the data.
    pub fn same_inputs(&self) -> Vec<&Graph> {
        let quantized = self
            .orders
            .inputs
            .is_sorted()
            .then(|| self.quantized.graph());
        [self.float.graph()].into_iter().chain(quantized).collect()
    }

    pub fn quantized_inputs(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        pick(inputs, &self.orders.inputs)
    }

    pub fn in_float_order(&self, outputs: &[Tensor]) -> Vec<Tensor> {
        pick(outputs, &self.orders.outputs)
    }

    pub fn notices(&self, left_out: usize) -> Vec<String> {
        let mut notices = Vec::new();
        if self.was_lowered_here {
            notices.push(
                "the quantized model was lowered first: size and time are those of the result"
                    .into(),
            );
        }
        let fixed = self.quantized.fixed_batch().or(self.float.fixed_batch());
        notices.extend(
            session::state_notice(self.float_graph.state())
                .or(fixed.map(session::fixed_batch_notice)),
        );
        if left_out > 0 {
            notices.push(format!(
                "{left_out} of the samples were not used, as they do not fill the model's fixed batch"
            ));
        }
        notices
    }
}

fn pick(tensors: &[Tensor], positions: &[usize]) -> Vec<Tensor> {
    positions.iter().map(|&at| tensors[at].clone()).collect()
}

pub(super) fn check(float: &Model, quantized: &Model) -> Result<Orders> {
    let wrong_states = match [float, quantized].map(|model| model.state() == State::Float) {
        [true, false] => None,
        [false, true] => Some("they are in the wrong order; give the float model first"),
        [true, true] => Some("both are float; the second must come from `quantize` or `lower`"),
        [false, false] => Some("both are quantized; the first must be the float original"),
    };
    if let Some(reason) = wrong_states {
        return Err(not_comparable(reason));
    }
    let orders = Orders {
        inputs: order(&quantized.inputs(), &float.inputs()),
        outputs: order(&float.outputs(), &quantized.outputs()),
    };
    let inputs = [float.inputs(), quantized.inputs()];
    let outputs = [float.outputs(), quantized.outputs()];
    if !fit(&inputs[1], &inputs[0], &orders.inputs) {
        return Err(different("input", &inputs));
    }
    if !fit(&outputs[0], &outputs[1], &orders.outputs) {
        return Err(different("output", &outputs));
    }
    Ok(orders)
}

pub(super) fn not_comparable(reason: impl Into<String>) -> Error {
    Error::NotComparable {
        reason: reason.into(),
    }
}

/// By name where both use the same names. Two exporters of one model agree only on positions.
fn order(ports: &[Port], others: &[Port]) -> Vec<usize> {
    let namesake = |port: &Port| others.iter().position(|other| other.name == port.name);
    let by_name: Option<Vec<usize>> = ports.iter().map(namesake).collect();
    by_name.unwrap_or_else(|| (0..ports.len()).collect())
}

fn fit(ports: &[Port], others: &[Port], order: &[usize]) -> bool {
    let same_length = |pair: (&Extent, &Extent)| match pair {
        (Extent::Fixed(a), Extent::Fixed(b)) => a == b,
        _ => true,
    };
    let alike = |(port, &position): (&Port, &usize)| {
        let other = &others[position];
        (port.dtype, port.shape.len()) == (other.dtype, other.shape.len())
            && port.shape.iter().zip(&other.shape).all(same_length)
    };
    ports.len() == others.len() && ports.iter().zip(order).all(alike)
}

fn different(kind: &str, ports: &[Vec<Port>; 2]) -> Error {
    let [float, quantized] = ports.each_ref().map(|ports| {
        let describe = |p: &Port| format!("{:?} {} {}", p.name, p.dtype, shape(&p.shape));
        let list: Vec<String> = ports.iter().map(describe).collect();
        format!("{} ({})", count(ports.len(), kind), list.join(", "))
    });
    not_comparable(format!(
        "they are not a pair: the float one has {float}, and the quantized one {quantized}; \
         give the model that the second was made from"
    ))
}
