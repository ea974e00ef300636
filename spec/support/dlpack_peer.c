/* Another library's side of a DLPack exchange, for the specs. It knows only the capsule convention. */
#include <lauxlib.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/dlpack_abi.h"

static int deletions;

typedef struct {
  DLManagedTensor legacy;
  DLManagedTensorVersioned versioned;
  int64_t shape[32], strides[32];
  char data[];
} offer;

static void delete_offer(void *context) {
  deletions++;
  free(context);
}

static void delete_legacy(DLManagedTensor *self) { delete_offer(self->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *self) { delete_offer(self->manager_ctx); }

static lua_Integer field(lua_State *L, const char *key, lua_Integer fallback) {
  lua_getfield(L, 1, key);
  return luaL_optinteger(L, -1, fallback);
}

static int read_list(lua_State *L, const char *key, int64_t *items) {
  if (lua_getfield(L, 1, key) != LUA_TTABLE) return -1;
  int count = (int)luaL_len(L, -1);
  for (int i = 0; i < count; i++) {
    lua_geti(L, -1, i + 1);
    items[i] = lua_tointeger(L, -1);
    lua_pop(L, 1);
  }
  return count;
}

/* offer{bytes, code, bits, shape, strides?, byte_offset?, lanes?, device?, flags?, major?}: major 0 is the legacy form.
 */
static int make_offer(lua_State *L) {
  size_t size;
  lua_getfield(L, 1, "bytes");
  const char *bytes = luaL_optlstring(L, -1, NULL, &size);
  offer *made = calloc(1, sizeof *made + size);
  if (bytes) memcpy(made->data, bytes, size);
  DLTensor tensor = {
      .data = bytes ? made->data : NULL,
      .device = {(DLDeviceType)field(L, "device", kDLCPU), 0},
      .ndim = read_list(L, "shape", made->shape),
      .dtype = {(uint8_t)field(L, "code", 0), (uint8_t)field(L, "bits", 0), (uint16_t)field(L, "lanes", 1)},
      .shape = made->shape,
      .strides = read_list(L, "strides", made->strides) < 0 ? NULL : made->strides,
      .byte_offset = (uint64_t)field(L, "byte_offset", 0),
  };
  uint32_t major = (uint32_t)field(L, "major", 1);
  made->legacy = (DLManagedTensor){tensor, made, delete_legacy};
  made->versioned =
      (DLManagedTensorVersioned){{major, 0}, made, delete_versioned, (uint64_t)field(L, "flags", 0), tensor};
  *(void **)lua_newuserdatauv(L, sizeof(void *), 0) = major ? (void *)&made->versioned : &made->legacy;
  luaL_setmetatable(L, major ? "dltensor_versioned" : "dltensor");
  return 1;
}

static void *call_deleter(void *managed) {
  ((DLManagedTensorVersioned *)managed)->deleter(managed);
  return NULL;
}

/* take(capsule) gives the major version, flags, type code, bits, strides and first byte, and deletes on another thread.
 */
static int take(lua_State *L) {
  DLManagedTensorVersioned **capsule = luaL_checkudata(L, 1, "dltensor_versioned"), *managed = *capsule;
  *capsule = NULL;
  const DLTensor *tensor = &managed->dl_tensor;
  lua_pushinteger(L, managed->version.major);
  lua_pushinteger(L, (lua_Integer)managed->flags);
  lua_pushinteger(L, tensor->dtype.code);
  lua_pushinteger(L, tensor->dtype.bits);
  lua_newtable(L);
  for (int d = 0; d < tensor->ndim; d++) {
    lua_pushinteger(L, tensor->strides[d]);
    lua_rawseti(L, -2, d + 1);
  }
  lua_pushinteger(L, ((const uint8_t *)tensor->data)[tensor->byte_offset]);
  pthread_t thread;
  pthread_create(&thread, NULL, call_deleter, managed);
  pthread_join(thread, NULL);
  return 6;
}

static int count_deletions(lua_State *L) {
  lua_pushinteger(L, deletions);
  return 1;
}

int luaopen_dlpack_peer(lua_State *L) {
  static const luaL_Reg functions[] = {{"offer", make_offer}, {"take", take}, {"deletions", count_deletions}, {0}};
  luaL_newlib(L, functions);
  return 1;
}
