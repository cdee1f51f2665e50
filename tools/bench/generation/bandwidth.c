// Reads a buffer from four places at once, which is how a core reads fastest.

#include <stddef.h>

typedef long long Line __attribute__((vector_size(32), aligned(1)));

long long read_all(const Line *lines, size_t bytes) {
    size_t quarter = bytes / sizeof(Line) / 4;
    Line sum = {0};
    for (size_t at = 0; at < quarter; at++)
        sum += (lines[at] + lines[at + quarter]) + (lines[at + 2 * quarter] + lines[at + 3 * quarter]);
    return sum[0] + sum[1] + sum[2] + sum[3];
}
