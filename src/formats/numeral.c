#include "formats/numeral.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

enum { MAX_LENGTH = 1100, MAX_EXPONENT = 100000 }; /* any double can be written out in full within the first */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool parse_word(const char *text, const char *end, tn_numeral *numeral) {
  static const struct {
    const char *word;
    double value;
  } words[] = {{"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY}, {"true", 1}, {"false", 0}};
  for (int i = 0; i < TN_COUNT_OF(words); i++) {
    const char *letter = words[i].word, *at = text;
    while (*letter && at < end && (*at | 0x20) == *letter) at++, letter++;
    if (*letter || at < end) continue;
    numeral->value = numeral->is_negative ? -words[i].value : words[i].value;
    numeral->is_integer = isfinite(words[i].value);
    numeral->magnitude = words[i].value == 1;
    return true;
  }
  return false;
}

/* Gives false where one operation cannot be shown to round `digits` times 10^exponent correctly. */
static bool scale_quickly(uint64_t digits, int exponent, double *value) {
  static const long double powers[] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
                                       1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
                                       1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};
  if (LDBL_MANT_DIG < 64 || abs(exponent) >= TN_COUNT_OF(powers)) return false;
  /* Both operands are exact. Rounding the result a second time is harmless unless it lies halfway between doubles,
     and only then is the double across from `nearest` as far away. */
  long double wide = exponent < 0 ? digits / powers[-exponent] : digits * powers[exponent];
  double nearest = (double)wide;
  long double across = wide + (wide - nearest);
  *value = nearest;
  return wide == nearest || across != (double)across;
}

/* The C library's answer. It is given no decimal mark, since that depends on the locale. */
static double scale_slowly(const char *text, const char *end, int exponent) {
  char plain[MAX_LENGTH + 16], *out = plain;
  for (; text < end; text++) {
    if (is_digit(*text)) *out++ = *text;
  }
  snprintf(out, 16, "e%d", exponent);
  return strtod(plain, NULL);
}

typedef struct {
  const char *at, *end;
  uint64_t digits;
  bool has_overflowed;
} scanner;

static inline int take_digits(scanner *scan) {
  const char *start = scan->at;
  for (; scan->at < scan->end && is_digit(*scan->at); scan->at++) {
    scan->has_overflowed |= __builtin_mul_overflow(scan->digits, 10, &scan->digits);
    scan->has_overflowed |= __builtin_add_overflow(scan->digits, *scan->at - '0', &scan->digits);
  }
  return (int)(scan->at - start);
}

static inline bool take(scanner *scan, char wanted) {
  bool is_there = scan->at < scan->end && *scan->at == wanted;
  scan->at += is_there;
  return is_there;
}

/* Gives whether it is a minus. */
static inline bool take_sign(scanner *scan) {
  static const char typeset_minus[3] = "\xE2\x88\x92";
  if (take(scan, '-')) return true;
  if (take(scan, '+') || scan->end - scan->at < 3 || memcmp(scan->at, typeset_minus, 3) != 0) return false;
  scan->at += 3;
  return true;
}

static inline bool take_exponent(scanner *scan, int *exponent) {
  bool is_negative = take_sign(scan);
  const char *start = scan->at;
  int size = 0;
  for (; scan->at < scan->end && is_digit(*scan->at); scan->at++)
    size = tn_min(10 * size + *scan->at - '0', MAX_EXPONENT);
  *exponent += is_negative ? -size : size;
  return scan->at > start;
}

bool tn_parse_numeral(const char *text, const char *end, char mark, tn_numeral *numeral) {
  if (end - text > MAX_LENGTH) return false;
  scanner scan = {text, end, 0, false};
  *numeral = (tn_numeral){.is_negative = take_sign(&scan)};
  const char *first = scan.at;
  int whole = take_digits(&scan), fraction = 0;
  bool may_start_groups = whole >= 1 && whole <= 3 && *first != '0';
  while (mark && may_start_groups && take(&scan, mark == '.' ? ',' : '.')) {
    if (take_digits(&scan) != 3) return false;
  }
  if ((mark != ',' && take(&scan, '.')) || (mark != '.' && take(&scan, ','))) {
    numeral->mark = scan.at[-1];
    fraction = take_digits(&scan);
    if (fraction == 0 && numeral->mark == ',') return false;
  }
  if (whole + fraction == 0) return parse_word(first, end, numeral);

  const char *last = scan.at;
  int exponent = -fraction;
  bool has_exponent = take(&scan, 'e') || take(&scan, 'E');
  if ((has_exponent && !take_exponent(&scan, &exponent)) || scan.at < end) return false;
  numeral->may_be_groups = may_start_groups && fraction == 3 && !has_exponent;
  numeral->is_integer = !numeral->mark && !has_exponent && !scan.has_overflowed;
  numeral->magnitude = scan.digits;
  double size;
  if (scan.has_overflowed || !scale_quickly(scan.digits, exponent, &size)) size = scale_slowly(first, last, exponent);
  numeral->value = numeral->is_negative ? -size : size;
  return true;
}
