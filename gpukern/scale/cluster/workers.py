"""A Dask client for the length of a build."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from gpukern.extras import require

_SETTINGS = {
    # Dask has the allocator hand back all it frees, so that every array of a task is faulted in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # These feed a dashboard, which is not here, and take the interpreter's lock from tasks to do so.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    # At the end of a build, a worker would otherwise be idle for up to a second beside another's queue.
    "distributed.scheduler.work-stealing-interval": "100ms",
    # A worker that died is started again. Dask would drop it for good if it were away 15 seconds later.
    "distributed.deploy.lost-worker-timeout": "1d",
}


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """Processes that each run one task at a time, and listen on the loopback address alone."""
    distributed = require("distributed", "`workers`")
    with (
        require("dask", "`workers`").config.set(_SETTINGS),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            # With no dashboard the scheduler still serves HTTP, and warns if its usual port is taken.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # a task keeps to its own budget, and Dask would end a worker over its share
            silence_logs=logging.CRITICAL,  # a task's error is raised here, and need not be logged as well
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def scheduler_at(address: str) -> Iterator[Any]:
    distributed = require("distributed", "`scheduler`")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"`scheduler={address!r}`: no Dask scheduler answers there ({error})") from None
    with client:
        yield client
