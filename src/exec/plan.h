/* A plan is a compiled graph: a list of steps whose operands are views of numbered buffers. A step calls a primitive,
   runs a tile program, or is control flow that holds further plans. Running a plan infers no shapes and runs no Lua.
   Once its context is warm, it takes memory only from the heap's cache. Every step is checked as it is added, so no
   plan reaches outside its buffers. */
#ifndef TN_EXEC_PLAN_H
#define TN_EXEC_PLAN_H

#include "exec/primitive.h"
#include "exec/program.h"

/* Buffer 0 is the arena. The inputs follow, and then the outputs. */
enum { TN_ARENA_BUFFER };

typedef struct {
  tn_tensor tensor; /* its data and storage are set at each replay */
  int buffer;
  int64_t offset; /* in bytes from the buffer's first element */
} tn_buffer_view;

typedef struct tn_step tn_step;
typedef struct tn_plan tn_plan;

typedef enum {
  TN_RUN,
  TN_RUN_TIMED,
  TN_WARM_UP, /* run each step at least once, on every path, only so that it asks for its memory */
} tn_run_mode;

typedef struct tn_plan_walker tn_plan_walker;

typedef struct {
  /* Whether the step can run on its views without reaching outside them, or writing to one that it only reads. */
  bool (*fits)(tn_context *context, const tn_step *step);

  /* The step's views are bound when this is called. */
  tn_status (*run)(tn_context *context, tn_step *step, tn_run_mode mode);

  /* Shows all of the step's `state` to a walker: see exec/plan_walk.h. NULL for a kind that has no state. */
  void (*walk)(tn_step *step, tn_plan_walker *walker);
} tn_step_kind;

extern const tn_step_kind tn_primitive_step, tn_program_step;

enum { TN_MAX_NESTED_PLANS = 2 };

struct tn_step {
  const tn_step_kind *kind;
  const tn_plan *owner;
  tn_step *next;                 /* in the same plan */
  tn_step *following;            /* in a walk that also visits the steps of nested plans, each after its holder */
  int view_count, written_count; /* the written views come first */
  tn_buffer_view *views;
  double seconds; /* in the last timed run of the outermost plan */
  int64_t runs;   /* likewise */

  const tn_primitive *primitive;
  tn_value args[TN_MAX_ARGUMENTS];

  tn_program *program;
  tn_tensor extent; /* has the shape that the program runs over */

  int plan_count;
  tn_plan *plans[TN_MAX_NESTED_PLANS];

  void *state; /* what any other kind needs */
};

typedef struct {
  tn_tensor declared;     /* with its device. The arena and the outputs are on one, where all the steps run. */
  const tn_tensor *bound; /* what to use in the next replay */
  const tn_step *first_writer;
  int uses;
} tn_buffer;

/* Starts zeroed, and must not move once it has steps. */
struct tn_plan {
  int input_count, output_count;
  tn_buffer *buffers;
  tn_step *first, *last;
  tn_step *last_following;
  struct tn_plan_block *blocks;
};

/* The caller then sets each input's and output's `declared`. */
tn_status tn_plan_open(tn_plan *plan, int input_count, int output_count, int64_t arena_bytes, tn_error *error);
void tn_plan_close(tn_plan *plan);

/* Gives zeroed memory that lasts as long as the plan, or NULL. */
void *tn_plan_allocate(tn_plan *plan, size_t bytes);

/* Moves `inner` and its memory into `plan`, for a step to hold, and leaves `inner` closed. Gives NULL if out of memory.
 */
tn_plan *tn_plan_adopt(tn_plan *plan, tn_plan *inner);

/* Checks a step whose memory came from tn_plan_allocate, and appends it. */
tn_status tn_plan_append(tn_context *context, tn_plan *plan, tn_step *step);

static inline tn_buffer *tn_plan_output(const tn_plan *plan, int output) {
  return &plan->buffers[1 + plan->input_count + output];
}

/* With the inputs bound: whether `target`, which has the output's shape and dtype, may be bound in its place. */
bool tn_plan_can_fill(tn_plan *plan, int output, const tn_tensor *target);

/* Inputs must be bound to tensors that are laid out as declared. TN_WARM_UP is for a plan that has no outputs. It
   advances no generator, and if a step refuses its values, it goes on with the next and gives TN_INVALID at the end. */
tn_status tn_plan_run(tn_context *context, tn_plan *plan, tn_run_mode mode);

/* The same for a nested plan, whose holder has bound its arena too. */
tn_status tn_plan_run_nested(tn_context *context, const tn_plan *plan, tn_run_mode mode);

#endif
