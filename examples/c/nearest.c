/* Prints the line of a UTF-8 file that is nearest in meaning to a query. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tannin.h>

static void fail(const char *message) { fprintf(stderr, "nearest: %s\n", message), exit(1); }

int main(int argc, char **argv) {
    FILE *file = argc == 4 ? fopen(argv[2], "rb") : NULL;
    char *text = NULL;
    size_t size = 0, count = 1, best = 1;
    if (!file || getdelim(&text, &size, 0, file) < 0) fail("give a model, a text file and a query");
    const char **lines = calloc(strlen(text) + 2, sizeof *lines);
    if (!lines || !feof(file)) fail("cannot read the whole file; save it as UTF-8");
    lines[0] = argv[3];
    char *start = text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3);
    while ((lines[count] = strtok(count == 1 ? start : NULL, "\r\n"))) count++;
    if (count == 1) fail("the file has no text");

    tnn_pipeline *model = tnn_pipeline_open("embedding", argv[1], NULL, TNN_F32);
    tnn_array *vectors = model ? tnn_embed(model, lines, count, NULL) : NULL;
    if (!vectors) fail(tnn_last_error());
    size_t bytes = tnn_array_nbytes(vectors), width = bytes / count / sizeof(float);
    float *v = malloc(bytes), top = -INFINITY;
    if (!v || tnn_array_get(vectors, v, 0, bytes)) fail("out of memory");
    for (size_t line = 1; line < count; line++) {
        float dot = 0, square = 0, *own = v + line * width;
        for (size_t i = 0; i < width; i++) dot += v[i] * own[i], square += own[i] * own[i];
        if (dot / sqrtf(square) > top) top = dot / sqrtf(square), best = line;
    }
    puts(lines[best]);
    tnn_array_free(vectors), tnn_pipeline_free(model);
    free(v), free(lines), free(text), fclose(file);
}
