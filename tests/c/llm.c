/* Language models: llm FIXTURES, which is the folder of the gem's test fixtures. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "check.h"
#include "child.h"

enum { VOCABULARY = 320, TOKENS = 40, COLUMNS = 12, ROOM = 8192, USERS = 4 };

static const char *LONG = "{\"max_tokens\": 100, \"ignore_eos\": true}";
static const tnn_message WHERE = {"user", "Where?", NULL};
static const char *fixtures;
static tnn_llm *llm;

/* It lasts until the call after the next. */
static const char *fixture(const char *name) {
    static char paths[2][4096];
    static int turn;
    turn = !turn;
    snprintf(paths[turn], sizeof paths[turn], "%s/%s", fixtures, name);
    return paths[turn];
}

/* Reads the rest of a reply in pieces of the least capacity, and frees it. */
static int read_all(tnn_reply *reply, char *text) {
    int64_t size = -1, end = 0;
    while (end < ROOM - 5 && (size = tnn_reply_read(reply, text + end, 5)) > 0) {
        if ((text[end] & 0xC0) == 0x80 || text[end + size]) return 0; /* It split a character. */
        end += size;
    }
    tnn_reply_free(reply);
    return size == 0;
}

static int json_has(tnn_reply *reply, const char *part) {
    char json[ROOM];
    return tnn_reply_json(reply, json, sizeof json) > 0 && strstr(json, part);
}

static void read_expected(const char *name, void *values, size_t size) {
    tnn_file *file = tnn_file_open(fixture("decoders/expected.safetensors"));
    tnn_array *array = tnn_file_get(file, name);
    CHECK(tnn_array_get(array, values, 0, size) == 0);
    tnn_array_free(array);
    tnn_file_free(file);
}

static void logits_are_those_of_transformers(void) {
    static float expected[TOKENS][COLUMNS], found[TOKENS][VOCABULARY];
    int32_t ids[TOKENS];
    read_expected("ids", ids, sizeof ids);
    read_expected("llama.logits", expected, sizeof expected);
    tnn_array *logits = tnn_llm_logits(llm, ids, TOKENS);
    CHECK(tnn_array_nbytes(logits) == sizeof found);
    CHECK(tnn_array_get(logits, found, 0, sizeof found) == 0);
    for (int at = 0; at < TOKENS; at++)
        for (int id = 0; id < COLUMNS; id++) CHECK(fabsf(found[at][id] - expected[at][id]) < 2e-4f);
    tnn_array_free(logits);
    ids[1] = -1;
    REFUSED(tnn_llm_logits(llm, ids, 2), NULL, "no token");
}

static void an_adapted_model_streams_its_answer_and_outlives_its_handle(void) {
    tnn_llm_options options = {0};
    options.adapter = fixture("adapter-1/adapter.safetensors");
    options.dtype = TNN_Q8_0, options.cache = "float16", options.backend = "cpu";
    tnn_llm *taught = tnn_llm_open(fixture("models/llama"), &options);
    tnn_reply *reply = tnn_llm_chat(taught, &WHERE, 1, NULL);
    tnn_reply *cut = tnn_llm_chat(taught, &WHERE, 1, "{\"stop\": \" caf\"}");
    tnn_llm_free(taught);

    char text[ROOM];
    CHECK(json_has(reply, "\"finish_reason\":\"stop\"") && json_has(reply, "in the caf\xC3\xA9"));
    CHECK(tnn_reply_json(reply, NULL, 0) == tnn_reply_json(reply, text, sizeof text));
    CHECK(read_all(reply, text) && !strcmp(text, "in the caf\xC3\xA9"));
    CHECK(read_all(cut, text) && !strcmp(text, "in the"));
}

static void a_schema_and_a_limit_decide_the_reply(void) {
    char text[ROOM];
    CHECK(read_all(tnn_llm_chat(llm, &WHERE, 1, "{\"schema\": {\"const\": \"here\"}}"), text));
    CHECK(!strcmp(text, "\"here\""));
    tnn_reply *reply = tnn_llm_generate(llm, "Once", LONG);
    CHECK(json_has(reply, "\"finish_reason\":\"length\""));
    tnn_reply_free(reply);
}

static const char *PROMPTS[USERS] = {"Order 1", "Order 22", "Order 333", "Order 4444"};
static char alone[USERS][ROOM];

static int repeats(const void *prompt) {
    char text[ROOM];
    long user = (const char *const *)prompt - PROMPTS;
    return read_all(tnn_llm_generate(llm, PROMPTS[user], LONG), text) && !strcmp(text, alone[user]);
}

static void *in_thread(void *prompt) { return repeats(prompt) ? prompt : NULL; }

static void threads_and_a_forked_child_get_their_own_replies(void) {
    pthread_t threads[USERS];
    for (int user = 0; user < USERS; user++)
        CHECK(read_all(tnn_llm_generate(llm, PROMPTS[user], LONG), alone[user]));
    CHECK(strcmp(alone[0], alone[1]));
    for (int user = 0; user < USERS; user++)
        pthread_create(&threads[user], NULL, in_thread, &PROMPTS[user]);
    for (int user = 0; user < USERS; user++) {
        void *result;
        CHECK(pthread_join(threads[user], &result) == 0 && result);
    }
    CHECK(in_child(repeats, &PROMPTS[1]) == 1);
}

static int finish(void *reply) {
    int64_t size = tnn_reply_json(reply, NULL, 0);
    return size < 0 ? (int)size : 0;
}

static void an_interrupted_reply_goes_on(void) {
    char text[ROOM], expected[ROOM];
    tnn_interrupt interrupt = {0};
    tnn_reply *reply = tnn_llm_generate(llm, "Rain", LONG);
    tnn_interrupt_raise(&interrupt);
    CHECK(tnn_interrupt_watch(&interrupt, finish, reply) == TNN_ERR_INTERRUPTED);
    CHECK(read_all(reply, text) && read_all(tnn_llm_generate(llm, "Rain", LONG), expected));
    CHECK(*text && !strcmp(text, expected));
}

static void a_full_queue_refuses_until_a_reply_is_freed(void) {
    tnn_llm_options options = {0};
    options.context = 64, options.cache_bytes = 16384, options.queue = 1; /* One page. */
    tnn_llm *small = tnn_llm_open(fixture("models/llama"), &options);
    tnn_reply *running = tnn_llm_generate(small, "a", LONG);
    tnn_reply *waiting = tnn_llm_generate(small, "b", LONG);
    CHECK(running && waiting);
    REFUSED(tnn_llm_generate(small, "c", LONG), NULL, "queue of 1");
    tnn_reply_free(running);
    tnn_reply *late = tnn_llm_generate(small, "c", LONG);
    CHECK(json_has(late, "length") && json_has(waiting, "length"));
    tnn_reply_free(late), tnn_reply_free(waiting), tnn_llm_free(small);
}

static void mistakes_are_refused(void) {
    char text[8];
    tnn_llm_options options = {0};
    options.cache = "q4_0";
    tnn_message wrong = {"user", "Hi", "[]"}, empty = {"user", NULL, NULL};
    REFUSED(tnn_llm_open(fixture("absent.gguf"), NULL), NULL, "absent.gguf");
    REFUSED(tnn_llm_open(fixture("models/llama"), &options), NULL, "q8_0");
    REFUSED(tnn_llm_open("owner/model", NULL), NULL, "download it");
    REFUSED(tnn_llm_open(fixture("models/llama/config.json"), NULL), NULL, "model's folder");
    REFUSED(tnn_llm_open(NULL, NULL), NULL, "NULL");
    REFUSED(tnn_llm_chat(llm, &wrong, 1, NULL), NULL, "no object");
    REFUSED(tnn_llm_chat(llm, &empty, 1, NULL), NULL, "content");
    REFUSED(tnn_llm_chat(llm, NULL, 1, NULL), NULL, "messages");
    REFUSED(tnn_llm_chat(llm, &WHERE, 1, "{\"heat\": 1}"), NULL, "heat");
    REFUSED(tnn_llm_generate(llm, "\xFF", NULL), NULL, "UTF-8");
    CHECK(!tnn_llm_generate(NULL, "a", NULL));

    tnn_reply *reply = tnn_llm_generate(llm, "a", LONG);
    CHECK(tnn_reply_read(reply, text, 4) < 0 && strstr(tnn_last_error(), "5 or more"));
    CHECK(!tnn_llm_generate((tnn_llm *)reply, "a", NULL));
    tnn_reply_free(reply), tnn_reply_free(reply), tnn_reply_free(NULL), tnn_llm_free(NULL);
    CHECK(tnn_reply_read(reply, text, sizeof text) < 0 && tnn_reply_json(reply, NULL, 0) < 0);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    fixtures = argv[1];
    llm = tnn_llm_open(fixture("models/llama-f16.gguf"), NULL);
    RUN(logits_are_those_of_transformers);
    RUN(an_adapted_model_streams_its_answer_and_outlives_its_handle);
    RUN(a_schema_and_a_limit_decide_the_reply);
    RUN(threads_and_a_forked_child_get_their_own_replies);
    RUN(an_interrupted_reply_goes_on);
    RUN(a_full_queue_refuses_until_a_reply_is_freed);
    RUN(mistakes_are_refused);
    tnn_llm_free(llm);
    return summary("llm");
}
