"""What every kernel is: an immutable value that can be added, multiplied and scaled."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from gpukern.kernels.formula import Form, Tracer, decay, minimum
from gpukern.kernels.tracked import NOT_DIFFERENTIATED, is_tracked, library_of
from gpukern.kernels.traits import Traits
from gpukern.kernels.units import Units, amount_of, has_amounts, in_units, quantity_of
from gpukern.messages import warn

PerAxis = float | tuple[float, ...]
_NUMBERS = (int, float, tuple, type(None))


def finite_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return float(value)


def positive_per_axis(name: str, value: Any) -> PerAxis:
    """``value`` as a positive number, or as a tuple of them."""
    if quantity := quantity_of(value):
        warn(f"{name} is in {quantity[1]}, which is dropped: it is taken to suit the samples' unit")
        value = quantity[0]
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise TypeError(f"{name} must be a number or one number per axis, not {value!r}")
    if not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return tuple(array.astype(float).tolist()) if array.ndim else float(array)


def number_argument(name: str, value: Any) -> Any:
    """A kernel's argument that is one number. A tracked array is kept, and checked when it is used."""
    if library_of(value) is None:
        return finite_number(name, value)
    if math.prod(value.shape) != 1:
        raise TypeError(f"{name} must be one number, not an array of shape {tuple(value.shape)}")
    return value if is_tracked(value) else finite_number(name, value.item())


def angle_argument(value: Any) -> Any:
    """One number or a tuple of three. A tracked array is kept, and checked when it is used."""
    if isinstance(value, list | tuple):
        if any(map(is_tracked, value)):
            raise TypeError("angle is a sequence of tensors: stack them into one")
    elif math.prod(getattr(value, "shape", ())) == 1:
        return number_argument("angle", value)
    if len(value) != 3 or getattr(value, "ndim", 1) != 1:
        raise ValueError(f"angle must be one number, or three for a turn, a dip and a roll, not {value!r}")
    return value if is_tracked(value) else tuple(number_argument("angle", part) for part in value)


def width_argument(name: str, value: Any) -> Any:
    """A kernel's argument that is `positive_per_axis`, or a tracked array of that shape."""
    if is_tracked(value):
        if value.ndim > 1 or 0 in value.shape:
            raise TypeError(f"{name} must be a number or one number per axis, not shape {tuple(value.shape)}")
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    if any(is_tracked(part) for part in parts):
        raise TypeError(f"{name} is a sequence of tensors: stack them into one")
    if parts and all(type(part) in (int, float) and 0 < part < math.inf for part in parts):
        # Without NumPy, which `torch.compile` could not follow here.
        return tuple(float(part) for part in parts) if parts is value else float(value)
    return (length_per_axis if name == "bandwidth" else positive_per_axis)(name, value)


def length_per_axis(name: str, value: Any) -> Any:
    """As `positive_per_axis`, but each may also be a duration or a quantity, and is then an `Amount`."""
    if not has_amounts(lengths := amount_of(value)):
        return positive_per_axis(name, value)
    each = lengths if isinstance(lengths, tuple) else (lengths,)
    numbers = np.ravel(positive_per_axis(name, [getattr(length, "number", length) for length in each]))
    each = tuple(
        own if has_amounts(own) else number for own, number in zip(each, numbers.tolist(), strict=True)
    )
    return each if isinstance(lengths, tuple) else each[0]


def spread_over_axes(name: str, value: PerAxis, dim: int, units: Units = ()) -> np.ndarray:
    value = in_units(name, value, units) if has_amounts(value) else value
    if isinstance(value, tuple) and len(value) not in (1, dim):
        raise ValueError(f"{name} has {len(value)} values, {value}, but the points have {dim} axes")
    return np.full(dim, value, dtype=np.float64)


class Kernel(ABC):
    """A function of two points. ``2 * k1 + k2 * k3`` is a kernel too, and runs as one fused loop."""

    __array_ufunc__: ClassVar[None] = None  # so that np.float64(2) * kernel reaches __rmul__
    _arguments: dict[str, Any]

    def __init__(self, **arguments: Any) -> None:
        self.__dict__.update(arguments, _arguments=arguments)

    @abstractmethod
    def to_formula(self, tracer: Tracer) -> Form:
        """Write the kernel's formula."""

    def traits(self, dim: int) -> Traits:
        """What the kernel can do on points of ``dim`` axes. Only gpukern's own code asks this."""
        return Traits(dim)

    def is_bare(self) -> bool:
        """Whether plain numbers state it in full, and it reads the points along their own axes.

        Unlike `traits`, this can be asked of a kernel whose arguments are still tracked or have units.
        """
        return all(
            k.is_bare() if isinstance(k, Kernel) else isinstance(k, _NUMBERS) and not has_amounts(k)
            for k in self._arguments.values()
        ) and not self._arguments.get("angle")

    def bandwidths(self, dim: int) -> np.ndarray | None:
        """The bandwidth along each of ``dim`` axes (a combination's widest), or None if there is none."""
        parts = (part for part in self._arguments.values() if isinstance(part, Kernel))
        known = [h for h in (part.bandwidths(dim) for part in parts) if h is not None]
        return np.max(known, axis=0) if known else None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, as scikit-learn lists them; a part's are named ``part__argument``."""
        found = dict(self._arguments)
        for name, part in self._arguments.items():
            if deep and isinstance(part, Kernel):
                found.update({f"{name}__{key}": value for key, value in part.get_params().items()})
        return found

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed, named as in `get_params`."""
        arguments, known = dict(self._arguments), self.get_params(deep=False)
        nested: dict[str, dict[str, Any]] = {}
        for key, value in changes.items():
            name, _, rest = key.partition("__")
            if name not in known or (rest and not isinstance(known[name], Kernel)):
                raise ValueError(f"{self!r} has no parameter {key!r}; it has {', '.join(self.get_params())}")
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                arguments[name] = value
        for name, inner in nested.items():
            arguments[name] = arguments[name].replace(**inner)
        return self._rebuild(arguments)

    def _rebuild(self, arguments: dict[str, Any]) -> Self:
        return type(self)(**arguments)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(left=self, right=other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum(kernels)

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(left=self, right=other)
        is_number = library_of(other) is not None or isinstance(other, Real)
        return Scaled(scale=other, kernel=self) if is_number else NotImplemented

    __rmul__ = __mul__

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"kernels are immutable: use replace({name}=...) for a changed copy")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and type(other) is type(self) and other._arguments == self._arguments

    def __hash__(self) -> int:
        return hash((type(self), *self._arguments.items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._arguments.items())})"

    def __sklearn_clone__(self) -> Self:
        return self


def tracked_arguments(kernel: Any) -> dict[str, Any]:
    """The arguments that are tracked arrays, named as in `Kernel.get_params`."""
    arguments = kernel.get_params() if isinstance(kernel, Kernel) else {}
    return {name: value for name, value in arguments.items() if is_tracked(value)}


def require_kernel(name: str, value: Any) -> Kernel:
    """A kernel whose arguments are plain numbers."""
    for argument in tracked_arguments(value):
        raise ValueError(f"the kernel's {argument} {NOT_DIFFERENTIATED}")
    return any_kernel(name, value)


def any_kernel(name: str, value: Any) -> Kernel:
    if not isinstance(value, Kernel):
        raise TypeError(f"{name} must be a gpukern kernel, such as Gaussian(bandwidth=1.0), not {value!r}")
    return value


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def __init__(self, *, left: Kernel, right: Kernel) -> None:
        super().__init__(left=any_kernel("left", left), right=any_kernel("right", right))


class Sum(_Pair):
    """left + right."""

    def traits(self, dim: int) -> Traits:
        return self.left.traits(dim) + self.right.traits(dim)

    def to_formula(self, tracer: Tracer) -> Form:
        a, b = self.left.to_formula(tracer), self.right.to_formula(tracer)
        if a.depth is None or b.depth is None or a.factor is None or b.factor is None:
            return Form(a.value + b.value)
        depth = minimum(a.depth, b.depth)
        factor = a.factor * decay(a.depth - depth) + b.factor * decay(b.depth - depth)
        return Form(a.value + b.value, depth, factor)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(_Pair):
    """left * right."""

    def traits(self, dim: int) -> Traits:
        return self.left.traits(dim) * self.right.traits(dim)

    def to_formula(self, tracer: Tracer) -> Form:
        a, b = self.left.to_formula(tracer), self.right.to_formula(tracer)
        if a.depth is None or b.depth is None or a.factor is None or b.factor is None:
            return Form(a.value * b.value)
        return Form.positive(a.depth + b.depth, a.factor * b.factor)

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


class Scaled(Kernel):
    """scale * kernel."""

    scale: float
    kernel: Kernel

    def __init__(self, *, scale: float, kernel: Kernel) -> None:
        super().__init__(scale=number_argument("scale", scale), kernel=any_kernel("kernel", kernel))

    def traits(self, dim: int) -> Traits:
        return self.kernel.traits(dim).scaled(self.scale)

    def to_formula(self, tracer: Tracer) -> Form:
        inner, scale = self.kernel.to_formula(tracer), tracer.argument(self, "scale")
        if self.scale <= 0 or inner.factor is None:
            return Form(scale * inner.value)
        return Form(scale * inner.value, inner.depth, scale * inner.factor)

    def __repr__(self) -> str:
        return f"{self.scale!r} * {self.kernel!r}"


def unscaled(kernel: Kernel, dim: int) -> tuple[Kernel, float]:
    """A kernel in its simplest form, without a positive constant factor, and that factor."""
    traits = kernel.traits(dim)
    if traits.summands and traits.radial is not None:
        return traits.radial, traits.summands[0].weight
    if traits.angle and (plain := upright(kernel).traits(dim)).summands and plain.radial is not None:
        return plain.radial.replace(angle=traits.angle), plain.summands[0].weight
    if isinstance(kernel, Scaled) and kernel.scale > 0:
        inner, scale = unscaled(kernel.kernel, dim)
        return inner, scale * kernel.scale
    return kernel, 1.0


def rebuilt(kernel: Kernel, change: Callable[[Kernel], Kernel]) -> Kernel:
    """The kernel with ``change`` made to each of its parts, from the innermost out, and to itself."""
    arguments = kernel.get_params(deep=False)
    parts = {name: rebuilt(part, change) for name, part in arguments.items() if isinstance(part, Kernel)}
    same = all(part is arguments[name] for name, part in parts.items())
    return change(kernel if same else kernel.replace(**parts))


def restated(kernel: Any, units: Units) -> Any:
    """A kernel, or several, with each bandwidth that has a unit as a number in that of its axis."""

    def changed(part: Kernel) -> Kernel:
        width = part.get_params(deep=False).get("bandwidth")
        return part.replace(bandwidth=in_units("bandwidth", width, units)) if has_amounts(width) else part

    if isinstance(kernel, list | tuple):
        return tuple(restated(each, units) for each in kernel)
    return rebuilt(kernel, changed) if isinstance(kernel, Kernel) else kernel


def upright(kernel: Kernel) -> Kernel:
    """The kernel without its angles."""
    return rebuilt(kernel, lambda part: part.replace(angle=None) if getattr(part, "angle", None) else part)


def with_bandwidths(kernel: Kernel, dim: int, change: Callable[[np.ndarray], np.ndarray]) -> Kernel:
    """A kernel without an angle, with ``change`` made to the bandwidths of each part that has some."""

    def changed(part: Any) -> Kernel:
        has_width = "bandwidth" in part.get_params(deep=False)
        return part.replace(bandwidth=change(part.own_bandwidths(dim))) if has_width else part

    return rebuilt(kernel, changed)


def stretched(kernel: Kernel, scale: np.ndarray) -> Kernel:
    """A kernel whose traits say that it stretches, with each bandwidth times ``scale``."""
    return with_bandwidths(kernel, len(scale), lambda widths: widths * scale)


def distance_per_axis(name: str, distance: Any, dim: int, units: Units = ()) -> np.ndarray:
    return spread_over_axes(name, length_per_axis(name, distance), dim, units)
