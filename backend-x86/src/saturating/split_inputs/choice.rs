//! Chooses how to multiply a band, from samples of it and of the bands before.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::lists;

/// Cycles on AVX2 for a vector of inputs and one panel: in blocks of 1, 2, 4 and 8 steps.
const BLOCK_CYCLES: [f32; 4] = [17.2, 14.6, 13.2, 11.8];
/// The same as magnitudes and signs, and in lists if all its steps are live.
const SIGN_CYCLES: f32 = 20.0;
const LIVE_CYCLES: f32 = 12.5;
/// Cycles to list a vector, and for each list and panel.
const LIST_CYCLES: [f32; 2] = [8.0, 11.0];
/// Cycles to find a remainder, and to apply it to one panel.
const REMAINDER_CYCLES: [f32; 2] = [70.0, 4.0];
/// What the bands before count for, in vectors.
const MEMORY: f32 = 32.0;

pub(super) enum Choice {
    Signs,
    /// Of so many steps.
    Blocks(usize),
    Lists,
}

/// The share of the lanes that break the bound in blocks of 1, 2, 4 and 8 steps, and then of the steps that are live.
pub(super) type Shares = [f32; 5];

/// The shares in recent bands, and the number of vectors that they stand for. Threads may lose each other's updates,
/// which can cost only time.
#[derive(Default)]
pub(super) struct History([AtomicU32; 5], AtomicU32);

impl History {
    pub fn add(&self, mut shares: Shares, vectors: usize) -> Shares {
        let known = f32::from_bits(self.1.load(Relaxed));
        let all = known + vectors as f32;
        for (share, kept) in shares.iter_mut().zip(&self.0) {
            *share = (*share * vectors as f32 + f32::from_bits(kept.load(Relaxed)) * known) / all;
            kept.store(share.to_bits(), Relaxed);
        }
        self.1.store(all.min(MEMORY).to_bits(), Relaxed);
        shares
    }
}

/// `list_vectors` is the length of a stretch, if lists can be had.
pub(super) fn fastest(
    shares: Shares,
    panels: usize,
    longest: usize,
    list_vectors: Option<usize>,
) -> Choice {
    let (padded, panels, live) = (
        panels.next_multiple_of(lists::PANELS) as f32,
        panels as f32,
        shares[4],
    );
    // Where many lanes break the bound, they break it by several inputs.
    let remainders = |share: f32, level: usize| {
        share
            * (16 >> level) as f32
            * (1.0 + 4.0 * share)
            * (REMAINDER_CYCLES[0] + panels * REMAINDER_CYCLES[1])
    };
    let blocks = (0..=longest.ilog2() as usize).map(|level| {
        (
            panels * BLOCK_CYCLES[level] + remainders(shares[level], level),
            Choice::Blocks(1 << level),
        )
    });
    // Four live steps hold as much as four to eight did.
    let listed = list_vectors.map(|vectors| {
        let products = padded * (live * LIVE_CYCLES + LIST_CYCLES[1] / vectors as f32);
        let share = shares[2] + (shares[3] - shares[2]) * (2.0 - 2.0 * live).min(1.0);
        (
            LIST_CYCLES[0] + products + live * remainders(share, 2),
            Choice::Lists,
        )
    });
    let all = blocks
        .chain(listed)
        .chain([(panels * SIGN_CYCLES, Choice::Signs)]);
    all.min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(Choice::Signs, |(_, choice)| choice)
}
