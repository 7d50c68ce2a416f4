/* Patterns of shapes, such as "*mk".
 *
 * A letter is a length that is the same throughout a call, a digit is itself, and a dot is any
 * length. A leading star is axes that are the same throughout the call, and a leading underscore
 * is any axes. */
#include "random.h"

double elements(shape s) {
    double count = s.rank >= 0;
    for (int i = 0; i < s.rank; i++) count *= s.lengths[i];
    return count;
}

double bytes(int dtype, shape s) { return elements(s) / 256 * tnn_row_size(dtype, 256); }

static bool fits(int64_t *bound, int64_t length, bool may_broadcast) {
    if (*bound < 0) *bound = length;
    return *bound == length || (may_broadcast && length == 1);
}

/* Binds the pattern's letters only if all of it matches. */
bool matches(bindings *bound, const char *pattern, shape s, bool may_broadcast) {
    bindings b = *bound;
    char prefix = *pattern == '*' || *pattern == '_' ? *pattern++ : 0;
    int leading = s.rank - (int)strlen(pattern);
    if (leading < 0 || (leading > 0 && !prefix)) return false;
    if (prefix == '*') {
        if (b.star.rank < 0) b.star = s, b.star.rank = leading;
        int missing = b.star.rank - leading;
        if (missing < 0 || (missing > 0 && !may_broadcast)) return false;
        for (int i = 0; i < leading; i++) {
            if (!fits(&b.star.lengths[missing + i], s.lengths[i], may_broadcast)) return false;
        }
    }
    for (const int64_t *length = s.lengths + leading; *pattern; pattern++, length++) {
        int64_t own = *pattern == '.' ? -1 : *pattern - '0';
        int64_t *wanted = *pattern >= 'a' ? &b.letters[*pattern - 'a'] : &own;
        if (!fits(wanted, *length, false)) return false;
    }
    *bound = b;
    return true;
}

/* Now and then it passes the width of a vector, a tile or a block. */
static int64_t invent_length(double elements_so_far) {
    if (elements_so_far <= 70 && one_in(5)) return ONE_OF(int, 8, 16, 17, 32, 32, 33, 64, 70);
    if (elements_so_far <= 8 && one_in(60)) return 256;
    return one_in(60) ? 0 : between(1, elements_so_far > 500 ? 2 : 5);
}

shape invent(bindings *bound, const char *pattern, bool may_broadcast) {
    shape s = {0};
    double others = 1;
    for (const char *at = pattern; *at; at++) {
        if (*at >= 'a') others *= fmax(2, bound->letters[*at - 'a']);
    }
    if (*pattern == '*' && bound->star.rank >= 0) {
        s = bound->star;
        for (int i = 0; may_broadcast && i < s.rank; i++) {
            if (one_in(3)) s.lengths[i] = 1;
        }
    } else if (*pattern == '*' || *pattern == '_') {
        int rank = pattern[1] ? ONE_OF(int, 0, 0, 1, 1, 2) : ONE_OF(int, 0, 1, 1, 2, 2, 2, 3, 4, 5);
        for (; s.rank < rank; s.rank++) s.lengths[s.rank] = invent_length(others * elements(s));
        if (*pattern == '*') bound->star = s;
    }
    for (pattern += strspn(pattern, "*_"); *pattern && s.rank < TNN_MAX_RANK; pattern++) {
        int64_t own = *pattern == '.' ? -1 : *pattern - '0';
        int64_t *length = *pattern >= 'a' ? &bound->letters[*pattern - 'a'] : &own;
        if (*length < 0) *length = invent_length(others * elements(s));
        s.lengths[s.rank++] = *length;
    }
    return s;
}

int invent_dtype(shape s) {
    int64_t row = s.rank > 0 ? s.lengths[s.rank - 1] : 1;
    if (row % 256 == 0 && one_in(2)) return ONE_OF(int, TNN_Q4_K, TNN_Q5_K, TNN_Q6_K);
    if (row % 32 == 0 && one_in(2)) {
        return ONE_OF(int, TNN_Q8_0, TNN_Q8_0, TNN_Q4_0, TNN_Q4_1, TNN_Q5_0, TNN_Q5_1);
    }
    return one_in(6) ? ONE_OF(int, TNN_F16, TNN_BF16, TNN_I32, TNN_BOOL) : TNN_F32;
}
