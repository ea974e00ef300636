/* Keys, and the streams of random bits that they name. A key is two int64: a seed and the number of a draw. */
#ifndef TN_PRIMS_RANDOM_RANDOM_H
#define TN_PRIMS_RANDOM_RANDOM_H

#include "exec/primitive.h"

/* Refuses what is not an int64 tensor [..., 2]. */
tn_status tn_check_keys(const tn_call *call, const tn_tensor *keys);

/* Counts keys in row-major order. */
tn_generator tn_key_at(const tn_tensor *keys, int64_t index);

/* Reads a stream as 64-bit words, from the word at `position` on. Start one as {key, position}. */
typedef struct {
  tn_generator key;
  int64_t position, buffered_from, buffered_to;
  uint64_t buffer[64];
} tn_random_reader;

uint64_t tn_random_word(tn_random_reader *reader);

/* Every number below `range` is equally likely. It takes one word, so later ones do not depend on its luck. */
uint64_t tn_random_below(tn_random_reader *reader, uint64_t range);

#endif
