import numpy as np
import pytest

import gpukern as gk
from tests import oracle, zoo

DEFINITE = [k for k in [*zoo.ALL, gk.Polynomial(degree=2)] if k.traits(2).definite]
K = gk.Gaussian(gamma=20)


def some_function(k, rng, *columns):
    return gk.KernelExpansion(k, rng.random((40, 2)), rng.normal(size=(40, *columns)))


@pytest.mark.parametrize("k", DEFINITE, ids=zoo.name)
def test_the_kernel_reproduces_values(k, rng):
    f, x = some_function(k, rng), rng.random((1, 2))
    section = gk.KernelExpansion(k, x, [1.0])
    value = (oracle.matrix(k, x, f.centres) @ f.coefficients)[0]
    assert [f(x)[0], f.inner(section), section.inner(f)] == pytest.approx([value] * 3, abs=1e-10)
    assert section.norm() ** 2 == pytest.approx(oracle.matrix(k, x, x)[0, 0])
    assert abs(value) <= f.norm() * section.norm()


def test_columns_are_functions_of_their_own(rng, backend):
    f, g = some_function(K, rng, 3), some_function(K, rng, 2)
    products = f.coefficients.T @ oracle.matrix(K, f.centres, g.centres) @ g.coefficients
    squares = np.diag(f.coefficients.T @ oracle.matrix(K, f.centres, f.centres) @ f.coefficients)
    np.testing.assert_allclose(f.inner(g, backend=backend), products, atol=1e-10)
    np.testing.assert_allclose(f.norm(backend=backend), np.sqrt(squares), rtol=1e-10)


def test_functions_form_a_space_with_the_parallelogram_law(rng):
    f, g, x = some_function(K, rng), some_function(K, rng), rng.random((5, 2))
    np.testing.assert_allclose((np.float64(2) * f - g * 3)(x), 2 * f(x) - 3 * g(x), atol=1e-12)
    assert (f + g).norm() ** 2 + (f - g).norm() ** 2 == pytest.approx(2 * f.norm() ** 2 + 2 * g.norm() ** 2)


def test_a_function_less_itself_has_no_norm_despite_rounding(rng):
    f = some_function(K, rng, 20)
    assert (f - f).norm().max() < 1e-6


@pytest.mark.parametrize("method", ["auto", "direct", "separable", "spread"])
def test_a_function_is_evaluated_on_a_grid_by_every_method(rng, method):
    f, grid = some_function(K, rng), gk.Grid([(0, 1), (0, 2)], shape=(31, 47))
    values = f(grid, method=method)
    assert values.shape == grid.shape
    oracle.assert_sum(values, K, grid.points(), f.centres, f.coefficients)


def test_a_function_keeps_its_own_arrays_and_survives_a_file(rng, tmp_path):
    centres, x = rng.random((9, 2)), rng.random((4, 2))
    f = gk.KernelExpansion(2 * K + gk.Linear(), centres, np.arange(9))
    before = f(x)
    centres[:] = 0
    f.save(tmp_path / "f.npz")
    np.testing.assert_array_equal(gk.load(tmp_path / "f.npz")(x), before)


def test_what_has_no_meaning_is_refused(rng):
    f = some_function(K, rng)
    with pytest.raises(ValueError, match="different spaces"):
        f.inner(some_function(gk.Gaussian(gamma=2), rng))
    with pytest.raises(ValueError, match="mismatched columns"):
        f + some_function(K, rng, 2)
    with pytest.raises(ValueError, match="coefficients has 3 rows, for 40"):
        gk.KernelExpansion(K, f.centres, [1, 2, 3])
    with pytest.raises(ValueError, match="defines no norm"):
        gk.KernelExpansion(gk.Sigmoid(coef0=-1), [[0.0]], [1.0]).norm()
