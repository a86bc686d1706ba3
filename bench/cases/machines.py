"""Both libraries work in float64, with the same tolerance and a cache of 200 MB.

A fit's error is the gap from its dual objective, recomputed in float64, to that of LIBSVM run to a hundredth
of the tolerance, as a share of the latter. A prediction's is the share of points that it labels otherwise
than that run. With ten classes it is the worst gap between any pair's decision and that run's.
Ridge's is the true residual at 1,000 of the samples, over the norm of their targets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.targets import Faster, Under

TITLE = "Kernel machines"

_GAMMA = 0.002  # near scikit-learn's "scale" on these features
_RIDGE_GAMMA, _ALPHA = 50.0, 0.01
_JUDGED = 2000


def _gaussian_sum(gamma: float, points: np.ndarray, centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    parts = np.array_split(points, len(points) // 100 + 1)
    return np.concatenate([np.exp(-gamma * cdist(part, centres, "sqeuclidean")) @ weights for part in parts])


def _classes(quick: bool) -> SimpleNamespace:
    from sklearn.datasets import make_classification

    count = 400 if quick else 20_000
    X, y = make_classification(2 * count, n_features=50, n_informative=20, random_state=0)
    return SimpleNamespace(X=X[:count], y=y[:count], unseen=X[count:])


def _libsvm(tol: float = 1e-3) -> Any:
    from sklearn.svm import SVC

    return SVC(gamma=_GAMMA, tol=tol, cache_size=200)


def _ours() -> Any:
    return gk.SVC(gamma=_GAMMA, tol=1e-3, cache_size=200)


def _fitting(make: Callable[[], Any], data: SimpleNamespace) -> Callable[[], Any]:
    return functools.partial(make().fit, data.X, data.y)


def _predicting(make: Callable[[], Any], data: SimpleNamespace) -> Callable[[], Any]:
    return functools.partial(make().fit(data.X, data.y).predict, data.unseen)


def _reference(data: SimpleNamespace) -> Any:
    if not hasattr(data, "reference"):
        data.reference = _libsvm(1e-5).fit(data.X, data.y)
    return data.reference


def _objective(model: Any) -> float:
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    return float(np.abs(beta).sum() - beta @ _gaussian_sum(_GAMMA, vectors, vectors, beta) / 2)


def _objective_gap(data: SimpleNamespace, model: Any) -> float:
    return abs(_objective(model) / _objective(_reference(data)) - 1)


def _disagreement(data: SimpleNamespace, labels: np.ndarray) -> float:
    return float(np.mean(labels[:_JUDGED] != _reference(data).predict(data.unseen[:_JUDGED])))


def _digits(quick: bool) -> SimpleNamespace:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return SimpleNamespace(X=X[: 200 if quick else None], y=y[: 200 if quick else None])


def _default_libsvm() -> Any:
    from sklearn.svm import SVC

    return SVC()


def _decision_gap(data: SimpleNamespace, model: Any) -> float:
    found, truth = (
        each.set_params(decision_function_shape="ovo").decision_function(data.X[::10])
        for each in (model, _default_libsvm().set_params(tol=1e-5).fit(data.X, data.y))
    )
    return float(np.abs(found - truth).max())


def _field(quick: bool) -> SimpleNamespace:
    rng = np.random.default_rng(0)
    X = rng.random((1000 if quick else 50_000, 3))
    y = np.sin(8 * X[:, 0]) * np.cos(5 * X[:, 1]) + X[:, 2] ** 2 + rng.normal(0, 0.1, len(X))
    return SimpleNamespace(
        X=X, y=y, gamma=_RIDGE_GAMMA / (10 if quick else 1), memory="8MB" if quick else "1GB"
    )


def _ridge(data: SimpleNamespace) -> Callable[[], Any]:
    model = gk.KernelRidge(_ALPHA, kernel=gk.Gaussian(gamma=data.gamma), memory=data.memory)
    # A smaller job of the same kind loads the compiler, whose memory is not the fit's.
    few = slice(len(data.X) // 10)
    gk.KernelRidge(1e3, kernel=model.kernel, solver="cg").fit(data.X[few], data.y[few])
    return functools.partial(model.fit, data.X, data.y)


def _residual(data: SimpleNamespace, model: Any) -> float:
    some, a = slice(1000), model.dual_coef_
    residual = _gaussian_sum(data.gamma, data.X[some], data.X, a) + _ALPHA * a[some] - data.y[some]
    return float(np.linalg.norm(residual) / np.linalg.norm(data.y[some]))


def _svc_tools(call: Callable[..., Callable[[], Any]]) -> list[Tool]:
    return [
        Tool("gpukern", functools.partial(call, _ours)),
        Tool("scikit-learn", functools.partial(call, _libsvm), once=True, note="LIBSVM has one thread"),
    ]


CASES = [
    Case(
        name="machines/svc-fit",
        title="A Gaussian SVC fitted to 20,000 samples of 50 features",
        workload=_classes,
        tools=_svc_tools(_fitting),
        error=_objective_gap,
        tolerance=1e-4,
        targets=[Faster(3, than="scikit-learn")],
        together=True,
        repeats=3,
    ),
    Case(
        name="machines/svc-predict",
        title="That SVC's predictions at 20,000 new points",
        workload=_classes,
        tools=_svc_tools(_predicting),
        error=_disagreement,
        tolerance=0.005,
        targets=[Faster(10, than="scikit-learn")],
        together=True,
    ),
    Case(
        name="machines/svc-digits",
        title="The default SVC fitted to scikit-learn's digits: 1,797 samples of 64 features, in ten classes",
        workload=_digits,
        tools=[
            Tool("gpukern", functools.partial(_fitting, lambda: gk.SVC())),
            Tool("scikit-learn", functools.partial(_fitting, _default_libsvm), note="LIBSVM has one thread"),
        ],
        error=_decision_gap,
        tolerance=5e-3,  # the stopping rule leaves each margin within 1e-3, and they add up
        targets=[Faster(2, than="scikit-learn")],
        together=True,
    ),
    Case(
        name="machines/ridge",
        title="KernelRidge on 50,000 3-D samples, bandwidth 0.1 of the cube, whose matrix would take 20 GB",
        workload=_field,
        tools=[Tool("gpukern", _ridge, once=True, facts=lambda data, model: {"iterations": model.n_iter_})],
        error=_residual,
        tolerance=2e-6,  # tol is 1e-6 over all the samples, and a sample of them may be somewhat worse
        targets=[Under(1e9, "call_memory")],
    ),
]
