// Runs a launch: one block at a time, with a fiber for each thread, which yields at each barrier.
//
// A fiber is made once with makecontext. After that, switches are GCC's built-in setjmp and longjmp,
// which take nanoseconds because they leave the signal mask alone.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Index {
    unsigned x, y, z;
};
extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 17, ENDED = -1;

struct Fiber {
    void* place[5];
    int line;  // of the barrier at which it waits, or ENDED
};

Fiber fibers[MOST_THREADS], scheduler, *running;
int made;
void (*body)(const long long*);
const long long* arguments;

[[gnu::noipa, noreturn]] void jump(Fiber* to) { __builtin_longjmp(to->place, 1); }

[[gnu::noipa]] void transfer(Fiber* from, Fiber* to) {
    if (!__builtin_setjmp(from->place)) jump(to);
}

void serve() {
    for (;;) {
        running->line = ENDED;
        transfer(running, &scheduler);
        body(arguments);
    }
}

[[gnu::noipa]] void make_fiber() {
    static ucontext_t context;
    getcontext(&context);
    // Stacks start at staggered addresses, or their tops would all fall in the same cache sets.
    context.uc_stack = {.ss_sp = malloc(STACK_BYTES), .ss_size = size_t(STACK_BYTES - made % 64 * 320)};
    makecontext(&context, serve, 0);
    running = &fibers[made++];
    if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

unsigned long control_word() {
#if defined(__x86_64__)
    return __builtin_ia32_stmxcsr();
#else
    unsigned long word;
    asm volatile("mrs %0, fpcr" : "=r"(word));
    return word;
#endif
}

void set_control_word(unsigned long word, bool flush_denormals) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(word | (flush_denormals ? 0x8040 : 0));
#else
    asm volatile("msr fpcr, %0" : : "r"(word | (flush_denormals ? 1ul << 24 : 0)));
#endif
}

Index index_of(long long number, Index size) {
    return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}

// Whether all threads met at the same barriers. All run to their end regardless, ready for the next block.
bool run_block(const Index* indices, int threads, bool backwards) {
    bool together = true;
    for (bool first = true, waiting = true; waiting; first = false) {
        for (int i = 0; i < threads; ++i) {
            const int thread = backwards ? threads - 1 - i : i;
            running = &fibers[thread];
            if (!first && running->line == ENDED) continue;
            threadIdx = indices[thread];
            transfer(&scheduler, running);
        }
        waiting = false;
        for (int i = 0; i < threads; ++i) {
            waiting |= fibers[i].line != ENDED;
            together &= fibers[i].line == fibers[0].line;
        }
    }
    return together;
}

}  // namespace

extern "C" void emulated_barrier(int line) {
    running->line = line;
    transfer(running, &scheduler);
}

// Neighbouring blocks run their threads in opposite orders. `backwards` reverses both blocks and threads.
extern "C" bool emulated_launch(void (*thread)(const long long*), const long long* slots, const Index* sizes,
                                char* shared, long long shared_bytes, int poison, bool backwards,
                                bool flush_denormals) {
    gridDim = sizes[0], blockDim = sizes[1], body = thread, arguments = slots;
    const int threads = blockDim.x * blockDim.y * blockDim.z;
    const long long blocks = 1ll * gridDim.x * gridDim.y * gridDim.z;
    while (made < threads) make_fiber();
    static Index indices[MOST_THREADS];
    for (int i = 0; i < threads; ++i) indices[i] = index_of(i, blockDim);

    const unsigned long word = control_word();
    set_control_word(word, flush_denormals);
    bool together = true;
    for (long long i = 0; i < blocks; ++i) {
        const long long block = backwards ? blocks - 1 - i : i;
        blockIdx = index_of(block, gridDim);
        if (shared_bytes) memset(shared, poison, shared_bytes);
        together &= run_block(indices, threads, backwards != block % 2);
    }
    set_control_word(word, false);
    return together;
}
