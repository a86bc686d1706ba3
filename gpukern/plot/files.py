"""Pictures as files."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.io.atomic import atomic_path, check_output
from gpukern.plot.canvas import DOTS_PER_INCH, PLAIN

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def check_picture(path: str | None, *others: str | None) -> None:
    """Refuse, before any work, a picture that could not be drawn or saved."""
    if path is None:
        return
    if Path(path).suffix.lower()[1:] not in _FORMATS:
        raise ValueError(f"{path}: a picture's suffix must be one of .{', .'.join(_FORMATS)}")
    check_output(path, *others)
    require("matplotlib", "Plotting")


def save_picture(
    axes: Any, path: str | Path, title: str | None = None, size: Any = None, dpi: Any = None
) -> None:
    """Given a `size`, the picture is exactly that large. Otherwise its empty margins are cut off."""
    figure = np.ravel(axes)[0].figure
    try:
        if size is not None:
            figure.set_size_inches(size)
        if title:
            figure.suptitle(title, **PLAIN)
        picture = io.BytesIO()  # given a file, Pillow does not notice that its last write fell short
        figure.savefig(
            picture,
            format=Path(path).suffix[1:],
            dpi=dpi or DOTS_PER_INCH,
            bbox_inches=None if size else "tight",
        )
        with atomic_path(path) as temporary:
            temporary.write_bytes(picture.getbuffer())
    finally:
        require("matplotlib.pyplot", "Plotting").close(figure)
