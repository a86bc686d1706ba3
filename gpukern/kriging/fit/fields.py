"""Many fields of one quantity, such as each hour's rain: pooled where they are alike, and alone where not.

Fields of like variance are brought to one, and some of them are fitted together. Each is then asked how
much more probable its values would be under numbers of its own. If that is no more than chance would give,
it takes the pooled kernel and noise, times its own variance. So a field of few stations borrows from the
others, and a storm does not take the covariance of a dry hour.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from gpukern.engine.job import Job
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import split_factor
from gpukern.kriging.fit import search
from gpukern.kriging.fit.climbing import Climber, Guess, Question
from gpukern.kriging.fit.evidence import Evidence, variance_of
from gpukern.kriging.fit.scoring import slope_and_information
from gpukern.kriging.measurements import Measurements
from gpukern.sizes import some_rows

#: A pool is fitted to enough of its fields for so many samples, within these numbers of fields.
_POOLED_SAMPLES, _POOLED_FIELDS = 1000, (3, 12)
#: A field with fewer samples than this beyond its trend's says nothing of a kernel, or of its own variance.
_FEWEST = 4
#: A pool takes fields whose variance is within this factor of the median's. A calm hour is no stormy one.
_ALIKE = 5.0
#: A field leaves a pool if it would gain more log-likelihood than this for each number that the samples can
#: tell, which is twice what chance gives, and than this for each sample, which is its share off the error.
_CHANCE, _WORTH = 1.0, 0.01
#: Or more than this from any one number, which is three standard deviations of chance.
_CHANCE_OF_ONE = 4.5
#: A number that is told this much less well than the best is not told at all.
_UNTOLD = 1e-4
#: The fields that leave a pool make another, if it held at least this share of those that were asked.
_GOING_ON = 0.2
#: Otherwise each is fitted alone, which takes about a second. More than so many stay in the pool instead.
_MOST_ALONE = 48


def _differs(climber: Climber, guess: Guess, evidence: Evidence) -> bool:
    """Rao's score test, which needs only the slopes at the pool's numbers."""
    guess = climber.rescaled(guess, climber.unevenness(guess, evidence))
    measure = functools.partial(climber.errors, guess.terms, evidence=evidence)
    slope, information = slope_and_information(climber.job, measure, guess.numbers, measure(guess.numbers))
    sizes = np.sqrt(np.maximum(information.diagonal(), 1e-18))
    strengths, ways = np.linalg.eigh(information / sizes / sizes[:, None])
    told = strengths > _UNTOLD * strengths[-1]
    gain = float(((slope / sizes) @ ways[:, told]) ** 2 @ (1 / strengths[told])) / 2
    alone, worth = float(((slope / sizes) ** 2).max()) / 2, _WORTH * len(evidence)
    return not (gain <= _CHANCE * told.sum() + worth and alone <= _CHANCE_OF_ONE + worth)


def _levelled(data: Measurements, variance: float) -> Measurements:
    """With values of variance 1, and any covariates as they were."""
    table = data.values.copy()
    table[:, 0] /= math.sqrt(variance)
    return data._replace(values=table)


def _pooled(
    job: Job, fields: Mapping[int, tuple[Measurements, float]], question: Question
) -> dict[int, tuple[Kernel, float]]:
    """From fields and their variances, the kernel and the noise's factor of each that stays in their pool."""
    levelled = [_levelled(data, variance) for data, variance in fields.values()]
    wanted = np.clip(_POOLED_SAMPLES // np.median([len(data.noise) for data in levelled]), *_POOLED_FIELDS)
    some = sorted((levelled[i] for i in some_rows(len(levelled), int(wanted))), key=lambda d: -len(d.noise))
    climber, found = Climber(job, some, question, job.advance), {}
    whole = search.climbed(climber)
    kernel, noise = climber.model(pooled := search.finished(climber, whole))
    alike = []
    for (f, (_, variance)), data in zip(fields.items(), levelled, strict=True):
        evidence = climber.grouped([data], climber.evidence.frame)
        factor = variance * climber.unevenness(pooled, evidence)
        found[f] = factor * kernel, factor * noise
        if not _differs(climber, whole, evidence):
            alike.append(f)
    too_many_alone = len(alike) < _GOING_ON * len(found) and len(found) - len(alike) > _MOST_ALONE
    return found if too_many_alone else {f: found[f] for f in alike}


def fit_fields(job: Job, fields: Sequence[Measurements], question: Question) -> list[tuple[Kernel, float]]:
    """`search.fit` of each. Those of one pool have one kernel and noise but for a factor."""
    variances, flat = zip(*(variance_of(job.backend, data, question.basis) for data in fields), strict=True)
    counts = [len(data.noise) - question.basis.size for data in fields]
    telling = [f for f, count in enumerate(counts) if count >= _FEWEST and not flat[f]]
    left = telling = sorted(telling, key=variances.__getitem__) or [int(np.argmax(counts))]
    found: dict[int, tuple[Kernel, float]] = {}
    while left:
        middle = variances[left[len(left) // 2]]
        asked = [f for f in left if middle / _ALIKE <= variances[f] <= middle * _ALIKE]
        pool: dict[int, tuple[Kernel, float]] = {}
        if question.scale_free and len(asked) > 1:
            pool = _pooled(job, {f: (fields[f], variances[f]) for f in asked}, question)
            job.advance(len(pool) / len(fields))
        if len(pool) < _GOING_ON * len(asked):
            share = job.part(1 / len(fields))
            pool |= {f: search.fit(share, fields[f], question) for f in asked if f not in pool}
        found |= pool
        left = [f for f in left if f not in found]
    # The others take a typical field's kernel. One value everywhere has no variance to speak of.
    typical = telling[len(telling) // 2]
    (own, shared), (kernel, noise) = split_factor(found[typical][0]), found[typical]
    for f in set(range(len(fields))) - found.keys():
        factor = variances[f] / variances[typical] if counts[f] >= _FEWEST and question.scale_free else 1.0
        found[f] = kernel if factor == 1 else factor * own * shared, factor * noise
    return [found[f] for f in range(len(fields))]
