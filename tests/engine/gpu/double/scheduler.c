/* Runs a grid on the host: block after block, and within one each thread up to its next barrier, as a fiber. */

#undef _FORTIFY_SOURCE /* it forbids a jump to another stack */
#include <math.h>
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

enum { MOST_THREADS = 256, STACK = 1 << 17, FINISHED = -1 };

struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim;
static void (*entry)(void **);
static void **arguments;
static const char *fault;
static const size_t (*blocks_of_memory)[2];
static size_t block_count;
static jmp_buf scheduler, fibers[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static int stopped_at;
static unsigned started;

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

void device_barrier(int which) {
    stopped_at = which;
    if (!_setjmp(fibers[(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x])) _longjmp(scheduler, 1);
}

static void fiber(void) {
    for (;; entry(arguments)) device_barrier(FINISHED);
}

/* A context only gives a fiber its stack. Switching by jumps saves a system call each time. */
static void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK};
    makecontext(&context, fiber, 0);
    threadIdx.x = thread, threadIdx.y = threadIdx.z = 0;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned thread) {
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

/* A missing barrier may show in just one order of the threads, hence `backwards`. Returns what went wrong. */
const char *launch(void (*kernel)(void **), void **values, unsigned blocks, unsigned width, unsigned height,
                   unsigned depth, int backwards, const size_t (*memory)[2], size_t count) {
    const unsigned threads = width * height * depth;
    entry = kernel, arguments = values, blocks_of_memory = memory, block_count = count, fault = NULL;
    blockDim.x = width, blockDim.y = height, blockDim.z = depth;
    while (started < threads) start(started++);
    for (unsigned block = 0; block < blocks && !fault; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        for (int first_stop = 0; first_stop != FINISHED && !fault;)
            for (unsigned turn = 0; turn < threads; turn++) {
                const unsigned thread = backwards ? threads - 1 - turn : turn;
                threadIdx.x = thread % width, threadIdx.y = thread / width % height, threadIdx.z = thread / width / height;
                resume(thread);
                if (!turn) first_stop = stopped_at;
                if (stopped_at != first_stop) fault = "threads of a block wait at different barriers";
            }
    }
    if (fault) started = 0;
    return fault;
}
