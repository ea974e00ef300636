#include "api/replay.h"

#include <string.h>

#include "core/overlap.h"
#include "exec/copy.h"
#include "exec/plan_walk.h"

void tn_replay_set_user(tn_replay *replay, void (*withdraw)(void *user), void *user) {
  replay->withdraw = withdraw;
  replay->user = user;
}

static bool has_revoked_input(const tn_variant *variant) {
  for (int i = 0; i < variant->plan->input_count; i++) {
    if (tn_is_revoked(&variant->inputs[i].own)) return true;
  }
  return false;
}

bool tn_replay_is_revoked(const tn_replay *replay) {
  for (int i = 0; i < replay->variant_count; i++) {
    if (has_revoked_input(&replay->variants[i])) return true;
  }
  return false;
}

typedef struct {
  tn_plan_walker walker;
  const char *next;
} word_reader;

static void skip_structure(tn_plan_walker *walker, const void *bytes, size_t count) {}

static void read_words(tn_plan_walker *walker, void *first, int count) {
  word_reader *reader = (word_reader *)walker;
  memcpy(first, reader->next, (size_t)count * TN_PLAN_WORD);
  reader->next += (size_t)count * TN_PLAN_WORD;
}

tn_variant *tn_replay_select(tn_replay *replay, int64_t length) {
  const tn_replay_length *chosen = &replay->lengths[length - 1];
  tn_variant *variant = chosen->variant;
  if (variant->words != chosen->words) {
    word_reader reader = {{skip_structure, read_words}, chosen->words};
    tn_plan_walk(variant->plan, &reader.walker);
    variant->words = chosen->words;
  }
  return variant;
}

static tn_status take_buffers(tn_error *error, const tn_variant *variant, void *const *buffers, size_t count) {
  for (size_t slot = 0; slot < count; slot++) {
    int index = variant->input_of_slot[slot];
    if (!buffers[slot] || index == TN_UNUSED_SLOT) continue;
    if (index == TN_NO_TENSOR_SLOT) return tn_fail(error, "buffer %zu stands for an argument that is no tensor", slot);
    tn_replay_input *input = &variant->inputs[index];
    if (input->wanted && input->wanted != buffers[slot]) {
      return tn_fail(error, "buffer %zu differs from another that stands for the same tensor", slot);
    }
    if (input->own.storage->frozen) return tn_fail(error, "buffer %zu stands for a frozen tensor", slot);
    if (!tn_is_aligned(&(tn_tensor){buffers[slot], .dtype = input->own.dtype})) {
      return tn_fail(error, "buffer %zu is not aligned for %s", slot, tn_dtype_name(input->own.dtype));
    }
    input->wanted = buffers[slot];
  }
  return TN_OK;
}

/* Makes `given` the tensor that the plan declares, in the host's buffer or else in the prepared tensor. */
static void place(const tn_variant *variant, int index, char *data) {
  tn_replay_input *input = &variant->inputs[index];
  tn_buffer *buffer = &variant->plan->buffers[1 + index];
  tn_assign(&input->given, &buffer->declared);
  input->given.data = data ? data : input->own.data;
  input->given.storage = data ? NULL : input->own.storage;
  input->given.offset = data ? 0 : input->own.offset;
  buffer->bound = &input->given;
}

/* A plan takes it that what it writes overlaps nothing else. A result that does so is written to the prepared tensor
   first, and copied to the host's buffer afterwards. */
static tn_status separate_buffers(tn_error *error, const tn_variant *variant) {
  const tn_plan *plan = variant->plan;
  for (int i = 0; i < plan->input_count; i++) {
    for (int k = 0; variant->inputs[i].wanted && k < plan->input_count; k++) {
      const tn_replay_input *a = &variant->inputs[i], *b = &variant->inputs[k];
      bool is_written = plan->buffers[1 + i].first_writer || plan->buffers[1 + k].first_writer;
      if (k == i || !is_written || !tn_may_overlap(&a->given, &b->given)) continue;
      int result = a->is_result ? i : k;
      if (a->is_result == b->is_result || variant->inputs[result].given.data == variant->inputs[result].own.data ||
          (plan->buffers[1 + i].first_writer && plan->buffers[1 + k].first_writer)) {
        return tn_fail(error, "a buffer that the call writes overlaps another of its tensors");
      }
      place(variant, result, NULL);
      i = -1; /* the prepared tensor may overlap one of the buffers too */
      break;
    }
  }
  return TN_OK;
}

static tn_status run_on_buffers(tn_context *context, const tn_variant *variant, void *const *buffers, size_t count) {
  int input_count = variant->plan->input_count;
  for (int i = 0; i < input_count; i++) variant->inputs[i].wanted = NULL;
  TN_TRY(take_buffers(&context->error, variant, buffers, count));
  for (int i = 0; i < input_count; i++) place(variant, i, variant->inputs[i].wanted);
  TN_TRY(separate_buffers(&context->error, variant));
  TN_TRY(tn_plan_run(context, variant->plan, TN_RUN));
  for (int i = 0; i < input_count; i++) {
    tn_replay_input *input = &variant->inputs[i];
    if (!input->wanted || input->wanted == input->given.data) continue;
    tn_tensor computed;
    tn_assign(&computed, &input->given);
    place(variant, i, input->wanted);
    TN_TRY(tn_copy(context, &input->given, &computed));
  }
  return TN_OK;
}

tn_status tn_replay_run(tn_replay *replay, void *const *buffers, size_t count, int64_t length) {
  tn_error *error = &replay->context.error;
  if (!replay->takes_blocks) length = 1;
  if (length < 0 || length > replay->longest) {
    return tn_fail(error, "the call was prepared for lengths up to %ld, not %ld", replay->longest, length);
  }
  if (count > (size_t)replay->slot_count) {
    return tn_fail(error, "the call has %d arguments and results, but got %zu buffers", replay->slot_count, count);
  }
  if (length == 0) return TN_OK;
  const tn_variant *variant = tn_replay_select(replay, length);
  if (has_revoked_input(variant)) return tn_fail(error, "a tensor was revoked by the host");
  if (count > 0) return run_on_buffers(&replay->context, variant, buffers, count);
  for (int i = 0; i < variant->plan->input_count; i++) variant->plan->buffers[1 + i].bound = &variant->inputs[i].own;
  return tn_plan_run(&replay->context, variant->plan, TN_RUN);
}
