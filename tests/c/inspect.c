/* Summaries, drawings, profiles, the search for NaN, and one back end against another. */
#include "values.h"

static char text[4096];

static tnn_tensor *named(tnn_tensor *t, const char *name) {
    CHECK(tnn_tensor_set_name(t, name) == 0);
    return t;
}

static void a_summary_counts_steps_and_bytes(void) {
    tnn_tensor *x = tnn_input_2d_f32(s, 4, 16), *w = tnn_input_2d_f32(s, 16, 16);
    tnn_tensor *y = tnn_gelu(s, tnn_matmul(s, w, x));
    for (int i = 0; i < 3; i++) y = tnn_matmul(s, w, y);
    REFUSED(tnn_plan_summary(s, TNN_DEFAULT_PLAN, NULL, 0), TNN_ERR_STATE, "realize");
    tnn_plan *p = tnn_plan_new(s, (tnn_tensor *[]){named(y, "out")}, 1);

    /* Of four temporaries of 256 bytes, the CPU fuses one away. Two are alive at once. */
    int64_t fused = strcmp(tnn_backend_name(s), "cpu") == 0;
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_STEPS) == 5 - fused);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_FUSED) == fused && tnn_plan_stat(s, p, TNN_PLAN_PINS) == 1);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_FALLBACKS) == 0);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_COPIES) == 0);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_ARENA_BYTES) == 512);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_PEAK_LIVE_BYTES) == 512);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_UNPLANNED_BYTES) == 1024);
    CHECK(tnn_plan_stat(s, p, TNN_PLAN_SCRATCH_BYTES) >= 0 && tnn_supports(y) == 1);

    int64_t length = tnn_plan_summary(s, p, NULL, 0);
    CHECK(tnn_plan_summary(s, p, text, sizeof text) == length && strlen(text) == (size_t)length);
    CHECK(strstr(text, "pins: 'out'") && strstr(text, "arena: 512 B"));
    CHECK(tnn_plan_dot(s, p, text, sizeof text) > 0 && strstr(text, "digraph") == text);
    CHECK(tnn_session_stat(s, TNN_STAT_MISSES) == 1 && tnn_session_stat(s, TNN_STAT_HITS) == 0);
    REFUSED(tnn_plan_stat(s, p, 99), TNN_ERR_ARGUMENT, "99");
    REFUSED(tnn_plan_dot(s, p, NULL, 1), TNN_ERR_ARGUMENT, "text is NULL");
}

static void short_room_gets_whole_characters_and_a_nul(void) {
    CHECK(tnn_realize(s, named(tnn_neg(s, floats(": 1")), "\xc3\xa9")) == 0);
    int64_t length = tnn_plan_summary(s, TNN_DEFAULT_PLAN, text, sizeof text);
    size_t before = strcspn(text, "\xc3");
    memset(text, 'x', sizeof text - 1);
    CHECK(tnn_plan_summary(s, TNN_DEFAULT_PLAN, text, before + 2) == length);
    CHECK(strlen(text) == before && text[before + 2] == 'x');
    CHECK(tnn_plan_summary(s, TNN_DEFAULT_PLAN, text, 1) == length && text[0] == 0);
}

static void a_profile_computes_once_and_writes_nothing(void) {
    tnn_tensor *count = floats(": 0"), *next = named(tnn_add(s, count, floats(": 1")), "next");
    CHECK(tnn_set_output(next) == 0 && tnn_realize(s, tnn_copy_into(s, count, next)) == 0);
    REFUSED(tnn_profile_table(s, text, sizeof text), TNN_ERR_STATE, "tnn_profile");
    CHECK(tnn_profile(s, TNN_DEFAULT_PLAN) == 0);

    int64_t length = tnn_profile_table(s, NULL, 0);
    CHECK(tnn_profile_table(s, text, sizeof text) == length && strstr(text, "'next'"));
    CHECK(tnn_profile_chrome_trace(s, text, sizeof text) > 0 && strstr(text, "\"traceEvents\""));
    double seconds[2] = {-1, -1};
    CHECK(tnn_profile_seconds(s, NULL, 0) == 2 && tnn_profile_seconds(s, seconds, 1) == 2);
    CHECK(seconds[0] >= 0 && seconds[1] == -1);
    REFUSED(tnn_profile_seconds(s, NULL, 1), TNN_ERR_ARGUMENT, "seconds is NULL");
    CHECK(reads(count, TNN_F32, ": 0") && reads(next, TNN_F32, ": 1"));

    tnn_session_free(s);
    s = tnn_session_new(0); /* It takes the freed one's place. */
    REFUSED(tnn_profile_chrome_trace(s, NULL, 0), TNN_ERR_STATE, "no profile");
}

static void the_first_node_to_produce_nan_is_found(void) {
    tnn_tensor *x = floats("2: 4 -1"), *root = named(tnn_sqrt(s, x), "root"), *found;
    CHECK(tnn_realize(s, tnn_neg(s, root)) == 0);
    CHECK(tnn_find_non_finite(s, TNN_DEFAULT_PLAN, &found, text, sizeof text) > 0);
    CHECK(found == root && strstr(text, "'root' = sqrt") && strstr(text, "NaN at [1]"));
    CHECK(tnn_upload_f32(s, x, (float[]){4, 1}, 2) == 0);
    CHECK(tnn_find_non_finite(s, TNN_DEFAULT_PLAN, &found, text, sizeof text) == 0);
    CHECK(found == NULL && text[0] == 0);
}

typedef struct {
    int calls, stop_at;
    tnn_tensor *nodes[2];
} visit;

static int check_node(void *context, const tnn_comparison *node) {
    static const float expected[][2] = {{-1, 2}, {1, 2}};
    visit *v = context;
    CHECK(node->tensor == v->nodes[v->calls] && strcmp(node->op, v->calls ? "abs" : "neg") == 0);
    CHECK(strstr(node->description, "float32 [1, 2]") && node->dtype == TNN_F32);
    CHECK(node->rank == 2 && node->shape[0] == 1 && node->shape[1] == 2 && node->count == 2);
    CHECK(memcmp(node->own, expected[v->calls], 8) == 0);
    CHECK(memcmp(node->other, expected[v->calls], 8) == 0);
    CHECK(node->error == 0 && node->worst == -1);
    return ++v->calls == v->stop_at;
}

static void compare_shows_each_node_until_told_to_stop(void) {
    tnn_tensor *first = tnn_neg(s, floats("1 2: 1 -2")), *second = tnn_abs(s, first);
    visit all = {0, 0, {first, second}}, one = {0, 1, {first, second}};
    CHECK(tnn_realize(s, second) == 0);
    CHECK(tnn_compare(s, TNN_DEFAULT_PLAN, "ref", check_node, &all) == 0 && all.calls == 2);
    CHECK(tnn_compare(s, TNN_DEFAULT_PLAN, "cpu", check_node, &one) == 0 && one.calls == 1);
    REFUSED(tnn_compare(s, TNN_DEFAULT_PLAN, "TPU", check_node, &one), TNN_ERR_BACKEND, "CPU, REF");
    REFUSED(tnn_compare(s, TNN_DEFAULT_PLAN, "ref", NULL, NULL), TNN_ERR_ARGUMENT, "callback");
}

static int keep_results(void *results, const tnn_comparison *node) {
    ((float *)results)[0] = *(const float *)node->own;
    ((float *)results)[1] = *(const float *)node->other;
    CHECK(node->worst == 0 && node->error > 0);
    return 0;
}

static void a_difference_in_rounding_is_found(void) {
    /* Both products are odd and need 25 bits. In either order, float32 rounds one of them; the
     * reference sums in double, and gets 16785409 - 16785411. */
    s = tnn_session_new(0);
    tnn_tensor *y = tnn_matmul(s, floats("1 2: 4097 -3"), floats("1 2: 4097 5595137")), *found;
    tnn_plan *p = tnn_plan_new(s, &y, 1);
    float results[2];
    CHECK(tnn_compare(s, p, "ref", keep_results, results) == 0);
    CHECK(results[0] < -2 && results[1] == -2);
    CHECK(tnn_first_difference(s, p, "ref", TNN_AUTO, &found, text, sizeof text) > 0);
    CHECK(found == y && strstr(text, "here and -2.0 there"));
    CHECK(tnn_first_difference(s, p, "ref", 2, &found, NULL, 0) == 0 && found == NULL);
    REFUSED(tnn_first_difference(s, p, "ref", -1, NULL, NULL, 0), TNN_ERR_ARGUMENT, "tolerance");
    tnn_session_free(s);
}

static int call_back_in(void *calls, const tnn_comparison *node) {
    REFUSED(tnn_compute(s), TNN_ERR_STATE, "a callback cannot use the session");
    REFUSED(tnn_tensor_dtype(node->tensor), TNN_ERR_STATE, "callback");
    tnn_session_free(s);
    tnn_session *other = tnn_session_new(0);
    CHECK(tnn_input_2d_f32(other, 1, 1) != NULL);
    tnn_session_free(other);
    return ++*(int *)calls;
}

static void a_callback_is_refused_its_own_session_but_no_other(void) {
    tnn_tensor *y = tnn_neg(s, floats(": 1"));
    int calls = 0;
    CHECK(tnn_realize(s, y) == 0);
    CHECK(tnn_compare(s, TNN_DEFAULT_PLAN, "ref", call_back_in, &calls) == 0 && calls == 1);
    FLOATS(y, ": -1");
}

static void all_refuse(tnn_plan *p, const char *phrase) {
    REFUSED(tnn_plan_summary(s, p, NULL, 0), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_plan_stat(s, p, TNN_PLAN_STEPS), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_plan_dot(s, p, NULL, 0), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_profile(s, p), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_find_non_finite(s, p, NULL, NULL, 0), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_compare(s, p, "ref", check_node, NULL), TNN_ERR_HANDLE, phrase);
    REFUSED(tnn_first_difference(s, p, "ref", 0, NULL, NULL, 0), TNN_ERR_HANDLE, phrase);
}

static void a_null_or_freed_plan_is_not_the_default_one(void) {
    tnn_tensor *y = tnn_neg(s, floats(": 1"));
    tnn_plan *p = tnn_plan_new(s, &y, 1);
    CHECK(tnn_realize(s, y) == 0);
    tnn_plan_free(p);
    all_refuse(p, "freed");
    all_refuse(tnn_plan_new(s, &y, 0), "at least 1 root");
    REFUSED(tnn_supports(NULL), TNN_ERR_HANDLE, "at least 1 root");
    REFUSED(tnn_plan_run(TNN_DEFAULT_PLAN), TNN_ERR_HANDLE, "not optional");
}

int main(void) {
    RUN_ON_EACH(a_summary_counts_steps_and_bytes);
    RUN_ON_EACH(short_room_gets_whole_characters_and_a_nul);
    RUN_ON_EACH(a_profile_computes_once_and_writes_nothing);
    RUN_ON_EACH(the_first_node_to_produce_nan_is_found);
    RUN_ON_EACH(compare_shows_each_node_until_told_to_stop);
    RUN(a_difference_in_rounding_is_found);
    RUN_ON_EACH(a_callback_is_refused_its_own_session_but_no_other);
    RUN_ON_EACH(a_null_or_freed_plan_is_not_the_default_one);
    return summary("inspect");
}
