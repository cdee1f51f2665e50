/* Prints the median microseconds of qlower_run on one thread, to set beside `qlower bench --threads 1`.
 *
 *   cc -O2 tools/bench/call_time.c $(pkg-config --cflags --libs qlower) -o call_time
 *   ./call_time MODEL.qmodel < PICTURE
 *
 * The model must have one output. */

#include <qlower.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST_RUNS 100000
#define MICROSECONDS 250000.0

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
    const double *x = a, *y = b;
    return (*x > *y) - (*x < *y);
}

static void check(qlower_status status) {
    if (status == QLOWER_OK) return;
    fprintf(stderr, "error: %s\n", qlower_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    static char picture[1 << 24];
    static double times[MOST_RUNS];
    qlower_options options = {.threads = 1};
    qlower_tensor input = {0}, output = {0};
    qlower_model *model;
    if (argc != 2) return fputs("usage: call_time MODEL.qmodel < PICTURE\n", stderr), 2;
    check(qlower_load(argv[1], &options, &model));
    check(qlower_prepare_image(model, picture, fread(picture, 1, sizeof picture, stdin), &input));

    /* The first run allocates the output, and the others use it again. */
    size_t runs = 0;
    for (double end = now() + MICROSECONDS, start; runs < MOST_RUNS && (start = now()) < end; runs++) {
        check(qlower_run(model, &input, 1, &output, 1));
        times[runs] = now() - start;
    }
    qsort(times, runs, sizeof *times, ascending);
    printf("%.1f\n", times[runs / 2]);
}
