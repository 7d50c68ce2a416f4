// Tannin: persistent, replayed neural-network graphs.
//
// Shapes are row-major, outermost axis first. A call that makes something returns its handle, or
// NULL. Other calls return 0, or a negative TNN_ERR_*. A refused call changes nothing, and
// tnn_last_error says why it was refused. A NULL operand gives NULL and keeps the first message,
// so a chain of calls needs only one check. Handles are ids, not addresses: a freed or foreign one
// is an error. Every call may be made from any thread.
//
// Generated from src/capi by `make header`. Do not edit.

#ifndef TANNIN_H
#define TANNIN_H

#include <stddef.h>
#include <stdint.h>

// Success.
#define TNN_OK 0

// A handle is NULL, freed, stale, from another session, or of the wrong kind.
#define TNN_ERR_HANDLE -1

// Another call has to come first. The message names it.
#define TNN_ERR_STATE -2

// Memory ran out, or a size is too large.
#define TNN_ERR_MEMORY -3

// An argument is out of range.
#define TNN_ERR_ARGUMENT -4

// Shapes or counts do not fit together.
#define TNN_ERR_SHAPE -5

// An element type is unknown, or wrong for the call.
#define TNN_ERR_DTYPE -6

// A back end is absent or badly configured.
#define TNN_ERR_BACKEND -7

// A fault in Tannin itself.
#define TNN_ERR_INTERNAL -8

// For tnn_session_stat: realizes and computes that found their plan ready.
#define TNN_STAT_HITS 0

// For tnn_session_stat: realizes and computes that had to build their plan.
#define TNN_STAT_MISSES 1

// For tnn_session_stat: plans now in the cache.
#define TNN_STAT_PLANS 2

// For tnn_session_stat: bytes of tensor memory that the session holds, the arena included.
#define TNN_STAT_BYTES 3

// For tnn_session_stat: bytes of the arena, which holds the temporaries of every plan.
#define TNN_STAT_ARENA_BYTES 4

// The dtype of 32-bit floats. The numbers are GGUF's.
#define TNN_F32 0

// The dtype of 32-bit signed integers.
#define TNN_I32 26

// The most axes that a tensor can have.
#define TNN_MAX_RANK 8

// A list of roots to compute. It lives until it is freed, or its session is freed or reset.
typedef struct tnn_plan tnn_plan;

// A graph, its tensors' storage and its plans. Threads that share a session take turns.
typedef struct tnn_session tnn_session;

// A node of a session's graph. It lives until the session is freed or, unless it is a weight,
// reset.
typedef struct tnn_tensor tnn_tensor;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failure, or "". Never NULL. The text belongs to the library
// and changes at the thread's next failure. A call that fails only because a handle is NULL
// leaves an earlier message in place.
const char *tnn_last_error(void);

// The library's version, such as "0.1.0". The string is static.
const char *tnn_version(void);

// The number of back ends that tnn_session_open accepts on this machine.
size_t tnn_backend_count(void);

// The name of a back end ("CPU", "REF"), or NULL past the last. The string is static.
const char *tnn_backend_name_at(size_t index);

// Opens a session, which the caller frees with tnn_session_free. Kind 0 is the CPU. Kinds 1 and 2
// are CUDA and Metal if there is such a back end, and otherwise the CPU, with the reason in
// tnn_last_error.
tnn_session *tnn_session_new(int kind);

// Opens a session on the back end of this name, in any case. An absent one is an error that
// lists the others. The caller frees the session with tnn_session_free.
tnn_session *tnn_session_open(const char *backend);

// Frees a session with all its tensors and plans, once no other thread is using it. NULL is
// ignored.
void tnn_session_free(tnn_session *s);

// The kind of a session's back end ("cpu", "ref"), or NULL. The string is static.
const char *tnn_backend_name(tnn_session *s);

// Empties the graph. Weights keep their handles and values, and the plan cache stays, so a graph
// that is built again the same way finds its plan. All other tensors and plans become stale.
int tnn_session_reset(tnn_session *s);

// The counter that a TNN_STAT_* names, or a negative error code.
int64_t tnn_session_stat(tnn_session *s, int stat);

// Bounds the plan cache, which holds 32 plans unless told otherwise. The plan that was used
// longest ago goes first, and is built again if it is needed.
int tnn_session_set_plan_capacity(tnn_session *s, size_t plans);

// Declares an input: a tensor that the caller writes before computing, and may resize. `shape`
// holds `rank` lengths, outermost first. A length may be 0, and rank 0 is a scalar.
tnn_tensor *tnn_input_nd(tnn_session *s, int dtype, const int64_t *shape, size_t rank);

// Declares a weight: a tensor of fixed shape that starts as zeros and outlives
// tnn_session_reset. The arguments are those of tnn_input_nd.
tnn_tensor *tnn_weight_nd(tnn_session *s, int dtype, const int64_t *shape, size_t rank);

// Declares an input of shape [rows, cols]. Both are at least 1.
tnn_tensor *tnn_input_2d(tnn_session *s, int dtype, int rows, int cols);

// tnn_input_2d with TNN_F32.
tnn_tensor *tnn_input_2d_f32(tnn_session *s, int rows, int cols);

// A linear layer: w [n, k] and x [m, k] give x times the transpose of w, [m, n]. x may have any
// number of leading axes in place of m.
tnn_tensor *tnn_matmul(tnn_session *s, tnn_tensor *w, tnn_tensor *x);

// The ordinary product: a [m, k] and b [k, n] give [m, n]. a may have any number of leading axes
// in place of m.
tnn_tensor *tnn_mm(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// a + b, with NumPy's broadcasting.
tnn_tensor *tnn_add(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// GELU in its tanh form.
tnn_tensor *tnn_gelu(tnn_session *s, tnn_tensor *x);

// Pins t, and returns a leaf that reads whatever was last computed for it. A plan built on the
// leaf uses another plan's result without computing it again.
tnn_tensor *tnn_stored(tnn_session *s, tnn_tensor *t);

// Pins a tensor: from the next compute on it has storage of its own, and can be read.
int tnn_set_output(tnn_tensor *t);

// Gives an input a new shape. If that is a change, the input has to be written again, and the
// results that depend on it computed again. The next compute reports any conflict.
int tnn_resize_nd(tnn_session *s, tnn_tensor *input, const int64_t *shape, size_t rank);

// tnn_resize_nd to the shape [rows, cols]. Both are at least 1.
int tnn_resize_2d(tnn_session *s, tnn_tensor *input, int rows, int cols);

// Names a tensor for error messages. The name is copied.
int tnn_tensor_set_name(tnn_tensor *t, const char *name);

// A tensor's dtype, or a negative error code.
int tnn_tensor_dtype(tnn_tensor *t);

// Stores a tensor's lengths in `shape`, which has room for `capacity`, and returns the rank or a
// negative error code. A capacity of TNN_MAX_RANK is always enough.
int tnn_tensor_shape(tnn_tensor *t, int64_t *shape, size_t capacity);

// Makes `root` the result of the session's default plan, in place of any earlier root, and pins
// it. This orders and fuses the ops, picks kernels, allocates memory and packs weights. It
// computes nothing.
int tnn_realize(tnn_session *s, tnn_tensor *root);

// Runs the default plan; an error until tnn_realize has named a root. Inputs keep their values.
// After a resize, a new pin or an eviction from the cache, it first finds or builds the plan.
// Otherwise it allocates nothing.
int tnn_compute(tnn_session *s);

// Realizes a further plan over the same graph, which computes `count` roots in order and pins
// them. The caller may free it with tnn_plan_free; it also ends with its session.
tnn_plan *tnn_plan_new(tnn_session *s, tnn_tensor *const *roots, size_t count);

// Runs a plan, as tnn_compute runs the default one.
int tnn_plan_run(tnn_plan *p);

// Frees a plan. Its results stay readable. NULL is ignored.
void tnn_plan_free(tnn_plan *p);

// Writes all of a TNN_F32 input or weight, in row-major order, before or after realizing.
// `count` is the number of values in the tensor. The data is copied.
int tnn_upload_f32(tnn_session *s, tnn_tensor *t, const float *data, size_t count);

// Reads all of a TNN_F32 input, weight, or computed root or pin, in row-major order. `count` is
// the number of values in the tensor.
int tnn_download_f32(tnn_session *s, tnn_tensor *t, float *data, size_t count);

// tnn_upload_f32 for a TNN_I32 tensor.
int tnn_upload_i32(tnn_session *s, tnn_tensor *t, const int32_t *data, size_t count);

// tnn_download_f32 for a TNN_I32 tensor.
int tnn_download_i32(tnn_session *s, tnn_tensor *t, int32_t *data, size_t count);

// Writes `size` bytes of an input or a weight, from byte `offset` of its row-major form. An
// input that had no value counts as written afterwards, with zeros elsewhere.
int tnn_tensor_set(tnn_tensor *t, const void *data, size_t offset, size_t size);

// Reads `size` bytes from byte `offset` of the row-major form of anything that can be downloaded.
int tnn_tensor_get(tnn_tensor *t, void *data, size_t offset, size_t size);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TANNIN_H */
