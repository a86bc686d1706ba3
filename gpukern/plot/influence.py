"""The kernel weights between one point and the nodes of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.functions import kernel_matrix
from gpukern.geometry.coordinates import plain_numbers
from gpukern.geometry.spaces import measured_in
from gpukern.io.compass import map_axes
from gpukern.kernels.base import Kernel
from gpukern.plot.canvas import PIXELS, label, map_of, panels, stride
from gpukern.plot.dates import date_axis, on_page

if TYPE_CHECKING:
    from gpukern.models.grids.regressor import GridRegressor

_MESH = 30  # lines of the mesh across the grid, and as many again across the hill itself
_HILL_BANDWIDTHS = 4


def point_for(model: GridRegressor, x: Any) -> np.ndarray:
    """One point as numbers in the grid's units. Along an axis of times it may be a date."""
    rows = [list(x)] if isinstance(x, list | tuple) and not isinstance(x[0] if x else 0, list | tuple) else x
    return np.asarray(plain_numbers("x", rows, model.grid_.units)[0], np.float64).ravel()


def weights(model: GridRegressor, x: Any, *, ax: Any = None) -> Any:
    """Draw `model.node_weights(x)` against node index, from 0 with the last axis fastest."""
    map_of(model)
    flat = np.asarray(model.node_weights(point_for(model, x))).ravel()
    (ax,) = panels(ax)
    # Each stem stands for a run of nodes and reaches their extremes, so that no peak is lost.
    starts = np.arange(0, len(flat), stride(len(flat), 2 * PIXELS))
    low, high = np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)
    ax.vlines(starts, np.minimum(low, 0), np.maximum(high, 0), linewidth=1)
    if len(flat) <= PIXELS // 2:
        ax.plot(starts, flat, "o", markersize=3)
    heaviest = int(np.argmax(flat))
    ax.set_title(f"Heaviest: node {heaviest:,}, weight {flat[heaviest]:.3g}")
    label(ax, "node index", "weight")
    return ax


def hill(
    model: GridRegressor,
    x: Any,
    *,
    gammas: Sequence[float] | None = None,
    cmap: Any = "viridis",
    ax: Any = None,
) -> Any:
    """Draw the weights of the point `x` as a surface over a grid of two inputs. `ax` must be 3-D.

    With `gammas`, in the units of the model's own kernel, there is a hill for each, side by side; `ax` and
    the result are then arrays of that many axes.
    """
    mapped = map_of(model)
    inputs, point = mapped.legend.axis_names, point_for(model, x)
    if len(inputs) != 2:
        raise ValueError(f"a hill needs a model with 2 inputs, and this has {len(inputs)}")
    if len(point) != 2 or not np.isfinite(point).all():
        raise ValueError(f"x must be one point of 2 finite coordinates, not {x!r}")
    kernels = _kernels(model, gammas)
    # A fitted kernel is restated in the data's units where it can be; new gammas never are.
    in_unit_box = model.normalize and (gammas is not None or not model.kernel_.traits(2).stretches)
    origin, scale = (np.array(model.grid_.extent)[:, 0], model.scale_) if in_unit_box else (0, np.ones(2))
    drawn = panels(ax, len(kernels), projection="3d")
    if any(panel.name != "3d" for panel in drawn):
        raise ValueError('ax must be made with projection="3d"')
    (east, north), geometry = map_axes(inputs, model.grid_.times), mapped.geometry
    for i, (panel, kernel) in enumerate(zip(drawn, kernels, strict=True)):
        widths = measured_in(geometry, kernel, 2).bandwidths(2)
        lines = [
            _mesh_lines(axis, point[a], np.inf if widths is None else widths[a] * scale[a])
            for a, axis in enumerate(model.grid_.axes)
        ]
        mesh = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
        nodes, centre = ((rows.reshape(-1, 2) - origin) / scale for rows in (mesh, point))
        heights = kernel_matrix(kernel, nodes, centre, geometry=geometry).reshape(mesh.shape[:2])
        across, up = (on_page(model.grid_, a, mesh[..., a]) for a in (east, north))
        panel.plot_surface(across, up, heights, rstride=1, cstride=1, cmap=cmap, ec="0.15", lw=0.15)
        panel.set_zlim(min(heights.min(), 0), max(heights.max(), 1))
        panel.set_box_aspect(None, zoom=0.88)  # or the labels fall off the figure
        panel.locator_params(nbins=5)
        for side, a in ((panel.xaxis, east), (panel.yaxis, north)):
            if model.grid_.times[a]:
                date_axis(side)
        label(panel, inputs[east], inputs[north])
        panel.set_zlabel("weight")
        if gammas is not None:
            panel.set_title(f"gamma = {gammas[i]:g}")
    return drawn[0] if gammas is None else np.array(drawn)


def _kernels(model: GridRegressor, gammas: Sequence[float] | None) -> list[Kernel]:
    kernel = model.kernel_
    if model.interpolator_ != "smooth":
        raise ValueError(f"a hill shows the kernel of a smooth, and this model is {model.interpolator_}")
    if kernel is None:
        raise ValueError("this model was saved without its kernel, which held Python code")
    if gammas is None:
        return [kernel]
    if not len(gammas):
        raise ValueError("gammas is empty")
    if "gamma" not in kernel.get_params():
        raise ValueError(f"gammas needs a kernel with a gamma, and the model's is {kernel!r}")
    return [kernel.replace(gamma=gamma) for gamma in gammas]


def _mesh_lines(axis: np.ndarray, centre: float, bandwidth: float) -> np.ndarray:
    """Few enough nodes to draw, closer together under the hill so that a narrow one is not stepped over."""
    low, high = np.searchsorted(axis, centre + np.array([-1, 1]) * _HILL_BANDWIDTHS * bandwidth)
    low, high = max(low - 1, 0), min(high, len(axis) - 1)
    coarse = np.linspace(0, len(axis) - 1, _MESH)
    fine = np.linspace(low, high, _MESH + 11)
    chosen = np.concatenate([coarse[(coarse < low) | (coarse > high)], fine])
    return axis[np.unique(chosen.round().astype(int))]
