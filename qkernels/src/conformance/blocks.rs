//! Cases of weights in blocks.

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::values;
use super::random::Random;
use super::trial::{Cases, cases};
use crate::{BlockGrid, BlockHeader, Blocks};

fn formats() -> impl Strategy<Value = Blocks> {
    (
        select(&Blocks::BITS[..]),
        prop_oneof![1..200usize, (1..6usize).prop_map(|runs| 32 * runs)],
        select(&[1, 16, 32, 32, 32, 40, 64, 128, usize::MAX][..]),
        select(&[BlockHeader::Short, BlockHeader::Long][..]),
    )
        .prop_map(|(bits, depth, block, header)| Blocks {
            bits,
            depth,
            block: block.min(depth),
            header,
        })
}

/// Any bytes are a matrix, also those that pad a short run. The largest codes test the sums in words.
fn matrix(blocks: Blocks, rows: usize, random: &mut Random) -> Vec<u8> {
    if random.one_in(8) {
        return random.many(rows * blocks.row_bytes(), Random::byte);
    }
    let (mut stored, top) = (Vec::new(), (1 << blocks.bits) - 1);
    for _ in 0..rows {
        let grids = random.many(blocks.count(), |random| match blocks.header {
            BlockHeader::Short => blocks.short_grid(random.between(120 << 8, 128 << 8) as u16),
            BlockHeader::Long => BlockGrid {
                scale: random.real(-1.0, 1.0),
                zero_point: random.zero_point(),
            },
        });
        let least = random.pick(&[0, 0, top]);
        let codes = random.many(blocks.depth, |random| random.between(least, top) as u8);
        blocks.write_row(&grids, &codes, &mut stored);
    }
    stored
}

pub(super) fn products() -> Cases {
    let rows = prop_oneof![3 => Just(1usize), 4 => 0..12usize, 1 => 60..140usize];
    cases!(
        [
            blocks = formats(),
            outputs = 0..70usize,
            rows = rows,
            has_bias = any::<bool>(),
            is_owned = any::<bool>(),
        ],
        move |trial| {
            let stored = matrix(blocks, outputs, &mut trial.random);
            let stored = trial.place(stored);
            let kernels = trial.pack(|backend| {
                backend.blocks(
                    blocks,
                    if is_owned {
                        stored.to_vec().into()
                    } else {
                        stored[..].into()
                    },
                )
            })?;
            let kernels = kernels.ok_or("the blocks were refused")?;
            trial.kernel = Some(kernels[1].name());
            let kernels = [&*kernels[0], &*kernels[1]];

            let depth = blocks.depth;
            let input = (0..rows).flat_map(|_| values(depth, 8 * depth, &mut trial.random));
            let input = Vec::from_iter(input);
            let input = trial.place(input);
            let bias = trial.input(outputs * usize::from(has_bias), |it| it.real(-2.0, 2.0));
            trial.compare_kernels(kernels, rows * outputs, |kernel, output, workers| {
                kernel.multiply(&input, &bias, output, workers)
            })?;
            trial.compare_kernels(kernels, outputs * depth, |kernel, output, _| {
                let rows = output.chunks_mut(depth).enumerate();
                rows.for_each(|(index, row)| kernel.row(index, row))
            })
        }
    )
}
