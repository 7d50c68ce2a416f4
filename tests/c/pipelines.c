/* The pipelines, on the tiny models that pipelines.py has written: pipelines FOLDER */
#include <math.h>
#include <pthread.h>

#include "check.h"
#include "pipelines_expected.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *folder;

static tnn_pipeline *open_as(const char *task, const char *model, int dtype) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, model);
    return tnn_pipeline_open(task, path, NULL, dtype);
}

static tnn_pipeline *open_task(const char *task) { return open_as(task, task, TNN_F32); }

static int near(float a, float b) { return fabsf(a - b) < 2e-5f; }

static int has_label(tnn_pipeline *p, size_t index, const char *name) {
    char text[32];
    return tnn_pipeline_label(p, index, text, sizeof text) == (int64_t)strlen(name) &&
           strcmp(text, name) == 0;
}

/* The largest difference from `expected`, which is [texts, width]. */
static float embedding_error(tnn_pipeline *p, const char *prompt, const float *expected,
                             int64_t width) {
    tnn_array *vectors = tnn_embed(p, texts, COUNT(texts), prompt);
    float found[COUNT(texts) * 32], error = 0;
    int64_t shape[2];
    int fits = tnn_array_shape(vectors, shape, 2) == 2 && shape[0] == COUNT(texts) &&
               shape[1] == width && tnn_array_get(vectors, found, 0, 4 * shape[0] * width) == 0;
    for (int i = 0; fits && i < shape[0] * width; i++) {
        if (!(fabsf(found[i] - expected[i]) <= error)) error = fabsf(found[i] - expected[i]);
    }
    tnn_array_free(vectors);
    return fits ? error : INFINITY;
}

static void texts_are_embedded_after_the_default_prompt_or_another(void) {
    tnn_pipeline *p = open_task("embedding");
    CHECK(embedding_error(p, NULL, vectors, 16) < 2e-5);
    CHECK(embedding_error(p, prompt, prompted_vectors, 16) < 2e-5);
    tnn_array *none = tnn_embed(p, NULL, 0, NULL);
    CHECK(none && tnn_array_nbytes(none) == 0 && tnn_pipeline_label_count(p) == 0);
    tnn_array_free(none);
    tnn_pipeline_free(p);
}

static void quantized_layers_give_nearly_the_same_vectors(void) {
    tnn_pipeline *p = open_as("embedding", "wide", TNN_Q8_0);
    float error = embedding_error(p, NULL, wide_vectors, 32);
    CHECK(error > 1e-4 && error < 0.2);
    tnn_pipeline_free(p);
}

static void *embed_often(void *p) {
    for (int i = 0; i < 50; i++) {
        if (!(embedding_error(p, NULL, vectors, 16) < 2e-5)) return NULL;
    }
    return p;
}

static void threads_share_a_pipeline(void) {
    tnn_pipeline *p = open_task("embedding");
    pthread_t threads[4];
    void *result;
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, embed_often, p) == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], &result) == 0 && result);
    tnn_pipeline_free(p);
}

static void documents_are_ranked(void) {
    tnn_pipeline *p = open_task("reranking");
    tnn_ranked found[COUNT(documents)];
    CHECK(tnn_rerank(p, query, documents, COUNT(documents), found) == 0);
    for (size_t i = 0; i < COUNT(documents); i++) {
        CHECK(found[i].index == ranking[i].index && near(found[i].score, ranking[i].score));
    }
    CHECK(tnn_rerank(p, query, NULL, 0, NULL) == 0);
    REFUSED(tnn_rerank(p, query, documents, 1, NULL), TNN_ERR_ARGUMENT, "ranked");
    tnn_pipeline_free(p);
}

static void check_labels(tnn_pipeline *p, const tnn_ranked *found, const named *all, size_t count) {
    for (size_t i = 0; i < count; i++) {
        CHECK(has_label(p, found[i].index, all[i].name) && near(found[i].score, all[i].score));
    }
}

static void texts_and_pairs_are_classified(void) {
    tnn_pipeline *p = open_task("text-classification");
    tnn_ranked found[COUNT(labels)] = {{0, 0}};
    CHECK(tnn_pipeline_label_count(p) == 3);
    CHECK(tnn_classify(p, texts, NULL, COUNT(texts), 3, found) == 0);
    check_labels(p, found, labels, COUNT(labels));
    CHECK(tnn_classify(p, firsts, seconds, COUNT(firsts), 1, found) == 0);
    check_labels(p, found, pair_labels, COUNT(pair_labels));
    CHECK(tnn_classify(p, NULL, NULL, 0, 1, NULL) == 0);
    REFUSED(tnn_classify(p, texts, NULL, 1, 4, found), TNN_ERR_ARGUMENT, "3 labels");
    REFUSED(tnn_pipeline_label(p, 3, NULL, 0), TNN_ERR_ARGUMENT, "no label 3");
    tnn_pipeline_free(p);
}

static int same_span(tnn_span found, named expected) {
    return found.start == expected.start && found.end == expected.end &&
           near(found.score, expected.score);
}

static void entities_are_counted_and_stored_as_far_as_there_is_room(void) {
    tnn_pipeline *p = open_task("ner");
    const int64_t count = COUNT(entities);
    tnn_span found[COUNT(entities)] = {{0, 0, 0, 0}};
    CHECK(tnn_pipeline_label_count(p) == 2 && tnn_entities(p, "", NULL, 0) == 0);
    CHECK(tnn_entities(p, story, NULL, 0) == count);
    CHECK(tnn_entities(p, story, found, count - 1) == count && found[count - 1].end == 0);
    CHECK(tnn_entities(p, story, found, count) == count);
    for (int64_t i = 0; i < count; i++) {
        CHECK(same_span(found[i], entities[i]) && has_label(p, found[i].label, entities[i].name));
    }
    tnn_pipeline_free(p);
}

static void an_answer_is_a_span_of_bytes(void) {
    tnn_pipeline *p = open_task("question-answering");
    tnn_span found;
    CHECK(tnn_answer(p, question, context, &found) == 0 && same_span(found, answer));
    REFUSED(tnn_answer(p, question, "", &found), TNN_ERR_ARGUMENT, "context is empty");
    REFUSED(tnn_answer(p, question, context, NULL), TNN_ERR_ARGUMENT, "answer");
    tnn_pipeline_free(p);
}

static void a_wrong_model_or_option_is_refused(void) {
    REFUSED(open_as("translation", "ner", TNN_F32), NULL, "question-answering");
    REFUSED(open_as("embedding", "reranking", TNN_F32), NULL, "reranking");
    REFUSED(open_as("embedding", "absent", TNN_F32), NULL, "absent");
    REFUSED(open_as("embedding", "wide", TNN_I32), NULL, "quantize");
    REFUSED(tnn_pipeline_open(NULL, folder, NULL, TNN_F32), NULL, "task");
    REFUSED(tnn_pipeline_open("ner", NULL, NULL, TNN_F32), NULL, "path");
}

static void a_wrong_text_or_handle_is_refused(void) {
    tnn_pipeline *p = open_task("embedding");
    REFUSED(tnn_embed(p, ((const char *[]){"a", NULL}), 2, NULL), NULL, "text 1");
    REFUSED(tnn_embed(p, (const char *[]){"caf\xE9"}, 1, NULL), NULL, "UTF-8");
    REFUSED(tnn_embed(p, NULL, 1, NULL), NULL, "texts");
    REFUSED(tnn_entities(p, "a", NULL, 0), TNN_ERR_ARGUMENT, "ner");
    tnn_pipeline_free(p);
    tnn_pipeline_free(p);
    tnn_pipeline_free(NULL);
    CHECK(tnn_pipeline_label_count(p) == TNN_ERR_HANDLE && !tnn_embed(NULL, texts, 1, NULL));
}

int main(int argc, char **argv) {
    folder = argv[argc - 1];
    RUN(texts_are_embedded_after_the_default_prompt_or_another);
    RUN(quantized_layers_give_nearly_the_same_vectors);
    RUN(threads_share_a_pipeline);
    RUN(documents_are_ranked);
    RUN(texts_and_pairs_are_classified);
    RUN(entities_are_counted_and_stored_as_far_as_there_is_room);
    RUN(an_answer_is_a_span_of_bytes);
    RUN(a_wrong_model_or_option_is_refused);
    RUN(a_wrong_text_or_handle_is_refused);
    return summary("pipelines");
}
