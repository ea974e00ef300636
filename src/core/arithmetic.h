/* Small integer helpers for sizes and counts. */
#ifndef TN_CORE_ARITHMETIC_H
#define TN_CORE_ARITHMETIC_H

#include <stdint.h>

#define TN_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { TN_CACHE_LINE = 64 };

static inline int64_t tn_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tn_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tn_abs(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t tn_clamp(int64_t value, int64_t low, int64_t high) { return tn_max(low, tn_min(value, high)); }

/* For a >= 0 and b > 0. */
static inline int64_t tn_divide_up(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t tn_round_up(int64_t a, int64_t multiple) { return tn_divide_up(a, multiple) * multiple; }

#endif
