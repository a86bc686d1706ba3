"""Launching `fill`, `reduce` and `outer`."""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends import BackendUnavailable
from gpukern.backends.cuda import variants
from gpukern.backends.cuda.card import Card
from gpukern.backends.cuda.diagnosis import numba_cuda_obstacle
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.cuda.trees import DeviceRuns
from gpukern.backends.protocol import BLOCK, SIDE, Array, Partial, Program, moment_count
from gpukern.backends.tree import Runs
from gpukern.sizes import round_up

#: The fewest samples in a share of a sum: below it, a block's start and end cost more than its pairs.
_LEAST_SAMPLES = 1024
#: Square blocks take two thirds of the instructions a pair, so they may cover half as many nodes again.
_MOST_OVERHANG = 1.5


class Operands(NamedTuple):
    parameters: Array
    rows: Array
    samples: Array
    values: Array
    row_labels: Array | None = None
    sample_labels: Array | None = None


class Visits(NamedTuple):
    """Which samples the blocks of rows meet."""

    tables: tuple[Array, ...]  # offsets, before and starts, as visit.cuh reads them; None without runs
    longest: int  # the most samples that a block meets
    full_blocks: float  # how many blocks of that length all of them amount to

    @classmethod
    def of(cls, rows: int, samples: int, runs: Runs | None) -> Visits:
        if runs is None:
            return cls((None,) * 3, samples, -(-rows // BLOCK))
        assert isinstance(runs, DeviceRuns)
        longest = max(runs.longest, 1)
        return cls((runs.offsets, runs.before, runs.starts), longest, max(runs.visited / longest, 1))


def _functions(program: Program) -> Any:
    """The Numba CUDA module, if the program needs it."""
    if all(metric.function is None for metric in program.formula.metrics):
        return None
    if reason := numba_cuda_obstacle():
        raise BackendUnavailable(f'{reason}. Or use backend="numba"')
    return importlib.import_module("gpukern.backends.cuda.functions")


def _pair_seconds(card: Card, program: Program, sums: float = 0) -> float:
    seconds = card.seconds(variants.pair_instructions(program) + 2 * sums, program.dtype)
    if functions := _functions(program):
        seconds += card.seconds(functions.INSTRUCTIONS * program.features, np.dtype(np.float64))
    return seconds


def fill(
    launcher: Launcher, program: Program, parameters: Array, rows: Array, samples: Array, out: Array
) -> None:
    functions, variant = _functions(program), variants.fill(program)
    width = BLOCK if functions else variants.fill_width(variant)
    blocks = -(-len(rows) // BLOCK) * -(-len(samples) // width)
    seconds = BLOCK * width * _pair_seconds(launcher.card, program)
    if functions:
        functions.run(
            launcher, functions.fill_source, program, blocks, seconds, parameters, rows, samples, out
        )
    else:
        points = rows, np.int64(len(rows)), samples, np.int64(len(samples))
        launcher.run(
            variant, blocks, seconds, parameters, *points, out, np.int64(out.strides[0] // out.itemsize)
        )


def _fills_its_blocks(lines: int, nodes: int) -> bool:
    return round_up(lines, SIDE) * round_up(nodes, SIDE) <= _MOST_OVERHANG * lines * nodes


def reduce(
    launcher: Launcher,
    program: Program,
    operands: Operands,
    visits: Visits,
    shifted: bool,
    moments: bool,
    line: int,
    room: int,
) -> Partial:
    """``room`` is the bytes that shares of the sums may take."""
    xp, dtype, functions = launcher.device.cupy, program.dtype, _functions(program)
    parameters, rows, samples, values, *labels = operands
    columns, labelled = values.shape[1], labels[0] is not None
    sums = moment_count(program.formula.metrics[0].width, columns) if moments else columns
    lines = bool(line) and not functions and _fills_its_blocks(len(rows) // line, line)
    variant = variants.reduce(program, columns, shifted, moments, labelled, lines)
    chunks = -(-columns // functions.COLUMNS) if functions else variants.reduce_chunks(variant, columns, sums)

    seconds = BLOCK * visits.longest * _pair_seconds(launcher.card, program, sums / chunks)
    most = min(visits.longest / _LEAST_SAMPLES, room / ((sums + shifted) * len(rows) * dtype.itemsize))
    shares = launcher.shares(visits.full_blocks * chunks, seconds, most)
    blocks, seconds = variants.reduce_blocks(variant, len(rows), line) * chunks * shares, seconds / shares
    parts = xp.empty((shares, sums, len(rows)), dtype)
    shifts = xp.empty((shares, len(rows)), dtype) if shifted else None

    if functions:  # a formula with a function has no log form and no moments; Numba has no null arrays
        assert not shifted and not moments
        labels = [xp.empty(1, np.int32) if array is None else array for array in labels]
        tables = [
            xp.empty(1, np.int64) if array is None or not array.size else array for array in visits.tables
        ]
        arguments = parameters, rows, samples, values, np.int32(labelled), *labels, *tables, parts
        functions.run(launcher, functions.reduce_source, program, blocks, seconds, *arguments)
    else:
        points = rows, np.int64(len(rows)), samples, np.int64(len(samples)), values, np.int32(columns)
        plan = *labels, *visits.tables, np.int32(chunks), np.int32(shares)
        last = [np.int64(line)] * (variant.name == "reduce")
        launcher.run(variant, blocks, seconds, parameters, *points, *plan, parts, shifts, *last)
    return launcher.merged(parts, shifts)


def outer(
    launcher: Launcher,
    program: Program,
    operands: Operands,
    shape: tuple[int, ...],
    layout: Array,
    runs: Runs,
    room: int,
) -> Array:
    """``layout`` is ``shape`` and then a box's, on the device. ``room`` is the bytes that shares may take."""
    parameters, nodes, samples, values, *_ = operands
    boxes, columns, size = len(runs.offsets) - 1, values.shape[1], math.prod(shape)
    variant, visits = variants.outer(program, len(shape), columns), Visits.of(0, 0, runs)
    chunks = -(-columns // variant["COLUMNS"])
    each = BLOCK * (BLOCK * 1.25 * variant["COLUMNS"] + len(shape) * variants.pair_instructions(program))
    seconds = launcher.card.seconds(visits.longest * each, program.dtype)
    most = min(visits.longest / _LEAST_SAMPLES, room / (columns * size * program.dtype.itemsize))
    shares = launcher.shares(visits.full_blocks * chunks, seconds, most)
    parts = launcher.device.cupy.empty((shares, columns, size), program.dtype)
    given = parameters, layout, np.int64(boxes), nodes, samples, values, np.int32(columns), *visits.tables
    blocks = boxes * chunks * shares
    launcher.run(variant, blocks, seconds / shares, *given, np.int32(chunks), np.int32(shares), parts)
    return launcher.merged(parts).sums.reshape(columns, *shape)
