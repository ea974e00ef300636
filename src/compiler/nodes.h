/* Lowered code: what every CPU target starts from. It knows no tensors and no structure. A function is a list of nodes
   on 64-bit integers and doubles, with labels and branches.

   A node is also the value that it computes, and only a phi is assigned more than once: by a move on each edge into
   the place where its values meet. Constants and phis are in no list. */
#ifndef TN_COMPILER_NODES_H
#define TN_COMPILER_NODES_H

#include <setjmp.h>

#include "compiler/runtime.h"

/* A vector holds 64-bit values, for loops that keep Lua's numbers. A packed value is for fused passes. */
#ifdef __aarch64__
enum { TN_VECTOR_LANES = 2 };
#else
enum { TN_VECTOR_LANES = 4 };
#endif
enum { TN_WIDEST_PACKED_BYTES = 64 };

typedef enum {
#define PACKED(name, expression) TN_PACKED_##name,
#include "compiler/packed.def"
#undef PACKED
} tn_packed_op;

/* The comments name the operands. */
typedef enum {
#define OPERATION(name, result, operands, expression) TN_NODE_##name,
#include "compiler/operations.def"
#undef OPERATION
  TN_NODE_COMPARE,     /* a, b. It gives 0 or 1, or for packed floats a packed truth. */
  TN_NODE_SELECT,      /* a, b, the result if they meet the condition, the result if not */
  TN_NODE_CALL,        /* one or two doubles, or two integers, for a C function with no effect */
  TN_NODE_BROADCAST,   /* a scalar */
  TN_NODE_PACK,        /* a scalar for each lane */
  TN_NODE_LANE,        /* a vector; `offset` is the lane */
  TN_NODE_PACKED,      /* those of the op of packed.def that `offset` is */
  TN_NODE_SPLAT,       /* a double, for each lane of a packed float */
  TN_NODE_FIRST_LANE,  /* a packed float; it gives a double */
  TN_NODE_LANES_BELOW, /* a count of lanes; it gives the packed truth of the first so many */
  TN_NODE_CONSTANT,
  TN_NODE_PHI,
  TN_NODE_WORKER,
  /* A float32 is widened, and a vector's lanes are adjacent elements. A packed load or store may end with a count of
     lanes, and then touches only so many elements. */
  TN_NODE_LOAD, /* base, index */
  TN_NODE_MOVE, /* what the phi `target` gets */

  /* The rest have effects. */
  TN_NODE_STORE,       /* base, index, value */
  TN_NODE_PREFETCH,    /* base, index. Only packed loops have it, and its address may be any at all. */
  TN_NODE_CHECK_INDEX, /* index, size. It gives the index counted from the start, or fails at its site. */
  TN_NODE_CHECK_STACK, /* top, buffer. It fails at its site unless `offset` bytes lie below the top. */
  TN_NODE_STACK_ROOM,  /* top, buffer. It gives the top, and calls its site if the stack is full. */
  TN_NODE_POLL,        /* It spends `offset` of the fuel, and calls its site if that runs out. */
  TN_NODE_SERVICE,     /* those of its site's service */
  TN_NODE_LABEL,
  TN_NODE_BRANCH, /* a, b. It goes to `target` if they meet the condition, in any lane for vectors. */
  TN_NODE_JUMP,
  TN_NODE_RETURN,
} tn_node_op;

/* Flipping the lowest bit negates a condition, for NaNs too. BELOW is for unsigned integers. */
typedef enum {
  TN_EQUAL,
  TN_NOT_EQUAL,
  TN_LESS,
  TN_NOT_LESS,
  TN_AT_MOST,
  TN_NOT_AT_MOST,
  TN_BELOW,
  TN_NOT_BELOW,
  TN_CONDITION_COUNT
} tn_condition;

typedef enum { TN_NO_VALUE, TN_INTEGER_VALUE, TN_FLOAT_VALUE, TN_PACKED_VALUE } tn_value_class;

typedef struct tn_node tn_node;

struct tn_node {
  uint8_t op, value_class;
  bool is_vector;
  uint8_t condition;
  uint8_t dtype, scale;            /* of a load or store, whose address is base + index * scale + offset */
  bool is_cold;                    /* of a label: its block seldom runs */
  bool is_loop, is_innermost_loop; /* of a label: it starts one */
  bool is_marked;                  /* for whichever pass is running */
  int count;
  tn_node **operands;
  union {
    tn_word constant; /* in every lane of a vector, or every two of a packed value */
    int64_t offset;
    void (*function)(void);
  };
  tn_node *target;
  const tn_site *site;
  tn_node *previous, *next;
  double frequency; /* of a label: a guess at how often its block runs */

  /* For building. */
  int depth;              /* how many loops it varies in */
  int64_t epoch;          /* of a load: which state of memory it reads */
  struct tn_scope *scope; /* where it may be reused */
  tn_node *same_hash;
  struct tn_scope *true_in; /* of a truth: where a branch has shown that it holds */
  bool is_truth;            /* an AND or an OR of values that are 0 or 1 */
  tn_node *bound;           /* if it is known to be from 0 to bound - 1 */
  const tn_node *region;    /* of an address or an access: memory of two different regions never overlaps */
  struct tn_forms *forms;   /* in a vector loop */

  /* For the targets. */
  int number;
  tn_node *reader;       /* the label of the one block that reads it; itself if there are several */
  tn_node *earlier_move; /* of a phi or a move: a chain of the phi's moves */
  struct tn_lifetime *lifetime;
  uint64_t live_registers, live_vectors; /* of a call: those that hold values across it, and that are wide */
};

typedef struct tn_lowered {
  struct tn_lowered *next;
  tn_function *function;
  tn_node ends; /* the list is a ring through this */
  int node_count;
  struct tn_lifetime *lifetimes;
  int spilled_words, entry; /* for machine code */
} tn_lowered;

#define TN_FOR_NODES(node, code) for (tn_node *node = (code)->ends.next; node != &(code)->ends; node = node->next)

/* The state of one tn_kernel_compile. A pass that runs out of memory or time returns straight to that call, which
   frees all that the passes made. */
typedef struct {
  tn_context *context;
  tn_kernel *kernel;
  tn_arena_list temporary;
  int64_t charged; /* to the heap, so that the memory limit covers compiling */
  int64_t steps;
  bool has_vectors;
  int packed_bytes; /* 0 if the target has no packed values */
  tn_lowered *functions;
  tn_status status;
  jmp_buf on_failure;
} tn_compilation;

/* Both give zeroed memory: for the compilation, and for as long as the kernel lasts. */
__attribute__((returns_nonnull)) void *tn_temporary(tn_compilation *compilation, size_t count, size_t size);
__attribute__((returns_nonnull)) void *tn_permanent(tn_compilation *compilation, size_t count, size_t size);

/* Counts work, so that a pass obeys the host's limits and takes a bounded time on any program. */
void tn_count_steps(tn_compilation *compilation, int64_t steps);

/* Lowers the kernel's program to `functions`. */
void tn_lower(tn_compilation *compilation);

/* Removes what has no effect, and moves cold blocks to the end. */
void tn_lay_out(tn_compilation *compilation, tn_lowered *code);

/* Removes the moves that `lifetime` makes needless, and the jumps that are needless then. */
void tn_straighten(tn_lowered *code);

static inline void tn_insert_node(tn_node *node, tn_node *before) {
  node->previous = before->previous;
  node->next = before;
  before->previous = node->previous->next = node;
}

/* The node keeps its own links, so a walk can go on from it. */
static inline void tn_remove_node(tn_node *node) {
  node->previous->next = node->next;
  node->next->previous = node->previous;
}

static inline bool tn_is_constant(const tn_node *node) { return node->op == TN_NODE_CONSTANT; }
static inline bool tn_is_float_node(const tn_node *node) { return node->value_class == TN_FLOAT_VALUE; }
static inline bool tn_is_packed(const tn_node *node) { return node->value_class == TN_PACKED_VALUE; }
static inline bool tn_is_pure_node(const tn_node *node) { return node->op < TN_NODE_CONSTANT; }

static inline bool tn_is_integer(const tn_node *node, int64_t value) {
  return tn_is_constant(node) && node->value_class == TN_INTEGER_VALUE && node->constant.integer == value;
}

/* Whether a node gives a packed value, or takes one. */
static inline bool tn_involves_packed(const tn_node *node) {
  if (node->op == TN_NODE_STORE) return tn_is_packed(node->operands[2]);
  return tn_is_packed(node) || (node->count > 0 && tn_is_packed(node->operands[0]));
}

/* The value that a node assigns, or NULL. */
static inline tn_node *tn_assigned_by(tn_node *node) {
  return node->op == TN_NODE_MOVE ? node->target : node->value_class != TN_NO_VALUE ? node : NULL;
}

static inline int64_t tn_lua_shift(int64_t value, int64_t left) {
  if ((uint64_t)left < 64) return (int64_t)((uint64_t)value << left);
  return (uint64_t)-left < 64 ? (int64_t)((uint64_t)value >> -left) : 0;
}

static inline int64_t tn_lua_shift_right(int64_t value, int64_t right) { return tn_lua_shift(value, -right); }
static inline double tn_lua_min(double a, double b) { return b < a ? b : a; }
static inline double tn_lua_max(double a, double b) { return a < b ? b : a; }

static inline int64_t tn_saturate(double value) {
  if (value > -0x1p63 && value < 0x1p63) return (int64_t)value;
  return value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}

static inline double tn_mul_or_zero(double a, double b) {
  double product = a * b;
  return product != product && (a == 0 || b == 0) ? 0 : product;
}

static inline bool tn_meets(tn_condition condition, bool are_floats, tn_word a, tn_word b) {
  bool is_negated = condition & 1;
  switch (condition - is_negated) {
  case TN_EQUAL: return (are_floats ? a.real == b.real : a.integer == b.integer) != is_negated;
  case TN_LESS: return (are_floats ? a.real < b.real : a.integer < b.integer) != is_negated;
  case TN_AT_MOST: return (are_floats ? a.real <= b.real : a.integer <= b.integer) != is_negated;
  default: return ((uint64_t)a.integer < (uint64_t)b.integer) != is_negated;
  }
}

#endif
