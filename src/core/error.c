#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

void tn_describe(tn_error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
}

tn_text tn_list_text(const int64_t *items, int64_t count) {
  enum { ROOM_FOR_ITEM_AND_END = 32 };
  tn_text list = {"["};
  size_t length = 1;
  int64_t shown = 0;
  for (; shown < count && length + ROOM_FOR_ITEM_AND_END < sizeof list.text; shown++) {
    length += (size_t)snprintf(list.text + length, sizeof list.text - length, "%s%ld", shown ? ", " : "", items[shown]);
  }
  snprintf(list.text + length, sizeof list.text - length, "%s]", shown < count ? ", ..." : "");
  return list;
}
