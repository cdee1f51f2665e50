/* Prints the best classes of a picture: classify MODEL.qmodel PICTURE [SCORES.bin]
 * It is valid C99 and C++11. */

#include <qlower.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BEST 3

/* The content of a file, which the caller frees, or NULL. */
static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    char *content = NULL;
    *size = 0;
    while (file && !feof(file) && !ferror(file)) {
        size_t more = *size + 4096;
        char *larger = (char *)realloc(content, *size + more);
        if (!larger) break;
        content = larger;
        *size += fread(content + *size, 1, more, file);
    }
    if (!file || !feof(file)) {
        perror(path);
        free(content);
        content = NULL;
    }
    if (file) fclose(file);
    return content;
}

static bool write_file(const char *path, const qlower_tensor *tensor) {
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(tensor->data, 1, tensor->size, file) == tensor->size;
    if (file && fclose(file) != 0) written = false;
    if (!written) perror(path);
    return written;
}

static bool succeeded(qlower_status status) {
    if (status != QLOWER_OK) fprintf(stderr, "error: %s\n", qlower_last_error());
    return status == QLOWER_OK;
}

static void print_class(const qlower_prediction *prediction) {
    printf("%5.1f%%  %zu  ", 100.0 * prediction->probability, prediction->index);
    /* A name comes from the file, and must not steer the terminal. */
    for (const unsigned char *at = (const unsigned char *)prediction->name; at && *at; at++) {
        if (at[0] == 0xc2 && at[1] < 0xa0) at++;
        else if (*at >= ' ' && *at != 0x7f) putchar(*at);
    }
    putchar('\n');
}

static bool classify(const qlower_model *model, const void *picture, size_t size, const char *scores_path) {
    const qlower_info *info = qlower_model_info(model);
    /* Outputs whose data is NULL are allocated by the library. To use a buffer of your own, set data and capacity. */
    qlower_tensor input, *outputs = (qlower_tensor *)calloc(info->output_count, sizeof *outputs);
    qlower_prediction best[BEST];
    size_t found = 0;
    if (!outputs) return false;
    memset(&input, 0, sizeof input);

    const qlower_tensor *scores = &outputs[info->score_output];
    bool done = succeeded(qlower_prepare_image(model, picture, size, &input)) &&
                succeeded(qlower_run(model, &input, 1, outputs, info->output_count)) &&
                succeeded(qlower_top_classes(model, (const float *)scores->data, info->score_count, best, BEST, &found)) &&
                (!scores_path || write_file(scores_path, scores));
    for (size_t rank = 0; rank < found; rank++) print_class(&best[rank]);

    for (size_t index = 0; index < info->output_count; index++) qlower_free(outputs[index].data);
    qlower_free(input.data);
    free(outputs);
    return done;
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: classify MODEL.qmodel PICTURE [SCORES.bin]\n");
        return 2;
    }
    qlower_model *model = NULL;
    size_t size;
    void *picture = read_file(argv[2], &size);
    bool done = picture && succeeded(qlower_load(argv[1], NULL, &model)) && classify(model, picture, size, argv[3]);
    qlower_model_free(model);
    free(picture);
    return done ? 0 : 1;
}
