/* The C interface as a C program meets it: handles, pointers, codes and messages. */
#include "check.h"

static tnn_tensor *matrix(tnn_session *s, int rows, int cols, const float *values) {
    tnn_tensor *t = tnn_input_2d_f32(s, rows, cols);
    CHECK(tnn_upload_f32(s, t, values, (size_t)(rows * cols)) == 0);
    return t;
}

static int holds(tnn_session *s, tnn_tensor *t, const float *expected, size_t count) {
    float values[8];
    return tnn_download_f32(s, t, values, count) == 0 &&
           memcmp(values, expected, count * sizeof *values) == 0;
}

static void a_null_handle_with_no_earlier_failure_gets_a_message(void) {
    CHECK(strcmp(tnn_last_error(), "") == 0);
    tnn_session_free(NULL);
    tnn_plan_free(NULL);
    CHECK(strcmp(tnn_last_error(), "") == 0);
    REFUSED(tnn_compute(NULL), TNN_ERR_HANDLE, "NULL");
}

static void back_ends_are_listed_and_opened_by_name(void) {
    const char *kinds[] = {"cpu", "ref"};
    CHECK(tnn_backend_count() == 2);
    for (size_t i = 0; i < 2; i++) {
        tnn_session *listed = tnn_session_open(tnn_backend_name_at(i));
        tnn_session *lower = tnn_session_open(kinds[i]);
        CHECK(strcmp(tnn_backend_name(listed), kinds[i]) == 0);
        CHECK(strcmp(tnn_backend_name(lower), kinds[i]) == 0);
        tnn_session_free(listed);
        tnn_session_free(lower);
    }
    REFUSED(tnn_backend_name_at(2), NULL, "count is 2");
    REFUSED(tnn_session_open("cuda:0"), NULL, "CPU, REF");
    REFUSED(tnn_session_open("\xff"), NULL, "no back end");
    REFUSED(tnn_session_open(NULL), NULL, "NULL");
    REFUSED(tnn_session_new(-1), NULL, "kind -1");

    tnn_session *fallback = tnn_session_new(1);
    CHECK(strcmp(tnn_backend_name(fallback), "cpu") == 0 && strstr(tnn_last_error(), "CUDA"));
    tnn_session_free(fallback);
    /* These tests are shown no GPU, even on a Mac. */
    fallback = tnn_session_new(2);
    CHECK(strcmp(tnn_backend_name(fallback), "cpu") == 0 && strstr(tnn_last_error(), "METAL0"));
    tnn_session_free(fallback);
}

static void matmul_transposes_its_weights_and_mm_does_not(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *w = matrix(s, 2, 2, (float[]){1, 2, 3, 4}), *x = matrix(s, 1, 2, (float[]){1, 10});
    tnn_tensor *roots[] = {tnn_matmul(s, w, x), tnn_mm(s, x, w)};
    tnn_plan *both = tnn_plan_new(s, roots, 2);
    CHECK(tnn_plan_run(both) == 0);
    CHECK(holds(s, roots[0], (float[]){21, 43}, 2) && holds(s, roots[1], (float[]){31, 42}, 2));
    REFUSED(tnn_compute(s), TNN_ERR_STATE, "realize");

    tnn_plan_free(both);
    REFUSED(tnn_plan_run(both), TNN_ERR_HANDLE, "freed");
    tnn_tensor *sum = tnn_add(s, tnn_stored(s, roots[0]), x);
    CHECK(tnn_upload_f32(s, x, (float[]){0, 1}, 2) == 0);
    CHECK(tnn_realize(s, sum) == 0 && tnn_compute(s) == 0 && holds(s, sum, (float[]){21, 44}, 2));
    tnn_session_free(s);
}

static void a_chain_keeps_its_first_message(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *w = tnn_input_2d_f32(s, 2, 3), *x = tnn_input_2d_f32(s, 2, 4);
    CHECK(tnn_tensor_set_name(w, "w1") == 0);
    tnn_tensor *out = tnn_matmul(s, w, tnn_gelu(s, tnn_matmul(s, w, x)));
    REFUSED(tnn_set_output(out), TNN_ERR_HANDLE, "'w1' [2, 3]");
    REFUSED(tnn_plan_run(tnn_plan_new(s, &out, 1)), TNN_ERR_HANDLE, "[2, 4]");
    REFUSED(tnn_realize(s, out), TNN_ERR_HANDLE, "matmul");
    CHECK(tnn_realize(s, tnn_gelu(s, x)) == 0);
    tnn_session_free(s);
}

static void dead_foreign_and_false_handles_are_errors(void) {
    tnn_session *old = tnn_session_new(0), *other = tnn_session_new(0);
    tnn_tensor *old_x = tnn_input_2d_f32(old, 1, 1), *foreign = tnn_input_2d_f32(other, 1, 1);
    tnn_plan *old_plan = tnn_plan_new(old, &old_x, 1);
    tnn_session_free(old);

    /* This session takes the freed one's place, and builds the same things. */
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = matrix(s, 1, 1, (float[]){20});
    tnn_plan *plan = tnn_plan_new(s, &x, 1);
    tnn_session_free(old);
    tnn_plan_free(old_plan);
    REFUSED(tnn_compute(old), TNN_ERR_HANDLE, "freed");
    REFUSED(tnn_set_output(old_x), TNN_ERR_HANDLE, "freed");
    REFUSED(tnn_gelu(s, old_x), NULL, "freed");
    REFUSED(tnn_plan_run(old_plan), TNN_ERR_HANDLE, "freed");
    REFUSED(tnn_add(s, x, foreign), NULL, "another session");
    REFUSED(tnn_compute((tnn_session *)x), TNN_ERR_HANDLE, "not the handle of a session");
    REFUSED(tnn_set_output((tnn_tensor *)plan), TNN_ERR_HANDLE, "not the handle of a tensor");
    REFUSED(tnn_plan_run((tnn_plan *)&x), TNN_ERR_HANDLE, "not the handle of a plan");
    for (int bit = 8; bit < 64; bit++) {
        tnn_tensor *mangled = (tnn_tensor *)((uintptr_t)x ^ (uintptr_t)1 << bit);
        CHECK(tnn_gelu(s, mangled) == NULL);
    }
    CHECK(tnn_plan_run(plan) == 0);

    tnn_tensor *w = tnn_weight_nd(s, TNN_F32, NULL, 0);
    CHECK(tnn_session_reset(s) == 0 && holds(s, w, (float[]){0}, 1));
    REFUSED(tnn_set_output(x), TNN_ERR_HANDLE, "reset");
    tnn_session_free(s);
    tnn_session_free(other);
}

static void many_sessions_live_side_by_side(void) {
    enum { COUNT = 3000 };
    static tnn_session *sessions[COUNT];
    static tnn_tensor *tensors[COUNT];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT; i++) {
            tensors[i] = matrix(sessions[i] = tnn_session_new(0), 1, 1, (float[]){(float)i});
        }
        for (int i = 0; i < COUNT; i++) {
            CHECK(holds(sessions[i], tensors[i], (float[]){(float)i}, 1));
            tnn_session_free(sessions[i]);
        }
    }
}

static void bad_shapes_and_pointers_are_refused(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = matrix(s, 1, 2, (float[]){1, 2});
    int64_t shape[TNN_MAX_RANK] = {2, -3}, huge[] = {INT64_MAX, INT64_MAX};
    float values[2];
    REFUSED(tnn_input_nd(s, TNN_F32, shape, 2), NULL, "negative");
    REFUSED(tnn_input_nd(s, TNN_F32, shape, SIZE_MAX), NULL, "at most 8");
    REFUSED(tnn_weight_nd(s, TNN_F32, NULL, 1), NULL, "NULL");
    REFUSED(tnn_input_2d(s, 77, 1, 1), NULL, "77");
    REFUSED(tnn_input_2d_f32(s, 0, 1), NULL, "at least 1");
    REFUSED(tnn_resize_2d(s, x, -1, 2), TNN_ERR_SHAPE, "-1 rows");
    REFUSED(tnn_resize_nd(s, x, huge, 2), TNN_ERR_MEMORY, "too large");
    REFUSED(tnn_upload_f32(s, x, NULL, 2), TNN_ERR_ARGUMENT, "NULL");
    REFUSED(tnn_upload_f32(s, x, values, SIZE_MAX), TNN_ERR_SHAPE, "holds 2");
    REFUSED(tnn_download_f32(s, x, values, 1), TNN_ERR_SHAPE, "holds 2");
    REFUSED(tnn_download_i32(s, x, (int32_t[2]){0}, 2), TNN_ERR_DTYPE, "float32");
    REFUSED(tnn_tensor_set(x, values, SIZE_MAX, 4), TNN_ERR_ARGUMENT, "past the end");
    REFUSED(tnn_tensor_get(x, values, 0, SIZE_MAX), TNN_ERR_ARGUMENT, "length");
    REFUSED(tnn_tensor_get(x, NULL, 0, 4), TNN_ERR_ARGUMENT, "NULL");
    REFUSED(tnn_tensor_shape(x, shape, 1), TNN_ERR_ARGUMENT, "capacity of 2");
    REFUSED(tnn_plan_new(s, NULL, 1), NULL, "NULL");
    REFUSED(tnn_plan_new(s, &x, 0), NULL, "at least 1");
    REFUSED(tnn_session_stat(s, 99), TNN_ERR_ARGUMENT, "99");
    CHECK(holds(s, x, (float[]){1, 2}, 2));
    tnn_session_free(s);
}

static void integers_and_byte_ranges_round_trip(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *t = tnn_input_nd(s, TNN_I32, (int64_t[]){1, 3, 1}, 3);
    int32_t values[3], last = 0;
    CHECK(tnn_tensor_dtype(t) == TNN_I32);
    CHECK(tnn_upload_i32(s, t, (int32_t[]){1, 2, INT32_MIN}, 3) == 0);
    CHECK(tnn_tensor_set(t, &(int32_t){-5}, 4, 4) == 0 && tnn_tensor_get(t, &last, 8, 4) == 0);
    CHECK(tnn_download_i32(s, t, values, 3) == 0);
    CHECK(values[0] == 1 && values[1] == -5 && last == INT32_MIN);
    tnn_session_free(s);
}

static void shapes_follow_a_resize_and_the_cache_counts(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = tnn_input_2d_f32(s, 1, 16), *y = tnn_softmax(s, tnn_gelu(s, x));
    int64_t shape[TNN_MAX_RANK];
    CHECK(tnn_session_set_plan_capacity(s, 2) == 0);
    for (int64_t rows = 1; rows <= 3; rows++) {
        CHECK(tnn_resize_nd(s, x, (int64_t[]){rows, 1, 16}, 3) == 0);
        CHECK(tnn_tensor_shape(y, shape, TNN_MAX_RANK) == 3 && shape[0] == rows && shape[2] == 16);
        CHECK(tnn_realize(s, y) == 0);
    }
    CHECK(tnn_realize(s, y) == 0);
    CHECK(tnn_session_stat(s, TNN_STAT_HITS) == 1 && tnn_session_stat(s, TNN_STAT_MISSES) == 3);
    CHECK(tnn_session_stat(s, TNN_STAT_PLANS) == 2);
    CHECK(tnn_session_stat(s, TNN_STAT_ARENA_BYTES) == 192);
    CHECK(tnn_session_stat(s, TNN_STAT_BYTES) == 3 * 192);
    tnn_session_free(s);
}

int main(void) {
    RUN(a_null_handle_with_no_earlier_failure_gets_a_message);
    RUN(back_ends_are_listed_and_opened_by_name);
    RUN(matmul_transposes_its_weights_and_mm_does_not);
    RUN(a_chain_keeps_its_first_message);
    RUN(dead_foreign_and_false_handles_are_errors);
    RUN(many_sessions_live_side_by_side);
    RUN(bad_shapes_and_pointers_are_refused);
    RUN(integers_and_byte_ranges_round_trip);
    RUN(shapes_follow_a_resize_and_the_cache_counts);
    return summary("api");
}
