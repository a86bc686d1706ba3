"""The library's messages in the command line's words.

The library writes an argument in backticks, as a Python user would type it: `drop_missing=True`. Here, and
nowhere else, that becomes --drop-missing.
"""

import argparse
import ast
import re
import shlex
from collections.abc import Callable, Iterable, Mapping

#: Each command's flags, by their spelling.
Flags = Mapping[str, argparse.Action]

_SPELLED_OTHERWISE = {"variables": "--variable", "sample_weight": "--weights", "covariates": "--covariate"}
_WORDS = {" ": "space", "\t": "tab", None: "none"}
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
#: It stands as a word of its own, which a part of a path does not.
_ARGUMENT = rf"""(?<![^\s(])`(?P<name>[a-z_]+)(?:=(?P<value>(?:{_QUOTED}|[^`'"])+))?`(?=[.,;:)]*(?:\s|$))"""


def in_flags(message: str, flags: Callable[[], Flags], typed: Iterable[str] = ()) -> str:
    """`message`, with its arguments as flags. `flags` is slow, and is called only if there are any.

    The user's own words stay as they are: those in quotes, such as a column's name, and those `typed` on the
    command line, such as a path.
    """
    users_words = [re.escape(word) for word in sorted(typed, key=len, reverse=True) if "`" in word]

    def replacement(match: re.Match[str]) -> str:
        return (match["name"] and _as_flag(match["name"], match["value"], flags())) or match[0]

    # A quote that follows a letter is an apostrophe.
    return re.sub("|".join([*users_words, rf"(?<!\w){_QUOTED}", _ARGUMENT]), replacement, message)


def flag_for(argument: str) -> str:
    return _SPELLED_OTHERWISE.get(argument, "--" + argument.replace("_", "-"))


def _as_flag(name: str, text: str | None, flags: Flags) -> str | None:
    if (flag := flag_for(name)) not in flags:
        return None
    if text in (None, "True"):
        return flag
    if text == "False":
        negated = f"--no-{flag[2:]}"
        return negated if negated in flags else f"no {flag}"
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):  # an object, which a flag names in lower case: Sphere() is sphere
        return f"{flag} {_as_word(text.lower().removesuffix('()'))}"
    parts = value if isinstance(value, tuple | list) else [value]
    if any(isinstance(part, tuple | list) for part in parts):  # each flag has its own way to write these
        return flag
    if ":" in str(flags[flag].metavar) and len(parts) == 2:  # LOW:HIGH
        return f"{flag} {':'.join('' if part is None else _as_word(part) for part in parts)}"
    return f"{flag} {','.join(map(_as_word, parts))}"


def _as_word(value: object) -> str:
    if isinstance(value, str | None) and value in _WORDS:
        return _WORDS[value]
    # A shell would not need the quotes, but in a sentence a bare mark reads as punctuation.
    return repr(value) if value in (".", ",", "'") else shlex.quote(str(value))
