/* Launches generated kernels on a device, and brings back the errors that they report.

   lua/tenon/compiler/targets/device writes the other side: a kernel's first buffer is the report, and its other
   arguments are packed as the functions below pack them. */
#ifndef TN_EXEC_DEVICE_QUEUE_H
#define TN_EXEC_DEVICE_QUEUE_H

#include "core/device.h"
#include "exec/value.h"

/* A report is an array of int64: three words, and then a record for each failure that was the earliest so far. */
enum { TN_REPORT_STOP, TN_REPORT_COUNT, TN_REPORT_EARLIEST, TN_REPORT_RECORDS };
enum {
  TN_RECORD_ITERATION,
  TN_RECORD_SITE,
  TN_RECORD_VALUES,
  TN_RECORD_WORDS = TN_RECORD_VALUES + 16,
  TN_MAX_RECORDS = 64
};

enum { TN_LARGEST_GROUP = 1024 };

typedef struct {
  int device;
  void *handle;
  int largest_group;
} tn_device_kernel;

typedef struct {
  tn_context *context;
  const tn_device_kernel *kernel;
  const tn_device *device;
  struct tn_report *report;
  tn_launch launch;
} tn_device_call;

tn_status tn_begin_device_call(tn_context *context, const tn_device_kernel *kernel, tn_device_call *call);

/* Adds a buffer, and words for its offset, its sizes and its strides. Refuses a tensor that the kernel cannot reach. */
tn_status tn_pass_tensor(tn_device_call *call, const tn_tensor *tensor);
tn_status tn_pass_word(tn_device_call *call, int64_t word);

/* Queues `count` iterations, on about that many threads in groups of at most `group_size`, a power of 2. */
tn_status tn_queue_device_call(tn_device_call *call, int64_t count, int64_t threads, int group_size);

/* Waits for the kernel, and tells it to give up if the host wants the work stopped. `failure` has TN_RECORD_WORDS, and
   gets the record of its earliest failure. Its site is 0 if there was none. */
tn_status tn_finish_device_call(tn_device_call *call, int64_t *failure);

/* Waits for the work queued so far. It fails if one of the engine's own kernels has, which nothing else waits for. */
tn_status tn_finish_device_work(tn_context *context, int number);

/* Refuses a tensor that is not aligned, or does not lie within storage on `device`. */
tn_status tn_check_on_device(const tn_tensor *tensor, int device, tn_error *error);

/* Call before the context closes. */
void tn_close_device_queues(tn_context *context);

#endif
