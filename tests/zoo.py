"""One of every kernel, for points in the unit square."""

import gpukern as gk

POSITIVE = [
    gk.Gaussian(gamma=20),
    gk.Gaussian(bandwidth=(0.1, 0.3)),
    gk.Exponential(gamma=4),
    gk.Laplacian(bandwidth=(0.3, 0.2)),
    gk.Matern(nu=0.5, bandwidth=0.3),
    gk.Matern(nu=1.5, bandwidth=0.3),
    gk.Matern(nu=2.5, gamma=(2, 5)),
    2 * gk.Gaussian(gamma=30) + gk.Laplacian(gamma=3) * gk.Matern(bandwidth=0.4),
]
COMPACT = [
    gk.Epanechnikov(bandwidth=0.4),
    gk.Tricube(bandwidth=(0.5, 0.3)),
    gk.Cressman(gamma=2),
    gk.Wendland(bandwidth=0.6),
    gk.Spherical(bandwidth=0.5),
]
SIGNED = [
    gk.Linear(),
    gk.Polynomial(degree=3, gamma=(0.5, 2), coef0=-0.2),
    gk.Sigmoid(gamma=2, coef0=-0.1),
    gk.Linear() * gk.Gaussian(gamma=2) + -0.01 * gk.Exponential(gamma=9),
]
ALL = POSITIVE + COMPACT + SIGNED


def name(k):
    return "".join(c for c in repr(k) if c.isalnum())[:28]
