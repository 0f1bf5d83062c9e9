/* The signatures of the common CBLAS routines, for intercept/declared.py. No compiler builds this file.
 *
 * INT is int32_t or int64_t. An extent ends with the last element that the routine may touch: the
 * last row of a matrix may stop short of its leading dimension, at the end of an allocation. */
#define ROW_MAJOR 101
#define LEFT 141
#define IS_PLAIN(trans) (trans == 111 || trans == 114)

#define VECTOR(n, inc) ((n) > 0 ? ((n) - 1) * abs(inc) + 1 : 0)
#define FORWARD(n, inc) (inc > 0 ? VECTOR(n, inc) : 0) /* for routines that do nothing otherwise */
#define LINES(count, length, ld) (min(count, length) > 0 ? ((count) - 1) * ld + (length) : 0)
#define MATRIX(rows, columns, ld) (order == ROW_MAJOR ? LINES(rows, columns, ld) : LINES(columns, rows, ld))
#define OPERAND(trans, rows, columns, ld) \
    (IS_PLAIN(trans) == (order == ROW_MAJOR) ? LINES(rows, columns, ld) : LINES(columns, rows, ld))
#define SQUARE(n, ld) LINES(n, n, ld)
#define ON_SIDE(ld) (side == LEFT ? SQUARE(m, ld) : SQUARE(n, ld))

#define X(T) const T x[VECTOR(n, incx)], INT incx
#define Y(T) T y[VECTOR(n, incy)], INT incy

/* A real factor is passed by value, and a complex one by pointer. */
#define BY_VALUE(T, name) T name
#define BY_POINTER(T, name) const T name[1]

#define GER(name, T, FACTOR)                                                                               \
    void name(int order, INT m, INT n, FACTOR(T, alpha), const T x[VECTOR(m, incx)], INT incx, const Y(T), \
              T a[MATRIX(m, n, lda)], INT lda);
#define SYMV(name, T, FACTOR)                                                                                          \
    void name(int order, int uplo, INT n, FACTOR(T, alpha), const T a[SQUARE(n, lda)], INT lda, X(T), FACTOR(T, beta), \
              Y(T));
#define TRMV(name, T)                                                                              \
    void name(int order, int uplo, int trans, int diag, INT n, const T a[SQUARE(n, lda)], INT lda, \
              T x[VECTOR(n, incx)], INT incx);
#define SYMM(name, T, FACTOR)                                                                                  \
    void name(int order, int side, int uplo, INT m, INT n, FACTOR(T, alpha), const T a[ON_SIDE(lda)], INT lda, \
              const T b[MATRIX(m, n, ldb)], INT ldb, FACTOR(T, beta), T c[MATRIX(m, n, ldc)], INT ldc);
#define SYRK(name, T, F, FACTOR)                                                                                    \
    void name(int order, int uplo, int trans, INT n, INT k, FACTOR(F, alpha), const T a[OPERAND(trans, n, k, lda)], \
              INT lda, FACTOR(F, beta), T c[SQUARE(n, ldc)], INT ldc);
#define TRMM(name, T, FACTOR)                                                                     \
    void name(int order, int side, int uplo, int trans, int diag, INT m, INT n, FACTOR(T, alpha), \
              const T a[ON_SIDE(lda)], INT lda, T b[MATRIX(m, n, ldb)], INT ldb);

#define FOR_EVERY_TYPE(p, T, FACTOR)                                                                                  \
    void cblas_##p##axpy(INT n, FACTOR(T, alpha), X(T), Y(T));                                                        \
    void cblas_##p##copy(INT n, X(T), Y(T));                                                                          \
    void cblas_##p##swap(INT n, T x[VECTOR(n, incx)], INT incx, Y(T));                                                \
    void cblas_##p##scal(INT n, FACTOR(T, alpha), T x[FORWARD(n, incx)], INT incx);                                   \
    size_t cblas_i##p##amax(INT n, const T x[FORWARD(n, incx)], INT incx);                                            \
    void cblas_##p##gemv(int order, int trans, INT m, INT n, FACTOR(T, alpha), const T a[MATRIX(m, n, lda)], INT lda, \
                         const T x[VECTOR(IS_PLAIN(trans) ? n : m, incx)], INT incx, FACTOR(T, beta),                 \
                         T y[VECTOR(IS_PLAIN(trans) ? m : n, incy)], INT incy);                                       \
    void cblas_##p##gemm(int order, int transa, int transb, INT m, INT n, INT k, FACTOR(T, alpha),                    \
                         const T a[OPERAND(transa, m, k, lda)], INT lda, const T b[OPERAND(transb, k, n, ldb)],       \
                         INT ldb, FACTOR(T, beta), T c[MATRIX(m, n, ldc)], INT ldc);                                  \
    void cblas_##p##syr2k(int order, int uplo, int trans, INT n, INT k, FACTOR(T, alpha),                             \
                          const T a[OPERAND(trans, n, k, lda)], INT lda, const T b[OPERAND(trans, n, k, ldb)],        \
                          INT ldb, FACTOR(T, beta), T c[SQUARE(n, ldc)], INT ldc);                                    \
    TRMV(cblas_##p##trmv, T)                                                                                          \
    TRMV(cblas_##p##trsv, T)                                                                                          \
    SYMM(cblas_##p##symm, T, FACTOR)                                                                                  \
    SYRK(cblas_##p##syrk, T, T, FACTOR)                                                                               \
    TRMM(cblas_##p##trmm, T, FACTOR)                                                                                  \
    TRMM(cblas_##p##trsm, T, FACTOR)

#define FOR_REAL(p, T)                                                          \
    FOR_EVERY_TYPE(p, T, BY_VALUE)                                              \
    T cblas_##p##dot(INT n, X(T), const Y(T));                                  \
    T cblas_##p##nrm2(INT n, X(T));                                             \
    T cblas_##p##asum(INT n, const T x[FORWARD(n, incx)], INT incx);            \
    void cblas_##p##rot(INT n, T x[VECTOR(n, incx)], INT incx, Y(T), T c, T s); \
    GER(cblas_##p##ger, T, BY_VALUE)                                            \
    SYMV(cblas_##p##symv, T, BY_VALUE)

#define FOR_COMPLEX(p, T, real_p, REAL)                          \
    FOR_EVERY_TYPE(p, T, BY_POINTER)                             \
    void cblas_##p##dotu_sub(INT n, X(T), const Y(T), T dot[1]); \
    void cblas_##p##dotc_sub(INT n, X(T), const Y(T), T dot[1]); \
    REAL cblas_##real_p##p##nrm2(INT n, X(T));                   \
    GER(cblas_##p##geru, T, BY_POINTER)                          \
    GER(cblas_##p##gerc, T, BY_POINTER)                          \
    SYMV(cblas_##p##hemv, T, BY_POINTER)                         \
    SYMM(cblas_##p##hemm, T, BY_POINTER)                         \
    SYRK(cblas_##p##herk, T, REAL, BY_VALUE)

FOR_REAL(s, float)
FOR_REAL(d, double)
FOR_COMPLEX(c, float _Complex, s, float)
FOR_COMPLEX(z, double _Complex, d, double)
