/* exp, log, pow, tanh and lgamma for the CPU, in the notation of the ops' templates: one text for float32 and float64.

   They have no branches and no tables, so they inline into a kernel's loop and vectorise on any system, and a kernel
   that needs both x^y and log(x) takes the logarithm once. They rely on a fused multiply-add. */

TC_INLINE $U tc_bits_$N($T x) { $U u; memcpy(&u, &x, sizeof u); return u; }
TC_INLINE $T tc_from_bits_$N($U u) { $T x; memcpy(&x, &u, sizeof x); return x; }

/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define TC_ROUNDER_$N (($T)(3ULL << ($MANTISSA - 1)))

typedef struct { $T high, low; } tc_pair_$N;

/* x = k*log(2) + r with |r| <= log(2)/2. Adding `exponent` to a number's bits multiplies it by 2^k. */
typedef struct { $T k, r, r_low; $U exponent; } tc_reduced_$N;

TC_INLINE tc_reduced_$N tc_reduce_$N($T x) {
    const $T rounded = fma$f(x, ($T)1.4426950408889634, TC_ROUNDER_$N), k = rounded - TC_ROUNDER_$N;
    const $T r = fma$f(k, -($T)0.6931471805599453, x);
    return (tc_reduced_$N){k, r, k * -$LOG2_LOW, tc_bits_$N(rounded) << $MANTISSA};
}

/* exp(r) - 1 - r */
TC_INLINE $T tc_exp_tail_$N($T z) { return z * z * $EXP_SERIES; }

TC_INLINE $T tc_exp_$N($T x) {
    /* Past the limit, exp is 0 or infinite anyway. A NaN goes through. */
    const $T limit = ($T)(($BIAS + $MANTISSA + 4) * 0.6931471805599453), below = limit < x ? limit : x;
    const tc_reduced_$N part = tc_reduce_$N(-limit > x ? -limit : below);
    const $T unscaled = 1 + (part.r + (tc_exp_tail_$N(part.r + part.r_low) + part.r_low));
    /* In two steps, since 2^k alone may be out of range where the product is not. */
    const $U half = tc_bits_$N(fma$f(part.k, ($T)0.5, TC_ROUNDER_$N + $BIAS)) << $MANTISSA;
    return unscaled * tc_from_bits_$N(half) * tc_from_bits_$N(part.exponent - half + 2 * tc_bits_$N(1));
}

/* log(x) for a normal x > 0, to some seven bits beyond the type. With x = m*2^e and s = (m - 1)/(m + 1), it is
   e*log(2) + 2*atanh(s). */
TC_INLINE tc_pair_$N tc_log_pair_$N($T x) {
    const $U root_half = tc_bits_$N(($T)0.7071067811865476);
    const $U shifted = tc_bits_$N(x) + (tc_bits_$N(1) - root_half);
    const $T m = tc_from_bits_$N((shifted & ((($U)1 << $MANTISSA) - 1)) + root_half);
    const $T e = tc_from_bits_$N((shifted >> $MANTISSA) + tc_bits_$N(TC_ROUNDER_$N)) - (TC_ROUNDER_$N + $BIAS);
    const $T above = m - 1, reciprocal = 1 / (m + 1), s = above * reciprocal, z = s * s;
    /* (m - 1) - s*(m + 1) = (above - 2s) - s*above, where the first difference is exact. */
    const $T s_low = fma$f(-s, above, fma$f(-2, s, above)) * reciprocal;
    const $T small = fma$f(s * z, $LOG_SERIES, fma$f(s_low, fma$f(2, z, 2), e * $LOG2_REST));
    const $T whole = e * $LOG2_SHORT, large = fma$f(2, s, whole);
    const $T low = fma$f(2, s, whole - large) + small, high = large + low;
    return (tc_pair_$N){high, low - (high - large)};
}

TC_INLINE int tc_log_holds_$N($T x) { return !((x > 0) & (x < TC_TINY_$N)); }

TC_INLINE $T tc_log_$N($T x) {
    const $T infinity = ($T)TC_INFINITY, finite = tc_log_pair_$N(x).high;
    const $T special = x == 0 ? -infinity : x < 0 ? ($T)__builtin_nan("") : x;
    return (x > 0) & (x < infinity) ? finite : special;
}

/* Beyond this C has special cases, y would magnify the error of the logarithm, or the power is not a normal number. */
TC_INLINE int tc_pow_holds_$N($T x, $T y) {
    const int in_range = fabs$f(y * tc_log_pair_$N(x).high) < ($T)(($BIAS - 2) * 0.6931471805599453);
    return (x >= TC_TINY_$N) & (x < ($T)TC_INFINITY) & (fabs$f(y) <= 64) & in_range;
}

TC_INLINE $T tc_pow_$N($T x, $T y) {
    const tc_pair_$N logarithm = tc_log_pair_$N(x);
    const $T product = y * logarithm.high;
    const tc_reduced_$N part = tc_reduce_$N(product);
    const $T low = fma$f(y, logarithm.low, fma$f(y, logarithm.high, -product)) + part.r_low;
    const $T sum = 1 + part.r, tail = tc_exp_tail_$N(part.r);
    const $T unscaled = sum + fma$f(low, sum + tail, ((1 - sum) + part.r) + tail);
    return tc_from_bits_$N(tc_bits_$N(unscaled) + part.exponent);
}

/* From 1.5 up, in float64. Below 13 the recurrence leads down to the series at 2, and from there Stirling's serves. */
TC_INLINE $T tc_lgamma_$N($T x) {
    $T z = x, product = 1;
    _Pragma("GCC unroll 11") for (int k = 1; k <= 11; k++) {
        z = x > k + 1.5 ? x - k : z;
        product *= x > k + 1.5 ? z : 1;
    }
    z -= 2;
    const tc_pair_$N logarithm = tc_log_pair_$N(x < 13 ? product : x);
    const $T u = 1 / x, v = u * u, high = 1.0 / 1260 + v * (-1.0 / 1680 + v * (1.0 / 1188 - v * (691.0 / 360360)));
    const $T tail = u * (1.0 / 12 + v * (-1.0 / 360 + v * high)) + 0.4189385332046727;
    const $T far = fma$f(x - 0.5, logarithm.high - 1, fma$f(x, logarithm.low, tail));
    return x < 13 ? logarithm.high + $LGAMMA_SERIES : far;
}

/* g/(g + 2) with g = exp(2|x|) - 1. From 20 on, that is 1. */
TC_INLINE $T tc_tanh_$N($T x) {
    const $T size = fabs$f(x);
    const tc_reduced_$N part = tc_reduce_$N(2 * (20 < size ? 20 : size));
    const $T scale = tc_from_bits_$N(tc_bits_$N(1) + part.exponent);
    const $T tail = tc_exp_tail_$N(part.r + part.r_low) + part.r_low;
    const $T grown = fma$f(scale, tail, fma$f(scale, part.r, scale - 1));
    return copysign$f(grown / (grown + 2), x);
}
