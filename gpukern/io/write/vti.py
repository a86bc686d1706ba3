"""A grid as VTK's image data, which ParaView opens. The format is XML, with the arrays' bytes at its end."""

from __future__ import annotations

from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np

from gpukern.io.cf import MapFrame, filled

_LENGTH = np.dtype("<u8")  # of the count of bytes before each array


def write_vti(
    path: Path, frame: MapFrame, values: np.ndarray, targets: list[str], nodata: float | None
) -> None:
    """A point for each node, and an array for each target. VTK's x, y and z are east, north and the third."""
    order, stack = frame.raster_order, frame.stacked(values)
    axes = [frame.axes[axis] for axis in order[::-1]] + [np.zeros(1)] * (3 - len(order))
    extent = " ".join(f"0 {len(nodes) - 1}" for nodes in axes)
    origin = " ".join(str(nodes[0]) for nodes in axes)
    spacing = " ".join(str(np.ptp(nodes) / (len(nodes) - 1) if len(nodes) > 1 else 1) for nodes in axes)
    size, names = stack[..., 0].nbytes, list(map(quoteattr, targets))
    arrays = (
        f'<DataArray type="Float{8 * stack.itemsize}" Name={name} format="appended" '
        f'offset="{column * (_LENGTH.itemsize + size)}"/>'
        for column, name in enumerate(names)
    )
    heading = (
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">',
        f'<ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{spacing}">',
        f'<Piece Extent="{extent}"><PointData Scalars={names[0]}>',
        *arrays,
        "</PointData></Piece></ImageData>",
        '<AppendedData encoding="raw">_',
    )
    with open(path, "wb") as file:
        file.write("\n".join(heading).encode())
        for column in range(len(targets)):
            file.write(np.array(size, _LENGTH).tobytes())
            for plane in np.atleast_2d(stack[..., column].transpose(order)):  # x runs fastest
                file.write(filled(plane, nodata).astype(stack.dtype.newbyteorder("<")).tobytes())
        file.write(b"\n</AppendedData>\n</VTKFile>\n")
