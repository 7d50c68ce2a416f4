/* Draws numbers, and lists of them. A good one lies between a parameter's `low` and `high`. */
#include "random.h"

static void give(call *c, int64_t number, value twins[2]) {
    BOTH(side) twins[side].i = number;
    show(c, "%lld", (long long)number);
}

static int64_t near_miss(int64_t low, int64_t high) {
    return ONE_OF(int64_t, -1, 0, low - 1, high + 1, high + 7, 100, INT_MIN);
}

static int64_t extreme(int64_t low, int64_t high) {
    if (!world.odd_sizes || one_in(4)) return near_miss(low, high);
    return ONE_OF(int64_t, INT_MAX, INT_MAX, INT_MAX / 2, 1 << 16, 1 << 24, 1ll << 32, 1ll << 48,
                  1ll << 62, INT64_MAX, INT64_MIN, INT64_MIN + 1);
}

/* For a number that is rightly slow if it is large. */
void draw_integer(call *c, const parameter *p, value twins[2]) {
    give(c, c->is_spoiled ? near_miss(p->low, p->high) : between(p->low, p->high), twins);
}

/* A pattern of "a" allows TNN_AUTO, and "4" gives multiples of 4, as for bytes. */
void draw_extreme(call *c, const parameter *p, value twins[2]) {
    char style = p->pattern ? *p->pattern : 0;
    int64_t good = between(p->low, p->high) * (style == '4' ? 4 : 1);
    if (style == 'b') good = one_in(2) ? p->high : 0;
    if (style == 'a' && one_in(2)) good = TNN_AUTO;
    give(c, c->is_spoiled ? extreme(p->low, p->high) : good, twins);
}

/* The length that a letter stands for, times `low`. */
void draw_letter(call *c, const parameter *p, value twins[2]) {
    int64_t length = invent(&c->bound, p->pattern, false).lengths[0] % INT_MAX * (int)p->low;
    give(c, c->is_spoiled ? extreme(length, length) : length, twins);
}

void draw_real(call *c, const parameter *p, value twins[2]) {
    double real = one_in(3) ? p->low : uniform(p->low, p->high);
    if (c->is_spoiled) {
        real = ONE_OF(double, NAN, INFINITY, -INFINITY, 0, -1, 1, 1e-42, 1e30, 1e300, TNN_AUTO);
    }
    c->has_odd_real |= c->is_spoiled;
    BOTH(side) twins[side].d = real;
    show(c, "%.17g", real);
}

/* One that suits the shape of the pattern. */
void draw_dtype(call *c, const parameter *p, value twins[2]) {
    shape s = invent(&c->bound, p->pattern, false);
    if (c->dtype < 0) c->dtype = invent_dtype(s);
    if (c->is_spoiled) c->dtype = ONE_OF(int, -1, 4, 99, INT_MAX, TNN_Q4_K, TNN_Q8_0, TNN_I32);
    give(c, c->dtype, twins);
}

static void give_list(call *c, void *list, bool is_null, value twins[2]) {
    BOTH(side) twins[side].p = is_null ? NULL : list;
    show(c, is_null ? "} as NULL" : "}");
}

/* With a `low` of 1, a length may be left open. */
void draw_shape(call *c, const parameter *p, value twins[2]) {
    shape s = invent(&c->bound, p->pattern, false);
    bool is_null = c->is_spoiled && one_in(8);
    if (p->low && s.rank > 0 && one_in(3)) s.lengths[below(s.rank)] = -1;
    if (c->is_spoiled && one_in(4)) {
        for (int rank = between(s.rank, TNN_MAX_RANK + 1); s.rank < rank;) s.lengths[s.rank++] = 1;
    }
    for (int times = c->is_spoiled ? between(1, 2) : 0; times > 0; times--) {
        s.lengths[below(s.rank)] = one_in(4) ? 0 : extreme(1, 5);
    }
    show(c, "{");
    for (int i = 0; i < s.rank; i++) show(c, i ? ", %lld" : "%lld", (long long)s.lengths[i]);
    memcpy(c->lengths, s.lengths, sizeof s.lengths);
    c->count = s.rank;
    give_list(c, c->lengths, is_null, twins);
}

/* Some axes of the first operand in any order, or with a `low` of 1 all of them. */
void draw_axes(call *c, const parameter *p, value twins[2]) {
    int rank = (int)fmax(0, shape_of(c->given[0]).rank);
    for (int i = 0; i < rank; i++) {
        int other = below(i + 1);
        c->axes[i] = c->axes[other];
        c->axes[other] = one_in(3) ? i - rank : i;
    }
    c->count = p->low ? rank : below(rank + 1);
    if (c->is_spoiled) c->axes[below(c->count)] = extreme(-rank, rank - 1);
    show(c, "{");
    for (size_t i = 0; i < c->count; i++) show(c, i ? ", %d" : "%d", c->axes[i]);
    give_list(c, c->axes, c->is_spoiled && one_in(4), twins);
}

/* A bad count never claims memory that could exist and does not: no library could tell. */
void draw_count(call *c, const parameter *p, value twins[2]) {
    size_t count = c->count;
    if (c->is_spoiled) count = ONE_OF(size_t, 0, count + 1, count - 1, SIZE_MAX, SIZE_MAX / 2 + 1);
    if (c->is_capacity && count >= SIZE_MAX / 2) count = 0;
    /* A list may now end before its bad item. */
    if (c->is_spoiled && c->list_count > 0) c->must_fail = false;
    /* Half a value would mix the twins' different bits in a way that no rehearsal has seen. */
    if (p->low && world.differs) count &= ~(size_t)1;
    if (c->out_unit && count < SIZE_MAX / 2) c->out_size = count * c->out_unit;
    give(c, count, twins);
}

void draw_up_to(call *c, const parameter *p, value twins[2]) {
    give(c, c->is_spoiled ? -1 : between(p->low, p->high), twins);
}

void draw_offset(call *c, const parameter *p, value twins[2]) {
    if (c->is_spoiled) c->offset = ONE_OF(size_t, c->offset + 1, 1ull << 62, SIZE_MAX, -c->count);
    if (p->low && world.differs) c->offset &= ~(size_t)1;
    give(c, c->offset, twins);
}

/* Whether to pass a callback or a constant, and not NULL. */
void draw_presence(call *c, const parameter *p, value twins[2]) {
    (void)p;
    BOTH(side) twins[side].i = !c->is_spoiled;
    show(c, c->is_spoiled ? "NULL" : "...");
}
