/* Making and freeing the host's values. */
#include <stdlib.h>
#include <string.h>

#include "include/tenon.h"

tenon_value tenon_nil(void) { return (tenon_value){.type = TENON_TYPE_NIL}; }
tenon_value tenon_boolean(bool boolean) { return (tenon_value){TENON_TYPE_BOOLEAN, .as.boolean = boolean}; }
tenon_value tenon_integer(int64_t integer) { return (tenon_value){TENON_TYPE_INTEGER, .as.integer = integer}; }
tenon_value tenon_number(double number) { return (tenon_value){TENON_TYPE_NUMBER, .as.number = number}; }

tenon_value tenon_complex(double real, double imaginary) {
  return (tenon_value){TENON_TYPE_COMPLEX, .as.parts = {real, imaginary}};
}

tenon_value tenon_string(const char *string) {
  return string ? (tenon_value){TENON_TYPE_STRING, strlen(string), .as.string = string} : tenon_nil();
}

tenon_value tenon_dtype_value(tenon_dtype dtype) { return (tenon_value){TENON_TYPE_DTYPE, .as.dtype = dtype}; }

tenon_value tenon_tensor_value(const tenon_tensor *tensor) {
  return (tenon_value){TENON_TYPE_TENSOR, .as.tensor = tensor};
}

tenon_value tenon_list(const tenon_value *items, size_t count) {
  return (tenon_value){TENON_TYPE_LIST, count, .as.items = items};
}

tenon_value tenon_tuple(const tenon_value *items, size_t count) {
  return (tenon_value){TENON_TYPE_TUPLE, count, .as.items = items};
}

tenon_value tenon_record(const tenon_field *fields, size_t count) {
  return (tenon_value){TENON_TYPE_RECORD, count, .as.fields = fields};
}

tenon_value tenon_union(const tenon_field *tagged) { return (tenon_value){TENON_TYPE_UNION, 1, .as.fields = tagged}; }
tenon_value tenon_random_value(tenon_random *random) { return (tenon_value){TENON_TYPE_RANDOM, .as.random = random}; }

tenon_value tenon_object_value(const tenon_object *object) {
  return (tenon_value){TENON_TYPE_OBJECT, .as.object = object};
}

const tenon_value *tenon_record_get(const tenon_value *record, const char *name) {
  if (!record || !name || (record->type != TENON_TYPE_RECORD && record->type != TENON_TYPE_UNION)) return NULL;
  for (size_t i = 0; i < record->count; i++) {
    if (strcmp(record->as.fields[i].name, name) == 0) return &record->as.fields[i].value;
  }
  return NULL;
}

/* What a result holds is const only so that one struct can serve for arguments too. */
void tenon_value_free(tenon_value *value) {
  if (!value) return;
  switch (value->type) {
  case TENON_TYPE_STRING: free((char *)value->as.string); break;
  case TENON_TYPE_TENSOR: tenon_tensor_free((tenon_tensor *)value->as.tensor); break;
  case TENON_TYPE_RANDOM: free(value->as.random); break;
  case TENON_TYPE_OBJECT: tenon_object_free((tenon_object *)value->as.object); break;
  case TENON_TYPE_LIST:
  case TENON_TYPE_TUPLE:
    for (size_t i = 0; i < value->count; i++) tenon_value_free((tenon_value *)&value->as.items[i]);
    free((tenon_value *)value->as.items);
    break;
  case TENON_TYPE_RECORD:
  case TENON_TYPE_UNION:
    for (size_t i = 0; i < value->count; i++) {
      free((char *)value->as.fields[i].name);
      tenon_value_free((tenon_value *)&value->as.fields[i].value);
    }
    free((tenon_field *)value->as.fields);
    break;
  default: break;
  }
  *value = tenon_nil();
}
