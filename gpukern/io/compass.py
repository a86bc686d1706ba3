"""Telling east from north by the names of columns, in the languages that tables are most often kept in."""

import re
import unicodedata
from collections.abc import Sequence

from gpukern.messages import warn


def _unaccented(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)))


def words_of(name: str) -> set[str]:
    """In lower case and without accents. Capitals begin words, as in decimalLatitude and UTMEasting."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", _unaccented(name))
    # Chinese and Japanese leave no space between words, so each pair of characters may be one.
    pairs = re.findall("(?=([\u4e00-\u9fff]{2}))", spaced)
    return {*re.findall(r"[^\W\d_]+", spaced.lower()), *pairs}


_WIDTH = words_of("breite breedte szerokość šířka szélesség πλάτος ширина")
_LENGTH = words_of("long longitud länge laenge lengte długość délka hosszúság μήκος дължина")
_LATITUDE = _WIDTH | words_of(
    "lat latitude latitud latitudine breitengrad breedtegraad breddgrad breddegrad leveysaste enlem lintang "
    "широта 纬度 緯度 위도"
)
_LONGITUDE = _LENGTH | words_of(
    "lon lng longitude longitudine längengrad laengengrad lengtegraad längdgrad lengdegrad længdegrad "
    "pituusaste boylam bujur долгота довгота 经度 經度 経度 경도"
)
#: A word that also means a width or a length counts only alone or beside these: not in long_wave.
_OF_A_PLACE = words_of(
    "deg degree degrees dd dec decimal e n w s east north gps wgs x y site station stn start end pickup "
    "dropoff centroid coord grad grados geo geogr geografische geographische geográfica geograficzna"
)
_EASTING = _LONGITUDE | words_of("easting rechtswert ostwert")
_NORTHING = _LATITUDE | words_of("northing hochwert nordwert")
#: Weaker signs, which count only as a pair.
_EAST = words_of("x e east este leste est ost oost øst rechts utmx utme xcoord xlocation восток 东 東")
_NORTH = words_of("y n north norte nord noord norr hoch utmy utmn ycoord ylocation север 北")
_NOT_ON_A_MAP = words_of("time date datetime timestamp year month day hour t")
_NOT_ON_A_MAP |= words_of("depth height elevation altitude level pressure z")
#: Words that may stand beside an axis's name without changing what it is.
UNITS = words_of("m km cm mm ft feet metres meters s sec min h hr hours d days utc utm hpa dbar")
#: These make a column a remark on a coordinate, and not the coordinate.
_REMARKS = words_of("id flag qc err error std sd sigma accuracy uncertainty")


def _is_called(name: str, calls: set[str]) -> bool:
    words = words_of(name)
    return bool(words & calls - _WIDTH - _LENGTH or (words & calls and words - calls <= _OF_A_PLACE))


def is_latitude(name: str) -> bool:
    return _is_called(name, _LATITUDE)


def is_longitude(name: str) -> bool:
    return _is_called(name, _LONGITUDE)


def _named_east_and_north(first: str, second: str) -> bool:
    return bool(
        (_is_called(first, _EASTING) and not _is_called(second, _EASTING))
        or (_is_called(second, _NORTHING) and not _is_called(first, _NORTHING))
        or (words_of(first) & _EAST and words_of(second) & _NORTH)
    )


def east_and_north(names: Sequence[str]) -> tuple[int, int] | None:
    """Which of a table's columns hold x and y, if their names leave no doubt."""

    def called(strong: set[str], weak: set[str]) -> list[int]:
        matches = [
            column
            for column, (name, words) in enumerate(zip(names, map(words_of, names), strict=True))
            if (_is_called(name, strong) and not words & _REMARKS)
            or (words & weak and words <= weak | _OF_A_PLACE | UNITS)
        ]
        # Beside a better name, N is a count or nitrogen.
        return [column for column in matches if names[column].lower() not in ("e", "n")] or matches

    east, north = called(_EASTING, _EAST), called(_NORTHING, _NORTH)
    return (east[0], north[0]) if len(east) == len(north) == 1 and east != north else None


def map_axes(names: Sequence[str], times: Sequence[bool] = ()) -> tuple[int, int]:
    """Which of two or more inputs runs across a map and which up it.

    They are the first two, in order, unless they are named otherwise or `times` marks them as times.
    """

    def unlikeliness(axis: int) -> tuple[bool, ...]:
        name, words = names[axis], words_of(names[axis])
        return (
            any(times[axis : axis + 1]),
            not (_is_called(name, _EASTING) or _is_called(name, _NORTHING)),
            not words & (_EAST | _NORTH),
            bool(words & _NOT_ON_A_MAP),
        )

    a, b = sorted(sorted(range(len(names)), key=unlikeliness)[:2])
    return (b, a) if _named_east_and_north(names[b], names[a]) else (a, b)


def warn_of_guess(names: Sequence[str], axes: tuple[int, int]) -> None:
    """For inputs that are placed on the Earth: say so, if only their order made `axes` x and y."""
    east, north = (names[axis] for axis in axes)
    if not _named_east_and_north(east, north):
        warn(
            f"{east!r} is taken as x (east, or longitude) and {north!r} as y (north, or latitude), by their "
            "order: if that is wrong, swap them in `inputs`"
        )
