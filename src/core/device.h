/* Devices: processors with memory of their own. A driver fills one table, and everything else is common to them all.

   An address on a device is a `char *` that the CPU must not follow, but may add to and compare. A device has one
   stream, which the whole process shares. Any thread may call these functions. */
#ifndef TN_CORE_DEVICE_H
#define TN_CORE_DEVICE_H

#include <stddef.h>

#include "core/dtype.h"
#include "core/heap.h"
#include "core/stop.h"

/* CUDA's limit on a kernel's arguments. Each buffer and each word takes 8 bytes of it. */
enum { TN_MAX_LAUNCH_WORDS = 4096 / 8 };

/* Memory as a kernel or a DLPack consumer takes it. */
typedef struct {
  void *buffer;
  int64_t offset; /* in bytes */
} tn_location;

/* A kernel takes its buffers, and then one struct of all its words. */
typedef struct {
  int64_t groups;
  int group_size, buffer_count, word_count;
  void *buffers[TN_MAX_LAUNCH_WORDS];
  int64_t words[TN_MAX_LAUNCH_WORDS];
} tn_launch;

/* A batch of row-major matrices, or of their transposes. Strides are in elements. */
typedef struct {
  char *data;
  int64_t batch_stride, row_stride;
  bool is_transposed;
} tn_device_matrix;

/* product = left right, for matrices of [rows, depth] and [depth, columns]. No size is 0, and each fits in 31 bits. */
typedef struct {
  tn_dtype dtype;
  int64_t batch, rows, columns, depth;
  tn_device_matrix product, left, right;
} tn_device_matmul;

/* `self` is what `open` gave. Functions that release something cannot fail. */
typedef struct {
  const char *name;
  int dlpack_type;
  unsigned matmul_dtypes; /* a bit for each */

  /* Loads the driver's library. Fails with what it looked for. */
  tn_status (*count)(int *count, tn_error *error);
  tn_status (*open)(int ordinal, void **self, tn_error *error);

  /* `release` may be called while work that uses the memory is queued. Shared memory is the CPU's too, at *host. */
  tn_status (*allocate)(void *self, int64_t bytes, char **address, tn_error *error);
  tn_status (*allocate_shared)(void *self, int64_t bytes, char **address, char **host, tn_error *error);
  void (*release)(void *self, char *address);

  /* An upload or a download is over when it returns. A copy within the device is queued. */
  tn_status (*upload)(void *self, char *address, const char *host, int64_t bytes, tn_error *error);
  tn_status (*download)(void *self, char *host, const char *address, int64_t bytes, tn_error *error);
  tn_status (*copy)(void *self, char *to, const char *from, int64_t bytes, tn_error *error);

  /* Compiles the function `run` in `source`. *largest_group is the most threads that one of its groups may have. */
  tn_status (*compile)(void *self, const char *source, void **kernel, int *largest_group, tn_error *error);
  void (*unload)(void *self, void *kernel);
  tn_status (*launch)(void *self, void *kernel, tn_launch *launch, tn_error *error);
  tn_status (*matmul)(void *self, const tn_device_matmul *matmul, tn_error *error);

  /* May be NULL. Compiles `source` with no device present, only to see that it can. */
  tn_status (*check_source)(const char *source, tn_error *error);

  /* An event marks the end of the work queued so far. */
  tn_status (*record_event)(void *self, void **event, tn_error *error);
  tn_status (*query_event)(void *self, void *event, bool *is_done, tn_error *error);
  void (*release_event)(void *self, void *event);

  /* Waits for all that any library in the process has queued on the device. */
  void (*synchronize)(void *self);

  /* NULL for a driver without streams. Makes a stream wait for what another has been given so far. */
  tn_status (*order_streams)(void *self, int64_t earlier, int64_t later, tn_error *error);

  /* Between addresses and the form in which other libraries hold memory. `disown` undoes `adopt`. */
  tn_location (*locate)(void *self, const char *address);
  tn_status (*adopt)(void *self, tn_location location, char **address, tn_error *error);
  void (*disown)(void *self, char *address);

  /* May be NULL. The ordinal of the device that holds another library's memory. */
  tn_status (*ordinal_of)(const void *buffer, int *ordinal, tn_error *error);
} tn_driver;

/* Streams are numbered as in DLPack's protocol for Python. A larger number than these is a stream's handle. */
enum {
  TN_NO_STREAM = -1, /* the other side sees to the order itself */
  TN_ANY_STREAM = 0, /* it is not known, so the CPU waits in its place */
  TN_OWN_STREAM = 1, /* Tenon's, which is CUDA's legacy default stream */
};

typedef struct {
  const tn_driver *driver;
  void *self;
  int ordinal;
  char name[24]; /* such as "cuda:0" */
} tn_device;

/* Each driver calls this as the library loads. It opens nothing. */
void tn_add_driver(const tn_driver *driver);

/* Gives NULL past the last. */
const tn_driver *tn_driver_at(int index);

/* Gives the number of "cpu", "cuda", "opencl:1" and the like, and opens the device if need be. It stays open. */
tn_status tn_find_device(const char *name, int *number, tn_error *error);
tn_status tn_open_device(const tn_driver *driver, int ordinal, int *number, tn_error *error);

const char *tn_device_name(int number);

/* For a number other than the CPU's. No driver works in a forked child, so there this fails. */
tn_status tn_use_device(int number, const tn_device **device, tn_error *error);

/* The same for releasing something, which in a forked child is left undone: it then gives NULL. */
const tn_device *tn_usable_device(int number);

/* Waits for the work queued so far, or fails when the host wants the work stopped. `stop` may be NULL. */
tn_status tn_wait_for_device(const tn_device *device, tn_stop *stop, tn_error *error);

/* Each is given another library's stream. The first makes Tenon's wait for it, and the second makes it wait for
 * Tenon's. */
tn_status tn_follow_stream(const tn_device *device, int64_t stream, tn_error *error);
tn_status tn_lead_stream(const tn_device *device, int64_t stream, tn_error *error);

#endif
