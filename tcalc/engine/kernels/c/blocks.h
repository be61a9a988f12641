/* Moving one block of LANES elements in and out of a row: `live` of them exist, from element `j` on. */

/* Out of line, since a copy of these loops for each operand would take most of the time of a build. Spare lanes repeat
   the first element, which keeps them off the math library's slow paths. */
#define TC_MOVERS(T, size) \
    static __attribute__((noinline)) void tc_gather_##size(void *block, const void *row, long long step, int live) { \
        const T first = *(const T *)row; \
        for (int l = 0; l < LANES; l++) ((T *)block)[l] = first; \
        if (step == 1) memcpy(block, row, live * size); \
        else for (int l = 1; l < live; l++) ((T *)block)[l] = ((const T *)row)[l * step]; \
    } \
    static __attribute__((noinline)) void tc_scatter_##size(const void *block, void *row, long long step, int live) { \
        if (step == 1) memcpy(row, block, live * size); \
        else for (int l = 0; l < live; l++) ((T *)row)[l * step] = ((const T *)block)[l]; \
    }

TC_MOVERS(char, 1) TC_MOVERS(short, 2) TC_MOVERS(int, 4) TC_MOVERS(long long, 8)

#define TC_READ_BLOCK(T, size, row) \
    T row##_copy[LANES]; \
    const T *row##_block = row + j * row##_step; \
    if (__builtin_expect((live < LANES) | (row##_step != 1), 0)) { \
        tc_gather_##size(row##_copy, row##_block, row##_step, live); \
        row##_block = row##_copy; \
    }

#define TC_PREFETCH(size, row) \
    _Pragma("GCC unroll 8") for (int l = 0; l < LANES * size; l += 64) __builtin_prefetch(row##_ahead + j * size + l)

#define TC_START_BLOCK(T, row) \
    T row##_copy[LANES]; \
    T *const row##_block = (live < LANES) | (row##_step != 1) ? row##_copy : row + j

#define TC_FINISH_BLOCK(size, row) \
    if (__builtin_expect(row##_block == row##_copy, 0)) tc_scatter_##size(row##_copy, row + j * row##_step, row##_step, live)

/* x86's conversions of float16. As assembly, since reading immintrin.h takes longer than building a kernel. */
#ifdef __AVX512F__
#define TC_VECTOR 16
#else
#define TC_VECTOR 8
#endif
typedef float tc_floats __attribute__((vector_size(4 * TC_VECTOR), aligned(4)));
typedef short tc_halves __attribute__((vector_size(2 * TC_VECTOR), aligned(2)));

#define TC_CONVERT_BLOCK(instruction, From, from, To, to) \
    _Pragma("GCC unroll 8") for (int l = 0; l < LANES; l += TC_VECTOR) \
        __asm__(instruction " %1, %0" : "=v"(*(To *)(to + l)) : "v"(*(From *)(from + l)))
#define TC_WIDEN_BLOCK(from, to) TC_CONVERT_BLOCK("vcvtph2ps", tc_halves, from, tc_floats, to)
#define TC_NARROW_BLOCK(from, to) TC_CONVERT_BLOCK("vcvtps2ph $0,", tc_floats, from, tc_halves, to)

/* Knuth's two-sum. */
#define TC_ADD_EXACTLY(total, error, term) do { \
    const double rounded = total + term, taken = rounded - total; \
    error += (total - (rounded - taken)) + (term - taken); \
    total = rounded; \
} while (0)

#define TC_HALVE(count, step) \
    if (count < LANES) { enum { half = count }; _Pragma("omp simd") for (int l = 0; l < half; l++) step; }

#define TC_ACROSS_LANES(step) \
    TC_HALVE(32, step) TC_HALVE(16, step) TC_HALVE(8, step) TC_HALVE(4, step) TC_HALVE(2, step) TC_HALVE(1, step)
