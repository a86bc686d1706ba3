"""Unconditional fields, as sums of plane waves in a kernel's features.

Kriging takes out the long waves, which hold nearly all the variance. So frequencies are not drawn as the
spectrum has them: each octave that a map can show gets as many, and amplitudes make up for that. Every few
draws have frequencies of their own, so the covariance over many draws is the kernel's own.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpukern.backends.protocol import Array, Backend
from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Form, Metric, Tracer
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.holding import HOST
from gpukern.kriging.simulation.spectrum import spectra_of

#: The draws that share their frequencies and phases. A cosine costs about as much as adding it to them all.
GROUP = 25
#: The waves of a draw, and the frequencies of each term from which they are chosen.
_WAVES, _CANDIDATES = 2048, 1 << 14
#: Bands of frequency in an octave. Within one, waves are chosen by their variance.
_BANDS = 4
#: How many waves an octave gets, by the log2 of its radians over a posterior's `reach`. The most go to waves
#: from a few samples long to a fiftieth of their spacing.
_OCTAVES, _SHARES = (-9, -5, 0, 2, 9, 13, 18), (0.01, 0.2, 0.4, 1.0, 1.0, 0.15, 0.002)
#: So much of the choice goes by variance alone, for the sake of places far from the samples.
_BY_VARIANCE = 0.1
#: A band with less than this share of the variance is below the least noise.
_NEGLIGIBLE = 1e-15
#: Adding this and taking it away again rounds a float64 to a whole number.
_ROUNDER = 1.5 * 2.0**52
#: cos(2π t) in powers of t², to 1e-10 within half a turn.
_COSINE = (
    Chebyshev.interpolate(lambda s: np.cos(2 * math.pi * np.sqrt(s)), 7, [0, 0.25])
    .convert(kind=Polynomial)
    .coef
)


class Wave(Kernel):
    """cos(2π x · y), so that a sum of waves is a kernel sum, which every backend has."""

    def to_formula(self, tracer: Tracer) -> Form:
        turns = tracer.metric(Metric("dot", tracer.dim))
        part = turns - ((turns + _ROUNDER) - _ROUNDER)
        square, total = part * part, tracer.term(_COSINE[-1])
        for coefficient in _COSINE[-2::-1]:
            total = total * square + coefficient
        return Form(total)


class Waves(NamedTuple):
    """Those of one term in some draws, as host arrays."""

    features: list[int]
    #: A row for each wave: its turns for each unit of the ``features``, and then its phase.
    turns: np.ndarray
    amplitudes: np.ndarray
    #: 1 or -1 for each wave and draw. Normal factors would let a few waves stand out as stripes.
    signs: np.ndarray

    def at(self, backend: Backend, features: Array) -> Array:
        """Their sum in each draw, (draws, n), where the kernel has these ``features``."""
        rows = backend.xp.ones((len(features), self.turns.shape[1]))
        for column, feature in enumerate(self.features):
            rows[:, column] = features[:, feature]
        wave = Covariance(backend, Wave(), np.zeros(rows.shape[1]))
        values = backend.upload(self.signs) * backend.upload(self.amplitudes)[:, None]
        return backend.reduce(wave.program, wave.parameters, rows, backend.upload(self.turns), values).sums


class WaveSource:
    """For a ``kernel`` about a ``centre``, where samples are near within a ``reach`` along each axis."""

    def __init__(self, kernel: Kernel, centre: np.ndarray, reach: np.ndarray) -> None:
        covariance = Covariance(HOST, kernel, centre)
        self._spectra = spectra_of(kernel, covariance.program.offsets, _CANDIDATES)
        self._steps = covariance.features(centre + np.diag(reach)) - covariance.features(centre[None])

    def _chances(self, radians: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """How often each candidate is to be chosen, on average."""
        octaves = np.log2(radians + 1e-30).clip(-40, 60)
        bands, shares = ((octaves - octaves.min()) * _BANDS).astype(int), variances / (variances.sum() or 1)
        totals = np.bincount(bands, shares)[bands]
        wanted = np.interp(octaves, _OCTAVES, _SHARES) * shares / (totals + _NEGLIGIBLE)
        return _WAVES * ((1 - _BY_VARIANCE) * wanted / (wanted.sum() or 1) + _BY_VARIANCE * shares)

    def group(self, rng: np.random.Generator) -> list[Waves]:
        """The waves of `GROUP` draws."""
        frequencies, variances = zip(*(spectrum.drawn(rng) for spectrum in self._spectra), strict=True)
        each = zip(self._spectra, frequencies, strict=True)
        radians = np.array(
            [np.linalg.norm(self._steps[:, term.features] @ own, axis=0) for term, own in each]
        )
        chances, found = self._chances(radians.ravel(), np.ravel(variances)).reshape(radians.shape), []
        for t, spectrum in enumerate(self._spectra):
            # Even steps through the candidates, from long waves to short, leave no band to chance.
            order = np.argsort(radians[t], kind="stable")
            running = chances[t][order].cumsum()
            chosen = order[np.searchsorted(running, np.arange(rng.random(), running[-1]))]
            turns = np.column_stack([frequencies[t].T[chosen] / (2 * math.pi), rng.random(len(chosen))])
            amplitudes = np.sqrt(2 * variances[t][chosen] / chances[t][chosen])
            signs = 2 * rng.integers(2, size=(len(chosen), GROUP), dtype=np.int8) - 1
            if len(chosen):
                found.append(Waves(spectrum.features, np.ascontiguousarray(turns), amplitudes, signs))
        return found
