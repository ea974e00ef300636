#include "core/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_DRIVERS = 4, MAX_ORDINAL_DIGITS = 4 };

static const tn_driver *drivers[MAX_DRIVERS + 1];
static tn_device devices[TN_MAX_DEVICES] = {[TN_CPU] = {.name = "cpu"}};
static atomic_int device_count = 1; /* a device is complete before it is counted */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static bool is_forked;

void tn_add_driver(const tn_driver *driver) {
  int place = 0;
  while (drivers[place]) place++;
  for (; place > 0 && strcmp(drivers[place - 1]->name, driver->name) > 0; place--) drivers[place] = drivers[place - 1];
  drivers[place] = driver;
}

const tn_driver *tn_driver_at(int index) { return drivers[index]; }

const char *tn_device_name(int number) { return devices[number].name; }

const tn_device *tn_usable_device(int number) { return is_forked ? NULL : &devices[number]; }

static tn_status refuse_after_fork(tn_error *error) {
  return tn_fail(error, "devices cannot be used in a process that was forked after one was opened; spawn it instead");
}

tn_status tn_use_device(int number, const tn_device **device, tn_error *error) {
  *device = &devices[number];
  return is_forked ? refuse_after_fork(error) : TN_OK;
}

/* It polls, because no driver's own wait can be interrupted. Short work is not worth the time that waking up takes. */
tn_status tn_wait_for_device(const tn_device *device, tn_stop *stop, tn_error *error) {
  const double seconds_awake = 2e-3;
  const struct timespec nap = {.tv_nsec = 50000};
  void *event;
  TN_TRY(device->driver->record_event(device->self, &event, error));
  tn_status status;
  bool is_done = false;
  double start = tn_seconds();
  while ((status = device->driver->query_event(device->self, event, &is_done, error)) == TN_OK && !is_done) {
    if (stop && tn_must_stop(stop)) {
      status = stop->reason;
      tn_describe(error, "%s", tn_stop_text(status));
      break;
    }
    if (tn_seconds() - start < seconds_awake) sched_yield();
    else nanosleep(&nap, NULL);
  }
  device->driver->release_event(device->self, event);
  return status;
}

static tn_status check_stream(const tn_device *device, int64_t stream, tn_error *error) {
  if (stream < TN_NO_STREAM) return tn_fail(error, "%ld is not a stream", stream);
  if (stream > TN_OWN_STREAM && !device->driver->order_streams)
    return tn_fail(error, "%s has no streams", device->name);
  return TN_OK;
}

tn_status tn_follow_stream(const tn_device *device, int64_t stream, tn_error *error) {
  TN_TRY(check_stream(device, stream, error));
  return stream > TN_OWN_STREAM ? device->driver->order_streams(device->self, stream, TN_OWN_STREAM, error) : TN_OK;
}

tn_status tn_lead_stream(const tn_device *device, int64_t stream, tn_error *error) {
  TN_TRY(check_stream(device, stream, error));
  if (stream == TN_ANY_STREAM) return tn_wait_for_device(device, NULL, error);
  return stream > TN_OWN_STREAM ? device->driver->order_streams(device->self, TN_OWN_STREAM, stream, error) : TN_OK;
}

static void note_fork(void) { is_forked = true; }

static bool is_open(const tn_driver *driver, int ordinal, int *number) {
  for (*number = device_count - 1; *number > TN_CPU; --*number) {
    if (devices[*number].driver == driver && devices[*number].ordinal == ordinal) return true;
  }
  return false;
}

static tn_status open_new(const tn_driver *driver, int ordinal, int *number, tn_error *error) {
  int count;
  tn_error cause;
  if (driver->count(&count, &cause) != TN_OK) {
    return tn_fail(error, "there is no device '%s:%d': %.400s", driver->name, ordinal, cause.message);
  }
  if (ordinal < 0 || ordinal >= count) {
    return tn_fail(error, "there is no device '%s:%d': the driver finds %d", driver->name, ordinal, count);
  }
  if (device_count == TN_MAX_DEVICES) return tn_fail(error, "at most %d devices can be open", TN_MAX_DEVICES - 1);
  tn_device *device = &devices[device_count];
  *device = (tn_device){.driver = driver, .ordinal = ordinal};
  snprintf(device->name, sizeof device->name, "%s:%d", driver->name, ordinal);
  TN_TRY(driver->open(ordinal, &device->self, error));
  *number = device_count++;
  if (*number == 1) pthread_atfork(NULL, NULL, note_fork);
  return TN_OK;
}

tn_status tn_open_device(const tn_driver *driver, int ordinal, int *number, tn_error *error) {
  if (is_forked) return refuse_after_fork(error);
  if (is_open(driver, ordinal, number)) return TN_OK;
  pthread_mutex_lock(&opening);
  tn_status status = is_open(driver, ordinal, number) ? TN_OK : open_new(driver, ordinal, number, error);
  pthread_mutex_unlock(&opening);
  return status;
}

/* Reads "" as 0, and ":2" as 2. */
static bool read_ordinal(const char *suffix, int *ordinal) {
  *ordinal = 0;
  if (*suffix != ':') return *suffix == '\0';
  size_t digits = strspn(++suffix, "0123456789");
  *ordinal = (int)strtol(suffix, NULL, 10);
  return digits > 0 && digits <= MAX_ORDINAL_DIGITS && suffix[digits] == '\0';
}

tn_status tn_find_device(const char *name, int *number, tn_error *error) {
  *number = TN_CPU;
  if (strcmp(name, "cpu") == 0) return TN_OK;
  for (const tn_driver **driver = drivers; *driver; driver++) {
    size_t length = strlen((*driver)->name);
    int ordinal;
    if (strncmp(name, (*driver)->name, length) != 0 || !read_ordinal(name + length, &ordinal)) continue;
    return tn_open_device(*driver, ordinal, number, error);
  }
  return tn_fail(error, "the device must be 'cpu', 'meta', 'cuda' or 'opencl', or as in 'cuda:1', not '%.40s'", name);
}
