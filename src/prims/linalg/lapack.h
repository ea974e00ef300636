/* LAPACK's routines for each of its four dtypes. They stop the process on bad arguments, so callers check first:
   matrices are not empty, and their sizes fit together. Each gives LAPACK's `info`, which is 0 for success. */
#ifndef TN_PRIMS_LINALG_LAPACK_H
#define TN_PRIMS_LINALG_LAPACK_H

#include "core/dtype.h"

/* Column-major, with no gaps. */
typedef struct {
  char *data;
  int rows, columns;
} tn_lapack_matrix;

/* A dtype, and one thread's scratch arrays of it, of its real type and of ints. If `work_size` is TN_LAPACK_QUERY, a
   routine marked (q) only writes the size that it wants of `work`, and perhaps of the others, to their first element.
 */
typedef struct {
  tn_dtype dtype;
  void *work, *reals;
  int *integers;
  int work_size, real_size, integer_size;
  bool divides; /* tn_getrf takes the slower way that is right for any pivot */
} tn_lapack;

enum { TN_LAPACK_QUERY = -1, TN_TINY_PIVOT = -1 };

/* Whether tn_getrf, tn_getrs and tn_potrf do without OpenBLAS for matrices of this size. */
bool tn_lapack_is_small(tn_dtype dtype, int64_t rows, int64_t columns);

/* LU, with row swaps that it leaves in `integers`, counted from 1. tn_getrs solves with both.
   OpenBLAS multiplies by a pivot's reciprocal, which overflows for a subnormal one. That spoils `a`, and gives
   TN_TINY_PIVOT: start again with `divides`. */
int tn_getrf(const tn_lapack *lapack, tn_lapack_matrix a);
int tn_getrs(const tn_lapack *lapack, tn_lapack_matrix lu, tn_lapack_matrix b);

/* L D L^T or L D L^H from the lower triangle, with pivots that it leaves in `integers`. tn_sytrs solves with both. */
int tn_sytrf(const tn_lapack *lapack, tn_lapack_matrix a, bool hermitian);
int tn_sytrs(const tn_lapack *lapack, tn_lapack_matrix ld, const int *pivots, tn_lapack_matrix b, bool hermitian);

/* Cholesky, in the lower triangle. */
int tn_potrf(const tn_lapack *lapack, tn_lapack_matrix a);

void tn_trsm(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, bool upper, bool unit_diagonal);

/* QR as reflectors, and Q from the first `count` of them. */
int tn_geqrf(const tn_lapack *lapack, tn_lapack_matrix a, void *scales);
int tn_orgqr(const tn_lapack *lapack, tn_lapack_matrix q, int count, const void *scales);

/* (q) Eigenvalues from the lower triangle. The eigenvectors replace `a` if they are wanted. */
int tn_syevd(const tn_lapack *lapack, tn_lapack_matrix a, void *values, bool with_vectors);

/* (q) Eigenvalues of any matrix, and its eigenvectors if `vectors` has columns. For a real matrix, `values` holds the
   real parts and then the imaginary ones, and two columns hold those of the first vector of each conjugate pair. */
int tn_geev(const tn_lapack *lapack, tn_lapack_matrix a, void *values, tn_lapack_matrix vectors);

/* (q) Singular values, and as many vectors as `u` and `vh` have room for: none, those of the values, or all. */
int tn_gesdd(const tn_lapack *lapack, tn_lapack_matrix a, void *values, tn_lapack_matrix u, tn_lapack_matrix vh);

/* (q) Least squares, by pivoted QR and by singular values. `b` has room for the solution, which replaces it. */
int tn_gelsy(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, double cutoff, int *rank);
int tn_gelsd(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, double cutoff, int *rank, void *values);

#endif
