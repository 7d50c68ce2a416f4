/* How far one node on the CPU may be from the same node on REF.
 *
 * The bound is the op's own rounding, which follows the size of its operands and not of a result
 * that may have cancelled, plus what the op can make of the difference that its operands already
 * have. A steep op can make anything of it, and so is held only where they have none. */
#include "random.h"

enum { MAX_NODES = 1 << 14 };

/* Each list of ops has a space at both ends. */
static const char moves[] = " scalar where concat cast copy_into get_rows take_along set_rows neg "
                            "abs relu maximum minimum max max_pool2d causal_mask im2col advance "
                            "put_along ";
static const char sums[] = " sum mean avg_pool2d index_add scatter_along slice_add col2im "
                           "softmax log_softmax cumsum ";
static const char products[] = " matmul conv1d conv2d sum_squares cross_entropy "
                               "cross_entropy_backward routed_linear routed_linear_backward ";
static const char compounds[] = " attention attention_backward layer_norm rms_norm norm_backward "
                                "rope sgd adamw adam rmsprop pool_backward ";
static const char gentle[] = " add sub mul tanh sigmoid softplus silu gelu gelu_erf dropout ";
static const char writes[] = " copy_into set_rows sgd adamw adam rmsprop ";

/* The greatest finite magnitude of some values, and the greatest difference in them. */
typedef struct { double size, drift; } extent;

static struct { long serial; extent extent; } seen[MAX_NODES];
static int seen_count;
static double plan_drift;
static bool has_written;

void begin_plan(void) { seen_count = 0, plan_drift = 0, has_written = false; }

static bool is_in(const char *list, const char *op) {
    char word[64];
    snprintf(word, sizeof word, " %s ", op);
    return strstr(list, word) != NULL;
}

/* A label is like "matmul #7", unless the node has a name. */
static long serial_of(const char *label) {
    long serial;
    return sscanf(label, "%*[a-z0-9_] #%ld", &serial) == 1 ? serial : -1;
}

static extent extent_of(const char *label) {
    long serial = serial_of(label);
    for (int i = 0; serial >= 0 && !has_written && i < seen_count; i++) {
        if (seen[i].serial == serial) return seen[i].extent;
    }
    bool is_leaf = !strncmp(label, "input #", 7) || !strncmp(label, "weight #", 8);
    if (is_leaf && !has_written) return (extent){world.greatest_leaf, 0};
    return (extent){world.greatest, plan_drift};
}

/* Reads "label = op(label dtype[2, 3], ...) -> ...". `terms` is the most values in an operand. */
static extent extent_of_operands(const char *description, double *terms) {
    extent all = {1, 0};
    char *at = strchr(description, '(') + 1;
    for (*terms = 1; *at != ')'; at += *at == ',' ? 2 : 0) {
        extent one = extent_of(at);
        all = (extent){fmax(all.size, one.size), fmax(all.drift, one.drift)};
        double count = 1;
        for (at = strchr(at, '['); *at != ']' && at[1] != ']';) count *= strtod(at + 1, &at);
        at = strchr(at, ']') + 1;
        *terms = fmax(*terms, count);
    }
    return all;
}

static double *decode(const tnn_comparison *node, const void *bytes) {
    double *values = malloc((node->count + 1) * sizeof *values);
    if (node->dtype == TNN_F32) {
        for (size_t i = 0; i < node->count; i++) values[i] = ((const float *)bytes)[i];
        return values;
    }
    tnn_session *s = tnn_session_open("REF");
    tnn_tensor *t = tnn_weight_nd(s, node->dtype, node->shape, node->rank);
    tnn_tensor_set(t, bytes, 0, node->count * tnn_row_size(node->dtype, 256) / 256);
    if (tnn_download_to_f64_array(s, t, values, node->count)) fail("%s", tnn_last_error());
    tnn_session_free(s);
    return values;
}

/* The absolute part of the bound. */
static double slack(const tnn_comparison *node, extent in, double terms) {
    const char *op = node->op;
    double size = in.size, rounding = 4e-7 * (terms + 16);
    if (node->dtype != TNN_F32) return in.drift > 0 ? INFINITY : 0;
    if (is_in(moves, op)) return strcmp(op, "where") || in.drift == 0 ? in.drift : INFINITY;
    /* An odd setting can hide in a leaf that the test has no handle to measure. */
    if (world.has_odd_real && in.drift > 0) return INFINITY;
    if (is_in(gentle, op)) return 1e-6 + (in.drift > 0 ? 4 * size * in.drift : 0);

    bool is_long = is_in(sums, op) || is_in(products, op) || is_in(compounds, op);
    if (is_long && world.has_odd_real) return INFINITY;
    if (world.has_toy_adamw && !strcmp(op, "adamw")) return INFINITY;
    /* A vast position over a tiny factor leaves no digits in the angle. */
    if (!strcmp(op, "rope") && world.greatest * world.greatest_inverse > 1e9) return INFINITY;
    if (is_in(sums, op)) return rounding * size + (terms + 2) * in.drift;
    /* A quantized product first rounds its other operand to 8 bits. */
    if (!strcmp(op, "matmul") && strstr(node->description, " q")) rounding = sqrt(terms) / 64;
    if (is_in(products, op)) return (rounding * size + 4 * terms * in.drift) * size;
    if (in.drift > 0) return INFINITY;
    return is_long ? 4 * rounding * pow(size, 3) : 1e-6;
}

void vet(const tnn_comparison *node) {
    double terms, *own = decode(node, node->own), *other = decode(node, node->other);
    extent in = extent_of_operands(node->description, &terms), out = {0, 0};
    double absolute = slack(node, in, terms), relative = absolute > 0 ? 1e-5 : 0;
    for (size_t i = 0; i < node->count; i++) {
        double a = own[i], b = other[i], gap = fabs(a - b);
        out.size = fmax(out.size, fmax(isfinite(a) ? fabs(a) : 0, isfinite(b) ? fabs(b) : 0));
        if (a != 0) world.greatest_inverse = fmax(world.greatest_inverse, 1 / fabs(a));
        if (isnan(a) && isnan(b)) continue;
        /* Zeros of different signs are equal, but their reciprocals are not. */
        if (a == b) gap = signbit(a) == signbit(b) ? 0 : 1e-45;
        out.drift = fmax(out.drift, isnan(gap) ? INFINITY : gap);
        if (a == b || (isfinite(gap) && gap <= absolute + relative * fabs(b))) continue;
        /* Sums that may overflow on the way depend on their order, as do infinity and NaN. */
        if (absolute > 1e24 || (absolute > 1e-6 && !isfinite(a) && !isfinite(b))) continue;
        fail("%s: value %zu is %.9g on the CPU and %.9g on REF, which is more than %g apart",
             node->description, i, a, b, absolute);
    }
    free(own), free(other);

    checked.nodes++;
    checked.tight += absolute <= 1e-2 * fmax(1, out.size);
    if (seen_count < MAX_NODES) {
        seen[seen_count].serial = serial_of(node->description);
        seen[seen_count++].extent = out;
    }
    has_written |= is_in(writes, node->op);
    /* The other targets of an update may differ unseen. */
    plan_drift = fmax(plan_drift, is_in(" sgd adamw adam rmsprop ", node->op) ? absolute : out.drift);
    world.greatest = fmax(world.greatest, out.size);
    if (has_written) world.greatest_leaf = world.greatest;
}
