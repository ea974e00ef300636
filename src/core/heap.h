/* Storage, and the heap that counts and recycles it. Storage may outlive its context and be released on any thread. */
#ifndef TN_CORE_HEAP_H
#define TN_CORE_HEAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

/* A device's number is fixed when it is first opened, and the CPU has 0. */
enum { TN_CPU, TN_MAX_DEVICES = 32 };

typedef struct tn_heap tn_heap;

typedef struct {
  int64_t live;        /* bytes in use, imports included */
  int64_t peak;        /* the most that `live` has been */
  int64_t cached;      /* bytes kept for reuse */
  int64_t allocations; /* buffers handed out so far */
} tn_memory;

/* The key of a packed copy of some storage: the function that packs, and a digest of the view and its settings. */
typedef struct {
  const void *packer;
  uint64_t digest;
} tn_packing;

typedef struct tn_storage {
  char *data;
  int64_t bytes;
  int device;          /* its number */
  atomic_bool is_lent; /* to a library that may still have work on it queued when it is released */
  bool frozen;         /* its bytes never change again */
  bool is_evictable;   /* it is a frozen mapping of a file, whose pages come back when they are next read */
  bool revocable;      /* its owner may take it back, so no bare pointer to it may be handed out */
  atomic_bool revoked; /* it has done so, and `data` must not be used */
  _Atomic(void (*)(uintptr_t key)) on_write; /* or NULL; its owner is told before anything is written to it */
  atomic_uintptr_t watch_key;
  atomic_uint version; /* changes at each write that is announced */

  /* The rest belongs to heap.c. */
  atomic_llong references;
  tn_heap *heap;
  int size_class;
  void (*release)(void *owner);
  void *owner;
  struct tn_storage *next; /* in the cache, or among another storage's packed layouts */
  _Atomic(struct tn_storage *) packed;
  tn_packing packing;
} tn_storage;

/* Gives NULL if out of memory. The heap lasts until it is closed and all its storage is released. */
tn_heap *tn_heap_open(void);
void tn_heap_close(tn_heap *heap);
tn_memory tn_heap_memory(tn_heap *heap);
int64_t tn_heap_live(const tn_heap *heap);
int64_t tn_heap_live_on_devices(const tn_heap *heap); /* a part of that */

/* A limit covers the heap's storage and whatever else its owner charges to it. 0 is none. */
void tn_heap_set_limit(tn_heap *heap, int64_t bytes);
int64_t tn_heap_used(const tn_heap *heap);

/* Counts memory that lies elsewhere, or stops counting it if `bytes` is negative. False if the limit forbids it. */
bool tn_heap_charge(tn_heap *heap, int64_t bytes);

/* Describes a request that the limit forbids, and gives TN_NO_MEMORY. */
#define tn_over_limit(error, bytes) \
  (tn_describe(error, "out of memory: %ld more bytes would pass the memory limit", bytes), TN_NO_MEMORY)

/* Makes a heap for real-time work, which takes no lock and keeps every buffer that it has made. Until it is closed,
   only one thread at a time may use it or release its storage. */
void tn_heap_make_private(tn_heap *heap);

/* Gives uninitialised storage, aligned to 64 bytes. The caller releases *storage. */
tn_status tn_storage_allocate(tn_heap *heap, int64_t bytes, tn_storage **storage, tn_error *error);
tn_status tn_storage_allocate_on(tn_heap *heap, int device, int64_t bytes, tn_storage **storage, tn_error *error);

/* Wraps foreign memory. On success, any release(owner) is called once: when the last reference goes, or on revoking. */
tn_status tn_storage_wrap(tn_heap *heap, char *data, int64_t bytes, void (*release)(void *), void *owner,
                          tn_storage **storage, tn_error *error);

/* Says that storage which has just been wrapped is a device's. */
void tn_storage_set_device(tn_storage *storage, int device);

void tn_storage_revoke(tn_storage *storage);

/* Both accept NULL. */
void tn_storage_retain(tn_storage *storage);
void tn_storage_release(tn_storage *storage);

/* Gives the packed layout kept on `storage`, or NULL. It lasts as long as `storage`. */
const tn_storage *tn_storage_find_packed(const tn_storage *storage, tn_packing packing);

/* Keeps `packed` on frozen storage, taking over the caller's reference. */
void tn_storage_keep_packed(tn_storage *storage, tn_packing packing, tn_storage *packed);

#endif
