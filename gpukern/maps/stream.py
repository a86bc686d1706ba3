"""A map that grows a batch at a time, as `partial_fit` makes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gpukern.io.samples import Samples
from gpukern.maps.chain import Draft
from gpukern.maps.route import Given, Route, choose_route
from gpukern.maps.specification import Specification
from gpukern.maps.steps.project import Project
from gpukern.maps.survey import target_sets
from gpukern.scale.source import Source
from gpukern.scale.stream import RunningSums

#: The settings that may change from one batch to the next.
_OF_THE_MACHINE = ("backend", "memory", "threads")


def stream_route(spec: Specification) -> Route:
    route = choose_route(spec.needs, Given.STREAM)
    if spec.layout.bounds is None and spec.layout.like is None:
        raise ValueError("partial_fit needs bounds=, which one batch of the samples cannot settle")
    return route


@dataclass(frozen=True)
class Stream:
    """Its ``sums`` take in the last batch when the ``draft`` is made. An earlier stream stays as it was."""

    draft: Draft
    sums: RunningSums

    @classmethod
    def begun(cls, spec: Specification, batch: Samples) -> Stream:
        spec, batch = spec.prepared(batch)
        source = Source(None, sums := RunningSums(batch, None), True, batch.is_float32)
        return cls(Draft.of(spec, source, stream_route(spec), False), sums)

    def continued(self, batch: Samples, settings: Mapping[str, object]) -> Stream:
        draft, spec = self.draft, self.draft.spec
        # The points are in the map's CRS already, as any are that a fitted model has checked.
        later = spec.replace(steps=tuple(step for step in spec.steps if not isinstance(step, Project)))
        source = Source(
            None,
            sums := RunningSums(later.forward(batch.replace(legend=draft.survey.legend)), self.sums),
            growing=True,
        )
        survey = draft.survey.replace(source=source).with_settings(
            **{n: settings[n] for n in _OF_THE_MACHINE}
        )
        spec = spec.replace(steps=tuple(step.on_grid(survey, draft.grid) for step in spec.steps))
        about = {**draft.about, "counts_": target_sets(source, spec.missing == "skip")[1]}
        return Stream(draft.replace(spec=spec, survey=survey, about=about), sums)
