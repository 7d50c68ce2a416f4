/* Saving a run and resuming it: checkpoints FOLDER */
#include <math.h>
#include <pthread.h>

#include "check.h"

enum { ROWS = 6, WIDTH = 20, COUNT = WIDTH * WIDTH };

static char path[4096];

/* A layer with dropout, which AdamW trains. */
typedef struct {
    tnn_session *s;
    tnn_tensor *weights[2];
    tnn_optimizer *optimizer;
    tnn_generator *generator;
    tnn_checkpoint *checkpoint;
} run;

static tnn_tensor *named(tnn_session *s, const char *name, int64_t rows) {
    tnn_tensor *t = tnn_weight_nd(s, TNN_F32, (int64_t[]){rows, WIDTH}, 2);
    CHECK(tnn_tensor_set_name(t, name) == 0);
    return t;
}

/* Runs with other seeds differ in their weights, their masks and their learning rate. */
static run start(int seed) {
    float values[COUNT];
    tnn_session *s = tnn_session_new(0);
    run r = {s, {named(s, "w", WIDTH), named(s, "b", 1)}, NULL, tnn_generator_new(seed), NULL};
    r.optimizer = tnn_optimizer_new_adamw(s, r.weights, 2, 0.01 * seed, 0.9, 0.999, 1e-8, 0.01);
    r.checkpoint = tnn_checkpoint_new(s, r.weights, 2);
    CHECK(tnn_checkpoint_set_optimizer(r.checkpoint, r.optimizer) == 0);
    CHECK(tnn_checkpoint_set_generator(r.checkpoint, r.generator) == 0);

    tnn_tensor *x = tnn_input_2d_f32(s, ROWS, WIDTH);
    tnn_tensor *y = tnn_matmul(s, r.weights[0], tnn_dropout(s, x, 0.5, r.generator));
    tnn_tensor *loss = tnn_mse_loss(s, tnn_add(s, y, r.weights[1]), x, TNN_REDUCE_MEAN);
    CHECK(tnn_realize(s, tnn_optimizer_minimize(r.optimizer, loss)) == 0);
    for (int i = 0; i < COUNT; i++) values[i] = sinf(i * i);
    CHECK(tnn_upload_f32(s, x, values, ROWS * WIDTH) == 0);
    for (int i = 0; i < COUNT; i++) values[i] /= seed;
    CHECK(tnn_upload_f32(s, r.weights[0], values, COUNT) == 0);
    return r;
}

static void train(run r, int steps) {
    while (steps--) CHECK(tnn_compute(r.s) == 0);
}

static void end(run r) {
    tnn_checkpoint_free(r.checkpoint), tnn_generator_free(r.generator);
    tnn_optimizer_free(r.optimizer), tnn_session_free(r.s);
}

static int have_the_same_bits(run a, run b) {
    float values[2][COUNT + WIDTH];
    for (int i = 0; i < 2; i++) {
        run r = i ? a : b;
        CHECK(tnn_download_f32(r.s, r.weights[0], values[i], COUNT) == 0);
        CHECK(tnn_download_f32(r.s, r.weights[1], values[i] + COUNT, WIDTH) == 0);
    }
    return memcmp(values[0], values[1], sizeof *values) == 0;
}

static void a_resumed_run_goes_on_bit_for_bit(void) {
    char text[8];
    run whole = start(1), stopped = start(1), resumed = start(2);
    train(whole, 9), train(stopped, 4), train(resumed, 1);
    CHECK(tnn_checkpoint_set_metadata(stopped.checkpoint, "epoch", "3") == 0);
    CHECK(tnn_checkpoint_set_metadata(resumed.checkpoint, "old", "") == 0);
    CHECK(tnn_checkpoint_save(stopped.checkpoint, path) == 0);
    end(stopped);

    tnn_checkpoint *c = resumed.checkpoint;
    CHECK(tnn_checkpoint_load(c, path) == 0 && !have_the_same_bits(whole, resumed));
    train(resumed, 5);
    CHECK(have_the_same_bits(whole, resumed) && tnn_optimizer_steps(resumed.optimizer) == 9);
    CHECK(tnn_checkpoint_metadata(c, "epoch", text, 8) == 1 && !strcmp(text, "3"));
    REFUSED(tnn_checkpoint_metadata(c, "old", text, 8), TNN_ERR_ARGUMENT, "no key");
    end(whole), end(resumed);
}

static void the_weights_alone_load_by_name_in_any_order(void) {
    run trained = start(1), other = start(2);
    tnn_tensor *reversed[] = {other.weights[1], other.weights[0]};
    tnn_checkpoint *c = tnn_checkpoint_new(other.s, reversed, 2);
    train(trained, 2);
    CHECK(tnn_checkpoint_save(trained.checkpoint, path) == 0 && tnn_checkpoint_load(c, path) == 0);
    CHECK(have_the_same_bits(trained, other) && tnn_optimizer_steps(other.optimizer) == 0);
    tnn_checkpoint_free(c), end(trained), end(other);
}

static void placed_weights_and_inputs_are_saved_and_loaded_too(void) {
    run trained = start(1), placed = start(2), other = start(3);
    train(trained, 2);
    CHECK(tnn_checkpoint_save(trained.checkpoint, path) == 0);
    CHECK(tnn_checkpoint_load(placed.checkpoint, path) == 0);
    tnn_buffer *buffer = tnn_session_allocate_weights(placed.s, TNN_BUFFER_HOST);
    CHECK(tnn_buffer_size(buffer) >= (COUNT + WIDTH) * 4 && have_the_same_bits(trained, placed));
    train(trained, 1), train(placed, 1);
    CHECK(tnn_checkpoint_save(placed.checkpoint, path) == 0);
    train(placed, 1);
    CHECK(tnn_checkpoint_load(placed.checkpoint, path) == 0 && have_the_same_bits(trained, placed));

    other.weights[1] = tnn_input_2d_f32(other.s, 1, WIDTH);
    CHECK(tnn_tensor_set_name(other.weights[1], "b") == 0);
    tnn_checkpoint *c = tnn_checkpoint_new(other.s, other.weights, 2);
    REFUSED(tnn_checkpoint_save(c, path), TNN_ERR_STATE, "upload it first");
    CHECK(tnn_checkpoint_load(c, path) == 0 && have_the_same_bits(trained, other));
    CHECK(tnn_checkpoint_save(c, path) == 0);
    tnn_checkpoint_free(c), tnn_buffer_free(buffer), end(trained), end(placed), end(other);
}

static void a_refused_load_changes_nothing(void) {
    run saved = start(1), r = start(2), twin = start(2);
    tnn_array *frozen = tnn_array_zeros(TNN_F32, (int64_t[]){1, WIDTH}, 2);
    tnn_tensor *read_only = tnn_weight_bind(r.s, frozen, 0);
    tnn_tensor *misfits[] = {named(r.s, "b", 2), named(r.s, "c", 1), read_only};
    const char *reasons[] = {"[2, 20]", "\"b\"", "read-only"};
    train(saved, 3);
    CHECK(tnn_checkpoint_save(saved.checkpoint, path) == 0 && !tnn_tensor_set_name(read_only, "b"));
    for (int i = 0; i < 3; i++) {
        tnn_checkpoint *c = tnn_checkpoint_new(r.s, (tnn_tensor *[]){r.weights[0], misfits[i]}, 2);
        REFUSED(tnn_checkpoint_load(c, path) < 0, 1, reasons[i]);
        CHECK(tnn_checkpoint_set_optimizer(c, r.optimizer) == 0);
        REFUSED(tnn_checkpoint_load(c, path), TNN_ERR_ARGUMENT, i < 2 ? "same weights" : reasons[i]);
        tnn_checkpoint_free(c);
    }
    CHECK(remove(path) == 0);
    REFUSED(tnn_checkpoint_load(r.checkpoint, path), TNN_ERR_IO, "run.safetensors");
    train(r, 2), train(twin, 2);
    CHECK(have_the_same_bits(r, twin));
    tnn_array_free(frozen), end(saved), end(r), end(twin);
}

static void an_optimizer_with_another_order_is_refused(void) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *weights[] = {named(s, "a", 1), named(s, "b", 1), named(s, "c", 1)};
    tnn_tensor *swapped[] = {weights[0], weights[2], weights[1]};
    tnn_optimizer *optimizers[] = {tnn_optimizer_new_sgd(s, weights, 3, 1, 0.9, 0, 0),
                                   tnn_optimizer_new_sgd(s, swapped, 3, 1, 0.9, 0, 0)};
    /* The two that have changed places need not be in the checkpoint. */
    for (int count = 1; count <= 3; count++) {
        tnn_checkpoint *c = tnn_checkpoint_new(s, weights, count);
        CHECK(!tnn_checkpoint_set_optimizer(c, optimizers[0]) && !tnn_checkpoint_save(c, path));
        CHECK(!tnn_checkpoint_load(c, path) && !tnn_checkpoint_set_optimizer(c, optimizers[1]));
        REFUSED(tnn_checkpoint_load(c, path), TNN_ERR_ARGUMENT, "same order");
        tnn_checkpoint_free(c);
    }
    tnn_optimizer_free(optimizers[0]), tnn_optimizer_free(optimizers[1]), tnn_session_free(s);
}

/* A session whose weights lie in shared storage, half in arrays and half in a buffer. */
enum { SHARED = 40 };
typedef struct { tnn_session *s; tnn_tensor *weights[SHARED]; } sharer;

static sharer share(tnn_array **arrays, tnn_buffer *buffer) {
    sharer own = {tnn_session_new(0), {NULL}};
    for (int i = 0; i < SHARED; i++) {
        own.weights[i] = i % 2 ? tnn_weight_bind(own.s, arrays[i], TNN_WRITABLE)
                               : tnn_weight_nd(own.s, TNN_F32, NULL, 0);
        CHECK(i % 2 || tnn_tensor_place(own.weights[i], buffer, 4 * i) == 0);
        CHECK(tnn_tensor_set_name(own.weights[i], (char[]){'0' + i, 0}) == 0);
    }
    return own;
}

static void *compute_until_freed(void *s) {
    while (tnn_compute(s) == 0) continue;
    return NULL;
}

static void a_save_and_a_load_are_whole_while_another_session_trains(void) {
    tnn_array *arrays[SHARED];
    tnn_tensor *ones[SHARED];
    tnn_buffer *buffer = tnn_buffer_new(TNN_BUFFER_HOST, 4 * SHARED);
    for (int i = 0; i < SHARED; i++) arrays[i] = tnn_array_zeros(TNN_F32, NULL, 0);
    sharer trainer = share(arrays, buffer), saver = share(arrays, buffer);
    /* Every weight falls by exactly 1 at each step. */
    for (int i = 0; i < SHARED; i++) ones[i] = tnn_scalar_f32(trainer.s, 1);
    tnn_optimizer *sgd = tnn_optimizer_new_sgd(trainer.s, trainer.weights, SHARED, 1, 0, 0, 0);
    CHECK(tnn_realize(trainer.s, tnn_optimizer_apply(sgd, ones, SHARED)) == 0);
    tnn_checkpoint *c = tnn_checkpoint_new(saver.s, saver.weights, SHARED);
    CHECK(tnn_checkpoint_set_optimizer(c, sgd) == 0);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, compute_until_freed, trainer.s) == 0);
    for (int round = 0; round < 20; round++) {
        int32_t steps;
        float value;
        CHECK(tnn_checkpoint_save(c, path) == 0 && tnn_checkpoint_load(c, path) == 0);
        tnn_file *file = tnn_file_open(path);
        tnn_array *saved = tnn_file_get(file, "tannin.optimizer.step");
        CHECK(tnn_array_get(saved, &steps, 0, 4) == 0);
        for (int i = 0; i < SHARED; i++) {
            tnn_array_free(saved);
            saved = tnn_file_get(file, (char[]){'0' + i, 0});
            CHECK(tnn_array_get(saved, &value, 0, 4) == 0 && value == -steps);
        }
        tnn_array_free(saved), tnn_file_free(file);
    }
    tnn_session_free(trainer.s);
    CHECK(pthread_join(thread, NULL) == 0);
    for (int i = 0; i < SHARED; i++) tnn_array_free(arrays[i]);
    tnn_checkpoint_free(c), tnn_optimizer_free(sgd), tnn_buffer_free(buffer);
    tnn_session_free(saver.s);
}

static void wrong_arguments_and_dead_handles_are_refused(void) {
    run r = start(1);
    tnn_checkpoint *c = r.checkpoint;
    tnn_tensor *w = r.weights[0], *unnamed = tnn_weight_nd(r.s, TNN_F32, NULL, 0);
    REFUSED(tnn_checkpoint_new(r.s, &unnamed, 1), NULL, "no name");
    REFUSED(tnn_checkpoint_new(r.s, (tnn_tensor *[]){tnn_neg(r.s, w)}, 1), NULL, "computed");
    REFUSED(tnn_checkpoint_new(r.s, ((tnn_tensor *[]){w, named(r.s, "w", 1)}), 2), NULL, "two");
    REFUSED(tnn_checkpoint_set_metadata(c, "tannin.own", ""), TNN_ERR_ARGUMENT, "rename");
    REFUSED(tnn_checkpoint_set_metadata(c, "key", "\xff"), TNN_ERR_ARGUMENT, "UTF-8");
    REFUSED(tnn_checkpoint_save(c, NULL), TNN_ERR_ARGUMENT, "path is NULL");
    REFUSED(tnn_checkpoint_set_optimizer(c, (tnn_optimizer *)c), TNN_ERR_HANDLE, "an optimizer");
    CHECK(tnn_checkpoint_set_generator(c, NULL) == TNN_ERR_HANDLE);
    CHECK(tnn_checkpoint_save(c, path) == 0);
    tnn_session_free(r.s);
    REFUSED(tnn_checkpoint_load(c, path), TNN_ERR_HANDLE, "session was freed");
    end(r), tnn_checkpoint_free(NULL);
    REFUSED(tnn_checkpoint_save(c, path), TNN_ERR_HANDLE, "checkpoint was freed");
}

int main(int argc, char **argv) {
    snprintf(path, sizeof path, "%s/run.safetensors", argc > 1 ? argv[1] : ".");
    RUN(a_resumed_run_goes_on_bit_for_bit);
    RUN(the_weights_alone_load_by_name_in_any_order);
    RUN(placed_weights_and_inputs_are_saved_and_loaded_too);
    RUN(a_refused_load_changes_nothing);
    RUN(an_optimizer_with_another_order_is_refused);
    RUN(a_save_and_a_load_are_whole_while_another_session_trains);
    RUN(wrong_arguments_and_dead_handles_are_refused);
    return summary("checkpoints");
}
