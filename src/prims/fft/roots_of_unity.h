/* The powers of exp(-2 pi i / n), or of its conjugate, from two tables of about sqrt(n) entries. */
#ifndef TN_PRIMS_FFT_ROOTS_OF_UNITY_H
#define TN_PRIMS_FFT_ROOTS_OF_UNITY_H

#include "core/tensor.h"

typedef struct {
  double re, im;
} tn_root;

typedef struct {
  tn_dtype dtype; /* of the roots that it writes */
  int fine_bits;
  tn_root *coarse, *fine; /* `fine` holds its roots less 1, which keeps the products accurate */
} tn_roots;

int64_t tn_roots_bytes(int64_t n);

/* The tables live in `memory`, which has tn_roots_bytes(n). */
tn_roots tn_make_roots(int64_t n, bool conjugate, tn_dtype dtype, char *memory);

/* Writes the powers first, first + step and so on, which must be below n, to elements that lie `stride` apart. */
void tn_write_roots(const tn_roots *roots, int64_t first, int64_t step, int64_t count, void *elements, int64_t stride);

#endif
