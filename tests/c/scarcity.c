/* When memory or threads run out, a call gives an error or the right answer, and never aborts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "check.h"

#ifdef __linux__
#include "child.h"

enum { N = 256, RIGHT = 0, REFUSED_FOR_MEMORY, WRONG };

static int threads_left = 1000, threads_denied;

/* It stands in front of the system's, since a limit on processes does not bind root. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument) {
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    *(void **)&create = dlsym(RTLD_NEXT, "pthread_create");
    if (threads_left-- > 0) return create(thread, attributes, body, argument);
    threads_denied++;
    return EAGAIN;
}

/* A negative number of kilobytes lifts the cap. */
static void leave_address_space(long kilobytes) {
    struct rlimit limit;
    unsigned long pages = 0;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (kilobytes >= 0) {
        FILE *sizes = fopen("/proc/self/statm", "r");
        if (fscanf(sizes, "%lu", &pages) != 1) _exit(WRONG);
        fclose(sizes);
        limit.rlim_cur = pages * getpagesize() + (kilobytes << 10);
    }
    if (setrlimit(RLIMIT_AS, &limit) != 0) _exit(WRONG);
}

/* One step of training, from opening the session on. With x and w all ones, attention gives the
 * rows of x w', which are all N. So is the gradient of their sum by w, and a step leaves zeros. */
static int train(void) {
    static float values[N * N];
    for (int i = 0; i < N * N; i++) values[i] = 1;
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = tnn_input_nd(s, TNN_F32, (int64_t[]){1, N, N}, 3);
    tnn_tensor *w = tnn_weight_nd(s, TNN_F32, (int64_t[]){N, N}, 2);
    tnn_tensor *y = tnn_attention(s, x, x, tnn_matmul(s, w, x), TNN_NONE, TNN_NONE, TNN_AUTO, 0);
    tnn_optimizer *o = tnn_optimizer_new_sgd(s, &w, 1, 1.0 / N, 0, 0, 0);
    tnn_tensor *step = tnn_optimizer_minimize(o, tnn_sum_nd(s, y, NULL, 0, 0));
    int outcome = REFUSED_FOR_MEMORY;
    if (step && !tnn_upload_f32(s, x, values, N * N) && !tnn_upload_f32(s, w, values, N * N)
        && !tnn_set_output(y) && !tnn_realize(s, step) && !tnn_compute(s)
        && !tnn_array_get(tnn_tensor_value(y), values, 0, sizeof values / 2)
        && !tnn_tensor_get(w, values + N * N / 2, 0, sizeof values / 2)) {
        outcome = RIGHT;
        for (int i = 0; i < N * N; i++) {
            if (!(fabs(values[i] - (i < N * N / 2 ? N : 0)) < 1e-3)) outcome = WRONG;
        }
    } else if (!strstr(tnn_last_error(), "memory")) {
        outcome = WRONG;
    }
    tnn_optimizer_free(o);
    tnn_session_free(s);
    return outcome;
}

static int trains_with_few_threads(const void *threads) {
    threads_left = *(const int *)threads;
    return train() == RIGHT && train() == RIGHT && threads_denied > 0 ? RIGHT : WRONG;
}

static void the_answer_is_right_when_threads_cannot_start(void) {
    for (int threads = 0; threads < 3; threads++) {
        CHECK(in_child(trains_with_few_threads, &threads) == RIGHT);
    }
}

static int trains_under_a_cap(const void *kilobytes) {
    leave_address_space(*(const int *)kilobytes);
    int outcome = train();
    leave_address_space(-1);
    return train() == RIGHT ? outcome : WRONG;
}

static void under_any_cap_training_is_right_or_refused(void) {
    int outcomes[2] = {0};
    for (int kilobytes = 0; kilobytes < 20 << 10; kilobytes += 200) {
        int outcome = in_child(trains_under_a_cap, &kilobytes);
        CHECK(outcome == RIGHT || outcome == REFUSED_FOR_MEMORY);
        outcomes[outcome == RIGHT]++;
    }
    CHECK(outcomes[0] > 0 && outcomes[1] > 0);
}

/* Each makes one small thing, and keeps it. */
typedef void *maker(tnn_session *s, tnn_tensor *x);
static void *make_node(tnn_session *s, tnn_tensor *x) { return tnn_add(s, x, x); }
static void *make_plan(tnn_session *s, tnn_tensor *x) { return tnn_plan_new(s, &x, 1); }
static void *make_array(tnn_session *s, tnn_tensor *x) {
    return (void)s, (void)x, tnn_array_zeros(TNN_F32, NULL, 0);
}
static void *make_session(tnn_session *s, tnn_tensor *x) {
    return (void)s, (void)x, tnn_session_new(0);
}
static void *make_generator(tnn_session *s, tnn_tensor *x) {
    return (void)s, (void)x, tnn_generator_new(1);
}

typedef struct {
    maker *make;
    int kilobytes;
} hoard;

static int hoards_until_refused(const void *argument) {
    const hoard *h = argument;
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = tnn_weight_nd(s, TNN_F32, NULL, 0);
    leave_address_space(h->kilobytes);
    while (h->make(s, x)) continue;
    int says_why = strstr(tnn_last_error(), "memory") != NULL;
    leave_address_space(-1);
    return says_why && h->make(s, x) ? REFUSED_FOR_MEMORY : WRONG;
}

static void small_things_that_use_up_memory_end_in_an_error(void) {
    maker *makers[] = {make_node, make_plan, make_array, make_session, make_generator};
    for (int i = 0; i < 5; i++) {
        for (hoard h = {makers[i], 1000}; h.kilobytes < 12000; h.kilobytes += 2100) {
            CHECK(in_child(hoards_until_refused, &h) == REFUSED_FOR_MEMORY);
        }
    }
}

static int realizes_a_long_chain(const void *megabytes) {
    tnn_session *s = tnn_session_open("REF");
    tnn_tensor *x = tnn_weight_nd(s, TNN_F32, NULL, 0);
    for (int i = 0; i < 200000; i++) x = tnn_gelu(s, x);
    leave_address_space(*(const int *)megabytes << 10);
    int status = tnn_realize(s, x);
    leave_address_space(-1);
    if (tnn_realize(s, x) != 0 || tnn_compute(s) != 0) return WRONG;
    return status == 0 ? RIGHT : status == TNN_ERR_MEMORY ? REFUSED_FOR_MEMORY : WRONG;
}

static void a_graph_too_large_to_realize_is_an_error(void) {
    int refusals = 0;
    for (int megabytes = 2; megabytes < 200; megabytes += 20) {
        int outcome = in_child(realizes_a_long_chain, &megabytes);
        CHECK(outcome == RIGHT || outcome == REFUSED_FOR_MEMORY);
        refusals += outcome != RIGHT;
    }
    CHECK(refusals > 0);
}

static char path[] = "/tmp/tannin.XXXXXX";

static int saves_many_tensors(const void *format) {
    enum { MANY = 30000 };
    static char text[MANY][8];
    static const char *names[MANY];
    static tnn_array *arrays[MANY];
    for (int i = 0; i < MANY; i++) {
        sprintf(text[i], "w%d", i);
        names[i] = text[i], arrays[i] = tnn_array_zeros(TNN_F32, (int64_t[]){1}, 1);
    }
    return tnn_save(path, *(const int *)format, names, arrays, MANY, NULL, 0) ? WRONG : RIGHT;
}

static int opens_the_file(const void *megabytes) {
    leave_address_space(*(const int *)megabytes << 10);
    if (tnn_file_open(path)) return RIGHT;
    return strstr(tnn_last_error(), "memory") ? REFUSED_FOR_MEMORY : WRONG;
}

static void under_any_cap_a_long_header_is_read_or_refused(void) {
    close(mkstemp(path));
    for (int format = TNN_FORMAT_SAFETENSORS; format <= TNN_FORMAT_GGUF; format++) {
        int outcomes[2] = {0};
        CHECK(in_child(saves_many_tensors, &format) == RIGHT);
        for (int megabytes = 2; megabytes < 150; megabytes += 1 + megabytes / 8) {
            int outcome = in_child(opens_the_file, &megabytes);
            CHECK(outcome == RIGHT || outcome == REFUSED_FOR_MEMORY);
            outcomes[outcome == RIGHT]++;
        }
        CHECK(outcomes[0] > 0 && outcomes[1] > 0);
    }
    remove(path);
}

enum { WEIGHTS = 10000 };
static tnn_session *crowd;
static tnn_tensor *weights[WEIGHTS];
static tnn_checkpoint *checkpoint;

/* Each says whether it worked. */
typedef int chore(void);
static int make_optimizer(void) {
    return tnn_optimizer_new_sgd(crowd, weights, WEIGHTS, 0.1, 0.9, 0, 0) != NULL;
}
static int make_checkpoint(void) { return tnn_checkpoint_new(crowd, weights, WEIGHTS) != NULL; }
static int save_checkpoint(void) { return tnn_checkpoint_save(checkpoint, path) == 0; }
static int load_checkpoint(void) { return tnn_checkpoint_load(checkpoint, path) == 0; }
static int summarize(void) { return tnn_plan_summary(crowd, TNN_DEFAULT_PLAN, NULL, 0) > 0; }

typedef struct {
    chore *call;
    int megabytes, on_thread, outcome;
} errand;

static void *run_errand(void *argument) {
    errand *e = argument;
    if (e->call()) e->outcome = RIGHT;
    else if (strstr(tnn_last_error(), "memory")) e->outcome = REFUSED_FOR_MEMORY;
    return NULL;
}

/* A thread that starts under the cap gets no malloc arena. */
static int runs_under_a_cap(const void *argument) {
    errand e = *(const errand *)argument;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 20);
    leave_address_space(e.megabytes << 10);
    if (!e.on_thread) run_errand(&e);
    else if (!pthread_create(&thread, &small, run_errand, &e)) pthread_join(thread, NULL);
    return e.outcome;
}

static void under_any_cap_many_weights_are_handled_or_refused(void) {
    chore *all[] = {make_optimizer, make_checkpoint, save_checkpoint, load_checkpoint, summarize};
    tnn_tensor *sum = NULL;
    crowd = tnn_session_open("REF");
    for (int i = 0; i < WEIGHTS; i++) {
        char name[16];
        sprintf(name, "w%d", i);
        tnn_tensor_set_name(weights[i] = tnn_weight_nd(crowd, TNN_F32, NULL, 0), name);
        sum = sum ? tnn_add(crowd, sum, weights[i]) : weights[i];
    }
    checkpoint = tnn_checkpoint_new(crowd, weights, WEIGHTS);
    tnn_optimizer *o = tnn_optimizer_new_sgd(crowd, weights, WEIGHTS, 0.1, 0.9, 0, 0);
    CHECK(!tnn_realize(crowd, sum) && !tnn_checkpoint_set_optimizer(checkpoint, o));
    CHECK(save_checkpoint());
    for (int i = 0; i < 10; i++) {
        errand e = {all[i / 2], 0, i % 2, WRONG};
        int outcome = WRONG;
        for (e.megabytes = 6; e.megabytes < 400; e.megabytes *= 4) {
            outcome = in_child(runs_under_a_cap, &e);
            CHECK(outcome == RIGHT || outcome == REFUSED_FOR_MEMORY);
        }
        CHECK(outcome == RIGHT);
    }
    remove(path);
}
#endif

int main(void) {
#ifdef __linux__
    setenv("TANNIN_NUM_THREADS", "4", 1);
    RUN(the_answer_is_right_when_threads_cannot_start);
    RUN(under_any_cap_training_is_right_or_refused);
    RUN(small_things_that_use_up_memory_end_in_an_error);
    RUN(a_graph_too_large_to_realize_is_an_error);
    RUN(under_any_cap_a_long_header_is_read_or_refused);
    RUN(under_any_cap_many_weights_are_handled_or_refused);
#else
    puts("skipped: the tests of scarce memory and threads need Linux");
#endif
    return summary("scarcity");
}
