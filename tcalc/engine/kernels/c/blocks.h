/* A kernel's last axis has `n` elements. A block holds LANES of them from `j` on, of which `live` exist, and the first
   `repeated` were in the block before. Where WIDTH is defined, each lane has a short row of `width` columns, at most
   WIDTH. STEP and COLUMN_STEP are the strides that an operand is expected to have: constants make a loop permutes. */

typedef struct { float x, y; } float2;
typedef struct { double x, y; } double2;

#define TC_PARTIALS 16
#define TC_VECTOR_LOOP(count) _Pragma("omp simd") for (int l = 0; l < count; l++)
#define TC_EACH_LANE TC_VECTOR_LOOP(LANES)
#define TC_EACH_RANGE(from, to, length, total) \
    for (long long from = 0, to; to = total - from < length ? total : from + length, from < total; from = to)
#define TC_EACH_BLOCK for (long long next = start; next < end; next += LANES)
/* Where it `overlaps`, the last block moves back until it is full, which spares it the copies. */
#define TC_PLACE_BLOCK(overlaps) \
    const long long j = (overlaps) && end - next < LANES && end - start >= LANES ? end - LANES : next; \
    const int live = n - j < LANES ? n - j : LANES, repeated = next - j
#define TC_ALL_COUNT (end - next >= LANES)
#define TC_COUNTS(l) ((l >= repeated) & (l < live))
/* An optimisation barrier: the compiler forgets what an array holds. */
#define TC_OPAQUE(array) __asm__("" : "+m"(array))
#define TC_PREFETCH(address, bytes) \
    _Pragma("GCC unroll 16") for (int l = 0; l < (bytes); l += 64) __builtin_prefetch((address) + l, 0, 2)

/* How many bytes on to prefetch: further along a long row, or else at the same place in a later one. */
TC_INLINE long long tc_ahead(long long row_bytes, long long row_stride, int is_walked_again) {
    if (!row_stride || (row_bytes > 8192 && !is_walked_again) || (row_stride == row_bytes && !is_walked_again)) return 2048;
    return row_bytes >= 2048 ? row_stride : row_bytes >= 512 ? 4 * row_stride : 16 * row_stride;
}

/* The movers are out of line, since a copy of their loops for each operand would take most of the time of a build.
   Spare lanes repeat the first element, which keeps them off the math library's slow paths. */
#define TC_MOVER static __attribute__((noinline, unused)) void

#ifndef WIDTH

#define TC_ROW_BUFFER ((n + LANES - 1) / LANES * LANES)

/* Done four times, this perfect shuffle transposes a square. It compiles to vector permutes. */
#define TC_SIDE 16
#define TC_EACH_SIDE _Pragma("GCC unroll 1") for (int i = 0; i < TC_SIDE; i++)
#define TC_SHUFFLE(from, to) TC_VECTOR_LOOP(TC_SIDE * TC_SIDE / 2) { \
    to[2 * l] = from[l]; \
    to[2 * l + 1] = from[l + TC_SIDE * TC_SIDE / 2]; \
}

#define TC_MOVERS(T, size) \
    TC_MOVER tc_gather_##size(T *restrict block, const T *restrict row, long long step, int live) { \
        const T first = *row; \
        if (step == 1) { TC_EACH_LANE block[l] = l < live ? row[l] : first; } \
        else if (live == LANES) { TC_EACH_LANE block[l] = row[l * step]; } \
        else for (int l = 0; l < LANES; l++) block[l] = l < live ? row[l * step] : first; \
    } \
    TC_MOVER tc_scatter_##size(const T *restrict block, T *restrict row, long long step, int live) { \
        if (step == 1) { TC_EACH_LANE if (l < live) row[l] = block[l]; } \
        else for (int l = 0; l < live; l++) row[l * step] = block[l]; \
    } \
    TC_MOVER tc_transpose_##size(T *restrict patch, long long pitch, const T *restrict from, long long down, \
                                 long long across, long long rows, long long columns, long long ahead) { \
        for (long long c = 0; c < columns; c += TC_SIDE) for (long long r = 0; r < rows; r += TC_SIDE) { \
            const T *const source = from + r * down + c * across; \
            T *const target = patch + r * pitch + c, a[TC_SIDE * TC_SIDE], b[TC_SIDE * TC_SIDE]; \
            if (down == 1 && r + TC_SIDE <= rows && c + TC_SIDE <= columns) { \
                TC_EACH_SIDE { \
                    TC_VECTOR_LOOP(TC_SIDE) a[i * TC_SIDE + l] = source[i * across + l]; \
                    __builtin_prefetch(source + i * across + ahead, 0, 2); \
                } \
                for (int twice = 0; twice < 2; twice++) { TC_SHUFFLE(a, b) TC_SHUFFLE(b, a) } \
                TC_EACH_SIDE { TC_VECTOR_LOOP(TC_SIDE) target[i * pitch + l] = a[i * TC_SIDE + l]; } \
            } else for (int i = 0; i < TC_SIDE && r + i < rows; i++) \
                for (int l = 0; l < TC_SIDE && c + l < columns; l++) target[i * pitch + l] = source[i * down + l * across]; \
        } \
    }

#define TC_READ_BLOCK(T, size, row, STEP) \
    T row##_copy[LANES]; \
    const T *row##_block = row + j * row##_step; \
    if (STEP != 1 && live == LANES && row##_step == STEP) { \
        TC_EACH_LANE row##_copy[l] = row##_block[l * STEP]; \
        row##_block = row##_copy; \
    } else if (__builtin_expect((live < LANES) | (row##_step != 1), 0)) { \
        tc_gather_##size((void *)row##_copy, (const void *)row##_block, row##_step, live); \
        row##_block = row##_copy; \
    }

#define TC_START_BLOCK(T, row) \
    T row##_copy[LANES]; \
    T *const row##_block = (live < LANES) | (row##_step != 1) ? row##_copy : row + j

#define TC_FINISH_BLOCK(size, row) \
    if (__builtin_expect(row##_block == row##_copy, 0)) \
        tc_scatter_##size((const void *)row##_copy, (void *)(row + j * row##_step), row##_step, live)

#else

#define TC_ROW_BUFFER (WIDTH * LANES)
#define TC_EACH_COLUMN for (int k = 0; k < width; k++)
#define TC_IS_PACKED (live == LANES && width == WIDTH && step == WIDTH && column_step == 1)
#define TC_EACH_PACKED for (int l = 0; l < LANES; l++) _Pragma("GCC unroll 32") for (int k = 0; k < WIDTH; k++)

/* With the width known, the loops over packed rows compile to vector permutes. */
#define TC_MOVERS(T, size) \
    TC_MOVER tc_deinterleave_##size( \
        T *restrict columns, const T *restrict rows, long long step, long long column_step, int width, int live) { \
        if (TC_IS_PACKED) TC_EACH_PACKED columns[k * LANES + l] = rows[l * WIDTH + k]; \
        else TC_EACH_COLUMN for (int l = 0; l < LANES; l++) \
            columns[k * LANES + l] = rows[(l < live ? l : 0) * step + k * column_step]; \
    } \
    TC_MOVER tc_interleave_##size( \
        const T *restrict columns, T *restrict rows, long long step, long long column_step, int width, int live) { \
        if (TC_IS_PACKED) TC_EACH_PACKED rows[l * WIDTH + k] = columns[k * LANES + l]; \
        else TC_EACH_COLUMN for (int l = 0; l < live; l++) rows[l * step + k * column_step] = columns[k * LANES + l]; \
    }

/* Column k of an operand's block starts at `columns + k * pitch`: in place where it can, or else in a copy. */
#define TC_START_COLUMNS(T, size, rows, width) \
    T rows##_copy[WIDTH * LANES]; \
    const int rows##_in_place = (live == LANES) & (rows##_step == 1); \
    T *const rows##_columns = rows##_in_place ? rows + j : rows##_copy; \
    const long long rows##_pitch = rows##_in_place ? rows##_column_step : LANES

#define TC_IS_SPACED(rows, STEP, COLUMN_STEP) \
    (STEP && live == LANES && width == WIDTH && rows##_step == STEP && rows##_column_step == COLUMN_STEP)

#define TC_READ_COLUMNS(T, size, rows, width, STEP, COLUMN_STEP) \
    TC_START_COLUMNS(T, size, rows, width); \
    if (TC_IS_SPACED(rows, STEP, COLUMN_STEP)) \
        TC_EACH_PACKED rows##_copy[k * LANES + l] = (rows + j * STEP)[l * STEP + k * COLUMN_STEP]; \
    else if (!rows##_in_place) tc_deinterleave_##size( \
        (void *)rows##_copy, (void *)(rows + j * rows##_step), rows##_step, rows##_column_step, width, live)

#define TC_FINISH_COLUMNS(T, size, rows, width, STEP, COLUMN_STEP) \
    if (TC_IS_SPACED(rows, STEP, COLUMN_STEP)) \
        TC_EACH_PACKED (rows + j * STEP)[l * STEP + k * COLUMN_STEP] = rows##_copy[k * LANES + l]; \
    else if (!rows##_in_place) tc_interleave_##size( \
        (void *)rows##_copy, (void *)(rows + j * rows##_step), rows##_step, rows##_column_step, width, live)

#endif

TC_MOVERS(char, 1) TC_MOVERS(short, 2) TC_MOVERS(int, 4) TC_MOVERS(long long, 8) TC_MOVERS(double2, 16)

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

#define TC_HALVE(to, count, step) if (to < count) { enum { half = to }; TC_VECTOR_LOOP(half) step; }

#define TC_ACROSS_LANES(count, step) \
    TC_HALVE(32, count, step) TC_HALVE(16, count, step) TC_HALVE(8, count, step) \
    TC_HALVE(4, count, step) TC_HALVE(2, count, step) TC_HALVE(1, count, step)
