"""A model's realizations, made ready once and then drawn on any number of windows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.rows import Where, shape_of
from gpukern.kriging.cells.nodes import CellNodes, is_of_cells
from gpukern.kriging.simulation.draws import Draws
from gpukern.kriging.simulation.waves import GROUP, WaveSource
from gpukern.operations.arguments import Settings
from gpukern.sizes import pieces

if TYPE_CHECKING:
    from gpukern.kriging.model import KrigingModel

#: The most draws that are kriged together. More would save little, and shrink the tiles.
_BATCH = 4 * GROUP
#: What a draw of one target holds for each sample, and for its waves; and how many times that while it is
#: made.
_SAMPLE_BYTES, _WAVE_BYTES, _MAKING = 9, 8192, 3
#: The share of a call's progress bar for making draws that were not kept.
_MAKING_SHARE = 0.2


class Simulator:
    """``count`` draws from a factored ``model``. Draw k depends only on the ``seed``, on k and on the place.

    It keeps as many at the samples as half of the job's memory holds, and makes the others in each call.
    It is pickled with its model, and with host arrays alone.
    """

    def __init__(self, job: Job, model: KrigingModel, count: int, seed: int) -> None:
        self.model, self.count, self.seed = model, count, seed
        posteriors = [part.posterior for part in model.parts]
        self._sources = [WaveSource(own.kernel, own.centre, own.reach(job)) for own in posteriors]
        room = job.memory // (2 * model.data.targets * (len(model.data.X) * _SAMPLE_BYTES + _WAVE_BYTES))
        size = min(max(room // (_MAKING + 1), 1), _BATCH)
        self._batches = [range(count)[part] for part in pieces(count, size - size % GROUP or size)]
        kept = [numbers for numbers in self._batches if numbers.stop + (_MAKING - 1) * len(numbers) <= room]
        self._kept = {
            (p, numbers): self._made(job.part(len(numbers) / kept[-1].stop / len(posteriors)), p, numbers)
            for p in range(len(posteriors))
            for numbers in kept
        }

    def _made(self, job: Job, part: int, numbers: range) -> Draws:
        return Draws(job, self.model.parts[part], self._sources[part], self.seed, numbers)

    def __call__(
        self,
        where: Where,
        settings: Settings,
        *,
        covariates: Array | None = None,
        like: Array | None = None,
        support: str = "point",
    ) -> Array:
        """(*shape, C, count). The arguments are those of `KrigingModel.predict`."""
        model, of_cells = self.model, is_of_cells(support, where)
        with model.drawing(where, covariates, settings, like, self.count) as (call, job, query):
            out = call.allocate((*shape_of(query.where), model.data.targets, self.count))
            job.memory //= 2
            for p, part in enumerate(model.parts):
                cells = CellNodes(job, part.posterior, query) if of_cells else None
                for numbers in self._batches:
                    own = job.part(len(numbers) / self.count)
                    if (draws := self._kept.get((p, numbers))) is None:
                        draws, own = (
                            self._made(own.part(_MAKING_SHARE), p, numbers),
                            own.part(1 - _MAKING_SHARE),
                        )
                    draws.fill(own, query, out[..., part.alike.columns, numbers.start : numbers.stop], cells)
            if model.regression is not None:
                model.regression.add_to(job.backend, [out], query.where, covariates)
            return call.give(out)
