"""The search for bandwidths: a scan that scales all axes together, then a descent. All are logarithms."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.solvers.descent import descend
from gpukern.validation.bandwidth.scoring import HeldOut
from gpukern.validation.spacing import (
    block_labels,
    gap_blocks,
    named_inputs,
    shared,
    spacing_of,
    units_of,
)

#: The scan runs from this share of the distance between neighbours, where a smooth is the nearest sample,
_NARROWEST = 1 / 8
#: to the span. One axis alone may go this much narrower, or this much wider, where it hardly counts.
_BEYOND = 32
_SCAN_STEP = math.log(2)
#: More axes than this keep the proportions of their spreads: a step costs two passes for each.
MOST_FREE_AXES = 12
#: With more samples than this, the scan runs on a pilot of fewer, and only the descent on all.
_MOST_SCANNED, _PILOT = 200_000, 10_000
#: Uniform samples have gaps about equal to their neighbour distances; tracks and clusters, far wider.
_CLUSTERED = 2.0
#: Blocks disagree widely if they want this many times the bandwidth, or find this many times the RMSE.
_WIDELY = 2.0
_CHECKED_ROWS = 2_000


class Search:
    def __init__(
        self,
        held_out: HeldOut,
        per_axis: bool,
        limits: np.ndarray | None,
        narrowest: np.ndarray | None,
        added: int,
    ) -> None:
        """``narrowest`` bounds the bandwidths from below, unless there are ``limits``. A sphere has ``added``
        one axis to the inputs, and its three share a bandwidth."""
        self.held_out, X = held_out, held_out.X
        self.pilot = held_out.thinned(_PILOT) if len(X) > _MOST_SCANNED else held_out
        spans = np.ptp(column_ranges(X).T, axis=1)
        self.varies, self.added = shared(spans > 0, added), added
        self.unit = units_of(self.pilot.X, added) if per_axis else np.ones(len(spans))
        #: The directions in which the bandwidths move, if they are free to.
        self.directions = np.eye(len(spans))[2 * added :][self.varies[2 * added :]]
        self.directions[:, : 2 * added] = self.directions[:, [2 * added]]
        self.free = per_axis and 1 < len(self.directions) <= MOST_FREE_AXES
        self.spacing = spacing_of(self.pilot.X, self.unit)
        self.floor = np.full(len(spans), -np.inf)
        if limits is None:
            # Samples on a line, the least favourable case, are closer in proportion to their number.
            closest = self.spacing.neighbour * len(self.pilot.X) / len(X)
            widest = max(float((spans / self.unit).max()), closest)
            self.scan_ends = np.log([self.unit * closest * _NARROWEST, self.unit * widest])
            self.low = self.scan_ends[0] - self.free * math.log(_BEYOND)
            self.high = self.scan_ends[1] + math.log(_BEYOND)
            if narrowest is not None:
                self.floor = np.log(narrowest if self.free else self.unit * (narrowest / self.unit).max())
                self.low = np.maximum(self.low, self.floor)
        else:
            if not per_axis and np.ptp(limits, axis=1).any():
                raise ValueError(f"with per_axis=False, limits must be two numbers, not {limits.tolist()}")
            self.low, self.high = self.scan_ends = np.log(limits)

    def block_size(self) -> np.ndarray:
        return gap_blocks(self.held_out.X, self.unit, self.spacing, self.added)

    def run(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The best log-bandwidths, and the candidates of the scan."""
        if not self.varies.any():
            self.held_out.groups = None  # equal samples are all in one block
            only = np.clip(np.zeros(len(self.unit)), self.low, self.high)
            return only, [only]
        if self.pilot is self.held_out or self.held_out.groups is not None:
            scan = self._scan()
            return self._refine(self.held_out, min(scan, key=self.held_out), step=2e-3, gain=1e-7), scan
        start = self._refine(self.pilot, min(self._scan(), key=self.pilot), step=0.1, gain=1e-4)
        # The best bandwidth for noisy samples shrinks as n^(-1/(d+4)).
        start = start - math.log(len(self.held_out.X) / _PILOT) / (self.varies.sum() - self.added + 4)
        # That is seldom far off, and a pass far narrower than the samples' spacing is the dearest of all.
        scan = self._walk(self.held_out, np.clip(start, self.low, self.high), _SCAN_STEP / 2)
        return self._refine(self.held_out, min(scan, key=self.held_out), step=0.25, gain=1e-4), scan

    def _scan(self) -> list[np.ndarray]:
        """Candidates from the widest down, so that of equal errors the smoothest wins."""
        low, high = self.scan_ends
        scan = np.linspace(high, low, max(math.ceil((high - low).max() / _SCAN_STEP), 4) + 1)
        return list(np.maximum(scan, self.floor))

    def _walk(self, error: HeldOut, start: np.ndarray, first_step: float) -> list[np.ndarray]:
        """Candidates on either side of ``start``, as far as the error falls."""
        walked = [start]
        for sign in (1, -1):
            here, step = start, first_step
            while True:
                walked.append(np.clip(here + sign * step, self.low, self.high))
                if error(walked[-1]) >= error(here):
                    break
                here, step = walked[-1], _SCAN_STEP
            if here is not start:
                break
        return walked

    def _refine(self, error: HeldOut, start: np.ndarray, *, step: float, gain: float) -> np.ndarray:
        if self.free:
            directions = self.directions
            low, high = ((end - start)[directions.argmax(axis=1)] for end in (self.low, self.high))
        else:
            directions = np.ones((1, len(start)))
            low, high = (self.low - start).max(keepdims=True), (self.high - start).min(keepdims=True)
        if not (low < high).all():
            return start

        def moved(x: np.ndarray) -> float:
            return error(start + x @ directions)

        x = descend(moved, np.zeros(len(directions)), low, high, step=step, gain=gain)
        # Past the span the error is too flat for a descent to reach the end, which may yet be better.
        for a, direction in enumerate(directions):
            if (start + x @ directions >= self.scan_ends[1])[direction > 0].all():
                x = min(np.where(np.arange(len(x)) == a, high, x), x, key=moved)
        return start + x @ directions

    def limit_reached(self, logs: np.ndarray) -> str | None:
        slack = 1e-9
        narrowest = (logs <= self.low + slack) | (logs <= self.scan_ends[0] + slack).all()
        narrowest &= logs > self.floor + slack
        for end, reached, meaning in (
            ("lower", narrowest, "the closest samples alone predict best, as when there is no noise"),
            ("upper", logs >= self.high - slack, "the targets change too little to need a narrower one"),
        ):
            if len(axes := np.flatnonzero((reached & self.varies)[self.added :])):
                inputs, best = named_inputs(axes, len(logs) - self.added), _text(logs[self.added :][axes])
                return (
                    f"the best bandwidth, {best} for {inputs}, is at the {end} end of the "
                    f"range searched: {meaning}"
                )
        return None

    def blocks_disagree(self, logs: np.ndarray) -> str | None:
        """A warning, if the samples are clustered and holding out blocks tells another story."""
        clustered = self.spacing.gap >= _CLUSTERED * self.spacing.neighbour
        if not clustered or not self.varies.any() or self.held_out.groups is not None:
            return None
        labels = block_labels(self.pilot.X, self.block_size())
        if not labels.any():
            return None
        blocks = dataclasses.replace(self.pilot, groups=labels).scoring(_CHECKED_ROWS)
        best = min(self._walk(blocks, logs, _SCAN_STEP), key=blocks)
        hoped, found = math.sqrt(self.held_out(logs)), math.sqrt(blocks(logs))
        if (best - logs).max() <= math.log(_WIDELY) + 1e-9 and found <= _WIDELY * hoped:
            return None
        return (
            f"leave-one-out and spatial blocks disagree widely: the first finds an RMSE of {hoped:.3g} at "
            f"bandwidth {_text(logs[self.added :])}, the second {math.sqrt(blocks(best)):.3g} at about "
            f"{_text(best[self.added :])}. The samples lie in tracks or clusters, where leave-one-out "
            "flatters and undersmooths: choose the bandwidth by blocks or groups"
        )


def _text(logs: np.ndarray) -> str:
    return " x ".join(f"{width:.3g}" for width in np.exp(logs))
