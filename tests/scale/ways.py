"""Every way to build one table from a frame of samples."""

import copy

import dask.dataframe as dd
import numpy as np
import pytest

import gpukern as gk
from gpukern.models.base import take_names
from tests.cuda.device import cuda_device

WAYS = ("fit", "partial_fit", "file", "store", "cluster", "dask", "cuda")
#: Kriging and Barnes need all their samples at once, and only the smooth has a `partial_fit`.
CASES = [
    *(("smooth", way) for way in WAYS),
    *(("idw", way) for way in WAYS if way != "partial_fit"),
    *((name, way) for name in ("kriging", "barnes") for way in ("fit", "store", "cluster", "cuda")),
]


def fitted_on_the_card(model, X, y):
    """Arrays there have no names, so the model is given the frames' afterwards."""
    with cuda_device() as xp:
        model.set_params(backend=None).fit(xp.asarray(X.to_numpy(float)), xp.asarray(y.to_numpy(float)))
        take_names(model, "feature_names_in_", X.columns)
        take_names(model, "target_names_", y.columns if y.ndim == 2 else [y.name])
        return copy.deepcopy(model)  # which has its tables on the host


def built(way, request, frame, inputs, targets, **options):
    """Each model but a store's has been through a file."""
    folder, options = request.getfixturevalue("tmp_path"), {"backend": "numpy", "dtype": "float64"} | options
    if way in ("file", "store"):
        frame.to_csv(folder / "samples.csv", index=False)
        output, more = ("m.zarr", {"chunks": 8}) if way == "store" else ("m.npz", {})
        gk.build(folder / "samples.csv", folder / output, inputs=inputs, targets=targets, **options, **more)
        return gk.load(folder / output).set_params(backend="numpy")
    if way in ("cluster", "dask"):
        options["client"] = request.getfixturevalue("client")
    model, frame = gk.GridRegressor(**options), dd.from_pandas(frame, 3) if way == "dask" else frame
    if way == "partial_fit":
        for rows in np.array_split(np.arange(len(frame)), 3):
            model.partial_fit(frame[inputs].iloc[rows], frame[targets].iloc[rows])
    elif way == "cuda":
        model = fitted_on_the_card(model, frame[inputs], frame[targets])
    else:
        model.fit(frame[inputs], frame[targets])
    model.save(folder / "m.npz")
    return gk.load(folder / "m.npz").set_params(backend="numpy")


#: `CASES`, of which a quick run takes each way once and each interpolator once.
QUICK = {("smooth", way) for way in WAYS if way not in ("cluster", "dask")}
QUICK |= {("idw", "file"), ("kriging", "store"), ("barnes", "fit")}
SOME_CASES = [pytest.param(*case, marks=() if case in QUICK else pytest.mark.full) for case in CASES]
