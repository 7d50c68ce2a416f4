/* Tensors written as text, for tests whose expected values are worked out by hand. */
#include <math.h>
#include <stdlib.h>

#include "check.h"

enum { MOST = 64 };

/* The session of the test that is running. */
static tnn_session *s;

/* Runs a test in a new session on each back end. */
#define RUN_ON_EACH(test)                                  \
    for (size_t i = 0; i < tnn_backend_count(); i++) {     \
        s = tnn_session_open(tnn_backend_name_at(i));      \
        RUN(test);                                         \
        tnn_session_free(s);                               \
    }

/* "2 3: 1 2 3 4 5 6" is a matrix of 2 rows, and ": 7" a scalar. */
typedef struct {
    int64_t shape[TNN_MAX_RANK];
    size_t rank, count;
    float floats[MOST];
    int32_t integers[MOST];
} literal;

static inline literal parse(const char *text) {
    literal l = {{0}, 0, 0, {0}, {0}};
    char *at = (char *)text;
    while (*at != ':') l.shape[l.rank++] = strtoll(at, &at, 10);
    for (at++; *at; l.count++) {
        float value = l.floats[l.count] = strtof(at, &at);
        l.integers[l.count] = fabsf(value) < 1e9f ? (int32_t)value : 0;
    }
    return l;
}

static inline tnn_tensor *floats(const char *text) {
    literal l = parse(text);
    tnn_tensor *t = tnn_input_nd(s, TNN_F32, l.shape, l.rank);
    CHECK(tnn_upload_f32(s, t, l.floats, l.count) == 0);
    return t;
}

static inline tnn_tensor *integers(const char *text) {
    literal l = parse(text);
    tnn_tensor *t = tnn_input_nd(s, TNN_I32, l.shape, l.rank);
    CHECK(tnn_upload_i32(s, t, l.integers, l.count) == 0);
    return t;
}

static inline int compute(tnn_tensor *t) {
    int status = tnn_realize(s, t);
    return status < 0 ? status : tnn_compute(s);
}

/* Whether t has this dtype and shape, and these values within 1e-5. */
static inline int reads(tnn_tensor *t, int dtype, const char *text) {
    literal want = parse(text), got = parse(":");
    int same = tnn_tensor_shape(t, got.shape, TNN_MAX_RANK) == (int)want.rank &&
               memcmp(got.shape, want.shape, sizeof got.shape) == 0 &&
               (dtype == TNN_I32 ? tnn_download_i32(s, t, got.integers, want.count)
                                 : tnn_download_f32(s, t, got.floats, want.count)) == 0;
    for (size_t i = 0; same && i < want.count; i++) {
        float a = dtype == TNN_I32 ? (float)got.integers[i] : got.floats[i], b = want.floats[i];
        same = a == b || fabsf(a - b) <= 1e-5f || (isnan(a) && isnan(b));
        if (!same) printf("%s: value %zu is %g, not %g\n", tnn_backend_name(s), i, a, b);
    }
    return same;
}

static inline int gives(tnn_tensor *t, int dtype, const char *text) {
    return compute(t) == 0 && reads(t, dtype, text);
}

#define FLOATS(t, text) CHECK(gives(t, TNN_F32, text))
#define INTEGERS(t, text) CHECK(gives(t, TNN_I32, text))
