//! The operators of `ai.onnx.ml` that stand around scikit-learn's networks and linear models.

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("ai.onnx.ml.Scaler", "sub mul", |c| {
            let (offset, scale) = (floats(c, "offset", 0.0)?, floats(c, "scale", 1.0)?);
            c.gives([c.input(0)?, offset, scale], &|[x, offset, scale]| {
                Ok((x.float() - offset) * scale)
            })
        }),
        ("ai.onnx.ml.Normalizer", "sum div", |c| {
            let order = c.choice(
                "norm",
                &[("MAX", None), ("L1", Some(1.0)), ("L2", Some(2.0))],
            )?;
            c.formula(&|[x]| {
                let x = x.float();
                let norm = order.map_or(x.reduce(Reduction::Max, [x.last()], true), |order| {
                    x.norm(order, &[x.last()], true)
                });
                Ok(x / norm.unless(norm.eq(0), 1))
            })
        }),
        ("ai.onnx.ml.Binarizer", "less", |c| {
            let threshold = f64::from(c.float("threshold", 0.0)?);
            c.formula(&|[x]| Ok(x.float().gt(threshold).cast(x.dtype())))
        }),
        ("ai.onnx.ml.Imputer", "where", |c| {
            let (values, missing) = (
                list(c, "imputed_value")?,
                [
                    f64::from(c.float("replaced_value_float", 0.0)?),
                    c.int("replaced_value_int64", 0)? as f64,
                ],
            );
            c.gives([c.input(0)?, values], &|[x, values]| {
                let missing = missing[usize::from(x.dtype() != DType::F32)];
                Ok(x.unless(
                    if missing.is_nan() {
                        x.is_nan()
                    } else {
                        x.eq(missing)
                    },
                    values.cast(x.dtype()),
                ))
            })
        }),
        ("ai.onnx.ml.ArrayFeatureExtractor", "gather", |c| {
            c.gives([c.input(0)?, c.input(1)?], &|[x, indices]| {
                x.gather(x.last(), indices.flat()?)
                    .between(usize::from(x.rank() == 1), 0)
            })
        }),
        ("ai.onnx.ml.FeatureVectorizer", "concat", |c| {
            let (widths, inputs) = (
                c.ints("inputdimensions")?.unwrap_or_default(),
                c.all_inputs()?,
            );
            c.gives([inputs[0]], &|[first]| {
                let columns = first
                    .all(&inputs)
                    .into_iter()
                    .zip(&widths)
                    .map(|(x, &width)| {
                        let x = rows(x)?;
                        Ok(x.pad(
                            1,
                            &[[0.into(), Dim::number(width).sub(&x.len(1)?)?]],
                            PadMode::Constant(0.0),
                        ))
                    });
                Term::concat(&columns.collect::<Result<Vec<_>>>()?, 1)
            })
        }),
        ("ai.onnx.ml.OneHotEncoder", "equal", |c| {
            let (classes, allows_others) = (list(c, "cats")?, c.flag("zeros", true)?);
            c.gives([c.input(0)?, classes], &|[x, classes]| {
                let hot = x.long().between(0, 1)?.eq(classes).float();
                // An unknown category makes the lookup fail.
                let known = x
                    .float()
                    .like(1)
                    .between(1, 0)?
                    .gather(0, 1.0 - hot.reduce(Reduction::Max, [x.rank()], true).long());
                Ok(if allows_others { hot } else { hot * known })
            })
        }),
        ("ai.onnx.ml.LabelEncoder", "equal gather", |c| {
            c.ignore("default_string");
            let (keys, values, others) = (
                list(c, "keys")?,
                list(c, "values")?,
                c.stored_tensor("default_tensor")?,
            );
            let (real, whole) = (c.float("default_float", -0.0)?, c.int("default_int64", -1)?);
            let other = c.constant(others.unwrap_or(if c.dtype(values) == DType::F32 {
                Tensor::scalar(real)
            } else {
                Tensor::scalar(whole)
            }));
            c.gives([c.input(0)?, keys, values, other], &|[
                x,
                keys,
                values,
                other,
            ]| {
                let (wanted, keys) = (x.between(0, 1)?, keys.cast(x.dtype()));
                let places = x
                    .range(keys.len(0)?)
                    .only(wanted.eq(keys) | (wanted.is_nan() & keys.is_nan()), -1);
                let place = places.reduce(Reduction::Max, [x.rank()], false);
                Ok(values
                    .gather(0, place)
                    .only(place.ge(0), other.cast(values.dtype()).reshape(Vec::new())))
            })
        }),
        // The map of each sample stays a row, in the order of the classes.
        ("ai.onnx.ml.ZipMap", "identity", |c| {
            c.ignore("classlabels_int64s classlabels_strings");
            one(c.input(0))
        }),
        ("ai.onnx.ml.LinearRegressor", "linear", |c| {
            let outputs = Dim::number(c.int("targets", 1)?);
            Ok(vec![linear(c, Some(outputs))?[1]])
        }),
        ("ai.onnx.ml.LinearClassifier", "linear argmax", |c| {
            c.ignore("multi_class");
            let labels = c
                .ints("classlabels_ints")?
                .map_or_else(|| refuse("its labels are strings; train it on numbers"), Ok)?;
            let (labels, [scores, shown]) = (
                c.constant(Tensor::new([labels.len()], labels)?),
                linear(c, None)?,
            );
            if c.shape(scores).get(1) != c.shape(labels).first() {
                return refuse("it has another number of scores than of labels");
            }
            c.gives_all([labels, scores], &|[labels, scores]| {
                Ok(vec![
                    labels.gather(0, scores.op(Op::ArgMax { axis: 1 }, &[])),
                    scores.of(shown),
                ])
            })
        }),
    ];

    fn floats(call: &mut Call<'_, '_>, name: &str, default: f32) -> Result<ValueId> {
        let numbers = call.float_list(name)?.unwrap_or(vec![default]);
        Ok(call.constant(Tensor::new([numbers.len()], numbers)?))
    }

    /// The numbers of whichever attribute starts with `prefix` and ends with their type.
    fn list(call: &mut Call<'_, '_>, prefix: &str) -> Result<ValueId> {
        let tensor = match (
            call.float_list(&format!("{prefix}_floats"))?,
            call.ints(&format!("{prefix}_int64s"))?,
            call.stored_tensor(&format!("{prefix}_tensor"))?,
        ) {
            (Some(numbers), ..) => Tensor::new([numbers.len()], numbers)?,
            (_, Some(numbers), _) => Tensor::new([numbers.len()], numbers)?,
            (.., Some(tensor)) => tensor,
            _ => return refuse("it works on strings; encode them as numbers before the model"),
        };
        Ok(call.constant(tensor))
    }

    fn rows(x: Term) -> Result<Term> {
        x.float().between(usize::from(x.rank() == 1), 0)
    }

    /// The scores, before and after the transformation.
    fn linear(call: &mut Call<'_, '_>, outputs: Option<Dim>) -> Result<[ValueId; 2]> {
        let transforms = [
            ("NONE", &Op::Identity),
            ("LOGISTIC", &Op::Unary(Unary::Sigmoid)),
            (
                "SOFTMAX",
                &Op::Softmax {
                    axis: 1,
                    log: false,
                },
            ),
        ];
        let transform = call.choice("post_transform", &transforms)?;
        let operands = [
            call.input(0)?,
            floats(call, "coefficients", 0.0)?,
            floats(call, "intercepts", 0.0)?,
        ];
        let scores = call.term(operands, &|[x, weights, bias]| {
            let outputs = outputs
                .clone()
                .unwrap_or(weights.len(0)?.over(&rows(x)?.len(1)?)?);
            Ok(rows(x)?.linear(
                weights.reshape(dims![outputs, weights.len(0)?.over(&outputs)?]),
                None,
            ) + bias)
        })?;
        Ok([scores, call.emit(transform.clone(), &[scores])?])
    }
}
