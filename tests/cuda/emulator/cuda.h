// What CUDA C++ has built in, for a host compiler. Like NVRTC it offers no standard header.

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
// One section holds all shared memory, so that the scheduler can measure it and fill it with NaN.
#define __shared__ static __attribute__((section("emulated_shared")))
#define __syncthreads() emulated_barrier(__LINE__)

struct Index {
    unsigned x, y, z;
};
extern "C" Index threadIdx, blockIdx, blockDim, gridDim;
extern "C" void emulated_barrier(int line);

#define BOTH_TYPES(name, parameters, arguments)                                          \
    template <class T> __forceinline__ T name parameters {                               \
        static_assert(T(0.5) != 0, "CUDA's " #name " is for floats and doubles");        \
        if constexpr (sizeof(T) == 4) return __builtin_##name##f arguments;              \
        else return __builtin_##name arguments;                                          \
    }
BOTH_TYPES(fma, (T a, T b, T c), (a, b, c))
BOTH_TYPES(fabs, (T a), (a))
BOTH_TYPES(floor, (T a), (a))
BOTH_TYPES(sqrt, (T a), (a))
BOTH_TYPES(log2, (T a), (a))
BOTH_TYPES(tanh, (T a), (a))
BOTH_TYPES(exp2, (T a), (a))
template <class T> __forceinline__ T fmin(T a, T b) { return b < a || a != a ? b : a; }
template <class T> __forceinline__ T fmax(T a, T b) { return b > a || a != a ? b : a; }
__forceinline__ double rsqrt(double a) { return 1 / __builtin_sqrt(a); }
__forceinline__ float __fsub_rn(float a, float b) { return a - b; }
__forceinline__ double __dsub_rn(double a, double b) { return a - b; }
__forceinline__ double __dmul_rn(double a, double b) {
    const volatile double rounded = a * b;
    return rounded;
}

// The special-function unit is off by up to two units in the last place, so lose the last bit here too.
__forceinline__ float roughly(float x) { return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, x) & ~1u); }
__forceinline__ float exp2f(float x) { return x < -126 ? 0 : roughly(__builtin_exp2f(x)); }
__forceinline__ float sqrt(float x) { return roughly(__builtin_sqrtf(x)); }

// A parameter's type as NumPy's code for it, after '-' for a scalar, or 'r' or 'w' for a pointer.
template <class T> struct Code {
    static constexpr char use = '-', kind = T(0.5) != 0 ? 'f' : T(-1) < 0 ? 'i' : 'u', size = '0' + sizeof(T);
};
template <class T> struct Code<T*> : Code<T> {
    static constexpr char use = 'w';
};
template <class T> struct Code<const T*> : Code<T> {
    static constexpr char use = 'r';
};

template <class... T> void describe(void (*)(T...), char* text) {
    ((*text++ = Code<T>::use, *text++ = Code<T>::kind, *text++ = Code<T>::size, *text++ = ' '), ...);
}

template <class... T> __forceinline__ void call(void (*kernel)(T...), const long long* slots) {
    struct InOrder {  // a braced list is evaluated left to right
        InOrder(void (*kernel)(T...), T... arguments) { kernel(arguments...); }
    };
    InOrder{kernel, *reinterpret_cast<const T*>(slots++)...};
}

extern "C" __attribute__((weak, visibility("hidden"))) char __start_emulated_shared[], __stop_emulated_shared[];

#define EMULATE(kernel)                                                                   \
    extern "C" void emulated_describe(char* text) { describe(kernel, text); }             \
    extern "C" void emulated_thread(const long long* slots) { call(kernel, slots); }      \
    extern "C" long long emulated_section(char** start) {                                 \
        *start = __start_emulated_shared;                                                 \
        return __stop_emulated_shared - __start_emulated_shared;                          \
    }
