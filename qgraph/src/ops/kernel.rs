//! The one evaluator: an operator's kernel serves constant folding, importers, the reference backend, and every
//! backend that has no faster form.

use bytemuck::Pod;
use qkernels::float::{Broadcast, StridedCopy, unify_nans};
use qkernels::{FloatEnvironment, Image};

use super::{Role, Type};
use crate::error::{Result, invalid};
use crate::{DType, Data, Dim, Graph, Op, Tensor};

/// Computes a row-major result from the bytes of the operands, which are aligned. A bool is 0 or 1.
pub type Kernel = Box<dyn Fn(&[&[u8]], &mut [u8]) -> Result<()> + Send + Sync>;

/// A kernel that cannot fail, on elements of one type.
pub(super) fn kernel<X: Pod, Y: Pod>(
    compute: impl Fn(Operands<X>, &mut [Y]) + Send + Sync + 'static,
) -> Result<Kernel> {
    Ok(Box::new(move |inputs, output| {
        compute(&|at| elements(inputs[at]), elements_mut(output));
        Ok(())
    }))
}

/// Gives the elements of the operand at a position.
pub(super) type Operands<'a, 'b, X> = &'a dyn Fn(usize) -> &'b [X];

/// The instance of a generic function for a type of element. Bools are bytes.
macro_rules! for_type {
    ($dtype:expr, $function:ident) => {
        match $dtype {
            DType::F32 => $function::<f32>,
            DType::I32 => $function::<i32>,
            DType::I64 => $function::<i64>,
            DType::I8 => $function::<i8>,
            DType::U8 | DType::Bool => $function::<u8>,
        }
    };
}
pub(super) use for_type;

/// Where the elements of an operand or a result lie.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Their type.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// In elements. They are row-major, but for an elementwise operator with several operands.
    pub strides: Vec<usize>,
}

impl Layout {
    /// Without gaps, and with the last axis innermost.
    pub fn row_major(dtype: DType, shape: &[usize]) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product();
        Self {
            dtype,
            shape: shape.to_vec(),
            strides: (0..shape.len()).map(stride).collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements before `axes`, on them, and behind them.
    pub(super) fn around(&self, axes: std::ops::Range<usize>) -> [usize; 3] {
        [0..axes.start, axes.clone(), axes.end..self.shape.len()]
            .map(|part| self.shape[part].iter().product())
    }

    pub(super) fn permuted(&self, axes: &[usize]) -> Self {
        let [shape, strides] =
            [&self.shape, &self.strides].map(|all| axes.iter().map(|&axis| all[axis]).collect());
        Self {
            shape,
            strides,
            ..*self
        }
    }

    /// The strides that repeat it to fill `shape`.
    pub(super) fn spread(&self, shape: &[usize]) -> Vec<usize> {
        let own = (self.shape.iter().zip(&self.strides))
            .map(|(&len, &stride)| if len == 1 { 0 } else { stride });
        std::iter::repeat_n(0, shape.len() - self.shape.len())
            .chain(own)
            .collect()
    }

    /// How operands line up with this result.
    pub(super) fn pairing<const N: usize>(&self, inputs: &[Self]) -> Broadcast<N> {
        let strides: [Vec<usize>; N] = std::array::from_fn(|at| inputs[at].spread(&self.shape));
        Broadcast::new(&self.shape, strides.each_ref().map(Vec::as_slice))
    }

    /// Copies its elements to the places that these strides give them.
    pub(super) fn copy_to(&self, strides: &[usize]) -> StridedCopy {
        StridedCopy::new(&self.shape, &self.strides, strides, self.dtype.size())
    }

    /// The kernel whose result is these elements of the first operand, from number `first` on.
    pub(super) fn picked(&self, first: usize) -> Result<Kernel> {
        let copy = self.copy_to(&Self::row_major(self.dtype, &self.shape).strides);
        let start = first * self.dtype.size();
        kernel(move |x, y| copy.run(&x(0)[start..], y))
    }
}

/// `inner`, for a first operand and a result that both have their axes reordered, as the kernels of `qkernels`
/// want them. Only the reference comes this way, so it may allocate.
pub(super) fn reordered(
    x: &Layout,
    result: &Layout,
    order: &[usize],
    inner: Kernel,
) -> Result<Kernel> {
    let (x, result) = (x.permuted(order), result.permuted(order));
    let (there, sizes) = (
        x.picked(0)?,
        [&x, &result].map(|it| it.len() * it.dtype.size()),
    );
    let back = Layout::row_major(result.dtype, &result.shape).copy_to(&result.strides);
    Ok(Box::new(move |inputs, output| {
        let [mut x, mut y] = sizes.map(|bytes| vec![0u64; bytes.div_ceil(8)]);
        let x = &mut bytemuck::cast_slice_mut(&mut x)[..sizes[0]];
        let y = &mut bytemuck::cast_slice_mut(&mut y)[..sizes[1]];
        there(inputs, x)?;
        inner(&[&[&*x], &inputs[1..]].concat(), y)?;
        back.run(y, output);
        Ok(())
    }))
}

/// The axes of `x` in order, but with `axis` last.
pub(super) fn innermost(x: &Layout, axis: usize) -> Vec<usize> {
    (0..x.shape.len())
        .filter(|&other| other != axis)
        .chain([axis])
        .collect()
}

/// The kernels' view of `[batch, channels, width]` or `[batch, channels, height, width]`.
pub fn image(shape: &[usize]) -> Image {
    Image {
        batch: shape[0],
        height: if shape.len() == 4 { shape[2] } else { 1 },
        width: shape[shape.len() - 1],
        channels: shape[1],
    }
}

/// Buffers are aligned for their elements, except that an empty one may point anywhere.
pub fn elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() {
        &[]
    } else {
        bytemuck::cast_slice(bytes)
    }
}

/// The same, to be written.
pub fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() {
        &mut []
    } else {
        bytemuck::cast_slice_mut(bytes)
    }
}

impl Op {
    /// The result for these operands. An operator that quantizes at run time or sums integers has none here:
    /// the numeric contract defines it, and a session runs it.
    #[doc(hidden)]
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let _environment = FloatEnvironment::standard();
        let shapes = Vec::from_iter(inputs.iter().map(|x| Dim::shape(x.shape())));
        let types = (inputs.iter().zip(&shapes)).map(|(x, shape)| Type {
            dtype: x.dtype(),
            shape,
        });
        let (dtype, shape) = self.infer(&Vec::from_iter(types))?;
        let shape: Option<Vec<usize>> = shape.iter().map(Dim::size).collect();
        let shape = shape.ok_or_else(|| invalid!("the size of its result is not known"))?;
        if let Self::Reshape { .. } | Self::Identity = self {
            return inputs[0].reshape(shape);
        }
        let layouts = Vec::from_iter(
            inputs
                .iter()
                .map(|x| Layout::row_major(x.dtype(), x.shape())),
        );
        let operands = Vec::from_iter(inputs.iter().map(|x| x.bytes()));
        let mut data = Data::written(dtype, shape.iter().product(), |bytes| match bytes {
            [] => Ok(()),
            _ => self.kernel(&layouts, &Layout::row_major(dtype, &shape))?(&operands, bytes),
        })?;
        // CPUs differ in the NaN that they produce, and a file must not.
        if let Data::F32(values) = &mut data
            && self.role() != Role::Movement
        {
            unify_nans(&values.clone(), values);
        }
        Tensor::from_data(shape, data)
    }
}

impl Graph {
    /// The outputs for these inputs, a node at a time and without any pass.
    #[doc(hidden)]
    pub fn evaluate(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut sizes = self.bindings(&Vec::from_iter(inputs.iter().map(Tensor::shape)))?;
        let (mut inputs, mut tensors) = (inputs.iter(), Vec::<Tensor>::new());
        for id in self.value_ids() {
            let Some(node) = self.producer(id) else {
                tensors.extend(self.constant(id).or_else(|| inputs.next()).cloned());
                continue;
            };
            let mut op = node.op.clone();
            for dim in op.dims_mut() {
                *dim = dim.substitute(&|symbol| sizes.get(symbol).map(|&size| size.into()))?;
            }
            let result = op.evaluate(&Vec::from_iter(
                node.inputs.iter().map(|id| &tensors[id.index()]),
            ))?;
            sizes.extend(
                node.op
                    .found_symbol()
                    .map(|symbol| (symbol.into(), elements::<i64>(result.bytes())[0] as usize)),
            );
            tensors.push(result);
        }
        Ok(Vec::from_iter(
            self.outputs()
                .iter()
                .map(|output| tensors[output.value.index()].clone()),
        ))
    }
}
