#include "prims/indexing/selection.h"

#include "core/pool.h"
#include "exec/space.h"

enum {
  PICKED = -1,
  ROWS_PER_TILE = 256,
  COLUMNS_PER_TILE = 8192,
  FEW_ROWS = 4,
  LONGEST_FETCHED_ROW = 16 << 10, /* in bytes */
  ELEMENTS_PER_TASK = 16 << 10,
  TASKS_PER_THREAD = 4,
  UNSHARED_BYTES = 256, /* threads that write closer together than this fight over cache lines */
};

static tn_status check_places(const tn_call *call, const tn_tensor *selected) {
  const tn_tensor *self = call->args[0].tensor;
  const tn_value *places = &call->args[2];
  bool fits = places->count == self->ndim;
  unsigned taken = 0;
  int picked = 0;
  for (int d = 0; fits && d < self->ndim; d++) {
    int64_t place = places->integers[d];
    if (place == PICKED) {
      picked++;
      continue;
    }
    fits = place >= 0 && place < selected->ndim && !(taken >> place & 1) && selected->shape[place] <= self->shape[d];
    if (fits) taken |= 1u << place;
  }
  if (fits && picked == call->args[1].count) return TN_OK;
  return tn_refuse(call, "cannot select %s from %s with %d indices and the places %s", tn_shape_text(selected),
                   tn_shape_text(self), call->args[1].count, tn_list_text(places->integers, places->count).text);
}

tn_status tn_infer_selection(const tn_call *call, tn_tensor *selected) {
  const tn_value *indices = &call->args[1], *size = &call->args[3];
  tn_error *error = &call->context->error;
  TN_TRY(tn_shape(selected, call->args[0].tensor->dtype, size->integers, size->count, error));
  TN_TRY(check_places(call, selected));
  for (int i = 0; i < indices->count; i++) {
    tn_dtype dtype = indices->tensors[i]->dtype;
    if (dtype != TN_INT64 && dtype != TN_INT32) {
      return tn_refuse(call, "indices must be int64 or int32, not %s; convert them with :long()", tn_dtype_name(dtype));
    }
    tn_tensor broadcast;
    TN_TRY(tn_broadcast_to(indices->tensors[i], selected->shape, selected->ndim, &broadcast, error));
  }
  return TN_OK;
}

typedef struct {
  const tn_tensor *tensor;
  tn_iteration_space space;
  int64_t low, high, tiles, tiles_per_task;
  atomic_llong finder; /* the first task that has found a value, so far */
} range_search;

static const char *find_in_tiles(const range_search *search, int64_t first, int64_t count) {
  const tn_index_loops *loops = &TN_ACTIVE_BUILD(tn_gather_scatter)->index[search->tensor->dtype];
  int64_t step = search->space.strides[0][0];
  tn_tile tile;
  tn_tile_seek(&search->space, first, &tile);
  for (; count > 0; count--, tn_tile_next(&search->space, &tile)) {
    const char *row = search->tensor->data + tn_tile_offset(&search->space, &tile, 0);
    int64_t position = loops->find_outside(row, step, tile.columns, search->low, search->high);
    if (position < tile.columns) return row + position * step;
  }
  return NULL;
}

static void search_task(void *job, int64_t task, int worker) {
  range_search *search = job;
  int64_t first = task * search->tiles_per_task;
  long long finder = search->finder;
  if (task > finder || !find_in_tiles(search, first, tn_min(search->tiles_per_task, search->tiles - first))) return;
  while (task < finder && !atomic_compare_exchange_weak(&search->finder, &finder, task)) continue;
}

tn_status tn_find_outside(tn_context *context, const tn_tensor *tensor, int64_t low, int64_t high, tn_value *outside) {
  *outside = (tn_value){.kind = TN_VALUE_NONE};
  if (tn_numel(tensor) == 0) return TN_OK;
  unsigned moving_dims = 0;
  for (int d = 0; d < tensor->ndim; d++) moving_dims |= (unsigned)(tensor->strides[d] != 0) << d;
  range_search search;
  search.tensor = tensor;
  search.low = low;
  search.high = high;
  atomic_init(&search.finder, INT64_MAX);
  tn_space_over(&search.space, tensor->shape, tensor->ndim, moving_dims, -1, &tensor, 1);
  search.space.tile_columns = tn_min(search.space.shape[0], ELEMENTS_PER_TASK);
  search.tiles = tn_tile_count(&search.space);
  search.tiles_per_task = 2 * ELEMENTS_PER_TASK / search.space.tile_columns;
  int64_t tasks = tn_divide_up(search.tiles, search.tiles_per_task);
  TN_TRY(tn_parallel(context, context->threads, tasks, search_task, &search));
  if (search.finder == INT64_MAX) return TN_OK;
  int64_t first = search.finder * search.tiles_per_task;
  const char *found = find_in_tiles(&search, first, search.tiles - first);
  if (found) *outside = tn_load_number(found, tensor->dtype);
  return TN_OK;
}

tn_status tn_check_index(tn_context *context, const tn_tensor *index, int64_t size, int dim) {
  tn_value outside;
  TN_TRY(tn_find_outside(context, index, -size, size - 1, &outside));
  return tn_is_none(&outside) ? TN_OK : tn_wrap_index(outside.integer, size, dim, &outside.integer, &context->error);
}

tn_status tn_check_indices(const tn_call *call) {
  const tn_tensor *self = call->args[0].tensor, *const *indices = call->args[1].tensors;
  for (int i = 0; i < call->args[1].count; i++) {
    if (tn_numel(indices[i]) == 0) return TN_OK; /* the others broadcast to nothing */
  }
  for (int d = 0; d < self->ndim; d++) {
    if (call->args[2].integers[d] == PICKED) TN_TRY(tn_check_index(call->context, *indices++, self->shape[d], d));
  }
  return TN_OK;
}

void tn_select(const tn_call *call, const tn_tensor *tensor, tn_selection *selection) {
  tn_tensor *origin = &selection->origin;
  tn_assign(origin, tensor);
  origin->ndim = call->args[3].count;
  for (int d = 0; d < origin->ndim; d++) {
    origin->shape[d] = call->args[3].integers[d];
    origin->strides[d] = 0;
  }
  selection->index_count = 0;
  for (int d = 0; d < tensor->ndim; d++) {
    int64_t place = call->args[2].integers[d];
    if (place != PICKED) {
      origin->strides[place] = tensor->strides[d];
      continue;
    }
    int i = selection->index_count++;
    selection->indices[i] = (tn_index){call->args[1].tensors[i], tensor->shape[d], tensor->strides[d]};
  }
}

/* The operands of a walk's space. ORDER is never read: its strides decide the order of the dims. */
enum { ORDER, ORIGIN, OTHER, FIRST_INDEX };

/* No index changes along the space's columns, so a tile is rows that each need locating once. */
typedef struct {
  const tn_selection *selection;
  char *other;
  tn_gather_scatter_loop loop;
  tn_iteration_space space;
  int split_dim;           /* each task takes a range of it, unless tasks own rows */
  int64_t bytes_per_owner; /* where they do, the share of the written tensor that each owns, or else 0 */
  int64_t tasks;
  bool picks_in_rows; /* the tiles along dim 1 pick most lines of a short dense row, and dim 2 leads to the next */
  tn_stop *stop;
} walk;

/* Visits only the rows that start in the task's share of the written tensor's memory. */
static void visit_own_rows(const walk *job, int64_t task, tn_indexed_rows rows, tn_block other, const tn_tile *tile) {
  for (int64_t r = 0; r < tile->rows; r++, rows.offsets++, other.data += other.row_stride) {
    int64_t owner = tn_abs(rows.data + *rows.offsets - job->selection->origin.data) / job->bytes_per_owner;
    if (tn_min(owner, job->tasks - 1) == task) job->loop(&rows, &other, 1, tile->columns);
  }
}

/* `starts` are the offsets of a tile's rows before any index moves them. */
static void visit_tile(const walk *job, int64_t task, const tn_tile *tile, const int64_t *starts) {
  const tn_selection *selection = job->selection;
  int64_t offsets[ROWS_PER_TILE], size = tn_dtype_size(selection->origin.dtype);
  tn_block origin = tn_tile_block(&job->space, tile, ORIGIN, selection->origin.data);
  for (int i = 0; i < selection->index_count; i++, starts = offsets) {
    const tn_index *index = &selection->indices[i];
    tn_block block = tn_tile_block(&job->space, tile, FIRST_INDEX + i, index->tensor->data);
    const tn_index_loops *loops = &TN_ACTIVE_BUILD(tn_gather_scatter)->index[index->tensor->dtype];
    loops->locate(offsets, starts, block.data, block.row_stride, tile->rows, index->size, index->stride * size);
  }
  tn_indexed_rows rows = {origin.data, starts, origin.column_stride};
  tn_block other = tn_tile_block(&job->space, tile, OTHER, job->other);
  if (job->bytes_per_owner > 0) visit_own_rows(job, task, rows, other, tile);
  else job->loop(&rows, &other, tile->rows, tile->columns);
}

/* Picks within a row come in no order that the processor could foresee, so each tile fetches its share of the next. */
static void fetch_next_row(const walk *job, const tn_tile *tile) {
  const tn_iteration_space *space = &job->space;
  int64_t bytes = job->selection->indices->size * tn_dtype_size(job->selection->origin.dtype);
  const char *next = job->selection->origin.data + tn_tile_offset(space, tile, ORIGIN) + space->strides[2][ORIGIN];
  int64_t first = tile->index[1] * bytes / space->shape[1], end = first + tile->rows * bytes / space->shape[1];
  for (int64_t at = first; at < end; at += TN_CACHE_LINE) __builtin_prefetch(next + at);
}

static void walk_task(void *argument, int64_t task, int worker) {
  const walk *job = argument;
  const tn_iteration_space *space = &job->space;
  int64_t first[TN_SPACE_DIMS] = {0}, end[TN_SPACE_DIMS] = {0}, length = space->shape[job->split_dim];
  for (int d = 0; d < space->ndim; d++) end[d] = space->shape[d];
  if (job->bytes_per_owner == 0) {
    first[job->split_dim] = length / job->tasks * task + tn_min(task, length % job->tasks);
    end[job->split_dim] = first[job->split_dim] + length / job->tasks + (task < length % job->tasks);
  }
  /* Rows that are cut go one at a time, which keeps the order. */
  int64_t height = end[0] - first[0] > COLUMNS_PER_TILE ? 1 : ROWS_PER_TILE;
  int64_t starts[ROWS_PER_TILE];
  for (int64_t row = 0; row < tn_min(height, end[1] - first[1]); row++) starts[row] = row * space->strides[1][ORIGIN];
  tn_meter meter = {job->stop, 0};
  tn_tile tile = {0};
  for (int d = 0; d < space->ndim; d++) tile.index[d] = first[d];
  for (int d = 0; d < space->ndim && !tn_stops_after(&meter, tile.rows * tile.columns);) {
    tile.columns = tn_min(COLUMNS_PER_TILE, end[0] - tile.index[0]);
    tile.rows = tn_min(height, end[1] - tile.index[1]);
    visit_tile(job, task, &tile, starts);
    if (job->picks_in_rows) fetch_next_row(job, &tile);
    for (d = 0; d < space->ndim; d++) {
      tile.index[d] += d == 0 ? COLUMNS_PER_TILE : d == 1 ? height : 1;
      if (tile.index[d] < end[d]) break;
      tile.index[d] = first[d];
    }
  }
}

/* Where an index changes along the innermost dim, that dim becomes the rows, each of one column. */
static void choose_rows(tn_iteration_space *space, int written) {
  bool index_changes = false;
  for (int i = FIRST_INDEX; i < space->operand_count; i++) index_changes |= space->strides[0][i] != 0;
  if (index_changes) {
    for (int d = space->ndim++; d >= 0; d--) {
      space->shape[d] = d > 0 ? space->shape[d - 1] : 1;
      for (int i = 0; i < space->operand_count; i++) space->strides[d][i] = d > 0 ? space->strides[d - 1][i] : 0;
    }
  }
  if (space->ndim > 2 && space->shape[1] <= FEW_ROWS && space->shape[2] > FEW_ROWS) {
    bool keeps_order = space->strides[1][written] != 0 || space->strides[2][written] != 0;
    if (keeps_order) tn_space_use_as_rows(space, 2);
  }
}

/* Tasks may share out a dim only if the written operand moves along it, so that no element belongs to two of them. */
static void choose_split(walk *job, int written, int threads) {
  const tn_iteration_space *space = &job->space;
  int64_t wanted = tn_min(tn_space_size(space) / ELEMENTS_PER_TASK, threads > 1 ? threads * TASKS_PER_THREAD : 1);
  job->split_dim = 0;
  job->tasks = 1;
  for (int d = space->ndim - 1; d >= 0 && job->tasks < wanted; d--) {
    int64_t stride = tn_abs(space->strides[d][written]);
    int64_t possible = stride == 0 ? 1 : space->shape[d] / tn_divide_up(UNSHARED_BYTES, stride);
    if (d == 0) possible = tn_min(possible, threads); /* each part of a row locates it again */
    if (possible <= job->tasks) continue;
    job->split_dim = d;
    job->tasks = tn_min(possible, wanted);
  }
}

/* Threads that each write a part of every row fetch one another's parts too, so they take whole rows where those are
   short and many. */
static void choose_owners(walk *job, int written) {
  const tn_selection *selection = job->selection;
  job->bytes_per_owner = 0;
  if (written != ORIGIN || job->split_dim != 0 || job->tasks == 1 || job->space.shape[0] > COLUMNS_PER_TILE) return;
  int64_t reach = 0;
  for (const tn_index *index = selection->indices; index < selection->indices + selection->index_count; index++) {
    if (index->size >= FEW_ROWS * job->tasks) reach = tn_max(reach, index->size * tn_abs(index->stride));
  }
  job->bytes_per_owner = reach * tn_dtype_size(selection->origin.dtype) / job->tasks;
}

static bool picks_in_rows(const tn_selection *selection, const tn_iteration_space *space) {
  const tn_index *index = selection->indices;
  if (selection->index_count != 1 || index->stride != 1 || space->ndim < 3) return false;
  int64_t bytes = index->size * tn_dtype_size(selection->origin.dtype);
  return space->strides[1][ORIGIN] == 0 && bytes <= tn_min(LONGEST_FETCHED_ROW, space->shape[1] * TN_CACHE_LINE);
}

static tn_status run_walk(tn_context *context, const tn_selection *selection, const tn_tensor *order,
                          const tn_tensor *other, tn_gather_scatter_loop loop, int written) {
  const tn_tensor *origin = &selection->origin, *operands[FIRST_INDEX + TN_MAX_DIMS] = {order, origin, other};
  if (tn_numel(origin) == 0) return TN_OK;
  for (int i = 0; i < selection->index_count; i++) operands[FIRST_INDEX + i] = selection->indices[i].tensor;
  walk job;
  job.selection = selection;
  job.other = other->data;
  job.loop = loop;
  job.stop = &context->stop;
  tn_space_over(&job.space, origin->shape, origin->ndim, TN_ALL_DIMS, -1, operands,
                FIRST_INDEX + selection->index_count);
  choose_rows(&job.space, written);
  choose_split(&job, written, context->threads);
  choose_owners(&job, written);
  job.picks_in_rows = picks_in_rows(selection, &job.space);
  return tn_parallel(context, context->threads, job.tasks, walk_task, &job);
}

tn_status tn_read_selection(tn_context *context, const tn_selection *selection, const tn_tensor *result,
                            tn_gather_scatter_loop loop) {
  return run_walk(context, selection, result, result, loop, OTHER);
}

tn_status tn_write_selection(tn_context *context, const tn_selection *selection, const tn_tensor *values,
                             tn_gather_scatter_loop loop) {
  tn_tensor row_major = selection->origin;
  int64_t stride = 1;
  for (int d = row_major.ndim - 1; d >= 0; d--) {
    row_major.strides[d] = stride;
    stride *= row_major.shape[d];
  }
  return run_walk(context, selection, &row_major, values, loop, ORIGIN);
}
