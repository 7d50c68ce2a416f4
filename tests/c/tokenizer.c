/* The tokenizer on tiny vocabularies: tokenizer FIXTURES. An id is a line of cased.txt, from 0. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { UNK = 1, CLS, SEP, A = 5, B, C, GRAVE_E = 33, THE = 64, CAT };

static const char *fixtures;
static tnn_tokenizer *bert;

static tnn_tokenizer *load(tnn_tokenizer *(*open)(const char *), const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", fixtures, name);
    return open(path);
}

static int round_trips(const char *name) {
    tnn_tokenizer *t = load(tnn_tokenizer_open, name);
    int32_t ids[32];
    char text[32] = "";
    int64_t count = tnn_tokenizer_encode(t, "caf\xC3\xA9 <mask>", 1, ids, 32);
    tnn_tokenizer_decode(t, ids, count, 1, text, sizeof text);
    tnn_tokenizer_free(t);
    return strcmp(text, "caf\xC3\xA9") == 0;
}

static void *use_first(void *works) {
    *(int *)works = round_trips("roberta.gguf");
    return NULL;
}

static pid_t children[16];

/* A child that waits for the library's lock has its signals blocked. */
static void end_children(int number) {
    (void)number;
    for (int i = 0; i < 16; i++) {
        if (children[i] > 0) kill(children[i], SIGKILL);
    }
}

/* It has to be the first test, since the library compiles its patterns once in a process. */
static void a_child_forked_during_the_first_load_can_tokenize(void) {
    pthread_t thread;
    int works = 0, status;
    pthread_create(&thread, NULL, use_first, &works);
    for (int i = 0; i < 16; i++) {
        usleep(300);
        if ((children[i] = fork()) == 0) _exit(!round_trips("roberta.gguf"));
    }
    signal(SIGALRM, end_children);
    alarm(60);
    for (int i = 0; i < 16; i++) {
        CHECK(waitpid(children[i], &status, 0) > 0 && status == 0);
        children[i] = 0;
    }
    alarm(0);
    CHECK(pthread_join(thread, NULL) == 0 && works);
}

static void ids_are_stored_as_far_as_they_fit(void) {
    int32_t ids[5] = {-1, -1, -1, -1, -1};
    CHECK(tnn_tokenizer_encode(bert, "The cat", 1, NULL, 0) == 4);
    CHECK(tnn_tokenizer_encode(bert, "The cat", 1, ids, 2) == 4);
    CHECK(memcmp(ids, (int32_t[]){CLS, THE, -1, -1, -1}, sizeof ids) == 0);
    CHECK(tnn_tokenizer_encode(bert, "The cat 7", 0, ids, 5) == 3);
    CHECK(memcmp(ids, (int32_t[]){THE, CAT, UNK, -1, -1}, sizeof ids) == 0);
}

static void a_pair_has_types_and_byte_offsets_and_loses_its_longer_end(void) {
    tnn_token tokens[7];
    const tnn_token expected[] = {
        {CLS, 0, -1, -1, 0, 0}, {GRAVE_E, 0, 0, 0, 1, 3}, {SEP, 0, -1, -1, 0, 0},
        {A, 1, 1, 0, 0, 1},     {B, 1, 1, 1, 2, 3},       {SEP, 1, -1, -1, 0, 0}};
    CHECK(tnn_tokenizer_tokenize(bert, " \xC3\xA8", "a b c", 1, 6, tokens, 7) == 6);
    CHECK(memcmp(tokens, expected, sizeof expected) == 0);
    CHECK(tnn_tokenizer_tokenize(bert, "a b c", NULL, 0, TNN_AUTO, tokens, 7) == 3);
    CHECK(tokens[2].id == C && tokens[2].start == 4);
}

static void ids_give_text_and_tokens(void) {
    char text[32];
    const int32_t ids[] = {CLS, THE, 9999, CAT};
    CHECK(tnn_tokenizer_decode(bert, ids, 4, 1, text, 32) == 7 && strcmp(text, "The cat") == 0);
    CHECK(tnn_tokenizer_decode(bert, ids, 4, 0, text, 8) == 13 && strcmp(text, "[CLS] T") == 0);
    CHECK(tnn_tokenizer_id_to_token(bert, SEP, text, 32) == 5 && strcmp(text, "[SEP]") == 0);
    CHECK(tnn_tokenizer_token_to_id(bert, "cat") == CAT && tnn_tokenizer_vocab_size(bert) == 79);

    tnn_tokenizer *json = load(tnn_tokenizer_open_json, "bert.json");
    CHECK(tnn_tokenizer_token_to_id(json, "tannin") == 79);
    tnn_tokenizer_free(json);
    tnn_tokenizer_free(json);
    REFUSED(tnn_tokenizer_vocab_size(json), TNN_ERR_HANDLE, "the tokenizer was freed");
}

static void bad_arguments_are_refused(void) {
    REFUSED(load(tnn_tokenizer_open, "absent"), NULL, "cannot read");
    REFUSED(load(tnn_tokenizer_open, "bert.json"), NULL, "neither a folder nor a GGUF");
    REFUSED(load(tnn_tokenizer_open_json, "cased.txt"), NULL, "not a valid tokenizer.json");
    REFUSED(tnn_tokenizer_encode(bert, "\xE8", 1, NULL, 0), TNN_ERR_ARGUMENT, "not UTF-8");
    REFUSED(tnn_tokenizer_encode(bert, NULL, 1, NULL, 0), TNN_ERR_ARGUMENT, "text is NULL");
    REFUSED(tnn_tokenizer_encode(bert, "a", 1, NULL, 1), TNN_ERR_ARGUMENT, "ids is NULL");
    REFUSED(tnn_tokenizer_tokenize(bert, "a", NULL, 1, -1, NULL, 0), TNN_ERR_ARGUMENT, "TNN_AUTO");
    REFUSED(tnn_tokenizer_tokenize(bert, "a", "b", 1, 2, NULL, 0), TNN_ERR_ARGUMENT, "3 special");
    REFUSED(tnn_tokenizer_decode(bert, (int32_t[]){-1}, 1, 1, NULL, 0), TNN_ERR_ARGUMENT, "-1");
    REFUSED(tnn_tokenizer_decode(bert, NULL, -1, 1, NULL, 0), TNN_ERR_ARGUMENT, "at a time");
    REFUSED(tnn_tokenizer_token_to_id(bert, "dog"), TNN_ERR_ARGUMENT, "no token \"dog\"");
    REFUSED(tnn_tokenizer_id_to_token(bert, 79, NULL, 0), TNN_ERR_ARGUMENT, "the id 79");
}

static int encode(void *text) { return (int)tnn_tokenizer_encode(bert, text, 1, NULL, 0); }

static void an_interrupt_stops_it(void) {
    tnn_interrupt stop = {0};
    CHECK(tnn_interrupt_watch(&stop, encode, "a") == 3);
    tnn_interrupt_raise(&stop);
    CHECK(tnn_interrupt_watch(&stop, encode, "a") == TNN_ERR_INTERRUPTED);
}

int main(int count, char **arguments) {
    if (count != 2) return fputs("usage: tokenizer FIXTURES\n", stderr), 2;
    fixtures = arguments[1];
    RUN(a_child_forked_during_the_first_load_can_tokenize);
    bert = load(tnn_tokenizer_open, "cased.gguf");
    RUN(ids_are_stored_as_far_as_they_fit);
    RUN(a_pair_has_types_and_byte_offsets_and_loses_its_longer_end);
    RUN(ids_give_text_and_tokens);
    RUN(bad_arguments_are_refused);
    RUN(an_interrupt_stops_it);
    tnn_tokenizer_free(bert);
    return summary("tokenizer");
}
