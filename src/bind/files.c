/* Moves elements between tensors and Lua's open files, without a string in between. Failures of the system come back
   as nil and a message, as from `io`. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bind/tensor.h"
#include "bind/values.h"
#include "prims/copy.h"

static FILE *check_file(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, stream->closef, 1, "the file is closed");
  return stream->f;
}

/* Reads (dtype, shape) from stack slots 2 and 3, and gives the bytes that they take. */
static size_t check_layout(lua_State *L, tn_vm *vm, tn_tensor *shaped) {
  int64_t shape[TN_MAX_DIMS];
  int ndim = tn_check_sizes(L, 3, shape);
  tn_check(L, vm, tn_shape(shaped, tn_check_dtype(L, vm, 2), shape, ndim, &vm->context.error));
  return (size_t)(tn_numel(shaped) * tn_dtype_size(shaped->dtype));
}

/* read_tensor(file, dtype, shape), from the file's position. */
static int read_tensor(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_tensor shaped;
  size_t bytes = check_layout(L, vm, &shaped);
  const tn_tensor *tensor = tn_push_fresh(L, vm, &shaped);
  FILE *file = check_file(L);
  if (fread(tensor->data, 1, bytes, file) == bytes) return 1;
  if (ferror(file)) return luaL_fileresult(L, false, NULL);
  lua_pushnil(L);
  lua_pushliteral(L, "the file is truncated");
  return 2;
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
  size_t bytes = check_layout(L, vm, &shaped);
  if (bytes <= TN_INLINE_BYTES) return read_tensor(L);
  tn_tensor *tensor = tn_push_owner(L, vm);
  FILE *file = check_file(L);
  off_t position = ftello(file), lead = position % sysconf(_SC_PAGESIZE);
  mapping *map = malloc(sizeof *map);
  if (!map) return luaL_fileresult(L, false, NULL);
  map->length = bytes + (size_t)lead;
  map->start =
      mmap(NULL, map->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fileno(file), position - lead);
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

/* write_tensor(file, tensor), in row-major order. */
static int write_tensor(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 2, "save");
  FILE *file = check_file(L);
  tn_tensor dense;
  tn_check(L, vm, tn_contiguous(&vm->context, tensor, tn_visible_dtype(vm, tensor), &dense));
  size_t bytes = (size_t)(tn_numel(&dense) * tn_dtype_size(dense.dtype));
  bool written = fwrite(dense.data, 1, bytes, file) == bytes;
  int cause = errno;
  tn_release(&dense);
  errno = cause;
  return luaL_fileresult(L, written, NULL);
}

/* sync_file(file, model_path): gets it onto the disk, with the permissions of the file that it will replace. */
static int sync_file(lua_State *L) {
  FILE *file = check_file(L);
  struct stat model;
  if (stat(luaL_checkstring(L, 2), &model) == 0) fchmod(fileno(file), model.st_mode & ACCESSPERMS);
  return luaL_fileresult(L, fflush(file) == 0 && fsync(fileno(file)) == 0, NULL);
}

/* inspect_path(path) gives where its links lead and whether that is a regular file, or nothing if it does not exist. */
static int inspect_path(lua_State *L) {
  char resolved[PATH_MAX];
  struct stat status;
  if (!realpath(luaL_checkstring(L, 1), resolved) || stat(resolved, &status) != 0) return 0;
  lua_pushstring(L, resolved);
  lua_pushboolean(L, S_ISREG(status.st_mode));
  return 2;
}

static int process_id(lua_State *L) {
  lua_pushinteger(L, getpid());
  return 1;
}

void tn_open_files(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"read_tensor", read_tensor},
      {"map_tensor", map_tensor},
      {"write_tensor", write_tensor},
      {"sync_file", sync_file},
      {"inspect_path", inspect_path},
      {"process_id", process_id},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
