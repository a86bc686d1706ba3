"""A kernel's derivatives, worked out from its traced steps. Each is one more formula for the backends."""

from __future__ import annotations

import functools
import math
import operator
from typing import Literal, NamedTuple

from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Form, FormulaStep, Metric, Term, Tracer, maximum, minimum

LN2 = math.log(2)
#: Times this, any difference that matters is at least 1 in magnitude. It and its inverse fit float32.
_STEEP = 1e30


def _above_zero(x: Term) -> Term:
    """1 where x > 0, else 0."""
    return minimum(maximum(x * _STEEP, 0), 1)


def sign(x: Term) -> Term:
    return minimum(maximum(x * _STEEP, -1), 1)


def _slopes(operation: str, result: Term, a: Term, b: Term) -> tuple[Term | float, ...]:
    """The derivative of one step by each of its arguments."""
    match operation:
        case "add":
            return 1.0, 1.0
        case "sub":
            return 1.0, -1.0
        case "mul":
            return b, a
        case "div":
            return a.tracer.term(1) / b, (0 - result) / b
        case "min" | "max":
            first = _above_zero(b - a if operation == "min" else a - b)
            return first, 1 - first
        case "sqrt":  # 1 / (2 sqrt(a)), written so that it is 0 at a = 0, where a kernel has its cusp
            return (0.5 * result / maximum(a, 1 / _STEEP),)
        case "decay":
            return (result * -LN2,)
        case "log2":
            return (a.tracer.term(1 / LN2) / a,)
        case "tanh":
            return (1 - result * result,)
    raise NotImplementedError(f"the operation {operation} has no derivative")


def derivative(term: Term, source: FormulaStep) -> Term:
    """The derivative of a traced value by one of its metrics or parameters."""
    tracer = term.tracer
    found = {tracer.steps[source]: tracer.term(1)}
    for (operation, arguments), index in list(tracer.steps.items())[: term.index + 1]:
        if operation in ("constant", "parameter", "metric") or found.keys().isdisjoint(arguments):
            continue
        result, a, b = (Term(tracer, i) for i in (index, arguments[0], arguments[-1]))
        slopes = zip(arguments, _slopes(operation, result, a, b), strict=True)
        found[index] = functools.reduce(operator.add, (found[i] * slope for i, slope in slopes if i in found))
    return found.get(term.index, tracer.term(0))


class Extra(NamedTuple):
    """A further metric, the dot product of ``width`` further features, and what it does to a formula.

    A ``factor`` multiplies it, a ``sign`` does so by its sign, and a ``depth`` is added to its log form's.
    """

    role: Literal["factor", "sign", "depth"]
    width: int


class Derived(Kernel):
    """``kernel``, or its derivative by the metric or parameter ``source``, with ``extras`` worked in.

    With ``relative`` the derivative is by the logarithm of the source.
    """

    kernel: Kernel
    source: FormulaStep | None
    relative: bool
    extras: tuple[Extra, ...]

    def to_formula(self, tracer: Tracer) -> Form:
        value, depth, factor = self.kernel.to_formula(tracer)
        in_logs = any(extra.role == "depth" for extra in self.extras)
        term = factor if in_logs and factor is not None else value
        if self.source is not None:
            slope = derivative(term, self.source)
            if in_logs and depth is not None:
                slope = slope + term * derivative(depth, self.source) * -LN2
            term = slope * Term(tracer, tracer.steps[self.source]) if self.relative else slope
        for role, width in self.extras:
            metric = tracer.metric(Metric("dot", width))
            if role != "depth":
                term = term * (metric if role == "factor" else sign(metric))
            elif depth is not None:
                depth = depth + metric
        if in_logs:
            return Form(term, depth, term)  # only the log form is rendered
        formula = tracer.formula(Form(term))
        if all(formula.steps[i].operation != "metric" for i in formula.needed([term.index])):
            term = term + tracer.step("metric", 0) * 0  # a backend expects one value for each pair
        return Form(term)
