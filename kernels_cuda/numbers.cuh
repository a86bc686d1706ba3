// Types and arithmetic that every kernel shares.
//
// "variant.cuh" is no file: gpukern/backends/cuda/source.py writes it for each variant. It holds the
// working type `real` and the constants that a kernel's head comment lists. RESIDENT is how many blocks
// must fit a processor: left to guess, the assembler spills a few registers to fit one block more.
//
// Every grid is one-dimensional, and a long one is launched in slices, so a kernel's first argument is
// the number of its slice's first block.
#include "variant.cuh"

#define INLINE __device__ __forceinline__

using int64 = long long;

template <class T> INLINE T lesser(T a, T b) { return b < a ? b : a; }
INLINE int64 pieces(int64 count, int size) { return (count + size - 1) / size; }

// Takes the fastest-running digit, in base `count`, off a block's number.
INLINE int64 take_digit(int64& number, int64 count) {
    const int64 rest = number / count, digit = number - rest * count;
    number = rest;
    return digit;
}

// The last index from low to high at which the ascending `table` is at most `value`. Its entry at low is.
template <class T> INLINE int last_at_most(const T* table, int low, int high, T value) {
    while (low < high) {
        const int middle = high - (high - low) / 2;
        if (table[middle] <= value) low = middle;
        else high = middle - 1;
    }
    return low;
}

// 2^-x. With denormals flushed, exp2f is one special-function instruction, which can negate its operand
// for nothing. But the compiler's own negation flushes too, and is then kept as an instruction of its own.
INLINE float decay(float x) {
#ifdef __CUDA_ARCH__
    asm("neg.f32 %0, %0;" : "+f"(x));
#else
    x = -x;
#endif
    return exp2f(x);
}
INLINE double decay(double x) { return exp2(-x); }

// a - b, never fused with a product that made a. A depth less the least depth must be exactly 0 where
// they are the same number: fused, it is the product's rounding error, which far out overflows 2^x.
INLINE float minus(float a, float b) { return __fsub_rn(a, b); }
INLINE double minus(double a, double b) { return __dsub_rn(a, b); }

// x², never fused with a sum that follows, so that a distance has the same bits as on the host.
INLINE double square(double x) { return __dmul_rn(x, x); }

// Four numbers that move to and from shared memory in 16-byte pieces.
struct alignas(16) Quad {
    real at[4];
};

// A long sum. Terms go into `part`, and every few dozen terms `fold` moves it to `total`. What that
// addition rounds away stays behind in `part` (Dekker's two-sum), so the error does not grow with length.
struct Sum {
    real total = 0, part = 0;

    INLINE void add(real a, real b) { part = fma(a, b, part); }
    INLINE void fold() {
        const real sum = total + part;
        part -= sum - total;
        total = sum;
    }
    INLINE void scale(real factor) {
        total *= factor;
        part *= factor;
    }
    INLINE real value() const { return total + part; }
};
