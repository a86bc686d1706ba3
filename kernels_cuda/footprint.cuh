// Where a position's footprint lies along one axis of a lattice, and its weights there: protocol.Stencil.
//
// Lattices of fewer than three axes are given leading axes of length one, so the axes are always z, y, x.
// From the variant: DIM, the number of real axes.
#include "numbers.cuh"

struct Footprint {
    int64 whole;
    real fraction;  // taken in double, so it keeps its digits however large the lattice

    INLINE explicit Footprint(double position) : whole(int64(floor(position))), fraction(real(position - floor(position))) {}

    INLINE int64 first(int width) const { return whole - width / 2 + 1; }

    // The way to the lattice point `step` past the first, and its weight.
    INLINE real distance(int step, int width) const { return real(step - width / 2 + 1) - fraction; }
    INLINE real weight(int step, int width, real rate) const {
        return decay(rate * distance(step, width) * distance(step, width));
    }
};
