/* Runs a tile program. An operand whose part of a tile is dense is used where it lies; any other is staged through a
   scratch tile. */
#include "core/pool.h"
#include "prims/elementwise.h"

enum {
  STACK_SCRATCH = 32 << 10, /* more than any single op needs, so that only fused programs use the workspace */
  CACHE_BUDGET = 16 << 10,  /* for the tiles of one pass, which should stay in the first-level cache */
  SMALLEST_TILE = 256,
  LARGEST_TILE = 8192,
  CACHE_LINE = 64,
  WORK_PER_TASK = 16 << 10, /* in elements times loops */
  TASKS_PER_THREAD = 8,
  MOST_MERGED_TASKS = 32, /* the host can stop the work only between tasks */
  NOT_STAGED = -1,
};

typedef struct {
  const tn_program *program;
  const tn_tensor *const *operands;
  tn_space space;
  int16_t register_of[TN_MAX_OPERANDS];
  bool direct[TN_MAX_OPERANDS];
  int16_t home[TN_MAX_REGISTERS]; /* a register's scratch tile, or NOT_STAGED */
  int64_t tile_bytes, scratch_bytes;
  int64_t tiles, tiles_per_task;
  char *workspace;
  char *uniform_tiles; /* filled once, and read by every thread */
  int uniform_count;
} execution;

static const tn_instruction *instruction_for(const execution *run, int operand) {
  return &run->program->code[run->register_of[operand]];
}

/* Makes a transposed operand's dense dim the rows, if there is one, so that each line fetched is used whole. */
static bool arrange_for_transposes(execution *run) {
  tn_space *space = &run->space;
  for (int operand = 0; operand < space->operand_count; operand++) {
    if (tn_abs(space->strides[0][operand]) < CACHE_LINE) continue;
    for (int d = 1; d < space->ndim; d++) {
      if (tn_abs(space->strides[d][operand]) != tn_dtype_size(run->operands[operand]->dtype)) continue;
      tn_space_use_as_rows(space, d);
      return true;
    }
  }
  return false;
}

static void avoid_tiny_tiles(tn_space *space) {
  int longest = 1;
  for (int d = 2; d < space->ndim; d++) longest = space->shape[d] > space->shape[longest] ? d : longest;
  if (space->shape[0] * space->shape[1] < SMALLEST_TILE / 4) tn_space_use_as_rows(space, longest);
}

static bool is_dense_in_tile(const execution *run, int operand) {
  const tn_space *space = &run->space;
  const tn_instruction *instruction = instruction_for(run, operand);
  int64_t size = tn_dtype_size(instruction->dtype);
  int64_t columns = instruction->width == TN_PER_ROW ? 1 : space->tile_columns;
  return instruction->width != TN_UNIFORM && tn_is_aligned(run->operands[operand]) &&
         (columns == 1 || space->strides[0][operand] == size) &&
         (space->tile_rows == 1 || (space->strides[1][operand] == columns * size &&
                                    (instruction->width == TN_PER_ROW || columns == space->shape[0])));
}

/* An output is computed where it lies unless that would overwrite an input that is still to be read. */
static bool may_write_directly(const execution *run, int output) {
  int produced = run->register_of[output];
  if (run->program->code[produced].opcode == TN_LOAD) return false;
  for (int other = 0; other < run->space.operand_count; other++) {
    if (other < output && run->register_of[other] == produced) return false;
    bool is_input = other >= run->program->output_count && run->register_of[other] >= 0;
    if (is_input && run->operands[other]->data == run->operands[output]->data &&
        instruction_for(run, other)->last_use > produced) {
      return false;
    }
  }
  return true;
}

/* Decides what is staged for the present tile shape, and gives the number of scratch tiles. */
static int place_registers(execution *run) {
  const tn_program *program = run->program;
  for (int i = 0; i < program->count; i++) run->home[i] = 0;
  for (int operand = 0; operand < run->space.operand_count; operand++) {
    run->direct[operand] = false;
    if (run->register_of[operand] < 0 || !is_dense_in_tile(run, operand)) continue;
    /* An input that is stored as it is could be overwritten by another output first. */
    bool is_passed_on = program->output_count > 1 && instruction_for(run, operand)->last_use == TN_MAX_REGISTERS;
    run->direct[operand] = operand < program->output_count ? may_write_directly(run, operand) : !is_passed_on;
    if (run->direct[operand]) run->home[run->register_of[operand]] = NOT_STAGED;
  }
  int count = 0;
  for (int i = 0; i < program->count; i++) {
    if (program->code[i].opcode == TN_UNUSED || program->code[i].slot == TN_NO_TILE) run->home[i] = NOT_STAGED;
    if (run->home[i] == NOT_STAGED || program->code[i].slot == TN_OWN_TILE) continue;
    run->home[i] = program->code[i].slot;
    count = (int)tn_max(count, run->home[i] + 1);
  }
  run->uniform_count = 0;
  for (int i = 0; i < program->count; i++) {
    if (run->home[i] == NOT_STAGED || program->code[i].slot != TN_OWN_TILE) continue;
    run->home[i] = (int16_t)(program->code[i].width == TN_UNIFORM ? run->uniform_count++ : count++);
  }
  return count + run->uniform_count;
}

static int64_t largest_element(const tn_program *program) {
  int64_t size = 1;
  for (int i = 0; i < program->count; i++) size = tn_max(size, tn_dtype_size(program->code[i].dtype));
  return size;
}

static void cut_tiles(execution *run, int64_t elements, bool transposing) {
  tn_space *space = &run->space;
  if (run->program->by_rows) {
    tn_space_cut(space, tn_max(elements, space->shape[0] * (transposing ? 16 : 1)), space->shape[0]);
  } else {
    tn_space_cut(space, elements,
                 transposing ? elements / tn_min(space->shape[1], elements >= 2048 ? 64 : 16) : elements);
  }
}

static void plan_tiles(execution *run) {
  bool transposing = arrange_for_transposes(run);
  if (!transposing) avoid_tiny_tiles(&run->space);
  int64_t size = largest_element(run->program), elements = LARGEST_TILE;
  cut_tiles(run, elements, transposing);
  int staged = place_registers(run);
  /* What is staged depends on the tile's shape, and the tile's size on what is staged. */
  while (elements > SMALLEST_TILE && staged * size * run->space.tile_rows * run->space.tile_columns > CACHE_BUDGET) {
    do {
      elements /= 2;
    } while (elements > SMALLEST_TILE && staged * size * elements > CACHE_BUDGET);
    cut_tiles(run, elements, transposing);
    staged = place_registers(run);
  }
  /* The extra line keeps the tiles out of one another's cache sets. */
  run->tile_bytes = tn_round_up(size * run->space.tile_rows * run->space.tile_columns, CACHE_LINE) + CACHE_LINE;
  run->scratch_bytes = (staged - run->uniform_count) * run->tile_bytes;
}

static inline void execute(const tn_instruction *instruction, char *const *registers, char *out, int64_t rows,
                           int64_t columns) {
  const int16_t *in = instruction->inputs;
  if (instruction->opcode == TN_REDUCE) {
    instruction->reduce(out, registers[in[0]], rows, columns, columns);
  } else if (instruction->opcode == TN_SPREAD) {
    int64_t size = tn_dtype_size(instruction->dtype);
    tn_move_block((tn_block){out, columns * size, size}, (tn_block){registers[in[0]], size, 0}, rows, columns, size);
  } else {
    int64_t count = instruction->width == TN_PER_ROW ? rows : rows * columns;
    instruction->loop(out, registers[in[0]], registers[in[1]], registers[in[2]], registers[in[3]], count);
  }
}

static void fill_uniform_tiles(const execution *run) {
  const tn_program *program = run->program;
  int64_t elements = run->space.tile_rows * run->space.tile_columns;
  char *registers[TN_MAX_REGISTERS];
  registers[0] = NULL;
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    if (instruction->opcode == TN_UNUSED || instruction->width != TN_UNIFORM) continue;
    _Alignas(TN_LARGEST_ELEMENT) char computed[TN_LARGEST_ELEMENT];
    char *element = computed;
    if (instruction->opcode == TN_LOAD) element = run->operands[program->output_count + instruction->detail]->data;
    else if (instruction->opcode == TN_CONSTANT) element = (char *)program->constants[instruction->detail];
    else execute(instruction, registers, computed, 1, 1);
    registers[i] = run->uniform_tiles + run->home[i] * run->tile_bytes;
    int64_t size = tn_dtype_size(instruction->dtype);
    tn_move_block((tn_block){registers[i], 0, size}, (tn_block){element, 0, 0}, 1, elements, size);
  }
}

/* Lists in `steps` the instructions to run on each tile. */
static int prepare_registers(const execution *run, char *scratch, char **registers, int16_t *steps) {
  const tn_program *program = run->program;
  int step_count = 0;
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    bool is_uniform = instruction->width == TN_UNIFORM;
    char *tiles = is_uniform ? run->uniform_tiles : scratch;
    registers[i] = run->home[i] == NOT_STAGED ? NULL : tiles + run->home[i] * run->tile_bytes;
    if (!is_uniform && instruction->opcode != TN_LOAD && !program->generated) steps[step_count++] = (int16_t)i;
  }
  return step_count;
}

static inline void stage(const execution *run, const tn_tile *tile, int operand, tn_block memory, char *scratch) {
  const tn_instruction *instruction = instruction_for(run, operand);
  int64_t size = tn_dtype_size(instruction->dtype), columns = instruction->width == TN_PER_ROW ? 1 : tile->columns;
  tn_block dense = {scratch, columns * size, size};
  if (operand < run->program->output_count) tn_move_block(memory, dense, tile->rows, columns, size);
  else tn_move_block(dense, memory, tile->rows, columns, size);
}

/* Whether an output and the next fill the even and the odd places of one run, as the parts of pairs do. */
static inline bool alternates_with_next(const execution *run, int output) {
  const tn_space *space = &run->space;
  int next = output + 1;
  int64_t size = tn_dtype_size(run->operands[output]->dtype);
  if (next == run->program->output_count || run->operands[next]->data != run->operands[output]->data + size)
    return false;
  bool alternates = space->strides[0][output] == 2 * size && run->operands[next]->dtype == run->operands[output]->dtype;
  for (int d = 0; d < space->ndim; d++) alternates &= space->strides[d][next] == space->strides[d][output];
  return alternates && !run->direct[next] && instruction_for(run, output)->width == TN_PER_ELEMENT &&
         instruction_for(run, next)->width == TN_PER_ELEMENT;
}

static inline void store_staged_outputs(const execution *run, const tn_tile *tile, char *const *registers) {
  for (int output = 0; output < run->program->output_count; output++) {
    if (run->direct[output]) continue;
    tn_block memory = tn_tile_block(&run->space, tile, output, run->operands[output]->data);
    char *staged = registers[run->register_of[output]];
    if (alternates_with_next(run, output)) {
      int64_t size = tn_dtype_size(run->operands[output++]->dtype);
      TN_ACTIVE_BUILD(tn_move)->interleave(&memory, staged, registers[run->register_of[output]], tile->rows,
                                           tile->columns, size);
    } else {
      stage(run, tile, output, memory, staged);
    }
  }
}

static void run_tiles(void *job, int64_t task, int worker) {
  const execution *run = job;
  const tn_program *program = run->program;
  const tn_space *space = &run->space;
  _Alignas(CACHE_LINE) char stack_scratch[STACK_SCRATCH];
  char *registers[TN_MAX_REGISTERS];
  int16_t steps[TN_MAX_REGISTERS];
  char *scratch = run->workspace ? run->workspace + worker * run->scratch_bytes : stack_scratch;
  int step_count = prepare_registers(run, scratch, registers, steps);

  const char *staged_from[TN_MAX_OPERANDS]; /* a broadcast input often needs no staging again */
  int64_t staged_rows = 0, staged_columns = 0;
  int64_t first = task * run->tiles_per_task, end = tn_min(first + run->tiles_per_task, run->tiles);
  tn_tile tile;
  tn_tile_seek(space, first, &tile);
  for (int64_t number = first; number < end; number++, tn_tile_next(space, &tile)) {
    bool same_size = number > first && tile.rows == staged_rows && tile.columns == staged_columns;
    staged_rows = tile.rows;
    staged_columns = tile.columns;
    for (int operand = 0; operand < space->operand_count; operand++) {
      int index = run->register_of[operand];
      if (index < 0 || program->code[index].width == TN_UNIFORM) continue;
      tn_block memory = tn_tile_block(space, &tile, operand, run->operands[operand]->data);
      if (run->direct[operand]) {
        registers[index] = memory.data;
      } else if (operand >= program->output_count && !(same_size && staged_from[operand] == memory.data)) {
        stage(run, &tile, operand, memory, registers[index]);
        staged_from[operand] = memory.data;
      }
    }
    if (program->generated) program->generated(registers, tile.rows, tile.columns, program->loops);
    for (int i = 0; i < step_count; i++) {
      execute(&program->code[steps[i]], registers, registers[steps[i]], tile.rows, tile.columns);
    }
    store_staged_outputs(run, &tile, registers);
  }
}

/* Roughly the work for one element, where a simple loop over four bytes counts 1. */
static int64_t cost_of(const tn_program *program) {
  int64_t cost = 0;
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    if (instruction->opcode == TN_LOAD || instruction->width != TN_PER_ELEMENT) continue;
    cost += instruction->opcode == TN_MAP && tn_rows[instruction->detail].promotion == TN_PROMOTE_FLOAT ? 4 : 1;
  }
  return tn_max(cost, 1);
}

tn_status tn_program_run(tn_context *context, const tn_program *program, const int64_t *shape, int ndim,
                         const tn_tensor *const *operands) {
  execution run;
  run.program = program;
  run.operands = operands;
  int operand_count = program->output_count + program->input_count;
  tn_space_over(&run.space, shape, ndim, TN_ALL_DIMS, program->by_rows ? ndim - 1 : -1, operands, operand_count);
  int64_t elements = tn_space_size(&run.space);
  if (elements == 0) return TN_OK;
  for (int operand = 0; operand < TN_MAX_OPERANDS; operand++) run.register_of[operand] = -1;
  for (int output = 0; output < program->output_count; output++) run.register_of[output] = program->outputs[output];
  for (int i = 0; i < program->count; i++) {
    if (program->code[i].opcode == TN_LOAD)
      run.register_of[program->output_count + program->code[i].detail] = (int16_t)i;
  }
  plan_tiles(&run);

  run.tiles = tn_tile_count(&run.space);
  int64_t small_tasks = elements / tn_max(WORK_PER_TASK / cost_of(program), 1);
  int64_t tasks = context->threads == 1 ? 1 : tn_clamp(small_tasks, 1, (int64_t)TASKS_PER_THREAD * context->threads);
  tasks = tn_max(tasks, small_tasks / MOST_MERGED_TASKS);
  run.tiles_per_task = tn_divide_up(run.tiles, tasks);
  tasks = tn_divide_up(run.tiles, run.tiles_per_task);
  _Alignas(CACHE_LINE) char uniform_tiles[STACK_SCRATCH];
  int64_t uniform_bytes = run.uniform_count * run.tile_bytes;
  run.uniform_tiles = uniform_tiles;
  run.workspace = NULL;
  if (tn_max(run.scratch_bytes, uniform_bytes) > STACK_SCRATCH) {
    int64_t bytes = uniform_bytes + run.scratch_bytes * tn_min(context->threads, tasks);
    TN_TRY(tn_workspace(context, bytes, &run.uniform_tiles));
    run.workspace = run.uniform_tiles + uniform_bytes;
  }
  fill_uniform_tiles(&run);
  return tn_parallel(context, context->threads, tasks, run_tiles, &run);
}
