/* Writes a matrix as CSV, in a spelling that has one reading and gives back the same numbers. */
#include <float.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "formats/codec.h"
#include "formats/numeral.h"

enum { BUFFER_BYTES = 16 << 10, LONGEST_CELL = 40 };

typedef struct {
  char separator, mark;
} dialect;

/* Every float is written as the float64 that holds it, since that is what a reader takes it for. */
static int format_float(char *out, double value, const dialect *style) {
  if (isnan(value)) return sprintf(out, "nan");
  if (value == 0 && signbit(value)) return sprintf(out, "-0.0"); /* -0,5 would be one number */
  int length;
  tn_numeral read;
  for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
    length = snprintf(out, LONGEST_CELL, "%.*g", digits, value);
    tn_parse_numeral(out, out + length, '.', &read);
    if (read.value == value) break;
  }
  if (read.may_be_groups && (style->mark == ',' || style->separator == ';')) out[length++] = '0';
  return length;
}

static int format_element(char *out, const char *element, const tn_tensor *matrix, const dialect *style) {
  tn_dtype dtype = matrix->dtype;
  tn_value number = tn_load_number(element, dtype);
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return sprintf(out, dtype == TN_UINT64 ? "%lu" : "%ld", number.integer);
  int length = format_float(out, number.real, style);
  char *point = memchr(out, '.', (size_t)length);
  if (!point || style->mark == '.') return length;
  *point = ',';
  if (matrix->shape[1] > 1) return length;
  /* With no separator in the line, the comma would be taken for one. */
  memmove(out + 1, out, (size_t)length);
  out[0] = out[length + 1] = '"';
  return length + 2;
}

static tn_status write_rows(tn_context *context, FILE *file, const tn_tensor *matrix, const dialect *style) {
  char buffer[BUFFER_BYTES + LONGEST_CELL];
  int64_t used = 0, size = tn_dtype_size(matrix->dtype);
  for (int64_t i = 0, count = tn_numel(matrix); i < count; i++) {
    used += format_element(buffer + used, matrix->data + i * size, matrix, style);
    buffer[used++] = (i + 1) % matrix->shape[1] == 0 ? '\n' : style->separator;
    /* After one space, 1 234,5 would be a single number. */
    if (buffer[used - 1] == ' ' && style->mark == ',') buffer[used++] = ' ';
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
