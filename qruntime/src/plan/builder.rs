//! Walks the layers once, choosing each value's layout and noting how long its buffer lives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use qgraph::{DType, ValueId};
use qkernels::{Backend, Workers};

use super::{About, Action, Buffer, Compute, Export, Outcome, Place, Plan, Step};
use crate::Result;
use crate::arena::{self, Lifetime};
use crate::layout::{Layout, row_major};
use crate::options::Target;
use crate::program::{Kind, Layer, Program, Region, Slot, SlotId};
use crate::sizes::Shapes;

/// A value as it lies in a buffer.
#[derive(Clone, PartialEq)]
pub(super) struct View {
    buffer: usize,
    /// The position of the first element.
    pub offset: usize,
    pub layout: Layout,
    pub dtype: DType,
}

impl View {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    fn place(&self) -> Place {
        let size = self.dtype.size();
        Place {
            buffer: self.buffer,
            bytes: self.offset * size..(self.offset + self.layout.span()) * size,
        }
    }
}

pub(super) struct Builder<'a> {
    pub target: &'a Target,
    pub shapes: &'a Shapes,
    slots: &'a [Slot],
    /// The module path and the operator that new steps are listed under.
    label: [&'a str; 2],
    /// The slots that a convolution or a pooling will read, directly or after elementwise layers.
    images: BTreeSet<SlotId>,
    views: BTreeMap<SlotId, View>,
    /// Copies in another layout, kept for the slot's other readers.
    copies: BTreeMap<(SlotId, Vec<usize>), View>,
    /// The last attention's mask, the condition under which a key stays if it is not added, and its open keys.
    pub last_scan: Option<((View, Option<bool>), View)>,
    buffers: Vec<Buffer>,
    /// For each buffer; only those in the arena have a size.
    lifetimes: Vec<Lifetime>,
    steps: Vec<Step>,
}

impl Plan {
    pub fn new(program: &Program, shapes: &Shapes, target: &Target) -> Result<Self> {
        let mut builder = Builder::new(&program.slots, shapes, target);
        builder.images = images(&program.layers);
        let mut input_bytes = Vec::new();
        for (index, &slot) in program.inputs.iter().enumerate() {
            input_bytes.push(match program.caches.get(&index) {
                Some(&rows) => {
                    let bytes = builder.cache_bytes(slot, rows)?;
                    builder.import_as(slot, Buffer::Input(index), DType::U8, &[bytes])
                }
                None => builder.import(slot, Buffer::Input(index))?,
            });
        }
        let mut watched: BTreeMap<_, _> =
            program.watched.iter().map(|&id| (id.index(), id)).collect();
        for layer in &program.layers {
            builder.layer(layer)?;
            if let Some(value) = watched.remove(&layer.output) {
                builder.show(value)?;
            }
        }
        // Inputs and constants, which no layer writes.
        for value in watched.into_values() {
            builder.show(value)?;
        }
        builder.finish(&program.outputs, input_bytes)
    }

    /// The plan of one layer whose operands are constants.
    pub fn of_layer(
        slots: &[Slot],
        layer: &Layer,
        shapes: &Shapes,
        target: &Target,
    ) -> Result<Self> {
        let mut builder = Builder::new(slots, shapes, target);
        builder.layer(layer)?;
        builder.finish(&[layer.output], Vec::new())
    }
}

fn images(layers: &[Layer]) -> BTreeSet<SlotId> {
    let mut images = BTreeSet::new();
    for layer in layers.iter().rev() {
        let reads_images = match &layer.kind {
            Kind::Convolution(convolution) => !convolution.linear,
            Kind::Resize(_)
            | Kind::MaxPool(_)
            | Kind::ByteMaxPool { .. }
            | Kind::Average(Region::Windows(_), _) => true,
            Kind::Reshape
            | Kind::Permute(_)
            | Kind::BlockLinear(_)
            | Kind::MatMul(_)
            | Kind::Attention(_)
            | Kind::Average(..) => false,
            _ => images.contains(&layer.output),
        };
        if reads_images {
            images.extend(&layer.inputs);
        }
    }
    images
}

impl<'a> Builder<'a> {
    fn new(slots: &'a [Slot], shapes: &'a Shapes, target: &'a Target) -> Self {
        Self {
            target,
            shapes,
            slots,
            label: ["", "input"],
            images: BTreeSet::new(),
            views: BTreeMap::new(),
            copies: BTreeMap::new(),
            last_scan: None,
            buffers: Vec::new(),
            lifetimes: Vec::new(),
            steps: Vec::new(),
        }
    }

    fn layer(&mut self, layer: &'a Layer) -> Result<()> {
        self.label = [&layer.path, &layer.operator];
        let shape = self.shape(layer.output)?;
        // Samples without elements still have their grids.
        let result = if shape.contains(&0)
            && !matches!(
                layer.kind,
                Kind::QuantizeDynamic(_) | Kind::WordScales { .. } | Kind::WriteCache(_)
            ) {
            self.result(layer, &row_major(shape.len()))?
        } else {
            self.steps_of(layer)?
        };
        let dtype = self.slots[layer.output].dtype;
        // A broadcast takes no memory, but whatever reads it takes time for each element.
        if let Kind::Expand = layer.kind {
            self.target
                .check_memory(result.layout.len() * dtype.size())?;
        }
        self.views.insert(layer.output, View { dtype, ..result });
        Ok(())
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.target.backend)
    }

    pub fn shape(&self, slot: SlotId) -> Result<Vec<usize>> {
        self.shapes.of(self.slots[slot].shaped_like)
    }

    /// Whether the layer's result is best written channels-last.
    pub fn feeds_image_layer(&self, layer: &Layer, rank: usize) -> bool {
        matches!(rank, 3 | 4) && self.images.contains(&layer.output)
    }

    /// A slot in whatever layout it has.
    pub fn view(&mut self, slot: SlotId) -> Result<View> {
        if !self.views.contains_key(&slot)
            && let Some(constant) = &self.slots[slot].constant
        {
            self.import(slot, Buffer::Constant(constant.clone()))?;
        }
        Ok(self.views[&slot].clone())
    }

    pub fn operands(&mut self, layer: &Layer) -> Result<Vec<View>> {
        layer.inputs.iter().map(|&slot| self.view(slot)).collect()
    }

    /// An `i8` constant as it is stored, where [`Builder::view`] would turn all of it into bytes in each run.
    pub fn signed_constant(&mut self, slot: SlotId) -> Option<View> {
        let constant = self.slots[slot]
            .constant
            .clone()
            .filter(|tensor| tensor.dtype() == DType::I8)?;
        let layout = Layout::dense(constant.shape(), &row_major(constant.shape().len()));
        Some(View {
            buffer: self.add_buffer(Buffer::Constant(constant), 0),
            offset: 0,
            layout,
            dtype: DType::I8,
        })
    }

    /// A slot without gaps and with its axes in this order, which may take a copy.
    pub fn dense(&mut self, slot: SlotId, order: &[usize]) -> Result<View> {
        let view = self.view(slot)?;
        if view.layout.is_dense_in(order) {
            return Ok(view.with_layout(Layout::dense(view.shape(), order)));
        }
        let key = (slot, order.to_vec());
        if !self.copies.contains_key(&key) {
            let copy = self.allocate(view.dtype, view.shape(), order);
            self.copy(&view, &copy);
            self.copies.insert(key.clone(), copy);
        }
        Ok(self.copies[&key].clone())
    }

    /// The first operand without gaps, and room for a result in the same order.
    pub fn operand_and_result(&mut self, layer: &Layer) -> Result<[View; 2]> {
        let order = self.view(layer.inputs[0])?.layout.order();
        Ok([
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        ])
    }

    /// Room for a layer's result. Ask for it after the operands, so that it lives no longer than it must.
    pub fn result(&mut self, layer: &Layer, order: &[usize]) -> Result<View> {
        let shape = self.shape(layer.output)?;
        Ok(self.allocate(self.slots[layer.output].dtype, &shape, order))
    }

    pub fn allocate(&mut self, dtype: DType, shape: &[usize], order: &[usize]) -> View {
        let layout = Layout::dense(shape, order);
        let buffer = self.add_buffer(Buffer::Arena(0), layout.len() * dtype.size());
        View {
            buffer,
            offset: 0,
            layout,
            dtype,
        }
    }

    fn add_buffer(&mut self, buffer: Buffer, bytes: usize) -> usize {
        let now = self.steps.len();
        self.buffers.push(buffer);
        self.lifetimes.push(Lifetime {
            bytes,
            first: now,
            last: now,
        });
        self.buffers.len() - 1
    }

    /// Makes a row-major tensor from outside the arena the view of `slot`, and returns its length in bytes.
    fn import(&mut self, slot: SlotId, buffer: Buffer) -> Result<usize> {
        Ok(self.import_as(slot, buffer, self.slots[slot].dtype, &self.shape(slot)?))
    }

    fn import_as(&mut self, slot: SlotId, buffer: Buffer, dtype: DType, shape: &[usize]) -> usize {
        let layout = Layout::dense(shape, &row_major(shape.len()));
        let mut view = View {
            buffer: self.add_buffer(buffer, 0),
            offset: 0,
            layout,
            dtype,
        };
        if dtype == DType::I8 {
            view = self.flipped(&view);
        }
        let bytes = view.place().bytes.len();
        self.views.insert(slot, view);
        bytes
    }

    /// Adds a step that gets each operand, and its result, from the first element to the last.
    pub fn step<const N: usize>(
        &mut self,
        kernel: &'static str,
        operands: [&View; N],
        result: &View,
        compute: impl Fn([&[u8]; N], &mut [u8], &mut dyn Workers) + Send + Sync + 'static,
    ) {
        self.try_step(
            kernel,
            operands,
            result,
            move |operands, result, workers| {
                compute(operands, result, workers);
                Ok(())
            },
        );
    }

    /// Adds a step that may refuse the values that it meets.
    pub fn try_step<const N: usize>(
        &mut self,
        kernel: &'static str,
        operands: [&View; N],
        result: &View,
        compute: impl Fn([&[u8]; N], &mut [u8], &mut dyn Workers) -> Outcome + Send + Sync + 'static,
    ) {
        let compute = move |operands: &[&[u8]], result: &mut [u8], workers: &mut dyn Workers| {
            compute(
                std::array::from_fn(|index| operands[index]),
                result,
                workers,
            )
        };
        self.add_step(kernel, &operands, result, Box::new(compute));
    }

    pub fn add_step(
        &mut self,
        kernel: &'static str,
        operands: &[&View],
        result: &View,
        compute: Box<Compute>,
    ) {
        if result.layout.len() == 0 {
            return;
        }
        let about = About {
            path: self.label[0].into(),
            operator: self.label[1].into(),
            kernel,
            integer: operands
                .iter()
                .chain([&result])
                .any(|view| view.dtype != DType::F32),
            macs: 0,
        };
        let action = Action::Compute {
            about,
            result: self.touch(result),
            compute,
        };
        let operands = operands.iter().map(|view| self.touch(view)).collect();
        self.steps.push(Step { operands, action });
    }

    /// Notes that each element of the last step's `result` took `depth` multiply-adds.
    pub fn count_products(&mut self, result: &View, depth: usize, integer: bool) {
        if let Some(Step {
            action: Action::Compute { about, .. },
            ..
        }) = self.steps.last_mut()
        {
            about.macs = (result.layout.len() as u64).saturating_mul(depth as u64);
            about.integer = integer;
        }
    }

    /// Keeps a view's buffer alive until the next step to be added.
    fn touch(&mut self, view: &View) -> Place {
        self.lifetimes[view.buffer].last = self.steps.len();
        view.place()
    }

    fn show(&mut self, value: ValueId) -> Result<()> {
        let order = self.view(value.index())?.layout.order();
        let view = self.dense(value.index(), &order)?;
        let operands = vec![self.touch(&view)];
        let action = Action::Show {
            value,
            dtype: view.dtype,
            shape: view.layout.shape,
            order,
        };
        self.steps.push(Step { operands, action });
        Ok(())
    }

    /// Has the steps write an output in the caller's memory.
    fn export(&mut self, index: usize, slot: SlotId) -> Result<Export> {
        let order = row_major(self.view(slot)?.layout.rank());
        let mut view = self.dense(slot, &order)?;
        let bytes = view.layout.len() * view.dtype.size();
        let fills_its_buffer = matches!(self.buffers[view.buffer], Buffer::Arena(_))
            && self.lifetimes[view.buffer].bytes == bytes;
        if view.dtype == DType::I8 {
            view = self.flipped(&view);
        } else if !fills_its_buffer {
            let copy = self.allocate(view.dtype, view.shape(), &order);
            self.copy(&view, &copy);
            view = copy;
        }
        (self.buffers[view.buffer], self.lifetimes[view.buffer].bytes) = (Buffer::Output(index), 0);
        Ok(Export {
            dtype: view.dtype,
            shape: view.layout.shape,
            bytes,
        })
    }

    fn finish(mut self, outputs: &[SlotId], input_bytes: Vec<usize>) -> Result<Plan> {
        self.label = ["", "output"];
        let exports = outputs
            .iter()
            .enumerate()
            .map(|(index, &slot)| self.export(index, slot));
        let exports = exports.collect::<Result<Vec<_>>>()?;

        let (offsets, needed) = arena::place(&self.lifetimes);
        self.target.check_memory(needed)?;
        let sizes = exports.iter().map(|export| export.bytes);
        self.target
            .check_memory(sizes.fold(0, usize::saturating_add))?;
        for (buffer, placed) in self.buffers.iter_mut().zip(offsets) {
            if let Buffer::Arena(offset) = buffer {
                *offset = placed;
            }
        }
        Ok(Plan {
            steps: self.steps,
            exports,
            input_bytes,
            arena_bytes: needed,
            buffers: self.buffers,
            backend: Arc::clone(&self.target.backend),
        })
    }
}
