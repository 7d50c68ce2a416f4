/* toy's ops, against values that are worked out by hand or by their definitions. */
#include "toy.h"

#define SIX "2 3: 1 2 3 4 5 6"
#define PLAIN_ROPE 1, 0, 1, 32, 1

static void lengths_count_from_the_innermost_axis(void) {
    tnn_tensor *t = tnn_input_4d_f32_persistent(s, 5, 4, 3, 2), *v = tnn_input_1d_i32(s, 7);
    CHECK(tnn_tensor_ne0(t) == 5 && tnn_tensor_ne1(t) == 4 && tnn_tensor_ne2(t) == 3);
    CHECK(tnn_tensor_ne3(t) == 2 && tnn_tensor_nelements(t) == 120 && tnn_tensor_nbytes(t) == 480);
    CHECK(tnn_tensor_ne0(v) == 7 && tnn_tensor_ne1(v) == 1 && tnn_tensor_dtype(v) == TNN_I32);
    CHECK(tnn_tensor_nbytes(tnn_input_2d_persistent_typed(s, 3, 64, TNN_Q8_0)) == 3 * 68);
    CHECK(tnn_tensor_nbytes(tnn_view_2d(s, t, 2, 3, 40, 4)) == 88);
    CHECK(tnn_row_size(TNN_Q8_0, 64) == 68 && tnn_row_size(TNN_F32, 0) == 0);
    CHECK(tnn_tensor_ne0(tnn_rope_freq_factors_alloc(s, 8)) == 4);
    REFUSED(tnn_input_2d_persistent_typed(s, 3, 48, TNN_Q8_0), NULL, "multiple of 32");
    REFUSED(tnn_input_1d_f32(s, 0), NULL, "1 or more");
    CHECK(strcmp(tnn_tensor_name(t), "") == 0 && tnn_tensor_set_name(t, "kernel") == 0);
    CHECK(strcmp(tnn_tensor_name(t), "kernel") == 0);
}

static void products_and_reductions_follow_ggml(void) {
    tnn_tensor *a = floats(SIX), *b = floats("3 2: 1 0 0 1 1 1");
    FLOATS(tnn_matmul_axb(s, a, b), "2 2: 4 10 5 11");
    FLOATS(tnn_out_prod(s, a, floats("2 1: 1 10")), "1 3: 41 52 63");
    FLOATS(tnn_rms_norm(s, floats("1 2: 3 -3"), floats("1 2: 1 2"), 0), "1 2: 1 -2");
    FLOATS(tnn_scale_bias(s, a, 2, -1), "2 3: 1 3 5 7 9 11");
    FLOATS(tnn_l2_norm(s, floats("2 2: 3 4 0 0"), 1e-6), "2 2: .6 .8 0 0");
    FLOATS(tnn_swiglu_split(s, floats("1: 1"), floats("1: 2")), "1: 1.462117");
    FLOATS(tnn_sum(s, a), "1 1: 21");
    FLOATS(tnn_sum_rows(s, a), "2 1: 6 15");
    FLOATS(tnn_cross_entropy_loss(s, floats("2 2: 0 0 0 1"), floats("2 2: 1 0 0 1")),
           "1 1: .503204");
    b = floats("2 3: 2 9 4 7 1 8");
    INTEGERS(tnn_argmax(s, b), "2: 1 2");
    INTEGERS(tnn_top_k(s, b, 2), "2 2: 1 2 2 0");
    INTEGERS(tnn_argsort(s, b, 0), "2 3: 0 2 1 1 0 2");
    INTEGERS(tnn_argsort(s, b, 1), "2 3: 1 2 0 2 0 1");
}

static void a_vector_is_a_matrix_of_one_row(void) {
    tnn_tensor *a = floats(SIX), *first = integers("1: 0"), *twice = integers("2: 0 0");
    tnn_tensor *vectors[] = {put(tnn_input_1d_f32(s, 3), ": 4 5 6"), tnn_view_1d(s, a, 3, 12),
                             put(tnn_input_1d_f32_persistent(s, 3), ": 4 5 6")};
    for (size_t i = 0; i < COUNT(vectors); i++) {
        FLOATS(tnn_matmul(s, vectors[i], a), "2 1: 32 77");
        FLOATS(tnn_get_rows(s, vectors[i], twice), "2 3: 4 5 6 4 5 6");
        FLOATS(tnn_get_rows_back(s, a, twice, vectors[i]), "1 3: 5 7 9");
        FLOATS(tnn_set_rows(s, floats(SIX), vectors[i], first), "2 3: 4 5 6 4 5 6");
    }
    FLOATS(tnn_get_rows(s, tnn_sum(s, tnn_reshape_3d(s, a, 3, 1, 2)), twice), "2 1: 21 21");
    FLOATS(tnn_get_rows(s, a, tnn_view_1d(s, integers("3: 0 1 0"), 2, 4)), "2 3: 4 5 6 1 2 3");
}

static void values_move_along_reversed_axes(void) {
    tnn_tensor *a = floats(SIX), *cube = tnn_reshape_3d(s, a, 3, 1, 2);
    FLOATS(tnn_transpose(s, a), "3 2: 1 4 2 5 3 6");
    FLOATS(tnn_concat(s, a, floats("2 1: 7 8"), 0), "2 4: 1 2 3 7 4 5 6 8");
    FLOATS(tnn_concat(s, a, floats("3: 7 8 9"), 1), "3 3: 1 2 3 4 5 6 7 8 9");
    FLOATS(tnn_reshape_2d(s, cube, 2, 3), "3 2: 1 2 3 4 5 6");
    FLOATS(tnn_permute(s, cube, 1, 2, 0, 3), "3 2: 1 4 2 5 3 6");
    FLOATS(tnn_cont_2d(s, tnn_permute(s, a, 1, 0, 2, 3), 6, 1), "1 6: 1 4 2 5 3 6");
    FLOATS(tnn_repeat(s, floats("2: 1 2"), tnn_input_2d_f32(s, 2, 4)), "2 4: 1 2 1 2 1 2 1 2");
    FLOATS(tnn_set_2d(s, a, floats("2 1: 8 9"), 12, 4), "2 3: 1 8 3 4 9 6");
    CHECK(reads(a, TNN_F32, SIX));
    REFUSED(tnn_permute(s, a, 0, 0, 2, 3), NULL, "in some order");
    REFUSED(tnn_repeat(s, floats("2: 1 2"), a), NULL, "does not divide");
}

static void a_view_stays_inside_its_storage(void) {
    tnn_tensor *a = floats(SIX), *overlapping = tnn_view_2d(s, a, 3, 3, 4, 4);
    FLOATS(tnn_view_1d(s, a, 2, 8), "1 2: 3 4");
    FLOATS(tnn_view_2d(s, tnn_neg(s, a), 1, 2, 12, 8), "2 1: -3 -6");
    FLOATS(tnn_view_1d(s, tnn_view_1d(s, a, 2, 4), 3, 8), "1 3: 4 5 6");
    FLOATS(tnn_matmul(s, overlapping, floats("1 3: 1 1 1")), "1 3: 9 12 15");
    REFUSED(tnn_cpy(s, overlapping, overlapping), NULL, "overlap");
    REFUSED(tnn_view_2d(s, a, 2, 2, 20, 0), NULL, "would end at byte 28");
    REFUSED(tnn_view_2d(s, a, 2, 2000000000, INT64_MAX - 3, INT64_MAX - 3), NULL, "would end");
    REFUSED(tnn_view_1d(s, a, 2, -4), NULL, "multiple of 4");
    REFUSED(tnn_view_1d(s, a, 2, 2), NULL, "multiple of 4");
    REFUSED(tnn_cpy(s, a, tnn_view_1d(s, a, 2, 0)), NULL, "cpy");
    FLOATS(tnn_cpy(s, floats("1 2: 8 9"), tnn_view_2d(s, a, 1, 2, 12, 4)), "2 1: 8 9");
    CHECK(reads(a, TNN_F32, "2 3: 1 8 3 4 9 6"));
}

static void a_quantized_cache_is_written_and_viewed_in_blocks(void) {
    double row[32], all[96], zeros[32] = {0};
    tnn_tensor *cache = tnn_input_2d_persistent_typed(s, 3, 32, TNN_Q8_0);
    tnn_tensor *x = tnn_input_1d_f32(s, 32), *slot = tnn_view_2d(s, cache, 32, 1, 34, 34);
    fill(row, 32, 1);
    CHECK(tnn_upload_from_float_array(s, x, row, 32) == 0);
    CHECK(tnn_add_to_graph(s, tnn_cpy(s, x, slot)) == 0);
    tnn_tensor *back = tnn_cpy(s, tnn_view_1d(s, cache, 32, 34), tnn_scale(s, x, 0));
    CHECK(compute(back) == 0 && starts_with(back, row, 32, 0.005));
    CHECK(tnn_download_to_f64_array(s, cache, all, 96) == 0 && near(all[37], row[5], 0.005));
    CHECK(tnn_embed_lookup_to_doubles(s, cache, 2, all, 32) == 0 && !memcmp(all, zeros, 256));
    CHECK(tnn_embed_lookup_to_doubles(s, cache, 1, all, 32) == 0 && near(all[9], row[9], 0.005));
    CHECK(tnn_embed_lookup_to_doubles(s, cache, 3, all, 32) < 0);
    tnn_tensor *turned = tnn_transpose(s, tnn_view_2d(s, cache, 32, 2, 34, 34));
    CHECK(compute(turned) == 0 && tnn_download_to_f64_array(s, turned, all, 64) == 0);
    CHECK(tnn_tensor_ne0(turned) == 2 && near(all[18], row[9], 0.005) && all[19] == 0);
    REFUSED(tnn_view_1d(s, cache, 16, 0), NULL, "blocks");
    REFUSED(tnn_view_1d(s, cache, 32, 32), NULL, "multiple of 34");
}

static void masks_are_added_after_the_scale(void) {
    tnn_tensor *a = floats("2 2: 0 2 0 2"), *mask = floats("3 2: 0 -1e30 1 0 5 5");
    FLOATS(tnn_diag_mask_inf(s, floats(SIX), 1), "2 3: 1 2 -inf 4 5 6");
    FLOATS(tnn_soft_max_ext(s, a, NULL, .5, 0), "2 2: .268941 .731059 .268941 .731059");
    FLOATS(tnn_soft_max_ext(s, a, mask, .5, 0), "2 2: 1 0 .5 .5");
    /* With a bias of 2, three heads have the slopes 1/2, 1/4 and the root of 1/2. */
    FLOATS(tnn_soft_max_ext(s, floats("3 1 2: 0 0 0 0 0 0"), floats("1 2: 0 1"), 1, 2),
           "3 1 2: .377541 .622459 .437823 .562177 .330238 .669762");
}

static void rope_takes_a_position_for_each_place_along_ne2(void) {
    tnn_tensor *x = floats("2 4: 1 0 0 1 0 2 0 0"), *one = integers("1: 1");
    tnn_tensor *turned = tnn_rope_ext(s, x, one, 4, 4, PLAIN_ROPE, NULL);
    FLOATS(turned, "2 4: .540302 -.479426 .841471 .877583 0 1.755165 0 .958851");
    FLOATS(tnn_rope_ext_back(s, turned, one, 4, 4, PLAIN_ROPE, NULL), "2 4: 1 0 0 1 0 2 0 0");
    FLOATS(tnn_rope_ext(s, tnn_reshape_3d(s, x, 4, 1, 2), integers("2: 0 2"), 4, 4, PLAIN_ROPE,
                        floats("2: 1 2")),
           "2 1 4: 1 0 0 1 0 1.755165 0 .958851");
    FLOATS(tnn_rope_ext(s, floats("3: 1 0 7"), one, 2, 4, .5, 0, 2, 32, 1, NULL),
           "3: 1.755165 .958851 7");
    /* The ramp runs from pair 0 to pair 2, so the angles are 1, 0.1 * 5/8 and 0.01 / 4, and each
     * is scaled by 1 + ln(4) / 10. */
    FLOATS(tnn_rope_ext_yarn(s, floats("1 6: 1 0 1 0 1 0"), one, 6, 0, 128, 1000, .25, 1, 1, 32, 1,
                             NULL),
           "1 6: .615204 .958124 1.136406 .071118 1.138626 .002847");
    REFUSED(tnn_rope_ext_yarn(s, x, one, 4, 8, 0, 4, PLAIN_ROPE, NULL), NULL, "mode 8");
}

static void attention_gives_heads_within_queries(void) {
    enum { D = 4, Q = 2, K = 3, H = 4, G = 2 };
    double q[H * Q * D], k[G * K * D], v[G * K * D], want[Q * H * D], scores[K];
    tnn_tensor *t[] = {tnn_input_3d_f32_persistent(s, D, Q, H),
                       tnn_input_3d_f32_persistent(s, D, K, G),
                       tnn_input_3d_f32_persistent(s, D, K, G)};
    tnn_tensor *mask = put(tnn_input_2d_persistent_typed(s, 4, K, TNN_F16), ": 0 0 -inf");
    double *values[] = {q, k, v};
    for (int i = 0; i < 3; i++) {
        size_t count = (size_t)tnn_tensor_nelements(t[i]);
        fill(values[i], count, (size_t)i);
        CHECK(tnn_upload_from_float_array(s, t[i], values[i], count) == 0);
    }
    for (double cap = 0; cap < 1; cap += 0.5) {
        memset(want, 0, sizeof want);
        for (int row = 0; row < H * Q; row++) {
            int head = row / Q, query = row % Q, first = head / (H / G) * K * D;
            double total = 0;
            multiply(k + first, q + row * D, scores, K, D);
            for (int j = 0; j < K - !query; j++) {
                total += scores[j] = exp(cap ? cap * tanh(scores[j] * .7 / cap) : scores[j] * .7);
            }
            for (int j = 0; j < (K - !query) * D; j++) {
                want[(query * H + head) * D + j % D] += scores[j / D] / total * v[first + j];
            }
        }
        tnn_tensor *out = tnn_flash_attn_ext(s, t[0], t[1], t[2], mask, .7, 0, cap);
        CHECK(tnn_tensor_ne1(out) == H && tnn_tensor_ne2(out) == Q);
        CHECK(compute(out) == 0 && starts_with(out, want, COUNT(want), 1e-5));
    }
}

static void windows_take_their_settings_across_then_down(void) {
    tnn_tensor *image = floats(SIX), *kernel = floats("1 2: 1 10"), *line = floats("1 3: 1 2 3");
    FLOATS(tnn_conv_2d(s, kernel, image, 2, 1, 1, 0, 1, 1), "2 2: 10 32 40 65");
    FLOATS(tnn_conv_1d(s, kernel, line, 1, 0, 2), "1 1: 31");
    tnn_tensor *rows = tnn_im2col(s, kernel, image, 1, 1, 0, 0, 1, 1, 1, TNN_F32);
    FLOATS(rows, "2 2 2: 1 2 2 3 4 5 5 6");
    FLOATS(tnn_im2col(s, kernel, line, 1, 0, 1, 0, 1, 0, 0, TNN_F32), "4 2: 0 1 1 2 2 3 3 0");
    FLOATS(tnn_im2col_back(s, kernel, rows, 3, 2, 1, 1, 1, 1, 0, 0, 1, 1, 1), "2 3: 1 4 3 4 10 6");
    REFUSED(tnn_im2col(s, kernel, image, 0, 1, 0, 0, 1, 1, 1, TNN_F32), NULL, "at least 1");
}

static void backward_ops_take_toys_order_of_operands(void) {
    tnn_tensor *dy = floats("1 2: 1 0");
    FLOATS(tnn_softmax_back(s, dy, floats("1 2: .25 .75")), "1 2: .1875 -.1875");
    FLOATS(tnn_rms_norm_back(s, dy, floats("1 2: 3 4"), 0), "1 2: .181019 -.135765");
    FLOATS(tnn_silu_back(s, floats("2: 0 1"), floats("2: 4 1")), "2: 2 .927671");
    FLOATS(tnn_get_rows_back(s, floats("3 2: 1 2 3 4 5 6"), integers("3: 2 0 2"),
                             tnn_input_2d_f32(s, 3, 2)),
           "3 2: 3 4 0 0 6 8");
}

static void each_token_goes_through_the_experts_that_it_names(void) {
    tnn_tensor *experts = floats("3 1 2: 1 0 0 1 10 10"), *ids = integers("2 2: 2 0 1 1");
    FLOATS(tnn_mul_mat_id(s, experts, floats("2 1 2: 1 2 3 4"), ids), "2 2 1: 30 1 4 4");
    FLOATS(tnn_mul_mat_id(s, experts, floats("2 2: 1 2 3 4"), ids), "2 2 1: 30 1 4 4");
    tnn_tensor *y = tnn_mul_mat_id(s, experts, floats("2 2 2: 1 2 3 4 5 6 7 8"), ids), *d;
    FLOATS(y, "2 2 1: 30 3 6 8");
    FLOATS(tnn_add_id(s, y, floats("3 1: 100 200 300"), ids), "2 2 1: 330 103 206 208");
    CHECK(tnn_grad(s, tnn_sum(s, y), &experts, 1, &d) == 0);
    FLOATS(d, "3 1 2: 3 4 12 14 1 2");
    /* One token, with a row for each of its experts. */
    FLOATS(tnn_mul_mat_id(s, experts, floats("2 2: 1 2 3 4"), integers("2: 2 0")), "2 1: 30 3");
    REFUSED(tnn_mul_mat_id(s, experts, floats("3 2: 1 2 3 4 5 6"), ids), NULL, "does not fit");
}

int main(void) {
    RUN_ON_EACH(lengths_count_from_the_innermost_axis);
    RUN_ON_EACH(products_and_reductions_follow_ggml);
    RUN_ON_EACH(each_token_goes_through_the_experts_that_it_names);
    RUN_ON_EACH(a_vector_is_a_matrix_of_one_row);
    RUN_ON_EACH(values_move_along_reversed_axes);
    RUN_ON_EACH(a_view_stays_inside_its_storage);
    RUN_ON_EACH(a_quantized_cache_is_written_and_viewed_in_blocks);
    RUN_ON_EACH(masks_are_added_after_the_scale);
    RUN_ON_EACH(rope_takes_a_position_for_each_place_along_ne2);
    RUN_ON_EACH(attention_gives_heads_within_queries);
    RUN_ON_EACH(windows_take_their_settings_across_then_down);
    RUN_ON_EACH(backward_ops_take_toys_order_of_operands);
    return summary("toy's ops");
}
