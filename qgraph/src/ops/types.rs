//! What operators demand of their operands' types and shapes.

use crate::error::{Result, ensure, invalid};
use crate::tensor::element_count;
use crate::{DType, Dim};

const MAX_RANK: usize = 32;

/// The types that arithmetic takes.
pub(super) const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];
pub(super) const FLOATS: &[DType] = &[DType::F32];

/// An operand, as inference sees it.
#[derive(Clone, Copy, Debug)]
pub struct Type<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: &'a [Dim],
}

/// A result's type and shape.
pub(crate) type Inferred = (DType, Vec<Dim>);

impl Type<'_> {
    /// For a result that is like this operand.
    pub(super) fn again(self) -> Inferred {
        (self.dtype, self.shape.to_vec())
    }
}

pub(super) fn exactly<'a, const N: usize>(inputs: &[Type<'a>]) -> Result<[Type<'a>; N]> {
    let misfit = |_| invalid!("it has {} inputs instead of {N}", inputs.len());
    inputs.try_into().map_err(misfit)
}

/// `N` operands, which all have the same one of the `allowed` types.
pub(super) fn takes<'a, const N: usize>(
    inputs: &[Type<'a>],
    allowed: &[DType],
) -> Result<[Type<'a>; N]> {
    exactly(inputs).and_then(|all| alike(inputs, allowed).map(|()| all))
}

pub(super) fn alike(inputs: &[Type], mut allowed: &[DType]) -> Result<()> {
    for Type { dtype, .. } in inputs {
        let Some(at) = allowed.iter().position(|one| one == dtype) else {
            let names = Vec::from_iter(allowed.iter().map(|one| one.name()));
            return Err(invalid!(
                "it takes {}, but an input is {dtype}",
                names.join(" or ")
            ));
        };
        allowed = &allowed[at..=at];
    }
    Ok(())
}

pub(crate) fn check_shape(shape: &[Dim]) -> Result<()> {
    ensure!(
        shape.len() <= MAX_RANK,
        "a tensor has {} axes, and {MAX_RANK} is the limit",
        shape.len()
    );
    ensure!(
        !shape.iter().any(is_negative),
        "the shape {shape:?} has a negative size"
    );
    shape.iter().try_for_each(Dim::check)?;
    element_count(shape.iter().filter_map(Dim::size))
        .map(drop)
        .map_err(|_| invalid!("the shape {shape:?} is too large"))
}

pub(super) fn is_negative(dim: &Dim) -> bool {
    dim.as_number().is_some_and(|number| number < 0)
}

pub(crate) fn length(shape: &[Dim], axis: usize) -> Result<&Dim> {
    shape
        .get(axis)
        .ok_or_else(|| invalid!("the shape {shape:?} has no axis {axis}"))
}

/// Where sizes differ only in how they are written, an importer can restate one and go on.
pub(crate) fn equal(a: &Dim, b: &Dim, otherwise: std::fmt::Arguments) -> Result<()> {
    match a == b {
        true => Ok(()),
        false => Err(crate::Error::Unequal(
            Box::new([a.clone(), b.clone()]),
            otherwise.to_string(),
        )),
    }
}

/// The shape to which two broadcast, as in NumPy.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if dim.size() == Some(1) {
            dim.clone_from(other);
        }
        if other.size() != Some(1) {
            equal(
                dim,
                other,
                format_args!("the shapes {a:?} and {b:?} do not broadcast"),
            )?;
        }
    }
    Ok(shape)
}

/// The shapes of a layer's input and weight, after checking the bias if there is one.
pub(super) fn weighted<'a>(inputs: &[Type<'a>]) -> Result<[&'a [Dim]; 2]> {
    let [x, weight] =
        exactly(&inputs[..inputs.len() - usize::from(inputs.len() == 3)])?.map(|it| it.shape);
    if let Some(Type { shape: bias, .. }) = inputs.get(2) {
        ensure!(
            weight.get(..1) == Some(bias),
            "the bias {bias:?} does not fit the weight {weight:?}"
        );
    }
    alike(inputs, FLOATS).map(|()| [x, weight])
}

/// Checks that `x` is a batch of images with so many spatial axes.
pub(super) fn check_image(spatial: usize, x: &[Dim]) -> Result<()> {
    ensure!(
        matches!(spatial, 1 | 2),
        "it has {spatial} spatial axes, and only 1 or 2 are supported"
    );
    ensure!(
        x.len() == spatial + 2,
        "it takes a batch, channels and {spatial} spatial axes, not {x:?}"
    );
    Ok(())
}

/// The same for images that must have a pixel.
pub(super) fn check_filled_image(spatial: usize, x: &[Dim]) -> Result<()> {
    check_image(spatial, x)?;
    ensure!(
        x[2..].iter().all(|dim| dim.size() != Some(0)),
        "the image {x:?} is empty"
    );
    Ok(())
}

/// The value of a size, for a kernel.
pub(super) fn known(dim: &Dim) -> Result<i64> {
    (dim.as_number()).ok_or_else(|| invalid!("the inputs' shapes give no value to the size {dim}"))
}
