"""A table as LaTeX that needs booktabs alone and fits a page. Users' labels stay text."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from operator import itemgetter

from simstudy.report.markup import Column, Grid, one_line
from simstudy.report.rounding import MISSING

# In points: the text of a plain article, the gap between columns, and the most that labels take.
PAGE_WIDTH, GAP, LABEL_WIDTH = 345, 6, 210
# Letters of Computer Modern at 8 points, by their widths, which are rounded up.
BY_WIDTH = {2.4: ".,:il", 3.3: " ()[]fjrt", 4.3: "0123456789acegos", 4.8: "_bdhknpuvxy", 6.7: "-w"}
WIDTHS = {letter: width for width, letters in BY_WIDTH.items() for letter in letters}
# A tabular cannot break across pages.
MOST_ROWS = 40
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
SIGNS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After a row's end, a bracket or a star would be read as its argument.
    | {sign: f"{{{sign}}}" for sign in "[]*`'"}
    | {sign: f"$\\{name}$" for sign, name in zip(GREEK, GREEK_NAMES.split(), strict=True)}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {MISSING: "{--}", "\N{MINUS SIGN}": "$-$", "≤": r"$\le$", "≥": r"$\ge$"}
)
# What pdflatex can set with no further package: these, and letters with one common accent.
READABLE = "ßæÆøØœŒłŁ°±×÷²³µ€£§·…“”‘’—"  # noqa: RUF001
ACCENTED = re.compile("[a-zA-Z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?( \([-+\d.e]+\))?")


def latex(caption: str, grid: Grid, titles: int) -> str:
    """A tabular for each value of the first `titles` columns, and of more if labels are wide."""
    header, *rows = zip(*grid.labels, *grid.numbers, strict=True)
    widths = [GAP + max(map(_width, set(column))) for column in grid.labels]
    while sum(widths[titles:]) > LABEL_WIDTH:
        titles += 1
    parts = [f"% Needs \\usepackage{{booktabs}}.\n\\noindent {_escaped(caption)}\n"]
    for _, group in groupby(rows, itemgetter(slice(titles))):
        while body := list(islice(group, MOST_ROWS)):
            columns = list(zip(header, *body, strict=True))
            parts += _tabulars(_stated(columns[:titles]), columns[titles:], widths[titles:])
    return "\n\\bigskip\\noindent\n".join(parts)


def _tabulars(title: str, columns: Sequence[Column], label_widths: list[float]) -> Iterator[str]:
    """What all the rows share goes beneath them, and columns that do not fit go in a next part."""
    labels, numbers, shared, room = list[Column](), list[Column](), [], float(PAGE_WIDTH)
    for place, column in enumerate(columns):
        values = set(column[1:])
        if values == {MISSING}:
            continue
        if (labels or numbers) and len(values) == 1 < len(column) - 1 and "(" not in column[1]:
            shared.append(column)
        elif place < len(label_widths):
            labels.append([*map(_escaped, column)])
            room -= label_widths[place]
        else:
            numbers.append(column)
    for part in _fitting(numbers, room):
        sides = "l" * len(labels) + "r" * len(part)
        lines = zip(*labels, *map(_numbers, part), strict=True)
        head, *body = [" & ".join(line) + " \\\\\n" for line in lines]
        yield (
            "\\begin{minipage}{\\linewidth}\\fontsize{8}{9.5}\\selectfont\\raggedright"
            f"\\setlength{{\\tabcolsep}}{{{GAP / 2}pt}}\n{title}\\par\n"
            f"\\begin{{tabular}}{{@{{}}{sides}@{{}}}}\n\\toprule\n{head}\\midrule\n{''.join(body)}"
            f"\\bottomrule\n\\end{{tabular}}\\par\\smallskip\n{_stated(shared)}\\end{{minipage}}\n"
        )


def _fitting(columns: list[Column], room: float) -> list[list[Column]]:
    """The columns in as few equal parts as fit, or else one in each."""
    # Of equally long numbers, sorting puts first the one with a minus sign, which is wide.
    widths = [GAP + max(_width(c[0]), _width(max(sorted(c[1:]), key=len))) for c in columns]
    for parts in range(1, len(columns) + 1):
        size = math.ceil(len(columns) / parts)
        starts = range(0, len(columns), size)
        if size == 1 or all(sum(widths[start : start + size]) <= room for start in starts):
            return [columns[start : start + size] for start in starts]
    return [[]]


def _stated(columns: Sequence[Column]) -> str:
    return ", ".join(f"{_escaped(head)}: {_escaped(value)}" for head, value, *_ in columns)


def _numbers(column: Column) -> list[str]:
    body = "\n".join(column[1:]).replace("-", "$-$").replace(MISSING, "--")
    return [_escaped(column[0]), *body.split("\n")]


@lru_cache(4096)
def _width(text: str) -> float:
    """In points. Any other letter is taken to be a wide one, or the code that stands for it."""
    return sum(WIDTHS.get(letter) or (45 if "U+" in _escaped(letter) else 8.8) for letter in text)


@lru_cache(4096)
def _escaped(text: str) -> str:
    if NUMBER.fullmatch(text):
        return text.replace("-", "$-$")
    letters = unicodedata.normalize("NFC", one_line(text))
    return re.sub("-(?=-)", "-{}", "".join(map(_escaped_letter, letters)))


def _escaped_letter(letter: str) -> str:
    if letter in SIGNS:
        return SIGNS[letter]
    accented = ord(letter) < 0x180 and ACCENTED.fullmatch(unicodedata.normalize("NFD", letter))
    if letter.isascii() or letter in READABLE or accented:
        return letter
    return f"{{[U+{ord(letter):04X}]}}"
