"""The covariance between the field's slope at a point and its value at a sample.

It is the kernel's derivative by each of its metrics, times the rate at which that metric changes as the point
moves. Those rates are dot products of further features. One formula gives both this and the plain covariance,
so a backend factors a patch and kriges its slopes with the primitives that it has for values.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.kernels.base import Kernel
from gpukern.kernels.derivative import derivative, sign
from gpukern.kernels.formula import Form, FormulaStep, Metric, Term, Tracer
from gpukern.kriging.covariance import Covariance


class Move(NamedTuple):
    """Points just ``behind`` and just ``ahead`` of some others along one of the user's axes, placed as the
    samples are. They are ``widths`` (n, 1) apart in the user's units."""

    behind: Array
    ahead: Array
    widths: Array


def _rate(tracer: Tracer, metric: Metric) -> Term:
    if metric.kind != "l1":
        return tracer.metric(Metric("dot", 1 + metric.width))
    along = (
        tracer.metric(Metric("dot", 1)) * sign(tracer.metric(Metric("dot", 2))) for _ in range(metric.width)
    )
    return functools.reduce(operator.add, along)


class _ValueOrSlope(Kernel):
    """``kernel`` between two points whose last feature is 1, and its slope if that is 0 for one of them."""

    kernel: Kernel

    def to_formula(self, tracer: Tracer) -> Form:
        value = self.kernel.to_formula(tracer).value
        metrics = [leaf.metric for leaf in tracer.leaves]
        if any(metric.function for metric in metrics):
            raise ValueError(f"{self.kernel!r} calls a function of two points, so it has no known slope")
        parts = [
            derivative(value, FormulaStep("metric", (index,))) * _rate(tracer, metric)
            for index, metric in enumerate(metrics)
        ]
        plain = tracer.metric(Metric("dot", 1))
        return Form(value * plain + functools.reduce(operator.add, parts) * (1 - plain))


class SlopeCovariance:
    """``formula`` reads the features of `values` and of `slopes`. ``features`` are the ``plain`` kernel's."""

    def __init__(self, backend: Backend, kernel: Kernel, centre: np.ndarray) -> None:
        self.plain = Covariance(backend, kernel, centre)
        self.formula = Covariance(backend, _ValueOrSlope(kernel=kernel), centre)
        self._xp = backend.xp

    def _metrics(self) -> Iterator[tuple[str, slice]]:
        offsets = self.plain.program.offsets
        for index, metric in enumerate(self.plain.program.formula.metrics):
            yield metric.kind, slice(offsets[index], offsets[index + 1])

    def values(self, features: Array) -> Array:
        """For the field's value at samples or points, whose features are along the last axis."""
        one, parts = self._xp.ones((*features.shape[:-1], 1)), [features]
        for kind, own in self._metrics():
            if kind == "l1":
                parts += [x for f in range(own.start, own.stop) for x in (one, one, features[..., f : f + 1])]
            else:
                parts += [one, features[..., own]]
        return self._xp.concatenate([*parts, one], axis=-1)

    def slopes(self, features: Array, move: Move) -> Array:
        """For the field's slope at points. Features are linear in a point, or as smooth as a circle, so their
        own rates are differences."""
        rates = (self.plain.features(move.ahead) - self.plain.features(move.behind)) / move.widths
        one, parts = self._xp.ones((len(features), 1)), [features]
        for kind, own in self._metrics():
            u, rate = features[:, own], rates[:, own]
            if kind == "l1":  # |u - s| changes by rate * sign(u - s)
                parts += [x for f in range(u.shape[1]) for x in (rate[:, f : f + 1], u[:, f : f + 1], -one)]
            elif kind == "squared":  # |u - s|² by 2 (u - s) · rate
                parts += [2 * (u * rate).sum(axis=1, keepdims=True), -2 * rate]
            else:  # u · s by rate · s
                parts += [0 * one, rate]
        return self._xp.concatenate([*parts, 0 * one], axis=1)
