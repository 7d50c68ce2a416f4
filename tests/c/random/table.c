/* Turns each line of the .def files into a row: a function that makes the call, and a list of how
 * to draw its arguments. Lines for the same call are next to each other. */
#include "random.h"

#include "words.h"

static void release(void *context) { (void)context, world.loans--; }

static void read_bytes(void *context, const void *bytes, size_t size) {
    if (context) memcpy(context, bytes, size < 8 ? size : 8);
}

static void clear_bytes(void *context, void *bytes, size_t size) {
    (void)context;
    memset(bytes, 0, size / 8 * 4);
}

static int stop_early(void *context, const tnn_comparison *node) {
    (void)context;
    return node->count % 2;
}

static int compute_apart(void *context) {
    (void)context;
    tnn_session *s = tnn_session_new(0);
    tnn_realize(s, tnn_gelu(s, tnn_eye(s, 3, 3)));
    int code = tnn_compute(s);
    tnn_session_free(s);
    return code;
}

static const double rates[] = {0.5, 0.25};
static const char *const names[MAX_LIST + 1] = {"demo.tensor", "a", "b", "c", "a"};
static const tnn_metadata metadata[] = {{.key = "text", .type = TNN_META_STRING, .text = "value"},
                                        {.key = "u32", .type = TNN_META_U32, .integer = 7}};
static const tnn_metadata items[] = {{.type = TNN_META_STRING, .text = "item"},
                                     {.type = TNN_META_I32, .integer = 7}};
static const tnn_metadata lists[] = {
    {.key = "list", .type = TNN_META_ARRAY, .items = &items[0], .length = 1},
    {.key = "integers", .type = TNN_META_ARRAY, .items = &items[1], .length = 1}};
static const int64_t sizes[] = {1, 2, 0};

/* The last of each list is refused. */
static const int32_t ids[] = {1, 70, 300, 2, 5, -1};
static const char *const sentences[] = {"The cat sat on the mat.", "", "\xFF"};
static const tnn_message messages[] = {
    {"user", "Where?", NULL}, {"assistant", "<|im_end|>", "{\"name\": \"a\"}"}, {"user", "", "["}};
static const tnn_llm_options one_page = {.context = 64, .cache_bytes = 16384, .queue = 1};
static const tnn_llm_options quantized = {.dtype = TNN_Q8_0, .cache = "float16", .context = 80};

#define EACH_1(f, n, x) f(n, x)
#define EACH_2(f, n, x, ...) f(n, x), EACH_1(f, n + 1, __VA_ARGS__)
#define EACH_3(f, n, x, ...) f(n, x), EACH_2(f, n + 1, __VA_ARGS__)
#define EACH_4(f, n, x, ...) f(n, x), EACH_3(f, n + 1, __VA_ARGS__)
#define EACH_5(f, n, x, ...) f(n, x), EACH_4(f, n + 1, __VA_ARGS__)
#define EACH_6(f, n, x, ...) f(n, x), EACH_5(f, n + 1, __VA_ARGS__)
#define EACH_7(f, n, x, ...) f(n, x), EACH_6(f, n + 1, __VA_ARGS__)
#define EACH_8(f, n, x, ...) f(n, x), EACH_7(f, n + 1, __VA_ARGS__)
#define EACH_9(f, n, x, ...) f(n, x), EACH_8(f, n + 1, __VA_ARGS__)
#define EACH_10(f, n, x, ...) f(n, x), EACH_9(f, n + 1, __VA_ARGS__)
#define EACH_11(f, n, x, ...) f(n, x), EACH_10(f, n + 1, __VA_ARGS__)
#define EACH_12(f, n, x, ...) f(n, x), EACH_11(f, n + 1, __VA_ARGS__)
#define EACH_13(f, n, x, ...) f(n, x), EACH_12(f, n + 1, __VA_ARGS__)
#define EACH_14(f, n, x, ...) f(n, x), EACH_13(f, n + 1, __VA_ARGS__)
#define FIFTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, count, ...) EACH_##count
#define EACH(f, ...) \
    FIFTEENTH(__VA_ARGS__, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(f, 0, __VA_ARGS__)

#define HEAD(head, ...) head
#define TAIL(head, ...) __VA_ARGS__
#define JOIN(a, b) a##b
#define INVOKER(name, line) JOIN(name, line)

#define ARGUMENT(n, word) arguments[n].HEAD word
#define CALL(gives, name, ...)                                    \
    static value INVOKER(name, __LINE__)(const value *arguments) { \
        value result = {.i = 0};                                  \
        HEAD gives name(EACH(ARGUMENT, __VA_ARGS__));             \
        return (void)arguments, result;                           \
    }
#define BARE_CALL(gives, name) \
    static value INVOKER(name, __LINE__)(const value *arguments) { \
        value result = {.i = 0};                                  \
        HEAD gives name();                                        \
        return (void)arguments, result;                           \
    }
#include "calls.def"
#undef CALL
#undef BARE_CALL

#define PARAMETER(n, word) {TAIL word}
#define CALL(gives, name, ...) \
    {#name, INVOKER(name, __LINE__), TAIL gives, {EACH(PARAMETER, __VA_ARGS__)}},
#define BARE_CALL(gives, name) {#name, INVOKER(name, __LINE__), TAIL gives, {{NULL, 0, 0, NULL}}},
const row rows[] = {
#include "calls.def"
};
const int row_count = LENGTH(rows);

const row *row_named(const char *name) {
    for (const row *r = rows; r < rows + row_count; r++) {
        if (strcmp(r->name, name) == 0) return r;
    }
    fail("the table has no %s", name);
    return NULL;
}
