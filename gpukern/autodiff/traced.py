"""One call as PyTorch and JAX see it: a function of the arrays that they pass, and its backward pass.

Both take any batch dimensions before those of the call itself, which is how a `vmap` becomes one job.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.autodiff.backward import ARGUMENT, gradients
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, any_kernel, tracked_arguments
from gpukern.kernels.custom import CustomKernel
from gpukern.kernels.dot import FeatureKernel
from gpukern.operations.arguments import FLOAT32, FLOAT64, Call, as_array
from gpukern.operations.shapes import Inputs, Restore, batch_shape, core_shape, folded, result_shape, standard
from gpukern.operations.stacks import Request, adopted, computed, without_units

FIRST_ORDER_ONLY = (
    "gpukern gives first derivatives, in reverse mode: it has no second derivative, and no forward mode"
)


@dataclass(frozen=True, eq=False)
class TracedCall:
    """``inputs`` has None for each array that is passed. ``passed`` names those, then the kernel's arguments.

    It holds no tracked array, and no size of one but an argument's.
    """

    request: Request
    inputs: Inputs
    passed: tuple[str, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.request.settings["dtype"]

    def _named(self, arrays: Sequence[Any]) -> Inputs:
        return self.inputs | dict(zip(self.passed, arrays, strict=True))

    def result_shape(self, arrays: Sequence[Any]) -> tuple[int, ...]:
        named = self._named(arrays)
        own = {name: named[name] for name in self.inputs}
        return (*batch_shape(named), *result_shape(self.request.operation, own)[-2:])

    def gradient_shapes(
        self, arrays: Sequence[Any], cotangent: Any, wanted: Sequence[bool]
    ) -> list[tuple[int, ...]]:
        batch = batch_shape(self._named(arrays) | {"the gradient": cotangent})
        return [(*batch, *core_shape(array)) for array, wish in zip(arrays, wanted, strict=True) if wish]

    def require_differentiable(self, wanted: Sequence[bool]) -> None:
        """Refuse a gradient that would have to pass through a user's function."""
        kernel, names = self.request.kernel, [n for n, wish in zip(self.passed, wanted, strict=True) if wish]
        for path, part in {"": kernel, **{f"{name}__": k for name, k in kernel.get_params().items()}}.items():
            for name in names if isinstance(part, CustomKernel | FeatureKernel) else ():
                if name in list(self.inputs)[:2] or name.startswith(ARGUMENT + path):
                    raise NotImplementedError(
                        f"there is no gradient by {name.removeprefix(ARGUMENT)}: it would pass through the "
                        f"Python function in {part!r}. Detach it, or write the kernel with the built-in ones"
                    )

    def _each_kernel(self, call: Call, arrays: Sequence[Any]) -> Iterator[tuple[Any, Request, Inputs]]:
        """For each kernel that the arguments describe: its place among the problems, and its own call."""
        named = self._named(arrays)
        arguments = {n: np.reshape(a.tolist(), a.shape) for n, a in named.items() if n not in self.inputs}
        named = adopted(call, {name: named[name] for name in self.inputs})
        sizes = batch_shape(arguments)
        for index in np.ndindex(sizes):
            place = tuple(
                slice(i, i + 1) if n > 1 else slice(None) for i, n in zip(index, sizes, strict=True)
            )
            values = {
                name.removeprefix(ARGUMENT): _part(each, place).ravel().tolist()
                for name, each in arguments.items()
            }
            kernel = self.request.kernel.replace(**{n: v if v[1:] else v[0] for n, v in values.items()})
            yield (
                place,
                self.request._replace(kernel=kernel),
                {name: _part(named[name], place) for name in self.inputs},
            )

    def _call(self, arrays: Sequence[Any], *others: Any) -> Call:
        named = self._named(arrays)
        return Call((*(named[name] for name in self.inputs), *others), **self.request.settings)

    def forward(self, arrays: Sequence[Any]) -> Any:
        """The result for arrays that nothing tracks: NumPy's, or of a device array's kind."""
        with self._call(arrays) as call:
            shape, out = self.result_shape(arrays), None
            for place, request, inputs in self._each_kernel(call, arrays):
                out = _placed(call, out, shape, place, computed(call, request, inputs))
            return call.give(call.allocate(shape) if out is None else out)

    def backward(self, arrays: Sequence[Any], cotangent: Any, wanted: Sequence[bool]) -> list[Any]:
        """Each problem's gradients by the arrays that are ``wanted``."""
        names = [name for name, wish in zip(self.passed, wanted, strict=True) if wish]
        with self._call(arrays, cotangent) as call:
            call.progress = False
            shapes = dict(zip(names, self.gradient_shapes(arrays, cotangent, wanted), strict=True))
            cotangent, out = adopted(call, {"": cotangent})[""], dict.fromkeys(names)
            for place, request, inputs in self._each_kernel(call, arrays):
                for name, found in gradients(call, request, inputs, _part(cotangent, place), names).items():
                    out[name] = _placed(call, out[name], shapes[name], place, found)
            return [call.give(call.allocate(shapes[n]) if out[n] is None else out[n]) for n in names]


def _part(array: Any, place: tuple[slice, ...]) -> Any:
    """Some problems of an array that broadcasts."""
    if isinstance(array, Grid):
        return array
    pairs = zip(place[::-1], array.shape[-3::-1], strict=False)
    return array[
        (..., *[part if size > 1 else slice(None) for part, size in pairs][::-1], slice(None), slice(None))
    ]


def _placed(call: Call, out: Any, shape: tuple[int, ...], place: tuple[slice, ...], found: Any) -> Any:
    if found.shape == shape:
        return found
    out = call.allocate(shape) if out is None else out
    _part(out, place)[...] = found
    return out


def traced(
    request: Request,
    inputs: Inputs,
    is_passed: Callable[[Any], bool],
    fits_float32: Callable[[Any], bool],
    widest: np.dtype = FLOAT64,
) -> tuple[TracedCall, list[Any], Restore]:
    """A user's call for one library, the arrays to pass it, and what shapes its result.

    ``is_passed`` tells the library's arrays. Others are copied, since the backward pass may come much later.
    """
    request, inputs = without_units(request, inputs)
    arguments = tracked_arguments(any_kernel("k", request.kernel))
    inputs = {
        name: value if is_passed(value) or isinstance(value, Grid) else np.array(as_array(name, value))
        for name, value in inputs.items()
    }
    call = Call((), **request.settings)
    call.narrow = all(
        fits_float32(value) if is_passed(value) else np.can_cast(value.dtype, FLOAT32)
        for value in inputs.values()
        if not isinstance(value, Grid)
    )
    settings = request.settings.copy()
    settings["dtype"] = min(call.result_type, widest)
    inputs, restore = standard(request.operation, inputs)
    inputs, unfold = folded(request.operation, inputs)
    ones = (1,) * len(batch_shape(inputs))
    passed = {name: value for name, value in inputs.items() if is_passed(value)}
    passed |= {ARGUMENT + name: value.reshape(*ones, 1, -1) for name, value in arguments.items()}
    stand_ins = {name: _stand_in(name, value) for name, value in arguments.items()}
    kernel: Kernel = request.kernel.replace(**stand_ins) if arguments else request.kernel
    kept = {name: None if name in passed else value for name, value in inputs.items()}
    made = TracedCall(request._replace(kernel=kernel, settings=settings), kept, tuple(passed))
    return made, list(passed.values()), lambda out: restore(unfold(out))


def _stand_in(name: str, value: Any) -> float | list[float]:
    """Valid numbers in the place of a tracked argument."""
    count = int(value.shape[0]) if value.ndim == 1 else 1
    number = float(not name.endswith("angle"))
    return [number] * count if count > 1 else number
