//! The data of a case. It comes from a seed, since shrinking a million values one by one finds nothing.

use fastrand::Rng;

use crate::{Clamp, Grid, Table};

/// Floats at which conversions, comparisons and saturating packs change their behaviour.
const WILD: [f32; 12] = [
    f32::NAN,
    f32::INFINITY,
    f32::MAX,
    1e30,
    4_294_967_296.0,
    2_147_483_648.0,
    8_388_609.0,
    65_540.0,
    32_767.0,
    f32::MIN_POSITIVE,
    1e-42,
    0.0,
];

pub(super) struct Random(Rng);

impl Random {
    pub(super) fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub(super) fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end.max(1))
    }

    /// Both ends are included.
    pub(super) fn between(&mut self, low: i32, high: i32) -> i32 {
        self.0.i32(low..=high)
    }

    /// Never, for 0.
    pub(super) fn one_in(&mut self, count: usize) -> bool {
        count > 0 && self.below(count) == 0
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(super) fn many<T>(&mut self, len: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| draw(self)).collect()
    }

    pub(super) fn byte(&mut self) -> u8 {
        self.0.u8(..)
    }

    pub(super) fn real(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.0.f32()
    }

    /// `usual`, or once in `rarity` a wild value.
    pub(super) fn wild_or(&mut self, rarity: usize, usual: f32) -> f32 {
        match self.one_in(rarity) {
            true => self.pick(&WILD).copysign(self.pick(&[1.0, -1.0])),
            false => usual,
        }
    }

    pub(super) fn zero_point(&mut self) -> u8 {
        let any = self.byte();
        self.pick(&[0, 127, 128, 255, any, any, any])
    }

    /// Every byte, or what a ReLU leaves, or any range.
    pub(super) fn grid(&mut self) -> Grid {
        let (zero_point, [a, b]) = (self.zero_point(), [self.byte(), self.byte()]);
        let range = match self.below(6) {
            0 => a.min(b)..=a.max(b),
            1 => zero_point.min(200)..=255,
            2 => 1..=255,
            _ => 0..=255,
        };
        Grid::new(zero_point, range)
    }

    /// Bounds for values of about 1.
    pub(super) fn clamp(&mut self) -> Clamp {
        let (low, high) = (self.real(-1.0, 0.2), self.real(-0.2, 1.0));
        Clamp {
            min: self.pick(&[f32::NEG_INFINITY, f32::NEG_INFINITY, 0.0, -0.0, low]),
            max: self.pick(&[f32::INFINITY, f32::INFINITY, f32::INFINITY, -0.0, high]),
        }
    }

    /// A permutation, so that the table hides no wrong byte.
    pub(super) fn table(&mut self) -> Box<Table> {
        let mut table: Table = std::array::from_fn(|byte| byte as u8);
        self.0.shuffle(&mut table);
        Box::new(table)
    }
}
