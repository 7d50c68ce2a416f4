/* The llama.cpp side of models.py, as a turns.Program. It also quantizes for setup.sh, and
 * gives the full tests its logits and tokens.
 *
 *   models_llama decoding|prompt FILE LOGITS PROMPT TOKENS THREADS [flash] [repack]
 *   models_llama logits FILE LOGITS ID...
 *   models_llama tokens FILE TEXT...
 *   models_llama quantize FROM TO TYPE [pure]
 */
#include <stdbool.h>
#include <string.h>

#include <llama.h>

#include "models_turns.h"

static struct llama_context *context;
static struct llama_batch_ext *batch;
static int prompt_length, tokens, turn;
static const float *logits;

static void check(bool fine, const char *what) {
    if (fine) return;
    fprintf(stderr, "llama.cpp could not %s\n", what);
    exit(1);
}

static void only_errors(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static void add(llama_token id, llama_pos at, bool wants_logits) {
    int row = llama_batch_ext_add_token(batch, 0, id);
    llama_batch_ext_set_pos(batch, row, &at);
    llama_batch_ext_set_output_logits(batch, row, wants_logits);
}

/* Runs `count` tokens from position `first` on, for the logits of the last. */
static void feed(llama_pos first, int count) {
    llama_memory_seq_rm(llama_get_memory(context), 0, first, -1);
    llama_batch_ext_clear(batch);
    llama_pos end = first + count;
    for (llama_pos at = first; at < end; at++) add(1000 + 37 * at % 30000, at, at == end - 1);
    check(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "run the model");
    logits = llama_get_logits_ith(context, -1);
}

static void prompt(void) { feed(0, prompt_length); }

static void decoding(void) { feed(prompt_length + turn++ % tokens, 1); }

static bool given(char **words, const char *word) {
    while (*words && strcmp(*words, word)) words++;
    return *words;
}

static int quantize(char **argv) {
    static const struct {
        const char *name;
        enum llama_ftype type;
    } types[] = {{"q8_0", LLAMA_FTYPE_MOSTLY_Q8_0},     {"q4_0", LLAMA_FTYPE_MOSTLY_Q4_0},
                 {"q4_k_m", LLAMA_FTYPE_MOSTLY_Q4_K_M}, {"q3_k", LLAMA_FTYPE_MOSTLY_Q3_K_M},
                 {"q2_k", LLAMA_FTYPE_MOSTLY_Q2_K},     {"iq4_nl", LLAMA_FTYPE_MOSTLY_IQ4_NL},
                 {"iq4_xs", LLAMA_FTYPE_MOSTLY_IQ4_XS}, {"bf16", LLAMA_FTYPE_MOSTLY_BF16}};
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.pure = given(argv, "pure");
    for (size_t at = 0; at < sizeof types / sizeof *types; at++) {
        if (strcmp(argv[4], types[at].name)) continue;
        params.ftype = types[at].type;
        return llama_model_quantize(argv[2], argv[3], &params) != 0;
    }
    check(false, "find that type");
    return 1;
}

static struct llama_model *load(const char *path, bool repack) {
    struct llama_model_params loading = llama_model_default_params();
    loading.use_extra_bufts = repack;
    struct llama_model *model = llama_model_load_from_file(path, loading);
    check(model, "load the model");
    return model;
}

static void start(struct llama_model *model, struct llama_context_params params) {
    params.no_perf = true;
    context = llama_init_from_model(model, params);
    check(context, "make a context");
    batch = llama_batch_ext_init(context);
}

static void write_logits(struct llama_model *model, const float *row, FILE *file) {
    size_t count = llama_vocab_n_tokens(llama_model_get_vocab(model));
    check(file && row && fwrite(row, sizeof *row, count, file) == count, "write the logits");
}

/* Those after each of the ids, with as little rounding as llama.cpp can do. */
static int all_logits(int count, char **argv) {
    struct llama_model *model = load(argv[2], false);
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = params.n_outputs_max = 256;
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    start(model, params);
    for (llama_pos at = 0; at < count; at++) add(atoi(argv[4 + at]), at, true);
    check(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "run the model");
    FILE *file = fopen(argv[3], "wb");
    for (int at = 0; at < count; at++) write_logits(model, llama_get_logits_ith(context, at), file);
    return fclose(file) != 0;
}

/* A line of ids for each text. */
static int print_tokens(char **argv) {
    struct llama_model_params loading = llama_model_default_params();
    loading.vocab_only = true;
    struct llama_model *model = llama_model_load_from_file(argv[2], loading);
    check(model, "load the vocabulary");
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    for (char **text = argv + 3; *text; text++) {
        llama_token ids[1024];
        int count = llama_tokenize(vocab, *text, strlen(*text), ids, 1024, true, true);
        check(count >= 0, "fit the tokens");
        for (int at = 0; at < count; at++) printf("%d ", ids[at]);
        puts("");
    }
    return 0;
}

int main(int argc, char **argv) {
    llama_log_set(only_errors, NULL);
    llama_backend_init();
    if (argc >= 5 && !strcmp(argv[1], "quantize")) return quantize(argv);
    if (argc >= 5 && !strcmp(argv[1], "logits")) return all_logits(argc - 4, argv);
    if (argc >= 3 && !strcmp(argv[1], "tokens")) return print_tokens(argv);
    check(argc >= 7, "read its arguments");
    prompt_length = atoi(argv[4]);
    tokens = atoi(argv[5]);

    struct llama_model *model = load(argv[2], given(argv, "repack"));
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = prompt_length + tokens;
    params.n_batch = prompt_length;
    if (params.n_ubatch > params.n_batch) params.n_ubatch = params.n_batch;
    params.n_outputs_max = 1;
    params.n_threads = params.n_threads_batch = atoi(argv[6]);
    params.flash_attn_type =
        given(argv, "flash") ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    start(model, params);

    void (*job)(void) = strcmp(argv[1], "prompt") ? decoding : prompt;
    prompt();
    if (job == decoding) decoding();
    FILE *file = fopen(argv[3], "wb");
    write_logits(model, logits, file);
    fclose(file);
    return take_turns(job);
}
