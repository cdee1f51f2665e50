/* The micro-kernels whose instructions stable Rust lacks.
 *
 * A panel is the weights of 8 output channels. Each row of `sums` is those 8 channels.
 * After a change here, run `cargo xtask codegen`. */

#ifndef QLOWER_KERNELS_H
#define QLOWER_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/** Multiplies `rows` rows of signed inputs, `stride` bytes apart, by a panel.
 * A step is 4 inputs of a row, and 4 weights of each channel. */
void qlower_dotprod_multiply_signed(const int8_t *inputs, size_t stride, size_t rows,
                                    const int8_t *panel, size_t steps, int32_t *sums);

/** The same for unsigned inputs. */
void qlower_dotprod_multiply_unsigned(const uint8_t *inputs, size_t stride, size_t rows,
                                      const int8_t *panel, size_t steps, int32_t *sums);

/** For each of `pixels`, `pitch` bytes apart, sums over taps the products of block `offsets[tap]` of
 * `inputs` and block `tap` of `weights`. A block is 4 bytes of each channel. The inputs are stored
 * less 128, and the sums are those of the unsigned inputs. */
void qlower_dotprod_sum_taps(const int8_t *inputs, const size_t *offsets, size_t pitch,
                             const int8_t *weights, size_t taps, int32_t *sums, size_t pixels);

/** Multiplies `pairs` pairs of rows, each `16 * steps` bytes, by a panel.
 * A step is 8 inputs of one row and then of the other, and 8 weights of each channel. */
void qlower_i8mm_multiply(const uint8_t *inputs, size_t pairs, const int8_t *panel, size_t steps,
                          int32_t *sums);

#endif
