/* Fortran takes every argument by address, and after them the length of each string. */
#include "prims/linalg/lapack.h"

#include <float.h>
#include <string.h>
#include <tgmath.h>

typedef const int *in;
typedef const char *letter;

typedef void getrf(in m, in n, void *a, in lda, int *pivots, int *info);
typedef void getrs(letter trans, in n, in nrhs, const void *a, in lda, in pivots, void *b, in ldb, int *info, size_t);
typedef void sytrf(letter uplo, in n, void *a, in lda, int *pivots, void *work, in lwork, int *info, size_t);
typedef void potrf(letter uplo, in n, void *a, in lda, int *info, size_t);
typedef void trsm(letter side, letter uplo, letter trans, letter diag, in m, in n, const void *alpha, const void *a,
                  in lda, void *b, in ldb, size_t, size_t, size_t, size_t);
typedef void geqrf(in m, in n, void *a, in lda, void *tau, void *work, in lwork, int *info);
typedef void orgqr(in m, in n, in k, void *a, in lda, const void *tau, void *work, in lwork, int *info);
typedef void syevd(letter job, letter uplo, in n, void *a, in lda, void *w, void *work, in lwork, int *iwork, in liwork,
                   int *info, size_t, size_t);
typedef void heevd(letter job, letter uplo, in n, void *a, in lda, void *w, void *work, in lwork, void *rwork,
                   in lrwork, int *iwork, in liwork, int *info, size_t, size_t);
typedef void real_geev(letter left, letter right, in n, void *a, in lda, void *wr, void *wi, void *vl, in ldvl,
                       void *vr, in ldvr, void *work, in lwork, int *info, size_t, size_t);
typedef void complex_geev(letter left, letter right, in n, void *a, in lda, void *w, void *vl, in ldvl, void *vr,
                          in ldvr, void *work, in lwork, void *rwork, int *info, size_t, size_t);
typedef void real_gesdd(letter job, in m, in n, void *a, in lda, void *s, void *u, in ldu, void *vt, in ldvt,
                        void *work, in lwork, int *iwork, int *info, size_t);
typedef void complex_gesdd(letter job, in m, in n, void *a, in lda, void *s, void *u, in ldu, void *vt, in ldvt,
                           void *work, in lwork, void *rwork, int *iwork, int *info, size_t);
typedef void real_gelsy(in m, in n, in nrhs, void *a, in lda, void *b, in ldb, int *pivots, const void *rcond,
                        int *rank, void *work, in lwork, int *info);
typedef void complex_gelsy(in m, in n, in nrhs, void *a, in lda, void *b, in ldb, int *pivots, const void *rcond,
                           int *rank, void *work, in lwork, void *rwork, int *info);
typedef void real_gelsd(in m, in n, in nrhs, void *a, in lda, void *b, in ldb, void *s, const void *rcond, int *rank,
                        void *work, in lwork, int *iwork, int *info);
typedef void complex_gelsd(in m, in n, in nrhs, void *a, in lda, void *b, in ldb, void *s, const void *rcond, int *rank,
                           void *work, in lwork, void *rwork, int *iwork, int *info);

/* Without OpenBLAS the routines are null, and tn_require_lapack lets only the small cases through. */
#ifdef TN_SMALL_BUILD
#define ROUTINES __attribute__((weak, visibility("hidden")))
#else
#define ROUTINES
#endif

ROUTINES getrf sgetrf_, dgetrf_, cgetrf_, zgetrf_, sgetrf2_, dgetrf2_, cgetrf2_, zgetrf2_;
ROUTINES getrs sgetrs_, dgetrs_, cgetrs_, zgetrs_;
ROUTINES sytrf ssytrf_, dsytrf_, csytrf_, zsytrf_, chetrf_, zhetrf_;
ROUTINES getrs ssytrs_, dsytrs_, csytrs_, zsytrs_, chetrs_, zhetrs_; /* whose letter names the triangle */
ROUTINES potrf spotrf_, dpotrf_, cpotrf_, zpotrf_;
ROUTINES trsm strsm_, dtrsm_, ctrsm_, ztrsm_;
ROUTINES geqrf sgeqrf_, dgeqrf_, cgeqrf_, zgeqrf_;
ROUTINES orgqr sorgqr_, dorgqr_, cungqr_, zungqr_;
ROUTINES syevd ssyevd_, dsyevd_;
ROUTINES heevd cheevd_, zheevd_;
ROUTINES real_geev sgeev_, dgeev_;
ROUTINES complex_geev cgeev_, zgeev_;
ROUTINES real_gesdd sgesdd_, dgesdd_;
ROUTINES complex_gesdd cgesdd_, zgesdd_;
ROUTINES real_gelsy sgelsy_, dgelsy_;
ROUTINES complex_gelsy cgelsy_, zgelsy_;
ROUTINES real_gelsd sgelsd_, dgelsd_;
ROUTINES complex_gelsd cgelsd_, zgelsd_;

static bool is_complex(const tn_lapack *lapack) { return tn_dtype_kind(lapack->dtype) == TN_KIND_COMPLEX; }
static bool is_double(const tn_lapack *lapack) { return tn_dtypes[lapack->dtype].real == TN_FLOAT64; }

#define REAL(name) (is_double(lapack) ? d##name##_ : s##name##_)
#define COMPLEX(name) (is_double(lapack) ? z##name##_ : c##name##_)
#define EITHER(name) (is_complex(lapack) ? COMPLEX(name) : REAL(name))

/* The address of a real number that can be read as any of the dtypes. */
#define NUMBER(value) (is_double(lapack) ? (void *)(double[2]){value} : (void *)(float[2]){(float)(value)})

/* OpenBLAS borrows a buffer and packs blocks for every factorisation, which costs more than a small one does. */
enum { LARGEST_SMALL_ORDER = 8 };

typedef float _Complex complex_float;
typedef double _Complex complex_double;

/* These divide by the diagonal, so they also serve where OpenBLAS's reciprocals would overflow. */
#define DEFINE_SUBSTITUTION(T) \
  static void swap_rows_##T(T *a, int rows, int columns, int first, int second) { \
    for (T *column = a; column < a + rows * columns; column += rows) { \
      T held = column[first]; \
      column[first] = column[second]; \
      column[second] = held; \
    } \
  } \
\
  static inline void solve_triangle_##T(const void *matrix, tn_lapack_matrix b, bool upper, bool unit_diagonal) { \
    const T *a = matrix; \
    int n = b.rows; \
    for (T *x = (T *)b.data, *end = x + n * b.columns; x < end; x += n) { \
      for (int step = 0; step < n; step++) { \
        int k = upper ? n - 1 - step : step; \
        if (!unit_diagonal) x[k] /= a[k * n + k]; \
        for (int i = upper ? 0 : k + 1; i < (upper ? k : n); i++) x[i] -= a[k * n + i] * x[k]; \
      } \
    } \
  } \
\
  static void substitute_##T(const void *lu, const int *swaps, tn_lapack_matrix b) { \
    for (int k = 0; k < b.rows; k++) swap_rows_##T((T *)b.data, b.rows, b.columns, k, swaps[k] - 1); \
    solve_triangle_##T(lu, b, false, true); \
    solve_triangle_##T(lu, b, true, false); \
  }

DEFINE_SUBSTITUTION(float)
DEFINE_SUBSTITUTION(double)
DEFINE_SUBSTITUTION(complex_float)
DEFINE_SUBSTITUTION(complex_double)

#define OWN(name) \
  (is_complex(lapack) ? (is_double(lapack) ? name##_complex_double : name##_complex_float) \
                      : (is_double(lapack) ? name##_double : name##_float))

#define DEFINE_SMALL_ROUTINES(T) \
  static int factor_##T(T *a, int n, int *swaps) { \
    int info = 0; \
    for (int k = 0; k < n; k++) { \
      T *column = a + k * n; \
      int largest = k; \
      for (int i = k + 1; i < n; i++) largest = fabs(column[i]) > fabs(column[largest]) ? i : largest; \
      swaps[k] = largest + 1; \
      swap_rows_##T(a, n, n, k, largest); \
      if (column[k] == 0 && info == 0) info = k + 1; \
      for (int i = k + 1; i < n; i++) { \
        if (column[k] != 0) column[i] /= column[k]; \
        for (int j = k + 1; j < n; j++) a[j * n + i] -= column[i] * a[j * n + k]; \
      } \
    } \
    return info; \
  } \
\
  static int cholesky_##T(T *a, int n) { \
    for (int k = 0; k < n; k++) { \
      T *column = a + k * n; \
      if (!(column[k] > 0)) return k + 1; \
      column[k] = sqrt(column[k]); \
      for (int i = k + 1; i < n; i++) { \
        column[i] /= column[k]; \
        for (int j = k + 1; j <= i; j++) a[j * n + i] -= column[i] * column[j]; \
      } \
    } \
    return 0; \
  }

DEFINE_SMALL_ROUTINES(float)
DEFINE_SMALL_ROUTINES(double)

bool tn_lapack_is_small(tn_dtype dtype, int64_t rows, int64_t columns) {
  return tn_dtype_kind(dtype) != TN_KIND_COMPLEX && rows <= LARGEST_SMALL_ORDER && columns <= LARGEST_SMALL_ORDER;
}

static bool is_small(const tn_lapack *lapack, tn_lapack_matrix a) {
  return tn_lapack_is_small(lapack->dtype, a.rows, a.columns);
}

/* Whether the diagonal has a number that is not 0, but has no normal part. */
static bool has_tiny_pivot(const tn_lapack *lapack, tn_lapack_matrix a) {
  int64_t parts = is_complex(lapack) ? 2 : 1;
  for (int64_t i = 0; i < a.rows && i < a.columns; i++) {
    double size = 0;
    for (int64_t first = i * (a.rows + 1) * parts, at = first; at < first + parts; at++) {
      size = fmax(size, fabs(is_double(lapack) ? ((const double *)a.data)[at] : ((const float *)a.data)[at]));
    }
    if (size > 0 && size < (is_double(lapack) ? DBL_MIN : FLT_MIN)) return true;
  }
  return false;
}

int tn_getrf(const tn_lapack *lapack, tn_lapack_matrix a) {
  if (a.rows == a.columns && is_small(lapack, a)) {
    if (is_double(lapack)) return factor_double((double *)a.data, a.rows, lapack->integers);
    return factor_float((float *)a.data, a.rows, lapack->integers);
  }
  int info;
  getrf *factor = lapack->divides ? EITHER(getrf2) : EITHER(getrf);
  factor(&a.rows, &a.columns, a.data, &a.rows, lapack->integers, &info);
  return !lapack->divides && has_tiny_pivot(lapack, a) ? TN_TINY_PIVOT : info;
}

int tn_getrs(const tn_lapack *lapack, tn_lapack_matrix lu, tn_lapack_matrix b) {
  if (is_small(lapack, b) || has_tiny_pivot(lapack, lu)) {
    OWN(substitute)(lu.data, lapack->integers, b);
    return 0;
  }
  int info = 0;
  EITHER(getrs)("N", &lu.rows, &b.columns, lu.data, &lu.rows, lapack->integers, b.data, &b.rows, &info, 1);
  return info;
}

int tn_sytrf(const tn_lapack *lapack, tn_lapack_matrix a, bool hermitian) {
  int info;
  sytrf *factor = hermitian && is_complex(lapack) ? COMPLEX(hetrf) : EITHER(sytrf);
  factor("L", &a.rows, a.data, &a.rows, lapack->integers, lapack->work, &lapack->work_size, &info, 1);
  return info;
}

int tn_sytrs(const tn_lapack *lapack, tn_lapack_matrix ld, const int *pivots, tn_lapack_matrix b, bool hermitian) {
  int info;
  getrs *solve = hermitian && is_complex(lapack) ? COMPLEX(hetrs) : EITHER(sytrs);
  solve("L", &ld.rows, &b.columns, ld.data, &ld.rows, pivots, b.data, &b.rows, &info, 1);
  return info;
}

int tn_potrf(const tn_lapack *lapack, tn_lapack_matrix a) {
  if (is_small(lapack, a)) {
    return is_double(lapack) ? cholesky_double((double *)a.data, a.rows) : cholesky_float((float *)a.data, a.rows);
  }
  int info;
  EITHER(potrf)("L", &a.rows, a.data, &a.rows, &info, 1);
  return info;
}

void tn_trsm(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, bool upper, bool unit_diagonal) {
  if (!unit_diagonal && has_tiny_pivot(lapack, a)) {
    OWN(solve_triangle)(a.data, b, upper, false);
    return;
  }
  trsm *solve = EITHER(trsm);
  letter triangle = upper ? "U" : "L", diagonal = unit_diagonal ? "U" : "N";
  solve("L", triangle, "N", diagonal, &b.rows, &b.columns, NUMBER(1), a.data, &a.rows, b.data, &b.rows, 1, 1, 1, 1);
}

int tn_geqrf(const tn_lapack *lapack, tn_lapack_matrix a, void *scales) {
  int info;
  EITHER(geqrf)(&a.rows, &a.columns, a.data, &a.rows, scales, lapack->work, &lapack->work_size, &info);
  return info;
}

int tn_orgqr(const tn_lapack *lapack, tn_lapack_matrix q, int count, const void *scales) {
  int info;
  orgqr *expand = is_complex(lapack) ? COMPLEX(ungqr) : REAL(orgqr);
  expand(&q.rows, &q.columns, &count, q.data, &q.rows, scales, lapack->work, &lapack->work_size, &info);
  return info;
}

int tn_syevd(const tn_lapack *lapack, tn_lapack_matrix a, void *values, bool with_vectors) {
  int info;
  letter job = with_vectors ? "V" : "N";
  if (is_complex(lapack)) {
    heevd *solve = COMPLEX(heevd);
    solve(job, "L", &a.rows, a.data, &a.rows, values, lapack->work, &lapack->work_size, lapack->reals,
          &lapack->real_size, lapack->integers, &lapack->integer_size, &info, 1, 1);
  } else {
    syevd *solve = REAL(syevd);
    solve(job, "L", &a.rows, a.data, &a.rows, values, lapack->work, &lapack->work_size, lapack->integers,
          &lapack->integer_size, &info, 1, 1);
  }
  return info;
}

int tn_geev(const tn_lapack *lapack, tn_lapack_matrix a, void *values, tn_lapack_matrix vectors) {
  int info;
  letter job = vectors.columns > 0 ? "V" : "N";
  if (is_complex(lapack)) {
    complex_geev *solve = COMPLEX(geev);
    solve("N", job, &a.rows, a.data, &a.rows, values, NULL, &a.rows, vectors.data, &a.rows, lapack->work,
          &lapack->work_size, lapack->reals, &info, 1, 1);
  } else {
    real_geev *solve = REAL(geev);
    solve("N", job, &a.rows, a.data, &a.rows, values, (char *)values + a.rows * tn_dtype_size(lapack->dtype), NULL,
          &a.rows, vectors.data, &a.rows, lapack->work, &lapack->work_size, &info, 1, 1);
  }
  return info;
}

int tn_gesdd(const tn_lapack *lapack, tn_lapack_matrix a, void *values, tn_lapack_matrix u, tn_lapack_matrix vh) {
  int info, vh_stride = vh.rows > 0 ? vh.rows : 1;
  letter job = u.columns == 0 ? "N" : u.columns == vh.rows ? "S" : "A";
  if (is_complex(lapack)) {
    complex_gesdd *solve = COMPLEX(gesdd);
    solve(job, &a.rows, &a.columns, a.data, &a.rows, values, u.data, &u.rows, vh.data, &vh_stride, lapack->work,
          &lapack->work_size, lapack->reals, lapack->integers, &info, 1);
  } else {
    real_gesdd *solve = REAL(gesdd);
    solve(job, &a.rows, &a.columns, a.data, &a.rows, values, u.data, &u.rows, vh.data, &vh_stride, lapack->work,
          &lapack->work_size, lapack->integers, &info, 1);
  }
  return info;
}

int tn_gelsy(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, double cutoff, int *rank) {
  int info;
  if (lapack->work_size != TN_LAPACK_QUERY)
    memset(lapack->integers, 0, sizeof(int) * a.columns); /* any column may move */
  if (is_complex(lapack)) {
    complex_gelsy *solve = COMPLEX(gelsy);
    solve(&a.rows, &a.columns, &b.columns, a.data, &a.rows, b.data, &b.rows, lapack->integers, NUMBER(cutoff), rank,
          lapack->work, &lapack->work_size, lapack->reals, &info);
  } else {
    real_gelsy *solve = REAL(gelsy);
    solve(&a.rows, &a.columns, &b.columns, a.data, &a.rows, b.data, &b.rows, lapack->integers, NUMBER(cutoff), rank,
          lapack->work, &lapack->work_size, &info);
  }
  return info;
}

int tn_gelsd(const tn_lapack *lapack, tn_lapack_matrix a, tn_lapack_matrix b, double cutoff, int *rank, void *values) {
  int info;
  if (is_complex(lapack)) {
    complex_gelsd *solve = COMPLEX(gelsd);
    solve(&a.rows, &a.columns, &b.columns, a.data, &a.rows, b.data, &b.rows, values, NUMBER(cutoff), rank, lapack->work,
          &lapack->work_size, lapack->reals, lapack->integers, &info);
  } else {
    real_gelsd *solve = REAL(gelsd);
    solve(&a.rows, &a.columns, &b.columns, a.data, &a.rows, b.data, &b.rows, values, NUMBER(cutoff), rank, lapack->work,
          &lapack->work_size, lapack->integers, &info);
  }
  return info;
}

/* Fortran's `//` on strings, which is all that these routines need of its runtime. With it here the linker drops
   libgfortran, which cannot be linked into a module statically, and which every start would have to load. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
void _gfortran_concat_string(size_t size, char *joined, size_t first_size, const char *first, size_t second_size,
                             const char *second) {
  for (size_t i = 0; i < size; i++) {
    joined[i] = i < first_size ? first[i] : i - first_size < second_size ? second[i - first_size] : ' ';
  }
}
