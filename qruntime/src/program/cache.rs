//! Finds the keys and values that only attention reads and that last from call to call, so that they can stay packed.

use std::ops::Range;

use qgraph::{DType, Dim, Graph, Op};
use qkernels::{Cache, Operands, Side, Strides};

use super::{Kind, Program, SlotId};
use crate::layout::Layout;

/// How a tensor of four axes holds keys or values.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    side: Side,
    /// Those of the samples, the heads, the positions and the width.
    axes: [usize; 4],
}

impl Rows {
    pub fn axis(&self) -> usize {
        self.axes[2]
    }

    pub fn cache(&self, shape: &[usize]) -> Cache {
        let [samples, heads, capacity, width] = self.axes.map(|axis| shape[axis]);
        Cache {
            side: self.side,
            batch: [samples, heads],
            capacity,
            width,
        }
    }

    pub fn strides(&self, layout: &Layout) -> Strides {
        let [samples, heads, row, column] = self.axes.map(|axis| layout.strides[axis]);
        Strides {
            batch: [samples, heads],
            row,
            column,
        }
    }
}

/// Where one of attention's operands comes from.
struct Source {
    slot: SlotId,
    rows: Rows,
    /// The heads of the queries that share each of its own.
    group: usize,
}

struct Finder<'a> {
    program: &'a Program,
    graph: &'a Graph,
    uses: Vec<usize>,
    producers: Vec<Option<usize>>,
}

impl Finder<'_> {
    /// The view that makes a slot, if attention alone reads that.
    fn view(&self, slot: SlotId) -> Option<(&Kind, SlotId)> {
        let layer = &self.program.layers[self.producers[slot].filter(|_| self.uses[slot] == 1)?];
        Some((&layer.kind, *layer.inputs.first()?))
    }

    fn permutations(&self, slot: &mut SlotId, axes: &mut [usize; 4]) {
        while let Some((Kind::Permute(order), input)) = self.view(*slot) {
            (*slot, *axes) = (input, axes.map(|axis| order[axis]));
        }
    }

    /// Goes back through permutations, and through the repeating of each head between them.
    fn source(&self, mut slot: SlotId, side: Side, scores: &[Dim]) -> Option<Source> {
        let shape = |slot| self.program.shape(self.graph, slot);
        let (mut axes, mut group) = (
            if side == Side::Keys {
                [0, 1, 3, 2]
            } else {
                [0, 1, 2, 3]
            },
            1,
        );
        (shape(slot).len() == 4 && shape(slot)[..2] == scores[..2]).then_some(())?;
        self.permutations(&mut slot, &mut axes);
        if let Some((Kind::Reshape, wide)) = self.view(slot)
            && let Some((Kind::Expand, narrow)) = self.view(wide)
            && let Some((Kind::Reshape, own)) = self.view(narrow)
            && shape(own).len() == 4
            && let (heads, Some(repeats)) = (axes[1], shape(wide).get(axes[1] + 1))
        {
            let with = |repeats: &Dim| {
                [
                    &shape(own)[..=heads],
                    std::slice::from_ref(repeats),
                    &shape(own)[heads + 1..],
                ]
                .concat()
            };
            let mut merged = shape(own).to_vec();
            merged[heads] = merged[heads].mul(repeats).ok()?;
            if shape(narrow) == with(&Dim::number(1))
                && shape(wide) == with(repeats)
                && shape(slot) == merged
            {
                (slot, group) = (own, repeats.size()?);
                self.permutations(&mut slot, &mut axes);
            }
        }
        let is_plain = [1, 3]
            .iter()
            .all(|&at| shape(slot)[axes[at]].size() > Some(0));
        is_plain.then_some(Source {
            slot,
            rows: Rows { side, axes },
            group,
        })
    }

    /// The input that holds a source's rows between calls, if nothing else reads them.
    fn holder(&self, source: &Source, fixed: &Range<usize>) -> Option<usize> {
        let Program {
            inputs,
            outputs,
            layers,
            ..
        } = self.program;
        let input = |slot| {
            inputs
                .iter()
                .position(|&input| input == slot)
                .filter(|_| self.uses[slot] == 1)
        };
        let Some(at) = self.producers[source.slot] else {
            return input(source.slot).filter(|at| fixed.contains(at));
        };
        let (
            &Kind::Generic(Op::Scatter {
                axis,
                combine: None,
            }),
            &[old, indices, new],
        ) = (&layers[at].kind, &layers[at].inputs[..])
        else {
            return None;
        };
        let [whole, indices, new] =
            [old, indices, new].map(|slot| self.program.shape(self.graph, slot));
        let holder = input(old)?;
        let from_end = inputs.len() - holder;
        let writes_rows = (0..4).all(|at| match at == axis {
            true => indices[at] == new[at],
            false => indices[at].size() == Some(1) && new[at] == whole[at],
        });
        let grows_by_rows = |at: usize| {
            at == axis
                || whole[at].as_symbol().is_none()
                || whole[at].as_symbol() != self.graph.capacity()
        };
        (from_end <= self.graph.state().carried.len()
            && outputs[outputs.len() - from_end] == source.slot
            && self.uses[source.slot] == 2
            && axis == source.rows.axis()
            && writes_rows
            && (0..4).all(grows_by_rows))
        .then_some(holder)
    }
}

impl Program {
    /// Has attention read caches where it can: carried values into which each call writes rows, and the `fixed` inputs.
    pub fn keep_caches(&mut self, graph: &Graph, fixed: Range<usize>) {
        let mut producers = vec![None; self.slots.len()];
        for (at, layer) in self.layers.iter().enumerate() {
            producers[layer.output] = Some(at);
        }
        let finder = Finder {
            program: self,
            graph,
            uses: self.uses(),
            producers,
        };
        let found = self.layers.iter().enumerate().filter_map(|(at, layer)| {
            let Kind::Attention(attention) = &layer.kind else {
                return None;
            };
            let scores = self.shape(graph, attention.scores);
            (attention.operands == [Operands::Words, Operands::WeightedRows] && scores.len() == 4)
                .then_some(())?;
            let find = |operand: usize, side| {
                let source = finder.source(layer.inputs[operand], side, scores)?;
                Some((
                    finder.holder(&source, &fixed)?,
                    finder.producers[source.slot],
                    source,
                ))
            };
            let both = [find(1, Side::Keys)?, find(2, Side::Values)?];
            (both[0].2.group == both[1].2.group).then_some((at, both))
        });
        for (at, both) in Vec::from_iter(found) {
            for (operand, (input, writer, source)) in (1..).zip(both) {
                self.caches.insert(input, source.rows);
                self.slots[source.slot].dtype = DType::U8;
                if let Some(writer) = writer {
                    self.layers[writer].kind = Kind::WriteCache(source.rows);
                    self.layers[writer].inputs.remove(0);
                }
                self.layers[at].inputs[operand] = source.slot;
                if let Kind::Attention(attention) = &mut self.layers[at].kind {
                    attention.group = Some(source.group);
                }
            }
        }
        self.prune();
    }
}
