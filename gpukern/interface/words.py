"""What the command line needs to offer, read and print the library's arguments."""

import re

from gpukern.geometry.crs import crs_label, is_geographic
from gpukern.geometry.grid import REGISTRATIONS
from gpukern.geometry.text import lengths_text, rounded, spans_text
from gpukern.io.compass import is_latitude, is_longitude
from gpukern.io.maps import Map
from gpukern.io.names import split_names
from gpukern.io.read.options import FORMATS, WHITESPACE
from gpukern.io.samples import Legend
from gpukern.kernels.base import Kernel
from gpukern.kernels.catalogue import SIMPLE
from gpukern.kernels.stationary import Stationary
from gpukern.kernels.units import ISO_DATE, amount_of, date_text, has_amounts
from gpukern.maps.choices import MISSING, STATISTICS, TRANSFORMS
from gpukern.maps.interpolators import INTERPOLATORS, refuse_unless_taken, taking
from gpukern.methods.choice import METHODS
from gpukern.operations.lookup import LOOKUPS, OUTSIDES
from gpukern.operations.overrides import warn_overridden

__all__ = [
    "ISO_DATE",
    "WHITESPACE",
    "Legend",
    "Map",
    "crs_label",
    "date_text",
    "lengths_text",
    "refuse_unless_taken",
    "rounded",
    "spans_text",
    "split_names",
    "taking",
    "warn_overridden",
]

#: By argument, the library's own lists, so that the command line has every choice that Python has.
CHOICES: dict[str, tuple[str, ...]] = {
    "interpolator": tuple(INTERPOLATORS),
    "method": ("auto", *METHODS),
    "transform": TRANSFORMS,
    "missing": MISSING,
    "registration": REGISTRATIONS,
    "statistic": STATISTICS,
    "lookup": ("auto", *LOOKUPS),
    "outside": OUTSIDES,
    "format": FORMATS,
}
KERNELS: dict[str, type[Kernel]] = {name.lower(): kind for name, kind in SIMPLE.items()}


def has_bandwidth(kernel: str) -> bool:
    return kernel in KERNELS and issubclass(KERNELS[kernel], Stationary)


def is_duration(text: str) -> bool:
    return has_amounts(amount_of(text))


def is_date(text: str) -> bool:
    return re.match(ISO_DATE, text) is not None


def is_in_degrees(legend: Legend) -> bool:
    """By its CRS, or else by its inputs' names."""
    if legend.crs is not None:
        return is_geographic(legend.crs)
    return any(map(is_longitude, legend.axis_names)) and any(map(is_latitude, legend.axis_names))
