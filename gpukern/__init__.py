"""Fused, tiled kernel sums and high-resolution grids, on an NVIDIA GPU or the CPU."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from gpukern.backends import BackendUnavailable
from gpukern.functions import (
    kernel_matrix,
    kernel_sum,
    log_kernel_sum,
    nearest,
    plan,
    prepare,
    smooth,
    sqdist,
)
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Periodic, Sphere
from gpukern.kernels.base import Kernel
from gpukern.kernels.custom import custom_kernel
from gpukern.kernels.dot import FeatureKernel, Linear, Polynomial, Sigmoid
from gpukern.kernels.stationary import (
    Cressman,
    Epanechnikov,
    Exponential,
    Gaussian,
    Laplacian,
    Matern,
    Spherical,
    Tricube,
    Wendland,
)
from gpukern.operations.matrices import tiles

if TYPE_CHECKING:
    from gpukern import plot as plot  # not in __all__: a star import must work without matplotlib
    from gpukern.building.build import build
    from gpukern.models.grids.checking import check, compare
    from gpukern.models.grids.regressor import GridRegressor
    from gpukern.models.kriging import Kriging
    from gpukern.models.linear import bases
    from gpukern.models.linear.bayesian import BayesianLinearRegression
    from gpukern.models.machines import features
    from gpukern.models.machines.expansion import KernelExpansion
    from gpukern.models.machines.perceptron import KernelPerceptron
    from gpukern.models.machines.ridge import KernelRidge
    from gpukern.models.machines.svc import SVC
    from gpukern.models.machines.validity import check_kernel
    from gpukern.models.smoothing.density import KernelDensity
    from gpukern.models.smoothing.regressor import KernelRegressor
    from gpukern.models.storage import load
    from gpukern.operations.operator import KernelOperator
    from gpukern.validation.bandwidth.selection import select_bandwidth

__version__ = "0.1.0"

#: Names whose modules import SciPy, scikit-learn or matplotlib, and so load on first use.
_LAZY = {
    "KernelOperator": "operations.operator",
    "build": "building.build",
    "check": "models.grids.checking",
    "compare": "models.grids.checking",
    "load": "models.storage",
    "GridRegressor": "models.grids.regressor",
    "Kriging": "models.kriging",
    "KernelRegressor": "models.smoothing.regressor",
    "KernelDensity": "models.smoothing.density",
    "BayesianLinearRegression": "models.linear.bayesian",
    "select_bandwidth": "validation.bandwidth.selection",
    "KernelExpansion": "models.machines.expansion",
    "SVC": "models.machines.svc",
    "KernelPerceptron": "models.machines.perceptron",
    "KernelRidge": "models.machines.ridge",
    "check_kernel": "models.machines.validity",
}
_LAZY_MODULES = {"plot": "plot", "bases": "models.linear.bases", "features": "models.machines.features"}

__all__ = [
    "SVC",
    "BackendUnavailable",
    "BayesianLinearRegression",
    "Cressman",
    "Epanechnikov",
    "Exponential",
    "FeatureKernel",
    "Gaussian",
    "Grid",
    "GridRegressor",
    "Kernel",
    "KernelDensity",
    "KernelExpansion",
    "KernelOperator",
    "KernelPerceptron",
    "KernelRegressor",
    "KernelRidge",
    "Kriging",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Sigmoid",
    "Sphere",
    "Spherical",
    "Tricube",
    "Wendland",
    "bases",
    "build",
    "check",
    "check_kernel",
    "compare",
    "custom_kernel",
    "features",
    "kernel_matrix",
    "kernel_sum",
    "load",
    "log_kernel_sum",
    "nearest",
    "plan",
    "prepare",
    "select_bandwidth",
    "smooth",
    "sqdist",
    "tiles",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY, *_LAZY_MODULES})
