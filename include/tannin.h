// Tannin: persistent, replayed neural-network graphs.
//
// Shapes are row-major, outermost axis first. A call that makes something returns its handle, or
// NULL. Other calls return 0, or a negative TNN_ERR_*. A refused call changes nothing, and
// tnn_last_error says why it was refused. A NULL operand gives NULL and keeps the first message,
// so a chain of calls needs only one check. Handles are ids, not addresses: a freed or foreign one
// is an error. Every call may be made from any thread.
//
// An op adds a node to a session's graph, checks its shapes at once, and computes nothing. Axes
// count from 0, or from -1 at the end. An optional operand that is absent is TNN_NONE. Real numbers
// are passed as double, and used as float.
//
// A call that gives text works like snprintf: it stores as much as fits in `capacity` bytes, with a
// NUL, and returns the length of the whole text, or a negative TNN_ERR_*. With a capacity of 0 the
// pointer may be NULL.
//
// Generated from src/capi by `make header`. Do not edit.

#ifndef TANNIN_H
#define TANNIN_H

#include <stddef.h>
#include <stdint.h>

// Stands, where a call allows it, for an integer or a double that is left to the library.
#define TNN_AUTO INT64_MIN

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

// A file is damaged, or is not in a format that Tannin knows.
#define TNN_ERR_FORMAT -9

// The system could not read or write a file.
#define TNN_ERR_IO -10

// The interrupt of a tnn_interrupt_watch stopped the call.
#define TNN_ERR_INTERRUPTED -11

// For tnn_session_stat: realizes and computes that found their plan ready.
#define TNN_STAT_HITS 0

// For tnn_session_stat: realizes and computes that had to build their plan.
#define TNN_STAT_MISSES 1

// For tnn_session_stat: plans now in the cache.
#define TNN_STAT_PLANS 2

// For tnn_session_stat: bytes of tensor memory that the session holds, with the arena and what
// it keeps for calls of functions.
#define TNN_STAT_BYTES 3

// For tnn_session_stat: bytes of the arena, which holds the temporaries of every plan.
#define TNN_STAT_ARENA_BYTES 4

// The dtype of 32-bit floats. The numbers are GGUF's, but for that of TNN_BOOL.
#define TNN_F32 0

// The dtype of 32-bit signed integers.
#define TNN_I32 26

// The dtype of truth values, as comparisons give. Each is an int32_t that is 0 for false, so
// tnn_upload_i32 and tnn_download_i32 move them. In arithmetic it counts as the TNN_I32 0 or 1.
#define TNN_BOOL 1000

// The dtype of IEEE half-precision floats. It is for storage: arithmetic on it is done in, and
// gives, TNN_F32. Move its values with tnn_tensor_set and tnn_tensor_get.
#define TNN_F16 1

// The dtype of bfloat16, the upper half of a 32-bit float. It is for storage, like TNN_F16.
#define TNN_BF16 30

// The dtype of blocks of 32 eight-bit values, in 34 bytes. It is quantized, like those below:
// blocks run along the last axis, which must hold whole ones, and tnn_tensor_set and
// tnn_tensor_get move them as a GGUF file has them. Floats can be cast to it.
#define TNN_Q8_0 8

// Blocks of 32 four-bit values, in 18 bytes. Floats can be cast to it.
#define TNN_Q4_0 2

// Blocks of 32 four-bit values with a scale and an offset, in 20 bytes.
#define TNN_Q4_1 3

// Blocks of 32 five-bit values with a scale, in 22 bytes.
#define TNN_Q5_0 6

// Blocks of 32 five-bit values with a scale and an offset, in 24 bytes.
#define TNN_Q5_1 7

// Blocks of 256 four-bit values with eight scales and offsets, in 144 bytes.
#define TNN_Q4_K 12

// Blocks of 256 five-bit values with eight scales and offsets, in 176 bytes.
#define TNN_Q5_K 13

// Blocks of 256 six-bit values with sixteen scales, in 210 bytes.
#define TNN_Q6_K 14

// Blocks of 256 two-bit values with sixteen scales and offsets, in 84 bytes.
#define TNN_Q2_K 10

// Blocks of 256 three-bit values with sixteen scales, in 110 bytes.
#define TNN_Q3_K 11

// Blocks of 32 four-bit indices into a fixed table, with a scale, in 18 bytes.
#define TNN_IQ4_NL 20

// Blocks of 256 such indices with eight scales, in 136 bytes.
#define TNN_IQ4_XS 23

// The most axes that a tensor can have.
#define TNN_MAX_RANK 8

// A flag of tnn_sum_nd and its like: the reduced axes stay, with length 1.
#define TNN_KEEP_AXES 1

// A flag of tnn_softmax_with: the result is the logarithm of the softmax.
#define TNN_LOG 2

// For tnn_rope: values i and i + dims / 2 make a pair, as in GPT-NeoX and Hugging Face's Llama.
#define TNN_PAIRING_HALVES 0

// For tnn_rope: values 2i and 2i + 1 make a pair, as in GPT-J and the original Llama.
#define TNN_PAIRING_ADJACENT 1

// A flag of tnn_attention: no query sees the keys after it. The last query stands at the last key
// in use.
#define TNN_CAUSAL 4

// A mode of tnn_pad_nd: one value.
#define TNN_PAD_CONSTANT 0

// The mirror image of the positions inside, without the edge itself.
#define TNN_PAD_REFLECT 1

// The nearest edge.
#define TNN_PAD_REPLICATE 2

// The positions at the other end.
#define TNN_PAD_CIRCULAR 3

// A mode of tnn_interpolate: the value of the position in which a new one begins.
#define TNN_INTERPOLATE_NEAREST 0

// The value of the position in which the centre of a new one lies.
#define TNN_INTERPOLATE_NEAREST_EXACT 1

// A straight line through two positions along each axis, which for an image is bilinear.
#define TNN_INTERPOLATE_LINEAR 2

// A cubic through four positions along each axis.
#define TNN_INTERPOLATE_CUBIC 3

// The mean of the positions that a new one touches.
#define TNN_INTERPOLATE_AREA 4

// The reduction of a loss to the mean over its items, which is NaN if there are none.
#define TNN_REDUCE_MEAN 0

// The reduction of a loss to the sum over its items.
#define TNN_REDUCE_SUM 1

// No reduction: there is a loss for each item.
#define TNN_REDUCE_NONE 2

// The reduction of a loss to its sum over the length of its first axis.
#define TNN_REDUCE_BATCH_MEAN 3

// For tnn_session_allocate_weights: the type of memory that the session computes in.
#define TNN_BUFFER_OWN 0

// The buffer type of ordinary memory.
#define TNN_BUFFER_HOST 1

// The buffer type of host memory that is never paged out. The system limits how much there is.
#define TNN_BUFFER_PINNED_HOST 2

// The buffer type of the caller's memory, from tnn_buffer_borrow.
#define TNN_BUFFER_BORROWED 3

// The buffer type of a device's memory, which the host cannot address.
#define TNN_BUFFER_DEVICE 4

// A flag of tnn_buffer_borrow and tnn_weight_bind: the library may write to the memory.
#define TNN_WRITABLE 8

// For tnn_save: the format that the path's extension names.
#define TNN_FORMAT_BY_EXTENSION 0

// A safetensors file, or the index of several.
#define TNN_FORMAT_SAFETENSORS 1

// A GGUF file.
#define TNN_FORMAT_GGUF 2

// NumPy's file of one tensor.
#define TNN_FORMAT_NPY 3

// Metadata of type uint8. The numbers of these types are GGUF's.
#define TNN_META_U8 0

// Metadata of type int8.
#define TNN_META_I8 1

// Metadata of type uint16.
#define TNN_META_U16 2

// Metadata of type int16.
#define TNN_META_I16 3

// Metadata of type uint32.
#define TNN_META_U32 4

// Metadata of type int32.
#define TNN_META_I32 5

// Metadata of type float32.
#define TNN_META_F32 6

// Metadata that is true or false.
#define TNN_META_BOOL 7

// Metadata that is a string: the only type that safetensors has.
#define TNN_META_STRING 8

// Metadata that is a list of values of one type.
#define TNN_META_ARRAY 9

// Metadata of type uint64.
#define TNN_META_U64 10

// Metadata of type int64.
#define TNN_META_I64 11

// Metadata of type float64.
#define TNN_META_F64 12

// A flag of tnn_grad_with: the gradients are a pass of their own, over stored values.
#define TNN_STORED 16

// A flag of tnn_optimizer_new_sgd: the momentum has Nesterov's form.
#define TNN_NESTEROV 32

// A flag of tnn_optimizer_new_rmsprop: it divides by the gradient's standard deviation.
#define TNN_CENTERED 64

// For tnn_plan_stat: the steps that the plan runs.
#define TNN_PLAN_STEPS 100

// For tnn_plan_stat: the ops that ride on another op's step.
#define TNN_PLAN_FUSED 101

// For tnn_plan_stat: the steps that run on the CPU in place of the session's back end.
#define TNN_PLAN_FALLBACKS 102

// For tnn_plan_stat: the copies between the back end's memory and the host's.
#define TNN_PLAN_COPIES 103

// For tnn_plan_stat: the roots and pins that the plan computes.
#define TNN_PLAN_PINS 104

// For tnn_plan_stat: the bytes that the plan's temporaries take.
#define TNN_PLAN_ARENA_BYTES 105

// For tnn_plan_stat: the most bytes of temporaries that are alive at once.
#define TNN_PLAN_PEAK_LIVE_BYTES 106

// For tnn_plan_stat: the bytes that the temporaries would take with no fusion and no reuse.
#define TNN_PLAN_UNPLANNED_BYTES 107

// For tnn_plan_stat: the bytes of working memory that the plan's kernels may use besides.
#define TNN_PLAN_SCRATCH_BYTES 108

// A tensor's value, which belongs to no session. It can live on the host and on each device: it
// moves when it is first needed somewhere, and that copy is kept until a write makes it stale.
typedef struct tnn_array tnn_array;

// Memory for weights, which any number of sessions and back ends can use without a copy. Plans
// that only read it run side by side; a write, by a caller or a plan, has it alone.
typedef struct tnn_buffer tnn_buffer;

// All that makes up a run of training, to save together and to load into again.
typedef struct tnn_checkpoint tnn_checkpoint;

// A file of tensors that is open for reading. It holds no descriptor.
typedef struct tnn_file tnn_file;

// The random state of dropout, tnn_rand and tnn_randn, which any number of sessions can share.
typedef struct tnn_generator tnn_generator;

// A language model. Threads use it side by side, and their requests are batched.
typedef struct tnn_llm tnn_llm;

// What it takes to update some weights of a session in place: a rule, its state, the learning rate
// and the count of steps.
typedef struct tnn_optimizer tnn_optimizer;

// A pretrained model and its tokenizer, ready for one task. Threads use it side by side.
typedef struct tnn_pipeline tnn_pipeline;

// A list of roots to compute. It lives until it is freed, or its session is freed or reset.
typedef struct tnn_plan tnn_plan;

// A language model's reply, while it is being written and afterwards.
typedef struct tnn_reply tnn_reply;

// A graph, its tensors' storage and its plans. Threads that share a session take turns.
typedef struct tnn_session tnn_session;

// A node of a session's graph. It lives until the session is freed or, unless it is a weight,
// reset.
typedef struct tnn_tensor tnn_tensor;

// A vocabulary, and the rules that turn text into its ids. Threads use one side by side.
typedef struct tnn_tokenizer tnn_tokenizer;

// Tells the caller that the library has finished with borrowed memory.
typedef void (*tnn_release_callback)(void *context);

// Sees the bytes of an array. The pointer lasts until it returns.
typedef void (*tnn_read_callback)(void *context, const void *bytes, size_t size);

// Sees the bytes of an array, and may change them. The pointer lasts until it returns.
typedef void (*tnn_write_callback)(void *context, void *bytes, size_t size);

// A flag that stops the calls which watch it. Unlike a handle it is the caller's own memory: start
// it as {0}, and do not copy or move it while it is watched.
typedef struct {
  // For the library alone.
  void *state;
} tnn_interrupt;

// Makes the calls that an interrupt may stop.
typedef int (*tnn_watch_callback)(void *context);

// One value of a file's metadata. Its type says which of the later fields count.
typedef struct tnn_metadata {
  // Its key, or NULL for an item of a list.
  const char *key;
  // A TNN_META_*.
  int type;
  // An integer, or 0 or 1 for a bool. A uint64 is cast to this type, and back. For an empty
  // list, it is 1 + the TNN_META_* of the values that it would hold, or 0 for strings.
  int64_t integer;
  // A float.
  double real;
  // A string of `length` bytes. One from a file is followed by a NUL. For tnn_save, a length of
  // 0 means that it ends at its first NUL, or is empty if this is NULL.
  const char *text;
  // A list of `length` values.
  const struct tnn_metadata *items;
  // The bytes of `text`, or the number of `items`.
  size_t length;
} tnn_metadata;

// One token of a text, or of a pair.
typedef struct {
  // Its id.
  int32_t id;
  // Its token type, by which a model such as BERT tells the texts of a pair apart.
  int32_t type_id;
  // 0 for the first text and 1 for the second, or -1 for a token that the tokenizer added.
  int32_t sequence;
  // The index of its word in its own text, or -1.
  int32_t word;
  // The first byte of its own text that it came from.
  size_t start;
  // The byte after the last. An added token has 0 for both.
  size_t end;
} tnn_token;

// A document or a label, by its index, and its score.
typedef struct {
  // Among the documents that were given, or the pipeline's labels.
  size_t index;
  // Higher is better.
  float score;
} tnn_ranked;

// Some whole words of a text.
typedef struct {
  // Their first byte.
  size_t start;
  // The byte after their last.
  size_t end;
  // For an entity, its index among the pipeline's labels.
  size_t label;
  // A probability.
  float score;
} tnn_span;

// The settings of tnn_llm_open. Zero stands for each default, so start it as {0}.
typedef struct {
  // The back end; by default, the CPU.
  const char *backend;
  // The path of a LoRA adapter.
  const char *adapter;
  // TNN_Q8_0 or TNN_Q4_0 quantizes a float model's layers.
  int dtype;
  // "float32", "float16" or "q8_0"; by default, one that suits the weights.
  const char *cache;
  // The most tokens in a prompt and its reply.
  size_t context;
  // The most that the KV cache of all requests may grow to; by default, 4 GiB.
  size_t cache_bytes;
  // The most requests that may wait; by default, 256.
  size_t queue;
} tnn_llm_options;

// One turn of a conversation.
typedef struct {
  // "system", "user", "assistant" or "tool".
  const char *role;
  // Control tokens in it stay text.
  const char *content;
  // NULL, or a JSON object of further fields, such as "tool_calls".
  const char *json;
} tnn_message;

// One node as two back ends compute it. It belongs to the library, and lasts, with its strings and
// arrays, until the callback returns. Later versions may add fields at the end.
typedef struct {
  // The node.
  tnn_tensor *tensor;
  // The name of its op.
  const char *op;
  // Its name, its op, and the names and types of its operands.
  const char *description;
  // The dtype of both results.
  int dtype;
  // Their `rank` lengths.
  const int64_t *shape;
  // The number of axes.
  size_t rank;
  // The number of values in each.
  size_t count;
  // The values on the session's back end, in row-major order.
  const void *own;
  // The values on the other.
  const void *other;
  // The squared differences over the squares of `other`, each summed. It is infinite if they
  // differ in an integer, or in where they hold NaN or an infinity.
  double error;
  // The index at which they differ most, or -1 if they are the same.
  int64_t worst;
} tnn_comparison;

// Sees one node of tnn_compare. It returns 0 to go on, and anything else to stop the run.
typedef int (*tnn_compare_callback)(void *context, const tnn_comparison *node);

// Stands for an optional operand that is absent. NULL never does: it means that a call failed.
#define TNN_NONE (tnn_tensor*)1

// Stands, in a call that inspects a plan, for the one that tnn_realize made.
#define TNN_DEFAULT_PLAN (tnn_plan*)1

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

// Bounds the plan cache by a number of plans. Otherwise it keeps 32, and up to 1,024 while
// they take under 256 MiB. The plan that was used longest ago goes first, and is built again if
// it is needed.
int tnn_session_set_plan_capacity(tnn_session *s, size_t plans);

// Describes, in a line of text, the device of a back end. `backend` is a name as for
// tnn_session_open; to go by index, pass what tnn_backend_name_at returns.
int64_t tnn_device_description(const char *backend, char *text, size_t capacity);

// Stores how many bytes of the memory that a back end computes in are free just now, and how many
// there are. Either pointer may be NULL.
int tnn_device_memory(const char *backend, uint64_t *free_bytes, uint64_t *total_bytes);

// The TNN_BUFFER_* type of the memory that a back end computes in, or a negative error code.
int tnn_device_buffer_type(const char *backend);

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

// Names a tensor for error messages, summaries, drawings and profiles. The name is copied.
int tnn_tensor_set_name(tnn_tensor *t, const char *name);

// A tensor's dtype, or a negative error code.
int tnn_tensor_dtype(tnn_tensor *t);

// Stores a tensor's lengths in `shape`, which has room for `capacity`, and returns the rank or a
// negative error code. A capacity of TNN_MAX_RANK is always enough.
int tnn_tensor_shape(tnn_tensor *t, int64_t *shape, size_t capacity);

// A linear layer: w [n, k] and x [m, k] give x times the transpose of w, [m, n]. Leading axes,
// vectors and views are as for tnn_mm.
tnn_tensor *tnn_matmul(tnn_session *s, tnn_tensor *w, tnn_tensor *x);

// The sums of products of `count` tensors that `equation` describes, such as "bij,bjk->bik", in
// NumPy's and PyTorch's notation. The operands are multiplied from left to right.
tnn_tensor *tnn_einsum(tnn_session *s,
                       const char *equation,
                       tnn_tensor *const *operands,
                       size_t count);

// `a + b`. Like all elementwise ops, it broadcasts as NumPy does. Two int32 give
// int32, and an overflow makes the compute fail. A pair with a float gives float32.
tnn_tensor *tnn_add(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `a - b`.
tnn_tensor *tnn_sub(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `a * b`, value by value.
tnn_tensor *tnn_mul(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `a / b`, in float32 even for integers.
tnn_tensor *tnn_div(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `a` to the power `b`, in float32 even for integers.
tnn_tensor *tnn_pow(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// The greater of each pair, or NaN if either is.
tnn_tensor *tnn_maximum(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// The lesser of each pair, or NaN if either is.
tnn_tensor *tnn_minimum(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a == b`, as bool.
tnn_tensor *tnn_equal(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a != b`, as bool.
tnn_tensor *tnn_not_equal(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a < b`, as bool.
tnn_tensor *tnn_less(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a <= b`, as bool.
tnn_tensor *tnn_less_equal(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a > b`, as bool.
tnn_tensor *tnn_greater(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether `a >= b`, as bool.
tnn_tensor *tnn_greater_equal(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `-x`, of floats or integers.
tnn_tensor *tnn_neg(tnn_session *s, tnn_tensor *x);

// The magnitude, of floats or integers.
tnn_tensor *tnn_abs(tnn_session *s, tnn_tensor *x);

// `e^x`.
tnn_tensor *tnn_exp(tnn_session *s, tnn_tensor *x);

// The natural logarithm.
tnn_tensor *tnn_log(tnn_session *s, tnn_tensor *x);

// The logarithm to base 2.
tnn_tensor *tnn_log2(tnn_session *s, tnn_tensor *x);

// The logarithm to base 10.
tnn_tensor *tnn_log10(tnn_session *s, tnn_tensor *x);

// `log(1 + x)`, which stays accurate near 0.
tnn_tensor *tnn_log1p(tnn_session *s, tnn_tensor *x);

// `e^x - 1`, which stays accurate near 0.
tnn_tensor *tnn_expm1(tnn_session *s, tnn_tensor *x);

// The sine.
tnn_tensor *tnn_sin(tnn_session *s, tnn_tensor *x);

// The cosine.
tnn_tensor *tnn_cos(tnn_session *s, tnn_tensor *x);

// The arc tangent, from -pi / 2 to pi / 2.
tnn_tensor *tnn_atan(tnn_session *s, tnn_tensor *x);

// The error function.
tnn_tensor *tnn_erf(tnn_session *s, tnn_tensor *x);

// The greatest whole number that is not above `x`.
tnn_tensor *tnn_floor(tnn_session *s, tnn_tensor *x);

// The least whole number that is not below `x`.
tnn_tensor *tnn_ceil(tnn_session *s, tnn_tensor *x);

// The nearest whole number. Halves go to the even one.
tnn_tensor *tnn_round(tnn_session *s, tnn_tensor *x);

// 1 above 0, -1 below it, and otherwise 0.
tnn_tensor *tnn_sign(tnn_session *s, tnn_tensor *x);

// The square root.
tnn_tensor *tnn_sqrt(tnn_session *s, tnn_tensor *x);

// `1 / sqrt(x)`.
tnn_tensor *tnn_rsqrt(tnn_session *s, tnn_tensor *x);

// The hyperbolic tangent.
tnn_tensor *tnn_tanh(tnn_session *s, tnn_tensor *x);

// `1 / (1 + e^-x)`.
tnn_tensor *tnn_sigmoid(tnn_session *s, tnn_tensor *x);

// `max(x, 0)`. NaN stays NaN.
tnn_tensor *tnn_relu(tnn_session *s, tnn_tensor *x);

// `log(1 + e^x)`, without overflow.
tnn_tensor *tnn_softplus(tnn_session *s, tnn_tensor *x);

// `x / (1 + e^-x)`.
tnn_tensor *tnn_silu(tnn_session *s, tnn_tensor *x);

// GELU in its tanh form.
tnn_tensor *tnn_gelu(tnn_session *s, tnn_tensor *x);

// GELU in its exact form, `x / 2 * (1 + erf(x / sqrt 2))`.
tnn_tensor *tnn_gelu_erf(tnn_session *s, tnn_tensor *x);

// The ordinary product, as NumPy has it: `a [.., m, k]` times `b [.., k, n]` gives
// `[.., m, n]`, with the leading axes broadcast. Either may be a vector, a view, or
// of a 16-bit type; none of that costs a copy.
tnn_tensor *tnn_mm(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `a` where `condition` is true or not 0, and `b` elsewhere.
tnn_tensor *tnn_where(tnn_session *s, tnn_tensor *condition, tnn_tensor *a, tnn_tensor *b);

// `x * factor`, in float32.
tnn_tensor *tnn_scale(tnn_session *s, tnn_tensor *x, double factor);

// `e^x` over its sum along `dim`. Where all are minus infinity, the result is zeros.
tnn_tensor *tnn_softmax_nd(tnn_session *s, tnn_tensor *x, int dim);

// The logarithm of `softmax`, without its underflow.
tnn_tensor *tnn_log_softmax_nd(tnn_session *s, tnn_tensor *x, int dim);

// `(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis, which
// `weight` and `bias` are as long as.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_layer_norm(tnn_session *s,
                           tnn_tensor *x,
                           tnn_tensor *weight,
                           tnn_tensor *bias,
                           double eps);

// `x / sqrt(mean(x^2) + eps) * weight`, likewise.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_rms_norm(tnn_session *s, tnn_tensor *x, tnn_tensor *weight, double eps);

// The rows of `x [rows, ..]` that the int32 `index` names, as `[..index, ..]`. A row
// is one position along the first axis. In this op and all others, an index that is
// negative or too large makes the compute fail.
tnn_tensor *tnn_get_rows(tnn_session *s, tnn_tensor *x, tnn_tensor *index);

// From each row of `x [.., n]`, the values that `index [.., k]` names.
tnn_tensor *tnn_take_along(tnn_session *s, tnn_tensor *x, tnn_tensor *index);

// The `k` greatest floats along the last axis, greatest first, and their `indices`
// as int32. NaN is the greatest, and of equal values the first wins.
// Unless `indices` is NULL, it receives that tensor, or NULL on failure.
tnn_tensor *tnn_top_k_nd(tnn_session *s, tnn_tensor *x, int64_t k, tnn_tensor **indices);

// The same values in the same order under `shape`, in which one length may be left
// open as -1. It is a view where strides can express it, and otherwise a copy.
//
// A view copies nothing. It stands for part of the storage of its base, and shows
// whatever that holds when the view is used.
tnn_tensor *tnn_reshape_nd(tnn_session *s, tnn_tensor *x, const int64_t *shape, size_t shape_count);

// A `reshape` that merges a run of axes, both ends included. The others follow a
// resize.
tnn_tensor *tnn_flatten(tnn_session *s, tnn_tensor *x, int start_dim, int end_dim);

// A `reshape` that splits one axis into `sizes`. The others follow a resize.
tnn_tensor *tnn_unflatten(tnn_session *s,
                          tnn_tensor *x,
                          int dim,
                          const int64_t *sizes, size_t sizes_count);

// A view whose axis `i` is axis `dims[i]` of `x`.
tnn_tensor *tnn_permute_nd(tnn_session *s, tnn_tensor *x, const int *dims, size_t count);

// A view in which two axes are swapped.
tnn_tensor *tnn_transpose_nd(tnn_session *s, tnn_tensor *x, int dim0, int dim1);

// A view of `x` through which no gradient passes.
tnn_tensor *tnn_detach(tnn_session *s, tnn_tensor *x);

// Overwrites `target`, or what it is a view of, with `source` broadcast and cast to
// fit.
//
// The write is a node, whose result is `target`. It happens when a plan reaches it,
// so make it a root or an operand. Whatever the plan runs earlier sees the old
// values, and whatever it runs later the new ones.
tnn_tensor *tnn_copy_into(tnn_session *s, tnn_tensor *target, tnn_tensor *source);

// The greatest value in each window of `x [.., height, width]`, or NaN if there is
// one. Padding, at most half the window, never wins.
tnn_tensor *tnn_max_pool2d(tnn_session *s,
                           tnn_tensor *x,
                           int kernel_size_h, int kernel_size_w,
                           int stride_h, int stride_w,
                           int padding_h, int padding_w);

// The mean of each window, likewise. Padding counts as zeros.
tnn_tensor *tnn_avg_pool2d(tnn_session *s,
                           tnn_tensor *x,
                           int kernel_size_h, int kernel_size_w,
                           int stride_h, int stride_w,
                           int padding_h, int padding_w);

// `x` with each value set to 0 with probability `p`, and the others divided by
// `1 - p`. Each run draws a new mask, and so advances the generator.
tnn_tensor *tnn_dropout(tnn_session *s, tnn_tensor *x, double p, tnn_generator *generator);

// Whether both of two bools are true.
tnn_tensor *tnn_logical_and(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether either of two bools is true.
tnn_tensor *tnn_logical_or(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether just one of two bools is true.
tnn_tensor *tnn_logical_xor(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Whether a bool is false.
tnn_tensor *tnn_logical_not(tnn_session *s, tnn_tensor *x);

// Whether `x` is NaN, as bool.
tnn_tensor *tnn_isnan(tnn_session *s, tnn_tensor *x);

// Whether `x` is neither NaN nor infinite, as bool.
tnn_tensor *tnn_isfinite(tnn_session *s, tnn_tensor *x);

// `x * x`.
tnn_tensor *tnn_square(tnn_session *s, tnn_tensor *x);

// `x`, raised to `min` and then lowered to `max`. One of the two may be left out.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_clamp(tnn_session *s, tnn_tensor *x, tnn_tensor *min, tnn_tensor *max);

// `value` where the bool `mask` is true, and `x` elsewhere.
tnn_tensor *tnn_masked_fill(tnn_session *s, tnn_tensor *x, tnn_tensor *mask, tnn_tensor *value);

// `x` above 0, and `negative_slope * x` elsewhere.
tnn_tensor *tnn_leaky_relu(tnn_session *s, tnn_tensor *x, double negative_slope);

// `x` above 0, and `alpha * (e^x - 1)` elsewhere.
tnn_tensor *tnn_elu(tnn_session *s, tnn_tensor *x, double alpha);

// `cap * tanh(x / cap)`, which keeps logits within the cap.
tnn_tensor *tnn_soft_cap(tnn_session *s, tnn_tensor *x, double cap);

// `x` at a `weight` of 0, `other` at 1, and the straight line through them.
tnn_tensor *tnn_lerp(tnn_session *s, tnn_tensor *x, tnn_tensor *other, tnn_tensor *weight);

// `a / b`, rounded down. Two int32 give int32, and then a `b` of 0 makes the compute
// fail.
tnn_tensor *tnn_floor_divide(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// What `floor_divide` leaves over, which has the sign of `b`.
tnn_tensor *tnn_remainder(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// Zeros, with the shape and the type of `x`.
tnn_tensor *tnn_zeros_like(tnn_session *s, tnn_tensor *x);

// Ones, with the shape and the type of `x`.
tnn_tensor *tnn_ones_like(tnn_session *s, tnn_tensor *x);

// One `value` everywhere, with the shape and the type of `x`.
tnn_tensor *tnn_full_like(tnn_session *s, tnn_tensor *x, tnn_tensor *value);

// A view without those of the axes `dim`, or of all, whose length is now 1.
tnn_tensor *tnn_squeeze(tnn_session *s, tnn_tensor *x, const int *dim, size_t count);

// A view with a new axis of length 1, which is number `dim` of the result.
tnn_tensor *tnn_unsqueeze(tnn_session *s, tnn_tensor *x, int dim);

// Matrices with zeros above a `diagonal`, which counts up from the main one.
tnn_tensor *tnn_tril(tnn_session *s, tnn_tensor *x, int diagonal);

// Matrices with zeros below a `diagonal`, which counts up from the main one.
tnn_tensor *tnn_triu(tnn_session *s, tnn_tensor *x, int diagonal);

// The sum of the products of two vectors of one length.
tnn_tensor *tnn_dot(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// The matrix of the products of two vectors.
tnn_tensor *tnn_outer(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// `linear` by a mixture of experts, at the cost of those that are chosen. `weight` is
// `[experts, n, k]` and `bias` is `[experts, n]`. With int32 `experts [.., chosen]`,
// `x` is `[.., k]` or `[.., chosen, k]`, and the result is `[.., chosen, n]`.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_routed_linear(tnn_session *s,
                              tnn_tensor *x,
                              tnn_tensor *weight,
                              tnn_tensor *experts,
                              tnn_tensor *bias);

// A view of `length` positions along `dim`, from `start`.
tnn_tensor *tnn_narrow_nd(tnn_session *s, tnn_tensor *x, int dim, int start, int64_t length);

// A view repeated to fill `sizes`, where -1 keeps the length that an axis has now.
tnn_tensor *tnn_expand_nd(tnn_session *s, tnn_tensor *x, const int64_t *sizes, size_t sizes_count);

// Copies of `x` side by side, so many along each axis. More `sizes` add leading axes.
tnn_tensor *tnn_repeat_nd(tnn_session *s, tnn_tensor *x, const int64_t *sizes, size_t sizes_count);

// Each position along one axis `dim`, or with none each value, `repeats` times in a row.
tnn_tensor *tnn_repeat_interleave_nd(tnn_session *s,
                                     tnn_tensor *x,
                                     int64_t repeats,
                                     const int *dim, size_t count);

// `x` in reverse order along `dims`, or with none along all.
tnn_tensor *tnn_flip_nd(tnn_session *s, tnn_tensor *x, const int *dims, size_t count);

// `x` moved along each of `dims` by its shift, where what leaves at one end enters at
// the other. With no `dims`, the values move in row-major order.
tnn_tensor *tnn_roll_nd(tnn_session *s,
                        tnn_tensor *x,
                        const int64_t *shifts, size_t shifts_count,
                        const int *dims, size_t count);

// `x` with more positions. `pad` has how many go before and after, for the last axis
// first. Constant padding is `value` or 0, and cuts positions off if it is negative.
// TNN_NONE leaves an operand out.
// `mode` is a TNN_PAD_*.
tnn_tensor *tnn_pad_nd(tnn_session *s,
                       tnn_tensor *x,
                       tnn_tensor *value,
                       const int64_t *pad, size_t pad_count,
                       int mode);

// The matrix that has a vector as its `diagonal`, or that diagonal of a matrix.
tnn_tensor *tnn_diag(tnn_session *s, tnn_tensor *x, int diagonal);

// For each int32 class in `x`, a row of int32 that is 1 at the class and 0 elsewhere.
tnn_tensor *tnn_one_hot(tnn_session *s, tnn_tensor *x, int64_t num_classes);

// A copy of `x` in which each value of `src`, or a single one, is put at the position
// along `dim` that the int32 `index` has for it. Of repeats, the last stays.
tnn_tensor *tnn_scatter_nd(tnn_session *s,
                           tnn_tensor *x,
                           tnn_tensor *index,
                           tnn_tensor *src,
                           int dim);

// As `scatter`, for values that are added there. Repeats add up. Int32 with
// int32 gives int32, and an overflow makes the compute fail.
tnn_tensor *tnn_scatter_add_nd(tnn_session *s,
                               tnn_tensor *x,
                               tnn_tensor *index,
                               tnn_tensor *src,
                               int dim);

// Normalises each channel of `x [batch, channels, ..]`, and then applies `weight` and
// `bias`. With `training` it takes the batch's mean and variance, and writes to any
// running ones, moving them by `momentum` of the way. Without, it takes those.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_batch_norm(tnn_session *s,
                           tnn_tensor *x,
                           tnn_tensor *running_mean,
                           tnn_tensor *running_var,
                           tnn_tensor *weight,
                           tnn_tensor *bias,
                           int training,
                           double momentum,
                           double eps);

// Normalises each of `num_groups` runs of channels in each item of
// `x [batch, channels, ..]`, and then applies each channel's `weight` and `bias`.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_group_norm(tnn_session *s,
                           tnn_tensor *x,
                           tnn_tensor *weight,
                           tnn_tensor *bias,
                           int64_t num_groups,
                           double eps);

// The transpose of `conv2d`, which spreads each pixel of `x [.., channels, height,
// width]` over a window. `weight` is `[channels, filters / groups, rows, columns]`.
// `output_padding`, which is less than the stride, adds positions at the end.
// TNN_NONE leaves an operand out.
tnn_tensor *tnn_conv_transpose2d(tnn_session *s,
                                 tnn_tensor *x,
                                 tnn_tensor *weight,
                                 tnn_tensor *bias,
                                 int stride_h, int stride_w,
                                 int padding_h, int padding_w,
                                 int output_padding_h, int output_padding_w,
                                 int64_t groups,
                                 int dilation_h, int dilation_w);

// `x [batch, channels, ..]` resampled to `size`, or by `scale_factor`. Either has one
// number for each axis after the channels, or one for all.
// `mode` is a TNN_INTERPOLATE_*.
tnn_tensor *tnn_interpolate(tnn_session *s,
                            tnn_tensor *x,
                            const int64_t *size, size_t size_count,
                            const double *scale_factor, size_t scale_factor_count,
                            int mode,
                            int align_corners);

// The means of `output_size` windows that cover `x [.., height, width]` evenly.
tnn_tensor *tnn_adaptive_avg_pool2d(tnn_session *s,
                                    tnn_tensor *x,
                                    int output_size_h, int output_size_w);

// Floats from the uniform distribution on [0, 1), in the shape that `x` has after
// any resize. Each run draws new ones, and so advances the generator.
tnn_tensor *tnn_rand_like(tnn_session *s, tnn_tensor *x, tnn_generator *generator);

// As `rand_like`, from the standard normal distribution.
tnn_tensor *tnn_randn_like(tnn_session *s, tnn_tensor *x, tnn_generator *generator);

// Floats that are 1 with the probabilities `x`, and otherwise 0. One that is not
// from 0 to 1 makes the compute fail.
tnn_tensor *tnn_bernoulli(tnn_session *s, tnn_tensor *x, tnn_generator *generator);

// From each row of weights in `x [.., n]`, `num_samples` int32 positions, each drawn in
// proportion to its weight, and with `replacement` perhaps again. The compute fails
// if a weight is negative or not finite, or if too few are above 0.
tnn_tensor *tnn_multinomial(tnn_session *s,
                            tnn_tensor *x,
                            int64_t num_samples,
                            int replacement,
                            tnn_generator *generator);

// `cross_entropy` with a `weight` for each class, by which a mean over int32 classes
// goes too, and with `label_smoothing` of each target spread over all the classes.
// TNN_NONE leaves an operand out.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_cross_entropy_with(tnn_session *s,
                                   tnn_tensor *logits,
                                   tnn_tensor *targets,
                                   tnn_tensor *weight,
                                   int reduction,
                                   int ignore_index,
                                   double label_smoothing);

// The squared differences of two tensors of the same shape.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_mse_loss(tnn_session *s, tnn_tensor *x, tnn_tensor *target, int reduction);

// The absolute differences of two tensors of the same shape.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_l1_loss(tnn_session *s, tnn_tensor *x, tnn_tensor *target, int reduction);

// Half the squared differences up to `delta`, and a straight line beyond it.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_huber_loss(tnn_session *s,
                           tnn_tensor *x,
                           tnn_tensor *target,
                           int reduction,
                           double delta);

// The divergence of the probabilities `target` from those whose logarithms are
// `x`. With `log_target`, both are logarithms.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_kl_div(tnn_session *s,
                       tnn_tensor *x,
                       tnn_tensor *target,
                       int reduction,
                       int log_target);

// Minus the log-probabilities `x [.., classes]` at the int32 classes `target`. A
// row whose class is `ignore_index` is left out, of the mean too.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_nll_loss(tnn_session *s,
                         tnn_tensor *x,
                         tnn_tensor *target,
                         int reduction,
                         int ignore_index);

// The cross-entropy of the sigmoid of `logits` against probabilities of the same
// shape. It is finite for any finite logit.
// `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_binary_cross_entropy_with_logits(tnn_session *s,
                                                 tnn_tensor *logits,
                                                 tnn_tensor *target,
                                                 int reduction);

// The sum over the axes `dim`, or over all if none is given. With `keepdim` they
// stay, with length 1. The other reductions take those two likewise.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_sum_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The mean, in float32.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_mean_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The greatest value, or NaN if there is one.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_max_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The least value, or NaN if there is one.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_min_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The first index of the `max`, as int32. Over several axes, indices are counted
// in row-major order.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_argmax_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The first index of the `min`, likewise.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_argmin_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// Whether any value is true or not 0, which none of no values is.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_any_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// Whether every value is true or not 0, which all of no values are.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_all_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The product. Integers give int32, and an overflow makes the compute fail.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_prod_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// The middle value or the lesser of the two, or NaN if there is one.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_median_nd(tnn_session *s, tnn_tensor *x, const int *dim, size_t count, int keepdim);

// Each value plus all before it along `dim`. Integers and bools give int32.
tnn_tensor *tnn_cumsum_nd(tnn_session *s, tnn_tensor *x, int dim);

// Each value times all before it along `dim`, likewise.
tnn_tensor *tnn_cumprod_nd(tnn_session *s, tnn_tensor *x, int dim);

// The variance: the squares about the mean, over their count less `correction`.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_var_nd(tnn_session *s,
                       tnn_tensor *x,
                       const int *dim, size_t count,
                       int keepdim,
                       double correction);

// The standard deviation, which is the root of `var`.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_std_nd(tnn_session *s,
                       tnn_tensor *x,
                       const int *dim, size_t count,
                       int keepdim,
                       double correction);

// `log(sum(e^x))`, without overflow.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_logsumexp_nd(tnn_session *s,
                             tnn_tensor *x,
                             const int *dim, size_t count,
                             int keepdim);

// The `p`-norm, for `p` from 1 to infinity. At zero its gradient is zero.
// `dim` has `count` axes, and `keepdim` is 0 or TNN_KEEP_AXES.
tnn_tensor *tnn_norm_nd(tnn_session *s,
                        tnn_tensor *x,
                        double p,
                        const int *dim, size_t count,
                        int keepdim);

// `x` over its `p`-norm along `dim`, or over `eps` if that is greater.
tnn_tensor *tnn_normalize_nd(tnn_session *s, tnn_tensor *x, double p, int dim, double eps);

// The cosine of the angle between `a` and `b` along `dim`. A norm below `eps`
// counts as `eps`.
tnn_tensor *tnn_cosine_similarity_nd(tnn_session *s,
                                     tnn_tensor *a,
                                     tnn_tensor *b,
                                     int dim,
                                     double eps);

// The indices that would sort `x` along `dim`, as int32. NaN is the greatest,
// and equal values keep their order.
tnn_tensor *tnn_argsort_nd(tnn_session *s, tnn_tensor *x, int dim, int descending);

// The values in the order of `argsort`, and its `indices`.
// Unless `indices` is NULL, it receives that tensor, or NULL on failure.
tnn_tensor *tnn_sort_nd(tnn_session *s,
                        tnn_tensor *x,
                        int dim,
                        int descending,
                        tnn_tensor **indices);

// The `k` greatest values along `dim`, greatest first, and their `indices`. Without
// `largest`, the least, least first.
// Unless `indices` is NULL, it receives that tensor, or NULL on failure.
tnn_tensor *tnn_topk_nd(tnn_session *s,
                        tnn_tensor *x,
                        int64_t k,
                        int dim,
                        int largest,
                        tnn_tensor **indices);

// A TNN_F32 constant with no axes. Its value is part of the plan; for one that changes, declare an
// input.
tnn_tensor *tnn_scalar_f32(tnn_session *s, double value);

// A TNN_I32 constant with no axes. A value that does not fit is an error.
tnn_tensor *tnn_scalar_i32(tnn_session *s, int64_t value);

// e^x over its sum along the last axis. Where all are minus infinity, the result is zeros.
tnn_tensor *tnn_softmax(tnn_session *s, tnn_tensor *x);

// tnn_softmax of x * scale + mask. A `scale` of TNN_AUTO is 1. `flags` is 0 or TNN_LOG.
//
// `mask` is TNN_NONE, or broadcasts to x and has rows as long. A float mask is added; a TNN_BOOL
// or TNN_I32 one hides the positions where it is 0. A position that is hidden, or has minus infinity
// added, counts for nothing even if it holds NaN.
tnn_tensor *tnn_softmax_with(tnn_session *s,
                             tnn_tensor *x,
                             tnn_tensor *mask,
                             double scale,
                             int flags);

// Scores x [.., queries, keys], with minus infinity where a key comes after its query. `past` is
// the number of keys before the first query, or TNN_AUTO for the keys less the queries.
tnn_tensor *tnn_causal_mask(tnn_session *s, tnn_tensor *x, int64_t past);

// Rotary embedding: rotates pair i of each row of x by
// position * scale * base^(-2i / dims) / factors[i]. TNN_AUTO gives what most models have: a base
// of 10000, and a scale of 1.
//
// The TNN_I32 `positions` broadcast to the axes of x before the last, so give [T] for
// [heads, T, size], and [T, 1] for [T, heads, size]. `factors` is [dims / 2], or TNN_NONE.
// `pairing` is a TNN_PAIRING_*. The first `dims` values of each row rotate, or all of them for
// TNN_AUTO.
tnn_tensor *tnn_rope(tnn_session *s,
                     tnn_tensor *x,
                     tnn_tensor *positions,
                     tnn_tensor *factors,
                     int pairing,
                     int64_t dims,
                     double base,
                     double scale);

// softmax(q k' * scale + mask) v, without ever storing all the scores. `scale` may be TNN_AUTO,
// for one over the root of `size`. `flags` is 0 or TNN_CAUSAL.
//
// q [.., heads, queries, size], k [.., groups, keys, size] and v [.., groups, keys, n] give
// [.., heads, queries, n]. Each run of heads / groups heads shares its keys and values.
//
// `mask` is as for tnn_softmax_with, over [.., heads, queries, keys]. `length` is TNN_NONE, or
// TNN_I32 data that says how many keys are in use: one number, or one for each index along the
// axes before the heads. The rest of a cache is never read, and costs nothing. A query that sees
// no key gives zeros.
tnn_tensor *tnn_attention(tnn_session *s,
                          tnn_tensor *q,
                          tnn_tensor *k,
                          tnn_tensor *v,
                          tnn_tensor *mask,
                          tnn_tensor *length,
                          double scale,
                          int flags);

// tnn_attention with a bias and a sliding window. `bias` is TNN_NONE, or floats that broadcast as
// the mask does, and are added to the scores. Unless `window` is TNN_AUTO, a query sees only the
// keys that are less than that many positions from it, and the others cost nothing. Without
// TNN_CAUSAL, query i stands at key i.
tnn_tensor *tnn_attention_with(tnn_session *s,
                               tnn_tensor *q,
                               tnn_tensor *k,
                               tnn_tensor *v,
                               tnn_tensor *mask,
                               tnn_tensor *bias,
                               tnn_tensor *length,
                               double scale,
                               int64_t window,
                               int flags);

// softmax(soft_cap(q k' * scale) + bias) v, as in Gemma 2. The operands are those of
// tnn_attention_with, and have an axis of heads. Unlike that, it stores all the scores.
tnn_tensor *tnn_capped_attention(tnn_session *s,
                                 tnn_tensor *q,
                                 tnn_tensor *k,
                                 tnn_tensor *v,
                                 tnn_tensor *mask,
                                 tnn_tensor *bias,
                                 double scale,
                                 double cap);

// The `factors` with which a tnn_rope of `dims` and `base` is YaRN, for a context that is `factor`
// times the `original_context` of the model's training. The ramp runs from the pair that revolves
// `beta_fast` times in that context to the one that revolves `beta_slow` times; TNN_AUTO stands for
// 32 and 1, and for a base of 10000. YaRN also multiplies the rotated values by 1 + 0.1 ln(factor).
//
// The result is a read-only weight, which every call for the same values shares.
tnn_tensor *tnn_yarn_factors(tnn_session *s,
                             int64_t dims,
                             double base,
                             double factor,
                             int64_t original_context,
                             double beta_fast,
                             double beta_slow);

// ALiBi's slopes, as [heads, 1, 1]. Times minus the distance from query to key, they are
// attention's bias. A `max_bias` of TNN_AUTO is the usual 8.
tnn_tensor *tnn_alibi_slopes(tnn_session *s, int64_t heads, double max_bias);

// A copy of `base` with each of `rows` added to the row that its index names. Repeats add up.
tnn_tensor *tnn_index_add(tnn_session *s, tnn_tensor *base, tnn_tensor *rows, tnn_tensor *indices);

// Overwrites the rows of `target` that `indices` name with `rows`; of repeats, the last stays. It
// is a write, like tnn_copy_into, and its result is all of `target`.
tnn_tensor *tnn_set_rows(tnn_session *s, tnn_tensor *target, tnn_tensor *rows, tnn_tensor *indices);

// x at a TNN_I32 index for each of its first `count` axes. The `indices` broadcast against each
// other, and their shape takes the place of those axes.
tnn_tensor *tnn_index_nd(tnn_session *s, tnn_tensor *x, tnn_tensor *const *indices, size_t count);

// A view of every `step`-th position along `axis`, from `start` up to but not including `end`.
// Negative positions count from the end, and an `end` of TNN_AUTO goes as far as there is. A range
// that leaves the axis is an error.
tnn_tensor *tnn_slice(tnn_session *s,
                      tnn_tensor *x,
                      int axis,
                      int64_t start,
                      int64_t end,
                      int64_t step);

// A view of x repeated to fill `rank` lengths, by NumPy's rule. It cannot be written.
tnn_tensor *tnn_broadcast_to(tnn_session *s, tnn_tensor *x, const int64_t *shape, size_t rank);

// A dense copy of x as `dtype`. Floats round to the nearest, and go towards zero to become
// integers. Whatever is not 0 becomes true. A number that the dtype cannot hold makes the compute
// fail, so none turns into infinity.
tnn_tensor *tnn_cast(tnn_session *s, tnn_tensor *x, int dtype);

// `count` tensors joined along `axis`. If their dtypes differ, the result is TNN_F32, or for
// TNN_I32 and TNN_BOOL, TNN_I32.
tnn_tensor *tnn_concat_nd(tnn_session *s, tnn_tensor *const *parts, size_t count, int axis);

// `count` tensors of one shape, joined along a new `axis`.
tnn_tensor *tnn_stack_nd(tnn_session *s, tnn_tensor *const *parts, size_t count, int axis);

// Stores in `parts` a view of each of `count` consecutive parts of x, whose `sizes` add up to the
// length of `axis`; or, on failure, NULL for each.
int tnn_split_nd(tnn_session *s,
                 tnn_tensor *x,
                 int axis,
                 const int64_t *sizes,
                 size_t count,
                 tnn_tensor **parts);

// tnn_split_nd into at most `chunks` parts, which have one length but for the last. `parts` has room
// for `chunks`, and gets NULL where there is no part. Returns their number, or a negative error code.
int64_t tnn_chunk_nd(tnn_session *s,
                     tnn_tensor *x,
                     int axis,
                     tnn_tensor **parts,
                     size_t chunks);

// As tnn_chunk_nd, for a view of each position along `axis`, without that axis. `capacity` must be at
// least the axis's length.
int64_t tnn_unbind_nd(tnn_session *s,
                      tnn_tensor *x,
                      int axis,
                      tnn_tensor **parts,
                      size_t capacity);

// The TNN_I32 vector of the `count` integers from 0.
tnn_tensor *tnn_arange(tnn_session *s, int64_t count);

// A TNN_F32 vector of `steps` evenly spaced values, with `start` and `stop` at the ends.
tnn_tensor *tnn_linspace(tnn_session *s, double start, double stop, int64_t steps);

// A TNN_F32 matrix with ones on its diagonal.
tnn_tensor *tnn_eye(tnn_session *s, int64_t rows, int64_t columns);

// PyTorch's convolution: x [.., channels, length] and weight [filters, channels / groups, size]
// give [.., filters, positions]. `bias` is [filters], or TNN_NONE. Padding adds zeros on both sides.
// The plain case has a stride, dilation and groups of 1, and a padding of 0.
tnn_tensor *tnn_conv1d(tnn_session *s,
                       tnn_tensor *x,
                       tnn_tensor *weight,
                       tnn_tensor *bias,
                       int stride,
                       int padding,
                       int dilation,
                       int groups);

// tnn_conv1d along two axes: x [.., channels, height, width] and
// weight [filters, channels / groups, rows, columns] give
// [.., filters, positions down, positions across].
tnn_tensor *tnn_conv2d(tnn_session *s,
                       tnn_tensor *x,
                       tnn_tensor *weight,
                       tnn_tensor *bias,
                       int stride_h,
                       int stride_w,
                       int padding_h,
                       int padding_w,
                       int dilation_h,
                       int dilation_w,
                       int groups);

// Every window of x [.., channels, height, width] as a column, as PyTorch's unfold has it:
// [.., channels * kernel_h * kernel_w, positions].
tnn_tensor *tnn_im2col_nd(tnn_session *s,
                          tnn_tensor *x,
                          int kernel_h,
                          int kernel_w,
                          int stride_h,
                          int stride_w,
                          int padding_h,
                          int padding_w,
                          int dilation_h,
                          int dilation_w);

// The cross-entropy of logits [.., classes], without storing their softmax. `targets` are TNN_I32
// classes [..], or float probabilities [.., classes]. A row whose class is `ignore_index` is left
// out, of the mean too; TNN_AUTO stands for -100. `reduction` is a TNN_REDUCE_*.
tnn_tensor *tnn_cross_entropy(tnn_session *s,
                              tnn_tensor *logits,
                              tnn_tensor *targets,
                              int64_t ignore_index,
                              int reduction);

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

// Writes all of a TNN_F32 input, weight, or view of one, in row-major order, before or after
// realizing. `count` is the number of values in the tensor. The data is copied.
int tnn_upload_f32(tnn_session *s, tnn_tensor *t, const float *data, size_t count);

// Reads all of a TNN_F32 input, weight, computed root or pin, or view of one of those, in
// row-major order. `count` is the number of values in the tensor.
int tnn_download_f32(tnn_session *s, tnn_tensor *t, float *data, size_t count);

// tnn_upload_f32 for a TNN_I32 or TNN_BOOL tensor.
int tnn_upload_i32(tnn_session *s, tnn_tensor *t, const int32_t *data, size_t count);

// tnn_download_f32 for a TNN_I32 or TNN_BOOL tensor.
int tnn_download_i32(tnn_session *s, tnn_tensor *t, int32_t *data, size_t count);

// Writes `size` bytes of an input, a weight or a view of one, from byte `offset` of its row-major
// form. An input that had no value counts as written afterwards, with zeros elsewhere.
int tnn_tensor_set(tnn_tensor *t, const void *data, size_t offset, size_t size);

// Reads `size` bytes from byte `offset` of the row-major form of anything that can be downloaded.
int tnn_tensor_get(tnn_tensor *t, void *data, size_t offset, size_t size);

// Allocates `size` zero bytes of TNN_BUFFER_HOST or TNN_BUFFER_PINNED_HOST memory. The caller
// frees the handle with tnn_buffer_free.
tnn_buffer *tnn_buffer_new(int buffer_type, size_t size);

// tnn_buffer_new, in the memory that the back end of this name computes in.
tnn_buffer *tnn_buffer_new_on(const char *backend, size_t size);

// Makes a buffer of the caller's own `size` bytes, which are never copied, packed or moved.
// `flags` is 0 for read-only memory, or TNN_WRITABLE. The caller frees the handle with
// tnn_buffer_free.
//
// The bytes must stay valid until every handle to the buffer, and every session with a weight in
// it, is freed. Then `release(context)` is called once, on whichever thread finished last, unless
// `release` is NULL. It is not called if this call fails. While a call uses the buffer nothing
// else may write the bytes, nor read them if that call writes. No other writable buffer may cover
// them.
tnn_buffer *tnn_buffer_borrow(const void *data,
                              size_t size,
                              int flags,
                              tnn_release_callback release,
                              void *context);

// Frees a handle. The memory lasts as long as any other handle to it, or any session with a weight
// in it. NULL is ignored.
void tnn_buffer_free(tnn_buffer *b);

// A buffer's size in bytes, or a negative error code.
int64_t tnn_buffer_size(tnn_buffer *b);

// A buffer's TNN_BUFFER_* type, or a negative error code.
int tnn_buffer_type(tnn_buffer *b);

// 1 if two handles name the same buffer, 0 if not, or a negative error code.
int tnn_buffer_equal(tnn_buffer *a, tnn_buffer *b);

// Writes `size` bytes from byte `offset`, as though no weight in the buffer were packed. It waits
// for any plan that is using the buffer.
int tnn_buffer_set(tnn_buffer *b, const void *data, size_t offset, size_t size);

// Reads `size` bytes from byte `offset`, as though no weight in the buffer were packed.
int tnn_buffer_get(tnn_buffer *b, void *data, size_t offset, size_t size);

// The TNN_BUFFER_* type of the memory that a session computes in, or a negative error code.
int tnn_session_buffer_type(tnn_session *s);

// Allocates one buffer, and moves into it every weight that is not yet placed. They keep their
// values, and lie in the order of their declaration, each on a multiple of 64 bytes. The type is
// TNN_BUFFER_OWN, TNN_BUFFER_HOST or TNN_BUFFER_PINNED_HOST. The caller frees the handle with
// tnn_buffer_free, and may do so at once.
tnn_buffer *tnn_session_allocate_weights(tnn_session *s, int buffer_type);

// Makes the bytes of `b` from `offset` the storage of a weight, and so its value. Any value that
// it had is dropped. A weight is placed once, at an address that is aligned for its dtype. Weights
// of one session may not overlap; those of different sessions may, and then share their values.
int tnn_tensor_place(tnn_tensor *weight, tnn_buffer *b, size_t offset);

// Returns 1 if a weight is placed, 0 if not, or a negative error code. If it is, this stores its
// offset and a new handle to its buffer, which the caller frees with tnn_buffer_free. Either
// pointer may be NULL.
int tnn_tensor_placement(tnn_tensor *weight, tnn_buffer **b, size_t *offset);

// Makes an array of a copy of `size` bytes: all of its elements, in row-major order. `shape` holds
// `rank` lengths, outermost first. The caller frees it with tnn_array_free.
tnn_array *tnn_array_new(int dtype,
                         const int64_t *shape,
                         size_t rank,
                         const void *data,
                         size_t size);

// Makes an array of `dtype` from `size` bytes of integers, such as an image's or a sound's. Each has
// `bits` bits (8, 16, 32 or 64), in the machine's byte order, and is signed unless `is_signed` is 0.
// One that the dtype cannot hold is an error. The caller frees it with tnn_array_free.
tnn_array *tnn_array_from_integers(int dtype,
                                   const int64_t *shape,
                                   size_t rank,
                                   const void *data,
                                   size_t size,
                                   int bits,
                                   int is_signed);

// tnn_array_new, with every element 0.
tnn_array *tnn_array_zeros(int dtype, const int64_t *shape, size_t rank);

// Makes another array with the present value of `a`. They share memory until one of them is
// written. The caller frees it with tnn_array_free.
tnn_array *tnn_array_snapshot(tnn_array *a);

// Releases every copy of an array now. Any later use is an error, also by a plan with a weight
// that is bound to it, but a call that is using the value finishes. NULL is ignored, and a second
// call is harmless.
void tnn_array_free(tnn_array *a);

// An array's dtype, or a negative error code.
int tnn_array_dtype(tnn_array *a);

// tnn_tensor_shape for an array.
int tnn_array_shape(tnn_array *a, int64_t *shape, size_t capacity);

// The size of an array's elements in bytes, or a negative error code.
int64_t tnn_array_nbytes(tnn_array *a);

// Writes `size` bytes from byte `offset` of an array's row-major form. It waits for any plan that
// is using the array.
int tnn_array_set(tnn_array *a, const void *data, size_t offset, size_t size);

// Reads `size` bytes from byte `offset` of an array's row-major form.
int tnn_array_get(tnn_array *a, void *data, size_t offset, size_t size);

// Overwrites `a` with a value of the same shape and dtype.
int tnn_array_assign(tnn_array *a, tnn_array *value);

// Calls `read` with an array's bytes on the host, in row-major order and aligned for their type.
// They are not copied, unless a plan has packed them. Whatever happens to the array meanwhile,
// they stay as they were.
int tnn_array_with_bytes(tnn_array *a, tnn_read_callback read, void *context);

// Calls `write` with those bytes, to change them where they lie. Until it returns, other threads'
// uses of the value wait and this thread's fail, so it must not wait for such a thread or for its
// session. Bytes that a plan had packed are unpacked first, so for a matmul's weights prefer
// tnn_array_set.
int tnn_array_with_writable_bytes(tnn_array *a, tnn_write_callback write, void *context);

// Makes sure now that an array has a copy which the back end of this name can use. Otherwise that
// happens when a plan first needs it.
int tnn_array_copy_to(tnn_array *a, const char *backend);

// 1 if the back end of this name could use an array without moving it, 0 if not, or a negative
// error code.
int tnn_array_is_on(tnn_array *a, const char *backend);

// 1 if two arrays have the same shape and each |a - b| is at most absolute + relative * |b|, 0 if
// not, or a negative error code. NaN is close to nothing, and an infinity only to itself.
int tnn_array_is_close(tnn_array *a, tnn_array *b, double relative, double absolute);

// A vector of the values of `a` where the TNN_BOOL `mask` is true. The two broadcast.
//
// No shape in a plan depends on values, so this and the next five calls work at once on arrays, and
// have no gradient. The caller frees each result with tnn_array_free.
tnn_array *tnn_array_masked_select(tnn_array *a, tnn_array *mask);

// The TNN_I32 indices of the values that are not 0, as a row for each.
tnn_array *tnn_array_nonzero(tnn_array *a);

// The different values, least first. Unless they are NULL, `inverse` receives each value's TNN_I32
// index among those, and `counts` how often each occurs; or, on failure, NULL.
tnn_array *tnn_array_unique(tnn_array *a, tnn_array **inverse, tnn_array **counts);

// How often each integer from 0 occurs in a TNN_I32 vector, as at least `minlength` TNN_I32 counts.
tnn_array *tnn_array_bincount(tnn_array *a, int64_t minlength);

// tnn_array_bincount, as TNN_F32, where each integer counts for its number among the `weights`.
tnn_array *tnn_array_bincount_with(tnn_array *a, tnn_array *weights, int64_t minlength);

// How many values lie in each of `bins` equal parts from `min` to `max`, as TNN_F32. If those two
// are equal, the parts go from the least value to the greatest.
tnn_array *tnn_array_histc(tnn_array *a, int64_t bins, double min, double max);

// Declares a weight whose storage is the array itself, which any number of sessions can share. It
// sees every write to the array. `flags` is 0, or TNN_WRITABLE to let a write to the weight be a
// write to the array. Binding the same array again gives the same weight, and only the first
// `flags` counts. Keep the array for as long as a plan uses the weight.
tnn_tensor *tnn_weight_bind(tnn_session *s, tnn_array *a, int flags);

// Writes all of an input or a weight from an array of the same shape and dtype.
int tnn_tensor_assign(tnn_tensor *t, tnn_array *value);

// The present value of anything that can be downloaded, as an array that nothing in the session
// changes afterwards. A result is not copied: the array takes its memory, on a device too. The
// caller frees it with tnn_array_free.
tnn_array *tnn_tensor_value(tnn_tensor *t);

// Makes a plan that tnn_function_call runs as a function from `inputs` to `outputs`. Every write
// in the graph so far is part of it, and reads and writes happen in the order in which their ops
// were added. It is realized at its first call. The caller may free it with tnn_plan_free.
tnn_plan *tnn_function_new(tnn_session *s,
                           tnn_tensor *const *inputs,
                           size_t input_count,
                           tnn_tensor *const *outputs,
                           size_t output_count);

// Runs a function on one array for each input, which is resized to fit, and stores a new array for
// each output in `results`. Arguments are read where they lie, and results stay where they were
// written, on a device too. The caller frees each result with tnn_array_free, and later calls
// reuse its memory. Afterwards the function's inputs are unwritten, and its outputs unreadable.
int tnn_function_call(tnn_plan *function,
                      tnn_array *const *arguments,
                      size_t argument_count,
                      tnn_array **results,
                      size_t result_count);

// Returns what `body(context)` returns, or a negative error code. Once `interrupt` is raised, any
// compute that `body` makes on this thread, and any wait for a session, an array or a buffer, ends
// with TNN_ERR_INTERRUPTED, as a rule within milliseconds. The results of that compute are
// unreadable, each of its writes has happened whole or not at all, and the session goes on working.
//
// An interrupt serves one watch at a time. `body` must return, not jump or throw.
int tnn_interrupt_watch(tnn_interrupt *interrupt, tnn_watch_callback body, void *context);

// Stops the watch of `interrupt`, and every later one until tnn_interrupt_clear. Any thread may
// call it, and so may a signal handler. NULL is ignored.
void tnn_interrupt_raise(tnn_interrupt *interrupt);

// Lowers `interrupt` for the next watch; one that it has stopped stays stopped. Returns 1 if it
// was raised, 0 if not, or a negative error code.
int tnn_interrupt_clear(tnn_interrupt *interrupt);

// Opens a safetensors, GGUF or npy file, or the index of a sharded safetensors model, whatever it
// is called. Only the header is read now. The file may then be removed or replaced; if it is
// written in place, tnn_file_get fails with TNN_ERR_IO. The caller frees it with tnn_file_free.
tnn_file *tnn_file_open(const char *path);

// Frees a file and its metadata. Arrays that came from it live on. NULL is ignored, and a second
// call is harmless.
void tnn_file_free(tnn_file *f);

// The TNN_FORMAT_* that a file's content showed, or a negative error code.
int tnn_file_format(tnn_file *f);

// The number of tensors in a file, or a negative error code.
int64_t tnn_file_count(tnn_file *f);

// Gives, as text, the name of the tensor at `index` in the header's order. The one tensor of an
// npy file has the file's name, without its extension.
int64_t tnn_file_name_at(tnn_file *f, size_t index, char *text, size_t capacity);

// 1 if a file has a tensor of this name, 0 if not, or a negative error code.
int tnn_file_has(tnn_file *f, const char *name);

// tnn_tensor_shape for a tensor in a file: outermost axis first, in every format.
int tnn_file_shape(tnn_file *f, const char *name, int64_t *shape, size_t capacity);

// The dtype that tnn_file_get gives a tensor, or a negative error code: TNN_ERR_DTYPE if the type
// in the file is not supported.
int tnn_file_dtype(tnn_file *f, const char *name);

// Gives, as text, a tensor's type in the file, such as "float32", "int64" or "F8_E4M3".
int64_t tnn_file_stored_type(tnn_file *f, const char *name, char *text, size_t capacity);

// Reads a tensor into an array of its own, which nothing that happens to the file changes. float64
// becomes TNN_F32, and the other integers become TNN_I32; a value that does not fit is an
// error. The caller frees it with tnn_array_free.
tnn_array *tnn_file_get(tnn_file *f, const char *name);

// All of a file's metadata, or NULL: a TNN_META_ARRAY whose items have keys. It belongs to the
// file, and lasts until that is freed.
const tnn_metadata *tnn_file_metadata(tnn_file *f);

// The item of tnn_file_metadata that has this key, or NULL.
const tnn_metadata *tnn_file_metadata_value(tnn_file *f, const char *key);

// Writes `count` arrays under their names, in a TNN_FORMAT_*. `metadata` holds `metadata_count`
// values with keys: strings for safetensors, any type for GGUF, and none for npy. If the call
// fails or is interrupted, a file that was at `path` is as it was. Otherwise it is replaced in one
// step, and keeps its owner, group and permissions. The values are those of one moment, even while
// another thread updates them.
int tnn_save(const char *path,
             int format,
             const char *const *names,
             tnn_array *const *arrays,
             size_t count,
             const tnn_metadata *metadata,
             size_t metadata_count);

// Stores in `gradients` the TNN_F32 gradient of `loss`, a single value, with respect to each of
// `count` tensors; or, on failure, NULL for each.
//
// Gradients are ordinary nodes, and follow a resize. What none of `wanted` leads to costs nothing.
// It is an error if `loss` does not depend on one of them, or does so through a write, or through
// an op that has no gradient.
int tnn_grad(tnn_session *s,
             tnn_tensor *loss,
             tnn_tensor *const *wanted,
             size_t count,
             tnn_tensor **gradients);

// tnn_grad of a result of any shape, whose own gradient is `grad_output`. For a single value that
// may be TNN_NONE. `flags` is 0 or TNN_STORED.
//
// TNN_STORED pins the result, and every value on the way to it that the gradients need, and they
// read those as tnn_stored does. So run a plan for the result, and then one for the gradients,
// which computes nothing twice. It is an error to run that if an input or a weight that it needs
// was written in between, through this session, another one, an array or a buffer.
int tnn_grad_with(tnn_session *s,
                  tnn_tensor *result,
                  tnn_tensor *grad_output,
                  tnn_tensor *const *wanted,
                  size_t count,
                  tnn_tensor **gradients,
                  int flags);

// The root of the sum of the squares of all the values of `count` tensors.
tnn_tensor *tnn_global_norm(tnn_session *s, tnn_tensor *const *tensors, size_t count);

// Stores in `clipped`, which may be `gradients`, each of `count` gradients, all scaled down alike
// if their tnn_global_norm is above `max_norm`; or, on failure, NULL for each.
// tnn_optimizer_set_max_norm does the same without a pass of its own.
int tnn_clip_grad_norm(tnn_session *s,
                       tnn_tensor *const *gradients,
                       size_t count,
                       double max_norm,
                       tnn_tensor **clipped);

// Makes a generator, which gives the same draws whenever it has the same seed, on every back end.
// The caller frees it with tnn_generator_free.
tnn_generator *tnn_generator_new(uint64_t seed);

// Starts a generator again from `seed`.
int tnn_generator_reseed(tnn_generator *g, uint64_t seed);

// Frees a generator's handle. Graphs that draw from it go on working. NULL is ignored.
void tnn_generator_free(tnn_generator *g);

// TNN_F32 values from the uniform distribution on [0, 1), under `rank` lengths. Each run draws new
// ones, and so advances the generator.
tnn_tensor *tnn_rand(tnn_session *s, const int64_t *shape, size_t rank, tnn_generator *g);

// tnn_rand, from the standard normal distribution.
tnn_tensor *tnn_randn(tnn_session *s, const int64_t *shape, size_t rank, tnn_generator *g);

// As tnn_rand, for TNN_I32 values from `low` up to `high`, which is left out.
tnn_tensor *tnn_randint(tnn_session *s,
                        int32_t low,
                        int32_t high,
                        const int64_t *shape,
                        size_t rank,
                        tnn_generator *g);

// The `count` integers from 0, as TNN_I32 in a new random order on each run.
tnn_tensor *tnn_randperm(tnn_session *s, int64_t count, tnn_generator *g);

// Makes an optimizer that trains `count` TNN_F32 weights by stochastic gradient descent, with
// PyTorch's arithmetic. `flags` is 0 or TNN_NESTEROV. The caller frees it with tnn_optimizer_free.
tnn_optimizer *tnn_optimizer_new_sgd(tnn_session *s,
                                     tnn_tensor *const *weights,
                                     size_t count,
                                     double lr,
                                     double momentum,
                                     double weight_decay,
                                     int flags);

// The same for Adam with decoupled weight decay. PyTorch's defaults, from `beta1` on, are 0.9,
// 0.999, 1e-8 and 0.01. As there, each weight counts its own updates.
tnn_optimizer *tnn_optimizer_new_adamw(tnn_session *s,
                                       tnn_tensor *const *weights,
                                       size_t count,
                                       double lr,
                                       double beta1,
                                       double beta2,
                                       double eps,
                                       double weight_decay);

// The same for Adam, whose weight decay is added to the gradient, and is 0 by PyTorch's default.
tnn_optimizer *tnn_optimizer_new_adam(tnn_session *s,
                                      tnn_tensor *const *weights,
                                      size_t count,
                                      double lr,
                                      double beta1,
                                      double beta2,
                                      double eps,
                                      double weight_decay);

// The same for RMSprop. PyTorch's defaults, from `lr` on, are 0.01, 0.99, 1e-8, 0 and 0. `flags`
// is 0 or TNN_CENTERED.
tnn_optimizer *tnn_optimizer_new_rmsprop(tnn_session *s,
                                         tnn_tensor *const *weights,
                                         size_t count,
                                         double lr,
                                         double alpha,
                                         double eps,
                                         double weight_decay,
                                         double momentum,
                                         int flags);

// Makes an optimizer with parameter groups. Each of `count` optimizers, which have one kind of rule
// and different weights of one session, gives a group its weights, settings and learning rate. They
// must not have made a step, and can be freed at once. The caller frees the new one too.
tnn_optimizer *tnn_optimizer_new_groups(tnn_optimizer *const *groups, size_t count);

// Frees an optimizer's handle. The steps that it built go on working. NULL is ignored.
void tnn_optimizer_free(tnn_optimizer *o);

// Makes the steps that are built from now clip their gradients, as tnn_clip_grad_norm does.
int tnn_optimizer_set_max_norm(tnn_optimizer *o, double max_norm);

// Leaves one of an optimizer's weights without weight decay, in the steps that are built from now.
int tnn_optimizer_skip_decay(tnn_optimizer *o, tnn_tensor *weight);

// Adds one step down the gradient of `loss` to the graph. A weight that the loss does not depend
// on is left alone.
//
// Like the three calls below, it returns a node to make a root of, whose value is the count of
// steps. A run computes the loss and every gradient before it changes a weight, and then changes
// them all, even if it is interrupted. Pin the loss to read it.
tnn_tensor *tnn_optimizer_minimize(tnn_optimizer *o, tnn_tensor *loss);

// Adds one step with the given gradients: one for each weight, in their order.
tnn_tensor *tnn_optimizer_apply(tnn_optimizer *o, tnn_tensor *const *gradients, size_t count);

// Adds a node whose runs add the gradient of `loss` to tnn_optimizer_gradients. It changes no
// weight.
tnn_tensor *tnn_optimizer_accumulate(tnn_optimizer *o, tnn_tensor *loss);

// Adds one step with tnn_optimizer_gradients, which it then sets to zero. A weight is left alone if
// no accumulation has reached it since the last step, and its part of the gradients is all zero.
tnn_tensor *tnn_optimizer_step(tnn_optimizer *o);

// The accumulated gradients themselves: one TNN_F32 vector with no gaps, in the order of the
// weights. Between the plan that accumulates and the one that steps it can be written, as by an
// all-reduce. The caller frees the handle with tnn_array_free, which leaves the gradients alone.
tnn_array *tnn_optimizer_gradients(tnn_optimizer *o);

// For each weight, how many accumulations have reached it since the last step: one TNN_F32 vector.
// Ranks whose losses use different weights all-reduce it as they do the gradients. The caller frees
// the handle with tnn_array_free.
tnn_array *tnn_optimizer_reached(tnn_optimizer *o);

// Sets the learning rate of all of an optimizer's steps, from their next run on. It is data, so a
// schedule needs no new plan. It is refused while parameter groups have different rates.
int tnn_optimizer_set_lr(tnn_optimizer *o, double lr);

// The learning rate, which is kept as a float, or a negative error code. With parameter groups, it
// is that of the first.
double tnn_optimizer_lr(tnn_optimizer *o);

// tnn_optimizer_set_lr, with one of `count` rates for each parameter group.
int tnn_optimizer_set_group_lrs(tnn_optimizer *o, const double *rates, size_t count);

// Stores the learning rate of each parameter group in `rates`, which has room for `capacity`.
// Returns the number of groups, or a negative error code.
int64_t tnn_optimizer_group_lrs(tnn_optimizer *o, double *rates, size_t capacity);

// How many updates an optimizer has made, or a negative error code.
int64_t tnn_optimizer_steps(tnn_optimizer *o);

// Makes a checkpoint of `count` weights, under the names that tnn_tensor_set_name has given them.
// It stands for the weights themselves, not for their present values. The caller frees it with
// tnn_checkpoint_free.
tnn_checkpoint *tnn_checkpoint_new(tnn_session *s, tnn_tensor *const *weights, size_t count);

// Frees a checkpoint, and nothing that it stands for. NULL is ignored.
void tnn_checkpoint_free(tnn_checkpoint *c);

// Makes an optimizer part of a checkpoint: its state, its learning rate, its counts of steps and
// any accumulated gradients, but not its other settings. Loading refuses a file whose optimizer had
// the weights in another order.
int tnn_checkpoint_set_optimizer(tnn_checkpoint *c, tnn_optimizer *o);

// Makes a generator part of a checkpoint.
int tnn_checkpoint_set_generator(tnn_checkpoint *c, tnn_generator *g);

// Sets a text of the caller's own to be saved, such as the place in the data. Both strings are
// UTF-8, and are copied. Keys that begin with "tannin." are reserved.
int tnn_checkpoint_set_metadata(tnn_checkpoint *c, const char *key, const char *value);

// Gives, as text, what was last set or loaded for a key. An absent key is an error.
int64_t tnn_checkpoint_metadata(tnn_checkpoint *c, const char *key, char *text, size_t capacity);

// Writes all of a checkpoint, as it is between two steps, to one safetensors file. If that fails,
// or the process dies, a file that was at `path` is still whole.
int tnn_checkpoint_save(tnn_checkpoint *c, const char *path);

// Overwrites all of a checkpoint from a file, its metadata too, or else none of it. A run with the
// same settings then goes on bit for bit. The file must have exactly these weights. Its optimizer
// and its generator are passed over if the checkpoint has none.
int tnn_checkpoint_load(tnn_checkpoint *c, const char *path);

// Opens the tokenizer of a model's folder, with the ids that AutoTokenizer of `transformers` gives
// for it, or that of a GGUF file. The caller frees it with tnn_tokenizer_free.
tnn_tokenizer *tnn_tokenizer_open(const char *path);

// As tnn_tokenizer_open, for a tokenizer.json as it is. It reads no file beside that.
tnn_tokenizer *tnn_tokenizer_open_json(const char *path);

// Frees a tokenizer. NULL is ignored, and a second call is harmless.
void tnn_tokenizer_free(tnn_tokenizer *t);

// Stores as many of the ids of `text`, which is UTF-8, as fit in `capacity`. Returns the number of
// them all, or a negative error code. Unless `add_special_tokens` is 0, they include what the model
// expects round a text, such as `[CLS]`. With a capacity of 0, `ids` may be NULL.
int64_t tnn_tokenizer_encode(tnn_tokenizer *t,
                             const char *text,
                             int add_special_tokens,
                             int32_t *ids,
                             size_t capacity);

// As tnn_tokenizer_encode, with each token's type and its place in its text. `pair` is a second
// text, or NULL. Unless `max_length` is TNN_AUTO, it truncates to that many tokens, special ones
// included, and a pair loses tokens from its longer text first.
int64_t tnn_tokenizer_tokenize(tnn_tokenizer *t,
                               const char *text,
                               const char *pair,
                               int add_special_tokens,
                               int64_t max_length,
                               tnn_token *tokens,
                               size_t capacity);

// Gives the text of `count` ids. It skips an id that has no token, as those of a padded
// vocabulary, and special tokens too unless `skip_special_tokens` is 0.
int64_t tnn_tokenizer_decode(tnn_tokenizer *t,
                             const int32_t *ids,
                             size_t count,
                             int skip_special_tokens,
                             char *text,
                             size_t capacity);

// The id of a token, as the vocabulary spells it, or a negative error code. That is
// TNN_ERR_ARGUMENT if there is no such token.
int32_t tnn_tokenizer_token_to_id(tnn_tokenizer *t, const char *token);

// Gives, as text, a token as the vocabulary spells it. It returns TNN_ERR_ARGUMENT if no token has
// that id.
int64_t tnn_tokenizer_id_to_token(tnn_tokenizer *t, int32_t id, char *text, size_t capacity);

// The number of tokens, special ones included, or a negative error code.
int64_t tnn_tokenizer_vocab_size(tnn_tokenizer *t);

// Loads the folder or the GGUF file at `path` for a `task`: "embedding", "reranking",
// "text-classification", "ner" or "question-answering". `backend` may be NULL, for the CPU. `dtype`
// is TNN_F32 for the model's own numbers, or TNN_Q8_0 or TNN_Q4_0 to quantize its layers. The
// caller frees it with tnn_pipeline_free.
tnn_pipeline *tnn_pipeline_open(const char *task, const char *path, const char *backend, int dtype);

// Frees a pipeline. Calls that are using it finish. NULL is ignored, and a second call is harmless.
void tnn_pipeline_free(tnn_pipeline *p);

// The number of a classifier's labels or of the kinds of entity, or a negative error code.
int64_t tnn_pipeline_label_count(tnn_pipeline *p);

// Gives, as text, the name of the label at `index`.
int64_t tnn_pipeline_label(tnn_pipeline *p, size_t index, char *text, size_t capacity);

// The vectors of `count` texts, as a new TNN_F32 array [count, dimensions] that the caller frees.
// `prompt` goes before each text, and may be NULL for the model's default one. A text is cut at
// the model's length.
tnn_array *tnn_embed(tnn_pipeline *p, const char *const *texts, size_t count, const char *prompt);

// Scores `count` documents against a query, and stores all of them in `ranked`, best first.
int tnn_rerank(tnn_pipeline *p,
               const char *query,
               const char *const *documents,
               size_t count,
               tnn_ranked *ranked);

// Stores in `ranked`, which is [count, top_k], the best labels of each text, best first. `pairs` is
// NULL, or has a second text for each.
int tnn_classify(tnn_pipeline *p,
                 const char *const *texts,
                 const char *const *pairs,
                 size_t count,
                 size_t top_k,
                 tnn_ranked *ranked);

// Finds the entities in a text of any length, and stores the first `capacity` of them. Returns how
// many there are, or a negative error code.
int64_t tnn_entities(tnn_pipeline *p, const char *text, tnn_span *entities, size_t capacity);

// Stores in `answer` the words of a context, of any length, that best answer a question.
int tnn_answer(tnn_pipeline *p, const char *question, const char *context, tnn_span *answer);

// Loads the folder or the GGUF file at `path`. `options` may be NULL. The caller frees it with
// tnn_llm_free.
tnn_llm *tnn_llm_open(const char *path, const tnn_llm_options *options);

// Frees a model, once its replies are freed too. NULL is ignored, and a second call is harmless.
void tnn_llm_free(tnn_llm *llm);

// Starts the reply to `count` messages. The caller frees it with tnn_reply_free. If the queue is
// full, it fails with TNN_ERR_STATE.
//
// `options` is NULL or a JSON object, with any of max_tokens, temperature, top_k, top_p, min_p,
// repetition_penalty, seed, stop, ignore_eos, schema, tools and variables. The rest follow the
// model's generation_config.json.
tnn_reply *tnn_llm_chat(tnn_llm *llm,
                        const tnn_message *messages,
                        size_t count,
                        const char *options);

// As tnn_llm_chat, but it continues a text, with no template.
tnn_reply *tnn_llm_generate(tnn_llm *llm, const char *text, const char *options);

// The logits of the token after each of `count` ids, as a new TNN_F32 array [count, vocabulary]
// that the caller frees.
tnn_array *tnn_llm_logits(tnn_llm *llm, const int32_t *ids, size_t count);

// Stores the next whole characters of a reply in `text`, with a NUL. `capacity` is at least 5.
// Returns their bytes, 0 once the reply has ended, or a negative error code. After
// TNN_ERR_INTERRUPTED it can be called again.
int64_t tnn_reply_read(tnn_reply *reply, char *text, size_t capacity);

// Finishes a reply and gives, as text, a JSON object with its "text", "ids", "prompt_ids",
// "cached_tokens", "tool_calls" and "finish_reason", which is "stop", "length" or "tool_calls".
int64_t tnn_reply_json(tnn_reply *reply, char *text, size_t capacity);

// Ends a reply and frees its cache. NULL is ignored, and a second call is harmless.
void tnn_reply_free(tnn_reply *reply);

// 1 if the session's back end has a kernel for the op that makes t, at its present shapes; 0 if
// the op would run on the CPU instead; or a negative error code. Leaves and views need no kernel.
int tnn_supports(tnn_tensor *t);

// Describes a plan as it would run now: its steps, fusions, pins and memory, and whatever falls
// back to the CPU. Here and below, p is one of the session's plans or TNN_DEFAULT_PLAN, and the
// plan cache and its counters stay as they are.
int64_t tnn_plan_summary(tnn_session *s, tnn_plan *p, char *text, size_t capacity);

// The number in a plan's summary that a TNN_PLAN_* names, or a negative error code.
int64_t tnn_plan_stat(tnn_session *s, tnn_plan *p, int stat);

// A plan as text in Graphviz's DOT language. Leaves are ovals and views are dashed. Roots and pins
// have a double border, ops that are fused share a box, and those that fall back to the CPU are
// orange.
int64_t tnn_plan_dot(tnn_session *s, tnn_plan *p, char *text, size_t capacity);

// Runs a plan, and times each step. Its writes go to copies, so every input and weight stays as it
// is, and so do optimizers and generators. What it computes can be read afterwards. Profile twice,
// or the times may include the first touch of memory. The session keeps its last profile for the
// next three calls, which run nothing.
int tnn_profile(tnn_session *s, tnn_plan *p);

// The last profile as text, with a line for each step.
int64_t tnn_profile_table(tnn_session *s, char *text, size_t capacity);

// The last profile as JSON text in the Trace Event Format, which Perfetto and Chrome open.
int64_t tnn_profile_chrome_trace(tnn_session *s, char *text, size_t capacity);

// Stores the seconds that each step of the last profile took, as far as `capacity` goes, and
// returns the number of steps or a negative error code.
int64_t tnn_profile_seconds(tnn_session *s, double *seconds, size_t capacity);

// Runs a plan a node at a time, up to the first that produces a NaN or an infinity, and reports it
// as text. The length is 0 if there is none. Unless `node` is NULL, it receives that node or NULL.
// The run works on a copy, so the session's values do not change.
//
// Masks are made of minus infinity, so that does not count where it is a scalar, comes from
// tnn_causal_mask, or is passed on from an operand. Nor does what a write leaves as it was.
int64_t tnn_find_non_finite(tnn_session *s,
                            tnn_plan *p,
                            tnn_tensor **node,
                            char *text,
                            size_t capacity);

// Copies a plan and its data to the back end of this name, runs both a node at a time, and calls
// `callback` on this thread with each node that is computed, until it says to stop. Each side goes
// on from its own results. Both work on copies, so the session's values do not change.
//
// The callback must return, without a longjmp or an exception. Any call that it makes on this
// session, its tensors or its plans fails with TNN_ERR_STATE.
int tnn_compare(tnn_session *s,
                tnn_plan *p,
                const char *backend,
                tnn_compare_callback callback,
                void *context);

// Runs tnn_compare up to the first node whose error is above `tolerance`, and reports it as
// tnn_find_non_finite does. A tolerance of TNN_AUTO is 1e-8, or about 1 part in 10,000.
int64_t tnn_first_difference(tnn_session *s,
                             tnn_plan *p,
                             const char *backend,
                             double tolerance,
                             tnn_tensor **node,
                             char *text,
                             size_t capacity);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TANNIN_H */
