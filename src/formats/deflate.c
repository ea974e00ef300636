/* The compression and the checksum of zip archives, by zlib. */
#include "formats/codec.h"

#if __has_include(<zlib.h>)
#include <zlib.h>

#include "core/optional.h"

#define FUNCTIONS(X) X(inflateInit2_) X(inflate) X(inflateEnd) X(deflateInit2_) X(deflate) X(deflateEnd) X(crc32_z)
TN_OPTIONAL_LIBRARY(zlib, FUNCTIONS, "libz.so.1", "zlib1g");

enum { RAW_STREAM = -MAX_WBITS, MEMORY_LEVEL = 8, BUFFER_BYTES = 16 << 10, SLICE_BYTES = 256 << 10 };

typedef struct {
  z_stream stream;
  FILE *file;
  int64_t unread; /* of the compressed bytes */
  Bytef input[BUFFER_BYTES];
} inflater;

static tn_status inflate_into(tn_context *context, inflater *job, Bytef *target, int64_t count) {
  z_stream *stream = &job->stream;
  for (stream->next_out = target; count > 0;) {
    TN_TRY(tn_poll(context));
    if (stream->avail_in == 0) {
      stream->next_in = job->input;
      stream->avail_in = (uInt)tn_min(job->unread, BUFFER_BYTES);
      job->unread -= stream->avail_in;
      TN_TRY(tn_read_bytes(context, job->file, job->input, stream->avail_in));
    }
    uInt room = stream->avail_out = (uInt)tn_min(count, SLICE_BYTES);
    int result = zlib.inflate(stream, Z_NO_FLUSH);
    count -= room - stream->avail_out;
    if (result == Z_MEM_ERROR) return tn_out_of_memory(&context->error);
    if (result != Z_OK && count > 0) {
      return tn_fail(&context->error, "the compressed data is damaged: %s",
                     stream->msg ? stream->msg : "it ends early");
    }
  }
  return TN_OK;
}

static tn_status inflate_after(tn_context *context, inflater *job, int64_t skipped, const tn_tensor *target) {
  TN_TRY(tn_load_optional(&zlib.library, &context->error));
  if (zlib.inflateInit2_(&job->stream, RAW_STREAM, ZLIB_VERSION, sizeof job->stream) != Z_OK) {
    return tn_out_of_memory(&context->error);
  }
  tn_status status = TN_OK;
  for (Bytef unwanted[256]; status == TN_OK && skipped > 0; skipped -= sizeof unwanted) {
    status = inflate_into(context, job, unwanted, tn_min(skipped, sizeof unwanted));
  }
  if (status == TN_OK) status = inflate_into(context, job, (Bytef *)target->data, tn_byte_count(target));
  zlib.inflateEnd(&job->stream);
  return status;
}

/* inflate_tensor(file, dtype, shape, compressed_bytes, skipped): what follows the first `skipped` bytes of a stream. */
static int inflate_tensor(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  inflater job = {.unread = luaL_checkinteger(L, 4)};
  int64_t skipped = luaL_checkinteger(L, 5);
  const tn_tensor *target = tn_push_target(L, vm);
  job.file = tn_check_file(L);
  return tn_codec_results(L, vm, inflate_after(&vm->context, &job, skipped, target), 1);
}

typedef struct {
  const char *bytes;
  size_t count;
  bool compresses;
  uLong checksum;
} member_start;

static tn_status add_to_checksum(tn_context *context, const char *bytes, int64_t count, uLong *checksum) {
  TN_TRY(tn_load_optional(&zlib.library, &context->error));
  for (int64_t done = 0; done < count; done += SLICE_BYTES) {
    TN_TRY(tn_poll(context));
    *checksum = zlib.crc32_z(*checksum, (const Bytef *)bytes + done, (size_t)tn_min(count - done, SLICE_BYTES));
  }
  return TN_OK;
}

static tn_status deflate_from(tn_context *context, z_stream *stream, FILE *file, const char *bytes, int64_t count,
                              int last_flush) {
  stream->next_in = (Bytef *)bytes;
  do {
    TN_TRY(tn_poll(context));
    stream->avail_in = (uInt)tn_min(count, SLICE_BYTES);
    count -= stream->avail_in;
    do {
      Bytef output[BUFFER_BYTES];
      stream->next_out = output;
      stream->avail_out = BUFFER_BYTES;
      zlib.deflate(stream, count == 0 ? last_flush : Z_NO_FLUSH);
      TN_TRY(tn_write_bytes(context, file, output, BUFFER_BYTES - stream->avail_out));
    } while (stream->avail_out == 0);
  } while (count > 0);
  return TN_OK;
}

static tn_status encode_member(tn_context *context, FILE *file, const tn_tensor *dense, void *settings) {
  member_start *start = settings;
  TN_TRY(add_to_checksum(context, start->bytes, (int64_t)start->count, &start->checksum));
  TN_TRY(add_to_checksum(context, dense->data, tn_byte_count(dense), &start->checksum));
  if (!start->compresses) {
    TN_TRY(tn_write_bytes(context, file, start->bytes, (int64_t)start->count));
    return tn_write_bytes(context, file, dense->data, tn_byte_count(dense));
  }
  z_stream stream = {0};
  if (zlib.deflateInit2_(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, RAW_STREAM, MEMORY_LEVEL, Z_DEFAULT_STRATEGY,
                         ZLIB_VERSION, sizeof stream) != Z_OK) {
    return tn_out_of_memory(&context->error);
  }
  tn_status status = deflate_from(context, &stream, file, start->bytes, (int64_t)start->count, Z_NO_FLUSH);
  if (status == TN_OK) status = deflate_from(context, &stream, file, dense->data, tn_byte_count(dense), Z_FINISH);
  zlib.deflateEnd(&stream);
  return status;
}

/* write_member(file, tensor, header, compresses) writes the header and the elements, and gives their checksum. */
static int write_member(lua_State *L) {
  member_start start = {.compresses = lua_toboolean(L, 4)};
  start.bytes = luaL_checklstring(L, 3, &start.count);
  if (tn_encode(L, encode_member, &start) != 1) return 2;
  lua_pushinteger(L, (lua_Integer)start.checksum);
  return 1;
}

/* member_checksum(header, tensor, checksum), for a tensor that has just been read. `checksum` is that of any bytes that
   came before. */
static int member_checksum(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  size_t length;
  const char *header = luaL_checklstring(L, 1, &length);
  const tn_tensor *tensor = tn_check_tensor(L, vm, 2);
  uLong checksum = (uLong)luaL_optinteger(L, 3, 0);
  tn_status status = add_to_checksum(&vm->context, header, (int64_t)length, &checksum);
  if (status == TN_OK) status = add_to_checksum(&vm->context, tensor->data, tn_byte_count(tensor), &checksum);
  lua_pushinteger(L, (lua_Integer)checksum);
  return tn_codec_results(L, vm, status, 1);
}
#else
TN_NOT_BUILT(inflate_tensor, "zlib1g-dev")
TN_NOT_BUILT(write_member, "zlib1g-dev")
TN_NOT_BUILT(member_checksum, "zlib1g-dev")
#endif

void tn_open_deflate(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"inflate_tensor", inflate_tensor},
      {"write_member", write_member},
      {"member_checksum", member_checksum},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
