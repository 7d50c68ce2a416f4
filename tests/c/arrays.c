/* Arrays, by themselves and in sessions. */
#include <pthread.h>

#include "values.h"

static tnn_array *array(const char *text) {
    literal l = parse(text);
    return tnn_array_new(TNN_F32, l.shape, l.rank, l.floats, l.count * sizeof(float));
}

static int holds(tnn_array *a, const char *text) {
    literal want = parse(text), got = parse(":");
    return tnn_array_shape(a, got.shape, TNN_MAX_RANK) == (int)want.rank &&
           memcmp(got.shape, want.shape, sizeof got.shape) == 0 &&
           tnn_array_get(a, got.floats, 0, want.count * sizeof(float)) == 0 &&
           memcmp(got.floats, want.floats, sizeof got.floats) == 0;
}

static void note_address(void *address, const void *bytes, size_t size) {
    *(const void **)address = size ? bytes : NULL;
}

static const void *address_of(tnn_array *a) {
    const void *address = NULL;
    CHECK(tnn_array_with_bytes(a, note_address, &address) == 0 && address);
    return address;
}

static void add_one(void *address, void *bytes, size_t size) {
    for (size_t i = 0; i < size / sizeof(float); i++) ((float *)bytes)[i] += 1;
    if (address) *(void **)address = bytes;
}

static void an_array_describes_itself_and_moves_byte_ranges(void) {
    int64_t shape[2] = {0};
    char read[12];
    tnn_array *a = tnn_array_zeros(TNN_F16, (int64_t[]){2, 3}, 2), *scalar = array(": 7");
    CHECK(tnn_array_dtype(a) == TNN_F16 && tnn_array_nbytes(a) == 12 && holds(scalar, ": 7"));
    CHECK(tnn_array_shape(a, shape, 2) == 2 && shape[0] == 2 && shape[1] == 3);
    CHECK(tnn_array_set(a, "abc", 8, 3) == 0 && tnn_array_get(a, read, 7, 5) == 0);
    CHECK(memcmp(read, "\0abc", 5) == 0);
    REFUSED(tnn_array_shape(a, shape, 1), TNN_ERR_ARGUMENT, "capacity of 2");
    REFUSED(tnn_array_set(a, "abc", 10, 3), TNN_ERR_ARGUMENT, "past the end");
    REFUSED(tnn_array_get(a, read, SIZE_MAX, 2), TNN_ERR_ARGUMENT, "past the end");
    REFUSED(tnn_array_get(a, NULL, 0, 1), TNN_ERR_ARGUMENT, "data is NULL");
    tnn_array_free(a), tnn_array_free(scalar);
}

static void integers_of_any_width_are_converted_or_refused(void) {
    int64_t two[] = {2}, ids[] = {-7, INT64_C(1) << 31};
    tnn_array *made[] = {
        tnn_array_from_integers(TNN_F32, two, 1, (uint8_t[]){3, 255}, 2, 8, 0),
        tnn_array_from_integers(TNN_F32, two, 1, (int8_t[]){3, -128}, 2, 8, 1),
        tnn_array_from_integers(TNN_F32, two, 1, (uint16_t[]){3, 65535}, 4, 16, 0),
        tnn_array_from_integers(TNN_F32, two, 1, (int16_t[]){3, -32768}, 4, 16, 1),
        tnn_array_from_integers(TNN_F32, two, 1, (uint32_t[]){3, 1u << 31}, 8, 32, 0),
        tnn_array_from_integers(TNN_F32, two, 1, ids, 16, 64, 1),
    };
    const char *expected[] = {"2: 3 255",    "2: 3 -128",       "2: 3 65535",
                              "2: 3 -32768", "2: 3 2147483648", "2: -7 2147483648"};
    for (int i = 0; i < 6; i++) {
        CHECK(holds(made[i], expected[i]));
        tnn_array_free(made[i]);
    }
    REFUSED(tnn_array_from_integers(TNN_I32, two, 1, ids, 16, 64, 1), NULL, "int32 cannot hold");
    REFUSED(tnn_array_from_integers(TNN_I32, two, 1, ids, 16, 12, 1), NULL, "bits is 12");
    REFUSED(tnn_array_from_integers(TNN_I32, two, 1, ids, 5, 16, 1), NULL, "no whole number");
    REFUSED(tnn_array_from_integers(TNN_I32, two, 1, ids, 3, 8, 1), NULL, "takes 2 values");
    REFUSED(tnn_array_from_integers(TNN_I32, two, 1, NULL, 2, 8, 1), NULL, "data is NULL");
}

static void impossible_arrays_are_refused(void) {
    REFUSED(tnn_array_new(TNN_F32, (int64_t[]){2}, 1, "abcd", 4), NULL, "takes 8 bytes");
    REFUSED(tnn_array_new(TNN_F32, (int64_t[]){1}, 1, NULL, 4), NULL, "data is NULL");
    REFUSED(tnn_array_zeros(TNN_F32, NULL, 1), NULL, "shape is NULL");
    REFUSED(tnn_array_zeros(99, NULL, 0), NULL, "99");
    REFUSED(tnn_array_zeros(TNN_F32, (int64_t[]){-2}, 1), NULL, "-2");
    REFUSED(tnn_array_zeros(TNN_F32, (int64_t[]){INT64_MAX, 2}, 2), NULL, "too large");
}

static void a_snapshot_shares_memory_until_either_is_written(void) {
    tnn_array *a = array("2: 1 2"), *before = tnn_array_snapshot(a), *other = array("2: 3 4");
    CHECK(address_of(a) == address_of(before));
    CHECK(tnn_array_assign(a, other) == 0 && holds(a, "2: 3 4") && holds(before, "2: 1 2"));
    tnn_array_free(a), tnn_array_free(other);
    other = array("1: 5");
    REFUSED(tnn_array_assign(before, other), TNN_ERR_SHAPE, "[1]");
    CHECK(holds(before, "2: 1 2"));
    tnn_array_free(before), tnn_array_free(other);
}

static void use_then_free(void *a, void *bytes, size_t size) {
    REFUSED(tnn_array_get(a, NULL, 0, 0), TNN_ERR_STATE, "middle of writing");
    tnn_array_free(a);
    memset(bytes, 0, size);
}

static void raw_bytes_are_read_and_written_where_they_lie(void) {
    tnn_array *a = array("3: 1 2 3");
    void *written = NULL;
    CHECK(tnn_array_with_writable_bytes(a, add_one, &written) == 0 && holds(a, "3: 2 3 4"));
    CHECK(written == address_of(a));
    REFUSED(tnn_array_with_bytes(a, NULL, NULL), TNN_ERR_ARGUMENT, "read is NULL");
    REFUSED(tnn_array_with_writable_bytes(a, NULL, NULL), TNN_ERR_ARGUMENT, "write is NULL");
    CHECK(tnn_array_with_writable_bytes(a, use_then_free, a) == 0);
    REFUSED(tnn_array_nbytes(a), TNN_ERR_HANDLE, "freed");
}

static void closeness_takes_both_tolerances(void) {
    tnn_array *a = array("2: 1 101"), *b = array("2: 1 100");
    CHECK(tnn_array_is_close(a, b, 0.02, 0) == 1 && tnn_array_is_close(a, b, 0, 0.02) == 0);
    CHECK(tnn_array_is_close(a, b, 0, 1) == 1 && tnn_array_is_close(a, b, 0, 0) == 0);
    REFUSED(tnn_array_is_close(a, b, NAN, 0), TNN_ERR_ARGUMENT, "relative is NaN");
    tnn_array_free(a), tnn_array_free(b);
}

static void an_array_is_copied_to_a_back_end_by_name(void) {
    tnn_array *a = array("1: 1");
    CHECK(tnn_array_copy_to(a, tnn_backend_name(s)) == 0);
    CHECK(tnn_array_is_on(a, tnn_backend_name(s)) == 1);
    REFUSED(tnn_array_copy_to(a, "TPU"), TNN_ERR_BACKEND, "CPU, REF");
    REFUSED(tnn_array_is_on(a, NULL), TNN_ERR_ARGUMENT, "backend is NULL");
    tnn_array_free(a);
}

static void dead_and_false_array_handles_are_errors(void) {
    tnn_array *dead = array("1: 1");
    tnn_array_free(dead);
    tnn_array *next = array("1: 2");
    tnn_array_free(dead), tnn_array_free(NULL);
    CHECK(holds(next, "1: 2"));
    REFUSED(tnn_array_dtype(dead), TNN_ERR_HANDLE, "the array was freed");
    REFUSED(tnn_array_dtype((tnn_array *)s), TNN_ERR_HANDLE, "not the handle of an array");
    REFUSED(tnn_weight_bind(s, dead, 0), NULL, "the array was freed");
    tnn_array_free(next);
}

static void *add_until_freed(void *a) {
    int status;
    while ((status = tnn_array_with_writable_bytes(a, add_one, NULL)) == 0) {}
    return status == TNN_ERR_HANDLE ? a : NULL;
}

static void threads_see_whole_writes_and_survive_a_free(void) {
    enum { COUNT = 4096 };
    static float seen[COUNT];
    tnn_array *a = tnn_array_zeros(TNN_F32, (int64_t[]){COUNT}, 1);
    pthread_t writers[2];
    for (int i = 0; i < 2; i++) pthread_create(&writers[i], NULL, add_until_freed, a);
    while (!failures && seen[0] < 500)
        CHECK(tnn_array_get(a, seen, 0, sizeof seen) == 0 && seen[0] == seen[COUNT - 1]);
    tnn_array_free(a);
    for (int i = 0; i < 2; i++) {
        void *ended = NULL;
        CHECK(pthread_join(writers[i], &ended) == 0 && ended == a);
    }
}

static void a_bound_weight_is_the_array_itself(void) {
    tnn_array *a = array("2 2: 1 2 3 4");
    tnn_tensor *w = tnn_weight_bind(s, a, 0), *y = tnn_mm(s, floats("1 2: 1 10"), w);
    FLOATS(y, "1 2: 31 42");
    CHECK(tnn_array_set(a, &(float){5}, 0, 4) == 0 && tnn_weight_bind(s, a, 0) == w);
    FLOATS(y, "1 2: 35 42");
    CHECK(tnn_tensor_set(w, &(float){6}, 0, 4) < 0 && holds(a, "2 2: 5 2 3 4"));
    REFUSED(tnn_weight_bind(s, a, 2), NULL, "TNN_WRITABLE");

    tnn_session *writer = tnn_session_new(0);
    CHECK(tnn_tensor_set(tnn_weight_bind(writer, a, TNN_WRITABLE), &(float){6}, 0, 4) == 0);
    tnn_session_free(writer);
    FLOATS(y, "1 2: 36 42");
    tnn_array_free(a);
    REFUSED(tnn_compute(s), TNN_ERR_HANDLE, "freed");
}

static void a_value_outlives_later_computes_and_its_session(void) {
    tnn_tensor *x = floats("2: 1 2"), *y = tnn_add(s, x, x);
    REFUSED(tnn_tensor_value(y), NULL, "add");
    FLOATS(y, "2: 2 4");
    tnn_array *first = tnn_tensor_value(y), *wrong = array("1: 1");
    REFUSED(tnn_tensor_assign(x, wrong), TNN_ERR_SHAPE, "[1]");
    CHECK(tnn_tensor_assign(x, first) == 0);
    FLOATS(y, "2: 4 8");
    tnn_session_free(s);
    CHECK(holds(first, "2: 2 4"));
    tnn_array_free(first), tnn_array_free(wrong);
}

static void a_function_takes_and_gives_arrays_of_any_shape(void) {
    tnn_tensor *inputs[] = {floats("1: 0"), floats("1: 0")};
    tnn_tensor *outputs[] = {tnn_sub(s, inputs[0], inputs[1]), tnn_mul(s, inputs[0], inputs[1])};
    tnn_plan *f = tnn_function_new(s, inputs, 2, outputs, 2);
    tnn_array *given[] = {array("2: 5 7"), array(": 2")}, *first[2] = {0}, *second[2] = {0};
    CHECK(tnn_function_call(f, given, 2, first, 2) == 0);
    CHECK(tnn_function_call(f, first, 2, second, 2) == 0);
    CHECK(holds(first[0], "2: 3 5") && holds(first[1], "2: 10 14"));
    CHECK(holds(second[0], "2: -7 -9") && holds(second[1], "2: 30 70"));
    for (int i = 0; i < 2; i++)
        tnn_array_free(given[i]), tnn_array_free(first[i]), tnn_array_free(second[i]);
}

static void a_function_reuses_the_memory_of_a_freed_result(void) {
    tnn_tensor *x = floats("1: 0"), *y = tnn_add(s, x, x);
    tnn_plan *f = tnn_function_new(s, &x, 1, &y, 1);
    tnn_array *a = tnn_array_zeros(TNN_F32, (int64_t[]){1000}, 1), *result = NULL;
    CHECK(tnn_function_call(f, &a, 1, &result, 1) == 0);
    const void *address = address_of(result);
    tnn_array_free(result);
    CHECK(tnn_session_stat(s, TNN_STAT_BYTES) < 4000); /* The process keeps it, not the session. */
    CHECK(tnn_function_call(f, &a, 1, &result, 1) == 0 && address_of(result) == address);
    tnn_array_free(a), tnn_array_free(result);
}

static void a_refused_call_of_a_function_stores_nothing(void) {
    tnn_tensor *x = floats("1: 0"), *y = tnn_add(s, x, x);
    tnn_plan *f = tnn_function_new(s, &x, 1, &y, 1), *g = tnn_function_new(s, &x, 1, &y, 1);
    tnn_array *a = array("1: 1"), *integer = tnn_array_zeros(TNN_I32, NULL, 0), *result = NULL;
    REFUSED(tnn_function_new(s, &y, 1, &y, 1), NULL, "not an input");
    REFUSED(tnn_function_call(f, NULL, 0, &result, 1), TNN_ERR_ARGUMENT, "takes 1");
    REFUSED(tnn_function_call(f, &a, 1, &result, 0), TNN_ERR_ARGUMENT, "gives 1");
    REFUSED(tnn_function_call(f, &a, 1, NULL, 1), TNN_ERR_ARGUMENT, "results is NULL");
    REFUSED(tnn_function_call(f, &integer, 1, &result, 1), TNN_ERR_DTYPE, "expected");
    REFUSED(tnn_function_call(tnn_plan_new(s, &y, 1), &a, 1, &result, 1), TNN_ERR_HANDLE,
            "not a function");
    tnn_plan_free(f);
    REFUSED(tnn_function_call(f, &a, 1, &result, 1), TNN_ERR_HANDLE, "stale");
    CHECK(result == NULL && tnn_function_call(g, &a, 1, &result, 1) == 0 && holds(result, "1: 2"));
    CHECK(tnn_session_reset(s) == 0);
    REFUSED(tnn_function_call(g, &a, 1, &result, 1), TNN_ERR_HANDLE, "stale");
    tnn_array_free(a), tnn_array_free(integer), tnn_array_free(result);
}

static tnn_array *whole(int dtype, const char *text) {
    literal l = parse(text);
    return tnn_array_new(dtype, l.shape, l.rank, l.integers, l.count * sizeof(int32_t));
}

/* Whether `a` equals `wanted`, type and all. It frees both. */
static int is(tnn_array *a, tnn_array *wanted) {
    int same = tnn_array_dtype(a) == tnn_array_dtype(wanted) && tnn_array_is_close(a, wanted, 0, 0) == 1;
    return tnn_array_free(a), tnn_array_free(wanted), same;
}

/* The results are PyTorch's; tests/counting.rs takes the same from its fixture. */
static void shapes_that_depend_on_values_come_from_arrays(void) {
    tnn_array *classes = whole(TNN_I32, "6: 4 1 1 0 4 4"), *x = array("7: -1 0 0.5 1 2 2.5 nan");
    tnn_array *mask = whole(TNN_BOOL, "6: 1 0 0 0 1 1"), *weights = array("6: 1 2 3 4 5 6");
    tnn_array *inverse, *counts;
    CHECK(is(tnn_array_masked_select(weights, mask), array("3: 1 5 6")));
    CHECK(is(tnn_array_nonzero(classes), whole(TNN_I32, "5 1: 0 1 2 4 5")));
    CHECK(is(tnn_array_unique(classes, NULL, NULL), whole(TNN_I32, "3: 0 1 4")));
    CHECK(is(tnn_array_unique(classes, &inverse, &counts), whole(TNN_I32, "3: 0 1 4")));
    CHECK(is(inverse, whole(TNN_I32, "6: 2 1 1 0 2 2")) && is(counts, whole(TNN_I32, "3: 1 2 3")));
    CHECK(is(tnn_array_bincount(classes, 0), whole(TNN_I32, "5: 1 2 0 0 3")));
    CHECK(is(tnn_array_bincount_with(classes, weights, 6), array("6: 4 5 0 0 12 0")));
    CHECK(is(tnn_array_histc(x, 4, 0, 2), array("4: 1 1 1 1")));

    REFUSED(tnn_array_masked_select(x, x), NULL, "cast it to bool");
    REFUSED(tnn_array_bincount(classes, -1), NULL, "minlength is -1");
    tnn_array_free(classes), tnn_array_free(x), tnn_array_free(mask), tnn_array_free(weights);
    CHECK(!tnn_array_unique(x, &inverse, &counts) && !inverse && !counts);
}

int main(void) {
    RUN(shapes_that_depend_on_values_come_from_arrays);
    RUN(an_array_describes_itself_and_moves_byte_ranges);
    RUN(integers_of_any_width_are_converted_or_refused);
    RUN(impossible_arrays_are_refused);
    RUN(a_snapshot_shares_memory_until_either_is_written);
    RUN(raw_bytes_are_read_and_written_where_they_lie);
    RUN(closeness_takes_both_tolerances);
    RUN(threads_see_whole_writes_and_survive_a_free);
    RUN_ON_EACH(an_array_is_copied_to_a_back_end_by_name);
    RUN_ON_EACH(dead_and_false_array_handles_are_errors);
    RUN_ON_EACH(a_bound_weight_is_the_array_itself);
    RUN_ON_EACH(a_value_outlives_later_computes_and_its_session);
    RUN_ON_EACH(a_function_takes_and_gives_arrays_of_any_shape);
    RUN_ON_EACH(a_function_reuses_the_memory_of_a_freed_result);
    RUN_ON_EACH(a_refused_call_of_a_function_stores_nothing);
    return summary("arrays");
}
