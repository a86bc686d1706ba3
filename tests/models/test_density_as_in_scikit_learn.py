import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV

import gpukern as gk

NAMES = ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]
NEW = ["tophat", "linear", "cosine"]
X = np.random.default_rng(0).normal(size=(300, 3))
WEIGHTS = np.random.default_rng(1).random(300)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "dim", [1, 3]
)  # scikit-learn's cosine does not integrate to 1 on an even number of axes
def test_a_named_kernel_gives_scikit_learns_density(name, dim, tmp_path):
    call, points = {"kernel": name, "bandwidth": 0.9}, X[:60, :dim] + 0.1
    theirs = neighbors.KernelDensity(**call).fit(X[:, :dim], sample_weight=WEIGHTS)
    gk.KernelDensity(**call).fit(X[:, :dim], sample_weight=WEIGHTS).save(tmp_path / "m.npz")
    ours = gk.load(tmp_path / "m.npz").set_params(backend="numpy")
    np.testing.assert_allclose(ours.score_samples(points), theirs.score_samples(points), atol=1e-9)
    assert ours.bandwidth_ == theirs.bandwidth_


@pytest.mark.parametrize("name", NEW)
@pytest.mark.full_unless(cell=lambda name, backend: name == "tophat" or backend == "numpy")
def test_a_grid_has_the_sums_by_definition_and_a_volume_of_1(name, backend):
    grid, samples = gk.Grid([(-5, 5), (-5, 5)], shape=151), X[:40, :2]
    r = np.linalg.norm(grid.points()[:, None] - samples, axis=2) / 1.3
    shape = {"tophat": np.ones_like, "linear": lambda r: 1 - r, "cosine": lambda r: np.cos(np.pi * r / 2)}[
        name
    ]
    volume = 2 * np.pi * 1.3**2 * integrate.quad(lambda r: r * shape(r), 0, 1)[0]
    found = gk.KernelDensity(name, bandwidth=1.3, backend=backend).fit(samples).density(grid)
    np.testing.assert_allclose(found.ravel(), (shape(r) * (r < 1)).mean(axis=1) / volume, rtol=1e-7)


@pytest.mark.parametrize("name", ["gaussian", "tophat"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_seed_gives_scikit_learns_sample(name, weights):
    ours, theirs = (
        kind(kernel=name, bandwidth=0.5).fit(X, sample_weight=weights).sample(50, random_state=3)
        for kind in (gk.KernelDensity, neighbors.KernelDensity)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "centre", "bounds"),
    [
        ({"kernel": "cosine", "bandwidth": (1, 2)}, (0, 0), [(-1, 1), (-2, 2)]),
        ({"kernel": gk.Matern(bandwidth=(1, 0.3), angle=30)}, (0, 0), [(-6, 6), (-4, 4)]),
        (
            {"kernel": 5 * gk.Gaussian(bandwidth=0.3) + gk.Laplacian(bandwidth=0.6)},
            (0, 0),
            [(-6, 6), (-6, 6)],
        ),
        ({"bandwidth": (9, 1), "geometry": gk.Periodic((24, None))}, (23, 0), [(0, 24), (-5, 5)]),
        ({"bandwidth": 6000, "geometry": gk.Sphere()}, (-170, 60), [(-180, 180), (-90, 90)]),
    ],
    ids=["compact", "at an angle", "a sum", "periodic", "sphere"],
)
def test_samples_follow_the_density(options, centre, bounds):
    model, count = gk.KernelDensity(**options, backend="numpy").fit([centre]), 40_000
    grid = gk.Grid(bounds, shape=240, registration="pixel")
    mass = model.density(grid)
    if isinstance(model.geometry, gk.Sphere):
        mass *= np.cos(np.radians(grid.axes[1]))
    expected = (count * mass / mass.sum()).reshape(8, 30, 8, 30).sum(axis=(1, 3))
    found = np.histogram2d(*model.sample(count, np.random.default_rng(0)).T, 8, bounds)[0]
    assert found.sum() > 0.999 * count
    some = expected > 10
    assert stats.chi2.sf(np.sum((found - expected)[some] ** 2 / expected[some]), some.sum()) > 1e-3


@pytest.mark.parametrize("name", ["tophat", "exponential", "laplacian"])
def test_a_rule_gives_every_kernel_the_gaussians_variance(name):
    gaussian, other = (gk.KernelDensity(k, bandwidth="scott").fit(X * [1, 2, 3]) for k in (None, name))
    alone = gk.KernelDensity(other.kernel_).fit([[0, 0, 0]])
    np.testing.assert_allclose(alone.sample(100_000, 0).std(axis=0), gaussian.bandwidth_, rtol=0.015)


def test_dates_are_sampled_as_dates():
    days = np.array(["2024-03-01"], "M8[D]")[:, None]
    drawn = gk.KernelDensity("tophat", bandwidth="6h").fit(days).sample(200, 0)
    assert np.timedelta64(5, "h") < np.abs(drawn - days).max() <= np.timedelta64(6, "h")


def test_a_search_over_names_picks_what_scikit_learn_picks():
    candidates = {"kernel": ["gaussian", "exponential"], "bandwidth": [0.05, 0.4, 2]}
    ours, theirs = (
        GridSearchCV(model, candidates, cv=3).fit(X[:, :1]).best_params_
        for model in (gk.KernelDensity(backend="numpy"), neighbors.KernelDensity())
    )
    assert ours == theirs


def test_a_trees_arguments_are_taken_with_a_warning_and_another_metric_is_refused():
    with pytest.warns(UserWarning, match="`algorithm='ball_tree'` and `rtol=0.0001` have no effect"):
        gk.KernelDensity(algorithm="ball_tree", rtol=1e-4, metric="euclidean").fit(X)
    with pytest.raises(ValueError, match=r"geometry=gk\.Sphere"):
        gk.KernelDensity(metric="haversine").fit(X)
    with pytest.raises(ValueError, match=r"one of gaussian, .*, not 'box'"):
        gk.KernelDensity("box").fit(X)
