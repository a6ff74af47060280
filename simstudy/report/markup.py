"""A grid of text as aligned lines, Markdown and HTML. Users' labels stay text in each."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from html import escape
from typing import NamedTuple

# A heading, then the values.
Column = Sequence[str]


class Grid(NamedTuple):
    """Labels stand to the left of their columns, and numbers to the right."""

    labels: Sequence[Column]
    numbers: Sequence[Column]

    @classmethod
    def of(cls, header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> "Grid":
        columns = list(zip(header, *rows, strict=True))
        return cls(columns[:labels], columns[labels:])

    def __str__(self) -> str:
        padded = []
        for pad, columns in zip((str.ljust, str.rjust), self, strict=True):
            for heading, *values in (map(one_line, column) for column in columns):
                width = max(map(len, [heading, *values]))
                padded.append([pad(text, width) for text in (heading, "-" * width, *values)])
        return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))

    def markdown(self, caption: str) -> str:
        labels = ([_markdown(c[0]), "---", *map(_markdown, c[1:])] for c in self.labels)
        numbers = ([_markdown(c[0]), "--:", *c[1:]] for c in self.numbers)
        lines = (f"| {' | '.join(line)} |\n" for line in zip(*labels, *numbers, strict=True))
        return f"{_markdown(caption)}\n\n{''.join(lines)}"

    def html(self, caption: str = "") -> str:
        sides = ["left"] * len(self.labels) + ["right"] * len(self.numbers)

        def line(texts: Sequence[str], tag: str = "td") -> str:
            cells = zip(sides, map(escape, texts), strict=True)
            return "<tr>" + "".join(f'<{tag} style="text-align:{s}">{text}' for s, text in cells)

        header, *rows = zip(*self.labels, *self.numbers, strict=True)
        title = caption and f"<caption>{escape(caption)}</caption>"
        return f"<table>{title}<thead>{line(header, 'th')}<tbody>{''.join(map(line, rows))}</table>"


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> str:
    return str(Grid.of(header, rows, labels))


def one_line(text: str) -> str:
    """Without line breaks or the control characters that steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


@lru_cache(4096)
def _markdown(text: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
