/* What the test must do around particular calls: rehearse what they compute, and follow what they
 * do to handles and to toy's graphs. */
#include "random.h"

/* toy's graphs have no handles, so they are rehearsed as plans with the same roots. */
typedef struct { void *of[2][256]; int count; } roots;
static struct graphs { roots added, a, b; bool is_deferred; } *graphs[MAX_HANDLES];

static struct graphs *graphs_of(const handle *session) {
    struct graphs **own = &graphs[session - world.handles];
    return *own ? *own : (*own = calloc(1, sizeof **own));
}

void forget_graphs(void) {
    for (int i = 0; i < MAX_HANDLES; i++) free(graphs[i]), graphs[i] = NULL;
}

static void add_root(roots *r, void *const twins[2]) {
    if (r->count == LENGTH(r->of[CPU])) fail("the test has no room for another root");
    BOTH(side) r->of[side][r->count] = twins[side];
    r->count++;
}

static void rehearse_roots(handle *session, const roots *r) {
    void *plan[2];
    BOTH(side) plan[side] = tnn_plan_new(session->of[side], (void *)r->of[side], r->count);
    if (plan[CPU] && plan[REF]) rehearse(session, plan);
    BOTH(side) tnn_plan_free(plan[side]);
}

/* A function's inputs are the first of its parents. They get their old shapes back. */
static void rehearse_function(const call *c) {
    handle *function = c->given[0], *session = function->session;
    shape before[MAX_LIST];
    int count = (int)fmin(c->given_count - 1, function->parent_count);
    for (int i = 0; i < count; i++) {
        handle *input = function->parents[i], *argument = c->given[1 + i];
        shape s = shape_of(argument);
        before[i] = shape_of(input);
        BOTH(side) tnn_resize_nd(session->of[side], input->of[side], s.lengths, s.rank);
        BOTH(side) tnn_tensor_assign(input->of[side], argument->of[side]);
    }
    measure_sizes();
    if (!world.is_vast) rehearse(session, function->of);
    while (count-- > 0) {
        void **input = function->parents[count]->of;
        shape s = before[count];
        BOTH(side) tnn_resize_nd(session->of[side], input[side], s.lengths, s.rank);
    }
}

static bool is(const call *c, const char *name) { return strcmp(c->row->name, name) == 0; }

void before_call(call *c) {
    handle *session = c->session, *plan = c->given[0];
    bool has_plan = plan && plan->kind == PLAN;
    begin_rehearsals();
    if (!(c->row->traits & RUNS) || c->must_fail) return;
    if (is(c, "tnn_function_call")) {
        if (has_plan) rehearse_function(c);
    } else if (has_plan) {
        rehearse(plan->session, plan->of);
    } else if (!session) {
        return;
    } else if (is(c, "tnn_compute_b") || is(c, "tnn_compute_backward")) {
        rehearse_roots(session, &graphs_of(session)->b);
    } else if (is(c, "tnn_compute") && graphs_of(session)->is_deferred) {
        rehearse_roots(session, &graphs_of(session)->a);
    } else {
        rehearse(session, (void *[]){TNN_DEFAULT_PLAN, TNN_DEFAULT_PLAN});
    }
}

static void follow_graphs(const call *c) {
    struct graphs *g = graphs_of(c->session);
    if (is(c, "tnn_session_reset") || is(c, "tnn_reset_for_rebuild")) {
        bury(c->session, true);
        memset(g, 0, sizeof *g);
    }
    if (is(c, "tnn_add_to_graph")) add_root(&g->added, c->given[0]->of);
    if (is(c, "tnn_realize") || is(c, "tnn_build_forward_only")) {
        g->a = g->added, g->is_deferred = !is(c, "tnn_realize");
        add_root(&g->a, c->given[0]->of);
    }
    if (is(c, "tnn_realize_b")) g->b.count = 0;
    if (is(c, "tnn_realize_b") || is(c, "tnn_extend_backward_graph")) {
        add_root(&g->b, c->given[0]->of);
    }
    if (is(c, "tnn_build_backward")) {
        g->b = g->a;
        for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
            void *gradient[2];
            BOTH(side) gradient[side] = tnn_tensor_grad(c->session->of[side], h->of[side]);
            if (gradient[CPU]) add_root(&g->b, gradient);
        }
    }
}

/* Sums over scratch are compared exactly, so REF takes the CPU's values. */
static void share_scratch(const call *c) {
    for (int i = 0, count = elements(shape_of(c->given[0])); i < count; i++) {
        int word = tnn_scratch_get_i32(c->session->of[CPU], i);
        if (word == tnn_scratch_get_i32(c->session->of[REF], i)) continue;
        if (!world.differs) fail("scratch differs at %d", i);
        tnn_scratch_set_i32(c->session->of[REF], i, word);
    }
}

void after_call(call *c, bool is_accepted) {
    int traits = c->row->traits;
    if (is_accepted && world.is_unrehearsed) fail("the plan ran, but its rehearsal was refused");
    /* Only a real compute that succeeds is held to the very values of its rehearsal. */
    if (!is_accepted || traits & OWN || is(c, "tnn_function_call")) begin_rehearsals();
    if (traits & RUNS) audit(world.has_toy_adamw);
    handle *first = c->session ? c->session : c->given[0];
    if (traits & FREES && first) bury(first, false);
    if (!is_accepted || traits & FREES) return;

    if (c->session) follow_graphs(c);
    if (is(c, "tnn_download")) share_scratch(c);
    if (is(c, "tnn_resize_nd") || is(c, "tnn_resize_2d")) measure_sizes();
    if (is(c, "tnn_buffer_borrow") && c->arguments[CPU][3].i) world.loans += 2;
    if (is(c, "tnn_opt_step_adamw")) world.has_toy_adamw = true;
    world.has_odd_real |= c->has_odd_real;
}
