#include "prims/fft/roots_of_unity.h"

#include <math.h>

static int fine_bits_for(int64_t n) { return (63 - __builtin_clzll((uint64_t)n)) / 2; }

int64_t tn_roots_bytes(int64_t n) {
  int bits = fine_bits_for(n);
  return (((int64_t)1 << bits) + (n >> bits) + 1) * (int64_t)sizeof(tn_root);
}

/* exp(2 pi i k / n). Whole quarter turns are taken out in integers, so they are exact and the rest is small. */
static tn_root root_of(int64_t k, int64_t n) {
  int64_t quarters = (4 * k + n / 2) / n;
  double angle = M_PI_2 * ((double)(4 * k - quarters * n) / (double)n);
  tn_root root = {cos(angle), sin(angle)};
  for (; quarters > 0; quarters--) root = (tn_root){-root.im, root.re};
  return root;
}

tn_roots tn_make_roots(int64_t n, bool conjugate, tn_dtype dtype, char *memory) {
  int bits = fine_bits_for(n);
  tn_roots roots = {dtype, bits, (tn_root *)memory + ((int64_t)1 << bits), (tn_root *)memory};
  double sign = conjugate ? 1 : -1;
  for (int64_t k = 0; k < (int64_t)1 << bits; k++) {
    tn_root half = root_of(k, 2 * n);
    roots.fine[k] = (tn_root){-2 * half.im * half.im, sign * 2 * half.im * half.re};
  }
  for (int64_t k = 0; k << bits < n; k++) {
    roots.coarse[k] = root_of(k << bits, n);
    roots.coarse[k].im *= sign;
  }
  return roots;
}

void tn_write_roots(const tn_roots *roots, int64_t first, int64_t step, int64_t count, void *elements, int64_t stride) {
  const int64_t fine_mask = ((int64_t)1 << roots->fine_bits) - 1;
  for (int64_t i = 0; i < count; i++) {
    int64_t k = first + i * step;
    tn_root a = roots->coarse[k >> roots->fine_bits], b = roots->fine[k & fine_mask];
    double re = a.re + (a.re * b.re - a.im * b.im), im = a.im + (a.re * b.im + a.im * b.re);
    if (roots->dtype == TN_COMPLEX64)
      ((float _Complex *)elements)[i * stride] = __builtin_complex((float)re, (float)im);
    else ((double _Complex *)elements)[i * stride] = __builtin_complex(re, im);
  }
}
