"""Print the inner loop's instructions, the registers and the occupancy of each main CUDA variant.

It needs NVRTC and nvdisasm, from the ``test`` extra, and no GPU.
"""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

import numpy as np

import gpukern as gk
from gpukern.backends.cuda import variants
from gpukern.backends.cuda.source import Variant
from gpukern.backends.protocol import Program
from gpukern.kernels.formula import Tracer
from tools import nvrtc

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def program(kernel: gk.Kernel, dim: int, dtype: Any = np.float32, split: bool = False) -> Program:
    tracer = Tracer(np.zeros((1, dim)))
    return Program(tracer.formula(kernel.to_formula(tracer)), np.dtype(dtype), split)


def main_variants() -> dict[str, Variant]:
    """A smooth of one value column sums two: the weights, and the weighted values."""
    gaussian = gk.Gaussian(gamma=1)
    plane, split = program(gaussian, 2), program(gaussian, 2, split=True)
    return {
        "Gaussian smooth, 2-D": variants.reduce(plane, 2, False, False, False),
        "  on a grid (lines)": variants.reduce(split, 2, False, False, False, True),
        "  nearby (shifted)": variants.reduce(split, 2, True, False, False),
        "  held out (labels)": variants.reduce(plane, 2, False, False, True),
        "  local plane (moments)": variants.reduce(plane, 2, False, True, False),
        "  float64": variants.reduce(program(gaussian, 2, _FLOAT64), 2, False, False, False),
        "Gaussian smooth, 3-D": variants.reduce(program(gaussian, 3), 2, False, False, False),
        "Gaussian sum, 2-D": variants.reduce(plane, 1, False, False, False),
        "  16 columns": variants.reduce(plane, 16, False, False, False),
        "Matern smooth, 2-D": variants.reduce(program(gk.Matern(gamma=1), 2), 2, False, False, False),
        "Gaussian smooth, 128-D": variants.reduce(program(gaussian, 128), 2, False, False, False),
        "separable smooth, 2-D": variants.outer(program(gaussian, 1, split=True), 2, 2),
        "Gaussian matrix, 2-D": variants.fill(plane),
        "Gaussian matrix, 128-D": variants.fill(program(gaussian, 128)),
        "matmul": variants.matmul(_FLOAT32),
        "scatter, 2-D": variants.scatter(_FLOAT32, 2, 2),
        "gather, 2-D": variants.gather(_FLOAT32, 2),
    }


class Loop(NamedTuple):
    """The main inner loop's instructions, and those of them on the special-function unit, per ``unit``."""

    instructions: float
    special: float
    unit: str


def _work_per_turn(variant: Variant) -> tuple[int, str]:
    unroll = variant["UNROLL"]
    match variant.name:
        case "reduce":
            return unroll * variant["ROWS"], "pair"
        case "outer":
            return unroll * 16, "pair"
        case "fill":
            return unroll * variant["SAMPLES"], "pair"
        case "reduce_wide" | "fill_wide":
            return unroll * 16, "pair and feature"
        case "matmul":
            return unroll * 32, "product"
        case "scatter":
            return unroll * 4 * variant["COLUMNS"], "point and column"
    return unroll * 8 * variant["COLUMNS"], "point and column"


def inner_loop(variant: Variant, cubin: nvrtc.Cubin) -> Loop:
    """Of the innermost loops, the main one reads shared memory, if any does, and has the most arithmetic."""

    def rank(loop: list[str]) -> tuple[bool, int]:
        return any(op.startswith("LDS") for op in loop), sum(op[1:4] in ("FMA", "ADD", "MUL") for op in loop)

    loop = max(nvrtc.innermost_loops(cubin), key=rank)
    work, unit = _work_per_turn(variant)
    return Loop(len(loop) / work, sum(op.startswith("MUFU") for op in loop) / work, unit)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.sass", description=__doc__)
    parser.add_argument("--arch", default="sm_90", choices=nvrtc.ARCHITECTURES)
    architecture = parser.parse_args(arguments).arch
    row = "{:<24}{:>10}{:>8}{:>8}{:>11}{:>14}{:>9}  {}".format
    print(row(architecture, "registers", "spilled", "shared", "occupancy", "instructions", "special", "per"))
    for name, variant in main_variants().items():
        cubin = nvrtc.compile_variant(variant, architecture)
        loop, share = inner_loop(variant, cubin), nvrtc.occupancy(cubin, variant["THREADS"], architecture)
        sizes = cubin.registers, cubin.local_bytes, cubin.shared_bytes
        print(row(name, *sizes, f"{share:.0%}", f"{loop.instructions:.2f}", f"{loop.special:.2f}", loop.unit))


if __name__ == "__main__":
    main()
