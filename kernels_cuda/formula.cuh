// A kernel as a function of two packed points.
//
// From the variant: METRICS, FEATURES and PARAMETERS; Metric<i>, with its KIND, OFFSET, WIDTH and SPLIT;
// and "evaluate.cuh", which is generated too, and turns metrics and parameters into a Weight.
#include "numbers.cuh"

// factor * 2^-depth. Unless the variant is SHIFTED, factor is the kernel's whole value.
struct Weight {
    real factor, depth;
};

#include "evaluate.cuh"

struct Parameters {
    real at[PARAMETERS ? PARAMETERS : 1];

    INLINE explicit Parameters(const real* given) {
#pragma unroll
        for (int i = 0; i < PARAMETERS; ++i) at[i] = given[i];
    }
};

// y - x along one axis of the metric M.
template <class M> INLINE real offset(const real* x, const real* y, int axis) {
    const int coarse = M::OFFSET + axis, fine = coarse + M::WIDTH;
    if constexpr (M::SPLIT) return (y[coarse] - x[coarse]) + (y[fine] - x[fine]);
    else return y[coarse] - x[coarse];
}

// Every metric of one pair. Features in registers need the loop unrolled whole; wider points are in memory.
template <int I = 0> INLINE void measure(const real* x, const real* y, real* metrics) {
    using M = Metric<I>;
    [[maybe_unused]] constexpr int AT_ONCE = FEATURES <= 24 ? M::WIDTH : 4;
    real sum = 0;
#pragma unroll AT_ONCE
    for (int axis = 0; axis < M::WIDTH; ++axis) {
        const real a = M::KIND == DOT ? x[M::OFFSET + axis] : offset<M>(x, y, axis);
        const real b = M::KIND == DOT ? y[M::OFFSET + axis] : a;
        if constexpr (M::KIND == L1) sum = axis ? sum + fabs(a) : fabs(a);
        else sum = axis ? fma(a, b, sum) : a * b;
    }
    metrics[I] = sum;
    if constexpr (I + 1 < METRICS) measure<I + 1>(x, y, metrics);
}

INLINE Weight weigh(const real* x, const real* y, const Parameters& parameters) {
    real metrics[METRICS];
    measure(x, y, metrics);
    return evaluate(metrics, parameters.at);
}
