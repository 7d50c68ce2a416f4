/* A host may dlclose the library while its workers are still running: unload LIBRARY */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <tannin.h>

#define CALL(name) ((__typeof__(&name))dlsym(library, #name))

int main(int argc, char **argv) {
    setenv("TANNIN_NUM_THREADS", "2", 1);
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    tnn_session *s = CALL(tnn_session_new)(0);
    tnn_tensor *w = CALL(tnn_weight_nd)(s, TNN_F32, (int64_t[]){256, 256}, 2);
    int computed = CALL(tnn_realize)(s, CALL(tnn_mm)(s, w, w)) == 0 && CALL(tnn_compute)(s) == 0;
    CALL(tnn_session_free)(s);
    dlclose(library);

    int passed = computed && dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD) != NULL;
    printf("unload: %d passed, %d failed\n", passed, !passed);
    return !passed;
}
