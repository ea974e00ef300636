#include "kernels/nn/int4.h"

#include <float.h>
#include <math.h>

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

enum { LANES = TN_REGISTER_BYTES / 4, BAND = LANES > 8 ? LANES : 8, PANEL = TN_INT4_BANDS * BAND, REGISTERS = 4 };

enum { GROUPS_AHEAD = 6 };

typedef uint32_t word_vector __attribute__((vector_size(TN_REGISTER_BYTES)));

/* Calls a loop with the dtype of a panel's pairs as a constant. */
#define FOR_DTYPE(dtype, loop, ...) \
  ((dtype) == TN_FLOAT16    ? loop(TN_FLOAT16, __VA_ARGS__) \
   : (dtype) == TN_BFLOAT16 ? loop(TN_BFLOAT16, __VA_ARGS__) \
                            : loop(TN_FLOAT32, __VA_ARGS__))

TN_INLINE void separate_pairs(tn_dtype dtype, char *restrict pairs, const tn_matrix *alternating, int64_t groups) {
  int64_t size = tn_lane_source_size(dtype), stride = alternating->row_stride * size;
  for (int64_t group = 0; group < groups; group++, pairs += 2 * PANEL * size) {
    const char *from = alternating->data + group * stride;
    tn_fetch(from, 2 * PANEL * size, 2 * PANEL * size); /* for the next panel */
    for (int row = 0; row < PANEL; row++) {
      memcpy(pairs + row * size, from + 2 * row * size, (size_t)size);
      memcpy(pairs + (PANEL + row) * size, from + (2 * row + 1) * size, (size_t)size);
    }
  }
}

static void separate(char *pairs, const tn_matrix *alternating, int64_t groups) {
  FOR_DTYPE(alternating->dtype, separate_pairs, pairs, alternating, groups);
}

/* Of two neighbours, the first is in the high half of their byte. */
TN_INLINE int shift_of(int code) { return 4 * (code ^ 1); }

/* Masking a code where it lies in the low half of a word saves a shift, and leaves it multiplied by a power of 16 that
   the other factor undoes. The high half is shifted down once, so that four masks serve all eight codes. */
TN_INLINE tn_vector magnified_code(word_vector half, int code) {
  return __builtin_convertvector((tn_int32_vector)(half & (0xFu << shift_of(code) % 16)), tn_vector);
}

TN_INLINE float shrinkage(int code) { return 1.0f / (float)(1 << shift_of(code) % 16); }

TN_INLINE tn_vector repeated(float value) { return tn_vector_repeat(TN_FLOAT32, &value); }
TN_INLINE tn_vector multiply_add(tn_vector a, tn_vector b, tn_vector sum) {
  return tn_vector_multiply_add(TN_FLOAT32, a, b, sum);
}

TN_INLINE tn_vector magnitude(tn_vector x) { return (tn_vector)((word_vector)x & INT32_MAX); }

static void prepare(float *factors, tn_int4_group *summaries, const float *vector, int64_t group_size, int64_t groups) {
  float shrinkages[BAND];
  for (int i = 0; i < BAND; i++) shrinkages[i] = shrinkage(i % TN_CODES_IN_WORD);
  for (int64_t group = 0; group < groups; group++) {
    double sum = 0;
    tn_vector sizes = {0};
    for (int64_t k = group * group_size, end = k + group_size; k < end; k += LANES) {
      int64_t count = (int)LANES > (int)TN_CODES_IN_WORD ? tn_min(LANES, end - k) : LANES;
      tn_vector values = tn_vector_load_first(TN_FLOAT32, vector + k, count);
      tn_vector shrunk = values * tn_vector_load(TN_FLOAT32, shrinkages + k % TN_CODES_IN_WORD);
      tn_vector_store_first(TN_FLOAT32, factors + k, shrunk, count);
      sum += tn_vector_total(TN_FLOAT32, values);
      sizes += magnitude(values);
    }
    summaries[group] = (tn_int4_group){(float)sum, (float)(fabs(sum) + tn_vector_total(TN_FLOAT32, sizes) / 8)};
  }
}

typedef struct {
  tn_vector scales, offsets;
} group_lanes;

TN_INLINE const char *pairs_at(tn_dtype dtype, const tn_int4_panel *panel, int64_t group, int64_t row) {
  return panel->pairs + (group * 2 * PANEL + row) * tn_lane_source_size(dtype);
}

TN_INLINE group_lanes load_group(tn_dtype dtype, const tn_int4_panel *panel, int64_t group, int64_t row) {
  return (group_lanes){tn_vector_load(dtype, pairs_at(dtype, panel, group, row)),
                       tn_vector_load(dtype, pairs_at(dtype, panel, group, PANEL + row))};
}

TN_INLINE void fetch_pairs_ahead(tn_dtype dtype, const tn_int4_panel *panel, int64_t group) {
  int64_t bytes = 2 * PANEL * tn_lane_source_size(dtype);
  tn_fetch(panel->pairs, (group + GROUPS_AHEAD) * bytes, bytes);
}

/* Where a row's words start, from those of a row that starts a band. */
TN_INLINE int64_t row_offset(const tn_int4_panel *panel, int row) {
  return row / BAND * panel->band_stride + row % BAND;
}

TN_INLINE word_vector load_words(const uint32_t *words, bool fetches) {
  if (fetches) tn_fetch(words, TN_BYTES_AHEAD, 1);
  return (word_vector)tn_vector_load(TN_INT32, words);
}

enum { CHAINS = 2, AT_ONCE = 2 }; /* sums for each register of rows, and registers whose codes are held */

TN_INLINE void add_word_products(tn_vector products[][REGISTERS], const uint32_t *const *words, const float *factors,
                                 int first) {
  word_vector codes[AT_ONCE];
  TN_UNROLLED
  for (int j = 0; j < AT_ONCE; j++)
    codes[j] = (word_vector)tn_vector_retyped((tn_vector)load_words(words[first + j], true));
  TN_UNROLLED
  for (int code = 0; code < TN_CODES_IN_WORD; code++) {
    tn_vector factor = repeated(factors[code]), *product = products[code % CHAINS] + first;
    TN_UNROLLED
    for (int j = 0; j < AT_ONCE; j++) {
      if (code == TN_CODES_IN_WORD / 2) codes[j] >>= 16;
      product[j] = tn_vector_retyped(multiply_add(magnified_code(codes[j], code), factor, product[j]));
    }
  }
}

/* One register of rows, from weights that are worked out first, as `expand` does. */
__attribute__((noinline)) static tn_vector multiply_weights(const tn_int4_panel *panel, int row, const float *factors) {
  const uint32_t *words = panel->words + row_offset(panel, row);
  tn_vector total = {0};
  for (int64_t group = 0; group < panel->groups; group++) {
    group_lanes pairs = FOR_DTYPE(panel->dtype, load_group, panel, group, row);
    tn_vector base = pairs.offsets - 8 * pairs.scales, products[CHAINS] = {0};
    for (const float *end = factors + panel->group_size; factors < end; factors += TN_CODES_IN_WORD, words += BAND) {
      word_vector codes = load_words(words, false);
      TN_UNROLLED
      for (int code = 0; code < TN_CODES_IN_WORD; code++) {
        tn_vector value = __builtin_convertvector((tn_int32_vector)(codes >> shift_of(code) & 0xF), tn_vector);
        tn_vector weight = multiply_add(value, pairs.scales, base), *product = &products[code % CHAINS];
        *product = multiply_add(weight, repeated(factors[code] / shrinkage(code)), *product);
      }
    }
    total += products[0] + products[1];
  }
  return total;
}

/* Whether the totals are finite, and not mere remainders of terms whose sizes add up to `reaches`. */
TN_INLINE bool are_sound(tn_vector totals, tn_vector reaches) {
  const float most_cancellation = 1024;
  tn_int32_vector is_sound = (magnitude(totals) * most_cancellation >= reaches) & (magnitude(totals) <= FLT_MAX);
  int32_t all = -1;
  for (int i = 0; i < LANES; i++) all &= is_sound[i];
  return all != 0;
}

/* Within a group, sum(x * weight) = scale * (sum(x * code) - 8 * sum(x)) + offset * sum(x). That is quick, but cancels
   where large activations meet weights of 0, so the few rows that it fails are done again from their weights. */
TN_INLINE void multiply_rows(tn_dtype dtype, float *out, const tn_int4_panel *panel, int row, const float *vector,
                             const tn_int4_group *summaries) {
  const float *factors = vector;
  const uint32_t *words[REGISTERS];
  TN_UNROLLED
  for (int j = 0; j < REGISTERS; j++) words[j] = panel->words + row_offset(panel, row + j * LANES);
  tn_vector totals[REGISTERS] = {0}, reaches[REGISTERS] = {0};
  for (int64_t group = 0; group < panel->groups; group++) {
    fetch_pairs_ahead(dtype, panel, group);
    tn_vector products[CHAINS][REGISTERS] = {0};
    for (const float *end = factors + panel->group_size; factors < end; factors += TN_CODES_IN_WORD) {
      TN_UNROLLED
      for (int j = 0; j < REGISTERS; j += AT_ONCE) add_word_products(products, words, tn_hidden_address(factors), j);
      TN_UNROLLED
      for (int j = 0; j < REGISTERS; j++) words[j] = tn_hidden_address(words[j] + BAND);
    }
    tn_vector sum = repeated(summaries[group].sum), reach = repeated(summaries[group].reach);
    TN_UNROLLED
    for (int j = 0; j < REGISTERS; j++) {
      group_lanes pairs = load_group(dtype, panel, group, row + j * LANES);
      tn_vector centred = products[0][j] + products[1][j] - 8 * sum;
      totals[j] = multiply_add(pairs.scales, centred, multiply_add(pairs.offsets, sum, totals[j]));
      reaches[j] = multiply_add(magnitude(pairs.scales), reach, reaches[j]);
    }
  }
  TN_UNROLLED
  for (int j = 0; j < REGISTERS; j++) {
    int first = row + j * LANES;
    tn_vector_store(out + first, are_sound(totals[j], reaches[j]) ? totals[j] : multiply_weights(panel, first, vector));
  }
}

static void multiply(float *out, const tn_int4_panel *panel, const float *factors, const tn_int4_group *summaries) {
  for (int row = 0; row < PANEL; row += REGISTERS * LANES)
    FOR_DTYPE(panel->dtype, multiply_rows, out, panel, row, factors, summaries);
}

TN_INLINE void expand_rows(tn_dtype dtype, float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth,
                           int64_t width) {
  for (int64_t k = start, group = start / panel->group_size; k < start + depth; group++) {
    fetch_pairs_ahead(dtype, panel, group);
    int64_t end = tn_min(start + depth, (group + 1) * panel->group_size);
    for (int row = 0; row < PANEL; row += LANES) {
      group_lanes pairs = load_group(dtype, panel, group, row);
      tn_vector base = pairs.offsets - 8 * pairs.scales;
      float *out = strips + (row & -width) * depth + (k - start) * width + (row & (width - 1));
      for (int64_t word = k / TN_CODES_IN_WORD; word < end / TN_CODES_IN_WORD; word++) {
        word_vector codes = load_words(panel->words + row_offset(panel, row) + word * BAND, true);
        TN_UNROLLED
        for (int code = 0; code < TN_CODES_IN_WORD; code++, out += width) {
          tn_vector value = __builtin_convertvector((tn_int32_vector)(codes >> shift_of(code) & 0xF), tn_vector);
          tn_vector_store(out, multiply_add(value, pairs.scales, base));
        }
      }
    }
    k = end;
  }
}

static void expand(float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth, int64_t width) {
  FOR_DTYPE(panel->dtype, expand_rows, strips, panel, start, depth, width);
}

TN_INLINE int32_t largest_magnitude_bits(const float *values) {
  int32_t largest = 0;
  for (int i = 0; i < TN_INT8_BLOCK; i++) {
    int32_t bits;
    memcpy(&bits, values + i, sizeof bits);
    largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
  }
  return largest;
}

static void round_blocks(tn_int8_block *restrict blocks, const float *restrict values, int64_t count) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  const int32_t rounder_bits = 0x4B400000;
  for (; count > 0; count--, blocks++, values += TN_INT8_BLOCK) {
    int32_t bits = largest_magnitude_bits(values), sum = 0;
    float largest, divisor;
    memcpy(&largest, &bits, sizeof largest);
    divisor = bits == 0 ? 1 : largest;
    int8_t multiples[TN_INT8_BLOCK];
    for (int i = 0; i < TN_INT8_BLOCK; i++) {
      float rounded = values[i] / divisor * INT8_MAX + rounder;
      memcpy(&bits, &rounded, sizeof bits);
      multiples[i] = (int8_t)bits;
      sum += bits - rounder_bits;
    }
    TN_SIMD
    for (int i = 0; i < TN_INT8_BLOCK / 2; i++) {
      blocks->multiples[i] = multiples[2 * i];
      blocks->multiples[TN_INT8_BLOCK / 2 + i] = multiples[2 * i + 1];
    }
    blocks->step = largest <= FLT_MAX ? largest / INT8_MAX : NAN;
    blocks->sum = blocks->step * (float)sum;
    blocks->centring = -8 * blocks->sum;
  }
}

enum {
  MOST_HEIGHT = TN_REGISTER_COUNT >= 32 ? 6 : 3,
  MOST_SUMS = 2 * MOST_HEIGHT,
  WORDS_IN_BLOCK = TN_INT8_BLOCK / TN_CODES_IN_WORD
};

/* Sums code * multiple over a block. Each 16-bit lane takes 16 terms of at most 15 * 127, which just fit. */
TN_INLINE void sum_block(tn_vector *sums, const uint32_t *const *words, const tn_int8_block *block,
                         int64_t blocks_in_vector, int height, int width) {
  int at_once = height == 1 ? 1 : width; /* as many as there are registers for */
  TN_UNROLLED
  for (int word = 0; word < WORDS_IN_BLOCK; word++) {
    TN_UNROLLED
    for (int first = 0; first < width; first += at_once) {
      word_vector codes[2][REGISTERS];
      TN_UNROLLED
      for (int j = first; j < first + at_once; j++) {
        word_vector both =
            (word_vector)tn_vector_retyped((tn_vector)load_words(words[j] + word * BAND, word * BAND % 16 == 0));
        codes[0][j] = both >> 4 & 0x0F0F0F0F;
        codes[1][j] = both & 0x0F0F0F0F;
      }
      TN_UNROLLED
      for (int n = 0; n < 2 * height; n++) {
        int i = n / 2, half = n % 2;
        tn_vector multiples = tn_vector_repeat(TN_INT32, block[i * blocks_in_vector].multiples + 16 * half + 4 * word);
        TN_UNROLLED
        for (int j = first; j < first + at_once; j++)
          sums[i * width + j] =
              tn_vector_retyped(tn_vector_add_byte_products(sums[i * width + j], codes[half][j], multiples));
      }
    }
  }
}

TN_INLINE tn_vector add_block(tn_vector total, tn_vector sums, const tn_int8_block *block, group_lanes pairs) {
  tn_vector centred =
      multiply_add(tn_vector_finish_byte_products(sums), repeated(block->step), repeated(block->centring));
  return total + multiply_add(pairs.scales, centred, pairs.offsets * repeated(block->sum));
}

/* `height` vectors with `width` registers of the panel's rows, from `row`. */
TN_INLINE void multiply_rounded_rows(tn_dtype dtype, const tn_matrix *out, const tn_int4_panel *given, int row,
                                     const tn_int8_block *block, int height, int width) {
  tn_int4_panel panel = *given;
  int64_t blocks_in_group = panel.group_size / TN_INT8_BLOCK, blocks_in_vector = panel.groups * blocks_in_group;
  const uint32_t *words[REGISTERS];
  TN_UNROLLED
  for (int j = 0; j < width; j++) words[j] = panel.words + row_offset(&panel, row + j * LANES);
  tn_vector totals[MOST_SUMS];
  TN_UNROLLED
  for (int n = 0; n < height * width; n++) totals[n] = tn_vector_retyped((tn_vector){0});
  int64_t left_in_group = blocks_in_group;
  for (const tn_int8_block *end = block + blocks_in_vector; block < end; block++) {
    fetch_pairs_ahead(dtype, &panel, 0);
    tn_vector sums[MOST_SUMS] = {0};
    sum_block(sums, words, block, blocks_in_vector, height, width);
    TN_UNROLLED
    for (int j = 0; j < width; j++) {
      words[j] = tn_hidden_address(words[j] + WORDS_IN_BLOCK * BAND);
      group_lanes pairs = load_group(dtype, &panel, 0, row + j * LANES);
      TN_UNROLLED
      for (int i = 0; i < height; i++) {
        totals[i * width + j] =
            add_block(totals[i * width + j], sums[i * width + j], block + i * blocks_in_vector, pairs);
      }
    }
    if (--left_in_group > 0) continue;
    left_in_group = blocks_in_group;
    panel.pairs = pairs_at(dtype, &panel, 1, 0);
  }
  TN_UNROLLED
  for (int n = 0; n < height * width; n++)
    tn_vector_store((float *)out->data + n / width * out->row_stride + row + n % width * LANES, totals[n]);
}

TN_INLINE void multiply_rounded_vectors(tn_dtype dtype, tn_matrix out, const tn_int4_panel *panel,
                                        const tn_int8_block *vectors, int64_t count) {
  for (int64_t height; count > 0; count -= height) {
    height = count >= MOST_HEIGHT && count != MOST_HEIGHT + 1 ? MOST_HEIGHT : count == 4 ? 2 : tn_min(count, 3);
    for (int row = 0; row < PANEL; row += (height == 1 ? REGISTERS : 2) * LANES) {
      switch (height) {
      case 1: multiply_rounded_rows(dtype, &out, panel, row, vectors, 1, REGISTERS); break;
      case 2: multiply_rounded_rows(dtype, &out, panel, row, vectors, 2, 2); break;
      default:
        if (MOST_HEIGHT == 3 || height == 3) multiply_rounded_rows(dtype, &out, panel, row, vectors, 3, 2);
        else multiply_rounded_rows(dtype, &out, panel, row, vectors, MOST_HEIGHT, 2);
      }
    }
    out.data += height * out.row_stride * (int64_t)sizeof(float);
    vectors += height * panel->groups * (panel->group_size / TN_INT8_BLOCK);
  }
}

static void multiply_rounded(const tn_matrix *out, const tn_int4_panel *panel, const tn_int8_block *vectors,
                             int64_t count) {
  FOR_DTYPE(panel->dtype, multiply_rounded_vectors, *out, panel, vectors, count);
}

#ifdef TN_HAS_TRANSPOSES
/* A segment of a register holds the codes of one block. */
enum { SEGMENTS = TN_REGISTER_BYTES / TN_SEGMENT_BYTES, BLOCK_BYTES = TN_INT8_BLOCK / 2 };

/* Adds the lower half of each segment of `a` and `b` to the upper one, with their elements of `size` bytes in turns. */
TN_INLINE tn_vector fold_pair(tn_vector a, tn_vector b, int size) {
  tn_segments lower = tn_zip((tn_segments)a, (tn_segments)b, size, false);
  return tn_vector_add_byte_sums((tn_vector)lower, (tn_vector)tn_zip((tn_segments)a, (tn_segments)b, size, true));
}

/* Sums code * multiple for four rows and `count` blocks. A segment has a block's sums, with a lane for each row. */
TN_INLINE tn_vector sum_four_rows(const uint8_t *codes, int64_t row_bytes, int64_t count, const tn_vector *multiples) {
  tn_vector sums[4] = {0};
  TN_UNROLLED
  for (int i = 0; i < 4; i++, codes += row_bytes) {
    tn_vector loaded = tn_load_floats_up_to((const float *)codes, count * WORDS_IN_BLOCK);
    word_vector both = (word_vector)tn_vector_retyped(loaded);
    sums[i] = tn_vector_add_byte_products(sums[i], both >> 4 & 0x0F0F0F0F, multiples[0]);
    sums[i] = tn_vector_add_byte_products(sums[i], both & 0x0F0F0F0F, multiples[1]);
  }
  return fold_pair(fold_pair(sums[0], sums[1], 4), fold_pair(sums[2], sums[3], 4), 8);
}

/* Where a register of rows has got to. */
typedef struct {
  tn_int4_panel panel; /* from the present group on */
  int64_t left_in_group;
  tn_vector total;
} row_progress;

TN_INLINE void add_blocks(tn_dtype dtype, row_progress *at, int row, const uint8_t *codes, int64_t row_bytes,
                          const tn_int8_block *blocks, int64_t count) {
  tn_vector multiples[2], sums[SEGMENTS];
  TN_UNROLLED
  for (int half = 0; half < 2; half++)
    multiples[half] = (tn_vector)tn_load_segments((const char *)blocks->multiples + half * BLOCK_BYTES, sizeof *blocks);
  TN_UNROLLED
  for (int i = 0; i < SEGMENTS; i++) sums[i] = sum_four_rows(codes + 4 * i * row_bytes, row_bytes, count, multiples);
  tn_transpose_segments(sums);
  TN_UNROLLED
  for (int i = 0; i < SEGMENTS; i++) {
    if (i == count) return;
    at->total = add_block(at->total, sums[i], blocks + i, load_group(dtype, &at->panel, 0, row));
    if (--at->left_in_group > 0) continue;
    at->left_in_group = at->panel.group_size / TN_INT8_BLOCK;
    at->panel.pairs = pairs_at(dtype, &at->panel, 1, 0);
  }
}

/* A register's rows lie together. While it hops between them, it fetches what follows in the order of memory, which
   lets the processor's own prefetching run ahead of that. */
TN_INLINE void multiply_in_place(tn_dtype dtype, float *out, const uint8_t *codes, const tn_int4_panel *panel,
                                 const tn_int8_block *vector) {
  enum { STEP_BYTES = SEGMENTS * LANES * BLOCK_BYTES, AHEAD = 4096 };
  int64_t blocks_in_group = panel->group_size / TN_INT8_BLOCK, blocks = panel->groups * blocks_in_group;
  int64_t row_bytes = blocks * BLOCK_BYTES, pair_bytes = SEGMENTS * 2 * LANES * tn_lane_source_size(dtype);
  const char *next_pairs = pairs_at(dtype, panel, panel->groups, 0);
  for (int row = 0; row < PANEL; row += LANES, codes += LANES * row_bytes) {
    row_progress at = {*panel, .left_in_group = blocks_in_group};
    const uint8_t *later = codes + LANES * row_bytes + AHEAD;
    int64_t n = 0;
    for (; n + SEGMENTS <= blocks; n += SEGMENTS, later += STEP_BYTES, next_pairs += pair_bytes / blocks_in_group) {
      tn_fetch(later, 0, STEP_BYTES);
      tn_fetch(next_pairs, 0, pair_bytes);
      add_blocks(dtype, &at, row, tn_hidden_address(codes + n * BLOCK_BYTES), row_bytes, vector + n, SEGMENTS);
    }
    if (n < blocks) {
      tn_fetch(later, 0, STEP_BYTES - STEP_BYTES / SEGMENTS);
      tn_fetch(next_pairs, 0, pair_bytes);
      next_pairs += pair_bytes / SEGMENTS * (blocks - n) / blocks_in_group;
      add_blocks(dtype, &at, row, codes + n * BLOCK_BYTES, row_bytes, vector + n, blocks - n);
    }
    tn_vector_store(out + row, at.total);
  }
}

static void multiply_rounded_in_place(float *out, const uint8_t *codes, const tn_int4_panel *panel,
                                      const tn_int8_block *vector) {
  FOR_DTYPE(panel->dtype, multiply_in_place, out, codes, panel, vector);
}
#else
#define multiply_rounded_in_place NULL
#endif

const tn_int4_kernels TN_THIS_BUILD(tn_int4) = {
    PANEL, separate, prepare, multiply, expand, round_blocks, multiply_rounded, multiply_rounded_in_place,
};
