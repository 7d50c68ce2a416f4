/* Gradients, losses, dropout and optimizers. Expected values are worked out by hand. */
#include "values.h"

static tnn_tensor *weight(const char *text) {
    literal l = parse(text);
    tnn_tensor *t = tnn_weight_nd(s, TNN_F32, l.shape, l.rank);
    CHECK(tnn_upload_f32(s, t, l.floats, l.count) == 0);
    return t;
}

static tnn_tensor *total(tnn_tensor *x) { return tnn_sum_nd(s, x, NULL, 0, 0); }

/* A loss whose gradient is x itself. */
static tnn_tensor *half_square(tnn_tensor *x) { return tnn_scale(s, total(tnn_mul(s, x, x)), 0.5); }

#define HOLDS(t, text) CHECK(reads(t, TNN_F32, text))

static void gradients_follow_the_seed_and_stop_at_a_detach(void) {
    tnn_tensor *x[2] = {floats("2: 1 2"), floats("2: 3 5")}, *d[2];
    tnn_tensor *product = tnn_mul(s, x[0], x[1]);
    CHECK(tnn_grad(s, total(product), x, 2, d) == 0);
    FLOATS(d[0], "2: 3 5");
    FLOATS(d[1], "2: 1 2");
    CHECK(tnn_grad_with(s, product, floats("2: 10 -1"), x, 1, d, 0) == 0);
    FLOATS(d[0], "2: 30 -5");
    CHECK(tnn_grad(s, total(tnn_mul(s, x[0], tnn_detach(s, x[0]))), x, 1, x) == 0);
    FLOATS(x[0], "2: 1 2");
}

static void a_refused_gradient_leaves_null_and_says_why(void) {
    tnn_tensor *x = floats("2: 1 2"), *unused = floats("2: 3 4"), *loss = total(x), *d = x;
    REFUSED(tnn_grad(s, loss, &unused, 1, &d), TNN_ERR_ARGUMENT, "depend");
    REFUSED(tnn_realize(s, d), TNN_ERR_HANDLE, "depend");
    REFUSED(tnn_grad(s, x, &x, 1, &d), TNN_ERR_SHAPE, "[2]");
    REFUSED(tnn_grad_with(s, x, floats("3: 1 2 3"), &x, 1, &d, 0), TNN_ERR_SHAPE, "[3]");
    REFUSED(tnn_grad_with(s, loss, TNN_NONE, &x, 1, &d, 2), TNN_ERR_ARGUMENT, "TNN_STORED");
    REFUSED(tnn_grad(s, loss, NULL, 1, &d), TNN_ERR_ARGUMENT, "wanted is NULL");
    REFUSED(tnn_grad(s, loss, &x, 1, NULL), TNN_ERR_ARGUMENT, "gradients is NULL");
    CHECK(tnn_grad_with(s, loss, NULL, &x, 1, &d, 0) == TNN_ERR_HANDLE);
    CHECK(tnn_grad(s, loss, &x, 1, &d) == 0);
    FLOATS(d, "2: 1 1");
}

enum { T = 3, D_MODEL = 4, D_FF = 5, H = 0, W1, W2 };

/* The sum of out * d_out, in double. The weights are laid out as tnn_matmul takes them. */
static double ffn_loss(double given[3][MOST], const float *d_out, int rows) {
    double sum = 0;
    for (int t = 0; t < rows; t++) {
        for (int f = 0; f < D_FF; f++) {
            double x = 0, d_hidden = 0;
            for (int m = 0; m < D_MODEL; m++) {
                x += given[H][t * D_MODEL + m] * given[W1][f * D_MODEL + m];
                d_hidden += d_out[t * D_MODEL + m] * given[W2][m * D_FF + f];
            }
            sum += d_hidden * x / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)));
        }
    }
    return sum;
}

static void an_ffn_block_has_a_backward_plan_over_its_pinned_values(void) {
    tnn_tensor *x[3] = {tnn_input_2d_f32(s, T, D_MODEL), tnn_input_2d_f32(s, D_FF, D_MODEL),
                        tnn_input_2d_f32(s, D_MODEL, D_FF)};
    tnn_tensor *d_out = tnn_input_2d_f32(s, T, D_MODEL), *d[3];
    tnn_tensor *out = tnn_matmul(s, x[W2], tnn_gelu(s, tnn_matmul(s, x[W1], x[H])));
    CHECK(tnn_grad_with(s, out, d_out, x, 3, d, TNN_STORED) == 0);
    tnn_plan *forward = tnn_plan_new(s, &out, 1), *backward = tnn_plan_new(s, d, 3);

    for (int rows = T; rows > 0; rows--) {
        const int counts[3] = {rows * D_MODEL, D_FF * D_MODEL, D_MODEL * D_FF};
        double given[3][MOST];
        float values[MOST], seed[MOST];
        CHECK(tnn_resize_2d(s, x[H], rows, D_MODEL) + tnn_resize_2d(s, d_out, rows, D_MODEL) == 0);
        for (int i = 0; i < 3; i++) {
            for (int j = 0; j < counts[i]; j++) given[i][j] = values[j] = sinf(rows + i + j * j);
            CHECK(tnn_upload_f32(s, x[i], values, counts[i]) == 0);
        }
        for (int j = 0; j < counts[H]; j++) seed[j] = cosf(3 * j);
        CHECK(tnn_upload_f32(s, d_out, seed, counts[H]) == 0);
        CHECK(tnn_plan_run(backward) == TNN_ERR_STATE); /* It computes nothing of the forward. */
        CHECK(tnn_plan_run(forward) == 0 && tnn_plan_run(backward) == 0);

        for (int i = 0; i < 3; i++) {
            CHECK(tnn_download_f32(s, d[i], values, counts[i]) == 0);
            for (int j = 0; j < counts[i]; j++) {
                given[i][j] += 1e-5;
                double above = ffn_loss(given, seed, rows);
                given[i][j] -= 2e-5;
                CHECK(fabs((above - ffn_loss(given, seed, rows)) / 2e-5 - values[j]) < 2e-5);
                given[i][j] += 1e-5;
            }
        }
    }
    CHECK(tnn_tensor_set(x[W2], &(float){1}, 0, sizeof(float)) == 0);
    REFUSED(tnn_plan_run(backward), TNN_ERR_STATE, "written since");
}

static void losses_are_reduced_as_asked(void) {
    /* The softmax of each row is [1/4, 3/4]. */
    tnn_tensor *logits = floats("3 2: 0 1.098612 1 2.098612 0 1.098612");
    tnn_tensor *classes = integers("3: 0 1 -100"), *x = floats("2: 0 2"), *y = floats("2: 1 0");
    FLOATS(tnn_cross_entropy(s, logits, classes, TNN_AUTO, TNN_REDUCE_NONE),
           "3: 1.386294 0.287682 0");
    FLOATS(tnn_cross_entropy(s, logits, classes, TNN_AUTO, TNN_REDUCE_MEAN), ": 0.836988");
    FLOATS(tnn_cross_entropy(s, logits, integers("3: 0 1 0"), 1, TNN_REDUCE_SUM), ": 2.772589");
    FLOATS(tnn_cross_entropy(s, logits, floats("3 2: 1 0 0 1 0.5 0.5"), TNN_AUTO, TNN_REDUCE_NONE),
           "3: 1.386294 0.287682 0.836988");
    FLOATS(tnn_mse_loss(s, x, y, TNN_REDUCE_MEAN), ": 2.5");
    FLOATS(tnn_binary_cross_entropy_with_logits(s, x, y, TNN_REDUCE_NONE), "2: 0.693147 2.126928");
    REFUSED(tnn_mse_loss(s, x, y, 4), NULL, "TNN_REDUCE_");
    REFUSED(tnn_mse_loss(s, x, floats("2 1: 1 0"), TNN_REDUCE_SUM), NULL, "[2, 1]");
    REFUSED(tnn_cross_entropy(s, logits, classes, INT64_MAX, TNN_REDUCE_SUM), NULL, "int32");
    CHECK(compute(tnn_cross_entropy(s, logits, classes, -1, TNN_REDUCE_SUM)) == TNN_ERR_ARGUMENT);
}

static void clipping_scales_all_gradients_alike(void) {
    tnn_tensor *d[2] = {floats("2: 3 4"), floats(": 12")}, *same[2];
    FLOATS(tnn_global_norm(s, d, 2), ": 13");
    REFUSED(tnn_clip_grad_norm(s, d, 2, 0, same), TNN_ERR_ARGUMENT, "positive");
    CHECK(tnn_clip_grad_norm(s, d, 2, 14, same) == 0 && tnn_clip_grad_norm(s, d, 2, 6.5, d) == 0);
    FLOATS(same[0], "2: 3 4");
    FLOATS(d[0], "2: 1.5 2");
    FLOATS(d[1], ": 6");
}

static void dropout_differs_on_each_run_and_repeats_after_a_reseed(void) {
    enum { N = 4000 };
    static float masks[3][N];
    tnn_generator *g = tnn_generator_new(7);
    tnn_tensor *x = tnn_input_2d_f32(s, 1, N), *y = tnn_dropout(s, x, 0.75, g);
    for (int i = 0; i < N; i++) masks[0][i] = 1;
    CHECK(tnn_upload_f32(s, x, masks[0], N) == 0 && tnn_realize(s, y) == 0);
    REFUSED(tnn_dropout(s, x, 1.5, g), NULL, "1.5");
    for (int run = 0; run < 3; run++) {
        if (run == 2) CHECK(tnn_generator_reseed(g, 7) == 0), tnn_generator_free(g);
        CHECK(tnn_compute(s) == 0 && tnn_download_f32(s, y, masks[run], N) == 0);
    }
    int kept = 0, dropped = 0;
    for (int i = 0; i < N; i++) kept += masks[0][i] == 4, dropped += masks[0][i] == 0;
    CHECK(kept + dropped == N && abs(kept - N / 4) < 120);
    CHECK(memcmp(masks[0], masks[1], sizeof *masks) && !memcmp(masks[0], masks[2], sizeof *masks));
    REFUSED(tnn_dropout(s, x, 0.5, g), NULL, "generator was freed");
}

static void sgd_has_momentum_and_a_learning_rate_that_is_data(void) {
    tnn_tensor *w = weight("2: 1 -2"), *loss = half_square(w);
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, &w, 1, 0.5, 0.25, 0, 0);
    tnn_tensor *step = tnn_optimizer_minimize(o, loss);
    CHECK(tnn_set_output(loss) == 0);
    INTEGERS(step, ": 1");
    HOLDS(loss, ": 2.5");
    HOLDS(w, "2: 0.5 -1");
    CHECK(tnn_optimizer_set_lr(o, 2) == 0 && tnn_optimizer_lr(o) == 2 && tnn_compute(s) == 0);
    HOLDS(w, "2: -1 2"); /* The velocity is 0.25 * 1 + 0.5. */
    CHECK(tnn_optimizer_steps(o) == 2 && tnn_session_stat(s, TNN_STAT_MISSES) == 1);
    tnn_optimizer_free(o);
    CHECK(tnn_compute(s) == 0 && reads(step, TNN_I32, ": 3"));
}

static void given_gradients_are_clipped_and_decay_can_be_skipped(void) {
    tnn_tensor *w[2] = {weight(": 2"), weight(": 1")}, *d[2] = {floats(": 6"), floats(": 8")};
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, w, 2, 0.1, 0.5, 1, TNN_NESTEROV);
    CHECK(tnn_optimizer_set_max_norm(o, 5) == 0 && tnn_optimizer_skip_decay(o, w[1]) == 0);
    INTEGERS(tnn_optimizer_apply(o, d, 2), ": 1");
    HOLDS(w[0], ": 1.25"); /* 2 - 0.1 * 1.5 * (3 + 2) */
    HOLDS(w[1], ": 0.4"); /* 1 - 0.1 * 1.5 * 4 */
    tnn_optimizer_free(o);
}

static void adamw_follows_its_formula(void) {
    double want = 3, mean = 0, square = 0;
    float got;
    tnn_tensor *w = weight(": 3");
    tnn_optimizer *o = tnn_optimizer_new_adamw(s, &w, 1, 0.3, 0.8, 0.6, 0.5, 0.1);
    CHECK(tnn_realize(s, tnn_optimizer_minimize(o, half_square(w))) == 0);
    for (int t = 1; t <= 10; t++) {
        mean = 0.8 * mean + 0.2 * want, square = 0.6 * square + 0.4 * want * want;
        double spread = sqrt(square / (1 - pow(0.6, t))) + 0.5;
        want -= 0.3 * (0.1 * want + mean / (1 - pow(0.8, t)) / spread);
        CHECK(tnn_compute(s) == 0 && tnn_download_f32(s, w, &got, 1) == 0);
        CHECK(fabs(got - want) < 1e-5);
    }
    tnn_optimizer_free(o);
}

/* Half a square has the weight as its gradient, and a decay of 1 doubles that. */
static void adam_and_rmsprop_take_their_settings_in_order(void) {
    tnn_tensor *w = weight(": 2"), *v = weight(": 2");
    tnn_optimizer *adam = tnn_optimizer_new_adam(s, &w, 1, 0.5, 0.8, 0.6, 1, 1);
    INTEGERS(tnn_optimizer_minimize(adam, half_square(w)), ": 1");
    HOLDS(w, ": 1.6"); /* 2 - 0.5 * 4 / (4 + 1) */
    tnn_optimizer *rmsprop = tnn_optimizer_new_rmsprop(s, &v, 1, 0.5, 0.5, 3, 1, 0.9, TNN_CENTERED);
    INTEGERS(tnn_optimizer_minimize(rmsprop, half_square(v)), ": 1");
    HOLDS(v, ": 1.6"); /* 2 - 0.5 * 4 / (sqrt(8 - 2 * 2) + 3) */
    tnn_optimizer_free(adam);
    tnn_optimizer_free(rmsprop);
}

static void accumulated_gradients_are_one_array_that_can_be_written(void) {
    float sums[3];
    tnn_tensor *w[2] = {weight("2: 1 2"), weight(": 3")};
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, w, 2, 0.25, 0, 0, 0);
    tnn_tensor *add = tnn_optimizer_accumulate(o, tnn_add(s, half_square(w[0]), half_square(w[1])));
    tnn_array_free(tnn_optimizer_gradients(o)); /* That ends the handle alone. */
    tnn_array *all = tnn_optimizer_gradients(o);
    CHECK(compute(add) == 0 && tnn_compute(s) == 0 && tnn_optimizer_steps(o) == 0);
    CHECK(tnn_array_nbytes(all) == sizeof sums && tnn_array_get(all, sums, 0, sizeof sums) == 0);
    CHECK(sums[0] == 2 && sums[1] == 4 && sums[2] == 6);
    CHECK(tnn_array_set(all, &(float){-8}, 2 * sizeof(float), sizeof(float)) == 0);
    INTEGERS(tnn_optimizer_step(o), ": 1");
    HOLDS(w[0], "2: 0.5 1");
    HOLDS(w[1], ": 5");
    tnn_optimizer_free(o);
    CHECK(tnn_array_get(all, sums, 0, sizeof sums) == 0 && !sums[0] && !sums[1] && !sums[2]);
    tnn_array_free(all);
}

static void bad_settings_are_refused_and_the_optimizer_goes_on(void) {
    tnn_tensor *w = weight(": 1"), *loss = half_square(w), *twice[2] = {w, w};
    REFUSED(tnn_optimizer_new_sgd(s, &w, 0, 1, 0, 0, 0), NULL, "nothing to train");
    REFUSED(tnn_optimizer_new_sgd(s, NULL, 1, 1, 0, 0, 0), NULL, "weights is NULL");
    REFUSED(tnn_optimizer_new_sgd(s, &loss, 1, 1, 0, 0, 0), NULL, "not a weight");
    REFUSED(tnn_optimizer_new_sgd(s, twice, 2, 1, 0, 0, 0), NULL, "twice");
    REFUSED(tnn_optimizer_new_sgd(s, &w, 1, 1, 0, 0, TNN_NESTEROV), NULL, "momentum");
    REFUSED(tnn_optimizer_new_sgd(s, &w, 1, 1, 0, 0, 2), NULL, "TNN_NESTEROV");
    REFUSED(tnn_optimizer_new_adamw(s, &w, 1, 1, 0.9, 1, 1e-8, 0), NULL, "betas");
    REFUSED(tnn_optimizer_new_adamw(s, &w, 1, NAN, 0.9, 0.9, 1e-8, 0), NULL, "lr is NaN");
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, &w, 1, 0.5, 0, 0, 0);
    REFUSED(tnn_optimizer_set_lr(o, -1), TNN_ERR_ARGUMENT, "lr is -1");
    REFUSED(tnn_optimizer_set_max_norm(o, NAN), TNN_ERR_ARGUMENT, "max_norm");
    REFUSED(tnn_optimizer_skip_decay(o, loss), TNN_ERR_ARGUMENT, "one of its weights");
    REFUSED(tnn_optimizer_apply(o, twice, 2), NULL, "2 gradients");
    INTEGERS(tnn_optimizer_minimize(o, loss), ": 1");
    HOLDS(w, ": 0.5");
    tnn_optimizer_free(o);
}

static void an_optimizer_outlives_a_reset_and_knows_dead_handles(void) {
    tnn_session *other = tnn_session_new(0);
    tnn_tensor *w = weight(": 1"), *foreign = tnn_weight_nd(other, TNN_F32, NULL, 0);
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, &w, 1, 0.5, 0, 0, 0);
    tnn_optimizer *orphan = tnn_optimizer_new_sgd(other, &foreign, 1, 0.5, 0, 0, 0);
    for (int round = 0; round < 2; round++) {
        CHECK(compute(tnn_optimizer_minimize(o, half_square(w))) == 0 && tnn_session_reset(s) == 0);
    }
    HOLDS(w, ": 0.25");
    REFUSED(tnn_optimizer_minimize(o, foreign), NULL, "another session");
    REFUSED(tnn_optimizer_new_sgd(s, &foreign, 1, 1, 0, 0, 0), NULL, "another session");
    tnn_session_free(other);
    REFUSED(tnn_optimizer_step(orphan), NULL, "session was freed");
    REFUSED(tnn_optimizer_steps((tnn_optimizer *)s), TNN_ERR_HANDLE, "of an optimizer");
    REFUSED(tnn_generator_reseed((tnn_generator *)o, 1), TNN_ERR_HANDLE, "of a generator");
    tnn_optimizer_free(o), tnn_optimizer_free(orphan), tnn_optimizer_free(o);
    tnn_optimizer_free(NULL), tnn_generator_free(NULL);
    REFUSED(tnn_optimizer_lr(o), TNN_ERR_HANDLE, "optimizer was freed");
    REFUSED(tnn_optimizer_gradients(NULL), NULL, "optimizer was freed");
}

static void stored_gradients_notice_a_write_to_borrowed_bytes(void) {
    static float bytes[2];
    bytes[0] = 2;
    tnn_session *host = tnn_session_new(0);
    tnn_buffer *buffer = tnn_buffer_borrow(bytes, sizeof bytes, 0, NULL, NULL);
    tnn_tensor *w = tnn_weight_nd(host, TNN_F32, NULL, 0), *loss = tnn_mul(host, w, w), *slope;
    CHECK(tnn_tensor_place(w, buffer, 0) == 0);
    CHECK(tnn_grad_with(host, loss, TNN_NONE, &w, 1, &slope, TNN_STORED) == 0);
    tnn_plan *forward = tnn_plan_new(host, &loss, 1), *backward = tnn_plan_new(host, &slope, 1);
    CHECK(tnn_plan_run(forward) == 0);
    bytes[1]++;
    CHECK(tnn_plan_run(backward) == 0);
    bytes[0]++;
    REFUSED(tnn_plan_run(backward), TNN_ERR_STATE, "run the forward plan first");
    float value;
    CHECK(tnn_plan_run(forward) == 0 && tnn_plan_run(backward) == 0);
    CHECK(tnn_download_f32(host, slope, &value, 1) == 0 && value == 6);
    tnn_session_free(host), tnn_buffer_free(buffer);
}

/* Another rank has reached the second weight, with a gradient of zero. None has the third. */
static void a_step_decays_only_the_weights_that_were_reached(void) {
    tnn_tensor *weights[] = {floats(": 8"), floats(": 8"), floats(": 8")};
    tnn_optimizer *sgd = tnn_optimizer_new_sgd(s, weights, 3, 0.5, 0, 1, 0);
    tnn_array *reached = tnn_optimizer_reached(sgd);
    float counts[3];
    CHECK(tnn_realize(s, tnn_optimizer_accumulate(sgd, tnn_scale(s, weights[0], 0))) == 0);
    CHECK(tnn_compute(s) == 0 && tnn_array_get(reached, counts, 0, sizeof counts) == 0);
    CHECK(counts[0] == 1 && counts[1] == 0 && counts[2] == 0);
    CHECK(tnn_array_set(reached, counts, 4, 4) == 0);
    CHECK(tnn_realize(s, tnn_optimizer_step(sgd)) == 0 && !tnn_compute(s) && !tnn_compute(s));
    CHECK(reads(weights[0], TNN_F32, ": 4") && reads(weights[1], TNN_F32, ": 4"));
    CHECK(reads(weights[2], TNN_F32, ": 8") && tnn_optimizer_steps(sgd) == 2);
    tnn_array_free(reached), tnn_optimizer_free(sgd);
}

static void parameter_groups_keep_their_own_settings_and_rates(void) {
    tnn_tensor *w[3] = {weight(": 8"), weight(": 8"), weight(": 8")};
    tnn_optimizer *parts[] = {tnn_optimizer_new_sgd(s, w, 1, 0.5, 0, 0, 0),
                              tnn_optimizer_new_sgd(s, w + 1, 2, 0.25, 0, 1, 0)};
    CHECK(tnn_optimizer_skip_decay(parts[1], w[2]) == 0);
    tnn_optimizer *sgd = tnn_optimizer_new_groups(parts, 2);
    tnn_tensor *loss = half_square(tnn_stack_nd(s, w, 3, 0));
    CHECK(compute(tnn_optimizer_minimize(sgd, loss)) == 0);
    CHECK(reads(w[0], TNN_F32, ": 4") && reads(w[1], TNN_F32, ": 4") && reads(w[2], TNN_F32, ": 6"));

    double rates[3];
    CHECK(tnn_optimizer_group_lrs(sgd, rates, 3) == 2 && rates[0] == 0.5 && rates[1] == 0.25);
    REFUSED(tnn_optimizer_set_lr(sgd, 1), TNN_ERR_STATE, "different rates");
    REFUSED(tnn_optimizer_set_group_lrs(sgd, rates, 1), TNN_ERR_ARGUMENT, "1 rates for 2 groups");
    REFUSED(tnn_optimizer_group_lrs(sgd, rates, 1), TNN_ERR_ARGUMENT, "capacity");
    CHECK(tnn_optimizer_set_group_lrs(sgd, (double[]){0, 0.125}, 2) == 0 && tnn_compute(s) == 0);
    CHECK(reads(w[0], TNN_F32, ": 4") && reads(w[1], TNN_F32, ": 3") && reads(w[2], TNN_F32, ": 5.25"));

    tnn_optimizer *adam = tnn_optimizer_new_adam(s, w, 1, 1, 0.9, 0.999, 1e-8, 0);
    REFUSED(tnn_optimizer_new_groups((tnn_optimizer *[]){adam, parts[1]}, 2), NULL, "one kind");
    REFUSED(tnn_optimizer_new_groups((tnn_optimizer *[]){adam, adam}, 2), NULL, "given twice");
    REFUSED(tnn_optimizer_new_groups(&sgd, 1), NULL, "has made steps");
    REFUSED(tnn_optimizer_new_groups(NULL, 0), NULL, "nothing to train");
    tnn_optimizer_free(parts[0]), tnn_optimizer_free(parts[1]);
    tnn_optimizer_free(sgd), tnn_optimizer_free(adam);
}

int main(void) {
    RUN(stored_gradients_notice_a_write_to_borrowed_bytes);
    RUN_ON_EACH(a_step_decays_only_the_weights_that_were_reached);
    RUN_ON_EACH(gradients_follow_the_seed_and_stop_at_a_detach);
    RUN_ON_EACH(a_refused_gradient_leaves_null_and_says_why);
    RUN_ON_EACH(an_ffn_block_has_a_backward_plan_over_its_pinned_values);
    RUN_ON_EACH(losses_are_reduced_as_asked);
    RUN_ON_EACH(clipping_scales_all_gradients_alike);
    RUN_ON_EACH(dropout_differs_on_each_run_and_repeats_after_a_reseed);
    RUN_ON_EACH(sgd_has_momentum_and_a_learning_rate_that_is_data);
    RUN_ON_EACH(given_gradients_are_clipped_and_decay_can_be_skipped);
    RUN_ON_EACH(parameter_groups_keep_their_own_settings_and_rates);
    RUN_ON_EACH(adamw_follows_its_formula);
    RUN_ON_EACH(adam_and_rmsprop_take_their_settings_in_order);
    RUN_ON_EACH(accumulated_gradients_are_one_array_that_can_be_written);
    RUN_ON_EACH(bad_settings_are_refused_and_the_optimizer_goes_on);
    RUN_ON_EACH(an_optimizer_outlives_a_reset_and_knows_dead_handles);
    return summary("training");
}
