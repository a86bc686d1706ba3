"""The text of a kernel's variant: a file of ``kernels_cuda``, its headers, and what is generated."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.backends.protocol import BLOCK, Program

#: Square roots and quotients come from the special-function unit, within two units in the last place.
OPTIONS = ("--std=c++17", "--prec-sqrt=false", "--prec-div=false")

_PACKAGE = Path(__file__).resolve().parents[2]
FOLDER = (_PACKAGE if (_PACKAGE / "kernels_cuda").is_dir() else _PACKAGE.parent) / "kernels_cuda"

_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}
_EXPRESSIONS = {
    "constant": "real({!r})",
    "parameter": "parameters[{}]",
    "metric": "metrics[{}]",
    "add": "{} + {}",
    "sub": "minus({}, {})",
    "mul": "{} * {}",
    "div": "{} / {}",
    "min": "fmin({}, {})",
    "max": "fmax({}, {})",
    "sqrt": "sqrt({})",
    "decay": "decay({})",
    "log2": "log2({})",
    "tanh": "tanh({})",
}


@dataclass(frozen=True)
class Variant:
    """The kernel ``name`` of the file ``name``.cu, with everything that is fixed when it is compiled."""

    name: str
    dtype: np.dtype
    constants: tuple[tuple[str, Any], ...]
    program: Program | None = None

    @classmethod
    @functools.lru_cache(1024, typed=True)  # every launch asks for its variant, and then for its constants
    def of(cls, name: str, dtype: np.dtype, program: Program | None = None, **constants: Any) -> Variant:
        return cls(name, np.dtype(dtype), tuple(constants.items()), program)

    def __getitem__(self, constant: str) -> Any:
        return self._by_name[constant]

    @functools.cached_property
    def _by_name(self) -> dict[str, Any]:
        return dict(self.constants)

    def text(self) -> str:
        """One self-contained text. CuPy keys its disk cache by it, and would not see a header change."""
        generated = {"variant.cuh": self._declarations, "evaluate.cuh": self._evaluate}
        seen: set[str] = set()

        def include(name: str) -> str:
            if name in seen:
                return ""
            seen.add(name)
            text = generated[name]() if name in generated else _read(name)
            return re.sub(r'^#include "(.+)"$', lambda match: include(match[1]), text, flags=re.MULTILINE)

        # Comments go, for they are not ASCII, and CuPy writes the text to a file in the locale's encoding.
        return re.sub("//.*", "", include(f"{self.name}.cu"))

    def _declarations(self) -> str:
        lines = [f"using real = {_TYPES[self.dtype]};", f"[[maybe_unused]] constexpr int BLOCK = {BLOCK};"]
        for name, value in self.constants:
            is_type = isinstance(value, np.dtype)
            lines.append(
                f"using {name} = {_TYPES[value]};" if is_type else f"constexpr int {name} = {value:d};"
            )
        if self.program is not None:
            program, formula = self.program, self.program.formula
            lines += [
                f"constexpr int METRICS = {len(formula.metrics)}, FEATURES = {program.features};",
                f"constexpr int PARAMETERS = {formula.parameter_count};",
                "enum Kind { SQUARED, L1, DOT };",
                "template <int> struct Metric;",
            ]
            lines += [
                f"template <> struct Metric<{i}> {{ static constexpr int KIND = {metric.kind.upper()}, "
                f"OFFSET = {program.offsets[i]}, WIDTH = {metric.width}, SPLIT = {program.is_split(i):d}; }};"
                for i, metric in enumerate(formula.metrics)
            ]
        return "\n".join(lines)

    def _evaluate(self) -> str:
        assert self.program is not None
        formula = self.program.formula
        lines: list[str] = []

        def writer(expression: str) -> Callable[..., str]:
            def write(*arguments: Any) -> str:
                lines.append(f"    const real t{len(lines)} = {expression.format(*arguments)};")
                return f"t{len(lines) - 1}"

            return write

        outputs: Any = (
            [formula.factor, formula.depth] if ("SHIFTED", True) in self.constants else [formula.value]
        )
        names = formula.render(outputs, {name: writer(text) for name, text in _EXPRESSIONS.items()})
        head = "INLINE Weight evaluate(const real* metrics, const real* parameters) {"
        return "\n".join([head, *lines, f"    return {{{', '.join(names)}}};", "}"])


@functools.cache
def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")
