#include "bind/jit/cache_key.h"

#include <stdlib.h>
#include <string.h>

#include "bind/jit/compiled.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

enum { MAX_DEPTH = 64, MAX_FUNCTIONS = 512, MAX_TENSORS = 1 << 16, MAX_BYTES = 16 << 20 };
enum { TAG_TENSOR = 16, TAG_SEEN_TENSOR, TAG_NUMBER, TAG_END };

typedef struct {
  lua_State *L;
  tn_vm *vm;
  tn_cache_key *key;
  int first_tensor; /* the tensors found so far lie on the stack from here, under whatever is being walked */
  int function_count;
  const void *functions[MAX_FUNCTIONS];
} walk;

static void grow(walk *w, size_t needed) {
  if (needed > MAX_BYTES)
    tn_raise(w->L, "the arguments of a compiled function are too large; capture big tables instead");
  char *bytes = realloc(w->vm->key_bytes, 2 * needed);
  if (!bytes) tn_raise(w->L, "out of memory");
  w->vm->key_bytes = bytes;
  w->vm->key_capacity = 2 * needed;
}

static inline void put(walk *w, uint64_t word) {
  tn_cache_key *key = w->key;
  if (key->length + sizeof word > w->vm->key_capacity) grow(w, key->length + 1024);
  memcpy(w->vm->key_bytes + key->length, &word, sizeof word);
  key->length += sizeof word;
  key->hash = (key->hash << 7 | key->hash >> 57) * 31 + word;
}

static void put_string(walk *w, int index) {
  size_t length, at = 0;
  const char *text = lua_tolstring(w->L, index, &length);
  put(w, LUA_TSTRING | length << 8);
  uint64_t word;
  for (; at + sizeof word <= length; at += sizeof word) {
    memcpy(&word, text + at, sizeof word);
    put(w, word);
  }
  if (at == length) return;
  for (word = 0; at < length; at++) word = word << 8 | (uint8_t)text[at];
  put(w, word);
}

/* Of the value on top of the stack. */
static const void *put_address(walk *w, int type) {
  const void *address = lua_topointer(w->L, -1);
  put(w, (uint64_t)type);
  put(w, (uintptr_t)address);
  if (!w->key->anchors) return address;
  lua_pushvalue(w->L, -1);
  lua_rawseti(w->L, w->key->anchors, (lua_Integer)lua_rawlen(w->L, w->key->anchors) + 1);
  return address;
}

/* Moves the tensor on top of the stack down among those found. */
static void take_tensor(walk *w, tn_tensor_box *box, bool is_captured) {
  tn_cache_key *key = w->key;
  const tn_tensor *tensor = &box->tensor;
  if (is_captured && box->walk == w->vm->walks) {
    put(w, TAG_SEEN_TENSOR | (uint64_t)box->place_in_walk << 8);
    lua_pop(w->L, 1);
    return;
  }
  if (is_captured && tensor->flags & (TN_DELETED | TN_TRACED | TN_META)) {
    put_address(w, LUA_TUSERDATA); /* it is no input, and an error only if the function uses it */
    lua_pop(w->L, 1);
    return;
  }
  if (is_captured) {
    box->walk = w->vm->walks;
    box->place_in_walk = key->tensors;
  }
  if (key->tensors == MAX_TENSORS) tn_raise(w->L, "a compiled function may use at most %d tensors", MAX_TENSORS);
  put(w, TAG_TENSOR | tensor->dtype << 8 | tensor->flags << 16 | (unsigned)tensor->ndim << 24);
  for (int d = 0; d < tensor->ndim; d++) {
    put(w, (uint64_t)tensor->shape[d]);
    put(w, (uint64_t)(tensor->shape[d] > 1 ? tensor->strides[d] : 0));
  }
  if (key->with_offsets) put(w, (uint64_t)tensor->offset);
  key->tensor_flags |= tensor->flags;
  key->largest = tn_max(key->largest, tn_numel(tensor));
  if (key->captured) {
    lua_pushboolean(w->L, is_captured);
    lua_rawseti(w->L, key->captured, key->tensors + 1);
  }
  int place = w->first_tensor + key->tensors++;
  if (place != lua_gettop(w->L)) lua_insert(w->L, place);
  luaL_checkstack(w->L, LUA_MINSTACK, NULL);
}

static void take_value(walk *w, int depth, bool is_captured);

static void take_list(walk *w) {
  for (lua_Integer i = 1; lua_rawgeti(w->L, -1, i) != LUA_TNIL; i++) take_value(w, 0, true);
  lua_pop(w->L, 2);
}

static void take_function(walk *w, int type) {
  lua_State *L = w->L;
  const void *address = put_address(w, type);
  if (lua_iscfunction(L, -1)) return;
  for (int i = 0; i < w->function_count; i++) {
    if (w->functions[i] == address) return;
  }
  if (w->function_count == MAX_FUNCTIONS)
    tn_raise(L, "a compiled function may capture at most %d others", MAX_FUNCTIONS);
  w->functions[w->function_count++] = address;
  if (type == LUA_TUSERDATA) {
    lua_getiuservalue(L, -1, TN_COMPILED_GUARDS);
    take_list(w);
  } else {
    for (int i = 1; lua_getupvalue(L, -1, i); i++) take_value(w, 0, true);
  }
}

/* Takes the key under the top of the stack, and leaves it there. */
static void take_key(walk *w, int depth) {
  int type = lua_type(w->L, -2);
  if (type == LUA_TSTRING) {
    put_string(w, -2);
    return;
  }
  lua_pushvalue(w->L, -2);
  if (type < LUA_TSTRING) {
    take_value(w, depth, false);
  } else {
    put_address(w, type);
    lua_pop(w->L, 1);
  }
}

static void take_table(walk *w, int depth) {
  lua_State *L = w->L;
  put(w, LUA_TTABLE);
  if (lua_getmetatable(L, -1)) {
    put_address(w, LUA_TTABLE);
    lua_pop(L, 1);
  }
  for (lua_pushnil(L); lua_next(L, -2);) {
    take_key(w, depth + 1);
    take_value(w, depth + 1, false);
  }
  put(w, TAG_END);
}

/* Takes the value on top of the stack. A table counts by its contents as an argument, and by its address if captured.
 */
static void take_value(walk *w, int depth, bool is_captured) {
  lua_State *L = w->L;
  int type = lua_type(L, -1);
  tn_tensor_box *box = type == LUA_TUSERDATA ? tn_test_userdata(L, -1, TN_TENSOR_MAGIC, sizeof *box) : NULL;
  if (box) {
    take_tensor(w, box, is_captured);
    return;
  }
  tn_value number;
  if (type == LUA_TNIL) {
    put(w, LUA_TNIL);
  } else if (type == LUA_TSTRING) {
    put_string(w, -1);
  } else if (type == LUA_TTABLE && !is_captured) {
    if (depth > MAX_DEPTH) tn_raise(L, "the tables are nested more than %d deep, or contain themselves", MAX_DEPTH);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    take_table(w, depth);
  } else if (type == LUA_TFUNCTION || (type == LUA_TUSERDATA && tn_is_compiled(L, -1))) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    take_function(w, type);
  } else if (type != LUA_TTABLE && tn_to_number(L, -1, &number)) {
    put(w, TAG_NUMBER | number.kind << 8);
    put(w, (uint64_t)number.integer);
    if (number.kind == TN_VALUE_COMPLEX) put(w, ((const uint64_t *)&number.integer)[1]);
  } else {
    put_address(w, type);
  }
  lua_pop(L, 1);
}

/* For each pair of tensors that may share memory, how far apart they start. */
static void put_overlaps(walk *w) {
  enum { BLOCK = 256 };
  int count = w->key->tensors;
  for (int first = 0; first < count; first += BLOCK) {
    intptr_t lows[BLOCK], highs[BLOCK];
    for (int i = first; i < count; i++) {
      const tn_tensor *tensor = tn_test_tensor(w->L, w->first_tensor + i);
      tn_span span = tn_span_of(tensor);
      intptr_t low = (intptr_t)tensor->data + span.low, high = (intptr_t)tensor->data + span.high;
      int earlier = (int)tn_min(i - first, BLOCK);
      for (int k = 0; k < earlier; k++) {
        if (low >= highs[k] || lows[k] >= high) continue;
        put(w, (uint64_t)i << 32 | (uint64_t)(first + k));
        put(w, (uint64_t)(low - lows[k]));
      }
      if (earlier == BLOCK) continue;
      lows[earlier] = low;
      highs[earlier] = high;
    }
  }
}

void tn_build_cache_key(lua_State *L, tn_vm *vm, tn_cache_key *key) {
  walk w;
  w.L = L;
  w.vm = vm;
  w.key = key;
  w.first_tensor = lua_gettop(L) + 1;
  w.function_count = 0;
  vm->walks++;
  key->length = key->hash = 0;
  key->tensors = 0;
  key->tensor_flags = 0;
  key->largest = 0;
  luaL_checkstack(L, LUA_MINSTACK, NULL);

  put(&w, (uint64_t)vm->registry_version << 8 | vm->context.default_dtype);
  if (tn_push_scope(L, vm) == LUA_TTABLE && lua_rawgeti(L, -1, 1) == LUA_TSTRING) put_string(&w, -1);
  lua_settop(L, w.first_tensor - 1);

  put(&w, (uint64_t)key->argument_count);
  for (int i = 0; i < key->argument_count; i++) {
    lua_pushvalue(L, key->first_argument + i);
    take_value(&w, 0, false);
  }
  lua_pushvalue(L, key->guards);
  take_list(&w);
  if (key->with_overlaps) put_overlaps(&w);
}
