/* An iteration space: the dims that several tensors are walked over together, reordered and merged, and its tiles. */
#ifndef TN_EXEC_SPACE_H
#define TN_EXEC_SPACE_H

#include "core/tensor.h"
#include "kernels/move.h"

enum { TN_MAX_OPERANDS = 32, TN_SPACE_DIMS = TN_MAX_DIMS + 2 };

#define TN_ALL_DIMS (~0u)

/* Dims run from the innermost out, and there are at least two: 0 is a tile's columns, and 1 its rows. */
typedef struct {
  int ndim, operand_count;
  int64_t shape[TN_SPACE_DIMS];
  int64_t strides[TN_SPACE_DIMS][TN_MAX_OPERANDS]; /* in bytes */
  int64_t tile_rows, tile_columns;
} tn_iteration_space;

/* Spans those dims of `shape` that are in the mask `dims`, in the first operand's memory order, with tiles of one
   element. Operands broadcast to `shape`. If `row_dim` is not negative, that dim stays whole and becomes the columns.
 */
void tn_space_over(tn_iteration_space *space, const int64_t *shape, int ndim, unsigned dims, int row_dim,
                   const tn_tensor *const *operands, int operand_count);

/* Makes `dim` the rows. */
void tn_space_use_as_rows(tn_iteration_space *space, int dim);

/* Chooses tiles of at most `elements`, with as many columns as possible up to `columns`. */
void tn_space_cut(tn_iteration_space *space, int64_t elements, int64_t columns);

int64_t tn_space_size(const tn_iteration_space *space);
int64_t tn_tile_count(const tn_iteration_space *space);

typedef struct {
  int64_t index[TN_SPACE_DIMS]; /* of the tile's first element */
  int64_t rows, columns;
} tn_tile;

/* Tiles are numbered with the columns running fastest. */
void tn_tile_seek(const tn_iteration_space *space, int64_t number, tn_tile *tile);

static inline void tn_tile_measure(const tn_iteration_space *space, tn_tile *tile) {
  tile->columns = tn_min(space->tile_columns, space->shape[0] - tile->index[0]);
  tile->rows = tn_min(space->tile_rows, space->shape[1] - tile->index[1]);
}

static inline void tn_tile_next(const tn_iteration_space *space, tn_tile *tile) {
  for (int d = 0; d < space->ndim; d++) {
    tile->index[d] += d == 0 ? space->tile_columns : d == 1 ? space->tile_rows : 1;
    if (tile->index[d] < space->shape[d]) break;
    tile->index[d] = 0;
  }
  tn_tile_measure(space, tile);
}

/* The bytes from an operand's `data` to its part of the tile. */
static inline int64_t tn_tile_offset(const tn_iteration_space *space, const tn_tile *tile, int operand) {
  int64_t offset = 0;
  for (int d = 0; d < space->ndim; d++) offset += tile->index[d] * space->strides[d][operand];
  return offset;
}

static inline tn_block tn_tile_block(const tn_iteration_space *space, const tn_tile *tile, int operand, char *data) {
  return (tn_block){data + tn_tile_offset(space, tile, operand), space->strides[1][operand],
                    space->strides[0][operand]};
}

#endif
