/* The FFN block on ggml at its leanest: graph and work plan made once, no scheduler. */
#include <stdlib.h>
#include <string.h>

#include <ggml-cpu.h>
#include <ggml.h>

enum { H, W1, W2, OUT, TENSORS };

typedef struct {
    struct ggml_context *context;
    struct ggml_tensor *tensors[TENSORS];
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
} ffn;

ffn *ffn_new(int t, int d_model, int d_ff, int threads) {
    struct ggml_init_params params = {1 << 20, NULL, true};
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    ffn *f = calloc(1, sizeof *f);
    struct ggml_context *c = f->context = ggml_init(params);
    struct ggml_tensor **x = f->tensors;

    x[H] = ggml_new_tensor_2d(c, GGML_TYPE_F32, d_model, t);
    x[W1] = ggml_new_tensor_2d(c, GGML_TYPE_F32, d_model, d_ff);
    x[W2] = ggml_new_tensor_2d(c, GGML_TYPE_F32, d_ff, d_model);
    x[OUT] = ggml_mul_mat(c, x[W2], ggml_gelu(c, ggml_mul_mat(c, x[W1], x[H])));
    f->graph = ggml_new_graph(c);
    ggml_build_forward_expand(f->graph, x[OUT]);
    /* On cache lines, as Tannin's are; a context would align them only to 16 bytes. */
    for (struct ggml_tensor *n = ggml_get_first_tensor(c); n; n = ggml_get_next_tensor(c, n)) {
        n->data = aligned_alloc(64, GGML_PAD(ggml_nbytes(n), 64));
    }

    ggml_cpu_init();
    f->plan = ggml_graph_plan(f->graph, threads, ggml_threadpool_new(&pool));
    f->plan.work_data = malloc(f->plan.work_size);
    return f;
}

void ffn_write(ffn *f, int tensor, const float *data) {
    memcpy(f->tensors[tensor]->data, data, ggml_nbytes(f->tensors[tensor]));
}

int ffn_compute(ffn *f) { return ggml_graph_compute(f->graph, &f->plan); }

void ffn_read(ffn *f, float *data) {
    memcpy(data, f->tensors[OUT]->data, ggml_nbytes(f->tensors[OUT]));
}

void ffn_free(ffn *f) {
    struct ggml_context *c = f->context;
    for (struct ggml_tensor *n = ggml_get_first_tensor(c); n; n = ggml_get_next_tensor(c, n)) {
        free(n->data);
    }
    ggml_threadpool_free(f->plan.threadpool);
    free(f->plan.work_data);
    ggml_free(f->context);
    free(f);
}
