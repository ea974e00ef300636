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
  char mark;          /* '.' or ',' before its fraction, or 0 */
  bool may_be_groups; /* as in 1,234, where the mark could as well separate thousands */
} tn_numeral;

/* False unless the whole text is a number, nan, inf, true or false. Where `mark` is '.' or ',', the other may separate
   groups of three digits. Where it is 0, either is taken for the decimal mark. */
bool tn_parse_numeral(const char *text, const char *end, char mark, tn_numeral *numeral);

#endif
