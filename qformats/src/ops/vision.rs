//! Sampling images at computed positions, and the operators of detectors.

pub(crate) mod aten {
    use crate::compose::resampling::Filter;
    use crate::compose::sampling::{Beyond, Regions};
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "gather_elements",
            "grid_sampler grid_sampler_2d grid_sampler_3d",
            |call| {
                let filter = [Some(Filter::Linear), None, Some(Filter::Cubic(-0.75))]
                    .get(call.count("interpolation_mode").required()?)
                    .copied();
                let beyond = [Beyond::Zeros, Beyond::Edge, Beyond::Mirror]
                    .get(call.count("padding_mode").required()?)
                    .copied();
                let ((filter, beyond), aligns_corners) = (
                    Ok(filter.zip(beyond)).required()?,
                    call.is("align_corners")?,
                );
                call.formula(["input", "grid"], &|[x, grid]| {
                    x.sample(grid, filter, beyond, aligns_corners)
                })
            },
        ),
        ("range mul", "affine_grid_generator", |call| {
            let (size, aligns_corners) =
                (call.sizes("size").required()?, call.is("align_corners")?);
            call.formula(["theta"], &|[maps]| {
                maps.affine_grid(size.get(2..).unwrap_or_default(), aligns_corners)
            })
        }),
    ];

    pub const TORCHVISION_TABLE: Table = &[
        ("suppress", "nms", |call| {
            let operands = call.operands(&["dets", "scores", "iou_threshold"], DType::F32)?;
            call.gives([operands[0], operands[1], operands[2]], &|[
                boxes,
                scores,
                limit,
            ]| {
                Ok(boxes
                    .between(1, 0)?
                    .suppress(scores.between(2, 0)?, &[limit.long().like(i64::MAX), limit])?[2])
            })
        }),
        ("matmul", "roi_align", |call| {
            let regions = Regions {
                bins: [
                    call.size("pooled_height").required()?,
                    call.size("pooled_width").required()?,
                ],
                scale: call.float("spatial_scale").required()?,
                points: call
                    .int("sampling_ratio")?
                    .and_then(|points| usize::try_from(points).ok())
                    .filter(|&points| points > 0),
                is_aligned: call.is("aligned")?,
            };
            call.formula(["input", "rois"], &|[x, rois]| {
                x.align_regions(rois.slice(1, 1, 5), rois.at(1, 0)?, &regions)
            })
        }),
        ("gather_elements conv", "deform_conv2d", |call| {
            let pair = |name| {
                Ok::<_, Error>(vec![
                    call.count(&format!("{name}_h")).required()?,
                    call.count(&format!("{name}_w")).required()?,
                ])
            };
            let conv = Conv {
                stride: pair("stride")?,
                dilation: pair("dilation")?,
                pad_before: pair("pad")?,
                pad_after: pair("pad")?,
                groups: call.count("groups").required()?,
            };
            let (sets, has_mask) = (
                call.count("offset_groups").required()?,
                call.is("use_mask")?,
            );
            call.formula(
                ["input", "weight", "offset", "mask", "bias"],
                &|[x, weight, offsets, mask, bias]| {
                    x.deformed_conv(
                        [weight, offsets],
                        [has_mask.then_some(mask), Some(bias)],
                        &conv,
                        sets,
                    )
                },
            )
        }),
    ];
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::compose::resampling::Filter;
    use crate::compose::sampling::{Beyond, Regions};
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("GridSample", "gather_elements", sample),
        ("com.microsoft.GridSample", "gather_elements", sample),
        ("AffineGrid", "range mul", |c| {
            let (size, aligns_corners) = (views::new_shape(c, 1)?, c.flag("align_corners", false)?);
            c.formula(&|[maps]| maps.affine_grid(size.get(2..).unwrap_or_default(), aligns_corners))
        }),
        ("RoiAlign", "matmul", |c| {
            c.choice("mode", &[("avg", ())])?;
            let regions = Regions {
                bins: [c.int("output_height", 1)?, c.int("output_width", 1)?].map(Dim::number),
                scale: c.float("spatial_scale", 1.0)?.into(),
                points: Some(size(c.int("sampling_ratio", 0)?, "sampling ratio")?)
                    .filter(|&points| points > 0),
                is_aligned: c.choice(
                    "coordinate_transformation_mode",
                    &[("half_pixel", c.opset >= 16), ("output_half_pixel", false)],
                )?,
            };
            c.formula(&|[x, boxes, samples]| x.align_regions(boxes, samples, &regions))
        }),
        ("DeformConv", "gather_elements conv", |c| {
            let (
                Pool {
                    stride,
                    dilation,
                    pad_before,
                    pad_after,
                    ..
                },
                optional,
            ) = (
                convolution::window(c, c.input(0)?, c.optional(1))?,
                [c.optional(4), c.optional(3)],
            );
            let conv = Conv {
                stride,
                dilation,
                pad_before,
                pad_after,
                groups: size(c.int("group", 1)?, "number of groups")?,
            };
            let sets = size(c.int("offset_group", 1)?, "number of groups")?;
            c.formula(&|[x, weight, offsets]| {
                x.deformed_conv(
                    [weight, offsets],
                    optional.map(|id| x.maybe(id)),
                    &conv,
                    sets,
                )
            })
        }),
    ];

    fn sample(call: &mut Call<'_, '_>) -> Made {
        let (linear, cubic) = (Some(Filter::Linear), Some(Filter::Cubic(-0.75)));
        let filter = call.choice(
            "mode",
            &[
                ("linear", linear),
                ("bilinear", linear),
                ("nearest", None),
                ("cubic", cubic),
                ("bicubic", cubic),
            ],
        )?;
        let beyond = call.choice(
            "padding_mode",
            &[
                ("zeros", Beyond::Zeros),
                ("border", Beyond::Edge),
                ("reflection", Beyond::Mirror),
            ],
        )?;
        let aligns_corners = call.flag("align_corners", false)?;
        call.formula(&|[x, grid]| x.sample(grid, filter, beyond, aligns_corners))
    }
}
