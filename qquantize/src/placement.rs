//! Stage 2: which activations are rounded to 8 bits, and which of them share a grid.
//!
//! Every rounding costs accuracy, so a value is rounded only if a convolution or linear layer
//! reads it, or if it lies on a way from one such layer to the next, which would otherwise need a
//! detour through float. What comes before the first layer or after the last stays in float, and so
//! does what leads only to a layer that scales its input at run time.

use qgraph::{Binary, DType, Graph, Node, Op, ValueId};

use crate::equalize::groups::Groups;
use crate::recipe::{Precision, Precisions};
use crate::roles::{Role, is_concat, role, saturation};

/// Where a graph's values are rounded.
pub(crate) struct Placement {
    precisions: Precisions,
    /// By value: the number of its grid, if it is rounded.
    grids: Vec<Option<usize>>,
    /// By node: whether it works on codes.
    integer: Vec<bool>,
    /// By value: whether it is computed in float even where it is also rounded.
    float_too: Vec<bool>,
    /// By grid: the values that it has to cover.
    measured: Vec<Vec<ValueId>>,
    /// By grid: the range outside which its readers' results no longer change.
    saturation: Vec<[f32; 2]>,
    unrounded: Vec<ValueId>,
}

impl Placement {
    pub(crate) fn new(graph: &Graph, precisions: &Precisions) -> Self {
        let facts = Facts::new(graph, precisions);
        let demand = facts.demand();
        let mut groups = facts.groups(&demand);

        let mut count = 0;
        let mut number_of_group = vec![None; graph.values().len()];
        let mut grids = vec![None; graph.values().len()];
        for value in (0..grids.len()).filter(|&value| demand.rounded[value]) {
            grids[value] = Some(*number_of_group[groups.root(value)].get_or_insert_with(|| {
                count += 1;
                count - 1
            }));
        }
        let float_too = graph.values().iter().enumerate().map(|(index, value)| {
            facts.needs_floats[index] || value.producer.is_none_or(|node| !demand.integer[node])
        });
        let mut placement = Self {
            precisions: precisions.clone(),
            unrounded: facts.unrounded_convolutions(&demand),
            saturation: vec![[0.0; 2]; count],
            grids,
            float_too: float_too.collect(),
            integer: demand.integer,
            measured: vec![Vec::new(); count],
        };

        // A grid need not cover what only a selection reads: what that drops may be clipped.
        for id in graph.value_ids() {
            let Some(grid) = placement.grid(id) else {
                continue;
            };
            let uses_values = |&node: &usize| {
                let passes_on = facts.roles[node] == Role::Selection
                    && placement.integer[node]
                    && groups.root(graph.nodes()[node].output().index()) == groups.root(id.index());
                placement.reads_rounded(node, id) && !passes_on
            };
            let readers = facts.readers[id.index()].iter().copied();
            let users: Vec<usize> = readers.filter(uses_values).collect();
            if !users.is_empty() {
                placement.measured[grid].push(id);
            }
            for [low, high] in users.iter().map(|&at| saturation(&graph.nodes()[at].op)) {
                let widest = &mut placement.saturation[grid];
                *widest = [widest[0].min(low), widest[1].max(high)];
            }
        }
        placement
    }

    /// Whether a value is computed in float, even if it is also rounded.
    pub(crate) fn has_floats(&self, value: ValueId) -> bool {
        self.float_too[value.index()]
    }

    /// Whether a value's statistics decide a grid.
    pub(crate) fn is_measured(&self, value: ValueId) -> bool {
        self.grid(value)
            .is_some_and(|grid| self.measured[grid].binary_search(&value).is_ok())
    }

    /// The results of convolutions that are read unrounded. Other runtimes need a range for them.
    pub(crate) fn unrounded(&self) -> &[ValueId] {
        &self.unrounded
    }

    /// The range that a grid need not go beyond.
    pub(crate) fn saturation(&self, grid: usize) -> [f32; 2] {
        self.saturation[grid]
    }

    /// For each grid, the values whose statistics decide it.
    pub(crate) fn measured(&self) -> &[Vec<ValueId>] {
        &self.measured
    }

    /// The number of the grid that a value is rounded to, if it is.
    pub(crate) fn grid(&self, value: ValueId) -> Option<usize> {
        self.grids[value.index()]
    }

    /// Whether a node gets the rounded form of an operand. A float operator does only where there
    /// is no other, since asking for floats would take the operand's producer out of integers.
    pub(crate) fn reads_rounded(&self, node: usize, operand: ValueId) -> bool {
        let takes_codes = self.integer[node] && !self.precisions.is_dynamic(node);
        self.grid(operand).is_some() && (takes_codes || !self.float_too[operand.index()])
    }
}

/// What the graph's structure says, in tables by node or by value.
struct Facts<'a> {
    graph: &'a Graph,
    precisions: &'a Precisions,
    roles: Vec<Role>,
    readers: Vec<Vec<usize>>,
    is_output: Vec<bool>,
    /// Outputs, and what layers read that would gain nothing from their precision if it were rounded.
    needs_floats: Vec<bool>,
}

struct Demand {
    /// By value.
    rounded: Vec<bool>,
    /// By node.
    integer: Vec<bool>,
}

impl<'a> Facts<'a> {
    fn new(graph: &'a Graph, precisions: &'a Precisions) -> Self {
        let role = |(index, node)| match precisions.is_float(index) {
            true => Role::Float,
            false => role(graph, node),
        };
        let roles: Vec<Role> = graph.nodes().iter().enumerate().map(role).collect();
        let mut is_output = vec![false; graph.values().len()];
        for output in graph.outputs() {
            is_output[output.value.index()] = true;
        }
        let mut needs_floats = is_output.clone();
        for (index, node) in graph.nodes().iter().enumerate() {
            if precisions.of(index) != Precision::Fixed
                && crate::roles::role(graph, node) == Role::Layer
            {
                needs_floats[node.inputs[0].index()] = true;
            }
        }
        Self {
            graph,
            precisions,
            needs_floats,
            roles,
            readers: graph.consumers(),
            is_output,
        }
    }

    fn has_one_use(&self, value: ValueId) -> bool {
        self.readers[value.index()].len() == 1 && !self.is_output[value.index()]
    }

    fn activations(&self, node: &'a Node) -> impl Iterator<Item = ValueId> + use<'a> {
        let graph = self.graph;
        let operands = node.inputs.iter().copied();
        operands
            .filter(move |&id| graph.constant(id).is_none() && graph.value(id).dtype == DType::F32)
    }

    /// Whether a node is a smooth function of the result of a layer that is scaled at run time. On floats,
    /// that is rounded once after the function, and not before it too.
    fn follows_dynamic_layer(&self, node: &Node) -> bool {
        matches!(node.op, Op::Unary(_))
            && (self.graph.value(node.inputs[0]).producer)
                .is_some_and(|at| self.precisions.is_dynamic(at))
    }

    /// By node: whether it can give codes without rounding a value that only exists in float.
    fn can_give_codes(&self) -> Vec<bool> {
        let mut has_codes = vec![false; self.readers.len()];
        let nodes = || self.graph.nodes().iter().zip(&self.roles);
        for (index, (node, role)) in nodes().enumerate() {
            if *role == Role::Layer && !self.precisions.is_dynamic(index) {
                has_codes[node.inputs[0].index()] = true;
            }
        }
        let can_give = nodes().map(|(node, role)| {
            let mut operands = self.activations(node).map(|id| has_codes[id.index()]);
            let can = match role {
                Role::Layer => true,
                _ if self.follows_dynamic_layer(node) => false,
                Role::Selection if is_concat(node) => operands.any(|codes| codes),
                Role::Arithmetic | Role::Selection => operands.all(|codes| codes),
                _ => false,
            };
            let can = can && !self.needs_floats[node.output().index()];
            has_codes[node.output().index()] |= can;
            can
        });
        can_give.collect()
    }

    /// Goes from the last node to the first, asking for codes wherever a layer is waiting for them.
    fn demand(&self) -> Demand {
        let can_give_codes = self.can_give_codes();
        let mut rounded = vec![false; self.readers.len()];
        // Values that stay inside a fused operator: an integer operator reads them, unrounded.
        let mut fused = vec![false; self.readers.len()];
        let mut integer = vec![false; self.roles.len()];
        for (index, node) in self.graph.nodes().iter().enumerate().rev() {
            let result = node.output().index();
            let wanted = rounded[result] || fused[result];
            integer[index] = self.roles[index] == Role::Layer || (wanted && can_give_codes[index]);
            if !integer[index] || self.precisions.is_dynamic(index) {
                continue;
            }
            let unrounded = self.fused_operand(node, &can_give_codes);
            for operand in self.activations(node) {
                match Some(operand) == unrounded {
                    true => fused[operand.index()] = true,
                    false => rounded[operand.index()] = true,
                }
            }
        }
        Demand { rounded, integer }
    }

    /// The operand that `node` takes straight from its producer's arithmetic: that of an
    /// activation function, or the layer that is computed last into a residual add.
    fn fused_operand(&self, node: &Node, can_give_codes: &[bool]) -> Option<ValueId> {
        let made_by = |operand: ValueId, roles: &[Role]| {
            let producer = self.graph.value(operand).producer;
            self.has_one_use(operand)
                && producer.is_some_and(|at| can_give_codes[at] && roles.contains(&self.roles[at]))
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Clamp(_), &[operand]) => {
                made_by(operand, &[Role::Layer, Role::Arithmetic]).then_some(operand)
            }
            (Op::Binary(Binary::Add), &[a, b])
                if self.graph.value(a).shape == self.graph.value(b).shape
                    && self.graph.constant(a).or(self.graph.constant(b)).is_none() =>
            {
                let layers = [a, b].into_iter().filter(|&id| made_by(id, &[Role::Layer]));
                layers.max()
            }
            _ => None,
        }
    }

    fn unrounded_convolutions(&self, demand: &Demand) -> Vec<ValueId> {
        let nodes = self.graph.nodes();
        let rounded_after_clamp = |id: ValueId| {
            self.has_one_use(id) && {
                let reader = self.readers[id.index()][0];
                matches!(nodes[reader].op, Op::Clamp(_)) && demand.integer[reader]
            }
        };
        let layers = nodes.iter().zip(&self.roles);
        layers
            .filter(|(node, role)| **role == Role::Layer && matches!(node.op, Op::Conv(_)))
            .map(|(node, _)| node.output())
            .filter(|&id| !demand.rounded[id.index()] && !rounded_after_clamp(id))
            .collect()
    }

    /// Joins the values that are to share a grid.
    fn groups(&self, demand: &Demand) -> Groups {
        let mut groups = Groups::new(self.readers.len());
        // By value: whether no earlier member of its group is read by anything else.
        let mut unshared = vec![true; self.readers.len()];
        let nodes = self.graph.nodes().iter().enumerate();
        for (index, node) in nodes.filter(|(index, _)| demand.integer[*index]) {
            let result = node.output().index();
            let free = |id: ValueId| unshared[id.index()] && self.has_one_use(id);
            let joined: Vec<ValueId> = match self.roles[index] {
                Role::Selection if is_concat(node) => {
                    let roots = self.activations(node).map(|id| groups.root(id.index()));
                    let roots: Vec<usize> = roots.collect();
                    let alike = roots.iter().all(|&root| root == roots[0]);
                    // An input that has other readers keeps its finer grid for them.
                    self.activations(node)
                        .filter(|&id| alike || free(id))
                        .collect()
                }
                Role::Selection => self.activations(node).collect(),
                _ => continue,
            };
            unshared[result] = joined.iter().all(|&id| free(id));
            joined.iter().for_each(|id| groups.join(id.index(), result));
        }
        groups
    }
}
