/* A pattern has no alternatives, so a match is one walk along it, and all that can be chosen is how often each
   repeated item counts. The walk keeps a stack of those choices, and on failure revises the latest. */
#include "sandbox/pattern.h"

#include <ctype.h>
#include <string.h>

/* Lua's bound on the repetitions and parentheses in one match. */
enum { MAX_COMPLEXITY = 199 };

/* How far a walk has come. Going back to one undoes captures too, since those after it are made again. */
typedef struct {
  const char *at, *item; /* in the subject and in the pattern */
  uint32_t unfinished;
  uint8_t capture_count, complexity;
} progress;

typedef struct {
  progress before;     /* its `item` is the repeated class */
  const char *suffix;  /* one of "*+-?", which ends the class */
  const char *reached; /* where the repetition ends at present */
} choice;

typedef struct {
  tn_matcher *matcher;
  progress now;
  int choice_count;
  choice choices[MAX_COMPLEXITY];
} walk;

/* Whether `%name` stands for the byte. */
static bool escape_has(unsigned char name, unsigned char byte) {
  static int (*const tests['z' + 1])(int) = {
      ['a'] = isalpha, ['c'] = iscntrl, ['d'] = isdigit, ['g'] = isgraph, ['l'] = islower,
      ['p'] = ispunct, ['s'] = isspace, ['u'] = isupper, ['w'] = isalnum, ['x'] = isxdigit,
  };
  bool is_complement = name >= 'A' && name <= 'Z';
  int letter = is_complement ? name - 'A' + 'a' : name;
  if (letter == 'z') return (byte == 0) != is_complement; /* gone from the manual, but not from Lua */
  if (letter > 'z' || !tests[letter]) return name == byte;
  return (tests[letter](byte) != 0) != is_complement;
}

/* `set` is what stands between the brackets. */
static bool set_has(tn_substring set, unsigned char byte) {
  const unsigned char *member = (const unsigned char *)set.start, *end = (const unsigned char *)set.end;
  bool is_complement = *member == '^', is_found = false;
  member += is_complement;
  while (member < end && !is_found) {
    if (*member == '%') {
      is_found = escape_has(member[1], byte);
      member += 2;
    } else if (end - member > 2 && member[1] == '-') {
      is_found = member[0] <= byte && byte <= member[2];
      member += 3;
    } else {
      is_found = *member++ == byte;
    }
  }
  return is_found != is_complement;
}

static bool class_has(tn_matcher *matcher, tn_substring class, char byte) {
  tn_add_effort(&matcher->effort, (size_t)(class.end - class.start));
  switch (*class.start) {
  case '.': return true;
  case '%': return escape_has((unsigned char)class.start[1], (unsigned char)byte);
  case '[': return set_has((tn_substring){class.start + 1, class.end - 1}, (unsigned char)byte);
  default: return *class.start == byte;
  }
}

static bool class_matches_at(tn_matcher *matcher, tn_substring class, const char *at) {
  return at < matcher->subject.end && class_has(matcher, class, *at);
}

/* The class of single bytes that starts at `start` in the pattern. */
static tn_substring read_class(tn_matcher *matcher, const char *start) {
  const char *end = matcher->pattern.end;
  if (*start == '%' && start + 1 == end) luaL_error(matcher->effort.L, "malformed pattern (ends with '%%')");
  if (*start != '[') return (tn_substring){start, start + (*start == '%' ? 2 : 1)};
  const char *first = start + (start[1] == '^' ? 2 : 1), *member = first;
  while (member < end && (*member != ']' || member == first)) member += *member == '%' ? 2 : 1;
  if (member >= end) luaL_error(matcher->effort.L, "malformed pattern (missing ']')");
  tn_add_effort(&matcher->effort, (size_t)(member - start));
  return (tn_substring){start, member + 1};
}

static void add_complexity(walk *w) {
  if (w->now.complexity++ == MAX_COMPLEXITY) luaL_error(w->matcher->effort.L, "pattern too complex");
}

/* Each of the `take` functions moves past one item, and gives whether it matched. */

static bool take_opening(walk *w) {
  progress *now = &w->now;
  if (now->capture_count == TN_MAX_CAPTURES) luaL_error(w->matcher->effort.L, "too many captures");
  add_complexity(w);
  bool is_position = now->item[1] == ')';
  if (!is_position) now->unfinished |= 1u << now->capture_count;
  w->matcher->captures[now->capture_count++] = (tn_substring){now->at, NULL};
  now->item += is_position ? 2 : 1;
  return true;
}

static bool take_closing(walk *w) {
  progress *now = &w->now;
  if (!now->unfinished) return luaL_error(w->matcher->effort.L, "invalid pattern capture");
  add_complexity(w);
  int innermost = 31 - __builtin_clz(now->unfinished);
  now->unfinished ^= 1u << innermost;
  w->matcher->captures[innermost].end = now->at;
  now->item++;
  return true;
}

/* %bxy */
static bool take_balanced(tn_matcher *matcher, progress *now) {
  if (matcher->pattern.end - now->item < 4) {
    luaL_error(matcher->effort.L, "malformed pattern (missing arguments to '%%b')");
  }
  char opener = now->item[2], closer = now->item[3];
  now->item += 4;
  if (now->at == matcher->subject.end || *now->at++ != opener) return false;
  size_t depth = 1;
  for (; depth > 0 && now->at < matcher->subject.end; now->at++) {
    tn_add_effort(&matcher->effort, 1);
    if (*now->at == closer) depth--;
    else if (*now->at == opener) depth++;
  }
  return depth == 0;
}

/* %f[set] */
static bool take_frontier(tn_matcher *matcher, progress *now) {
  if (now->item[2] != '[') luaL_error(matcher->effort.L, "missing '[' after '%%f' in pattern");
  tn_substring set = read_class(matcher, now->item + 2);
  now->item = set.end;
  const char *previous = now->at == matcher->subject.start ? "" : now->at - 1;
  return !class_has(matcher, set, *previous) && class_has(matcher, set, *now->at);
}

/* %1 */
static bool take_captured(tn_matcher *matcher, progress *now) {
  int index = now->item[1] - '1';
  if (index < 0 || index >= now->capture_count || now->unfinished >> index & 1) {
    return luaL_error(matcher->effort.L, "invalid capture index %%%d", index + 1);
  }
  tn_substring captured = matcher->captures[index];
  if (!captured.end || captured.end - captured.start > matcher->subject.end - now->at) return false;
  size_t length = (size_t)(captured.end - captured.start);
  tn_add_effort(&matcher->effort, length);
  now->item += 2;
  now->at += length;
  return memcmp(now->at - length, captured.start, length) == 0;
}

static void follow(walk *w, const choice *chosen) {
  w->now = chosen->before;
  w->now.at = chosen->reached;
  w->now.item = chosen->suffix + 1;
}

static bool take_class(walk *w) {
  tn_substring class = read_class(w->matcher, w->now.item);
  char suffix = *class.end;
  bool matches = class_matches_at(w->matcher, class, w->now.at);
  if (suffix != '*' && suffix != '+' && suffix != '-' && suffix != '?') {
    w->now.item = class.end;
    w->now.at += matches;
    return matches;
  }
  if (!matches) {
    w->now.item = class.end + 1;
    return suffix != '+';
  }
  add_complexity(w);
  choice *chosen = &w->choices[w->choice_count++];
  *chosen = (choice){w->now, class.end, w->now.at + (suffix != '-')};
  while ((suffix == '*' || suffix == '+') && class_matches_at(w->matcher, class, chosen->reached)) chosen->reached++;
  follow(w, chosen);
  return true;
}

static bool take_item(walk *w) {
  const char *item = w->now.item;
  if (*item == '(') return take_opening(w);
  if (*item == ')') return take_closing(w);
  if (*item == '$' && item + 1 == w->matcher->pattern.end) {
    w->now.item++;
    return w->now.at == w->matcher->subject.end;
  }
  if (*item == '%' && item[1] == 'b') return take_balanced(w->matcher, &w->now);
  if (*item == '%' && item[1] == 'f') return take_frontier(w->matcher, &w->now);
  if (*item == '%' && item[1] >= '0' && item[1] <= '9') return take_captured(w->matcher, &w->now);
  return take_class(w);
}

/* Moves a choice on to its next length, if it has one. */
static bool revise(tn_matcher *matcher, choice *chosen) {
  if (*chosen->suffix == '-') {
    if (!class_matches_at(matcher, (tn_substring){chosen->before.item, chosen->suffix}, chosen->reached)) return false;
    chosen->reached++;
    return true;
  }
  if (chosen->reached == chosen->before.at + (*chosen->suffix == '+')) return false;
  chosen->reached--;
  if (*chosen->suffix == '?') chosen->before.complexity--; /* Lua does not count one that is left out */
  return true;
}

static bool go_back(walk *w) {
  while (w->choice_count > 0 && !revise(w->matcher, &w->choices[w->choice_count - 1])) w->choice_count--;
  if (w->choice_count == 0) return false;
  follow(w, &w->choices[w->choice_count - 1]);
  /* It has no other length, and no longer counts towards the bound that the stack's size rests on. */
  if (*w->choices[w->choice_count - 1].suffix == '?') w->choice_count--;
  return true;
}

bool tn_match_pattern(tn_matcher *matcher, const char *start) {
  walk w; /* whose choices are too many to clear at each start */
  w.matcher = matcher;
  w.now = (progress){.at = start, .item = matcher->pattern.start};
  w.choice_count = 0;
  while (w.now.item < matcher->pattern.end) {
    tn_add_effort(&matcher->effort, 1);
    if (!take_item(&w) && !go_back(&w)) return false;
  }
  matcher->whole = (tn_substring){start, w.now.at};
  matcher->capture_count = w.now.capture_count;
  matcher->unfinished = w.now.unfinished;
  return true;
}
