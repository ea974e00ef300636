/* Storage, and the heap that counts and recycles it. Storage may outlive its context and be released on any thread. */
#ifndef TN_CORE_HEAP_H
#define TN_CORE_HEAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

typedef struct tn_heap tn_heap;

typedef struct {
  int64_t live;        /* bytes in use, imports included */
  int64_t peak;        /* the most that `live` has been */
  int64_t cached;      /* bytes kept for reuse */
  int64_t allocations; /* buffers handed out so far */
} tn_memory;

/* Names a packed layout: who packs, and a digest of everything but the bytes that the layout depends on. */
typedef struct {
  const void *packer;
  uint64_t digest;
} tn_packing;

typedef struct tn_storage {
  char *data;
  int64_t bytes;
  bool frozen; /* its bytes never change again */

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

/* Gives uninitialised storage, aligned to 64 bytes. The caller releases *storage. */
tn_status tn_storage_allocate(tn_heap *heap, int64_t bytes, tn_storage **storage, tn_error *error);

/* Wraps foreign memory. On success, release(owner) is called once, when the last reference goes. */
tn_status tn_storage_wrap(tn_heap *heap, char *data, int64_t bytes, void (*release)(void *), void *owner,
                          tn_storage **storage, tn_error *error);

/* Both accept NULL. */
void tn_storage_retain(tn_storage *storage);
void tn_storage_release(tn_storage *storage);

/* Gives the packed layout kept on `storage`, or NULL. It lasts as long as `storage`. */
const tn_storage *tn_storage_find_packed(const tn_storage *storage, tn_packing packing);

/* Keeps `packed` on frozen storage, taking over the caller's reference. */
void tn_storage_keep_packed(tn_storage *storage, tn_packing packing, tn_storage *packed);

#endif
