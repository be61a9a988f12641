/* What every kernel of the GPU starts with, before the prelude that it shares with the CPU. */

#define TC_INLINE static __device__ __forceinline__
#define TC_INFINITY __longlong_as_double(0x7ff0000000000000LL)
#define TC_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define TC_THREAD ((long long)blockIdx.x * THREADS + threadIdx.x)

/* CUDA's is infinite beside the largest double, however small the other side. */
TC_INLINE double tc_hypot(double a, double b) {
    const double length = hypot(a, b), longer = fmax(fabs(a), fabs(b));
    return length == TC_INFINITY && fmin(fabs(a), fabs(b)) < longer * 1e-8 ? longer : length;
}

/* CUDA overloads these, which makes `copysign(0, x)` ambiguous. The scalar code means C's. */
#define copysign(a, b) copysign((double)(a), (double)(b))
#define fmod(a, b) fmod((double)(a), (double)(b))
#define hypot(a, b) tc_hypot(a, b)
#define atan2(a, b) atan2((double)(a), (double)(b))

/* Another thread's value of any type. Every thread of the warp must come here. */
#define TC_SHUFFLE(to, from, shuffle, which) { \
    unsigned words[(sizeof(from) + 3) / 4] = {0}; \
    memcpy(words, &(from), sizeof(from)); \
    TC_EACH(word, (sizeof(from) + 3) / 4) words[word] = shuffle(~0u, words[word], which); \
    memcpy(&(to), words, sizeof(from)); \
}

/* Division of a number below 2^31 by a multiplication (Granlund and Montgomery). The shift is above the factor. */
TC_INLINE unsigned tc_divided(unsigned number, long long magic) {
    return ((unsigned)((unsigned long long)number * (unsigned)magic >> 32) + number) >> (unsigned)(magic >> 32);
}

/* A position from either end. Nothing should give one that is out of range, but it would end the CUDA context. */
TC_INLINE long long tc_position(long long index, long long length) {
    index += index < 0 ? length : 0;
    return (unsigned long long)index < (unsigned long long)length ? index : 0;
}

/* Knuth's two-sum. */
TC_INLINE void tc_add_compensated(double *total, double *error, double term) {
    const double rounded = *total + term, taken = rounded - *total;
    *error += (*total - (rounded - taken)) + (term - taken);
    *total = rounded;
}

#if __CUDA_ARCH__ >= 800
#define TC_HAS_HALF_CONVERSIONS
TC_INLINE float tc_from_bfloat16(unsigned h) { return __uint_as_float(h << 16); }
TC_INLINE unsigned tc_to_bfloat16(float x) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
    return pair;
}
TC_INLINE float tc_from_float16(unsigned h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)h));
    return x;
}
TC_INLINE unsigned tc_to_float16(float x) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
    return pair;
}
#endif

#ifdef __CUDA_ARCH__
TC_INLINE void tc_prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }
#endif
