"""What a command found, as aligned lines for people or as JSON for scripts."""

import json
import math
from typing import Any

import numpy as np


class Report:
    def __init__(self) -> None:
        self._lines: list[tuple[str | None, str]] = []
        self._facts: dict[str, Any] = {}

    def add(self, label: str, text: str, **facts: Any) -> None:
        """One line for people, and the same facts by key for scripts."""
        self._lines.append((label, text))
        self._facts.update(facts)

    def note(self, **facts: Any) -> None:
        """Facts for scripts alone."""
        self._facts.update(facts)

    def add_by_name(self, label: str, key: str, names: list[str], figures: Any, form: str) -> None:
        """A figure for each target."""
        by_name = dict(zip(names, figures, strict=True))
        self.add(
            label,
            ", ".join(f"{figure:{form}} ({name})" for name, figure in by_name.items()),
            **{key: by_name},
        )

    def add_table(self, text: str, **facts: Any) -> None:
        """Lines with a layout of their own, set apart."""
        self._lines.append((None, f"\n{text}\n"))
        self._facts.update(facts)

    def show(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(_plain(self._facts), indent=2, allow_nan=False))
            return
        width = max(len(label or "") for label, _ in self._lines)
        for label, text in self._lines:
            print(text if label is None else f"{label:<{width}}  {text}")


def _plain(value: Any) -> Any:
    """`value` in JSON's types. It has no NaN, so a number that is undefined is null."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
