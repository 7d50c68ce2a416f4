/* Scratch, and the many sessions that toy moves values through. */
#include <pthread.h>

#include "toy.h"

/* 2 * value, in a session that is left open. */
static tnn_session *doubled(double value) {
    tnn_session *own = tnn_session_new_on(0, 0);
    tnn_tensor *x = tnn_input_2d_f32(own, 1, 2), *y = tnn_matmul(own, x, x);
    CHECK(tnn_realize(own, y) == 0 && tnn_scratch_get(own, 0) == 0 && tnn_scratch_get(own, 1) == 0);
    tnn_scratch_set(own, 0, sqrt(value)), tnn_scratch_set(own, 1, -sqrt(value));
    CHECK(tnn_upload(own, x) == 0 && tnn_compute(own) == 0 && tnn_download(own, y) == 0);
    return own;
}

static void each_op_can_have_a_session_whether_or_not_it_is_freed(void) {
    tnn_session *kept[300];
    for (int i = 0; i < 300; i++) {
        tnn_session *brief = doubled(i + 1);
        CHECK(near(tnn_scratch_get(brief, 0), 2 * i + 2, 1e-3));
        tnn_session_free(brief);
        kept[i] = doubled(i);
        REFUSED(isnan(tnn_scratch_get(brief, 0)) != 0, 1, "freed");
        tnn_scratch_set(brief, 0, 99);
    }
    for (int i = 0; i < 300; i++) CHECK(near(tnn_scratch_get(kept[i], 0), 2 * i, 1e-3));
    tnn_session *tensor = (tnn_session *)tnn_input_1d_f32(kept[0], 1);
    REFUSED(tnn_scratch_get_i32(tensor, 0), INT32_MAX, "not the handle");
    CHECK(isnan(tnn_scratch_get(NULL, 0)) && isnan(tnn_scratch_get((tnn_session *)kept, 0)));
    CHECK(isnan(tnn_scratch_sum_f32(NULL, 1)) && tnn_scratch_nan_count_f32(NULL, 1) == -1);
}

static void scratch_grows_to_fit_and_starts_as_zeros(void) {
    enum { MANY = 5000000 };
    tnn_tensor *big = tnn_input_1d_i32(s, MANY);
    CHECK(tnn_scratch_get_i32(s, MANY - 1) == 0 && tnn_scratch_get_i32(s, 1024) == 0);
    CHECK(tnn_scratch_get(s, INT32_MAX) == 0);
    for (int i = 0; i < MANY; i++) tnn_scratch_set_i32(s, i, -i);
    CHECK(tnn_upload(s, big) == 0);
    tnn_scratch_set(s, MANY - 1, 1);
    CHECK(tnn_scratch_get_i32(s, MANY - 1) == 0x3f800000 && tnn_download(s, big) == 0);
    int wrong = 0;
    for (int i = 0; i < MANY; i++) wrong += tnn_scratch_get_i32(s, i) != -i;
    CHECK(wrong == 0);
    tnn_scratch_set(s, -1, 1);
    REFUSED(isnan(tnn_scratch_get(s, -1)) != 0, 1, "negative");
}

static void integers_that_do_not_fit_are_refused(void) {
    long ids[] = {7, -8, 1L << 31};
    tnn_tensor *t = tnn_input_1d_i32_ctx(s, 3), *kept = tnn_input_1d_i32_persistent(s, 1);
    CHECK(tnn_upload_from_int_array(s, t, ids, 2) == 0 && reads(t, TNN_I32, "3: 7 -8 0"));
    REFUSED(tnn_upload_from_int_array(s, t, ids + 1, 2), TNN_ERR_ARGUMENT, "2147483648");
    CHECK(reads(t, TNN_I32, "3: 7 -8 0") && tnn_upload_from_int_array(s, kept, ids, 2) < 0);
    CHECK(tnn_upload_from_int_array(s, tnn_input_1d_f32(s, 2), ids, 2) == TNN_ERR_DTYPE);
}

static void a_strided_view_moves_its_own_values(void) {
    tnn_tensor *t = put(tnn_input_2d_f32_persistent(s, 2, 2), ": 1 2 3 4");
    tnn_tensor *column = tnn_view_2d(s, t, 1, 2, 8, 4);
    CHECK(starts_with(column, (double[]){2, 4}, 2, 0));
    tnn_scratch_set(s, 1, 9);
    CHECK(tnn_upload(s, column) == 0 && reads(t, TNN_F32, "2 2: 1 2 3 9"));
}

static void stage(const char *text) {
    literal l = parse(text);
    for (size_t i = 0; i < l.count; i++) tnn_scratch_set(s, (int)i, l.floats[i]);
}

static void scratch_has_arithmetic_of_its_own(void) {
    stage(": 3 -4 .5 nan 1e31 -inf");
    CHECK(tnn_scratch_min_f32(s, 3) == -4 && tnn_scratch_max_f32(s, 3) == 3);
    CHECK(tnn_scratch_sum_f32(s, 3) == -.5 && tnn_scratch_sum_abs_f32(s, 3) == 7.5);
    CHECK(tnn_scratch_sum_sq_f32(s, 2) == 25 && tnn_scratch_max_f32(s, -1) == 0);
    CHECK(tnn_scratch_nan_count_f32(s, 100000) == 3);

    stage(": -1 2 3 5");
    tnn_gelu_back_scratch(s, 2);
    CHECK(near(tnn_scratch_get(s, 4), 3 * (gelu(-1 + 1e-5) - gelu(-1 - 1e-5)) / 2e-5, 1e-5));
    CHECK(near(tnn_scratch_get(s, 5), 5 * (gelu(2 + 1e-5) - gelu(2 - 1e-5)) / 2e-5, 1e-5));

    /* m becomes 3 and v becomes 4, so the step is 0.1 * (3 / 0.5) / (sqrt(4 / 0.25) + 1). */
    stage(": 1 4 2 0");
    tnn_adam_step_scratch(s, 1, .1, .5, .75, 1, .5, .25);
    CHECK(near(tnn_scratch_get(s, 0), .88, 1e-6) && tnn_scratch_get(s, 1) == 4);
    CHECK(tnn_scratch_get(s, 2) == 3 && tnn_scratch_get(s, 3) == 4);
}

static void a_failed_read_leaves_nan(void) {
    tnn_tensor *x = put(tnn_input_1d_f32(s, 2), ": 1 2");
    tnn_tensor *temporary = tnn_tanh(s, x), *y = tnn_add(s, temporary, x);
    CHECK(tnn_realize(s, y) == 0 && tnn_compute(s) == 0);
    tnn_tensor *unreadable[] = {temporary, NULL, tnn_input_1d_f32(s, 2)};
    for (size_t i = 0; i < COUNT(unreadable); i++) {
        double values[] = {7, 7, 7}, row[] = {7, 7};
        CHECK(starts_with(x, (double[]){1, 2}, 2, 0) && tnn_download(s, unreadable[i]) < 0);
        CHECK(isnan(tnn_scratch_get(s, 0)) && isnan(tnn_scratch_get(s, 1 << 20)));
        CHECK(tnn_scratch_get_i32(s, 1) == INT32_MAX && isnan(tnn_scratch_max_f32(s, 2)));
        CHECK(tnn_download_to_f64_array(s, unreadable[i], values, 2) < 0);
        CHECK(isnan(values[0]) && isnan(values[1]) && values[2] == 7);
        CHECK(tnn_embed_lookup_to_doubles(s, unreadable[i], 0, row, 2) < 0 && isnan(row[1]));
    }
    stage(": 3 0");
    CHECK(tnn_upload(s, x) == 0 && reads(x, TNN_F32, "1 2: 3 0") && isnan(tnn_scratch_get(s, 2)));
    tnn_gelu_back_scratch(s, -1);
    CHECK(isnan(tnn_scratch_get(s, 0)));
}

static void results_of_a_failed_write_are_not_read(void) {
    tnn_tensor *x = put(tnn_input_1d_f32(s, 2), ": 1 2"), *y = tnn_scale(s, x, 2);
    tnn_tensor *other = put(tnn_input_1d_f32(s, 1), ": 1");
    double longer[] = {3, 4, 5};
    CHECK(tnn_realize(s, y) == 0 && tnn_upload_from_float_array(s, x, longer, 3) < 0);
    CHECK(tnn_compute(s) == 0 && tnn_upload_from_float_array(s, other, longer, 3) < 0);
    CHECK(starts_with(y, (double[]){2, 4}, 2, 0));
    CHECK(tnn_upload_from_float_array(s, x, longer, 3) < 0 && tnn_compute(s) == 0);
    REFUSED(tnn_download(s, y), TNN_ERR_STATE, "holds 2 values, not 3");
    CHECK(isnan(tnn_scratch_get(s, 0)) && starts_with(x, (double[]){1, 2}, 2, 0));
    CHECK(put(x, ": 1 2") && tnn_compute(s) == 0 && starts_with(y, (double[]){2, 4}, 2, 0));
    CHECK(tnn_upload_from_float_array(s, x, longer, 3) < 0);
    CHECK(tnn_upload_f32(s, x, (float[]){5, 6}, 2) == 0 && tnn_compute(s) == 0);
    CHECK(starts_with(y, (double[]){10, 12}, 2, 0));
}

static void results_that_lack_a_write_to_their_cache_are_not_read(void) {
    tnn_tensor *cache = tnn_input_1d_f32_persistent(s, 2), *x = put(tnn_input_1d_f32(s, 1), ": 1");
    CHECK(tnn_add_to_graph(s, tnn_cpy(s, x, tnn_view_1d(s, cache, 1, 8))) < 0);
    tnn_tensor *y = tnn_tanh(s, cache);
    CHECK(compute(y) == 0);
    REFUSED(tnn_download(s, y), TNN_ERR_STATE, "a NULL root");
    CHECK(tnn_reset_for_rebuild(s) == 0 && compute(y = tnn_tanh(s, cache)) == 0);
    CHECK(starts_with(y, (double[]){0, 0}, 2, 0));
}

/* Uses a session until it is freed, and counts the values that were not its own. */
static void *hammer(void *session) {
    size_t foreign = 0;
    for (int word = 7; word != INT32_MAX; foreign += word != 7 && word != INT32_MAX) {
        tnn_scratch_set_i32(session, 40000, 7);
        word = tnn_scratch_get_i32(session, 40000);
    }
    return (void *)foreign;
}

static void a_free_on_another_thread_reaches_no_other_session(void) {
    for (int round = 0; round < 200; round++) {
        tnn_session *old = tnn_session_new(0);
        pthread_t thread;
        void *foreign;
        CHECK(pthread_create(&thread, NULL, hammer, old) == 0);
        while (tnn_scratch_get_i32(old, 40000) != 7) {}
        tnn_session_free(old);
        tnn_session *next = tnn_session_new(0);
        CHECK(tnn_scratch_get_i32(next, 40000) == 0);
        tnn_scratch_set_i32(next, 40000, 8);
        CHECK(pthread_join(thread, &foreign) == 0 && foreign == NULL);
        CHECK(tnn_scratch_get_i32(next, 40000) == 8);
        tnn_session_free(next);
    }
}

int main(void) {
    RUN_ON_EACH(scratch_grows_to_fit_and_starts_as_zeros);
    RUN_ON_EACH(integers_that_do_not_fit_are_refused);
    RUN_ON_EACH(a_strided_view_moves_its_own_values);
    RUN_ON_EACH(scratch_has_arithmetic_of_its_own);
    RUN_ON_EACH(a_failed_read_leaves_nan);
    RUN_ON_EACH(results_of_a_failed_write_are_not_read);
    RUN_ON_EACH(results_that_lack_a_write_to_their_cache_are_not_read);
    RUN(each_op_can_have_a_session_whether_or_not_it_is_freed);
    RUN(a_free_on_another_thread_reaches_no_other_session);
    return summary("toy's scratch");
}
