/* The engine's Lua modules and op libraries, compiled into the library by tools/embed.lua. */
#ifndef TN_BIND_SOURCES_H
#define TN_BIND_SOURCES_H

#include <stddef.h>

/* Their chunk names start with this, and go on with their path in the source tree. */
#define TN_CHUNK_PREFIX "@tenon:"

typedef struct {
  const char *name; /* as given to `require` */
  const char *bytecode;
  size_t size;
} tn_source;

/* Ends with an empty entry. */
extern const tn_source tn_sources[];

#endif
