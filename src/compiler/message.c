#include "compiler/message.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_PREFIX = 16, LONGEST_ITEM = 512 };

typedef struct {
  int prefix_length; /* of the percent sign, the flags, the width and the precision */
  char letter;       /* 0 if the conversion is not valid */
} conversion;

static const char *skip_digits(const char *text) { return text + tn_min(2, (int64_t)strspn(text, "0123456789")); }

/* `start` is at a percent sign. The flags that each letter takes are Lua's. */
static conversion parse(const char *start) {
  static const struct {
    const char *letters, *flags;
    bool has_width, has_precision;
  } kinds[] = {{"di", "-+0 ", true, true}, {"oxX", "-#0", true, true}, {"aAeEfFgG", "-+0 #", true, true},
               {"s", "-", true, true},     {"c", "-", true, false},    {"q%", "", false, false}};
  for (int i = 0; i < TN_COUNT_OF(kinds); i++) {
    const char *at = start + 1 + strspn(start + 1, kinds[i].flags);
    if (kinds[i].has_width && *at != '0') at = skip_digits(at);
    if (kinds[i].has_precision && *at == '.') at = skip_digits(at + 1);
    if (*at && strchr(kinds[i].letters, *at) && at - start <= LONGEST_PREFIX) {
      return (conversion){(int)(at - start), *at};
    }
  }
  return (conversion){0};
}

bool tn_format_fits(const tn_ir *ir, const tn_ir_statement *statement) {
  int used = 0;
  for (const char *at = strchr(ir->texts + statement->detail, '%'); at; at = strchr(at, '%')) {
    conversion next = parse(at);
    at += next.prefix_length + 1;
    if (next.letter == '%') continue;
    if (!next.letter || used == statement->operand_count) return false;
    if (tn_ir_operand_variable(ir, statement, used++)->dtype == TN_BOOL && !strchr("sq", next.letter)) return false;
  }
  return true;
}

/* What `tostring` gives. */
static tn_text plain_text(tn_word value, tn_dtype type) {
  tn_text plain;
  if (type == TN_BOOL) {
    snprintf(plain.text, sizeof plain.text, "%s", value.integer ? "true" : "false");
  } else if (!tn_ir_is_float(type)) {
    snprintf(plain.text, sizeof plain.text, "%ld", value.integer);
  } else {
    size_t length = (size_t)snprintf(plain.text, sizeof plain.text, "%.14g", value.real);
    if (strspn(plain.text, "-0123456789") == length) memcpy(plain.text + length, ".0", sizeof ".0");
  }
  return plain;
}

/* What `%q` gives: a literal that reads back as the same value. */
static tn_text literal_text(tn_word value, tn_dtype type) {
  if (!tn_ir_is_float(type)) {
    return value.integer == INT64_MIN ? (tn_text){"0x8000000000000000"} : plain_text(value, type);
  }
  if (isnan(value.real)) return (tn_text){"(0/0)"};
  if (isinf(value.real)) return value.real > 0 ? (tn_text){"1e9999"} : (tn_text){"-1e9999"};
  tn_text literal;
  snprintf(literal.text, sizeof literal.text, "%a", value.real);
  return literal;
}

/* Gives false if the conversion needs an integer, and the value is a float that equals none. */
static bool convert(char *item, const char *start, conversion how, tn_word value, tn_dtype type) {
  char format[LONGEST_PREFIX + 3];
  bool is_float = tn_ir_is_float(type), is_long = strchr("dioxX", how.letter);
  snprintf(format, sizeof format, "%.*s%s%c", how.prefix_length, start, is_long ? "l" : "",
           how.letter == 'q' ? 's' : how.letter);
  if (how.letter == 's' || how.letter == 'q') {
    snprintf(item, LONGEST_ITEM, format, (how.letter == 's' ? plain_text : literal_text)(value, type).text);
  } else if (is_long || how.letter == 'c') {
    if (is_float && !(value.real >= -0x1p63 && value.real < 0x1p63 && value.real == floor(value.real))) return false;
    int64_t integer = is_float ? (int64_t)value.real : value.integer;
    if (is_long) snprintf(item, LONGEST_ITEM, format, integer);
    else snprintf(item, LONGEST_ITEM, format, (int)integer);
  } else {
    snprintf(item, LONGEST_ITEM, format, is_float ? value.real : (double)value.integer);
  }
  return true;
}

void tn_format_failure(const tn_ir *ir, const tn_ir_statement *statement, const tn_word *operands, tn_error *error) {
  size_t length = 0, room = sizeof error->message - 1;
  int used = 0;
  for (const char *at = ir->texts + statement->detail; *at && length < room; at++) {
    char item[LONGEST_ITEM];
    conversion next = *at == '%' ? parse(at) : (conversion){0};
    if (!next.letter || next.letter == '%') {
      error->message[length++] = *at;
    } else if (convert(item, at, next, operands[used], tn_ir_operand_variable(ir, statement, used)->dtype)) {
      for (const char *from = item; *from && length < room; from++) error->message[length++] = *from;
      used++;
    } else {
      tn_describe(error, "bad argument #%d to 'format' (number has no integer representation)", used + 2);
      return;
    }
    at += next.prefix_length;
  }
  error->message[length] = '\0';
}
