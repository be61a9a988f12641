/* Runs a grid on the host: block after block, and within one each warp up to its next barrier. Threads are fibers. */

#undef _FORTIFY_SOURCE /* it forbids a jump to another stack */
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, WARP = 32, STACK = 1 << 17, FINISHED = -1 };

struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim;
static void (*entry)(void **);
static void **arguments;
static const char *fault;
static const size_t (*blocks_of_memory)[2];
static size_t block_count;
static jmp_buf scheduler, fibers[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static int stopped_at;
static unsigned started, shuffles;

void *device_access(const void *address, unsigned long size) {
    static _Alignas(16) char nowhere[16];
    size_t at = (size_t)address, low = 0, high = block_count;
    while (high - low > 1) *(blocks_of_memory[(low + high) / 2][0] <= at ? &low : &high) = (low + high) / 2;
    if (at % size) fault = "a misaligned access";
    else if (at < blocks_of_memory[low][0] || at + size > blocks_of_memory[low][1]) fault = "an access out of bounds";
    return fault ? nowhere : (void *)address;
}

/* CUDA has it and libm does not. Newton's method climbs from below, where erf is concave. */
double erfinv(double x) {
    if (!(fabs(x) < 1)) return fabs(x) == 1 ? x / 0 : NAN;
    long double y = 0, size = fabs(x);
    for (int step = 0; step < 60; step++)
        y += (size < 0.5 ? size - erfl(y) : erfcl(y) - (1 - size)) * expl(y * y) / M_2_SQRTPI;
    return copysign(y, x);
}

/* CUDA's overflows too soon. */
double device_hypot(double a, double b) { return hypot(a, b) == DBL_MAX ? INFINITY : hypot(a, b); }

static void stop(int which) {
    stopped_at = which;
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

void device_barrier(int which) { stop(2 * which); }

/* It orders nothing but its own warp. A lane may be one shuffle ahead of the rest, so two sets of cells take turns. */
unsigned device_shuffle(unsigned mask, unsigned value, int lane, int which) {
    static unsigned cells[2][WARP];
    const int set = shuffles % 2;
    if (mask != ~0u || blockDim.x % WARP) fault = "a shuffle in part of a warp";
    if (lane < 0 || lane >= WARP) fault = "a shuffle with a lane of another warp";
    cells[set][threadIdx.x % WARP] = value;
    stop(2 * which + 1);
    return cells[set][lane & (WARP - 1)];
}

/* Only whole numbers, whose sum does not depend on the order. */
unsigned device_add(unsigned *address, unsigned term) {
    return (*address += term) - term;
}

void sincospi(double x, double *sine, double *cosine) {
    const long double angle = x * 3.14159265358979323846264338327950288L;
    *sine = x == rint(x) ? 0 : sinl(angle), *cosine = x + 0.5 == rint(x + 0.5) ? 0 : cosl(angle);
}

static void fiber(void) {
    for (;; entry(arguments)) stop(FINISHED);
}

/* A context only gives a fiber its stack. Switching by jumps saves a system call each time. */
static void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK};
    makecontext(&context, fiber, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned thread) {
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

/* Runs a warp through its shuffles, up to the block's next barrier. */
static int run_warp(unsigned first, unsigned count, int backwards) {
    for (int stop = 0;; shuffles++) {
        for (unsigned turn = 0; turn < count; turn++) {
            resume(threadIdx.x = first + (backwards ? count - 1 - turn : turn));
            if (turn && stopped_at != stop) fault = "threads of a warp wait at different barriers or shuffles";
            stop = stopped_at;
        }
        if (fault || stop % 2 != 1) return stop;
    }
}

/* A missing barrier may show in just one order of the threads, hence `backwards`. Returns what went wrong. */
const char *launch(void (*kernel)(void **), void **values, unsigned blocks, unsigned threads, int backwards,
                   const size_t (*memory)[2], size_t count) {
    const unsigned warps = (threads + WARP - 1) / WARP;
    entry = kernel, arguments = values, blocks_of_memory = memory, block_count = count, fault = NULL;
    blockDim.x = threads;
    while (started < threads) start(started++);
    for (unsigned block = 0; block < blocks && !fault; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        for (int stop = 0; stop != FINISHED && !fault;)
            for (unsigned turn = 0; turn < warps && !fault; turn++) {
                const unsigned first = WARP * (backwards ? warps - 1 - turn : turn);
                const int own = run_warp(first, threads - first < WARP ? threads - first : WARP, backwards);
                if (turn && own != stop) fault = "threads of a block wait at different barriers";
                stop = own;
            }
    }
    if (fault) started = 0;
    return fault;
}
