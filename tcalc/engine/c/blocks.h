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

#define TC_START_BLOCK(T, row) \
    T row##_copy[LANES]; \
    T *const row##_block = (live < LANES) | (row##_step != 1) ? row##_copy : row + j

#define TC_FINISH_BLOCK(size, row) \
    if (__builtin_expect(row##_block == row##_copy, 0)) tc_scatter_##size(row##_copy, row + j * row##_step, row##_step, live)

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
