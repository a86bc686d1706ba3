"""Launching `curve` and `boxes`, which build the samples' tree, and the searches of the samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.neighbours import Found, Sieve
from gpukern.backends.protocol import Array
from gpukern.backends.tree import FAN, LEAF, SLACK, Runs, Tree, levels_above
from gpukern.kernels.traits import Rule

#: Float64 instructions to judge one cell, for each axis.
_CELL_INSTRUCTIONS = 50
#: And to move a neighbour down its list, whose loads and stores no other thread shares.
_SHIFT_INSTRUCTIONS = 20


class DeviceRuns(Runs):
    """Runs on a device, with what a launch must know of them, so that it need not wait to find out."""

    xp: Any
    #: How many samples lie in the runs before each, and last, in all.
    before: Array
    #: The most samples that a block meets, and their sum over the blocks.
    longest: int
    visited: int

    def total(self) -> int:
        return self.visited

    def indices(self) -> Array:
        positions = self.xp.arange(self.visited, dtype=np.int64)
        return (
            positions
            + (self.stops - self.before[1:])[self.xp.searchsorted(self.before[1:], positions, "right")]
        )


def curve(launcher: Launcher, cells: Array, bits: int) -> Array:
    (count, axes), variant = cells.shape, variants.curve()
    places, blocks = launcher.device.cupy.empty(count, np.int64), -(-count // variant["THREADS"])
    launcher.run(variant, blocks, 0, cells, np.int64(count), np.int32(axes), np.int32(bits), places)
    return places


def _box(launcher: Launcher, ends: tuple[Array, Array], size: int, out: Array, together: bool) -> None:
    (count, dim), boxes = ends[0].shape, out.shape[1]
    variant = variants.boxes(dim, together)
    blocks = -(-boxes * variant["TEAM"] // variant["THREADS"])
    launcher.run(variant, blocks, 0, *ends, *map(np.int64, (count, size, boxes)), *out)


def boxed(launcher: Launcher, points: Array, size: int) -> tuple[Array, Array]:
    out = launcher.device.cupy.empty((2, -(-len(points) // size), points.shape[1]), np.float64)
    _box(launcher, (points, points), size, out, together=False)
    return out[0], out[1]


def branched(launcher: Launcher, low: Array, high: Array) -> tuple[Array, Array]:
    leaves = len(low)
    out = launcher.device.cupy.empty((2, levels_above(leaves)[-1], low.shape[1]), np.float64)
    out[0, :leaves], out[1, :leaves] = low, high
    _box(launcher, (low, high), FAN, out[:, leaves:], together=True)
    return out[0], out[1]


def search(
    launcher: Launcher, tree: Tree, levels: Array, low: Array, high: Array, rule: Rule
) -> tuple[DeviceRuns, Array]:
    """``levels`` is the tree's, on the device. It waits once, for the number of runs."""
    xp, (boxes, dim), top = launcher.device.cupy, low.shape, len(tree.levels) - 2
    variant = variants.search(dim, rule.squared, len(tree.labels) > 0)
    # A walk follows the rim of the samples that matter, which is at most that of them all.
    cells = LEAF * FAN * (top + 1) + 2 * dim * FAN * float(tree.levels[1]) ** (1 - 1 / dim)
    seconds = launcher.card.seconds(variant["THREADS"] * cells * dim * _CELL_INSTRUCTIONS, variant.dtype)
    farthest = xp.empty(boxes, np.float64)

    def walk(*out: Array) -> None:
        launcher.run(
            variant,
            -(-boxes // variant["THREADS"]),
            seconds,
            tree.points,
            tree.labels if len(tree.labels) else None,
            np.int64(len(tree.points)),
            tree.low,
            tree.high,
            levels,
            np.int32(top),
            low,
            high,
            np.int64(boxes),
            *map(np.float64, (*rule[1:], SLACK)),
            farthest,
            *out,
        )

    counts = xp.zeros((2, boxes + 1), np.int64)
    walk(*counts, None, None, None)
    offsets, visits = xp.cumsum(counts[0]), xp.cumsum(counts[1])
    count, visited, longest = xp.asnumpy(xp.stack([offsets[-1], visits[-1], counts[1].max()])).tolist()
    starts, stops, before = xp.zeros((3, count + 1), np.int64)
    walk(offsets, visits, starts, stops, before)
    runs = DeviceRuns(offsets, starts[:count], stops[:count])
    runs.xp, runs.before, runs.longest, runs.visited = xp, before, longest, visited
    return runs, farthest


def nearest(
    launcher: Launcher, tree: Tree, levels: Array, indices: Array, points: Array, found: Found
) -> None:
    (rows, dim), places, top = points.shape, found.index.shape[1], len(tree.levels) - 2
    variant = variants.nearest(dim)
    # A walk judges a box's children again after each, and meets twice as many samples with each axis.
    cells = FAN**2 * top + min((places + 2 * LEAF) * 2**dim, len(tree.points))
    instructions = cells * dim * _CELL_INSTRUCTIONS / 5 + places**2 * _SHIFT_INSTRUCTIONS
    launcher.run(
        variant,
        -(-rows // variant["THREADS"]),
        launcher.card.seconds(variant["THREADS"] * instructions, variant.dtype),
        tree.points,
        indices,
        np.int64(len(tree.points)),
        tree.low,
        tree.high,
        levels,
        np.int32(top),
        points,
        np.int64(rows),
        np.int32(places),
        *found[:2],
        np.int32(found.any_will_do),
    )


def sift(
    launcher: Launcher, samples: Array, indices: Array, points: Array, sieve: Sieve, found: Found
) -> None:
    (rows, axes), places, variant = points.shape, found.index.shape[1], variants.sift(sieve.rough.dtype)
    instructions = len(samples) * (8 + axes / 8) + places**2 * _SHIFT_INSTRUCTIONS
    launcher.run(
        variant,
        -(-rows // variant["THREADS"]),
        launcher.card.seconds(variant["THREADS"] * instructions, points.dtype),
        samples,
        indices,
        np.int64(len(samples)),
        points,
        np.int64(rows),
        np.int32(axes),
        sieve.rough,
        np.float64(sieve.gain),
        sieve.slack,
        np.int32(places),
        *found[:2],
    )
