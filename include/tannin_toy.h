// The calls of the `toy` gem's ggml shim that tannin.h does not have. See docs/toy.md.
//
// Shapes here are ggml's: [ne0, ne1, ...], innermost axis first. Strides and offsets are bytes.
// Handles, errors and threads are as in tannin.h, except that an absent optional operand is NULL,
// and that a call which only returns a length or a size gives 0 when it fails.
//
// Generated from src/capi/toy by `make header`. Do not edit.

#ifndef TANNIN_TOY_H
#define TANNIN_TOY_H

#include "tannin.h"

// What a failure leaves: NaN as a float32, a float16 and a bfloat16, and INT_MAX as an integer.
#define POISON (uint32_t)INT32_MAX

// A GGUF file that is open for reading.
typedef struct tnn_gguf tnn_gguf;

// The metadata and the tensors of a GGUF file that is yet to be written.
typedef struct tnn_gguf_writer tnn_gguf_writer;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// 73, which shows that the library is linked.
int tnn_link_check(void);

// NULL.
void *tnn_null_ptr(void);

// tnn_session_new, on one of several CUDA devices. The other kinds ignore `device`.
tnn_session *tnn_session_new_on(int kind, int device);

// The number of CUDA back ends.
int tnn_cuda_get_device_count(void);

// Checks that `nodes` is above 0. Graphs grow as they need, so there is no limit to raise.
int tnn_session_set_graph_capacity(tnn_session *s, int nodes);

// Declares a float32 input [n].
tnn_tensor *tnn_input_1d_f32(tnn_session *s, int n);

// Declares an int32 input [n].
tnn_tensor *tnn_input_1d_i32(tnn_session *s, int n);

// The same as tnn_input_1d_i32.
tnn_tensor *tnn_input_1d_i32_ctx(tnn_session *s, int n);

// Declares a float32 persistent [n]: a weight, which starts as zeros and outlives a reset.
tnn_tensor *tnn_input_1d_f32_persistent(tnn_session *s, int n);

// Declares an int32 persistent [n].
tnn_tensor *tnn_input_1d_i32_persistent(tnn_session *s, int n);

// Declares a float32 persistent [cols, rows].
tnn_tensor *tnn_input_2d_f32_persistent(tnn_session *s, int rows, int cols);

// Declares a persistent [cols, rows] of any dtype. A row holds whole blocks.
tnn_tensor *tnn_input_2d_persistent_typed(tnn_session *s, int rows, int cols, int dtype);

// Declares a float32 persistent [ne0, ne1, ne2].
tnn_tensor *tnn_input_3d_f32_persistent(tnn_session *s, int ne0, int ne1, int ne2);

// Declares a persistent [ne0, ne1, ne2] of any dtype.
tnn_tensor *tnn_input_3d_persistent_typed(tnn_session *s, int ne0, int ne1, int ne2, int dtype);

// Declares a float32 persistent [ne0, ne1, ne2, ne3].
tnn_tensor *tnn_input_4d_f32_persistent(tnn_session *s, int ne0, int ne1, int ne2, int ne3);

// Declares a float32 persistent [n_dims / 2], for the factors of tnn_rope_ext.
tnn_tensor *tnn_rope_freq_factors_alloc(tnn_session *s, int n_dims);

// Ends the declaring of persistents, which can be written before it too. It is an error the second
// time, or if there are none; mapped ones do not count.
int tnn_finalize_weights(tnn_session *s);

// The length of the innermost axis.
int tnn_tensor_ne0(tnn_tensor *t);

// The length of the next axis, or 1 if there is none.
int tnn_tensor_ne1(tnn_tensor *t);

// The length of the third axis, or 1.
int tnn_tensor_ne2(tnn_tensor *t);

// The length of the fourth axis, or 1.
int tnn_tensor_ne3(tnn_tensor *t);

// The number of values.
int tnn_tensor_nelements(tnn_tensor *t);

// The bytes of the values. For a view with gaps, it is the span from the first to the last.
size_t tnn_tensor_nbytes(tnn_tensor *t);

// The name that tnn_tensor_set_name gave, or "". It lasts until the tensor is renamed or gone.
const char *tnn_tensor_name(tnn_tensor *t);

// The bytes of a row of `ne0` values.
long tnn_row_size(int dtype, int ne0);

// Lends a session the bytes that its mapped persistents lie in, once. They are only read. If they
// came from tnn_gguf_mmap_base the session keeps them mapped, and may pack a weight in place of
// its pages. Any others must outlive the session.
int tnn_session_attach_weight_mmap(tnn_session *s, const void *base, size_t size);

// Declares a read-only persistent [n] whose values are the attached bytes from `offset`.
tnn_tensor *tnn_input_1d_persistent_mmap(tnn_session *s, int n, int dtype, size_t offset);

// The same for [cols, rows].
tnn_tensor *tnn_input_2d_persistent_mmap(tnn_session *s,
                                         int rows,
                                         int cols,
                                         int dtype,
                                         size_t offset);

// The same for [ne0, ne1, ne2].
tnn_tensor *tnn_input_3d_persistent_mmap(tnn_session *s,
                                         int ne0,
                                         int ne1,
                                         int ne2,
                                         int dtype,
                                         size_t offset);

// tnn_matmul by the transpose of b: a [k, m] and b [n, k] give [m, n].
tnn_tensor *tnn_matmul_axb(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// The sum of outer products: a [m, k] and b [n, k] give [m, n].
tnn_tensor *tnn_out_prod(tnn_session *s, tnn_tensor *a, tnn_tensor *b);

// The product with routed experts: experts [k, n, count] and the int32 ids [used, tokens] give
// [n, used, tokens]. x is [k, used, tokens], or has one row of k for each token.
tnn_tensor *tnn_mul_mat_id(tnn_session *s, tnn_tensor *experts, tnn_tensor *x, tnn_tensor *ids);

// a [n, used, tokens], plus the rows of b [n, count] that the int32 ids [used, tokens] name.
tnn_tensor *tnn_add_id(tnn_session *s, tnn_tensor *a, tnn_tensor *b, tnn_tensor *ids);

// a * scale + bias.
tnn_tensor *tnn_scale_bias(tnn_session *s, tnn_tensor *a, double scale, double bias);

// silu(gate) * up.
tnn_tensor *tnn_swiglu_split(tnn_session *s, tnn_tensor *gate, tnn_tensor *up);

// Each row over its length, or over eps if that is greater.
tnn_tensor *tnn_l2_norm(tnn_session *s, tnn_tensor *a, double eps);

// The sum of all the values.
tnn_tensor *tnn_sum(tnn_session *s, tnn_tensor *a);

// The sum of each row, as [1, ne1, ...].
tnn_tensor *tnn_sum_rows(tnn_session *s, tnn_tensor *a);

// The mean over rows of -sum(labels * log_softmax(logits)). Both have the same shape.
tnn_tensor *tnn_cross_entropy_loss(tnn_session *s, tnn_tensor *logits, tnn_tensor *labels);

// The first index of the greatest value in each row, as int32.
tnn_tensor *tnn_argmax(tnn_session *s, tnn_tensor *a);

// The indices of the k greatest values in each row, greatest first, as int32.
tnn_tensor *tnn_top_k(tnn_session *s, tnn_tensor *a, int k);

// The indices that would sort each row, as int32. Equal values keep their order.
tnn_tensor *tnn_argsort(tnn_session *s, tnn_tensor *a, int descending);

// A view of ne0 values of the storage of a, from `offset` bytes after its first.
tnn_tensor *tnn_view_1d(tnn_session *s, tnn_tensor *a, int ne0, long offset);

// A view of ne1 rows that start `nb1` bytes apart. All of it must lie within the storage, in whole
// blocks, and it cannot be written if its rows overlap. Asking for the same view again may give
// the same handle.
tnn_tensor *tnn_view_2d(tnn_session *s, tnn_tensor *a, int ne0, int ne1, long nb1, long offset);

// The same values in the same order, as [ne0, ne1].
tnn_tensor *tnn_reshape_2d(tnn_session *s, tnn_tensor *a, int ne0, int ne1);

// The same, as [ne0, ne1, ne2].
tnn_tensor *tnn_reshape_3d(tnn_session *s, tnn_tensor *a, int ne0, int ne1, int ne2);

// A dense copy, as [ne0, ne1].
tnn_tensor *tnn_cont_2d(tnn_session *s, tnn_tensor *a, int ne0, int ne1);

// A view in which axis i of a has moved to the position that `axis<i>` names.
tnn_tensor *tnn_permute(tnn_session *s, tnn_tensor *a, int axis0, int axis1, int axis2, int axis3);

// A dense copy, as [ne1, ne0]. Quantized values become float32.
tnn_tensor *tnn_transpose(tnn_session *s, tnn_tensor *a);

// a and b joined along an axis: 0 widens rows, and 1 appends them.
tnn_tensor *tnn_concat(tnn_session *s, tnn_tensor *a, tnn_tensor *b, int dim);

// a, tiled to the shape of `like`, whose lengths are multiples of its own.
tnn_tensor *tnn_repeat(tnn_session *s, tnn_tensor *a, tnn_tensor *like);

// Writes the values of `source`, in order, to `target`, which has as many. Its result is `target`.
// It happens only if a graph reaches it.
tnn_tensor *tnn_cpy(tnn_session *s, tnn_tensor *source, tnn_tensor *target);

// A copy of a, with the rows of b written `nb1` bytes apart from `offset`. a is unchanged.
tnn_tensor *tnn_set_2d(tnn_session *s, tnn_tensor *a, tnn_tensor *b, long nb1, long offset);

// A copy with minus infinity where i0 > n_past + i1.
tnn_tensor *tnn_diag_mask_inf(tnn_session *s, tnn_tensor *a, int n_past);

// softmax(a * scale + mask) along each row. `mask` may be NULL, or have more rows than a. A
// max_bias above 0 multiplies it by ALiBi's slope for each head, along ne2.
tnn_tensor *tnn_soft_max_ext(tnn_session *s,
                             tnn_tensor *a,
                             tnn_tensor *mask,
                             double scale,
                             double max_bias);

// Attention: q [d, queries, heads, batch], and k and v [d, keys, groups, batch], give [d, heads,
// queries, batch]. `mask` and `max_bias` are those of tnn_soft_max_ext. Unless `softcap` is 0, the
// scaled scores become softcap * tanh(score / softcap).
tnn_tensor *tnn_flash_attn_ext(tnn_session *s,
                               tnn_tensor *q,
                               tnn_tensor *k,
                               tnn_tensor *v,
                               tnn_tensor *mask,
                               double scale,
                               double max_bias,
                               double softcap);

// Rotates values i and i + n_dims / 2 of each row by pos * freq_scale * freq_base^(-2i / n_dims) /
// freq_factors[i]. The int32 `pos` has one position for each index along ne2. For a plain
// rotation, the arguments after freq_base are 1, 0, 1, 32, 1 and NULL.
tnn_tensor *tnn_rope_ext(tnn_session *s,
                         tnn_tensor *a,
                         tnn_tensor *pos,
                         int n_dims,
                         double freq_base,
                         double freq_scale,
                         double ext_factor,
                         double attn_factor,
                         double beta_fast,
                         double beta_slow,
                         tnn_tensor *freq_factors);

// The same, with the context that YaRN stretches. Mode 0 pairs neighbours, and mode 2 halves.
tnn_tensor *tnn_rope_ext_yarn(tnn_session *s,
                              tnn_tensor *a,
                              tnn_tensor *pos,
                              int n_dims,
                              int mode,
                              int n_ctx_orig,
                              double freq_base,
                              double freq_scale,
                              double ext_factor,
                              double attn_factor,
                              double beta_fast,
                              double beta_slow,
                              tnn_tensor *freq_factors);

// The gradient of the first operand of tnn_rope_ext, from that of its result.
tnn_tensor *tnn_rope_ext_back(tnn_session *s,
                              tnn_tensor *dy,
                              tnn_tensor *pos,
                              int n_dims,
                              double freq_base,
                              double freq_scale,
                              double ext_factor,
                              double attn_factor,
                              double beta_fast,
                              double beta_slow,
                              tnn_tensor *freq_factors);

// kernel [K, IC, OC] and data [L, IC, N] give [OL, OC, N].
tnn_tensor *tnn_conv_1d(tnn_session *s,
                        tnn_tensor *kernel,
                        tnn_tensor *data,
                        int stride,
                        int padding,
                        int dilation);

// kernel [KW, KH, IC, OC] and data [W, H, IC, N] give [OW, OH, OC, N]. The settings are the
// strides, the paddings and the dilations, each across and then down.
tnn_tensor *tnn_conv_2d(tnn_session *s,
                        tnn_tensor *kernel,
                        tnn_tensor *data,
                        int s0,
                        int s1,
                        int p0,
                        int p1,
                        int d0,
                        int d1);

// Each window of a convolution as a row: [IC * KH * KW, OW, OH, N], or without `is_2d`, [IC * K,
// OL, N]. `kernel` gives only its shape.
tnn_tensor *tnn_im2col(tnn_session *s,
                       tnn_tensor *kernel,
                       tnn_tensor *data,
                       int s0,
                       int s1,
                       int p0,
                       int p1,
                       int d0,
                       int d1,
                       int is_2d,
                       int dtype);

// The gradient of the data of tnn_im2col, which is [w, h, c, n], from that of its result.
tnn_tensor *tnn_im2col_back(tnn_session *s,
                            tnn_tensor *kernel,
                            tnn_tensor *grad,
                            int w,
                            int h,
                            int c,
                            int n,
                            int s0,
                            int s1,
                            int p0,
                            int p1,
                            int d0,
                            int d1,
                            int is_2d);

// The gradient of the operand of tnn_softmax, from `dy` and the result `y`.
tnn_tensor *tnn_softmax_back(tnn_session *s, tnn_tensor *dy, tnn_tensor *y);

// The gradient of `x` in an RMS norm that has no weight.
tnn_tensor *tnn_rms_norm_back(tnn_session *s, tnn_tensor *dy, tnn_tensor *x, double eps);

// dy * silu'(x). Unlike the two above, it takes `x` first.
tnn_tensor *tnn_silu_back(tnn_session *s, tnn_tensor *x, tnn_tensor *dy);

// Zeros in the shape of `table`, with each row of `dy` added to the row that its index names. The
// values of `table` are not read.
tnn_tensor *tnn_get_rows_back(tnn_session *s,
                              tnn_tensor *dy,
                              tnn_tensor *indices,
                              tnn_tensor *table);

// Makes `t` a root of graph A, which tnn_realize ends with its own. Roots run in the order in
// which they are named, so add a write to a cache before whatever should see it. If `t` is NULL,
// this header's downloads refuse every result until the next reset.
int tnn_add_to_graph(tnn_session *s, tnn_tensor *t);

// Ends graph A as tnn_realize does, but makes no plan for it unless it is computed.
int tnn_build_forward_only(tnn_session *s, tnn_tensor *t);

// tnn_session_reset, for graphs that seldom come again: only their last plans stay in the cache.
// Persistents stay. Both graphs are emptied, and all other tensors become stale.
int tnn_reset_for_rebuild(tnn_session *s);

// Realizes graph B, with `t` as its root. It is an error the second time.
int tnn_realize_b(tnn_session *s, tnn_tensor *t);

// Checks that graph A is built. Both graphs are always ready, and inputs keep their values.
int tnn_switch_a(tnn_session *s);

// Checks that graph B is realized.
int tnn_switch_b(tnn_session *s);

// Runs graph B. Graph A sees what it writes to persistents.
int tnn_compute_b(tnn_session *s);

// Marks a tensor as one whose gradient tnn_build_backward makes. A persistent keeps the mark.
void tnn_set_param(tnn_tensor *t);

// Marks a single value as the loss, and pins it. Several losses are added up.
void tnn_set_loss(tnn_tensor *t);

// Replaces graph B with graph A and the gradients of its params. As in ggml, what is read from a
// cache counts as a constant. It is an error if one would pass through the result of a write.
int tnn_build_backward(tnn_session *s);

// The gradient of a param, or NULL if it has none. Each tnn_compute_backward computes it anew.
tnn_tensor *tnn_tensor_grad(tnn_session *s, tnn_tensor *t);

// An AdamW step, in place on `w`, `m` and `v`. Its result is `w`. `hp` holds lr, beta1, beta2,
// eps, weight decay, 1 / (1 - beta1^t) and 1 / (1 - beta2^t).
tnn_tensor *tnn_opt_step_adamw(tnn_session *s,
                               tnn_tensor *w,
                               tnn_tensor *grad,
                               tnn_tensor *m,
                               tnn_tensor *v,
                               tnn_tensor *hp);

// w = w * (1 - lr * wd) - lr * grad, in place. `hp` holds lr and wd.
tnn_tensor *tnn_opt_step_sgd(tnn_session *s, tnn_tensor *w, tnn_tensor *grad, tnn_tensor *hp);

// Makes `t` a further root of graph B, after the gradients. NULL is as for tnn_add_to_graph.
int tnn_extend_backward_graph(tnn_session *s, tnn_tensor *t);

// Pins every tensor of graph B that the caller could have a handle to, and returns their number.
// No result needs it.
int tnn_pin_all_graph_b_nodes(tnn_session *s);

// Realizes graph B.
int tnn_realize_backward(tnn_session *s);

// Zeroes `m` and `v` of every AdamW step in graph B.
int tnn_graph_reset(tnn_session *s);

// Checks that graph B is realized. Gradients never accumulate, so there is nothing to reset.
int tnn_graph_reset_grads_only(tnn_session *s);

// Runs graph B: forward, backward and the steps. The loss is the one from before the steps.
int tnn_compute_backward(tnn_session *s);

// The number of nodes in graph A, without its inputs and persistents.
int tnn_graph_n_nodes(tnn_session *s);

// One of those. Each comes after its operands.
tnn_tensor *tnn_graph_node(tnn_session *s, int index);

// One of a node's operands, or NULL after the last.
tnn_tensor *tnn_tensor_src(tnn_tensor *t, int index);

// The sum of 1 for an input, 2 for an output, 4 for a param, 8 for a loss, and 16 for what is
// computed.
int tnn_tensor_flags(tnn_tensor *t);

// 0 for an input or a persistent, and 1 for any other node: ops do not have ggml's numbers.
int tnn_tensor_op(tnn_tensor *t);

// Tannin's name for a node's op in capitals, such as "MATMUL", or "NONE" for an input or a
// persistent. It lasts as long as the thread.
const char *tnn_tensor_op_name(tnn_tensor *t);

// Stores a float at `index`. Scratch starts as zeros, and grows to fit.
void tnn_scratch_set(tnn_session *s, int index, double value);

// Stores an integer at `index`, in the same words.
void tnn_scratch_set_i32(tnn_session *s, int index, int value);

// The float at `index`, or NaN if the call fails. It takes no lock.
double tnn_scratch_get(tnn_session *s, int index);

// The integer at `index`, or INT_MAX if the call fails.
int tnn_scratch_get_i32(tnn_session *s, int index);

// The least of the first `n` floats that are not NaN. Like the sums below, it gives NaN if it fails.
double tnn_scratch_min_f32(tnn_session *s,
                           int n);

// The greatest of the first `n` floats that are not NaN.
double tnn_scratch_max_f32(tnn_session *s, int n);

// The sum of the first `n` floats, in double precision.
double tnn_scratch_sum_f32(tnn_session *s, int n);

// The sum of their magnitudes.
double tnn_scratch_sum_abs_f32(tnn_session *s, int n);

// The sum of their squares.
double tnn_scratch_sum_sq_f32(tnn_session *s, int n);

// How many of them are NaN, or larger in magnitude than 1e30. It is -1 if the call fails.
int tnn_scratch_nan_count_f32(tnn_session *s, int n);

// From blocks of `n` floats that hold x and dh, writes dh * gelu'(x) to the third block. If this
// or the next call fails, scratch is as after a failed tnn_download.
void tnn_gelu_back_scratch(tnn_session *s, int n);

// An Adam step on blocks of `n` floats that hold the parameters, their gradient, m and v. `omc1`
// and `omc2` are 1 - beta1^t and 1 - beta2^t.
void tnn_adam_step_scratch(tnn_session *s,
                           int n,
                           double lr,
                           double beta1,
                           double beta2,
                           double eps,
                           double omc1,
                           double omc2);

// Writes all of `t`, of any dtype, from the start of scratch. A view takes its values in order.
// If this or a like call fails, and leaves `t` as it was at the last compute, the downloads below
// refuse what is computed from `t` until it is written.
int tnn_upload(tnn_session *s, tnn_tensor *t);

// Reads all of `t` to the start of scratch. If that fails, every word of scratch becomes NaN, which
// is INT_MAX as an integer.
int tnn_download(tnn_session *s, tnn_tensor *t);

// Writes the first `n` values of a float tensor, and leaves the rest.
int tnn_upload_from_float_array(tnn_session *s, tnn_tensor *t, const double *data, size_t n);

// Writes the first `n` values of an int32 tensor. One that does not fit is an error.
int tnn_upload_from_int_array(tnn_session *s, tnn_tensor *t, const long *data, size_t n);

// Writes the transpose of a row-major matrix to the start of `t`.
int tnn_upload_transposed_f64(tnn_session *s,
                              tnn_tensor *t,
                              const double *data,
                              int rows,
                              int cols);

// Reads the first `n` values of `t`, of any dtype. If that fails, they are NaN.
int tnn_download_to_f64_array(tnn_session *s, tnn_tensor *t, double *out, size_t n);

// Reads one row of `t`, of any dtype. `n` is the length of a row. If that fails, they are NaN.
int tnn_embed_lookup_to_doubles(tnn_session *s, tnn_tensor *t, int row, double *out, int n);

// Fills an input or a persistent with zeros.
int tnn_zero_tensor(tnn_session *s, tnn_tensor *t);

// Opens a GGUF file, and reads its header. The caller frees it with tnn_gguf_free. The file may
// then be removed or replaced; if it is written in place, the calls that copy from it fail.
tnn_gguf *tnn_gguf_load(const char *path);

// A handle with no tensors and no file.
tnn_gguf *tnn_gguf_load_empty(void);

// Frees a handle and its strings. Persistents that came from it live on. NULL is ignored.
void tnn_gguf_free(tnn_gguf *g);

// The number of tensors. Their indices follow the file's order.
int tnn_gguf_n_tensors(tnn_gguf *g);

// The index of the tensor of that name, or -1.
int tnn_gguf_find_index(tnn_gguf *g, const char *name);

// A tensor's name, which the handle owns.
const char *tnn_gguf_tensor_name(tnn_gguf *g, int index);

// A tensor's length along an axis from 0 to 3, innermost first. One that it lacks has 1.
int tnn_gguf_tensor_ne(tnn_gguf *g, int index, int dim);

// GGUF's number for a tensor's type, or a negative error code.
int tnn_gguf_tensor_type(tnn_gguf *g, int index);

// 1 for any type but float32, and otherwise 0.
int tnn_gguf_tensor_is_quantized(tnn_gguf *g, int index);

// A tensor's bytes in the file.
size_t tnn_gguf_tensor_nbytes(tnn_gguf *g, int index);

// Where they start, counted from the start of the file.
size_t tnn_gguf_tensor_file_offset(tnn_gguf *g, int index);

// Maps the whole file read-only, and gives its address, for tnn_session_attach_weight_mmap. As with
// any mapping, the file must not be written in place while the address is in use.
void *tnn_gguf_mmap_base(tnn_gguf *g);

// The size of the file.
size_t tnn_gguf_mmap_size(tnn_gguf *g);

// The value of a uint32 key, or -1 if there is none that fits an int.
int tnn_gguf_get_u32(tnn_gguf *g, const char *key);

// The value of a float32 key, or 0 if there is none. A handle that is not valid gives NaN.
double tnn_gguf_get_f32(tnn_gguf *g, const char *key);

// 1 if a key is true, and otherwise 0.
int tnn_gguf_get_bool(tnn_gguf *g, const char *key);

// The value of a string key, which the handle owns, or NULL.
const char *tnn_gguf_get_str(tnn_gguf *g, const char *key);

// The length of an array, or -1.
int tnn_gguf_arr_n(tnn_gguf *g, const char *key);

// One string of an array, which the handle owns, or NULL.
const char *tnn_gguf_arr_str(tnn_gguf *g, const char *key, int index);

// One integer of an array, or -1 if there is none that fits an int.
int tnn_gguf_arr_i32(tnn_gguf *g, const char *key, int index);

// The architecture that names the file's keys, such as "llama" or "qwen3"; or "" unless it is one
// that toy's runners for Llama and its like can build.
const char *tnn_gguf_arch_prefix(tnn_gguf *g);

// 1 if the matrices of such a model lie as llama.cpp's do, with a row for each output, and otherwise
// 0. The key toy.ggml_native decides, or else the shape of blk.0.ffn_gate.weight. If that is square,
// the answer is 0, and if it is absent, as from a mixture of experts, 1.
int tnn_gguf_is_native_layout(tnn_gguf *g);

// Stores the first `n` values of a tensor, or all if there are fewer. If it fails, they are NaN.
int tnn_gguf_read_f32_to_doubles(tnn_gguf *g, int index, double *out, size_t n);

// Copies the values of a tensor to `dst`, which has as many. Like the copies below, it ignores
// `s`, and converts the values to the dtype of `dst`.
int tnn_gguf_copy_to_persistent(tnn_gguf *g, int index, tnn_session *s, tnn_tensor *dst);

// The same.
int tnn_gguf_copy_1d_to_persistent(tnn_gguf *g, int index, tnn_session *s, tnn_tensor *dst);

// Copies the transpose of a tensor, read as a row-major matrix, to the start of `dst`.
int tnn_gguf_copy_transposed_to_persistent(tnn_gguf *g,
                                           int index,
                                           tnn_session *s,
                                           tnn_tensor *dst,
                                           int rows,
                                           int cols);

// Copies the transpose of one head's columns, from d_model rows of heads * d_head values.
int tnn_gguf_copy_head_slice_to_persistent(tnn_gguf *g,
                                           int index,
                                           tnn_session *s,
                                           tnn_tensor *dst,
                                           int head,
                                           int heads,
                                           int d_model,
                                           int d_head);

// Copies one head's rows, from heads * d_head rows of d_model values.
int tnn_gguf_copy_head_slice_to_persistent_native(tnn_gguf *g,
                                                  int index,
                                                  tnn_session *s,
                                                  tnn_tensor *dst,
                                                  int head,
                                                  int heads,
                                                  int d_model,
                                                  int d_head);

// Copies one head's d_head values.
int tnn_gguf_copy_head_bias_slice_to_persistent(tnn_gguf *g,
                                                int index,
                                                tnn_session *s,
                                                tnn_tensor *dst,
                                                int head,
                                                int d_head);

// Copies the bytes of a tensor to `dst`, which has the same dtype and size.
int tnn_gguf_copy_verbatim_to_persistent(tnn_gguf *g, int index, tnn_session *s, tnn_tensor *dst);

// The same for one of `heads` equal parts of the bytes.
int tnn_gguf_copy_verbatim_head_slice_to_persistent(tnn_gguf *g,
                                                    int index,
                                                    tnn_session *s,
                                                    tnn_tensor *dst,
                                                    int head,
                                                    int heads);

// Starts a file. The caller frees the writer with tnn_gguf_w_free.
tnn_gguf_writer *tnn_gguf_w_init(void);

// Sets a key to a string, in place of any value that it had.
void tnn_gguf_w_set_str(tnn_gguf_writer *w, const char *key, const char *value);

// Sets a key to a uint32, with the bits of `value`.
void tnn_gguf_w_set_u32(tnn_gguf_writer *w, const char *key, int value);

// Sets a key to a float32.
void tnn_gguf_w_set_f32(tnn_gguf_writer *w, const char *key, double value);

// Sets a key to true or false.
void tnn_gguf_w_set_bool(tnn_gguf_writer *w, const char *key, int value);

// Adds a tensor under the name that it has now. Its values are read by tnn_gguf_w_finalize.
void tnn_gguf_w_add_tensor(tnn_gguf_writer *w, tnn_tensor *t);

// Writes the file, which replaces any at `path` in one step. It fails if any addition did.
int tnn_gguf_w_finalize(tnn_gguf_writer *w, const char *path);

// Frees a writer. NULL is ignored.
void tnn_gguf_w_free(tnn_gguf_writer *w);

// Writes a file with one float32 tensor, "demo.tensor" [3, 2], which holds 1 to 6.
int tnn_gguf_write_demo_file(const char *path);

// Reads up to `n` int32 from byte `offset` of a file. Returns how many there were, or a negative
// error code.
int tnn_read_i32_file(const char *path, int offset, int n, long *values);

// The same for float32.
int tnn_read_f32_file(const char *path, int offset, int n, double *values);

// The bytes of a file.
size_t tnn_file_size(const char *path);

// The absolute paths of the GGUF files under `root`, sorted, each on a line. Links to folders are
// not followed, and what cannot be read is passed over. It lasts until this thread's next such call.
const char *tnn_list_ggufs(const char *root);

// Makes one folder, unless it is there. Returns 0, or -1.
int tnn_filesystem_mkdir(const char *path);

// Makes a symbolic link to `target`. It replaces another link, but no file. Returns 0, or -1.
int tnn_filesystem_symlink(const char *target, const char *link);

// Starts the process's trace, and replaces the file at `path` with an empty one. The library adds
// spans of its own as it realizes, computes, uploads and downloads. It is -1 if a trace is open.
int tnn_trace_open(const char *path);

// Ends the trace, and writes its first 1,048,576 events as a JSON array.
void tnn_trace_close(void);

// 1 while a trace is open, and otherwise 0.
int tnn_trace_active(void);

// The time in microseconds, for tnn_trace_end, or 0 if no trace is open. It records nothing.
long tnn_trace_begin(const char *name);

// Records a span from `start` until now. The name is copied.
void tnn_trace_end(const char *name, long start);

// Records an instant.
void tnn_trace_mark(const char *name);

// Sets whether a traced compute records each step, under the names of Tannin's ops.
void tnn_trace_set_op_capture(int on);

// 1 if it does, and otherwise 0.
int tnn_trace_op_capture_active(void);

// Opens the process's file of events, to add to its end. It is -1 if one is open.
int tnn_events_open(const char *path);

// The same, but it empties the file first.
int tnn_events_open_trunc(const char *path);

// Writes `json`, unchecked, as a line, at once. It does nothing unless a file is open.
void tnn_events_emit(const char *json);

// Closes the file of events, if one is open.
void tnn_events_close(void);

// 1 while it is open, and otherwise 0.
int tnn_events_active(void);

// The seconds since it was opened, or 0.
double tnn_events_now_seconds(void);

// The time in UTC, such as "2026-01-31T23:59:59Z". This string and the next three last until the
// thread's next such call.
const char *tnn_events_iso8601_now(void);

// The host's name.
const char *tnn_provenance_host_name(void);

// Its system in lower case, such as "linux".
const char *tnn_provenance_host_os(void);

// Its architecture, such as "x86_64".
const char *tnn_provenance_host_arch(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TANNIN_TOY_H */
