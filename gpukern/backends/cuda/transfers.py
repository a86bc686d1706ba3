"""Copies between host and device, through pinned buffers, beside the work on the compute stream.

CuPy's pools hand a dropped buffer to the next request at once. That is safe only for work on the stream
that allocated it, so whatever another stream or the host touches is held here until an event says so.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.cuda.driver import Device
from gpukern.backends.protocol import Array

#: The most in one pinned buffer: about a millisecond of the bus, against some 20 µs to start a copy.
PIECE_BYTES = 16 << 20
#: Pieces that uploads may run ahead of the compute stream: room for the whole of the next tile.
_UPLOADS_AHEAD = 16
#: Pieces of a download under way: the bus fills some while the host empties another.
_DOWNLOADS_AHEAD = 3
#: A smaller upload takes less time than the events that would let it overlap, so it is copied in line.
SMALL_BYTES = 1 << 16
#: So many of those may be under way, which take no more pinned memory than one piece.
_SMALL_AHEAD = PIECE_BYTES // SMALL_BYTES


class _Upload(NamedTuple):
    done: Any
    device_bytes: int
    buffers: tuple[Any, ...]


def _pieces(shape: tuple[int, ...], entries: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut a C-contiguous array into contiguous pieces of at most ``entries``."""
    if math.prod(shape) <= entries:
        yield (...,)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= entries)
    step = entries // math.prod(shape[axis + 1 :])
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (*outer, slice(start, start + step))


class Transfers:
    def __init__(self, device: Device, compute: Any) -> None:
        self.device, self.compute = device, compute
        self._uploads: deque[_Upload] = deque()
        self._source: Array = None
        self._waiting: deque[tuple[Array, np.ndarray]] = deque()
        self._arriving: deque[tuple[Any, np.ndarray, np.ndarray]] = deque()

    def upload(self, host: np.ndarray, room: int) -> Array:
        """``host`` on the device. It may be changed on return. Staging takes at most ``room`` bytes."""
        dtype = host.dtype.newbyteorder("=") if host.dtype != np.longdouble else np.dtype(np.float64)
        array = self.device.cupy.empty(host.shape, dtype)
        if host.size:
            most = min(PIECE_BYTES, max(room // 2, SMALL_BYTES))
            for index in _pieces(host.shape, most // dtype.itemsize):
                self._upload_piece(host[index], array[index], room)
        return array

    def _is_full(self, staged: int, room: int) -> bool:
        """Whether one more upload, of so many staged bytes, must wait for an earlier one."""
        if not staged:
            return len(self._uploads) >= _SMALL_AHEAD
        large = [upload.device_bytes for upload in self._uploads if upload.device_bytes]
        return bool(large) and (len(large) >= _UPLOADS_AHEAD or staged + sum(large) > room)

    def _upload_piece(self, host: np.ndarray, target: Array, room: int) -> None:
        device, uploads = self.device, self._uploads
        staged = target.nbytes if target.nbytes > SMALL_BYTES else 0
        while uploads and self._is_full(staged, room):
            uploads[0].done.synchronize()
            uploads.popleft()
        pinned, staging = device.pinned(target.shape, target.dtype), None
        pinned[...] = host
        if staged:
            # Kernels still running may be using the memory that `target` was given, so the bus fills a
            # buffer of its own stream's meanwhile, and the compute stream takes it from there.
            stream = device.copy_streams[0]
            with device.current(stream):
                staging = device.cupy.empty(target.shape, target.dtype)
            device.copy_in(pinned, staging, stream)
            self.compute.wait_event(device.mark(stream))
            target[...] = staging
        else:
            device.copy_in(pinned, target, self.compute)
        uploads.append(_Upload(device.mark(self.compute), staged, (pinned, staging)))

    def download(self, array: Array, out: np.ndarray) -> None:
        """Start copying ``array`` as it is now. The previous download ends first, while the device is
        busy with the work that makes this one."""
        self.finish_download()
        if not out.size:
            return
        source = self._source = self.device.cupy.empty(out.shape, array.dtype)
        source[...] = array
        self.device.copy_streams[1].wait_event(self.device.mark(self.compute))
        self._waiting.extend((source[i], out[i]) for i in _pieces(out.shape, PIECE_BYTES // source.itemsize))
        self._start_pieces()

    def _start_pieces(self) -> None:
        device, stream = self.device, self.device.copy_streams[1]
        while self._waiting and len(self._arriving) < _DOWNLOADS_AHEAD:
            piece, out = self._waiting.popleft()
            pinned = device.pinned(piece.shape, piece.dtype)
            device.copy_out(piece, pinned, stream)
            self._arriving.append((device.mark(stream), pinned, out))

    def finish_download(self) -> None:
        while self._arriving:
            done, pinned, out = self._arriving[0]
            done.synchronize()
            out[...] = pinned
            self._arriving.popleft()
            self._start_pieces()
        self._source = None

    def close(self) -> None:
        """Wait until no stream uses a buffer, and let them all go. An unfinished download is dropped."""
        self.compute.synchronize()  # it waits for every upload
        if self._source is not None:
            self.device.copy_streams[1].synchronize()
        self._source = None
        for held in (self._uploads, self._waiting, self._arriving):
            held.clear()
