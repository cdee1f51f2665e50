//! Complex numbers, as a real and an imaginary tensor.

pub(crate) mod aten {
    use crate::compose::fourier::Complex;
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("concat", "view_as_real", |call| {
            let x = operand(call, "self")?;
            call.term([x.0], &|[t]| lift(t, x).stacked())
                .map(Made::Frozen)
        }),
        ("slice", "view_as_complex", |call| {
            Ok(Made::Bindings(vec![split(
                call.memory,
                call.place,
                call.input_slot()?,
            )?]))
        }),
        ("identity", "complex", |call| {
            let parts = [call.tensor("real")?, call.tensor("imag")?];
            gives(call, parts[0], &|t| {
                let [real, imaginary] = parts.map(|id| t.of(id));
                Ok(Complex::new(
                    real.expand((real + imaginary).shape()?),
                    imaginary,
                ))
            })
        }),
        ("sin cos", "polar", |call| {
            let (size, angle) = (call.tensor("abs")?, call.tensor("angle")?);
            gives(call, size, &|size| {
                Ok(Complex::new(
                    size * size.of(angle).map(Unary::Cos),
                    size * size.of(angle).map(Unary::Sin),
                ))
            })
        }),
        ("atan", "angle", |call| {
            let x = operand(call, "self")?;
            call.gives([x.0], &|[t]| {
                lift(t, x)
                    .parts()
                    .map(|[real, imaginary]| imaginary.atan2(real))
            })
        }),
        ("identity", "imag", |_| refuse("of real numbers")),
    ];

    /// The complex numbers along a last axis of 2, as views.
    pub fn split(memory: &mut Memory<'_>, place: Place<'_>, pairs: SlotId) -> Result<Binding> {
        let value = memory.read(place, pairs)?;
        let mut shape = memory.graph.value(value).shape.clone();
        shape.pop();
        let [real, imaginary] = [0, 1].map(|at: usize| {
            let slice = Op::Slice {
                axis: shape.len(),
                start: at.into(),
                end: (at + 1).into(),
                step: 1,
            };
            [
                slice,
                Op::Reshape {
                    shape: shape.clone(),
                },
            ]
            .into_iter()
            .try_fold(pairs, |slot, op| memory.view(place, slot, (op, None)))
        });
        Ok(Binding::Complex([real?, imaginary?]))
    }

    /// A real part, and any imaginary one.
    pub type Parts = (ValueId, Option<ValueId>);

    pub fn operand(call: &mut Call<'_, '_>, name: &str) -> Result<Parts> {
        match call.binding(name) {
            Some(&Binding::Complex([real, imaginary])) => Ok((
                call.memory.read(call.place, real)?,
                Some(call.memory.read(call.place, imaginary)?),
            )),
            _ => match call.argument(name) {
                Some(Argument::Complex { real, imag }) => {
                    let [real, imag] = [real, imag]
                        .map(|part| Ok(part.value()).required().map(|part| call.scalar(part)));
                    Ok((real?, Some(imag?)))
                }
                _ => Ok((call.operand_as(name, DType::F32)?, None)),
            },
        }
    }

    pub fn lift(any: Term, (real, imaginary): Parts) -> Complex {
        Complex {
            real: any.of(real),
            imaginary: any.maybe(imaginary),
        }
    }

    /// A result that is complex if PyTorch's is.
    pub fn gives(
        call: &mut Call<'_, '_>,
        seed: ValueId,
        build: &dyn for<'t> Fn(Term<'t>) -> Result<Complex<'t>>,
    ) -> Result<Made> {
        let parts = call.trace(seed, &mut |seed| Ok(build(seed)?.parts()?.into()))?;
        if !call.scope.meta(call.place.name)?.dtype.is_complex() {
            return Ok(Made::Value(parts[0]));
        }
        Ok(Made::Bindings(vec![Binding::Complex(
            [0, 1].map(|at| call.memory.fresh(parts[at])),
        )]))
    }

    fn tensors<'a>(call: &Call<'_, 'a>) -> impl Iterator<Item = &'a TensorMeta> {
        let (names, scope) = (
            call.node.inputs.iter().flat_map(|input| input.arg.names()),
            call.scope.source,
        );
        names
            .chain([call.place.name])
            .filter_map(|name| scope.tensor_values.get(name))
    }

    /// Whether a node whose operator is neither of this family nor a Fourier transform meets complex numbers.
    pub fn concerns(call: &Call<'_, '_>) -> bool {
        let is_own = || {
            (TABLE.iter().chain(fourier::TABLE))
                .flat_map(|row| row.1.split(' '))
                .any(|name| name == call.name() && name != "imag")
        };
        tensors(call).any(|meta| meta.dtype.is_complex()) && !is_own()
    }

    /// Such a node. `bind` translates one.
    pub fn on_complex(
        call: &mut Call<'_, '_>,
        form: Form,
        bind: fn(&mut Call<'_, '_>, Form) -> Result<Vec<Binding>>,
    ) -> Result<Vec<Binding>> {
        let first = call.binding(call.first()).cloned();
        let is_linear = matches!(
            form.becomes,
            "reshape"
                | "permute"
                | "slice"
                | "gather"
                | "concat"
                | "identity"
                | "cast"
                | "sum"
                | "mean"
                | "neg"
        ) || matches!(
            call.name(),
            "expand" | "expand_as" | "repeat" | "zeros" | "zeros_like" | "new_zeros"
        );
        let is_real = |meta: &TensorMeta| {
            !meta.dtype.is_complex()
                && meta
                    .dtype
                    .element()
                    .is_ok_and(|it| it.dtype() == DType::F32)
        };
        let translate: Translate = match (call.name(), first) {
            _ if form.in_place || call.argument("alpha").is_some() => {
                return refuse("in this form, on complex numbers");
            }
            ("real", Some(Binding::Complex([real, _]))) => return Ok(vec![Binding::Tensor(real)]),
            ("imag", Some(Binding::Complex([_, imaginary]))) => {
                return Ok(vec![Binding::Tensor(imaginary)]);
            }
            ("sym_size" | "sym_numel", _) => {
                call.reading = Reading::Part(0);
                form.translate
            }
            ("abs", _) => |call| {
                unary(call, &|x| {
                    x.parts().map(|[a, b]| Complex::of((a * a + b * b).sqrt()))
                })
            },
            ("conj" | "_conj" | "conj_physical", _) => |call| unary(call, &|x| Ok(x.conjugate())),
            ("exp", _) => |call| {
                unary(call, &|x| {
                    x.parts().map(|[a, b]| {
                        Complex::new(a.exp() * b.map(Unary::Cos), a.exp() * b.map(Unary::Sin))
                    })
                })
            },
            ("to" | "_to_copy" | "type_as", _) => |call| unary(call, &|x| Ok(x)),
            ("add" | "sub" | "mul" | "div" | "matmul" | "mm" | "bmm", _) => binary,
            ("mH" | "adjoint" | "matrix_H" | "var" | "std" | "nansum" | "count_nonzero", _) => {
                return refuse("on complex numbers");
            }
            _ if is_linear && !tensors(call).any(is_real) => {
                let [real, imaginary] = [0, 1].map(|part| {
                    call.reading = Reading::Part(part);
                    bind(call, form)
                });
                let join = |pair| match pair {
                    (Binding::Tensor(real), Binding::Tensor(imaginary)) => {
                        Ok(Binding::Complex([real, imaginary]))
                    }
                    _ => refuse("on complex numbers"),
                };
                return real?.into_iter().zip(imaginary?).map(join).collect();
            }
            _ => return refuse("on complex numbers; use `torch.view_as_real`"),
        };
        bind(call, Form { translate, ..form })
    }

    fn unary(
        call: &mut Call<'_, '_>,
        function: &dyn for<'t> Fn(Complex<'t>) -> Result<Complex<'t>>,
    ) -> Result<Made> {
        let x = operand(call, call.first())?;
        gives(call, x.0, &|t| function(lift(t, x)))
    }

    fn binary(call: &mut Call<'_, '_>) -> Result<Made> {
        let (a, b, name) = (
            operand(call, "self")?,
            operand(
                call,
                call.node.inputs.get(1).map_or("", |input| &input.name),
            )?,
            call.name(),
        );
        gives(call, a.0, &|t| {
            let (a, b) = (lift(t, a), lift(t, b));
            let ([p, q], [r, s]) = (a.parts()?, b.parts()?);
            match name {
                "add" => Ok(Complex::new(p + r, q + s)),
                "sub" => Ok(Complex::new(p - r, q - s)),
                "mul" => a.times(b, &|a, b| Ok(a * b)),
                "div" => a
                    .times(b.conjugate(), &|a, b| Ok(a * b))?
                    .map(&|x| Ok(x / (r * r + s * s))),
                _ => a.times(b, &Term::matmul),
            }
        })
    }
}
