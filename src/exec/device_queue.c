#include "exec/device_queue.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { REPORT_BYTES = (TN_REPORT_RECORDS + TN_MAX_RECORDS * TN_RECORD_WORDS) * sizeof(int64_t) };
enum { MAX_GROUPS = 1 << 20 }; /* a kernel loops over any further items */

/* A context has one for each device that it has used, so that it sees only its own errors. */
typedef struct tn_report {
  struct tn_report *next;
  int device;
  char *address;
  int64_t *words; /* the same memory, as the CPU sees it */
} tn_report;

/* Queued work may outlive its context, so reports are never freed. */
static tn_report *spare_reports;
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

static tn_report *take_spare(int device) {
  pthread_mutex_lock(&spares_lock);
  tn_report **link = &spare_reports;
  while (*link && (*link)->device != device) link = &(*link)->next;
  tn_report *report = *link;
  if (report) *link = report->next;
  pthread_mutex_unlock(&spares_lock);
  return report;
}

void tn_close_device_queues(tn_context *context) {
  while (context->reports) {
    tn_report *report = context->reports;
    context->reports = report->next;
    pthread_mutex_lock(&spares_lock);
    report->next = spare_reports;
    spare_reports = report;
    pthread_mutex_unlock(&spares_lock);
  }
}

/* Where the two sides have different addresses, the driver may be keeping a copy. */
static bool is_mapped(const tn_report *report) { return report->address == (char *)report->words; }

static tn_status clear(const tn_device *device, tn_report *report, tn_error *error) {
  report->words[TN_REPORT_STOP] = report->words[TN_REPORT_COUNT] = 0;
  report->words[TN_REPORT_EARLIEST] = INT64_MAX;
  if (is_mapped(report)) return TN_OK;
  return device->driver->upload(device->self, report->address, (char *)report->words, REPORT_BYTES, error);
}

static tn_report *find_report(const tn_context *context, int device) {
  tn_report *report = context->reports;
  while (report && report->device != device) report = report->next;
  return report;
}

static tn_status add_report(tn_context *context, int number, const tn_device *device) {
  tn_report *report = take_spare(number);
  if (!report) {
    report = malloc(sizeof *report);
    if (!report) return tn_out_of_memory(&context->error);
    report->device = number;
    tn_status status = device->driver->allocate_shared(device->self, REPORT_BYTES, &report->address,
                                                       (char **)&report->words, &context->error);
    if (status != TN_OK) free(report);
    TN_TRY(status);
  }
  report->next = context->reports;
  context->reports = report;
  return clear(device, report, &context->error);
}

tn_status tn_begin_device_call(tn_context *context, const tn_device_kernel *kernel, tn_device_call *call) {
  call->context = context;
  call->kernel = kernel;
  TN_TRY(tn_use_device(kernel->device, &call->device, &context->error));
  if (!find_report(context, kernel->device)) TN_TRY(add_report(context, kernel->device, call->device));
  call->report = find_report(context, kernel->device);
  call->launch.buffers[0] = call->device->driver->locate(call->device->self, call->report->address).buffer;
  call->launch.buffer_count = 1;
  call->launch.word_count = 1; /* the number of iterations */
  return TN_OK;
}

static tn_status make_room(tn_device_call *call, int words) {
  if (call->launch.buffer_count + call->launch.word_count + words <= TN_MAX_LAUNCH_WORDS) return TN_OK;
  return tn_fail(&call->context->error, "the kernel has too many tensors, dims and numbers for one launch on %s",
                 call->device->name);
}

tn_status tn_pass_word(tn_device_call *call, int64_t word) {
  TN_TRY(make_room(call, 1));
  call->launch.words[call->launch.word_count++] = word;
  return TN_OK;
}

tn_status tn_check_on_device(const tn_tensor *tensor, int device, tn_error *error) {
  tn_span span = tn_span_of(tensor);
  const tn_storage *storage = tensor->storage;
  if (span.high == 0) return TN_OK;
  if (!storage || tn_is_revoked(tensor)) return tn_fail(error, "a tensor was deleted while it was in use");
  if (storage->device != device) {
    return tn_fail(error, "the tensors are on different devices, %s and %s; move one with :to(device)",
                   tn_device_name(device), tn_device_name(storage->device));
  }
  if (tensor->data + span.low < storage->data || tensor->data + span.high > storage->data + storage->bytes) {
    return tn_fail(error, "a tensor reaches outside its storage");
  }
  if (tn_is_aligned(tensor)) return TN_OK;
  return tn_fail(error, "%s cannot use %s elements that are not aligned", tn_device_name(device),
                 tn_dtype_name(tensor->dtype));
}

tn_status tn_pass_tensor(tn_device_call *call, const tn_tensor *tensor) {
  TN_TRY(tn_check_on_device(tensor, call->kernel->device, &call->context->error));
  TN_TRY(make_room(call, 2 + 2 * tensor->ndim));
  const tn_device *device = call->device;
  tn_launch *launch = &call->launch;
  tn_location location = tn_numel(tensor) > 0 ? device->driver->locate(device->self, tensor->data) : (tn_location){0};
  launch->buffers[launch->buffer_count++] = location.buffer;
  launch->words[launch->word_count++] = location.offset;
  for (int d = 0; d < tensor->ndim; d++) launch->words[launch->word_count++] = tensor->shape[d];
  for (int d = 0; d < tensor->ndim; d++) launch->words[launch->word_count++] = tensor->strides[d];
  return TN_OK;
}

tn_status tn_queue_device_call(tn_device_call *call, int64_t count, int64_t threads, int group_size) {
  if (count <= 0) return TN_OK;
  call->launch.words[0] = count;
  while (group_size > call->kernel->largest_group) group_size /= 2;
  call->launch.group_size = group_size;
  call->launch.groups = tn_min((threads - 1) / group_size + 1, MAX_GROUPS);
  const tn_device *device = call->device;
  return device->driver->launch(device->self, call->kernel->handle, &call->launch, &call->context->error);
}

static tn_status take_failure(const tn_device *device, tn_report *report, int64_t *failure, tn_error *error) {
  if (!is_mapped(report)) {
    TN_TRY(device->driver->download(device->self, (char *)report->words, report->address, REPORT_BYTES, error));
  }
  failure[TN_RECORD_SITE] = 0;
  int64_t count = tn_min(report->words[TN_REPORT_COUNT], TN_MAX_RECORDS);
  for (int64_t i = 0; i < count; i++) {
    const int64_t *record = report->words + TN_REPORT_RECORDS + i * TN_RECORD_WORDS;
    if (i > 0 && record[TN_RECORD_ITERATION] >= failure[TN_RECORD_ITERATION]) continue;
    memcpy(failure, record, TN_RECORD_WORDS * sizeof *record);
  }
  return count > 0 ? clear(device, report, error) : TN_OK;
}

tn_status tn_finish_device_call(tn_device_call *call, int64_t *failure) {
  tn_context *context = call->context;
  tn_status status = tn_wait_for_device(call->device, &context->stop, &context->error);
  if (status == TN_OK) return take_failure(call->device, call->report, failure, &context->error);
  if (status != TN_TIMED_OUT && status != TN_CANCELLED) return status;
  tn_error ignored;
  __atomic_store_n(&call->report->words[TN_REPORT_STOP], 1, __ATOMIC_SEQ_CST);
  if (tn_wait_for_device(call->device, NULL, &ignored) == TN_OK) clear(call->device, call->report, &ignored);
  return status;
}

tn_status tn_finish_device_work(tn_context *context, int number) {
  const tn_device *device;
  TN_TRY(tn_use_device(number, &device, &context->error));
  TN_TRY(tn_wait_for_device(device, &context->stop, &context->error));
  tn_report *report = find_report(context, number);
  int64_t failure[TN_RECORD_WORDS] = {0};
  if (report) TN_TRY(take_failure(device, report, failure, &context->error));
  if (failure[TN_RECORD_SITE] == 0) return TN_OK;
  return tn_fail(&context->error, "an earlier op on %s reached outside a tensor, so its result is wrong", device->name);
}
