"""The likelihood of a kernel, at a cost that does not grow with the data (Vecchia's, by groups).

The density of the samples is the product of each one's given those before it. In coarse-to-fine order, a
few near ones say almost all that the earlier ones can. So a *group* of samples that follow each other in a
level is given only its nearest earlier samples, and makes one patch with them. Of a large level, only some
groups are taken.
"""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import PATCH_STEP, Backend
from gpukern.kernels.base import Kernel
from gpukern.methods.patches.covariance import Covariance
from gpukern.methods.patches.levels import Levels, first_distinct
from gpukern.methods.patches.measurements import Measurements
from gpukern.methods.patches.trend import Trend, TrendBasis
from gpukern.sizes import pieces, round_up

#: A group's own samples, and the earlier ones that it is given.
_OWN, _GIVEN = 16, 48
#: Neighbours looked up for each of a group's samples, of which the earlier ones are candidates.
_LOOKED_UP = 32
#: Up to this many samples make one patch, whose likelihood is exact and costs about what its groups would.
_WHOLE = 192
#: Patches in one call of the backend. They take some 3 MB.
_AT_ONCE = 512
#: The least relevance of a level, so that the finest still tell the noise.
_LEAST_RELEVANCE = 0.03
#: Up to this many groups are all taken.
_FEW_GROUPS = 100
#: A sample *echoes* an earlier one of the same value within this share of the usual distance to 8 others.
_ECHO = 0.1


def _shares(levels: Levels, available: np.ndarray, total: int) -> np.ndarray:
    """Groups to take from each level.

    Levels share equally, however many samples they have, so that every scale has a say. But a level that
    is finer than the map's distances to its samples, as along survey lines, says little about the map:
    its relevance is the square of the share of the map that is nearer to a sample than the level's spacing.
    """
    if available.sum() <= _FEW_GROUPS:
        return available
    away = levels.map_distances()
    within = np.array([np.mean(away <= levels.spacing(c, 2)) for c in range(len(available))])
    relevance, wanted = np.maximum(within**2, _LEAST_RELEVANCE), 1.0
    while (taken := np.minimum(available, np.ceil(wanted * relevance))).sum() < total and wanted < total / 2:
        wanted *= 1.05
    return taken.astype(int)


def _echoes(levels: Levels, values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """One report, listed again with its place rounded differently, would prove that there is no noise."""
    own = values[members]
    same = (own[:, :, None] == own[:, None]).all(axis=3) & (members >= 0)[:, None]
    patch, later, earlier = np.nonzero(np.tril(same, -1))
    apart = np.linalg.norm(
        levels.points[members[patch, later]] - levels.points[members[patch, earlier]], axis=1
    )
    close, echoes = (
        apart < _ECHO * np.nan_to_num(levels.spacing(0, 8), posinf=0),
        np.zeros(members.shape, bool),
    )
    echoes[patch[close], later[close]] = True
    return echoes


def _groups(levels: Levels, total: int) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's samples, with -1 for padding, and which of them are the group's own."""
    count = levels.counts[0]
    size = round_up(count, PATCH_STEP) if count <= _WHOLE else _OWN + _GIVEN
    found = [np.where(np.arange(size) < count, np.arange(size), -1)[None]]
    stops = np.array([stop for stop in levels.counts if stop > size], int)
    starts = np.r_[stops[1:], size][: len(stops)]
    available = -((starts - stops) // _OWN)
    for coarseness, taken in enumerate(_shares(levels, available, total)):
        chosen = np.random.default_rng(coarseness).choice(available[coarseness], taken, replace=False)
        own = starts[coarseness] + _OWN * np.sort(chosen)[:, None] + np.arange(_OWN)
        own[own >= stops[coarseness]] = -1
        centres = levels.points[np.where(own < 0, own[:, :1], own).ravel()]
        # Most of a sample's neighbours in its own level come later, so the coarser levels are asked too.
        asked = range(coarseness, min(coarseness + 2, len(levels.counts)))
        near = [levels.nearest(c, centres, _LOOKED_UP) for c in asked]
        distances, earlier = (np.hstack(arrays) for arrays in zip(*near, strict=True))
        distances[earlier >= own[:, 0].repeat(_OWN)[:, None]] = np.inf
        by_distance = np.argsort(distances, axis=1, kind="stable")
        earlier = np.take_along_axis(np.where(np.isinf(distances), -1, earlier), by_distance, axis=1)
        in_turn = earlier.reshape(taken, _OWN, -1).transpose(0, 2, 1).reshape(taken, -1)
        found.append(np.hstack([first_distinct(in_turn, _GIVEN), own]))
    members = np.vstack(found)
    counted = members >= 0
    counted[1:, :_GIVEN] = False
    return members, counted


class Likelihood:
    """Up to about ``groups`` groups of the ``data``, which are in the order of their ``levels``."""

    def __init__(self, data: Measurements, levels: Levels, basis: TrendBasis, groups: int) -> None:
        members, self._counted = _groups(levels, groups)
        self.complete = len(self) == len(data.noise)
        self._counted &= ~_echoes(levels, data.values, members)
        self.basis, self.level = basis, basis.level(data.values)
        self._points, self._padding, self._noise = data.points[members], members < 0, data.noise[members]
        functions = basis.at(self._points.reshape(members.size, -1)).T.reshape(*members.shape, -1)
        self._columns = np.concatenate([data.values[members] - self.level, functions], axis=2)

    def __len__(self) -> int:
        return int(self._counted.sum())

    def whiten(self, backend: Backend, kernel: Kernel, factor: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Whitened values and basis (n, C + size) and pivots (n,), with the noise times ``factor``."""
        covariance, found = Covariance(backend, kernel, self.basis.centre), []
        noise = np.maximum(self._noise * factor, covariance.least_noise(self._points[0]))
        noise[self._padding] = np.inf
        for part in pieces(len(noise), _AT_ONCE):
            patches = covariance.patches(self._points[part], noise[part], self._columns[part])
            whitened, pivots = map(
                backend.to_host, backend.whiten(covariance.program, covariance.parameters, patches)
            )
            found.append((whitened.transpose(0, 2, 1)[self._counted[part]], pivots[self._counted[part]]))
        return np.vstack([part[0] for part in found]), np.concatenate([part[1] for part in found])

    def trend(self, backend: Backend, kernel: Kernel) -> Trend:
        return Trend.estimated(self.basis, self.whiten(backend, kernel)[0], self.level)
