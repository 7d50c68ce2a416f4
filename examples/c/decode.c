/* Greedy decoding with a KV cache. The position is data, so every token replays the same plan.
 *
 *     cc decode.c $(pkg-config --cflags --libs tannin) -lm -o decode
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <tannin.h>

enum { VOCABULARY = 16, HEADS = 2, SIZE = 4, WIDTH = HEADS * SIZE, CAPACITY = 64, TOKENS = 12 };

static void check(int status) {
    if (status < 0) {
        fprintf(stderr, "tannin: %s\n", tnn_last_error());
        exit(1);
    }
}

/* Made-up weights, [rows, WIDTH]. A real program would load them. */
static tnn_tensor *weight(tnn_session *s, int rows, int seed) {
    float values[VOCABULARY * WIDTH];
    for (int i = 0; i < rows * WIDTH; i++) values[i] = (float)sin(seed * (i + 1) * (i + 1));
    tnn_tensor *w = tnn_weight_nd(s, TNN_F32, (int64_t[]){rows, WIDTH}, 2);
    check(tnn_upload_f32(s, w, values, (size_t)rows * WIDTH));
    return w;
}

/* x [1, WIDTH] through a new weight, as [1, HEADS, SIZE]. */
static tnn_tensor *project(tnn_session *s, tnn_tensor *x, int seed) {
    tnn_tensor *y = tnn_matmul(s, weight(s, WIDTH, seed), x);
    return tnn_unflatten(s, y, -1, (int64_t[]){HEADS, -1}, 2);
}

static tnn_tensor *turn(tnn_session *s, tnn_tensor *x, tnn_tensor *position) {
    return tnn_rope(s, x, position, TNN_NONE, TNN_PAIRING_HALVES, TNN_AUTO, 10000, 1);
}

/* Writes a row into a new cache, and gives all of the cache as [HEADS, CAPACITY, SIZE]. */
static tnn_tensor *cached(tnn_session *s, tnn_tensor *row, tnn_tensor *position) {
    tnn_tensor *cache = tnn_weight_nd(s, TNN_F32, (int64_t[]){CAPACITY, HEADS, SIZE}, 3);
    return tnn_transpose_nd(s, tnn_set_rows(s, cache, row, position), 0, 1);
}

int main(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *token = tnn_input_nd(s, TNN_I32, (int64_t[]){1}, 1);
    tnn_tensor *position = tnn_input_nd(s, TNN_I32, (int64_t[]){1}, 1);
    tnn_tensor *length = tnn_add(s, position, tnn_scalar_i32(s, 1));

    tnn_tensor *x = tnn_get_rows(s, weight(s, VOCABULARY, 1), token);
    tnn_tensor *normed = tnn_rms_norm(s, x, TNN_NONE, 1e-5);
    tnn_tensor *q = tnn_transpose_nd(s, turn(s, project(s, normed, 2), position), 0, 1);
    tnn_tensor *k = cached(s, turn(s, project(s, normed, 3), position), position);
    tnn_tensor *v = cached(s, project(s, normed, 4), position);
    tnn_tensor *heads = tnn_attention(s, q, k, v, TNN_NONE, length, TNN_AUTO, TNN_CAUSAL);
    x = tnn_add(s, x, tnn_reshape_nd(s, heads, (int64_t[]){1, WIDTH}, 2));
    tnn_tensor *next = tnn_argmax_nd(s, tnn_matmul(s, weight(s, VOCABULARY, 5), x), NULL, 0, 0);
    check(tnn_realize(s, next));

    printf("tokens:");
    for (int32_t at = 0, id = 0; at < TOKENS; at++) {
        check(tnn_upload_i32(s, token, &id, 1));
        check(tnn_upload_i32(s, position, &at, 1));
        check(tnn_compute(s));
        check(tnn_download_i32(s, next, &id, 1));
        printf(" %d", (int)id);
    }
    printf("\nplans built: %d\n", (int)tnn_session_stat(s, TNN_STAT_MISSES));
    tnn_session_free(s);
    return 0;
}
