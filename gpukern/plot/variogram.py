"""The variogram: how much values differ at each distance, beside what a fitted kriging model expects."""

from typing import Any

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.io.names import target_index
from gpukern.kernels.base import Kernel, finite_number
from gpukern.plot.canvas import PLAIN, label, panels, stride
from gpukern.sizes import some_rows

#: Up to this many samples every pair counts. Of more, this many pairs are drawn.
_ALL_PAIRS_UP_TO, _PAIRS = 600, 100_000
#: Bins of distance, the fewest pairs in one that is shown, and the most for which the model is evaluated.
_BINS, _FEWEST, _MODELLED = 20, 10, 400
#: Degrees to either side of ``angle`` within which a pair counts.
_SECTOR = 22.5


def _pairs(points: np.ndarray, longest: float) -> tuple[np.ndarray, np.ndarray]:
    """Random pairs would nearly all be far apart, so each scale of distance is aimed at equally often."""
    from scipy.spatial import cKDTree

    if len(points) <= _ALL_PAIRS_UP_TO:
        first, second = np.triu_indices(len(points), 1)
        return first, second
    tree, rng = cKDTree(points, balanced_tree=False), np.random.default_rng(0)
    spacing = np.median(tree.query(points[some_rows(len(points), 1000)], 2)[0][:, 1])
    lengths = np.geomspace(max(spacing, 1e-5 * longest), longest, _PAIRS)
    first, steps = rng.integers(len(points), size=_PAIRS), rng.normal(size=(_PAIRS, points.shape[1]))
    return first, tree.query(points[first] + steps * (lengths / np.linalg.norm(steps, axis=1))[:, None])[1]


def _expected(kernel: Kernel, a: np.ndarray, b: np.ndarray) -> float:
    both = np.vstack([a[:: stride(len(a), _MODELLED)], b[:: stride(len(b), _MODELLED)]])
    K = kernel_matrix(kernel, both, both, backend="numpy")
    return float(K.diagonal().mean() - K.diagonal(len(both) // 2).mean())


def variogram(model: Any, *, angle: float | None = None, target: int | str = 0, ax: Any = None) -> Any:
    """Draw half the mean squared difference of a fitted `Kriging`'s samples, less their trend, by distance.

    The line is what its kernel and noise expect of the same pairs. ``angle``, in degrees anticlockwise from
    the first axis, keeps only the pairs that lie along that direction.
    """
    if not hasattr(model, "trend_"):
        raise TypeError(f"model must be a fitted Kriging, not {model!r}")
    points, table = model.samples_.astype(np.float64), model.targets_.reshape(len(model.targets_), -1)
    names = list(getattr(model, "target_names_", ["value"] * table.shape[1]))
    column = target_index(target, names)
    kernel = model.kernel_[column] if isinstance(model.kernel_, tuple) else model.kernel_
    slopes = np.atleast_2d(model.trend_)[column, 1:]
    values = table[:, column] - model.space.placed(np, points)[:, : len(slopes)] @ slopes
    space = model.space.unprojected()
    if angle is not None and space.geometry is not None:
        raise ValueError(
            f"angle={angle!r} is a direction in the plane, and the model is in {space.geometry!r}"
        )
    points, kernel = space.placed(np, points), space.covariance(kernel)
    noise = model.sample_noise().reshape(table.shape)[:, column]
    points, values, noise = (array[np.isfinite(noise)] for array in (points, values, noise))

    longest = float(np.linalg.norm(np.ptp(points, axis=0))) / 2
    first, second = _pairs(points, longest) if longest else np.zeros((2, 0), int)
    steps = points[second] - points[first]
    distances = np.linalg.norm(steps, axis=1)
    wanted = (distances > 0) & (distances <= longest)
    if angle is not None:
        if points.shape[1] < 2:
            raise ValueError(f"angle={angle!r} is a direction on two axes, but the samples have 1")
        turn = np.radians(finite_number("angle", angle))
        wanted &= np.abs(steps[:, :2] @ [np.cos(turn), np.sin(turn)]) >= distances * np.cos(
            np.radians(_SECTOR)
        )
    if wanted.sum() < _FEWEST:
        raise ValueError(f"a variogram needs {_FEWEST} pairs within half the extent, but has {wanted.sum()}")
    first, second, distances = first[wanted], second[wanted], distances[wanted]
    edges = np.geomspace(np.quantile(distances, 0.002), longest, _BINS + 1)[1:-1]
    bins = np.searchsorted(edges, distances)
    counts, rows = np.bincount(bins), []
    for number in np.flatnonzero(counts >= min(_FEWEST, counts.max())):
        i, j = first[bins == number], second[bins == number]
        expected = _expected(kernel, points[i], points[j]) + np.mean(noise[i] + noise[j]) / 2
        rows.append((distances[bins == number].mean(), np.mean((values[i] - values[j]) ** 2) / 2, expected))

    (ax,) = panels(ax)
    distance, observed, expected = np.array(rows).T
    along = "" if angle is None else f", along {angle:g}°"
    (dots,) = ax.plot(distance, observed, "o", markersize=5, label=f"samples{along}")
    ax.plot(distance, expected, color=dots.get_color(), label=f"model{along}")
    ax.set(xscale="log", yscale="log" if observed.any() else "linear")
    ax.legend()
    label(ax, "distance", "semivariance")
    ax.set_title(f"Variogram of {names[column]}", **PLAIN)
    return ax
