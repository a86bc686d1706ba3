"""The hardware, the software, and the limits that the hardware is measured to have."""

from __future__ import annotations

import importlib.metadata
import platform
import timeit
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
import threadpoolctl

from bench import peak
from gpukern.cli.bench import cpu_name
from gpukern.engine.job import default_threads

_PACKAGES = {
    *("gpukern", "numpy", "numba", "scipy", "scikit-learn", "statsmodels", "pyarrow", "dask", "zarr"),
    *("torch", "jax", "pykeops", "kdepy", "fast-barnes-py", "gpboost", "cupy-cuda12x", "cupy-cuda13x"),
    "pykrige",
}
#: The side of a GPU's product, and the bytes of a copy, that leave caches and overheads behind.
_SIDE, _COPY_BYTES = 8192, 1 << 28


def describe(gpu: bool) -> dict[str, Any]:
    """What must be the same for two runs' figures to share a file."""
    blas = {pool.get("architecture") or pool["internal_api"] for pool in _blas_pools()}
    return {
        "cpu": cpu_name(),
        "simd": _simd(),
        "threads": default_threads(),
        "memory": round(psutil.virtual_memory().total, -9),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": ", ".join(sorted(blas)) or "unknown",
        "gpu": _gpu_name() if gpu else None,
    }


def _blas_pools() -> list[dict[str, Any]]:
    return [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def _simd() -> str:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    widest = [
        name
        for key, name in (("avx512f", "AVX-512"), ("avx2", "AVX2"), ("neon", "NEON"))
        if features.get(key)
    ]
    return ", ".join([binding.get_host_cpu_name(), *widest[:1]])


def _gpu_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()


def versions() -> dict[str, str]:
    installed = {found.name.lower().replace("_", "-"): found for found in importlib.metadata.distributions()}
    return {"python": platform.python_version()} | {
        name: installed[name].version for name in sorted(_PACKAGES & installed.keys())
    }


def limits(gpu: bool) -> dict[str, float]:
    """Per second: operations by type (a GPU's in a product), and bytes that a copy reads and writes."""
    xp = importlib.import_module("cupy") if gpu else np
    copied = _COPY_BYTES * (4 if gpu else 1)

    def best(call: Any) -> float:
        def finished() -> None:
            call()
            if gpu:
                xp.cuda.runtime.deviceSynchronize()

        return min(timeit.repeat(finished, number=1, repeat=4))

    parts = 1 if gpu else default_threads()
    source, target = xp.ones((2, parts, copied // parts // 4), np.float32)
    with ThreadPoolExecutor(parts) as pool:
        found = {"bandwidth": 2 * copied / best(lambda: list(pool.map(xp.copyto, target, source)))}
    if not gpu:  # a vector's multiply-add takes the same time in both types, so the better try serves both
        single = max(peak.operations(np.dtype(f"f{size}"), parts) * size / 4 for size in (4, 8))
        return found | {"float32": single, "float64": single / 2}
    for dtype in ("float32", "float64"):
        a, b, out = xp.ones((3, _SIDE, _SIDE), dtype)
        found[dtype] = 2 * _SIDE**3 / best(lambda a=a, b=b, out=out: xp.matmul(a, b, out=out))
    return found
