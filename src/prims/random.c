/* Random numbers. Only next_key has an effect: the rest are functions of keys [..., 2], and give results [..., size].
   A key names a stream of random bits, and is two int64: a seed and the number of a draw. */
#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "kernels/cast.h"
#include "kernels/random/random.h"

enum { PIECE = 1024, PIECES_PER_TASK = 8 };
enum { UNIFORM, NORMAL, INTEGERS };

static tn_status check_keys(const tn_call *call, const tn_tensor *keys) {
  if (keys->dtype == TN_INT64 && keys->ndim > 0 && keys->shape[keys->ndim - 1] == 2) return TN_OK;
  return tn_refuse(call, "keys must be int64 [..., 2], not %s %s", tn_dtype_name(keys->dtype), tn_shape_text(keys));
}

/* Counts keys in row-major order. */
static tn_generator key_at(const tn_tensor *keys, int64_t index) {
  int64_t offset = 0;
  for (int d = keys->ndim - 2; d >= 0; d--) {
    offset += index % keys->shape[d] * keys->strides[d];
    index /= keys->shape[d];
  }
  tn_generator key;
  memcpy(&key.seed, keys->data + offset * 8, 8);
  memcpy(&key.draws, keys->data + (offset + keys->strides[keys->ndim - 1]) * 8, 8);
  return key;
}

/* Reads a stream as 64-bit words, from the word at `position` on. Start one as {key, position}. */
typedef struct {
  tn_generator key;
  int64_t position, buffered_from, buffered_to;
  uint64_t buffer[64];
} word_reader;

static uint64_t next_word(word_reader *reader) {
  if (reader->position >= reader->buffered_to) {
    reader->buffered_from = reader->position & ~1;
    reader->buffered_to = reader->buffered_from + TN_COUNT_OF(reader->buffer);
    TN_ACTIVE_BUILD(tn_random)->blocks(reader->buffer, reader->key, reader->position / 2,
                                       TN_COUNT_OF(reader->buffer) / 2);
  }
  return reader->buffer[reader->position++ - reader->buffered_from];
}

/* Scales a word by multiplication, and rejects the few that would favour some results. Their replacements come from
   blocks beyond any tensor's extent, so later numbers do not depend on this one's luck. */
static uint64_t next_below(word_reader *reader, uint64_t range) {
  uint64_t position = reader->position;
  unsigned __int128 scaled = (unsigned __int128)next_word(reader) * range;
  for (uint64_t attempt = 1; attempt < 64 && (uint64_t)scaled < range && (uint64_t)scaled < -range % range; attempt++) {
    uint64_t block[2 * TN_RANDOM_BLOCK_GROUP];
    TN_ACTIVE_BUILD(tn_random)->blocks(block, reader->key, attempt * TN_MAX_EXTENT + position, 1);
    scaled = (unsigned __int128)block[0] * range;
  }
  return (uint64_t)(scaled >> 64);
}

/* next_key(generator?) */
static tn_status infer_next_key(const tn_call *call, tn_tensor *result) {
  return tn_shape(result, TN_INT64, (int64_t[]){2}, 1, &call->context->error);
}

static tn_status run_next_key(const tn_call *call, const tn_tensor *result) {
  tn_generator *generator = tn_is_none(&call->args[0]) ? &call->context->generator : call->args[0].generator;
  uint64_t *key = (uint64_t *)result->data;
  key[0] = generator->seed;
  key[1] = generator->draws++;
  return TN_OK;
}

/* guard_key(keys, values, low, high, name): the keys, unless a value is out of range. */
static tn_status infer_guard_key(const tn_call *call, tn_tensor *result) {
  const tn_tensor *keys = call->args[0].tensor;
  TN_TRY(check_keys(call, keys));
  return tn_shape(result, TN_INT64, keys->shape, keys->ndim, &call->context->error);
}

static tn_status run_guard_key(const tn_call *call, const tn_tensor *result) {
  double low = call->args[2].real, high = call->args[3].real;
  tn_tensor values;
  tn_status status = tn_contiguous(call->context, call->args[1].tensor, TN_FLOAT64, &values);
  tn_meter meter = {&call->context->stop, 0};
  for (int64_t i = 0; status == TN_OK && i < tn_numel(&values); i++) {
    if (tn_stops_after(&meter, 1)) status = tn_poll(call->context);
    double value = ((const double *)values.data)[i];
    if (value >= low && value <= high) continue;
    status = tn_refuse(call, "%s must be from %g to %g, but one is %.9g", call->args[4].string, low, high, value);
  }
  tn_release(&values);
  return status == TN_OK ? tn_copy(call->context, result, call->args[0].tensor) : status;
}

typedef struct {
  const tn_tensor *keys;
  char *result;
  tn_dtype stored, drawn;
  int64_t per_key, pieces_per_key, pieces;
  tn_distribution distribution; /* NULL for integers */
  tn_spread spread;
  uint64_t low, range;
} fill_job;

static tn_value rounded_to(tn_dtype dtype, tn_value number) {
  char element[TN_LARGEST_ELEMENT];
  tn_store_number(&number, dtype, element);
  return tn_load_number(element, dtype);
}

/* Floats of one sign are ordered as their bit patterns are. */
static double float_below(tn_dtype dtype, double value) {
  uint64_t pattern = 0, sign = (uint64_t)1 << (8 * tn_dtype_size(dtype) - 1);
  tn_value number = tn_float(value);
  tn_store_number(&number, dtype, &pattern);
  pattern = value > 0 ? pattern - 1 : (pattern | sign) + 1;
  return tn_load_number(&pattern, dtype).real;
}

static tn_status plan_uniform(const tn_call *call, fill_job *job) {
  double from = call->args[3].real, to = call->args[4].real;
  double low = rounded_to(job->stored, tn_float(from)).real, high = rounded_to(job->stored, tn_float(to)).real;
  if (!(from <= to)) return tn_refuse(call, "from (%g) must be at most to (%g)", from, to);
  if (!isfinite(rounded_to(job->drawn, tn_float(high - low)).real)) {
    return tn_refuse(call, "the range from %g to %g is too wide for %s", from, to, tn_dtype_name(job->stored));
  }
  job->spread = (tn_spread){low, high - low, low < high ? float_below(job->stored, high) : low};
  job->distribution = TN_ACTIVE_BUILD(tn_random)->uniform[job->drawn];
  return TN_OK;
}

static tn_status plan_normal(const tn_call *call, fill_job *job) {
  job->spread = (tn_spread){.offset = call->args[3].real, .scale = call->args[4].real};
  job->distribution = TN_ACTIVE_BUILD(tn_random)->normal[job->drawn];
  return job->spread.scale >= 0 ? TN_OK : tn_refuse(call, "std must be at least 0, not %g", job->spread.scale);
}

/* A float dtype that holds two neighbouring integers holds all that are nearer to 0. */
static bool holds_integers_to(tn_dtype dtype, int64_t end) {
  if (tn_dtype_kind(dtype) < TN_KIND_FLOAT) return tn_dtype_holds(dtype, end);
  if (fabs((double)end) > 0x1p53 || tn_abs(end) > (int64_t)1 << 53) return false;
  int64_t inner = end - (end > 0) + (end < 0);
  return rounded_to(dtype, tn_integer(end)).real == (double)end &&
         rounded_to(dtype, tn_integer(inner)).real == (double)inner;
}

static tn_status check_integer_range(const tn_call *call, tn_dtype dtype, int64_t low, int64_t high) {
  if (tn_dtype_kind(dtype) != TN_KIND_COMPLEX && holds_integers_to(dtype, low) && holds_integers_to(dtype, high - 1))
    return TN_OK;
  return tn_refuse(call, "%s cannot stand for every integer from %lld to %lld; use int64", tn_dtype_name(dtype),
                   (long long)low, (long long)high - 1);
}

static tn_status plan_integers(const tn_call *call, fill_job *job) {
  int64_t low = call->args[3].integer, high = call->args[4].integer;
  if (low >= high) return tn_refuse(call, "low (%lld) must be less than high (%lld)", (long long)low, (long long)high);
  job->drawn = TN_INT64;
  job->low = (uint64_t)low;
  job->range = (uint64_t)high - (uint64_t)low;
  return check_integer_range(call, call->args[2].dtype, low, high);
}

static tn_status plan_fill(const tn_call *call, fill_job *job) {
  tn_dtype dtype = call->args[2].dtype, stored = tn_dtypes[dtype].real;
  *job = (fill_job){.keys = call->args[0].tensor, .stored = stored, .drawn = tn_compute_dtype(stored)};
  if (call->primitive->variant == INTEGERS) return plan_integers(call, job);
  if (tn_dtype_kind(dtype) < TN_KIND_FLOAT) {
    return tn_refuse(call, "the dtype must be float or complex, not %s; randint draws integers", tn_dtype_name(dtype));
  }
  return call->primitive->variant == UNIFORM ? plan_uniform(call, job) : plan_normal(call, job);
}

static tn_status shape_per_key(const tn_call *call, tn_dtype dtype, const int64_t *size, int count, tn_tensor *result) {
  const tn_tensor *keys = call->args[0].tensor;
  TN_TRY(check_keys(call, keys));
  TN_TRY(tn_shape(result, dtype, size, count, &call->context->error));
  int64_t shape[2 * TN_MAX_DIMS];
  memcpy(shape, keys->shape, sizeof *shape * keys->ndim);
  memcpy(shape + keys->ndim - 1, result->shape, sizeof *shape * count);
  return tn_shape(result, dtype, shape, keys->ndim - 1 + count, &call->context->error);
}

/* random_uniform(keys, size, dtype, from, to), random_normal(..., mean, std) and random_integers(..., low, high).
   The parts of a complex number are drawn as two real ones. */
static tn_status infer_fill(const tn_call *call, tn_tensor *result) {
  fill_job job;
  TN_TRY(plan_fill(call, &job));
  return shape_per_key(call, call->args[2].dtype, call->args[1].integers, call->args[1].count, result);
}

static void draw_piece(const fill_job *job, tn_generator key, int64_t first, int count, uint64_t *values) {
  if (job->distribution) {
    int64_t per_block = TN_RANDOM_BLOCK_BYTES / tn_dtype_size(job->drawn), blocks = tn_divide_up(count, per_block);
    TN_ACTIVE_BUILD(tn_random)->blocks(values, key, first / per_block, blocks);
    job->distribution(values, blocks * per_block, &job->spread);
  } else {
    word_reader reader = {.key = key, .position = first};
    for (int i = 0; i < count; i++) values[i] = job->low + next_below(&reader, job->range);
  }
}

static void fill_pieces(void *shared, int64_t task, int worker) {
  const fill_job *job = shared;
  tn_cast_route route = tn_route_cast(job->drawn, job->stored);
  int64_t size = tn_dtype_size(job->stored);
  _Alignas(64) uint64_t buffers[2][PIECE];
  for (int64_t piece = task * PIECES_PER_TASK; piece < tn_min((task + 1) * PIECES_PER_TASK, job->pieces); piece++) {
    int64_t key = piece / job->pieces_per_key, first = piece % job->pieces_per_key * PIECE;
    int count = (int)tn_min(PIECE, job->per_key - first);
    draw_piece(job, key_at(job->keys, key), first, count, buffers[0]);
    for (int s = 0; s < route.count; s++)
      route.steps[s].loop(buffers[(s + 1) % 2], buffers[s % 2], NULL, NULL, NULL, count);
    memcpy(job->result + (key * job->per_key + first) * size, buffers[route.count % 2], count * size);
  }
}

static tn_status run_fill(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  fill_job job;
  TN_TRY(plan_fill(call, &job));
  int64_t key_count = tn_numel(job.keys) / 2;
  job.result = result->data;
  job.per_key = tn_numel(result) / key_count * (result->dtype == job.stored ? 1 : 2);
  job.pieces_per_key = tn_divide_up(job.per_key, PIECE);
  job.pieces = key_count * job.pieces_per_key;
  return tn_parallel(call->context, call->context->threads, tn_divide_up(job.pieces, PIECES_PER_TASK), fill_pieces,
                     &job);
}

/* random_permutation(keys, n, dtype) */
static tn_status infer_permutation(const tn_call *call, tn_tensor *result) {
  TN_TRY(shape_per_key(call, call->args[2].dtype, &call->args[1].integer, 1, result));
  return check_integer_range(call, result->dtype, 0, tn_max(call->args[1].integer, 1));
}

typedef struct {
  const tn_tensor *keys;
  int64_t *orders, length;
  tn_stop *stop;
} shuffle_job;

static void shuffle(void *shared, int64_t task, int worker) {
  const shuffle_job *job = shared;
  int64_t *order = job->orders + task * job->length;
  word_reader reader = {.key = key_at(job->keys, task)};
  TN_FOR_UNTIL_STOPPED(i, 0, job->length, job->stop) {
    uint64_t place = next_below(&reader, i + 1);
    order[i] = order[place];
    order[place] = i;
  }
}

static tn_status run_permutation(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_tensor orders = *result;
  orders.dtype = TN_INT64;
  if (result->dtype != TN_INT64) TN_TRY(tn_workspace(call->context, tn_numel(result) * 8, &orders.data));
  shuffle_job job = {call->args[0].tensor, (int64_t *)orders.data, call->args[1].integer, &call->context->stop};
  TN_TRY(tn_parallel(call->context, call->context->threads, tn_numel(job.keys) / 2, shuffle, &job));
  return tn_copy(call->context, result, &orders);
}

const tn_primitive tn_random_primitives[] = {
    {"next_key", "g?>T", infer_next_key, run_next_key, TN_USES_GENERATOR, 0},
    {"guard_key", "TTffw>T", infer_guard_key, run_guard_key, 0, 0},
    {"random_uniform", "TIdff>T", infer_fill, run_fill, 0, UNIFORM},
    {"random_normal", "TIdff>T", infer_fill, run_fill, 0, NORMAL},
    {"random_integers", "TIdii>T", infer_fill, run_fill, 0, INTEGERS},
    {"random_permutation", "Tid>T", infer_permutation, run_permutation, 0, 0},
    {0},
};
