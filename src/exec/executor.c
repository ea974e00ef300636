/* Runs a tile program, as exec/tiling.h has laid it out. */
#include <string.h>

#include "core/pool.h"
#include "exec/device_forms.h"
#include "exec/segment.h"
#include "exec/tiling.h"

enum {
  STACK_SCRATCH = 32 << 10, /* more than any single op needs, so that only fused programs use the workspace */
  WORK_PER_TASK = 16 << 10, /* in elements times loops */
  TASKS_PER_THREAD = 8,
  MOST_MERGED_TASKS = 32, /* the host can stop the work only between tasks */
  SHORTEST_PAIRED_ROW = 16,
  STRIP = 192, /* elements between prefetches */
  LEAST_AHEAD = 1024,
};

typedef struct {
  tn_tiling tiling;
  int64_t tiles, tiles_per_task, scratch_bytes;
  char *workspace;
  char *uniform_tiles; /* filled once, and read by every thread */
  /* The uniform registers that have no tiles. */
  _Alignas(TN_LARGEST_ELEMENT) char elements[TN_MAX_REGISTERS][TN_LARGEST_ELEMENT];
} execution;

static inline void execute(const tn_instruction *instruction, char *const *registers, char *out, int64_t rows,
                           int64_t columns) {
  const int16_t *in = instruction->inputs;
  if (instruction->opcode == TN_REDUCE) {
    instruction->reduce(out, registers[in[0]], rows, columns, columns);
  } else if (instruction->opcode == TN_BROADCAST) {
    int64_t size = tn_dtype_size(instruction->dtype);
    tn_move_block((tn_block){out, columns * size, size}, (tn_block){registers[in[0]], size, 0}, rows, columns, size);
  } else {
    int64_t count = instruction->width == TN_PER_ROW ? rows : rows * columns;
    instruction->loop(out, registers[in[0]], registers[in[1]], registers[in[2]], registers[in[3]], count);
  }
}

static void fill_uniform_tiles(execution *run) {
  const tn_tiling *tiling = &run->tiling;
  const tn_program *program = tiling->program;
  int64_t elements = tiling->space.tile_rows * tiling->space.tile_columns;
  char *registers[TN_MAX_REGISTERS];
  registers[0] = NULL;
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    if (instruction->opcode == TN_UNUSED || instruction->width != TN_UNIFORM) continue;
    _Alignas(TN_LARGEST_ELEMENT) char computed[TN_LARGEST_ELEMENT];
    char *element = computed;
    if (instruction->opcode == TN_LOAD) element = tiling->operands[program->output_count + instruction->detail]->data;
    else if (instruction->opcode == TN_CONSTANT) element = (char *)program->constants[instruction->detail];
    else execute(instruction, registers, computed, 1, 1);
    int64_t size = tn_dtype_size(instruction->dtype);
    if (instruction->slot == TN_NO_TILE) {
      registers[i] = memcpy(run->elements[i], element, (size_t)size);
      continue;
    }
    registers[i] = run->uniform_tiles + tiling->home[i] * tiling->tile_bytes;
    tn_move_block((tn_block){registers[i], 0, size}, (tn_block){element, 0, 0}, 1, elements, size);
  }
}

/* Lists in `steps` the instructions to run on each tile. */
static int prepare_registers(execution *run, char *scratch, char **registers, int64_t *row_strides, int16_t *steps) {
  const tn_tiling *tiling = &run->tiling;
  const tn_program *program = tiling->program;
  int step_count = 0;
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    bool is_uniform = instruction->width == TN_UNIFORM;
    char *tiles = is_uniform ? run->uniform_tiles : scratch;
    registers[i] = tiling->home[i] == TN_NOT_STAGED ? run->elements[i] : tiles + tiling->home[i] * tiling->tile_bytes;
    row_strides[i] = TN_DENSE_ROWS;
    bool is_step =
        instruction->segment ? instruction->segment->last == i : !is_uniform && instruction->opcode != TN_LOAD;
    if (is_step) steps[step_count++] = (int16_t)i;
  }
  return step_count;
}

static inline tn_block memory_of(const tn_tiling *tiling, const tn_tile *tile, const tn_port *port) {
  return tn_tile_block(&tiling->space, tile, port->operand, port->data);
}

static inline void move_either_way(tn_block memory, tn_block staged, int64_t rows, int64_t columns, int64_t size,
                                   bool stores) {
  tn_move_block(stores ? memory : staged, stores ? staged : memory, rows, columns, size);
}

/* A row of pairs is a block of two columns, and so are the two registers, side by side. */
static void stage_partners(const tn_tile *tile, const tn_port *port, tn_block memory, char *const *registers,
                           bool stores) {
  char *even = registers[port->in_register], *odd = registers[port->partner];
  int64_t size = port->element_size, rows = tile->rows, columns = tile->columns;
  if (tn_rows_adjoin(memory, columns)) {
    columns *= rows;
    rows = 1;
  }
  if (columns < SHORTEST_PAIRED_ROW) {
    move_either_way(memory, (tn_block){even, columns * size, size}, rows, columns, size, stores);
    memory.data += size;
    move_either_way(memory, (tn_block){odd, columns * size, size}, rows, columns, size, stores);
    return;
  }
  for (int64_t row = 0; row < rows; row++) {
    tn_block pairs = {memory.data + row * memory.row_stride, 2 * size, size};
    move_either_way(pairs, (tn_block){even + row * columns * size, size, odd - even}, columns, 2, size, stores);
  }
}

static inline void stage(const tn_tile *tile, const tn_port *port, tn_block memory, char *const *registers,
                         bool stores) {
  if (port->partner != TN_NO_PARTNER) {
    stage_partners(tile, port, memory, registers, stores);
    return;
  }
  int64_t size = port->element_size, columns = port->per_row ? 1 : tile->columns;
  move_either_way(memory, (tn_block){registers[port->in_register], columns * size, size}, tile->rows, columns, size,
                  stores);
}

static inline void stream(const tn_tile *tile, const tn_port *port, tn_block memory, char *const *registers,
                          char *pair_tile) {
  tn_block staged = {registers[port->in_register], tile->columns * memory.column_stride, memory.column_stride};
  if (port->partner != TN_NO_PARTNER) {
    staged.data = pair_tile;
    stage_partners(tile, port, staged, registers, true);
  }
  TN_ACTIVE_BUILD(tn_move)->stream(&memory, &staged, tile->rows, staged.row_stride);
}

/* Runs a loop in strips, and before each asks for as many later elements. More at once would only stall. */
static void execute_and_prefetch(const tn_tiling *tiling, const tn_tile *tile, char *const *registers) {
  const tn_instruction *code = tiling->program->code, *instruction = &code[tiling->prefetching_step];
  int64_t count = tile->rows * tile->columns, ahead = tn_max(count, LEAST_AHEAD);
  tn_block runs[TN_MAX_OPERANDS];
  int run_count = 0;
  for (const tn_port *port = tiling->ports; port < tiling->ports + tiling->port_count; port++) {
    if (port->prefetched) runs[run_count++] = memory_of(tiling, tile, port);
  }
  for (int64_t first = 0; first < count; first += STRIP) {
    int64_t length = tn_min(STRIP, count - first);
    for (const tn_block *run = runs; run < runs + run_count; run++) {
      const char *later = run->data + (ahead + first) * run->column_stride;
      for (int64_t at = 0; at < length * run->column_stride; at += TN_CACHE_LINE) __builtin_prefetch(later + at);
    }
    const char *in[TN_MAX_LOOP_INPUTS] = {0};
    for (int k = 0; k < instruction->input_count; k++) {
      in[k] = registers[instruction->inputs[k]] + first * tn_dtype_size(code[instruction->inputs[k]].dtype);
    }
    char *out = registers[tiling->prefetching_step] + first * tn_dtype_size(instruction->dtype);
    instruction->loop(out, in[0], in[1], in[2], in[3], length);
  }
}

static void run_tiles(void *job, int64_t task, int worker) {
  execution *run = job;
  const tn_tiling *tiling = &run->tiling;
  const tn_program *program = tiling->program;
  const tn_port *inputs = tiling->ports + program->output_count, *ports_end = tiling->ports + tiling->port_count;
  _Alignas(TN_CACHE_LINE) char stack_scratch[STACK_SCRATCH];
  char *registers[TN_MAX_REGISTERS];
  int64_t row_strides[TN_MAX_REGISTERS];
  int16_t steps[TN_MAX_REGISTERS];
  char *scratch = run->workspace ? run->workspace + worker * run->scratch_bytes : stack_scratch;
  int step_count = prepare_registers(run, scratch, registers, row_strides, steps);

  const char *staged_from[TN_MAX_OPERANDS]; /* a broadcast input often needs no staging again */
  int64_t staged_rows = 0, staged_columns = 0;
  int64_t first = task * run->tiles_per_task, end = tn_min(first + run->tiles_per_task, run->tiles);
  tn_tile tile;
  tn_tile_seek(&tiling->space, first, &tile);
  for (int64_t number = first; number < end; number++, tn_tile_next(&tiling->space, &tile)) {
    bool same_size = number > first && tile.rows == staged_rows && tile.columns == staged_columns;
    staged_rows = tile.rows;
    staged_columns = tile.columns;
    for (const tn_port *port = tiling->ports; port < ports_end; port++) {
      if (port->is_odd || (port < inputs && !port->direct)) continue;
      tn_block memory = memory_of(tiling, &tile, port);
      if (port->direct) {
        registers[port->in_register] = memory.data;
        bool is_dense = port->per_row || memory.row_stride == tile.columns * port->element_size;
        row_strides[port->in_register] = is_dense ? TN_DENSE_ROWS : memory.row_stride;
      } else if (!(same_size && staged_from[port->operand] == memory.data)) {
        stage(&tile, port, memory, registers, false);
        staged_from[port->operand] = memory.data;
      }
    }
    for (int i = 0; i < step_count; i++) {
      const tn_segment *segment = program->code[steps[i]].segment;
      if (segment) tn_run_segment(program, segment, registers, row_strides, tile.rows, tile.columns);
      else if (steps[i] == tiling->prefetching_step) execute_and_prefetch(tiling, &tile, registers);
      else execute(&program->code[steps[i]], registers, registers[steps[i]], tile.rows, tile.columns);
    }
    for (const tn_port *port = tiling->ports; port < inputs; port++) {
      if (port->is_odd || port->direct) continue;
      tn_block memory = memory_of(tiling, &tile, port);
      if (port->streamed) stream(&tile, port, memory, registers, scratch + tiling->pair_tile * tiling->tile_bytes);
      else stage(&tile, port, memory, registers, true);
    }
  }
  if (tiling->streams) tn_finish_streams();
}

static void move_tiles(void *job, int64_t task, int worker) {
  const execution *run = job;
  const tn_tiling *tiling = &run->tiling;
  int64_t first = task * run->tiles_per_task, end = tn_min(first + run->tiles_per_task, run->tiles);
  tn_tile tile;
  tn_tile_seek(&tiling->space, first, &tile);
  for (int64_t number = first; number < end; number++, tn_tile_next(&tiling->space, &tile)) {
    tn_move_block(memory_of(tiling, &tile, &tiling->ports[0]), memory_of(tiling, &tile, &tiling->ports[1]), tile.rows,
                  tile.columns, tiling->ports[0].element_size);
  }
}

tn_status tn_program_run(tn_context *context, const tn_program *program, const int64_t *shape, int ndim,
                         const tn_tensor *const *operands) {
  if (operands[0]->flags & TN_ON_DEVICE) {
    return tn_check_devices_allowed(context)
               ?: context->device_forms->run_program(context, program, shape, ndim, operands);
  }
  execution run;
  tn_tiling *tiling = &run.tiling;
  tiling->program = program;
  tiling->operands = operands;
  int operand_count = program->output_count + program->input_count;
  tn_space_over(&tiling->space, shape, ndim, TN_ALL_DIMS, program->by_rows ? ndim - 1 : -1, operands, operand_count);
  int64_t elements = tn_space_size(&tiling->space);
  if (elements == 0) return TN_OK;
  tn_plan_tiling(tiling);

  run.tiles = tn_tile_count(&tiling->space);
  run.scratch_bytes = tiling->scratch_tiles * tiling->tile_bytes;
  int64_t small_tasks = elements / tn_max(WORK_PER_TASK / tn_max(tiling->cost, 1), 1);
  int64_t tasks = context->threads == 1 ? 1 : tn_clamp(small_tasks, 1, (int64_t)TASKS_PER_THREAD * context->threads);
  tasks = tn_max(tasks, small_tasks / MOST_MERGED_TASKS);
  run.tiles_per_task = tn_divide_up(run.tiles, tasks);
  tasks = tn_divide_up(run.tiles, run.tiles_per_task);
  _Alignas(TN_CACHE_LINE) char uniform_tiles[STACK_SCRATCH];
  int64_t uniform_bytes = tiling->uniform_tiles * tiling->tile_bytes;
  run.uniform_tiles = uniform_tiles;
  run.workspace = NULL;
  if (tn_max(run.scratch_bytes, uniform_bytes) > STACK_SCRATCH) {
    int64_t bytes = uniform_bytes + run.scratch_bytes * tn_min(context->threads, tasks);
    TN_TRY(tn_workspace(context, bytes, &run.uniform_tiles));
    run.workspace = run.uniform_tiles + uniform_bytes;
  }
  fill_uniform_tiles(&run);
  return tn_parallel(context, context->threads, tasks, tiling->moves_directly ? move_tiles : run_tiles, &run);
}
