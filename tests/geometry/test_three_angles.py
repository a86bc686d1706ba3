"""``angle=(turn, dip, roll)`` turns a kernel's first three axes."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from scipy.spatial.distance import cdist

import gpukern as gk
from gpukern.kriging.ellipsoid import principal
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


@pytest.mark.parametrize("units", [(1, 1, 1), (1e10, 1, 1e-8), (1e-9, 1e-9, 1e9)])
def test_any_ellipsoid_has_bandwidths_and_angles_in_any_units(units, rng):
    X = rng.normal(size=(9, 3))
    for turned in [np.eye(3)[[2, 0, 1]], *Rotation.random(20, random_state=1).as_matrix()]:
        shape = turned * rng.uniform(0.1, 3, 3)
        widths, angle = principal(np.c_[list(units)] * shape)
        found = gk.kernel_matrix(gk.Exponential(bandwidth=widths, angle=angle), X * units, backend="numpy")
        np.testing.assert_allclose(-np.log(found), cdist(*[X @ np.linalg.inv(shape).T] * 2), rtol=1e-9, atol=1e-9)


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


def test_gslib_angles_convert_as_the_manual_says(rng):
    """GSLIB's first axis is ang1 east of north and rises by ang2. Then ang3 raises the axis on its left."""
    for ang1, ang2, ang3 in [(0, 0, 0), (60, -35, 0), *rng.uniform(-90, 360, (20, 3))]:
        (azimuth, rise, tilt), ranges = np.radians([ang1, ang2, ang3]), 100 * np.array([1, 0.5, 0.1])
        major = np.array([np.sin(azimuth) * np.cos(rise), np.cos(azimuth) * np.cos(rise), np.sin(rise)])
        minor = Rotation.from_rotvec(tilt * major).apply([-np.cos(azimuth), np.sin(azimuth), 0])
        steps = rng.normal(0, 20, (9, 3))
        distances = np.linalg.norm(steps @ np.c_[major, minor, np.cross(major, minor)] / ranges, axis=1)
        k = gk.Exponential(bandwidth=ranges, angle=(90 - ang1, -ang2, ang3))
        np.testing.assert_allclose(gk.kernel_matrix(k, steps, [[0, 0, 0]])[:, 0], np.exp(-distances))
    # The matrix of GSLIB's setrot for ang1=30, ang2=20, ang3=10 and anis1=anis2=1.
    setrot = [[0.469846, 0.813798, 0.34202], [-0.882564, 0.44097, 0.163176], [-0.018028, -0.378522, 0.925417]]
    np.testing.assert_allclose(Turn((90 - 30, -20, 10)).axes, setrot, atol=1e-6)


@pytest.mark.full_unless(cell=lambda backend, method: backend == "numpy" or method == "nearby")
@pytest.mark.parametrize("method", ["spread", "nearby"])
def test_the_fast_methods_serve_three_angles(method, backend, rng):
    k = 2 * DIPPING + gk.Gaussian(bandwidth=0.4)
    grid, samples, values = gk.Grid([(0, 1)] * 3, shape=5), rng.random((200, 3)), rng.normal(size=200)
    for where in (grid, grid.points()):
        found = gk.smooth(k, where, samples, values, method=method, backend=backend, dtype=np.float32)
        oracle.assert_smooth(found, k, grid.points(), samples, values)


def test_a_part_that_is_round_only_on_the_level_is_not_dipped_with_the_rest(rng):
    k = DIPPING + gk.Gaussian(bandwidth=(0.4, 0.4, 0.1))
    grid, samples, values = gk.Grid([(0, 1)] * 3, shape=5), rng.random((90, 3)), rng.normal(size=90)
    oracle.assert_smooth(gk.smooth(k, grid, samples, values), k, grid.points(), samples, values)
    with pytest.raises(ValueError, match="cannot serve"):
        gk.smooth(k, grid, samples, values, method="nearby")
    with pytest.raises(ValueError, match="parts lie at different angles"):
        gk.KernelDensity(kernel=k).fit(samples).sample()


def test_a_fourth_axis_may_have_a_period(rng):
    k, day = DIPPING.replace(bandwidth=(*WIDTHS, 0.05)), gk.Periodic((None, None, None, 1))
    points, samples, values = rng.random((30, 4)), rng.random((300, 4)), rng.normal(size=300)
    for method in ("direct", "nearby"):
        found = gk.smooth(k, points, samples, values, geometry=day, method=method, backend="numpy")
        with oracle.measuring_in(day):
            oracle.assert_smooth(found, k, points, samples, values)


@pytest.mark.parametrize("method", ["direct", "nearby"])
def test_local_planes_have_their_slopes_along_the_axes_of_the_data(method, rng):
    X = rng.random((600, 3))
    y = np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2]
    options = {"bounds": [(0.3, 0.7)] * 3, "shape": 3, "degree": 1, "gradients": True, "method": method}
    model = gk.GridRegressor(DIPPING, backend="numpy", **options).fit(X, y)
    found = np.c_[model.values_.ravel(), model.gradients_.reshape(-1, 3)]
    for node, plane in zip(model.grid_.points(), found, strict=True):
        roots = np.sqrt(oracle.matrix(DIPPING, X, node[None]))
        truth = np.linalg.lstsq(np.c_[np.ones(600), X - node] * roots, y * roots[:, 0])[0]
        np.testing.assert_allclose(plane, truth, atol=1e-7)


def test_a_density_and_its_draws_are_those_of_the_dipping_gaussian(rng):
    covariance, points = AXES.T * np.square(WIDTHS) @ AXES, rng.normal(0, 0.2, (9, 3))
    model = gk.KernelDensity(kernel=DIPPING).fit([[0, 0, 0.0]])
    np.testing.assert_allclose(
        model.score_samples(points), multivariate_normal(cov=covariance).logpdf(points)
    )
    np.testing.assert_allclose(np.cov(model.sample(40_000, random_state=0).T), covariance, atol=0.005)


def test_a_search_keeps_the_angles_and_finds_the_layers(rng):
    X = rng.random((500, 3))
    y = np.sin(25 * X @ AXES[2]) + np.sin(3 * X @ AXES[:2].T).sum(axis=1) + rng.normal(0, 0.1, 500)
    k = gk.select_bandwidth(X, y, kernel=DIPPING, backend="numpy").kernel
    assert k.angle == ANGLE and min(k.bandwidth[:2]) > 3 * k.bandwidth[2]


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
