/* How one run of a tile program is laid out: the shape of its tiles, where its registers live, and how each operand
   gets between memory and its register. */
#ifndef TN_EXEC_TILING_H
#define TN_EXEC_TILING_H

#include "exec/program.h"

enum { TN_NOT_STAGED = -1, TN_NO_PARTNER = -1, TN_NO_STEP = -1 };

/* An operand that changes from tile to tile. */
typedef struct {
  char *data;
  int16_t operand, in_register;
  int16_t partner; /* the register of another operand that lies between this one's elements, or TN_NO_PARTNER */
  uint8_t element_size;
  bool per_row;
  bool is_odd;     /* it is the second of two partners, and moves with the first */
  bool direct;     /* it is used where it lies; any other is staged through a scratch tile */
  bool prefetched; /* its next tile follows this one in memory, and is asked for early */
  bool streamed;   /* it is written past the cache */
} tn_port;

typedef struct {
  const tn_program *program;
  const tn_tensor *const *operands;
  tn_iteration_space space;
  tn_port ports[TN_MAX_OPERANDS]; /* outputs first */
  int port_count;
  int16_t home[TN_MAX_REGISTERS]; /* a register's scratch tile or uniform tile, or TN_NOT_STAGED */
  int scratch_tiles, uniform_tiles;
  int pair_tile; /* the first of two scratch tiles in which partners are put together to be streamed */
  int64_t tile_bytes;
  int64_t cost;         /* roughly the work for one element, counted in simple loops */
  int prefetching_step; /* the instruction during which ports are prefetched, or TN_NO_STEP */
  bool is_beyond_cache, streams;
  bool moves_directly; /* the one input goes straight to the one output */
} tn_tiling;

/* Fills in the rest, given the program, the operands and a space that is not empty. */
void tn_plan_tiling(tn_tiling *tiling);

#endif
