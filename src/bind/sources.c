/* The small build holds its sources in a form of LZ77, since it may depend on no library. Each item is one of:

     0xxxxxxx                     that byte
     10lldddd dddddddd            l + 3 bytes from d before
     11llllll dddddddd dddddddd   l + 4 bytes from d before, where l is below 63
     11111111 xxxxxxxx            that byte

   Only the build writes them, so nothing is checked. */
#include "bind/sources.h"

#include <lauxlib.h>

const char *tn_push_unpacked(lua_State *L, const char *packed, size_t *size) {
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (const unsigned char *at = (const unsigned char *)packed, *end = at + *size; at < end;) {
    size_t first = *at++;
    if (first < 0x80 || first == 0xFF) {
      luaL_addchar(&text, (char)(first == 0xFF ? *at++ : first));
      continue;
    }
    size_t length = first < 0xC0 ? (first >> 4 & 3) + 3 : (first & 0x3F) + 4;
    size_t distance = (first < 0xC0 ? first & 0xF : *at++) << 8;
    distance |= *at++;
    char *to = luaL_prepbuffsize(&text, length);
    for (const char *from = to - distance, *stop = to + length; to < stop;) *to++ = *from++;
    luaL_addsize(&text, length);
  }
  luaL_pushresult(&text);
  return lua_tolstring(L, -1, size);
}
