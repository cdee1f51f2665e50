//! Numbers from a seed, by integer arithmetic and correctly rounded operations alone.

use xxhash_rust::xxh64::xxh64;

/// Positive values at which CPUs, or their conversions to integers, are known to part ways.
pub const SPECIAL: [f32; 10] = [
    0.0,
    1e-45,
    7e-39,
    f32::MIN_POSITIVE,
    0.5,
    2_147_483_648.0,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
    // A signalling NaN with a payload.
    f32::from_bits(0x7f80_1234),
];

pub struct Random {
    seed: u64,
    drawn: u64,
}

impl Random {
    pub fn new(name: &str) -> Self {
        Self {
            seed: xxh64(name.as_bytes(), 0),
            drawn: 0,
        }
    }

    fn bits(&mut self) -> u32 {
        self.drawn += 1;
        (xxh64(&self.drawn.to_le_bytes(), self.seed) >> 32) as u32
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.bits() as usize % end
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * (self.bits() as f32 / u32::MAX as f32)
    }

    pub fn ordinary(&mut self) -> f32 {
        self.between(-2.0, 2.0)
    }

    /// A denormal or a zero of either sign, and now and then an ordinary value.
    pub fn tiny(&mut self) -> f32 {
        match self.below(8) {
            0 => self.ordinary(),
            1 | 2 => f32::from_bits(self.bits() & 0x8000_0000),
            _ => f32::from_bits(self.bits() & 0x807f_ffff),
        }
    }

    /// Mostly ordinary, so that some of the windows around the special values stay finite.
    pub fn wild(&mut self) -> f32 {
        match self.below(32) {
            0 => {
                let special = SPECIAL[self.below(SPECIAL.len())];
                f32::from_bits(special.to_bits() | self.bits() & 0x8000_0000)
            }
            1 => f32::from_bits(self.bits()),
            2 | 3 => self.between(-110.0, 110.0),
            _ => self.ordinary(),
        }
    }
}
