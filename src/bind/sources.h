/* The engine's Lua modules and op libraries, compiled into the library by tools/embed.lua. */
#ifndef TN_BIND_SOURCES_H
#define TN_BIND_SOURCES_H

#include <stddef.h>

/* Their chunk names start with this, and go on with their path in the source tree. */
#define TN_CHUNK_PREFIX "@tenon:"

struct lua_State;

/* Marks the chunk on top of the stack as a module of the engine, which keeps the tensor methods that scripts replace.
 */
void tn_note_engine_chunk(struct lua_State *L);

typedef struct {
  const char *name; /* as given to `require` */
  const char *chunk_name;
  const char *code; /* bytecode, or in the small build the text */
  size_t size;
} tn_source;

/* Ends with an empty entry. */
extern const tn_source tn_sources[];

/* Their text, for the prompt to show. It lies apart from the bytecode, so a script never pages it in. */
typedef struct {
  const char *path, *text;
} tn_source_text;

extern const tn_source_text tn_sources_texts[];

#endif
