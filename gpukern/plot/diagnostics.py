"""Pictures for judging a fit: residuals, the bandwidth search, a kernel matrix."""

from typing import Any

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.kernels.base import Kernel
from gpukern.models.grids.regressor import GridRegressor
from gpukern.plot.canvas import label, map_of, panels, stride, values_for
from gpukern.sizes import some_rows

_MOST_RESIDUALS = 20_000


def residuals(
    model: GridRegressor, X: Any, y: Any, *, target: int | str = 0, crs: Any = None, ax: Any = None
) -> Any:
    """Draw observed minus predicted against predicted. The title has the RMSE of every row that has one."""
    mapped = map_of(model)
    targets, column = mapped.legend.column_names, mapped.column(target)
    observed = values_for(model, y, targets, column)
    predicted = np.asarray(model.predict(X, crs=crs))
    predicted = predicted.reshape(len(predicted), -1)[:, column]
    if len(predicted) != len(observed):
        raise ValueError(f"X has {len(predicted)} rows but y has {len(observed)}")
    errors = observed - predicted
    known = errors[np.isfinite(errors)]
    rows = some_rows(len(errors), _MOST_RESIDUALS)
    (ax,) = panels(ax)
    many = len(rows) > 1000
    ax.plot(
        predicted[rows], errors[rows], ".", markersize=3 if many else 7, alpha=0.35 if many else 0.8, mew=0
    )
    ax.axhline(0, color="black", linewidth=0.8)
    label(ax, f"predicted {targets[column]}", "observed − predicted")
    if known.size:
        ax.set_title(f"RMSE {np.sqrt(np.mean(known**2)):.4g} over {known.size:,} rows")
    return ax


def matrix(
    kernel: Kernel, X: Any, Y: Any = None, *, cmap: Any = "viridis", geometry: Any = None, ax: Any = None
) -> Any:
    """Draw the kernel matrix of `X` and `Y`. Of a large one, only the rows and columns shown are computed."""
    left, right = X, X if Y is None else Y
    down, across = stride(len(left)), stride(len(right))
    values = kernel_matrix(kernel, left[::down], right[::across], geometry=geometry)
    (ax,) = panels(ax)
    extent = (-across / 2, (values.shape[1] - 0.5) * across, (values.shape[0] - 0.5) * down, -down / 2)
    picture = ax.imshow(values, extent=extent, cmap=cmap, aspect="equal" if Y is None else "auto")
    ax.figure.colorbar(picture, ax=ax, label="kernel value")
    label(ax, "row of X" if Y is None else "row of Y", "row of X")
    return ax


def tuning(selection: Any, *, ax: Any = None) -> Any:
    """Draw the error curve that `select_bandwidth` searched, with its choice marked."""
    (ax,) = panels(ax)
    bandwidths, errors, scanned = selection.curve
    widths = np.exp(np.log(bandwidths).mean(axis=1))
    ax.plot(widths[scanned], errors[scanned], "o-", markersize=4, label="scan")
    if not scanned.all():
        ax.plot(widths[~scanned], errors[~scanned], ".", color="0.55", label="refinement")
    chosen = ", ".join(f"{width:.3g}" for width in selection.bandwidth)
    best = np.exp(np.log(selection.bandwidth).mean())
    ax.plot(best, selection.error, "*", color="C3", markersize=14, label=f"chosen: {chosen}")
    ax.set_xscale("log")
    if errors.min() > 0 and errors.max() > 10 * errors.min():
        ax.set_yscale("log")
    ax.legend()
    several = " (geometric mean over axes)" * (bandwidths.shape[1] > 1)
    label(ax, f"bandwidth{several}", f"held-out squared error ({selection.cv})")
    return ax
