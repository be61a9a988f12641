/* The body of a scatter-add. A team of threads takes one line of the result, or of the parts: the totals of PART sorted
   terms that all go to one place. */

const long long *const places = (const long long *)given.places, *const order = (const long long *)given.order;
const long long all_lines = TC_THREAD >> given.team, member = TC_THREAD - (all_lines << given.team);
if (all_lines >= given.outer * given.lines) return;
const long long matrix = all_lines < given.lines ? 0 : all_lines / given.lines, line = all_lines - matrix * given.lines;

#define FIRST_FROM(found, place, least) { \
    long long high = given.count; \
    for (found = least; found < high;) { \
        const long long middle = (found + high) >> 1; \
        if (__ldg(places + middle) < place) found = middle + 1; else high = middle; \
    } \
}
long long start = line * PART, end = start + PART;
if (given.makes_parts) {
    if (__ldg(places + start) != __ldg(places + end - 1)) return;
} else {
    const long long place = line + given.first + (given.rows ? __ldg((const long long *)given.rows) : 0);
    FIRST_FROM(start, place, 0)
    end = start;
    if (start < given.count && __ldg(places + start) == place) FIRST_FROM(end, place + 1, start)
}
long long first_part = (start + PART - 1) / PART, last_part = end / PART;
const int takes_parts = given.has_parts && !given.makes_parts && first_part < last_part;

#define ADD_TERMS(from, to) _Pragma("unroll 4") for (long long at = from; at < to; at++) { \
    T held[LANES]; \
    const TERMS word = __ldg((const TERMS *)(terms + __ldg(order + at) * given.inner)); \
    memcpy(held, &word, sizeof word); \
    TC_EACH(l, LANES) { const WIDE term = WIDEN(held[l]); total[l] = ADD(total[l], term); } \
}
for (long long column = member * LANES; column < given.inner; column += (long long)LANES << given.team) {
    const T *const terms = (const T *)given.terms + matrix * given.count * given.inner + column;
    WIDE *const parts = (WIDE *)given.parts + matrix * (given.count / PART) * given.inner + column;
    WIDE total[LANES];
    TC_EACH(l, LANES) total[l] = ZERO;
    ADD_TERMS(start, (takes_parts ? first_part * PART : end))
    if (takes_parts) {
        for (long long part = first_part; part < last_part; part++) TC_EACH(l, LANES) {
            const WIDE term = __ldg(parts + part * given.inner + l);
            total[l] = ADD(total[l], term);
        }
        ADD_TERMS(last_part * PART, end)
    }
    if (given.makes_parts) {
        TC_EACH(l, LANES) __stcs(parts + line * given.inner + l, total[l]);
    } else {
        OUT held[LANES];
        OUTS word;
        TC_EACH(l, LANES) held[l] = ROUND(total[l]);
        memcpy(&word, held, sizeof word);
        __stcs((OUTS *)((OUT *)given.out + all_lines * given.inner + column), word);
    }
}
