/* Writes a matrix as CSV, with as few digits as give back the same numbers. */
#include <float.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "formats/codec.h"
#include "formats/numeral.h"

enum { BUFFER_BYTES = 16 << 10, LONGEST_CELL = 32 };

typedef struct {
  char separator, mark;
} dialect;

/* Floats narrower than float32 are written as the float32 that holds them. */
static int format_float(char *out, double value, bool is_double) {
  if (isnan(value)) return sprintf(out, "nan");
  for (int digits = is_double ? DBL_DIG : FLT_DIG;; digits++) {
    int length = snprintf(out, LONGEST_CELL, "%.*g", digits, value);
    tn_numeral read;
    tn_parse_numeral(out, out + length, '.', &read);
    if (digits == DBL_DECIMAL_DIG || (is_double ? read.value : (float)read.value) == value) return length;
  }
}

static int format_element(char *out, const char *element, tn_dtype dtype, char mark) {
  tn_value number = tn_load_number(element, dtype);
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return sprintf(out, dtype == TN_UINT64 ? "%lu" : "%ld", number.integer);
  int length = format_float(out, number.real, dtype == TN_FLOAT64);
  char *point = memchr(out, '.', (size_t)length);
  if (point) *point = mark;
  return length;
}

static tn_status write_rows(tn_context *context, FILE *file, const tn_tensor *matrix, const dialect *style) {
  char buffer[BUFFER_BYTES + LONGEST_CELL];
  int64_t used = 0, size = tn_dtype_size(matrix->dtype);
  for (int64_t i = 0, count = tn_numel(matrix); i < count; i++) {
    used += format_element(buffer + used, matrix->data + i * size, matrix->dtype, style->mark);
    buffer[used++] = (i + 1) % matrix->shape[1] == 0 ? '\n' : style->separator;
    if (used < BUFFER_BYTES) continue;
    TN_TRY(tn_write_bytes(context, file, buffer, used));
    used = 0;
  }
  return tn_write_bytes(context, file, buffer, used);
}

static tn_status encode(tn_context *context, FILE *file, const tn_tensor *matrix, void *style) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  if (!plain) return tn_out_of_memory(&context->error);
  locale_t hosts = uselocale(plain);
  tn_status status = write_rows(context, file, matrix, style);
  uselocale(hosts);
  freelocale(plain);
  return status;
}

/* write_csv(file, matrix, separator, decimal) */
static int write_csv(lua_State *L) {
  return tn_encode(L, encode, &(dialect){*luaL_checkstring(L, 3), *luaL_checkstring(L, 4)});
}

void tn_open_csv_writing(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"write_csv", write_csv}, {0}});
}
