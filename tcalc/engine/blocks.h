/* Moving one block of LANES elements in and out of a row: `live` of them exist, from element `j` on. */

/* Spare lanes repeat the first element, which keeps them off the math library's slow paths. */
#define TC_READ_BLOCK(T, row) \
    T row##_copy[LANES]; \
    const T *row##_block = row + j * row##_step; \
    if (live < LANES || row##_step != 1) { \
        _Pragma("omp simd") for (int l = 0; l < LANES; l++) row##_copy[l] = *row##_block; \
        for (int l = 1; l < live; l++) row##_copy[l] = row##_block[l * row##_step]; \
        row##_block = row##_copy; \
    }

#define TC_START_BLOCK(T, row) \
    T row##_copy[LANES]; \
    T *const row##_block = live < LANES || row##_step != 1 ? row##_copy : row + j

#define TC_FINISH_BLOCK(row) \
    if (row##_block == row##_copy) \
        for (int l = 0; l < live; l++) row[(j + l) * row##_step] = row##_copy[l]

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
