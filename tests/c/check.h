/* The least that a C test needs: checks that count, and a closing line. */
#include <stdio.h>
#include <string.h>

#include <tannin.h>

static int failures, passed, failed;

#define CHECK(condition)                                                                      \
    ((condition) ? (void)0                                                                    \
                 : (void)(failures++, printf("%s:%d: failed: %s (last error: %s)\n", __FILE__, \
                                             __LINE__, #condition, tnn_last_error())))

/* The call gives this code or NULL, and a message with this phrase. */
#define REFUSED(call, result, phrase) CHECK((call) == (result) && strstr(tnn_last_error(), phrase))

#define RUN(test) (failures = 0, test(), failures ? failed++ : passed++)

static int summary(const char *suite) {
    printf("%s: %d passed, %d failed\n", suite, passed, failed);
    return failed != 0;
}
