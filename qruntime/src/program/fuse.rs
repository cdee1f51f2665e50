//! Merging a layer with those that feed it, wherever every rounding stays as it was.

use qgraph::{Dynamic, Graph, Op, RangeRule, Reduction, Scope};
use qkernels::float::{Binary, Unary};
use qkernels::{Activation, Clamp, Epilogue, Grid, Quantizer, Table};

use super::{Affine, BagSum, Convolution, Groups, Kind, Layer, Program, Region, SlotId, Weights};

pub(super) fn fuse(program: &mut Program, graph: &Graph) {
    let uses = program.uses();
    let layers = std::mem::take(&mut program.layers);
    let mut fusion = Fusion {
        program,
        graph,
        uses,
        producers: vec![None; program.slots.len()],
        layers: Vec::new(),
    };
    for mut layer in layers {
        if !layer.inputs.is_empty() {
            fusion.clamp_into_quantize(&mut layer);
            fusion.add_on_bytes(&mut layer);
            fusion.add_into_convolution(&mut layer);
            fusion.bytes_by_channel(&mut layer);
            fusion.gains_into_quantize(&mut layer);
            fusion.floats_into_convolution(&mut layer);
            fusion.activation_into_convolution(&mut layer);
            fusion.clamp_past_movement(&mut layer);
            fusion.rows_into_sum(&mut layer);
        }
        fusion.producers[layer.output] = Some(fusion.layers.len());
        fusion.layers.push(Some(layer));
    }
    program.layers = fusion.layers.into_iter().flatten().collect();
}

struct Fusion<'a> {
    program: &'a Program,
    graph: &'a Graph,
    /// Never less than the number of a slot's readers.
    uses: Vec<usize>,
    /// Positions in `layers`.
    producers: Vec<Option<usize>>,
    /// The layers so far; `None` where one has moved into a later one.
    layers: Vec<Option<Layer>>,
}

impl Fusion<'_> {
    fn producer(&self, slot: SlotId) -> Option<&Layer> {
        self.layers[self.producers[slot]?].as_ref()
    }

    /// The producer of a slot that has a single reader.
    fn private_producer(&self, slot: SlotId) -> Option<&Layer> {
        self.producer(slot).filter(|_| self.uses[slot] == 1)
    }

    fn private_convolution(&mut self, slot: SlotId) -> Option<&mut Convolution> {
        let position = self.producers[slot].filter(|_| self.uses[slot] == 1)?;
        match &mut self.layers[position].as_mut()?.kind {
            Kind::Convolution(convolution) => Some(convolution),
            _ => None,
        }
    }

    /// Puts the producer of `slot` in the place of `layer`, whose work it now does too.
    fn absorb(&mut self, slot: SlotId, layer: &mut Layer) {
        let producer = self.producers[slot].and_then(|position| self.layers[position].take());
        if let Some(producer) = producer {
            *layer = Layer {
                operator: format!("{}+{}", producer.operator, layer.operator),
                output: layer.output,
                ..producer
            };
        }
    }

    /// The bytes that a float slot was dequantized from.
    fn bytes_behind(&self, slot: SlotId) -> Option<(SlotId, Affine)> {
        let producer = self.producer(slot)?;
        match producer.kind {
            Kind::Dequantize(affine) => Some((producer.inputs[0], affine)),
            _ => None,
        }
    }

    /// Notes that a reader of the float `slot` now reads the `bytes` behind it instead.
    fn bypass(&mut self, slot: SlotId, bytes: SlotId) {
        self.uses[slot] -= 1;
        self.uses[bytes] += usize::from(self.uses[slot] > 0);
    }

    fn clamp_into_quantize(&mut self, layer: &mut Layer) {
        while let Kind::Quantize(quantizer) = &mut layer.kind
            && let Some(producer) = self.private_producer(layer.inputs[0])
            && let Kind::Unary(Unary::Clamp(clamp)) = producer.kind
        {
            *quantizer = quantizer.after(clamp);
            layer.inputs.clone_from(&producer.inputs);
        }
    }

    /// Where `layer` quantizes the sum of two tensors of one shape: those, and the quantizer.
    fn quantized_sum(&self, layer: &Layer) -> Option<(&Layer, [SlotId; 2], Quantizer)> {
        let (Kind::Quantize(quantizer), add) =
            (&layer.kind, self.private_producer(layer.inputs[0])?)
        else {
            return None;
        };
        match (&add.kind, &add.inputs[..]) {
            (Kind::Binary(Binary::Add), &[a, b]) if self.program.same_shape(self.graph, [a, b]) => {
                Some((add, [a, b], *quantizer))
            }
            _ => None,
        }
    }

    fn add_on_bytes(&mut self, layer: &mut Layer) {
        if let Some((add, [a, b], sum)) = self.quantized_sum(layer)
            && let (Some(first), Some(second)) = (self.bytes_behind(a), self.bytes_behind(b))
        {
            *layer = Layer {
                path: add.path.clone(),
                operator: add.operator.clone(),
                kind: Kind::ByteAdd([first.1, second.1], sum),
                inputs: vec![first.0, second.0],
                output: layer.output,
            };
            self.bypass(a, first.0);
            self.bypass(b, second.0);
        }
    }

    fn bytes_by_channel(&mut self, layer: &mut Layer) {
        let (&Kind::Quantize(output), Some(binary)) =
            (&layer.kind, self.private_producer(layer.inputs[0]))
        else {
            return;
        };
        let (op, sides) = match binary.kind {
            Kind::Binary(op @ (Binary::Add | Binary::Mul)) => (op, 2),
            Kind::Binary(op @ (Binary::Sub | Binary::Prelu)) => (op, 1),
            _ => return,
        };
        for side in 0..sides {
            let (real, operand) = (binary.inputs[side], binary.inputs[1 - side]);
            if let Some((bytes, input)) = self.bytes_behind(real)
                && self.program.same_shape(self.graph, [real, layer.output])
                && let Some(axis) = self.channel_axis(real, operand)
            {
                *layer = Layer {
                    path: binary.path.clone(),
                    operator: binary.operator.clone(),
                    kind: Kind::ByChannel {
                        axis,
                        input,
                        op,
                        output,
                    },
                    inputs: vec![bytes, operand],
                    output: layer.output,
                };
                return self.bypass(real, bytes);
            }
        }
    }

    /// The gate of a squeeze-and-excite block, ahead of a scale for each pixel.
    fn gains_into_quantize(&mut self, layer: &mut Layer) {
        const BY_PIXEL: Dynamic = Dynamic {
            scope: Scope::Pixel,
            rule: RangeRule::MinMax,
        };
        if let Kind::QuantizeDynamic(Groups {
            dynamic: BY_PIXEL, ..
        }) = layer.kind
            && let Some(product) = self.private_producer(layer.inputs[0])
            && let (Kind::Binary(Binary::Mul), &[a, b]) = (&product.kind, &product.inputs[..])
            && let Some(inputs) = [[a, b], [b, a]].into_iter().find(|&[image, gains]| {
                self.program.same_shape(self.graph, [image, layer.output])
                    && self.channel_axis(image, gains) == Some(1)
            })
        {
            layer.operator = format!("{}+{}", product.operator, layer.operator);
            layer.inputs = inputs.into();
        }
    }

    /// The one axis of `whole`, apart from the samples, along which a smaller `operand` varies.
    fn channel_axis(&self, whole: SlotId, operand: SlotId) -> Option<usize> {
        let [whole, operand] = [whole, operand].map(|slot| self.program.shape(self.graph, slot));
        let mut long = (whole.len() - operand.len()..)
            .zip(operand)
            .filter(|&(axis, dim)| axis > 0 && dim.size() != Some(1));
        let (axis, _) = long.next()?;
        let is_usual = axis == 1 || axis + 1 == whole.len();
        (is_usual && long.next().is_none() && whole != operand).then_some(axis)
    }

    /// The convolution moves to the place of the add, where the other operand is ready.
    fn add_into_convolution(&mut self, layer: &mut Layer) {
        if let Kind::ByteAdd(meanings, sum) = layer.kind {
            let later =
                usize::from(self.producers[layer.inputs[1]] > self.producers[layer.inputs[0]]);
            for own in [later, 1 - later] {
                let addend = (layer.inputs[1 - own], meanings[1 - own]);
                if self.add_in_epilogue(
                    layer,
                    (layer.inputs[own], Some(meanings[own])),
                    addend,
                    sum,
                ) {
                    return;
                }
            }
        } else if let Some((_, [a, b], sum)) = self.quantized_sum(layer) {
            for (own, other) in [(a, b), (b, a)] {
                if let Some(addend) = self.bytes_behind(other)
                    && self.add_in_epilogue(layer, (own, None), addend, sum)
                {
                    return self.bypass(other, addend.0);
                }
            }
        }
    }

    /// `own` is a convolution's result, with its meaning if it is bytes. Says whether that worked.
    fn add_in_epilogue(
        &mut self,
        layer: &mut Layer,
        own: (SlotId, Option<Affine>),
        addend: (SlotId, Affine),
        sum: Quantizer,
    ) -> bool {
        if self.has_addend(own.0) {
            return false;
        }
        let Some(Convolution {
            weights: Weights::Integer(weights),
            dynamic: None,
            ..
        }) = self.private_convolution(own.0)
        else {
            return false;
        };
        let rounded = match (&weights.epilogue, own.1) {
            (&Epilogue::Floats(Clamp::NONE), None) => None,
            (&Epilogue::Bytes { grid, table: None }, Some(meaning))
                if meaning.zero_point == grid.zero_point() =>
            {
                Some((grid, meaning.scale as f32))
            }
            _ => return false,
        };
        weights.epilogue = Epilogue::Add {
            rounded,
            addend: addend.1.dequantizer(),
            sum,
            table: None,
        };
        layer.operator = "add".into();
        self.absorb(own.0, layer);
        layer.inputs.push(addend.0);
        true
    }

    /// A sum of floats. After a linear layer it is better left to the layer norm that follows.
    fn floats_into_convolution(&mut self, layer: &mut Layer) {
        let (Kind::Binary(Binary::Add), &[a, b]) = (&layer.kind, &layer.inputs[..]) else {
            return;
        };
        let (other, own) = if self.producers[a] > self.producers[b] {
            (b, a)
        } else {
            (a, b)
        };
        let is_open = |epilogue: &Epilogue| {
            matches!(
                epilogue,
                Epilogue::Floats(Clamp::NONE) | Epilogue::Activated(_)
            )
        };
        // With bytes as the other operand, the sum is likely to be quantized in the epilogue too.
        if self.program.same_shape(self.graph, [a, b])
            && self.bytes_behind(other).is_none()
            && !self.has_addend(own)
            && let Some(Convolution {
                linear: false,
                weights: Weights::Integer(weights),
                ..
            }) = self.private_convolution(own)
            && is_open(&weights.epilogue)
        {
            self.absorb(own, layer);
            layer.inputs.push(other);
        }
    }

    /// An embedding bag, whose rows then never lie side by side.
    fn rows_into_sum(&mut self, layer: &mut Layer) -> Option<()> {
        let shape = |slot| self.program.shape(self.graph, slot);
        let (sum, axes, mut rows) = match &layer.kind {
            Kind::Average(Region::Axes { axes, .. }, None) => {
                (BagSum::Mean, &axes[..], layer.inputs[0])
            }
            Kind::Reduce {
                op:
                    Op::Reduce {
                        reduction: Reduction::Sum,
                        ..
                    },
                axes,
                ..
            } => (BagSum::Sum, &axes[..], layer.inputs[0]),
            Kind::Generic(Op::Scatter {
                axis: 0,
                combine: Some(Binary::Add),
            }) => (BagSum::Scatter, &[0][..], layer.inputs[2]),
            _ => return None,
        };
        let (width, picks) = shape(rows).split_last()?;
        let is_column = |slot| shape(slot).split_last() == Some((&1.into(), picks));
        let (mut inputs, mut producer) = (Vec::new(), self.private_producer(rows)?);
        if sum == BagSum::Scatter {
            (is_column(layer.inputs[1]) && shape(layer.output).last() == Some(width))
                .then_some(())?;
            inputs.extend(&layer.inputs[..2]);
        }
        if let (Kind::Binary(Binary::Mul), &[a, b]) = (&producer.kind, &producer.inputs[..]) {
            let [picked, weights] = [[a, b], [b, a]]
                .into_iter()
                .find(|&[a, b]| shape(a) == shape(rows) && is_column(b))?;
            inputs.push(weights);
            rows = picked;
            producer = self.private_producer(rows)?;
        }
        let Kind::Gather {
            axis: 0,
            grids: Some(grids),
        } = &producer.kind
        else {
            return None;
        };
        (shape(producer.inputs[0]).len() == 2 && axes == [picks.len().checked_sub(1)?])
            .then_some(())?;
        layer.operator = format!("{}+{}", producer.operator, layer.operator);
        (layer.kind, layer.inputs) = (
            Kind::Bags(grids.clone(), sum),
            [&producer.inputs[..], &inputs].concat(),
        );
        Some(())
    }

    fn has_addend(&self, slot: SlotId) -> bool {
        self.producer(slot).is_some_and(|layer| matches!(&layer.kind, Kind::Convolution(own) if layer.inputs.len() > own.operands()))
    }

    fn activation_into_convolution(&mut self, layer: &mut Layer) {
        let input = layer.inputs[0];
        // After a linear layer, GELU is better left to the chain that scales the next one's rows.
        if let (Kind::Unary(Unary::Gelu), false) = (&layer.kind, self.has_addend(input))
            && let Some(Convolution {
                linear: false,
                weights: Weights::Integer(weights),
                ..
            }) = self.private_convolution(input)
            && weights.epilogue == Epilogue::Floats(Clamp::NONE)
        {
            weights.epilogue = Epilogue::Activated(Activation::Gelu);
            return self.absorb(input, layer);
        }
        match (
            &layer.kind,
            self.private_convolution(input).map(|own| &mut own.weights),
        ) {
            (&Kind::Unary(Unary::Clamp(limits)), Some(weights)) => match open_clamp(weights) {
                Some(clamp) => *clamp = limits,
                None => return,
            },
            (Kind::Lookup(next), Some(Weights::Integer(weights))) => {
                look_up_in(&mut weights.epilogue, next)
            }
            _ => return,
        }
        self.absorb(input, layer);
    }

    /// As after a transposed or a 3-D convolution, whose result is rearranged first.
    fn clamp_past_movement(&mut self, layer: &mut Layer) {
        let (&Kind::Unary(Unary::Clamp(limits)), mut slot) = (&layer.kind, layer.inputs[0]) else {
            return;
        };
        while let Some(producer) = self.private_producer(slot)
            && let Kind::DepthToSpace(_) | Kind::Reshape | Kind::Permute(_) = producer.kind
        {
            slot = producer.inputs[0];
        }
        if !self.has_addend(slot)
            && let Some(clamp) = self
                .private_convolution(slot)
                .and_then(|own| open_clamp(&mut own.weights))
        {
            (*clamp, layer.kind) = (limits, Kind::Identity);
        }
    }
}

/// The clamp of a layer that gives floats, unless it is taken.
fn open_clamp(weights: &mut Weights) -> Option<&mut Clamp> {
    let clamp = match weights {
        Weights::Float { clamp, .. } => clamp,
        Weights::Integer(weights) => match &mut weights.epilogue {
            Epilogue::Floats(clamp) => clamp,
            _ => return None,
        },
        _ => return None,
    };
    Some(clamp).filter(|clamp| **clamp == Clamp::NONE)
}

fn look_up_in(epilogue: &mut Epilogue, next: &Table) {
    let (Epilogue::Bytes { table, .. } | Epilogue::Add { table, .. }) = epilogue else {
        return;
    };
    let both = table
        .as_ref()
        .map_or(*next, |first| first.map(|byte| next[usize::from(byte)]));
    *table = Some(Box::new(both));
    if let Epilogue::Bytes { grid, table } = epilogue
        && let Some(narrower) = as_clamp(*grid, &both)
    {
        (*grid, *table) = (narrower, None);
    }
}

/// The grid that alone gives what `grid` followed by `table` gives, if there is one.
fn as_clamp(grid: Grid, table: &Table) -> Option<Grid> {
    let [low, high] = [grid.min(), grid.max()].map(|byte| table[usize::from(byte)]);
    let inside = grid.min() <= low && low <= high && high <= grid.max();
    let clamps = |byte: u8| table[usize::from(byte)] == byte.clamp(low, high);
    (inside && (grid.min()..=grid.max()).all(clamps))
        .then(|| Grid::new(grid.zero_point(), low..=high))
}
