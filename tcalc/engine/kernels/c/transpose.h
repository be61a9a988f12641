/* kernel((rows, columns, source pitch, target pitch), source, target) sets target[r][c] = source[c][r].
   ELEMENT is an unsigned type of the right size, and pitches count elements. */

#define SIDE 16

/* Done four times, this perfect shuffle transposes a block. It compiles to vector permutes. */
TC_INLINE void shuffle(const ELEMENT *restrict from, ELEMENT *restrict to) {
    _Pragma("omp simd") for (int i = 0; i < SIDE * SIDE / 2; i++) {
        to[2 * i] = from[i];
        to[2 * i + 1] = from[i + SIDE * SIDE / 2];
    }
}

void kernel(const long long *sizes, const ELEMENT *source, ELEMENT *target) {
    const long long rows = sizes[0], columns = sizes[1], source_pitch = sizes[2], target_pitch = sizes[3];
    for (long long c = 0; c < columns; c += SIDE)
        for (long long r = 0; r < rows; r += SIDE) {
            const ELEMENT *from = source + c * source_pitch + r;
            ELEMENT *to = target + r * target_pitch + c;
            if (r + SIDE <= rows && c + SIDE <= columns) {
                ELEMENT block[SIDE * SIDE], other[SIDE * SIDE];
                for (int i = 0; i < SIDE; i++) {
                    memcpy(block + i * SIDE, from + i * source_pitch, sizeof(ELEMENT[SIDE]));
                    /* The lines of the next strip lie too far apart for the processor to foresee. */
                    __builtin_prefetch(from + (i + SIDE) * source_pitch, 0, 1);
                }
                shuffle(block, other), shuffle(other, block), shuffle(block, other), shuffle(other, block);
                for (int i = 0; i < SIDE; i++) memcpy(to + i * target_pitch, block + i * SIDE, sizeof(ELEMENT[SIDE]));
            } else
                for (int i = 0; i < SIDE && r + i < rows; i++)
                    for (int j = 0; j < SIDE && c + j < columns; j++) to[i * target_pitch + j] = from[j * source_pitch + i];
        }
}
