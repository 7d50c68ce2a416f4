/* Draws handles: one that suits the call, made on the spot if need be, or else a bad one.
 * A parameter's `low` is the kind, and its `high` is what it asks of the handle. */
#include "random.h"

static void give(call *c, handle *h, value twins[2]) {
    BOTH(side) twins[side].p = h->of[side];
    show(c, "h%d", (int)(h - world.handles));
}

static void give_no_handle(call *c, uintptr_t bits, value twins[2]) {
    BOTH(side) twins[side].p = (void *)bits;
    show(c, "(void *)%#llx", (unsigned long long)bits);
}

/* Any handle at all, or none. Returns it if it lives and is of the right kind. */
static handle *give_bad(call *c, kind kind, int wishes, value twins[2]) {
    bool is_checked = !(wishes & IGNORED);
    if (world.handle_count == 0 || one_in(4)) {
        uintptr_t bits = ONE_OF(uintptr_t, 0, 0, 1, 0x7F001234, UINTPTR_MAX, UINTPTR_MAX / 7);
        bool is_absence = (bits <= 1 && wishes & OR_NULL) || (bits == 1 && wishes & OR_NONE);
        c->must_fail |= is_checked && !is_absence;
        give_no_handle(c, bits, twins);
        return NULL;
    }
    handle *h = &world.handles[below(world.handle_count)];
    bool wants_dead = one_in(2);
    for (int tries = one_in(4) ? 0 : 40; tries > 0; tries--) {
        if (h->kind == kind && (!wants_dead || tries < 10 || !is_usable(h, kind))) break;
        h = &world.handles[below(world.handle_count)];
    }
    give(c, h, twins);
    if (h->kind == kind && !h->is_dead) return h;
    c->must_fail |= is_checked;
    return NULL;
}

static int wished_dtype(int wishes) {
    return wishes & INTS ? TNN_I32 : wishes & FLOATS ? TNN_F32 : wishes & BOOLS ? TNN_BOOL : -1;
}

static bool suits(call *c, handle *h, kind kind, int wishes, const char *pattern) {
    if (!is_usable(h, kind) || (wishes & LEAF && !(wishes & h->role))) return false;
    if (wishes & ANCESTOR && !is_ancestor(h, c->newest)) return false;
    if (wishes & NAMED && !*tnn_tensor_name(h->of[CPU])) return false;
    if (!pattern) return true;
    if (wished_dtype(wishes) >= 0 && dtype_of(h) != wished_dtype(wishes)) return false;
    return matches(&c->bound, pattern, shape_of(h), wishes & BROADCAST);
}

/* Recent handles are likelier, so that graphs grow deep. */
static handle *search(call *c, kind kind, int wishes, const char *pattern) {
    for (int skips = wishes & NEWEST ? 0 : 2; skips >= 0; skips -= 2) {
        for (int i = world.handle_count; i-- > 0;) {
            handle *h = &world.handles[i];
            bool is_given = false;
            for (int j = 0; j < c->given_count; j++) is_given |= c->given[j] == h;
            if ((skips && one_in(skips)) || (is_given && !one_in(8))) continue;
            if (suits(c, h, kind, wishes, pattern)) return h;
        }
    }
    return NULL;
}

static handle *make(call *c, kind kind, int wishes, const char *pattern) {
    static const char *const makers[] = {
        [PLAN] = "tnn_plan_new", [BUFFER] = "tnn_buffer_new", [ARRAY] = "tnn_array_new",
        [READER] = "tnn_file_open", [OPTIMIZER] = "tnn_optimizer_new_sgd",
        [GENERATOR] = "tnn_generator_new", [CHECKPOINT] = "tnn_checkpoint_new",
        [GGUF] = "tnn_gguf_load", [WRITER] = "tnn_gguf_w_init", [TENSOR] = "tnn_weight_nd",
        [TOKENIZER] = "tnn_tokenizer_open", [PIPELINE] = "tnn_pipeline_open",
        [LLM] = "tnn_llm_open", [REPLY] = "tnn_llm_generate"};
    bool is_input = kind == TENSOR && (wishes & LEAF) != WEIGHT && (wishes & INPUT || one_in(2));
    if (kind == GGUF || kind == READER) perform_named("tnn_gguf_write_demo_file", false);
    call maker = new_call(row_named(is_input ? "tnn_input_nd" : makers[kind]));
    if (pattern) {
        maker.bound.star = invent(&c->bound, pattern, wishes & BROADCAST);
        maker.dtype = wished_dtype(wishes);
    }
    if (!perform(&maker, false)) return NULL;
    if (wishes & NAMED) perform_named("tnn_tensor_set_name", false);
    if (kind == TENSOR && !one_in(50)) {
        call writer = new_call(row_named("tnn_tensor_set"));
        writer.count = SIZE_MAX;
        perform(&writer, false);
    }
    return find_handle(kind, maker.results[CPU].p);
}

void draw_handle(call *c, const parameter *p, value twins[2]) {
    kind kind = p->low;
    int wishes = p->high;
    handle *h = NULL;
    if (c->is_spoiled) {
        h = give_bad(c, kind, wishes, twins);
    } else if (wishes & (OR_NONE | OR_NULL) && one_in(2)) {
        give_no_handle(c, (wishes & OR_NONE) != 0, twins);
    } else {
        bool may_be_fresh = p->pattern && !(wishes & (NEWEST | ANCESTOR));
        bool is_fresh = wishes & FRESH || (may_be_fresh && one_in(4));
        if (!is_fresh) h = search(c, kind, wishes, p->pattern);
        if (!h) h = make(c, kind, wishes, p->pattern);
        if (h) give(c, h, twins);
        else give_no_handle(c, 0, twins);
    }
    if (!h) return;
    c->given[c->given_count++] = h;
    c->must_fail |= c->session && h->session && h->session != c->session;
}

void draw_session(call *c, const parameter *p, value twins[2]) {
    handle *h = world.session;
    if (c->is_spoiled) h = give_bad(c, SESSION, p->high, twins);
    else give(c, h, twins);
    if (!p->high) c->session = h;
}

void draw_plan(call *c, const parameter *p, value twins[2]) {
    if (c->is_spoiled || (newest(PLAN) && one_in(2))) draw_handle(c, p, twins);
    else give_no_handle(c, (uintptr_t)TNN_DEFAULT_PLAN, twins);
}

/* The count follows as an argument of its own. */
void draw_list(call *c, const parameter *p, value twins[2]) {
    size_t count = c->is_spoiled ? between(1, MAX_LIST) : ONE_OF(int, 1, 1, 1, 2, 3);
    int spoiled = c->is_spoiled ? below(count + 1) : -1, list = c->list_count++;
    show(c, "{");
    for (int i = 0; i < (int)count; i++) {
        value item[2];
        c->is_spoiled = i == spoiled;
        if ((int)p->high & LIKE_INPUT && c->given[0]) {
            c->bound.star = shape_of(c->given[0]->parents[i]);
            if (c->bound.star.rank > 1 && one_in(6)) c->bound.star.lengths[0] = between(1, 5);
        }
        draw_handle(c, p, item);
        BOTH(side) c->lists[list][side][i] = item[side].p;
        show(c, i + 1 < (int)count ? ", " : "}");
    }
    BOTH(side) twins[side].p = spoiled == (int)count ? NULL : c->lists[list][side];
    if (spoiled == (int)count) show(c, " as NULL"), c->must_fail = true;
    c->count = count;
}

/* Room for the handles that a call makes besides its result. */
void draw_made(call *c, const parameter *p, value twins[2]) {
    c->made_kind = p->low;
    if (p->high) c->count = ONE_OF(int, 1, 1, 1, 2);
    BOTH(side) twins[side].p = c->is_spoiled ? NULL : c->made[side];
    show(c, c->is_spoiled ? "NULL" : "made");
}
