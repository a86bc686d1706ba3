// The samples' tree, as gpukern/backends/tree.py defines it. It is implicit, so a walk needs no stack.
//
// From the variant: DIM, LEAF and FAN; and SQUARED, which says that distances are squared, not L1.
#include "numbers.cuh"

static_assert(FAN == 4, "a level takes two bits of a cell's number");
constexpr real FAR = 1.7976931348623157e308;

INLINE real fold(real x) { return SQUARED ? square(x) : fabs(x); }
INLINE real gap(real lo, real hi, real a, real b) { return fold(fmax(fmax(a - hi, lo - b), real(0))); }

struct Tree {
    const real *points, *low, *high;
    const int64* levels;
    int64 count;
    int top;

    INLINE int64 cells(int level) const { return levels[level + 1] - levels[level]; }

    // Open each box, and give `visitor` each sample, whose distance from `point` it wants. Children are opened
    // nearest first, and `seen` has FAN bits for each level on the way down.
    template <class Visitor> INLINE void walk(const real* point, Visitor& visitor) const {
        int64 cell = 0;
        unsigned long long seen = 0;
        for (int level = top; level <= top;) {
            int next = -1;
            real least = FAR;
            const int64 first = cell * (level ? FAN : LEAF);
            const int children = lesser<int64>(level ? FAN : LEAF, (level ? cells(level - 1) : count) - first);
#pragma unroll 1
            for (int i = 0; i < children; ++i) {
                if (level && seen >> i & 1) continue;
                const int64 place = (first + i + (level ? levels[level - 1] : 0)) * DIM;
                const real *const a = (level ? low : points) + place, *const b = (level ? high : points) + place;
                real distance = 0;
#pragma unroll
                for (int axis = 0; axis < DIM; ++axis) distance += gap(point[axis], point[axis], a[axis], b[axis]);
                if (!visitor.wants(distance)) continue;
                if (!level) visitor.take(first + i, distance);
                else if (distance < least) least = distance, next = i;
            }
            if (next >= 0) {
                seen = (seen | 1 << next) << (level > 1 ? FAN : 0);
                cell = first + next, --level;
            } else {
                seen >>= level ? FAN : 0;
                cell /= FAN, ++level;
            }
        }
    }
};
