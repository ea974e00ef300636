/* Libraries that an embedder need not link or even have. Each is loaded when it is first needed, and stays.

     #define FUNCTIONS(X) X(inflate) X(inflateEnd)
     TN_OPTIONAL_LIBRARY(zlib, FUNCTIONS, "libz.so.1", "zlib1g");

   After tn_load_optional(&zlib.library, error) has succeeded, call zlib.inflate(...). The functions must have been
   declared, by the library's header or otherwise. Data may be listed too, and is reached through a pointer. */
#ifndef TN_CORE_OPTIONAL_H
#define TN_CORE_OPTIONAL_H

#include <stdbool.h>

#include "core/error.h"

typedef struct {
  const char *files;          /* the names that it goes by, separated by spaces; the first that loads is used */
  const char *package;        /* Debian's name for it */
  const char *const *symbols; /* ends with NULL */
  bool is_loaded;             /* belongs to optional.c */
} tn_optional;

#define TN_SYMBOL_POINTER(name) __typeof__(name) *(name);
#define TN_SYMBOL_NAME(name) #name,

/* Defines the static variable `name`: a tn_optional called `library`, and after it a pointer for each symbol. */
#define TN_OPTIONAL_LIBRARY(name, SYMBOLS, files, package) \
  static const char *const name##_symbols[] = {SYMBOLS(TN_SYMBOL_NAME) 0}; \
  static struct { \
    tn_optional library; \
    SYMBOLS(TN_SYMBOL_POINTER) \
  } name = {.library = {files, package, name##_symbols, false}}

/* Fills in the pointers, or fails with a message that names the package. Any thread may call it, any number of times:
   it tries again after a failure, so a package may be installed while the program runs. */
tn_status tn_load_optional(tn_optional *library, tn_error *error);

#endif
