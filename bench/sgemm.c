/* The system's OpenBLAS, called directly: reads "size calls" lines, and answers each with the seconds that they took.
 */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/clock.h"

int main(void) {
  char line[64];
  while (fgets(line, sizeof line, stdin)) {
    char *rest;
    int size = (int)strtol(line, &rest, 10);
    long calls = strtol(rest, NULL, 10);
    size_t count = (size_t)size * (size_t)size;
    float *a = malloc(3 * count * sizeof *a), *b = a + count, *c = b + count;
    if (!a) return EXIT_FAILURE;
    for (size_t i = 0; i < 3 * count; i++) a[i] = (float)(i % 7) - 3;
    double start = tn_seconds();
    for (long i = 0; i < calls; i++) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, size, size, size, 1, a, size, b, size, 0, c, size);
    }
    printf("%.9f\n", tn_seconds() - start);
    fflush(stdout);
    free(a);
  }
  return EXIT_SUCCESS;
}
