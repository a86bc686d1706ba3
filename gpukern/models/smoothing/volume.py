"""A kernel's integral, by which a density is divided. A sphere or a period cuts its tails off."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.geometry.spaces import Geometry, Sphere, measured_in
from gpukern.kernels.base import Kernel, upright
from gpukern.kernels.traits import Radial

#: A kernel that has fallen this far, as a logarithm, has no volume left that float64 could see.
_FALL = 45.0
#: Gauss-Legendre nodes along one direction, and in all. They give a cut-off volume to some 1e-7.
_NODES, _MOST_NODES = 256, 1 << 19


def _ends(kernel: Radial, dim: int, geometry: Geometry) -> list[tuple[int, float]]:
    """For each direction in which space ends: its dimensions, and the bandwidths to its end."""
    widths = kernel.own_bandwidths(dim)
    if isinstance(geometry, Sphere):  # the area within a chord c is that of a disc of radius c
        return [(2, 2 * geometry.radius / widths[0])]
    return [(1, period / 2 / widths[axis]) for axis, period in geometry.periods(dim).items()]


@functools.lru_cache(16)
def _share(kernel: Radial, dim: int, geometry: Geometry) -> float:
    """How much of a radial kernel's volume in the plane it has in the geometry."""
    reach = min(kernel.reach(_FALL), kernel.support)
    cut = [(axes, end) for axes, end in _ends(kernel, dim, geometry) if end < reach]
    if not cut:
        return 1.0
    if kernel.metric == "l1":
        return math.prod(-math.expm1(-end) for _, end in cut)
    others = dim - sum(axes for axes, _ in cut)
    directions = cut + [(others, reach)] * (others > 0)
    t, weights = np.polynomial.legendre.leggauss(min(_NODES, int(_MOST_NODES ** (1 / len(directions)))))
    squares, measure = np.zeros(1), np.ones(1)
    for axes, end in directions:  # as r = end t², which crowds the nodes about any cusp
        r, surface = end * ((t + 1) / 2) ** 2, 2 * math.pi ** (axes / 2) / math.gamma(axes / 2)
        squares = np.add.outer(squares, r**2).ravel()
        measure = np.outer(measure, surface * r ** (axes - 1) * end * (t + 1) / 2 * weights).ravel()
    heights = kernel_matrix(
        kernel.replace(bandwidth=1.0, angle=None), np.sqrt(squares), [0.0], backend="numpy"
    )
    return float(measure @ heights[:, 0]) / math.exp(kernel.log_unit_volume(dim))


def log_volume(kernel: Kernel, dim: int, geometry: Geometry | None) -> float:
    measured_in(geometry, kernel, dim)
    summands = upright(kernel).traits(dim).summands
    if not summands or any(len(summand.factors) > 1 for summand in summands):
        raise ValueError(
            f"a density needs a kernel with a bandwidth, or a sum of their positive multiples, not {kernel!r}"
        )
    logs = [
        math.log(weight * (1 if geometry is None else _share(only, dim, geometry)))
        + only.log_unit_volume(dim)
        + np.log(only.bandwidths(dim)).sum()
        for weight, (only,) in summands
    ]
    return float(np.logaddexp.reduce(logs))
