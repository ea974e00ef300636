#include "exec/tiling.h"

#include "exec/elementwise.h"

enum {
  CACHE_BUDGET = 16 << 10, /* for the tiles of one pass, which should stay in the first-level cache */
  SMALLEST_TILE = 256,
  LARGEST_TILE = 8192,
  LAST_LEVEL_CACHE = 28 << 20,   /* what stays in a usual one; a processor may report that of all its cores */
  STREAMED_TILE_BYTES = 2 << 10, /* so that one tile's stores drain while the next is read */
  SHORTEST_STREAM = 1 << 10,     /* in bytes; a part of a cache line at either end is slow */
  FUNCTION_COST = 4,
  FEW_ROWS = 4,
  CROWDING_STRIDE = 512,
  SHORTEST_ROW_IN_PLACE = 32, /* for a segment; shorter ones are staged, and so joined */
};

static const tn_instruction *instruction_for(const tn_tiling *tiling, const tn_port *port) {
  return &tiling->program->code[port->in_register];
}

static bool is_output(const tn_tiling *tiling, const tn_port *port) {
  return port->operand < tiling->program->output_count;
}

static void add_port(tn_tiling *tiling, int operand, int in_register) {
  const tn_instruction *instruction = &tiling->program->code[in_register];
  tiling->ports[tiling->port_count++] = (tn_port){
      .data = tiling->operands[operand]->data,
      .operand = (int16_t)operand,
      .in_register = (int16_t)in_register,
      .partner = TN_NO_PARTNER,
      .element_size = (uint8_t)tn_dtype_size(instruction->dtype),
      .per_row = instruction->width == TN_PER_ROW,
  };
}

static void list_ports(tn_tiling *tiling) {
  const tn_program *program = tiling->program;
  tiling->port_count = 0;
  for (int output = 0; output < program->output_count; output++) add_port(tiling, output, program->outputs[output]);
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *load = &program->code[i];
    if (load->opcode == TN_LOAD && load->width != TN_UNIFORM) add_port(tiling, program->output_count + load->detail, i);
  }
}

/* Roughly the work for one element, where a simple loop over four bytes counts 1. */
static int64_t cost_of(const tn_instruction *instruction) {
  if (instruction->opcode == TN_LOAD || instruction->width != TN_PER_ELEMENT) return 0;
  if (instruction->opcode != TN_MAP || tn_elementwise_ops[instruction->detail].promotion != TN_PROMOTE_FLOAT) return 1;
  return instruction->detail == TN_ELEMENTWISE_div || instruction->detail == TN_ELEMENTWISE_sqrt ? 2 : FUNCTION_COST;
}

/* Makes a transposed operand's dense dim the rows, if there is one, so that each line fetched is used whole. */
static bool arrange_for_transposes(tn_tiling *tiling) {
  tn_iteration_space *space = &tiling->space;
  for (int operand = 0; operand < space->operand_count; operand++) {
    int64_t size = tn_dtype_size(tiling->operands[operand]->dtype);
    if (tn_abs(space->strides[0][operand]) <= 2 * size) continue;
    for (int d = 1; d < space->ndim; d++) {
      if (tn_abs(space->strides[d][operand]) != size) continue;
      tn_space_use_as_rows(space, d);
      return true;
    }
  }
  return false;
}

static void avoid_tiny_tiles(tn_iteration_space *space) {
  int longest = 1;
  for (int d = 2; d < space->ndim; d++) longest = space->shape[d] > space->shape[longest] ? d : longest;
  if (space->shape[0] * space->shape[1] < SMALLEST_TILE / 4) tn_space_use_as_rows(space, longest);
}

static bool has_usable_rows(const tn_tiling *tiling, const tn_port *port) {
  const tn_iteration_space *space = &tiling->space;
  int64_t columns = port->per_row ? 1 : space->tile_columns;
  if (instruction_for(tiling, port)->takes_any_rows && columns >= SHORTEST_ROW_IN_PLACE) return true;
  return space->tile_rows == 1 || (space->strides[1][port->operand] == columns * port->element_size &&
                                   (port->per_row || columns == space->shape[0]));
}

static bool is_dense_in_tile(const tn_tiling *tiling, const tn_port *port) {
  const tn_iteration_space *space = &tiling->space;
  if (port->partner != TN_NO_PARTNER) return false;
  int64_t size = port->element_size, columns = port->per_row ? 1 : space->tile_columns;
  return instruction_for(tiling, port)->width != TN_UNIFORM && tn_is_aligned(tiling->operands[port->operand]) &&
         (columns == 1 || space->strides[0][port->operand] == size) && has_usable_rows(tiling, port);
}

/* An output is computed where it lies unless that would overwrite an input that is still to be read. */
static bool may_write_directly(const tn_tiling *tiling, const tn_port *output) {
  if (output->streamed || instruction_for(tiling, output)->opcode == TN_LOAD) return false;
  for (const tn_port *other = tiling->ports; other < tiling->ports + tiling->port_count; other++) {
    if (other < output && other->in_register == output->in_register) return false;
    if (!is_output(tiling, other) && other->data == output->data &&
        instruction_for(tiling, other)->last_use > output->in_register) {
      return false;
    }
  }
  return true;
}

/* Whether two inputs or two outputs fill the even and the odd places of one run, as the parts of pairs do. */
static bool alternate(const tn_tiling *tiling, const tn_port *even, const tn_port *odd) {
  const tn_iteration_space *space = &tiling->space;
  int64_t size = even->element_size;
  bool alternates = odd->data == even->data + size && odd->element_size == size && !even->per_row && !odd->per_row &&
                    is_output(tiling, even) == is_output(tiling, odd);
  for (int d = 0; d < space->ndim; d++) {
    alternates &= space->strides[d][even->operand] == space->strides[d][odd->operand];
  }
  return alternates;
}

/* Pairs off the ports that alternate, so that they move in one pass. */
static void find_partners(tn_tiling *tiling) {
  tn_port *end = tiling->ports + tiling->port_count;
  for (tn_port *even = tiling->ports; even < end; even++) {
    if (tiling->space.strides[0][even->operand] != 2 * (int64_t)even->element_size) continue;
    for (tn_port *odd = tiling->ports; odd < end && even->partner == TN_NO_PARTNER; odd++) {
      if (odd->partner != TN_NO_PARTNER || !alternate(tiling, even, odd)) continue;
      even->partner = odd->in_register;
      odd->partner = even->in_register;
      odd->is_odd = true;
    }
  }
}

/* Whether the operands together are too large to stay in the last-level cache. */
static bool is_beyond_cache(const tn_tiling *tiling) {
  const tn_iteration_space *space = &tiling->space;
  if (tn_space_size(space) < LAST_LEVEL_CACHE / (TN_MAX_OPERANDS * TN_LARGEST_ELEMENT)) return false;
  int64_t left = LAST_LEVEL_CACHE;
  for (const tn_port *port = tiling->ports; port < tiling->ports + tiling->port_count && left > 0; port++) {
    int64_t count = 1;
    for (int d = 0; d < space->ndim; d++) count *= space->strides[d][port->operand] != 0 ? space->shape[d] : 1;
    left -= tn_min(count, left) * port->element_size;
  }
  return left <= 0;
}

static bool is_also_read(const tn_tiling *tiling, const tn_port *output) {
  for (int i = tiling->program->output_count; i < tiling->port_count; i++) {
    if (tiling->ports[i].data == output->data) return true;
  }
  return false;
}

/* The bytes that an output, with its partner if it has one, fills without a gap. */
static int64_t run_length(const tn_tiling *tiling, const tn_port *output) {
  const tn_iteration_space *space = &tiling->space;
  int64_t step = space->strides[0][output->operand], row = step * space->shape[0];
  if (output->per_row || (step != output->element_size && output->partner == TN_NO_PARTNER)) return 0;
  return space->strides[1][output->operand] == row ? row * space->shape[1] : row;
}

/* The last of the loops over elements that take longest. */
static int slowest_step(const tn_program *program) {
  int slowest = 0;
  for (int i = 0; i < program->count; i++) {
    if (program->code[i].opcode != TN_BROADCAST && cost_of(&program->code[i]) >= cost_of(&program->code[slowest]))
      slowest = i;
  }
  return slowest;
}

/* An ordinary store first fetches the line that it replaces. Results that would not be found in the cache afterwards
   are better written past it, unless there is arithmetic enough to hide the fetches, or a segment prefetches them. */
static bool choose_streams(tn_tiling *tiling) {
  if (cost_of(&tiling->program->code[slowest_step(tiling->program)]) >= FUNCTION_COST) return false;
  bool streams = false;
  for (tn_port *port = tiling->ports; port < tiling->ports + tiling->program->output_count; port++) {
    bool is_prefetched = instruction_for(tiling, port)->segment && port->partner == TN_NO_PARTNER;
    port->streamed = !is_prefetched && !is_also_read(tiling, port) && run_length(tiling, port) >= SHORTEST_STREAM;
    streams |= port->streamed;
  }
  return streams;
}

/* Whether a tile's elements are followed in memory by the next tile's. */
static bool runs_on(const tn_tiling *tiling, const tn_port *port) {
  const tn_iteration_space *space = &tiling->space;
  int64_t row = space->strides[0][port->operand] * space->shape[0];
  return port->direct && !port->per_row && (space->shape[1] == 1 || space->strides[1][port->operand] == row);
}

/* Memory is idle while a function or a reduction works on a tile, unless the slowest loop fetches the next as it goes.
   A segment does that for itself. */
static void choose_prefetches(tn_tiling *tiling) {
  const tn_program *program = tiling->program;
  int step = slowest_step(program);
  int64_t cost = cost_of(&program->code[step]);
  bool idles = cost >= FUNCTION_COST ? tiling->cost > cost : program->reduces && cost > 0;
  if (!idles || program->code[step].segment || program->code[step].opcode == TN_BROADCAST) return;
  for (tn_port *port = tiling->ports; port < tiling->ports + tiling->port_count; port++) {
    port->prefetched = runs_on(tiling, port);
    if (port->prefetched) tiling->prefetching_step = step;
  }
}

/* Whether the program only copies, and gains nothing by staging. Transposing straight into rows that lie a round
   distance apart would crowd a few cache sets. */
static bool moves_directly(const tn_tiling *tiling, bool transposing) {
  const tn_port *target = &tiling->ports[0], *source = &tiling->ports[1];
  if (tiling->port_count != 2 || tiling->program->output_count != 1 || target->in_register != source->in_register) {
    return false;
  }
  bool crowds = tiling->space.tile_rows > FEW_ROWS && tiling->space.strides[1][0] % CROWDING_STRIDE == 0;
  return !tiling->streams && !target->per_row && target->data != source->data &&
         (!transposing || !crowds || is_dense_in_tile(tiling, target));
}

/* Decides what is staged for the present tile shape, and gives the number of tiles. */
static int place_registers(tn_tiling *tiling) {
  const tn_program *program = tiling->program;
  int16_t *home = tiling->home;
  for (int i = 0; i < program->count; i++) home[i] = 0;
  for (tn_port *port = tiling->ports; port < tiling->ports + tiling->port_count; port++) {
    /* An input that is stored as it is could be overwritten by another output first. */
    bool is_passed_on = program->output_count > 1 && instruction_for(tiling, port)->last_use == TN_MAX_REGISTERS;
    port->direct =
        is_dense_in_tile(tiling, port) && (is_output(tiling, port) ? may_write_directly(tiling, port) : !is_passed_on);
    if (port->direct) home[port->in_register] = TN_NOT_STAGED;
  }
  int scratch = 0, uniform = 0;
  for (int i = 0; i < program->count; i++) {
    if (program->code[i].opcode == TN_UNUSED || program->code[i].slot == TN_NO_TILE) home[i] = TN_NOT_STAGED;
    if (home[i] == TN_NOT_STAGED || program->code[i].slot == TN_OWN_TILE) continue;
    home[i] = program->code[i].slot;
    scratch = (int)tn_max(scratch, home[i] + 1);
  }
  for (int i = 0; i < program->count; i++) {
    if (home[i] == TN_NOT_STAGED || program->code[i].slot != TN_OWN_TILE) continue;
    home[i] = (int16_t)(program->code[i].width == TN_UNIFORM ? uniform++ : scratch++);
  }
  tiling->scratch_tiles = scratch;
  tiling->uniform_tiles = uniform;
  return scratch + uniform;
}

static int64_t largest_element(const tn_program *program) {
  int64_t size = 1;
  for (int i = 0; i < program->count; i++) size = tn_max(size, tn_dtype_size(program->code[i].dtype));
  return size;
}

static void cut_tiles(tn_tiling *tiling, int64_t elements, bool transposing) {
  tn_iteration_space *space = &tiling->space;
  if (tiling->program->reduces) {
    tn_space_cut(space, tn_max(elements, space->shape[0] * (transposing ? 16 : 1)), space->shape[0]);
  } else {
    tn_space_cut(space, elements,
                 transposing ? elements / tn_min(space->shape[1], elements >= 2048 ? 64 : 16) : elements);
  }
}

static void choose_routes(tn_tiling *tiling, bool transposing) {
  tiling->moves_directly = moves_directly(tiling, transposing);
  tiling->prefetching_step = TN_NO_STEP;
  if (tiling->is_beyond_cache) choose_prefetches(tiling);
  tiling->pair_tile = tiling->scratch_tiles;
  for (int i = 0; i < tiling->program->output_count; i++) {
    const tn_port *port = &tiling->ports[i];
    if (port->streamed && port->partner != TN_NO_PARTNER) tiling->scratch_tiles = tiling->pair_tile + 2;
  }
}

void tn_plan_tiling(tn_tiling *tiling) {
  tn_iteration_space *space = &tiling->space;
  list_ports(tiling);
  tiling->cost = 0;
  for (int i = 0; i < tiling->program->count; i++) tiling->cost += cost_of(&tiling->program->code[i]);
  bool transposing = arrange_for_transposes(tiling);
  if (!transposing) avoid_tiny_tiles(space);
  find_partners(tiling);
  tiling->is_beyond_cache = is_beyond_cache(tiling);
  tiling->streams = tiling->is_beyond_cache && choose_streams(tiling);
  int64_t size = largest_element(tiling->program), elements = LARGEST_TILE;
  if (tiling->streams && !transposing) elements = tn_max(STREAMED_TILE_BYTES / size, SMALLEST_TILE);
  cut_tiles(tiling, elements, transposing);
  int staged = place_registers(tiling);
  /* What is staged depends on the tile's shape, and the tile's size on what is staged. */
  while (elements > SMALLEST_TILE && staged * size * space->tile_rows * space->tile_columns > CACHE_BUDGET) {
    do {
      elements /= 2;
    } while (elements > SMALLEST_TILE && staged * size * elements > CACHE_BUDGET);
    cut_tiles(tiling, elements, transposing);
    staged = place_registers(tiling);
  }
  /* The extra line keeps the tiles out of one another's cache sets. */
  tiling->tile_bytes = tn_round_up(size * space->tile_rows * space->tile_columns, TN_CACHE_LINE) + TN_CACHE_LINE;
  choose_routes(tiling, transposing);
}
