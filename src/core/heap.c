/* Buffers come in size classes, and a released one waits in a last-in-first-out cache, so that a temporary reuses
   memory that is already mapped and probably still in the processor's cache. Each device has a cache of its own,
   which shrinks only when memory runs out, because a driver waits for the device before it frees anything. */
#include "core/heap.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/arithmetic.h"
#include "core/device.h"
#include "core/system.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum {
  FOREIGN = -1,
  ALIGNMENT = 64,
  HEADER_BYTES = 128,
  SMALLEST_POWER = 8,
  LARGEST_POWER = 47,
  STEPS_PER_DOUBLING = 4,
  CLASS_COUNT = (LARGEST_POWER - SMALLEST_POWER) * STEPS_PER_DOUBLING + 1,
  MAPPED_FROM = 128 << 10,
  HUGE_PAGE = 2 << 20,
  CACHE_LIMIT = 512 << 20,
  CACHE_SPARED_ON_MISS = 32 << 20,
};

struct tn_heap {
  pthread_mutex_t lock;
  bool closed, is_private;
  atomic_llong storages;                           /* those in use */
  atomic_llong live, cached;                       /* on the CPU and on devices */
  atomic_llong live_on_devices, cached_on_devices; /* parts of those */
  int64_t peak, allocations;
  int64_t limit, charged;              /* these belong to the owner's thread */
  tn_storage **caches[TN_MAX_DEVICES]; /* for each size class; a device's is made on first use */
  tn_storage *cpu_cache[CLASS_COUNT];
};

_Static_assert(sizeof(tn_storage) <= HEADER_BYTES, "the header must fit before the data");

/* Counts change only under the lock. They are atomic so that they can be read without. */
static int64_t peek(const atomic_llong *count) { return atomic_load_explicit(count, memory_order_relaxed); }

static void add(atomic_llong *count, int64_t change) {
  atomic_store_explicit(count, peek(count) + change, memory_order_relaxed);
}

static void lock(tn_heap *heap) {
  if (!heap->is_private) pthread_mutex_lock(&heap->lock);
}

static void unlock(tn_heap *heap) {
  if (!heap->is_private) pthread_mutex_unlock(&heap->lock);
}

static int64_t class_capacity(int size_class) {
  int64_t step = ((int64_t)1 << (SMALLEST_POWER + size_class / STEPS_PER_DOUBLING)) / STEPS_PER_DOUBLING;
  return step * (STEPS_PER_DOUBLING + size_class % STEPS_PER_DOUBLING);
}

static int class_for(int64_t bytes) {
  if (bytes <= 1 << SMALLEST_POWER) return 0;
  int power = 63 - __builtin_clzll((uint64_t)bytes);
  int64_t floor = (int64_t)1 << power;
  return (power - SMALLEST_POWER) * STEPS_PER_DOUBLING + (int)tn_divide_up(bytes - floor, floor / STEPS_PER_DOUBLING);
}

/* Large buffers are mapped directly: malloc would fragment under them, and would not align them for huge pages.
   Only those that the `wanted` bytes fill are huge, since a huge page takes all its memory at the first touch. */
static char *map_pages(int64_t bytes, int64_t wanted) {
  int64_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char *start = mmap(NULL, (size_t)(bytes + slack), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (slack == 0) return start;
  int64_t head = (int64_t)(-(uintptr_t)start % HUGE_PAGE);
  if (head > 0) munmap(start, (size_t)head);
  munmap(start + head + bytes, (size_t)(slack - head));
  tn_prefer_huge_pages(start + head, (size_t)(wanted - wanted % HUGE_PAGE));
  return start + head;
}

static tn_storage *create_buffer(int size_class, int64_t wanted) {
  int64_t capacity = class_capacity(size_class);
  bool mapped = capacity >= MAPPED_FROM;
  tn_storage *storage = aligned_alloc(ALIGNMENT, (size_t)(HEADER_BYTES + (mapped ? 0 : capacity)));
  if (!storage) return NULL;
  storage->size_class = size_class;
  storage->device = TN_CPU;
  storage->data = mapped ? map_pages(capacity, wanted) : (char *)storage + HEADER_BYTES;
  /* A script can read a tensor that nothing wrote, and must not find there what the host has freed. */
  if (!mapped) memset(storage->data, 0, (size_t)capacity);
  if (storage->data) return storage;
  free(storage);
  return NULL;
}

static tn_status create_device_buffer(const tn_device *device, int number, int size_class, tn_storage **storage,
                                      tn_error *error) {
  char *address;
  TN_TRY(device->driver->allocate(device->self, class_capacity(size_class), &address, error));
  *storage = malloc(sizeof **storage);
  if (!*storage) {
    device->driver->release(device->self, address);
    return tn_out_of_memory(error);
  }
  **storage = (tn_storage){.data = address, .device = number, .size_class = size_class};
  return TN_OK;
}

static void destroy_buffer(tn_storage *storage) {
  int64_t capacity = class_capacity(storage->size_class);
  if (storage->device != TN_CPU) {
    const tn_device *device = tn_usable_device(storage->device);
    if (device && storage->is_lent) device->driver->synchronize(device->self);
    if (device) device->driver->release(device->self, storage->data);
  } else {
    ASAN_UNPOISON_MEMORY_REGION(storage->data, (size_t)capacity);
    if (capacity >= MAPPED_FROM) munmap(storage->data, (size_t)capacity);
  }
  free(storage);
}

static void count_cached(tn_heap *heap, int device, int64_t change) {
  add(&heap->cached, change);
  if (device != TN_CPU) add(&heap->cached_on_devices, change);
}

static tn_storage *take_cached(tn_heap *heap, int device, int size_class) {
  tn_storage **cache = heap->caches[device], *storage = cache[size_class];
  if (!storage) return NULL;
  cache[size_class] = storage->next;
  count_cached(heap, device, -class_capacity(size_class));
  return storage;
}

/* Frees one device's buffers until all the caches together hold at most `bytes`. */
static void shrink_cache_of(tn_heap *heap, int device, int64_t bytes) {
  tn_storage **cache = heap->caches[device];
  for (int size_class = CLASS_COUNT - 1; cache && size_class >= 0 && heap->cached > bytes; size_class--) {
    while (heap->cached > bytes && cache[size_class]) destroy_buffer(take_cached(heap, device, size_class));
  }
}

static void shrink_cache(tn_heap *heap, int64_t bytes) {
  for (int device = TN_CPU; device < TN_MAX_DEVICES && heap->cached > bytes; device++) {
    shrink_cache_of(heap, device, bytes);
  }
}

/* Unlocks the heap, and frees it if nothing needs it any more. */
static void leave(tn_heap *heap) {
  bool unused = heap->closed && heap->storages == 0;
  unlock(heap);
  if (!unused) return;
  pthread_mutex_destroy(&heap->lock);
  for (int device = TN_CPU + 1; device < TN_MAX_DEVICES; device++) free(heap->caches[device]);
  free(heap);
}

tn_heap *tn_heap_open(void) {
  tn_heap *heap = calloc(1, sizeof *heap);
  if (!heap) return NULL;
  pthread_mutex_init(&heap->lock, NULL);
  heap->caches[TN_CPU] = heap->cpu_cache;
  return heap;
}

void tn_heap_make_private(tn_heap *heap) { heap->is_private = true; }

void tn_heap_close(tn_heap *heap) {
  if (heap->is_private) heap->is_private = false; /* other threads may be reading a shared heap's */
  lock(heap);
  heap->closed = true;
  shrink_cache(heap, 0);
  leave(heap);
}

int64_t tn_heap_live(const tn_heap *heap) { return peek(&heap->live); }

int64_t tn_heap_live_on_devices(const tn_heap *heap) { return peek(&heap->live_on_devices); }

void tn_heap_set_limit(tn_heap *heap, int64_t bytes) { heap->limit = bytes; }

int64_t tn_heap_used(const tn_heap *heap) {
  return peek(&heap->live) + peek(&heap->storages) * (HEADER_BYTES + (1 << SMALLEST_POWER)) + heap->charged;
}

/* The bytes that would be left under the limit after `request` more. The cache has to fit in them. */
static int64_t room_after(const tn_heap *heap, int64_t request) {
  return heap->limit > 0 ? heap->limit - tn_heap_used(heap) - request : INT64_MAX;
}

bool tn_heap_charge(tn_heap *heap, int64_t bytes) {
  int64_t room = bytes > 0 ? room_after(heap, bytes) : INT64_MAX;
  if (room < 0) return false;
  heap->charged += bytes;
  if (room >= peek(&heap->cached)) return true;
  lock(heap);
  shrink_cache(heap, room);
  unlock(heap);
  return true;
}

tn_memory tn_heap_memory(tn_heap *heap) {
  lock(heap);
  tn_memory memory = {tn_heap_live(heap), heap->peak, heap->cached, heap->allocations};
  unlock(heap);
  return memory;
}

static void put_in_use(tn_heap *heap, tn_storage *storage, int64_t bytes) {
  storage->bytes = bytes;
  storage->frozen = storage->is_evictable = storage->revocable = false;
  atomic_init(&storage->revoked, false);
  atomic_init(&storage->on_write, NULL);
  atomic_init(&storage->watch_key, 0);
  atomic_init(&storage->version, 0);
  atomic_init(&storage->is_lent, false);
  storage->heap = heap;
  atomic_init(&storage->references, 1);
  atomic_init(&storage->packed, NULL);
  add(&heap->storages, 1);
  add(&heap->live, bytes);
  if (storage->device != TN_CPU) add(&heap->live_on_devices, bytes);
  heap->peak = tn_max(heap->peak, tn_heap_live(heap));
}

static tn_storage *obtain_buffer(tn_heap *heap, int64_t bytes, int64_t room) {
  int size_class = class_for(bytes);
  tn_storage *storage = take_cached(heap, TN_CPU, size_class);
  if (storage) return storage;
  /* A miss suggests that the sizes in use have changed, so do not let the old ones pile up. */
  int64_t spared = tn_max(CACHE_SPARED_ON_MISS, tn_heap_live(heap) - tn_heap_live_on_devices(heap));
  if (!heap->is_private) shrink_cache_of(heap, TN_CPU, spared + heap->cached_on_devices);
  shrink_cache(heap, room);
  storage = create_buffer(size_class, bytes);
  if (storage) return storage;
  shrink_cache(heap, 0);
  return create_buffer(size_class, bytes);
}

static tn_status out_of_memory(int64_t bytes, tn_error *error) {
  tn_describe(error, "out of memory: cannot allocate %ld bytes", bytes);
  return TN_NO_MEMORY;
}

tn_status tn_storage_allocate(tn_heap *heap, int64_t bytes, tn_storage **storage, tn_error *error) {
  *storage = NULL;
  if (!heap || bytes < 0 || bytes > class_capacity(CLASS_COUNT - 1)) return out_of_memory(bytes, error);
  int64_t room = room_after(heap, bytes);
  if (room < 0) return tn_over_limit(error, bytes);
  lock(heap);
  tn_storage *buffer = obtain_buffer(heap, bytes, room);
  if (buffer) {
    heap->allocations++;
    put_in_use(heap, buffer, bytes);
    ASAN_POISON_MEMORY_REGION(buffer->data, (size_t)class_capacity(buffer->size_class));
    ASAN_UNPOISON_MEMORY_REGION(buffer->data, (size_t)bytes);
  }
  unlock(heap);
  *storage = buffer;
  return buffer ? TN_OK : out_of_memory(bytes, error);
}

static tn_status obtain_device_buffer(tn_heap *heap, int number, int size_class, int64_t room, tn_storage **storage,
                                      tn_error *error) {
  const tn_device *device;
  TN_TRY(tn_use_device(number, &device, error));
  if (!heap->caches[number]) heap->caches[number] = calloc(CLASS_COUNT, sizeof(void *));
  if (!heap->caches[number]) return tn_out_of_memory(error);
  /* The stream keeps its order, so a buffer can be reused while work on it is queued there. */
  *storage = take_cached(heap, number, size_class);
  if (*storage && (*storage)->is_lent) device->driver->synchronize(device->self);
  if (*storage) return TN_OK;
  shrink_cache(heap, room);
  if (create_device_buffer(device, number, size_class, storage, error) == TN_OK) return TN_OK;
  shrink_cache_of(heap, number, 0);
  return create_device_buffer(device, number, size_class, storage, error);
}

tn_status tn_storage_allocate_on(tn_heap *heap, int device, int64_t bytes, tn_storage **storage, tn_error *error) {
  if (device == TN_CPU) return tn_storage_allocate(heap, bytes, storage, error);
  *storage = NULL;
  tn_status status = TN_NO_MEMORY;
  if (heap && bytes >= 0 && bytes <= class_capacity(CLASS_COUNT - 1)) {
    int64_t room = room_after(heap, bytes);
    if (room < 0) return tn_over_limit(error, bytes);
    lock(heap);
    status = obtain_device_buffer(heap, device, class_for(bytes), room, storage, error);
    if (status == TN_OK) {
      heap->allocations++;
      put_in_use(heap, *storage, bytes);
    }
    unlock(heap);
  }
  if (status == TN_NO_MEMORY) {
    tn_describe(error, "out of memory: cannot allocate %ld bytes on %s", bytes, tn_device_name(device));
  }
  return status;
}

tn_status tn_storage_wrap(tn_heap *heap, char *data, int64_t bytes, void (*release)(void *), void *owner,
                          tn_storage **storage, tn_error *error) {
  tn_storage *wrapper = heap ? malloc(sizeof *wrapper) : NULL;
  if (!wrapper) return out_of_memory(sizeof *wrapper, error);
  wrapper->data = data;
  wrapper->device = TN_CPU;
  wrapper->size_class = FOREIGN;
  wrapper->release = release;
  wrapper->owner = owner;
  lock(heap);
  put_in_use(heap, wrapper, bytes);
  unlock(heap);
  *storage = wrapper;
  return TN_OK;
}

void tn_storage_set_device(tn_storage *storage, int device) {
  storage->device = device;
  lock(storage->heap);
  add(&storage->heap->live_on_devices, storage->bytes);
  unlock(storage->heap);
}

void tn_storage_retain(tn_storage *storage) {
  if (storage) atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
}

void tn_storage_revoke(tn_storage *storage) {
  if (!atomic_exchange(&storage->revoked, true) && storage->release) storage->release(storage->owner);
}

static bool has_room_to_cache(const tn_heap *heap, const tn_storage *storage) {
  if (heap->is_private || storage->device != TN_CPU) return true;
  return heap->cached - heap->cached_on_devices + class_capacity(storage->size_class) <= CACHE_LIMIT;
}

static void recycle(tn_storage *storage) {
  tn_heap *heap = storage->heap;
  int size_class = storage->size_class, device = storage->device;
  if (size_class == FOREIGN) tn_storage_revoke(storage);
  lock(heap);
  add(&heap->storages, -1);
  add(&heap->live, -storage->bytes);
  if (device != TN_CPU) add(&heap->live_on_devices, -storage->bytes);
  if (size_class == FOREIGN) {
    free(storage);
  } else if (heap->closed || !has_room_to_cache(heap, storage)) {
    destroy_buffer(storage);
  } else {
    if (device == TN_CPU) ASAN_POISON_MEMORY_REGION(storage->data, (size_t)class_capacity(size_class));
    storage->next = heap->caches[device][size_class];
    heap->caches[device][size_class] = storage;
    count_cached(heap, device, class_capacity(size_class));
  }
  leave(heap);
}

void tn_storage_release(tn_storage *storage) {
  if (!storage || atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) > 1) return;
  for (tn_storage *packed = storage->packed, *next; packed; packed = next) {
    next = packed->next;
    recycle(packed);
  }
  recycle(storage);
}

const tn_storage *tn_storage_find_packed(const tn_storage *storage, tn_packing packing) {
  for (const tn_storage *packed = storage->packed; packed; packed = packed->next) {
    if (packed->packing.packer == packing.packer && packed->packing.digest == packing.digest) return packed;
  }
  return NULL;
}

void tn_storage_keep_packed(tn_storage *storage, tn_packing packing, tn_storage *packed) {
  packed->packing = packing;
  packed->next = storage->packed;
  while (!atomic_compare_exchange_weak(&storage->packed, &packed->next, packed)) continue;
}
