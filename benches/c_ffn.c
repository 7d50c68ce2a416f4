/* The FFN block in a C loop, as a turns.Program: c_ffn FOLDER T D_MODEL D_FF */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tannin.h"

static void check(int ok, const char *what) {
  if (ok) return;
  fprintf(stderr, "c_ffn: %s failed. %s\n", what, tnn_last_error());
  exit(1);
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, mode);
  check(file != NULL, path);
  return file;
}

static float *load(const char *folder, const char *name, size_t count) {
  FILE *file = open_in(folder, name, "rb");
  float *values = malloc(count * sizeof *values);
  check(values && fread(values, sizeof *values, count, file) == count, name);
  fclose(file);
  return values;
}

static tnn_tensor *input(tnn_session *s, const char *folder, const char *name, int rows, int cols) {
  size_t count = (size_t)rows * cols;
  tnn_tensor *tensor = tnn_input_2d_f32(s, rows, cols);
  float *values = load(folder, name, count);
  check(tnn_upload_f32(s, tensor, values, count) == 0, name);
  free(values);
  return tensor;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  check(argc == 5, "reading the arguments");
  const char *folder = argv[1];
  int t = atoi(argv[2]), d_model = atoi(argv[3]), d_ff = atoi(argv[4]);
  size_t count = (size_t)t * d_model;
  float *rows = load(folder, "h", count), *result = calloc(count, sizeof *result);

  tnn_session *s = tnn_session_new(0);
  tnn_tensor *h = tnn_input_2d_f32(s, t, d_model);
  tnn_tensor *pre = tnn_matmul(s, input(s, folder, "w1", d_ff, d_model), h);
  tnn_tensor *hidden = tnn_gelu(s, pre);
  tnn_tensor *out = tnn_matmul(s, input(s, folder, "w2", d_model, d_ff), hidden);
  check(result && !tnn_set_output(pre) && !tnn_set_output(hidden), "pinning");
  check(!tnn_realize(s, out), "realize");

  for (long calls; scanf("%ld", &calls) == 1;) {
    double start = now();
    while (calls-- > 0) {
      int failed = tnn_upload_f32(s, h, rows, count) || tnn_compute(s) ||
                   tnn_download_f32(s, out, result, count);
      check(!failed, "compute");
    }
    double elapsed = now() - start;
    FILE *file = open_in(folder, "result", "wb");
    check(fwrite(result, sizeof *result, count, file) == count && fclose(file) == 0, "writing");
    printf("%.9f\n", elapsed);
    fflush(stdout);
  }
  tnn_session_free(s);
  free(rows);
  free(result);
  return 0;
}
