/* Each op's arguments reach the core in the right order, and with the right meaning. */
#include "values.h"

typedef tnn_tensor *unary(tnn_session *, tnn_tensor *);
typedef tnn_tensor *binary(tnn_session *, tnn_tensor *, tnn_tensor *);

static void products_take_batches_and_views(void) {
    tnn_tensor *a = floats("2 1 2: 1 10 2 20"), *b = floats("2 2 2: 1 2 3 4 0 1 0 0");
    FLOATS(tnn_mm(s, a, b), "2 1 2: 31 42 0 2");
    FLOATS(tnn_matmul(s, b, a), "2 1 2: 21 43 20 0");
    FLOATS(tnn_mm(s, a, tnn_transpose_nd(s, b, -1, -2)), "2 1 2: 21 43 20 0");
}

static void binary_ops_broadcast(void) {
    tnn_tensor *a = floats("3: 1 2 8"), *b = tnn_scalar_f32(s, 2);
    FLOATS(tnn_add(s, a, b), "3: 3 4 10");
    FLOATS(tnn_sub(s, a, b), "3: -1 0 6");
    FLOATS(tnn_mul(s, a, b), "3: 2 4 16");
    FLOATS(tnn_div(s, a, b), "3: 0.5 1 4");
    FLOATS(tnn_pow(s, floats("2: 1 3"), b), "2: 1 9");
    FLOATS(tnn_maximum(s, a, b), "3: 2 2 8");
    FLOATS(tnn_minimum(s, a, b), "3: 1 2 2");
    FLOATS(tnn_scale(s, a, -0.5), "3: -0.5 -1 -4");
    INTEGERS(tnn_equal(s, a, b), "3: 0 1 0");
    INTEGERS(tnn_not_equal(s, a, b), "3: 1 0 1");
    INTEGERS(tnn_less(s, a, b), "3: 1 0 0");
    INTEGERS(tnn_less_equal(s, a, b), "3: 1 1 0");
    INTEGERS(tnn_greater(s, a, b), "3: 0 0 1");
    INTEGERS(tnn_greater_equal(s, a, b), "3: 0 1 1");
    FLOATS(tnn_where(s, integers("3: 1 0 5"), a, floats(": -1")), "3: 1 -1 8");
    INTEGERS(tnn_mul(s, integers("2: 3 4"), tnn_scalar_i32(s, -2)), "2: -6 -8");

    REFUSED(tnn_sub(s, a, floats("2: 1 2")), NULL, "cannot broadcast");
    REFUSED(tnn_scalar_i32(s, (int64_t)INT32_MAX + 1), NULL, "2147483648");
    tnn_tensor *overflow = tnn_add(s, integers(": 1"), tnn_scalar_i32(s, INT32_MAX));
    CHECK(compute(overflow) == TNN_ERR_DTYPE);
}

static void unary_ops_give_their_functions(void) {
    tnn_tensor *x = floats("2: -1 2");
    FLOATS(tnn_neg(s, x), "2: 1 -2");
    FLOATS(tnn_abs(s, x), "2: 1 2");
    FLOATS(tnn_exp(s, x), "2: 0.367879 7.389056");
    FLOATS(tnn_log(s, x), "2: nan 0.693147");
    FLOATS(tnn_sqrt(s, x), "2: nan 1.414214");
    FLOATS(tnn_rsqrt(s, x), "2: nan 0.707107");
    FLOATS(tnn_sin(s, x), "2: -0.841471 0.909297");
    FLOATS(tnn_atan(s, x), "2: -0.785398 1.107149");
    FLOATS(tnn_soft_cap(s, x, 2), "2: -0.924234 1.523188");
    FLOATS(tnn_leaky_relu(s, x, 0.25), "2: -0.25 2");
    FLOATS(tnn_clamp(s, x, TNN_NONE, tnn_scalar_f32(s, 1)), "2: -1 1");
    FLOATS(tnn_var_nd(s, x, (int[]){0}, 1, TNN_KEEP_AXES, 0), "1: 2.25");
    FLOATS(tnn_norm_nd(s, x, 1, NULL, 0, 0), ": 3");
    tnn_tensor *order;
    FLOATS(tnn_sort_nd(s, x, -1, 1, &order), "2: 2 -1");
    INTEGERS(order, "2: 1 0");
    FLOATS(tnn_tanh(s, x), "2: -0.761594 0.964028");
    FLOATS(tnn_sigmoid(s, x), "2: 0.268941 0.880797");
    FLOATS(tnn_relu(s, x), "2: 0 2");
    FLOATS(tnn_softplus(s, x), "2: 0.313262 2.126928");
    FLOATS(tnn_silu(s, x), "2: -0.268941 1.761594");
    FLOATS(tnn_gelu(s, x), "2: -0.158808 1.954598");
    FLOATS(tnn_gelu_erf(s, x), "2: -0.158655 1.954500");
    REFUSED(tnn_exp(s, integers("1: 1")), NULL, "cast it");
}

static void lists_and_modes_reach_the_ops_that_rearrange(void) {
    tnn_tensor *x = floats("2 3: 1 2 3 4 5 6"), *parts[2], *places;
    FLOATS(tnn_flip_nd(s, x, (int[]){1}, 1), "2 3: 3 2 1 6 5 4");
    FLOATS(tnn_roll_nd(s, x, (int64_t[]){1, -1}, 2, (int[]){0, 1}, 2), "2 3: 5 6 4 2 3 1");
    FLOATS(tnn_pad_nd(s, x, floats(": 9"), (int64_t[]){1, -2}, 2, TNN_PAD_CONSTANT), "2 2: 9 1 9 4");
    FLOATS(tnn_pad_nd(s, x, TNN_NONE, (int64_t[]){0, 1}, 2, TNN_PAD_REFLECT), "2 4: 1 2 3 2 4 5 6 5");
    REFUSED(tnn_pad_nd(s, x, TNN_NONE, NULL, 0, 9), NULL, "TNN_PAD_");
    FLOATS(tnn_narrow_nd(s, x, 1, -2, 1), "2 1: 2 5");
    FLOATS(tnn_topk_nd(s, x, 1, 0, 0, &places), "1 3: 1 2 3");
    INTEGERS(places, "1 3: 0 0 0");
    CHECK(tnn_split_nd(s, x, 1, (int64_t[]){1, 2}, 2, parts) == 0);
    FLOATS(parts[1], "2 2: 2 3 5 6");
    FLOATS(tnn_einsum(s, "ij,ik->jk", parts, 2), "1 2: 22 27");
    CHECK(tnn_split_nd(s, x, 1, (int64_t[]){1, 1}, 2, parts) == TNN_ERR_SHAPE && !parts[0]);
    tnn_tensor *five[5];
    CHECK(tnn_chunk_nd(s, x, 1, five, 2) == 2);
    FLOATS(five[0], "2 2: 1 2 4 5");
    FLOATS(five[1], "2 1: 3 6");
    CHECK(tnn_chunk_nd(s, x, 0, five, 5) == 2 && five[1] && !five[2] && !five[4]);
    REFUSED(tnn_chunk_nd(s, x, 0, five, 0), TNN_ERR_ARGUMENT, "1 or more");
    CHECK(tnn_unbind_nd(s, x, -1, five, 5) == 3 && !five[3]);
    FLOATS(five[2], "2: 3 6");
    REFUSED(tnn_unbind_nd(s, x, -1, five, 2), TNN_ERR_ARGUMENT, "3 parts");

    tnn_tensor *pair[] = {integers("2: 1 0"), integers("2: 0 2")};
    FLOATS(tnn_index_nd(s, x, pair, 2), "2: 4 3");
    INTEGERS(tnn_stack_nd(s, pair, 2, 1), "2 2: 1 0 0 2");
    FLOATS(tnn_scatter_nd(s, x, integers("2 1: 2 0"), floats(": 9"), 1), "2 3: 1 2 9 9 5 6");
    INTEGERS(tnn_scatter_add_nd(s, pair[1], integers("3: 1 0 1"), tnn_scalar_i32(s, 5), 0), "2: 5 12");
    INTEGERS(tnn_arange(s, 3), "3: 0 1 2");
    FLOATS(tnn_linspace(s, 1, -1, 5), "5: 1 0.5 0 -0.5 -1");
    FLOATS(tnn_linspace(s, 1, -1, 1), "1: 1");
    FLOATS(tnn_eye(s, 2, 3), "2 3: 1 0 0 0 1 0");
}

static void images_grow_and_shrink_by_height_and_width(void) {
    tnn_tensor *x = floats("1 1 1 2: 1 3"), *one = floats("1 1 1 1: 2");
    FLOATS(tnn_conv_transpose2d(s, x, one, TNN_NONE, 1, 2, 0, 0, 0, 1, 1, 1, 1), "1 1 1 4: 2 0 6 0");
    FLOATS(tnn_interpolate(s, x, NULL, 0, (double[]){1, 2}, 2, TNN_INTERPOLATE_LINEAR, 0),
           "1 1 1 4: 1 1.5 2.5 3");
    FLOATS(tnn_interpolate(s, x, (int64_t[]){2}, 1, NULL, 0, TNN_INTERPOLATE_NEAREST, 0),
           "1 1 2 2: 1 3 1 3");
    FLOATS(tnn_adaptive_avg_pool2d(s, x, 2, 1), "1 1 2 1: 2 2");

    tnn_tensor *mean = tnn_weight_nd(s, TNN_F32, (int64_t[]){1}, 1), *var = floats("1: 1");
    FLOATS(tnn_batch_norm(s, x, mean, var, TNN_NONE, floats("1: 5"), 1, 0.25, 0), "1 1 1 2: 4 6");
    CHECK(reads(mean, TNN_F32, "1: 0.5") && reads(var, TNN_F32, "1: 1.25"));
}

static void reductions_take_axes(void) {
    tnn_tensor *x = floats("2 3: 1 9 2 7 5 6"), *places;
    FLOATS(tnn_sum_nd(s, x, NULL, 0, 0), ": 30");
    FLOATS(tnn_sum_nd(s, x, (int[]){0}, 1, TNN_KEEP_AXES), "1 3: 8 14 8");
    FLOATS(tnn_mean_nd(s, x, (int[]){-1}, 1, 0), "2: 4 6");
    FLOATS(tnn_max_nd(s, x, (int[]){1, 0}, 2, TNN_KEEP_AXES), "1 1: 9");
    INTEGERS(tnn_argmax_nd(s, x, (int[]){0}, 1, 0), "3: 1 0 1");
    FLOATS(tnn_top_k_nd(s, x, 1, NULL), "2 1: 9 7");
    FLOATS(tnn_top_k_nd(s, x, 2, &places), "2 2: 9 2 7 6");
    INTEGERS(places, "2 2: 1 2 0 2");

    REFUSED(tnn_sum_nd(s, x, NULL, 1, 0), NULL, "axes is NULL");
    REFUSED(tnn_sum_nd(s, x, (int[]){0}, SIZE_MAX, 0), NULL, "at most 8");
    REFUSED(tnn_mean_nd(s, x, (int[]){2}, 1, 0), NULL, "no axis 2");
    REFUSED(tnn_max_nd(s, x, NULL, 0, 2), NULL, "TNN_KEEP_AXES");
    REFUSED(tnn_top_k_nd(s, x, -1, &places), NULL, "k is -1");
    CHECK(places == NULL);
}

static void softmax_takes_an_axis_a_scale_and_a_mask(void) {
    /* The logarithms of 1, 3, 4 and 1. */
    tnn_tensor *x = floats("2 2: 0 1.0986123 1.3862944 0");
    FLOATS(tnn_softmax(s, x), "2 2: 0.25 0.75 0.8 0.2");
    FLOATS(tnn_softmax_nd(s, x, 0), "2 2: 0.2 0.75 0.8 0.25");
    FLOATS(tnn_log_softmax_nd(s, x, 0), "2 2: -1.609438 -0.287682 -0.223144 -1.386294");
    FLOATS(tnn_softmax_with(s, x, TNN_NONE, 2, 0), "2 2: 0.1 0.9 0.941176 0.058824");
    FLOATS(tnn_softmax_with(s, x, integers("2: 0 1"), 1, TNN_LOG), "2 2: -inf 0 -inf 0");
    REFUSED(tnn_softmax_nd(s, x, INT32_MIN), NULL, "no axis");
    REFUSED(tnn_softmax_with(s, x, TNN_NONE, 1e300, 0), NULL, "finite");
    FLOATS(tnn_softmax_with(s, floats("2: 0 1"), TNN_NONE, TNN_AUTO, 0), "2: 0.268941 0.731059");
    REFUSED(tnn_softmax_with(s, x, TNN_NONE, 1, -1), NULL, "TNN_LOG");
}

static void norms_take_optional_weights(void) {
    tnn_tensor *x = floats("2: 1 7"), *w = floats("2: 2 3"), *b = floats("2: 10 20");
    FLOATS(tnn_layer_norm(s, x, w, b, 16), "2: 8.8 21.8");
    FLOATS(tnn_layer_norm(s, x, TNN_NONE, b, 0), "2: 9 21");
    FLOATS(tnn_layer_norm(s, x, w, TNN_NONE, 0), "2: -2 3");
    FLOATS(tnn_rms_norm(s, x, w, 75), "2: 0.2 2.1");
    FLOATS(tnn_rms_norm(s, x, TNN_NONE, 0), "2: 0.2 1.4");
    REFUSED(tnn_rms_norm(s, x, w, -1), NULL, "eps is -1");
}

static void rope_takes_each_setting(void) {
    /* With 4 values and a base of 4, position 1 turns its pairs by 1 and by 0.5. */
    tnn_tensor *x = floats("1 4: 1 0 0 1"), *at = integers("1: 1"), *factors = floats("2: 2 0.5");
    FLOATS(tnn_rope(s, x, at, TNN_NONE, TNN_PAIRING_HALVES, TNN_AUTO, 4, 1),
           "1 4: 0.540302 -0.479426 0.841471 0.877583");
    FLOATS(tnn_rope(s, x, at, factors, TNN_PAIRING_ADJACENT, 4, 4, 1),
           "1 4: 0.877583 0.479426 -0.841471 0.540302");
    FLOATS(tnn_rope(s, x, at, TNN_NONE, TNN_PAIRING_HALVES, 2, 4, 0.5),
           "1 4: 0.877583 0.479426 0 1");
    REFUSED(tnn_rope(s, x, at, TNN_NONE, 2, TNN_AUTO, 4, 1), NULL, "no pairing 2");
    REFUSED(tnn_rope(s, x, at, TNN_NONE, TNN_PAIRING_HALVES, -2, 4, 1), NULL, "dims is -2");
}

static void attention_takes_each_setting(void) {
    /* The scores are 0 and twice the logarithm of 3, and the default scale is 1/2. */
    tnn_tensor *q = floats("1 2 4: 1 0 0 0 1 0 0 0"), *v = floats("1 2 1: 10 20");
    tnn_tensor *k = floats("1 2 4: 0 0 0 0 2.1972246 0 0 0"), *none = TNN_NONE;
    FLOATS(tnn_attention(s, q, k, v, none, none, TNN_AUTO, 0), "1 2 1: 17.5 17.5");
    FLOATS(tnn_attention(s, q, k, v, none, none, 0, 0), "1 2 1: 15 15");
    /* At position 100, the first pair turns by 100 radians and the second by 1. */
    FLOATS(tnn_rope(s, floats("4: 1 1 0 0"), integers(": 100"), none, TNN_PAIRING_HALVES, TNN_AUTO,
                    TNN_AUTO, TNN_AUTO),
           "4: 0.862319 0.540302 -0.506366 0.841471");
    FLOATS(tnn_attention(s, q, k, v, none, none, 1, TNN_CAUSAL), "1 2 1: 10 19");
    FLOATS(tnn_attention(s, q, k, v, integers("2: 0 1"), none, 1, 0), "1 2 1: 20 20");
    FLOATS(tnn_attention(s, q, k, v, none, integers(": 1"), 1, 0), "1 2 1: 10 10");
    REFUSED(tnn_attention(s, q, k, v, none, none, 1, TNN_LOG), NULL, "TNN_CAUSAL");

    FLOATS(tnn_attention_with(s, q, k, v, none, none, none, 1, 1, 0), "1 2 1: 10 20");
    tnn_tensor *bias = floats("2: 2.1972246 0");
    FLOATS(tnn_attention_with(s, q, k, v, none, bias, none, 1, 2, TNN_CAUSAL), "1 2 1: 10 15");
    REFUSED(tnn_attention_with(s, q, k, v, none, none, none, 1, -2, 0), NULL, "window is -2");
    /* The second score becomes tanh(log(3)), which is 0.8. */
    FLOATS(tnn_capped_attention(s, q, k, v, none, none, TNN_AUTO, 1), "1 2 1: 16.899745 16.899745");
    FLOATS(tnn_capped_attention(s, q, k, v, integers("2: 1 0"), none, 1, 9), "1 2 1: 10 10");
    FLOATS(tnn_capped_attention(s, q, k, v, none, bias, 0, 9), "1 2 1: 11 11");

    FLOATS(tnn_alibi_slopes(s, 3, TNN_AUTO), "3 1 1: 0.0625 0.00390625 0.25");
    /* Within 4096 tokens, the ramp runs from pair 2 to pair 6. */
    tnn_tensor *factors = tnn_yarn_factors(s, 16, TNN_AUTO, 4, 4096, TNN_AUTO, TNN_AUTO);
    FLOATS(tnn_div(s, floats(": 1"), factors), "8: 1 1 1 0.8125 0.625 0.4375 0.25 0.25");
    REFUSED(tnn_yarn_factors(s, 16, 1e4, -1, 4096, 32, 1), NULL, "factor is -1");

    tnn_tensor *scores = floats("2 3: 1 2 3 4 5 6");
    FLOATS(tnn_causal_mask(s, scores, TNN_AUTO), "2 3: 1 2 -inf 4 5 6");
    FLOATS(tnn_causal_mask(s, scores, 0), "2 3: 1 -inf -inf 4 5 -inf");
    REFUSED(tnn_causal_mask(s, scores, -1), NULL, "past is -1");
}

static void rows_are_read_and_written_by_index(void) {
    tnn_tensor *table = floats("3 2: 1 2 3 4 5 6"), *rows = floats("2 2: 10 20 30 40");
    REFUSED(compute(tnn_get_rows(s, table, integers("2: 0 3"))) < 0, 1, "get_rows");
    FLOATS(tnn_get_rows(s, table, integers("2: 2 0")), "2 2: 5 6 1 2");
    FLOATS(tnn_take_along(s, table, integers("3 1: 1 0 1")), "3 1: 2 3 6");
    FLOATS(tnn_index_add(s, table, rows, integers("2: 1 1")), "3 2: 1 2 43 64 5 6");
    FLOATS(tnn_set_rows(s, table, rows, integers("2: 2 0")), "3 2: 30 40 3 4 10 20");
    FLOATS(tnn_copy_into(s, tnn_slice(s, table, 1, 1, 2, 1), floats(": 9")), "3 1: 9 9 9");
    CHECK(reads(table, TNN_F32, "3 2: 30 9 3 9 10 9"));
}

static void shapes_are_row_major(void) {
    tnn_tensor *x = floats("1 2 3: 1 2 3 4 5 6"), *parts[] = {x, floats("1 2 1: 7 8")};
    FLOATS(tnn_reshape_nd(s, x, (int64_t[]){-1, 2}, 2), "3 2: 1 2 3 4 5 6");
    FLOATS(tnn_flatten(s, x, 1, -1), "1 6: 1 2 3 4 5 6");
    FLOATS(tnn_unflatten(s, x, 1, (int64_t[]){-1, 1}, 2), "1 2 1 3: 1 2 3 4 5 6");
    FLOATS(tnn_permute_nd(s, x, (int[]){2, 0, 1}, 3), "3 1 2: 1 4 2 5 3 6");
    FLOATS(tnn_transpose_nd(s, x, 0, -1), "3 2 1: 1 4 2 5 3 6");
    FLOATS(tnn_slice(s, x, 2, 0, TNN_AUTO, 2), "1 2 2: 1 3 4 6");
    FLOATS(tnn_slice(s, x, -1, -2, -1, 1), "1 2 1: 2 5");
    FLOATS(tnn_broadcast_to(s, parts[1], (int64_t[]){1, 2, 2}, 3), "1 2 2: 7 7 8 8");
    FLOATS(tnn_concat_nd(s, parts, 2, -1), "1 2 4: 1 2 3 7 4 5 6 8");

    REFUSED(tnn_reshape_nd(s, x, (int64_t[]){INT64_MIN}, 1), NULL, "is no shape");
    REFUSED(tnn_reshape_nd(s, x, NULL, 1), NULL, "shape is NULL");
    REFUSED(tnn_unflatten(s, x, 0, (int64_t[]){1}, 9), NULL, "at most 8");
    REFUSED(tnn_permute_nd(s, x, (int[]){0, 0, 1}, 3), NULL, "twice");
    REFUSED(tnn_slice(s, x, 2, 0, 3, -1), NULL, "step is -1");
    REFUSED(tnn_slice(s, x, 2, INT64_MIN, INT64_MAX, 1), NULL, "not a range");
    REFUSED(tnn_broadcast_to(s, x, (int64_t[]){-1}, 1), NULL, "negative");
    REFUSED(tnn_concat_nd(s, NULL, 0, 0), NULL, "nothing to join");
    REFUSED(tnn_concat_nd(s, NULL, 2, 0), NULL, "parts is NULL");
}

static void sixteen_bit_floats_are_stored_and_multiplied(void) {
    const int dtypes[] = {TNN_F16, TNN_BF16};
    const uint16_t bits[][2] = {{0x3e00, 0xc000}, {0x3fc0, 0xc000}}; /* 1.5 and -2 */
    tnn_tensor *x = floats("1 2: 1.5 -2");
    for (int i = 0; i < 2; i++) {
        uint16_t read[2];
        tnn_tensor *narrow = tnn_cast(s, x, dtypes[i]);
        CHECK(tnn_tensor_dtype(narrow) == dtypes[i] && compute(narrow) == 0);
        CHECK(tnn_tensor_get(narrow, read, 0, 4) == 0 && memcmp(read, bits[i], 4) == 0);
        tnn_tensor *w = tnn_weight_nd(s, dtypes[i], (int64_t[]){1, 2}, 2);
        CHECK(tnn_tensor_set(w, bits[i], 0, 4) == 0);
        FLOATS(tnn_matmul(s, w, x), "1 1: 6.25");
    }
    INTEGERS(tnn_cast(s, x, TNN_I32), "1 2: 1 -2");
    REFUSED(tnn_cast(s, x, 77), NULL, "77");
}

static void windows_take_height_before_width(void) {
    tnn_tensor *line = floats("2 4: 1 2 3 4 5 6 7 8"), *taps = floats("2 1 2: 1 10 1 -1");
    FLOATS(tnn_conv1d(s, line, taps, floats("2: 100 0"), 3, 1, 2, 2), "2 2: 120 103 -6 7");

    tnn_tensor *x = floats("1 2 3: 1 2 3 4 5 6"), *w = floats("1 1 1 2: 1 10");
    FLOATS(tnn_conv2d(s, x, w, TNN_NONE, 2, 1, 0, 0, 1, 1, 1), "1 1 2: 21 32");
    FLOATS(tnn_conv2d(s, x, w, floats("1: 5"), 1, 1, 1, 0, 1, 2, 1), "1 4 1: 5 36 69 5");
    FLOATS(tnn_im2col_nd(s, x, 1, 2, 2, 1, 0, 1, 1, 2), "2 3: 0 1 2 2 3 0");
    FLOATS(tnn_max_pool2d(s, x, 1, 2, 1, 2, 0, 1), "1 2 2: 1 3 4 6");
    FLOATS(tnn_avg_pool2d(s, x, 1, 2, 1, 2, 0, 1), "1 2 2: 0.5 2.5 2 5.5");

    REFUSED(tnn_conv1d(s, line, taps, TNN_NONE, 1, 0, 1, -2), NULL, "groups is -2");
    REFUSED(tnn_conv2d(s, x, w, TNN_NONE, 1, 1, 0, -1, 1, 1, 1), NULL, "padding is -1");
    REFUSED(tnn_im2col_nd(s, x, 1, 1, 0, 1, 0, 0, 1, 1), NULL, "at least 1");
    REFUSED(tnn_max_pool2d(s, x, -3, 1, 1, 1, 0, 0), NULL, "size is -3");
}

/* Every op, with `bad` in the place of an operand, gives NULL and a message with `phrase`. */
static void all_refuse(tnn_tensor *bad, const char *phrase, int even_if_optional) {
    unary *unaries[] = {tnn_neg, tnn_abs, tnn_exp, tnn_log, tnn_sqrt, tnn_tanh, tnn_sigmoid,
                        tnn_relu, tnn_softplus, tnn_silu, tnn_gelu, tnn_gelu_erf, tnn_softmax};
    binary *binaries[] = {tnn_add, tnn_sub, tnn_mul, tnn_div, tnn_pow, tnn_maximum, tnn_minimum,
                          tnn_equal, tnn_not_equal, tnn_less, tnn_less_equal, tnn_greater,
                          tnn_greater_equal, tnn_mm, tnn_matmul, tnn_get_rows, tnn_take_along,
                          tnn_copy_into};
    tnn_tensor *x = floats("1 1 2: 1 2"), *at = integers("1: 0"), *none = TNN_NONE;
    const int64_t one[] = {1};
#define FAILS(call) REFUSED(call, NULL, phrase)
    for (size_t i = 0; i < sizeof unaries / sizeof *unaries; i++) FAILS(unaries[i](s, bad));
    for (size_t i = 0; i < sizeof binaries / sizeof *binaries; i++) {
        FAILS(binaries[i](s, bad, x));
        FAILS(binaries[i](s, x, bad));
    }
    FAILS(tnn_where(s, x, x, bad));
    FAILS(tnn_scale(s, bad, 1));
    FAILS(tnn_sum_nd(s, bad, NULL, 0, 0));
    FAILS(tnn_top_k_nd(s, bad, 1, NULL));
    FAILS(tnn_log_softmax_nd(s, bad, 0));
    FAILS(tnn_causal_mask(s, bad, 0));
    FAILS(tnn_attention(s, x, x, bad, none, none, 1, 0));
    FAILS(tnn_index_add(s, x, x, bad));
    FAILS(tnn_set_rows(s, x, bad, at));
    FAILS(tnn_reshape_nd(s, bad, one, 1));
    FAILS(tnn_flatten(s, bad, 0, 1));
    FAILS(tnn_unflatten(s, bad, 0, one, 1));
    FAILS(tnn_permute_nd(s, bad, NULL, 0));
    FAILS(tnn_transpose_nd(s, bad, 0, 1));
    FAILS(tnn_slice(s, bad, 0, 0, 1, 1));
    FAILS(tnn_broadcast_to(s, bad, one, 1));
    FAILS(tnn_cast(s, bad, TNN_F16));
    FAILS(tnn_concat_nd(s, (tnn_tensor *[]){x, bad}, 2, 0));
    FAILS(tnn_im2col_nd(s, bad, 1, 1, 1, 1, 0, 0, 1, 1));
    FAILS(tnn_avg_pool2d(s, bad, 1, 1, 1, 1, 0, 0));
    if (!even_if_optional) return;
    FAILS(tnn_softmax_with(s, x, bad, 1, 0));
    FAILS(tnn_layer_norm(s, x, bad, none, 0));
    FAILS(tnn_layer_norm(s, x, none, bad, 0));
    FAILS(tnn_rms_norm(s, x, bad, 0));
    FAILS(tnn_rope(s, x, at, bad, TNN_PAIRING_HALVES, TNN_AUTO, 4, 1));
    FAILS(tnn_attention(s, x, x, x, bad, none, 1, 0));
    FAILS(tnn_attention(s, x, x, x, none, bad, 1, 0));
    FAILS(tnn_conv1d(s, x, x, bad, 1, 0, 1, 1));
    FAILS(tnn_conv2d(s, x, x, bad, 1, 1, 0, 0, 1, 1, 1));
}

static void a_null_operand_keeps_the_first_message_even_where_it_is_optional(void) {
    all_refuse(tnn_input_2d(s, 77, 1, 1), "77", 1);
}

static void stale_operands_are_refused(void) {
    tnn_tensor *stale = floats("1: 1");
    CHECK(tnn_session_reset(s) == 0);
    all_refuse(stale, "reset", 1);
}

static void comparisons_give_bools_that_move_as_integers(void) {
    tnn_tensor *x = floats("2 2: 1 -1 3 0"), *zero = tnn_scalar_f32(s, 0);
    tnn_tensor *above = tnn_greater(s, x, zero), *small = tnn_less(s, x, tnn_scalar_f32(s, 2));
    int last = -1;
    CHECK(tnn_tensor_dtype(above) == TNN_BOOL);
    INTEGERS(tnn_logical_and(s, above, small), "2 2: 1 0 0 0");
    INTEGERS(tnn_logical_or(s, above, tnn_equal(s, x, zero)), "2 2: 1 0 1 1");
    INTEGERS(tnn_logical_xor(s, above, small), "2 2: 0 1 1 1");
    INTEGERS(tnn_logical_not(s, above), "2 2: 0 1 0 1");
    INTEGERS(tnn_any_nd(s, above, NULL, 0, 0), ": 1");
    INTEGERS(tnn_all_nd(s, small, &last, 1, TNN_KEEP_AXES), "2 1: 1 0");
    INTEGERS(tnn_add(s, above, small), "2 2: 2 1 1 1");
    FLOATS(tnn_softmax_with(s, x, above, TNN_AUTO, 0), "2 2: 1 0 1 0");
    REFUSED(tnn_get_rows(s, x, above), NULL, "no index");
    REFUSED(tnn_logical_not(s, x), NULL, "cast it to bool");
}

static void no_number_turns_into_infinity(void) {
    REFUSED(compute(tnn_cast(s, floats("2: 1 70000"), TNN_F16)), TNN_ERR_DTYPE, "float16");
    REFUSED(tnn_scalar_f32(s, 1e40), NULL, "float32 cannot hold");
    REFUSED(tnn_scale(s, floats(": 0"), -1e40), NULL, "float32 cannot hold");
    FLOATS(tnn_cast(s, tnn_cast(s, floats("2: 65504 -inf"), TNN_F16), TNN_F32), "2: 65504 -inf");
}

static void random_ops_draw_on_every_run_what_their_seed_says(void) {
    tnn_generator *g = tnn_generator_new(7);
    int64_t length = 4;
    tnn_tensor *drawn[] = {tnn_rand(s, &length, 1, g), tnn_randn(s, &length, 1, g)};
    for (int i = 0; i < 2; i++) {
        float runs[3][4];
        for (int run = 0; run < 3; run++) {
            if (run != 1) CHECK(tnn_generator_reseed(g, 7) == 0);
            CHECK(compute(drawn[i]) == 0 && tnn_download_f32(s, drawn[i], runs[run], 4) == 0);
        }
        CHECK(memcmp(runs[0], runs[1], 16) != 0 && memcmp(runs[0], runs[2], 16) == 0);
    }
    REFUSED(compute(tnn_multinomial(s, floats("2: 2 -1"), 1, 0, g)), TNN_ERR_ARGUMENT, "negative");
    REFUSED(compute(tnn_multinomial(s, floats("2: 2 0"), 2, 0, g)), TNN_ERR_ARGUMENT, "above 0");
    INTEGERS(tnn_multinomial(s, floats("2: 0 2"), 3, 1, g), "3: 1 1 1");
    FLOATS(tnn_bernoulli(s, floats("2: 0 1"), g), "2: 0 1");
    tnn_generator_free(g);
}

static void a_required_operand_cannot_be_absent(void) {
    all_refuse(TNN_NONE, "not optional", 0);
}

int main(void) {
    RUN_ON_EACH(products_take_batches_and_views);
    RUN_ON_EACH(binary_ops_broadcast);
    RUN_ON_EACH(comparisons_give_bools_that_move_as_integers);
    RUN_ON_EACH(no_number_turns_into_infinity);
    RUN_ON_EACH(random_ops_draw_on_every_run_what_their_seed_says);
    RUN_ON_EACH(unary_ops_give_their_functions);
    RUN_ON_EACH(lists_and_modes_reach_the_ops_that_rearrange);
    RUN_ON_EACH(images_grow_and_shrink_by_height_and_width);
    RUN_ON_EACH(reductions_take_axes);
    RUN_ON_EACH(softmax_takes_an_axis_a_scale_and_a_mask);
    RUN_ON_EACH(norms_take_optional_weights);
    RUN_ON_EACH(rope_takes_each_setting);
    RUN_ON_EACH(attention_takes_each_setting);
    RUN_ON_EACH(rows_are_read_and_written_by_index);
    RUN_ON_EACH(shapes_are_row_major);
    RUN_ON_EACH(sixteen_bit_floats_are_stored_and_multiplied);
    RUN_ON_EACH(windows_take_height_before_width);
    RUN_ON_EACH(a_null_operand_keeps_the_first_message_even_where_it_is_optional);
    RUN_ON_EACH(stale_operands_are_refused);
    RUN_ON_EACH(a_required_operand_cannot_be_absent);
    return summary("ops");
}
