/* What every generated kernel starts with, as C and as CUDA. The wrapper defines TC_INLINE and TC_INFINITY first, and
   has CUDA's float2 and double2, which hold complex numbers. */

#define TC_TINY_float32 1.17549435e-38f
#define TC_TINY_float64 2.2250738585072014e-308

TC_INLINE unsigned tc_bits(float x) { unsigned u; memcpy(&u, &x, 4); return u; }
TC_INLINE float tc_float(unsigned u) { float x; memcpy(&x, &u, 4); return x; }

TC_INLINE float2 tc_complex64(float x, float y) { float2 z; z.x = x; z.y = y; return z; }
TC_INLINE double2 tc_complex128(double x, double y) { double2 z; z.x = x; z.y = y; return z; }

/* Half types are held as their bits. The conversions have no branches, so that they vectorise. */

#ifndef TC_HAS_HALF_CONVERSIONS
TC_INLINE float tc_from_bfloat16(unsigned h) { return tc_float(h << 16); }

TC_INLINE unsigned tc_to_bfloat16(float x) {
    unsigned u = tc_bits(x);
    return x != x ? 0x7fc0u : (u + 0x7fffu + ((u >> 16) & 1u)) >> 16;
}

TC_INLINE float tc_from_float16(unsigned h) {
    unsigned shifted = (h & 0x7fffu) << 13;
    unsigned normal = shifted + (shifted >= 0x0f800000u ? 0x70000000u : 0x38000000u);
    unsigned subnormal = tc_bits(tc_float(shifted + 0x38800000u) - 6.103515625e-05f);
    return tc_float((shifted < 0x00800000u ? subnormal : normal) | (h & 0x8000u) << 16);
}

TC_INLINE unsigned tc_to_float16(float x) {
    unsigned u = tc_bits(x) & 0x7fffffffu;
    unsigned normal = (u - 0x38000000u + 0xfffu + ((u >> 13) & 1u)) >> 13;
    /* Beside 0.5 a float32 has the spacing of float16's subnormals, so the addition does the rounding. */
    unsigned subnormal = tc_bits(tc_float(u) + 0.5f) - 0x3f000000u;
    unsigned finite = u < 0x38800000u ? subnormal : normal;
    unsigned beyond = u > 0x7f800000u ? 0x7e00u : 0x7c00u;
    return (u >= 0x47800000u ? beyond : finite) | ((tc_bits(x) >> 16) & 0x8000u);
}
#endif

/* There and back in one go, for the rounding between two operations. */

TC_INLINE float tc_round_bfloat16(float x) {
    unsigned u = tc_bits(x);
    return x != x ? x : tc_float((u + 0x7fffu + ((u >> 16) & 1u)) & 0xffff0000u);
}

TC_INLINE float tc_round_float16(float x) {
    unsigned exponent = tc_bits(x) & 0x7f800000u;
    exponent = exponent < 0x38800000u ? 0x38800000u : exponent;
    exponent = exponent > 0x47800000u ? 0x47800000u : exponent;
    /* Beside this a float32 has the spacing that float16 has at x. Scaling by 2^112 overflows just where it would. */
    float rounder = tc_float(exponent + (13u << 23));
    float size = (fabsf(x) + rounder - rounder) * 5.192296858534828e33f * 1.925929944387236e-34f;
    return tc_float(tc_bits(size) | (tc_bits(x) & 0x80000000u));
}

/* Rounding to odd keeps a second rounding, to a half type, from seeing a false tie. */
TC_INLINE float tc_round_to_odd(double x) {
    float nearest = (float)x;
    unsigned towards_zero = tc_bits(nearest) - (fabs((double)nearest) > fabs(x));
    return tc_float(towards_zero | ((double)nearest != x));
}
