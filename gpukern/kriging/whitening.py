"""Each sample of a patch, as its error from those before it, in standard deviations."""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import Array, Backend, Patches
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.measurements import Measurements
from gpukern.kriging.trend import TrendBasis
from gpukern.sizes import pieces

#: Patches in one call of the host's backend. They take some 3 MB.
_AT_ONCE = 512


class Whitener:
    """Patches of the ``members`` (P, m) of some ``data``, with -1 for padding, under any kernel and noise."""

    def __init__(self, backend: Backend, data: Measurements, members: Array, basis: TrendBasis) -> None:
        self._backend, xp = backend, backend.xp
        self.basis, self.level = basis, basis.level(backend, data.values)
        self._points, self._padding, self._noise = data.points[members], members < 0, data.noise[members]
        functions = basis.at(self._points.reshape(members.size, -1), xp).reshape(basis.size, *members.shape)
        values = (data.values[members] - backend.upload(self.level)).transpose(0, 2, 1)
        self._columns = xp.ascontiguousarray(xp.concatenate([values, functions.transpose(1, 0, 2)], axis=1))

    def __call__(self, kernel: Kernel, factor: float = 1.0) -> Array:
        """Whitened values and basis, and then the pivot, (P, m, C + size + 1), with the noise times ``factor``."""
        backend, xp = self._backend, self._backend.xp
        covariance, (count, columns, size) = (
            Covariance(backend, kernel, self.basis.centre),
            self._columns.shape,
        )
        noise = xp.maximum(self._noise * factor, covariance.least_noise(self._points[0]))
        noise, found = xp.where(self._padding, np.inf, noise), xp.empty((count, size, columns + 1))
        for part in pieces(count, _AT_ONCE if backend.on_host else count):
            features = covariance.features(self._points[part].reshape(noise[part].size, -1))
            patches = Patches(features.reshape(*noise[part].shape, -1), noise[part], self._columns[part])
            whitened, found[part, :, -1] = backend.whiten(covariance.program, covariance.parameters, patches)
            found[part, :, :-1] = whitened.transpose(0, 2, 1)
        return found
