/* Numbers as people and spreadsheets write them. The locale plays no part. */
#ifndef TN_FORMATS_NUMERAL_H
#define TN_FORMATS_NUMERAL_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  double value;    /* correctly rounded */
  bool is_integer; /* it has no fraction or exponent, and `magnitude` holds it exactly */
  bool is_negative;
  uint64_t magnitude;
  char mark;          /* '.' or ',' if its spelling shows or suggests the decimal mark, and else 0 */
  bool may_be_groups; /* as in 1,234, where the mark could as well separate thousands */
} tn_numeral;

/* False unless the whole text is a number, nan, inf, true or false. Points, commas, spaces or apostrophes may separate
   thousands. `mark` is the decimal mark to assume where the text has two readings. */
bool tn_parse_numeral(const char *text, const char *end, char mark, tn_numeral *numeral);

/* Whether the text is that word, which is given in lower case, in any case. */
bool tn_spells(const char *text, const char *end, const char *word);

#endif
