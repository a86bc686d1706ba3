"""Pictures for judging a fit: residuals, the bandwidth search, a kernel matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.io.maps import Map
from gpukern.kernels.base import Kernel
from gpukern.maps.steps.marks import training_share
from gpukern.plot.canvas import label, map_of, panels, points_for, stride, values_for
from gpukern.sizes import some_rows

if TYPE_CHECKING:
    from gpukern.models.grids.regressor import GridRegressor

_MOST_RESIDUALS = 20_000


def residuals(
    model: GridRegressor,
    X: Any = None,
    y: Any = None,
    *,
    target: int | str = 0,
    crs: Any = None,
    ax: Any = None,
) -> Any:
    """Draw observed minus predicted against predicted, at samples that the model was not fitted to.

    Those are the rows given, if they are new to it. With none, or with its own training rows, they are the
    samples that its fit held out.
    """
    mapped = map_of(model)
    column, error = mapped.column(target), model.held_out_
    name, variable = mapped.legend.column_names[column], column // mapped.legend.maps_of_each
    is_training = X is None or _training_share(model, mapped, X, y, crs) > 0.5
    if is_training and error is not None and error.residuals:
        predicted, errors = map(np.array, error.residuals[variable])
        name, title = mapped.legend.variables[variable], f"Held-out RMSE {error.rmse[variable]:.4g}"
    elif X is None:
        raise ValueError(
            "this model has kept no held-out residuals: give samples, or build it with `assess=True`"
        )
    else:
        observed, predicted = (
            values_for(model, y, mapped.legend.column_names, column),
            np.asarray(model.predict(X, crs=crs)),
        )
        predicted = predicted.reshape(len(predicted), -1)[:, column]
        if len(predicted) != len(observed):
            raise ValueError(f"X has {len(predicted)} rows but y has {len(observed)}")
        errors = observed - predicted
        known, rows_are = (
            errors[np.isfinite(errors)],
            "training rows, which flatter it" if is_training else "rows",
        )
        title = f"RMSE {np.sqrt(np.mean(known**2)):.4g} over {known.size:,} {rows_are}" if known.size else ""
    rows = some_rows(len(errors), _MOST_RESIDUALS)
    (ax,) = panels(ax)
    many = len(rows) > 1000
    ax.plot(
        predicted[rows], errors[rows], ".", markersize=3 if many else 7, alpha=0.35 if many else 0.8, mew=0
    )
    ax.axhline(0, color="black", linewidth=0.8)
    label(ax, f"predicted {name}", "observed − predicted")
    ax.set_title(title)
    return ax


def _training_share(model: GridRegressor, mapped: Map, X: Any, y: Any, crs: Any) -> float:
    """A row is known by all its values, so one target of several cannot be told, and is taken for new."""
    legend = mapped.legend
    if legend.columns > 1 and (np.ndim(y) == 1 or np.shape(y)[1] != legend.columns):
        return 0.0
    points = points_for(model, X, legend.axis_names, crs)
    values = np.column_stack([values_for(model, y, legend.column_names, c) for c in range(legend.columns)])
    return (
        training_share(model.marks_, model.n_samples_, points, values) if len(points) == len(values) else 0.0
    )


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
