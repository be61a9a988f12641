/* Sorting and selection along contiguous lines of T. They compare a Key: unsigned bits that rise as the values do, with
   every NaN last. A STABLE sort carries each element's place along, and lets -0 tie with 0. */

#define TOP ((Key)1 << (8 * sizeof(Key) - 1))
#define LAST (~(Key)0)

#if IS_FLOAT
TC_INLINE Key tc_key(T value) {
    Key bits;
    if (STABLE) value += 0;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? LAST : bits & TOP ? ~bits : bits | TOP;
}
TC_INLINE T tc_value(Key key) {
    T value;
    key = key & TOP ? key ^ TOP : ~key;
    memcpy(&value, &key, sizeof key);
    return value;
}
#else
TC_INLINE Key tc_key(T value) { return (Key)value ^ (IS_SIGNED ? TOP : 0); }
TC_INLINE T tc_value(Key key) { return (T)(key ^ (IS_SIGNED ? TOP : 0)); }
#endif

TC_INLINE void tc_emit(long long values, long long order, long long at, Key key, long long place) {
    if (values) __stcs((T *)values + at, tc_value(key));
    if (STABLE) __stcs((long long *)order + at, place);
}

/* A bitonic sort of runs of 2^levels in shared memory. A thread takes 16 elements through up to four steps at once. */
#define SPAN (16 * THREADS)
#define SPREAD(at) ((at) + (at) / 32)
TC_INLINE void tc_sort_runs(const T *x, long long values, long long order, long long runs, long long length, int levels) {
    __shared__ Key keys[SPREAD(SPAN)];
    __shared__ unsigned short places[STABLE ? SPREAD(SPAN) : 1];
    const int size = 1 << levels;
    const unsigned runs_of_a_line = (length + size - 1) >> levels, line = blockIdx.x / runs_of_a_line;
    /* A block has either part of a line, or whole lines. */
    const long long before = (long long)(blockIdx.x - line * runs_of_a_line) * SPAN, first = (long long)blockIdx.x * (SPAN >> levels);
    const long long corner = (long long)line * (SPAN >> levels) * length + before;
#define EACH_ELEMENT _Pragma("unroll 8") for (int k = 0, at = threadIdx.x; k < 16; k++, at += THREADS)
#define EXISTS(at) (first + (at >> levels) < runs && before + (at & (size - 1)) < length)
#define POSITION(at) (corner + (at >> levels) * length + (at & (size - 1)))
    EACH_ELEMENT {
        keys[SPREAD(at)] = EXISTS(at) ? tc_key(__ldg(x + POSITION(at))) : LAST;
        if (STABLE) places[SPREAD(at)] = at & (size - 1);
    }
    for (int level = 1; level <= levels; level++) for (int top = level; top > 0; top -= 4) {
        const int low = top > 4 ? top - 4 : 0, falling = (1 << level) & (size - 1);
        const int base = (threadIdx.x >> low << (low + 4)) | (threadIdx.x & ((1 << low) - 1));
        Key key[16];
        unsigned place[16];
        __syncthreads();
        TC_EACH(i, 16) key[i] = keys[SPREAD(base | i << low)], place[i] = STABLE ? places[SPREAD(base | i << low)] : 0;
        TC_EACH(step, 4) if (low + 3 - step < top) TC_EACH(i, 16) if (!(i & 8 >> step)) {
            const int other = i | 8 >> step;
            const Key a = key[i], b = key[other];
            const unsigned p = place[i], q = place[other];
            const int swaps = ((a > b) | ((a == b) & (p > q))) != (((base | i << low) & falling) != 0);
            key[i] = swaps ? b : a, key[other] = swaps ? a : b, place[i] = swaps ? q : p, place[other] = swaps ? p : q;
        }
        TC_EACH(i, 16) {
            keys[SPREAD(base | i << low)] = key[i];
            if (STABLE) places[SPREAD(base | i << low)] = place[i];
        }
    }
    __syncthreads();
    EACH_ELEMENT if (EXISTS(at)) tc_emit(values, order, POSITION(at), keys[SPREAD(at)], before + places[STABLE ? SPREAD(at) : 0]);
}

/* Merges eight sorted runs of 2^levels at a time. Each element counts those that go before it in the other seven. */
TC_INLINE void tc_merge_runs(const T *x, const long long *places, long long values, long long order, long long count,
                             long long length, int levels) {
    if (TC_THREAD >= count) return;
    const long long at = TC_THREAD % length, first = at >> (levels + 3) << (levels + 3);
    const int own = (at - first) >> levels, left = length - first < 8LL << levels ? length - first : 8LL << levels;
    const T *const group = x + (TC_THREAD - at) + first;
    const Key key = tc_key(__ldg(x + TC_THREAD));
    int below[8] = {0};
    for (int step = 1 << levels; step; step >>= 1) TC_EACH(run, 8) {
        const int probe = (run << levels) + below[run] + step - 1;
        const int exists = run != own && below[run] + step <= 1 << levels && probe < left;
        const Key other = exists ? tc_key(__ldg(group + probe)) : 0;
        below[run] += exists && (other < key || (other == key && run < own)) ? step : 0;
    }
    long long position = TC_THREAD - (own << levels);
    TC_EACH(run, 8) position += below[run];
    tc_emit(values, order, position, key, STABLE ? __ldg(places + TC_THREAD) : 0);
}

/* Radix selection of two neighbouring ranks, a byte at a time from the top. For each line, `found` has the bits of both
   so far and then their ranks among the elements that start so. Counts are whole, so their order changes nothing. */
TC_INLINE void tc_count_digits(const T *x, const unsigned long long *found, unsigned *counts, long long length, int shares,
                               int shift) {
    __shared__ unsigned bins[2][256];
    const long long line = blockIdx.x / shares;
    const Key low = __ldg(found + 4 * line), high = __ldg(found + 4 * line + 1);
    bins[0][threadIdx.x] = bins[1][threadIdx.x] = 0;
    __syncthreads();
    for (long long at = blockIdx.x % shares * (8LL * THREADS) + threadIdx.x; at < length; at += 8LL * THREADS * shares) {
        T held[8] = {0};
        TC_EACH(k, 8) if (at + k * THREADS < length) held[k] = __ldg(x + line * length + at + k * THREADS);
        TC_EACH(k, 8) if (at + k * THREADS < length) {
            const Key key = tc_key(held[k]);
            if (!((key ^ low) >> shift >> 8)) atomicAdd(&bins[0][key >> shift & 255], 1u);
            else if (!((key ^ high) >> shift >> 8)) atomicAdd(&bins[1][key >> shift & 255], 1u);
        }
    }
    __syncthreads();
    TC_EACH(side, 2) if (bins[side][threadIdx.x]) atomicAdd(counts + line * 512 + side * 256 + threadIdx.x, bins[side][threadIdx.x]);
}

/* Takes the next digit from the counts, and clears them. A `shift` past the top starts from `rank`. */
TC_INLINE void tc_pick_digit(T *out, unsigned long long *found, unsigned *counts, long long length, long long rank, int shift) {
    __shared__ unsigned bins[2][256];
    const int side = threadIdx.x % 2, starts = shift == 8 * sizeof(Key);
    found += 4LL * blockIdx.x, counts += 512LL * blockIdx.x + threadIdx.x;
    unsigned long long bits = starts ? 0 : __ldcg(found + side), left = starts ? rank + side : __ldcg(found + 2 + side);
    const int counted_as = side && !starts && bits != __ldcg(found);
    TC_EACH(each, 2) {
        bins[each][threadIdx.x] = starts ? 0 : __ldcg(counts + each * 256);
        __stcs(counts + each * 256, 0u);
    }
    __syncthreads();
    if (threadIdx.x >= 2) return;
    if (!starts) {
        unsigned long long digit = 0;
        while (digit < 255 && left >= bins[counted_as][digit]) left -= bins[counted_as][digit++];
        bits |= digit << shift;
    }
    __stcs(found + side, bits);
    __stcs(found + 2 + side, left);
    if (!shift) __stcs(out + blockIdx.x * length + rank + side, tc_value(bits));
}
