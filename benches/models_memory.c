/* The machine's memory bandwidth, as a turns.Program: each call reads every byte once.
 *
 *   models_memory BYTES THREADS STREAMS
 *
 * Each thread reads STREAMS runs of addresses side by side, as some processors need for full speed.
 */
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "models_turns.h"

enum { HUGE_PAGE = 2 << 20, MOST_THREADS = 256 };

/* One register. A wider vector would be summed in memory, at a fraction of the speed. */
typedef uint64_t part __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
typedef part line[64 / sizeof(part)];

static line *memory;
static size_t threads, streams, run;
static volatile part sink;

static void *read_share(void *share) {
    line *first = share;
    part sum = {0};
    for (size_t at = 0; at < run; at++) {
        for (size_t stream = 0; stream < streams; stream++) {
            const part *parts = first[stream * run + at];
#pragma GCC unroll 4
            for (size_t i = 0; i < sizeof(line) / sizeof(part); i++) sum += parts[i];
        }
    }
    sink = sum;
    return NULL;
}

static void read_all(void) {
    pthread_t others[MOST_THREADS];
    for (size_t i = 1; i < threads; i++) {
        pthread_create(&others[i], NULL, read_share, memory + i * streams * run);
    }
    read_share(memory);
    for (size_t i = 1; i < threads; i++) pthread_join(others[i], NULL);
}

int main(int argc, char **argv) {
    if (argc != 4) return 1;
    size_t bytes = atol(argv[1]);
    threads = atol(argv[2]);
    streams = atol(argv[3]);
    if (threads > MOST_THREADS || posix_memalign((void **)&memory, HUGE_PAGE, bytes)) return 1;
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    memset(memory, 1, bytes);
    run = bytes / sizeof(line) / threads / streams;
    return take_turns(read_all);
}
