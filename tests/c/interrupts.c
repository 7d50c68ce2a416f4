/* Computes that another thread, or a signal handler, cuts short. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "values.h"

static tnn_interrupt stop;

static int compute_session(void *session) { return tnn_compute(session); }

/* Names a root that would take many seconds, and returns it. */
static tnn_tensor *long_job(void) {
    tnn_tensor *w = tnn_weight_nd(s, TNN_F32, (int64_t[]){1024, 1024}, 2), *y = w;
    for (int i = 0; i < 2000; i++) y = tnn_mm(s, y, w);
    CHECK(tnn_realize(s, y) == 0);
    return y;
}

static void check_that_it_is_stopped(tnn_tensor *y) {
    float value;
    REFUSED(tnn_interrupt_watch(&stop, compute_session, s), TNN_ERR_INTERRUPTED, "interrupted");
    CHECK(tnn_tensor_get(y, &value, 0, sizeof value) == TNN_ERR_STATE);
    FLOATS(tnn_add(s, floats("1: 1"), floats("1: 2")), "1: 3");
}

static void *raise_soon(void *interrupt) {
    usleep(30000);
    tnn_interrupt_raise(interrupt);
    return NULL;
}

static void another_thread_stops_a_compute(void) {
    tnn_tensor *y = long_job();
    pthread_t thread;
    pthread_create(&thread, NULL, raise_soon, &stop);
    check_that_it_is_stopped(y);
    pthread_join(thread, NULL);
    CHECK(tnn_interrupt_clear(&stop) == 1);
}

static void on_alarm(int number) {
    (void)number;
    tnn_interrupt_raise(&stop);
}

static void a_signal_handler_stops_a_compute_on_its_own_thread(void) {
    tnn_tensor *y = long_job();
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 30000}}, NULL);
    check_that_it_is_stopped(y);
    CHECK(tnn_interrupt_clear(&stop) == 1);
}

static void an_interrupt_stays_raised_until_it_is_cleared(void) {
    tnn_tensor *y = tnn_add(s, floats("1: 1"), floats("1: 2"));
    CHECK(tnn_realize(s, y) == 0 && tnn_interrupt_clear(&stop) == 0);
    tnn_interrupt_raise(&stop);
    for (int i = 0; i < 2; i++)
        REFUSED(tnn_interrupt_watch(&stop, compute_session, s), TNN_ERR_INTERRUPTED, "interrupted");
    CHECK(tnn_interrupt_clear(&stop) == 1 && tnn_interrupt_clear(&stop) == 0);
    CHECK(tnn_interrupt_watch(&stop, compute_session, s) == 0 && reads(y, TNN_F32, "1: 3"));
}

static int watch_again(void *interrupt) {
    REFUSED(tnn_interrupt_watch(interrupt, compute_session, s), TNN_ERR_STATE, "already");
    return 7;
}

static void a_watch_needs_an_interrupt_of_its_own_and_a_body(void) {
    CHECK(tnn_interrupt_watch(&stop, watch_again, &stop) == 7);
    REFUSED(tnn_interrupt_watch(&stop, NULL, NULL), TNN_ERR_ARGUMENT, "body is NULL");
    REFUSED(tnn_interrupt_watch(NULL, compute_session, s), TNN_ERR_ARGUMENT, "interrupt is NULL");
    REFUSED(tnn_interrupt_clear(NULL), TNN_ERR_ARGUMENT, "interrupt is NULL");
    tnn_interrupt_raise(NULL);
}

int main(void) {
    RUN_ON_EACH(another_thread_stops_a_compute);
    RUN_ON_EACH(a_signal_handler_stops_a_compute_on_its_own_thread);
    RUN_ON_EACH(an_interrupt_stays_raised_until_it_is_cleared);
    RUN(a_watch_needs_an_interrupt_of_its_own_and_a_body);
    return summary("interrupts");
}
