/* Makes one call on both twins, and holds them to the same answer. */
#include "random.h"

enum { MAX_ROWS = 1024, SPOIL_ONE_IN = 5 };

/* For the first row of each name, how often the call was refused and how often accepted. */
static long outcomes[MAX_ROWS][2];

call new_call(const row *row) {
    call c = {.row = row, .dtype = -1, .newest = newest(TENSOR), .bound.star.rank = -1};
    for (int i = 0; i < LENGTH(c.bound.letters); i++) c.bound.letters[i] = -1;
    return c;
}

static void draw_arguments(call *c, bool may_spoil) {
    int count = 0;
    while (c->row->parameters[count].draw) count++;
    /* Some faults need two extremes, such as a vast stride with a vast padding. */
    int spoiled = may_spoil && one_in(world.odd_sizes ? 2 : SPOIL_ONE_IN) ? below(count) : count;
    show(c, count ? "%s(" : "%s()", c->row->name);
    for (int i = 0; i < count; i++) {
        const parameter *p = &c->row->parameters[i];
        value twins[2];
        c->is_spoiled = i == spoiled || (i > spoiled && one_in(4));
        p->draw(c, p, twins);
        BOTH(side) c->arguments[side][i] = twins[side];
        show(c, i + 1 < count ? ", " : ")");
    }
}

/* Returns whether the call was accepted. If not, `message` has the reason. */
static bool invoke(call *c, int side, char message[static 1024]) {
    static const char mark[] = "-7654321";
    tnn_row_size(atoi(mark), 1);
    value result = c->results[side] = c->row->invoke(c->arguments[side]);
    bool has_message = !strstr(tnn_last_error(), mark);
    snprintf(message, 1024, "%s", has_message ? tnn_last_error() : "a handle is NULL");
    if (strstr(message, "internal error")) fail("%s", message);
    if (c->row->gives == NUMBER && result.i == TNN_ERR_INTERNAL) fail("internal: %s", message);
    if (c->row->gives <= NUMBER) return c->row->gives == NUMBER ? result.i >= 0 : result.p != NULL;
    /* A NULL handle leaves the message alone. */
    for (int i = 0; c->row->parameters[i].draw; i++) {
        drawer *draw = c->row->parameters[i].draw;
        if ((draw == draw_handle || draw == draw_session) && !c->arguments[side][i].p) return false;
    }
    return !has_message;
}

bool is_comparable(const call *c) {
    return !(c->row->traits & OWN) && !(c->row->traits & DERIVED && world.differs);
}

static void compare_results(const call *c, bool is_accepted) {
    value a = c->results[CPU], b = c->results[REF];
    kind gives = c->row->gives;
    if (is_accepted && !is_comparable(c)) return;
    if ((gives == NUMBER || gives == INTEGER) && a.i != b.i) {
        fail("the twins gave %lld and %lld", (long long)a.i, (long long)b.i);
    }
    if (gives == REAL && a.d != b.d && !(isnan(a.d) && isnan(b.d))) {
        fail("the twins gave %.17g and %.17g", a.d, b.d);
    }
    if (gives == STRING && (a.p && b.p ? strcmp(a.p, b.p) != 0 : a.p != b.p)) {
        fail("the twins gave different strings");
    }
}

static void keep(call *c, kind kind, void *on_cpu, void *on_ref) {
    if (!on_cpu != !on_ref) fail("only one twin made a handle");
    if (!on_cpu) return;
    handle *h = keep_handle(kind, on_cpu, on_ref, c);
    shape s = shape_of(h), twin = shape_of(&(handle){.kind = kind, .of = {on_ref}});
    note(" h%d", (int)(h - world.handles));
    for (int i = 0; i < s.rank; i++) note(i ? "x%lld" : ":%lld", (long long)s.lengths[i]);
    if (s.rank != twin.rank || memcmp(s.lengths, twin.lengths, sizeof s.lengths)) {
        fail("the twins made different shapes");
    }
    measure_size(h);
}

static bool is_affordable(const row *row) {
    /* The twins could make arrays of different shapes. */
    if (row->gives == ARRAY && row->traits & DERIVED && world.differs) return false;
    if (world.is_costly) return row->gives == TENSOR || row->traits & QUICK;
    return !world.is_vast || !(row->traits & RUNS);
}

bool perform(call *c, bool may_spoil) {
    if (!is_affordable(c->row) || world.is_over) return false;
    draw_arguments(c, may_spoil);
    if (!is_affordable(c->row) || world.is_over) return false;
    note("\n%s ->", c->text);
    before_call(c);
    if (!is_affordable(c->row) || world.is_over) return false;

    kind gives = c->row->gives;
    char messages[2][1024] = {"", ""};
    bool accepted[2];
    accepted[REF] = accepted[CPU] = invoke(c, CPU, messages[CPU]);
    if (c->row->traits & ONCE) c->results[REF] = c->results[CPU];
    else accepted[REF] = invoke(c, REF, messages[REF]);
    /* A vast plan may fit one back end's memory only, and an index may round out of range. */
    const char *message = messages[accepted[CPU] ? REF : CPU];
    bool may_part = (world.odd_sizes && strstr(message, "out of memory"))
                    || (world.differs && c->row->traits & RUNS);
    if (accepted[CPU] != accepted[REF]) {
        if (!may_part) fail("only %s refused: %s", accepted[CPU] ? "REF" : "the CPU", message);
        if (gives < NUMBER) keep_handle(gives, c->results[CPU].p, c->results[REF].p, c);
        world.is_over = true;
        return false;
    }
    bool is_accepted = accepted[CPU];
    if (!is_accepted) note(" refused: %s", messages[CPU]);
    if (is_accepted && c->must_fail && !(c->row->traits & TOTAL)) fail("it took a bad handle");
    outcomes[row_named(c->row->name) - rows][is_accepted]++;

    if (is_accepted || !may_part) compare_results(c, is_accepted);
    if (is_accepted) {
        check_room(c);
        check_written_file(c);
        if (gives < NUMBER) keep(c, gives, c->results[CPU].p, c->results[REF].p);
        for (int i = 0; i < MAX_LIST; i++) keep(c, c->made_kind, c->made[CPU][i], c->made[REF][i]);
    }
    after_call(c, is_accepted);
    return is_accepted;
}

bool perform_named(const char *name, bool may_spoil) {
    const row *first = row_named(name);
    int variants = 1;
    while (first + variants < rows + row_count && !strcmp(first[variants].name, name)) variants++;
    call c = new_call(first + below(variants));
    return perform(&c, may_spoil);
}

bool has_every_outcome(void) {
    bool has_all = true;
    for (const row *r = rows; r < rows + row_count; r++) {
        BOTH(accepted) {
            bool is_owed = r == row_named(r->name) && (accepted || !(r->traits & TOTAL));
            if (!is_owed || outcomes[r - rows][accepted] > 0) continue;
            printf("%s was never %s\n", r->name, accepted ? "accepted" : "refused");
            has_all = false;
        }
    }
    return has_all;
}
