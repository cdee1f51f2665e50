/* The C API of qlower, which runs .qmodel files. Written by `cargo xtask codegen` from qlower-c/src. Do not edit.
 *
 * Errors.    A call that can fail returns a qlower_status, and qlower_last_error() then has the cause and the way out.
 *            No panic or exception leaves a call.
 * Ownership. The library borrows what you pass only during the call. Each model, state and allocation is yours, to free
 *            once by its own function, in any order. All else that it gives belongs to the model or state that gave it.
 * Threads.   Any number of threads may use one model at once. A state may move between threads, and several may read it
 *            through a const pointer, but a call that changes it must be its only one. Free nothing that is in use.
 * Pointers.  NULL is refused with an error, unless a function says otherwise or its count is 0. Text is UTF-8.
 */

#ifndef QLOWER_H
#define QLOWER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most axes of a tensor.
#define QLOWER_MAX_RANK 32

// How a call ended.
typedef enum qlower_status {
  // It succeeded.
  QLOWER_OK = 0,
  // A pointer, an option, an input or an image was refused, or needs more memory than there is.
  QLOWER_REFUSED = 1,
  // The model's file is missing, damaged, of another kind, or beyond a limit.
  QLOWER_BAD_FILE = 2,
  // An output does not fit its buffer. No buffer was written, and each output has the shape and size that it needs.
  QLOWER_SMALL_BUFFER = 3,
  // A fault in qlower. Free any state that the call was given.
  QLOWER_INTERNAL = 4,
} qlower_status;

// A model that is ready to run, with its weights packed for this CPU.
typedef struct qlower_model qlower_model;

// What one sequence has left behind, such as a key-value cache, and the outputs of its last step.
typedef struct qlower_state qlower_state;

// The type of a tensor's elements: one of the constants from QLOWER_F32 to QLOWER_BOOL.
typedef uint32_t qlower_dtype;

// A row-major array with no gaps.
//
// For an input, set all but `capacity`; it is only read. For an output, set only `data` and `capacity`, and the call
// sets the rest. Where `data` is NULL the library allocates it, and you free it with qlower_free().
typedef struct qlower_tensor {
  // The type of the elements.
  qlower_dtype dtype;
  // The number of axes.
  size_t rank;
  // The length of each.
  size_t shape[QLOWER_MAX_RANK];
  // The elements, aligned for their type.
  void *data;
  // Their size in bytes.
  size_t size;
  // The bytes that an output may take at `data`.
  size_t capacity;
} qlower_tensor;

// One class of one sample.
typedef struct qlower_prediction {
  // Its number.
  size_t index;
  // Its name, which belongs to the model, or NULL if the file has no names.
  const char *name;
  // From 0 to 1.
  float probability;
} qlower_prediction;

// An input or an output.
typedef struct qlower_port {
  // Its name.
  const char *name;
  // The type of its elements.
  qlower_dtype dtype;
  // The number of axes.
  size_t rank;
  // The length of each, or -1 where a run decides it.
  const int64_t *shape;
  // Whether it is an input that goes to qlower_state_new(), and not to each step.
  bool fixed;
} qlower_port;

// What a model takes and gives, and how it runs. Later versions may add fields at the end.
typedef struct qlower_info {
  // The inputs, in order.
  const struct qlower_port *inputs;
  // Their number.
  size_t input_count;
  // The outputs, in order.
  const struct qlower_port *outputs;
  // Their number.
  size_t output_count;
  // The names of the classes, by number.
  const char *const *class_names;
  // Their number, which is 0 if the file has none.
  size_t class_name_count;
  // The output that has a row of scores for each sample, for qlower_top_classes().
  size_t score_output;
  // The length of that row, or 0 if there is no such output.
  size_t score_count;
  // Whether it keeps state from call to call.
  bool has_state;
  // The most positions in a sequence, or 0 if there is no limit.
  size_t context;
  // The backend in use.
  const char *backend;
  // The threads of a run, with the caller's.
  size_t threads;
  // The inputs and outputs, the classes, the preprocessing of images and the user's metadata, as a JSON object.
  const char *json;
} qlower_info;

// A limit on files or on memory, by one of the names in docs/deployment.md.
typedef struct qlower_limit {
  // Such as "nodes", "unpacked_bytes" or "max_arena_bytes".
  const char *name;
  // Its new value.
  uint64_t value;
} qlower_limit;

// How a model is loaded and run. Start from zeros, which are the defaults.
typedef struct qlower_options {
  // The threads of a run, with the caller's, or 0 for one on each core.
  size_t threads;
  // A name that `qlower backends` lists, or NULL for the fastest.
  const char *backend;
  // Saves memory at some cost in speed.
  bool compact;
  // Cuts any number of samples into runs of a fixed batch, which changes the results where samples are mixed.
  bool looping;
  // The limits to change.
  const struct qlower_limit *limits;
  // Their number.
  size_t limit_count;
} qlower_options;

// `float`.
#define QLOWER_F32 1

// `int8_t`.
#define QLOWER_I8 2

// `uint8_t`.
#define QLOWER_U8 3

// `int32_t`.
#define QLOWER_I32 4

// `int64_t`.
#define QLOWER_I64 5

// `bool`: one byte, which is 0 or 1.
#define QLOWER_BOOL 6

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a model's one input from the content of a JPEG, PNG, BMP or WebP file, by the preprocessing that the model stores.
// `*input` is filled as an output is.
enum qlower_status qlower_prepare_image(const struct qlower_model *model,
                                        const void *file,
                                        size_t size,
                                        struct qlower_tensor *input);

// The same from rows of grey, RGB or RGBA bytes with no gaps. `size`, the number of bytes, tells which.
enum qlower_status qlower_prepare_pixels(const struct qlower_model *model,
                                         const uint8_t *pixels,
                                         size_t size,
                                         size_t width,
                                         size_t height,
                                         struct qlower_tensor *input);

// Writes the likeliest classes for one sample's `scores`, the best first, and their number to `*found`. That is
// `capacity`, unless there are fewer classes, or 0 if a score is NaN.
enum qlower_status qlower_top_classes(const struct qlower_model *model,
                                      const float *scores,
                                      size_t score_count,
                                      struct qlower_prediction *best,
                                      size_t capacity,
                                      size_t *found);

// The message of the last call that failed on this thread, or an empty one. It lasts until the next fails there.
const char *qlower_last_error(void);

// A model's description, which lasts until the model is freed. NULL for NULL.
const struct qlower_info *qlower_model_info(const struct qlower_model *model);

// The version of the library, such as "0.1.0".
const char *qlower_version(void);

// Memory for any tensor, as the library allocates it for outputs, or NULL if there is none.
void *qlower_alloc(size_t size);

// Frees the `data` that the library allocated for an output, or what qlower_alloc() gave. NULL is ignored.
void qlower_free(void *data);

// Loads a .qmodel file, and does not read it again. `options` may be NULL. On failure `*model` is NULL.
enum qlower_status qlower_load(const char *path, const struct qlower_options *options, struct qlower_model **model);

// As qlower_load(), from the content of a file, which may be freed afterwards.
enum qlower_status qlower_load_memory(const void *data,
                                      size_t size,
                                      const struct qlower_options *options,
                                      struct qlower_model **model);

// Frees a model. Its weights and threads last until its last state is freed too. NULL is ignored.
void qlower_model_free(struct qlower_model *model);

// Computes all outputs from all inputs, both in the order of qlower_model_info(). The first axis counts samples.
//
// No output may overlap another, or an input. If it fails, nothing was allocated and the outputs hold no result.
enum qlower_status qlower_run(const struct qlower_model *model,
                              const struct qlower_tensor *inputs,
                              size_t input_count,
                              struct qlower_tensor *outputs,
                              size_t output_count);

// Starts a sequence. `fixed` are the inputs that are marked so, in order; most models have none. On failure `*state` is NULL.
enum qlower_status qlower_state_new(const struct qlower_model *model,
                                    const struct qlower_tensor *fixed,
                                    size_t fixed_count,
                                    struct qlower_state **state);

// Makes a copy that goes on by itself. On failure `*copy` is NULL.
enum qlower_status qlower_state_clone(const struct qlower_state *state, struct qlower_state **copy);

// Goes back to the start of a sequence, with the same fixed inputs.
enum qlower_status qlower_state_reset(struct qlower_state *state);

// The positions so far, such as tokens; for a model without a context, the steps. 0 for NULL.
size_t qlower_state_position(const struct qlower_state *state);

// Frees a state. NULL is ignored.
void qlower_state_free(struct qlower_state *state);

// Takes the next part of a sequence: the inputs that are not fixed, in order. A refused step leaves the state as it was.
enum qlower_status qlower_step(struct qlower_state *state,
                               const struct qlower_tensor *inputs,
                               size_t input_count);

// As qlower_step(), where outputs keep only the last position, which is quicker for a prompt. A long input is taken in
// pieces, and if one of those is refused, the state holds the ones before.
enum qlower_status qlower_step_last(struct qlower_state *state, const struct qlower_tensor *inputs, size_t input_count);

// Sets `*output` to one of the last step's outputs. Its `data` is the state's own: only read it, and only until the state
// is stepped, reset or freed. Before the first step it is empty.
enum qlower_status qlower_state_output(const struct qlower_state *state,
                                       size_t index,
                                       struct qlower_tensor *output);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* QLOWER_H */
