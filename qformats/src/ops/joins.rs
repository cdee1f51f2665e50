//! Operators that assemble a new tensor from pieces.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("concat", "cat concat concatenate", cat),
        ("concat", "stack", stack),
        (
            "concat",
            "hstack vstack row_stack dstack column_stack",
            side_by_side,
        ),
        ("pad", "pad constant_pad_nd", |call| {
            pad(call, call.text("mode").unwrap_or("constant"), "pad")
        }),
        (
            "gather concat",
            "reflection_pad1d reflection_pad2d reflection_pad3d",
            |call| pad(call, "reflect", "padding"),
        ),
        (
            "gather concat",
            "replication_pad1d replication_pad2d replication_pad3d",
            |call| pad(call, "replicate", "padding"),
        ),
        ("concat", "slice_scatter", |call| {
            slices::slice(call).and_then(|steps| scatter(call, &steps))
        }),
        ("concat", "select_scatter", |call| {
            slices::select(call).and_then(|steps| scatter(call, &steps[..1]))
        }),
        (
            "permute",
            "channel_shuffle native_channel_shuffle",
            channel_shuffle,
        ),
        ("permute", "pixel_shuffle", |call| shuffle(call, true)),
        ("permute", "pixel_unshuffle", |call| shuffle(call, false)),
    ];

    /// The tensors to join, promoted to the result's type.
    fn pieces(call: &mut Call<'_, '_>) -> Result<Vec<ValueId>> {
        let dtype = call.result_dtype()?;
        call.tensors("tensors")?
            .into_iter()
            .map(|piece| call.cast(piece, dtype))
            .collect()
    }

    fn rank_of_first(call: &Call<'_, '_>, pieces: &[ValueId]) -> usize {
        pieces.first().map_or(0, |&first| call.shape(first).len())
    }

    fn cat(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut pieces = pieces(call)?;
        // PyTorch lets an empty vector join tensors of any rank.
        let has_place = |piece: &ValueId| call.shape(*piece) != [Dim::number(0)];
        if pieces.iter().any(has_place) {
            pieces.retain(has_place);
        }
        let axis = call.axis("dim", rank_of_first(call, &pieces))?.unwrap_or(0);
        call.emit(Op::Concat { axis }, &pieces).map(Made::Value)
    }

    fn stack(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut pieces = pieces(call)?;
        let axis = call
            .axis("dim", rank_of_first(call, &pieces) + 1)?
            .unwrap_or(0);
        for piece in &mut pieces {
            let mut shape = call.shape(*piece);
            shape.insert(axis.min(shape.len()), Dim::number(1));
            *piece = call.reshape(*piece, shape)?;
        }
        call.emit(Op::Concat { axis }, &pieces).map(Made::Value)
    }

    fn side_by_side(call: &mut Call<'_, '_>) -> Result<Made> {
        let (pieces, name) = (pieces(call)?, call.name());
        call.gives(
            [*pieces
                .first()
                .ok_or_else(|| Error::damaged("its list is empty"))?],
            &|[first]| {
                let lift = |x: Term<'_>| {
                    let [before, after] = match (name, x.rank()) {
                        ("hstack", rank) => [usize::from(rank == 0), 0],
                        ("column_stack", rank) => [0, 2usize.saturating_sub(rank)],
                        (_, rank) => [
                            2usize.saturating_sub(rank),
                            usize::from(name == "dstack" && rank < 3),
                        ],
                    };
                    x.between(before, after).map(|it| first.of(it.id))
                };
                let axis = match name {
                    "hstack" => usize::from(first.rank() > 1),
                    "column_stack" => 1,
                    "dstack" => 2,
                    _ => 0,
                };
                Term::concat(
                    &first
                        .all(&pieces)
                        .into_iter()
                        .map(lift)
                        .collect::<Result<Vec<_>>>()?,
                    axis,
                )
            },
        )
    }

    pub fn pad_mode(name: &str) -> Result<PadMode> {
        Ok(match name {
            "constant" => PadMode::Constant(0.0),
            "reflect" => PadMode::Reflect,
            "replicate" => PadMode::Edge,
            "circular" => PadMode::Wrap,
            _ => return refuse(format!("in mode `{name}`")),
        })
    }

    /// Amounts come in pairs from the last axis backwards, and a negative one crops.
    fn pad(call: &mut Call<'_, '_>, mode: &str, amounts: &str) -> Result<Made> {
        let mode = pad_mode(mode)?;
        let x = call.input()?;
        let mut amounts = call.sizes(amounts).required()?.as_chunks().0.to_vec();
        amounts.resize(call.shape(x).len(), [0.into(), 0.into()]);
        amounts.reverse();
        let value = call
            .argument("value")
            .map(|_| call.operand_as("value", call.dtype(x)))
            .transpose()?;
        call.gives(
            [x],
            &|[x]| match x.maybe(value).filter(|_| mode == PadMode::Constant(0.0)) {
                Some(value) => x.pad_with(&amounts, value),
                None => Ok(x.pad(0, &amounts, mode)),
            },
        )
    }

    /// The first argument with `src` in the place of a slice, or of all of it if there is none.
    fn scatter(call: &mut Call<'_, '_>, slice: &[Op]) -> Result<Made> {
        let (base, part) = (call.input()?, call.tensor("src")?);
        let part = call.cast(part, call.result_dtype()?)?;
        let [slice @ Op::Slice { axis, .. }] = slice else {
            return Ok(Made::Value(part));
        };
        let mut shape = call.shape(part);
        if shape.len() < call.shape(base).len() {
            shape.insert(shape.len().min(*axis), Dim::number(1));
        }
        let part = call.reshape(part, shape)?;
        call.memory
            .scatter(call.place, base, &(slice.clone(), None), part)
            .map(Made::Value)
    }

    fn channel_shuffle(call: &mut Call<'_, '_>) -> Result<Made> {
        let input = call.input()?;
        let (shape, groups) = (call.shape(input), call.int("groups").required()?);
        let each = views::length(&shape, 1)?.floor_div(groups)?;
        let grouped = call.reshape(
            input,
            vec![
                shape[0].clone(),
                Dim::number(groups),
                each,
                Dim::product(&shape[2..])?,
            ],
        )?;
        let shuffled = call.emit(
            Op::Permute {
                axes: vec![0, 2, 1, 3],
            },
            &[grouped],
        )?;
        call.reshape(shuffled, shape).map(Made::Value)
    }

    fn shuffle(call: &mut Call<'_, '_>, to_pixels: bool) -> Result<Made> {
        let x = call.input()?;
        let shape = call.shape(x);
        let [leading @ .., channels, height, width] = &shape[..] else {
            return Err(Error::damaged("its input is not an image"));
        };
        let factor = call
            .int(if to_pixels {
                "upscale_factor"
            } else {
                "downscale_factor"
            })
            .required()?;
        let (by, count) = (Dim::number(factor), Dim::product(leading)?);
        let (split, axes, image) = if to_pixels {
            let channels = channels.floor_div(factor)?.floor_div(factor)?;
            let image = [channels.clone(), height.mul(&by)?, width.mul(&by)?];
            (
                [
                    count,
                    channels,
                    by.clone(),
                    by,
                    height.clone(),
                    width.clone(),
                ],
                [0, 1, 4, 2, 5, 3],
                image,
            )
        } else {
            let (height, width) = (height.floor_div(factor)?, width.floor_div(factor)?);
            let image = [channels.mul(&by)?.mul(&by)?, height.clone(), width.clone()];
            (
                [count, channels.clone(), height, by.clone(), width, by],
                [0, 1, 3, 5, 2, 4],
                image,
            )
        };
        let x = call.reshape(x, split.into())?;
        let x = call.emit(Op::Permute { axes: axes.into() }, &[x])?;
        call.reshape(x, [leading, &image].concat()).map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Pad", "pad", pad),
        ("CenterCropPad", "pad slice", crop_or_pad),
        ("Concat", "concat", concat),
        ("DepthToSpace", "depth_to_space", depth_to_space),
        ("SpaceToDepth", "permute", space_to_depth),
    ];

    fn pad(call: &mut Call<'_, '_>) -> Made {
        let x = call.input(0)?;
        let value = call.float("value", 0.0)?;
        let modes = [
            ("constant", PadMode::Constant(value)),
            ("reflect", PadMode::Reflect),
            ("edge", PadMode::Edge),
            ("wrap", PadMode::Wrap),
        ];
        let mode = call.choice("mode", &modes)?;
        let axes = match call.list("axes", 3)? {
            Some(axes) => resolve_axes(&axes, call.rank(x))?,
            None => (0..call.rank(x)).collect(),
        };
        let pads = call.offsets("pads", 1)?.unwrap_or_default();
        if pads.len() != 2 * axes.len() {
            return refuse(format!(
                "it has {} paddings for {} axes",
                pads.len(),
                axes.len()
            ));
        }
        let mut amounts = vec![[Dim::number(0), Dim::number(0)]; call.rank(x)];
        for (i, &axis) in axes.iter().enumerate() {
            amounts[axis] = [pads[i].clone(), pads[axes.len() + i].clone()];
        }
        match call
            .optional(2)
            .filter(|&id| mode == PadMode::Constant(value) && !call.shape(id).contains(&0.into()))
        {
            Some(element) => {
                call.gives([x, element], &|[x, element]| x.pad_with(&amounts, element))
            }
            None => one(call.compose().pad(x, &amounts, mode)),
        }
    }

    fn crop_or_pad(call: &mut Call<'_, '_>) -> Made {
        let (shape, sizes) = (call.shape(call.input(0)?), views::new_shape(call, 1)?);
        let axes = call.ints("axes")?.map_or_else(
            || Ok((0..shape.len()).collect()),
            |axes| resolve_axes(&axes, shape.len()),
        )?;
        let mut amounts = vec![[Dim::number(0), Dim::number(0)]; shape.len()];
        for (axis, size) in axes.into_iter().zip(sizes) {
            let growth = size.sub(&shape[axis])?;
            let [added, cut] = [growth.clone(), growth.negated()?]
                .map(|amount| amount.greater(&0.into())?.floor_div(2));
            let before = added?.sub(&cut?)?;
            amounts[axis] = [before.clone(), growth.sub(&before)?];
        }
        call.gives([call.input(0)?], &|[x]| {
            Ok(x.pad(0, &amounts, PadMode::Constant(0.0)))
        })
    }

    pub fn concat(call: &mut Call<'_, '_>) -> Made {
        let axis = call.axis(call.input(0)?, 0)?;
        one(call.emit(Op::Concat { axis }, &call.all_inputs()?))
    }

    /// The image's shape, the side of a block, and whether a channel's phases lie together.
    fn blocks(call: &mut Call<'_, '_>) -> Result<([Dim; 4], i64, bool)> {
        let by_channel = call.choice("mode", &[("DCR", false), ("CRD", true)])?;
        match (
            call.shape(call.input(0)?).try_into(),
            call.int("blocksize", 0)?,
        ) {
            (Ok(shape), side @ 1..=0xffff) => Ok((shape, side, by_channel)),
            _ => refuse("it takes an image and a positive block size"),
        }
    }

    fn depth_to_space(call: &mut Call<'_, '_>) -> Made {
        let (shape, side, by_channel) = blocks(call)?;
        let mut x = call.input(0)?;
        if by_channel {
            let [n, c, h, w] = shape.clone();
            x = call.reshape(
                x,
                [n, c.floor_div(side * side)?, Dim::number(side * side), h, w],
            )?;
            x = call.permute(x, [0, 2, 1, 3, 4])?;
            x = call.reshape(x, shape)?;
        }
        let block = vec![side as usize; 2];
        one(call.emit(Op::DepthToSpace { block }, &[x]))
    }

    fn space_to_depth(call: &mut Call<'_, '_>) -> Made {
        let ([n, c, h, w], side, by_channel) = blocks(call)?;
        let (h, w, block) = (h.floor_div(side)?, w.floor_div(side)?, Dim::number(side));
        let split = [&n, &c, &h, &block, &w, &block].map(Dim::clone);
        let x = call.reshape(call.input(0)?, split)?;
        let order = if by_channel {
            [0, 1, 3, 5, 2, 4]
        } else {
            [0, 3, 5, 1, 2, 4]
        };
        let x = call.permute(x, order)?;
        one(call.reshape(x, [n, c.mul(&block)?.mul(&block)?, h, w]))
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            node,
            op,
            all,
            x,
            shape,
            dtype,
        } = at;
        Ok(Some(match op {
            Op::DepthToSpace { block } => {
                w.depth_to_space(x, block, shape, w.shape(node.output()))?
            }
            Op::Concat { axis } => w.node("Concat", all, vec![int("axis", *axis)]),
            Op::Pad {
                before,
                after,
                value,
            } => w.pad(x, [before, after], *value, dtype),
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn pad(&mut self, x: &str, amounts: [&[usize]; 2], value: f32, dtype: DType) -> String {
            let (pads, mut fill) = (self.axes(&amounts.concat()), self.scalar(value));
            let mut x = x.to_owned();
            if dtype != DType::F32 {
                fill = self.cast(&fill, dtype);
            } else if value != 0.0 {
                // OpenVINO would pad the codes, with the value cut to a byte.
                x = self.kept_in_float(&x);
            }
            self.plain("Pad", &[&x, &pads, &fill])
        }
    }

    impl Writer<'_> {
        pub fn depth_to_space(
            &mut self,
            x: &str,
            block: &[usize],
            shape: &[Dim],
            result: &[Dim],
        ) -> Result<String> {
            let order: &[usize] = match *block {
                [rows, columns] if rows == columns => {
                    return Ok(self.node("DepthToSpace", &[x], vec![int("blocksize", rows)]));
                }
                [_, _] => &[0, 3, 4, 1, 5, 2],
                _ => &[0, 2, 3, 1],
            };
            let split = [&shape[..1], &Dim::shape(block), &result[1..2], &shape[2..]].concat();
            let split = self.reshape(x, &split)?;
            let spread = self.node("Transpose", &[&split], vec![ints("perm", order)]);
            self.reshape(&spread, result)
        }
    }
}
