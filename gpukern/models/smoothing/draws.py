"""Random points from a kernel, taken as a density about some centres."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import gammainc, softmax

from gpukern.functions import kernel_matrix
from gpukern.geometry.charts import Turn, wrapped
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.kernels.base import Kernel, upright
from gpukern.kernels.traits import Radial
from gpukern.models.smoothing.volume import log_volume

_SHELLS = 1 << 14  # in the table of a kernel's mass by distance
_FALL = 40.0  # as a logarithm: no draw is so unlikely
_MOST_ROUNDS = 10_000


def scattered(kernel: Kernel, centres: np.ndarray, geometry: Geometry | None, rng: Any) -> np.ndarray:
    """One point about each of ``centres``. The kernel is a sum of positive multiples of radial ones."""
    count, dim = centres.shape
    summands, angle = upright(kernel).traits(dim).summands or (), kernel.traits(dim).angle
    if angle is None:
        raise ValueError(f"cannot sample from {kernel!r}, whose parts lie at different angles")
    # A period or a sphere cuts the kernel's tails off, so what falls in them is drawn again.
    shares = softmax([log_volume(weight * only, dim, None) for weight, (only,) in summands])
    offsets, left = np.empty((count, dim)), np.arange(count)
    for _ in range(_MOST_ROUNDS):
        parts = rng.choice(len(shares), len(left), p=shares) if len(shares) > 1 else np.zeros(len(left))
        for part, (_, (only,)) in enumerate(summands):
            rows = left[parts == part]
            own = _draws(only, (len(rows), dim), rng) * only.bandwidths(dim)
            offsets[rows] = np.column_stack(Turn(angle).back(list(own.T)))
        if not len(left := left[_beyond(geometry, offsets[left])]):
            return _moved(geometry, centres.astype(np.float64), offsets)
    raise ValueError(f"cannot sample from {kernel!r}, which is far wider than {geometry!r}")


def _draws(kernel: Radial, shape: tuple[int, int], rng: Any) -> np.ndarray:
    """At a bandwidth of 1."""
    if kernel.metric == "l1":
        return rng.laplace(size=shape)
    normal, dim = rng.normal(size=shape), shape[1]
    if kernel.smoothness == math.inf:
        return normal
    # A normal draw keeps its direction, and moves to the distance that has as much of the mass within it.
    ends = np.linspace(0, min(kernel.support, kernel.reach(_FALL + 3 * dim)), _SHELLS + 1)
    unit = kernel.replace(bandwidth=1.0, angle=None)
    heights = kernel_matrix(unit, (ends[1:] + ends[:-1]) / 2, [0.0], backend="numpy")[:, 0]
    within = np.r_[0, np.cumsum(heights * np.diff((ends / ends[-1]) ** dim))]
    lengths = np.linalg.norm(normal, axis=1, keepdims=True)
    return normal / lengths * np.interp(gammainc(dim / 2, lengths**2 / 2) * within[-1], within, ends)


def _beyond(geometry: Geometry | None, offsets: np.ndarray) -> np.ndarray:
    if isinstance(geometry, Sphere):
        return np.hypot(offsets[:, 0], offsets[:, 1]) > 2 * geometry.radius
    periods = {} if geometry is None else geometry.periods(offsets.shape[1])
    return (np.abs(offsets[:, list(periods)]) > np.array(list(periods.values())) / 2).any(axis=1)


def _moved(geometry: Geometry | None, centres: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Along a period, they come out from 0 on, or about 0 if any centre is negative."""
    points = centres + offsets
    if isinstance(geometry, Sphere):  # the area within a chord c is that of a disc of radius c
        arc = 2 * np.arcsin(np.hypot(offsets[:, 0], offsets[:, 1]) / (2 * geometry.radius))
        bearing, latitude = np.arctan2(offsets[:, 0], offsets[:, 1]), np.radians(centres[:, 1])
        up, north, east = np.cos(arc), np.sin(arc) * np.cos(bearing), np.sin(arc) * np.sin(bearing)
        out, polar = (
            up * np.cos(latitude) - north * np.sin(latitude),
            up * np.sin(latitude) + north * np.cos(latitude),
        )
        points[:, 0] = centres[:, 0] + np.degrees(np.arctan2(east, out))
        points[:, 1] = np.degrees(np.arctan2(polar, np.hypot(east, out)))
    for axis, period in ({} if geometry is None else geometry.periods(points.shape[1])).items():
        points[:, axis] = wrapped(np, points[:, axis], -period / 2 * (centres[:, axis] < 0).any(), period)
    return points
