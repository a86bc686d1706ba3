"""Which of a grid model's fits stay on the GPU that holds their arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpukern.backends import is_device_array
from gpukern.backends.protocol import Array
from gpukern.kernels.base import Kernel
from gpukern.models.maps.placement import PLACING
from gpukern.models.residence import fitted_in_place


def _can_stay(model: Any, X: Any) -> bool:
    """Gaps, placing, effective sizes and a kernel that works in the unit box are prepared on the host."""
    if model.missing != "raise" or any(getattr(model, name) is not None for name in PLACING):
        return False
    in_unit_box = (
        model.normalize
        and isinstance(model.kernel, Kernel)
        and not model.kernel.traits(X.shape[-1]).stretches
    )
    return not (model.effective_size or in_unit_box)


def fitted_on_device(
    model: Any, X: Any, y: Any, weights: Any, fit: Callable[[Array, Array, Array], None]
) -> bool:
    """`fitted_in_place`, if the model's parameters allow it."""
    on_device = is_device_array(X) and X.ndim == 2
    return on_device and _can_stay(model, X) and fitted_in_place(model, X, y, weights, fit)
