/* Tannin as a guest: among the host's threads, across its forks, and under its environment. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "child.h"

enum { N = 192 };

/* A product large enough for the pool, whose every value is N * scale. */
typedef struct {
    tnn_session *s;
    tnn_tensor *out;
    float expected;
} product;

static product product_new(float scale) {
    tnn_session *s = tnn_session_new(0);
    tnn_tensor *x = tnn_input_2d_f32(s, N, N), *w = tnn_input_2d_f32(s, N, N);
    product p = {s, tnn_matmul(s, w, x), N * scale};
    float *values = malloc(N * N * sizeof *values);
    for (int i = 0; i < N * N; i++) values[i] = 1;
    tnn_upload_f32(s, x, values, N * N);
    for (int i = 0; i < N * N; i++) values[i] = scale;
    tnn_upload_f32(s, w, values, N * N);
    free(values);
    CHECK(tnn_realize(s, p.out) == 0);
    return p;
}

static int computes_right(const product *p) {
    float *values = malloc(N * N * sizeof *values);
    int right = tnn_compute(p->s) == 0 && tnn_download_f32(p->s, p->out, values, N * N) == 0;
    for (int i = 0; right && i < N * N; i++) right = values[i] == p->expected;
    free(values);
    return right;
}

static int refuses_setting(const void *setting) {
    putenv((char *)setting);
    return !(tnn_session_new(0) == NULL && strstr(tnn_last_error(), "TANNIN_"));
}

static int computes_with_setting(const void *setting) {
    putenv((char *)setting);
    product p = product_new(2);
    return !computes_right(&p);
}

static void settings_are_obeyed_or_refused(void) {
    const char *bad[] = {"TANNIN_NUM_THREADS=0", "TANNIN_NUM_THREADS=two",
                         "TANNIN_NUM_THREADS=99999", "TANNIN_ISA=mmx", "TANNIN_CPU_BF16=yes"};
    const char *good[] = {"TANNIN_NUM_THREADS=", "TANNIN_NUM_THREADS= 7 ", "TANNIN_ISA=Portable"};
    for (int i = 0; i < 5; i++) CHECK(in_child(refuses_setting, bad[i]) == 0);
    for (int i = 0; i < 3; i++) CHECK(in_child(computes_with_setting, good[i]) == 0);
}

/* ThreadSanitizer has a thread of its own. */
#if defined __linux__ && !defined __SANITIZE_THREAD__
#define COUNTS_THREADS
static int count_threads(void) {
    int count = -2; /* . and .. */
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static int threads_on_one_core(const void *setting) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    return computes_with_setting(setting) ? 0 : count_threads();
}

static void the_pool_follows_affinity_unless_told_otherwise(void) {
    CHECK(in_child(threads_on_one_core, "TANNIN_NUM_THREADS=") == 1);
    CHECK(in_child(threads_on_one_core, "TANNIN_NUM_THREADS=8") == 8);
}
#endif

/* Workers start, and the caller computes, while the host rounds upwards. */
static int computes_in_another_float_mode(const void *threads) {
    putenv((char *)threads);
    fesetround(FE_UPWARD);
    product p = product_new(1);
    tnn_tensor *tiny = tnn_input_2d_f32(p.s, 1, 1);
    tnn_upload_f32(p.s, tiny, (float[]){1e-20f}, 1);
    tnn_realize(p.s, p.out = tnn_add(p.s, p.out, tiny));
    int right = 1;
    for (int i = 0; i < 50; i++) right &= computes_right(&p);
    return !(right && fegetround() == FE_UPWARD);
}

static void the_hosts_float_mode_is_neither_used_nor_changed(void) {
    CHECK(in_child(computes_in_another_float_mode, "TANNIN_NUM_THREADS=3") == 0);
}

static void *compute_often(void *p) {
    for (int i = 0; i < 200; i++) {
        if (!computes_right(p)) return NULL;
    }
    return p;
}

static void threads_share_one_session_or_use_their_own(void) {
    product products[] = {product_new(1), product_new(2), product_new(3)};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, compute_often, &products[i % 3]);
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        CHECK(result != NULL);
    }
    for (int i = 0; i < 3; i++) tnn_session_free(products[i].s);
}

/* As in decoding, one row goes through several matrices, each of which idle workers prefetch. They
 * may still hold its address when its session is freed. */
static void *decode_in_new_sessions(void *result) {
    enum { WIDTH = 1024 };
    for (int round = 0; round < 3; round++) {
        tnn_session *s = tnn_session_new(0);
        tnn_tensor *x = tnn_input_2d_f32(s, 1, WIDTH), *y = x;
        float row[WIDTH];
        for (int i = 0; i < WIDTH; i++) row[i] = 1.0f / WIDTH;
        for (int layer = 0; layer < 3; layer++) {
            tnn_tensor *w = tnn_weight_nd(s, TNN_F32, (int64_t[]){WIDTH, WIDTH}, 2);
            for (int i = 0; i < WIDTH; i++) tnn_tensor_set(w, row, i * sizeof row, sizeof row);
            y = tnn_matmul(s, w, y);
        }
        tnn_realize(s, y);
        tnn_upload_f32(s, x, row, WIDTH);
        for (int step = 0; step < 10; step++) {
            int is_done = tnn_compute(s) == 0 && tnn_download_f32(s, y, row, WIDTH) == 0;
            if (!is_done || row[step] != 1.0f / WIDTH) result = NULL;
        }
        tnn_session_free(s);
    }
    return result;
}

static void threads_decode_while_others_free_their_weights(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, decode_in_new_sessions, threads);
    for (int i = 0; i < 2; i++) {
        void *result;
        CHECK(pthread_join(threads[i], &result) == 0 && result);
    }
}

static void a_blocked_signal_is_not_delivered_to_a_worker(void) {
    product p = product_new(1);
    sigset_t set;
    int received = 0;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1); /* Fatal, if any thread would take it. */
    CHECK(computes_right(&p) && sigwait(&set, &received) == 0 && received == SIGUSR1);
    tnn_session_free(p.s);
}

static void *compute_until_freed(void *p) {
    while (tnn_compute(((product *)p)->s) == 0) continue;
    return NULL;
}

enum { WAS_IDLE = 10, WAS_BUSY };

/* The first product was idle at the fork; the second may have been in use. */
static int use_after_fork(const void *argument) {
    const product *products = argument;
    product fresh = product_new(5);
    if (!computes_right(&products[0]) || !computes_right(&fresh)) return 1;
#ifdef COUNTS_THREADS
    if (count_threads() != 3) return 2;
#endif
    if (computes_right(&products[1])) return WAS_IDLE;
    return strstr(tnn_last_error(), "forked") ? WAS_BUSY : 3;
}

static void a_forked_child_computes_and_only_a_busy_session_is_lost(void) {
    product products[] = {product_new(1), product_new(2)};
    CHECK(computes_right(&products[0]) && in_child(use_after_fork, products) == WAS_IDLE);

    pthread_t thread;
    int busy = 0;
    pthread_create(&thread, NULL, compute_until_freed, &products[1]);
    for (int forks = 0; busy < 20 && forks < 2000 && !failures; forks++) {
        int outcome = in_child(use_after_fork, products);
        CHECK(outcome == WAS_IDLE || outcome == WAS_BUSY);
        busy += outcome == WAS_BUSY;
    }
    CHECK(busy == 20);
    tnn_session_free(products[1].s);
    pthread_join(thread, NULL);
    tnn_session_free(products[0].s);
}

/* Ones times `weights`, in a session of its own. */
static product product_of(tnn_array *weights) {
    product p = {tnn_session_new(0), NULL, 0};
    tnn_tensor *x = tnn_weight_nd(p.s, TNN_F32, (int64_t[]){N, N}, 2);
    p.out = tnn_matmul(p.s, tnn_weight_bind(p.s, weights, 0), tnn_exp(p.s, x));
    if (tnn_realize(p.s, p.out) != 0) p.out = NULL;
    return p;
}

/* Whether the product was of all ones or of all twos. */
static int computes_from_a_whole_write(const product *p) {
    if (!p->out) return 0;
    float *values = malloc(N * N * sizeof *values);
    int right = tnn_compute(p->s) == 0 && tnn_download_f32(p->s, p->out, values, N * N) == 0;
    right = right && (values[0] == N || values[0] == 2 * N);
    for (int i = 0; right && i < N * N; i++) right = values[i] == values[0];
    free(values);
    return right;
}

static float ones_and_twos[2][N * N];

static void *write_until_freed(void *weights) {
    for (int i = 0; !tnn_array_set(weights, ones_and_twos[i % 2], 0, sizeof *ones_and_twos); i++) {}
    return NULL;
}

static void *check_until_freed(void *weights) {
    product p = product_of(weights);
    while (computes_from_a_whole_write(&p)) continue;
    tnn_session_free(p.s);
    return strstr(tnn_last_error(), "freed") ? weights : NULL;
}

static int use_weights_after_fork(const void *weights) {
    product p = product_of((tnn_array *)weights);
    if (computes_from_a_whole_write(&p)) return WAS_IDLE;
    return strstr(tnn_last_error(), "forked") ? WAS_BUSY : 1;
}

static void shared_weights_are_whole_or_refused_in_a_forked_child(void) {
    for (int i = 0; i < N * N; i++) ones_and_twos[0][i] = 1, ones_and_twos[1][i] = 2;
    tnn_array *weights =
        tnn_array_new(TNN_F32, (int64_t[]){N, N}, 2, ones_and_twos[0], sizeof *ones_and_twos);
    CHECK(in_child(use_weights_after_fork, weights) == WAS_IDLE);

    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, i ? check_until_freed : write_until_freed, weights);
    for (int forks = 0; forks < 50 && !failures; forks++) {
        int outcome = in_child(use_weights_after_fork, weights);
        CHECK(outcome == WAS_IDLE || outcome == WAS_BUSY);
    }
    tnn_array_free(weights);
    for (int i = 0; i < 3; i++) {
        void *result;
        CHECK(pthread_join(threads[i], &result) == 0 && result == (i ? weights : NULL));
    }
}

int main(void) {
    /* These come first, because the first session fixes the settings. */
    RUN(settings_are_obeyed_or_refused);
    RUN(the_hosts_float_mode_is_neither_used_nor_changed);
#ifdef COUNTS_THREADS
    RUN(the_pool_follows_affinity_unless_told_otherwise);
#else
    puts("skipped: the affinity test needs Linux, and no thread but ours");
#endif
    setenv("TANNIN_NUM_THREADS", "3", 1);
    RUN(threads_share_one_session_or_use_their_own);
    RUN(threads_decode_while_others_free_their_weights);
    RUN(a_blocked_signal_is_not_delivered_to_a_worker);
    RUN(a_forked_child_computes_and_only_a_busy_session_is_lost);
    RUN(shared_weights_are_whole_or_refused_in_a_forked_child);
    return summary("process");
}
