/* A tile is an array that lives in registers: its height is a constant once its function is
 * inlined, and every loop over it is unrolled. */

#ifndef QLOWER_TILE_H
#define QLOWER_TILE_H

#if defined(__clang__)
#define INLINED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__)
#define INLINED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define INLINED static __forceinline
#define UNROLLED
#endif

#define EACH(index, count) UNROLLED for (size_t index = 0; index < (count); index++)

/* The output channels of a panel. */
enum { CHANNELS = 8 };

#endif
