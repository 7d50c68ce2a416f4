/* toy's GGUF calls and its trace: toy_files FIXTURES FOLDER */
#include "toy.h"

enum { HEADS = 3, D = 32, MODEL = HEADS * D };

static const char *fixtures, *folder;
static double weights[MODEL * MODEL];

static const char *in(const char *where, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", where, name);
    return path;
}

/* The same weights as tensor 0 in float32, and as tensor 1 in q8_0. */
static void write_model(void) {
    tnn_gguf_writer *w = tnn_gguf_w_init();
    fill(weights, COUNT(weights), 1);
    for (int i = 0; i < 2; i++) {
        tnn_tensor *t = tnn_input_2d_persistent_typed(s, MODEL, MODEL, i ? TNN_Q8_0 : TNN_F32);
        CHECK(tnn_tensor_set_name(t, i ? "q8" : "f32") == 0);
        tnn_gguf_w_add_tensor(w, t);
        CHECK(tnn_upload_from_float_array(s, t, weights, COUNT(weights)) == 0);
    }
    tnn_gguf_w_set_u32(w, "heads", 1), tnn_gguf_w_set_u32(w, "heads", HEADS);
    tnn_gguf_w_set_f32(w, "eps", .25), tnn_gguf_w_set_bool(w, "native", 2);
    tnn_gguf_w_set_str(w, "name", "tiny");
    CHECK(tnn_gguf_w_finalize(w, in(folder, "model")) == 0);
    tnn_gguf_w_add_tensor(w, tnn_input_1d_f32(s, 1));
    REFUSED(tnn_gguf_w_finalize(w, in(folder, "model")), TNN_ERR_ARGUMENT, "no name");
    tnn_gguf_w_free(w);
}

static void a_vector_is_saved_with_one_axis(void) {
    int64_t shape[2];
    tnn_gguf_writer *w = tnn_gguf_w_init();
    tnn_tensor *t = tnn_input_1d_f32_persistent(s, 5);
    CHECK(tnn_tensor_set_name(t, "norm") == 0);
    tnn_gguf_w_add_tensor(w, t);
    CHECK(tnn_gguf_w_finalize(w, in(folder, "vector")) == 0);
    tnn_file *file = tnn_file_open(in(folder, "vector"));
    CHECK(tnn_file_shape(file, "norm", shape, COUNT(shape)) == 1 && shape[0] == 5);
    tnn_file_free(file), tnn_gguf_w_free(w);
}

static void metadata_is_found_by_key_and_type(void) {
    tnn_gguf *g = tnn_gguf_load(in(folder, "model"));
    CHECK(tnn_gguf_get_u32(g, "heads") == HEADS && tnn_gguf_get_u32(g, "eps") == -1);
    CHECK(tnn_gguf_get_f32(g, "eps") == .25 && tnn_gguf_get_f32(g, "heads") == 0);
    CHECK(tnn_gguf_get_bool(g, "native") == 1 && tnn_gguf_get_bool(g, "absent") == 0);
    CHECK(!strcmp(tnn_gguf_get_str(g, "name"), "tiny") && !tnn_gguf_get_str(g, "heads"));
    CHECK(tnn_gguf_arr_n(g, "name") == -1 && !tnn_gguf_arr_str(g, "name", 0));
    CHECK(tnn_gguf_find_index(g, "q8") == 1 && tnn_gguf_find_index(g, "absent") == -1);
    CHECK(tnn_gguf_tensor_type(g, 1) == TNN_Q8_0 && tnn_gguf_tensor_is_quantized(g, 1));
    CHECK(tnn_gguf_tensor_nbytes(g, 1) == MODEL * HEADS * 34 && tnn_gguf_tensor_type(g, 2) < 0);
    tnn_gguf_free(g);
    REFUSED(tnn_gguf_n_tensors(g), 0, "freed");
    CHECK(isnan(tnn_gguf_get_f32(g, "eps")));

    g = tnn_gguf_load(in(fixtures, "types.gguf"));
    CHECK(tnn_gguf_arr_n(g, "words") == 3 && !tnn_gguf_arr_str(g, "words", 3));
    CHECK(!strcmp(tnn_gguf_arr_str(g, "words", 0), "é") && !*tnn_gguf_arr_str(g, "words", 1));
    tnn_gguf_free(g);
}

static void the_demo_file_and_the_empty_handle_read_as_stated(void) {
    double values[7] = {0};
    CHECK(tnn_gguf_write_demo_file(in(folder, "demo.gguf")) == 0);
    tnn_gguf *g = tnn_gguf_load(in(folder, "demo.gguf")), *empty = tnn_gguf_load_empty();
    CHECK(tnn_gguf_n_tensors(g) == 1 && !strcmp(tnn_gguf_tensor_name(g, 0), "demo.tensor"));
    CHECK(tnn_gguf_tensor_ne(g, 0, 0) == 3 && tnn_gguf_tensor_ne(g, 0, 1) == 2);
    CHECK(tnn_gguf_tensor_ne(g, 0, 3) == 1 && tnn_gguf_tensor_ne(g, 0, 4) == 0);
    CHECK(tnn_gguf_read_f32_to_doubles(g, 0, values, 7) == 0 && values[5] == 6 && values[6] == 0);
    CHECK(!memcmp(tnn_gguf_mmap_base(g), "GGUF", 4) && !tnn_gguf_tensor_is_quantized(g, 0));
    CHECK(tnn_gguf_n_tensors(empty) == 0);
    CHECK(tnn_gguf_read_f32_to_doubles(empty, 0, values, 1) == -2);
    REFUSED(tnn_gguf_load(in(folder, "absent.gguf")), NULL, "no such file");
    REFUSED(tnn_gguf_load(in(fixtures, "types.safetensors")), NULL, "give a GGUF");
    tnn_gguf_free(g), tnn_gguf_free(empty);
}

static void heads_are_copied_from_rows_or_from_columns(void) {
    static double turned[MODEL * MODEL];
    for (size_t i = 0; i < COUNT(turned); i++) turned[i] = weights[i % MODEL * MODEL + i / MODEL];
    for (int i = 0; i < 2; i++) {
        tnn_gguf *g = tnn_gguf_load(in(folder, "model"));
        tnn_tensor *t[5], *raw = tnn_input_2d_persistent_typed(s, D, MODEL, i ? TNN_Q8_0 : TNN_F32);
        for (int j = 0; j < 4; j++) t[j] = tnn_input_2d_f32_persistent(s, j < 2 ? MODEL : D, MODEL);
        t[4] = tnn_input_1d_f32_persistent(s, 5);
        CHECK(tnn_gguf_copy_1d_to_persistent(g, i, s, t[0]) == 0);
        CHECK(tnn_gguf_copy_transposed_to_persistent(g, i, s, t[1], MODEL, MODEL) == 0);
        CHECK(tnn_gguf_copy_head_slice_to_persistent(g, i, s, t[2], 1, HEADS, MODEL, D) == 0);
        CHECK(!tnn_gguf_copy_head_slice_to_persistent_native(g, i, s, t[3], 2, HEADS, MODEL, D));
        CHECK(tnn_gguf_copy_head_bias_slice_to_persistent(g, i, s, t[4], 7, 5) == 0);
        CHECK(tnn_gguf_copy_verbatim_head_slice_to_persistent(g, i, s, raw, 1, HEADS) == 0);

        CHECK(tnn_gguf_copy_to_persistent(g, i, s, t[2]) == TNN_ERR_SHAPE);
        CHECK(tnn_gguf_copy_to_persistent(g, -1, s, t[0]) < 0);
        CHECK(tnn_gguf_copy_head_slice_to_persistent(g, i, s, t[2], HEADS, HEADS, MODEL, D) < 0);
        CHECK(tnn_gguf_copy_head_bias_slice_to_persistent(g, i, s, t[4], MODEL * MODEL / 5, 5) < 0);
        CHECK(tnn_gguf_copy_verbatim_to_persistent(g, i, s, raw) == TNN_ERR_SHAPE);
        CHECK(tnn_gguf_copy_verbatim_to_persistent(g, !i, s, raw) == TNN_ERR_DTYPE);
        tnn_gguf_free(g);

        const double *want[] = {weights, turned, turned + D * MODEL, weights + 2 * D * MODEL,
                                weights + 35};
        for (int j = 0; j < 5; j++) {
            CHECK(starts_with(t[j], want[j], (size_t)tnn_tensor_nelements(t[j]), i ? .005 : 0));
        }
        raw = tnn_cast(s, raw, TNN_F32);
        CHECK(compute(raw) == 0 && starts_with(raw, weights + D * MODEL, D * MODEL, i ? .005 : 0));
    }
}

static void a_file_that_is_written_in_place_is_copied_from_no_more(void) {
    double values[2] = {7, 7};
    CHECK(tnn_gguf_write_demo_file(in(folder, "brief.gguf")) == 0);
    tnn_gguf *g = tnn_gguf_load(in(folder, "brief.gguf"));
    tnn_tensor *early = tnn_input_1d_f32_persistent(s, 6), *late = tnn_input_1d_f32_persistent(s, 6);
    CHECK(tnn_gguf_copy_to_persistent(g, 0, s, early) == 0);
    CHECK(fclose(fopen(in(folder, "brief.gguf"), "w")) == 0);
    REFUSED(tnn_gguf_copy_to_persistent(g, 0, s, late), TNN_ERR_IO, "modified");
    REFUSED(tnn_gguf_mmap_base(g), NULL, "modified");
    CHECK(tnn_gguf_read_f32_to_doubles(g, 0, values, 2) == TNN_ERR_IO && isnan(values[1]));
    CHECK(starts_with(early, (double[]){1, 2, 3, 4, 5, 6}, 6, 0));
    CHECK(compute(late = tnn_tanh(s, late)) == 0);
    REFUSED(tnn_download(s, late), TNN_ERR_STATE, "modified");
    tnn_gguf_free(g);
}

/* The attached bytes are the file's own, or the caller's copy of them, which may be misaligned. */
static void check_mapped(int in_place, size_t skew) {
    double x[MODEL], want[D];
    tnn_gguf *g = tnn_gguf_load(in(folder, "model"));
    size_t size = tnn_gguf_mmap_size(g);
    size_t offsets[] = {tnn_gguf_tensor_file_offset(g, 0), tnn_gguf_tensor_file_offset(g, 1)};
    char *copy = malloc(size + skew), *base = tnn_gguf_mmap_base(g);
    if (!in_place) base = memcpy(copy + skew, base, size);
    s = tnn_session_new(0);
    REFUSED(tnn_input_1d_persistent_mmap(s, 1, TNN_F32, 0), NULL, "attach");
    CHECK(tnn_session_attach_weight_mmap(s, base, size) == 0);
    CHECK(tnn_session_attach_weight_mmap(s, base, size) < 0);
    tnn_gguf_free(g);

    tnn_tensor *t_x = tnn_input_2d_f32(s, 1, MODEL);
    fill(x, MODEL, 2);
    CHECK(tnn_upload_from_float_array(s, t_x, x, MODEL) == 0);
    for (int i = 0; i < 2 * 9; i++) {
        int type = i % 2 ? TNN_Q8_0 : TNN_F32, row = i / 2 * 7;
        size_t offset = offsets[i % 2] + (size_t)(row * tnn_row_size(type, MODEL));
        tnn_tensor *w = tnn_input_2d_persistent_mmap(s, D, MODEL, type, offset);
        tnn_tensor *y = tnn_matmul(s, w, t_x);
        multiply(weights + row * MODEL, x, want, D, MODEL);
        CHECK(compute(y) == 0 && starts_with(y, want, D, i % 2 ? .1 : 1e-4));
        REFUSED(tnn_zero_tensor(s, w), TNN_ERR_ARGUMENT, "read-only");
    }
    tnn_tensor *cube = tnn_input_3d_persistent_mmap(s, 2, 3, 4, TNN_F32, offsets[0]);
    CHECK(starts_with(cube, weights, 24, 0));
    REFUSED(tnn_input_1d_persistent_mmap(s, 2, TNN_F32, size - 4), NULL, "past the end");
    REFUSED(tnn_input_1d_persistent_mmap(s, 2, TNN_F32, SIZE_MAX), NULL, "past the end");
    tnn_session_free(s);
    free(copy);
}

static void heads_are_mapped_at_any_offset(void) {
    check_mapped(1, 0), check_mapped(0, 0), check_mapped(0, 1);
}

static void a_trace_has_the_callers_spans_and_the_librarys(void) {
    char name[] = "a \"step\"", text[4096] = {0};
    CHECK(tnn_trace_begin(name) == 0 && tnn_trace_open(in(folder, "absent/trace")) < 0);
    CHECK(!tnn_trace_active() && tnn_trace_open(in(folder, "trace")) == 0 && tnn_trace_active());
    CHECK(tnn_trace_open(in(folder, "other")) == -1);
    long start = tnn_trace_begin(name);
    tnn_trace_set_op_capture(1);
    CHECK(tnn_trace_op_capture_active() && gives(tnn_tanh(s, floats("1: 0")), TNN_F32, "1: 0"));
    while (tnn_trace_begin(name) == start) {}
    tnn_trace_end(name, start), tnn_trace_mark("here");
    name[0] = '?';
    tnn_trace_close(), tnn_trace_set_op_capture(0);

    FILE *file = fopen(in(folder, "trace"), "r");
    CHECK(!tnn_trace_active() && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    CHECK(strstr(text, "\"dur\":") && strstr(text, "\"name\":\"a \\\"step\\\"\",\"pid\":1"));
    CHECK(strstr(text, "\"ph\":\"i\"") && strstr(text, "\"here\"") && strstr(text, "\"tanh\""));
    CHECK(strstr(text, "\"realize\"") && strstr(text, "\"compute\""));
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    fixtures = arguments[1], folder = arguments[2];
    RUN_ON_EACH(write_model);
    RUN_ON_EACH(a_vector_is_saved_with_one_axis);
    RUN(metadata_is_found_by_key_and_type);
    RUN(the_demo_file_and_the_empty_handle_read_as_stated);
    RUN_ON_EACH(heads_are_copied_from_rows_or_from_columns);
    RUN_ON_EACH(a_file_that_is_written_in_place_is_copied_from_no_more);
    RUN(heads_are_mapped_at_any_offset);
    RUN_ON_EACH(a_trace_has_the_callers_spans_and_the_librarys);
    return summary("toy's files");
}
