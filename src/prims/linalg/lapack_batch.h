/* Runs a LAPACK routine on each matrix of a batch, in parallel. The routine works on column-major copies, so results
   are written only once all matrices have succeeded. After a step fails, the later ones do nothing. */
#ifndef TN_PRIMS_LINALG_LAPACK_BATCH_H
#define TN_PRIMS_LINALG_LAPACK_BATCH_H

#include "exec/primitive.h"
#include "prims/linalg/lapack.h"

enum { TN_MAX_STAGED = 4 };

/* What is wrong with a matrix: words that follow "the matrix", and may hold a %d for `number`. NULL if nothing is. */
typedef struct {
  const char *words;
  int number;
} tn_flaw;

#define TN_NO_FLAW ((tn_flaw){0})

/* What a routine gives for TN_TINY_PIVOT. */
extern const tn_flaw tn_tiny_pivot;

/* Gets one matrix from each staged tensor, in their order. */
typedef tn_flaw (*tn_lapack_routine)(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call);

typedef struct {
  const tn_call *call;
  tn_status status;
  int staged_count;
  tn_tensor staged[TN_MAX_STAGED];
  int64_t work_size, real_size, integer_size; /* the scratch that the routine needs, as in tn_lapack */
  double operations;                          /* the fewest that it makes on a matrix, in its dtype */
  bool is_small;                              /* the routine does without OpenBLAS */
  bool divides;                               /* as in tn_lapack */
  bool has_tiny_pivot;                        /* that is why it failed */
} tn_lapack_batch;

/* Starts with a copy of the call's first argument, which also gives the batch its shape and dtype. */
void tn_lapack_begin(tn_lapack_batch *batch, const tn_call *call);

/* Stages another matrix for each of the batch. A `source` fills its top left, and zeros the rest. */
void tn_lapack_stage(tn_lapack_batch *batch, tn_dtype dtype, int64_t rows, int64_t columns, const tn_tensor *source);

/* Raises the scratch sizes to what a routine answers to TN_LAPACK_QUERY. */
void tn_lapack_query(tn_lapack_batch *batch, tn_lapack_routine routine);

/* Fails with the flaw of the first matrix that has one. LAPACK cannot be stopped within a matrix, so this times out at
   once if even the fastest processor could not make `operations` before the deadline. */
void tn_lapack_run(tn_lapack_batch *batch, tn_lapack_routine routine);

/* Fills a result of matrices, vectors or numbers from the top left of the staged matrices. */
void tn_lapack_store(tn_lapack_batch *batch, int staged, const tn_tensor *result);

tn_status tn_lapack_end(tn_lapack_batch *batch);

static inline int64_t tn_rows_of(const tn_tensor *x) { return x->shape[x->ndim - 2]; }
static inline int64_t tn_columns_of(const tn_tensor *x) { return x->shape[x->ndim - 1]; }

/* Checks that the call's first argument holds matrices of one of LAPACK's dtypes. */
tn_status tn_check_matrices(const tn_call *call, bool square);

/* Checks that its second argument holds a right-hand side for each. */
tn_status tn_check_right_sides(const tn_call *call);

/* Shapes a result with the batch's dims, and then `count` more. */
tn_status tn_shape_per_matrix(const tn_call *call, tn_dtype dtype, const int64_t *sizes, int count, tn_tensor *result);

/* Refuses matrices of more than `limit` elements, or with a side at which LAPACK's 32-bit sizes could overflow. */
tn_status tn_check_lapack_size(const tn_call *call, int64_t rows, int64_t columns, int64_t limit);

double _Complex tn_lapack_get(tn_lapack_matrix matrix, tn_dtype dtype, int64_t row, int64_t column);
void tn_lapack_set(tn_lapack_matrix matrix, tn_dtype dtype, int64_t row, int64_t column, double _Complex value);

/* Sets the diagonal to `value`, and the rest to 0. */
void tn_lapack_set_diagonal(tn_lapack_matrix matrix, tn_dtype dtype, double _Complex value);

#endif
