#include "formats/numeral.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"

enum { MAX_LENGTH = 1100, MAX_EXPONENT = 100000 }; /* any double can be written out in full within the first */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool tn_spells(const char *text, const char *end, const char *word) {
  while (*word && text < end && (*text >= 'A' && *text <= 'Z' ? *text | 0x20 : *text) == *word) text++, word++;
  return !*word && text == end;
}

static bool parse_word(const char *text, const char *end, tn_numeral *numeral) {
  static const struct {
    const char *word;
    double value;
  } words[] = {{"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY}, {"true", 1}, {"false", 0}};
  for (int i = 0; i < TN_COUNT_OF(words); i++) {
    if (!tn_spells(text, end, words[i].word)) continue;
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

static inline bool may_start_groups(const char *first, int digits) {
  return digits >= 1 && digits <= 3 && *first != '0';
}

static bool take_text(scanner *scan, const char *text) {
  size_t length = strlen(text);
  bool is_there = (size_t)(scan->end - scan->at) >= length && memcmp(scan->at, text, length) == 0;
  if (is_there) scan->at += length;
  return is_there;
}

/* Takes the groups of digits after the first, and gives what separates them, or NULL if they are not in groups. */
static const char *take_groups(scanner *scan) {
  /* The last is the no-break space of Windows-1252. */
  static const char *const separators[] = {",", ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019", "\xA0"};
  for (int i = 0; i < TN_COUNT_OF(separators); i++) {
    int digits = 0;
    while (take_text(scan, separators[i])) {
      digits = take_digits(scan);
      if (digits != 3 && (digits != 2 || *separators[i] != ',')) return NULL; /* India writes 12,34,567 */
    }
    if (digits > 0) return digits == 3 ? separators[i] : NULL;
  }
  return NULL;
}

/* Takes a decimal mark and the digits after it, and gives their count, or -1 for a comma with none. */
static inline int take_fraction(scanner *scan, char *mark) {
  if (!take(scan, '.') && !take(scan, ',')) return 0;
  *mark = scan->at[-1];
  int digits = take_digits(scan);
  return digits == 0 && *mark == ',' ? -1 : digits;
}

static inline void set_value(tn_numeral *numeral, const scanner *digits, const char *first, int exponent) {
  double size;
  if (digits->has_overflowed || !scale_quickly(digits->digits, exponent, &size)) {
    size = scale_slowly(first, digits->at, exponent);
  }
  numeral->is_integer &= !digits->has_overflowed;
  numeral->magnitude = digits->digits;
  numeral->value = numeral->is_negative ? -size : size;
}

static bool parse_grouped(const char *first, const char *end, tn_numeral *numeral) {
  scanner scan = {first, end, 0, false};
  const char *separator = may_start_groups(first, take_digits(&scan)) ? take_groups(&scan) : NULL;
  if (!separator) return false;
  numeral->mark = 0;
  int fraction = take_fraction(&scan, &numeral->mark);
  if (fraction < 0 || scan.at < end) return false;
  numeral->is_integer = !numeral->mark;
  if (*separator == ',' || *separator == '.') numeral->mark = *separator == ',' ? '.' : ',';
  set_value(numeral, &scan, first, -fraction);
  return true;
}

bool tn_parse_numeral(const char *text, const char *end, char mark, tn_numeral *numeral) {
  if (end - text > MAX_LENGTH) return false;
  scanner scan = {text, end, 0, false};
  *numeral = (tn_numeral){.is_negative = take_sign(&scan)};
  const char *first = scan.at;
  int whole = take_digits(&scan), fraction = take_fraction(&scan, &numeral->mark);
  if (fraction < 0) return false;
  if (whole + fraction == 0) return parse_word(first, end, numeral);

  const scanner digits = scan;
  int exponent = -fraction;
  bool has_exponent = take(&scan, 'e') || take(&scan, 'E');
  if (has_exponent && !take_exponent(&scan, &exponent)) return false;
  if (scan.at < end) return parse_grouped(first, end, numeral);
  numeral->may_be_groups = may_start_groups(first, whole) && fraction == 3 && !has_exponent;
  bool is_groups = numeral->may_be_groups && numeral->mark != mark;
  numeral->is_integer = is_groups || (!numeral->mark && !has_exponent);
  set_value(numeral, &digits, first, is_groups ? 0 : exponent);
  return true;
}
