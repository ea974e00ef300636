/* The engine's Lua modules and op libraries, compiled into the library by tools/embed.lua. */
#ifndef TN_BIND_SOURCES_H
#define TN_BIND_SOURCES_H

#include <stdbool.h>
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
  const char *code; /* bytecode, or packed text */
  size_t size;
} tn_source;

/* Ends with an empty entry. */
extern const tn_source tn_sources[];

/* Their text, for the prompt to show. It lies apart from the bytecode, so a script never pages it in. */
typedef struct {
  const char *path, *text;
  size_t size;
} tn_source_text;

extern const tn_source_text tn_sources_texts[];

/* In the small build, the code and the text of a module are both its text, compressed. */
extern const bool tn_sources_are_packed;

/* Pushes such a text whole, gives it, and changes the size to its own. */
const char *tn_push_unpacked(struct lua_State *L, const char *packed, size_t *size);

#endif
