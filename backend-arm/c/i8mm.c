/* `usmmla` multiplies 2 rows of 8 unsigned inputs by 2 channels of 8 signed weights, and adds the
 * 2x2 result to four 32-bit lanes. */

#include <arm_neon.h>

#include "kernels.h"
#include "tile.h"

enum { TILE_PAIRS = 4, CHANNEL_PAIRS = CHANNELS / 2 };

INLINED void multiply_tile(size_t height, const uint8_t *inputs, const int8_t *panel, size_t steps,
                           int32_t *sums) {
    const size_t stride = 16 * steps;
    int32x4_t tile[TILE_PAIRS][CHANNEL_PAIRS];
    EACH(pair, height) EACH(column, CHANNEL_PAIRS) tile[pair][column] = vdupq_n_s32(0);
    for (; steps > 0; steps--, inputs += 16, panel += 8 * CHANNELS) {
        int8x16_t weights[CHANNEL_PAIRS];
        EACH(column, CHANNEL_PAIRS) weights[column] = vld1q_s8(panel + 16 * column);
        EACH(pair, height) {
            const uint8x16_t values = vld1q_u8(inputs + pair * stride);
            EACH(column, CHANNEL_PAIRS) {
                tile[pair][column] = vusmmlaq_s32(tile[pair][column], values, weights[column]);
            }
        }
    }
    /* The low half of each square belongs to the first row. */
    EACH(pair, height) EACH(half, 2) {
        const int64x2_t left = vreinterpretq_s64_s32(tile[pair][2 * half]);
        const int64x2_t right = vreinterpretq_s64_s32(tile[pair][2 * half + 1]);
        int32_t *first = sums + 2 * pair * CHANNELS + 4 * half;
        vst1q_s32(first, vreinterpretq_s32_s64(vzip1q_s64(left, right)));
        vst1q_s32(first + CHANNELS, vreinterpretq_s32_s64(vzip2q_s64(left, right)));
    }
}

#define MULTIPLY_TILES(height)                                                                     \
    for (; pairs - pair >= (height); pair += (height))                                             \
    multiply_tile(height, inputs + pair * 16 * steps, panel, steps, sums + 2 * pair * CHANNELS)

void qlower_i8mm_multiply(const uint8_t *inputs, size_t pairs, const int8_t *panel, size_t steps,
                          int32_t *sums) {
    size_t pair = 0;
    MULTIPLY_TILES(TILE_PAIRS);
    MULTIPLY_TILES(2);
    MULTIPLY_TILES(1);
}
