"""The small language in which a kernel is written once and rendered by every backend.

A kernel is traced into straight-line steps over *metrics* (one number per pair of points) and
*parameters* (run-time numbers). The steps hold no parameter's value, so they key compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gpukern.kernels.angles import Angle

MetricKind = Literal["squared", "l1", "dot", "function"]

#: What a backend must supply to render a formula, beside ``constant``, ``parameter`` and ``metric``.
#: ``decay(x)`` is 2 ** -x, and is only ever given x >= 0.
OPERATIONS = ("add", "sub", "mul", "div", "min", "max", "sqrt", "decay", "log2", "tanh")
_SOURCES = ("constant", "parameter", "metric")


class FormulaStep(NamedTuple):
    """An operation on earlier steps, or a source with its value or number as the only argument."""

    operation: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Metric:
    """One number per pair of points, from ``width`` features of each.

    A ``function`` metric is ``function(x, y, *parameters[i] for i in arguments)``.
    """

    kind: MetricKind
    width: int
    function: Callable[..., float] | None = None
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Formula:
    """A kernel's structure. ``value``, ``depth`` and ``factor`` number steps.

    A positive kernel also has the log form ``factor * 2 ** -depth``, in which nothing underflows.
    """

    metrics: tuple[Metric, ...]
    steps: tuple[FormulaStep, ...]
    parameter_count: int
    value: int
    depth: int | None = None
    factor: int | None = None

    def render(self, outputs: Sequence[int], operations: Mapping[str, Callable[..., Any]]) -> list[Any]:
        """Evaluate the steps that ``outputs`` need, each once, with a backend's ``operations``."""
        done: dict[int, Any] = {}
        for index in self.needed(outputs):
            operation, arguments = self.steps[index]
            if operation not in _SOURCES:
                arguments = tuple(done[argument] for argument in arguments)
            done[index] = operations[operation](*arguments)
        return [done[index] for index in outputs]

    def needed(self, outputs: Sequence[int]) -> list[int]:
        """The steps that ``outputs`` depend on, in order."""
        wanted = set(outputs)
        for index in range(max(outputs), -1, -1):
            if index in wanted and self.steps[index].operation not in _SOURCES:
                wanted.update(self.steps[index].arguments)
        return sorted(wanted)


class Term:
    """A value in a formula that is being traced."""

    def __init__(self, tracer: Tracer, index: int) -> None:
        self.tracer, self.index = tracer, index

    def apply(self, operation: str, *others: Term | float) -> Term:
        terms = [self, *(self.tracer.term(other) for other in others)]
        return self.tracer.step(operation, *(term.index for term in terms))

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __mul__(self, other: Term | float) -> Term:
        one = FormulaStep("constant", (1.0,))
        other = self.tracer.term(other)
        if self.tracer.steps.get(one) in (self.index, other.index):
            return other if self.tracer.steps[one] == self.index else self
        return self.apply("mul", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.tracer.term(other) - self

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("div", other)

    def __pow__(self, power: int) -> Term:
        if power == 1:
            return self
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    __radd__ = __add__
    __rmul__ = __mul__


def sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def decay(x: Term) -> Term:
    """2 ** -x. Base two is what both CPUs and GPUs compute fastest."""
    return x.apply("decay")


def log2(x: Term) -> Term:
    return x.apply("log2")


def tanh(x: Term) -> Term:
    return x.apply("tanh")


def minimum(x: Term, y: Term | float) -> Term:
    return x.apply("min", y)


def maximum(x: Term, y: Term | float) -> Term:
    return x.apply("max", y)


class Form(NamedTuple):
    """What tracing a kernel gives: its value and, if it is positive, its log form."""

    value: Term
    depth: Term | None = None
    factor: Term | None = None

    @classmethod
    def positive(cls, depth: Term, factor: Term | float = 1.0) -> Form:
        return cls(decay(depth) * factor, depth, depth.tracer.term(factor))


class Chart(Protocol):
    """Other coordinates for points. It is hashable."""

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        """Points of the array module ``xp`` in those coordinates, in float64, counted from ``centre``."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """How one metric's features come from a point: ``transform`` it, then multiply by ``scale``.

    Before that it is placed on any ``chart``, and then its first axes are turned by ``angle``.
    """

    metric: Metric
    scale: np.ndarray
    transform: Callable[[Any], Any] | None = None
    angle: Angle = 0.0
    chart: Chart | None = None


class Origin(NamedTuple):
    """What follows from the argument ``name`` of one ``kernel``, for its gradient to be traced back.

    It is one ``parameter``, or the scales of some ``leaves`` are in proportion to it raised to ``power``.
    """

    kernel: Any
    name: str
    parameter: int | None = None
    leaves: range = range(0)
    power: float = 1.0


@dataclass
class Tracer:
    """Collects one kernel's steps, leaves and parameters. ``example`` is one point, shaped (1, d)."""

    example: Any
    steps: dict[FormulaStep, int] = field(default_factory=dict)
    leaves: list[Leaf] = field(default_factory=list)
    parameters: list[float] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)

    @property
    def dim(self) -> int:
        return int(self.example.shape[1])

    def step(self, operation: str, *arguments: Any) -> Term:
        return Term(self, self.steps.setdefault(FormulaStep(operation, arguments), len(self.steps)))

    def term(self, value: Term | float) -> Term:
        return value if isinstance(value, Term) else self.step("constant", float(value))

    def parameter(self, value: float) -> Term:
        self.parameters.append(float(value))
        return self.step("parameter", len(self.parameters) - 1)

    def argument(self, kernel: Any, name: str) -> Term:
        """A kernel's argument as a parameter."""
        self.origins.append(Origin(kernel, name, len(self.parameters)))
        return self.parameter(getattr(kernel, name))

    def metric(
        self,
        metric: Metric,
        scale: np.ndarray | None = None,
        transform: Callable[[Any], Any] | None = None,
        angle: Angle = 0.0,
        chart: Chart | None = None,
    ) -> Term:
        scale = np.ones(metric.width) if scale is None else scale
        self.leaves.append(Leaf(metric, scale, transform, angle, chart))
        return self.step("metric", len(self.leaves) - 1)

    def formula(self, form: Form) -> Formula:
        return Formula(
            tuple(leaf.metric for leaf in self.leaves),
            tuple(self.steps),
            len(self.parameters),
            *(None if term is None else term.index for term in form),  # type: ignore[arg-type]
        )
