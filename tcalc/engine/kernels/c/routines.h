/* Routines that are no fused region. Each is built alone, with its name and the type T defined. */

#define EACH_LANE _Pragma("omp simd") for (int l = 0; l < LANES; l++)
#define EACH(i, count) for (long long i = 0; i < (count); i++)

#ifdef SEARCH
/* A binary search without branches, for many values side by side. The table has no NaN. */
/* The lanes stay in scalar registers, which is quicker than gathering into vectors. */
#define LANES 8
#undef EACH_LANE
#define EACH_LANE _Pragma("GCC unroll 8") for (int l = 0; l < LANES; l++)
#define GOES_BEFORE(entry, value) (IS_RIGHT ? (entry) <= (value) : (entry) < (value))
void kernel(const long long *arguments, void *unused, void *also_unused) {
    const T *const table = (T *)arguments[0], *const values = (T *)arguments[1];
    long long *const out = (long long *)arguments[2];
    const long long length = arguments[3], count = arguments[4], for_nan = arguments[5];
    for (long long next = 0; next < count; next += LANES) {
        const T *const value = values + (next + LANES > count ? count - LANES : next);
        long long low[LANES] = {0};
        for (long long left = length, half; half = left / 2, left > 1; left -= half)
            EACH_LANE {
                low[l] += -(long long)GOES_BEFORE(table[low[l] + half - 1], value[l]) & half;
                __asm__("" : "+r"(low[l]));
            }
        EACH_LANE low[l] += GOES_BEFORE(table[low[l]], value[l]);
        EACH_LANE out[value - values + l] = value[l] == value[l] ? low[l] : for_nan;
    }
}
#endif

#ifdef POLYNOMIAL
/* Horner's rule, for many values side by side. The constant term comes first. */
#define LANES 64
void kernel(const long long *arguments, void *unused, void *also_unused) {
    const T *const terms = (T *)arguments[0], *const values = (T *)arguments[1];
    T *const out = (T *)arguments[2];
    const long long degree = arguments[3], count = arguments[4];
    for (long long next = 0; next < count; next += LANES) {
        const long long first = next + LANES > count ? count - LANES : next;
        T total[LANES];
        EACH_LANE total[l] = terms[degree];
        for (long long k = degree; k--;) EACH_LANE total[l] = total[l] * values[first + l] + terms[k];
        EACH_LANE out[first + l] = total[l];
    }
}
#endif

#ifdef SPARSE_PRODUCT
/* out[rows[k]] += values[k] * matrix[columns[k]], in the order of k. */
void kernel(const long long *arguments, void *unused, void *also_unused) {
    double *const out = (double *)arguments[0];
    const T *const values = (T *)arguments[1], *const matrix = (T *)arguments[2];
    const long long *const rows = (long long *)arguments[3], *const columns = (long long *)arguments[4];
    const long long count = arguments[5], width = WIDTH ? WIDTH : arguments[6];
    EACH(k, count) {
        double *const total = out + rows[k] * width;
        const T *const row = matrix + columns[k] * width;
        const double value = values[k];
        _Pragma("omp simd") EACH(j, width) total[j] += value * row[j];
    }
}
#endif

#ifdef GAUSS_JORDAN
/* The inverses and determinants of N by N matrices, one in each lane, with partial pivoting. */
#define LANES 8
void kernel(const long long *arguments, void *unused, void *also_unused) {
    const T *const matrices = (T *)arguments[0];
    T *const inverses = (T *)arguments[1], *const determinants = (T *)arguments[2];
    const long long count = arguments[3];
    for (long long next = 0; next < count; next += LANES) {
        const long long first = next + LANES > count ? count - LANES : next;
        T a[N][2 * N][LANES], product[LANES], factor[LANES];
        EACH_LANE product[l] = 1;
        EACH(i, N) EACH(j, N) EACH_LANE {
            a[i][j][l] = matrices[((first + l) * N + i) * N + j];
            a[i][N + j][l] = i == j;
        }
        EACH(k, N) {
            for (int i = k + 1; i < N; i++) {
                EACH_LANE factor[l] = fabs(a[i][k][l]) > fabs(a[k][k][l]) ? -1 : 1;
                EACH_LANE product[l] *= factor[l];
                for (int j = k; j < 2 * N; j++) EACH_LANE {
                    const T upper = a[k][j][l], lower = a[i][j][l];
                    a[k][j][l] = factor[l] < 0 ? lower : upper;
                    a[i][j][l] = factor[l] < 0 ? upper : lower;
                }
            }
            EACH_LANE product[l] *= a[k][k][l];
            EACH(i, N) if (i != k) {
                EACH_LANE factor[l] = a[i][k][l] / a[k][k][l];
                for (int j = k + 1; j < 2 * N; j++) EACH_LANE a[i][j][l] -= factor[l] * a[k][j][l];
            }
        }
        EACH(i, N) EACH(j, N) EACH_LANE inverses[((first + l) * N + i) * N + j] = a[i][N + j][l] / a[i][i][l];
        EACH_LANE determinants[first + l] = product[l];
    }
}
#endif
