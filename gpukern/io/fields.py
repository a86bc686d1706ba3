"""Many maps of the same targets, such as one for each hour."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.coordinates import plain_numbers
from gpukern.kernels.units import SECONDS, dates_of, in_ticks, rescaled

#: The value of ``by`` under which each target column is a field.
COLUMNS = "columns"
_HOUR = 3600.0
#: What stands between a target's name and its label, as "_h" does in "pressure_h06".
_OF_THE_LABEL = r"([\W_]+|^)([a-z]|(time|hour|day|week|month|year)[\W_]*)$|[\W_]+$"


@dataclass(frozen=True, eq=False)
class Fields:
    """A *field* is one map of a target. A table's column ``t * len(labels) + f`` is target t at label f."""

    #: Of the dimension that the labels lie along.
    name: str
    #: Dates, numbers or text.
    labels: np.ndarray
    targets: tuple[str, ...]

    @classmethod
    def of_columns(cls, names: Sequence[str]) -> Fields:
        """A wide table's columns. What their names start with is the target, and the rest the label."""
        for pattern in (r"\D*", r".*[_ ]\D*"):  # as in rain2020, and in pm25_h06
            stems = {match[0] if (match := re.match(pattern, name)) else None for name in names}
            if len(stems) > 1 or (stem := stems.pop()) is None or stem in names:
                continue
            labels = labels_of([name.removeprefix(stem) for name in names])
            if labels.dtype.kind != "U" and len(np.unique(labels)) == len(labels):
                return cls("time", labels, (re.sub(_OF_THE_LABEL, "", stem, flags=re.IGNORECASE) or "value",))
        return cls("field", np.array(names, str), ("value",))

    @property
    def texts(self) -> list[str]:
        if self.labels.dtype.kind == "M":
            units: Any = ("D", "m", "s", "us")
            unit = next(u for u in units if (self.labels.astype(f"M8[{u}]") == self.labels).all())
            return np.datetime_as_string(self.labels, unit).tolist()
        return [label if isinstance(label, str) else f"{label:.15g}" for label in self.labels.tolist()]

    def column_names(self) -> list[str]:
        return [f"{target}_{text}" for target in self.targets for text in self.texts]

    def index_of(self, labels: Any) -> np.ndarray:
        """The field that each of ``labels`` names."""
        as_text = self.labels.dtype.kind == "U"
        own = (
            np.char.strip(np.asarray(labels).astype(str)) if as_text else labels_of(labels, keep_apart=False)
        )
        wanted, each = np.unique(own, return_inverse=True)
        known = {label: f for f, label in enumerate(self.labels.tolist())}
        for label in (label for label in wanted.tolist() if label not in known):
            raise ValueError(
                f"the model has no map for {self.name} {label}: its maps run from {self.texts[0]} to "
                f"{self.texts[-1]}"
            )
        return np.array([known[label] for label in wanted.tolist()], np.intp)[each]

    def as_stored(self) -> dict[str, Any]:
        dates = self.labels.dtype.kind == "M"
        labels = in_ticks(self.labels, SECONDS) if dates else self.labels
        return {"name": self.name, "labels": labels.tolist(), "targets": self.targets, "dates": dates}

    @classmethod
    def from_stored(cls, state: dict[str, Any]) -> Fields:
        labels = dates_of(state["labels"]) if state["dates"] else np.array(state["labels"])
        return cls(state["name"], labels, tuple(state["targets"]))


def labels_of(values: Any, keep_apart: bool = True) -> np.ndarray:
    """A column as dates in UTC, as numbers (durations as hours), or else as text, unless it spells those.

    To `keep_apart` texts that spell one number, such as 1.1 and 1.10, they all stay text.
    """
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"by must be {COLUMNS!r} or a label for each row, but has shape {array.shape}")
    if array.dtype.kind in "OU" and all(isinstance(value, str) for value in array.tolist()):
        texts, each = np.unique(np.char.strip(array.astype(str)), return_inverse=True)
        spelled = _spelled(texts)
        merged = spelled.dtype.kind == "f" and len(np.unique(spelled)) < len(texts)
        labels = (texts if merged and keep_apart else spelled)[each]
    else:
        labels = _read(array if array.dtype.kind in "fiub" else values)
    blank = np.isin(labels, ["", "None", "nan", "<NA>"]) if labels.dtype.kind == "U" else np.isnan(labels)
    for row in np.flatnonzero(blank)[:1]:
        raise ValueError(f"by must give each row a label, but row {row} has none")
    return labels


def _spelled(texts: np.ndarray) -> np.ndarray:
    """Dates are read as in any other column of a table."""
    import pyarrow as pa

    from gpukern.io.read.cells import look_like_times, to_times
    from gpukern.io.read.options import ReadOptions

    cells = pa.array(texts, pa.string())
    with contextlib.suppress(ValueError):
        if look_like_times(cells, ReadOptions()):
            return dates_of(to_times(cells, ReadOptions(), "{} {}".format))
    return _read(texts)


def _read(values: Any) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        numbers, units = plain_numbers("by", values)
        if units and units[0] is not None and units[0].kind == "date":
            return dates_of(numbers, units[0])
        if units and units[0] is not None and units[0].kind == "second":
            return rescaled(np.asarray(numbers), units[0].size, _HOUR)
        floats = np.asarray(numbers).astype(np.float64)
        # Python would pass over an underscore, and float64 would join long serial numbers.
        if "_" not in "".join(map(str, np.unique(numbers))) and not (np.abs(floats) >= 2**53).any():
            return floats
    return np.asarray(values).astype(str)
