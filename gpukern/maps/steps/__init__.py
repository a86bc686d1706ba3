"""The steps. To add one, write its class in a file of its own, and name it here."""

from gpukern.maps.steps.base import Step
from gpukern.maps.steps.clip import Clip
from gpukern.maps.steps.covariates import AttachCovariates
from gpukern.maps.steps.errors import AddStandardErrors
from gpukern.maps.steps.fields import SplitIntoFields
from gpukern.maps.steps.footprint import KeepFootprint
from gpukern.maps.steps.limit import Limit
from gpukern.maps.steps.marks import CountRows
from gpukern.maps.steps.nodata import RefuseNoData
from gpukern.maps.steps.project import Project
from gpukern.maps.steps.rims import KeepRims
from gpukern.maps.steps.screen import ScreenSuspects
from gpukern.maps.steps.transform import Transform

#: In the order in which samples go through them.
STEPS: tuple[type[Step], ...] = (
    Project,
    Clip,
    CountRows,
    RefuseNoData,
    AttachCovariates,
    Limit,
    Transform,
    SplitIntoFields,
    ScreenSuspects,
    AddStandardErrors,
    KeepRims,
    KeepFootprint,
)
