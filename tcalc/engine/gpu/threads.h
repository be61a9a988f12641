/* What one GPU thread does. It holds LANES neighbours in a row, from column `j` on, and `live` of them exist. */

#define TC_INLINE static __device__ __forceinline__
#define TC_INFINITY __longlong_as_double(0x7ff0000000000000LL)

/* CUDA overloads these, which makes `copysign(0, x)` ambiguous. The scalar code means C's. */
#define copysign(a, b) copysign((double)(a), (double)(b))
#define fmod(a, b) fmod((double)(a), (double)(b))
#define hypot(a, b) hypot((double)(a), (double)(b))
#define atan2(a, b) atan2((double)(a), (double)(b))

#define TC_EACH_LANE _Pragma("unroll") for (int l = 0; l < LANES; l++)
#define TC_EACH_COLUMN(end) for (long long j = first_column; j < end; j += blockDim.x * LANES)

/* Spare lanes repeat the first element. */
#define TC_READ(row) TC_EACH_LANE row##_lanes[l] = __ldg(row + (l < live ? j + l : j) * row##_step)

#define TC_WRITE(row) TC_EACH_LANE if (l < live) __stcs(row + (j + l) * row##_step, row##_lanes[l])

/* A plain assignment of a Word would be split into one store for each member. */
#define TC_READ_PACKED(Word, row) { const Word word = __ldg((const Word *)(row + j)); memcpy(row##_lanes, &word, sizeof word); }
#define TC_WRITE_PACKED(Word, row) { Word word; memcpy(&word, row##_lanes, sizeof word); __stcs((Word *)(row + j), word); }

/* Combines `value` over `count` threads, a power of 2, that lie `step` apart, and gives each of them the result.
   `place` is this thread's number among them. Every thread of the block must come here. */
#define TC_ACROSS_THREADS(T, value, place, count, step, a_with_b) { \
    T *const cell = (T *)cells + thread; \
    __syncthreads(); \
    *cell = value; \
    __syncthreads(); \
    for (unsigned distance = (count) / 2; distance; distance /= 2) { \
        if (place < distance) { const T a = *cell, b = cell[distance * step]; *cell = a_with_b; } \
        __syncthreads(); \
    } \
    value = *(cell - place * step); \
}

/* Knuth's two-sum. */
TC_INLINE void tc_add_compensated(double *total, double *error, double term) {
    const double rounded = *total + term, taken = rounded - *total;
    *error += (*total - (rounded - taken)) + (term - taken);
    *total = rounded;
}
