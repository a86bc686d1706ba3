"""Kernels that users write as a Python function of two points."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np

from gpukern.kernels.base import Kernel, number_argument
from gpukern.kernels.formula import Form, Metric, Tracer
from gpukern.kernels.traits import Traits


class CustomKernel(Kernel):
    """A user's function with its parameters bound."""

    _function: Callable[..., float]

    def __init__(self, function: Callable[..., float], /, **parameters: float) -> None:
        try:
            bound = inspect.signature(function).bind(None, None, **parameters)
        except TypeError as error:
            raise TypeError(f"{function.__name__}: {error}") from None
        bound.apply_defaults()
        numbers = {name: number_argument(name, value) for name, value in list(bound.arguments.items())[2:]}
        self.__dict__.update({name: value for name, value in numbers.items() if not hasattr(Kernel, name)})
        self.__dict__.update(_arguments=numbers, _function=function)

    def _rebuild(self, arguments: dict[str, Any]) -> Self:
        return type(self)(self._function, **arguments)

    def _rehearse(self, point: np.ndarray) -> None:
        """Call the function once as plain Python: compiled code would not check its indices."""
        name, given = self._function.__name__, np.array([point, point + 1], np.float64)
        x, y = pair = given.copy()
        try:
            value = self._function(x, y, *self._arguments.values())
        except IndexError as error:
            raise ValueError(f"{name} does not fit points with {len(x)} axes: {error}") from None
        except (ArithmeticError, ValueError):  # these two points need not be in its domain
            return
        if not isinstance(value, Real | np.bool_):
            raise TypeError(f"{name} must return one real number, not {value!r}")
        if (pair != given).any():
            raise ValueError(f"{name} must not change its points")

    def is_bare(self) -> bool:
        return False

    def traits(self, dim: int) -> Traits:
        return Traits(dim, holds_code=True)

    def to_formula(self, tracer: Tracer) -> Form:
        self._rehearse(tracer.example[0])
        first = len(tracer.parameters)
        for value in self._arguments.values():
            tracer.parameter(value)
        slots = tuple(range(first, len(tracer.parameters)))
        return Form(tracer.metric(Metric("function", tracer.dim, self._function, slots)))

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and other._function is self._function  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self._function, *self._arguments.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle finds a function by its name, which a decorated one has given to its maker."""
        function = self._function
        maker: Any = getattr(sys.modules.get(function.__module__), function.__qualname__, None)
        if getattr(maker, "__wrapped__", None) is function:
            return functools.partial(maker, **self._arguments), ()
        return functools.partial(type(self), function, **self._arguments), ()

    def __repr__(self) -> str:
        return self._function.__name__ + super().__repr__().removeprefix("CustomKernel")


def python_functions(kernel: Kernel | None) -> list[Callable[..., float]]:
    """The users' functions in a kernel."""
    parts = () if kernel is None else (kernel, *kernel.get_params().values())
    return [part._function for part in parts if isinstance(part, CustomKernel)]  # noqa: SLF001


def custom_kernel(function: Callable[..., float]) -> Callable[..., Kernel]:
    """Turn ``def f(x, y, a)`` into a maker of kernels: ``f(a=2.0)`` is one.

    ``x`` and ``y`` are one point each, indexed by axis, in the working type and not centred. The
    parameters are numbers. The body may use what Numba compiles for both the CPU and the GPU:
    arithmetic, loops, ``len`` and the ``math`` module.
    """
    if not inspect.isfunction(function):
        raise TypeError(f"custom_kernel takes a plain Python function, not {function!r}")
    signature = inspect.signature(function)
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    if len(signature.parameters) < 2 or any(p.kind is not plain for p in signature.parameters.values()):
        raise TypeError(f"{function.__name__}{signature} must take two points, then plain named parameters")

    @functools.wraps(function)
    def make(**parameters: float) -> Kernel:
        return CustomKernel(function, **parameters)

    return make
