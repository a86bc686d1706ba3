"""``angle=(turn, dip, roll)`` turns a kernel's first three axes."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpukern as gk
from gpukern.geometry.charts import Turn
from tests import oracle

ANGLE, WIDTHS = (30, 35, 20), (0.6, 0.3, 0.15)
DIPPING = gk.Gaussian(bandwidth=WIDTHS, angle=ANGLE)
#: SciPy's turns about z, then the new y, then the new x.
AXES = Rotation.from_euler("ZYX", ANGLE, degrees=True).as_matrix().T


def test_the_first_axis_turns_and_dips_down_and_a_roll_raises_the_second():
    turn, dip = np.radians(ANGLE[:2])
    np.testing.assert_allclose(
        AXES[0], [np.cos(dip) * np.cos(turn), np.cos(dip) * np.sin(turn), -np.sin(dip)]
    )
    assert AXES[1, 2] > 0
    np.testing.assert_allclose(Turn(ANGLE).axes, AXES, atol=1e-15)
    steps = AXES * np.array(WIDTHS)[:, None]
    np.testing.assert_allclose(gk.kernel_matrix(DIPPING, steps, [[0, 0, 0]]), np.exp(-0.5))
    np.testing.assert_allclose(DIPPING.bandwidths(3), np.sqrt(np.diag(steps.T @ steps)))


def test_no_dip_and_no_roll_is_one_angle(rng):
    X = rng.random((9, 3))
    for one, three in ((30, (30, 0, 0)), (None, np.zeros(3))):
        a, b = (DIPPING.replace(angle=angle) for angle in (one, three))
        np.testing.assert_array_equal(gk.kernel_matrix(a, X, X), gk.kernel_matrix(b, X, X))
        assert a.traits(3).angles == b.traits(3).angles


def test_any_axes_have_angles_in_range(rng):
    square = [np.eye(3)[list(order)] for order in itertools.permutations(range(3))]
    locked = [Turn((25.0, dip, 70.0)).axes for dip in (90, -90, 90 - 1e-9, 1e-17, -1e-17)]
    for rows in [*square, *locked, *Rotation.random(30, random_state=1).as_matrix()]:
        for signs in itertools.product([1, -1], repeat=3):
            found = Turn.of_axes(rows * np.c_[list(signs)])
            np.testing.assert_allclose(np.abs(found.axes @ rows.T), np.eye(3), atol=1e-12)
            turn, dip, roll = found.angle
            assert 0 <= turn < (360 if dip else 180) and 0 <= dip <= 90 and -90 < roll <= 90
    np.testing.assert_allclose(Turn.of_axes(-AXES).angle, ANGLE)
    assert Turn.of_axes(np.eye(3)).angle == (0, 0, 0)
    assert Turn.of_axes([[1, -1e-17], [0, -1]]).angle == 0
    assert Turn.of_axes(Turn(-40.0).axes).angle == pytest.approx(140)
    with pytest.raises(ValueError, match="orthonormal"):
        Turn.of_axes(2 * AXES)


def test_a_dipping_kernel_keeps_the_contract_far_from_the_origin(backend, dtype, rng):
    X, Y = np.array([5e5, 5.2e6, -900, 0]) + rng.random((2, 40, 4))
    k = gk.Matern(bandwidth=(*WIDTHS, 2), angle=ANGLE)
    oracle.assert_matrix(gk.kernel_matrix(k, X, Y, backend=backend, dtype=dtype), k, X, Y)


def test_kriging_is_that_of_the_turned_samples_and_is_saved(backend, rng, tmp_path):
    X, y, points = rng.random((60, 3)), rng.normal(size=60), rng.random((9, 3))
    k = 2 * gk.Matern(bandwidth=WIDTHS, angle=ANGLE)
    model = gk.Kriging(k, noise=0.1, backend=backend).fit(X, y)
    upright = gk.Kriging(2 * gk.Matern(bandwidth=WIDTHS), noise=0.1, backend="numpy").fit(X @ AXES.T, y)
    model.save(tmp_path / "model.npz")
    loaded = gk.load(tmp_path / "model.npz")
    assert loaded.kernel_ == k
    for each in (model, loaded):
        np.testing.assert_allclose(
            each.predict(points, return_std=True),
            upright.predict(points @ AXES.T, return_std=True),
            atol=1e-9,
        )


def test_angles_that_cannot_be_used_are_named():
    with pytest.raises(ValueError, match=r"angle=\(30, 35, 20\) turns three axes, but the points have 2"):
        gk.kernel_matrix(gk.Gaussian(bandwidth=(1, 2), angle=ANGLE), [[0, 0]], [[0, 0]])
    for wrong in ((30, 35), np.zeros((3, 1))):
        with pytest.raises(ValueError, match="one number, or three for a turn, a dip and a roll"):
            DIPPING.replace(angle=wrong)
    with pytest.raises(ValueError, match="angle must be finite"):
        DIPPING.replace(angle=(0, np.nan, 0))
    with pytest.raises(ValueError, match="three axes, so none of them may have a period"):
        gk.kernel_matrix(DIPPING, [[0, 0, 0]], [[0, 0, 0]], geometry=gk.Periodic((None, None, 24)))
    with pytest.raises(ValueError, match="no angle"):
        gk.kernel_matrix(DIPPING, [[0, 0, 0]], [[0, 0, 0]], geometry=gk.Sphere())
    with pytest.warns(UserWarning, match="has no effect with one bandwidth"):
        gk.Matern(bandwidth=2, angle=(0, 35, 0))
