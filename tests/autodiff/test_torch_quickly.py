"""The one test of PyTorch in the default run. The others are in test_torch.py, under --full."""

import numpy as np
import pytest

import gpukern as gk


def test_a_smooth_has_the_gradients_of_the_whole_matrix(rng):
    torch = pytest.importorskip("torch")  # the set-up installs it only for --full
    arrays = [torch.tensor(rng.random(shape) + 0.1, requires_grad=True) for shape in (2, (3, 2), (4, 2), 4)]
    h, X, Y, values = arrays
    ours = gk.smooth(gk.Gaussian(bandwidth=h), X, Y, values)
    whole = (((X[:, None] - Y) / h).square().sum(-1) / -2).softmax(-1) @ values
    found, expected = (torch.autograd.grad(own.sin().sum(), arrays) for own in (ours, whole))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-9)
