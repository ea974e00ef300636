/* `find`, `match`, `gmatch` and `gsub` for the sandbox: Lua's behaviour, on a matcher that can be stopped. */
#include <lualib.h>
#include <string.h>

#include "sandbox/pattern.h"

enum { SUBJECT = 1, PATTERN };

static size_t length_of(tn_substring span) { return (size_t)(span.end - span.start); }

static tn_substring check_text(lua_State *L, int index) {
  size_t length;
  const char *start = luaL_checklstring(L, index, &length);
  return (tn_substring){start, start + length};
}

static void begin(lua_State *L, tn_matcher *matcher, int subject, int pattern) {
  matcher->effort = (tn_effort){L, 0};
  matcher->subject = check_text(L, subject);
  matcher->pattern = check_text(L, pattern);
}

/* Gives the offset that the third argument names, which may be past the end. */
static size_t check_offset(lua_State *L, tn_substring subject) {
  lua_Integer position = luaL_optinteger(L, 3, 1);
  if (position < 0) position += (lua_Integer)length_of(subject) + 1;
  return position > 0 ? (size_t)position - 1 : 0;
}

static bool remove_anchor(tn_matcher *matcher) {
  bool is_anchored = *matcher->pattern.start == '^';
  matcher->pattern.start += is_anchored;
  return is_anchored;
}

/* Finds the first match from `offset` on, but for one that would end at `previous_end` again. */
static bool search(tn_matcher *matcher, size_t offset, bool is_anchored, const char *previous_end) {
  for (; offset <= length_of(matcher->subject); offset++) {
    if (tn_match_pattern(matcher, matcher->subject.start + offset) && matcher->whole.end != previous_end) return true;
    if (is_anchored) break;
  }
  return false;
}

/* Searches window by window, for the pattern as plain text. */
static bool search_plainly(tn_matcher *matcher, size_t offset) {
  size_t length = length_of(matcher->pattern), stride = length + TN_WORK_PER_POLL;
  for (; offset + length <= length_of(matcher->subject); offset += stride) {
    size_t left = length_of(matcher->subject) - offset, window = left < stride + length ? left : stride + length;
    const char *found = memmem(matcher->subject.start + offset, window, matcher->pattern.start, length);
    if (found) {
      matcher->whole = (tn_substring){found, found + length};
      matcher->capture_count = 0;
      return true;
    }
    tn_add_effort(&matcher->effort, window);
  }
  return false;
}

/* With no captures, the first is the whole match. */
static void push_capture(lua_State *L, tn_matcher *matcher, int index) {
  if (index > 0 && index >= matcher->capture_count) luaL_error(L, "invalid capture index %%%d", index + 1);
  if (matcher->capture_count > 0 && matcher->unfinished >> index & 1) luaL_error(L, "unfinished capture");
  tn_substring capture = matcher->capture_count > 0 ? matcher->captures[index] : matcher->whole;
  if (capture.end) {
    tn_add_effort(&matcher->effort, length_of(capture));
    lua_pushlstring(L, capture.start, length_of(capture));
  } else {
    lua_pushinteger(L, capture.start - matcher->subject.start + 1);
  }
}

static int push_captures(lua_State *L, tn_matcher *matcher, int at_least) {
  int count = matcher->capture_count > at_least ? matcher->capture_count : at_least;
  luaL_checkstack(L, count + LUA_MINSTACK, "too many captures");
  for (int i = 0; i < count; i++) push_capture(L, matcher, i);
  return count;
}

static int give_fail(lua_State *L) {
  luaL_pushfail(L);
  return 1;
}

static bool is_plain_text(tn_matcher *matcher) {
  tn_add_effort(&matcher->effort, length_of(matcher->pattern));
  for (const char *part = matcher->pattern.start; part < matcher->pattern.end; part += strlen(part) + 1) {
    if (strpbrk(part, "%.[(*+-?^$")) return false;
  }
  return true;
}

static int find(lua_State *L) {
  tn_matcher matcher;
  begin(L, &matcher, SUBJECT, PATTERN);
  size_t offset = check_offset(L, matcher.subject);
  bool is_plain = lua_toboolean(L, 4) || is_plain_text(&matcher);
  if (is_plain ? !search_plainly(&matcher, offset) : !search(&matcher, offset, remove_anchor(&matcher), NULL)) {
    return give_fail(L);
  }
  lua_pushinteger(L, matcher.whole.start - matcher.subject.start + 1);
  lua_pushinteger(L, matcher.whole.end - matcher.subject.start);
  return 2 + push_captures(L, &matcher, 0);
}

static int match(lua_State *L) {
  tn_matcher matcher;
  begin(L, &matcher, SUBJECT, PATTERN);
  size_t offset = check_offset(L, matcher.subject);
  return search(&matcher, offset, remove_anchor(&matcher), NULL) ? push_captures(L, &matcher, 1) : give_fail(L);
}

typedef struct {
  size_t offset;
  const char *previous_end;
} cursor;

/* Its upvalues are the subject, the pattern and a cursor. */
static int next_match(lua_State *L) {
  tn_matcher matcher;
  begin(L, &matcher, lua_upvalueindex(SUBJECT), lua_upvalueindex(PATTERN));
  cursor *place = lua_touserdata(L, lua_upvalueindex(3));
  if (!search(&matcher, place->offset, false, place->previous_end)) return 0;
  *place = (cursor){(size_t)(matcher.whole.end - matcher.subject.start), matcher.whole.end};
  return push_captures(L, &matcher, 1);
}

static int gmatch(lua_State *L) {
  tn_substring subject = check_text(L, SUBJECT);
  check_text(L, PATTERN);
  cursor first = {check_offset(L, subject), NULL};
  lua_settop(L, PATTERN);
  *(cursor *)lua_newuserdatauv(L, sizeof first, 0) = first;
  lua_pushcclosure(L, next_match, 3);
  return 1;
}

enum { REPLACEMENT = 3 };

static void add_text(luaL_Buffer *text, tn_substring span) { luaL_addlstring(text, span.start, length_of(span)); }

static void add_template(lua_State *L, tn_matcher *matcher, luaL_Buffer *text) {
  tn_substring rest = check_text(L, REPLACEMENT);
  for (const char *escape; (escape = memchr(rest.start, '%', length_of(rest))); rest.start = escape + 2) {
    tn_add_effort(&matcher->effort, 1);
    add_text(text, (tn_substring){rest.start, escape});
    if (escape[1] == '%') {
      luaL_addchar(text, '%');
    } else if (escape[1] == '0') {
      add_text(text, matcher->whole);
    } else if (escape[1] >= '1' && escape[1] <= '9') {
      push_capture(L, matcher, escape[1] - '1');
      luaL_addvalue(text);
    } else {
      luaL_error(L, "invalid use of '%%' in replacement string");
    }
  }
  add_text(text, rest);
}

/* Gives false if the match is kept as it is. */
static bool add_replacement(lua_State *L, tn_matcher *matcher, luaL_Buffer *text) {
  tn_add_effort(&matcher->effort, 1);
  if (lua_isstring(L, REPLACEMENT)) {
    add_template(L, matcher, text);
    return true;
  }
  /* What is called may be a C function, which the hook does not see. */
  tn_poll_stop(L);
  if (lua_istable(L, REPLACEMENT)) {
    push_capture(L, matcher, 0);
    lua_gettable(L, REPLACEMENT);
  } else {
    lua_pushvalue(L, REPLACEMENT);
    lua_call(L, push_captures(L, matcher, 1), 1);
  }
  if (lua_isstring(L, -1)) {
    luaL_addvalue(text);
    return true;
  }
  if (lua_toboolean(L, -1)) luaL_error(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
  lua_pop(L, 1);
  add_text(text, matcher->whole);
  return false;
}

static int gsub(lua_State *L) {
  tn_matcher matcher;
  begin(L, &matcher, SUBJECT, PATTERN);
  lua_Integer most = luaL_optinteger(L, 4, LUA_MAXINTEGER), count = 0;
  luaL_argexpected(L, lua_isstring(L, REPLACEMENT) || lua_istable(L, REPLACEMENT) || lua_isfunction(L, REPLACEMENT),
                   REPLACEMENT, "string/function/table");
  bool is_anchored = remove_anchor(&matcher);
  if (is_anchored && most > 1) most = 1;
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  tn_substring rest = matcher.subject;
  bool is_changed = false;
  for (; count < most; count++) {
    if (!search(&matcher, (size_t)(rest.start - matcher.subject.start), is_anchored, count ? rest.start : NULL)) break;
    add_text(&text, (tn_substring){rest.start, matcher.whole.start});
    is_changed |= add_replacement(L, &matcher, &text);
    rest.start = matcher.whole.end;
  }
  if (is_changed) {
    add_text(&text, rest);
    luaL_pushresult(&text);
  } else {
    lua_pushvalue(L, SUBJECT);
  }
  lua_pushinteger(L, count);
  return 2;
}

void tn_guard_patterns(lua_State *L) {
  tn_guard_library(L, LUA_STRLIBNAME,
                   (luaL_Reg[]){{"find", find}, {"match", match}, {"gmatch", gmatch}, {"gsub", gsub}, {0}});
}
