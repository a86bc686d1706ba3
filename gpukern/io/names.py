"""Column names: matching them as people type them, and telling east from north."""

import csv
import re
import unicodedata
from collections.abc import Sequence


def folded(name: str) -> str:
    """`name` without what retyping changes: case, spacing, and a leading apostrophe or hash."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("'#")


def choose(label: str, noun: str, names: list[str], wanted: str | None, likely: list[str]) -> str:
    """The sheet or layer, of `names`, that is `wanted` by name or position; or else the only `likely` one."""
    listed = ", ".join(map(repr, names))
    if not names:
        raise ValueError(f"{label} has no {noun} to read")
    if wanted is None:
        if len(likely) != 1:
            raise ValueError(f"{label} has the {noun}s {listed}; choose with `{noun}`")
        return likely[0]
    wanted = str(wanted)
    matches = [name for name in names if name == wanted] or [n for n in names if folded(n) == folded(wanted)]
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    if len(matches) != 1:
        raise ValueError(f"{label}: no {noun} {wanted!r}; its {noun}s are {listed}")
    return matches[0]


def positional_name(index: int) -> str:
    """The name of a column that has none. A model keeps it, and so remembers the position."""
    return f"column{index + 1}"


def position_in(name: str) -> int | None:
    """The index that `positional_name` turned into `name`, if it did."""
    match = re.fullmatch(r"column([1-9][0-9]*)", name)
    return int(match[1]) - 1 if match else None


def distinct(names: Sequence[str]) -> list[str]:
    """`names`, with a number after each repeat."""
    result: dict[str, None] = {}
    for name in names:
        candidate, count = name, 1
        while candidate in result:
            count += 1
            candidate = f"{name}_{count}"
        result[candidate] = None
    return list(result)


def grid_names(
    dim: int, columns: int, inputs: Sequence[str] | None, targets: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Names for the axes and value columns of a grid that may have been fitted without any."""
    if inputs is None:
        inputs = list("xyz"[:dim]) if dim <= 3 else [f"x{i + 1}" for i in range(dim)]
    if targets is None:
        targets = ["value"] if columns == 1 else [f"value{i + 1}" for i in range(columns)]
    names = distinct([str(name) for name in (*inputs, *targets)])
    return names[:dim], names[dim:]


def target_index(target: int | str, names: list[str]) -> int:
    """The value column that `target` means: a name, or an index from 0."""
    if isinstance(target, str):
        for matches in (lambda name: name == target, lambda name: folded(name) == folded(target)):
            if found := [i for i, name in enumerate(names) if matches(name)]:
                return found[0]
    elif 0 <= target < len(names):
        return target
    raise ValueError(f"target {target!r} is not among the model's {len(names)}: {', '.join(names)}")


def split_names(text: str) -> list[str]:
    """Names with commas between. One that holds a comma goes in double quotes, as in a CSV file."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
