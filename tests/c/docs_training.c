/* As docs.c, for the page on training. */
#include "values.h"

static tnn_tensor *weight(const char *name, const char *text) {
    literal l = parse(text);
    tnn_tensor *t = tnn_weight_nd(s, TNN_F32, l.shape, l.rank);
    CHECK(tnn_tensor_set_name(t, name) == 0 && tnn_upload_f32(s, t, l.floats, l.count) == 0);
    return t;
}

static tnn_tensor *labels;

static double schedule(int64_t step) { return step == 0 ? 0.5 : 0; }

static void upload_batch(int64_t step) { tnn_upload_i32(s, labels, (int32_t[]){step % 2}, 1); }

/* AdamW's first step moves each weight by the learning rate. */
static void a_whole_step_follows_the_schedule(void) {
    enum { STEPS = 3, count = 1 };
    tnn_tensor *weights[] = {weight("w", "2 1: 0 0")};
    tnn_tensor *logits = tnn_matmul(s, weights[0], floats("1 1: 1"));
    labels = integers("1: 1");
#include "c-training/a_whole_step_as_one_plan.c"
    CHECK(tnn_optimizer_steps(adamw) == STEPS && reads(weights[0], TNN_F32, "2 1: 0.5 -0.5"));
    CHECK(reads(loss, TNN_F32, ": 0.313262")); /* log(1 + 1 / e) */
    tnn_optimizer_free(adamw);
}

/* This far above 0, GELU changes nothing. */
static void the_backward_plan_reads_what_the_forward_left(void) {
    enum { T = 1, D_MODEL = 1 };
    tnn_tensor *h = floats("1 1: 2"), *w1 = weight("w1", "1 1: 5"), *w2 = weight("w2", "1 1: 3");
    tnn_tensor *out = tnn_matmul(s, w2, tnn_gelu(s, tnn_matmul(s, w1, h)));
#include "c-training/your_own_backward_pass.c"
    CHECK(tnn_plan_run(forward) == 0 && tnn_upload_f32(s, d_out, (float[]){1}, 1) == 0);
    CHECK(tnn_plan_run(backward) == 0 && reads(d[0], TNN_F32, "1 1: 15"));
    CHECK(reads(d[1], TNN_F32, "1 1: 6") && reads(d[2], TNN_F32, "1 1: 10"));
}

static void a_second_run_resumes_from_the_first(void) {
    for (int resuming = 0; resuming < 2; resuming++) {
        enum { count = 1 };
        tnn_tensor *weights[] = {weight("w", resuming ? "1: 0" : "1: 7")};
        tnn_optimizer *adamw = tnn_optimizer_new_adamw(s, weights, count, 1, 0.9, 0.9, 1e-8, 0);
        tnn_generator *generator = tnn_generator_new(1);
#include "c-training/checkpoints.c"
        CHECK(reads(weights[0], TNN_F32, "1: 7"));
        tnn_checkpoint_free(c);
        tnn_generator_free(generator);
        tnn_optimizer_free(adamw);
    }
}

/* As though a second rank had the same gradient. */
static void sum_over_ranks(void *context, void *bytes, size_t size) { *(float *)bytes *= 2; }

static void the_update_uses_the_changed_gradients(void) {
    tnn_tensor *w = weight("w", ": 10");
    tnn_optimizer *sgd = tnn_optimizer_new_sgd(s, &w, 1, 1, 0, 0, 0);
    tnn_tensor *accumulate = tnn_optimizer_accumulate(sgd, tnn_mul(s, w, floats(": 3")));
    tnn_tensor *step = tnn_optimizer_step(sgd);
    tnn_plan *backward = tnn_plan_new(s, &accumulate, 1), *update = tnn_plan_new(s, &step, 1);
    tnn_array *gradients = tnn_optimizer_gradients(sgd);
#include "c-training/several_batches_or_several_machines.c"
    CHECK(reads(w, TNN_F32, ": 4"));
    tnn_array_free(gradients);
    tnn_optimizer_free(sgd);
}

int main(void) {
    RUN_ON_EACH(a_whole_step_follows_the_schedule);
    RUN_ON_EACH(the_backward_plan_reads_what_the_forward_left);
    RUN_ON_EACH(a_second_run_resumes_from_the_first);
    RUN_ON_EACH(the_update_uses_the_changed_gradients);
    return summary("docs_training");
}
