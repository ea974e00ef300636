/* How the core reports failure: a status, and a message in the caller's tn_error. It never jumps, prints or aborts. */
#ifndef TN_CORE_ERROR_H
#define TN_CORE_ERROR_H

#include <stdint.h>

typedef enum { TN_OK, TN_INVALID, TN_NO_MEMORY, TN_TIMED_OUT, TN_CANCELLED } tn_status;

typedef struct {
  char message[512];
} tn_error;

/* Text returned by value, so that it can stand in a format's arguments: tn_list_text(sizes, 2).text. */
typedef struct {
  char text[200];
} tn_text;

__attribute__((cold, format(printf, 2, 3))) void tn_describe(tn_error *error, const char *format, ...);

/* Writes the message, and is TN_INVALID. */
#define tn_fail(error, ...) (tn_describe(error, __VA_ARGS__), TN_INVALID)

#define tn_out_of_memory(error) (tn_describe(error, "out of memory"), TN_NO_MEMORY)

/* Returns from the calling function if `call` fails. */
#define TN_TRY(call) \
  do { \
    tn_status tried = (call); \
    if (tried != TN_OK) return tried; \
  } while (0)

/* Gives "[2, 3]", cut short if the list is long. */
tn_text tn_list_text(const int64_t *items, int64_t count);

#endif
