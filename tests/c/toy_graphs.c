/* The ways in which toy builds, rebuilds and trains graphs. */
#include "toy.h"

static void calls_out_of_order_are_refused(void) {
    CHECK(tnn_link_check() == 73 && tnn_null_ptr() == NULL && tnn_reset_for_rebuild(s) == 0);
    CHECK(tnn_finalize_weights(s) == -3);
    tnn_tensor *w = tnn_input_1d_f32_persistent(s, 1), *y = tnn_exp(s, w);
    CHECK(tnn_finalize_weights(s) == 0 && tnn_finalize_weights(s) == -2);
    REFUSED(tnn_input_2d_f32_persistent(s, 1, 1), NULL, "finalized");
    CHECK(tnn_compute(s) == -2 && tnn_switch_a(s) == -2 && tnn_build_backward(s) == -2);
    CHECK(tnn_switch_b(s) == -2 && tnn_compute_b(s) == -2 && tnn_compute_backward(s) == -2);
    CHECK(tnn_add_to_graph(s, tnn_transpose(s, NULL)) == -1 && tnn_tensor_ne0(NULL) == 0);
    CHECK(tnn_build_forward_only(s, y) == 0 && tnn_add_to_graph(s, y) == -2);
    CHECK(tnn_compute(s) == 0 && reads(y, TNN_F32, "1 1: 1"));
    REFUSED(tnn_build_backward(s), -2, "tnn_set_loss");
    CHECK(tnn_realize_b(s, y) == 0 && tnn_realize_b(s, y) == -2);
    CHECK(tnn_reset_for_rebuild(s) == 0 && tnn_compute(s) == -2 && tnn_compute_b(s) == -2);
    REFUSED(tnn_add_to_graph(s, y), -1, "reset");
    CHECK(tnn_session_set_graph_capacity(s, 9) == 0 && tnn_session_set_graph_capacity(s, 0) < 0);
}

static void an_ffn_cache_takes_new_weights_and_shorter_sequences(void) {
    enum { T = 5, MODEL = 19, FF = 70 };
    double h[T * MODEL], w1[MODEL * FF], w2[FF * MODEL], pre[T * FF], out[T * MODEL];
    tnn_tensor *t_h = tnn_input_2d_f32(s, T, MODEL), *t_w1 = tnn_input_2d_f32(s, FF, MODEL);
    tnn_tensor *t_w2 = tnn_input_2d_f32(s, MODEL, FF), *t_pre = tnn_matmul(s, t_w1, t_h);
    tnn_tensor *t_out = tnn_matmul(s, t_w2, tnn_gelu(s, t_pre));
    CHECK(tnn_set_output(t_pre) == 0 && tnn_realize(s, t_out) == 0);
    for (size_t rows = T; rows > 0; rows -= 1) {
        fill(h, COUNT(h), rows), fill(w1, COUNT(w1), rows + 10), fill(w2, COUNT(w2), rows + 20);
        memset(pre, 0, sizeof pre), memset(out, 0, sizeof out);
        for (size_t t = 0; t < rows; t++) {
            for (int i = 0; i < MODEL * FF; i++) {
                pre[t * FF + i % FF] += h[t * MODEL + i / FF] * w1[i];
            }
            for (int i = 0; i < FF * MODEL; i++) {
                out[t * MODEL + i % MODEL] += gelu(pre[t * FF + i / MODEL]) * w2[i];
            }
        }
        CHECK(tnn_upload_from_float_array(s, t_h, h, rows * MODEL) == 0);
        CHECK(tnn_upload_transposed_f64(s, t_w1, w1, MODEL, FF) == 0);
        CHECK(tnn_upload_transposed_f64(s, t_w2, w2, FF, MODEL) == 0 && tnn_compute(s) == 0);
        CHECK(starts_with(t_pre, pre, rows * FF, 1e-4));
        CHECK(starts_with(t_out, out, rows * MODEL, 1e-4));
        /* The rows that the next upload leaves alone must not reach the others. */
        for (size_t i = 0; i < COUNT(h); i++) h[i] = NAN;
        CHECK(tnn_upload_from_float_array(s, t_h, h, COUNT(h)) == 0);
    }
    REFUSED(tnn_upload_from_float_array(s, t_h, w1, COUNT(h) + 1), TNN_ERR_SHAPE, "95 values");
    CHECK(tnn_upload_transposed_f64(s, t_h, w1, MODEL, FF) < 0);
}

static void roots_run_in_the_order_in_which_they_are_added(void) {
    tnn_tensor *cell = tnn_input_1d_f32_persistent(s, 1);
    for (int write_first = 0; write_first < 2; write_first++) {
        CHECK(tnn_reset_for_rebuild(s) == 0 && tnn_zero_tensor(s, cell) == 0);
        tnn_tensor *read = tnn_neg(s, tnn_view_1d(s, cell, 1, 0));
        tnn_tensor *write = tnn_cpy(s, floats("1: 5"), tnn_view_1d(s, cell, 1, 0));
        CHECK(tnn_cpy(s, floats("1: 9"), cell) != NULL);
        CHECK(tnn_add_to_graph(s, write_first ? write : read) == 0);
        CHECK(compute(write_first ? read : write) == 0 && reads(cell, TNN_F32, "1 1: 5"));
        CHECK(reads(read, TNN_F32, write_first ? "1 1: -5" : "1 1: 0"));
    }
}

static void a_view_that_is_asked_for_again_sees_the_writes_in_between(void) {
    tnn_tensor *cache = tnn_input_2d_f32_persistent(s, 2, 2);
    for (int round = 0; round < 2; round++) {
        CHECK(tnn_reset_for_rebuild(s) == 0 && put(cache, ": 1 2 3 4"));
        tnn_tensor *before = tnn_neg(s, tnn_view_2d(s, cache, 1, 2, 8, 0));
        CHECK(tnn_add_to_graph(s, before) == 0);
        tnn_tensor *write = tnn_cpy(s, floats("2: 8 9"), tnn_view_2d(s, cache, 1, 2, 8, 0));
        CHECK(tnn_add_to_graph(s, write) == 0);
        FLOATS(tnn_neg(s, tnn_view_2d(s, cache, 1, 2, 8, 0)), "2 1: -8 -9");
        CHECK(reads(before, TNN_F32, "2 1: -1 -3"));
        CHECK(reads(tnn_view_2d(s, cache, 1, 2, 4, 0), TNN_F32, "2 1: 8 2"));
    }
}

/* The keys are rows of their cache, and the values columns of theirs. */
static void decoding_rebuilds_its_graph_for_every_token(void) {
    enum { HEADS = 3, D = 8, MODEL = HEADS * D, TOKENS = 40 };
    static double w[HEADS][3][D * MODEL], seen[HEADS][3][TOKENS * D];
    double x[MODEL], want[MODEL], scores[TOKENS];
    tnn_tensor *t_w[HEADS][3], *keys[HEADS], *values[HEADS];
    for (int h = 0; h < HEADS; h++) {
        keys[h] = tnn_input_2d_f32_persistent(s, TOKENS, D);
        values[h] = tnn_input_2d_f32_persistent(s, D, TOKENS);
        for (int i = 0; i < 3; i++) {
            fill(w[h][i], D * MODEL, (size_t)(3 * h + i));
            t_w[h][i] = tnn_input_2d_f32_persistent(s, D, MODEL);
            CHECK(tnn_upload_from_float_array(s, t_w[h][i], w[h][i], D * MODEL) == 0);
        }
    }
    for (int pos = 0; pos < TOKENS; pos++) {
        CHECK(tnn_reset_for_rebuild(s) == 0);
        tnn_tensor *t_x = tnn_input_2d_f32(s, 1, MODEL), *all = NULL;
        fill(x, MODEL, (size_t)(100 + pos));
        for (int h = 0; h < HEADS; h++) {
            tnn_tensor *k = tnn_view_2d(s, keys[h], D, pos + 1, D * 4, 0);
            tnn_tensor *v = tnn_view_2d(s, values[h], pos + 1, D, TOKENS * 4, 0);
            tnn_tensor *k_slot = tnn_view_2d(s, keys[h], D, 1, D * 4, pos * D * 4);
            tnn_tensor *v_slot = tnn_view_2d(s, values[h], 1, D, TOKENS * 4, pos * 4);
            tnn_tensor *v_new = tnn_view_2d(s, tnn_matmul(s, t_w[h][2], t_x), 1, D, 4, 0);
            CHECK(tnn_add_to_graph(s, tnn_cpy(s, tnn_matmul(s, t_w[h][1], t_x), k_slot)) == 0);
            CHECK(tnn_add_to_graph(s, tnn_cpy(s, v_new, v_slot)) == 0);
            tnn_tensor *scaled = tnn_scale(s, tnn_matmul(s, k, tnn_matmul(s, t_w[h][0], t_x)), .1);
            tnn_tensor *head = tnn_matmul(s, v, tnn_softmax(s, scaled));
            all = all ? tnn_concat(s, all, head, 0) : head;

            double total = 0;
            for (int i = 0; i < 3; i++) multiply(w[h][i], x, seen[h][i] + pos * D, D, MODEL);
            multiply(seen[h][1], seen[h][0] + pos * D, scores, pos + 1, D);
            for (int j = 0; j <= pos; j++) total += scores[j] = exp(scores[j] * .1);
            memset(want + h * D, 0, D * sizeof *want);
            for (int j = 0; j < (pos + 1) * D; j++) {
                want[h * D + j % D] += scores[j / D] / total * seen[h][2][j];
            }
        }
        CHECK(tnn_realize(s, all) == 0 && tnn_upload_from_float_array(s, t_x, x, MODEL) == 0);
        CHECK(tnn_compute(s) == 0 && starts_with(all, want, MODEL, 1e-4));
        CHECK(tnn_session_stat(s, TNN_STAT_PLANS) <= 2);
    }
}

static void steps_that_are_nearly_alike_keep_their_own_kernels(void) {
    tnn_tensor *w = floats("2 3: 1 2 3 4 5 6"), *x = floats("1 2: 1 10"), *one = floats("1: 1");
    tnn_tensor *apart = tnn_view_2d(s, w, 2, 2, 12, 0), *close = tnn_view_2d(s, w, 2, 2, 8, 0);
    tnn_tensor *y[] = {tnn_sub(s, tnn_matmul(s, apart, x), one),
                       tnn_sub(s, one, tnn_matmul(s, apart, x)),
                       tnn_sub(s, one, tnn_matmul(s, close, x)),
                       tnn_add(s, one, tnn_matmul(s, close, x))};
    FLOATS(tnn_concat(s, tnn_concat(s, y[0], y[1], 0), tnn_concat(s, y[2], y[3], 0), 0),
           "1 8: 20 53 -20 -53 -20 -42 22 44");
}

static void graph_b_updates_the_weights_that_graph_a_reads(void) {
    tnn_tensor *w = put(tnn_input_2d_f32_persistent(s, 1, 2), ": 1 -2");
    tnn_tensor *m = tnn_input_1d_f32_persistent(s, 2), *v = tnn_input_1d_f32_persistent(s, 2);
    tnn_tensor *g = tnn_input_2d_f32(s, 1, 2), *hp = tnn_input_1d_f32(s, 7);
    tnn_tensor *y = tnn_matmul(s, w, floats("1 2: 1 10"));
    double weights[] = {1, -2}, means[] = {0, 0}, squares[] = {0, 0};
    tnn_set_param(w);
    CHECK(tnn_realize(s, y) == 0 && tnn_realize_b(s, tnn_opt_step_adamw(s, w, g, m, v, hp)) == 0);
    for (int t = 1; t <= 3; t++) {
        double grad[] = {.5 * t, -1}, c1 = 1 / (1 - pow(.9, t)), c2 = 1 / (1 - pow(.99, t));
        double settings[] = {.1, .9, .99, .01, .5, c1, c2};
        for (int i = 0; i < 2; i++) {
            means[i] = .9 * means[i] + .1 * grad[i];
            squares[i] = .99 * squares[i] + .01 * grad[i] * grad[i];
            weights[i] = weights[i] * .95 - .1 * means[i] * c1 / (sqrt(squares[i] * c2) + .01);
        }
        double product = weights[0] + 10 * weights[1];
        CHECK(tnn_switch_b(s) == 0 && tnn_upload_from_float_array(s, g, grad, 2) == 0);
        CHECK(tnn_upload_from_float_array(s, hp, settings, 7) == 0 && tnn_compute_b(s) == 0);
        CHECK(tnn_switch_a(s) == 0 && tnn_compute(s) == 0 && starts_with(y, &product, 1, 1e-4));
        CHECK(starts_with(m, means, 2, 1e-6) && starts_with(v, squares, 2, 1e-6));
    }
    CHECK(tnn_graph_reset_grads_only(s) == 0 && starts_with(m, means, 2, 1e-6));
    CHECK(tnn_graph_reset(s) == 0 && reads(m, TNN_F32, "1 2: 0 0"));
    CHECK(reads(v, TNN_F32, "1 2: 0 0"));
}

static void one_call_runs_forward_backward_and_the_step(void) {
    tnn_tensor *w = put(tnn_input_2d_f32_persistent(s, 1, 2), ": 1 2");
    tnn_tensor *unused = tnn_input_1d_f32_persistent(s, 1);
    tnn_set_param(w), tnn_set_param(unused);
    CHECK(tnn_finalize_weights(s) == 0 && tnn_reset_for_rebuild(s) == 0);
    tnn_tensor *x = floats("1 2: 1 1"), *y = tnn_matmul(s, w, x);
    tnn_tensor *loss = tnn_sum(s, tnn_mul(s, y, y));
    tnn_set_loss(loss);
    CHECK(tnn_build_forward_only(s, loss) == 0 && tnn_build_backward(s) == 0);
    tnn_tensor *grad = tnn_tensor_grad(s, w);
    CHECK(tnn_tensor_grad(s, unused) == NULL && tnn_tensor_grad(s, x) == NULL);
    CHECK(tnn_extend_backward_graph(s, tnn_opt_step_sgd(s, w, grad, floats("2: .1 1"))) == 0);
    CHECK(tnn_pin_all_graph_b_nodes(s) > 4 && tnn_realize_backward(s) == 0);
    CHECK(tnn_extend_backward_graph(s, y) == -2 && tnn_graph_reset(s) == 0);
    CHECK(tnn_compute_backward(s) == 0 && reads(loss, TNN_F32, "1 1: 9"));
    CHECK(reads(y, TNN_F32, "1 1: 3") && reads(grad, TNN_F32, "1 2: 6 6"));
    CHECK(reads(w, TNN_F32, "1 2: .3 1.2"));
    CHECK(tnn_compute_backward(s) == 0 && reads(grad, TNN_F32, "1 2: 3 3"));
}

static void gradients_pass_through_views_but_not_through_a_cache(void) {
    tnn_tensor *w = put(tnn_input_2d_f32_persistent(s, 2, 3), ": 1 2 3 4 5 6");
    tnn_tensor *cache = tnn_input_2d_f32_persistent(s, 2, 2);
    tnn_tensor *corner = tnn_view_2d(s, w, 2, 2, 12, 4), *first = tnn_view_1d(s, w, 2, 0);
    tnn_tensor *loss = tnn_sum(s, tnn_add(s, tnn_mul(s, corner, cache), first));
    tnn_set_param(w), tnn_set_loss(loss);
    CHECK(tnn_add_to_graph(s, tnn_cpy(s, corner, cache)) == 0 && tnn_realize(s, loss) == 0);
    CHECK(tnn_build_backward(s) == 0 && tnn_realize_backward(s) == 0);
    CHECK(tnn_compute_backward(s) == 0);
    CHECK(reads(tnn_tensor_grad(s, w), TNN_F32, "2 3: 2 4 3 0 5 6"));
}

static void a_walk_of_graph_a_finds_its_params(void) {
    tnn_tensor *w = tnn_input_2d_f32_persistent(s, 1, 2), *x = tnn_input_2d_f32(s, 1, 2);
    tnn_tensor *product = tnn_matmul(s, w, x), *loss = tnn_tanh(s, product);
    tnn_gelu(s, x); /* It is in no graph. */
    tnn_set_param(w), tnn_set_loss(loss);
    REFUSED(tnn_graph_n_nodes(s), 0, "not built");
    CHECK(tnn_build_forward_only(s, loss) == 0 && tnn_graph_n_nodes(s) == 2);
    CHECK(tnn_graph_node(s, 0) == product && tnn_graph_node(s, 1) == loss);
    REFUSED(tnn_graph_node(s, 2), NULL, "no node 2");
    CHECK(tnn_tensor_src(product, 0) == x && tnn_tensor_src(product, 1) == w);
    CHECK(!tnn_tensor_src(product, 2) && !tnn_tensor_src(w, 0));
    CHECK(tnn_tensor_flags(x) == 1 && tnn_tensor_flags(w) == 4 && tnn_tensor_flags(loss) == 26);
    const char *names[] = {tnn_tensor_op_name(w), tnn_tensor_op_name(loss), tnn_tensor_op_name(x)};
    CHECK(!strcmp(names[0], "NONE") && !strcmp(names[1], "TANH") && names[2] == names[0]);
    CHECK(tnn_tensor_op(w) == 0 && tnn_tensor_op(loss) != 0);
    CHECK(tnn_realize(s, product) == 0 && tnn_graph_n_nodes(s) == 1);
}

int main(void) {
    RUN_ON_EACH(a_walk_of_graph_a_finds_its_params);
    RUN_ON_EACH(calls_out_of_order_are_refused);
    RUN_ON_EACH(an_ffn_cache_takes_new_weights_and_shorter_sequences);
    RUN_ON_EACH(roots_run_in_the_order_in_which_they_are_added);
    RUN_ON_EACH(a_view_that_is_asked_for_again_sees_the_writes_in_between);
    RUN_ON_EACH(decoding_rebuilds_its_graph_for_every_token);
    RUN_ON_EACH(steps_that_are_nearly_alike_keep_their_own_kernels);
    RUN_ON_EACH(graph_b_updates_the_weights_that_graph_a_reads);
    RUN_ON_EACH(one_call_runs_forward_backward_and_the_step);
    RUN_ON_EACH(gradients_pass_through_views_but_not_through_a_cache);
    return summary("toy's graphs");
}
