/* Accounts for the rounding of a compute before it happens, and audits all values afterwards.
 *
 * No tolerance on a final result is sound: a comparison, an argmax or a cancellation can turn one
 * bit into any difference. So each twin first runs the plan a node at a time, on a copy. The CPU's
 * nodes are vetted against REF on the same data, and how the twins' nodes differ is recorded. The
 * real compute, with its packed weights and reused memory, may differ only in just those ways. */
#include "random.h"

enum { MAX_NODES = 1 << 14, MAX_BYTES = 4 * MAX_ELEMENTS };

tally checked;

/* The CPU's nodes since begin_rehearsals. */
static struct { tnn_tensor *tensor; void *bytes; size_t size; } nodes[MAX_NODES];
static int node_count, paired_count;
static bool has_write;

static int see_on_cpu(void *context, const tnn_comparison *node) {
    (void)context;
    if (node_count == MAX_NODES) fail("the test has no room for another node");
    size_t size = node->count * tnn_row_size(node->dtype, 256) / 256;
    nodes[node_count].tensor = node->tensor;
    nodes[node_count].bytes = memcpy(malloc(size + 1), node->own, size);
    nodes[node_count++].size = size;
    has_write |= strstr("copy_into set_rows sgd adamw rmsprop advance", node->op) != NULL;
    vet(node);
    world.differs |= memcmp(node->own, node->other, size) != 0;
    /* An update also writes state that is no node's value. */
    world.differs |= strstr("sgd adamw rmsprop", node->op) != NULL;
    return 0;
}

static int see_on_ref(void *context, const tnn_comparison *node) {
    (void)context;
    if (paired_count < node_count) {
        void *on_cpu = nodes[paired_count].bytes;
        size_t size = nodes[paired_count].size;
        if (world.differs) allow_pairs(on_cpu, node->own, size);
        else check_pairs(node->description, on_cpu, node->own, size, false);
    }
    paired_count++;
    return 0;
}

static bool is_small_tensor(const handle *h) {
    return h->kind == TENSOR && !h->is_dead && elements(shape_of(h)) <= MAX_ELEMENTS;
}

/* The tolerances follow the size of the data. */
static void measure_tensors(const handle *session) {
    static double values[MAX_ELEMENTS];
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        if (h->session != session || !is_small_tensor(h)) continue;
        size_t count = elements(shape_of(h));
        if (tnn_download_to_f64_array(session->of[CPU], h->of[CPU], values, count) != 0) continue;
        double greatest = 0;
        for (size_t i = 0; i < count; i++) {
            if (!isfinite(values[i]) || values[i] == 0) continue;
            greatest = fmax(greatest, fabs(values[i]));
            world.greatest_inverse = fmax(world.greatest_inverse, 1 / fabs(values[i]));
        }
        world.greatest = fmax(world.greatest, greatest);
        if (h->role) world.greatest_leaf = fmax(world.greatest_leaf, greatest);
    }
}

void begin_rehearsals(void) {
    while (node_count > 0) free(nodes[--node_count].bytes);
    paired_count = 0;
    has_write = world.is_unrehearsed = false;
}

void rehearse(handle *session, void *const plan[2]) {
    /* Otherwise a node would pass on a difference that is already there, and so excuse it. */
    audit(false);
    measure_tensors(session);
    begin_plan();
    int statuses[] = {tnn_compare(session->of[CPU], plan[CPU], "REF", see_on_cpu, NULL), 0};
    if (statuses[CPU] == TNN_ERR_INTERNAL) fail("in rehearsal: %s", tnn_last_error());
    statuses[REF] = tnn_compare(session->of[REF], plan[REF], "REF", see_on_ref, NULL);
    if (statuses[CPU] != statuses[REF] && !world.differs) {
        fail("the rehearsals gave %d and %d: %s", statuses[CPU], statuses[REF], tnn_last_error());
    }
    world.is_unrehearsed = statuses[CPU] == TNN_ERR_STATE;
    /* An index may have rounded out of range on one side only. */
    world.is_over |= statuses[CPU] != statuses[REF];
    world.is_over |= world.differs && paired_count != node_count;
    paired_count = node_count;
}

static void audit_tensor(const handle *h, bool adopt_differences) {
    static unsigned char values[2][MAX_BYTES];
    size_t size = bytes_of(h);
    int statuses[2];
    char name[16];
    snprintf(name, sizeof name, "h%d", (int)(h - world.handles));
    BOTH(side) statuses[side] = tnn_tensor_get(h->of[side], values[side], 0, size);
    if (statuses[CPU] != statuses[REF] || statuses[CPU] == TNN_ERR_INTERNAL) {
        fail("reading %s gave %d and %d: %s", name, statuses[CPU], statuses[REF], tnn_last_error());
    }
    if (statuses[CPU] != 0) return;
    if (adopt_differences) allow_pairs(values[CPU], values[REF], size);
    check_pairs(name, values[CPU], values[REF], size, false);

    /* The twins share a planner, so this is what would show a fault in its reuse of memory. */
    for (int i = 0; i < node_count && !has_write; i++) {
        if (nodes[i].tensor != h->of[CPU] || nodes[i].size != size) continue;
        if (memcmp(nodes[i].bytes, values[CPU], size)) fail("%s is not as rehearsed", name);
    }
}

void audit(bool adopt_differences) {
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        if (is_small_tensor(h)) audit_tensor(h, adopt_differences);
    }
}
