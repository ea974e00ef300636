#include "bind/jit/cache_key.h"

#include <stdlib.h>
#include <string.h>

#include "bind/dispatch/op.h"
#include "bind/jit/guards.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

enum { MAX_BYTES = 128 << 20, LEAST_TABLE_SLOTS = 64 };

/* They follow Lua's type numbers. */
enum { TAG_TENSOR = 16, TAG_SEEN, TAG_INTEGER, TAG_COMPLEX, TAG_OP, TAG_KEY, TAG_END };

/* Which tables a key has met: an open-addressed set, in which an item counts only if it has the key's serial number. */
typedef struct tn_seen_table {
  const void *address;
  uint64_t key_serial;
  int slot;
} seen_table;

/* The key is written through a cursor that the functions here take and give back, which keeps it in a register. */
typedef uint64_t *cursor;

/* Enough for any value but a string. */
enum { WORDS_PER_VALUE = 2 * TN_MAX_DIMS + 8 };

static cursor grow(lua_State *L, tn_vm *vm, cursor at, size_t words) {
  size_t length = (size_t)(at - vm->key_words), needed = length + words;
  if (needed > MAX_BYTES / sizeof *at) {
    tn_raise(L, "a compiled function may read at most %d MB of Lua values", MAX_BYTES >> 20);
  }
  uint64_t *grown = realloc(vm->key_words, 2 * needed * sizeof *at);
  if (!grown) tn_raise_out_of_memory(L);
  vm->key_words = grown;
  vm->key_end = grown + 2 * needed;
  return grown + length;
}

static inline cursor reserve(lua_State *L, tn_vm *vm, cursor at, size_t words) {
  return (size_t)(vm->key_end - at) >= words ? at : grow(L, vm, at, words);
}

static cursor put_string(lua_State *L, tn_vm *vm, cursor at, int index) {
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  size_t words = length / sizeof *at + 1;
  at = reserve(L, vm, at, words + WORDS_PER_VALUE);
  *at++ = LUA_TSTRING | length << 8;
  at[words - 1] = 0;
  memcpy(at, text, length);
  return at + words;
}

/* An identity is a number that no other object ever has. Unlike an address, it stays valid without keeping its object
   alive. */
static cursor put_identity(lua_State *L, tn_vm *vm, const tn_cache_key *key, cursor at, int index) {
  lua_pushvalue(L, index);
  lua_rawget(L, key->identities);
  lua_Integer identity = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (identity == 0 && key->gives_identities) identity = tn_identity_of(L, vm, index);
  *at++ = LUA_TFUNCTION | (uint64_t)identity << 8;
  return at;
}

static inline bool is_object(int type) { return type > LUA_TSTRING; }

/* For a value that is no object. */
static inline cursor put_plain_value(lua_State *L, tn_vm *vm, cursor at, int index, int type) {
  if (type == LUA_TSTRING) return put_string(L, vm, at, index);
  if (type == LUA_TNUMBER && lua_isinteger(L, index)) {
    *at++ = TAG_INTEGER;
    *at++ = (uint64_t)lua_tointeger(L, index);
  } else if (type == LUA_TNUMBER) {
    lua_Number number = lua_tonumber(L, index);
    *at++ = LUA_TNUMBER;
    memcpy(at++, &number, sizeof number);
  } else if (type == LUA_TLIGHTUSERDATA) {
    *at++ = LUA_TLIGHTUSERDATA;
    *at++ = (uintptr_t)lua_touserdata(L, index);
  } else {
    *at++ = type == LUA_TNIL ? LUA_TNIL : (uint64_t)(LUA_TBOOLEAN | lua_toboolean(L, index) << 8);
  }
  return at;
}

static seen_table *find_seen(const tn_vm *vm, const void *address) {
  size_t mask = vm->seen_table_capacity - 1;
  for (size_t at = (uintptr_t)address * 0x9E3779B97F4A7C15u >> 32;; at++) {
    seen_table *item = &vm->seen_tables[at & mask];
    if (item->key_serial != vm->key_serial || item->address == address) return item;
  }
}

static void grow_seen(lua_State *L, tn_vm *vm) {
  size_t old_capacity = vm->seen_table_capacity, capacity = old_capacity ? 2 * old_capacity : LEAST_TABLE_SLOTS;
  seen_table *old = vm->seen_tables, *items = calloc(capacity, sizeof *items);
  if (!items) tn_raise_out_of_memory(L);
  vm->seen_tables = items;
  vm->seen_table_capacity = capacity;
  for (size_t i = 0; i < old_capacity; i++) {
    if (old[i].key_serial == vm->key_serial) *find_seen(vm, old[i].address) = old[i];
  }
  free(old);
}

static cursor put_table(lua_State *L, tn_vm *vm, tn_cache_key *key, cursor at, int index, int slot) {
  if (2 * (size_t)key->table_count >= vm->seen_table_capacity) grow_seen(L, vm);
  const void *address = lua_topointer(L, index);
  seen_table *item = find_seen(vm, address);
  if (item->key_serial != vm->key_serial) {
    *item = (seen_table){address, vm->key_serial, slot};
    key->table_count++;
  }
  *at++ = LUA_TTABLE | (uint64_t)item->slot << 8;
  return at;
}

static inline cursor put_tensor(const tn_vm *vm, tn_cache_key *key, cursor at, tn_tensor_box *box, int slot) {
  const tn_tensor *tensor = &box->tensor;
  if (box->walk == vm->key_serial) {
    *at++ = TAG_SEEN | (uint64_t)box->place_in_walk << 8;
    return at;
  }
  box->walk = vm->key_serial;
  box->place_in_walk = slot;
  int ndim = tensor->ndim;
  int64_t count = 1;
  *at++ = TAG_TENSOR | tensor->dtype << 8 | (unsigned)ndim << 16 | (uint64_t)tensor->flags << 32;
  for (int d = 0; d < ndim; d++) {
    int64_t size = tensor->shape[d];
    *at++ = (uint64_t)size;
    *at++ = size > 1 ? (uint64_t)tensor->strides[d] : 0;
    count *= size;
  }
  if (slot <= key->argument_count) {
    key->tensor_flags |= tensor->flags;
    key->largest = tn_max(key->largest, count);
  } else if (tensor->flags & TN_WEAK && tensor->data) { /* unless it is an argument, it is a constant of the graph */
    at[0] = at[1] = 0;
    memcpy(at, tensor->data, (size_t)tn_dtype_size(tensor->dtype));
    at += 2;
  }
  return at;
}

__attribute__((always_inline)) static inline cursor put_slot(lua_State *L, tn_vm *vm, tn_cache_key *key, cursor at,
                                                             int index, int type, int slot) {
  at = reserve(L, vm, at, WORDS_PER_VALUE);
  if (!is_object(type)) return put_plain_value(L, vm, at, index, type);
  if (type == LUA_TTABLE) return put_table(L, vm, key, at, index, slot);
  if (type != LUA_TUSERDATA) return put_identity(L, vm, key, at, index);
  tn_tensor_box *box = lua_touserdata(L, index);
  size_t size = lua_rawlen(L, index);
  if (size == sizeof *box && box->magic == TN_TENSOR_MAGIC) return put_tensor(vm, key, at, box, slot);
  const tn_op *op = (const tn_op *)box;
  tn_value number;
  if (size == sizeof *op && op->magic == TN_OP_MAGIC && op->reference != LUA_NOREF) {
    *at++ = TAG_OP | (uint64_t)op->reference << 8;
  } else if (tn_to_number(L, index, &number)) {
    *at++ = TAG_COMPLEX;
    memcpy(at, &number.integer, 2 * sizeof *at);
    at += 2;
  } else {
    at = put_identity(L, vm, key, at, index);
  }
  return at;
}

/* A table's keys in the order of `next`, and those of its values that are no objects. Those have guards of their own.
 */
static cursor put_contents(lua_State *L, tn_vm *vm, const tn_cache_key *key, cursor at, int table) {
  int value = lua_gettop(L) + 2, name = value - 1;
  lua_Integer position = 1;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), position++) {
    at = reserve(L, vm, at, WORDS_PER_VALUE);
    int type = lua_type(L, name);
    if (type != LUA_TNUMBER || lua_tointeger(L, name) != position) {
      *at++ = TAG_KEY;
      at = is_object(type) ? put_identity(L, vm, key, at, name) : put_plain_value(L, vm, at, name, type);
    }
    type = lua_type(L, value);
    if (is_object(type)) *at++ = LUA_TUSERDATA;
    else at = put_plain_value(L, vm, at, value, type);
  }
  at = reserve(L, vm, at, WORDS_PER_VALUE);
  *at++ = TAG_END;
  return at;
}

/* For the guards that read nothing, but add to the key themselves. */
static cursor put_holder(lua_State *L, tn_vm *vm, const tn_cache_key *key, cursor at, tn_guard_kind kind, int holder) {
  at = reserve(L, vm, at, WORDS_PER_VALUE);
  return kind == TN_GUARD_CONTENTS ? put_contents(L, vm, key, at, holder) : put_identity(L, vm, key, at, holder);
}

/* Pushes the value of a guard and gives its type, or else gives LUA_TNONE. */
static inline int read_guard(lua_State *L, const tn_cache_key *key, const tn_guard *guard, int holder) {
  int constants = key->first_read - 1;
  if (guard->kind == TN_GUARD_FIELD) {
    if (guard->key > 0) lua_rawgeti(L, constants, guard->key);
    else lua_pushvalue(L, tn_index_of_slot(key, -guard->key));
    return lua_rawget(L, holder);
  }
  switch (guard->kind) {
  case TN_GUARD_UPVALUE: return lua_getupvalue(L, holder, guard->key) ? lua_type(L, -1) : LUA_TNONE;
  case TN_GUARD_CONSTANT: return lua_rawgeti(L, constants, guard->key);
  case TN_GUARD_LENGTH: lua_pushinteger(L, (lua_Integer)lua_rawlen(L, holder)); return LUA_TNUMBER;
  default:
    if (guard->kind == TN_GUARD_METATABLE && lua_getmetatable(L, holder)) return LUA_TTABLE;
    lua_pushnil(L);
    return LUA_TNIL;
  }
}

/* Gives the tensor in a slot, unless an earlier slot has the same one. */
static const tn_tensor *tensor_first_in(lua_State *L, const tn_cache_key *key, int slot) {
  const tn_tensor_box *box = tn_test_userdata(L, tn_index_of_slot(key, slot), TN_TENSOR_MAGIC, sizeof *box);
  return box && box->place_in_walk == slot ? &box->tensor : NULL;
}

/* For each pair of tensors that may share memory, how far apart they start. */
static cursor put_overlaps(lua_State *L, tn_vm *vm, const tn_cache_key *key, cursor at, int slot_count) {
  enum { BLOCK = 256 };
  for (int first = 1, next_first = 0; first; first = next_first) {
    intptr_t lows[BLOCK], highs[BLOCK];
    int slots[BLOCK], held = next_first = 0;
    for (int slot = first; slot <= slot_count; slot++) {
      const tn_tensor *tensor = tensor_first_in(L, key, slot);
      if (!tensor || !tensor->data) continue;
      tn_span span = tn_span_of(tensor);
      intptr_t low = (intptr_t)tensor->data + span.low, high = (intptr_t)tensor->data + span.high;
      for (int k = 0; k < held; k++) {
        if (low >= highs[k] || lows[k] >= high) continue;
        at = reserve(L, vm, at, WORDS_PER_VALUE);
        *at++ = (uint64_t)slot << 32 | (uint64_t)slots[k];
        *at++ = (uint64_t)(low - lows[k]);
      }
      if (held == BLOCK) {
        next_first = next_first ? next_first : slot;
        continue;
      }
      lows[held] = low;
      highs[held] = high;
      slots[held++] = slot;
    }
  }
  return at;
}

/* The offsets, and the strides of dims of size 1, which no op's result depends on. */
static cursor put_full_layouts(lua_State *L, tn_vm *vm, const tn_cache_key *key, cursor at, int slot_count) {
  for (int slot = 1; slot <= slot_count; slot++) {
    const tn_tensor *tensor = tensor_first_in(L, key, slot);
    if (!tensor) continue;
    at = reserve(L, vm, at, WORDS_PER_VALUE);
    *at++ = (uint64_t)tensor->offset;
    for (int d = 0; d < tensor->ndim; d++) *at++ = (uint64_t)tensor->strides[d];
  }
  return at;
}

/* Takes the words that have been written since the last time into the key's length and its hash. */
static inline void finish(const tn_vm *vm, tn_cache_key *key, const uint64_t *end) {
  const uint64_t *word = vm->key_words + key->length / sizeof *end, factor = 0x9E3779B97F4A7C15u;
  uint64_t even = key->hash, odd = 0; /* two chains, whose multiplications overlap */
  for (; word + 1 < end; word += 2) {
    even = ((even << 23 | even >> 41) ^ word[0]) * factor;
    odd = ((odd << 23 | odd >> 41) ^ word[1]) * factor;
  }
  if (word < end) even = ((even << 23 | even >> 41) ^ *word) * factor;
  key->hash = even ^ (odd << 31 | odd >> 33);
  key->length = (size_t)(end - vm->key_words) * sizeof *end;
}

void tn_key_arguments(lua_State *L, tn_vm *vm, tn_cache_key *key) {
  vm->key_serial++;
  key->length = key->hash = key->tensor_flags = 0;
  key->largest = key->table_count = 0;
  cursor at = reserve(L, vm, vm->key_words, WORDS_PER_VALUE);
  *at++ = (uint64_t)vm->registry_version << 32 | (uint64_t)key->argument_count << 8 | vm->context.default_dtype;
  tn_push_reference(L, vm->identities);
  key->identities = lua_gettop(L);
  if (tn_push_scope(L, vm) == LUA_TTABLE && lua_rawgeti(L, -1, 1) == LUA_TSTRING) at = put_string(L, vm, at, -1);
  lua_settop(L, key->identities);
  for (int slot = 1; slot <= key->argument_count; slot++) {
    int index = key->first_argument + slot - 1;
    at = put_slot(L, vm, key, at, index, lua_type(L, index), slot);
  }
  finish(vm, key, at);
}

bool tn_key_guards(lua_State *L, tn_vm *vm, tn_cache_key *key) {
  const tn_guards *guards = lua_touserdata(L, -1);
  int count = guards->count, first_slot = key->argument_count + 1;
  if (guards->argument_count != key->argument_count) return false;
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  lua_getiuservalue(L, -1, TN_GUARDS_CONSTANTS);
  int first_read = key->first_read = lua_gettop(L) + 1, known_table = 0;
  cursor at = reserve(L, vm, vm->key_words + key->length / sizeof(uint64_t), WORDS_PER_VALUE);
  *at++ = (uint64_t)guards->identity;
  *at++ = guards->with_threads ? (uint64_t)vm->context.threads : 0;
  for (int i = 0; i < count; i++) {
    const tn_guard *guard = &guards->list[i];
    int holder = tn_index_of_slot(key, guard->holder);
    if (guard->kind < TN_GUARD_UPVALUE && holder != known_table) {
      if (!lua_istable(L, holder)) return false;
      known_table = holder;
    }
    if (guard->kind == TN_GUARD_CONTENTS || guard->kind == TN_GUARD_IDENTITY) {
      at = put_holder(L, vm, key, at, guard->kind, holder);
    }
    int type = read_guard(L, key, guard, holder);
    if (type == LUA_TNONE) return false;
    /* A constant function is the same one for as long as it lives. */
    if (guard->kind == TN_GUARD_CONSTANT && type == LUA_TFUNCTION) continue;
    at = put_slot(L, vm, key, at, first_read + i, type, first_slot + i);
    if (type == LUA_TTABLE) known_table = first_read + i;
  }
  if (guards->with_layouts) at = put_full_layouts(L, vm, key, at, first_slot + count - 1);
  if (guards->with_overlaps) at = put_overlaps(L, vm, key, at, first_slot + count - 1);
  finish(vm, key, at);
  return true;
}
