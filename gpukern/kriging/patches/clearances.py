"""How far from a sample a map may be interpolated. It is tried on the kernel, of which a map is a sum."""

from __future__ import annotations

import numpy as np

from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.frame import Frame
from gpukern.kriging.holding import HOST
from gpukern.kriging.patches.subdivision import Halving, lattice, subdivided

#: A lattice as coarse as the radius of a patch's nearest samples may be off by so many standard errors, and
#: a finer one in proportion, which bounds the error of the slope. That is then about 1% of a cusp's own.
_ALLOWED = 0.06
#: Beyond so many halvings, under a thousandth of a plane's nodes are left to spare.
_MOST_HALVINGS = 5
#: Coarse nodes tried on each side of a sample. A kernel that is still rough at the last is not interpolated.
_TRIED = 8
#: Axes are halved together if their steps are within this ratio of the shortest.
_ALIKE = 3.0
#: A halving pays for its searches if it spares this share of the nodes.
_WORTHWHILE = 1 / 3


class Clearances:
    """For samples whose patches have this ``radius``, and which lie at some ``distances`` from random places.

    Both are in the frame's round coordinates. A usual sample moves the map by a standard error for each
    ``variance`` by which the kernel is off.
    """

    def __init__(
        self, kernel: Kernel, frame: Frame, radius: float, distances: np.ndarray, variance: float
    ) -> None:
        self._kernel, self._frame = kernel, frame
        self._radius, self._distances, self._variance = radius, distances, variance
        self._known: dict[bytes, list[Halving]] = {}

    def halvings(self, steps: np.ndarray) -> list[Halving]:
        """Finest first, for a grid with these ``steps`` along the first axes: 0 for an axis of one node."""
        if (key := steps.tobytes()) not in self._known:
            self._known[key] = self._tried(np.eye(len(steps), len(self._frame.centre)) * steps[:, None])
        return self._known[key]

    def share_worked_out(self, halvings: list[Halving]) -> float:
        """Of the nodes among the samples."""
        share = 1.0
        for factors, clearance in halvings[::-1]:
            share = (share + (factors.prod() - 1) * np.mean(self._distances <= clearance)) / factors.prod()
        return share

    def _tried(self, steps: np.ndarray) -> list[Halving]:
        found: list[Halving] = []
        while len(found) < _MOST_HALVINGS and steps.any():
            lengths = self._lengths(steps)
            factors = 1 + ((lengths > 0) & (lengths < _ALIKE * lengths[lengths > 0].min()))
            # Whatever the kernel, a block that holds a sample is worked out, and so are the blocks beside it.
            clearance = 2 * float(np.linalg.norm(lengths[factors > 1]))
            clearance = max([clearance, *(finer.clearance for finer in found)])
            if self._pays(clearance):
                clearance = max(clearance, self._roughness(steps, factors))
            if not self._pays(clearance):
                break
            found.append(Halving(factors, clearance))
            steps = steps * factors[:, None]
        return found

    def _pays(self, clearance: float) -> bool:
        return bool(np.mean(self._distances > clearance) > _WORTHWHILE)

    def _lengths(self, offsets: np.ndarray) -> np.ndarray:
        frame = self._frame._replace(centre=0 * self._frame.centre)
        return np.linalg.norm(frame.rounded(frame.scaled(HOST, offsets)), axis=1)

    def _roughness(self, steps: np.ndarray, factors: np.ndarray) -> float:
        """How far from a sample its kernel is badly interpolated, to nodes that are ``steps`` (d, axes)
        apart."""
        covariance, centre, halved = (
            Covariance(HOST, self._kernel, self._frame.centre),
            self._frame.centre,
            factors > 1,
        )

        def kernel(low: np.ndarray, high: np.ndarray, stride: np.ndarray) -> np.ndarray:
            """Of a sample that is as far as can be from the coarse nodes."""
            points = centre + (lattice(HOST, low, high) * stride - halved) @ steps
            return covariance.between(covariance.features(centre[None]), covariance.features(points))

        reach = np.full(len(factors), _TRIED)
        low, high = -reach - halved, reach + 2 * halved
        guessed = subdivided(HOST, kernel(low, high, factors).reshape(1, *high - low), factors)
        errors = abs(guessed.ravel() - kernel(-reach * factors, reach * factors, 0 * factors + 1)[0])
        spacing = 2 * self._lengths(steps)[halved].max()
        bad = errors > _ALLOWED * self._variance * min(spacing / self._radius, 1)
        blocks = lattice(HOST, -reach * factors, reach * factors)[bad] // factors
        if ((blocks == -_TRIED) | (blocks == _TRIED - 1))[:, steps.any(axis=1)].any():
            return np.inf
        return float(self._lengths((blocks * factors - halved / 2) @ steps).max(initial=0))
