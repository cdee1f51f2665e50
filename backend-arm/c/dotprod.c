/* `sdot` adds four products of signed bytes to each 32-bit lane, so nothing can saturate.
 * Unsigned inputs go in less 128, and their sums start at 128 times the sum of the weights. */

#include <arm_neon.h>
#include <stdbool.h>
#include <string.h>

#include "kernels.h"
#include "tile.h"

/* A block is 4 bytes of each channel. */
enum { BLOCK = 4 * CHANNELS, TILE_ROWS = 8 };

typedef struct {
    int32x4_t low, high;
} Sums;

typedef struct {
    int8x16_t low, high;
} Block;

INLINED Block load(const int8_t *bytes) {
    Block block = {vld1q_s8(bytes), vld1q_s8(bytes + 16)};
    return block;
}

INLINED void store(int32_t *target, Sums sums) {
    vst1q_s32(target, sums.low);
    vst1q_s32(target + 4, sums.high);
}

INLINED Sums zeros(void) {
    Sums sums = {vdupq_n_s32(0), vdupq_n_s32(0)};
    return sums;
}

INLINED Sums dot(Sums sums, Block a, Block b) {
    Sums result = {vdotq_s32(sums.low, a.low, b.low), vdotq_s32(sums.high, a.high, b.high)};
    return result;
}

INLINED Sums start_of_unsigned(const int8_t *weights, size_t blocks) {
    const Block lowest = {vdupq_n_s8(INT8_MIN), vdupq_n_s8(INT8_MIN)};
    Sums sums = zeros();
    for (size_t block = 0; block < blocks; block++) {
        sums = dot(sums, load(weights + block * BLOCK), lowest);
    }
    Sums negated = {vnegq_s32(sums.low), vnegq_s32(sums.high)};
    return negated;
}

INLINED int8x16_t centred(int8x16_t bytes, bool is_unsigned) {
    return is_unsigned ? veorq_s8(bytes, vdupq_n_s8(INT8_MIN)) : bytes;
}

/* A lane must be a literal, which no function can pass on. */
#define DOT_LANE(lane)                                                                             \
    do {                                                                                           \
        const Block weights = load(panel + (lane) * BLOCK);                                        \
        EACH(row, height) {                                                                        \
            tile[row].low = vdotq_laneq_s32(tile[row].low, weights.low, values[row], lane);        \
            tile[row].high = vdotq_laneq_s32(tile[row].high, weights.high, values[row], lane);     \
        }                                                                                          \
    } while (0)

INLINED void multiply_tile(size_t height, bool is_unsigned, Sums start, const int8_t *inputs,
                           size_t stride, const int8_t *panel, size_t steps, int32_t *sums) {
    Sums tile[TILE_ROWS];
    int8x16_t values[TILE_ROWS];
    EACH(row, height) tile[row] = start;
    for (; steps >= 4; steps -= 4, inputs += 16, panel += 4 * BLOCK) {
        EACH(row, height) values[row] = centred(vld1q_s8(inputs + row * stride), is_unsigned);
        DOT_LANE(0);
        DOT_LANE(1);
        DOT_LANE(2);
        DOT_LANE(3);
    }
    for (; steps > 0; steps--, inputs += 4, panel += BLOCK) {
        EACH(row, height) {
            int32_t four;
            memcpy(&four, inputs + row * stride, sizeof four);
            values[row] = centred(vreinterpretq_s8_s32(vdupq_n_s32(four)), is_unsigned);
        }
        DOT_LANE(0);
    }
    EACH(row, height) store(sums + row * CHANNELS, tile[row]);
}

#define MULTIPLY_TILES(height)                                                                     \
    for (; rows - row >= (height); row += (height))                                                \
    multiply_tile(height, is_unsigned, start, inputs + row * stride, stride, panel, steps,         \
                  sums + row * CHANNELS)

INLINED void multiply(bool is_unsigned, const int8_t *inputs, size_t stride, size_t rows,
                      const int8_t *panel, size_t steps, int32_t *sums) {
    const Sums start = is_unsigned ? start_of_unsigned(panel, steps) : zeros();
    size_t row = 0;
    MULTIPLY_TILES(TILE_ROWS);
    MULTIPLY_TILES(4);
    MULTIPLY_TILES(2);
    MULTIPLY_TILES(1);
}

void qlower_dotprod_multiply_signed(const int8_t *inputs, size_t stride, size_t rows,
                                    const int8_t *panel, size_t steps, int32_t *sums) {
    multiply(false, inputs, stride, rows, panel, steps, sums);
}

void qlower_dotprod_multiply_unsigned(const uint8_t *inputs, size_t stride, size_t rows,
                                      const int8_t *panel, size_t steps, int32_t *sums) {
    multiply(true, (const int8_t *)inputs, stride, rows, panel, steps, sums);
}

/* A 3x3 window, whose weights stay in registers. */
INLINED void sum_three_taps(Sums start, const int8_t *inputs, const size_t *offsets, size_t pitch,
                            const int8_t *weights, int32_t *sums, size_t pixels) {
    Block held[3];
    const int8_t *lines[3];
    EACH(tap, 3) {
        held[tap] = load(weights + tap * BLOCK);
        lines[tap] = inputs + offsets[tap] * BLOCK;
    }
    for (size_t at = 0; pixels > 0; pixels--, at += pitch, sums += CHANNELS) {
        Sums sum = start;
        EACH(tap, 3) sum = dot(sum, load(lines[tap] + at), held[tap]);
        store(sums, sum);
    }
}

/* Any window, with the sums of several pixels in registers. */
INLINED void sum_tile(size_t height, Sums start, const int8_t *inputs, const size_t *offsets,
                      size_t pitch, const int8_t *weights, size_t taps, int32_t *sums) {
    Sums tile[TILE_ROWS];
    EACH(pixel, height) tile[pixel] = start;
    for (size_t tap = 0; tap < taps; tap++) {
        const Block block = load(weights + tap * BLOCK);
        const int8_t *line = inputs + offsets[tap] * BLOCK;
        EACH(pixel, height) tile[pixel] = dot(tile[pixel], load(line + pixel * pitch), block);
    }
    EACH(pixel, height) store(sums + pixel * CHANNELS, tile[pixel]);
}

#define SUM_TILES(height)                                                                          \
    for (; pixels - pixel >= (height); pixel += (height))                                          \
    sum_tile(height, start, inputs + pixel * pitch, offsets, pitch, weights, taps,                 \
             sums + pixel * CHANNELS)

void qlower_dotprod_sum_taps(const int8_t *inputs, const size_t *offsets, size_t pitch,
                             const int8_t *weights, size_t taps, int32_t *sums, size_t pixels) {
    const Sums start = start_of_unsigned(weights, taps);
    if (taps == 3) {
        sum_three_taps(start, inputs, offsets, pitch, weights, sums, pixels);
        return;
    }
    size_t pixel = 0;
    SUM_TILES(TILE_ROWS);
    SUM_TILES(4);
    SUM_TILES(2);
    SUM_TILES(1);
}
