#include "formats/codec.h"

#include <errno.h>
#include <string.h>

#include "bind/values/values.h"
#include "exec/copy.h"

enum { BYTES_BETWEEN_POLLS = 4 << 20 };

FILE *tn_check_file(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, stream->closef, 1, "the file is closed");
  return stream->f;
}

void tn_check_layout(lua_State *L, tn_vm *vm, tn_tensor *shaped) {
  int64_t shape[TN_MAX_DIMS];
  int ndim = tn_check_sizes(L, 3, shape);
  tn_check(L, vm, tn_shape(shaped, tn_check_dtype(L, vm, 2), shape, ndim, &vm->context.error));
}

tn_tensor *tn_push_target(lua_State *L, tn_vm *vm) {
  tn_tensor shaped;
  tn_check_layout(L, vm, &shaped);
  return tn_push_fresh(L, vm, &shaped);
}

int tn_codec_results(lua_State *L, tn_vm *vm, tn_status status, int count) {
  if (status == TN_OK) return count;
  if (status != TN_INVALID) tn_raise_status(L, vm, status);
  luaL_pushfail(L);
  lua_pushstring(L, vm->context.error.message);
  return 2;
}

int tn_encode(lua_State *L, tn_encoder encoder, void *settings) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 2, "save");
  FILE *file = tn_check_file(L);
  tn_tensor dense;
  tn_status status = tn_contiguous(&vm->context, tensor, tn_visible_dtype(vm, tensor), &dense);
  if (status == TN_OK) status = encoder(&vm->context, file, &dense, settings);
  tn_release(&dense);
  lua_pushboolean(L, true);
  return tn_codec_results(L, vm, status, 1);
}

tn_status tn_read_bytes(tn_context *context, FILE *file, void *bytes, int64_t count) {
  for (int64_t done = 0; done < count; done += BYTES_BETWEEN_POLLS) {
    TN_TRY(tn_poll(context));
    size_t part = (size_t)tn_min(count - done, BYTES_BETWEEN_POLLS);
    if (fread((char *)bytes + done, 1, part, file) == part) continue;
    return tn_fail(&context->error, "%s", ferror(file) ? strerror(errno) : "the file is truncated");
  }
  return TN_OK;
}

tn_status tn_write_bytes(tn_context *context, FILE *file, const void *bytes, int64_t count) {
  for (int64_t done = 0; done < count; done += BYTES_BETWEEN_POLLS) {
    TN_TRY(tn_poll(context));
    size_t part = (size_t)tn_min(count - done, BYTES_BETWEEN_POLLS);
    if (fwrite((const char *)bytes + done, 1, part, file) != part)
      return tn_fail(&context->error, "%s", strerror(errno));
  }
  return TN_OK;
}

tn_status tn_reserve(tn_context *context, int64_t bytes) {
  if (!context->heap || tn_heap_charge(context->heap, bytes)) return TN_OK;
  return tn_over_limit(&context->error, bytes);
}

tn_status tn_check_image_fits(const tn_image_header *header, const tn_tensor *pixels, tn_error *error) {
  bool fits = pixels->dtype == header->dtype && pixels->ndim == 3 &&
              memcmp(pixels->shape, header->shape, sizeof header->shape) == 0;
  return fits ? TN_OK : tn_fail(error, "the file changed while it was being read");
}

int tn_decode_image(lua_State *L, tn_image_decoder decoder) {
  tn_vm *vm = tn_vm_of(L);
  bool wants_pixels = !lua_isnone(L, 2);
  tn_image_header *header = lua_newuserdatauv(L, sizeof *header, 0);
  header->exif_length = 0;
  const tn_tensor *pixels = wants_pixels ? tn_push_target(L, vm) : NULL;
  tn_status status = decoder(&vm->context, tn_check_file(L), header, pixels);
  if (status != TN_OK || pixels) return tn_codec_results(L, vm, status, 1);
  lua_pushstring(L, tn_dtype_name(header->dtype));
  tn_push_integers(L, header->shape, TN_COUNT_OF(header->shape));
  lua_pushnumber(L, header->least_bytes);
  lua_pushlstring(L, header->exif, header->exif_length);
  return 4;
}
