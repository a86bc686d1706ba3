"""What a benchmark is made of: a workload, the tools that do it, their error, and the targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench.targets import Target

ROOT = Path(__file__).resolve().parents[1]


class Absent(Exception):
    """Raised by a workload or a tool that cannot run here. The reason is listed, and nothing fails."""


class Accuracy(NamedTuple):
    """A worst error, whether it keeps the contract, and the share of the result that is wrongly NaN."""

    error: float
    right: bool
    nan_share: float = 0.0


Judge = Callable[[Any, Any], float | Accuracy]


def is_ours(tool: str) -> bool:
    return tool.startswith("gpukern")


@dataclass(frozen=True)
class Tool:
    """One way to do a workload. It is ours, and so must be right, if its name starts with ``gpukern``."""

    name: str
    #: Given the workload, imports and sets up, untimed, and returns the call to time.
    prepare: Callable[[Any], Callable[[], Any]]
    _: KW_ONLY
    #: A module without which the tool is absent.
    needs: str | None = None
    #: Shown beside its figures: how it was called, or that it uses one thread.
    note: str = ""
    #: Nothing is compiled in its first call, so if that takes over a second it is the only one.
    once: bool = False
    #: The call does one part in this many of the workload. Its time is scaled up, and labelled so.
    extrapolate: float = 1.0
    #: The call works in other processes, whose memory counts too.
    spawns: bool = False
    #: A peer that takes minutes. It runs after everything else, where a deadline may cut it off.
    last: bool = False
    #: False for a yardstick, which does other work and so has no error.
    judged: bool = True
    #: Replaces the case's ``error``, where this tool's result has another form.
    error: Judge | None = None
    #: Given the workload and the result, more to record. Targets can name its numbers as measures.
    facts: Callable[[Any, Any], dict[str, Any]] | None = None

    @property
    def ours(self) -> bool:
        return is_ours(self.name)


@dataclass(frozen=True, kw_only=True)
class Case:
    #: ``module/what``, unique in the suite.
    name: str
    #: The full-size workload, in words.
    title: str
    #: Given whether this is a quick run, makes the seeded data. Temporary files are removed after the run.
    workload: Callable[[bool], Any]
    tools: Sequence[Tool]
    #: Given the workload and a tool's result, its error against an independent float64 oracle.
    error: Judge | None = None
    #: The most that a plain number from ``error`` may be, for our tools.
    tolerance: float | None = None
    targets: Sequence[Target] = ()
    #: The first tool's facts that the performance page shows beside its error.
    shown: Sequence[str] = ()
    #: The tools share a process and take turns, which evens out noise but leaves memory unmeasured.
    together: bool = False
    #: Calls of ours to time even if they are slow, and the seconds for which quick ones are repeated.
    repeats: int = 1
    budget: float = 0.5
    gpu: bool = False
    #: It takes about a minute or more, so it runs after all others, which a deadline then cannot cut off.
    last: bool = False
    #: Seconds after which a process is taken to have hung.
    timeout: float = 600.0
    #: The work at full size, for rates and the share of the machine's limits.
    dtype: str = "float64"
    pairs: float = 0.0
    flops: float = 0.0
    bytes: float = 0.0
    #: The name of a scaling plot, what its x axis counts, and this case's x.
    curve: tuple[str, str, float] | None = None


def shared_data(name: str) -> Path:
    path = ROOT.parent / "shared" / "data" / name
    if not path.is_file():
        raise Absent(f"needs ../shared/data/{name}")
    return path
