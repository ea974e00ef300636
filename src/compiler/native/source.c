#include "compiler/native/source.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct {
  tn_compilation *compilation;
  char *text; /* NULL while measuring */
  size_t length, room;
  const void **links; /* the addresses that the function needs */
  int link_count;
} writer;

static const char *const operation_names[] = {
#define OPERATION(name, result, operands, expression) #name,
#include "compiler/operations.def"
#undef OPERATION
};

static const char operations[] =
#define OPERATION(name, result, operands, expression) \
  "OPERATION(" #name ", " #result ", " #operands ", " #expression ")\n"
#include "compiler/operations.def"
#undef OPERATION
    ;

static const char *const packed_names[] = {
#define PACKED(name, expression) #name,
#include "compiler/packed.def"
#undef PACKED
};

static const char packed_operations[] =
#define PACKED(name, expression) "PACKED(" #name ", " #expression ")\n"
#include "compiler/packed.def"
#undef PACKED
    ;

__attribute__((format(printf, 2, 3))) static void put(writer *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  w->length +=
      (size_t)vsnprintf(w->text ? w->text + w->length : NULL, w->text ? w->room - w->length : 0, format, arguments);
  va_end(arguments);
}

static void put_link(writer *w, const void *address) {
  w->links[w->link_count] = address;
  put(w, "links[%d]", w->link_count++);
}

static const char *type_of(const tn_node *value) {
  if (tn_is_packed(value)) return "packed";
  if (value->is_vector) return tn_is_float_node(value) ? "reals" : "integers";
  return tn_is_float_node(value) ? "real" : "integer";
}

static void put_value(writer *w, const tn_node *value) {
  if (!tn_is_constant(value)) {
    put(w, "v%d", value->number);
  } else if (value->constant.pointer == &w->compilation->kernel->nowhere && !value->is_vector &&
             !tn_is_float_node(value)) {
    put(w, "(integer)");
    put_link(w, value->constant.pointer);
  } else {
    put(w, "constant_%s(0x%lxu)", type_of(value), (uint64_t)value->constant.integer);
  }
}

/* Writes the operands from `first` up to `end`, with commas between them. */
static void put_operands(writer *w, const tn_node *node, int first, int end, bool as_words) {
  for (int k = first; k < end; k++) {
    put(w, "%s%s", k > first ? ", " : "", as_words ? "WORD(" : "");
    put_value(w, node->operands[k]);
    if (as_words) put(w, ")");
  }
}

static void put_condition(writer *w, const tn_node *node) {
  static const char *const names[] = {"EQUAL", "LESS", "AT_MOST", "BELOW"};
  bool is_vector = node->operands[0]->is_vector || tn_is_packed(node);
  put(w, "%s%s%s(", node->condition & 1 ? is_vector ? "~" : "!" : "", node->operands[0]->is_vector ? "VECTOR_" : "",
      names[node->condition / 2]);
  put_operands(w, node, 0, 2, false);
  put(w, ")");
}

static void put_address(writer *w, const tn_node *node) {
  put(w, "ADDRESS(%d, %ld, ", node->scale, node->offset);
  put_operands(w, node, 0, 2, false);
  put(w, ")");
}

static void put_access(writer *w, const tn_node *node) {
  bool is_store = node->op == TN_NODE_STORE, is_vector = (is_store ? node->operands[2] : node)->is_vector;
  const char *form = is_vector                    ? "_vector"
                     : !tn_involves_packed(node)  ? ""
                     : node->count > 2 + is_store ? "_lanes"
                                                  : "_packed";
  put(w, "%s%s_%s(", is_store ? "store" : "load", form, tn_dtype_name(node->dtype));
  put_address(w, node);
  if (node->count > 2) put(w, ", ");
  put_operands(w, node, 2, node->count, false);
  put(w, ")");
}

/* A macro that takes an address, perhaps a number, and then the node's operands. */
static void put_linked(writer *w, const char *macro, const void *address, const tn_node *node) {
  put(w, "%s(", macro);
  put_link(w, address);
  if (node->op == TN_NODE_POLL || node->op == TN_NODE_CHECK_STACK) put(w, ", %ld", node->offset);
  if (node->count > 0) put(w, ", ");
  put_operands(w, node, 0, node->count, node->op == TN_NODE_SERVICE);
  put(w, ")");
}

static void put_macro(writer *w, const char *prefix, const char *name, const tn_node *node) {
  put(w, "%s%s(", prefix, name);
  put_operands(w, node, 0, node->count, node->op < TN_NODE_COMPARE && !node->is_vector);
  put(w, ")");
}

static void put_expression(writer *w, const tn_node *node) {
  switch (node->op) {
  case TN_NODE_COMPARE:
    put(w, tn_is_packed(node) ? "(packed)" : "1 & ");
    put_condition(w, node);
    break;
  case TN_NODE_SELECT:
    put(w, tn_is_packed(node) ? "choose(" : node->is_vector ? "VECTOR_SELECT(" : "SELECT(");
    put_condition(w, node);
    put(w, ", ");
    put_operands(w, node, 2, 4, false);
    put(w, ")");
    break;
  case TN_NODE_CALL: {
    const char *macro = !tn_is_float_node(node) ? "CALL_ON_INTEGERS" : node->count == 1 ? "CALL_UNARY" : "CALL_BINARY";
    put_linked(w, macro, (const void *)node->function, node);
    break;
  }
  case TN_NODE_BROADCAST: put_macro(w, "broadcast_", type_of(node), node); break;
  case TN_NODE_PACK: put_macro(w, "pack_", type_of(node), node); break;
  case TN_NODE_LANE:
    put_value(w, node->operands[0]);
    put(w, "[%ld]", node->offset);
    break;
  case TN_NODE_PACKED:
    put(w, "packed_%s(", packed_names[node->offset]);
    put_operands(w, node, 0, node->count, false);
    for (int k = node->count; k < 3; k++) put(w, ", (packed){0}");
    put(w, ")");
    break;
  case TN_NODE_SPLAT: put_macro(w, "", "repeat", node); break;
  case TN_NODE_FIRST_LANE: put_macro(w, "", "first_lane", node); break;
  case TN_NODE_LANES_BELOW: put_macro(w, "", "lanes_below", node); break;
  case TN_NODE_WORKER: put(w, "(integer)worker"); break;
  case TN_NODE_LOAD:
  case TN_NODE_STORE: put_access(w, node); break;
  case TN_NODE_PREFETCH:
    put(w, "__builtin_prefetch(");
    put_address(w, node);
    put(w, ")");
    break;
  case TN_NODE_MOVE: put_value(w, node->operands[0]); break;
  case TN_NODE_CHECK_INDEX: put_linked(w, "CHECK_INDEX", node->site, node); break;
  case TN_NODE_CHECK_STACK: put_linked(w, "CHECK_STACK", node->site, node); break;
  case TN_NODE_STACK_ROOM: put_linked(w, "STACK_ROOM", node->site, node); break;
  case TN_NODE_POLL: put_linked(w, "POLL", node->site, node); break;
  case TN_NODE_SERVICE:
    put_linked(w, "SERVE", node->site, node);
    if (node->value_class != TN_NO_VALUE) put(w, ".%s", type_of(node));
    break;
  case TN_NODE_BRANCH:
    put(w, "if (%s(%s(", node->target->is_cold ? "RARELY" : "", node->operands[0]->is_vector ? "ANY" : "");
    put_condition(w, node);
    put(w, "))) goto label%d", node->target->number);
    break;
  case TN_NODE_JUMP: put(w, "goto label%d", node->target->number); break;
  case TN_NODE_RETURN: put(w, "RETURN"); break;
  default: put_macro(w, node->is_vector ? "VECTOR_" : "", operation_names[node->op], node); break;
  }
}

static void put_function(writer *w, tn_lowered *code, int number) {
  w->links = (const void **)code->function->data;
  w->link_count = 0;
  put(w, "\nFUNCTION(function%d) {\n  BEGIN;\n", number);
  int count = 0;
  TN_FOR_NODES(node, code) {
    node->number = count++;
    if (node->op == TN_NODE_MOVE) node->target->number = -1;
  }
  TN_FOR_NODES(node, code) {
    tn_node *value = tn_assigned_by(node);
    if (value && value->number < 0) value->number = node->number;
    if (value && value->number == node->number) put(w, "  %s v%d;\n", type_of(value), value->number);
  }
  TN_FOR_NODES(node, code) {
    if (node->op == TN_NODE_LABEL) {
      put(w, "label%d:\n", node->number);
      continue;
    }
    put(w, "  ");
    if (tn_assigned_by(node)) put(w, "v%d = ", tn_assigned_by(node)->number);
    put_expression(w, node);
    put(w, ";\n");
  }
  put(w, "}\n");
}

static void put_kernel(writer *w) {
  put(w, "enum { WORKER_STATUS = %zu, WORKER_FUEL = %zu, FUNCTION_DATA = %zu, SITE_SERVE = %zu };\n",
      offsetof(tn_worker, status), offsetof(tn_worker, fuel), offsetof(tn_function, data), offsetof(tn_site, serve));
  put(w, "enum { BUFFER_DATA = %zu, BUFFER_LIMIT = %zu };\n%s", offsetof(tn_kept_buffer, data),
      offsetof(tn_kept_buffer, limit), operations);
  put(w, "#ifdef PACKED\n%s#endif\n", packed_operations);
  int number = 0;
  for (tn_lowered *code = w->compilation->functions; code; code = code->next) put_function(w, code, number++);
}

void tn_emit_source(tn_compilation *compilation) {
  tn_kernel *kernel = compilation->kernel;
  for (tn_lowered *code = compilation->functions; code; code = code->next) {
    tn_lay_out(compilation, code);
    size_t links = 0;
    TN_FOR_NODES(node, code) {
      links += node->site || node->op == TN_NODE_CALL;
      for (int k = 0; k < node->count; k++) links += tn_is_integer(node->operands[k], (intptr_t)&kernel->nowhere);
    }
    code->function->data = tn_permanent(compilation, links, sizeof(void *));
    code->function->next = code->next ? code->next->function : NULL;
  }
  writer w = {.compilation = compilation};
  put_kernel(&w);
  w = (writer){.compilation = compilation, .text = tn_permanent(compilation, w.length + 1, 1), .room = w.length + 1};
  put_kernel(&w);
  kernel->source = w.text;
  kernel->functions = compilation->functions->function;
}
