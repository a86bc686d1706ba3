"""Run ``gpukern ARGUMENTS -o g<n>.zarr`` killed at the n-th change to a folder; print the last n.

The first argument is the stride of n, and ARGUMENTS are the rest.
Also run it as gfull.zarr, with no file allowed to grow past a size that the store needs.
"""

import itertools
import os
import resource
import signal
import sys

import zarr  # noqa: F401  (what is imported here is not imported again by every child)
from scipy import spatial  # noqa: F401

import gpukern.building.build
import gpukern.cli.build


def build(name, prepare):
    if not (child := os.fork()):
        prepare()
        os._exit(gpukern.cli.main([*sys.argv[2:], "-o", f"g{name}.zarr"]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_at(step):
    count = itertools.count(1)

    def hook(event, arguments):
        if event in ("os.rename", "os.link", "os.rmdir", "os.truncate") and next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(hook)


if __name__ == "__main__":
    assert build("full", lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))) == 1
    for step in itertools.count(1, int(sys.argv[1])):
        if (status := build(step, kill_at(step))) != -signal.SIGKILL:
            print(step)
            sys.exit(status)
