//! Formulas that graphs spell in many small layers, each as one layer with the same roundings.
//!
//! On a single token, starting a step takes longer than its arithmetic.

use qgraph::{Dim, Graph};
use qkernels::float::{Binary, RmsNorm, Unary};

use super::{Kind, Layer, Program, Region, SlotId};

pub(super) fn join(program: &mut Program, graph: &Graph) {
    let finder = Finder {
        program,
        graph,
        producers: program.private_producers(),
    };
    let formula = |layer| finder.rms_norm(layer).or_else(|| finder.rotary(layer));
    let found = Vec::from_iter(program.layers.iter().map(formula));
    for (layer, found) in program.layers.iter_mut().zip(found) {
        if let Some((operator, kind, inputs)) = found {
            (layer.operator, layer.kind, layer.inputs) = (operator.into(), kind, inputs);
        }
    }
}

/// What takes the place of a formula's last layer: its name, kind and inputs.
type Formula = (&'static str, Kind, Vec<SlotId>);

struct Finder<'a> {
    program: &'a Program,
    graph: &'a Graph,
    producers: Vec<Option<usize>>,
}

/// The operands of `layer` if it is `op`, in each order that gives its result.
fn operands(layer: Option<&Layer>, op: Binary) -> impl Iterator<Item = [SlotId; 2]> {
    let orders = if op == Binary::Div { 1 } else { 2 };
    let layer = layer.filter(|layer| matches!(layer.kind, Kind::Binary(own) if own == op));
    let both = layer.map(|layer| [0, 1].map(|at| [layer.inputs[at], layer.inputs[1 - at]]));
    both.into_iter().flatten().take(orders)
}

impl Finder<'_> {
    /// The layer that writes a slot which has a single reader.
    fn layer(&self, slot: SlotId) -> Option<&Layer> {
        Some(&self.program.layers[self.producers[slot]?])
    }

    fn shape(&self, slot: SlotId) -> &[Dim] {
        self.program.shape(self.graph, slot)
    }

    fn number(&self, slot: SlotId) -> Option<f32> {
        match self.program.slots[slot].constant.as_ref()?.as_slice()? {
            &[number] => Some(number),
            _ => None,
        }
    }

    fn operand_of(&self, slot: SlotId, function: Unary) -> Option<SlotId> {
        let layer = self.layer(slot)?;
        matches!(layer.kind, Kind::Unary(own) if own == function).then(|| layer.inputs[0])
    }

    fn rms_norm(&self, last: &Layer) -> Option<Formula> {
        let by_reciprocal = operands(Some(last), Binary::Mul).find_map(|[x, factor]| {
            let [one, root] = operands(self.layer(factor), Binary::Div).next()?;
            (self.number(one)? == 1.0).then_some((x, self.epsilon(x, root)?, false))
        });
        let by_division = || {
            let [x, root] = operands(Some(last), Binary::Div).next()?;
            Some((x, self.epsilon(x, root)?, true))
        };
        let (x, epsilon, divides) = by_reciprocal.or_else(by_division)?;
        let kind = Kind::RmsNorm(RmsNorm { epsilon, divides });
        (self.shape(x) == self.shape(last.output)).then(|| ("rms_norm", kind, vec![x]))
    }

    /// Where `root` is `sqrt(mean(x * x) + epsilon)` of each row.
    fn epsilon(&self, x: SlotId, root: SlotId) -> Option<f32> {
        let padded = self.layer(self.operand_of(root, Unary::Sqrt)?);
        operands(padded, Binary::Add).find_map(|[mean, epsilon]| {
            let mean = self.layer(mean)?;
            let Kind::Average(Region::Axes { axes, keep_dims }, None) = &mean.kind else {
                return None;
            };
            let is_of_rows = *keep_dims && *axes == [self.shape(x).len().checked_sub(1)?];
            let squares = operands(self.layer(mean.inputs[0]), Binary::Mul).next()?;
            (is_of_rows && squares == [x, x]).then_some(self.number(epsilon)?)
        })
    }

    fn rotary(&self, last: &Layer) -> Option<Formula> {
        let shape = self.shape(last.output);
        let factors = |product| operands(self.layer(product), Binary::Mul);
        let has_rows = |slot| self.shape(slot).last() == shape.last();
        operands(Some(last), Binary::Add).find_map(|[straight, crossed]| {
            let (x, sines) =
                factors(crossed).find_map(|[turned, sines]| Some((self.turned(turned)?, sines)))?;
            let [_, cosines] = factors(straight).find(|&[own, _]| own == x)?;
            (self.shape(x) == shape && has_rows(cosines) && has_rows(sines))
                .then(|| ("rotary", Kind::Rotary, vec![x, cosines, sines]))
        })
    }

    /// Where `slot` is the second half of each row of some value, negated, and then the first: that value.
    fn turned(&self, slot: SlotId) -> Option<SlotId> {
        let (both, (len, outer)) = (self.layer(slot)?, self.shape(slot).split_last()?);
        let (&Kind::Concat { axis: joined }, &[negated, first]) = (&both.kind, &both.inputs[..])
        else {
            return None;
        };
        let half = len.size()? / 2;
        let whole_of = |part: SlotId, from: usize| {
            let layer = self.layer(part)?;
            let Kind::Slice { axis, start, step } = &layer.kind else {
                return None;
            };
            let found = (
                *axis,
                start.size()?,
                *step,
                self.shape(part).last()?.size()?,
            );
            (found == (outer.len(), from, 1, half)).then(|| layer.inputs[0])
        };
        let x = whole_of(first, 0)?;
        let is_turned = whole_of(self.operand_of(negated, Unary::Neg)?, half)? == x;
        (is_turned && joined == outer.len() && self.shape(x) == self.shape(slot)).then_some(x)
    }
}
