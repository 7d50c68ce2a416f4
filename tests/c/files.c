/* Files that Python wrote, and files written here: files FIXTURES SCRATCH */
#include "values.h"

#define SHAPE(...) (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

static const char *fixtures, *scratch;

static const char *in(const char *folder, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void a_loaded_array_outlives_its_file_and_serves_as_a_weight(void) {
    tnn_file *f = tnn_file_open(in(fixtures, "types.safetensors"));
    tnn_array *w = tnn_file_get(f, "float64"), *ids = tnn_file_get(f, "uint8");
    tnn_file_free(f);
    FLOATS(tnn_matmul(s, tnn_weight_bind(s, w, 0), floats("1 3: 1 1 1")), "1 2: -6 101");
    INTEGERS(tnn_neg(s, tnn_weight_bind(s, ids, 0)), "2 3: -127 -128 -129 -130 -131 -230");
    REFUSED(tnn_file_count(f), TNN_ERR_HANDLE, "the file was freed");
    REFUSED(tnn_file_count((tnn_file *)w), TNN_ERR_HANDLE, "not the handle of a file");
    tnn_file_free(f);
    tnn_array_free(w);
    tnn_array_free(ids);
}

static void tensors_are_described_even_if_they_cannot_be_read(void) {
    tnn_file *f = tnn_file_open(in(fixtures, "types.gguf"));
    char text[16];
    int64_t shape[TNN_MAX_RANK];
    CHECK(tnn_file_format(f) == TNN_FORMAT_GGUF && tnn_file_count(f) == 16);
    CHECK(tnn_file_name_at(f, 15, text, sizeof text) == 4 && strcmp(text, "Q8_K") == 0);
    CHECK(tnn_file_shape(f, "Q8_K", shape, 2) == 2 && shape[0] == 16 && shape[1] == 256);
    CHECK(tnn_file_stored_type(f, "int64", text, sizeof text) == 5 && strcmp(text, "int64") == 0);
    CHECK(tnn_file_dtype(f, "int64") == TNN_I32 && tnn_file_dtype(f, "Q8_0") == 8);
    CHECK(tnn_file_has(f, "Q8_K") == 1 && tnn_file_has(f, "absent") == 0);
    REFUSED(tnn_file_dtype(f, "Q8_K"), TNN_ERR_DTYPE, "Q8_K, is not supported");
    REFUSED(tnn_file_get(f, "Q8_K"), NULL, "types.gguf");
    REFUSED(tnn_file_get(f, "absent"), NULL, "no tensor is named \"absent\"");
    REFUSED(tnn_file_get(f, NULL), NULL, "name is NULL");
    REFUSED(tnn_file_name_at(f, 16, text, sizeof text), TNN_ERR_ARGUMENT, "the file has 16");
    tnn_file_free(f);
}

static void check_metadata(tnn_file *f) {
    const tnn_metadata *m = tnn_file_metadata_value(f, "general.architecture");
    CHECK(m && m->type == TNN_META_STRING && m->length == 4 && strcmp(m->text, "test") == 0);
    m = tnn_file_metadata_value(f, "int16");
    CHECK(m && m->type == TNN_META_I16 && m->integer == -32768 && strcmp(m->key, "int16") == 0);
    m = tnn_file_metadata_value(f, "uint64");
    CHECK(m && m->type == TNN_META_U64 && (uint64_t)m->integer == UINT64_MAX);
    m = tnn_file_metadata_value(f, "float64");
    CHECK(m && m->type == TNN_META_F64 && m->real == 0.1);
    m = tnn_file_metadata_value(f, "bool");
    CHECK(m && m->type == TNN_META_BOOL && m->integer == 1);
    m = tnn_file_metadata_value(f, "words");
    CHECK(m && m->length == 3 && m->items[1].length == 0 && strcmp(m->items[2].text, "🙂") == 0);
    m = tnn_file_metadata_value(f, "nested");
    CHECK(m && m->type == TNN_META_ARRAY && m->length == 2 && m->items[0].items[1].integer == 2);
    REFUSED(tnn_file_metadata_value(f, "absent"), NULL, "no key \"absent\"");
}

static void metadata_of_every_type_is_read_and_written_again(void) {
    tnn_file *f = tnn_file_open(in(fixtures, "types.gguf")), *copy;
    const tnn_metadata *all = tnn_file_metadata(f);
    check_metadata(f);
    CHECK(all && all->length == 16 &&
          tnn_save(in(scratch, "copy"), TNN_FORMAT_GGUF, NULL, NULL, 0, all->items, 16) == 0);
    check_metadata(copy = tnn_file_open(in(scratch, "copy")));
    tnn_file_free(copy);
    tnn_file_free(f);
}

static void saved_arrays_come_back_in_each_format(void) {
    const char *files[] = {"w.safetensors", "w.gguf", "w.npy"}, *name = "w";
    tnn_array *w = tnn_array_new(TNN_F32, SHAPE(2, 1), (float[]){1.5f, -2}, 8);
    tnn_metadata step = {.key = "step", .type = TNN_META_STRING, .text = "70"};
    for (int i = 0; i < 3; i++) {
        CHECK(tnn_save(in(scratch, files[i]), TNN_FORMAT_BY_EXTENSION, &name, &w, 1, &step, i < 2) == 0);
        tnn_file *f = tnn_file_open(in(scratch, files[i]));
        tnn_array *back = tnn_file_get(f, "w");
        const tnn_metadata *m = tnn_file_metadata_value(f, "step");
        CHECK(tnn_file_format(f) == TNN_FORMAT_SAFETENSORS + i);
        CHECK(tnn_array_is_close(back, w, 0, 0) == 1);
        CHECK(i < 2 ? m && strcmp(m->text, "70") == 0 : !m);
        tnn_array_free(back);
        tnn_file_free(f);
    }
    tnn_array_free(w);
}

static void an_empty_list_keeps_its_type(void) {
    tnn_metadata lists[] = {{.key = "bytes", .type = TNN_META_ARRAY, .integer = 1 + TNN_META_U8},
                            {.key = "words", .type = TNN_META_ARRAY}};
    CHECK(tnn_save(in(scratch, "lists"), TNN_FORMAT_GGUF, NULL, NULL, 0, lists, 2) == 0);
    tnn_file *f = tnn_file_open(in(scratch, "lists"));
    const tnn_metadata *back = tnn_file_metadata(f)->items;
    CHECK(back[0].type == TNN_META_ARRAY && back[0].length == 0 && back[0].integer == 1);
    CHECK(back[1].type == TNN_META_ARRAY && back[1].integer == 0);
    tnn_file_free(f);
}

static int save_with(tnn_metadata value) {
    value.key = "k";
    return tnn_save(in(scratch, "bad.gguf"), TNN_FORMAT_GGUF, NULL, NULL, 0, &value, 1);
}

static void bad_files_and_arguments_are_refused(void) {
    tnn_metadata loop = {.type = TNN_META_ARRAY, .length = 1};
    loop.items = &loop;
    REFUSED(save_with(loop), TNN_ERR_ARGUMENT, "nested over 16 deep");
    /* Four lists that stand for 10^12 values. */
    static tnn_metadata shared[4][1000];
    tnn_metadata list = {.type = TNN_META_U8};
    for (int level = 0; level < 4; level++) {
        for (int i = 0; i < 1000; i++) shared[level][i] = list;
        list = (tnn_metadata){.type = TNN_META_ARRAY, .items = shared[level], .length = 1000};
    }
    REFUSED(save_with(list), TNN_ERR_ARGUMENT, "limit of 16777216 items");
    REFUSED(save_with((tnn_metadata){.type = TNN_META_U8, .integer = 256}), TNN_ERR_ARGUMENT, "256");
    REFUSED(save_with((tnn_metadata){.type = 13}), TNN_ERR_ARGUMENT, "TNN_META_");
    REFUSED(tnn_file_open(in(scratch, "bad.gguf")), NULL, "bad.gguf: no such file");
    REFUSED(tnn_file_open(in(fixtures, "pickle.pt")), NULL, "is a Python pickle");
    REFUSED(tnn_file_get(tnn_file_open(NULL), "w"), NULL, "path is NULL");
    REFUSED(tnn_save(in(scratch, "w.gguf"), 9, NULL, NULL, 0, NULL, 0), TNN_ERR_ARGUMENT, "format");
    REFUSED(tnn_save(in(scratch, "no/w.gguf"), 0, NULL, NULL, 0, NULL, 0), TNN_ERR_IO, "no folder");
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    fixtures = argv[1], scratch = argv[2];
    RUN_ON_EACH(a_loaded_array_outlives_its_file_and_serves_as_a_weight);
    RUN(tensors_are_described_even_if_they_cannot_be_read);
    RUN(metadata_of_every_type_is_read_and_written_again);
    RUN(saved_arrays_come_back_in_each_format);
    RUN(an_empty_list_keeps_its_type);
    RUN(bad_files_and_arguments_are_refused);
    return summary("files");
}
