/* Moves elements between tensors and Lua's open files, without a string in between. Failures of the system come back
   as nil and a message, as from `io`. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/meter.h"
#include "core/system.h"
#include "formats/codec.h"

/* read_tensor(file, dtype, shape), from the file's position. */
static int read_tensor(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_push_target(L, vm);
  return tn_codec_results(L, vm, tn_read_bytes(&vm->context, tn_check_file(L), tensor->data, tn_byte_count(tensor)), 1);
}

typedef struct {
  void *start;
  size_t length;
} mapping;

static void unmap(void *owner) {
  mapping *map = owner;
  munmap(map->start, map->length);
  free(map);
}

/* map_tensor(file, dtype, shape), from the file's position. Writes to the tensor never reach the file. */
static int map_tensor(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_tensor shaped;
  tn_check_layout(L, vm, &shaped);
  size_t bytes = (size_t)tn_byte_count(&shaped);
  if (bytes <= TN_INLINE_BYTES) return read_tensor(L);
  tn_tensor *tensor = tn_push_owner(L, vm);
  FILE *file = tn_check_file(L);
  off_t position = ftello(file), lead = position % sysconf(_SC_PAGESIZE);
  mapping *map = malloc(sizeof *map);
  if (!map) return luaL_fileresult(L, false, NULL);
  map->length = bytes + (size_t)lead;
  map->start = tn_map_privately(fileno(file), position - lead, map->length);
  if (map->start == MAP_FAILED) {
    free(map);
    return luaL_fileresult(L, false, NULL);
  }
  shaped.data = (char *)map->start + lead;
  tn_context *context = &vm->context;
  tn_status status =
      tn_storage_wrap(context->heap, shaped.data, (int64_t)bytes, unmap, map, &shaped.storage, &context->error);
  if (status != TN_OK) unmap(map);
  tn_check(L, vm, status);
  tn_assign(tensor, &shaped);
  return 1;
}

/* freeze_in_place(tensor), for one that has just been read or mapped and that has no views yet. */
static int freeze_in_place(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_check_tensor(L, vm, 1);
  tn_give_storage(L, vm, 1);
  tn_tensor *tensor = tn_check_tensor(L, vm, 1);
  tensor->flags |= TN_READ_ONLY;
  if (!tensor->storage) return 0;
  tensor->storage->frozen = true;
  tensor->storage->is_evictable = tensor->storage->release == unmap;
  return 0;
}

static int close_private_file(lua_State *L) {
  return luaL_fileresult(L, fclose(((luaL_Stream *)lua_touserdata(L, 1))->f) == 0, NULL);
}

/* open_private_file(bytes) gives a file with room for that many. It has no name, so nothing else can change it, and it
   goes when it is closed and no longer mapped. */
static int open_private_file(lua_State *L) {
  lua_Integer bytes = luaL_checkinteger(L, 1);
  luaL_Stream *stream = lua_newuserdatauv(L, sizeof *stream, 0);
  stream->closef = NULL;
  luaL_setmetatable(L, LUA_FILEHANDLE);
  int descriptor = tn_create_private_file(bytes);
  if (descriptor < 0) return 0;
  stream->f = fdopen(descriptor, "r+b");
  if (stream->f) stream->closef = close_private_file;
  else close(descriptor);
  return stream->f != NULL;
}

static tn_status write_elements(tn_context *context, FILE *file, const tn_tensor *dense, void *settings) {
  return tn_write_bytes(context, file, dense->data, tn_byte_count(dense));
}

/* write_tensor(file, tensor), in row-major order. */
static int write_tensor(lua_State *L) { return tn_encode(L, write_elements, NULL); }

/* swap_bytes(tensor) turns the numbers of a tensor that has just been read from big-endian into the machine's. */
static int swap_bytes(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_tensor(L, vm, 1);
  int64_t size = tn_dtype_size(tn_dtypes[tensor->dtype].real);
  TN_FOR_UNTIL_STOPPED(i, 0, tn_byte_count(tensor) / size, &vm->context.stop) {
    for (char *low = tensor->data + i * size, *high = low + size - 1; low < high; low++, high--) {
      char byte = *low;
      *low = *high;
      *high = byte;
    }
  }
  tn_check_stop(L, vm);
  return 0;
}

/* inspect_path(path) gives "file", "folder", "broken link" or "special file", or nothing if there is none. For a file,
   it also gives where its links lead, and whether it is meant to be written: a read-only one is not, even by root. */
static int inspect_path(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  char resolved[PATH_MAX];
  struct stat status;
  if (lstat(path, &status) != 0) return 0;
  bool is_broken = stat(path, &status) != 0;
  if (is_broken || !S_ISREG(status.st_mode)) {
    lua_pushstring(L, is_broken ? "broken link" : S_ISDIR(status.st_mode) ? "folder" : "special file");
    return 1;
  }
  lua_pushliteral(L, "file");
  lua_pushstring(L, realpath(path, resolved) ? resolved : path);
  lua_pushboolean(L,
                  status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH) && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0);
  return 3;
}

static int process_id(lua_State *L) {
  lua_pushinteger(L, getpid());
  return 1;
}

void tn_open_files(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"read_tensor", read_tensor},
      {"map_tensor", map_tensor},
      {"freeze_in_place", freeze_in_place},
      {"open_private_file", open_private_file},
      {"write_tensor", write_tensor},
      {"swap_bytes", swap_bytes},
      {"inspect_path", inspect_path},
      {"process_id", process_id},
      {0},
  };
  tn_set_functions(L, vm, functions);
  tn_open_drafts(L, vm);
  tn_open_deflate(L, vm);
  tn_open_png(L, vm);
  tn_open_jpeg(L, vm);
  tn_open_csv_text(L, vm);
  tn_open_csv_reading(L, vm);
  tn_open_csv_writing(L, vm);
}
