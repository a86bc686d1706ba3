"""Degrees as navigators and surveyors write them: 69:27:07.8W, 69°27'07.8"W, W 69 27.13 or 69.4522W."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PART = r"\d{1,3}(?:[.,]\d+)?"
_ANGLE = (
    rf"^(?P<before>[NSEW]?) *(?P<sign>[-+−]?)(?P<degrees>{_PART})"
    rf"(?: *[°º˚:d ] *(?P<minutes>{_PART})(?: *['′’: ] *(?P<seconds>{_PART}))?)?"
    r"""[°º˚'′’"″” ]*(?P<after>[NSEW]?)$"""
)


def read_angles(text: pa.Array, named: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's degrees, or NaN if it is no angle; and the letter of its hemisphere, or "".

    With no letter and no degree sign, 12:30 could be a time. It counts only in a column `named` as degrees.
    """
    found = pc.extract_regex(text, _ANGLE)
    before, sign, after, *parts = (
        pc.struct_field(found, name).fill_null("")
        for name in ("before", "sign", "after", "degrees", "minutes", "seconds")
    )
    degrees, minutes, seconds = (
        np.asarray(
            pc.if_else(pc.equal(part, ""), "nan", pc.replace_substring(part, ",", ".")).cast("float64")
        )
        for part in parts
    )
    letters = np.asarray(pc.binary_join_element_wise(before, after, "")).astype(str)
    minus, negative = np.asarray(pc.is_in(sign, pa.array(["-", "−"]))), np.isin(letters, ["S", "W"])
    size = degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600
    valid = (letters != "") | np.asarray(pc.match_substring_regex(text, "[°º˚]")) | named
    valid &= (np.char.str_len(letters) < 2) & ~(minus & negative) & (size <= 360)
    for whole, part in ((degrees, minutes), (minutes, seconds)):
        valid &= np.isnan(part) | ((part <= 60) & (whole % 1 == 0))  # 59.96 is often rounded to 60.0
    return np.where(valid, np.where(minus | negative, -size, size), np.nan), letters
