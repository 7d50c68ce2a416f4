/* The C of the documentation, which docs_blocks.sh extracts. Each test gives a block the names that it
 * takes for granted, includes it, and checks what it has done. */
#include <signal.h>

#include "values.h"

/* What a block prints goes here, as does a check that fails. */
static char printed[16384];
#define printf(...) sprintf(printed + strlen(printed), __VA_ARGS__)
#define puts(text) printf("%s\n", text)

static void print_floats(void *stream, const void *bytes, size_t size) {
    for (size_t i = 0; i < size / 4; i++) printf("%.3f ", ((const float *)bytes)[i]);
}

static tnn_array *array(const char *text) {
    literal l = parse(text);
    return tnn_array_new(TNN_F32, l.shape, l.rank, l.floats, 4 * l.count);
}

static size_t read_file(const char *path, char *bytes, size_t room) {
    FILE *file = fopen(path, "rb");
    size_t size = fread(bytes, 1, room, file);
    fclose(file);
    return size;
}

static int last_error_is_in(const char *path) {
    char shown[256] = "";
    shown[read_file(path, shown, sizeof shown) - 1] = 0;
    return strcmp(shown, tnn_last_error()) == 0;
}

static void the_readme_builds_a_block_whose_steps_can_be_read(void) {
    enum { T = 1, D_MODEL = 1, D_FF = 2 };
#include "README/tannin.c"
    tnn_upload_f32(s, h, (float[]){1}, 1);
    tnn_upload_f32(s, w1, (float[]){0, 1}, 2);
    tnn_upload_f32(s, w2, (float[]){1, 1}, 2);
    float values[4];
    CHECK(tnn_compute(s) == 0 && tnn_download_f32(s, pre, values, 2) == 0);
    CHECK(tnn_download_f32(s, hidden, values + 2, 2) == 0);
    print_floats(stdout, values, sizeof values);
    CHECK(strcmp(printed, "0.000 1.000 0.000 0.841 ") == 0);
    tnn_session_free(s);
}

/* docs_blocks.sh gives the tiny model that name. */
static void a_chat_prints_two_answers(void) {
#include "c/running_a_model.c"
    char both[sizeof answers + 2];
    sprintf(both, "%s\n%s\n", answers[0], answers[1]);
    CHECK(*answers[0] && *answers[1] && strcmp(printed, both) == 0);
}

static void attention_is_causal_and_stops_at_the_length(void) {
    tnn_tensor *q = floats("1 2 1: 0 0"), *k = floats("1 3 1: 1 1 1"), *v = floats("1 3 1: 2 4 9");
    tnn_tensor *length = integers(": 2");
#include "c/ops.c"
    FLOATS(y, "1 2 1: 2 3");
}

static void unmap(void *file) { ++*(int *)file; }

static void a_borrowed_buffer_is_released_with_the_session(void) {
    static const float mapped[32] __attribute__((aligned(64))) = {[16] = 7};
    size_t size = sizeof mapped, offset = 64;
    int file[] = {0};
    tnn_tensor *w = tnn_weight_nd(s, TNN_F32, NULL, 0);
#include "c/buffers.c"
    CHECK(reads(w, TNN_F32, ": 7") && *file == 0);
    tnn_session_free(s);
    s = NULL;
    CHECK(*file == 1);
}

static void a_function_takes_the_shape_of_its_argument(void) {
    tnn_tensor *x = tnn_input_2d_f32(s, 1, 2);
    tnn_array *w = array("2 1: 1 -1"), *batch = array("2 2: 3 2 0 1");
#include "c/arrays.c"
    CHECK(strcmp(printed, "0.841 -0.159 ") == 0);
    tnn_array_free(w);
    tnn_array_free(batch);
}

#include "c/stopping_a_compute.h"

static void a_signal_stops_one_compute(void) {
    tnn_realize(s, tnn_gelu(s, floats("1: 1")));
    signal(SIGINT, on_sigint);
    raise(SIGINT);
    for (int i = 0; i < 2; i++) {
#include "c/stopping_a_compute.c"
    }
    CHECK(strcmp(printed, "stopped\n") == 0);
}

static void a_profile_is_read_whole(void) {
    tnn_realize(s, tnn_gelu(s, floats("1: 1")));
#include "c/seeing_inside.c"
    CHECK(length > 0 && strlen(json) == (size_t)length && strstr(json, "gelu"));
    free(json);
}

static void a_weight_goes_from_one_file_to_another(void) {
    tnn_array *table = array("1 2: 3 4");
    tnn_metadata count = {.key = "llama.block_count", .type = TNN_META_U32, .integer = 30};
    tnn_save("model.gguf", 0, (const char *[]){"token_embd.weight"}, &table, 1, &count, 1);
    tnn_array_free(table);
#include "files/from_c.c"
    f = tnn_file_open("w.gguf");
    w = tnn_file_get(f, "w");
    tnn_array_with_bytes(w, print_floats, stdout);
    puts(tnn_file_metadata_value(f, "step")->text);
    CHECK(strcmp(printed, "30 layers\n3.000 4.000 70\n") == 0);
    tnn_array_free(w);
    tnn_file_free(f);
}

static void the_messages_are_those_shown(void) {
    tnn_tensor *h = tnn_input_2d_f32(s, 2, 4), *w1 = tnn_input_2d_f32(s, 2, 3);
    tnn_tensor_set_name(h, "h");
    tnn_tensor_set_name(w1, "w1");
    CHECK(!tnn_matmul(s, w1, h) && last_error_is_in("c/errors.text"));

    char bytes[16384];
    FILE *cut = fopen("model.gguf", "wb");
    fwrite(bytes, 1, read_file("types.gguf", bytes, sizeof bytes) - 4, cut);
    fclose(cut);
    CHECK(!tnn_file_open("model.gguf") && last_error_is_in("files/bad_files.text"));
}

static void run_afresh(void (*test)(void)) {
    *printed = 0;
    s = tnn_session_new(0);
    RUN(test);
    if (failures) fputs(printed, stdout);
    tnn_session_free(s);
}

int main(void) {
    run_afresh(the_readme_builds_a_block_whose_steps_can_be_read);
    run_afresh(a_chat_prints_two_answers);
    run_afresh(attention_is_causal_and_stops_at_the_length);
    run_afresh(a_borrowed_buffer_is_released_with_the_session);
    run_afresh(a_function_takes_the_shape_of_its_argument);
    run_afresh(a_signal_stops_one_compute);
    run_afresh(a_profile_is_read_whole);
    run_afresh(a_weight_goes_from_one_file_to_another);
    run_afresh(the_messages_are_those_shown);
    return summary("docs");
}
