#include "core/context.h"

#include <time.h>
#include <unistd.h>

#include "core/pool.h"

static uint64_t fresh_seed(void) {
  uint64_t seed;
  return getentropy(&seed, sizeof seed) == 0 ? seed : (uint64_t)time(NULL);
}

tn_status tn_context_open(tn_context *context) {
  *context = (tn_context){.default_dtype = TN_FLOAT32, .generator.seed = fresh_seed()};
  TN_TRY(tn_default_threads(&context->threads, &context->error));
  context->heap = tn_heap_open();
  return context->heap ? TN_OK : tn_out_of_memory(&context->error);
}

void tn_drop_buffer(tn_kept_buffer *buffer) {
  tn_storage_release(buffer->storage);
  *buffer = (tn_kept_buffer){0};
}

void tn_drop_kernel_buffers(tn_context *context) {
  tn_storage *table = context->kernel_buffers;
  for (int64_t at = 0; table && at < table->bytes; at += sizeof(tn_kept_buffer)) {
    tn_drop_buffer((tn_kept_buffer *)(table->data + at));
  }
  tn_storage_release(table);
  context->kernel_buffers = NULL;
}

static int64_t bytes_of(const tn_storage *storage) { return storage ? storage->bytes : 0; }

int64_t tn_scratch_bytes(const tn_context *context) {
  const tn_storage *table = context->kernel_buffers;
  int64_t bytes = bytes_of(context->workspace) + bytes_of(context->arena) + bytes_of(table);
  for (int64_t at = 0; at < bytes_of(table); at += sizeof(tn_kept_buffer)) {
    bytes += bytes_of(((const tn_kept_buffer *)(table->data + at))->storage);
  }
  return bytes;
}

void tn_context_close(tn_context *context) {
  tn_drop_kernel_buffers(context);
  tn_storage_release(context->workspace);
  tn_storage_release(context->arena);
  context->workspace = context->arena = NULL;
  if (context->heap) tn_heap_close(context->heap);
  context->heap = NULL;
}

static tn_status lend(tn_context *context, tn_storage **kept, int64_t bytes, char **memory) {
  if (!*kept || (*kept)->bytes < bytes) {
    tn_storage_release(*kept);
    TN_TRY(tn_storage_allocate(context->heap, bytes, kept, &context->error));
  }
  *memory = (*kept)->data;
  return TN_OK;
}

tn_status tn_workspace(tn_context *context, int64_t bytes, char **memory) {
  return lend(context, &context->workspace, bytes, memory);
}

tn_status tn_arena(tn_context *context, int64_t bytes, char **memory) {
  return lend(context, &context->arena, bytes, memory);
}
