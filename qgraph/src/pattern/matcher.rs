//! Finding a pattern. Each node is tried once as its result, with no backtracking, so the time is
//! linear in the graph.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::shapes::Shapes;
use super::{DeclineReason, Declined, Match, Matches, Pattern, Step, Test};
use crate::custom::Link;
use crate::ops::Role;
use crate::{Attributes, Graph, Integer, Node, Op, ValueId};

impl Pattern {
    /// Every place in `graph` that has this form. Of two that overlap, the earlier is found.
    pub fn find(&self, graph: &Graph) -> Matches {
        let _environment = qkernels::FloatEnvironment::standard();
        let mut uses = Uses::new(graph);
        let mut matches = Matches::default();
        for result in graph.nodes().iter().map(Node::output) {
            let mut attempt = Attempt::new(self, graph, result);
            if attempt.run().is_none() || attempt.nodes.is_empty() {
                continue;
            }
            let mistake = attempt.mistake.take();
            let found = attempt.into_match();
            match mistake.map_or_else(|| uses.claim(&found), Err) {
                Ok(()) => matches.found.push(found),
                Err(reason) => matches.declined.push(Declined {
                    layer: match found.module.is_empty() {
                        true => graph.value(result).name.clone(),
                        false => found.module,
                    },
                    reason,
                }),
            }
        }
        matches
    }

    /// The match that gives `result`, for a pass: of qlower's own operators, whoever else reads them.
    pub(crate) fn at(&self, graph: &Graph, result: ValueId) -> Option<Match> {
        let mut attempt = Attempt::new(self, graph, result);
        attempt.run()?;
        let mut nodes = attempt.nodes.iter().filter_map(|&id| graph.producer(id));
        nodes
            .all(|node| node.op.as_custom().is_none())
            .then(|| attempt.into_match())
    }
}

/// A value of the graph, or one within the integer operator that gives it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot(ValueId, Stage);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Whole,
    Clamped,
    Computed,
    /// The real value of an operand.
    Operand(usize),
}

/// One try of a pattern.
struct Attempt<'a> {
    pattern: &'a Pattern,
    graph: &'a Graph,
    result: ValueId,
    nodes: BTreeSet<ValueId>,
    wildcards: BTreeMap<&'a str, ValueId>,
    attributes: Attributes,
    links: BTreeMap<String, Link>,
    mistake: Option<DeclineReason>,
}

impl<'a> Attempt<'a> {
    fn new(pattern: &'a Pattern, graph: &'a Graph, result: ValueId) -> Self {
        Self {
            pattern,
            graph,
            result,
            nodes: BTreeSet::new(),
            wildcards: BTreeMap::new(),
            attributes: Attributes::new(),
            links: BTreeMap::new(),
            mistake: None,
        }
    }

    fn run(&mut self) -> Option<()> {
        let steps = &self.pattern.steps;
        let mut pending = vec![(steps.len() - 1, Spot(self.result, Stage::Whole))];
        let mut placed: BTreeMap<usize, Vec<Spot>> = BTreeMap::new();
        while let Some((index, spot)) = pending.pop() {
            let step = &steps[index];
            let Test::Op { name, custom } = &step.test else {
                self.leaf(step, spot)?;
                continue;
            };
            let (spot, op, inputs) = self.operator_at(spot, name)?;
            let named = op.name() == name || (name == "clamp" && matches!(*op, Op::Clamp(_)));
            (named && custom.is_none_or(|custom| custom == op.as_custom().is_some()))
                .then_some(())?;
            let places = placed.entry(index).or_default();
            if places.contains(&spot) {
                continue;
            }
            // One dequantize in the pattern may be one for each reader in the graph.
            (places.is_empty() || is_shared_freely(&op)).then_some(())?;
            places.push(spot);

            let left_out = step.inputs.get(inputs.len()..)?;
            (left_out
                .iter()
                .all(|&input| steps[input].test == Test::Optional))
            .then_some(())?;
            self.check_attributes(step, &op, self.shapes_at(spot), index + 1 == steps.len())?;
            self.nodes.insert(spot.0);
            pending.extend(step.inputs.iter().copied().zip(inputs));
        }
        Some(())
    }

    fn leaf(&mut self, step: &'a Step, Spot(owner, stage): Spot) -> Option<()> {
        let id = match stage {
            Stage::Whole => owner,
            Stage::Operand(position) => self.graph.producer(owner)?.inputs[position],

            Stage::Clamped | Stage::Computed => return None,
        };
        let constant = self.graph.constant(id);
        let fits = match &step.test {
            Test::Equal(wanted) => return (constant?.data() == wanted.data()).then_some(()),
            Test::Constant => constant.is_some(),
            _ => true,
        };
        (fits && *self.wildcards.entry(&step.name).or_insert(id) == id).then_some(())
    }

    /// The operator that gives a spot, where it is, and its operands. The conversions within an
    /// integer operator are passed over unless one is `wanted`.
    fn operator_at(&self, mut spot: Spot, wanted: &str) -> Option<(Spot, Cow<'a, Op>, Vec<Spot>)> {
        loop {
            let (Spot(id, stage), node) = (spot, self.graph.producer(spot.0)?);
            let whole = |&input: &ValueId| Spot(input, Stage::Whole);
            let Op::Integer(integer) = &node.op else {
                let inputs = node.inputs.iter().map(whole).collect();
                return Some((spot, Cow::Borrowed(&node.op), inputs));
            };
            let clamped = match integer.follower() {
                Some(_) => Spot(id, Stage::Clamped),
                None => Spot(id, Stage::Computed),
            };
            let (op, next) = match stage {
                Stage::Whole => {
                    let grid = integer.output.as_ref().filter(|_| wanted == "quantize");
                    (grid.cloned().map(Op::Quantize), clamped)
                }
                Stage::Clamped => (integer.follower(), Spot(id, Stage::Computed)),
                Stage::Computed if integer.op == Op::Identity && wanted != "identity" => {
                    // A change of grid cannot be taken for one of its two halves.
                    (wanted == "dequantize").then_some(())?;
                    self.nodes.contains(&id).then_some(())?;
                    (None, Spot(id, Stage::Operand(0)))
                }
                Stage::Computed => {
                    let inputs = (0..node.inputs.len()).map(|at| Spot(id, Stage::Operand(at)));
                    return Some((spot, Cow::Borrowed(&integer.op), inputs.collect()));
                }
                Stage::Operand(position) => {
                    let op = conversion(integer, position).filter(|op| op.name() == wanted);
                    (op, whole(&node.inputs[position]))
                }
            };
            match op {
                Some(op) => return Some((spot, Cow::Owned(op), vec![next])),
                None => spot = next,
            }
        }
    }

    fn shapes_at(&self, Spot(id, stage): Spot) -> Shapes<'a> {
        let node = self.graph.producer(id);
        let input = |position| node.and_then(|node| node.inputs.get(position)).copied();
        let (operand, result) = match stage {
            Stage::Operand(position) => (input(position), input(position)),
            Stage::Whole if !node.is_some_and(|node| matches!(node.op, Op::Integer(_))) => {
                (input(0), None)
            }
            Stage::Computed => (input(0), None),
            Stage::Whole | Stage::Clamped => (None, None),
        };
        let shape = |other: Option<ValueId>| &self.graph.value(other.unwrap_or(id)).shape[..];
        Shapes {
            operand: shape(operand),
            result: shape(result),
        }
    }

    fn check_attributes(
        &mut self,
        step: &Step,
        op: &Op,
        shapes: Shapes<'_>,
        is_last: bool,
    ) -> Option<()> {
        if step.fixed.is_empty() && step.captured.is_empty() {
            return Some(());
        }
        let mut actual = op.attributes();
        let mut asked = step
            .fixed
            .keys()
            .chain(step.captured.iter().map(|(_, attribute)| attribute));
        let implied = |name: &String| Some((name.clone(), shapes.implied(op, name)?));
        actual.extend(asked.clone().filter_map(implied));
        if let Some(missing) = asked.find(|name| !actual.contains_key(*name)) {
            self.mistake = Some(DeclineReason::NoAttribute {
                op: op.name().into(),
                attribute: missing.clone(),
                available: actual.into_keys().collect(),
            });
            return Some(());
        }
        let mut fixed = step.fixed.iter();
        fixed
            .all(|(name, value)| actual[name].agrees_with(&shapes.resolved(op, name, value)))
            .then_some(())?;
        for (name, attribute) in &step.captured {
            let value = &actual[attribute];
            let first = (self.attributes.entry(name.clone())).or_insert_with(|| value.clone());
            first.agrees_with(value).then_some(())?;
            let link = self.link(step, op, attribute, is_last);
            self.links.extend(link.map(|link| (name.clone(), link)));
        }
        Some(())
    }

    /// The grid at the pattern's border that an attribute belongs to, if it does.
    fn link(&self, step: &Step, op: &Op, attribute: &str, is_last: bool) -> Option<Link> {
        let (position, field) = match op {
            Op::Dequantize(_) => (Some(0), attribute),
            Op::Quantize(_) => (None, attribute),
            Op::Custom(custom) => {
                let link = custom.links.get(attribute)?;
                let position = |name| custom.operands().iter().position(|own| own == name);
                (link.operand.as_ref().and_then(position), &*link.field)
            }
            _ => return None,
        };
        let operand = match position {
            Some(position) => {
                let input = &self.pattern.steps[step.inputs[position]];
                Some(input.is_wildcard().then(|| input.name.clone())?)
            }
            None => is_last.then_some(None)?,
        };
        matches!(field, "scale" | "zero_point").then(|| Link {
            operand,
            field: field.into(),
        })
    }

    fn into_match(self) -> Match {
        let operand = |name: &String| Some((name.clone(), *self.wildcards.get(name.as_str())?));
        let nodes = self.nodes.iter().filter_map(|&id| self.graph.producer(id));
        let main = nodes
            .filter(|node| !node.module.is_empty())
            .min_by_key(|node| match node.op.in_float().role() {
                Role::Layer => 0,
                Role::Conversion => 2,
                _ => 1,
            });
        Match {
            result: self.result,
            operands: self.pattern.operands.iter().filter_map(operand).collect(),
            module: main.map(|node| node.module.clone()).unwrap_or_default(),
            nodes: self.nodes.into_iter().collect(),
            attributes: self.attributes,
            links: self.links,
        }
    }
}

/// How an integer operator takes an operand to real values.
fn conversion(integer: &Integer, position: usize) -> Option<Op> {
    let dynamic = integer.dynamic.and_then(|first| match position {
        0 => Some(first),
        _ => first.partner(&integer.op),
    });
    let grid = integer.inputs[position].clone().map(Op::Dequantize);
    grid.or(dynamic.map(Op::DynamicQuantize))
}

/// Quantizers give each reader its own copy of these, and passes merge the copies.
fn is_shared_freely(op: &Op) -> bool {
    matches!(op, Op::Dequantize(_) | Op::DynamicQuantize(_))
}

/// Who reads each value, and which nodes are taken by a match.
struct Uses<'a> {
    graph: &'a Graph,
    consumers: Vec<Vec<usize>>,
    outputs: BTreeSet<ValueId>,
    claimed: BTreeSet<ValueId>,
}

impl<'a> Uses<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            consumers: graph.consumers(),
            outputs: graph.outputs().iter().map(|output| output.value).collect(),
            claimed: BTreeSet::new(),
        }
    }

    /// Takes the nodes that replacing `found` would remove.
    fn claim(&mut self, found: &Match) -> Result<(), DeclineReason> {
        let graph = self.graph;
        let name = |id: ValueId| graph.value(id).name.clone();
        let mut removed = BTreeSet::from([found.result]);
        for &id in found.nodes.iter().rev().filter(|&&id| id != found.result) {
            let readers = self.consumers[id.index()].iter();
            let mut readers = readers.map(|&node| graph.nodes()[node].output());
            let is_operand = found.operands.iter().any(|operand| operand.1 == id);
            let reader = (readers.find(|reader| !removed.contains(reader)))
                .or(is_operand.then_some(found.result));
            if reader.is_none() && !self.outputs.contains(&id) {
                removed.insert(id);
            } else if !graph
                .producer(id)
                .is_some_and(|node| is_shared_freely(&node.op))
            {
                return Err(DeclineReason::UsedOutside {
                    value: name(id),
                    reader: reader.map(name),
                });
            }
        }
        if let Some(&id) = found.nodes.iter().find(|id| self.claimed.contains(id)) {
            return Err(DeclineReason::Overlaps { value: name(id) });
        }
        self.claimed.extend(removed);
        Ok(())
    }
}
