"""The lattice primitives, each against its definition written out in full."""

import numpy as np

from gpukern.backends.protocol import RadialStencil, Taps

TOL = {np.float32: 5e-6, np.float64: 2e-12}


def assert_carries(backend, stride, inner, dtype, rng):
    """The first and the last nodes are off the lattice, and the last group of them is short."""
    count, length = 611, int(500 * stride)
    lattice = rng.random((2 if inner > 1 else 67, length, inner)).astype(dtype)
    x = np.arange(3, 3 + count)
    u = np.arange(length) - ((x - 4.3 / stride) * stride - 2)[:, None]
    truth = (np.exp2(-0.2 * u**2) * (0.7 + 0.05 * u + 0.01 * u**2) * (np.abs(u) <= 5.505)) @ lattice
    taps = Taps(range(3, 3 + count), 4.3 / stride, 1 / stride, 2, stride, 5.505, 0.2, (0.7, 0.05, 0.01))
    found = backend.carry(backend.upload(lattice), taps)
    np.testing.assert_allclose(backend.to_host(found), truth, rtol=TOL[dtype])
    backend.carry(backend.upload(lattice), taps._replace(nodes=backend.upload(x * 1.0)), found, add=True)
    np.testing.assert_allclose(backend.to_host(found), 2 * truth, rtol=TOL[dtype])


def assert_stamps(backend, shape, width, dtype, rng):
    """Some points are at the lattice's ends, and a third crowd one place."""
    low, high = width // 2 - 1, np.array(shape) - width // 2
    positions = np.vstack([rng.uniform(low, high, (200, len(shape))), [low] * len(shape), high - 1e-9])
    positions[:70], values = positions[0], rng.random((len(positions), 3)).astype(dtype)
    stencil = RadialStencil(
        width, (2 / width, 3 / width, 2.5 / width)[: len(shape)], (1.0, -0.3, 0.2, 0.1, 0.05)
    )
    nodes = np.indices(shape).reshape(len(shape), -1).T
    r = np.linalg.norm((nodes - positions[:, None]) * stencil.scales, axis=2).clip(max=1)
    truth = 1 + values.T @ ((1 - r) * np.polyval(stencil.polynomial[::-1], 2 * r - 1))
    lattice = backend.upload(np.ones((3, *shape), dtype))
    binned = backend.binned(stencil, backend.upload(positions), lattice.shape, lattice.dtype)
    backend.scatter(stencil, binned, backend.upload(values), lattice)
    np.testing.assert_allclose(backend.to_host(lattice).reshape(3, -1), truth, rtol=TOL[dtype])
