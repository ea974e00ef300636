/* A matcher of Lua's patterns that can be stopped, which Lua's own cannot. */
#ifndef TN_SANDBOX_PATTERN_H
#define TN_SANDBOX_PATTERN_H

#include "sandbox/sandbox.h"

enum { TN_MAX_CAPTURES = 32 };

typedef struct {
  const char *start, *end;
} tn_substring;

typedef struct {
  tn_effort effort;
  tn_substring subject, pattern; /* of Lua strings, so a zero byte follows each */

  /* The last match. */
  tn_substring whole;
  tn_substring captures[TN_MAX_CAPTURES]; /* one of a position has no end */
  int capture_count;
  uint32_t unfinished; /* a bit for each capture whose ')' has not come */
} tn_matcher;

/* Whether the pattern matches from exactly `start`. As in Lua, a malformed item raises only when it is reached. */
bool tn_match_pattern(tn_matcher *matcher, const char *start);

#endif
