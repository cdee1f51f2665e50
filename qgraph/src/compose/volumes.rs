//! Layers on three spatial axes, made of those on two.

use super::Composer;
use crate::error::{Result, ensure, invalid};
use crate::{Binary, Conv, Dim, Op, Pool, ValueId};

/// Each tap along the depth takes several nodes.
const MOST_TAPS: usize = 256;

impl Composer<'_> {
    /// A convolution on up to three spatial axes.
    ///
    /// On three, each plane of the result is an image of its own, and the planes that it reads are its channels. So
    /// one exact sum still gives each element. With groups, each tap along the depth has its own layer.
    pub fn conv(&mut self, conv: Conv, operands: &[ValueId]) -> Result<ValueId> {
        let lists = [
            &conv.stride,
            &conv.dilation,
            &conv.pad_before,
            &conv.pad_after,
        ];
        let (&[x, weight, ref bias @ ..], true) =
            (operands, lists.iter().all(|list| list.len() == 3))
        else {
            return self.node(Op::Conv(conv), operands);
        };
        let (shape, sizes) = (self.shape(x), self.graph.value(weight).sizes());
        let (
            [batch, channels, depth, height, width],
            Some(&[outputs, inputs, taps, rows, columns]),
        ) = (&shape[..], sizes.as_deref())
        else {
            return Err(invalid!(
                "the input {shape:?} does not fit the weight {:?}",
                self.shape(weight)
            ));
        };
        let [stride, dilation, before, after] = lists.map(|list| list[0]);
        ensure!(
            (1..=MOST_TAPS).contains(&taps) && lists.iter().all(|list| list[0] < 1 << 30),
            "its window is empty or too deep"
        );
        let reach = ((taps - 1) * dilation) as i64;
        let planes = depth
            .plus((before + after) as i64 - reach - 1)?
            .floor_div(stride as i64)?
            .plus(1)?;
        let span = planes.plus(-1)?.mul(&stride.into())?.plus(1)?;
        let as_images = |this: &mut Self, x, count: &Dim| {
            this.reshape(
                x,
                [
                    batch.mul(count)?,
                    channels.clone(),
                    height.clone(),
                    width.clone(),
                ],
            )
        };

        let mut x = self.node(
            Op::Permute {
                axes: vec![0, 2, 1, 3, 4],
            },
            &[x],
        )?;
        if before + after > 0 {
            let [before, after] = [before, after].map(|amount| vec![0, amount, 0, 0, 0]);
            x = self.node(
                Op::Pad {
                    before,
                    after,
                    value: 0.0,
                },
                &[x],
            )?;
        }
        let mut images = Vec::new();
        for start in (0..taps).map(|tap| Dim::from(tap * dilation)) {
            let read = self.node(
                Op::Slice {
                    axis: 1,
                    end: start.add(&span)?,
                    start,
                    step: stride,
                },
                &[x],
            )?;
            images.push(as_images(self, read, &planes)?);
        }
        let [stride, dilation, pad_before, pad_after] = lists.map(|list| list[1..].to_vec());
        let flat = Op::Conv(Conv {
            stride,
            dilation,
            pad_before,
            pad_after,
            groups: conv.groups,
        });
        let weight = self.node(
            Op::Permute {
                axes: vec![0, 2, 1, 3, 4],
            },
            &[weight],
        )?;
        let weight = self.reshape(weight, Dim::shape(&[outputs, taps * inputs, rows, columns]))?;
        let y = if conv.groups == 1 || taps == 1 {
            let stacked = self.node(Op::Concat { axis: 1 }, &images)?;
            self.node(flat, &[&[stacked, weight], bias].concat())?
        } else {
            let mut sum = None;
            for (tap, image) in images.into_iter().enumerate() {
                let part = self.slice(
                    weight,
                    1,
                    (tap * inputs).into(),
                    ((tap + 1) * inputs).into(),
                )?;
                let term = self.node(
                    flat.clone(),
                    &[&[image, part][..], if tap == 0 { bias } else { &[] }].concat(),
                )?;
                sum = Some(sum.map_or(Ok(term), |sum| self.binary(Binary::Add, sum, term))?);
            }
            sum.expect("it has a tap")
        };
        let y = self.reshape(y, [&[batch.clone(), planes], &self.shape(y)[1..]].concat())?;
        self.node(
            Op::Permute {
                axes: vec![0, 2, 1, 3, 4],
            },
            &[y],
        )
    }

    /// The pooling that `make` gives for these windows, on up to three spatial axes.
    pub fn pool(&mut self, x: ValueId, pool: Pool, make: impl Fn(Pool) -> Op) -> Result<ValueId> {
        let lists = pool.lists();
        if lists.iter().any(|list| list.len() != 3) {
            return self.node(make(pool), &[x]);
        }
        let window = |[kernel, stride, dilation, pad_before, pad_after]: [Vec<usize>; 5]| {
            make(Pool {
                kernel,
                stride,
                dilation,
                pad_before,
                pad_after,
                ceil_mode: pool.ceil_mode,
            })
        };
        let deep = std::array::from_fn(|at| vec![lists[at][0], usize::from(at < 3)]);
        self.separably(x, window(lists.map(|list| list[1..].to_vec())), |_| {
            window(deep)
        })
    }

    /// Applies `flat` to each plane of a volume, and then what `deep` gives for a plane's area to an image
    /// whose rows are the planes.
    pub fn separably(
        &mut self,
        x: ValueId,
        flat: Op,
        deep: impl FnOnce(&Dim) -> Op,
    ) -> Result<ValueId> {
        let shape = self.shape(x);
        let [batch, channels, depth, height, width] = &shape[..] else {
            return Err(invalid!(
                "it takes a batch, channels and 3 spatial axes, not {shape:?}"
            ));
        };
        let x = self.node(
            Op::Permute {
                axes: vec![0, 2, 1, 3, 4],
            },
            &[x],
        )?;
        let x = self.reshape(
            x,
            [
                batch.mul(depth)?,
                channels.clone(),
                height.clone(),
                width.clone(),
            ],
        )?;
        let x = self.node(flat, &[x])?;
        let plane = self.shape(x).split_off(2);
        let area = Dim::product(&plane)?;
        let x = self.reshape(x, [batch, depth, channels, &area].map(Dim::clone))?;
        let x = self.node(
            Op::Permute {
                axes: vec![0, 2, 1, 3],
            },
            &[x],
        )?;
        let x = self.node(deep(&area), &[x])?;
        self.reshape(x, [&self.shape(x)[..3], &plane].concat())
    }
}
