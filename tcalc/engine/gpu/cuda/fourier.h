/* Stockham's FFT of lines of 2^LEVELS. A thread holds 16 elements, which lie a sixteenth of a line apart. Between the
   passes, of radix 16 but for the last, threads exchange them through shared memory. An inverse conjugates both ends. */

#define LENGTH (1 << LEVELS)
#define TEAM (LENGTH / 16)

TC_INLINE double2 tc_times(double2 a, double2 b) {
    double2 z;
    z.x = fma(a.x, b.x, -a.y * b.y), z.y = fma(a.x, b.y, a.y * b.x);
    return z;
}

/* Times the k-th power of the 16th root of unity. */
TC_INLINE double2 tc_turned(double2 z, int k) {
    const double cosines[] = {1, 0.92387953251128674, 0.70710678118654752, 0.38268343236508977, 0};
    double2 root, turned;
    root.x = cosines[k % 4], root.y = -cosines[4 - k % 4];
    if (k % 4) z = tc_times(z, root);
    turned.x = k < 4 ? z.x : z.y, turned.y = k < 4 ? z.y : -z.x;
    return turned;
}

TC_INLINE int tc_reversed(int bits, int count) {
    return ((bits & 1) << 3 | (bits & 2) << 1 | (bits & 4) >> 1 | (bits & 8) >> 3) >> (4 - count);
}

TC_INLINE void tc_fft(const float2 *x, float2 *out, const double2 *roots, long long count, double scale) {
    __shared__ double cells[17 * THREADS];
    const int member = threadIdx.x % TEAM, line = threadIdx.x / TEAM * LENGTH;
    const long long first = (long long)blockIdx.x * 16 * THREADS + line + member;
    double2 held[16];
    TC_EACH(i, 16) {
        const float2 z = __ldg(x + (first < count ? first : member) + i * TEAM);
        held[i].x = z.x, held[i].y = SIGN * z.y;
    }
    TC_EACH(pass, (LEVELS + 3) / 4) {
        const int done = 4 * pass, bits = LEVELS - done < 4 ? LEVELS - done : 4, groups = 16 >> bits;
        /* Element `r` of a group is `held[group + r * groups]`. The powers of its root come from four of them. */
        if (pass) TC_EACH(group, groups) {
            const int turn = ((member + group * TEAM) & ((1 << done) - 1)) << (LEVELS - done - bits);
            double2 powers[16];
            TC_EACH(r, 16) if (r && r < 1 << bits) {
                powers[r] = r & (r - 1) ? tc_times(powers[r & (r - 1)], powers[r & -r]) : __ldg(roots + turn * r);
                held[group + r * groups] = tc_times(held[group + r * groups], powers[r]);
            }
        }
        TC_EACH(step, 4) if (step < bits) TC_EACH(i, 16) if (!(i & 8 >> step)) {
            const int gap = 8 >> step;
            double2 difference = held[i];
            difference.x -= held[i + gap].x, difference.y -= held[i + gap].y;
            held[i].x += held[i + gap].x, held[i].y += held[i + gap].y;
            held[i + gap] = tc_turned(difference, (i % gap / groups * groups) << step);
        }
        if (done + bits == LEVELS) TC_EACH(i, 16) {
            float2 z;
            z.x = held[i].x * scale, z.y = held[i].y * (SIGN * scale);
            if (first < count) __stcs(out + first + (i % groups + tc_reversed(i / groups, bits) * groups) * TEAM, z);
        }
        else TC_EACH(part, 2) {
            const int to = line + (member >> done << (done + 4)) + (member & ((1 << done) - 1));
#define CELL(at) cells[(at) + (at) / 16]
            __syncthreads();
            TC_EACH(i, 16) CELL(to + (tc_reversed(i, 4) << done)) = part ? held[i].y : held[i].x;
            __syncthreads();
            TC_EACH(i, 16) *(part ? &held[i].y : &held[i].x) = CELL(line + member + i * TEAM);
        }
    }
}
