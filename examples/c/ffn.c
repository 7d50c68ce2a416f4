/* The FFN block: realized once, then replayed for sequences of different lengths.
 *
 *     cc ffn.c $(pkg-config --cflags --libs tannin) -o ffn
 */
#include <stdio.h>
#include <stdlib.h>

#include <tannin.h>

enum { D_MODEL = 2, D_FF = 3, MAX_T = 2 };

static void check(int status) {
    if (status < 0) {
        fprintf(stderr, "tannin: %s\n", tnn_last_error());
        exit(1);
    }
}

static void print(tnn_session *s, const char *name, tnn_tensor *t, size_t count) {
    float values[MAX_T * D_FF];
    check(tnn_download_f32(s, t, values, count));
    printf("%s:", name);
    for (size_t i = 0; i < count; i++) printf(" %.3f", values[i]);
    printf("\n");
}

int main(void) {
    const float w1_values[D_FF * D_MODEL] = {1, 0, 0, 1, 1, -1};
    const float w2_values[D_MODEL * D_FF] = {1, 1, 0, 0, 1, 2};
    const float h_values[MAX_T * D_MODEL] = {1, 2, -1, 0.5f};

    tnn_session *s = tnn_session_new(0);
    tnn_tensor *h = tnn_input_2d_f32(s, 1, D_MODEL);
    tnn_tensor *w1 = tnn_input_2d_f32(s, D_FF, D_MODEL);
    tnn_tensor *w2 = tnn_input_2d_f32(s, D_MODEL, D_FF);
    tnn_tensor *pre = tnn_matmul(s, w1, h);
    tnn_tensor *hidden = tnn_gelu(s, pre);
    tnn_tensor *out = tnn_matmul(s, w2, hidden);
    tnn_set_output(pre);
    tnn_set_output(hidden);
    check(tnn_realize(s, out)); /* A failure above arrives here as NULL, with its message. */

    check(tnn_upload_f32(s, w1, w1_values, D_FF * D_MODEL));
    check(tnn_upload_f32(s, w2, w2_values, D_MODEL * D_FF));
    for (int t = 1; t <= MAX_T; t++) {
        check(tnn_resize_2d(s, h, t, D_MODEL));
        check(tnn_upload_f32(s, h, h_values, t * D_MODEL));
        check(tnn_compute(s));
        print(s, "pre", pre, t * D_FF);
        print(s, "hidden", hidden, t * D_FF);
        print(s, "out", out, t * D_MODEL);
    }
    tnn_session_free(s);
    return 0;
}
