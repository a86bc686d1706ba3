"""Which variant of which kernel serves a call, and roughly what it costs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.backends.cuda.source import Variant
from gpukern.backends.protocol import BLOCK, LARGEST_PATCH, SIDE, Program, moment_count
from gpukern.backends.tree import FAN, LEAF

#: Registers, of a thread's 255, that its rows and their sums may take. The rest go to the sample in hand
#: and to temporaries. `tools.sass` shows no spill at this figure, and at least two blocks a processor.
_REGISTERS = 96
#: Rows and sums that take no more than this leave a thread within 64 registers: half occupancy.
_LIGHT_REGISTERS = 28
#: From this many features on, points go through panels, whose loads are shared by 16 pairs and not by 2.
_PANEL_FEATURES = 25
#: Shared memory for one stage of samples: small enough for several blocks on any processor.
_STAGE_BYTES = 12 << 10
#: Terms that a thread adds between two folds of a sum.
_TERMS = 64

#: The side, in lattice points, of the cells by which `scatter` sorts samples.
CELL = 8
#: A block's tile of a lattice, (z, y, x). It also visits samples a footprint away, so near-cubes waste least.
_LATTICE_TILES = {1: (1, 1, 128), 2: (1, 16, 16), 3: (8, 8, 8)}

#: What one pass of `krige` over a patch gives: means, and entries of L⁻¹ k. Both cover the usual patch.
KRIGE_COLUMNS, KRIGE_SPAN = 8, 128


def _words(dtype: np.dtype) -> int:
    return dtype.itemsize // 4


def _threads(threads: int, registers: int = 256) -> dict[str, Any]:
    """Blocks of so many threads, each of which may take so many of a processor's 65,536 registers."""
    return {"THREADS": threads, "RESIDENT": 65536 // (threads * registers)}


def _panel_threads(program: Program, plain: bool) -> dict[str, int]:
    light = plain and program.dtype == np.float32 and len(program.formula.metrics) == 1
    return _threads(256, 128 if light else 256)


def pair_instructions(program: Program) -> int:
    """An upper estimate of the arithmetic in one value of the kernel."""
    special = 8 if program.dtype == np.float32 else 30  # an issue slot's worth, or a polynomial
    steps = program.formula.steps
    return 2 * program.features + sum(
        special if s.operation in ("decay", "sqrt", "div", "log2", "tanh") else 1 for s in steps
    )


@functools.lru_cache(256)
def fill(program: Program) -> Variant:
    if program.features >= _PANEL_FEATURES:
        threads = _panel_threads(program, True)
        return Variant.of("fill_wide", program.dtype, program, **threads, UNROLL=8 // _words(program.dtype))
    samples = 4 if program.features * _words(program.dtype) <= 12 else 2
    return Variant.of("fill", program.dtype, program, **_threads(128), SAMPLES=samples, UNROLL=samples // 2)


def fill_width(variant: Variant) -> int:
    """The columns of the matrix that one block writes."""
    return 32 * variant["SAMPLES"] if variant.name == "fill" else BLOCK


@functools.lru_cache(256)
def reduce(
    program: Program, columns: int, shifted: bool, moments: bool, labels: bool, lines: bool = False
) -> Variant:
    """``lines`` says that the rows are whole lines of a grid. LINES says if the variant uses that."""
    dtype, words = program.dtype, _words(program.dtype)
    options = {"SHIFTED": shifted, "MOMENTS": moments, "LABELS": labels}
    # Columns come in chunks of a power of two, so that few variants serve every number of them.
    chunk = min(1 << (columns - 1).bit_length(), (4 if moments else 16) // words)
    sums = moment_count(program.formula.metrics[0].width, chunk) if moments else chunk
    row = (program.features + 2 * sums + 2 * shifted) * words + labels
    if program.features >= _PANEL_FEATURES or row > _REGISTERS:
        owned = 1 if moments or columns <= 16 else 4 // words
        block = _panel_threads(program, owned == 1 and not moments)
        return Variant.of("reduce_wide", dtype, program, **block, OWNED=owned, UNROLL=8 // words, **options)
    # Of a thread's 8 nodes, the features amount to those of 3 points at most.
    lines = lines and not any(options.values()) and (3 * program.features + 16 * sums) * words <= _REGISTERS
    rows = 8 if lines else next(rows for rows in (4, 2, 1) if rows * row <= _REGISTERS)
    threads, record = 128, -(-(program.features + chunk) * dtype.itemsize // 16) * 16
    stage = min(_TERMS * threads * rows // BLOCK, 1 << (_STAGE_BYTES // record).bit_length() - 1)
    # Enough pairs in one turn of the loop to hide its counter and branch, and no more.
    body = rows * (pair_instructions(program) + sums)
    unroll = 8 if body <= 80 else 4 if lines and body <= 200 else 2 if body <= 200 else 1
    light = words == 1 and unroll == 8 and not (shifted or moments) and rows * row <= _LIGHT_REGISTERS
    return Variant.of(
        "reduce",
        dtype,
        program,
        **_threads(threads, 64 if light else 256),
        ROWS=rows,
        LINES=lines,
        SIDE=SIDE,
        COLUMNS=chunk,
        STAGE=stage,
        UNROLL=unroll,
        **options,
    )


def reduce_blocks(variant: Variant, rows: int, line: int) -> int:
    """How many blocks share out the rows."""
    if variant.name == "reduce" and variant["LINES"]:
        return -(-(rows // line) // SIDE) * -(-line // SIDE)
    return -(-rows // BLOCK)


def reduce_chunks(variant: Variant, columns: int, sums: int) -> int:
    """How many blocks share the sums of the same rows and samples."""
    return (
        -(-columns // variant["COLUMNS"]) if variant.name == "reduce" else -(-sums // (16 * variant["OWNED"]))
    )


def outer(program: Program, dim: int, columns: int) -> Variant:
    """``program`` is the kernel along one axis."""
    words = _words(program.dtype)
    sizes = {"DIM": dim, "COLUMNS": min(columns, 2), "UNROLL": 8 // words**2}
    return Variant.of(
        "outer", program.dtype, program, **_threads(256, 128 if words == 1 and dim <= 3 else 256), **sizes
    )


def merge(dtype: np.dtype) -> Variant:
    return Variant.of("merge", dtype, THREADS=128, LANES=32)


def matmul(dtype: np.dtype) -> Variant:
    return Variant.of("matmul", dtype, **_threads(128, 128 * _words(dtype)), UNROLL=16 // _words(dtype) ** 2)


def pack(given: np.dtype, dtype: np.dtype) -> Variant:
    return Variant.of("pack", dtype, THREADS=256, given=given)


def look_up(given: np.dtype, dtype: np.dtype, dim: int) -> Variant:
    return Variant.of("look_up", dtype, THREADS=128, given=given, DIM=dim)


def cells(dim: int) -> Variant:
    return Variant.of("cells", np.dtype(np.float64), THREADS=256, DIM=dim, CELL=CELL)


def scatter(
    dtype: np.dtype, dim: int, columns: int, terms: int = 0, pole: tuple[int, bool] = (0, False)
) -> Variant:
    """``terms`` are those of a radial stencil's polynomial, and ``pole`` is its own."""
    z, y, x = _LATTICE_TILES[dim]
    return Variant.of(
        "scatter",
        dtype,
        **_threads(z * y * x // 4, 128 * _words(dtype)),
        DIM=dim,
        CELL=CELL,
        TILE_Z=z,
        TILE_Y=y,
        TILE_X=x,
        COLUMNS=2 if columns <= 2 else 4,
        STAGE=_TERMS // 2 if dim == 1 else _TERMS,
        UNROLL=1 if terms else 4,
        TERMS=terms,
        POLE=pole[0],
        FRACTION=pole[1],
    )


def gather(dtype: np.dtype, dim: int) -> Variant:
    return Variant.of("gather", dtype, **_threads(128, 64 * _words(dtype)), DIM=dim, COLUMNS=2, UNROLL=2)


def factor(program: Program) -> Variant:
    return Variant.of("factor", program.dtype, program, **_threads(128), LARGEST=LARGEST_PATCH)


def krige(program: Program, variance: bool) -> Variant:
    sizes = {"COLUMNS": KRIGE_COLUMNS, "SPAN": KRIGE_SPAN, "UNROLL": 4}
    return Variant.of("krige", program.dtype, program, **_threads(256), **sizes, VARIANCE=variance)


def carry(dtype: np.dtype, last: bool) -> Variant:
    """``last``: the axis that is carried is the array's last."""
    unroll = 16 // _words(dtype) ** 2
    return Variant.of("carry", dtype, **_threads(128, 128 * _words(dtype)), LAST=last, UNROLL=unroll)


def curve() -> Variant:
    return Variant.of("curve", np.dtype(np.float64), THREADS=256)


def boxes(dim: int, together: bool) -> Variant:
    """``together``: a block's threads share one box."""
    return Variant.of("boxes", np.dtype(np.float64), THREADS=64, TEAM=64 if together else 1, DIM=dim, FAN=FAN)


def search(dim: int, squared: bool, labels: bool) -> Variant:
    options: dict[str, Any] = {"DIM": dim, "LEAF": LEAF, "FAN": FAN, "SQUARED": squared, "LABELS": labels}
    return Variant.of("search", np.dtype(np.float64), **_threads(64), **options)


def nearest(dim: int) -> Variant:
    options: dict[str, Any] = {"DIM": dim, "LEAF": LEAF, "FAN": FAN, "SQUARED": True}
    return Variant.of("nearest", np.dtype(np.float64), **_threads(64, 128), **options)


def sift(dtype: np.dtype) -> Variant:
    return Variant.of("sift", dtype, **_threads(64, 128))


def cover(dim: int) -> Variant:
    return Variant.of("cover", np.dtype(np.float64), **_threads(128, 64), DIM=dim)


def distinct() -> Variant:
    return Variant.of("distinct", np.dtype(np.float64), THREADS=64)


def totals() -> Variant:
    return Variant.of("totals", np.dtype(np.float64), THREADS=128)
