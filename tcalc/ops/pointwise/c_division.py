"""Floored and complex division in C, in the notation of the ops' templates."""

FLOORED_FLOATS = """
TC_INLINE $T tc_signed_like_$N($T r, $T b) { return r == 0 ? copysign$f(0, b) : (r < 0) != (b < 0) ? r + b : r; }
TC_INLINE $T tc_mod_$N($T a, $T b) { return tc_signed_like_$N(fmod$f(a, b), b); }
TC_INLINE $T tc_floor_divide_$N($T a, $T b) {
    if (b == 0) return a / b;
    $T r = fmod$f(a, b);
    $T q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));
    $T whole = floor$f(q);
    return q == 0 ? copysign$f(0, a / b) : whole + (q - whole > ($T)0.5);
}
/* fmod is a scalar loop. A modest quotient is at most 1 too high, which its remainder then shows by its sign. */
TC_INLINE int tc_divides_quickly_$N($T a, $T b) {
    return (fabs$f(a / b) < ($T)(sizeof a == 4 ? 1e6 : 1e14)) & (fabs$f(b) < ($T)TC_INFINITY);
}
TC_INLINE $T tc_quick_mod_$N($T a, $T b) { return tc_signed_like_$N(fma$f(-floor$f(a / b), b, a), b); }
TC_INLINE $T tc_quick_floor_divide_$N($T a, $T b) {
    const $T q = floor$f(a / b), r = fma$f(-q, b, a);
    return (r != 0) & ((r < 0) != (b < 0)) ? q - 1 : q;
}"""

FLOORED_INTEGERS = """
/* There is no vector division of integers. (a + 1/2)/b has the same floor as a/b, and lies further from a whole number
   than rounding can move it. Adding 1.5 times a large power of 2 leaves the nearest whole number in the low bits. */
TC_INLINE $T tc_quick_floor_divide_$N($T a, $T b) {
    if (sizeof a == 1 && ($T)-1 > 0) {
        /* For unsigned bytes (a + 1)*floor(65535/b) >> 16 is exact. In two halves it needs only 16-bit lanes. */
        const unsigned short reciprocal = (int)((b ? 65535.0f : 0) / (b + !b)), next = a + 1;
        const unsigned short low = next * (reciprocal & 255), high = next * (reciprocal >> 8) + (low >> 8);
        return high >> 8;
    }
    if (sizeof a < 4) {
        const float rounded = ((float)a + (b < 0 ? -0.5f : 0.5f)) * (1 / (float)b) - 0.5f + 12582912.0f;
        return b ? ($T)tc_bits(rounded) : 0;
    }
    const double rounded = ((double)a + (b < 0 ? -0.5 : 0.5)) * (1 / (double)b) - 0.5 + 6755399441055744.0;
    unsigned long long bits;
    memcpy(&bits, &rounded, 8);
    return b ? ($T)(bits - 0x4338000000000000ULL) : 0;
}
TC_INLINE int tc_divides_quickly_$N($T a, $T b) { return (fabs((double)a) < 1e14) & (fabs((double)b) < 1e14); }
TC_INLINE $T tc_floor_divide_$N($T a, $T b) {
    if (sizeof a < 8) return tc_quick_floor_divide_$N(a, b);
    /* 0 and -1 would trap, and as factors they give the quotient. With a branch for each, NVRTC can take minutes. */
    const int traps = ($U)b + (($T)-1 < 0) <= (($T)-1 < 0);
    const $T d = traps ? 1 : b, q = a / d;
    return ($T)(($U)(q - ((q * d != a) & ((a < 0) != (d < 0)))) * ($U)(traps ? b : 1));
}
TC_INLINE $T tc_left_over_$N($T a, $T b, $T q) { return b ? ($T)(($U)a - ($U)q * ($U)b) : 0; }
TC_INLINE $T tc_quick_mod_$N($T a, $T b) { return tc_left_over_$N(a, b, tc_quick_floor_divide_$N(a, b)); }
TC_INLINE $T tc_mod_$N($T a, $T b) { return tc_left_over_$N(a, b, tc_floor_divide_$N(a, b)); }"""

COMPLEX = """
/* Smith's method, as in NumPy. */
TC_INLINE $T tc_divide_$N($T a, $T b) {
    const int flat = fabs$f(b.x) >= fabs$f(b.y), by_zero = (b.x == 0) & (b.y == 0);
    const $R large = flat ? b.x : b.y, small = flat ? b.y : b.x, ratio = small / large;
    const $R x = flat ? a.x + a.y * ratio : a.x * ratio + a.y, y = flat ? a.y - a.x * ratio : a.y * ratio - a.x;
    const $R scale = by_zero ? 0 : large + small * ratio;
    return $C((by_zero ? a.x : x) / scale, (by_zero ? a.y : y) / scale);
}"""
