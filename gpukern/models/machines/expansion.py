"""Functions in a kernel's Hilbert space."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar, Unpack

import numpy as np

from gpukern.functions import kernel_sum
from gpukern.geometry.coordinates import plain_numbers
from gpukern.geometry.grid import Grid, as_plain_grid
from gpukern.geometry.spaces import Geometry, length_units, measured_in
from gpukern.io.archive import FilePath
from gpukern.kernels.base import Kernel, finite_number, require_kernel, restated
from gpukern.models import storage
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT64, Call, Settings, as_floats, on_host
from gpukern.operations.matrices import KernelRows


class KernelExpansion:
    """The function f = Σ aᵢ k(xᵢ, ·), for ``centres`` x (N, d) and ``coefficients`` a, (N,) or (N, C).

    With C columns it is C functions on the same centres. Expansions of one kernel add, subtract and scale.
    """

    __array_ufunc__: ClassVar[None] = None  # so that np.float64(2) * f reaches __rmul__

    def __init__(
        self, kernel: Kernel, centres: Any, coefficients: Any, geometry: Geometry | None = None
    ) -> None:
        with Call((), geometry=geometry) as call:
            centres = call.samples(on_host("centres", centres), "centres")
            checked = call.per_sample("coefficients", on_host("coefficients", coefficients), len(centres))
        #: What the centres' axes are counted in, if they came as times or quantities.
        self.units, self.geometry, dim = call.units or (), call.geometry, centres.shape[1]
        self.kernel = restated(require_kernel("kernel", kernel), length_units(geometry, self.units, dim))
        measured_in(self.geometry, self.kernel, dim).bandwidths(dim)
        self.centres, self.coefficients = as_floats(centres).copy(), as_floats(checked.array).copy()

    def __call__(
        self, points: Any, *, method: str = "auto", tol: float | None = None, **settings: Unpack[Settings]
    ) -> Any:
        """f at ``points``, (M, d) or a `Grid`. The keywords and the result's shape are `kernel_sum`'s."""
        if settings.setdefault("geometry", self.geometry) != self.geometry:
            raise ValueError(f"geometry is {settings['geometry']!r}, but the function's is {self.geometry!r}")
        if isinstance(points, Grid):
            points = as_plain_grid(points, self.units)
        else:
            points = plain_numbers("points", points, self.units)[0]
        return kernel_sum(
            self.kernel, points, self.centres, self.coefficients, method=method, tol=tol, **settings
        )

    def _with(self, centres: np.ndarray, coefficients: np.ndarray) -> KernelExpansion:
        other = KernelExpansion(self.kernel, centres, coefficients, self.geometry)
        other.units = self.units
        return other

    def inner(self, other: KernelExpansion, **settings: Unpack[Settings]) -> Any:
        """⟨f, g⟩ = Σ aᵢ bⱼ k(xᵢ, yⱼ): a number, or one for each column of f with each column of g."""
        self._require_same_space(other)
        return self.coefficients.T @ other(self.centres, **_precisely(settings))

    def norm(self, **settings: Unpack[Settings]) -> Any:
        """√⟨f, f⟩, for each column. An indefinite kernel can make ⟨f, f⟩ negative, which is refused."""
        a = self.coefficients.astype(np.float64)
        squared = (a * self(self.centres, **_precisely(settings))).sum(axis=0)
        if np.any(squared < 0):
            # No entry of a positive semi-definite matrix exceeds the diagonal's largest.
            rows = KernelRows(self.kernel, self.centres, **_precisely(settings) | {"geometry": self.geometry})
            rounding = DEFAULT_TOL[rows.dtype] * np.abs(rows.diagonal()).max() * np.abs(a).sum(axis=0) ** 2
            if np.any(squared < -rounding):
                raise ValueError(
                    f"⟨f, f⟩ is {np.min(squared):.3g}: {self.kernel!r} is not positive semi-definite, "
                    "so it defines no norm"
                )
        return np.sqrt(np.maximum(squared, 0))

    def _require_same_space(self, other: Any) -> None:
        if not isinstance(other, KernelExpansion):
            raise TypeError(f"other must be a KernelExpansion, not {other!r}")
        own, others = ((f.kernel, f.centres.shape[1], f.units, f.geometry) for f in (self, other))
        if own != others:
            raise ValueError(
                f"{self!r} and {other!r} are in different spaces: kernel and axes must match, "
                "as must any units and geometry"
            )

    def __add__(self, other: KernelExpansion) -> KernelExpansion:
        if not isinstance(other, KernelExpansion):
            return NotImplemented
        self._require_same_space(other)
        a, b = self.coefficients, other.coefficients
        if a.shape[1:] != b.shape[1:]:
            raise ValueError(f"mismatched columns: the coefficients have shapes {a.shape} and {b.shape}")
        return self._with(np.vstack([self.centres, other.centres]), np.concatenate([a, b]))

    def __mul__(self, factor: float) -> KernelExpansion:
        if not isinstance(factor, Real):
            return NotImplemented
        return self._with(self.centres, finite_number("factor", factor) * self.coefficients)

    __rmul__ = __mul__

    def __neg__(self) -> KernelExpansion:
        return -1.0 * self

    def __sub__(self, other: KernelExpansion) -> KernelExpansion:
        return self + -other if isinstance(other, KernelExpansion) else NotImplemented

    def __repr__(self) -> str:
        count, dim = self.centres.shape
        columns = "".join(f", {width} columns" for width in self.coefficients.shape[1:])
        return f"<KernelExpansion of {self.kernel!r}: {count:,} centres in {dim}-D{columns}>"

    def save(self, path: FilePath) -> None:
        """Write the function to one ``.npz`` file, atomically. `gpukern.load` reads it."""
        storage.save(self, path)

    def __gpukern_state__(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def __gpukern_from_state__(cls, state: dict[str, Any]) -> KernelExpansion:
        function = cls(state["kernel"], state["centres"], state["coefficients"], state.get("geometry"))
        function.units = state.get("units", ())
        return function


def _precisely(settings: Settings) -> Settings:
    """Inner products cancel, so they are taken in float64 unless another type is asked for."""
    return settings | {"dtype": FLOAT64} if settings.get("dtype") is None else settings
