"""Matches a parameter's name as a user writes it to the name in the results."""

import re
from collections.abc import Iterable
from functools import lru_cache

from simstudy.errors import unknown
from simstudy.model.formula import squeeze

_PREFIXES = ("scale.", "between.", "scale_between.")


@lru_cache(maxsize=4096)
def normalise(name: str, categories: tuple[str, ...] = ()) -> str:
    """A form that all the spellings of a name share: any spaces, any order in `a:b` or `cor`.

    `categories` are a multinomial model's prefixes, which otherwise pass for part of a name.
    """
    name = squeeze(name).replace("'", '"')

    def ordered(term: str) -> str:
        prefix = next((p for p in (*_PREFIXES, *categories) if p and term.startswith(p)), "")
        return prefix + ":".join(sorted(_split(term[len(prefix) :], ":")))

    if not (match := re.fullmatch(r"(var|cor|rho|lambda)\((.*)\)", name)):
        return ordered(name.replace("(Intercept)", "Intercept"))
    effects, *group = _split(match[2].replace("(Intercept)", "Intercept"), "|")
    inside = ",".join(sorted(map(ordered, _split(effects, ","))))
    return f"{match[1]}({'|'.join([inside, *map(ordered, group)])})"


def find_name(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that `name` spells, if any. Unlike `normalise`, it knows `yes.b:a`."""
    names = list(valid)
    for categories in ((), tuple(re.findall(r"(?:^|[(,])([^.:(,]+\.)", squeeze(name)))):
        wanted = normalise(name, categories)
        for candidate in names:
            if normalise(candidate, categories) == wanted:
                return candidate
    return None


def match_name(name: str, valid: Iterable[str]) -> str:
    """As `find_name`, but an unknown name is an error that lists the valid ones."""
    names = list(valid)
    if (found := find_name(name, names)) is None:
        raise unknown("parameter", name, names)
    return found


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
