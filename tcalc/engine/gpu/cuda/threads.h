/* What the threads of a fused kernel do. A block is WIDTH threads along a row, HEIGHT down the rows, and DEPTH such
   rectangles. A thread holds CHUNKS runs of LANES neighbours, the first at column `j`, and the row ends at `right`. */

#define ELEMENTS (CHUNKS * LANES)
#define TURN (WIDTH * ELEMENTS)
#define TC_COLUMN(e) (j + (e) / LANES * (WIDTH * LANES) + (e) % LANES)
/* Rows end with a turn (EDGE is 0), with a run (1), or anywhere (2). */
#define TC_LIVE(e) (EDGE == 0 || TC_COLUMN(EDGE == 1 ? (e) / LANES * LANES : (e)) < right)

#define TC_READ_ONE(row, e) if (TC_LIVE(e)) row##_held[e] = __ldg(row + TC_COLUMN(e) * row##_step)
#define TC_WRITE_ONE(row, e) if (TC_LIVE(e)) __stcs(row + TC_COLUMN(e) * row##_step, row##_held[e])
#define TC_READ(row) TC_EACH(e, ELEMENTS) TC_READ_ONE(row, e);
#define TC_WRITE(row) TC_EACH(e, ELEMENTS) TC_WRITE_ONE(row, e);

/* A plain assignment of a Word would be split into one store for each member. */
#define TC_READ_PACKED(Word, row) TC_EACH(k, CHUNKS) TC_EACH(w, LANES * sizeof *row / sizeof(Word)) { \
    Word word = {0}; \
    if (TC_LIVE(k * LANES + LANES - 1)) word = __ldg((const Word *)(row + TC_COLUMN(k * LANES)) + w); \
    memcpy((char *)(row##_held + k * LANES) + w * sizeof word, &word, sizeof word); \
}
#define TC_WRITE_PACKED(Word, row) TC_EACH(k, CHUNKS) { \
    Word word; \
    memcpy(&word, row##_held + k * LANES, sizeof word); \
    if (TC_LIVE(k * LANES + LANES - 1)) __stcs((Word *)(row + TC_COLUMN(k * LANES)), word); \
}
/* For the run that a row's end cuts. It comes after all packed loads, so that those are in flight together. */
#define TC_CUT_RUN(moves) if (j + (ELEMENTS - LANES) * WIDTH + LANES > right) TC_EACH(e, ELEMENTS) { \
    if (TC_COLUMN(e / LANES * LANES) + LANES > right) { moves } \
}

/* An operand that is contiguous down the rows is read that way, into a square of shared memory. */
#define TC_STAGE(T, row, corner, row_step) \
    __shared__ T row##_tile[TURN][TURN + 1]; \
    T row##_part[TURN * TURN / THREADS] = {0}; \
    const T *const row = corner + (top + TC_DOWN_TILE) * row_step + left * row##_step; \
    TC_EACH(s, TURN * TURN / THREADS) if (top + TC_DOWN_TILE < bottom && left + TC_ACROSS_TILE(s) < right) \
        row##_part[s] = __ldg(row + TC_ACROSS_TILE(s) * row##_step); \
    TC_EACH(s, TURN * TURN / THREADS) row##_tile[TC_ACROSS_TILE(s)][TC_DOWN_TILE] = row##_part[s];
#define TC_DOWN_TILE ((int)threadIdx.x % TURN)
#define TC_ACROSS_TILE(s) ((int)threadIdx.x / TURN + s * (THREADS / TURN))

/* Combines `value` over COUNT threads that lie STEP apart, within each warp. Every thread gets the result. */
#define TC_WITHIN_WARPS(T, value, STEP, COUNT, a_with_b) TC_EACH(level, 5) { \
    if (1 << level >= (STEP) && 1 << level < (STEP) * (COUNT)) { \
        T a = value, b; \
        TC_SHUFFLE(b, a, __shfl_xor_sync, 1 << level) \
        value = a_with_b; \
    } \
}

/* The same for COUNT neighbours, which may fill several warps. A barrier must come before the next time. */
#define TC_ACROSS(T, value, COUNT, a_with_b) { \
    TC_WITHIN_WARPS(T, value, 1, COUNT, a_with_b) \
    if ((COUNT) > 32) { \
        __shared__ T warps[THREADS / 32]; \
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value; \
        __syncthreads(); \
        value = warps[threadIdx.x / (COUNT) * ((COUNT) / 32) + threadIdx.x % (((COUNT) + 31) / 32)]; \
        TC_WITHIN_WARPS(T, value, 1, (COUNT) / 32, a_with_b) \
    } \
}

/* Of 0 and -0 a maximum takes the one that it meets last, so the threads have to agree on the first one's. */
#define TC_AGREE(value, COUNT) \
    if ((COUNT) > 1) TC_SHUFFLE(value, value, __shfl_sync, threadIdx.x % 32 / (COUNT) * (COUNT))

/* Combines `value` down a column of threads. The top one gets the result. */
#define TC_DOWN(T, value, a_with_b) { \
    const int apart = WIDTH < 32 ? 32 : WIDTH; \
    TC_WITHIN_WARPS(T, value, WIDTH, HEIGHT, a_with_b) \
    if (WIDTH * HEIGHT > apart) { \
        T *const cell = (T *)cells + threadIdx.x; \
        __syncthreads(); \
        *cell = value; \
        __syncthreads(); \
        if (y == 0) for (int at = apart; at < WIDTH * HEIGHT; at += apart) { \
            const T a = value, b = cell[at]; \
            value = a_with_b; \
        } \
    } \
}

/* Turns the `terms` of one turn into running totals that go on from `carry`, and moves that on. */
#define TC_SCAN(T, terms, carry, start, a_with_b) { \
    __shared__ T warps[CHUNKS][THREADS / 32]; \
    const int team = WIDTH < 32 ? WIDTH : 32, lane = x % team; \
    T before[CHUNKS], whole[CHUNKS], a, b; \
    TC_EACH(k, CHUNKS) { \
        b = terms[k * LANES]; \
        TC_EACH(l, LANES - 1) { a = b, b = terms[k * LANES + l + 1]; b = a_with_b; } \
        TC_EACH(level, 5) if (1 << level < team) { \
            TC_SHUFFLE(a, b, __shfl_up_sync, 1 << level) \
            if (lane >= 1 << level) b = a_with_b; \
        } \
        TC_SHUFFLE(before[k], b, __shfl_up_sync, 1) \
        if (lane == 0) before[k] = start; \
        if (WIDTH <= 32) TC_SHUFFLE(whole[k], b, __shfl_sync, threadIdx.x % 32 | (team - 1)) \
        else if (lane == 31) warps[k][threadIdx.x / 32] = b; \
    } \
    if (WIDTH > 32) __syncthreads(); \
    TC_EACH(k, CHUNKS) { \
        T total = carry; \
        TC_EACH(w, WIDTH / team) { \
            if (w == x / team) total = carry; \
            a = carry, b = WIDTH <= 32 ? whole[k] : warps[k][(threadIdx.x - x) / 32 + w]; \
            carry = a_with_b; \
        } \
        a = total, b = before[k]; \
        TC_EACH(l, LANES) { a = a_with_b, b = terms[k * LANES + l]; terms[k * LANES + l] = a_with_b; } \
    } \
    if (WIDTH > 32) __syncthreads(); \
}
