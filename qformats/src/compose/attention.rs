//! Attention, as two matrix products and a softmax.

use super::*;

#[derive(Default)]
pub(crate) struct Attention<'t> {
    /// On the scores; by default one over the root of a head's width.
    pub scale: Option<f64>,
    /// The size towards which a tanh bends the scores, if it is positive.
    pub cap: f64,
    /// The furthest key before and after its own position that a query sees.
    pub reach: [Option<i64>; 2],
    /// The position of the first query among the keys.
    pub offset: Option<Term<'t>>,
    /// Bools for what is seen, or floats to add.
    pub masks: Vec<Term<'t>>,
}

impl<'t> Attention<'t> {
    /// The result, and the scores: as they come, capped, masked, and as weights.
    pub fn apply(
        &self,
        query: Term<'t>,
        key: Term<'t>,
        value: Term<'t>,
    ) -> Result<(Term<'t>, [Term<'t>; 4])> {
        let width = key.len(key.last())?;
        let scores = query.op(Op::MatMul, &[key.transposed()]);
        let raw = match self
            .scale
            .or(width.size().map(|width| 1.0 / (width as f64).sqrt()))
        {
            Some(scale) => scores * scale,
            None => scores / scores.like(&width).sqrt(),
        };
        let capped = if self.cap > 0.0 {
            (raw / self.cap).map(Unary::Tanh) * self.cap
        } else {
            raw
        };
        let (axis, mut masks) = (raw.last(), Vec::new());
        for (reach, is_after) in self.reach.into_iter().zip([false, true]) {
            if let Some(reach) = reach {
                let (keys, queries) = (
                    raw.positions(axis)?,
                    raw.positions(axis.saturating_sub(1))?.plus(self.offset),
                );
                let [early, late] = if is_after {
                    [queries, keys]
                } else {
                    [keys, queries]
                };
                masks.push(late.le(if reach == 0 { early } else { early + reach }));
            }
        }
        let masked = masks
            .iter()
            .chain(&self.masks)
            .fold(capped, |scores, &mask| match mask.dtype() {
                DType::Bool => scores + scores.like(0).only(mask, f64::NEG_INFINITY),
                _ => scores + mask,
            });
        // Without these, each query sees at least one key.
        let softmax =
            match self.masks.is_empty() && self.offset.is_none() && self.reach[0].is_none() {
                true => Op::Softmax { axis, log: false },
                false => Op::SafeSoftmax { axis },
            };
        let weights = masked.op(softmax, &[]);
        Ok((
            weights.op(Op::MatMul, &[value]),
            [raw, capped, masked, weights],
        ))
    }
}

impl Term<'_> {
    /// Keys or values with a head for each of the query's, where a group of those shares one.
    pub fn for_each_head(self, query: Self) -> Result<Self> {
        match (&query.shape()?[..], &self.shape()?[..]) {
            ([.., heads, _, _], [.., groups, _, _]) if heads != groups => {
                self.repeat_each(self.rank() - 3, &heads.over(groups)?)
            }
            _ => Ok(self),
        }
    }

    /// `[batch, heads, length, width]`, from that or from `[batch, length, heads * width]`.
    #[cfg(feature = "onnx")]
    pub fn by_head(self, heads: i64) -> Result<Self> {
        if self.rank() == 4 {
            return Ok(self);
        }
        let [batch, length, all] = self.dims()?;
        Ok(self
            .reshape(dims![
                batch,
                length,
                Dim::number(heads),
                all.floor_div(heads)?
            ])
            .permute([0, 2, 1, 3]))
    }

    /// The way back.
    #[cfg(feature = "onnx")]
    pub fn by_token(self) -> Result<Self> {
        self.permute([0, 2, 1, 3]).merge(2..4)
    }

    /// Turns pairs of the first channels of `[batch, heads, length, width]` by angles for `[batch, length, pair]`.
    #[cfg(feature = "onnx")]
    pub fn rotated(
        self,
        [cos, sin]: [Self; 2],
        channels: i64,
        is_interleaved: bool,
    ) -> Result<Self> {
        let width = self.len(3)?;
        let turned = if channels > 0 {
            Dim::number(channels)
        } else {
            width.clone()
        };
        let (pairs, axis) = (turned.floor_div(2)?, 3 + usize::from(is_interleaved));
        let split = self.slice(3, 0, &turned).recut(
            3..4,
            if is_interleaved {
                dims![pairs, 2]
            } else {
                dims![2, pairs]
            },
        )?;
        let [cos, sin] = [cos, sin].map(|it| it.slice(2, 0, &pairs).unsqueeze(1));
        let (cos, sin, a, b) = (cos?, sin?, split.at(axis, 0)?, split.at(axis, 1)?);
        Self::concat(
            &[
                Self::stack(&[a * cos - b * sin, a * sin + b * cos], axis)?.merge(3..5)?,
                self.slice(3, turned, width),
            ],
            3,
        )
    }
}
