"""The public functions: they check arguments once, choose a method, and finish the result."""

from gpukern.operations.estimates import far_from_samples, held_out_smooth, local_linear, log_kernel_sum
from gpukern.operations.lookup import look_up
from gpukern.operations.matrices import KernelRows, kernel_matrix, sqdist, tiles
from gpukern.operations.planning import Plan, plan
from gpukern.operations.sums import kernel_sum, smooth

__all__ = [
    "KernelRows",
    "Plan",
    "far_from_samples",
    "held_out_smooth",
    "kernel_matrix",
    "kernel_sum",
    "local_linear",
    "log_kernel_sum",
    "look_up",
    "plan",
    "smooth",
    "sqdist",
    "tiles",
]
