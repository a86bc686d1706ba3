"""Pictures as files."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.io.atomic import atomic_path, check_output
from gpukern.io.extras import require
from gpukern.plot.canvas import PLAIN

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
_DOTS_PER_INCH = 150


def check_picture(path: str | None, *others: str | None) -> None:
    """Refuse, before any work, a picture that could not be drawn or saved."""
    if path is None:
        return
    if Path(path).suffix.lower()[1:] not in _FORMATS:
        raise ValueError(f"{path}: a picture's suffix must be one of .{', .'.join(_FORMATS)}")
    check_output(path, *others)
    require("matplotlib", "Plotting")


def save_picture(axes: Any, path: str | Path, title: str | None = None) -> None:
    figure = np.ravel(axes)[0].figure
    try:
        if title:
            figure.suptitle(title, **PLAIN)
        picture = io.BytesIO()  # given a file, Pillow does not notice that its last write fell short
        figure.savefig(picture, format=Path(path).suffix[1:], dpi=_DOTS_PER_INCH, bbox_inches="tight")
        with atomic_path(path) as temporary:
            temporary.write_bytes(picture.getbuffer())
    finally:
        require("matplotlib.pyplot", "Plotting").close(figure)
