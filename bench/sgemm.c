/* The system's OpenBLAS, called directly. usage: sgemm SIZE */
#include <cblas.h>

#include "commands.h"

static int size;
static float *a, *b, *c;

static void multiply(long calls) {
  for (long i = 0; i < calls; i++) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, size, size, size, 1, a, size, b, size, 0, c, size);
  }
}

int main(int count, char **words) {
  if (count != 2) return EXIT_FAILURE;
  size = (int)strtol(words[1], NULL, 10);
  size_t elements = (size_t)size * (size_t)size;
  a = malloc(3 * elements * sizeof *a);
  if (!a) return EXIT_FAILURE;
  b = a + elements;
  c = b + elements;
  for (size_t i = 0; i < 3 * elements; i++) a[i] = (float)(i % 7) - 3;
  return serve(multiply, NULL);
}
